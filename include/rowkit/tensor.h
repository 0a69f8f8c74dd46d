/* Tensors: making them, looking at them, and views. Row tensors. */
#ifndef ROWKIT_TENSOR_H
#define ROWKIT_TENSOR_H

#include "rowkit/base.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A reference-counted handle on a strided array of at most RK_MAX_NDIM axes, or on a row tensor (see rk_rows). Its
 * shape never changes. Tapes and graphs identify a tensor by its handle, not by its memory. */
typedef struct rk_tensor rk_tensor;

/* Adds a reference and returns `tensor`. NULL is allowed. */
RK_API rk_tensor *rk_tensor_retain(rk_tensor *tensor);

/* Drops a reference. NULL is allowed. */
RK_API void rk_tensor_release(rk_tensor *tensor);

typedef struct rk_wrap_options {
    const int64_t *strides; /* in bytes, of any sign and alignment; NULL means row-major */
    /* Called with `context`, on any thread, once the memory is no longer used, even by work queued on a GPU. Not called
     * if wrapping fails. */
    void (*release)(void *context);
    void *context;
    rk_device device;
    bool read_only;
    int64_t reserved[8];
} rk_wrap_options;

/* Makes a tensor over the caller's memory, without a copy. `data` points at the element whose indices are all 0. */
RK_API rk_status rk_tensor_wrap(void *data, rk_dtype dtype, int ndim, const int64_t *shape,
                                const rk_wrap_options *options, rk_tensor **result);

/* Makes a read-only 0-d tensor on the host, converting `value` as rk_astype would. */
RK_API rk_status rk_scalar(double value, rk_dtype dtype, rk_tensor **result);

/* Like rk_scalar for an integer, all 64 bits of which are kept. */
RK_API rk_status rk_scalar_int(int64_t value, rk_dtype dtype, rk_tensor **result);

/* ---- Properties. `tensor` must not be NULL. ---- */

/* The type of the elements. */
RK_API rk_dtype rk_tensor_dtype(const rk_tensor *tensor);

/* The device that holds the elements. */
RK_API rk_device rk_tensor_device(const rk_tensor *tensor);

/* The number of axes. */
RK_API int rk_tensor_ndim(const rk_tensor *tensor);

/* The length of each axis, valid while the tensor lives. While a graph records, this counts as reading a size. */
RK_API const int64_t *rk_tensor_shape(const rk_tensor *tensor);

/* The number of elements. While a graph records, this counts as reading a size. */
RK_API int64_t rk_tensor_size(const rk_tensor *tensor);

/* The step along each axis in bytes, valid while the tensor lives. While a graph records, this counts as reading a
 * size. */
RK_API const int64_t *rk_tensor_strides(const rk_tensor *tensor);

/* Whether ops refuse to write to the tensor. */
RK_API bool rk_tensor_is_read_only(const rk_tensor *tensor);

/* The address, on the tensor's device, of its first element; NULL for a row tensor. While a graph records, this
 * is a graph break, and may have to compute the elements; it then gives NULL if memory runs out. */
RK_API void *rk_tensor_data(const rk_tensor *tensor);

/* Makes a cudaStream_t wait for the work queued on the tensor's GPU, so that other code may use the memory there. The
 * memory is then not reused before that code's work is done. Does nothing on the CPU. */
RK_API rk_status rk_tensor_share(rk_tensor *tensor, void *stream);

/* Copies the elements, in row-major order, to a host buffer of exactly their size. While a graph records, this
 * is a graph break. */
RK_API rk_status rk_tensor_read(rk_tensor *tensor, void *buffer, size_t bytes);

/* ---- Constructors ---- */

/* What to make: `(rk_tensor_spec){RK_FLOAT32, 2, {1000, 64}}` is a 1000 x 64 table on the CPU. */
typedef struct rk_tensor_spec {
    rk_dtype dtype;
    int ndim;
    int64_t shape[RK_MAX_NDIM];
    rk_device device;
    int64_t reserved[4];
} rk_tensor_spec;

/* A row-major tensor on the host over the bytes of a file from `offset` on. `file` is a descriptor that is open for
 * reading, and may then be closed. Pages are read as they are used, and a lookup or a bag asks for all of its rows
 * before it waits for any. Writing to the tensor never changes the file. If the process has no mapping or descriptor
 * to spare, the bytes are read into memory instead.
 *
 * Once the file has been written to or truncated, ops on the tensor and rk_tensor_read give RK_ERROR_STATE. Reads
 * through rk_tensor_data are not checked. The library keeps one descriptor for each mapped file, and the first call
 * installs a handler for SIGBUS, which handles an op's faults in a mapped file and passes all others on. */
RK_API rk_status rk_map_file(const rk_tensor_spec *spec, int file, int64_t offset, rk_tensor **result);

/* A row-major tensor with unspecified contents, aligned to 64 bytes like every tensor that the library allocates. */
RK_API rk_status rk_empty(const rk_tensor_spec *spec, rk_tensor **result);

/* Zeros. A large tensor occupies physical memory only where it has been touched. */
RK_API rk_status rk_zeros(const rk_tensor_spec *spec, rk_tensor **result);

/* Every element is the 0-d tensor `value`, converted to the spec's dtype. */
RK_API rk_status rk_full(const rk_tensor_spec *spec, rk_tensor *value, rk_tensor **result);

/* Like rk_full, with the shape and device of `like`, and by default its dtype. A NULL `value` means zero. */
RK_API rk_status rk_full_like(rk_tensor *like, rk_tensor *value, rk_dtype dtype, rk_tensor **result);

/* Normal random floats. `seed` is a 0-d integer tensor; an element depends only on it and on its row-major index. */
RK_API rk_status rk_normal(const rk_tensor_spec *spec, double mean, double std, rk_tensor *seed, rk_tensor **result);

/* Uniform random floats in [low, high), seeded like rk_normal. */
RK_API rk_status rk_uniform(const rk_tensor_spec *spec, double low, double high, rk_tensor *seed, rk_tensor **result);

/* Uniform random integers in [0, high), seeded like rk_normal. The spec's dtype must be able to hold high - 1. */
RK_API rk_status rk_randint(const rk_tensor_spec *spec, int64_t high, rk_tensor *seed, rk_tensor **result);

/* ---- Copies and views ---- */

/* A row-major copy in `dtype` (by default the same). Floats round to nearest even; from float to integer values
 * saturate and NaN gives 0; between integers they wrap. A row tensor has its values converted. */
RK_API rk_status rk_astype(rk_tensor *x, rk_dtype dtype, rk_tensor **result);

/* A row-major copy on `device`, or `x` itself if it is there. */
RK_API rk_status rk_to_device(rk_tensor *x, rk_device device, rk_tensor **result);

/* The same elements in another shape, of which one length may be -1. The result is a view if `x` is row-major, and
 * otherwise may be a copy. */
RK_API rk_status rk_reshape(rk_tensor *x, int ndim, const int64_t *shape, rk_tensor **result);

/* A view whose axis i is x's axis axes[i]. NULL `axes` reverses them. */
RK_API rk_status rk_transpose(rk_tensor *x, int num_axes, const int64_t *axes, rk_tensor **result);

/* A view through which no gradient flows. */
RK_API rk_status rk_stop_gradient(rk_tensor *x, rk_tensor **result);

typedef enum rk_slice_kind {
    RK_SLICE_RANGE,    /* start:stop:step as in Python; INT64_MAX and INT64_MIN lie beyond either end */
    RK_SLICE_INDEX,    /* the position `start`, from the end if negative; the axis is removed */
    RK_SLICE_NEW_AXIS, /* an axis of length 1 is inserted */
    RK_SLICE_ELLIPSIS, /* as many whole axes as the other items leave */
} rk_slice_kind;

typedef struct rk_slice_item {
    rk_slice_kind kind;
    int64_t start, stop, step;
} rk_slice_item;

/* The view that NumPy's basic indexing gives for `items`. */
RK_API rk_status rk_slice(rk_tensor *x, int num_items, const rk_slice_item *items, rk_tensor **result);

/* Writes `y`, from any device, broadcast and converted, to that slice of `x`; with no items, to all of it. */
RK_API rk_status rk_assign(rk_tensor *x, int num_items, const rk_slice_item *items, rk_tensor *y);

/* Joins tensors along `axis`. Their dtypes are promoted as in rk_binary. */
RK_API rk_status rk_concat(rk_tensor *const *tensors, int count, int64_t axis, rk_tensor **result);

/* Joins tensors of one shape along a new axis, which is `axis` of the result. */
RK_API rk_status rk_stack(rk_tensor *const *tensors, int count, int64_t axis, rk_tensor **result);

/* ---- Row tensors ----
 * A row tensor stands for zeros of a dense shape, with values[i] added to row indices[i]. Besides the functions below,
 * the properties, rk_astype, rk_to_device, rk_unary, rk_binary, the optimizers, tapes and graphs accept one. */

/* Makes a row tensor that refers to `indices` (1-D integers) and `values`. Shapes are checked now, and the indices
 * whenever they are used. */
RK_API rk_status rk_rows(rk_tensor *indices, rk_tensor *values, int ndim, const int64_t *dense_shape,
                         rk_tensor **result);

/* Whether `tensor` is a row tensor. */
RK_API bool rk_tensor_is_rows(const rk_tensor *tensor);

/* A row tensor's indices, borrowed from it; NULL for a dense tensor. */
RK_API rk_tensor *rk_rows_indices(const rk_tensor *rows);

/* A row tensor's values, borrowed from it; NULL for a dense tensor. */
RK_API rk_tensor *rk_rows_values(const rk_tensor *rows);

/* The equal row tensor with ascending, distinct int64 indices. */
RK_API rk_status rk_rows_coalesce(rk_tensor *rows, rk_tensor **result);

/* The dense tensor that `rows` stands for. */
RK_API rk_status rk_rows_to_dense(rk_tensor *rows, rk_tensor **result);

#ifdef __cplusplus
}
#endif
#endif
