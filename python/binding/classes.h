/* The base classes of Tensor and RowTensor, which the Python package completes. */
#ifndef ROWKIT_BINDING_CLASSES_H
#define ROWKIT_BINDING_CLASSES_H

#include <Python.h>

/* Handle is the base of both. Dense adds what only a Tensor has. */
extern PyType_Spec rkpy_handle_spec, rkpy_dense_spec;

#endif
