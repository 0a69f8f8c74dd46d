#include "dispatch/staging.h"

#include "core/number.h"

#include <string.h>

/* In the widest dtype, a piece then has 4 MiB. */
#define ELEMENTS_PER_PIECE ((int64_t)512 << 10)
/* This keeps the integers that go with narrow rows as small. */
#define MOST_ROWS_PER_PIECE ((int64_t)64 << 10)

int64_t rki_row_width(const rk_tensor *tensor) {
    return rki_product(tensor->shape, 1, tensor->ndim);
}

int64_t rki_rows_per_piece(int64_t width) {
    return rki_max(rki_min(ELEMENTS_PER_PIECE / rki_max(width, 1), MOST_ROWS_PER_PIECE), 1);
}

static int gpu_of(const rki_backend *backend) {
    return backend->device - RK_CUDA(0);
}

/* ---- Reserving ---- */

/* A GPU takes memory of its own for its first upload, so a new buffer there gets one. */
static rk_status enlarge(rk_tensor **buffer, rk_device device, int64_t bytes) {
    if (bytes <= (*buffer ? (*buffer)->size : 0))
        return RK_OK;
    rki_spec spec = {.dtype = RK_UINT8, .ndim = 1, .shape = {bytes}};
    rk_tensor *larger;
    RKI_TRY(rki_find_backend("load", device, &spec.backend));
    RKI_TRY(rki_tensor_new("load", &spec, &larger));
    const rk_status status = device == RK_CPU ? RK_OK : spec.backend->queue->fetch(larger->data, "", RK_CPU, 1);
    rk_tensor_release(status ? larger : *buffer);
    if (!status)
        *buffer = larger;
    return status;
}

rk_status rki_reserve_staging(rki_staging *staging, const rk_tensor *target, rki_picked_rows rows, int64_t count) {
    const rki_backend *backend = target->backend;
    const int64_t size = count * rki_row_width(rows.source), bytes = size * rki_itemsize(target->dtype);
    if (rows.picks)
        RKI_TRY(enlarge(&staging->picked, RK_CPU, size * rki_itemsize(rows.source->dtype)));
    if (rows.source->dtype != target->dtype)
        RKI_TRY(enlarge(&staging->converted, RK_CPU, bytes));
    if (!rki_is_gpu(backend))
        return RK_OK;
    RKI_TRY(enlarge(&staging->rows_on[gpu_of(backend)], backend->device, bytes));
    return enlarge(&staging->places_on[gpu_of(backend)], backend->device, count * (int64_t)sizeof(int64_t));
}

rk_status rki_reserve_integers(rki_staging *staging, int64_t count) {
    return enlarge(&staging->integers, RK_CPU, count * (int64_t)sizeof(int64_t));
}

rk_status rki_reserve_constant(rki_staging *staging, const rki_backend *backend, int64_t width) {
    const int64_t bytes = width * (int64_t)sizeof(double);
    RKI_TRY(enlarge(&staging->converted, RK_CPU, bytes));
    return rki_is_gpu(backend) ? enlarge(&staging->rows_on[gpu_of(backend)], backend->device, bytes) : RK_OK;
}

void rki_free_staging(rki_staging *staging) {
    rk_tensor_release(staging->picked);
    rk_tensor_release(staging->converted);
    rk_tensor_release(staging->integers);
    for (int i = 0; i < RKI_MAX_GPUS; i++) {
        rk_tensor_release(staging->rows_on[i]);
        rk_tensor_release(staging->places_on[i]);
    }
}

/* ---- Staging ---- */

/* Describes a piece in the shape of like's rows. A real view would take memory, and rki_copy needs no more. */
static rk_tensor describe(const rk_tensor *like, const rki_slab *piece) {
    rk_tensor view = {.backend = like->backend,
                      .storage = like->storage,
                      .data = piece->data,
                      .dtype = piece->dtype,
                      .ndim = like->ndim,
                      .size = piece->rows * piece->width};
    int64_t stride = rki_itemsize(piece->dtype);
    for (int axis = like->ndim - 1; axis >= 0; axis--) {
        view.shape[axis] = axis == 0 ? piece->rows : like->shape[axis];
        view.strides[axis] = stride;
        stride *= view.shape[axis];
    }
    return view;
}

static rk_status upload(const rki_staging *staging, const rki_backend *backend, int64_t bytes, rki_slab *slab) {
    if (!rki_is_gpu(backend))
        return RK_OK;
    const char *on_host = slab->data;
    slab->data = staging->rows_on[gpu_of(backend)]->data;
    return backend->queue->fetch(slab->data, on_host, RK_CPU, (size_t)bytes);
}

rk_status rki_stage_rows(rki_staging *staging, const rk_tensor *target, rki_picked_rows rows, int64_t first,
                         int64_t count, rki_slab *slab) {
    const rk_tensor *source = rows.source;
    *slab = rki_matrix(rows.picks ? staging->picked->data : source->data, source->dtype, count, rki_row_width(source));
    const int64_t row_bytes = slab->row_stride;
    if (!rows.picks)
        slab->data += first * row_bytes;
    for (int64_t i = 0; rows.picks && i < count; i++)
        memcpy(slab->data + i * row_bytes, source->data + ((const int64_t *)rows.picks->data)[first + i] * row_bytes,
               (size_t)row_bytes);
    if (source->dtype != target->dtype) {
        rk_tensor from = describe(source, slab);
        *slab = rki_matrix(staging->converted->data, target->dtype, count, slab->width);
        rk_tensor to = describe(source, slab);
        RKI_TRY(rki_copy(&to, &from));
    }
    return upload(staging, target->backend, count * slab->row_stride, slab);
}

rk_status rki_stage_constant(rki_staging *staging, const rki_backend *backend, double value, rki_slab *slab) {
    slab->data = staging->converted->data;
    slab->row_stride = 0;
    for (int64_t i = 0; i < slab->width; i++) {
        if (slab->dtype == RK_FLOAT64)
            ((double *)slab->data)[i] = value;
        else
            ((float *)slab->data)[i] = (float)value;
    }
    return upload(staging, backend, slab->width * rki_itemsize(slab->dtype), slab);
}

rk_status rki_stage_places(rki_staging *staging, const rki_backend *backend, int64_t count, const int64_t **places) {
    if (!rki_is_gpu(backend))
        return RK_OK;
    const int64_t *on_host = *places;
    void *on_gpu = staging->places_on[gpu_of(backend)]->data;
    *places = on_gpu;
    return backend->queue->fetch(on_gpu, on_host, RK_CPU, (size_t)count * sizeof *on_host);
}

rk_status rki_write_piece(const rk_tensor *target, int64_t first, const rki_slab *piece) {
    rk_tensor from = describe(target, piece), to = describe(target, piece);
    to.data = target->data + first * target->strides[0];
    memcpy(to.strides, target->strides, sizeof to.strides);
    return rki_copy(&to, &from);
}
