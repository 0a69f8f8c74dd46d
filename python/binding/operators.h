/* The slots of Python's operators on tensors. */
#pragma once

#include "call.h"

/* Computes `a op b` within a call. */
rk_tensor *rkpy_binary(rkpy_call *call, rk_binary_op op, PyObject *a, PyObject *b);

/* Computes `a @ b` within a call. */
rk_tensor *rkpy_product(rkpy_call *call, PyObject *a, PyObject *b);

PyObject *rkpy_add(PyObject *a, PyObject *b);
PyObject *rkpy_subtract(PyObject *a, PyObject *b);
PyObject *rkpy_multiply(PyObject *a, PyObject *b);
PyObject *rkpy_divide(PyObject *a, PyObject *b);
PyObject *rkpy_and(PyObject *a, PyObject *b);
PyObject *rkpy_or(PyObject *a, PyObject *b);
PyObject *rkpy_add_in_place(PyObject *a, PyObject *b);
PyObject *rkpy_subtract_in_place(PyObject *a, PyObject *b);
PyObject *rkpy_multiply_in_place(PyObject *a, PyObject *b);
PyObject *rkpy_divide_in_place(PyObject *a, PyObject *b);
PyObject *rkpy_and_in_place(PyObject *a, PyObject *b);
PyObject *rkpy_or_in_place(PyObject *a, PyObject *b);
PyObject *rkpy_matrix_multiply(PyObject *a, PyObject *b);
PyObject *rkpy_compare(PyObject *a, PyObject *b, int comparison);
PyObject *rkpy_power(PyObject *x, PyObject *exponent, PyObject *modulus);
PyObject *rkpy_negative(PyObject *x);
PyObject *rkpy_absolute(PyObject *x);
PyObject *rkpy_invert(PyObject *x);
PyObject *rkpy_get_item(PyObject *self, PyObject *key);
int rkpy_set_item(PyObject *self, PyObject *key, PyObject *value);
