/* The arithmetic of the element-wise ops. */
#include "cpu/map.h"
#include "cpu/vec_math.h"

#include "core/sine_math.h"

static vec through_libm(rki_map_op op, vec x, double exponent, rk_dtype type) {
    vec_f32 narrow = (vec_f32)x;
    vec_f64 wide = (vec_f64)x;
    for (int lane = 0; lane < vec_lanes(type); lane++) {
        if (type == RK_FLOAT32)
            narrow[lane] = (float)libm_function(op, narrow[lane], exponent);
        else
            wide[lane] = libm_function(op, wide[lane], exponent);
    }
    return type == RK_FLOAT32 ? (vec)narrow : (vec)wide;
}

/* The common exponents need no libm, and so give the same bits everywhere. */
RKI_INLINE vec power(vec x, double exponent, rk_dtype type) {
    const vec one = vec_constant(1, type);
    const double magnitude = fabs(exponent);
    vec result = one;
    if (rki_is_float(type) && magnitude == 0.5) {
        result = vec_sqrt(x, type);
    } else if (rki_is_float(type) && power_needs_libm(exponent)) {
        return through_libm(RKI_MAP_POWER, x, exponent, type);
    } else {
        for (uint64_t bits = (uint64_t)magnitude; bits; bits >>= 1, x = vec_multiply(x, x, type))
            if (bits & 1)
                result = vec_multiply(result, x, type);
    }
    return exponent < 0 ? vec_divide(one, result, type) : result;
}

static vec_f32 sine_or_cosine(rki_map_op op, vec_f32 x) {
    float magnitudes[VEC_BYTES / 4], rests[VEC_BYTES / 4];
    uint32_t quarters[VEC_BYTES / 4];
    vec_store(magnitudes, (vec)f32_abs(x));
    /* The compiler turns this loop into vectors of float64. */
    for (int lane = 0; lane < VEC_BYTES / 4; lane++) {
        const reduced_angle angle = reduce_small_angle(magnitudes[lane]);
        quarters[lane] = angle.quarters;
        rests[lane] = angle.rest;
    }
    if (vec_any((vec)(f32_abs(x) >= LARGE_ANGLE))) {
#pragma GCC unroll 1
        for (int lane = 0; lane < VEC_BYTES / 4; lane++) {
            if (!is_large_angle(magnitudes[lane]))
                continue;
            const reduced_angle angle = reduce_large_angle(magnitudes[lane]);
            quarters[lane] = angle.quarters;
            rests[lane] = angle.rest;
        }
    }
    return f32_sine_of_reduced(op, x, (vec_u32)vec_load(quarters), (vec_f32)vec_load(rests));
}

RKI_INLINE vec transcendental(rki_map_op op, vec x, rk_dtype type) {
    if (type == RK_FLOAT64)
        return through_libm(op, x, 0, type);
    switch (op) {
    case RKI_MAP_EXP: return (vec)f32_exp((vec_f32)x);
    case RKI_MAP_LOG: return (vec)f32_log((vec_f32)x);
    case RKI_MAP_TANH: return (vec)f32_tanh((vec_f32)x);
    case RKI_MAP_SIGMOID: return (vec)f32_sigmoid((vec_f32)x);
    case RKI_MAP_SIN:
    case RKI_MAP_COS: return (vec)sine_or_cosine(op, (vec_f32)x);
    default: return (vec)f32_softplus((vec_f32)x);
    }
}

RKI_INLINE vec apply(rki_map_op op, const vec *in, double exponent, rk_dtype type) {
    const vec a = in[0], b = in[1], one = vec_constant(1, type), sign = vec_constant(-0.0, type);
    switch (op) {
    case RKI_MAP_NEGATIVE: return rki_is_float(type) ? a ^ sign : vec_subtract(VEC_ZERO, a, type);
    case RKI_MAP_ABS:
        return rki_is_float(type) ? a & ~sign
                                  : vec_select(vec_less(a, VEC_ZERO, type), vec_subtract(VEC_ZERO, a, type), a);
    case RKI_MAP_SQUARE: return vec_multiply(a, a, type);
    case RKI_MAP_RELU: return vec_maximum(a, VEC_ZERO, type);
    case RKI_MAP_SQRT: return vec_sqrt(a, type);
    case RKI_MAP_POWER: return power(a, exponent, type);
    case RKI_MAP_ADD: return vec_add(a, b, type);
    case RKI_MAP_SUBTRACT: return vec_subtract(a, b, type);
    case RKI_MAP_MULTIPLY: return vec_multiply(a, b, type);
    case RKI_MAP_DIVIDE: return vec_divide(a, b, type);
    case RKI_MAP_MAXIMUM: return vec_maximum(a, b, type);
    case RKI_MAP_MINIMUM: return vec_minimum(a, b, type);
    case RKI_MAP_EQUAL: return one & vec_equal(a, b, type);
    case RKI_MAP_NOT_EQUAL: return one & ~vec_equal(a, b, type);
    case RKI_MAP_LESS: return one & vec_less(a, b, type);
    case RKI_MAP_LESS_EQUAL: return one & (vec_less(a, b, type) | vec_equal(a, b, type));
    case RKI_MAP_GREATER: return one & vec_less(b, a, type);
    case RKI_MAP_GREATER_EQUAL: return one & (vec_less(b, a, type) | vec_equal(a, b, type));
    case RKI_MAP_INVERT: return ~a;
    case RKI_MAP_AND: return a & b;
    case RKI_MAP_OR: return a | b;
    case RKI_MAP_WHERE: return vec_select(vec_equal(a, VEC_ZERO, type), in[2], b);
    default: return transcendental(op, a, type);
    }
}

typedef struct tile {
    const map_rows *operands;
    int64_t rows, columns;
    double exponent;
} tile;

RKI_INLINE void map_rows_of(tile t, rki_map_op op, rk_dtype type) {
    const int num_inputs = op == RKI_MAP_WHERE ? 3 : op >= RKI_MAP_ADD ? 2 : 1;
    const int64_t bytes = t.columns * rki_itemsize(type);
    for (int64_t row = 0; row < t.rows; row++) {
        char *out = t.operands[0].data + row * t.operands[0].row_stride;
        const char *inputs[3];
        vec in[3] = {0};
#pragma GCC unroll 3
        for (int i = 0; i < num_inputs; i++) {
            const map_rows *operand = &t.operands[i + 1];
            in[i] = vec_splat(operand->data + row * operand->row_stride, rki_itemsize(type));
            inputs[i] = operand->repeats ? NULL : operand->data + row * operand->row_stride;
        }
        for (int64_t at = 0; at < bytes; at += VEC_BYTES) {
            const bool whole = __builtin_expect(bytes - at >= VEC_BYTES, 1);
#pragma GCC unroll 3
            for (int i = 0; i < num_inputs; i++)
                if (inputs[i])
                    in[i] = whole ? vec_load(inputs[i] + at) : vec_load_part(inputs[i] + at, bytes - at);
            const vec result = apply(op, in, t.exponent, type);
            if (whole)
                vec_store(out + at, result);
            else
                vec_store_part(out + at, result, bytes - at);
        }
    }
}

RKI_INLINE void map_floats(tile t, rki_map_op op, rk_dtype type) {
    switch (op) {
    case RKI_MAP_SQRT: map_rows_of(t, RKI_MAP_SQRT, type); break;
    case RKI_MAP_EXP: map_rows_of(t, RKI_MAP_EXP, type); break;
    case RKI_MAP_LOG: map_rows_of(t, RKI_MAP_LOG, type); break;
    case RKI_MAP_TANH: map_rows_of(t, RKI_MAP_TANH, type); break;
    case RKI_MAP_SIGMOID: map_rows_of(t, RKI_MAP_SIGMOID, type); break;
    case RKI_MAP_SOFTPLUS: map_rows_of(t, RKI_MAP_SOFTPLUS, type); break;
    case RKI_MAP_SIN: map_rows_of(t, RKI_MAP_SIN, type); break;
    case RKI_MAP_COS: map_rows_of(t, RKI_MAP_COS, type); break;
    default: map_rows_of(t, RKI_MAP_DIVIDE, type); break;
    }
}

/* One copy serves both signed and unsigned integers. */
static __attribute__((noinline)) void map_bits(tile t, rki_map_op op) {
    switch (op) {
    case RKI_MAP_INVERT: map_rows_of(t, RKI_MAP_INVERT, RK_UINT64); break;
    case RKI_MAP_AND: map_rows_of(t, RKI_MAP_AND, RK_UINT64); break;
    default: map_rows_of(t, RKI_MAP_OR, RK_UINT64); break;
    }
}

RKI_INLINE void map_typed(tile t, rki_map_op op, rk_dtype type) {
    switch (op) {
    case RKI_MAP_NEGATIVE: map_rows_of(t, RKI_MAP_NEGATIVE, type); break;
    case RKI_MAP_ABS: map_rows_of(t, RKI_MAP_ABS, type); break;
    case RKI_MAP_SQUARE: map_rows_of(t, RKI_MAP_SQUARE, type); break;
    case RKI_MAP_RELU: map_rows_of(t, RKI_MAP_RELU, type); break;
    case RKI_MAP_POWER: map_rows_of(t, RKI_MAP_POWER, type); break;
    case RKI_MAP_ADD: map_rows_of(t, RKI_MAP_ADD, type); break;
    case RKI_MAP_SUBTRACT: map_rows_of(t, RKI_MAP_SUBTRACT, type); break;
    case RKI_MAP_MULTIPLY: map_rows_of(t, RKI_MAP_MULTIPLY, type); break;
    case RKI_MAP_MAXIMUM: map_rows_of(t, RKI_MAP_MAXIMUM, type); break;
    case RKI_MAP_MINIMUM: map_rows_of(t, RKI_MAP_MINIMUM, type); break;
    case RKI_MAP_EQUAL: map_rows_of(t, RKI_MAP_EQUAL, type); break;
    case RKI_MAP_NOT_EQUAL: map_rows_of(t, RKI_MAP_NOT_EQUAL, type); break;
    case RKI_MAP_LESS: map_rows_of(t, RKI_MAP_LESS, type); break;
    case RKI_MAP_LESS_EQUAL: map_rows_of(t, RKI_MAP_LESS_EQUAL, type); break;
    case RKI_MAP_GREATER: map_rows_of(t, RKI_MAP_GREATER, type); break;
    case RKI_MAP_GREATER_EQUAL: map_rows_of(t, RKI_MAP_GREATER_EQUAL, type); break;
    case RKI_MAP_WHERE: map_rows_of(t, RKI_MAP_WHERE, type); break;
    default:
        if (rki_is_float(type))
            map_floats(t, op, type);
        else
            map_bits(t, op);
    }
}

void ISA(map_tile)(rki_map_op op, rk_dtype compute, double exponent, const map_rows *operands, int64_t rows,
                   int64_t columns) {
    const tile t = {operands, rows, columns, exponent};
    switch (compute) {
    case RK_FLOAT32: map_typed(t, op, RK_FLOAT32); break;
    case RK_FLOAT64: map_typed(t, op, RK_FLOAT64); break;
    case RK_INT64: map_typed(t, op, RK_INT64); break;
    default: map_typed(t, op, RK_UINT64); break;
    }
}
