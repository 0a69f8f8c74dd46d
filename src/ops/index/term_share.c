#include "ops/index/term_share.h"

#include "dispatch/operands.h"
#include "ops/dense/elementwise.h"
#include "rowkit/index.h"

#include <math.h>

/* A term of minus infinity adds nothing, and gets a gradient of zero even if its whole segment is so. */
rk_tensor *rki_logsumexp_slopes(rki_scope *scope, rk_tensor *y, rk_tensor *results) {
    rk_tensor *slopes = rki_unary(scope, RK_EXP, rki_minus(scope, y, results));
    return rki_except_where(scope, rki_binary(scope, RK_EQUAL, y, rki_number(scope, -INFINITY, y)), slopes);
}

enum { TERM, CENTRE, FACTOR, IS_KEPT };

static rk_status describe_share(const rki_call *call, rki_spec *spec) {
    *spec = rki_spec_of(call->inputs[FACTOR]);
    return RK_OK;
}

/* `x` where a equals b, and zero elsewhere. A mask of x's dtype needs no conversions. */
static rk_tensor *where_equal(rki_scope *s, rk_tensor *a, rk_tensor *b, rk_tensor *x) {
    rk_tensor *mask = rki_temporary(s, x, x->dtype), *zero = rki_number(s, 0, x);
    RKI_STEP(s, rki_map_into(mask, RKI_MAP_EQUAL, a->dtype, 0, (rk_tensor *[]){a, b}, 2));
    RKI_STEP(s, rki_map_into(mask, RKI_MAP_WHERE, x->dtype, 0, (rk_tensor *[]){mask, x, zero}, 3));
    return mask;
}

static void make_share(rki_scope *s, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    (void)spec;
    const rk_segment_mode mode = *(const rk_segment_mode *)call->attrs;
    rk_tensor *term = call->inputs[TERM], *centre = call->inputs[CENTRE], *factor = call->inputs[FACTOR], *share;
    if (mode == RK_SEGMENT_MIN || mode == RK_SEGMENT_MAX)
        share = where_equal(s, term, centre, factor);
    else
        share = rki_times(s, (mode == RK_SEGMENT_STD ? rki_minus : rki_logsumexp_slopes)(s, term, centre), factor);
    results[0] = call->inputs[IS_KEPT] && share ? rki_only_where(s, call->inputs[IS_KEPT], share) : share;
}

const rki_op rki_term_share_op = {.name = "term_share",
                                  .attrs_bytes = sizeof(rk_segment_mode),
                                  .inputs = {[IS_KEPT] = RKI_OPTIONAL},
                                  .every_input = RKI_DIFFERENTIABLE,
                                  .check = describe_share,
                                  .make = make_share};
