/* Devices and streams. */
#include "function.h"
#include "operands.h"
#include "options.h"

RKPY_HELPER(to_device, "(x: DenseOrRows, device: str) -> DenseOrRows", "to", "") {
    rk_tensor *x = rkpy_tensor(call, "x");
    const rk_device device = rkpy_device(call);
    return rkpy_result(call, RKPY_DO(call, rk_to_device, x, device));
}

RKPY_HELPER(move, "(x: Tensor, device: str) -> None", "to",
            "Move a Tensor to a device in place. Views and graphs keep the old memory.") {
    PyObject *object = rkpy_arg(call, "x");
    if (!rkpy_is_handle(object))
        return rkpy_wrong_type(call, "x", "a Tensor", object);
    rk_tensor *x = rkpy_tensor(call, "x");
    const rk_device device = rkpy_device(call);
    rk_tensor *moved = RKPY_DO(call, rk_to_device, x, device);
    if (moved) {
        rk_tensor *old = rkpy_tensor_in(object);
        ((rkpy_handle *)object)->tensor = rk_tensor_retain(moved);
        rkpy_fix_dtype(object);
        rk_tensor_release(old);
    }
    return Py_NewRef(Py_None);
}

RKPY_HELPER(gpu_names, "() -> tuple[str, ...]", "info", "Return a tuple with the model of each GPU.") {
    const int count = rk_cuda_count();
    PyObject *names = PyTuple_New(count);
    for (int i = 0; names && i < count; i++) {
        const char *text;
        PyObject *name = rkpy_check_status(call, rk_device_name(RK_CUDA(i), &text)) ? PyUnicode_FromString(text) : NULL;
        if (!name || PyTuple_SetItem(names, i, name) < 0)
            Py_CLEAR(names);
    }
    return names;
}

RKPY_HELPER(swap_stream, "(handle: int) -> int", "stream", "Set the thread's stream, and return the previous one.") {
    void *previous = rk_get_stream(), *stream = PyLong_AsVoidPtr(rkpy_arg(call, "handle"));
    if (!rkpy_check(call))
        return NULL;
    rk_set_stream(stream);
    return PyLong_FromVoidPtr(previous);
}

RKPY_HELPER(stream_on, "(device: str) -> int", "from_dlpack",
            "Return the stream on which this thread's work for a GPU is queued.") {
    const rk_device device = rkpy_device(call);
    void *stream = NULL;
    RKPY_STEP(call, rk_join_stream(call->name, device, &stream));
    return rkpy_ok(call) ? PyLong_FromVoidPtr(stream) : NULL;
}
