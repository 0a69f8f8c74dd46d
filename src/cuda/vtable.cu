/* The CUDA library's entry point, which makes a vtable for each GPU. */
#include "cuda/kernels.cuh"
#include "os/os.h"

#include <stdio.h>
#include <utility>

namespace rowkit {

/* A kernel may join its thread's bundle. */
template <int Index, auto Function> struct BoundKernel;

template <int Index, class... Arguments, rk_status (*Function)(Call &, Arguments...)>
struct BoundKernel<Index, Function> {
    static rk_status run(Arguments... arguments) {
        Call call(Index, Bundled::JOINS);
        RKI_TRY(call.status);
        return Function(call, arguments...);
    }
};

/* A vtable's functions take no device argument, so each GPU gets its own copies, which pass its index on. */
template <int Index, auto Function> struct Bound;

template <int Index, class... Arguments, rk_status (*Function)(Call &, Arguments...)> struct Bound<Index, Function> {
    static rk_status run(Arguments... arguments) {
        Call call(Index);
        RKI_TRY(call.status);
        return Function(call, arguments...);
    }
};

template <int Index, class Result, class... Arguments, Result (*Function)(int, Arguments...)>
struct Bound<Index, Function> {
    static Result run(Arguments... arguments) { return Function(Index, arguments...); }
};

static rk_status join_stream(Call &call, void **stream) {
    *stream = call.stream;
    return RK_OK;
}

static rk_status take_turn(Call &call, uint64_t *turn) {
    *turn = call.device.turn;
    return RK_OK;
}

static rk_status wait(Call &call) {
    return call.wait();
}

static int64_t allocated_bytes(int index) {
    return devices[index].allocated_bytes;
}

#define ENTRY(name) .name = BoundKernel<Index, name>::run,

template <int Index> static rki_backend vtable_of() {
    static const rki_queue queue = {
        .collect_fault = Bound<Index, collect_fault>::run,
        .download = Bound<Index, download>::run,
        .fetch = Bound<Index, fetch>::run,
        .join_stream = Bound<Index, join_stream>::run,
        .take_turn = BoundKernel<Index, take_turn>::run,
        .share = Bound<Index, share>::run,
        .when_done = Bound<Index, when_done>::run,
        .wait = Bound<Index, wait>::run,
        .begin_bundle = Bound<Index, begin_bundle>::run,
        .flush_bundle = Bound<Index, flush>::run,
        .end_bundle = Bound<Index, end_bundle>::run,
        .bundle_stage = bundle_stage,
        .empty_cache = Bound<Index, empty_cache>::run,
        .allocated_bytes = Bound<Index, allocated_bytes>::run,
    };
    return {.device = RK_CUDA(Index),
            .name = devices[Index].name,
            .queue = &queue,
            .allocate = Bound<Index, allocate>::run,
            .release = Bound<Index, release>::run,
            .group = BoundKernel<Index, group>::run,
            .reduce_rows_workspace = reduce_rows_workspace,
            .resolve_ids = BoundKernel<Index, resolve_ids>::run,
            .read_offsets = BoundKernel<Index, read_offsets>::run,
            .label_terms = BoundKernel<Index, label_terms>::run,
            RKI_JOB_KERNELS(ENTRY)};
}

template <int... Indices> static const rki_backend *vtables_of(std::integer_sequence<int, Indices...>) {
    static const rki_backend vtables[] = {vtable_of<Indices>()...};
    return vtables;
}

static rk_status count_devices(int *count) {
    int driver = 0;
    const cudaError_t error = cudaGetDeviceCount(count);
    if (error == cudaSuccess && *count > 0)
        return RK_OK;
    cudaDriverGetVersion(&driver);
    if (driver == 0)
        services->set_error("no NVIDIA driver is installed");
    else if (error == cudaErrorInsufficientDriver)
        services->set_error("the NVIDIA driver supports CUDA %d.%d, and this build needs CUDA %d", driver / 1000,
                            driver % 1000 / 10, CUDART_VERSION / 1000);
    else
        services->set_error("CUDA finds no GPU: %s",
                            cudaGetErrorString(error == cudaSuccess ? cudaErrorNoDevice : error));
    return RK_ERROR_DEVICE;
}

static rk_status describe_devices(int *count) {
    RKI_TRY(count_devices(count));
    CUDA_TRY(find_driver_functions());
    *count = (int)rki_min(*count, RKI_MAX_GPUS);
    for (int index = 0; index < *count; index++) {
        cudaDeviceProp properties;
        CUDA_TRY(cudaGetDeviceProperties(&properties, index));
        devices[index].index = index;
        devices[index].multiprocessors = properties.multiProcessorCount;
        devices[index].architecture = 10 * properties.major + properties.minor;
        snprintf(devices[index].name, sizeof devices[index].name, "%s", properties.name);
    }
    return RK_OK;
}

} // namespace rowkit

extern "C" __attribute__((visibility("default"))) rk_status rk_cuda_library_open(const rki_cuda_services *services,
                                                                                 const rki_backend **backends,
                                                                                 int *count) {
    if (strcmp(services->version, RK_VERSION) != 0) {
        services->set_error("the CUDA back end is of version " RK_VERSION ", and the library of %s", services->version);
        return RK_ERROR_DEVICE;
    }
    rowkit::services = services;
    RKI_TRY(rowkit::describe_devices(count));
    rki_os_at_fork(nullptr, nullptr, rowkit::refuse_calls_after_fork);
    *backends = rowkit::vtables_of(std::make_integer_sequence<int, RKI_MAX_GPUS>());
    return RK_OK;
}
