/* The one way to clean up. A scope holds temporary tensors until it is closed, and remembers its first failure. After
 * that, whatever takes the scope does nothing and gives NULL, so a formula can be written as one expression and checked
 * once. */
#pragma once

#include "core/containers.h"
#include "core/layout.h"

#define RKI_SCOPE_INLINE 16

typedef struct rki_scope {
    rk_status status;
    rk_tensor *incoming;
    int num_held;
    rk_tensor *held[RKI_SCOPE_INLINE];
    RKI_ARRAY(rk_tensor *) overflow;
    char message[RKI_MESSAGE_BYTES]; /* of the first failure, since later errors overwrite rk_last_error */
} rki_scope;

static inline void rki_scope_open(rki_scope *scope) {
    scope->status = RK_OK;
    scope->incoming = NULL;
    scope->num_held = 0;
    scope->overflow.items = NULL;
    scope->overflow.count = scope->overflow.capacity = 0;
}

/* Releases what the scope holds, and returns its first failure, or else `status`. */
rk_status rki_scope_close(rki_scope *scope, rk_status status);

/* Closes the scope and, unless it failed, sets *result to a new reference to `tensor`. */
rk_status rki_scope_return(rki_scope *scope, rk_tensor *tensor, rk_tensor **result);

/* Records `status` if it is the first failure. Returns true if nothing has failed yet. */
bool rki_scope_check(rki_scope *scope, rk_status status);

/* Records `status`, takes over the reference in scope->incoming, and returns that tensor, or NULL after a failure. */
rk_tensor *rki_scope_adopt(rki_scope *scope, rk_status status);

/* Calls a function whose last parameter receives a new reference, and evaluates to that tensor, held by the scope.
 * The scope is tested before the arguments are evaluated, so an argument that fails reaches the function as NULL. */
#define RKI_DO(scope, function, ...)                                                                                   \
    ((scope)->status ? NULL : rki_scope_adopt(scope, function(__VA_ARGS__, &(scope)->incoming)))

/* Evaluates an expression that gives a status, unless the scope has failed. */
#define RKI_STEP(scope, ...) ((void)((scope)->status || rki_scope_check(scope, (__VA_ARGS__))))
