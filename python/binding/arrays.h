/* The buffer protocol, through which NumPy and the library see each other's memory. */
#pragma once

#include "call.h"

/* Whether the object is another library's array or column, as opposed to a scalar or a string. */
bool rkpy_is_array(PyObject *object);

/* A tensor over a NumPy array. Gives NULL without failing if the array has no buffer that the library can read. */
rk_tensor *rkpy_borrow_array(rkpy_call *call, PyObject *array);

/* A tensor over the elements of `tensor`, which keeps `owner` alive too. */
rk_tensor *rkpy_with_owner(rkpy_call *call, rk_tensor *tensor, PyObject *owner);

/* A Tensor's buffer slots. */
int rkpy_get_buffer(PyObject *self, Py_buffer *view, int flags);
void rkpy_release_buffer(PyObject *self, Py_buffer *view);
