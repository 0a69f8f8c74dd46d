/* Jobs that may share a launch; see dispatch/bundle.h. */
#pragma once

#include "cuda/call.cuh"

namespace rowkit {

/* Work that a bundle can hold back. A job is `bytes` of plain data, aligned to at most 16. */
struct JobKind {
    size_t bytes;
    /* Completes some jobs that will run together. */
    void (*plan)(const Call &call, void *jobs, int count);
    /* `uploaded` is a copy of them on the device, or NULL if there is only one. */
    rk_status (*run)(Call &call, const void *jobs, const void *uploaded, int count);
};

/* Runs a job now, or in the thread's bundle. */
rk_status submit(Call &call, const JobKind &kind, void *job);

bool begin_bundle(int index);
rk_status end_bundle(int index);
int64_t *bundle_stage();

} // namespace rowkit
