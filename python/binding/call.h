/* One call from Python into the library: its arguments, its temporaries and its failure.
 *
 * A call remembers its first failure, whether Python's or the library's. After that, every function that takes the call
 * does nothing and gives NULL or a default, so a binding is written as straight-line code with no checks between steps.
 */
#pragma once

#include "gil.h"
#include "handle.h"

#include <string.h>

#define RKPY_MAX_PARAMETERS 16
#define RKPY_NAME_BYTES 24
#define RKPY_INLINE_TENSORS 16

#define RKPY_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define RKPY_INITIAL(name) (UINT32_C(1) << (name)[0] % 32u)

typedef struct rkpy_argument {
    const char *name; /* in a buffer of RKPY_NAME_BYTES */
    PyObject *value;
} rkpy_argument;

typedef struct rkpy_call {
    const char *name; /* with which error messages begin */
    PyObject *self;   /* for a method */
    int num_arguments;
    rkpy_argument arguments[RKPY_MAX_PARAMETERS]; /* only those that were given */
    uint32_t initials;                            /* the RKPY_INITIAL of each, which spares most searches */
    bool keeps_arrays;                            /* a function sets it if its result may share an argument's memory */
    bool has_keys;                                /* a table is keyed, so ints from 2^63 on are ids too */
    rk_device device;                             /* where lists go: the device of the latest operand on a GPU */
    rkpy_gil gil;

    bool has_failed;
    PyObject *error_type, *error_value, *error_traceback; /* the first failure, until rkpy_finish raises it */

    /* What rkpy_finish releases. */
    struct rkpy_buffer *buffers;
    rk_tensor **held, *held_inline[RKPY_INLINE_TENSORS];
    int num_held, held_capacity;
    rk_tensor *incoming; /* where a library function puts a result for rkpy_adopt */
} rkpy_call;

/* Starts a call with no arguments. */
static inline void rkpy_begin(rkpy_call *call, const char *name) {
    call->name = name;
    call->num_arguments = call->num_held = 0;
    call->initials = 0;
    call->keeps_arrays = call->has_keys = call->has_failed = false;
    call->device = RK_CPU;
    call->gil.saved = NULL;
    call->buffers = NULL;
    call->held = call->held_inline;
    call->held_capacity = RKPY_INLINE_TENSORS;
}

/* Ends a call and gives `result`, a new reference. If the call has failed, it drops `result`, raises and gives NULL. */
PyObject *rkpy_finish(rkpy_call *call, PyObject *result);

/* ---- Arguments ---- */

/* The argument of that name; NULL if it was not given, if the function has no such parameter, or after a failure. With
 * a literal name, each comparison compiles to one or two instructions. */
static inline PyObject *rkpy_arg(const rkpy_call *call, const char *name) {
    for (int i = 0; call->initials & RKPY_INITIAL(name) && i < call->num_arguments; i++)
        if (memcmp(call->arguments[i].name, name, strlen(name) + 1) == 0)
            return call->arguments[i].value;
    return NULL;
}

/* The same, with None counting as not given. */
static inline PyObject *rkpy_optional(const rkpy_call *call, const char *name) {
    PyObject *object = rkpy_arg(call, name);
    return object == Py_None ? NULL : object;
}

/* Whether a tensor made from an argument may outlast the call, in its result, a tape or a graph. */
static inline bool rkpy_may_keep_arrays(const rkpy_call *call) {
    return call->keeps_arrays || rk_is_recording();
}

/* ---- Failures. A `role` is what a message calls an object, usually the name of its parameter. ---- */

static inline bool rkpy_ok(const rkpy_call *call) {
    return !call->has_failed;
}

/* Fails the call if a Python exception is set, and returns rkpy_ok. */
bool rkpy_check(rkpy_call *call);

/* Fails the call with the library's message unless `status` is RK_OK, and returns rkpy_ok. */
bool rkpy_check_status(rkpy_call *call, rk_status status);

/* Fails the call with "<its name>: <message>", in PyErr_Format's notation. Gives NULL. */
void *rkpy_fail(rkpy_call *call, PyObject *type, const char *format, ...);

/* Fails the call with "<role> must be <wanted>, not <object's type>". Gives NULL. */
void *rkpy_wrong_type(rkpy_call *call, const char *role, const char *wanted, PyObject *object);

/* ---- Temporaries, which last until the call ends ---- */

/* Zeroed memory. */
void *rkpy_allocate(rkpy_call *call, size_t count, size_t size);

/* Checks `status` and, if it is RK_OK, takes over the reference in call->incoming and returns that tensor. */
rk_tensor *rkpy_adopt(rkpy_call *call, rk_status status);

/* Retains a tensor. */
rk_tensor *rkpy_hold(rkpy_call *call, rk_tensor *tensor);

/* A handle's tensor. It is retained once there is a GPU, because `move` may then replace it on another thread. */
static inline rk_tensor *rkpy_use(rkpy_call *call, PyObject *handle) {
    return rk_cuda_is_loaded() ? rkpy_hold(call, rkpy_tensor_in(handle)) : rkpy_tensor_in(handle);
}

/* ---- Calling the library. The GIL may be released meanwhile, so the expressions must not use Python. ---- */

#define RKPY_OUTSIDE_PYTHON(call, ...)                                                                                 \
    (rkpy_leave_python(&(call)->gil), rkpy_return_to_python(&(call)->gil, __VA_ARGS__))

/* Evaluates an expression that gives a status. */
#define RKPY_STEP(call, ...) ((void)(rkpy_ok(call) && rkpy_check_status(call, RKPY_OUTSIDE_PYTHON(call, __VA_ARGS__))))

/* Calls a function whose last parameter receives a tensor, and evaluates to that tensor, which the call holds. */
#define RKPY_DO(call, function, ...)                                                                                   \
    (rkpy_ok(call) ? rkpy_adopt(call, RKPY_OUTSIDE_PYTHON(call, function(__VA_ARGS__, &(call)->incoming))) : NULL)

/* The same for a function that only makes a handle, during which the GIL is kept. */
#define RKPY_MAKE(call, function, ...)                                                                                 \
    (rkpy_ok(call) ? rkpy_adopt(call, function(__VA_ARGS__, &(call)->incoming)) : NULL)

/* ---- Results: each is a new reference, or NULL after a failure ---- */

PyObject *rkpy_result(rkpy_call *call, rk_tensor *tensor);

/* A tuple of tensors, whose references it takes over, with None for NULL. */
PyObject *rkpy_tuple(rkpy_call *call, rk_tensor **tensors, int count);
