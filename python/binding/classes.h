/* The module's classes. */
#pragma once

#include <Python.h>

/* Handle is the base of Tensor and RowTensor, which the Python package completes. Dense adds what only a Tensor has. */
extern PyType_Spec rkpy_handle_spec, rkpy_dense_spec;
extern PyType_Spec rkpy_tape_spec, rkpy_graph_spec; /* in tapes.c and graphs.c */
