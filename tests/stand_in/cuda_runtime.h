/* A stand-in for the part of CUDA's runtime that rowkit uses, for tests on machines without a GPU. The back end's own
 * sources compile against it as C++.
 *
 * It takes every freedom that CUDA has. Nothing runs until something waits for it, streams have no order but that which
 * events give, threads run in shuffled order, and a kernel that touches anything but its device's live memory aborts.
 */
#ifndef ROWKIT_STAND_IN_CUDA_RUNTIME_H
#define ROWKIT_STAND_IN_CUDA_RUNTIME_H

#include <cstddef>
#include <cstdint>
#include <functional>
#include <type_traits>
#include <utility>

// NOLINTBEGIN(bugprone-reserved-identifier): CUDA fixes the names.
#define CUDART_VERSION 13000
#define __CUDA_ARCH_LIST__ 800, 900
#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __shared__ static
#define __forceinline__ inline
#define __launch_bounds__(threads, blocks)

inline uint64_t __umul64hi(uint64_t a, uint64_t b) {
    return (uint64_t)((unsigned __int128)a * b >> 64);
}

/* Aborts unless every thread of the block reaches it. */
void __syncthreads();

/* Blocks run one after another, so each sees all that the earlier ones wrote. */
inline void __threadfence() {}
// NOLINTEND(bugprone-reserved-identifier)

inline unsigned long long atomicMin(unsigned long long *address, unsigned long long value) {
    return std::exchange(*address, value < *address ? value : *address);
}

inline unsigned long long atomicMax(unsigned long long *address, unsigned long long value) {
    return std::exchange(*address, value > *address ? value : *address);
}

inline unsigned long long atomicAdd(unsigned long long *address, unsigned long long value) {
    return std::exchange(*address, *address + value);
}

enum cudaError_t {
    cudaSuccess,
    cudaErrorInvalidValue,
    cudaErrorMemoryAllocation,
    cudaErrorInvalidConfiguration,
    cudaErrorInsufficientDriver,
    cudaErrorNoDevice,
    cudaErrorInvalidDevice,
    cudaErrorInvalidResourceHandle,
    cudaErrorNotReady,
    cudaErrorNoKernelImageForDevice,
    cudaErrorInvalidDeviceFunction,
    cudaErrorUnsupportedPtxVersion,
};

enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };
enum { cudaEventDisableTiming = 2, cudaMemAllocationTypePinned, cudaMemLocationTypeDevice };
enum { cudaEnableDefault };
enum cudaMemPoolAttr { cudaMemPoolAttrReleaseThreshold };

using cudaStream_t = struct CUstream_st *;
using cudaEvent_t = struct CUevent_st *;
using cudaMemPool_t = struct CUmemPoolHandle_st *;
#define cudaStreamLegacy (reinterpret_cast<cudaStream_t>(1))
#define cudaStreamPerThread (reinterpret_cast<cudaStream_t>(2))

struct dim3 {
    constexpr dim3(unsigned x = 1) : x(x) {}
    unsigned x;
};

/* Kernels run one at a time. */
inline dim3 gridDim, blockIdx, threadIdx;

struct cudaLaunchConfig_t {
    dim3 gridDim, blockDim;
    cudaStream_t stream;
};

struct cudaDeviceProp {
    char name[256];
    int multiProcessorCount, major, minor;
};

struct cudaFuncAttributes {};

struct cudaMemPoolProps {
    int allocType;
    struct {
        int type, id;
    } location;
};

const char *cudaGetErrorString(cudaError_t error);
cudaError_t cudaGetLastError();
cudaError_t cudaDriverGetVersion(int *version);
cudaError_t cudaGetDeviceCount(int *count);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device);
cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version, uint64_t flags);
cudaError_t cudaGetDevice(int *device);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaDeviceSynchronize();
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, void (*kernel)());

cudaError_t cudaStreamGetDevice(cudaStream_t stream, int *device);
cudaError_t cudaStreamGetId(cudaStream_t stream, unsigned long long *id);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventQuery(cudaEvent_t event);
cudaError_t cudaEventSynchronize(cudaEvent_t event);
cudaError_t cudaEventDestroy(cudaEvent_t event);

cudaError_t cudaMemPoolCreate(cudaMemPool_t *pool, const cudaMemPoolProps *properties);
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void *value);
cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t bytes);
cudaError_t cudaMallocFromPoolAsync(void **data, size_t bytes, cudaMemPool_t pool, cudaStream_t stream);
cudaError_t cudaFreeAsync(void *data, cudaStream_t stream);
cudaError_t cudaMalloc(void **data, size_t bytes);
cudaError_t cudaMallocHost(void **data, size_t bytes);
cudaError_t cudaMemsetAsync(void *data, int value, size_t bytes, cudaStream_t stream);
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream);
cudaError_t cudaMemcpyPeerAsync(void *to, int to_device, const void *from, int from_device, size_t bytes,
                                cudaStream_t stream);

template <class T> cudaError_t cudaMalloc(T **data, size_t bytes) {
    return cudaMalloc(reinterpret_cast<void **>(data), bytes);
}

template <class T> cudaError_t cudaMallocHost(T **data, size_t bytes) {
    return cudaMallocHost(reinterpret_cast<void **>(data), bytes);
}

namespace stand_in {

using Work = std::function<void()>;

/* Queues work that may touch the current device's memory. */
cudaError_t enqueue(cudaStream_t stream, const Work &work);

/* The same for a kernel, a fill or a copy, which are counted. */
cudaError_t launch(cudaStream_t stream, const Work &work);

/* Queues a grid. `work` calls run_threads, with the kernel's parameters on its stack. */
cudaError_t enqueue_grid(const cudaLaunchConfig_t &config, const Work &work);
void run_threads(const cudaLaunchConfig_t &config, void (*thread)(const void *parameters), const void *parameters);

/* Aborts unless the bytes are live memory of the device whose work is running. */
void require_device_memory(const void *data, size_t bytes);

/* The error of an earlier call on this thread, which CUB reports as its own. */
cudaError_t peek_last_error();

} // namespace stand_in

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                               Arguments... arguments) {
    static_assert((sizeof(Parameters) + ...) <= 4096, "a kernel's parameters are limited to 4 KiB");
    static_assert((std::is_trivially_copyable_v<Parameters> && ...), "parameters are copied as bytes");
    const auto thread = [=] { kernel(arguments...); };
    using Thread = decltype(thread);
    return stand_in::enqueue_grid(*config, [thread, grid = *config] {
        const Thread on_stack = thread;
        stand_in::run_threads(grid, [](const void *parameters) { (*static_cast<Thread *>(parameters))(); }, &on_stack);
    });
}

#endif
