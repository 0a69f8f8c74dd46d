/* Updates of contiguous elements. */
#include "cuda/kernels.cuh"
#include "cuda/update.cuh"

namespace rowkit {

template <class Number>
static rk_status update_all(Call &call, const rki_update update, const rki_slab param, const void *grad) {
    Number *params = reinterpret_cast<Number *>(param.data), *states = reinterpret_cast<Number *>(update.state.data);
    return launch(call, param.width, [=] __device__(int64_t i) {
        const Number grads[] = {static_cast<const Number *>(grad)[i]};
        update_pack(update, params + i, states ? states + i : nullptr, grads);
    });
}

rk_status update_dense(Call &call, const rki_update *update, const rki_slab *param, const void *grad) {
    return (param->dtype == RK_FLOAT32 ? update_all<float> : update_all<double>)(call, *update, *param, grad);
}

} // namespace rowkit
