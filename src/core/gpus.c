#include "core/gpus.h"

#include "core/cuda_library.h"
#include "core/loans.h"
#include "os/os.h"

#include <stdio.h>

_Atomic int rki_num_gpus;
const rki_backend *rki_gpus;
static char why_none[RKI_MESSAGE_BYTES];
static _Thread_local void *current_stream;

void rk_set_stream(void *stream) {
    current_stream = stream;
}

void *rk_get_stream(void) {
    return current_stream;
}

static rk_status open_library(int *count) {
    static const rki_cuda_services services = {.version = RK_VERSION,
                                               .set_error = rki_set_error,
                                               .last_error = rk_last_error,
                                               .get_stream = rk_get_stream,
                                               .reclaim = rki_reclaim};
    const char *reason;
    void *library = rki_os_load_library(rki_os_setting("ROWKIT_CUDA_LIBRARY"), "librowkit_cuda.so", &reason);
    if (reason)
        return RKI_FAIL(RK_ERROR_DEVICE, "the CUDA back end does not load: %s", reason);
    if (!library)
        return RKI_FAIL(RK_ERROR_DEVICE,
                        "this build of rowkit has no CUDA back end; build it again with nvcc on the PATH");
    rki_cuda_entry *entry;
    if (!rki_os_find_function(library, RKI_CUDA_ENTRY, (void *)&entry))
        return RKI_FAIL(RK_ERROR_DEVICE,
                        "the library is not rowkit's CUDA back end: it does not define " RKI_CUDA_ENTRY);
    return entry(&services, &rki_gpus, count);
}

static void load(void) {
    int count = 0;
    if (open_library(&count) == RK_OK)
        rki_num_gpus = count;
    else
        snprintf(why_none, sizeof why_none, "%s", rk_last_error());
}

int rk_cuda_count(void) {
    static rki_once once = RKI_ONCE_INIT;
    rki_os_once(&once, load);
    return rki_num_gpus;
}

rk_status rki_find_gpu(const char *name, int index, const rki_backend **result) {
    const int count = rk_cuda_count();
    if (count == 0)
        return RKI_FAIL(RK_ERROR_DEVICE, "%s: cuda:%d is not available: %s", name, index, why_none);
    if (index >= count)
        return RKI_FAIL(RK_ERROR_DEVICE, "%s: cuda:%d is not available: the last GPU is cuda:%d", name, index,
                        count - 1);
    *result = &rki_gpus[index];
    return RK_OK;
}
