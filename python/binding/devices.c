/* Devices and streams. */
#include "binding.h"

#include "dispatch/operands.h"

static PyObject *to_device(RKPY_PARAMETERS) {
    static const rkpy_signature signature = {"to", 2, 2, {"x", "device"}};
    rkpy_call call;
    rkpy_open(&call, &signature, RKPY_ARGUMENTS);
    rk_tensor *x = rkpy_tensor(&call, 0);
    const rk_device device = rkpy_device(&call, 1);
    return rkpy_return(&call, RKPY_DO(&call, rk_to_device, x, device));
}

/* Gives a Tensor other memory. What has captured or shared the old memory keeps that. */
static PyObject *move(RKPY_PARAMETERS) {
    static const rkpy_signature signature = {"to", 2, 2, {"x", "device"}};
    rkpy_call call;
    rkpy_open(&call, &signature, RKPY_ARGUMENTS);
    if (rkpy_ok(&call) && !rkpy_is_handle(call.args[0]))
        rkpy_wrong_type(&call, "x", "a Tensor", call.args[0]);
    rk_tensor *x = rkpy_tensor(&call, 0);
    const rk_device device = rkpy_device(&call, 1);
    rk_tensor *moved = RKPY_DO(&call, rk_to_device, x, device);
    if (moved) {
        rkpy_handle *handle = (rkpy_handle *)call.args[0];
        rk_tensor *old = handle->tensor;
        handle->tensor = rk_tensor_retain(moved);
        rkpy_settle(call.args[0]);
        rk_tensor_release(old);
    }
    return rkpy_finish(&call, Py_NewRef(Py_None));
}

static PyObject *gpu_names(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    const int count = rk_cuda_count();
    PyObject *names = PyTuple_New(count);
    for (int i = 0; names && i < count; i++) {
        PyObject *name = PyUnicode_FromString(rki_gpu(i)->name);
        if (!name || PyTuple_SetItem(names, i, name) < 0)
            Py_CLEAR(names);
    }
    return names;
}

/* Returns the thread's previous stream. */
static PyObject *swap_stream(PyObject *module, PyObject *handle) {
    (void)module;
    void *previous = rk_get_stream(), *stream = PyLong_AsVoidPtr(handle);
    if (PyErr_Occurred())
        return NULL;
    rk_set_stream(stream);
    return PyLong_FromVoidPtr(previous);
}

/* The stream that this thread's work on a GPU goes on. */
static PyObject *stream_on(RKPY_PARAMETERS) {
    static const rkpy_signature signature = {"from_dlpack", 1, 1, {"device"}};
    rkpy_call call;
    rkpy_open(&call, &signature, RKPY_ARGUMENTS);
    const rk_device device = rkpy_device(&call, 0);
    const rki_backend *backend = NULL;
    void *stream = NULL;
    RKI_STEP(&call.scope, rki_find_backend(signature.name, device, &backend));
    if (backend && backend->queue)
        RKI_STEP(&call.scope, backend->queue->join_stream(&stream));
    return rkpy_finish(&call, rkpy_ok(&call) ? PyLong_FromVoidPtr(stream) : NULL);
}

PyMethodDef rkpy_device_functions[] = {
    RKPY_FUNCTION("to_device", to_device, NULL), RKPY_FUNCTION("move", move, NULL),
    RKPY_FUNCTION("stream_on", stream_on, NULL), {"gpu_names", gpu_names, METH_NOARGS, NULL},
    {"swap_stream", swap_stream, METH_O, NULL},  {0},
};
