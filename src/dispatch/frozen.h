/* A frozen tensor is contiguous, and nothing writes to it again. What ops derive from it, such as the sorted order of
 * ids, is kept with its storage, and is frozen too. Edges are frozen, and so are a graph's copies of steady ids. */
#pragma once

#include "dispatch/scope.h"

/* Freezes a new tensor that nothing else refers to, and returns it. `outlives_op` is as in rki_memo. */
rk_tensor *rki_freeze(rki_scope *scope, rk_tensor *tensor, bool outlives_op);

/* Whether a tensor has all the elements of a frozen one, in their order. */
static inline bool rki_is_frozen(const rk_tensor *tensor) {
    const rki_memo *memo = tensor->storage->memo;
    return memo && tensor->size == memo->size && rki_is_contiguous(tensor);
}

/* What was remembered under that key, held by the scope. NULL if nothing was, or if `tensor` is not frozen. */
rk_tensor *rki_recall(rki_scope *scope, const rk_tensor *tensor, rki_memo_key key);

/* Returns `result`, a new tensor. If `tensor` is frozen, the result is first frozen and remembered. */
rk_tensor *rki_remember(rki_scope *scope, const rk_tensor *tensor, rki_memo_key key, rk_tensor *result);

/* The kinds of key. */
enum { RKI_MEMO_ROWS, RKI_MEMO_GROUPS, RKI_MEMO_IN_GROUP_ORDER };
