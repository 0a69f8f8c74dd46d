/* The checked conversion of a program's own integers. It is an op so that a graph checks its inputs at each replay. */
#include "dispatch/apply.h"
#include "dispatch/operands.h"
#include "ops/dense/elementwise.h"
#include "rowkit/embed.h"

#include <inttypes.h>

static rk_status check(const rki_call *call, rki_spec *spec) {
    const rk_dtype source = spec->dtype;
    spec->dtype = *(const rk_dtype *)call->attrs;
    if ((source != RK_INT64 && source != RK_UINT64) || !rki_is_integer(spec->dtype))
        return RKI_FAIL(RK_ERROR_TYPE, "astype_checked: converts int64 or uint64 to an integer type, not %s to %s",
                        rk_dtype_name(source), rk_dtype_name(spec->dtype));
    return RK_OK;
}

static rk_status run(rki_scope *s, const rki_call *call, rk_tensor *const *results) {
    rk_tensor *result = results[0];
    rk_tensor *x = rki_contiguous(s, call->inputs[0], call->inputs[0]->dtype);
    RKI_STEP(s, rki_copy(result, x));
    if (s->status || x->size == 0)
        return s->status;
    rk_tensor *changed = rki_binary(s, RK_NOT_EQUAL, rki_as(s, result, x->dtype), x);
    rk_tensor *flipped =
        rki_binary(s, RK_NOT_EQUAL, rki_against_zero(s, RK_LESS, result), rki_against_zero(s, RK_LESS, x));
    rk_tensor *wrapped = rki_binary(s, RK_MAXIMUM, changed, flipped);
    rk_tensor *first = RKI_DO(s, rk_reduce, RK_REDUCE_ARGMAX, wrapped, NULL);
    int64_t position = 0, value;
    uint8_t has_wrapped = 0;
    RKI_STEP(s, rki_download(x->backend, &position, rki_data(first), sizeof position));
    RKI_STEP(s, rki_download(x->backend, &has_wrapped, (char *)rki_data(wrapped) + position, sizeof has_wrapped));
    if (s->status || !has_wrapped)
        return s->status;
    RKI_TRY(rki_download(x->backend, &value, x->data + position * (int64_t)sizeof value, sizeof value));
    const bool is_negative = value < 0 && x->dtype == RK_INT64;
    return RKI_FAIL(RK_ERROR_VALUE, "%s%" PRIu64 " does not fit in %s", is_negative ? "-" : "",
                    is_negative ? -(uint64_t)value : (uint64_t)value, rk_dtype_name(result->dtype));
}

rk_status rk_astype_checked(rk_tensor *x, rk_dtype dtype, rk_tensor **result) {
    static const rki_op op = {.name = "narrow", .attrs_bytes = sizeof dtype, .check = check, .run = run};
    return rki_apply(RKI_CALL(&op, &dtype, x), result);
}
