#include "operators.h"

#include "arrays.h"
#include "literals.h"
#include "operands.h"
#include "options.h"

#include <math.h>

/* What error messages call the ops that have an arithmetic operator. */
static const char *const names[] = {
    [RK_ADD] = "add", [RK_SUBTRACT] = "subtract", [RK_MULTIPLY] = "multiply", [RK_DIVIDE] = "divide"};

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
    rk_tensor *exact = op >= RK_EQUAL ? compared_number(call, &operands[1], &operands[0]) : NULL;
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
    rkpy_begin(&call, op < RK_EQUAL ? names[op] : "comparison");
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

static PyObject *unary(rk_unary_op op, PyObject *x) {
    rkpy_call call;
    rkpy_begin(&call, op == RK_ABS ? "abs" : "negative");
    rk_tensor *tensor = rkpy_use(&call, x);
    return rkpy_finish(&call, rkpy_result(&call, RKPY_DO(&call, rk_unary, op, tensor)));
}

PyObject *rkpy_negative(PyObject *x) {
    return unary(RK_NEGATIVE, x);
}

PyObject *rkpy_absolute(PyObject *x) {
    return unary(RK_ABS, x);
}
