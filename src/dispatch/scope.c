#include "dispatch/scope.h"

#include <stdio.h>

bool rki_scope_check(rki_scope *scope, rk_status status) {
    if (status != RK_OK && scope->status == RK_OK) {
        scope->status = status;
        snprintf(scope->message, sizeof scope->message, "%s", rk_last_error());
    }
    return scope->status == RK_OK;
}

rk_tensor *rki_scope_adopt(rki_scope *scope, rk_status status) {
    rk_tensor *tensor = scope->incoming;
    scope->incoming = NULL;
    if (rki_scope_check(scope, status)) {
        if (scope->num_held < RKI_SCOPE_INLINE)
            return scope->held[scope->num_held++] = tensor;
        if (RKI_PUSH(scope->overflow, tensor))
            return tensor;
        rki_scope_check(scope, RKI_OUT_OF_MEMORY());
    }
    rk_tensor_release(tensor);
    return NULL;
}

rk_status rki_scope_close(rki_scope *scope, rk_status status) {
    rki_scope_check(scope, status);
    for (int i = 0; i < scope->num_held; i++)
        rk_tensor_release(scope->held[i]);
    for (int i = 0; i < scope->overflow.count; i++)
        rk_tensor_release(scope->overflow.items[i]);
    if (scope->overflow.items)
        RKI_FREE_ARRAY(scope->overflow);
    return scope->status == RK_OK ? RK_OK : RKI_FAIL(scope->status, "%s", scope->message);
}

rk_status rki_scope_return(rki_scope *scope, rk_tensor *tensor, rk_tensor **result) {
    if (!result)
        return rki_scope_close(scope, RKI_FAIL(RK_ERROR_VALUE, "the result pointer is NULL"));
    if (scope->status == RK_OK)
        *result = rk_tensor_retain(tensor);
    return rki_scope_close(scope, RK_OK);
}
