#include "dispatch/op.h"

int rki_no_results(const rki_call *call) {
    (void)call;
    return 0;
}

int rki_two_results(const rki_call *call) {
    (void)call;
    return 2;
}

rk_tensor *rki_saved(rki_scope *scope, const rki_backward *backward, int index) {
    const rki_call *call = &backward->call;
    rk_tensor *tensor = index < 0 ? backward->results[RKI_RESULT(index)] : call->inputs[index];
    if (!backward->versions)
        return scope->status ? NULL : tensor;
    const int place = index < 0 ? call->num_inputs + RKI_RESULT(index) : index;
    if (tensor && tensor->storage->version != backward->versions[place])
        RKI_STEP(scope, RKI_FAIL(RK_ERROR_STATE, "%s: a value that its gradient needs has been overwritten in place",
                                 call->op->name));
    if (scope->status)
        return NULL;
    return backward->snapshots[place] ? backward->snapshots[place] : tensor;
}
