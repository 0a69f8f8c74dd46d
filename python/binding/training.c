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
    static const rkpy_signature signature = {"gradient", 1, 1, {"outputs"}};
    tape_object *object = (tape_object *)self;
    rkpy_call call;
    rkpy_open(&call, &signature, RKPY_ARGUMENTS);
    const rkpy_tensors outputs = rkpy_tensor_tuple(&call, 0, NULL);
    RKPY_STEP(&call, rk_tape_end(object->tape, outputs.items, outputs.count));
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

enum { PARAMS, GRADS, LR, STATES, EPS };

static PyObject *sgd_update(RKPY_PARAMETERS) {
    static const rkpy_signature signature = {"step", 3, 3, {"params", "gradients", "lr"}};
    rkpy_call call, *c = &call;
    rkpy_open(c, &signature, RKPY_ARGUMENTS);
    const rkpy_tensors params = rkpy_tensor_tuple(c, PARAMS, NULL), grads = rkpy_tensor_tuple(c, GRADS, &params);
    rk_tensor *lr = rkpy_tensor(c, LR);
    RKPY_STEP(c, rk_sgd_update(params.items, grads.items, params.count, lr, NULL));
    return rkpy_finish(c, Py_NewRef(Py_None));
}

static PyObject *adagrad_update(RKPY_PARAMETERS) {
    static const rkpy_signature signature = {"step", 5, 5, {"params", "gradients", "lr", "accumulators", "eps"}};
    rkpy_call call, *c = &call;
    rkpy_open(c, &signature, RKPY_ARGUMENTS);
    const rkpy_tensors params = rkpy_tensor_tuple(c, PARAMS, NULL), grads = rkpy_tensor_tuple(c, GRADS, &params);
    const rkpy_tensors states = rkpy_tensor_tuple(c, STATES, &params);
    rk_tensor *lr = rkpy_tensor(c, LR);
    const rk_adagrad_options options = {.eps = rkpy_tensor(c, EPS)};
    RKPY_STEP(c, rk_adagrad_update(params.items, states.items, grads.items, params.count, lr, &options));
    return rkpy_finish(c, Py_NewRef(Py_None));
}

PyMethodDef rkpy_training_functions[] = {
    RKPY_FUNCTION("begin_tape", begin_tape, NULL),
    RKPY_FUNCTION("sgd_update", sgd_update, NULL),
    RKPY_FUNCTION("adagrad_update", adagrad_update, NULL),
    {0},
};
