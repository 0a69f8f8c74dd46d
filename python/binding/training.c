/* Optimizer updates and clipping. */
#include "function.h"
#include "operands.h"
#include "options.h"

/* Reads the items of a dict of scalars. Numbers are float64, or int64 if they are ints. */
static void read_scalars(rkpy_call *call, PyObject *dict, rk_tensor **lr, rk_update_options *o) {
    const struct {
        const char *name;
        rk_tensor **tensor;
    } scalars[] = {{"lr", lr},
                   {"step", &o->step},
                   {"seed", &o->seed},
                   {"weight_decay", &o->weight_decay},
                   {"momentum", &o->momentum},
                   {"dampening", &o->dampening},
                   {"eps", &o->eps},
                   {"beta1", &o->beta1},
                   {"beta2", &o->beta2},
                   {"l1", &o->l1},
                   {"l2", &o->l2},
                   {"lr_power", &o->lr_power}};
    PyObject *key, *value;
    if (dict && !PyDict_Check(dict))
        rkpy_wrong_type(call, "scalars", "a dict", dict);
    for (Py_ssize_t at = 0; rkpy_ok(call) && PyDict_Next(dict, &at, &key, &value);) {
        int i = 0;
        while (i < RKPY_COUNT(scalars) &&
               !(PyUnicode_Check(key) && PyUnicode_CompareWithASCIIString(key, scalars[i].name) == 0))
            i++;
        if (i == RKPY_COUNT(scalars)) {
            rkpy_fail(call, PyExc_TypeError, "has no scalar named %R", key);
        } else {
            const rkpy_operand operand = rkpy_to_operand(call, value, scalars[i].name);
            *scalars[i].tensor =
                rkpy_typed(call, &operand, operand.kind == RKPY_FLOATS ? RK_FLOAT64 : RK_DTYPE_DEFAULT);
        }
    }
}

RKPY_HELPER(optimizer_name, "(number: int) -> str | None", "step",
            "Return the name of the rule with this rk_optimizer value, or None.") {
    return Py_BuildValue("z", rk_optimizer_name((rk_optimizer)rkpy_int(call, "number", 0)));
}

/* `states` holds every parameter's first state, then every parameter's second, and so on. */
static void split_states(rkpy_call *call, rkpy_tensors states, int num_params, rk_update_options *options) {
    const int count = num_params > 0 ? states.count / num_params : 0;
    rk_tensor *const **more = rkpy_allocate(call, (size_t)count + 1, sizeof(rk_tensor **));
    for (int i = 0; i < count && rkpy_ok(call); i++)
        *(i < 2 ? &options->states[i] : &more[i - 2]) = states.items + (ptrdiff_t)i * num_params;
    options->more_states = more;
}

/* The truth of each item of a tuple that has one for each parameter, or NULL for None. */
static const bool *read_promises(rkpy_call *call, PyObject *tuple, int num_params) {
    bool *promises = tuple ? rkpy_allocate(call, (size_t)num_params + 1, sizeof(bool)) : NULL;
    for (int i = 0; promises && i < num_params && rkpy_ok(call); i++) {
        PyObject *item = PyTuple_GetItem(tuple, i);
        promises[i] = item && PyObject_IsTrue(item) > 0;
        rkpy_check(call);
    }
    return promises;
}

RKPY_HELPER(update,
            "(rule: str, params: tuple[Tensor | KeyedTable, ...], gradients: tuple[Any, ...], "
            "states: tuple[Tensor | KeyedTable, ...], "
            "scalars: Mapping[str, Scalar], decoupled_weight_decay: bool = False, nesterov: bool = False, "
            "rowwise: bool = False, keep_accumulator: bool = False, bounds: Bounds = 'raise', "
            "coalesced: bool = False, are_coalesced: tuple[bool, ...] | None = None) -> None",
            "step", "Take one step of an optimizer.") {
    const char *rules[16] = {NULL};
    for (int i = 0; i < RKPY_COUNT(rules) - 1; i++)
        rules[i] = rk_optimizer_name((rk_optimizer)i);
    const rk_optimizer rule = (rk_optimizer)rkpy_choice(call, "rule", rules);
    const rkpy_tensors params = rkpy_tensor_tuple(call, "params", NULL);
    const rkpy_tensors grads = rkpy_tensor_tuple(call, "gradients", &params);
    rk_update_options options = {.decoupled_weight_decay = rkpy_flag(call, "decoupled_weight_decay"),
                                 .nesterov = rkpy_flag(call, "nesterov"),
                                 .rowwise = rkpy_flag(call, "rowwise"),
                                 .keep_accumulator = rkpy_flag(call, "keep_accumulator"),
                                 .coalesced = rkpy_flag(call, "coalesced"),
                                 .bounds = rkpy_bounds(call)};
    options.are_coalesced = read_promises(call, rkpy_optional(call, "are_coalesced"), params.count);
    split_states(call, rkpy_tensor_tuple(call, "states", NULL), params.count, &options);
    rk_tensor *lr = NULL;
    read_scalars(call, rkpy_arg(call, "scalars"), &lr, &options);
    RKPY_STEP(call, rk_update(rule, params.items, grads.items, params.count, lr, &options));
    return Py_NewRef(Py_None);
}

RKPY_HELPER(clip_by_global_norm, "(grads: tuple[Any, ...], max_norm: Scalar) -> tuple[Any, ...]", "clip_by_global_norm",
            "Return a tuple of the clipped gradients and, last, the norm.") {
    const rkpy_tensors grads = rkpy_tensor_tuple(call, "grads", NULL);
    const rkpy_operand limit = rkpy_operand_named(call, "max_norm");
    rk_tensor *max_norm = rkpy_typed(call, &limit, RK_FLOAT64);
    rk_tensor **results = rkpy_allocate(call, (size_t)grads.count + 1, sizeof(rk_tensor *));
    RKPY_STEP(call, rk_clip_by_global_norm(grads.items, grads.count, max_norm, results, results + grads.count));
    return rkpy_tuple(call, results, grads.count + 1);
}
