/* How a CUB algorithm asks for its storage. */
#ifndef ROWKIT_STAND_IN_TEMPORARY_STORAGE_CUH
#define ROWKIT_STAND_IN_TEMPORARY_STORAGE_CUH

#include <cuda_runtime.h>

namespace CUB_WRAPPED_NAMESPACE::cub {

/* Without storage, reports how much is needed. With it, overwrites that much. */
inline cudaError_t use_storage(void *storage, size_t &bytes, size_t needed, cudaStream_t stream) {
    if (stand_in::peek_last_error() != cudaSuccess)
        return stand_in::peek_last_error();
    if (!storage) {
        bytes = needed;
        return cudaSuccess;
    }
    return bytes < needed ? cudaErrorInvalidValue : cudaMemsetAsync(storage, 0x5a, needed, stream);
}

} // namespace CUB_WRAPPED_NAMESPACE::cub

#endif
