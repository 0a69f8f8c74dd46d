/* Moving a tensor to another device. */
#include "dispatch/apply.h"
#include "dispatch/operands.h"
#include "ops/dense/views.h"

static rk_status check(const rki_call *call, rki_spec *spec) {
    return rki_find_backend("to", *(const rk_device *)call->attrs, &spec->backend);
}

static rk_status run(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    return rki_transfer(scope, results[0], call->inputs[0]);
}

static rk_tensor *gradient(rki_scope *scope, const rki_backward *backward, int input) {
    return RKI_DO(scope, rk_to_device, backward->dout, backward->call.inputs[input]->backend->device);
}

static rk_tensor *rows_to_device(rki_scope *scope, rk_tensor *rows, rk_device device) {
    /* A meta tensor has no elements to move. */
    static const rki_op meta_op = {
        .name = "meta", .attrs_bytes = sizeof device, .inputs = {RKI_KEYED}, .check = check, .make = rki_make_meta};
    rk_tensor *indices = RKI_DO(scope, rk_to_device, rows->parts[RKI_INDICES], device);
    rk_tensor *values = RKI_DO(scope, rk_to_device, rows->parts[RKI_VALUES], device);
    return rki_assemble_rows(scope, indices, values, RKI_EMIT(scope, &meta_op, &device, rows->parts[RKI_META]), NULL);
}

rk_status rk_to_device(rk_tensor *x, rk_device device, rk_tensor **result) {
    static const rki_op op = {.name = "to",
                              .attrs_bytes = sizeof device,
                              .flags = RKI_ANY_DEVICES,
                              .inputs = {[0] = RKI_DIFFERENTIABLE},
                              .check = check,
                              .run = run,
                              .gradient = gradient};
    RKI_TRY(rki_require(op.name, x));
    if (x->backend->device != device && !rki_is_rows(x))
        return rki_apply(RKI_CALL(&op, &device, x), result);
    rki_scope scope;
    rki_scope_open(&scope);
    return rki_scope_return(&scope, x->backend->device == device ? x : rows_to_device(&scope, x, device), result);
}
