/* The stand-in's devices, contexts and errors. */
#include "machine.h"

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cuda.h>

/* A device's primary context, which takes some of its memory once it has been made. */
struct CUctx_st {
    std::atomic<bool> is_made;
};

namespace stand_in {

static CUctx_st contexts[NUM_DEVICES];
static thread_local CUcontext context;
static int capabilities[NUM_DEVICES] = {90, 90};
static thread_local cudaError_t last_error;

static std::recursive_mutex &lock() {
    static std::recursive_mutex mutex;
    return mutex;
}

Locked::Locked() : std::lock_guard<std::recursive_mutex>(lock()) {}

int current_device() {
    if (!context)
        cudaSetDevice(0);
    return (int)(context - contexts);
}

/* Machine code runs on the later cards of its major version. The stand-in has no PTX. */
static bool has_code() {
    const int capability = capabilities[current_device()];
    for (const int built : {__CUDA_ARCH_LIST__})
        if (built / 100 == capability / 10 && built / 10 <= capability)
            return true;
    return false;
}

cudaError_t failed(cudaError_t error) {
    return last_error = error;
}

cudaError_t peek_last_error() {
    return last_error;
}

void abort_with(const char *problem, const void *address) {
    std::fprintf(stderr, "CUDA stand-in: %s, at %p\n", problem, address);
    std::abort();
}

cudaError_t enqueue_grid(const cudaLaunchConfig_t &config, const Work &work) {
    if (config.gridDim.x < 1 || config.gridDim.x > INT32_MAX || config.blockDim.x < 1 || config.blockDim.x > 1024)
        return failed(cudaErrorInvalidConfiguration);
    return has_code() ? launch(config.stream, work) : failed(cudaErrorNoKernelImageForDevice);
}

} // namespace stand_in

using namespace stand_in;

const char *cudaGetErrorString(cudaError_t error) {
    static const char *const texts[] = {"no error",        "invalid argument",      "out of memory",
                                        "invalid grid",    "the driver is too old", "no device",
                                        "invalid device",  "invalid handle",        "not ready",
                                        "no kernel image", "invalid function",      "unsupported PTX"};
    return texts[error];
}

cudaError_t cudaGetLastError() {
    const cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

cudaError_t cudaDriverGetVersion(int *version) {
    *version = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    *count = NUM_DEVICES;
    return cudaSuccess;
}

/* With one multiprocessor, tensors of a modest size make the kernels stride over their grids. */
cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device) {
    *properties = {"test stand-in for CUDA, not a GPU", 1, capabilities[device] / 10, capabilities[device] % 10};
    return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes * /*attributes*/, void (* /*kernel*/)()) {
    return has_code() ? cudaSuccess : failed(cudaErrorNoKernelImageForDevice);
}

cudaError_t cudaGetDevice(int *result) {
    *result = context ? current_device() : 0;
    return cudaSuccess;
}

/* Since CUDA 12, this makes the device's context. */
cudaError_t cudaSetDevice(int chosen) {
    if (chosen < 0 || chosen >= NUM_DEVICES)
        return failed(cudaErrorInvalidDevice);
    context = &contexts[chosen];
    context->is_made = true;
    return cudaSuccess;
}

CUresult cuCtxGetCurrent(CUcontext *result) {
    *result = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext chosen) {
    context = chosen;
    return CUDA_SUCCESS;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned /*version*/,
                                             uint64_t /*flags*/) {
    *function = std::strcmp(name, "cuCtxGetCurrent") == 0   ? reinterpret_cast<void *>(cuCtxGetCurrent)
                : std::strcmp(name, "cuCtxSetCurrent") == 0 ? reinterpret_cast<void *>(cuCtxSetCurrent)
                                                            : nullptr;
    return cudaSuccess;
}

CONTROL int stand_in_current_device() {
    int device;
    cudaGetDevice(&device);
    return device;
}

CONTROL void stand_in_set_device(int device) {
    cudaSetDevice(device);
}

CONTROL bool stand_in_has_context(int device) {
    return contexts[device].is_made;
}

/* Call it before the library first asks for a GPU. */
CONTROL void stand_in_set_capability(int device, int capability) {
    capabilities[device] = capability;
}
