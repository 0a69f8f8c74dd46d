#include "arrays.h"

static const char *const formats[] = {
    [RK_BOOL] = "?",    [RK_INT8] = "b",    [RK_INT16] = "h",   [RK_INT32] = "i",  [RK_INT64] = "l",
    [RK_UINT8] = "B",   [RK_UINT16] = "H",  [RK_UINT32] = "I",  [RK_UINT64] = "L", [RK_FLOAT16] = "e",
    [RK_BFLOAT16] = "", [RK_FLOAT32] = "f", [RK_FLOAT64] = "d",
};

_Static_assert(sizeof(long) == 8 && sizeof(Py_ssize_t) == 8, "the formats and the shapes assume a 64-bit Unix");

/* NumPy marks an unaligned array with '=', and then spells int64 'q'. */
static rk_dtype dtype_of(const Py_buffer *view) {
    const char *format = view->format + (view->format[0] == '=' || view->format[0] == '^');
    const int letter = format[0] == 'q' ? 'l' : format[0] == 'Q' ? 'L' : format[0];
    for (rk_dtype dtype = RK_FLOAT64; letter && !format[1] && dtype >= RK_BOOL; dtype--)
        if (formats[dtype][0] == letter && rk_dtype_size(dtype) == (size_t)view->itemsize)
            return dtype;
    return RK_DTYPE_DEFAULT;
}

static void drop_reference(void *object) {
    Py_DECREF(object);
}

static void release_array(void *array) {
    rkpy_call_back(drop_reference, array);
}

bool rkpy_is_array(PyObject *object) {
    static const char *const protocols[] = {"__array__", "__arrow_c_array__", "__arrow_c_stream__"};
    if (PyObject_HasAttrString(object, "__dlpack__"))
        return true;
    if (PyUnicode_Check(object) || PyBytes_Check(object) || !PyObject_HasAttrString(object, "__len__"))
        return false;
    for (int i = 0; i < RKPY_COUNT(protocols); i++)
        if (PyObject_HasAttrString(object, protocols[i]))
            return true;
    return PyObject_CheckBuffer(object);
}

/* A new reference to the object whose memory an array views, or to None if an array owns the memory. */
static PyObject *exporter_of(PyObject *array) {
    PyObject *object = Py_NewRef(array);
    while (object && (PyObject_TypeCheck(object, rkpy.ndarray_class) || PyMemoryView_Check(object))) {
        PyObject *base = PyObject_GetAttrString(object, PyMemoryView_Check(object) ? "obj" : "base");
        Py_DECREF(object);
        object = base;
    }
    return object;
}

/* Prepares an array's tensor to outlast the call. If the array views a detached Tensor, the tensor is detached too. If
 * it views another exporter, such as an mmap, the tensor holds that buffer open, which NumPy does not always do. */
static rk_tensor *tie_to_exporter(rkpy_call *call, rk_tensor *tensor, PyObject *array) {
    PyObject *exporter = exporter_of(array);
    if (!rkpy_check(call))
        return NULL;
    if (rkpy_is_handle(exporter)) {
        rk_tensor_inherit_detachment(tensor, rkpy_tensor_in(exporter));
    } else if (PyObject_CheckBuffer(exporter)) {
        PyObject *buffer = PyMemoryView_FromObject(exporter);
        tensor = rkpy_check(call) ? rkpy_with_owner(call, tensor, buffer) : NULL;
        Py_XDECREF(buffer);
    }
    Py_DECREF(exporter);
    return tensor;
}

rk_tensor *rkpy_with_owner(rkpy_call *call, rk_tensor *tensor, PyObject *owner) {
    PyObject *owners = rkpy_ok(call) ? Py_BuildValue("ON", owner, rkpy_wrap(tensor)) : NULL;
    if (!rkpy_check(call))
        return NULL;
    rk_tensor *result = RKPY_MAKE(call, rk_tensor_rewrap, tensor, release_array, owners);
    if (!result)
        Py_DECREF(owners);
    return result;
}

/* An array's memory lasts as long as the array, so the tensor holds the array and releases the buffer. */
rk_tensor *rkpy_borrow_array(rkpy_call *call, PyObject *array) {
    Py_buffer view;
    if (PyObject_GetBuffer(array, &view, PyBUF_RECORDS_RO) < 0) {
        PyErr_Clear();
        return NULL;
    }
    const rk_dtype dtype = dtype_of(&view);
    const rk_wrap_options options = {.strides = (const int64_t *)view.strides,
                                     .release = release_array,
                                     .context = array,
                                     .read_only = view.readonly};
    rk_tensor *tensor = NULL;
    if (dtype != RK_DTYPE_DEFAULT) {
        const rk_status status =
            rk_tensor_wrap(view.buf, dtype, view.ndim, (const int64_t *)view.shape, &options, &call->incoming);
        if (status == RK_OK)
            Py_INCREF(array);
        tensor = rkpy_adopt(call, status);
    }
    PyBuffer_Release(&view);
    return tensor && rkpy_may_keep_arrays(call) ? tie_to_exporter(call, tensor, array) : tensor;
}

static const char *why_not_exportable(const rk_tensor *tensor, const Py_buffer *view, int flags) {
    if (rk_carries_gradient(tensor))
        return "the tensor carries a gradient, which would be lost; to drop it, use rowkit.stop_gradient or .numpy()";
    if (rk_tensor_device(tensor) != RK_CPU)
        return "the tensor is on a GPU; numpy() copies it";
    if (!view->format[0])
        return "bfloat16 has no buffer format; use numpy()";
    if (view->readonly && flags & PyBUF_WRITABLE)
        return "the tensor is read-only";
    const bool needs_rows =
        (flags & PyBUF_STRIDES) != PyBUF_STRIDES || (flags & PyBUF_C_CONTIGUOUS) == PyBUF_C_CONTIGUOUS;
    const int order = needs_rows ? 'C' : (flags & PyBUF_F_CONTIGUOUS) == PyBUF_F_CONTIGUOUS ? 'F' : 'A';
    const bool needs_order = order != 'A' || (flags & PyBUF_ANY_CONTIGUOUS) == PyBUF_ANY_CONTIGUOUS;
    return needs_order && !PyBuffer_IsContiguous(view, (char)order) ? "the tensor is not contiguous" : NULL;
}

int rkpy_get_buffer(PyObject *self, Py_buffer *view, int flags) {
    rk_tensor *tensor = rkpy_tensor_in(self);
    const rk_tensor_layout layout = rk_tensor_peek_layout(tensor);
    const rk_dtype dtype = rk_tensor_dtype(tensor);
    const int ndim = rk_tensor_ndim(tensor);
    *view = (Py_buffer){.buf = rk_tensor_data(tensor),
                        .len = layout.num_bytes,
                        .itemsize = (Py_ssize_t)rk_dtype_size(dtype),
                        .readonly = rk_tensor_is_read_only(tensor),
                        .ndim = ndim,
                        .format = (char *)formats[dtype],
                        .shape = ndim ? (Py_ssize_t *)layout.shape : NULL,
                        .strides = ndim ? (Py_ssize_t *)layout.strides : NULL};
    if (!view->buf && layout.num_bytes > 0) {
        PyErr_NoMemory();
        return -1;
    }
    const char *problem = why_not_exportable(tensor, view, flags);
    if (problem) {
        PyErr_SetString(PyExc_BufferError, problem);
        return -1;
    }
    if (rk_tensor_check_mapping("numpy", tensor) != RK_OK) {
        PyErr_Format(PyExc_RuntimeError, "%s", rk_last_error());
        return -1;
    }
    view->obj = Py_NewRef(self);
    view->internal = rk_tensor_retain(tensor);
    view->format = flags & PyBUF_FORMAT ? view->format : NULL;
    view->strides = (flags & PyBUF_STRIDES) == PyBUF_STRIDES ? view->strides : NULL;
    if (!(flags & PyBUF_ND)) {
        view->shape = NULL;
        view->ndim = 1;
    }
    return 0;
}

void rkpy_release_buffer(PyObject *self, Py_buffer *view) {
    (void)self;
    rk_tensor_release(view->internal);
}
