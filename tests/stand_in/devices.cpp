/* The stand-in's devices and errors, and how it runs a grid. */
#include "machine.h"

#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <random>

namespace stand_in {

static thread_local int device;
static thread_local cudaError_t last_error;

static std::recursive_mutex &lock() {
    static std::recursive_mutex mutex;
    return mutex;
}

Locked::Locked() : std::lock_guard<std::recursive_mutex>(lock()) {}

int current_device() {
    return device;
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
    return launch(config.stream, work);
}

/* Visits 0 to count - 1 from a random start, in random steps. */
class Shuffle {
  public:
    explicit Shuffle(uint64_t count) : count(count) {
        static std::minstd_rand random; // NOLINT(bugprone-random-generator-seed): a failure must repeat.
        at = random() % count;
        do
            step = random() % count;
        while (std::gcd(step, count) != 1);
    }

    unsigned next() { return (unsigned)(at = at + step < count ? at + step : at + step - count); }

  private:
    uint64_t count, at, step;
};

void run_threads(const cudaLaunchConfig_t &config, void (*thread)(const void *parameters), const void *parameters) {
    Shuffle blocks(config.gridDim.x), threads(config.blockDim.x);
    gridDim = config.gridDim;
    enter_kernel(parameters);
    for (unsigned block = 0; block < config.gridDim.x; block++) {
        blockIdx.x = blocks.next();
        for (unsigned i = 0; i < config.blockDim.x; i++) {
            threadIdx.x = threads.next();
            thread(parameters);
        }
    }
    leave_kernel();
}

} // namespace stand_in

using namespace stand_in;

const char *cudaGetErrorString(cudaError_t error) {
    static const char *const texts[] = {"no error",       "invalid argument",      "out of memory",
                                        "invalid grid",   "the driver is too old", "no device",
                                        "invalid device", "invalid handle",        "not ready"};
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
cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int /*device*/) {
    *properties = {"test stand-in for CUDA, not a GPU", 1};
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *result) {
    *result = device;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int chosen) {
    if (chosen < 0 || chosen >= NUM_DEVICES)
        return failed(cudaErrorInvalidDevice);
    device = chosen;
    return cudaSuccess;
}

CONTROL int stand_in_current_device() {
    return device;
}
