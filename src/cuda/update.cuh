/* The optimizers' formulas, on scalars. */
#pragma once

#include "cuda/lane_math.cuh"
#include "cuda/packs.cuh"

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

    /* It is long and rarely needed, so a kernel has one copy of it. */
    static __host__ __device__ __attribute__((noinline)) vec vec_power(vec x, double exponent, rk_dtype type) {
        return type == RK_FLOAT32 ? f32_power((float)x, exponent) : (vec)f64_power(x, exponent);
    }

#include "core/update_math.h"
};

/* The columns that a thread updates together, where the alignment allows: 16 bytes of their gradient. */
template <class Number> constexpr int UPDATED_COLUMNS = PACK_BYTES / sizeof(Number);

template <class Number> bool updates_in_packs(const rki_update &update, const rki_slab &param) {
    bool fits = fits_packs<Number>(param, UPDATED_COLUMNS<Number>);
    for (const rki_slab &state : update.states)
        fits &= update.is_rowwise || fits_packs<Number>(state, UPDATED_COLUMNS<Number>);
    return fits;
}

/* A row-wise rule's state is the same for all the columns. */
template <class Number, int Count>
DEVICE_INLINE Pack<Number, Count> read_state(const rki_update &update, int index, int64_t row, int64_t column) {
    const rki_slab &state = update.states[index];
    if (!state.data)
        return {};
    if (!update.is_rowwise)
        return load_numbers<Number, Count>(row_in(state, 0, row), column, state.dtype);
    Pack<Number, Count> copies;
#pragma unroll
    for (int i = 0; i < Count; i++)
        copies.items[i] = load<Number>(row_in(state, 0, row));
    return copies;
}

template <class Number, int Count> struct UpdatedPacks {
    Pack<Number, Count> weights, states[RKI_MAX_STATES];

    template <rk_optimizer Rule> DEVICE_INLINE void apply(const rki_update &update, const Pack<Number, Count> &grads) {
#pragma unroll
        for (int i = 0; i < Count; i++) {
            typename Formulas<Number>::update_lanes own = {weights.items[i]};
#pragma unroll
            for (int state = 0; state < RKI_MAX_STATES; state++)
                own.states[state] = states[state].items[i];
            Formulas<Number>::apply_rule(&update, Rule, &own, grads.items[i], dtype_of<Number>);
            weights.items[i] = own.weight;
#pragma unroll
            for (int state = 0; state < RKI_MAX_STATES; state++)
                states[state].items[i] = own.states[state];
        }
    }
};

template <class Number, int Count>
DEVICE_INLINE void update_pack(const rki_update &update, const rki_slab &param, int64_t row, int64_t column,
                               const Pack<Number, Count> &grads) {
    UpdatedPacks<Number, Count> packs;
    packs.weights = load_numbers<Number, Count>(row_in(param, 0, row), column, param.dtype);
#pragma unroll
    for (int state = 0; state < RKI_MAX_STATES; state++)
        packs.states[state] = read_state<Number, Count>(update, state, row, column);
    switch (update.rule) {
    case RK_SGD: packs.template apply<RK_SGD>(update, grads); break;
    case RK_ADAGRAD: packs.template apply<RK_ADAGRAD>(update, grads); break;
    case RK_ADAM: packs.template apply<RK_ADAM>(update, grads); break;
    case RK_AMSGRAD: packs.template apply<RK_AMSGRAD>(update, grads); break;
    case RK_FTRL: packs.template apply<RK_FTRL>(update, grads); break;
    case RK_PROXIMAL_ADAGRAD: packs.template apply<RK_PROXIMAL_ADAGRAD>(update, grads); break;
    }
    if constexpr (std::is_same_v<Number, float>) {
        if (rki_is_half(param.dtype) && update.rounds_randomly) {
            const uint32_t original_row = (uint32_t)(update.original_rows ? update.original_rows[row] : row);
            const uint32_t index = original_row * (uint32_t)param.width + (uint32_t)column;
#pragma unroll
            for (int i = 0; i < Count; i++)
                packs.weights.items[i] =
                    f32_round_randomly(packs.weights.items[i], param.dtype, update.key, index + (uint32_t)i);
        }
    }
    store_numbers(row_in(param, 0, row), column, param.dtype, packs.weights);
#pragma unroll
    for (int index = 0; index < RKI_MAX_STATES; index++) {
        const rki_slab &state = update.states[index];
        if (state.data && !update.is_rowwise)
            store_numbers(row_in(state, 0, row), column, state.dtype, packs.states[index]);
    }
}

} // namespace rowkit
