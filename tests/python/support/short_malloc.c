/* Preloaded, this lets a test fail the calls of malloc that rowkit's library makes, and no others. It needs glibc. */
#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier): glibc reads it
#include <dlfcn.h>
#include <stddef.h>
#include <string.h>

void *__libc_malloc(size_t bytes); // NOLINT(bugprone-reserved-identifier): glibc's name

/* How many calls succeed before all fail. If it is negative, none fails. */
long successes_left = -1;

void *malloc(size_t bytes) {
    Dl_info caller;
    if (successes_left >= 0 && dladdr(__builtin_return_address(0), &caller) && strstr(caller.dli_fname, "librowkit")) {
        if (successes_left == 0)
            return NULL;
        successes_left--;
    }
    return __libc_malloc(bytes);
}
