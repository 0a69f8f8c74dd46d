/* The dense helpers that compute. */
#include "function.h"
#include "operands.h"
#include "operators.h"
#include "options.h"

static PyObject *reduce(rkpy_call *call, rk_reduce_op op) {
    rk_tensor *x = rkpy_tensor(call, "x");
    rk_reduce_options options = {.keepdims = rkpy_flag(call, "keepdims")};
    rkpy_ints axes;
    if (rkpy_optional(call, "axis")) {
        axes = op == RK_REDUCE_ARGMAX ? (rkpy_ints){.count = 1, .values = {rkpy_int(call, "axis", 0)}}
                                      : rkpy_int_list(call, "axis");
        options.axes = axes.values;
        options.num_axes = axes.count;
    }
    return rkpy_result(call, RKPY_DO(call, rk_reduce, op, x, &options));
}

#define UNARY(name, op, doc)                                                                                           \
    RKPY_PUBLIC(name, "(x) -> Tensor", doc) {                                                                          \
        rk_tensor *x = rkpy_tensor(call, "x");                                                                         \
        return rkpy_result(call, RKPY_DO(call, rk_unary, op, x));                                                      \
    }
#define BINARY(name, op, doc)                                                                                          \
    RKPY_PUBLIC(name, "(a, b) -> Tensor", doc) {                                                                       \
        return rkpy_result(call, rkpy_binary(call, op, rkpy_arg(call, "a"), rkpy_arg(call, "b")));                     \
    }
#define REDUCTION(name, op, axis_type, doc)                                                                            \
    RKPY_PUBLIC(name, "(x, axis: " #axis_type " | None = None, *, keepdims: bool = False) -> Tensor", doc) {           \
        return reduce(call, op);                                                                                       \
    }

UNARY(abs, RK_ABS, "Return the absolute value of each element.")
UNARY(square, RK_SQUARE, "Return the square of each element.")
UNARY(relu, RK_RELU, "Return the larger of each element and zero.")
UNARY(sqrt, RK_SQRT, "Return the square root of each element.")
UNARY(exp, RK_EXP, "Return e to the power of each element.")
UNARY(log, RK_LOG, "Return the natural logarithm of each element.")
UNARY(tanh, RK_TANH, "Return the hyperbolic tangent of each element.")
UNARY(sigmoid, RK_SIGMOID, "Return 1 / (1 + exp(-x)), without overflow.")
UNARY(softplus, RK_SOFTPLUS, "Return log(1 + exp(x)), without overflow.")
UNARY(sin, RK_SIN, "Return the sine of each element, which is in radians.")
UNARY(cos, RK_COS, "Return the cosine of each element, which is in radians.")
BINARY(maximum, RK_MAXIMUM, "Return the larger of each pair of elements, or NaN.")
BINARY(minimum, RK_MINIMUM, "Return the smaller of each pair of elements, or NaN.")
REDUCTION(sum, RK_REDUCE_SUM, Ints, "Return the sum over an axis, a tuple of axes or all of them.")
REDUCTION(mean, RK_REDUCE_MEAN, Ints, "Return the mean over an axis, a tuple of axes or all of them.")
REDUCTION(max, RK_REDUCE_MAX, Ints, "Return the largest element, or NaN, over an axis, a tuple of axes or all of them.")
REDUCTION(min, RK_REDUCE_MIN, Ints,
          "Return the smallest element, or NaN, over an axis, a tuple of axes or all of them.")
REDUCTION(argmax, RK_REDUCE_ARGMAX, Int,
          "Return the position of the first largest element along an axis, or in the flattened tensor.")

RKPY_PUBLIC(where, "(condition, a, b) -> Tensor", "Return a where the bool condition holds, and b elsewhere.") {
    const rkpy_operand mask = rkpy_operand_named(call, "condition");
    const rkpy_operand branches[] = {rkpy_operand_named(call, "a"), rkpy_operand_named(call, "b")};
    const rk_dtype common = rkpy_common_dtype(call, branches, 2);
    rk_tensor *condition = rkpy_typed(call, &mask, rkpy_dtype_beside(&mask, RK_BOOL));
    rk_tensor *a = rkpy_typed(call, &branches[0], common), *b = rkpy_typed(call, &branches[1], common);
    return rkpy_result(call, RKPY_DO(call, rk_where, condition, a, b));
}

RKPY_PUBLIC(clip, "(x, low=None, high=None) -> Tensor", "Return x limited to the range from low to high.") {
    const rkpy_operand operands[] = {rkpy_operand_named(call, "x"),
                                     rkpy_to_operand(call, rkpy_optional(call, "low"), "low"),
                                     rkpy_to_operand(call, rkpy_optional(call, "high"), "high")};
    const rk_dtype common = rkpy_common_dtype(call, operands, 3);
    rk_tensor *x = rkpy_typed(call, &operands[0], common);
    rk_tensor *low = rkpy_typed(call, &operands[1], common), *high = rkpy_typed(call, &operands[2], common);
    return rkpy_result(call, RKPY_DO(call, rk_clip, x, low, high));
}

RKPY_PUBLIC(log_softmax, "(x, axis: Int = -1) -> Tensor",
            "Return x - log(sum(exp(x))) along an axis, without overflow.") {
    rk_tensor *x = rkpy_tensor(call, "x");
    const int64_t axis = rkpy_int(call, "axis", -1);
    return rkpy_result(call, RKPY_DO(call, rk_log_softmax, x, axis));
}

RKPY_PUBLIC(softmax, "(x, axis: Int = -1) -> Tensor", "Return exp(x) / sum(exp(x)) along an axis, without overflow.") {
    rk_tensor *x = rkpy_tensor(call, "x");
    const int64_t axis = rkpy_int(call, "axis", -1);
    return rkpy_result(call, RKPY_DO(call, rk_softmax, x, axis));
}

RKPY_PUBLIC(matmul, "(a, b) -> Tensor",
            "Return the matrix product ``a @ b``, with NumPy's rules for vectors and batches.\n\n"
            ">>> rk.matmul([[1, 2], [3, 4]], [10, 1]).tolist()\n"
            "[12, 34]") {
    return rkpy_result(call, rkpy_product(call, rkpy_arg(call, "a"), rkpy_arg(call, "b")));
}

RKPY_PUBLIC(top_k, "(x, k: Int, axis: Int = -1) -> tuple[Tensor, Tensor]",
            "Return the k largest elements along an axis, and their positions.\n\n"
            "The largest comes first, and so does the earlier of equals. NaN counts as larger than any number.\n\n"
            ">>> [part.tolist() for part in rk.top_k([3, 9, 1, 9], 3)]\n"
            "[[9, 9, 3], [1, 3, 0]]") {
    rk_tensor *x = rkpy_tensor(call, "x"), *results[2] = {0};
    const int64_t k = rkpy_int(call, "k", 0), axis = rkpy_int(call, "axis", -1);
    RKPY_STEP(call, rk_top_k(x, k, axis, &results[1], &results[0]));
    return rkpy_tuple(call, results, 2);
}
