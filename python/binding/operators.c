#include "operators.h"

#include "arrays.h"
#include "literals.h"
#include "operands.h"
#include "options.h"

#include <math.h>

/* What error messages call the ops that have an arithmetic operator. */
static const char *const names[] = {
    [RK_ADD] = "add",       [RK_SUBTRACT] = "subtract",       [RK_MULTIPLY] = "multiply",
    [RK_DIVIDE] = "divide", [RK_BITWISE_AND] = "bitwise_and", [RK_BITWISE_OR] = "bitwise_or"};

static bool compares(rk_binary_op op) {
    return op >= RK_EQUAL && op <= RK_GREATER_EQUAL;
}

/* A comparison of an integer tensor with a number is exact. If the tensor's dtype may not hold the number, this gives a
 * float64 that compares in the same way, and otherwise NULL. */
static rk_tensor *compared_number(rkpy_call *call, const rkpy_operand *number, const rkpy_operand *other) {
    if (!number->number || !other->tensor || rk_dtype_is_float(rk_tensor_dtype(other->tensor)) ||
        number->kind == RKPY_BOOLS)
        return NULL;
    if (number->kind == RKPY_FLOATS)
        return rkpy_typed(call, number, RK_FLOAT64);
    if (rkpy_fits(number->number, rkpy_dtype_beside(number, rk_tensor_dtype(other->tensor))))
        return NULL;
    int overflow;
    const int64_t value = PyLong_AsLongLongAndOverflow(number->number, &overflow);
    return RKPY_MAKE(call, rk_scalar, (overflow ? overflow : value) < 0 ? -INFINITY : INFINITY, RK_FLOAT64);
}

static bool is_rows(const rkpy_operand *operand) {
    return operand->tensor && rk_tensor_is_rows(operand->tensor);
}

/* Whether the operand is a list, or a number that would overflow float16 or fall below its normal numbers. bfloat16
 * has the range of float32. */
static bool may_leave_range(const rkpy_operand *operand, rk_dtype dtype) {
    if (dtype != RK_FLOAT16 || !operand->number)
        return dtype == RK_FLOAT16 && operand->kind != RKPY_TYPED;
    const double magnitude = fabs(PyFloat_AsDouble(operand->number));
    /* An int that no double holds is refused when it is converted. */
    PyErr_Clear();
    return magnitude > 65504 || magnitude < 0x1p-14;
}

/* Whether numbers beside a tensor of the 16-bit `dtype` stay in float32, in which the arithmetic is done. They do in a
 * division, and wherever 1e-8 would become 0 or 100000 infinite, except in a sum with a RowTensor. */
static bool keeps_numbers_wide(rk_binary_op op, const rkpy_operand *operands, rk_dtype dtype) {
    const bool is_dense_sum = (op == RK_ADD || op == RK_SUBTRACT) && !is_rows(&operands[0]) && !is_rows(&operands[1]);
    if (op == RK_MULTIPLY || is_dense_sum)
        return may_leave_range(&operands[0], dtype) || may_leave_range(&operands[1], dtype);
    return op == RK_DIVIDE;
}

/* Sets the two `tensors`, and gives the dtype that the result must be converted to, or RK_DTYPE_DEFAULT. */
static rk_dtype convert_operands(rkpy_call *call, rk_binary_op op, PyObject *a, PyObject *b, rk_tensor **tensors) {
    rkpy_operand operands[3];
    operands[0] = rkpy_to_operand(call, a, "an operand");
    operands[1] = rkpy_to_operand(call, b, "an operand");
    /* A third operand, which has only a kind, makes the numbers in a division floats. */
    operands[2] = (rkpy_operand){.kind = op == RK_DIVIDE ? RKPY_FLOATS : RKPY_TYPED};
    rk_tensor *exact = compares(op) ? compared_number(call, &operands[1], &operands[0]) : NULL;
    if (exact)
        operands[1] = (rkpy_operand){.tensor = exact};
    const rk_dtype common = rkpy_common_dtype(call, operands, 3);
    const bool is_half = common == RK_FLOAT16 || common == RK_BFLOAT16;
    const bool is_wide = is_half && rkpy_ok(call) && keeps_numbers_wide(op, operands, common);
    tensors[0] = rkpy_typed(call, &operands[0], is_wide ? RK_FLOAT32 : common);
    tensors[1] = rkpy_typed(call, &operands[1], is_wide ? RK_FLOAT32 : common);
    return is_wide ? common : RK_DTYPE_DEFAULT;
}

rk_tensor *rkpy_binary(rkpy_call *call, rk_binary_op op, PyObject *a, PyObject *b) {
    rk_tensor *tensors[2];
    const rk_dtype dtype = convert_operands(call, op, a, b, tensors);
    if (dtype != RK_DTYPE_DEFAULT)
        return RKPY_DO(call, rk_binary_as, op, tensors[0], tensors[1], dtype);
    return RKPY_DO(call, rk_binary, op, tensors[0], tensors[1]);
}

rk_tensor *rkpy_product(rkpy_call *call, PyObject *a, PyObject *b) {
    rkpy_operand operands[2];
    operands[0] = rkpy_to_operand(call, a, "an operand");
    operands[1] = rkpy_to_operand(call, b, "an operand");
    const rk_dtype common = rkpy_common_dtype(call, operands, 2);
    rk_tensor *left = rkpy_typed(call, &operands[0], common), *right = rkpy_typed(call, &operands[1], common);
    return RKPY_DO(call, rk_matmul, left, right);
}

/* Whether the object cannot be converted to a tensor, so that Python should try the object's own operator. */
static bool is_foreign(PyObject *object) {
    if (PyFloat_Check(object) || PyLong_Check(object) || rkpy_is_handle(object) || PyList_Check(object) ||
        PyTuple_Check(object))
        return false;
    return !PyObject_CheckBuffer(object) && !rkpy_is_array(object) && !PyObject_HasAttrString(object, "__array__");
}

static PyObject *binary(rk_binary_op op, PyObject *a, PyObject *b) {
    if (is_foreign(a) || is_foreign(b))
        return Py_NewRef(Py_NotImplemented);
    rkpy_call call;
    rkpy_begin(&call, compares(op) ? "comparison" : names[op]);
    return rkpy_finish(&call, rkpy_result(&call, rkpy_binary(&call, op, a, b)));
}

static PyObject *in_place(rk_binary_op op, PyObject *a, PyObject *b) {
    rk_tensor *tensors[2];
    rkpy_call call;
    rkpy_begin(&call, names[op]);
    rkpy_fix_dtype(a);
    convert_operands(&call, op, a, b, tensors);
    RKPY_STEP(&call, rk_binary_in_place(op, tensors[0], tensors[1]));
    return rkpy_finish(&call, Py_NewRef(a));
}

/* Defines the slots of `a op b` and `a op= b`. NOLINTBEGIN(bugprone-macro-parentheses): it is no expression. */
#define ARITHMETIC(name, op)                                                                                           \
    PyObject *rkpy_##name(PyObject *a, PyObject *b) {                                                                  \
        return binary(op, a, b);                                                                                       \
    }                                                                                                                  \
    PyObject *rkpy_##name##_in_place(PyObject *a, PyObject *b) {                                                       \
        return in_place(op, a, b);                                                                                     \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

ARITHMETIC(add, RK_ADD)
ARITHMETIC(subtract, RK_SUBTRACT)
ARITHMETIC(multiply, RK_MULTIPLY)
ARITHMETIC(divide, RK_DIVIDE)
ARITHMETIC(and, RK_BITWISE_AND)
ARITHMETIC(or, RK_BITWISE_OR)

PyObject *rkpy_matrix_multiply(PyObject *a, PyObject *b) {
    if (is_foreign(a) || is_foreign(b))
        return Py_NewRef(Py_NotImplemented);
    rkpy_call call;
    rkpy_begin(&call, "matmul");
    return rkpy_finish(&call, rkpy_result(&call, rkpy_product(&call, a, b)));
}

PyObject *rkpy_compare(PyObject *a, PyObject *b, int comparison) {
    static const rk_binary_op ops[] = {[Py_LT] = RK_LESS,      [Py_LE] = RK_LESS_EQUAL, [Py_EQ] = RK_EQUAL,
                                       [Py_NE] = RK_NOT_EQUAL, [Py_GT] = RK_GREATER,    [Py_GE] = RK_GREATER_EQUAL};
    return binary(ops[comparison], a, b);
}

PyObject *rkpy_power(PyObject *x, PyObject *exponent, PyObject *modulus) {
    if (!rkpy_is_handle(x) || rkpy_is_tensor(exponent) || modulus != Py_None)
        return Py_NewRef(Py_NotImplemented);
    rkpy_call call;
    rkpy_begin(&call, "power");
    const double value = rkpy_to_float(&call, exponent, "the exponent");
    rk_tensor *base = rkpy_use(&call, x);
    const bool is_whole = rkpy_is_handle(exponent) ? rk_dtype_is_integer(rk_tensor_dtype(rkpy_tensor_in(exponent)))
                                                   : PyIndex_Check(exponent);
    if (rkpy_ok(&call) && !is_whole && !rk_dtype_is_float(rk_tensor_dtype(base)))
        base = RKPY_DO(&call, rk_astype, base, RK_FLOAT32);
    return rkpy_finish(&call, rkpy_result(&call, RKPY_DO(&call, rk_power, base, value)));
}

static PyObject *unary(const char *name, rk_unary_op op, PyObject *x) {
    rkpy_call call;
    rkpy_begin(&call, name);
    rk_tensor *tensor = rkpy_use(&call, x);
    return rkpy_finish(&call, rkpy_result(&call, RKPY_DO(&call, rk_unary, op, tensor)));
}

PyObject *rkpy_negative(PyObject *x) {
    return unary("negative", RK_NEGATIVE, x);
}

PyObject *rkpy_absolute(PyObject *x) {
    return unary("abs", RK_ABS, x);
}

PyObject *rkpy_invert(PyObject *x) {
    return unary("invert", RK_INVERT, x);
}

/* ---- t[key] and t[key] = y ---- */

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
