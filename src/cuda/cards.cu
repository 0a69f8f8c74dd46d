#include "cuda/call.cuh"

#include <stdio.h>

namespace rowkit {

/* The driver is not linked, so that the library also loads on a machine without one. */
static decltype(cuCtxGetCurrent) *get_context;
static decltype(cuCtxSetCurrent) *set_context;

template <class Function> static rk_status find(const char *name, Function **function) {
    constexpr unsigned CUDA_12 = 12000;
    CUDA_TRY(cudaGetDriverEntryPointByVersion(name, reinterpret_cast<void **>(function), CUDA_12, cudaEnableDefault));
    if (*function)
        return RK_OK;
    services->set_error("the NVIDIA driver lacks %s", name);
    return RK_ERROR_DEVICE;
}

rk_status find_driver_functions() {
    RKI_TRY(find("cuCtxGetCurrent", &get_context));
    return find("cuCtxSetCurrent", &set_context);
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

rk_status check_code(int index) {
    cudaFuncAttributes attributes;
    const cudaError_t error = cudaFuncGetAttributes(&attributes, do_nothing);
    const rk_status status = to_status(error);
    if (error != cudaErrorNoKernelImageForDevice && error != cudaErrorInvalidDeviceFunction &&
        error != cudaErrorUnsupportedPtxVersion)
        return status;
    static const int architectures[] = {__CUDA_ARCH_LIST__};
    char list[sizeof architectures / sizeof(int) * sizeof ", sm_1000"];
    int length = 0;
    for (const int built : architectures)
        length += snprintf(list + length, sizeof list - (size_t)length, "%ssm_%d", length ? ", " : "", built / 10);
    const Device &device = devices[index];
    services->set_error("rowkit has no code for cuda:%d (%s), which is sm_%d; it was built for %s, so build it again "
                        "with ROWKIT_CUDA_ARCHITECTURES=%d",
                        index, device.name, device.architecture, list, device.architecture);
    return status;
}

} // namespace rowkit
