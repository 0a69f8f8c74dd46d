/* Puts tensors into the forms that kernels take. Nothing here is observed, so a gradient rule must not use it. */
#pragma once

#include "dispatch/checks.h"
#include "dispatch/devices.h"

/* Leaves out like's axes of length 1, and merges neighbours where every operand's strides allow. Gives the new rank. */
int rki_merge_axes(const rk_tensor *like, rki_operand *operands, int num_operands, int64_t *shape);

/* Applies an element-wise kernel, broadcasting the inputs, from any devices, to `out`. */
rk_status rki_map_into(rk_tensor *out, rki_map_op op, rk_dtype compute, double exponent, rk_tensor *const *inputs,
                       int num_inputs);

/* Writes `source`, broadcast and converted, to `target`. */
rk_status rki_copy(rk_tensor *target, rk_tensor *source);

rk_status rki_zero(rk_tensor *tensor);

/* Copies a tensor to a contiguous one of its shape and dtype on another device. */
rk_status rki_transfer(rki_scope *scope, rk_tensor *target, rk_tensor *source);

/* `tensor` if it is on that back end, or else a contiguous copy there. */
rk_tensor *rki_on(rki_scope *scope, rk_tensor *tensor, const rki_backend *backend);

/* Zeroes a tensor that has just been allocated, without touching memory that the system has zeroed. */
rk_status rki_zero_new(rk_tensor *tensor);

/* The value of a 0-d tensor. */
rk_status rki_read_number(const rk_tensor *tensor, double *value);

/* A new contiguous tensor of like's shape, with unspecified contents. */
rk_tensor *rki_temporary(rki_scope *scope, const rk_tensor *like, rk_dtype dtype);

/* A new 1-D tensor, with unspecified contents. */
rk_tensor *rki_vector(rki_scope *scope, const rki_backend *backend, rk_dtype dtype, int64_t count);

/* Memory on the host, which is not zeroed. */
void *rki_scratch(rki_scope *scope, size_t bytes);

/* The same for that many pointers, which are not references. */
rk_tensor **rki_tensor_list(rki_scope *scope, int64_t count);

/* A view of `count` indices on the first axis. */
rk_tensor *rki_slice_rows(rki_scope *scope, const rk_tensor *whole, int64_t first, int64_t count);

rk_tensor *rki_copy_of(rki_scope *scope, rk_tensor *tensor, rk_dtype dtype);

/* `tensor` if it is contiguous and of that dtype, or else such a copy. NULL gives NULL. */
rk_tensor *rki_contiguous(rki_scope *scope, rk_tensor *tensor, rk_dtype dtype);

/* Gives `tensor` if rki_as_slab accepts it, or else a contiguous copy, and sets `slab` to describe that. */
rk_tensor *rki_with_slab(rki_scope *scope, rk_tensor *tensor, int begin, int end, rki_slab *slab);

/* NULL gives NULL, so that the result of a failed scope can be put in a job that will not run. */
static inline void *rki_data(const rk_tensor *tensor) {
    return tensor ? tensor->data : NULL;
}

/* A slab of one matrix over contiguous memory. */
static inline rki_slab rki_matrix(void *data, rk_dtype dtype, int64_t rows, int64_t width) {
    const int64_t row_bytes = width * rki_itemsize(dtype);
    return (rki_slab){data, dtype, 1, rows, width, rows * row_bytes, row_bytes};
}

/* Gives the job its workspace, after which running it cannot run out of memory. */
void rki_prepare_reduce(rki_scope *scope, const rki_backend *backend, rki_reduce_rows_job *job);

/* Prepares and runs the job. */
rk_status rki_reduce_rows(rki_scope *scope, const rki_backend *backend, rki_reduce_rows_job *job);
