#include "core/mapping.h"

#include "core/layout.h"
#include "core/number.h"
#include "core/pool.h"
#include "os/os.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

/* The rows that a thread looks up in the bitmap at a time. */
#define ROWS_PER_TASK 1024
/* Counting the page faults takes a system call, so it is done once for this many rows. */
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
    /* Requesting a page that is already there costs many times a row's read, so a bitmap notes the pages requested. */
    _Atomic uint64_t *requested;
    _Atomic long disk_faults; /* the process's count when the bitmap was last empty */
    _Atomic int64_t rows_unchecked;
};

/* ---- A file that shrinks during an op ---- */

static _Atomic int accesses_in_process;

/* Replaces the mapping with zeros, so that the op runs to its end and fails there. Outside an op nothing would report
 * the zeros, so the fault stands. */
static bool recover_from_bus_error(const void *address) {
    /* A signal that another handler passed on has no address. The read faults again on return, this time with one. */
    if (!address)
        return accesses_in_process > 0;
    rki_mapping *map = rki_mapping_at(address);
    if (!map)
        return false;
    if (map->accesses > 0) {
        rki_os_mark_file_unreadable(map->file);
        if (rki_os_replace_with_zeros(map->start, map->bytes))
            return true;
    }
    rki_os_print_error("rowkit: another library read an array over a mapped file that has been truncated. Give it a "
                       "copy, and replace a file that is in use by renaming.\n");
    return false;
}

static void install_handler(void) {
    rki_os_catch_bus_errors(recover_from_bus_error);
}

/* ---- Accesses ---- */

static __attribute__((cold)) rk_status report_change(const char *name, const rki_watched_file *file,
                                                     rki_file_state state) {
    if (state == RKI_FILE_CLOSED)
        return RKI_FAIL(RK_ERROR_STATE,
                        "%s: the program has closed the descriptor that rowkit keeps for a mapped file; load the file "
                        "again",
                        name);
    char path[RKI_MESSAGE_BYTES / 2];
    const char *shown = rki_os_file_path(file, path, sizeof path) ? path : "of a tensor";
    if (state == RKI_FILE_UNREADABLE)
        return RKI_FAIL(RK_ERROR_STATE, "%s: the mapped file %s was truncated or could not be read; load it again",
                        name, shown);
    return RKI_FAIL(RK_ERROR_STATE,
                    "%s: the mapped file %s has been overwritten, truncated or touched since it was loaded; load it "
                    "again. To replace a file that is in use, write a new one and rename it, as rowkit's save does",
                    name, shown);
}

static rk_status check_unchanged(const char *name, rki_watched_file *file) {
    const rki_file_state state = rki_os_file_state(file);
    return state == RKI_FILE_UNCHANGED ? RK_OK : report_change(name, file, state);
}

/* Adds `change` to the count of accesses of each tensor's mapping, and checks its file. Neighbours from one file count
 * once, so that many tensors cost one check. */
static rk_status count_access(const char *name, rk_tensor *const *tensors, int count, int change) {
    rk_status status = RK_OK;
    const rki_mapping *last = NULL;
    for (int i = 0; i < count; i++) {
        rki_mapping *map = tensors[i] && !rki_is_rows(tensors[i]) ? tensors[i]->storage->mapping : NULL;
        if (!map || map == last)
            continue;
        last = map;
        map->accesses += change;
        accesses_in_process += change;
        if (status == RK_OK)
            status = check_unchanged(name, map->file);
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
    return rki_is_mapped(tensor) ? check_unchanged(name, tensor->storage->mapping->file) : RK_OK;
}

/* ---- Tensors from files ---- */

static void unmap(void *context) {
    rki_mapping *map = context;
    if (map->slot >= 0)
        rki_remove_mapped_range(map->slot);
    if (map->start)
        rki_os_unmap(map->start, map->bytes);
    if (map->requested)
        rki_os_unmap((void *)map->requested, map->bitmap_bytes);
    if (map->file)
        rki_os_release_file(map->file);
    free(map);
}

/* ENODEV is a file system that cannot map, and ENFILE the system's limit on open files. */
static rk_status fail_with_errno(int64_t bytes) {
    const bool may_be_read = errno == ENOMEM || errno == ENODEV || errno == ENFILE || errno == EAGAIN;
    return RKI_FAIL(may_be_read ? RK_ERROR_MEMORY : RK_ERROR_VALUE, "map_file: cannot map %" PRId64 " bytes: %s", bytes,
                    strerror(errno));
}

static rk_status check_range(int file, int64_t offset, int64_t bytes) {
    const int64_t size = rki_os_file_bytes(file);
    if (size < 0)
        return fail_with_errno(bytes);
    if (offset < 0 || offset > size || bytes > size - offset)
        return RKI_FAIL(RK_ERROR_VALUE,
                        "map_file: %" PRId64 " bytes at offset %" PRId64 " do not lie within a file of %" PRId64, bytes,
                        offset, size);
    return RK_OK;
}

/* If it fails, `unmap` releases whatever it had acquired. */
static rk_status fill_mapping(rki_mapping *map, int file, int64_t offset, int64_t bytes, char **data) {
    map->file = rki_os_watch_file(file);
    if (!map->file)
        return fail_with_errno(bytes);
    /* The size is checked after the watch has begun, so that no change can fall between the two. */
    RKI_TRY(check_range(file, offset, bytes));
    const int64_t page = rki_os_page_bytes(), head = offset % page;
    map->page_bits = __builtin_ctzll((uint64_t)page);
    map->bytes = (size_t)(head + bytes);
    map->bitmap_bytes = (size_t)((head + bytes) / page / 64 + 1) * 8;
    map->requested = rki_os_map(RKI_NO_FILE, 0, map->bitmap_bytes);
    map->start = rki_os_map(file, offset - head, map->bytes);
    if (!map->start || !map->requested)
        return fail_with_errno(bytes);
    *data = map->start + head;
    return rki_add_mapped_range(map, map->start, map->bytes, &map->slot);
}

rk_status rki_map_tensor(const rki_spec *spec, int file, int64_t offset, rk_tensor **result) {
    static rki_once once = RKI_ONCE_INIT;
    rki_os_once(&once, install_handler);
    rki_mapping *map = malloc(sizeof *map);
    if (!map)
        return RKI_OUT_OF_MEMORY();
    *map = (rki_mapping){.slot = -1, .disk_faults = rki_os_disk_faults()};
    const int64_t bytes = rki_product(spec->shape, 0, spec->ndim) * rki_itemsize(spec->dtype);
    char *data = NULL;
    rk_status status = fill_mapping(map, file, offset, bytes, &data);
    if (status == RK_OK)
        status = rki_tensor_borrow(spec, data, &(rk_wrap_options){.release = unmap, .context = map}, result);
    if (status != RK_OK)
        unmap(map);
    return status;
}

rk_status rki_read_tensor(const rki_spec *spec, int file, int64_t offset, rk_tensor **result) {
    const int64_t bytes = rki_product(spec->shape, 0, spec->ndim) * rki_itemsize(spec->dtype);
    rk_tensor *tensor;
    RKI_TRY(check_range(file, offset, bytes));
    RKI_TRY(rki_tensor_new("map_file", spec, &tensor));
    const int64_t count = rki_os_read(file, offset, bytes, tensor->data);
    if (count == bytes) {
        *result = tensor;
        return RK_OK;
    }
    rki_set_error("map_file: cannot read %" PRId64 " bytes: %s", bytes,
                  count < 0 ? strerror(errno) : "the file was truncated");
    rk_tensor_release(tensor);
    return RK_ERROR_VALUE;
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
    rki_os_request_pages(map->start + (first << map->page_bits), (last - first + 1) << map->page_bits);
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
    const long faults = rki_os_disk_faults();
    if (labs(faults - map->disk_faults) > MOST_DISK_FAULTS) {
        map->disk_faults = faults;
        rki_os_clear_pages((void *)map->requested, map->bitmap_bytes);
    }
}

void rki_request_rows(const rk_tensor *tensor, const rki_slab *slab, const int64_t *rows, int64_t count) {
    rki_mapping *map = tensor->storage->mapping;
    if (atomic_fetch_add(&map->rows_unchecked, count) + count >= ROWS_PER_FAULT_COUNT) {
        map->rows_unchecked = 0;
        forget_dropped_pages(map);
    }
    if (slab->width > 0)
        rki_parallel(count, ROWS_PER_TASK, request_range, &(requesting){.map = map, .slab = slab, .rows = rows});
}
