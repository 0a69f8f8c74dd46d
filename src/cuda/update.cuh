/* The optimizers' formulas, on scalars. */
#pragma once

#include "cuda/lane_math.cuh"

namespace rowkit {

template <class vec> struct Formulas {
    RKI_INLINE vec vec_constant(double value, rk_dtype /*type*/) { return (vec)value; }
    RKI_INLINE vec vec_add(vec a, vec b, rk_dtype /*type*/) { return a + b; }
    RKI_INLINE vec vec_subtract(vec a, vec b, rk_dtype /*type*/) { return a - b; }
    RKI_INLINE vec vec_multiply(vec a, vec b, rk_dtype /*type*/) { return a * b; }
    RKI_INLINE vec vec_divide(vec a, vec b, rk_dtype /*type*/) { return a / b; }
    RKI_INLINE vec vec_sqrt(vec x, rk_dtype /*type*/) { return root(x); }
    RKI_INLINE vec vec_maximum(vec a, vec b, rk_dtype /*type*/) { return maximum(a, b); }
    RKI_INLINE bool vec_less(vec a, vec b, rk_dtype /*type*/) { return a < b; }
    RKI_INLINE vec vec_select(bool mask, vec if_set, vec otherwise) { return mask ? if_set : otherwise; }

    RKI_INLINE vec vec_power(vec x, double exponent, rk_dtype type) {
        return type == RK_FLOAT32 ? f32_power((float)x, exponent) : (vec)f64_power(x, exponent);
    }

#include "core/update_math.h"
};

/* Reads `Count` elements of a row. More than one must be stored as Numbers, and be aligned as a whole. */
template <class Number, int Count>
DEVICE_INLINE Pack<Number, Count> read_pack(const rki_slab &slab, int64_t row, int64_t column) {
    if (!slab.data)
        return {};
    if constexpr (Count == 1)
        return {load_number<Number>(row_in(slab, 0, row), column, slab.dtype)};
    else
        return load<Pack<Number, Count>>(row_in(slab, 0, row) + column * (int64_t)sizeof(Number));
}

template <class Number, int Count>
DEVICE_INLINE void write_pack(const rki_slab &slab, int64_t row, int64_t column, Pack<Number, Count> pack) {
    if constexpr (Count == 1)
        store_number(row_in(slab, 0, row), column, slab.dtype, pack.items[0]);
    else
        store(row_in(slab, 0, row) + column * (int64_t)sizeof(Number), pack);
}

/* With a Count above 1, the parameter is of Numbers and the rule is not row-wise. */
template <class Number, int Count>
DEVICE_INLINE void update_pack(const rki_update &update, const rki_slab &param, int64_t row, int64_t column,
                               const Number (&grads)[Count]) {
    auto weights = read_pack<Number, Count>(param, row, column);
    Pack<Number, Count> states[RKI_MAX_STATES];
#pragma unroll
    for (int state = 0; state < RKI_MAX_STATES; state++)
        states[state] = read_pack<Number, Count>(update.states[state], row, update.is_rowwise ? 0 : column);
#pragma unroll
    for (int i = 0; i < Count; i++) {
        typename Formulas<Number>::update_lanes own = {weights.items[i]};
#pragma unroll
        for (int state = 0; state < RKI_MAX_STATES; state++)
            own.states[state] = states[state].items[i];
        Formulas<Number>::apply_rule(&update, update.rule, &own, grads[i], dtype_of<Number>);
        weights.items[i] = own.weight;
#pragma unroll
        for (int state = 0; state < RKI_MAX_STATES; state++)
            states[state].items[i] = own.states[state];
    }
    if constexpr (Count == 1 && std::is_same_v<Number, float>) {
        if (rki_is_half(param.dtype) && update.rounds_randomly) {
            const int64_t index = (update.original_rows ? update.original_rows[row] : row) * param.width + column;
            weights.items[0] = f32_round_randomly(weights.items[0], param.dtype, update.key, (uint32_t)index);
        }
    }
    write_pack(param, row, column, weights);
#pragma unroll
    for (int state = 0; state < RKI_MAX_STATES; state++)
        if (update.states[state].data && !update.is_rowwise)
            write_pack(update.states[state], row, column, states[state]);
}

} // namespace rowkit
