#include "literals.h"

#include "arrays.h"

typedef union element {
    uint64_t u64;
    double f64;
} element;

typedef struct reader {
    rkpy_call *call;
    const char *role;
    rk_dtype dtype;
    int ndim;
    int64_t shape[RK_MAX_NDIM];
    element *next;
    rkpy_kind kind;
    bool needs_wider, holds_arrays;
    int int_digits;
} reader;

bool rkpy_is_list(PyObject *object) {
    return PyList_Check(object) || PyTuple_Check(object) || PyRange_Check(object);
}

bool rkpy_fits(PyObject *number, rk_dtype dtype) {
    int overflow;
    const int64_t value = PyLong_AsLongLongAndOverflow(number, &overflow);
    if (!overflow && dtype == RK_INT64)
        return true;
    const bool is_signed = dtype >= RK_INT8 && dtype <= RK_INT64;
    const int bits = 8 * (int)rk_dtype_size(dtype) - is_signed;
    if (!overflow && value < 0)
        return is_signed && (uint64_t)~value >> bits == 0;
    if (!overflow)
        return bits == 64 || value >> bits == 0;
    const bool fits = dtype == RK_UINT64 && (PyLong_AsUnsignedLongLong(number) != UINT64_MAX || !PyErr_Occurred());
    PyErr_Clear();
    return fits;
}

/* A new reference to an item that is a list or a number, or NULL if it is an array. A NumPy scalar becomes a number. */
static PyObject *item_of(reader *r, PyObject *list, Py_ssize_t index) {
    PyObject *item = PySequence_GetItem(list, index);
    if (item && rkpy_is_handle(item) && ((rkpy_handle *)item)->kind != RKPY_TYPED) {
        PyObject *stand_in = item;
        item = PySequence_List(stand_in);
        Py_DECREF(stand_in);
    } else if (item && !PyLong_Check(item) && !PyFloat_Check(item) && !rkpy_is_list(item)) {
        r->holds_arrays = rkpy_is_handle(item) ? rkpy_is_tensor(item) : rkpy_is_array(item);
        if (r->holds_arrays || PyObject_HasAttrString(item, "tolist")) {
            PyObject *holder = item;
            item = r->holds_arrays ? NULL : PyObject_CallMethod(holder, "tolist", NULL);
            Py_DECREF(holder);
        }
    }
    if (!item)
        rkpy_check(r->call);
    return item;
}

/* Finds the shape, and the dtype to try first, from the first item at each depth. */
static void find_shape(reader *r, PyObject *list) {
    PyObject *object = Py_NewRef(list);
    while (object && rkpy_is_list(object)) {
        const Py_ssize_t length = PySequence_Size(object);
        if (rkpy_check(r->call) && r->ndim == RK_MAX_NDIM)
            rkpy_fail(r->call, PyExc_ValueError, "%s is nested deeper than the largest rank, %d", r->role, RK_MAX_NDIM);
        if (!rkpy_ok(r->call))
            break;
        r->shape[r->ndim++] = length;
        PyObject *first = length > 0 ? item_of(r, object, 0) : NULL;
        Py_DECREF(object);
        object = first;
    }
    if (object && PyFloat_Check(object))
        r->dtype = RK_FLOAT64;
    Py_XDECREF(object);
}

/* How many bits of mantissa a float needs to hold the int exactly. */
static int count_digits(PyObject *integer) {
    int overflow;
    const int64_t value = PyLong_AsLongLongAndOverflow(integer, &overflow);
    const uint64_t magnitude = value < 0 ? -(uint64_t)value : (uint64_t)value;
    if (overflow)
        return 64;
    return magnitude ? 64 - __builtin_clzll(magnitude) - __builtin_ctzll(magnitude) : 0;
}

static void read_number(reader *r, PyObject *number) {
    const rkpy_kind kind = PyBool_Check(number) ? RKPY_BOOLS : PyLong_Check(number) ? RKPY_INTS : RKPY_FLOATS;
    r->kind = kind > r->kind ? kind : r->kind;
    if (kind == RKPY_FLOATS && !PyFloat_Check(number)) {
        rkpy_wrong_type(r->call, "an item of a list",
                        PyUnicode_Check(number) ? "a number" : "a number that is not null or missing", number);
    } else if (r->dtype == RK_FLOAT64) {
        if (kind == RKPY_INTS && count_digits(number) > r->int_digits)
            r->int_digits = count_digits(number);
        if ((r->next++->f64 = PyFloat_AsDouble(number)) == -1 && PyErr_Occurred())
            rkpy_fail(r->call, PyExc_ValueError, "%s holds an int that fits in no dtype", r->role);
    } else if (kind != RKPY_FLOATS && rkpy_fits(number, r->dtype)) {
        r->next++->u64 = PyLong_AsUnsignedLongLongMask(number);
    } else {
        r->needs_wider = true;
    }
}

static void read_items(reader *r, PyObject *object, int depth) {
    if (rkpy_is_list(object) ? depth == r->ndim || PySequence_Size(object) != r->shape[depth] : depth < r->ndim) {
        rkpy_fail(r->call, PyExc_ValueError, "%s has nested lists of differing lengths", r->role);
    } else if (depth == r->ndim) {
        read_number(r, object);
    } else {
        for (Py_ssize_t i = 0; i < r->shape[depth] && rkpy_ok(r->call) && !r->needs_wider && !r->holds_arrays; i++) {
            PyObject *item = item_of(r, object, i);
            if (item)
                read_items(r, item, depth + 1);
            Py_XDECREF(item);
        }
    }
}

rkpy_list rkpy_read_list(rkpy_call *call, PyObject *list, const char *role) {
    reader r = {.call = call, .role = role, .dtype = RK_INT64, .kind = RKPY_NO_NUMBERS};
    find_shape(&r, list);
    while (rkpy_ok(call) && !r.holds_arrays) {
        void *data = NULL;
        if (!rkpy_check_status(call, rk_tensor_allocate(call->name, r.dtype, r.ndim, r.shape, &data, &call->incoming)))
            break;
        r.next = data;
        r.needs_wider = false;
        read_items(&r, list, 0);
        if (!r.needs_wider && !r.holds_arrays)
            return (rkpy_list){.kind = r.kind,
                               .wide = rkpy_adopt(call, RK_OK),
                               .int_digits = r.kind == RKPY_FLOATS ? r.int_digits : 0};
        rk_tensor_release(call->incoming);
        r.dtype = r.dtype == RK_INT64 && r.kind != RKPY_FLOATS ? RK_UINT64 : RK_FLOAT64;
    }
    return (rkpy_list){0};
}
