/* Optimizer updates, and clipping. They hold no state: the caller owns the parameters and all that goes with them.
 *
 * Every number is a 0-d tensor, so that a recorded graph follows changes to it. They are read on the host, and the
 * factors made of them are computed in float64 and rounded once. */
#ifndef ROWKIT_OPTIM_H
#define ROWKIT_OPTIM_H

#include "rowkit/index.h"

#ifdef __cplusplus
extern "C" {
#endif

/* In the formulas, w is a parameter, g its gradient, a, b and c its states, and t the step, from 1. Where a
 * formula would divide by zero, w does not move, or for FTRL is 0. Every number must fit in float32. */
typedef enum rk_optimizer {
    /* w -= lr * g or, with a state, a = momentum * a + (1 - dampening) * g; w -= lr * a */
    RK_SGD,
    /* a += g * g; w -= lr * g / (sqrt(a) + eps) */
    RK_ADAGRAD,
    /* a = beta1 * a + (1 - beta1) * g; b = beta2 * b + (1 - beta2) * g * g;
     * w -= lr / (1 - beta1^t) * a / (sqrt(b) / sqrt(1 - beta2^t) + eps) */
    RK_ADAM,
    /* With p = -lr_power and n = a + g * g: b += g; b -= (n^p - a^p) / lr * w; a = n;
     * w = (sign(b) * l1 - b) / (n^p / lr + 2 * l2) where |b| > l1, and 0 elsewhere */
    RK_FTRL,
    /* a += g * g; s = lr * (1 / sqrt(a)); q = w - g * s; w = sign(q) * max(|q| - s * l1, 0) / (1 + l2 * s) */
    RK_PROXIMAL_ADAGRAD,
    /* Adam, with c = max(c, b), and with c in place of b where w is moved. It has Adam's options and defaults. */
    RK_AMSGRAD,
} rk_optimizer;

/* The name that error messages use, such as "proximal_adagrad", or NULL if the value is no optimizer. */
RK_API const char *rk_optimizer_name(rk_optimizer optimizer);

/* An option that the optimizer does not have is an error. */
typedef struct rk_update_options {
    /* states[0][i] is a, and states[1][i] is b, for params[i]. Each has its shape, and its dtype or, for 16 bits,
     * float32. */
    rk_tensor *const *states[2];
    /* A writable int64 on the host: the steps so far. An update that succeeds adds 1. Without it, Adam corrects no
     * bias. With it, SGD's first step is not dampened. */
    rk_tensor *step;
    /* An integer. With it, a 16-bit parameter is rounded stochastically, by the seed, the step, its place in `params`
     * and the element; without it, to the nearest. It needs `step`. */
    rk_tensor *seed;
    rk_tensor *weight_decay;         /* first, g += weight_decay * w; by default 0 */
    rk_tensor *momentum, *dampening; /* SGD with a state; by default 0 */
    rk_tensor *eps;                  /* by default 1e-10 for Adagrad and 1e-8 for Adam */
    rk_tensor *beta1, *beta2;        /* by default 0.9 and 0.999 */
    rk_tensor *l1, *l2;              /* by default 0 */
    rk_tensor *lr_power;             /* by default -0.5 */
    bool decoupled_weight_decay;     /* instead of that, w *= 1 - lr * weight_decay */
    bool nesterov;         /* SGD moves by g + momentum * a, and Adam by beta1 * a + (1 - beta1) * g, in place of a */
    bool rowwise;          /* Adagrad's state has one element for each row, and gains the row's mean of g * g */
    bool keep_accumulator; /* proximal Adagrad leaves a as it is */
    rk_bounds bounds;      /* for a row tensor's indices */
    /* The states after the first two, each given like those, and then NULL: more_states[0][i] is c. May be NULL. */
    rk_tensor *const *const *more_states;
    /* Promises that no row tensor has an index twice, so that a GPU need not sort them. The CPU finds that out itself.
     */
    bool coalesced;
    const bool *are_coalesced; /* are_coalesced[i] makes that promise for grads[i] alone. May be NULL. */
    /* A number that fills the row of each key that a keyed table stores at this step, in place of its initial row. */
    rk_tensor *row_start;
    int64_t reserved[12];
} rk_update_options;

/* Takes one step. params[i] is a float tensor, and grads[i] a dense or row tensor of its shape, or NULL. A gradient has
 * its parameter's dtype; that of a 16-bit one may be float32 or either 16-bit type. All are checked before any is
 * written. Duplicate rows are summed first, and absent rows and their state are not touched. No two of the
 * parameters and states may share a byte, even if they have no gradient; disjoint slices of one buffer are allowed. */
RK_API rk_status rk_update(rk_optimizer optimizer, rk_tensor *const *params, rk_tensor *const *grads, int count,
                           rk_tensor *lr, const rk_update_options *options);

/* The arguments of one rk_update. */
typedef struct rk_update_group {
    rk_optimizer optimizer;
    rk_tensor *const *params, *const *grads;
    int count;
    rk_tensor *lr;
    const rk_update_options *options;
} rk_update_group;

/* Takes one step for groups that differ in their rules or options, with the bits of an rk_update for each. If one
 * fails, for lack of memory too, none writes, in a graph's replay as well. No two may share a `step`. */
RK_API rk_status rk_update_groups(const rk_update_group *groups, int count);

/* Takes the L2 norm of float gradients together, with duplicate rows summed first, and scales them by max_norm / norm
 * if that is below 1. clipped[i] receives a new tensor like grads[i], or NULL for NULL. *norm is 0-d, on the first
 * gradient's device, and float32 unless a gradient is float64. */
RK_API rk_status rk_clip_by_global_norm(rk_tensor *const *grads, int count, rk_tensor *max_norm, rk_tensor **clipped,
                                        rk_tensor **norm);

#ifdef __cplusplus
}
#endif
#endif
