/* Nested lists of numbers. A list is read into the first of int64, uint64 and float64 that holds it. */
#include "binding.h"

#include "core/number.h"
#include "dispatch/operands.h"

typedef struct reader {
    rkpy_call *call;
    const char *role;
    rki_spec spec;
    rki_element *next;
    rkpy_kind kind;
    bool needs_wider, holds_arrays;
    int int_digits;
} reader;

bool rkpy_is_list(PyObject *object) {
    return PyList_Check(object) || PyTuple_Check(object) || PyRange_Check(object);
}

/* A new reference to a list or a number, or NULL at an array. NumPy's scalars say what they hold through `tolist`. */
static PyObject *item_of(reader *r, PyObject *list, Py_ssize_t index) {
    PyObject *item = PySequence_GetItem(list, index);
    if (item && rkpy_is_handle(item) && ((rkpy_handle *)item)->kind != RKPY_TYPED) {
        PyObject *stand_in = item;
        item = PySequence_List(stand_in);
        Py_DECREF(stand_in);
    } else if (item && !PyLong_Check(item) && !PyFloat_Check(item) && !rkpy_is_list(item)) {
        r->holds_arrays = rkpy_is_handle(item) ? rkpy_is_true_handle(item) : rkpy_is_array(item);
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

/* The shape that the first item at each depth suggests. */
static void find_shape(reader *r, PyObject *list) {
    PyObject *object = Py_NewRef(list);
    while (object && rkpy_is_list(object)) {
        const Py_ssize_t length = PySequence_Size(object);
        if (rkpy_check(r->call) && r->spec.ndim == RK_MAX_NDIM)
            rkpy_fail(r->call, PyExc_ValueError, "%s is nested deeper than the largest rank, %d", r->role, RK_MAX_NDIM);
        if (!rkpy_ok(r->call))
            break;
        r->spec.shape[r->spec.ndim++] = length;
        PyObject *first = length > 0 ? item_of(r, object, 0) : NULL;
        Py_DECREF(object);
        object = first;
    }
    Py_XDECREF(object);
}

/* The bits from the highest 1 to the lowest, all of which a float needs to hold the int. */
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
    } else if (r->spec.dtype == RK_FLOAT64) {
        if (kind == RKPY_INTS)
            r->int_digits = (int)rki_max(r->int_digits, count_digits(number));
        if ((r->next++->f64 = PyFloat_AsDouble(number)) == -1 && PyErr_Occurred())
            rkpy_fail(r->call, PyExc_ValueError, "%s holds an int that fits in no dtype", r->role);
    } else if (kind != RKPY_FLOATS && rkpy_fits(number, r->spec.dtype)) {
        r->next++->u64 = PyLong_AsUnsignedLongLongMask(number);
    } else {
        r->needs_wider = true;
    }
}

static void read_items(reader *r, PyObject *object, int depth) {
    if (rkpy_is_list(object) ? depth == r->spec.ndim || PySequence_Size(object) != r->spec.shape[depth]
                             : depth < r->spec.ndim) {
        rkpy_fail(r->call, PyExc_ValueError, "%s has nested lists of differing lengths", r->role);
    } else if (depth == r->spec.ndim) {
        read_number(r, object);
    } else {
        for (Py_ssize_t i = 0; i < r->spec.shape[depth] && rkpy_ok(r->call) && !r->needs_wider && !r->holds_arrays;
             i++) {
            PyObject *item = item_of(r, object, i);
            if (item)
                read_items(r, item, depth + 1);
            Py_XDECREF(item);
        }
    }
}

rkpy_operand rkpy_read_list(rkpy_call *call, PyObject *list, const char *role) {
    reader r = {call, role, {.dtype = RK_INT64}, .kind = RKPY_NO_NUMBERS};
    find_shape(&r, list);
    RKI_STEP(&call->scope, rki_find_backend(call->signature->name, RK_CPU, &r.spec.backend));
    rk_tensor *wide = RKI_DO(&call->scope, rki_tensor_new, call->signature->name, &r.spec);
    while (rkpy_ok(call) && !r.holds_arrays) {
        r.next = (rki_element *)wide->data;
        r.needs_wider = false;
        read_items(&r, list, 0);
        if (!r.needs_wider)
            break;
        wide->dtype = r.spec.dtype = r.spec.dtype == RK_INT64 && r.kind != RKPY_FLOATS ? RK_UINT64 : RK_FLOAT64;
    }
    if (r.holds_arrays)
        return (rkpy_operand){0};
    return (rkpy_operand){.kind = r.kind, .wide = wide, .int_digits = r.kind == RKPY_FLOATS ? r.int_digits : 0};
}
