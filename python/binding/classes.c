#include "classes.h"

#include "arrays.h"
#include "operators.h"

static void dealloc(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    rk_tensor_release(((rkpy_handle *)self)->tensor);
    rk_tensor_release(((rkpy_handle *)self)->wide);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
}

/* Replaces object.__new__, which would make an instance without a tensor. */
static PyObject *refuse_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    (void)args, (void)kwargs;
    return PyErr_Format(PyExc_TypeError, "cannot make an empty %R", type);
}

/* ---- Attributes ---- */

static PyObject *get_shape(PyObject *self, void *unused) {
    (void)unused;
    return rkpy_shape_of(rkpy_tensor_in(self));
}

static PyObject *get_ndim(PyObject *self, void *unused) {
    (void)unused;
    return PyLong_FromLong(rk_tensor_ndim(rkpy_tensor_in(self)));
}

static PyObject *get_size(PyObject *self, void *unused) {
    (void)unused;
    return PyLong_FromLongLong(rk_tensor_size(rkpy_tensor_in(self)));
}

static PyObject *get_dtype(PyObject *self, void *unused) {
    (void)unused;
    return Py_NewRef(rkpy.dtypes[rk_tensor_dtype(rkpy_tensor_in(self))]);
}

static PyObject *get_device(PyObject *self, void *unused) {
    (void)unused;
    const rk_device device = rk_tensor_device(rkpy_tensor_in(self));
    return device == RK_CPU ? PyUnicode_FromString("cpu") : PyUnicode_FromFormat("cuda:%d", device - RK_CUDA(0));
}

static Py_ssize_t length(PyObject *self) {
    if (rk_tensor_ndim(rkpy_tensor_in(self)) > 0)
        return rk_tensor_shape(rkpy_tensor_in(self))[0];
    PyErr_SetString(PyExc_TypeError, "a 0-d tensor has no length");
    return -1;
}

static Py_hash_t hash_by_identity(PyObject *self) {
    return (Py_hash_t)((uintptr_t)self >> 4);
}

static PyGetSetDef handle_attributes[] = {
    {.name = "dtype", .get = get_dtype, .doc = "The type of the elements."},
    {.name = "device", .get = get_device, .doc = "Where the elements are: \"cpu\" or \"cuda:N\"."},
    {.name = "_shape", .get = get_shape},
    {0},
};

static PyGetSetDef dense_attributes[] = {
    {.name = "shape", .get = get_shape, .doc = "The length of each axis."},
    {.name = "ndim", .get = get_ndim, .doc = "The number of axes."},
    {.name = "size", .get = get_size, .doc = "The number of elements."},
    {0},
};

static PyType_Slot handle_slots[] = {
    {Py_tp_new, refuse_new},
    {Py_tp_dealloc, dealloc},
    {Py_tp_getset, handle_attributes},
    {Py_nb_add, rkpy_add},
    {Py_nb_subtract, rkpy_subtract},
    {Py_nb_multiply, rkpy_multiply},
    {Py_nb_true_divide, rkpy_divide},
    {Py_nb_negative, rkpy_negative},
    {0},
};

static PyType_Slot dense_slots[] = {
    {Py_tp_getset, dense_attributes},
    {Py_tp_hash, hash_by_identity},
    {Py_tp_richcompare, rkpy_compare},
    {Py_nb_power, rkpy_power},
    {Py_nb_absolute, rkpy_absolute},
    {Py_nb_matrix_multiply, rkpy_matrix_multiply},
    {Py_nb_and, rkpy_and},
    {Py_nb_or, rkpy_or},
    {Py_nb_invert, rkpy_invert},
    {Py_nb_inplace_and, rkpy_and_in_place},
    {Py_nb_inplace_or, rkpy_or_in_place},
    {Py_nb_inplace_add, rkpy_add_in_place},
    {Py_nb_inplace_subtract, rkpy_subtract_in_place},
    {Py_nb_inplace_multiply, rkpy_multiply_in_place},
    {Py_nb_inplace_true_divide, rkpy_divide_in_place},
    {Py_mp_length, length},
    {Py_mp_subscript, rkpy_get_item},
    {Py_mp_ass_subscript, rkpy_set_item},
    {Py_bf_getbuffer, rkpy_get_buffer},
    {Py_bf_releasebuffer, rkpy_release_buffer},
    {Py_tp_dealloc, dealloc},
    {0},
};

#define BASE_CLASS (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_IMMUTABLETYPE)

PyType_Spec rkpy_handle_spec = {
    .name = "rowkit._core.Handle", .basicsize = sizeof(rkpy_handle), .flags = BASE_CLASS, .slots = handle_slots};
PyType_Spec rkpy_dense_spec = {
    .name = "rowkit._core.Dense", .basicsize = sizeof(rkpy_handle), .flags = BASE_CLASS, .slots = dense_slots};
