/* concat; its gradient, which cuts the result apart again; and stack, which is made of it. */
#include "dispatch/apply.h"
#include "dispatch/operands.h"
#include "dispatch/tasks.h"
#include "ops/dense/slice.h"
#include "ops/dense/views.h"

static int axis_of(int64_t axis, const rk_tensor *tensor) {
    return (int)(axis < 0 ? axis + tensor->ndim : axis);
}

static rk_status check(const rki_call *call, rki_spec *spec) {
    int axis;
    RKI_TRY(rki_resolve_axis("concat", *(const int64_t *)call->attrs, spec->ndim, &axis));
    for (int i = 1; i < call->num_inputs; i++) {
        const rk_tensor *next = call->inputs[i];
        rki_spec aligned = rki_spec_of(next);
        aligned.shape[axis] = spec->shape[axis];
        if (!RKI_SAME_SHAPE(&aligned, spec))
            return RKI_FAIL(RK_ERROR_VALUE, "concat: shapes %s and %s differ beyond axis %d",
                            RKI_SHAPE_TEXT(call->inputs[0]), RKI_SHAPE_TEXT(next), axis);
        if (__builtin_add_overflow(spec->shape[axis], next->shape[axis], &spec->shape[axis]))
            return RKI_FAIL(RK_ERROR_VALUE, "concat: the result is too large");
        RKI_TRY(rki_promote("concat", spec->dtype, next->dtype, &spec->dtype));
    }
    return RK_OK;
}

/* A view of the stretch of `whole` that `part` fills, which begins at `start` on the axis. */
static rk_tensor *stretch_of(rki_scope *scope, const rk_tensor *whole, const rk_tensor *part, int axis, int64_t start) {
    rki_spec spec = rki_spec_of(whole);
    spec.shape[axis] = part->shape[axis];
    return RKI_DO(scope, rki_tensor_view, whole, &spec, whole->strides, start * whole->strides[axis]);
}

typedef struct joining {
    rki_scope *scope;
    const rki_call *call;
    rk_tensor *result;
    int64_t start; /* of the next input, since one thread runs the tasks in order */
} joining;

static rk_status copy_input(void *context, int index) {
    joining *work = context;
    rk_tensor *input = work->call->inputs[index];
    const int axis = axis_of(*(const int64_t *)work->call->attrs, work->result);
    rk_tensor *target = stretch_of(work->scope, work->result, input, axis, work->start);
    work->start += input->shape[axis];
    return target ? rki_copy(target, input) : work->scope->status;
}

static rk_status run(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    joining work = {.scope = scope, .call = call, .result = results[0]};
    return rki_run_tasks(
        &(rki_tasks){.count = call->num_inputs, .backend = results[0]->backend, .run = copy_input, .context = &work});
}

/* Where each input starts on the axis, as a vector on the host. */
static void make_starts(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    (void)spec;
    const int axis = axis_of(*(const int64_t *)call->attrs, call->inputs[0]);
    const rki_backend *host = NULL;
    RKI_STEP(scope, rki_find_backend(call->op->name, RK_CPU, &host));
    rk_tensor *vector = rki_vector(scope, host, RK_INT64, call->num_inputs);
    int64_t *starts = rki_data(vector);
    for (int i = 0; starts && i < call->num_inputs; i++)
        starts[i] = i == 0 ? 0 : starts[i - 1] + call->inputs[i - 1]->shape[axis];
    results[0] = vector;
}

enum { DOUT, STARTS, PART };

typedef struct part_attrs {
    int64_t axis, index;
} part_attrs;

static void make_part(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    (void)spec;
    const part_attrs *attrs = call->attrs;
    const int64_t start = ((const int64_t *)call->inputs[STARTS]->data)[attrs->index];
    results[0] =
        stretch_of(scope, call->inputs[DOUT], call->inputs[PART], axis_of(attrs->axis, call->inputs[DOUT]), start);
}

/* The starts are found once for all the inputs, so that the whole gradient is linear in their number. */
static rk_tensor *gradient(rki_scope *scope, const rki_backward *backward, int input) {
    static const rki_op starts_op = {.name = "concat_starts",
                                     .attrs_bytes = sizeof(int64_t),
                                     .flags = RKI_ANY_DEVICES,
                                     .every_input = RKI_SHAPE_ONLY,
                                     .make = make_starts};
    static const rki_op part_op = {.name = "concat_part",
                                   .attrs_bytes = sizeof(part_attrs),
                                   .flags = RKI_ANY_DEVICES,
                                   .inputs = {[DOUT] = RKI_DIFFERENTIABLE, [PART] = RKI_SHAPE_ONLY},
                                   .make = make_part,
                                   .role = RKI_VIEWS};
    const rki_call *call = &backward->call;
    const rki_call starts = {
        .op = &starts_op, .attrs = call->attrs, .inputs = call->inputs, .num_inputs = call->num_inputs};
    if (!*backward->shared)
        *backward->shared = RKI_DO(scope, rki_apply, &starts);
    const part_attrs attrs = {.axis = *(const int64_t *)call->attrs, .index = input};
    return RKI_EMIT(scope, &part_op, &attrs, backward->dout, *backward->shared, call->inputs[input]);
}

rk_status rk_concat(rk_tensor *const *tensors, int count, int64_t axis, rk_tensor **result) {
    static const rki_op op = {.name = "concat",
                              .attrs_bytes = sizeof axis,
                              .every_input = RKI_DIFFERENTIABLE,
                              .check = check,
                              .run = run,
                              .gradient = gradient,
                              .role = RKI_COMPUTES,
                              .fusion = RKI_CONCATENATES};
    if (count < 1 || !tensors)
        return RKI_FAIL(RK_ERROR_VALUE, "concat: needs at least one tensor");
    return rki_apply(&(rki_call){.op = &op, .attrs = &axis, .inputs = tensors, .num_inputs = count}, result);
}

rk_status rk_stack(rk_tensor *const *tensors, int count, int64_t axis, rk_tensor **result) {
    if (count < 1 || !tensors)
        return RKI_FAIL(RK_ERROR_VALUE, "stack: needs at least one tensor");
    for (int i = 0; i < count; i++)
        RKI_TRY(rki_require_dense("stack", tensors[i]));
    int resolved;
    RKI_TRY(rki_check_ndim("stack", tensors[0]->ndim + 1));
    RKI_TRY(rki_resolve_axis("stack", axis, tensors[0]->ndim + 1, &resolved));
    for (int i = 1; i < count; i++)
        RKI_TRY(rki_check_same_shape("stack: the tensors differ in shape", tensors[0], tensors[i]));
    rki_scope scope;
    rki_scope_open(&scope);
    rk_tensor **layers = rki_tensor_list(&scope, count);
    for (int i = 0; layers && i < count; i++)
        layers[i] = rki_insert_axes(&scope, tensors[i], 1u << resolved);
    return rki_scope_return(&scope, RKI_DO(&scope, rk_concat, layers, count, resolved), result);
}
