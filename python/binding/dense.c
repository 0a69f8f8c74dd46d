/* The dense helpers that compute. */
#include "binding.h"

static PyObject *unary(const char *name, rk_unary_op op, RKPY_PARAMETERS) {
    const rkpy_signature signature = {name, 1, 1, {"x"}};
    rkpy_call call;
    rkpy_open(&call, &signature, RKPY_ARGUMENTS);
    rk_tensor *x = rkpy_tensor(&call, 0);
    return rkpy_return(&call, RKPY_DO(&call, rk_unary, op, x));
}

static PyObject *binary(const char *name, rk_binary_op op, RKPY_PARAMETERS) {
    const rkpy_signature signature = {name, 2, 2, {"a", "b"}};
    rkpy_call call;
    rkpy_open(&call, &signature, RKPY_ARGUMENTS);
    return rkpy_return(&call, rkpy_binary(&call, op, call.args[0], call.args[1]));
}

static PyObject *reduce(const char *name, rk_reduce_op op, RKPY_PARAMETERS) {
    enum { X, AXIS, KEEPDIMS };
    const rkpy_signature signature = {name, 1, 2, {"x", "axis", "keepdims"}};
    rkpy_call call, *c = &call;
    rkpy_open(c, &signature, RKPY_ARGUMENTS);
    rk_tensor *x = rkpy_tensor(c, X);
    rk_reduce_options options = {.keepdims = rkpy_flag(c, KEEPDIMS)};
    rkpy_ints axes;
    if (rkpy_optional(c, AXIS)) {
        axes = op == RK_REDUCE_ARGMAX ? (rkpy_ints){1, {rkpy_int(c, AXIS, 0)}} : rkpy_int_list(c, AXIS);
        options.axes = axes.values;
        options.num_axes = axes.count;
    }
    return rkpy_return(c, RKPY_DO(c, rk_reduce, op, x, &options));
}

static PyObject *call_abs(RKPY_PARAMETERS) {
    return unary("abs", RK_ABS, RKPY_ARGUMENTS);
}

static PyObject *call_square(RKPY_PARAMETERS) {
    return unary("square", RK_SQUARE, RKPY_ARGUMENTS);
}

static PyObject *call_relu(RKPY_PARAMETERS) {
    return unary("relu", RK_RELU, RKPY_ARGUMENTS);
}

static PyObject *call_sqrt(RKPY_PARAMETERS) {
    return unary("sqrt", RK_SQRT, RKPY_ARGUMENTS);
}

static PyObject *call_exp(RKPY_PARAMETERS) {
    return unary("exp", RK_EXP, RKPY_ARGUMENTS);
}

static PyObject *call_log(RKPY_PARAMETERS) {
    return unary("log", RK_LOG, RKPY_ARGUMENTS);
}

static PyObject *call_tanh(RKPY_PARAMETERS) {
    return unary("tanh", RK_TANH, RKPY_ARGUMENTS);
}

static PyObject *call_sigmoid(RKPY_PARAMETERS) {
    return unary("sigmoid", RK_SIGMOID, RKPY_ARGUMENTS);
}

static PyObject *call_softplus(RKPY_PARAMETERS) {
    return unary("softplus", RK_SOFTPLUS, RKPY_ARGUMENTS);
}

static PyObject *call_maximum(RKPY_PARAMETERS) {
    return binary("maximum", RK_MAXIMUM, RKPY_ARGUMENTS);
}

static PyObject *call_minimum(RKPY_PARAMETERS) {
    return binary("minimum", RK_MINIMUM, RKPY_ARGUMENTS);
}

static PyObject *call_sum(RKPY_PARAMETERS) {
    return reduce("sum", RK_REDUCE_SUM, RKPY_ARGUMENTS);
}

static PyObject *call_mean(RKPY_PARAMETERS) {
    return reduce("mean", RK_REDUCE_MEAN, RKPY_ARGUMENTS);
}

static PyObject *call_max(RKPY_PARAMETERS) {
    return reduce("max", RK_REDUCE_MAX, RKPY_ARGUMENTS);
}

static PyObject *call_argmax(RKPY_PARAMETERS) {
    return reduce("argmax", RK_REDUCE_ARGMAX, RKPY_ARGUMENTS);
}

static PyObject *where(RKPY_PARAMETERS) {
    enum { CONDITION, A, B };
    static const rkpy_signature signature = {"where", 3, 3, {"condition", "a", "b"}};
    rkpy_call call, *c = &call;
    rkpy_open(c, &signature, RKPY_ARGUMENTS);
    const rkpy_operand mask = rkpy_operand_at(c, CONDITION),
                       branches[] = {rkpy_operand_at(c, A), rkpy_operand_at(c, B)};
    const rk_dtype common = rkpy_common_dtype(c, branches, 2);
    rk_tensor *condition = rkpy_typed(c, &mask, rkpy_dtype_beside(&mask, RK_BOOL));
    rk_tensor *a = rkpy_typed(c, &branches[0], common), *b = rkpy_typed(c, &branches[1], common);
    return rkpy_return(c, RKPY_DO(c, rk_where, condition, a, b));
}

static PyObject *clip(RKPY_PARAMETERS) {
    enum { X, LOW, HIGH };
    static const rkpy_signature signature = {"clip", 1, 3, {"x", "low", "high"}};
    rkpy_call call, *c = &call;
    rkpy_open(c, &signature, RKPY_ARGUMENTS);
    const rkpy_operand operands[] = {rkpy_operand_at(c, X), rkpy_operand_of(c, rkpy_optional(c, LOW), "low"),
                                     rkpy_operand_of(c, rkpy_optional(c, HIGH), "high")};
    const rk_dtype common = rkpy_common_dtype(c, operands, 3);
    rk_tensor *x = rkpy_typed(c, &operands[X], common);
    rk_tensor *low = rkpy_typed(c, &operands[LOW], common), *high = rkpy_typed(c, &operands[HIGH], common);
    return rkpy_return(c, RKPY_DO(c, rk_clip, x, low, high));
}

static PyObject *log_softmax(RKPY_PARAMETERS) {
    enum { X, AXIS };
    static const rkpy_signature signature = {"log_softmax", 1, 2, {"x", "axis"}};
    rkpy_call call, *c = &call;
    rkpy_open(c, &signature, RKPY_ARGUMENTS);
    rk_tensor *x = rkpy_tensor(c, X);
    const int64_t axis = rkpy_int(c, AXIS, -1);
    return rkpy_return(c, RKPY_DO(c, rk_log_softmax, x, axis));
}

#define REDUCTION "(x, axis=None, *, keepdims=False)"

PyMethodDef rkpy_dense_functions[] = {
    RKPY_PUBLIC("abs", call_abs, "(x)", "Return the absolute value of each element."),
    RKPY_PUBLIC("square", call_square, "(x)", "Return the square of each element."),
    RKPY_PUBLIC("relu", call_relu, "(x)", "Return the larger of each element and zero."),
    RKPY_PUBLIC("sqrt", call_sqrt, "(x)", "Return the square root of each element."),
    RKPY_PUBLIC("exp", call_exp, "(x)", "Return e to the power of each element."),
    RKPY_PUBLIC("log", call_log, "(x)", "Return the natural logarithm of each element."),
    RKPY_PUBLIC("tanh", call_tanh, "(x)", "Return the hyperbolic tangent of each element."),
    RKPY_PUBLIC("sigmoid", call_sigmoid, "(x)", "Return 1 / (1 + exp(-x)), without overflow."),
    RKPY_PUBLIC("softplus", call_softplus, "(x)", "Return log(1 + exp(x)), without overflow."),
    RKPY_PUBLIC("maximum", call_maximum, "(a, b)", "Return the larger of each pair of elements, or NaN."),
    RKPY_PUBLIC("minimum", call_minimum, "(a, b)", "Return the smaller of each pair of elements, or NaN."),
    RKPY_PUBLIC("sum", call_sum, REDUCTION, "Return the sum over an axis, a tuple of axes or all of them."),
    RKPY_PUBLIC("mean", call_mean, REDUCTION, "Return the mean over an axis, a tuple of axes or all of them."),
    RKPY_PUBLIC("max", call_max, REDUCTION,
                "Return the largest element, or NaN, over an axis, a tuple of axes or all of them."),
    RKPY_PUBLIC("argmax", call_argmax, REDUCTION,
                "Return the position of the first largest element along an axis, or in the flattened tensor."),
    RKPY_PUBLIC("where", where, "(condition, a, b)", "Return a where the bool condition holds, and b elsewhere."),
    RKPY_PUBLIC("clip", clip, "(x, low=None, high=None)", "Return x limited to the range from low to high."),
    RKPY_PUBLIC("log_softmax", log_softmax, "(x, axis=-1)",
                "Return x - log(sum(exp(x))) along an axis, without overflow."),
    {0},
};
