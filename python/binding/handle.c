/* The base classes of Tensor and RowTensor, which the Python package completes: their making and their attributes. */
#include "binding.h"

#include "operators.h"

static PyObject *new_handle(PyTypeObject *type, rk_tensor *tensor) {
    PyObject *object = PyType_GenericAlloc(type, 0);
    if (object)
        ((rkpy_handle *)object)->tensor = rk_tensor_retain(tensor);
    return object;
}

static PyTypeObject *class_for(const rk_tensor *tensor) {
    return rki_is_rows(tensor) ? rkpy.rows_class : rkpy.tensor_class;
}

PyObject *rkpy_wrap(rk_tensor *tensor) {
    return new_handle(class_for(tensor), tensor);
}

static void dealloc(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    rk_tensor_release(((rkpy_handle *)self)->tensor);
    rk_tensor_release(((rkpy_handle *)self)->wide);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
}

/* Stands in for object's, which would make an instance without a tensor. */
static PyObject *refuse_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    (void)args, (void)kwargs;
    return PyErr_Format(PyExc_TypeError, "cannot make an empty %R", type);
}

/* ---- Attributes ---- */

static PyObject *get_shape(PyObject *self, void *unused) {
    (void)unused;
    const int64_t *shape = rk_tensor_shape(rkpy_tensor_in(self));
    const int ndim = rkpy_tensor_in(self)->ndim;
    PyObject *tuple = PyTuple_New(ndim);
    for (int axis = 0; tuple && axis < ndim; axis++) {
        PyObject *length = PyLong_FromLongLong(shape[axis]);
        if (!length || PyTuple_SetItem(tuple, axis, length) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *get_ndim(PyObject *self, void *unused) {
    (void)unused;
    return PyLong_FromLong(rkpy_tensor_in(self)->ndim);
}

static PyObject *get_size(PyObject *self, void *unused) {
    (void)unused;
    return PyLong_FromLongLong(rk_tensor_size(rkpy_tensor_in(self)));
}

static PyObject *get_dtype(PyObject *self, void *unused) {
    (void)unused;
    return Py_NewRef(rkpy.dtypes[rkpy_tensor_in(self)->dtype]);
}

static PyObject *get_device(PyObject *self, void *unused) {
    (void)unused;
    const rk_device device = rk_tensor_device(rkpy_tensor_in(self));
    return device == RK_CPU ? PyUnicode_FromString("cpu") : PyUnicode_FromFormat("cuda:%d", device - RK_CUDA(0));
}

static Py_ssize_t length(PyObject *self) {
    if (rkpy_tensor_in(self)->ndim > 0)
        return rk_tensor_shape(rkpy_tensor_in(self))[0];
    PyErr_SetString(PyExc_TypeError, "a 0-d tensor has no length");
    return -1;
}

static Py_hash_t hash_by_identity(PyObject *self) {
    return (Py_hash_t)((uintptr_t)self >> 4);
}

static PyGetSetDef handle_attributes[] = {
    {"dtype", get_dtype, NULL, "The type of the elements.", NULL},
    {"device", get_device, NULL, "Where the elements are: \"cpu\" or \"cuda:N\".", NULL},
    {"_shape", get_shape, NULL, NULL, NULL},
    {0},
};

static PyGetSetDef dense_attributes[] = {
    {"shape", get_shape, NULL, "The length of each axis.", NULL},
    {"ndim", get_ndim, NULL, "The number of axes.", NULL},
    {"size", get_size, NULL, "The number of elements.", NULL},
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

PyType_Spec rkpy_handle_spec = {"rowkit._core.Handle", sizeof(rkpy_handle), 0, BASE_CLASS, handle_slots};
PyType_Spec rkpy_dense_spec = {"rowkit._core.Dense", sizeof(rkpy_handle), 0, BASE_CLASS, dense_slots};

/* ---- Functions ---- */

static PyObject *wrap(RKPY_PARAMETERS) {
    enum { CLASS, TENSOR };
    static const rkpy_signature signature = {"wrap", 2, 2, {"cls", "tensor"}};
    rkpy_call call;
    rkpy_open(&call, &signature, RKPY_ARGUMENTS);
    rk_tensor *tensor = rkpy_tensor(&call, TENSOR);
    PyObject *type = rkpy_arg(&call, CLASS);
    PyTypeObject *base = class_for(tensor);
    /* jit's stand-ins for arrays share only Dense with Tensor, so that isinstance tells them apart. */
    if (base == rkpy.tensor_class)
        base = PyType_GetSlot(base, Py_tp_base);
    if (type && !(PyType_Check(type) && PyType_IsSubtype((PyTypeObject *)type, base)))
        rkpy_fail(&call, PyExc_TypeError, "%R is not a subclass of %R", type, base);
    return rkpy_finish(&call, rkpy_ok(&call) ? new_handle((PyTypeObject *)type, tensor) : NULL);
}

/* A row tensor's indices and values. */
static PyObject *parts(RKPY_PARAMETERS) {
    static const rkpy_signature signature = {"parts", 1, 1, {"rows"}};
    rkpy_call call;
    rkpy_open(&call, &signature, RKPY_ARGUMENTS);
    const rk_tensor *rows = rkpy_tensor(&call, 0);
    if (!rows || !rki_is_rows(rows))
        return rkpy_finish(&call, rkpy_fail(&call, PyExc_TypeError, "needs a RowTensor"));
    rk_tensor *both[] = {rk_tensor_retain(rk_rows_indices(rows)), rk_tensor_retain(rk_rows_values(rows))};
    return rkpy_finish(&call, rkpy_tuple(&call, both, 2));
}

/* The same bits as another dtype of their size: NumPy exchanges bfloat16 as uint16. */
static PyObject *reinterpret(RKPY_PARAMETERS) {
    enum { TENSOR, DTYPE };
    static const rkpy_signature signature = {"reinterpret", 2, 2, {"tensor", "dtype"}};
    rkpy_call call;
    rkpy_open(&call, &signature, RKPY_ARGUMENTS);
    rk_tensor *tensor = rkpy_tensor(&call, TENSOR);
    const rk_dtype dtype = rkpy_dtype(&call, DTYPE, RK_UINT16);
    if (tensor && (rki_is_rows(tensor) || rki_itemsize(tensor->dtype) != rki_itemsize(dtype)))
        rkpy_fail(&call, PyExc_TypeError, "needs a dense tensor and a dtype of the same size");
    rk_tensor *view = RKI_DO(&call.scope, rki_tensor_alias, tensor);
    if (view)
        view->dtype = dtype;
    return rkpy_return(&call, view);
}

/* The same elements, in a handle that no tape follows or takes for a view. No graph sees it made. */
static PyObject *detach(RKPY_PARAMETERS) {
    enum { TENSOR, READ_ONLY };
    static const rkpy_signature signature = {"detach", 2, 2, {"tensor", "read_only"}};
    rkpy_call call;
    rkpy_open(&call, &signature, RKPY_ARGUMENTS);
    rk_tensor *tensor = rkpy_tensor(&call, TENSOR);
    const bool read_only = rkpy_flag(&call, READ_ONLY);
    RKI_STEP(&call.scope, rki_require_dense(signature.name, tensor));
    rk_tensor *detached = RKI_DO(&call.scope, rki_tensor_detach, tensor);
    if (detached)
        detached->read_only |= read_only;
    return rkpy_return(&call, detached);
}

/* Gives a view that has just been made a lineage of its own. Only tapes that saw it made link it to its base. */
static PyObject *separate(PyObject *module, PyObject *view) {
    (void)module;
    if (!rkpy_is_handle(view))
        return PyErr_Format(PyExc_TypeError, "separate: needs a Tensor");
    rkpy_tensor_in(view)->lineage = rkpy_tensor_in(view)->id;
    return Py_NewRef(view);
}

static PyObject *with_owner(RKPY_PARAMETERS) {
    enum { TENSOR, OWNER };
    static const rkpy_signature signature = {"with_owner", 2, 2, {"tensor", "owner"}};
    rkpy_call call;
    rkpy_open(&call, &signature, RKPY_ARGUMENTS);
    rk_tensor *tensor = rkpy_tensor(&call, TENSOR);
    RKI_STEP(&call.scope, rki_require_dense(signature.name, tensor));
    return rkpy_return(&call, rkpy_with_owner(&call, tensor, rkpy_arg(&call, OWNER)));
}

static PyObject *carries_gradient(PyObject *module, PyObject *object) {
    (void)module;
    return PyBool_FromLong(rkpy_is_handle(object) && rki_carries_gradient(rkpy_tensor_in(object)));
}

PyMethodDef rkpy_handle_functions[] = {
    RKPY_PUBLIC("wrap", wrap, "(cls, tensor)", "Return the same tensor as an instance of cls, without calling cls."),
    RKPY_FUNCTION("parts", parts, NULL),
    RKPY_FUNCTION("reinterpret", reinterpret, NULL),
    RKPY_FUNCTION("detach", detach, NULL),
    RKPY_FUNCTION("with_owner", with_owner, NULL),
    {"separate", separate, METH_O, NULL},
    {"carries_gradient", carries_gradient, METH_O,
     "carries_gradient(obj, /)\n--\n\nTell whether obj is a tensor that depends on the wrt of a gradient that is being "
     "taken."},
    {0},
};
