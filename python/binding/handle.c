#include "handle.h"

rkpy_registry rkpy;

PyTypeObject *rkpy_class_for(const rk_tensor *tensor) {
    return rk_tensor_is_rows(tensor) ? rkpy.rows_class : rkpy.tensor_class;
}

PyObject *rkpy_wrap_as(PyTypeObject *type, rk_tensor *tensor) {
    PyObject *object = PyType_GenericAlloc(type, 0);
    if (object)
        ((rkpy_handle *)object)->tensor = rk_tensor_retain(tensor);
    return object;
}

PyObject *rkpy_wrap(rk_tensor *tensor) {
    return rkpy_wrap_as(rkpy_class_for(tensor), tensor);
}

PyObject *rkpy_shape_of(const rk_tensor *tensor) {
    const int64_t *shape = rk_tensor_shape(tensor);
    const int ndim = rk_tensor_ndim(tensor);
    PyObject *tuple = PyTuple_New(ndim);
    for (int axis = 0; tuple && axis < ndim; axis++) {
        PyObject *length = PyLong_FromLongLong(shape[axis]);
        if (!length || PyTuple_SetItem(tuple, axis, length) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}
