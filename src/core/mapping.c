#include "core/mapping.h"

#include "core/layout.h"
#include "core/number.h"
#include "core/pool.h"

#include <errno.h>
#include <inttypes.h>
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

/* Asking for a page that is already there costs many times a row's read, so a bitmap notes those that were asked for.
 */
typedef struct mapping {
    char *start;
    size_t bytes, bitmap_bytes;
    int page_bits;
    _Atomic uint64_t *requested;
    _Atomic long disk_faults; /* the process's count when the bitmap was last empty */
    _Atomic int64_t rows_unchecked;
} mapping;

static long count_disk_faults(void) {
    struct rusage usage;
    return getrusage(RUSAGE_SELF, &usage) == 0 ? usage.ru_majflt : 0;
}

static void unmap(void *context) {
    mapping *map = context;
    if (map->start != MAP_FAILED)
        munmap(map->start, map->bytes);
    if (map->requested != MAP_FAILED)
        munmap((void *)map->requested, map->bitmap_bytes);
    free(map);
}

static rk_status fail_with_errno(int64_t bytes) {
    return RKI_FAIL(errno == ENOMEM ? RK_ERROR_MEMORY : RK_ERROR_VALUE, "map_file: cannot map %" PRId64 " bytes: %s",
                    bytes, strerror(errno));
}

rk_status rki_tensor_from_file(const rki_spec *spec, int file, int64_t offset, rk_tensor **result) {
    const int64_t bytes = rki_product(spec->shape, 0, spec->ndim) * rki_itemsize(spec->dtype);
    struct stat status;
    if (fstat(file, &status) != 0)
        return fail_with_errno(bytes);
    if (offset < 0 || offset > status.st_size || bytes > status.st_size - offset)
        return RKI_FAIL(RK_ERROR_VALUE,
                        "map_file: %" PRId64 " bytes at offset %" PRId64 " do not lie within a file of %" PRId64, bytes,
                        offset, (int64_t)status.st_size);
    mapping *map = malloc(sizeof *map);
    if (!map)
        return RKI_OUT_OF_MEMORY();
    const int64_t page = sysconf(_SC_PAGESIZE), head = offset % page;
    const int access = PROT_READ | PROT_WRITE, flags = MAP_PRIVATE | MAP_NORESERVE;
    *map = (mapping){NULL, (size_t)(head + bytes), (size_t)((head + bytes) / page / 64 + 1) * 8,
                     __builtin_ctzll((uint64_t)page), .disk_faults = count_disk_faults()};
    map->requested = mmap(NULL, map->bitmap_bytes, access, flags | MAP_ANONYMOUS, -1, 0);
    map->start = mmap(NULL, map->bytes, access, flags, file, offset - head);
    const rk_status made =
        map->start == MAP_FAILED || map->requested == MAP_FAILED
            ? fail_with_errno(bytes)
            : rki_tensor_borrow(spec, map->start + head, &(rk_wrap_options){.release = unmap, .context = map}, result);
    if (made != RK_OK)
        unmap(map);
    return made;
}

bool rki_is_mapped(const rk_tensor *tensor) {
    return tensor->storage->release == unmap;
}

typedef struct requesting {
    mapping *map;
    const rki_slab *slab;
    const int64_t *rows;
} requesting;

static bool is_requested(const _Atomic uint64_t *requested, uint64_t page) {
    return atomic_load_explicit(&requested[page / 64], memory_order_relaxed) >> page % 64 & 1;
}

static __attribute__((noinline)) void request_pages(const mapping *map, uint64_t first, uint64_t last) {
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
static void forget_dropped_pages(mapping *map) {
    const long faults = count_disk_faults();
    if (labs(faults - map->disk_faults) > MOST_DISK_FAULTS) {
        map->disk_faults = faults;
        madvise((void *)map->requested, map->bitmap_bytes, MADV_DONTNEED);
    }
}

void rki_request_rows(const rk_tensor *tensor, const rki_slab *slab, const int64_t *rows, int64_t count) {
    mapping *map = tensor->storage->context;
    if (atomic_fetch_add(&map->rows_unchecked, count) + count >= ROWS_PER_FAULT_COUNT) {
        map->rows_unchecked = 0;
        forget_dropped_pages(map);
    }
    if (slab->width > 0)
        rki_parallel(count, ROWS_PER_TASK, request_range, &(requesting){map, slab, rows});
}
