#include "dispatch/apply.h"

#include "core/float_mode.h"
#include "core/mapping.h"
#include "dispatch/operands.h"
#include "dispatch/unfilled.h"

#include <string.h>

/* A call with more results than this keeps them on the heap. */
#define FEW_RESULTS 4

/* A call's results while it runs. The tensors are references, or NULL. */
typedef struct result_list {
    int count;
    rki_spec *specs;
    rk_tensor **tensors;
} result_list;

void rki_replace_input(rki_scope *scope, const rki_call *original, rki_call *changed, int input, rk_tensor *tensor) {
    if (tensor == changed->inputs[input])
        return;
    rk_tensor **inputs = (rk_tensor **)changed->inputs;
    if (changed->inputs == original->inputs) {
        inputs = rki_tensor_list(scope, original->num_inputs);
        if (!inputs)
            return;
        changed->inputs = memcpy(inputs, original->inputs, (size_t)original->num_inputs * sizeof(rk_tensor *));
    }
    inputs[input] = tensor;
}

/* ---- Checking ---- */

static rk_status check_out(const char *name, const rk_tensor *out, const rki_spec *spec) {
    RKI_TRY(rki_require_dense(name, out));
    if (out->dtype != spec->dtype)
        return RKI_FAIL(RK_ERROR_TYPE, "%s: out is %s, but the result is %s", name, rk_dtype_name(out->dtype),
                        rk_dtype_name(spec->dtype));
    if (!RKI_SAME_SHAPE(out, spec))
        return RKI_FAIL(RK_ERROR_VALUE, "%s: out has shape %s, but the result has %s", name, RKI_SHAPE_TEXT(out),
                        RKI_SHAPE_TEXT(spec));
    return rki_check_writable(name, "the tensor to write to", out);
}

/* The first operand on a GPU, if the op needs one device. NULL means that nothing has to be compared or moved. */
static const rk_tensor *first_on_a_gpu(const rki_call *call) {
    if (call->op->flags & RKI_ANY_DEVICES)
        return NULL;
    for (int i = 0; i < call->num_inputs; i++)
        if (call->inputs[i] && rki_is_gpu(call->inputs[i]->backend))
            return call->inputs[i];
    return call->out && rki_is_gpu(call->out->backend) ? call->out : NULL;
}

static rk_status check_devices(const rki_call *call, const rk_tensor *on_gpu) {
    for (int i = 0; i < call->num_inputs; i++) {
        const rk_tensor *input = call->inputs[i];
        if (input && (input->ndim > 0 || rki_is_gpu(input->backend)))
            RKI_TRY(rki_check_same_device(call->op->name, on_gpu, input));
    }
    return call->out ? rki_check_same_device(call->op->name, on_gpu, call->out) : RK_OK;
}

rk_status rki_check_input_kinds(const rki_call *call) {
    for (int i = 0; i < call->num_inputs; i++) {
        const rk_tensor *input = call->inputs[i];
        if (input ? rki_is_rows(input) || (rki_is_keyed(input) && !rki_input_is(call, i, RKI_KEYED))
                  : !rki_input_is(call, i, RKI_OPTIONAL))
            return rki_require_dense(call->op->name, input);
    }
    return RK_OK;
}

/* `specs` must have room for one spec even if there are no results. */
static rk_status check_call(const rki_call *call, const rk_tensor *on_gpu, rki_spec *specs, int num_results) {
    const rki_op *op = call->op;
    RKI_TRY(rki_check_input_kinds(call));
    specs[0] = call->num_inputs > 0 && call->inputs[0] ? rki_spec_of(call->inputs[0]) : (rki_spec){0};
    if (on_gpu) {
        RKI_TRY(check_devices(call, on_gpu));
        specs[0].backend = on_gpu->backend;
    }
    for (int i = 1; i < num_results; i++)
        specs[i] = specs[0];
    if (op->check)
        RKI_TRY(op->check(call, specs));
    return call->out ? check_out(op->name, call->out, specs) : RK_OK;
}

rk_status rki_apply_meta(const rki_call *call, rk_tensor **result) {
    rki_spec spec;
    RKI_TRY(check_call(call, first_on_a_gpu(call), &spec, 1));
    return rki_tensor_meta(call->op->name, &spec, result);
}

/* ---- Running ---- */

/* An input that overlaps `out` is copied first, unless it is input 0 and the very same elements. */
static rk_status run_in_place(rki_scope *scope, const rki_call *call) {
    rki_call changed = *call;
    for (int i = 0; i < call->num_inputs; i++) {
        rk_tensor *input = call->inputs[i];
        if (input && rki_may_overlap(input, call->out) && !(i == 0 && rki_same_elements(input, call->out)))
            rki_replace_input(scope, call, &changed, i, rki_copy_of(scope, input, input->dtype));
    }
    RKI_TRY(scope->status);
    return call->op->run(scope, &changed, &call->out);
}

static rk_status run_into_out(rki_scope *scope, const rki_call *call, const rki_spec *spec) {
    RKI_TRY(rki_before_writing_on(call->out->backend));
    if (call->op->flags & RKI_IN_PLACE)
        return run_in_place(scope, call);
    bool is_direct = rki_is_contiguous(call->out);
    for (int i = 0; i < call->num_inputs; i++)
        is_direct &= !call->inputs[i] || !rki_may_overlap(call->inputs[i], call->out);
    if (is_direct)
        return call->op->run(scope, call, &call->out);
    rk_tensor *staged = RKI_DO(scope, rki_tensor_new, call->op->name, spec);
    RKI_STEP(scope, call->op->run(scope, call, &staged));
    RKI_STEP(scope, rki_copy(call->out, staged));
    return scope->status;
}

static rk_status run_checked(rki_scope *scope, const rki_call *call, const result_list *results) {
    const rki_op *op = call->op;
    if (op->make) {
        op->make(scope, call, results->specs, results->tensors);
        for (int i = 0; i < results->count; i++)
            rk_tensor_retain(results->tensors[i]);
        return scope->status;
    }
    if (call->out) {
        results->tensors[0] = rk_tensor_retain(call->out);
        return run_into_out(scope, call, results->specs);
    }
    for (int i = 0; i < results->count; i++)
        RKI_TRY(rki_tensor_new(op->name, &results->specs[i], &results->tensors[i]));
    return op->run ? op->run(scope, call, results->tensors) : RK_OK;
}

/* May set results even if it fails. */
static rk_status check_and_run(rki_scope *scope, const rki_call *call, const result_list *results) {
    const rk_tensor *on_gpu = first_on_a_gpu(call);
    RKI_TRY(check_call(call, on_gpu, results->specs, results->count));
    if (!on_gpu || call->op->flags & RKI_HOST_SCALARS)
        return run_checked(scope, call, results);
    rki_call moved = *call;
    for (int i = 0; i < call->num_inputs; i++)
        rki_replace_input(scope, call, &moved, i, rki_on(scope, call->inputs[i], on_gpu->backend));
    RKI_TRY(scope->status);
    return run_checked(scope, &moved, results);
}

/* A file may change under an op as well as before it, so it is checked at both ends. */
__attribute__((noinline)) rk_status rki_begin_mapped_call(const rki_call *call) {
    const rk_status of_out = rki_begin_mapped_access(call->op->name, &call->out, 1);
    const rk_status of_inputs = rki_begin_mapped_access(call->op->name, call->inputs, call->num_inputs);
    return of_inputs != RK_OK ? of_inputs : of_out;
}

__attribute__((noinline)) rk_status rki_end_mapped_call(const rki_call *call, rk_status status) {
    status = rki_end_mapped_access(call->op->name, &call->out, 1, status);
    return rki_end_mapped_access(call->op->name, call->inputs, call->num_inputs, status);
}

bool rki_has_mapped_operand(const rki_call *call) {
    if (!rki_has_mappings())
        return false;
    for (int i = 0; i < call->num_inputs; i++)
        if (rki_reads_mapping(call->inputs[i]))
            return true;
    return rki_reads_mapping(call->out);
}

/* Runs a call unobserved, in the standard floating-point mode, and with any mapped files checked. */
static rk_status run_guarded(const rki_call *call, const result_list *results) {
    rki_observer **list = &rki_observers, *observers = *list;
    rki_scope scope;
    rki_scope_open(&scope);
    *list = NULL;
    const rki_float_mode mode = rki_enter_ieee();
    const bool deferred = rki_defer_checks();
    const bool is_mapped = rki_has_mapped_operand(call);
    rk_status status = is_mapped ? rki_begin_mapped_call(call) : RK_OK;
    bool is_done = false;
    for (rki_observer *observer = observers; observer && status == RK_OK && !is_done; observer = observer->next)
        if (observer->try_call)
            status = observer->try_call(observer, call, results->tensors, &is_done);
    if (status == RK_OK && !is_done && rki_num_unfilled > 0)
        status = rki_fill_operands(call);
    if (status == RK_OK && !is_done)
        status = check_and_run(&scope, call, results);
    status = rki_resume_checks(deferred, rki_scope_close(&scope, status));
    if (is_mapped)
        status = rki_end_mapped_call(call, status);
    rki_leave_ieee(mode);
    *list = observers;
    return status;
}

/* ---- Telling the observers ---- */

/* Results inherit a tape's id, so that the tape does not mistake another thread's results for constants. */
static uint64_t latest_tape_of_inputs(const rki_call *call) {
    uint64_t latest = 0;
    for (int i = 0; i < call->num_inputs; i++) {
        const uint64_t id = call->inputs[i] ? atomic_load_explicit(&call->inputs[i]->tape_id, memory_order_relaxed) : 0;
        if (id > latest && rki_input_is(call, i, RKI_DIFFERENTIABLE))
            latest = id;
    }
    return latest;
}

static void announce(const rki_call *call, const result_list *results) {
    rki_observer *observers = rki_observers;
    const uint64_t tape_id = observers || results->count == 0 ? 0 : latest_tape_of_inputs(call);
    for (int i = 0; i < results->count; i++)
        atomic_store_explicit(&results->tensors[i]->tape_id, rki_is_constant_result(call->op, i) ? 0 : tape_id,
                              memory_order_relaxed);
    for (rki_observer *observer = observers; observer; observer = observer->next)
        if (observer->on_call)
            observer->on_call(observer, call, results->tensors, results->count);
    if (call->out)
        rki_touch(call->out);
}

rk_status rki_apply(const rki_call *call, rk_tensor **results) {
    rki_spec few_specs[FEW_RESULTS];
    rk_tensor *few_tensors[FEW_RESULTS] = {0};
    result_list made = {.count = rki_count_results(call), .specs = few_specs, .tensors = few_tensors};
    if (!results && !call->out && made.count > 0)
        return RKI_FAIL(RK_ERROR_VALUE, "%s: the result pointer is NULL", call->op->name);
    if (made.count > FEW_RESULTS) {
        if (!(made.specs = rki_take_piece((size_t)made.count * (sizeof(rki_spec) + sizeof(rk_tensor *)))))
            return RKI_OUT_OF_MEMORY();
        made.tensors = memset(made.specs + made.count, 0, (size_t)made.count * sizeof(rk_tensor *));
    }
    const rk_status status = run_guarded(call, &made);
    if (status == RK_OK)
        announce(call, &made);
    for (int i = 0; i < made.count; i++) {
        if (status == RK_OK && results)
            results[i] = made.tensors[i];
        else
            rk_tensor_release(made.tensors[i]);
    }
    if (status != RK_OK)
        rki_notify(RKI_OP_FAILED, NULL);
    if (made.count > FEW_RESULTS)
        rki_return_piece(made.specs);
    return status;
}

void rki_apply_in(rki_scope *scope, const rki_call *call, rk_tensor **results) {
    const int count = rki_count_results(call);
    memset(results, 0, (size_t)count * sizeof(rk_tensor *));
    RKI_STEP(scope, rki_apply(call, results));
    for (int i = 0; i < count; i++) {
        scope->incoming = results[i];
        results[i] = rki_scope_adopt(scope, RK_OK);
    }
}
