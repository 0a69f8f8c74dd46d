#include "core/gpus.h"

#include "core/cuda_library.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LIBRARY "librowkit_cuda.so"

_Atomic int rki_num_gpus;
static const rki_backend *backends;
static char why_none[RKI_MESSAGE_BYTES];
static _Thread_local void *current_stream;

void rk_set_stream(void *stream) {
    current_stream = stream;
}

void *rk_get_stream(void) {
    return current_stream;
}

/* Beside the file that holds this code or, failing that, wherever the system looks. */
static void *open_library(void) {
    const char *named = getenv("ROWKIT_CUDA_LIBRARY");
    char beside[PATH_MAX] = "";
    Dl_info own;
    if (dladdr((void *)why_none, &own) && strrchr(own.dli_fname, '/'))
        snprintf(beside, sizeof beside, "%.*s/" LIBRARY, (int)(strrchr(own.dli_fname, '/') - own.dli_fname),
                 own.dli_fname);
    const char *path = named && *named ? named : access(beside, F_OK) == 0 ? beside : NULL;
    void *library = dlopen(path ? path : LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (!library && path)
        rki_set_error("the CUDA back end does not load: %s", dlerror());
    else if (!library)
        rki_set_error("this build of rowkit has no CUDA back end; build it again with nvcc on the PATH");
    return library;
}

static void load(void) {
    static const rki_cuda_services services = {RK_VERSION, rki_set_error, rk_get_stream};
    void *library = open_library();
    rki_cuda_entry *entry = library ? (rki_cuda_entry *)dlsym(library, RKI_CUDA_ENTRY) : NULL;
    int count = 0;
    if (library && !entry)
        rki_set_error("the library is not rowkit's CUDA back end: %s", dlerror());
    if (entry && entry(&services, &backends, &count) == RK_OK)
        rki_num_gpus = count;
    else
        snprintf(why_none, sizeof why_none, "%s", rk_last_error());
}

int rk_cuda_count(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return rki_num_gpus;
}

const rki_backend *rki_gpu(int index) {
    return &backends[index];
}

rk_status rki_find_gpu(const char *name, int index, const rki_backend **result) {
    const int count = rk_cuda_count();
    if (count == 0)
        return RKI_FAIL(RK_ERROR_DEVICE, "%s: cuda:%d is not available: %s", name, index, why_none);
    if (index >= count)
        return RKI_FAIL(RK_ERROR_DEVICE, "%s: cuda:%d is not available: the last GPU is cuda:%d", name, index,
                        count - 1);
    *result = rki_gpu(index);
    return RK_OK;
}
