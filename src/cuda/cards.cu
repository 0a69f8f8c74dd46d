#include "cuda/cards.cuh"

#include <stdio.h>

namespace rowkit {

/* The driver is not linked, so that the library also loads on a machine without one. */
static decltype(cuCtxGetCurrent) *get_context;
static decltype(cuCtxSetCurrent) *set_context;

template <class Function> static cudaError_t find(const char *name, Function **function) {
    constexpr unsigned CUDA_12 = 12000;
    const cudaError_t error =
        cudaGetDriverEntryPointByVersion(name, reinterpret_cast<void **>(function), CUDA_12, cudaEnableDefault);
    return error == cudaSuccess && !*function ? cudaErrorInsufficientDriver : error;
}

cudaError_t find_driver_functions() {
    const cudaError_t error = find("cuCtxGetCurrent", &get_context);
    return error == cudaSuccess ? find("cuCtxSetCurrent", &set_context) : error;
}

cudaError_t CurrentCard::enter(int index) {
    CUcontext current = nullptr;
    get_context(&previous);
    const cudaError_t error = cudaSetDevice(index);
    get_context(&current);
    /* A thread without a context would take device 0's by itself, so it may keep that one. */
    has_changed = current != previous && (previous || index != 0);
    return error;
}

void CurrentCard::leave() {
    if (has_changed)
        set_context(previous);
    has_changed = false;
}

/* Every file is compiled for the same cards, so this kernel stands for all. */
static __global__ void do_nothing() {}

bool lacks_code() {
    cudaFuncAttributes attributes;
    const cudaError_t error = cudaFuncGetAttributes(&attributes, do_nothing);
    cudaGetLastError();
    return error == cudaErrorNoKernelImageForDevice || error == cudaErrorInvalidDeviceFunction ||
           error == cudaErrorUnsupportedPtxVersion;
}

void list_architectures(char *text, size_t capacity) {
    static const int architectures[] = {__CUDA_ARCH_LIST__};
    size_t length = 0;
    for (const int built : architectures)
        if (length < capacity)
            length += (size_t)snprintf(text + length, capacity - length, "%ssm_%d", length ? ", " : "", built / 10);
}

} // namespace rowkit
