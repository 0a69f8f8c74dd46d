/* The class Tape, which records ops and runs their backward pass. */
#include "classes.h"
#include "function.h"
#include "operands.h"
#include "options.h"

typedef struct tape_object {
    PyObject ob_base;
    rk_tape *tape;
    int num_wrt, num_outputs;
} tape_object;

RKPY_HELPER(begin_tape, "(wrt: tuple[Tensor | KeyedTable, ...]) -> Tape", "gradient",
            "Return a Tape that records what is computed from a tuple of tensors.") {
    PyObject *tuple = rkpy_arg(call, "wrt");
    const rkpy_tensors wrt = rkpy_to_tensors(call, tuple, "wrt", NULL);
    for (int i = 0; i < wrt.count && rkpy_ok(call); i++)
        if (rkpy_is_handle(PyTuple_GetItem(tuple, i)))
            rkpy_fix_dtype(PyTuple_GetItem(tuple, i));
    tape_object *object = rkpy_ok(call) ? (tape_object *)PyType_GenericAlloc(rkpy.tape_type, 0) : NULL;
    if (rkpy_check(call)) {
        object->num_wrt = wrt.count;
        RKPY_STEP(call, rk_tape_begin(wrt.items, wrt.count, &object->tape));
    }
    return (PyObject *)object;
}

RKPY_METHOD(tape, end, "(outputs: tuple[Gradient, ...], backward_follows: bool = False) -> None", "gradient",
            "Stop recording. backward_follows promises that no other code runs before the backward pass.") {
    tape_object *object = (tape_object *)call->self;
    const rkpy_tensors outputs = rkpy_tensor_tuple(call, "outputs", NULL);
    if (rkpy_flag(call, "backward_follows"))
        RKPY_STEP(call, rk_tape_end_for_backward(object->tape, outputs.items, outputs.count));
    else
        RKPY_STEP(call, rk_tape_end(object->tape, outputs.items, outputs.count));
    if (rkpy_ok(call))
        object->num_outputs = outputs.count;
    return Py_NewRef(Py_None);
}

RKPY_METHOD(
    tape, backward,
    "(outputs: tuple[Gradient, ...] | None = None, douts: tuple[Any, ...] | None = None) -> tuple[Gradient, ...]",
    "gradient", "Return the gradients for wrt, given those of the outputs, which by default are 1.") {
    const tape_object *object = (tape_object *)call->self;
    rkpy_tensors douts = {0};
    if (rkpy_optional(call, "outputs")) {
        const rkpy_tensors outputs = rkpy_tensor_tuple(call, "outputs", NULL);
        douts = rkpy_tensor_tuple(call, "douts", &outputs);
        if (douts.count != object->num_outputs)
            rkpy_fail(call, PyExc_ValueError, "needs a dout for each output");
    }
    rk_tensor **grads = rkpy_allocate(call, (size_t)object->num_wrt, sizeof(rk_tensor *));
    RKPY_STEP(call, rk_tape_backward(object->tape, douts.items, grads));
    return rkpy_tuple(call, grads, object->num_wrt);
}

RKPY_METHOD(tape, abandon, "() -> None", "gradient", "Stop recording, and free what was recorded.") {
    tape_object *object = (tape_object *)call->self;
    rk_tape *tape = object->tape;
    object->tape = NULL;
    rk_tape_free(tape);
    return Py_NewRef(Py_None);
}

RKPY_HELPER(carries_gradient, "(obj: object) -> bool", "carries_gradient",
            "Tell whether obj is a tensor that depends on the wrt of a gradient that is being taken.") {
    PyObject *object = rkpy_arg(call, "obj");
    return PyBool_FromLong(rkpy_is_handle(object) && rk_carries_gradient(rkpy_tensor_in(object)));
}

static void dealloc(PyObject *self) {
    rk_tape_free(((tape_object *)self)->tape);
    PyObject_Free(self);
    Py_DECREF(rkpy.tape_type);
}

static PyType_Slot slots[] = {{Py_tp_dealloc, dealloc}, {0}};

PyType_Spec rkpy_tape_spec = {.name = "rowkit._core.Tape",
                              .basicsize = sizeof(tape_object),
                              .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                              .slots = slots};
