/* The Python objects that hold tensors, and the classes and callbacks that the package has registered. */
#pragma once

#include <Python.h>

#include "rowkit/rowkit.h"

/* The classes of this module, and what the package has passed to `configure`. */
typedef struct rkpy_registry {
    PyTypeObject *handle_type, *dense_type, *tape_type, *graph_type;
    PyTypeObject *tensor_class, *rows_class, *keyed_class, *quantized_class, *edges_class, *ndarray_class;
    PyObject *dtypes[RK_FLOAT64 + 1];
    PyObject *adapt;         /* (an unknown object, its role, whether it is kept) -> a Tensor, a NumPy array or None */
    PyObject *find_dtype;    /* any other spelling of a dtype -> one of `dtypes` */
    PyObject *resolve_torch; /* an unusual PyTorch tensor -> one whose memory holds its elements; or it raises */
} rkpy_registry;

extern rkpy_registry rkpy;

/* Python's numbers, and lists of them, have only a kind. They take their dtype from the other operands. */
typedef enum rkpy_kind { RKPY_TYPED, RKPY_NO_NUMBERS, RKPY_BOOLS, RKPY_INTS, RKPY_FLOATS } rkpy_kind;

/* A Tensor or a RowTensor, or the stand-in that a compiled function gets in place of a list or a NumPy scalar. */
typedef struct rkpy_handle {
    PyObject ob_base;
    rk_tensor *tensor;
    rkpy_kind kind;  /* RKPY_TYPED unless it stands in for a list */
    rk_tensor *wide; /* that list's numbers, in a dtype that holds them exactly */
    bool is_scalar;  /* it stands in for a NumPy scalar, so as an index or an exponent it is a number */
} rkpy_handle;

static inline bool rkpy_is_handle(PyObject *object) {
    return Py_IS_TYPE(object, rkpy.tensor_class) || PyType_IsSubtype(Py_TYPE(object), rkpy.handle_type);
}

/* Whether the object is a handle that does not stand in for a number. */
static inline bool rkpy_is_tensor(PyObject *object) {
    return rkpy_is_handle(object) && !((rkpy_handle *)object)->is_scalar;
}

static inline rk_tensor *rkpy_tensor_in(PyObject *handle) {
    return ((rkpy_handle *)handle)->tensor;
}

/* Makes a list's stand-in an ordinary tensor, before it is written to or differentiated. */
static inline void rkpy_fix_dtype(PyObject *handle) {
    ((rkpy_handle *)handle)->kind = RKPY_TYPED;
}

/* Tensor, RowTensor or KeyedTable. */
PyTypeObject *rkpy_class_for(const rk_tensor *tensor);

/* A new instance of `type`, which retains the tensor. */
PyObject *rkpy_wrap_as(PyTypeObject *type, rk_tensor *tensor);

/* A new Tensor or RowTensor, which retains the tensor. */
PyObject *rkpy_wrap(rk_tensor *tensor);

/* A new tuple with the length of each axis, and None for RK_KEYED. */
PyObject *rkpy_shape_of(const rk_tensor *tensor);

/* A new tuple of ints. */
PyObject *rkpy_tuple_of(const int64_t *numbers, int count);
