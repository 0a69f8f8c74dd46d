/* Releases the GIL during long jobs. A small call keeps it, and so never waits to get it back. */
#pragma once

#include <Python.h>

#include "rowkit/rowkit.h"

/* What one call knows of the GIL. */
typedef struct rkpy_gil {
    PyThreadState *saved;  /* NULL unless the call has released it; the other fields are valid meanwhile */
    struct rkpy_gil *next; /* among the calls that have released it */
    uint64_t serial;
} rkpy_gil;

/* Called once, when the module is imported. */
void rkpy_set_up_gil(void);

/* Between these two, the first long job releases the GIL. The second takes it back, and returns `status`. */
void rkpy_leave_python(rkpy_gil *gil);
rk_status rkpy_return_to_python(rkpy_gil *gil, rk_status status);

/* A new list with a unique number for each call that another thread is in the middle of. */
PyObject *rkpy_calls_in_other_threads(void);

/* Runs `fn` with the GIL and with no exception pending. It is for the library's callbacks, which may come on any
 * thread. After the interpreter has shut down, it does nothing. */
void rkpy_call_back(void (*fn)(void *context), void *context);
