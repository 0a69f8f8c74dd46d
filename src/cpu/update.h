/* The optimizers' formulas, on vectors. */
#ifndef ROWKIT_CPU_UPDATE_H
#define ROWKIT_CPU_UPDATE_H

#include "cpu/kernels.h"
#include "cpu/vec_math.h"

static __attribute__((noinline, unused)) vec vec_power(vec x, double exponent, rk_dtype type) {
    return type == RK_FLOAT32 ? (vec)f32_power((vec_f32)x, exponent) : (vec)f64_power((vec_f64)x, exponent);
}

#include "core/update_math.h"

/* SGD and Adagrad with no options, which are short enough to apply straight from a reduction's registers. */
RKI_INLINE bool is_plain(const rki_update *update) {
    const bool is_short = update->rule == RK_ADAGRAD || (update->rule == RK_SGD && !update->states[0].data);
    return is_short && update->decay == 0 && update->shrink == 1;
}

RKI_INLINE rki_update plain_update(double lr, double eps) {
    return (rki_update){.lr = lr, .eps = eps, .shrink = 1};
}

/* Updates the `bytes` at offset `at` of a parameter and, for Adagrad, its state: a whole vector if that is 0, else part
 * of one. */
RKI_INLINE void update_plainly(const rki_update *plain, char *param, char *state, int64_t at, int64_t bytes, vec grad,
                               rk_dtype type) {
    update_lanes own = {vec_load_some(param + at, bytes)};
    if (state) {
        own.states[0] = vec_load_some(state + at, bytes);
        apply_rule(plain, RK_ADAGRAD, &own, grad, type);
        vec_store_some(state + at, own.states[0], bytes);
    } else {
        apply_rule(plain, RK_SGD, &own, grad, type);
    }
    vec_store_some(param + at, own.weight, bytes);
}

#endif
