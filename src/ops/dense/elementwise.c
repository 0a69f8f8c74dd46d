#include "ops/dense/elementwise.h"

#include "dispatch/apply.h"
#include "dispatch/operands.h"
#include "ops/dense/broadcast.h"
#include "ops/dense/views.h"

#include <math.h>

typedef struct map_attrs {
    rki_map_op op;
    rk_dtype dtype; /* of the result, where that is not the operands' common type */
    double exponent;
} map_attrs;

static bool compares(rki_map_op op) {
    return op >= RKI_MAP_EQUAL && op <= RKI_MAP_GREATER_EQUAL;
}

static bool gives_floats(rki_map_op op) {
    return op == RKI_MAP_DIVIDE || (op >= RKI_MAP_SQRT && op <= RKI_MAP_COS);
}

static bool works_on_bits(rki_map_op op) {
    return op == RKI_MAP_INVERT || op == RKI_MAP_AND || op == RKI_MAP_OR;
}

/* Finds the type that the operands are promoted to. The condition of `where` takes no part. */
static rk_status common_type(const rki_call *call, rk_dtype *dtype) {
    const map_attrs *attrs = call->attrs;
    const int last = call->num_inputs - 1;
    RKI_TRY(
        rki_promote(call->op->name, call->inputs[last > 0 ? last - 1 : 0]->dtype, call->inputs[last]->dtype, dtype));
    if (gives_floats(attrs->op))
        *dtype = rki_float_or_default(*dtype);
    return RK_OK;
}

static rk_status check_operands(const rki_call *call, rk_dtype dtype) {
    const map_attrs *attrs = call->attrs;
    const double exponent = attrs->exponent;
    if (dtype == RK_BOOL && (attrs->op == RKI_MAP_NEGATIVE || attrs->op == RKI_MAP_SUBTRACT))
        return RKI_FAIL(RK_ERROR_TYPE, "%s: is not defined for bool; convert with astype", call->op->name);
    if (works_on_bits(attrs->op) && rki_is_float(dtype))
        return RKI_FAIL(RK_ERROR_TYPE, "%s: takes bools and integers, not %s", call->op->name, rk_dtype_name(dtype));
    if (attrs->op == RKI_MAP_WHERE && call->inputs[0]->dtype != RK_BOOL)
        return RKI_FAIL(RK_ERROR_TYPE, "where: the condition must be bool, not %s",
                        rk_dtype_name(call->inputs[0]->dtype));
    if (attrs->op == RKI_MAP_POWER && !rki_is_float(dtype) &&
        !(exponent >= 0 && exponent < 0x1p53 && exponent == floor(exponent)))
        return RKI_FAIL(RK_ERROR_VALUE, "power: %s cannot be raised to %g; convert it to a float with astype",
                        rk_dtype_name(dtype), exponent);
    return RK_OK;
}

static bool are_of_one_kind(rk_dtype a, rk_dtype b) {
    return rki_is_float(a) == rki_is_float(b) && rki_is_integer(a) == rki_is_integer(b);
}

static rk_status check(const rki_call *call, rki_spec *spec) {
    const map_attrs *attrs = call->attrs;
    rk_dtype dtype;
    RKI_TRY(common_type(call, &dtype));
    RKI_TRY(check_operands(call, dtype));
    for (int i = 1; i < call->num_inputs; i++)
        RKI_TRY(rki_broadcast(call->op->name, call->inputs[i], spec));
    if (call->out && !are_of_one_kind(dtype, spec->dtype))
        return RKI_FAIL(RK_ERROR_TYPE, "%s: cannot store a %s result in place in %s", call->op->name,
                        rk_dtype_name(dtype), rk_dtype_name(spec->dtype));
    if (!call->out)
        spec->dtype = compares(attrs->op) ? RK_BOOL : attrs->dtype ? attrs->dtype : dtype;
    return RK_OK;
}

static rk_status run(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    const map_attrs *attrs = call->attrs;
    rk_dtype dtype;
    RKI_TRY(common_type(call, &dtype));
    /* Kernels compute on bools as integers, and both 0 and 1 are true once their bits are flipped. */
    if (attrs->op == RKI_MAP_INVERT && dtype == RK_BOOL) {
        rk_tensor *operands[] = {call->inputs[0], RKI_DO(scope, rk_scalar_int, 0, RK_INT64)};
        RKI_STEP(scope, rki_map_into(results[0], RKI_MAP_EQUAL, RK_INT64, 0, operands, 2));
        return scope->status;
    }
    return rki_map_into(results[0], attrs->op, rki_compute_type(dtype), attrs->exponent, call->inputs,
                        call->num_inputs);
}

static rki_linking link(const rki_call *call, const rk_tensor *result) {
    const map_attrs *attrs = call->attrs;
    rk_dtype dtype;
    if (attrs->op == RKI_MAP_COPY || common_type(call, &dtype) != RK_OK || !rki_is_float(dtype))
        return (rki_linking){0};
    const rk_dtype compute = rki_compute_type(dtype);
    const bool can_link = compares(attrs->op) || result->dtype == compute;
    return (rki_linking){.compute = can_link ? compute : 0, .op = attrs->op, .exponent = attrs->exponent};
}

/* ---- Gradients ---- */

static rk_tensor *one_minus(rki_scope *s, rk_tensor *x) {
    return rki_minus(s, rki_number(s, 1, x), x);
}

static rk_tensor *power_gradient(rki_scope *s, rk_tensor *dout, rk_tensor *x, double exponent) {
    if (exponent == 0)
        return rki_zeros_like(s, dout, dout->dtype);
    return rki_times(s, dout, rki_times(s, rki_number(s, exponent, dout), RKI_DO(s, rk_power, x, exponent - 1)));
}

static bool is_derived_from_result(rki_map_op op) {
    return op == RKI_MAP_SQRT || op == RKI_MAP_EXP || op == RKI_MAP_TANH || op == RKI_MAP_SIGMOID;
}

static bool saves(const rki_call *call, int input, int saved) {
    const rki_map_op op = ((const map_attrs *)call->attrs)->op;
    switch (op) {
    case RKI_MAP_COPY:
    case RKI_MAP_NEGATIVE:
    case RKI_MAP_ADD:
    case RKI_MAP_SUBTRACT:
    case RKI_MAP_WHERE: return false;
    case RKI_MAP_MULTIPLY: return saved == 1 - input;
    case RKI_MAP_DIVIDE: return saved == 1 || (input == 1 && saved == RKI_RESULT(0));
    default: return (saved == RKI_RESULT(0)) == is_derived_from_result(op);
    }
}

static rk_tensor *unary_gradient(rki_scope *s, const rki_backward *backward, int input) {
    const map_attrs *attrs = backward->call.attrs;
    const rki_map_op op = attrs->op;
    rk_tensor *dout = backward->dout;
    if (op == RKI_MAP_COPY || op == RKI_MAP_NEGATIVE)
        return op == RKI_MAP_COPY ? dout : rki_unary(s, RK_NEGATIVE, dout);
    rk_tensor *v = rki_saved(s, backward, is_derived_from_result(op) ? RKI_RESULT(0) : input);
    switch (op) {
    case RKI_MAP_ABS: {
        rk_tensor *positive = rki_only_where(s, rki_against_zero(s, RK_GREATER, v), dout);
        return rki_minus(s, positive, rki_only_where(s, rki_against_zero(s, RK_LESS, v), dout));
    }
    case RKI_MAP_SQUARE: return rki_times(s, dout, rki_binary(s, RK_ADD, v, v));
    case RKI_MAP_RELU: return rki_only_where(s, rki_against_zero(s, RK_GREATER, v), dout);
    case RKI_MAP_SQRT: return rki_binary(s, RK_DIVIDE, dout, rki_binary(s, RK_ADD, v, v));
    case RKI_MAP_EXP: return rki_times(s, dout, v);
    case RKI_MAP_LOG: return rki_binary(s, RK_DIVIDE, dout, v);
    case RKI_MAP_TANH: return rki_times(s, dout, one_minus(s, rki_unary(s, RK_SQUARE, v)));
    case RKI_MAP_SIGMOID: return rki_times(s, dout, rki_times(s, v, one_minus(s, v)));
    case RKI_MAP_SOFTPLUS: return rki_times(s, dout, rki_unary(s, RK_SIGMOID, v));
    case RKI_MAP_SIN: return rki_times(s, dout, rki_unary(s, RK_COS, v));
    case RKI_MAP_COS: return rki_times(s, dout, rki_unary(s, RK_NEGATIVE, rki_unary(s, RK_SIN, v)));
    default: return power_gradient(s, dout, v, attrs->exponent);
    }
}

/* True where a maximum or a minimum chose its first operand, which wins ties and wins if it is NaN. */
static rk_tensor *first_wins(rki_scope *s, const rki_backward *backward, rk_binary_op comparison) {
    rk_tensor *a = rki_saved(s, backward, 0), *b = rki_saved(s, backward, 1);
    rk_tensor *is_nan = rki_binary(s, RK_NOT_EQUAL, a, a);
    return rki_binary(s, RK_MAXIMUM, rki_binary(s, comparison, a, b), is_nan);
}

/* The gradient for an operand, before it is summed over the axes along which that operand was broadcast. */
static rk_tensor *unsummed_gradient(rki_scope *s, const rki_backward *backward, int input) {
    const rki_map_op op = ((const map_attrs *)backward->call.attrs)->op;
    rk_tensor *dout = backward->dout;
    switch (op) {
    case RKI_MAP_ADD: return dout;
    case RKI_MAP_SUBTRACT: return input == 0 ? dout : rki_unary(s, RK_NEGATIVE, dout);
    case RKI_MAP_MULTIPLY: return rki_times(s, dout, rki_saved(s, backward, 1 - input));
    case RKI_MAP_DIVIDE: {
        /* In 16 bits, the quotient alone may overflow or vanish where the divisor's gradient does not. */
        rk_tensor *dividend = input == 0 ? dout : rki_as(s, dout, rki_accumulator(dout->dtype));
        rk_tensor *da = rki_binary(s, RK_DIVIDE, dividend, rki_saved(s, backward, 1));
        return input == 0 ? da : rki_unary(s, RK_NEGATIVE, rki_times(s, da, rki_saved(s, backward, RKI_RESULT(0))));
    }
    case RKI_MAP_WHERE: return (input == 1 ? rki_only_where : rki_except_where)(s, rki_saved(s, backward, 0), dout);
    default: {
        rk_tensor *first = first_wins(s, backward, op == RKI_MAP_MAXIMUM ? RK_GREATER_EQUAL : RK_LESS_EQUAL);
        return (input == 0 ? rki_only_where : rki_except_where)(s, first, dout);
    }
    }
}

static rk_tensor *binary_gradient(rki_scope *s, const rki_backward *backward, int input) {
    return rki_sum_like(s, unsummed_gradient(s, backward, input), backward->call.inputs[input]);
}

/* ---- The descriptors ---- */

#define MAP_OP(op_name, op_fusion, rule, ...)                                                                          \
    {.name = (op_name),                                                                                                \
     .attrs_bytes = sizeof(map_attrs),                                                                                 \
     .flags = RKI_IN_PLACE | RKI_HOST_SCALARS,                                                                         \
     .role = RKI_COMPUTES,                                                                                             \
     .fusion = (op_fusion),                                                                                            \
     .inputs = {__VA_ARGS__},                                                                                          \
     .check = check,                                                                                                   \
     .run = run,                                                                                                       \
     .gradient = (rule),                                                                                               \
     .saves = saves,                                                                                                   \
     .link = link}
#define UNARY(name) MAP_OP(name, RKI_NO_FUSION, unary_gradient, RKI_DIFFERENTIABLE)
#define BINARY(name) MAP_OP(name, RKI_NO_FUSION, binary_gradient, RKI_DIFFERENTIABLE, RKI_DIFFERENTIABLE)
#define NO_GRADIENT(name) MAP_OP(name, RKI_NO_FUSION, NULL, 0)

static const rki_op ops[] = {
    [RKI_MAP_COPY] = MAP_OP("astype", RKI_CONVERTS, unary_gradient, RKI_DIFFERENTIABLE),
    [RKI_MAP_NEGATIVE] = UNARY("negative"),
    [RKI_MAP_ABS] = UNARY("abs"),
    [RKI_MAP_SQUARE] = UNARY("square"),
    [RKI_MAP_RELU] = UNARY("relu"),
    [RKI_MAP_SQRT] = UNARY("sqrt"),
    [RKI_MAP_EXP] = UNARY("exp"),
    [RKI_MAP_LOG] = UNARY("log"),
    [RKI_MAP_TANH] = UNARY("tanh"),
    [RKI_MAP_SIGMOID] = UNARY("sigmoid"),
    [RKI_MAP_SOFTPLUS] = UNARY("softplus"),
    [RKI_MAP_SIN] = UNARY("sin"),
    [RKI_MAP_COS] = UNARY("cos"),
    [RKI_MAP_INVERT] = NO_GRADIENT("invert"),
    [RKI_MAP_POWER] = UNARY("power"),
    [RKI_MAP_ADD] = MAP_OP("add", RKI_ADDS, binary_gradient, RKI_DIFFERENTIABLE, RKI_DIFFERENTIABLE),
    [RKI_MAP_SUBTRACT] = BINARY("subtract"),
    [RKI_MAP_MULTIPLY] = MAP_OP("multiply", RKI_MULTIPLIES, binary_gradient, RKI_DIFFERENTIABLE, RKI_DIFFERENTIABLE),
    [RKI_MAP_DIVIDE] = BINARY("divide"),
    [RKI_MAP_MAXIMUM] = BINARY("maximum"),
    [RKI_MAP_MINIMUM] = BINARY("minimum"),
    [RKI_MAP_EQUAL] = NO_GRADIENT("equal"),
    [RKI_MAP_NOT_EQUAL] = NO_GRADIENT("not_equal"),
    [RKI_MAP_LESS] = NO_GRADIENT("less"),
    [RKI_MAP_LESS_EQUAL] = NO_GRADIENT("less_equal"),
    [RKI_MAP_GREATER] = NO_GRADIENT("greater"),
    [RKI_MAP_GREATER_EQUAL] = NO_GRADIENT("greater_equal"),
    [RKI_MAP_AND] = NO_GRADIENT("bitwise_and"),
    [RKI_MAP_OR] = NO_GRADIENT("bitwise_or"),
    [RKI_MAP_WHERE] = MAP_OP("where", RKI_NO_FUSION, binary_gradient, 0, RKI_DIFFERENTIABLE, RKI_DIFFERENTIABLE),
};

_Static_assert(RKI_MAP_NEGATIVE + RK_INVERT == RKI_MAP_INVERT, "rk_unary_op follows rki_map_op");
_Static_assert(RKI_MAP_ADD + RK_BITWISE_OR == RKI_MAP_OR, "rk_binary_op follows rki_map_op");

/* Applies astype or negative. These two also accept a row tensor, and then map its values. */
static rk_status apply_to_values(const map_attrs *attrs, rk_tensor *x, rk_tensor **result) {
    if (!x || !rki_is_rows(x))
        return rki_apply(RKI_CALL(&ops[attrs->op], attrs, x), result);
    rki_scope scope;
    rki_scope_open(&scope);
    rk_tensor *values = RKI_EMIT(&scope, &ops[attrs->op], attrs, x->parts[RKI_VALUES]);
    return rki_scope_return(&scope, rki_with_values(&scope, x, values), result);
}

rk_status rk_astype(rk_tensor *x, rk_dtype dtype, rk_tensor **result) {
    return apply_to_values(&(map_attrs){.op = RKI_MAP_COPY, .dtype = dtype}, x, result);
}

rk_status rk_unary(rk_unary_op op, rk_tensor *x, rk_tensor **result) {
    if ((unsigned)op > RK_INVERT)
        return RKI_FAIL(RK_ERROR_VALUE, "unary: %d is not an op", (int)op);
    const map_attrs attrs = {.op = RKI_MAP_NEGATIVE + (int)op};
    return op == RK_NEGATIVE ? apply_to_values(&attrs, x, result)
                             : rki_apply(RKI_CALL(&ops[attrs.op], &attrs, x), result);
}

rk_status rki_dense_binary(rk_binary_op op, rk_tensor *a, rk_tensor *b, rk_dtype dtype, rk_tensor *out,
                           rk_tensor **result) {
    const map_attrs attrs = {.op = RKI_MAP_ADD + (int)op, .dtype = dtype};
    return rki_apply(RKI_CALL_INTO(out, &ops[attrs.op], &attrs, a, b), result);
}

rk_status rk_power(rk_tensor *x, double exponent, rk_tensor **result) {
    const map_attrs attrs = {.op = RKI_MAP_POWER, .exponent = exponent};
    return rki_apply(RKI_CALL(&ops[attrs.op], &attrs, x), result);
}

rk_status rk_where(rk_tensor *condition, rk_tensor *a, rk_tensor *b, rk_tensor **result) {
    const map_attrs attrs = {.op = RKI_MAP_WHERE};
    return rki_apply(RKI_CALL(&ops[attrs.op], &attrs, condition, a, b), result);
}

rk_status rk_clip(rk_tensor *x, rk_tensor *low, rk_tensor *high, rk_tensor **result) {
    RKI_TRY(rki_require_dense("clip", x));
    if (!low && !high)
        return rk_astype(x, x->dtype, result);
    rki_scope scope;
    rki_scope_open(&scope);
    x = low ? rki_binary(&scope, RK_MAXIMUM, x, low) : x;
    return rki_scope_return(&scope, high ? rki_binary(&scope, RK_MINIMUM, x, high) : x, result);
}
