#include "handle.h"

rkpy_registry rkpy;

PyTypeObject *rkpy_class_for(const rk_tensor *tensor) {
    return rk_tensor_is_rows(tensor)    ? rkpy.rows_class
           : rk_tensor_is_keyed(tensor) ? rkpy.keyed_class
                                        : rkpy.tensor_class;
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

PyObject *rkpy_tuple_of(const int64_t *numbers, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *number = PyLong_FromLongLong(numbers[i]);
        if (!number || PyTuple_SetItem(tuple, i, number) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

PyObject *rkpy_shape_of(const rk_tensor *tensor) {
    const int64_t *lengths = rk_tensor_shape(tensor);
    PyObject *shape = rkpy_tuple_of(lengths, rk_tensor_ndim(tensor));
    if (shape && lengths[0] == RK_KEYED && PyTuple_SetItem(shape, 0, Py_NewRef(Py_None)) < 0)
        Py_CLEAR(shape);
    return shape;
}
