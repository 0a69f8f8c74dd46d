/* Gradients. A tape records the ops that its thread runs between rk_tape_begin and rk_tape_end.
 *
 * A tensor that is read only through rk_embedding_lookup, rk_embedding_bag or a gather with `sparse_grad` gets a row
 * tensor as its gradient, with float32 values if its own are 16-bit floats. A tensor that other ops read too gets a
 * dense gradient of its own dtype. A tensor on which no output depends gets an empty row tensor, or a zero if it is
 * 0-d.
 *
 * A write in place is differentiated with respect to the tensor's value before the write. rk_tape_backward gives
 * RK_ERROR_STATE in three cases:
 *  - A write went through a view of a tensor that carries a gradient.
 *  - A write destroyed a saved input, which is a value that the backward pass needs.
 *  - A gradient reaches an alias of one of `wrt`: a tensor that shares its elements, but is not a view made on the tape
 *    and is not parted from it by rk_stop_gradient.
 *
 * The program may refill wrapped memory, or memory from rk_tensor_data, before the backward pass, because the tape
 * copies the ids, weights and other saved inputs that lie there. A large table is not copied whole: on the CPU, the
 * tape copies the rows that were read, and gives RK_ERROR_STATE if they have changed. */
#ifndef ROWKIT_GRAD_H
#define ROWKIT_GRAD_H

#include "rowkit/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct rk_tape rk_tape;

/* Starts recording what is computed from the dense tensors `wrt`. Tapes may nest. Until it is freed, a
 * tape holds references to `wrt` and to the inputs and results of the ops that it recorded. */
RK_API rk_status rk_tape_begin(rk_tensor *const *wrt, int num_wrt, rk_tape **result);

/* Stops recording, on the thread that began, and names the results to differentiate. */
RK_API rk_status rk_tape_end(rk_tape *tape, rk_tensor *const *outputs, int num_outputs);

/* Like rk_tape_end, for a caller that runs the backward pass at once. It is faster, because the tape does not copy its
 * saved inputs from memory that the program could overwrite in between. */
RK_API rk_status rk_tape_end_for_backward(rk_tape *tape, rk_tensor *const *outputs, int num_outputs);

/* Whether a gradient would flow from `tensor` on a tape that is recording on this thread. */
RK_API bool rk_carries_gradient(const rk_tensor *tensor);

/* Sets grads[i] to the gradient for wrt[i]; no two share memory with each other or with `douts`. douts[i] has the
 * shape of outputs[i] (of its values, for a row tensor), or is NULL if that output has no gradient. If `douts` itself
 * is NULL, each output must have one element, and its gradient is 1. May be called any number of times. */
RK_API rk_status rk_tape_backward(const rk_tape *tape, rk_tensor *const *douts, rk_tensor **grads);

/* Frees a tape. One that has not ended must be freed by the thread that began it. NULL is allowed. */
RK_API void rk_tape_free(rk_tape *tape);

/* Computes a one-element tensor and sets *loss to a new reference to it. If it fails, rk_value_and_grad returns its
 * status and leaves rk_last_error() as it was. */
typedef rk_status (*rk_loss_fn)(void *context, rk_tensor **loss);

/* Calls `fn` under a tape, and gives its result and that result's gradient for each of `wrt`. */
RK_API rk_status rk_value_and_grad(rk_loss_fn fn, void *context, rk_tensor *const *wrt, int num_wrt, rk_tensor **value,
                                   rk_tensor **grads);

#ifdef __cplusplus
}
#endif
#endif
