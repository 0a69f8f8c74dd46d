#include "gil.h"

#include <pthread.h>

/* The call that is inside the library on this thread. */
static _Thread_local rkpy_gil *running;

/* The calls that have released the GIL, which guards this list. The newest is first. */
static rkpy_gil *suspended_calls;

/* The child of a fork has none of the threads that made those calls. */
static void forget_suspended_calls(void) {
    suspended_calls = NULL;
}

PyObject *rkpy_calls_in_other_threads(void) {
    PyObject *serials = PyList_New(0);
    for (const rkpy_gil *gil = suspended_calls; gil && serials; gil = gil->next) {
        if (gil->saved == PyThreadState_Get())
            continue;
        PyObject *serial = PyLong_FromUnsignedLongLong(gil->serial);
        if (!serial || PyList_Append(serials, serial) < 0)
            Py_CLEAR(serials);
        Py_XDECREF(serial);
    }
    return serials;
}

void rkpy_leave_python(rkpy_gil *gil) {
    running = gil;
}

static void release_gil(void) {
    static uint64_t last_serial;
    if (!running || running->saved)
        return;
    running->serial = ++last_serial;
    running->next = suspended_calls;
    running->saved = PyThreadState_Get();
    suspended_calls = running;
    PyEval_SaveThread();
}

void rkpy_set_up_gil(void) {
    pthread_atfork(NULL, NULL, forget_suspended_calls);
    rk_set_long_job_hook(release_gil);
}

static void take_gil_back(rkpy_gil *gil) {
    PyEval_RestoreThread(gil->saved);
    rkpy_gil **link = &suspended_calls;
    while (*link && *link != gil)
        link = &(*link)->next;
    if (*link)
        *link = gil->next;
}

rk_status rkpy_return_to_python(rkpy_gil *gil, rk_status status) {
    running = NULL;
    if (gil->saved)
        take_gil_back(gil);
    gil->saved = NULL;
    return status;
}

void rkpy_call_back(void (*fn)(void *context), void *context) {
    if (!Py_IsInitialized())
        return;
    rkpy_gil *interrupted = running;
    running = NULL;
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    fn(context);
    PyErr_Restore(type, value, traceback);
    PyGILState_Release(state);
    running = interrupted;
}
