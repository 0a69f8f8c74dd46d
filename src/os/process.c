#include "os/os.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

const char *rki_os_setting(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

int64_t rki_os_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

uint64_t rki_os_random_bits(void) {
    uint64_t bits;
    return getentropy(&bits, sizeof bits) == 0 ? bits : (uint64_t)rki_os_nanoseconds() ^ (uintptr_t)&bits;
}

int64_t rki_os_process_id(void) {
    return getpid();
}

int64_t rki_os_cache_bytes(int level) {
    int64_t bytes = 0;
#ifdef _SC_LEVEL3_CACHE_SIZE
    bytes = sysconf(level == 2 ? _SC_LEVEL2_CACHE_SIZE : _SC_LEVEL3_CACHE_SIZE);
#endif
    return level >= 2 && bytes > 0 ? bytes : 0;
}

void *rki_os_load_library(const char *path, const char *name, const char **reason) {
    static char in_this_library;
    char beside[PATH_MAX] = "";
    Dl_info own;
    const char *slash = dladdr(&in_this_library, &own) ? strrchr(own.dli_fname, '/') : NULL;
    if (slash)
        snprintf(beside, sizeof beside, "%.*s/%s", (int)(slash - own.dli_fname), own.dli_fname, name);
    if (!path && access(beside, F_OK) == 0)
        path = beside;
    void *library = dlopen(path ? path : name, RTLD_NOW | RTLD_LOCAL);
    *reason = !library && path ? dlerror() : NULL;
    return library;
}

bool rki_os_find_function(void *library, const char *name, void *function) {
    void *address = dlsym(library, name);
    memcpy(function, &address, sizeof address);
    return address != NULL;
}
