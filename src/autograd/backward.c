/* The backward pass. It is made of ordinary ops, so a graph or another tape can record it. */
#include "autograd/snapshots.h"
#include "dispatch/operands.h"
#include "ops/dense/elementwise.h"
#include "ops/dense/views.h"
#include "ops/index/live_count.h"
#include "ops/index/rows.h"

#include <stdlib.h>

/* What has reached one variable so far. It holds references. */
typedef struct tally {
    rk_tensor *dense;
    RKI_ARRAY(rk_tensor *) rows; /* the latest read first */
} tally;

static bool is_reached(const tally *t) {
    return t->dense || t->rows.count > 0;
}

static void replace(rk_tensor **reference, rk_tensor *tensor) {
    rk_tensor *old = *reference;
    *reference = rk_tensor_retain(tensor);
    rk_tensor_release(old);
}

static void clear(tally *t) {
    rk_tensor_release(t->dense);
    for (int i = 0; i < t->rows.count; i++)
        rk_tensor_release(t->rows.items[i]);
    RKI_FREE_ARRAY(t->rows);
    *t = (tally){0};
}

static void contribute(rki_scope *scope, const rki_variable *variable, tally *t, rk_tensor *gradient) {
    if (variable->kind == RKI_UNKNOWN)
        RKI_STEP(scope,
                 RKI_FAIL(RK_ERROR_STATE, "gradient: a tensor was read after a write to its memory that went "
                                          "through a view or an optimizer; write to the tensor itself, or a copy"));
    if (variable->kind == RKI_ALIAS)
        RKI_STEP(scope,
                 RKI_FAIL(RK_ERROR_STATE,
                          "gradient: a tensor or array shares memory with one that carries a gradient, but is not "
                          "a view made of it in the function; take the view there, or use stop_gradient"));
    if (variable->kind == RKI_UNSEEN)
        RKI_STEP(scope,
                 RKI_FAIL(RK_ERROR_STATE, "gradient: a tensor was computed on another thread from one that carries a "
                                          "gradient; compute it on the function's thread, or use stop_gradient"));
    if (variable->overlaps_a_leaf)
        RKI_STEP(scope, RKI_FAIL(RK_ERROR_STATE, "gradient: two tensors of wrt share memory; give only their base, and "
                                                 "take each view of it in the function"));
    if (scope->status)
        return;
    if (!rki_is_rows(gradient)) {
        if (gradient->backend != variable->tensor->backend)
            gradient = RKI_DO(scope, rk_to_device, gradient, variable->tensor->backend->device);
        gradient = rki_as(scope, gradient, variable->tensor->dtype);
        replace(&t->dense, t->dense ? rki_binary(scope, RK_ADD, t->dense, gradient) : gradient);
    } else if (RKI_PUSH(t->rows, gradient)) {
        rk_tensor_retain(gradient);
    } else {
        rki_scope_check(scope, RKI_OUT_OF_MEMORY());
    }
}

static rk_tensor *join_in_forward_order(rki_scope *scope, tally *t) {
    rk_tensor **rows = t->rows.items;
    for (int i = 0, j = t->rows.count - 1; i < j; i++, j--) {
        rk_tensor *first = rows[i];
        rows[i] = rows[j];
        rows[j] = first;
    }
    return rki_join_rows(scope, rows, t->rows.count);
}

/* The gradient of a variable that was reached, in its dtype. */
static rk_tensor *dense_total(rki_scope *scope, rk_tensor *like, tally *t) {
    if (t->rows.count == 0)
        return t->dense;
    const rk_dtype wide = rki_accumulator(like->dtype);
    rk_tensor *sum = t->dense ? RKI_DO(scope, rk_astype, t->dense, wide) : rki_zeros_like(scope, like, wide);
    rk_tensor *rows = join_in_forward_order(scope, t);
    return rki_as(scope, RKI_DO(scope, rki_add_rows, "gradient", sum, rows, sum), like->dtype);
}

static rk_tensor *no_gradient(rki_scope *scope, rk_tensor *like) {
    if (like->ndim == 0)
        return rki_zeros_like(scope, like, like->dtype);
    const rk_slice_item nothing = {RK_SLICE_RANGE, 0, 0, 1};
    const rk_tensor_spec no_indices = {.dtype = RK_INT64, .ndim = 1, .device = like->backend->device};
    rk_tensor *indices = RKI_DO(scope, rk_zeros, &no_indices);
    rk_tensor *no_rows = rki_is_keyed(like) ? RKI_DO(scope, rk_embedding_lookup, like, indices, NULL)
                                            : RKI_DO(scope, rk_slice, like, 1, &nothing);
    rk_tensor *values = rki_zeros_like(scope, no_rows, rki_accumulator(like->dtype));
    return rki_assemble_rows(scope, indices, values, rki_meta_like(scope, like), NULL);
}

static rk_tensor *leaf_total(rki_scope *scope, rk_tensor *like, tally *t) {
    if (t->dense)
        return dense_total(scope, like, t);
    return t->rows.count > 0 ? join_in_forward_order(scope, t) : no_gradient(scope, like);
}

/* ---- The walk ---- */

static rk_status check_one_element(const rki_call *call, rki_spec *spec) {
    if (call->inputs[0]->size != 1)
        return RKI_FAIL(RK_ERROR_VALUE, "value_and_grad: the result must have one element, but has shape %s",
                        RKI_SHAPE_TEXT(spec));
    return RK_OK;
}

static rk_status seed(const rk_tape *tape, rk_tensor *const *douts, tally *tallies) {
    static const rki_op one_element_op = {
        .name = "check_one_element", .count_results = rki_no_results, .check = check_one_element};
    rki_scope scope, *s = &scope;
    rki_scope_open(s);
    for (int i = 0; i < tape->outputs.count; i++) {
        const rki_tape_output output = tape->outputs.items[i];
        rk_tensor *dout = douts ? douts[i] : NULL;
        if (dout) {
            RKI_STEP(s, rki_check_same_shape("gradient: dout must have the result's shape", dout, output.tensor));
        } else if (!douts) {
            RKI_STEP(s, rki_apply(RKI_CALL(&one_element_op, NULL, output.tensor), NULL));
            dout = RKI_DO(s, rk_full_like, output.tensor, rki_number(s, 1, output.tensor), RK_DTYPE_DEFAULT);
        }
        if (dout && output.variable != RKI_CONSTANT)
            contribute(s, &tape->variables.items[output.variable], &tallies[output.variable], dout);
    }
    return rki_scope_close(s, RK_OK);
}

static bool reaches_a_result(const rki_step *step, const tally *tallies) {
    for (int i = step->backward.call.num_inputs; i < step->num_operands; i++)
        if (step->variables[i] != RKI_CONSTANT && is_reached(&tallies[step->variables[i]]))
            return true;
    return false;
}

/* Takes the gradient of a step's operand out of its tally. NULL if none reached it. */
static rk_tensor *take_total(rki_scope *scope, const rki_step *step, int operand, tally *tallies) {
    if (step->variables[operand] == RKI_CONSTANT || scope->status)
        return NULL;
    tally *t = &tallies[step->variables[operand]];
    scope->incoming = rk_tensor_retain(dense_total(scope, step->backward.call.inputs[operand], t));
    clear(t);
    return rki_scope_adopt(scope, RK_OK);
}

static rk_status go_back_through(const rk_tape *tape, const rki_step *step, tally *tallies) {
    const rki_op *op = step->backward.call.op;
    const int num_inputs = step->backward.call.num_inputs, num_results = step->num_operands - num_inputs;
    if (!op->gradient)
        return RKI_FAIL(RK_ERROR_STATE, "%s: is part of a gradient, and has no gradient of its own", op->name);
    rk_tensor *shared = NULL, *only_dout = NULL;
    rki_scope scope;
    rki_scope_open(&scope);
    rk_tensor **douts = num_results == 1 ? &only_dout : rki_tensor_list(&scope, num_results);
    if (!douts)
        return rki_scope_close(&scope, RK_OK);
    if (tape->has_snapshots)
        rki_check_snapshots(&scope, step);
    for (int i = 0; i < num_results; i++)
        douts[i] = take_total(&scope, step, num_inputs + i, tallies);
    rki_backward backward = step->backward;
    backward.douts = douts;
    backward.dout = douts[0];
    backward.shared = &shared;
    for (int input = num_inputs - 1; input >= 0 && !scope.status; input--) {
        const int source = step->variables[input];
        if (source != RKI_CONSTANT)
            contribute(&scope, &tape->variables.items[source], &tallies[source],
                       op->gradient(&scope, &backward, input));
    }
    return rki_scope_close(&scope, RK_OK);
}

/* Leaves the gradient of each of `wrt` in its tally's `dense`, even if it is a row tensor. */
static rk_status walk(const rk_tape *tape, rk_tensor *const *douts, tally *tallies) {
    RKI_TRY(seed(tape, douts, tallies));
    for (int i = tape->steps.count - 1; i >= 0; i--)
        if (reaches_a_result(tape->steps.items[i], tallies))
            RKI_TRY(go_back_through(tape, tape->steps.items[i], tallies));
    rki_scope scope;
    rki_scope_open(&scope);
    for (int i = 0; i < tape->variables.count && tape->variables.items[i].kind == RKI_LEAF; i++) {
        rk_tensor *total = rk_tensor_retain(leaf_total(&scope, tape->variables.items[i].tensor, &tallies[i]));
        clear(&tallies[i]);
        tallies[i].dense = total;
    }
    return rki_scope_close(&scope, RK_OK);
}

/* ---- Handing the gradients over ---- */

static rk_status own_dense(rk_tensor **reference) {
    rk_tensor *owned;
    RKI_TRY(rki_own(*reference, &owned));
    rk_tensor_release(*reference);
    *reference = owned;
    return RK_OK;
}

/* Swaps a reference for one on a tensor that shares memory with nothing else. */
static rk_status own(rk_tensor **reference) {
    if (!rki_is_rows(*reference))
        return own_dense(reference);
    rk_tensor *parts[RKI_NUM_PARTS];
    for (int i = 0; i < RKI_NUM_PARTS; i++)
        parts[i] = rk_tensor_retain((*reference)->parts[i]);
    replace(reference, NULL);
    rki_scope scope;
    rki_scope_open(&scope);
    RKI_STEP(&scope, own_dense(&parts[RKI_INDICES]));
    RKI_STEP(&scope, own_dense(&parts[RKI_VALUES]));
    *reference = rk_tensor_retain(rki_trim(&scope, RKI_DO(&scope, rki_tensor_from_parts, parts)));
    for (int i = 0; i < RKI_NUM_PARTS; i++)
        rk_tensor_release(parts[i]);
    return rki_scope_close(&scope, RK_OK);
}

rk_status rk_tape_backward(const rk_tape *tape, rk_tensor *const *douts, rk_tensor **grads) {
    if (!tape || !tape->has_ended)
        return RKI_FAIL(RK_ERROR_STATE, "gradient: the tape has not ended");
    if (!grads && tape->wrt.count > 0)
        return RKI_FAIL(RK_ERROR_VALUE, "gradient: the result pointer is NULL");
    if (tape->wrote_through_view)
        return RKI_FAIL(RK_ERROR_STATE,
                        "gradient: %s wrote through a view of a tensor that carries a gradient; write to the tensor "
                        "itself, or to a copy",
                        tape->wrote_through_view);
    rki_notify(RKI_BACKWARD_BEGAN, NULL);
    const int num_variables = tape->variables.count, num_wrt = tape->wrt.count;
    tally *tallies = calloc((size_t)num_variables + (size_t)num_wrt + 1, sizeof *tallies);
    if (!tallies)
        return RKI_OUT_OF_MEMORY();
    tally *results = tallies + num_variables;
    const bool deferred = rki_defer_checks();
    rk_status status = rki_resume_checks(deferred, walk(tape, douts, tallies));
    for (int i = 0; i < num_wrt; i++)
        results[i].dense = rk_tensor_retain(tallies[tape->wrt.items[i]].dense);
    for (int i = 0; i < num_variables; i++)
        clear(&tallies[i]);
    for (int i = 0; i < num_wrt && status == RK_OK; i++)
        status = own(&results[i].dense);
    for (int i = 0; i < num_wrt; i++) {
        if (status == RK_OK)
            grads[i] = results[i].dense;
        else
            clear(&results[i]);
    }
    free(tallies);
    return status;
}

rk_status rk_value_and_grad(rk_loss_fn fn, void *context, rk_tensor *const *wrt, int num_wrt, rk_tensor **value,
                            rk_tensor **grads) {
    if (!fn || !value)
        return RKI_FAIL(RK_ERROR_VALUE, "value_and_grad: the function or the result pointer is NULL");
    rk_tape *tape;
    RKI_TRY(rk_tape_begin(wrt, num_wrt, &tape));
    rki_scope scope;
    rki_scope_open(&scope);
    rk_tensor *loss = RKI_DO(&scope, fn, context);
    RKI_STEP(&scope, rki_require_dense("value_and_grad", loss));
    RKI_STEP(&scope, rk_tape_end_for_backward(tape, &loss, 1));
    RKI_STEP(&scope, rk_tape_backward(tape, NULL, grads));
    rk_tape_free(tape);
    return rki_scope_return(&scope, loss, value);
}
