// Trains a table that lives in a std::vector towards zero, as a C++ program would use the C API.
#include <rowkit/rowkit.h>

#include <array>
#include <cstdio>
#include <memory>
#include <stdexcept>
#include <vector>

namespace {

using Tensor = std::unique_ptr<rk_tensor, decltype(&rk_tensor_release)>;

void check(rk_status status) {
    if (status != RK_OK)
        throw std::runtime_error(rk_last_error());
}

template <class Function, class... Arguments> Tensor make(Function function, Arguments... arguments) {
    rk_tensor *result = nullptr;
    check(function(arguments..., &result));
    return {result, rk_tensor_release};
}

// Returns the loss before the step.
float step(rk_tensor *table, rk_tensor *ids, rk_tensor *lr) {
    rk_tape *tape = nullptr;
    check(rk_tape_begin(&table, 1, &tape));
    const std::unique_ptr<rk_tape, decltype(&rk_tape_free)> owner(tape, rk_tape_free);
    const Tensor rows = make(rk_embedding_lookup, table, ids, nullptr);
    const Tensor loss = make(rk_reduce, RK_REDUCE_SUM, make(rk_unary, RK_SQUARE, rows.get()).get(), nullptr);
    rk_tensor *output = loss.get();
    check(rk_tape_end(tape, &output, 1));

    const Tensor one = make(rk_scalar, 1.0, RK_FLOAT32);
    rk_tensor *dout = one.get();
    const Tensor grad = make(rk_tape_backward, tape, &dout);
    rk_tensor *grads = grad.get();
    check(rk_update(RK_SGD, &table, &grads, 1, lr, nullptr));

    float value = 0;
    check(rk_tensor_read(output, &value, sizeof value));
    return value;
}

} // namespace

int main() try {
    const std::array<int64_t, 2> shape{4, 2};
    std::vector<float> weights(8, 1.0F);
    std::array<int32_t, 2> batch{1, 3};
    const int64_t length = batch.size();
    const Tensor table = make(rk_tensor_wrap, weights.data(), RK_FLOAT32, 2, shape.data(), nullptr);
    const Tensor ids = make(rk_tensor_wrap, batch.data(), RK_INT32, 1, &length, nullptr);
    const Tensor lr = make(rk_scalar, 0.25, RK_FLOAT64);
    for (int i = 0; i < 12; i++)
        std::printf("loss %g\n", step(table.get(), ids.get(), lr.get()));
    // Each step halves the batch's rows, and leaves the others.
    return weights[0] == 1 && weights[2] == 1.0F / 4096 ? 0 : 1;
} catch (const std::exception &error) {
    std::puts(error.what());
    return 1;
}
