/* Tapes and optimizer updates. */
#include "binding.h"

typedef struct tape_object {
    PyObject ob_base;
    rk_tape *tape;
    int num_wrt, num_outputs;
} tape_object;

static PyObject *begin_tape(RKPY_PARAMETERS) {
    static const rkpy_signature signature = {"gradient", 1, 1, {"wrt"}};
    rkpy_call call, *c = &call;
    rkpy_open(c, &signature, RKPY_ARGUMENTS);
    const rkpy_tensors wrt = rkpy_tensor_tuple(c, 0, NULL);
    for (int i = 0; i < wrt.count && rkpy_ok(c); i++)
        if (rkpy_is_handle(PyTuple_GetItem(c->args[0], i)))
            rkpy_settle(PyTuple_GetItem(c->args[0], i));
    tape_object *object = rkpy_ok(c) ? (tape_object *)PyType_GenericAlloc(rkpy.tape_type, 0) : NULL;
    if (rkpy_check(c)) {
        object->num_wrt = wrt.count;
        RKPY_STEP(c, rk_tape_begin(wrt.items, wrt.count, &object->tape));
    }
    return rkpy_finish(c, (PyObject *)object);
}

static PyObject *tape_end(RKPY_PARAMETERS) {
    static const rkpy_signature signature = {"gradient", 1, 2, {"outputs", "backward_follows"}};
    tape_object *object = (tape_object *)self;
    rkpy_call call;
    rkpy_open(&call, &signature, RKPY_ARGUMENTS);
    const rkpy_tensors outputs = rkpy_tensor_tuple(&call, 0, NULL);
    const bool backward_follows = rkpy_flag(&call, 1);
    RKPY_STEP(&call,
              (backward_follows ? rki_tape_end_for_backward : rk_tape_end)(object->tape, outputs.items, outputs.count));
    if (rkpy_ok(&call))
        object->num_outputs = outputs.count;
    return rkpy_finish(&call, Py_NewRef(Py_None));
}

static PyObject *tape_backward(RKPY_PARAMETERS) {
    enum { OUTPUTS, DOUTS };
    static const rkpy_signature signature = {"gradient", 0, 2, {"outputs", "douts"}};
    const tape_object *object = (tape_object *)self;
    rkpy_call call, *c = &call;
    rkpy_open(c, &signature, RKPY_ARGUMENTS);
    rkpy_tensors douts = {0};
    if (nargs > 0) {
        const rkpy_tensors outputs = rkpy_tensor_tuple(c, OUTPUTS, NULL);
        douts = rkpy_tensor_tuple(c, DOUTS, &outputs);
        if (douts.count != object->num_outputs)
            rkpy_fail(c, PyExc_ValueError, "needs a dout for each output");
    }
    rk_tensor **grads = rkpy_allocate(c, (size_t)object->num_wrt, sizeof(rk_tensor *));
    RKPY_STEP(c, rk_tape_backward(object->tape, douts.items, grads));
    return rkpy_finish(c, rkpy_tuple(c, grads, object->num_wrt));
}

static PyObject *tape_abandon(PyObject *self, PyObject *unused) {
    (void)unused;
    rk_tape *tape = ((tape_object *)self)->tape;
    ((tape_object *)self)->tape = NULL;
    rk_tape_free(tape);
    return Py_NewRef(Py_None);
}

static void tape_dealloc(PyObject *self) {
    rk_tape_free(((tape_object *)self)->tape);
    PyObject_Free(self);
    Py_DECREF(rkpy.tape_type);
}

static PyMethodDef tape_methods[] = {
    RKPY_FUNCTION("end", tape_end, NULL),
    RKPY_FUNCTION("backward", tape_backward, NULL),
    {"abandon", tape_abandon, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot tape_slots[] = {{Py_tp_dealloc, tape_dealloc}, {Py_tp_methods, tape_methods}, {0}};

PyType_Spec rkpy_tape_spec = {"rowkit._core.Tape", sizeof(tape_object), 0,
                              Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, tape_slots};

/* ---- Updates ---- */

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
        while (i < RKI_COUNT(scalars) &&
               !(PyUnicode_Check(key) && PyUnicode_CompareWithASCIIString(key, scalars[i].name) == 0))
            i++;
        if (i == RKI_COUNT(scalars)) {
            rkpy_fail(call, PyExc_TypeError, "has no scalar named %R", key);
        } else {
            const rkpy_operand operand = rkpy_operand_of(call, value, scalars[i].name);
            *scalars[i].tensor =
                rkpy_typed(call, &operand, operand.kind == RKPY_FLOATS ? RK_FLOAT64 : RK_DTYPE_DEFAULT);
        }
    }
}

static PyObject *update(RKPY_PARAMETERS) {
    enum {
        RULE,
        PARAMS,
        GRADS,
        SCALARS,
        FIRST_STATES,
        SECOND_STATES,
        DECOUPLED,
        NESTEROV,
        ROWWISE,
        KEEP_ACCUMULATOR,
        BOUNDS
    };
    static const rkpy_signature signature = {"step",
                                             4,
                                             6,
                                             {"rule", "params", "gradients", "scalars", "first_states", "second_states",
                                              "decoupled", "nesterov", "rowwise", "keep_accumulator", "bounds"}};
    static const char *const rules[] = {"sgd", "adagrad", "adam", "ftrl", "proximal_adagrad", NULL};
    rkpy_call call, *c = &call;
    rkpy_open(c, &signature, RKPY_ARGUMENTS);
    const rk_optimizer rule = (rk_optimizer)rkpy_choice(c, RULE, rules);
    const rkpy_tensors params = rkpy_tensor_tuple(c, PARAMS, NULL), grads = rkpy_tensor_tuple(c, GRADS, &params);
    rk_update_options options = {.decoupled_weight_decay = rkpy_flag(c, DECOUPLED),
                                 .nesterov = rkpy_flag(c, NESTEROV),
                                 .rowwise = rkpy_flag(c, ROWWISE),
                                 .keep_accumulator = rkpy_flag(c, KEEP_ACCUMULATOR),
                                 .bounds = rkpy_bounds(c, BOUNDS)};
    for (int i = 0; i < 2 && rkpy_arg(c, FIRST_STATES + i); i++)
        options.states[i] = rkpy_tensor_tuple(c, FIRST_STATES + i, &params).items;
    rk_tensor *lr = NULL;
    read_scalars(c, rkpy_arg(c, SCALARS), &lr, &options);
    RKPY_STEP(c, rk_update(rule, params.items, grads.items, params.count, lr, &options));
    return rkpy_finish(c, Py_NewRef(Py_None));
}

/* Gives the clipped gradients and, last, the norm. */
static PyObject *clip_by_global_norm(RKPY_PARAMETERS) {
    enum { GRADS, MAX_NORM };
    static const rkpy_signature signature = {"clip_by_global_norm", 2, 2, {"grads", "max_norm"}};
    rkpy_call call, *c = &call;
    rkpy_open(c, &signature, RKPY_ARGUMENTS);
    const rkpy_tensors grads = rkpy_tensor_tuple(c, GRADS, NULL);
    const rkpy_operand limit = rkpy_operand_at(c, MAX_NORM);
    rk_tensor *max_norm = rkpy_typed(c, &limit, RK_FLOAT64);
    rk_tensor **results = rkpy_allocate(c, (size_t)grads.count + 1, sizeof(rk_tensor *));
    RKPY_STEP(c, rk_clip_by_global_norm(grads.items, grads.count, max_norm, results, results + grads.count));
    return rkpy_finish(c, rkpy_tuple(c, results, grads.count + 1));
}

PyMethodDef rkpy_training_functions[] = {
    RKPY_FUNCTION("begin_tape", begin_tape, NULL),
    RKPY_FUNCTION("update", update, NULL),
    RKPY_FUNCTION("clip_by_global_norm", clip_by_global_norm, NULL),
    {0},
};
