/* Dense helpers: enough to write a loss and the layers before it. Operands broadcast as in NumPy.
 *
 * Two floats or two integers give the narrowest type of their kind that holds both; uint64 with a signed type is an
 * error. An integer or a bool with a float gives that float. Where the result must be a float and no operand is one,
 * it is float32. */
#ifndef ROWKIT_DENSE_H
#define ROWKIT_DENSE_H

#include "rowkit/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum rk_unary_op {
    RK_NEGATIVE,
    RK_ABS,
    RK_SQUARE,
    RK_RELU,
    RK_SQRT,
    RK_EXP,
    RK_LOG,
    RK_TANH,
    RK_SIGMOID,
    RK_SOFTPLUS,
    RK_SIN,
    RK_COS,
    RK_INVERT, /* flips an integer's bits, or negates a bool */
} rk_unary_op;

/* Applies `op` to each element. RK_NEGATIVE also takes a row tensor. */
RK_API rk_status rk_unary(rk_unary_op op, rk_tensor *x, rk_tensor **result);

typedef enum rk_binary_op {
    RK_ADD,
    RK_SUBTRACT,
    RK_MULTIPLY,
    RK_DIVIDE,
    RK_MAXIMUM, /* this and RK_MINIMUM propagate NaN and keep the first of equal values */
    RK_MINIMUM,
    RK_EQUAL,
    RK_NOT_EQUAL,
    RK_LESS,
    RK_LESS_EQUAL,
    RK_GREATER,
    RK_GREATER_EQUAL,
    RK_BITWISE_AND, /* this and RK_BITWISE_OR take bools and integers */
    RK_BITWISE_OR,
} rk_binary_op;

/* Applies `op` to each pair of elements. Row tensors can be added to and subtracted from each other (which joins their
 * rows) and dense tensors (an rk_index_add), and multiplied or divided by a 0-d tensor. */
RK_API rk_status rk_binary(rk_binary_op op, rk_tensor *a, rk_tensor *b, rk_tensor **result);

/* Replaces `a` by the result of any op but a comparison, which must have a's shape and kind of dtype. `b` may be a row
 * tensor for RK_ADD and RK_SUBTRACT. */
RK_API rk_status rk_binary_in_place(rk_binary_op op, rk_tensor *a, rk_tensor *b);

/* Raises each element to a power. Integers stay integers and need a whole exponent that is not negative. */
RK_API rk_status rk_power(rk_tensor *x, double exponent, rk_tensor **result);

/* `a` where the bool `condition` holds, and `b` elsewhere. */
RK_API rk_status rk_where(rk_tensor *condition, rk_tensor *a, rk_tensor *b, rk_tensor **result);

/* The minimum of `high` and the maximum of `x` and `low`. Either limit may be NULL. */
RK_API rk_status rk_clip(rk_tensor *x, rk_tensor *low, rk_tensor *high, rk_tensor **result);

typedef enum rk_reduce_op {
    RK_REDUCE_SUM, /* keeps the dtype, except that bools give int64 */
    RK_REDUCE_MEAN,
    RK_REDUCE_MAX,
    RK_REDUCE_ARGMAX, /* int64 positions of the first maxima, row-major over the reduced axes */
    RK_REDUCE_MIN,
} rk_reduce_op;

typedef struct rk_reduce_options {
    const int64_t *axes; /* NULL means all of them */
    int num_axes;
    bool keepdims;
    int64_t reserved[8];
} rk_reduce_options;

/* Reduces over some axes, in an order that depends on the shape alone. */
RK_API rk_status rk_reduce(rk_reduce_op op, rk_tensor *x, const rk_reduce_options *options, rk_tensor **result);

/* x - log(sum(exp(x))) along `axis`, without overflow. */
RK_API rk_status rk_log_softmax(rk_tensor *x, int64_t axis, rk_tensor **result);

/* exp(x) / sum(exp(x)) along `axis`, without overflow. */
RK_API rk_status rk_softmax(rk_tensor *x, int64_t axis, rk_tensor **result);

/* The matrix product over the last two axes, as in NumPy: the other axes broadcast, and a vector is one row of `a` or
 * one column of `b`, whose axis the result lacks. It is rowkit's own only because no BLAS gives the same bits
 * everywhere.
 *
 * A result's products are cut into runs of 256. Each run is summed from left to right by fused multiply-adds, and the
 * runs' sums are added from left to right. Both start from +0, and are in float32 for 16-bit floats. Integers wrap. */
RK_API rk_status rk_matmul(rk_tensor *a, rk_tensor *b, rk_tensor **result);

/* The `k` largest elements along `axis`, largest first and the earlier of equals first, and their int64 positions.
 * NaN counts as larger than any number. `k` is at most the axis's length. `indices` may be NULL. */
RK_API rk_status rk_top_k(rk_tensor *x, int64_t k, int64_t axis, rk_tensor **indices, rk_tensor **values);

#ifdef __cplusplus
}
#endif
#endif
