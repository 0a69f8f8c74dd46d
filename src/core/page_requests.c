#include "core/page_requests.h"

#include "core/pool.h"
#include "os/os.h"

#include <stdlib.h>
#include <string.h>

/* The rows that a thread looks up in the bitmap at a time. */
#define ROWS_PER_TASK 1024
/* Counting the page faults takes a system call, so it is done once for this many rows. */
#define ROWS_PER_FAULT_COUNT 1024
/* After this many faults that went to the disk, pages that were asked for are taken to have been dropped again. */
#define MOST_DISK_FAULTS 16

bool rki_open_page_requests(rki_page_requests *requests, int64_t bytes) {
    const int64_t page = rki_os_page_bytes();
    const size_t bitmap_bytes = (size_t)(bytes / page / 64 + 1) * 8;
    void *bitmap = rki_os_map(RKI_NO_FILE, 0, bitmap_bytes);
    if (!bitmap)
        return false;
    if (requests->requested)
        memcpy(bitmap, (void *)requests->requested,
               bitmap_bytes < requests->bitmap_bytes ? bitmap_bytes : requests->bitmap_bytes);
    rki_close_page_requests(requests);
    *requests = (rki_page_requests){.requested = bitmap,
                                    .bitmap_bytes = bitmap_bytes,
                                    .page_bits = __builtin_ctzll((uint64_t)page),
                                    .disk_faults = rki_os_disk_faults()};
    return true;
}

void rki_close_page_requests(rki_page_requests *requests) {
    if (requests->requested)
        rki_os_unmap((void *)requests->requested, requests->bitmap_bytes);
    requests->requested = NULL;
}

typedef struct requesting {
    const rki_page_requests *requests;
    char *start;
    const rki_slab *slab;
    const int64_t *rows;
} requesting;

static bool is_requested(const _Atomic uint64_t *requested, uint64_t page) {
    return atomic_load_explicit(&requested[page / 64], memory_order_relaxed) >> page % 64 & 1;
}

static __attribute__((noinline)) void request_pages(const requesting *work, uint64_t first, uint64_t last) {
    const rki_page_requests *requests = work->requests;
    while (first <= last && is_requested(requests->requested, first))
        first++;
    if (first > last)
        return;
    rki_announce_long_job();
    rki_os_request_pages(work->start + (first << requests->page_bits), (last - first + 1) << requests->page_bits);
    for (uint64_t page = first; page <= last; page++)
        requests->requested[page / 64] |= UINT64_C(1) << page % 64;
}

static void request_range(void *context, int64_t begin, int64_t end) {
    const requesting *work = context;
    const _Atomic uint64_t *requested = work->requests->requested;
    const int64_t *rows = work->rows, origin = work->slab->data - work->start, stride = work->slab->row_stride;
    const uint64_t reach = (uint64_t)(work->slab->width * rki_itemsize(work->slab->dtype) - 1);
    const int bits = work->requests->page_bits;
    for (int64_t i = begin; i < end; i++) {
        const uint64_t offset = (uint64_t)(origin + rows[i] * stride), first = offset >> bits,
                       last = (offset + reach) >> bits;
        if ((uint64_t)rows[i] < (uint64_t)work->slab->rows &&
            (!is_requested(requested, first) || !is_requested(requested, last) || last - first > 1))
            request_pages(work, first, last);
    }
}

/* A forked child counts its faults from 0 again. */
static void forget_dropped_pages(rki_page_requests *requests) {
    const long faults = rki_os_disk_faults();
    if (labs(faults - requests->disk_faults) > MOST_DISK_FAULTS) {
        requests->disk_faults = faults;
        rki_os_clear_pages((void *)requests->requested, requests->bitmap_bytes);
    }
}

void rki_request_pages(rki_page_requests *requests, char *start, const rki_slab *slab, const int64_t *rows,
                       int64_t count) {
    if (atomic_fetch_add(&requests->rows_unchecked, count) + count >= ROWS_PER_FAULT_COUNT) {
        requests->rows_unchecked = 0;
        forget_dropped_pages(requests);
    }
    if (slab->width > 0)
        rki_parallel(count, ROWS_PER_TASK, request_range,
                     &(requesting){.requests = requests, .start = start, .slab = slab, .rows = rows});
}
