#include "call.h"

#include <errno.h>

struct rkpy_buffer {
    struct rkpy_buffer *next;
    max_align_t data[];
};

PyObject *rkpy_finish(rkpy_call *call, PyObject *result) {
    for (int i = 0; i < call->num_held; i++)
        rk_tensor_release(call->held[i]);
    while (call->buffers) {
        struct rkpy_buffer *next = call->buffers->next;
        PyMem_Free(call->buffers);
        call->buffers = next;
    }
    if (rkpy_ok(call))
        return result;
    Py_XDECREF(result);
    PyErr_Restore(call->error_type, call->error_value, call->error_traceback);
    return NULL;
}

bool rkpy_check(rkpy_call *call) {
    if (rkpy_ok(call) && PyErr_Occurred()) {
        PyErr_Fetch(&call->error_type, &call->error_value, &call->error_traceback);
        call->has_failed = true;
        call->num_arguments = 0;
    }
    return rkpy_ok(call);
}

static PyObject *exception_for(rk_status status) {
    switch (status) {
    case RK_ERROR_TYPE: return PyExc_TypeError;
    case RK_ERROR_VALUE: return PyExc_ValueError;
    case RK_ERROR_INDEX: return PyExc_IndexError;
    case RK_ERROR_KEY: return PyExc_KeyError;
    case RK_ERROR_FILE: return PyExc_OSError;
    case RK_ERROR_MEMORY: return PyExc_MemoryError;
    default: return PyExc_RuntimeError;
    }
}

bool rkpy_check_status(rkpy_call *call, rk_status status) {
    if (status == RK_OK || !rkpy_ok(call))
        return rkpy_ok(call);
    if (status == RK_ERROR_DISK_FULL) {
        PyObject *arguments = Py_BuildValue("is", ENOSPC, rk_last_error());
        if (arguments)
            PyErr_SetObject(PyExc_OSError, arguments);
        Py_XDECREF(arguments);
    } else {
        PyErr_Format(exception_for(status), "%s", rk_last_error());
    }
    return rkpy_check(call);
}

void *rkpy_fail(rkpy_call *call, PyObject *type, const char *format, ...) {
    if (!rkpy_ok(call))
        return NULL;
    PyErr_Clear();
    va_list arguments;
    va_start(arguments, format);
    PyObject *message = PyUnicode_FromFormatV(format, arguments);
    va_end(arguments);
    if (message)
        PyErr_Format(type, "%s: %U", call->name, message);
    Py_XDECREF(message);
    rkpy_check(call);
    return NULL;
}

void *rkpy_wrong_type(rkpy_call *call, const char *role, const char *wanted, PyObject *object) {
    PyObject *name = PyType_GetName(Py_TYPE(object));
    if (name)
        rkpy_fail(call, PyExc_TypeError, "%s must be %s, not %U", role, wanted, name);
    Py_XDECREF(name);
    rkpy_check(call);
    return NULL;
}

void *rkpy_allocate(rkpy_call *call, size_t count, size_t size) {
    struct rkpy_buffer *buffer =
        rkpy_ok(call) && count < INT32_MAX ? PyMem_Calloc(1, sizeof *buffer + count * size) : NULL;
    if (!buffer)
        return rkpy_fail(call, PyExc_MemoryError, "out of memory");
    buffer->next = call->buffers;
    call->buffers = buffer;
    return buffer->data;
}

static void grow_held(rkpy_call *call) {
    rk_tensor **larger = rkpy_allocate(call, 2 * (size_t)call->held_capacity, sizeof(rk_tensor *));
    if (!larger)
        return;
    for (int i = 0; i < call->num_held; i++)
        larger[i] = call->held[i];
    call->held = larger;
    call->held_capacity *= 2;
}

rk_tensor *rkpy_adopt(rkpy_call *call, rk_status status) {
    if (status != RK_OK) {
        rkpy_check_status(call, status);
        return NULL;
    }
    if (call->num_held == call->held_capacity)
        grow_held(call);
    if (rkpy_ok(call))
        return call->held[call->num_held++] = call->incoming;
    rk_tensor_release(call->incoming);
    return NULL;
}

rk_tensor *rkpy_hold(rkpy_call *call, rk_tensor *tensor) {
    call->incoming = rk_tensor_retain(tensor);
    return rkpy_adopt(call, RK_OK);
}

PyObject *rkpy_result(rkpy_call *call, rk_tensor *tensor) {
    PyObject *object = rkpy_ok(call) ? PyType_GenericAlloc(rkpy_class_for(tensor), 0) : NULL;
    /* The result is nearly always the latest temporary. Taking over that reference saves two atomic operations. */
    const bool is_latest = call->num_held > 0 && call->held[call->num_held - 1] == tensor;
    if (object)
        ((rkpy_handle *)object)->tensor = is_latest ? call->held[--call->num_held] : rk_tensor_retain(tensor);
    return object;
}

PyObject *rkpy_tuple(rkpy_call *call, rk_tensor **tensors, int count) {
    if (!rkpy_ok(call))
        return NULL;
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; i < count; i++) {
        PyObject *item = !tuple ? NULL : tensors[i] ? rkpy_wrap(tensors[i]) : Py_NewRef(Py_None);
        if (!item || PyTuple_SetItem(tuple, i, item) < 0)
            Py_CLEAR(tuple);
        rk_tensor_release(tensors[i]);
    }
    rkpy_check(call);
    return tuple;
}
