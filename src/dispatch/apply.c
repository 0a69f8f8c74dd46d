/* Applies ops: all that is common to them, from checking `out` to telling the observers. */
#include "core/float_mode.h"
#include "core/mapping.h"
#include "dispatch/operands.h"

/* An op with more takes no 0-d tensors, or takes them where they are. */
#define MAX_INPUTS_WITH_SCALARS 8

rk_status rki_require(const char *name, const rk_tensor *tensor) {
    return tensor ? RK_OK : RKI_FAIL(RK_ERROR_VALUE, "%s: a tensor argument is NULL", name);
}

rk_status rki_require_dense(const char *name, const rk_tensor *tensor) {
    RKI_TRY(rki_require(name, tensor));
    if (rki_is_rows(tensor))
        return RKI_FAIL(RK_ERROR_TYPE, "%s: needs a dense tensor, not a RowTensor; convert it with to_dense", name);
    return RK_OK;
}

rk_status rki_require_all(const char *name, const char *role, rk_tensor *const *tensors, int count) {
    if (count < 0 || (count > 0 && !tensors))
        return RKI_FAIL(RK_ERROR_VALUE, "%s: %s is not an array of %d tensors", name, role, count);
    for (int i = 0; i < count; i++)
        RKI_TRY(rki_require(name, tensors[i]));
    return RK_OK;
}

rk_tensor *rki_saved(rki_scope *scope, const rki_backward *backward, int index) {
    const rki_call *call = &backward->call;
    rk_tensor *tensor = index == RKI_RESULT ? backward->result : call->inputs[index];
    const int place = index == RKI_RESULT ? call->num_inputs : index;
    if (tensor && tensor->storage->version != backward->versions[place])
        RKI_STEP(scope, RKI_FAIL(RK_ERROR_STATE, "%s: a value that its gradient needs has been overwritten in place",
                                 call->op->name));
    if (scope->status)
        return NULL;
    return backward->snapshots[place] ? backward->snapshots[place] : tensor;
}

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

bool rki_always_takes_padding(const rki_call *call, int input) {
    (void)call, (void)input;
    return true;
}

/* Sets the device on which a call with a tensor on a GPU runs. */
static rk_status check_devices(const rki_call *call, const rk_tensor *leader, rki_spec *spec) {
    for (int i = 0; i < call->num_inputs; i++) {
        const rk_tensor *input = call->inputs[i];
        if (input && (input->ndim > 0 || rki_is_gpu(input->backend)))
            RKI_TRY(rki_check_same_device(call->op->name, leader, input));
    }
    spec->backend = leader->backend;
    return call->out ? rki_check_same_device(call->op->name, leader, call->out) : RK_OK;
}

/* The first tensor on a GPU, for an op that needs one device. */
static const rk_tensor *leader_of(const rki_call *call) {
    if (call->op->flags & RKI_ANY_DEVICES)
        return NULL;
    for (int i = 0; i < call->num_inputs; i++)
        if (call->inputs[i] && rki_is_gpu(call->inputs[i]->backend))
            return call->inputs[i];
    return call->out && rki_is_gpu(call->out->backend) ? call->out : NULL;
}

/* The call with its host scalars copied to a GPU. */
static rk_status move_scalars(rki_scope *scope, const rki_backend *backend, rki_call *call, rk_tensor **inputs) {
    if (call->num_inputs > MAX_INPUTS_WITH_SCALARS || call->op->flags & RKI_HOST_SCALARS)
        return RK_OK;
    for (int i = 0; i < call->num_inputs; i++)
        inputs[i] = rki_on(scope, call->inputs[i], backend);
    call->inputs = inputs;
    return scope->status;
}

static rk_status check_call(const rki_call *call, const rk_tensor *leader, rki_spec *spec) {
    const rki_op *op = call->op;
    for (int i = 0; i < call->num_inputs; i++)
        if (call->inputs[i] || !rki_has_input(op->optional, i))
            RKI_TRY(rki_require_dense(op->name, call->inputs[i]));
    *spec = call->num_inputs > 0 && call->inputs[0] ? rki_spec_of(call->inputs[0]) : (rki_spec){0};
    if (leader)
        RKI_TRY(check_devices(call, leader, spec));
    if (op->check)
        RKI_TRY(op->check(call, spec));
    return call->out ? check_out(op->name, call->out, spec) : RK_OK;
}

static rk_status run_in_place(rki_scope *scope, const rki_call *call) {
    rk_tensor *inputs[RKI_MAX_OPERANDS];
    for (int i = 0; i < call->num_inputs; i++) {
        rk_tensor *input = call->inputs[i];
        const bool in_the_way = rki_may_overlap(input, call->out) && !(i == 0 && rki_same_elements(input, call->out));
        inputs[i] = in_the_way ? rki_copy_of(scope, input, input->dtype) : input;
    }
    RKI_TRY(scope->status);
    rki_call moved = *call;
    moved.inputs = inputs;
    return call->op->run(scope, &moved, call->out);
}

static rk_status run_into_out(rki_scope *scope, const rki_call *call, const rki_spec *spec) {
    if (call->op->flags & RKI_IN_PLACE)
        return run_in_place(scope, call);
    bool is_direct = rki_is_contiguous(call->out);
    for (int i = 0; i < call->num_inputs; i++)
        is_direct &= !call->inputs[i] || !rki_may_overlap(call->inputs[i], call->out);
    if (is_direct)
        return call->op->run(scope, call, call->out);
    rk_tensor *staged = RKI_DO(scope, rki_tensor_new, call->op->name, spec);
    RKI_STEP(scope, call->op->run(scope, call, staged));
    RKI_STEP(scope, rki_copy(call->out, staged));
    return scope->status;
}

rk_status rki_sketch(const rki_call *call, rk_tensor **result) {
    rki_spec spec;
    RKI_TRY(check_call(call, leader_of(call), &spec));
    return rki_tensor_hollow(call->op->name, &spec, result);
}

/* May set *made even if it fails. */
static rk_status execute(rki_scope *scope, const rki_call *call, rk_tensor **made) {
    const rki_op *op = call->op;
    const rk_tensor *leader = leader_of(call);
    rk_tensor *inputs[MAX_INPUTS_WITH_SCALARS];
    rki_call moved;
    rki_spec spec;
    RKI_TRY(check_call(call, leader, &spec));
    if (leader) {
        moved = *call;
        call = &moved;
        RKI_TRY(move_scalars(scope, leader->backend, &moved, inputs));
    }
    if (call->out)
        RKI_TRY(rki_before_writing_on(call->out->backend));
    if (op->flags & RKI_NO_RESULT)
        return op->run ? op->run(scope, call, NULL) : RK_OK;
    if (op->make) {
        *made = rk_tensor_retain(op->make(scope, call, &spec));
        return RK_OK;
    }
    if (call->out) {
        *made = rk_tensor_retain(call->out);
        return run_into_out(scope, call, &spec);
    }
    RKI_TRY(rki_tensor_new(op->name, &spec, made));
    return op->run ? op->run(scope, call, *made) : RK_OK;
}

/* A file may change under an op as well as before it, so it is checked at both ends. */
static __attribute__((noinline)) rk_status begin_mapped_access(const rki_call *call) {
    const rk_status of_out = rki_begin_mapped_access(call->op->name, &call->out, 1);
    const rk_status of_inputs = rki_begin_mapped_access(call->op->name, call->inputs, call->num_inputs);
    return of_inputs != RK_OK ? of_inputs : of_out;
}

static __attribute__((noinline)) rk_status end_mapped_access(const rki_call *call, rk_status status) {
    status = rki_end_mapped_access(call->op->name, &call->out, 1, status);
    return rki_end_mapped_access(call->op->name, call->inputs, call->num_inputs, status);
}

static bool has_mapped_operand(const rki_call *call) {
    if (!rki_has_mappings())
        return false;
    for (int i = 0; i <= call->num_inputs; i++) {
        const rk_tensor *operand = i < call->num_inputs ? call->inputs[i] : call->out;
        if (operand && !rki_is_rows(operand) && rki_is_mapped(operand))
            return true;
    }
    return false;
}

/* A tape sees only its own thread. Passing its id on lets it tell a result of another thread from a constant. */
static uint64_t latest_tape_of_inputs(const rki_call *call) {
    uint64_t latest = 0;
    for (int i = 0; i < call->num_inputs; i++) {
        if (!call->inputs[i] || !rki_has_input(call->op->differentiable, i))
            continue;
        const uint64_t id = atomic_load_explicit(&call->inputs[i]->tape_id, memory_order_relaxed);
        latest = id > latest ? id : latest;
    }
    return latest;
}

rk_status rki_apply(const rki_call *call, rk_tensor **result) {
    if (!result && !call->out && !(call->op->flags & RKI_NO_RESULT))
        return RKI_FAIL(RK_ERROR_VALUE, "%s: the result pointer is NULL", call->op->name);
    rki_observer **list = &rki_observers, *first = *list;
    rk_tensor *made = NULL;
    rki_scope scope;
    rki_scope_open(&scope);
    *list = NULL;
    const rki_float_mode mode = rki_enter_ieee();
    const bool deferred = rki_defer_checks();
    const bool is_mapped = has_mapped_operand(call);
    rk_status status = is_mapped ? begin_mapped_access(call) : RK_OK;
    if (status == RK_OK)
        status = execute(&scope, call, &made);
    status = rki_resume_checks(deferred, rki_scope_close(&scope, status));
    if (is_mapped)
        status = end_mapped_access(call, status);
    rki_leave_ieee(mode);
    *list = first;
    if (status != RK_OK) {
        rk_tensor_release(made);
        rki_notify(RKI_OP_FAILED, NULL);
        return status;
    }
    const bool passes_padding = made && call->op->takes_padding && !(call->op->flags & RKI_ABSORBS_PADDING);
    for (int i = 0; passes_padding && i < call->num_inputs; i++)
        made->is_padded |= call->inputs[i] && call->inputs[i]->is_padded;
    if (made)
        atomic_store_explicit(&made->tape_id, first ? 0 : latest_tape_of_inputs(call), memory_order_relaxed);
    for (rki_observer *observer = first; observer; observer = observer->next)
        if (observer->on_call)
            observer->on_call(observer, call, made);
    if (call->out)
        rki_touch(call->out);
    if (result)
        *result = made;
    else
        rk_tensor_release(made);
    return RK_OK;
}
