/* Calls CUB. The build puts it in a namespace of our own, so that it shares no state with another library's copy. */
#pragma once

#include "cuda/call.cuh"

#include <cub/device/device_scan.cuh>

namespace rowkit {

namespace cub = ::rowkit_cub::cub;

/* An algorithm is called twice: first to learn how much storage it needs. */
template <class Algorithm> rk_status run_cub(Call &call, const Algorithm &algorithm) {
    size_t bytes = 0;
    RKI_TRY(flush(call));
    CUDA_TRY(algorithm(nullptr, bytes));
    Scratch scratch(call);
    char *storage;
    RKI_TRY(scratch.take((int64_t)bytes, &storage));
    return to_status(algorithm(storage, bytes));
}

} // namespace rowkit
