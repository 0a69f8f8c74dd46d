/* What the stand-in's files share. */
#ifndef ROWKIT_STAND_IN_MACHINE_H
#define ROWKIT_STAND_IN_MACHINE_H

#include <cuda_runtime.h>

#include <mutex>

/* For the functions through which tests control the stand-in, and play another library's part. */
#define CONTROL extern "C" __attribute__((visibility("default")))

namespace stand_in {

constexpr int NUM_DEVICES = 2;

/* Held by every call, and so while any work runs. */
struct Locked : std::lock_guard<std::recursive_mutex> {
    Locked();
};

/* Like every call of the runtime that needs a context, it takes device 0's on a thread that has none. */
int current_device();
cudaError_t failed(cudaError_t error);
[[noreturn]] void abort_with(const char *problem, const void *address);

/* The device whose work is running. */
extern int running_device;

/* Device memory can be touched only between these two. */
void open_memory();
void close_memory();

/* Between these two, this thread's checked accesses must go to the stack or to the running device. */
void enter_kernel(const void *top_of_stack);
void leave_kernel();

} // namespace stand_in

#endif
