#include "ops/index/backward_op.h"

#include "ops/dense/elementwise.h"
#include "ops/index/ids.h"

#include <string.h>

/* The inputs are `dout` and then those of the forward call. */
typedef struct backward_attrs {
    union {
        rki_indexing indexing;
        char bytes[sizeof(rki_indexing) + 64];
    } forward;
    const rki_op *op;
    int input;
} backward_attrs;

static rki_call forward_call(const rki_call *call) {
    const backward_attrs *attrs = call->attrs;
    return (rki_call){
        .op = attrs->op, .attrs = &attrs->forward, .inputs = call->inputs + 1, .num_inputs = call->num_inputs - 1};
}

static unsigned input_flags(const void *attrs, int input) {
    const backward_attrs *own = attrs;
    return input == 0 ? RKI_DIFFERENTIABLE : rki_input_flags(own->op, &own->forward, input - 1) & ~RKI_GROUPED;
}

static rk_status check_dout(const char *name, const rk_tensor *dout, const rk_tensor *result) {
    if (dout->dtype != result->dtype || !rki_is_float(dout->dtype))
        return RKI_FAIL(RK_ERROR_TYPE, "%s: dout and the result must have one float type, but are %s and %s", name,
                        rk_dtype_name(dout->dtype), rk_dtype_name(result->dtype));
    if (!RKI_SAME_SHAPE(dout, result))
        return RKI_FAIL(RK_ERROR_VALUE, "%s: dout has shape %s, but the result has %s", name, RKI_SHAPE_TEXT(dout),
                        RKI_SHAPE_TEXT(result));
    return RK_OK;
}

static void make_gradient(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    (void)spec;
    const backward_attrs *attrs = call->attrs;
    const rki_call forward = forward_call(call);
    const bool needs_result = attrs->op->saves && attrs->op->saves(&forward, attrs->input, RKI_RESULT(0));
    rk_tensor *result = RKI_DO(scope, (needs_result ? rki_apply : rki_apply_meta), &forward);
    rk_tensor *dout = call->inputs[0], *shared = NULL;
    RKI_STEP(scope, check_dout(attrs->forward.indexing.name, dout, result));
    if (scope->status)
        return;
    const rki_backward backward = {
        .call = forward, .results = &result, .douts = &dout, .dout = dout, .shared = &shared};
    rk_tensor *gradient = attrs->op->gradient(scope, &backward, attrs->input);
    const rk_dtype dtype = forward.inputs[attrs->input]->dtype;
    results[0] = gradient == dout ? rki_copy_of(scope, dout, dtype) : rki_as(scope, gradient, dtype);
}

rk_status rki_apply_backward(const rki_call *forward, int input, rk_tensor *dout, rk_tensor **result) {
    static const rki_op op = {
        .name = "backward", .attrs_bytes = sizeof(backward_attrs), .input_flags = input_flags, .make = make_gradient};
    const char *name = ((const rki_indexing *)forward->attrs)->name;
    backward_attrs attrs = {.op = forward->op, .input = input};
    rk_tensor *inputs[1 + RKI_LISTED_INPUTS] = {dout};
    if (forward->out)
        return RKI_FAIL(RK_ERROR_VALUE, "%s: takes no out", name);
    if (forward->op->attrs_bytes > sizeof attrs.forward || forward->num_inputs > RKI_LISTED_INPUTS)
        return RKI_FAIL(RK_ERROR_STATE, "%s: has too many attributes or inputs for a backward op", name);
    memcpy(&attrs.forward, forward->attrs, forward->op->attrs_bytes);
    memcpy(inputs + 1, forward->inputs, (size_t)forward->num_inputs * sizeof(rk_tensor *));
    const rki_call call = {.op = &op, .attrs = &attrs, .inputs = inputs, .num_inputs = 1 + forward->num_inputs};
    return rki_apply_with_ids(&call, result);
}
