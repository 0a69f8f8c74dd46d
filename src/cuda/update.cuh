/* The optimizers' arithmetic, on one element. */
#ifndef ROWKIT_CUDA_UPDATE_CUH
#define ROWKIT_CUDA_UPDATE_CUH

#include "cuda/elements.cuh"

namespace rowkit {

template <class Number>
DEVICE_INLINE void update_element(const rki_update &update, Number &param, Number &state, Number grad) {
    Number change = (Number)update.lr * grad;
    if (update.rule == RKI_ADAGRAD) {
        state += grad * grad;
        change /= root(state) + (Number)update.eps;
    }
    param -= change;
}

/* Updates `Count` aligned elements. `state` is NULL if the rule has none. */
template <class Number, int Count>
DEVICE_INLINE void update_pack(const rki_update &update, void *param, void *state, const Number (&grads)[Count]) {
    using Numbers = Pack<Number, Count>;
    Numbers params = load<Numbers>(param), states = state ? load<Numbers>(state) : Numbers{};
#pragma unroll
    for (int i = 0; i < Count; i++)
        update_element(update, params.items[i], states.items[i], grads[i]);
    store(param, params);
    if (state)
        store(state, states);
}

} // namespace rowkit

#endif
