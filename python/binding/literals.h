/* Reads Python's numbers, and nested lists of them. */
#pragma once

#include "call.h"

typedef struct rkpy_list {
    rkpy_kind kind;
    rk_tensor *wide; /* the numbers, in the first of int64, uint64 and float64 that holds them */
    int int_digits;  /* for a list with floats, the most significant bits that one of its ints has */
} rkpy_list;

/* Whether the object is a list, a tuple or a range. */
bool rkpy_is_list(PyObject *object);

/* Reads a nested list of numbers. Gives no tensor, without failing, if the list holds arrays. */
rkpy_list rkpy_read_list(rkpy_call *call, PyObject *list, const char *role);

/* Whether a Python int lies within an integer dtype. */
bool rkpy_fits(PyObject *number, rk_dtype dtype);
