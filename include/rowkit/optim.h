/* Optimizer updates. They hold no state: the caller owns the parameters and their accumulators.
 *
 * params[i] is a float32 or float64 tensor, and grads[i] a dense or row tensor of the same dtype and shape, or NULL.
 * All are checked before any is written. Duplicate rows are summed first, and absent rows are not touched. `lr` is a
 * 0-d tensor, so that a recorded graph follows changes to it. */
#ifndef ROWKIT_OPTIM_H
#define ROWKIT_OPTIM_H

#include "rowkit/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct rk_sgd_options {
    int64_t reserved[16];
} rk_sgd_options;

/* w -= lr * g */
RK_API rk_status rk_sgd_update(rk_tensor *const *params, rk_tensor *const *grads, int count, rk_tensor *lr,
                               const rk_sgd_options *options);

typedef struct rk_adagrad_options {
    rk_tensor *eps; /* 0-d; by default 1e-10 */
    int64_t reserved[16];
} rk_adagrad_options;

/* s += g * g; w -= lr * g / (sqrt(s) + eps), where s is accumulators[i], of the dtype and shape of params[i]. */
RK_API rk_status rk_adagrad_update(rk_tensor *const *params, rk_tensor *const *accumulators, rk_tensor *const *grads,
                                   int count, rk_tensor *lr, const rk_adagrad_options *options);

#ifdef __cplusplus
}
#endif
#endif
