#include "ops/dense/slice.h"

#include "core/number.h"
#include "dispatch/apply.h"
#include "dispatch/operands.h"
#include "ops/dense/broadcast.h"
#include "ops/dense/elementwise.h"
#include "ops/dense/views.h"

#include <inttypes.h>

/* The longest subscript removes every axis, inserts as many, and has an ellipsis. */
#define MAX_ITEMS (2 * RK_MAX_NDIM + 1)

enum { X, Y };

typedef struct slice_attrs {
    int count;
    rk_slice_item items[MAX_ITEMS];
} slice_attrs;

typedef struct selection {
    rki_spec spec;
    int64_t strides[RK_MAX_NDIM];
    int64_t offset;
} selection;

static rk_status make_attrs(int count, const rk_slice_item *items, slice_attrs *attrs) {
    if (count < 0 || count > MAX_ITEMS || (count > 0 && !items))
        return RKI_FAIL(RK_ERROR_VALUE, "slice: needs 0 to %d items, not %d", MAX_ITEMS, count);
    attrs->count = count;
    for (int i = 0; i < count; i++) {
        attrs->items[i] = items[i];
        if ((unsigned)items[i].kind > RK_SLICE_ELLIPSIS)
            return RKI_FAIL(RK_ERROR_VALUE, "slice: %d is not a kind of item", (int)items[i].kind);
        if (items[i].kind == RK_SLICE_RANGE && items[i].step == 0)
            return RKI_FAIL(RK_ERROR_VALUE, "slice: step cannot be zero");
    }
    return RK_OK;
}

static int count_kind(const slice_attrs *attrs, rk_slice_kind kind) {
    int count = 0;
    for (int i = 0; i < attrs->count; i++)
        count += attrs->items[i].kind == kind;
    return count;
}

static void add_axis(selection *view, int64_t length, int64_t stride) {
    view->strides[view->spec.ndim] = stride;
    view->spec.shape[view->spec.ndim++] = length;
}

/* Clamps a range's start or stop as Python does: to [0, length], or to [-1, length - 1] if the step is negative. */
static int64_t clamp_limit(int64_t limit, int64_t length, bool backwards) {
    const int64_t lowest = backwards ? -1 : 0;
    return rki_max(lowest, rki_min(limit < 0 ? limit + length : limit, length + lowest));
}

static void add_range(selection *view, rk_slice_item item, int64_t length, int64_t stride) {
    const bool backwards = item.step < 0;
    const int64_t start = clamp_limit(item.start, length, backwards), stop = clamp_limit(item.stop, length, backwards);
    const int64_t distance = backwards ? start - stop : stop - start;
    const int64_t count =
        distance > 0 ? (distance - 1) / (backwards ? -rki_max(item.step, -INT64_MAX) : item.step) + 1 : 0;
    view->offset += count ? start * stride : 0;
    add_axis(view, count, count > 1 ? stride * item.step : stride);
}

static rk_status select_view(const slice_attrs *attrs, const rk_tensor *x, selection *view) {
    const int removed = count_kind(attrs, RK_SLICE_INDEX), named = removed + count_kind(attrs, RK_SLICE_RANGE);
    if (named > x->ndim)
        return RKI_FAIL(RK_ERROR_INDEX, "slice: %d indices were given for rank %d", named, x->ndim);
    if (count_kind(attrs, RK_SLICE_ELLIPSIS) > 1)
        return RKI_FAIL(RK_ERROR_INDEX, "slice: there can be only one ellipsis");
    RKI_TRY(rki_check_ndim("slice", x->ndim - removed + count_kind(attrs, RK_SLICE_NEW_AXIS)));
    *view = (selection){.spec = {.backend = x->backend, .dtype = x->dtype}};
    int axis = 0;
    for (const rk_slice_item *item = attrs->items; item < attrs->items + attrs->count; item++) {
        if (item->kind == RK_SLICE_NEW_AXIS) {
            add_axis(view, 1, 0);
        } else if (item->kind == RK_SLICE_ELLIPSIS) {
            for (const int end = axis + x->ndim - named; axis < end; axis++)
                add_axis(view, x->shape[axis], x->strides[axis]);
        } else if (item->kind == RK_SLICE_RANGE) {
            add_range(view, *item, x->shape[axis], x->strides[axis]);
            axis++;
        } else if (item->start >= -x->shape[axis] && item->start < x->shape[axis]) {
            view->offset += (item->start < 0 ? item->start + x->shape[axis] : item->start) * x->strides[axis];
            axis++;
        } else {
            return RKI_FAIL(RK_ERROR_INDEX,
                            "slice: index is %" PRId64 ", outside [%" PRId64 ", %" PRId64 ") for axis %d", item->start,
                            -x->shape[axis], x->shape[axis], axis);
        }
    }
    for (; axis < x->ndim; axis++)
        add_axis(view, x->shape[axis], x->strides[axis]);
    return RK_OK;
}

static void make_slice(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    (void)spec;
    selection view;
    if (!rki_scope_check(scope, select_view(call->attrs, call->inputs[X], &view)))
        return;
    results[0] = RKI_DO(scope, rki_tensor_view, call->inputs[X], &view.spec, view.strides, view.offset);
}

static bool selects_everything(const slice_attrs *attrs) {
    for (const rk_slice_item *item = attrs->items; item < attrs->items + attrs->count; item++)
        if (item->kind == RK_SLICE_INDEX ||
            (item->kind == RK_SLICE_RANGE && (item->start != 0 || item->stop != INT64_MAX || item->step != 1)))
            return false;
    return true;
}

static rk_tensor *slice_gradient(rki_scope *scope, const rki_backward *backward, int input) {
    const slice_attrs *attrs = backward->call.attrs;
    rk_tensor *x = backward->call.inputs[input];
    if (selects_everything(attrs))
        return rki_reshape_like(scope, backward->dout, x);
    rk_tensor *dx = rki_zeros_like(scope, x, x->dtype);
    RKI_STEP(scope, rk_assign(dx, attrs->count, attrs->items, backward->dout));
    return dx;
}

rk_status rk_slice(rk_tensor *x, int num_items, const rk_slice_item *items, rk_tensor **result) {
    static const rki_op op = {.name = "slice",
                              .attrs_bytes = sizeof(slice_attrs),
                              .inputs = {[X] = RKI_DIFFERENTIABLE},
                              .make = make_slice,
                              .gradient = slice_gradient,
                              .role = RKI_VIEWS};
    slice_attrs attrs;
    RKI_TRY(make_attrs(num_items, items, &attrs));
    return rki_apply(RKI_CALL(&op, &attrs, x), result);
}

rk_tensor *rki_insert_axes(rki_scope *scope, rk_tensor *x, unsigned mask) {
    rk_slice_item items[RK_MAX_NDIM];
    int count = 0;
    for (; mask >> count; count++)
        items[count] = (rk_slice_item){
            .kind = mask >> count & 1 ? RK_SLICE_NEW_AXIS : RK_SLICE_RANGE, .stop = INT64_MAX, .step = 1};
    return count ? RKI_DO(scope, rk_slice, x, count, items) : x;
}

/* ---- Assignment ---- */

static rk_status run_assign(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    (void)results;
    rk_tensor *y = call->inputs[Y], *target = call->inputs[0];
    /* A step ends by writing staged rows back whole, which must then take no memory. */
    if (((const slice_attrs *)call->attrs)->count > 0)
        make_slice(scope, call, NULL, &target);
    RKI_TRY(scope->status);
    rki_spec both = rki_spec_of(target);
    if (rki_broadcast("assign", y, &both) != RK_OK || !RKI_SAME_SHAPE(&both, target))
        return RKI_FAIL(RK_ERROR_VALUE, "assign: cannot write shape %s to shape %s", RKI_SHAPE_TEXT(y),
                        RKI_SHAPE_TEXT(target));
    return rki_copy(target, y);
}

static rk_tensor *assign_gradient(rki_scope *scope, const rki_backward *backward, int input) {
    const slice_attrs *attrs = backward->call.attrs;
    rk_tensor *dout = backward->dout;
    if (input == Y)
        return rki_sum_like(scope, RKI_DO(scope, rk_slice, dout, attrs->count, attrs->items), backward->call.inputs[Y]);
    rk_tensor *dx = RKI_DO(scope, rk_astype, dout, dout->dtype), *zero = rki_number(scope, 0, dout);
    RKI_STEP(scope, rk_assign(dx, attrs->count, attrs->items, zero));
    return dx;
}

rk_status rk_assign(rk_tensor *x, int num_items, const rk_slice_item *items, rk_tensor *y) {
    static const rki_op op = {.name = "assign",
                              .attrs_bytes = sizeof(slice_attrs),
                              .flags = RKI_IN_PLACE | RKI_SHAPED_BY_FIRST | RKI_ANY_DEVICES,
                              .inputs = {[X] = RKI_DIFFERENTIABLE, [Y] = RKI_DIFFERENTIABLE},
                              .run = run_assign,
                              .gradient = assign_gradient};
    slice_attrs attrs;
    RKI_TRY(rki_require(op.name, x));
    RKI_TRY(make_attrs(num_items, items, &attrs));
    return rki_apply(RKI_CALL_INTO(x, &op, &attrs, x, y), NULL);
}
