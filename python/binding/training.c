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
                   {"lr_power", &o->lr_power},
                   {"row_start", &o->row_start}};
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

/* The truth of each item of a tuple that has one for each parameter. */
static const bool *read_promises(rkpy_call *call, PyObject *tuple, int num_params) {
    bool *promises = rkpy_allocate(call, (size_t)num_params + 1, sizeof(bool));
    for (int i = 0; promises && i < num_params && rkpy_ok(call); i++) {
        PyObject *item = PyTuple_GetItem(tuple, i);
        promises[i] = item && PyObject_IsTrue(item) > 0;
        rkpy_check(call);
    }
    return promises;
}

/* The fields of rowkit._update.Update. */
enum {
    RULE,
    PARAMS,
    GRADIENTS,
    STATES,
    SCALARS,
    IS_DECOUPLED,
    NESTEROV,
    ROWWISE,
    KEEP_ACCUMULATOR,
    BOUNDS,
    COALESCED,
    ARE_COALESCED,
    NUM_FIELDS
};

static bool is_true(rkpy_call *call, PyObject *object) {
    const int truth = rkpy_ok(call) ? PyObject_IsTrue(object) : 0;
    return truth < 0 ? rkpy_check(call) : truth;
}

static rk_update_group read_group(rkpy_call *call, PyObject *update, rk_update_options *options) {
    PyObject *fields[NUM_FIELDS];
    for (int i = 0; i < NUM_FIELDS; i++)
        if (!(fields[i] = PyTuple_GetItem(update, i)) && !rkpy_check(call))
            return (rk_update_group){0};
    const char *rules[16] = {NULL};
    for (int i = 0; i < RKPY_COUNT(rules) - 1; i++)
        rules[i] = rk_optimizer_name((rk_optimizer)i);
    const rk_optimizer rule = (rk_optimizer)rkpy_to_choice(call, fields[RULE], "rule", rules);
    const rkpy_tensors params = rkpy_to_tensors(call, fields[PARAMS], "params", NULL);
    const rkpy_tensors grads = rkpy_to_tensors(call, fields[GRADIENTS], "gradients", &params);
    *options = (rk_update_options){.decoupled_weight_decay = is_true(call, fields[IS_DECOUPLED]),
                                   .nesterov = is_true(call, fields[NESTEROV]),
                                   .rowwise = is_true(call, fields[ROWWISE]),
                                   .keep_accumulator = is_true(call, fields[KEEP_ACCUMULATOR]),
                                   .coalesced = is_true(call, fields[COALESCED]),
                                   .bounds = rkpy_to_bounds(call, fields[BOUNDS])};
    if (fields[ARE_COALESCED] != Py_None)
        options->are_coalesced = read_promises(call, fields[ARE_COALESCED], params.count);
    split_states(call, rkpy_to_tensors(call, fields[STATES], "states", NULL), params.count, options);
    rk_tensor *lr = NULL;
    read_scalars(call, fields[SCALARS], &lr, options);
    return (rk_update_group){rule, params.items, grads.items, params.count, lr, options};
}

/* A Python function that a step calls before it writes, and the call that remembers what it raises. */
typedef struct callback {
    rkpy_call *call;
    PyObject *function;
} callback;

static void run_callback(void *context) {
    const callback *own = context;
    Py_XDECREF(PyObject_CallNoArgs(own->function));
    rkpy_check(own->call);
}

static bool returns_normally(void *context) {
    rkpy_call_back(run_callback, context);
    return rkpy_ok(((const callback *)context)->call);
}

RKPY_HELPER(update, "(updates: tuple[tuple[Any, ...], ...], before_writing: Any = None) -> None", "step",
            "Take one step of an optimizer, of all of these updates or of none.") {
    PyObject *updates = rkpy_arg(call, "updates");
    const Py_ssize_t count = PyTuple_Size(updates);
    rkpy_check(call);
    rk_update_group *groups = rkpy_allocate(call, (size_t)count + 1, sizeof *groups);
    rk_update_options *options = rkpy_allocate(call, (size_t)count + 1, sizeof *options);
    for (Py_ssize_t at = 0; at < count && rkpy_ok(call); at++)
        groups[at] = read_group(call, PyTuple_GetItem(updates, at), &options[at]);
    callback asked = {.call = call, .function = rkpy_optional(call, "before_writing")};
    RKPY_STEP(call, asked.function ? rk_update_groups_if(groups, (int)count, returns_normally, &asked)
                                   : rk_update_groups(groups, (int)count));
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
