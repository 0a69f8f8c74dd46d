/* The life of a call: matching arguments, the GIL, and turning failures into exceptions. */
#include "binding.h"

#include <pthread.h>

struct rkpy_buffer {
    struct rkpy_buffer *next;
    max_align_t data[];
};

void rkpy_begin(rkpy_call *call, const rkpy_signature *signature) {
    call->signature = signature;
    call->buffers = NULL;
    call->device = RK_CPU;
    call->suspended = NULL;
    rki_scope_open(&call->scope);
}

static void match_keyword(rkpy_call *call, PyObject *name, PyObject *value) {
    const char *const *parameters = call->signature->parameters, *text = PyUnicode_AsUTF8AndSize(name, NULL);
    if (!text) {
        rkpy_check(call);
        return;
    }
    int index = 0;
    while (parameters[index] && (parameters[index][0] != text[0] || strcmp(parameters[index], text) != 0))
        index++;
    if (!parameters[index])
        rkpy_fail(call, PyExc_TypeError, "has no argument named %R", name);
    else if (call->args[index])
        rkpy_fail(call, PyExc_TypeError, "was given %R twice", name);
    else
        call->args[index] = value;
}

void rkpy_open(rkpy_call *call, const rkpy_signature *signature, RKPY_PARAMETERS) {
    (void)self;
    rkpy_begin(call, signature);
    for (int i = 0; i < RKPY_MAX_PARAMETERS; i++)
        call->args[i] = i < nargs ? args[i] : NULL;
    if (nargs > signature->num_positional)
        rkpy_fail(call, PyExc_TypeError, "takes at most %d positional arguments, but was given %zd",
                  signature->num_positional, nargs);
    for (Py_ssize_t i = 0, count = kwnames ? PyTuple_Size(kwnames) : 0; i < count && rkpy_ok(call); i++)
        match_keyword(call, PyTuple_GetItem(kwnames, i), args[nargs + i]);
    for (int i = 0; i < signature->num_required; i++)
        if (!call->args[i])
            rkpy_fail(call, PyExc_TypeError, "needs the argument '%s'", signature->parameters[i]);
}

bool rkpy_check(rkpy_call *call) {
    return rki_scope_check(&call->scope, PyErr_Occurred() ? RKPY_RAISED : RK_OK);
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
        PyErr_Format(type, "%s: %U", call->signature->name, message);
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

rk_tensor *rkpy_hold(rkpy_call *call, rk_tensor *tensor) {
    call->scope.incoming = rk_tensor_retain(tensor);
    return rki_scope_adopt(&call->scope, RK_OK);
}

/* ---- The GIL ---- */

/* The call that is inside the library on this thread. */
static _Thread_local rkpy_call *running;

/* The calls that have released the GIL, which guards this list. The newest is first. */
static rkpy_call *suspended_calls;

/* The child of a fork has none of the threads that made them. */
static void forget_suspended_calls(void) {
    suspended_calls = NULL;
}

__attribute__((constructor)) static void set_up_calls(void) {
    pthread_atfork(NULL, NULL, forget_suspended_calls);
}

PyObject *rkpy_calls_in_other_threads(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    PyObject *serials = PyList_New(0);
    for (const rkpy_call *call = suspended_calls; call && serials; call = call->next_suspended) {
        if (call->suspended == PyThreadState_Get())
            continue;
        PyObject *serial = PyLong_FromUnsignedLongLong(call->serial);
        if (!serial || PyList_Append(serials, serial) < 0)
            Py_CLEAR(serials);
        Py_XDECREF(serial);
    }
    return serials;
}

void rkpy_leave_python(rkpy_call *call) {
    running = call;
}

void rkpy_release_gil(void) {
    static uint64_t last_serial;
    if (!running || running->suspended)
        return;
    running->serial = ++last_serial;
    running->next_suspended = suspended_calls;
    running->suspended = PyThreadState_Get();
    suspended_calls = running;
    PyEval_SaveThread();
}

static void take_gil_back(rkpy_call *call) {
    PyEval_RestoreThread(call->suspended);
    rkpy_call **link = &suspended_calls;
    while (*link && *link != call)
        link = &(*link)->next_suspended;
    if (*link)
        *link = call->next_suspended;
}

rk_status rkpy_return_to_python(rkpy_call *call, rk_status status) {
    running = NULL;
    if (call->suspended)
        take_gil_back(call);
    call->suspended = NULL;
    return status;
}

void rkpy_call_back(void (*fn)(void *context), void *context) {
    if (!Py_IsInitialized())
        return;
    rkpy_call *interrupted = running;
    running = NULL;
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    fn(context);
    PyErr_Restore(type, value, traceback);
    PyGILState_Release(state);
    running = interrupted;
}

/* ---- Returning ---- */

static PyObject *exception_for(rk_status status) {
    switch (status) {
    case RK_ERROR_TYPE: return PyExc_TypeError;
    case RK_ERROR_VALUE: return PyExc_ValueError;
    case RK_ERROR_INDEX: return PyExc_IndexError;
    case RK_ERROR_MEMORY: return PyExc_MemoryError;
    default: return PyExc_RuntimeError;
    }
}

PyObject *rkpy_finish(rkpy_call *call, PyObject *result) {
    while (call->buffers) {
        struct rkpy_buffer *next = call->buffers->next;
        PyMem_Free(call->buffers);
        call->buffers = next;
    }
    const rk_status status = rki_scope_close(&call->scope, RK_OK);
    if (status == RK_OK)
        return result;
    Py_XDECREF(result);
    return status == RKPY_RAISED ? NULL : PyErr_Format(exception_for(status), "%s", rk_last_error());
}

PyObject *rkpy_return(rkpy_call *call, rk_tensor *tensor) {
    return rkpy_finish(call, rkpy_ok(call) ? rkpy_wrap(tensor) : NULL);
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
