#include "allocator.h"

#include "function.h"
#include "options.h"

#include <stdio.h>

enum { ALLOCATE, RECLAIM };

/* Its context is a tuple of those two functions. */
static _Thread_local rk_allocator current;
static _Thread_local char why_none[400];

typedef struct request {
    PyObject *functions;
    size_t bytes;
    PyObject *owner;
    void *data;
} request;

static void note_failure(void) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    PyObject *message = value ? PyObject_Str(value) : NULL;
    const char *text = message ? PyUnicode_AsUTF8AndSize(message, NULL) : NULL;
    snprintf(why_none, sizeof why_none, "%s", text ? text : "the allocator gave no address");
    PyErr_Clear();
    Py_XDECREF(message);
    Py_XDECREF(type);
    Py_XDECREF(value);
    Py_XDECREF(traceback);
}

/* These two run in the middle of an op, so the collector is held off: a finalizer might start another. */
static void call_allocate(void *context) {
    request *asked = context;
    const bool was_collecting = PyGC_Disable();
    asked->owner = PyObject_CallFunction(PyTuple_GetItem(asked->functions, ALLOCATE), "K", (uint64_t)asked->bytes);
    PyObject *address = asked->owner ? PyObject_CallMethod(asked->owner, "data_ptr", NULL) : NULL;
    asked->data = address ? PyLong_AsVoidPtr(address) : NULL;
    Py_XDECREF(address);
    if (!asked->data) {
        note_failure();
        Py_CLEAR(asked->owner);
    }
    if (was_collecting)
        PyGC_Enable();
}

/* If it fails, so does the allocation that it was to make room for. */
static void call_reclaim(void *functions) {
    const bool was_collecting = PyGC_Disable();
    Py_XDECREF(PyObject_CallNoArgs(PyTuple_GetItem(functions, RECLAIM)));
    PyErr_Clear();
    if (was_collecting)
        PyGC_Enable();
}

static void drop_owner(void *owner) {
    Py_DECREF((PyObject *)owner);
}

static void *allocate(void *functions, size_t bytes, void **owner, const char **reason) {
    request asked = {.functions = functions, .bytes = bytes};
    rkpy_call_back(call_allocate, &asked);
    *owner = asked.owner;
    *reason = why_none;
    return asked.data;
}

static void release(void *owner) {
    rkpy_call_back(drop_owner, owner);
}

static void reclaim(void *functions) {
    rkpy_call_back(call_reclaim, functions);
}

PyObject *rkpy_allocation_of(const rk_tensor *tensor, int64_t *offset) {
    return rk_tensor_owner(tensor, release, offset);
}

RKPY_HELPER(swap_allocator, "(device: str, functions: tuple[Any, Any] | None) -> tuple[str, tuple[Any, Any] | None]",
            "using_allocator", "Set the thread's (allocate, reclaim), and return the arguments that undo that.") {
    const rk_device device = rkpy_device(call);
    PyObject *functions = rkpy_optional(call, "functions");
    if (functions && (!PyTuple_Check(functions) || PyTuple_Size(functions) != 2))
        return rkpy_wrong_type(call, "functions", "a pair", functions);
    if (!rkpy_ok(call))
        return NULL;
    PyObject *name = current.device == RK_CPU ? PyUnicode_FromString("cpu")
                                              : PyUnicode_FromFormat("cuda:%d", current.device - RK_CUDA(0));
    PyObject *previous = Py_BuildValue("NO", name, current.context ? current.context : Py_None);
    if (!previous)
        return NULL;
    Py_XDECREF((PyObject *)current.context);
    current = (rk_allocator){.device = device,
                             .context = Py_XNewRef(functions),
                             .allocate = allocate,
                             .release = release,
                             .reclaim = reclaim};
    rk_swap_allocator(functions ? &current : NULL);
    return previous;
}
