#include "core/mapping.h"

#include "core/layout.h"
#include "core/number.h"
#include "core/pool.h"
#include "core/watched_file.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* The rows that a thread looks up in the bitmap at a time. */
#define ROWS_PER_TASK 1024
/* This many rows pay for the system call that counts the page faults. */
#define ROWS_PER_FAULT_COUNT 1024
/* After this many faults that went to the disk, pages that were asked for are taken to have been dropped again. */
#define MOST_DISK_FAULTS 16

struct rki_mapping {
    char *start;
    size_t bytes, bitmap_bytes;
    int page_bits;
    int slot; /* -1 until it has one */
    rki_watched_file *file;
    _Atomic int accesses; /* how many are under way */
    /* Asking for a page that is there already costs many times a row's read, so a bitmap notes those asked for. */
    _Atomic uint64_t *requested;
    _Atomic long disk_faults; /* the process's count when the bitmap was last empty */
    _Atomic int64_t rows_unchecked;
};

/* ---- A file that shrinks during an op ---- */

static struct sigaction earlier_action;
static _Atomic int accesses_in_process;

static bool replace_with_zeros(rki_mapping *map) {
    rki_mark_file_unreadable(map->file);
    const int flags = MAP_PRIVATE | MAP_NORESERVE | MAP_ANONYMOUS | MAP_FIXED, saved_errno = errno;
    const bool is_replaced = mmap(map->start, map->bytes, PROT_READ | PROT_WRITE, flags, -1, 0) != MAP_FAILED;
    errno = saved_errno;
    return is_replaced;
}

static void explain_fault(void) {
    static const char text[] = "rowkit: another library read an array over a mapped file that has been truncated. Give "
                               "it a copy, and replace a file that is in use by renaming.\n";
    const int saved_errno = errno;
    if (write(STDERR_FILENO, text, sizeof text - 1) < 0)
        errno = saved_errno;
}

static void pass_on(int signal_number, siginfo_t *info, void *context) {
    if (earlier_action.sa_handler == SIG_DFL || earlier_action.sa_handler == SIG_IGN) {
        sigaction(signal_number, &earlier_action, NULL);
        raise(signal_number);
    } else if (earlier_action.sa_flags & SA_SIGINFO) {
        earlier_action.sa_sigaction(signal_number, info, context);
    } else {
        earlier_action.sa_handler(signal_number);
    }
}

/* Lets the op run to its end, where it fails. Outside an op nothing would report the zeros, so the fault stands. */
static void on_bus_error(int signal_number, siginfo_t *info, void *context) {
    /* A handler that was installed later, such as Python's faulthandler, steps aside and raises the signal again,
     * without the address. On return the instruction faults anew, with it. */
    if (info->si_code == SI_TKILL && accesses_in_process > 0)
        return;
    rki_mapping *map = info->si_code > 0 ? rki_mapping_at(info->si_addr) : NULL;
    if (map && map->accesses > 0 && replace_with_zeros(map))
        return;
    if (map)
        explain_fault();
    pass_on(signal_number, info, context);
}

static void install_handler(void) {
    const struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaction(SIGBUS, &action, &earlier_action);
}

/* ---- Accesses ---- */

/* NULL also for the mapping that came last, so that many tensors of one file cost one check. */
static rki_mapping *next_mapping(const rk_tensor *tensor, const rki_mapping **last) {
    rki_mapping *map = tensor && !rki_is_rows(tensor) ? tensor->storage->mapping : NULL;
    if (!map || map == *last)
        return NULL;
    *last = map;
    return map;
}

/* Adds `change` to the count of accesses of each tensor's mapping, and checks its file. */
static rk_status count_access(const char *name, rk_tensor *const *tensors, int count, int change) {
    rk_status status = RK_OK;
    const rki_mapping *last = NULL;
    for (int i = 0; i < count; i++) {
        rki_mapping *map = next_mapping(tensors[i], &last);
        if (!map)
            continue;
        map->accesses += change;
        accesses_in_process += change;
        if (status == RK_OK)
            status = rki_check_file_unchanged(name, map->file);
    }
    return status;
}

rk_status rki_begin_mapped_access(const char *name, rk_tensor *const *tensors, int count) {
    return count_access(name, tensors, count, 1);
}

rk_status rki_end_mapped_access(const char *name, rk_tensor *const *tensors, int count, rk_status status) {
    RKI_TRY(count_access(name, tensors, count, -1));
    return status;
}

rk_status rki_check_mapping(const char *name, const rk_tensor *tensor) {
    return rki_is_mapped(tensor) ? rki_check_file_unchanged(name, tensor->storage->mapping->file) : RK_OK;
}

/* ---- Tensors from files ---- */

static long count_disk_faults(void) {
    struct rusage usage;
    return getrusage(RUSAGE_SELF, &usage) == 0 ? usage.ru_majflt : 0;
}

static void unmap(void *context) {
    rki_mapping *map = context;
    if (map->slot >= 0)
        rki_remove_mapped_range(map->slot);
    if (map->start != MAP_FAILED)
        munmap(map->start, map->bytes);
    if (map->requested != MAP_FAILED)
        munmap((void *)map->requested, map->bitmap_bytes);
    if (map->file)
        rki_release_watched_file(map->file);
    free(map);
}

/* ENODEV is a file system that cannot map, and ENFILE the system's limit on open files. */
static rk_status fail_with_errno(int64_t bytes) {
    const bool may_be_read = errno == ENOMEM || errno == ENODEV || errno == ENFILE || errno == EAGAIN;
    return RKI_FAIL(may_be_read ? RK_ERROR_MEMORY : RK_ERROR_VALUE, "map_file: cannot map %" PRId64 " bytes: %s", bytes,
                    strerror(errno));
}

static rk_status check_range(int file, int64_t offset, int64_t bytes) {
    struct stat status;
    if (fstat(file, &status) != 0)
        return fail_with_errno(bytes);
    if (offset < 0 || offset > status.st_size || bytes > status.st_size - offset)
        return RKI_FAIL(RK_ERROR_VALUE,
                        "map_file: %" PRId64 " bytes at offset %" PRId64 " do not lie within a file of %" PRId64, bytes,
                        offset, (int64_t)status.st_size);
    return RK_OK;
}

/* Whatever it has acquired when it fails, `unmap` releases. */
static rk_status fill_mapping(rki_mapping *map, int file, int64_t offset, int64_t bytes, char **data) {
    RKI_TRY(rki_watch_file(file, &map->file));
    /* Only now that the file is watched does its size stay true. */
    RKI_TRY(check_range(file, offset, bytes));
    const int64_t page = sysconf(_SC_PAGESIZE), head = offset % page;
    const int access = PROT_READ | PROT_WRITE, flags = MAP_PRIVATE | MAP_NORESERVE;
    map->page_bits = __builtin_ctzll((uint64_t)page);
    map->bytes = (size_t)(head + bytes);
    map->bitmap_bytes = (size_t)((head + bytes) / page / 64 + 1) * 8;
    map->requested = mmap(NULL, map->bitmap_bytes, access, flags | MAP_ANONYMOUS, -1, 0);
    map->start = mmap(NULL, map->bytes, access, flags, file, offset - head);
    if (map->start == MAP_FAILED || map->requested == MAP_FAILED)
        return fail_with_errno(bytes);
    *data = map->start + head;
    return rki_add_mapped_range(map, map->start, map->bytes, &map->slot);
}

rk_status rki_map_tensor(const rki_spec *spec, int file, int64_t offset, rk_tensor **result) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_handler);
    rki_mapping *map = malloc(sizeof *map);
    if (!map)
        return RKI_OUT_OF_MEMORY();
    *map = (rki_mapping){.start = MAP_FAILED, .slot = -1, .requested = MAP_FAILED, .disk_faults = count_disk_faults()};
    const int64_t bytes = rki_product(spec->shape, 0, spec->ndim) * rki_itemsize(spec->dtype);
    char *data = NULL;
    rk_status status = fill_mapping(map, file, offset, bytes, &data);
    if (status == RK_OK)
        status = rki_tensor_borrow(spec, data, &(rk_wrap_options){.release = unmap, .context = map}, result);
    if (status != RK_OK)
        unmap(map);
    return status;
}

static rk_status read_bytes(int file, int64_t offset, int64_t bytes, char *data) {
    for (int64_t done = 0; done < bytes;) {
        const ssize_t count = pread(file, data + done, (size_t)(bytes - done), offset + done);
        if (count == 0 || (count < 0 && errno != EINTR))
            return RKI_FAIL(RK_ERROR_VALUE, "map_file: cannot read %" PRId64 " bytes: %s", bytes,
                            count == 0 ? "the file was truncated" : strerror(errno));
        done += rki_max(count, 0);
    }
    return RK_OK;
}

rk_status rki_read_tensor(const rki_spec *spec, int file, int64_t offset, rk_tensor **result) {
    const int64_t bytes = rki_product(spec->shape, 0, spec->ndim) * rki_itemsize(spec->dtype);
    rk_tensor *tensor;
    RKI_TRY(check_range(file, offset, bytes));
    RKI_TRY(rki_tensor_new("map_file", spec, &tensor));
    const rk_status status = read_bytes(file, offset, bytes, tensor->data);
    if (status == RK_OK)
        *result = tensor;
    else
        rk_tensor_release(tensor);
    return status;
}

/* ---- Asking for rows ahead of their use ---- */

typedef struct requesting {
    rki_mapping *map;
    const rki_slab *slab;
    const int64_t *rows;
} requesting;

static bool is_requested(const _Atomic uint64_t *requested, uint64_t page) {
    return atomic_load_explicit(&requested[page / 64], memory_order_relaxed) >> page % 64 & 1;
}

static __attribute__((noinline)) void request_pages(const rki_mapping *map, uint64_t first, uint64_t last) {
    while (first <= last && is_requested(map->requested, first))
        first++;
    if (first > last)
        return;
    rki_announce_long_job();
    madvise(map->start + (first << map->page_bits), (last - first + 1) << map->page_bits, MADV_WILLNEED);
    for (uint64_t page = first; page <= last; page++)
        map->requested[page / 64] |= UINT64_C(1) << page % 64;
}

static void request_range(void *context, int64_t begin, int64_t end) {
    const requesting *work = context;
    const _Atomic uint64_t *requested = work->map->requested;
    const int64_t *rows = work->rows, origin = work->slab->data - work->map->start, stride = work->slab->row_stride;
    const uint64_t reach = (uint64_t)(work->slab->width * rki_itemsize(work->slab->dtype) - 1);
    const int bits = work->map->page_bits;
    for (int64_t i = begin; i < end; i++) {
        const uint64_t offset = (uint64_t)(origin + rows[i] * stride), first = offset >> bits,
                       last = (offset + reach) >> bits;
        if (rows[i] != RKI_SKIPPED &&
            (!is_requested(requested, first) || !is_requested(requested, last) || last - first > 1))
            request_pages(work->map, first, last);
    }
}

/* A forked child counts its faults from 0 again. */
static void forget_dropped_pages(rki_mapping *map) {
    const long faults = count_disk_faults();
    if (labs(faults - map->disk_faults) > MOST_DISK_FAULTS) {
        map->disk_faults = faults;
        madvise((void *)map->requested, map->bitmap_bytes, MADV_DONTNEED);
    }
}

void rki_request_rows(const rk_tensor *tensor, const rki_slab *slab, const int64_t *rows, int64_t count) {
    rki_mapping *map = tensor->storage->mapping;
    if (atomic_fetch_add(&map->rows_unchecked, count) + count >= ROWS_PER_FAULT_COUNT) {
        map->rows_unchecked = 0;
        forget_dropped_pages(map);
    }
    if (slab->width > 0)
        rki_parallel(count, ROWS_PER_TASK, request_range, &(requesting){map, slab, rows});
}
