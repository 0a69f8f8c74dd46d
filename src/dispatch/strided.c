#include "dispatch/strided.h"

#include "core/tuning.h"

static int64_t rows_per_batch(const rki_strided_rows *strided) {
    return strided->count / rki_product(strided->tensor->shape, 0, strided->batch_dims);
}

bool rki_is_worth_copying(const rki_strided_rows *strided) {
    const int64_t all_rows = rki_product(strided->tensor->shape, strided->begin, strided->end);
    return rows_per_batch(strided) > all_rows / rki_tuning.copy_from_one_row_in;
}

/* Appends an axis, or merges it into the last one if both strides allow. */
static void append_axis(rki_axes *axes, int64_t length, int64_t tensor_stride, int64_t buffer_stride) {
    if (length == 1)
        return;
    int last = axes->ndim - 1;
    const bool merges = axes->shape[last] == 1 || (axes->tensor_strides[last] == length * tensor_stride &&
                                                   axes->buffer_strides[last] == length * buffer_stride);
    if (!merges)
        axes->shape[last = axes->ndim++] = 1;
    axes->shape[last] *= length;
    axes->tensor_strides[last] = tensor_stride;
    axes->buffer_strides[last] = buffer_stride;
}

static rk_status copy(const rki_strided_rows *strided, void *buffer, bool writes_tensor) {
    if (strided->count == 0)
        return RK_OK;
    const rk_tensor *tensor = strided->tensor;
    const int64_t itemsize = rki_itemsize(tensor->dtype), per_batch = rows_per_batch(strided);
    const int64_t row_bytes = rki_product(tensor->shape, strided->end, tensor->ndim) * itemsize;
    const rki_axes single = {.ndim = 1, .shape = {1}};
    rki_copy_slices_job job = {.tensor = tensor->data,
                               .buffer = buffer,
                               .dtype = tensor->dtype,
                               .writes_tensor = writes_tensor,
                               .count = strided->count,
                               .live_count = strided->live_count,
                               .rows = strided->rows,
                               .position_axes = single,
                               .row_axes = single,
                               .slice_axes = single};
    for (int axis = 0; axis < strided->begin; axis++)
        append_axis(axis < strided->batch_dims ? &job.position_axes : &job.slice_axes, tensor->shape[axis],
                    tensor->strides[axis],
                    rki_product(tensor->shape, axis + 1, strided->begin) * per_batch * row_bytes);
    append_axis(&job.position_axes, per_batch, 0, row_bytes);
    for (int axis = strided->begin; axis < strided->end; axis++)
        append_axis(&job.row_axes, tensor->shape[axis], tensor->strides[axis], 0);
    for (int axis = strided->end; axis < tensor->ndim; axis++)
        append_axis(&job.slice_axes, tensor->shape[axis], tensor->strides[axis],
                    rki_product(tensor->shape, axis + 1, tensor->ndim) * itemsize);
    job.slice_size = rki_product(job.slice_axes.shape, 0, job.slice_axes.ndim);
    return tensor->backend->copy_slices(&job);
}

rk_status rki_read_strided(const rki_strided_rows *strided, void *buffer) {
    return copy(strided, buffer, false);
}

void rki_stage_strided(rki_scope *scope, const rki_strided_rows *strided, rki_slab *slab) {
    const rk_tensor *tensor = strided->tensor;
    const rki_spec spec = {.backend = tensor->backend,
                           .dtype = tensor->dtype,
                           .ndim = 3,
                           .shape = {rki_product(tensor->shape, 0, strided->begin), strided->count,
                                     rki_product(tensor->shape, strided->end, tensor->ndim)}};
    const rk_tensor *buffer = RKI_DO(scope, rki_tensor_new, "scratch", &spec);
    RKI_STEP(scope, rki_read_strided(strided, rki_data(buffer)));
    if (buffer)
        rki_as_slab(buffer, 1, 2, slab);
}

rk_status rki_write_strided(const rki_strided_rows *strided, void *buffer) {
    return copy(strided, buffer, true);
}
