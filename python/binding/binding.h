/* rowkit._core: what its files share. It uses CPython's limited API, and links the library statically.
 *
 * A function opens a call, converts its arguments, runs the C function and returns. The call is a scope, so after the
 * first failure, Python's or the library's, the remaining steps do nothing and the return raises it. */
#ifndef ROWKIT_BINDING_H
#define ROWKIT_BINDING_H

#include <Python.h>

#include "autograd/tape.h"
#include "core/gpus.h"
#include "ops/dense/compose.h"
#include "rowkit/rowkit.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- module.c ---- */

/* The classes defined here, and what the Python package has passed to `configure`. */
typedef struct rkpy_registry {
    PyTypeObject *handle_type, *dense_type, *tape_type, *graph_type;
    PyTypeObject *tensor_class, *rows_class, *quantized_class, *ndarray_class;
    PyObject *dtypes[RK_FLOAT64 + 1];
    PyObject *adapt;      /* (any other object, role, is kept) -> a Tensor, an array with a buffer, or None */
    PyObject *find_dtype; /* any other spelling -> one of `dtypes` */
} rkpy_registry;

extern rkpy_registry rkpy;

/* ---- call.c ---- */

/* The status of a failure whose Python exception is already set. */
#define RKPY_RAISED ((rk_status)1000)
#define RKPY_MAX_PARAMETERS 11

typedef struct rkpy_signature {
    const char *name;
    int num_required, num_positional;
    const char *parameters[RKPY_MAX_PARAMETERS + 1];
    bool keeps_arrays; /* its result may share their memory */
} rkpy_signature;

typedef struct rkpy_call {
    const rkpy_signature *signature;
    PyObject *args[RKPY_MAX_PARAMETERS]; /* NULL where one was not given */
    struct rkpy_buffer *buffers;
    rk_device device;                 /* where lists go: that of the latest operand on a GPU */
    PyThreadState *suspended;         /* set while the GIL is released */
    struct rkpy_call *next_suspended; /* these two are valid meanwhile */
    uint64_t serial;
    rki_scope scope;
} rkpy_call;

#define RKPY_PARAMETERS PyObject *self, PyObject *const *args, Py_ssize_t nargs, PyObject *kwnames
#define RKPY_ARGUMENTS self, args, nargs, kwnames
#define RKPY_FUNCTION(name, function, doc)                                                                             \
    {name, (PyCFunction)(void (*)(void))(function), METH_FASTCALL | METH_KEYWORDS, doc}
#define RKPY_PUBLIC(name, function, parameters, doc) RKPY_FUNCTION(name, function, name parameters "\n--\n\n" doc)

/* Matches the arguments to the signature. `self` is not among them. */
void rkpy_open(rkpy_call *call, const rkpy_signature *signature, RKPY_PARAMETERS);

/* A call without arguments to match, for an operator. */
void rkpy_begin(rkpy_call *call, const rkpy_signature *signature);

static inline bool rkpy_ok(const rkpy_call *call) {
    return call->scope.status == RK_OK;
}

/* Whether a tensor made of an argument may outlast the call, in its result, a tape or a graph. */
static inline bool rkpy_may_keep_arrays(const rkpy_call *call) {
    return call->signature->keeps_arrays || rk_is_recording();
}

/* An argument; NULL if it was not given or the call has failed. */
static inline PyObject *rkpy_arg(const rkpy_call *call, int index) {
    return rkpy_ok(call) ? call->args[index] : NULL;
}

/* The same, with None counting as not given. */
static inline PyObject *rkpy_optional(const rkpy_call *call, int index) {
    return call->args[index] == Py_None ? NULL : rkpy_arg(call, index);
}

/* Fails the call if a Python exception is set, and tells whether all is still well. */
bool rkpy_check(rkpy_call *call);

/* Fails the call with "<its name>: <message>", in PyErr_Format's notation. Gives NULL. */
void *rkpy_fail(rkpy_call *call, PyObject *type, const char *format, ...);

/* Fails the call with "<role> must be <wanted>, not <object's type>". Gives NULL. */
void *rkpy_wrong_type(rkpy_call *call, const char *role, const char *wanted, PyObject *object);

/* Zeroed memory that lasts as long as the call. */
void *rkpy_allocate(rkpy_call *call, size_t count, size_t size);

/* Keeps a reference for as long as the call lasts. */
rk_tensor *rkpy_hold(rkpy_call *call, rk_tensor *tensor);

/* Between these two, the first long job releases the GIL. */
void rkpy_leave_python(rkpy_call *call);
rk_status rkpy_return_to_python(rkpy_call *call, rk_status status);
void rkpy_release_gil(void);

/* A list with a unique number for each call that another thread is in the middle of. */
PyObject *rkpy_calls_in_other_threads(PyObject *module, PyObject *unused);

/* Evaluates an expression that calls the library and gives a status. */
#define RKPY_STEP(call, ...)                                                                                           \
    RKI_STEP(&(call)->scope, (rkpy_leave_python(call), rkpy_return_to_python(call, __VA_ARGS__)))

/* Like RKI_DO. The arguments must not need Python. */
#define RKPY_DO(call, function, ...)                                                                                   \
    (rkpy_ok(call) ? (rkpy_leave_python(call),                                                                         \
                      rki_scope_adopt(&(call)->scope,                                                                  \
                                      rkpy_return_to_python(call, function(__VA_ARGS__, &(call)->scope.incoming))))    \
                   : NULL)

/* Runs `fn` from a callback that may come on any thread, with or without the GIL, or with an exception pending. After
 * the interpreter has gone, it does nothing. */
void rkpy_call_back(void (*fn)(void *context), void *context);

/* Ends the call, and gives `result`, a new reference; or drops that, raises the call's failure and gives NULL. */
PyObject *rkpy_finish(rkpy_call *call, PyObject *result);

/* Ends the call with a tensor. */
PyObject *rkpy_return(rkpy_call *call, rk_tensor *tensor);

/* A tuple of tensors, whose references it takes over, with None for NULL. */
PyObject *rkpy_tuple(rkpy_call *call, rk_tensor **tensors, int count);

/* ---- options.c: each converts argument `index`, or gives the default ---- */

typedef struct rkpy_ints {
    int count;
    int64_t values[RK_MAX_NDIM];
} rkpy_ints;

int64_t rkpy_int(rkpy_call *call, int index, int64_t fallback);
double rkpy_float(rkpy_call *call, int index);
bool rkpy_flag(rkpy_call *call, int index);

/* An int, or a sequence of them. */
rkpy_ints rkpy_int_list(rkpy_call *call, int index);

/* The place of a string among `choices`, which end with NULL. The first is the default. */
int rkpy_choice(rkpy_call *call, int index, const char *const *choices);

rk_bounds rkpy_bounds(rkpy_call *call, int index);
rk_dtype rkpy_dtype(rkpy_call *call, int index, rk_dtype fallback);
rk_device rkpy_device(rkpy_call *call, int index);

/* ---- operands.c, literals.c, arrays.c: a tensor that they give lasts while both the call and the object do ---- */

/* Python's numbers have a kind, but no dtype until they meet one. */
typedef enum rkpy_kind { RKPY_TYPED, RKPY_NO_NUMBERS, RKPY_BOOLS, RKPY_INTS, RKPY_FLOATS } rkpy_kind;

typedef struct rkpy_operand {
    rkpy_kind kind;
    rk_tensor *tensor; /* if it is typed, or is a list that has become a compiled function's input */
    rk_tensor *wide;   /* a list, in a dtype that holds its numbers exactly */
    PyObject *number;  /* a single number */
    int int_digits;    /* for a list with floats, the most significant bits that one of its ints has */
} rkpy_operand;

/* NULL gives an operand that rkpy_typed turns into NULL. */
rkpy_operand rkpy_operand_of(rkpy_call *call, PyObject *object, const char *role);

static inline rkpy_operand rkpy_operand_at(rkpy_call *call, int index) {
    return rkpy_operand_of(call, rkpy_arg(call, index), call->signature->parameters[index]);
}

/* The dtype that an operand has on meeting `other`, which is RK_DTYPE_DEFAULT if it meets none. */
rk_dtype rkpy_dtype_beside(const rkpy_operand *operand, rk_dtype other);

/* The operand's tensor. Numbers take `dtype`, or by default their own; an int that does not fit is refused. A
 * list goes to the device of the operands before it. */
rk_tensor *rkpy_typed(rkpy_call *call, const rkpy_operand *operand, rk_dtype dtype);

/* The dtype that the numbers among some operands take. */
rk_dtype rkpy_common_dtype(rkpy_call *call, const rkpy_operand *operands, int count);

/* Whether a Python int lies within an integer dtype. */
bool rkpy_fits(PyObject *number, rk_dtype dtype);

rk_tensor *rkpy_tensor(rkpy_call *call, int index);
rk_tensor *rkpy_tensor_beside(rkpy_call *call, PyObject *object, const char *role, const rk_tensor *other);

/* Like rkpy_typed, for a tensor that the program will keep or see through a view: numbers get fresh, writable memory.
 */
rk_tensor *rkpy_kept(rkpy_call *call, const rkpy_operand *operand, rk_dtype dtype);

/* Like rkpy_tensor, but an empty list is int64. */
rk_tensor *rkpy_ids(rkpy_call *call, PyObject *object, const char *role);

/* Memory that the caller keeps, or NULL for None. */
rk_tensor *rkpy_out(rkpy_call *call, int index);

typedef struct rkpy_tensors {
    int count;
    rk_tensor **items;
} rkpy_tensors;

/* A tuple of tensor arguments. An item that is a number or a list meets `others`' item; None gives NULL. */
rkpy_tensors rkpy_tensor_tuple(rkpy_call *call, int index, const rkpy_tensors *others);

bool rkpy_is_list(PyObject *object);

/* Whether the object is another library's array or column, as opposed to a scalar or a string. */
bool rkpy_is_array(PyObject *object);

/* A nested list of numbers. Gives no tensor, without failing, if it holds arrays. */
rkpy_operand rkpy_read_list(rkpy_call *call, PyObject *list, const char *role);

/* A tensor over a NumPy array. Gives NULL without failing if the array has no buffer that the library can read. */
rk_tensor *rkpy_borrow_array(rkpy_call *call, PyObject *array);

/* A tensor over the elements of `tensor`, which keeps `owner` alive too. */
rk_tensor *rkpy_with_owner(rkpy_call *call, rk_tensor *tensor, PyObject *owner);

int rkpy_get_buffer(PyObject *self, Py_buffer *view, int flags);
void rkpy_release_buffer(PyObject *self, Py_buffer *view);

/* ---- handle.c ---- */

typedef struct rkpy_handle {
    PyObject ob_base;
    rk_tensor *tensor;
    /* For a list that is a compiled function's input, so that it meets dtypes as the list would. */
    rkpy_kind kind;
    rk_tensor *wide;
    bool is_scalar; /* likewise for a NumPy scalar, which as an index or an exponent is a number */
} rkpy_handle;

static inline bool rkpy_is_handle(PyObject *object) {
    return Py_IS_TYPE(object, rkpy.tensor_class) || PyType_IsSubtype(Py_TYPE(object), rkpy.handle_type);
}

/* Whether the object is a tensor, and does not stand for a number. */
static inline bool rkpy_is_true_handle(PyObject *object) {
    return rkpy_is_handle(object) && !((rkpy_handle *)object)->is_scalar;
}

static inline rk_tensor *rkpy_tensor_in(PyObject *handle) {
    return ((rkpy_handle *)handle)->tensor;
}

/* A handle's tensor, for the length of a call. Once there is a GPU, `move` may replace it on another thread. */
static inline rk_tensor *rkpy_use(rkpy_call *call, PyObject *handle) {
    return rki_num_gpus > 0 ? rkpy_hold(call, rkpy_tensor_in(handle)) : rkpy_tensor_in(handle);
}

/* Makes a tensor that stands for a list an ordinary one, before it is written to or differentiated. */
static inline void rkpy_settle(PyObject *handle) {
    ((rkpy_handle *)handle)->kind = RKPY_TYPED;
}

/* A new Tensor or RowTensor, with a reference of its own. */
PyObject *rkpy_wrap(rk_tensor *tensor);

/* ---- tables.c ---- */

/* Argument `index` as a tensor, which for a QuantizedTable is its packed rows. */
rk_tensor *rkpy_table(rkpy_call *call, int index, rk_quantization *quantization);

/* ---- operators.c, subscripts.c, dense.c ---- */

/* `a op b`, within a call. */
rk_tensor *rkpy_binary(rkpy_call *call, rk_binary_op op, PyObject *a, PyObject *b);

PyObject *rkpy_get_item(PyObject *self, PyObject *key);
int rkpy_set_item(PyObject *self, PyObject *key, PyObject *value);

extern PyType_Spec rkpy_handle_spec, rkpy_dense_spec, rkpy_tape_spec, rkpy_graph_spec;
extern PyMethodDef rkpy_indexing_functions[], rkpy_scatter_functions[], rkpy_dense_functions[], rkpy_shape_functions[],
    rkpy_making_functions[], rkpy_handle_functions[], rkpy_device_functions[], rkpy_dlpack_functions[],
    rkpy_table_functions[], rkpy_training_functions[], rkpy_graph_functions[], rkpy_file_functions[];

#endif
