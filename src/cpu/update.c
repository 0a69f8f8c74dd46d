/* Updates of contiguous elements. */
#include "cpu/update.h"

RKI_INLINE void update_typed(const rki_update *update, char *param, char *state, const char *grad, int64_t count,
                             rk_dtype type) {
    const update_factors factors = factors_of(update, type);
    const int64_t bytes = count * rki_itemsize(type);
    int64_t at = 0;
    for (; at + VEC_BYTES <= bytes; at += VEC_BYTES)
        update_vector(&factors, param, state, at, 0, vec_load(grad + at), type);
    if (at < bytes)
        update_vector(&factors, param, state, at, bytes - at, vec_load_part(grad + at, bytes - at), type);
}

void ISA(update_elements)(const rki_update *update, rk_dtype dtype, char *param, char *state, const char *grad,
                          int64_t count) {
    if (dtype == RK_FLOAT32)
        update_typed(update, param, state, grad, count, RK_FLOAT32);
    else
        update_typed(update, param, state, grad, count, RK_FLOAT64);
}

typedef struct updating {
    const rki_update *update;
    const rki_slab *param;
    const char *grad;
} updating;

static void update_range(void *context, int64_t begin, int64_t end) {
    const updating *work = context;
    const int64_t offset = begin * rki_itemsize(work->param->dtype);
    char *state = work->update->state.data;
    ISA(update_elements)(work->update, work->param->dtype, work->param->data + offset, state ? state + offset : NULL,
                         work->grad + offset, end - begin);
}

rk_status ISA(update_dense)(const rki_update *update, const rki_slab *param, const void *grad) {
    rki_parallel(param->width, grain_for(2 * rki_itemsize(param->dtype)), update_range,
                 &(updating){update, param, grad});
    return RK_OK;
}
