/* The optimizers' arithmetic, on one vector. */
#ifndef ROWKIT_CPU_UPDATE_H
#define ROWKIT_CPU_UPDATE_H

#include "cpu/kernels.h"

typedef struct update_factors {
    rki_update_rule rule;
    vec lr, eps;
} update_factors;

RKI_INLINE update_factors factors_of(const rki_update *update, rk_dtype type) {
    return (update_factors){update->rule, vec_constant(update->lr, type), vec_constant(update->eps, type)};
}

/* Updates the `bytes` at offset `at` of a parameter and its state: a whole vector if that is 0, else part of one. */
RKI_INLINE void update_vector(const update_factors *factors, char *param, char *state, int64_t at, int64_t bytes,
                              vec grad, rk_dtype type) {
    vec change = vec_multiply(factors->lr, grad, type);
    if (factors->rule == RKI_ADAGRAD) {
        const vec squares = vec_add(vec_load_some(state + at, bytes), vec_multiply(grad, grad, type), type);
        vec_store_some(state + at, squares, bytes);
        change = vec_divide(change, vec_add(vec_sqrt(squares, type), factors->eps, type), type);
    }
    vec_store_some(param + at, vec_subtract(vec_load_some(param + at, bytes), change, type), bytes);
}

#endif
