/* The optimizers' arithmetic. */
#include "cpu/kernels.h"

typedef struct step {
    char *param, *state;
    const char *grad;
    vec lr, eps;
} step;

/* `bytes` is VEC_BYTES, or less at the end of a row. */
RKI_INLINE vec load(const char *address, int64_t bytes) {
    return bytes == VEC_BYTES ? vec_load(address) : vec_load_part(address, bytes);
}

RKI_INLINE void store(char *address, vec v, int64_t bytes) {
    if (bytes == VEC_BYTES)
        vec_store(address, v);
    else
        vec_store_part(address, v, bytes);
}

RKI_INLINE void update_vector(const step *s, int64_t at, int64_t bytes, rki_update_rule rule, rk_dtype type) {
    const vec grad = load(s->grad + at, bytes);
    vec change = vec_multiply(s->lr, grad, type);
    if (rule == RKI_ADAGRAD) {
        const vec squares = vec_add(load(s->state + at, bytes), vec_multiply(grad, grad, type), type);
        store(s->state + at, squares, bytes);
        change = vec_divide(change, vec_add(vec_sqrt(squares, type), s->eps, type), type);
    }
    store(s->param + at, vec_subtract(load(s->param + at, bytes), change, type), bytes);
}

RKI_INLINE void update_typed(const rki_update *update, step s, int64_t count, rk_dtype type) {
    const int64_t bytes = count * rki_itemsize(type);
    const rki_update_rule rule = update->rule;
    s.lr = vec_constant(update->lr, type);
    s.eps = vec_constant(update->eps, type);
    int64_t at = 0;
    for (; at + VEC_BYTES <= bytes; at += VEC_BYTES)
        update_vector(&s, at, VEC_BYTES, rule, type);
    if (at < bytes)
        update_vector(&s, at, bytes - at, rule, type);
}

void ISA(update_elements)(const rki_update *update, rk_dtype dtype, char *param, char *state, const char *grad,
                          int64_t count) {
    const step s = {.param = param, .state = state, .grad = grad};
    if (dtype == RK_FLOAT32)
        update_typed(update, s, count, RK_FLOAT32);
    else
        update_typed(update, s, count, RK_FLOAT64);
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
