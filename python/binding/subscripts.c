#include "subscripts.h"

#include "arrays.h"
#include "operands.h"

#define MAX_ITEMS (2 * RK_MAX_NDIM + 1)

typedef struct key_items {
    int count;
    rk_slice_item items[MAX_ITEMS];
} key_items;

static bool holds_ids(PyObject *key) {
    if (PyLong_Check(key) || PySlice_Check(key) || PyTuple_Check(key) || key == Py_None || key == Py_Ellipsis)
        return false;
    if (rkpy_is_handle(key))
        return rkpy_is_tensor(key);
    return PyList_Check(key) || PyRange_Check(key) || rkpy_is_array(key);
}

static rk_slice_item item_of(rkpy_call *call, PyObject *key) {
    if (key == Py_None || key == Py_Ellipsis)
        return (rk_slice_item){.kind = key == Py_None ? RK_SLICE_NEW_AXIS : RK_SLICE_ELLIPSIS};
    Py_ssize_t start = 0, stop = 0, step = 1;
    if (PySlice_Check(key))
        PySlice_Unpack(key, &start, &stop, &step);
    else if (holds_ids(key))
        rkpy_fail(call, PyExc_TypeError, "ids must be the whole key; see gather and scatter");
    else if (PyIndex_Check(key) && !PyBool_Check(key))
        start = PyNumber_AsSsize_t(key, PyExc_IndexError);
    else
        rkpy_wrong_type(call, "a key", "an int, a slice, None, an ellipsis or ids", key);
    rkpy_check(call);
    return (rk_slice_item){
        .kind = PySlice_Check(key) ? RK_SLICE_RANGE : RK_SLICE_INDEX, .start = start, .stop = stop, .step = step};
}

static void read_key(rkpy_call *call, PyObject *key, key_items *k) {
    const Py_ssize_t count = PyTuple_Check(key) ? PyTuple_Size(key) : 1;
    if (count > MAX_ITEMS)
        rkpy_fail(call, PyExc_IndexError, "%zd indices are too many", count);
    for (k->count = 0; k->count < count && rkpy_ok(call); k->count++)
        k->items[k->count] = item_of(call, PyTuple_Check(key) ? PyTuple_GetItem(key, k->count) : key);
}

PyObject *rkpy_get_item(PyObject *self, PyObject *key) {
    rkpy_call call;
    rkpy_begin(&call, "subscript");
    rk_tensor *x = rkpy_use(&call, self);
    if (holds_ids(key)) {
        rk_tensor *ids = rkpy_to_ids(&call, key, "the key");
        const rk_gather_options options = {.bounds = RK_BOUNDS_SIGNED};
        return rkpy_finish(&call, rkpy_result(&call, RKPY_DO(&call, rk_gather, x, ids, &options)));
    }
    key_items k;
    read_key(&call, key, &k);
    return rkpy_finish(&call, rkpy_result(&call, RKPY_DO(&call, rk_slice, x, k.count, k.items)));
}

static void assign_by_ids(rkpy_call *call, rk_tensor *target, PyObject *key, rk_tensor *source) {
    rk_tensor *ids = rkpy_to_ids(call, key, "the key");
    if (rkpy_ok(call) && rk_tensor_dtype(source) != rk_tensor_dtype(target))
        source = RKPY_DO(call, rk_astype, source, rk_tensor_dtype(target));
    source = RKPY_DO(call, rk_to_device, source, rk_tensor_device(target));
    const rk_scatter_options options = {.bounds = RK_BOUNDS_SIGNED, .broadcast = true, .out = target};
    RKPY_STEP(call, rk_scatter(target, ids, source, &options, NULL));
}

int rkpy_set_item(PyObject *self, PyObject *key, PyObject *value) {
    key_items k;
    rkpy_call call;
    rkpy_begin(&call, "subscript");
    rk_tensor *target = rkpy_use(&call, self);
    if (!value)
        rkpy_fail(&call, PyExc_TypeError, "a tensor's elements cannot be deleted");
    const bool is_by_ids = rkpy_ok(&call) && holds_ids(key);
    if (!is_by_ids)
        read_key(&call, key, &k);
    const rkpy_operand operand = rkpy_to_operand(&call, value, "the value");
    rk_tensor *source = rkpy_typed(&call, &operand, rk_tensor_dtype(rkpy_tensor_in(self)));
    if (is_by_ids)
        assign_by_ids(&call, target, key, source);
    else
        RKPY_STEP(&call, rk_assign(target, k.count, k.items, source));
    const int result = rkpy_ok(&call) ? 0 : -1;
    rkpy_finish(&call, NULL);
    return result;
}
