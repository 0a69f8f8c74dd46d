#include "os/os.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

int64_t rki_os_page_bytes(void) {
    return sysconf(_SC_PAGESIZE);
}

static void *map_private(void *address, size_t bytes, int flags, int file, int64_t offset) {
    flags |= MAP_PRIVATE | (file == RKI_NO_FILE ? MAP_ANONYMOUS : 0);
    void *start = mmap(address, bytes, PROT_READ | PROT_WRITE, flags, file, offset);
    return start == MAP_FAILED ? NULL : start;
}

void *rki_os_allocate_pages(int64_t bytes) {
    const int64_t slack = bytes >= RKI_HUGE_PAGE_BYTES ? RKI_HUGE_PAGE_BYTES : 0;
    char *start = map_private(NULL, (size_t)(bytes + slack), 0, RKI_NO_FILE, 0);
    if (!start || !slack)
        return start;
    const int64_t head = (int64_t)(-(uintptr_t)start % (uintptr_t)slack);
    if (head)
        munmap(start, (size_t)head);
    start += head;
    munmap(start + bytes, (size_t)(slack - head));
#ifdef MADV_HUGEPAGE
    madvise(start, (size_t)bytes, MADV_HUGEPAGE);
#endif
    return start;
}

static void *remap(void *start, int64_t bytes, int64_t new_bytes, void *target) {
    void *moved = mremap(start, (size_t)bytes, (size_t)new_bytes, MREMAP_MAYMOVE | (target ? MREMAP_FIXED : 0), target);
    return moved == MAP_FAILED ? NULL : moved;
}

/* Huge pages survive a move only to an aligned address. Under a cap on the address space, any address must do. */
void *rki_os_grow_pages(void *start, int64_t bytes, int64_t new_bytes) {
    void *target = new_bytes >= RKI_HUGE_PAGE_BYTES ? rki_os_allocate_pages(new_bytes) : NULL;
    void *moved = target ? remap(start, bytes, new_bytes, target) : NULL;
    if (target && !moved)
        munmap(target, (size_t)new_bytes);
    moved = moved ? moved : remap(start, bytes, new_bytes, NULL);
    if (moved && new_bytes >= RKI_HUGE_PAGE_BYTES)
        madvise(moved, (size_t)new_bytes, MADV_HUGEPAGE);
    return moved;
}

void *rki_os_grow_scratch_file(int file, void *start, int64_t bytes, int64_t new_bytes) {
    const int reason = posix_fallocate(file, bytes, new_bytes - bytes);
    if (reason != 0) {
        /* It may have taken all the space that there was. */
        __attribute__((unused)) const int ignored = ftruncate(file, bytes);
        errno = reason;
        return NULL;
    }
    if (start)
        return remap(start, bytes, new_bytes, NULL);
    /* Reading around a row would fill memory with rows that nobody has asked for. */
    if ((start = map_private(NULL, (size_t)new_bytes, MAP_NORESERVE, file, 0)))
        madvise(start, (size_t)new_bytes, MADV_RANDOM);
    return start;
}

void *rki_os_map(int file, int64_t offset, size_t bytes) {
    return map_private(NULL, bytes, MAP_NORESERVE, file, offset);
}

void rki_os_unmap(void *start, size_t bytes) {
    munmap(start, bytes);
}

void rki_os_request_pages(void *start, size_t bytes) {
    madvise(start, bytes, MADV_WILLNEED);
}

void rki_os_clear_pages(void *start, size_t bytes) {
    madvise(start, bytes, MADV_DONTNEED);
}

long rki_os_disk_faults(void) {
    struct rusage usage;
    return getrusage(RUSAGE_SELF, &usage) == 0 ? usage.ru_majflt : 0;
}

/* ---- Bus errors ---- */

static struct sigaction earlier_action;
static bool (*recover_from_bus_error)(const void *address);

static void on_bus_error(int signal_number, siginfo_t *info, void *context) {
    const bool is_fault = info->si_code > 0, is_passed_on = info->si_code == SI_TKILL;
    const int saved_errno = errno;
    const bool has_recovered = (is_fault || is_passed_on) && recover_from_bus_error(is_fault ? info->si_addr : NULL);
    errno = saved_errno;
    if (has_recovered)
        return;
    if (earlier_action.sa_handler == SIG_DFL || earlier_action.sa_handler == SIG_IGN) {
        sigaction(signal_number, &earlier_action, NULL);
        raise(signal_number);
    } else if (earlier_action.sa_flags & SA_SIGINFO) {
        earlier_action.sa_sigaction(signal_number, info, context);
    } else {
        earlier_action.sa_handler(signal_number);
    }
}

void rki_os_catch_bus_errors(bool (*recover)(const void *address)) {
    const struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    recover_from_bus_error = recover;
    sigaction(SIGBUS, &action, &earlier_action);
}

bool rki_os_replace_with_zeros(void *start, size_t bytes) {
    return map_private(start, bytes, MAP_NORESERVE | MAP_FIXED, RKI_NO_FILE, 0) != NULL;
}

void rki_os_print_error(const char *text) {
    __attribute__((unused)) const ssize_t written = write(STDERR_FILENO, text, strlen(text));
}
