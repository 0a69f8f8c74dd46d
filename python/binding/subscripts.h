/* The slots of t[key] and t[key] = y. */
#ifndef ROWKIT_BINDING_SUBSCRIPTS_H
#define ROWKIT_BINDING_SUBSCRIPTS_H

#include <Python.h>

PyObject *rkpy_get_item(PyObject *self, PyObject *key);
int rkpy_set_item(PyObject *self, PyObject *key, PyObject *value);

#endif
