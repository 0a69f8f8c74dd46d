#include "core/mapping.h"

#include "core/layout.h"
#include "core/number.h"
#include "core/page_requests.h"
#include "core/pool.h"
#include "os/os.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

struct rki_mapping {
    char *start;
    size_t bytes;
    int slot; /* -1 until it has one */
    rki_watched_file *file;
    _Atomic int accesses; /* how many are under way */
    rki_page_requests requests;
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

/* Gives the number of tensors that a dense one stands for, if it is a span or lazy. Some of them may be NULL. */
static int list_inner(const rk_tensor *tensor, rk_tensor *const **inner) {
    *inner = tensor->storage->members ? tensor->storage->members : tensor->parts;
    int count = 0;
    while (tensor->storage->members && (*inner)[count])
        count++;
    return tensor->parts[0] && !tensor->storage->members ? RKI_NUM_PARTS : count;
}

bool rki_reads_mapping(const rk_tensor *tensor) {
    if (!tensor || rki_is_rows(tensor))
        return false;
    rk_tensor *const *inner;
    for (int i = list_inner(tensor, &inner) - 1; i >= 0; i--)
        if (rki_reads_mapping(inner[i]))
            return true;
    return rki_is_mapped(tensor);
}

typedef struct counting {
    const char *name;
    int change;
    const rki_mapping *last;
    rk_status status;
} counting;

/* Adds the change to the count of accesses of each mapping that the tensors read, and checks its file. Neighbours from
 * one file count once, so that many tensors cost one check. */
static rk_status count_access(counting *work, rk_tensor *const *tensors, int count) {
    for (int i = 0; i < count; i++) {
        if (!tensors[i] || rki_is_rows(tensors[i]))
            continue;
        rk_tensor *const *inner;
        const int num_inner = list_inner(tensors[i], &inner);
        (void)count_access(work, inner, num_inner);
        rki_mapping *map = tensors[i]->storage->mapping;
        if (!map || map == work->last)
            continue;
        work->last = map;
        map->accesses += work->change;
        accesses_in_process += work->change;
        if (work->status == RK_OK)
            work->status = check_unchanged(work->name, map->file);
    }
    return work->status;
}

rk_status rki_begin_mapped_access(const char *name, rk_tensor *const *tensors, int count) {
    return count_access(&(counting){.name = name, .change = 1}, tensors, count);
}

rk_status rki_end_mapped_access(const char *name, rk_tensor *const *tensors, int count, rk_status status) {
    RKI_TRY(count_access(&(counting){.name = name, .change = -1}, tensors, count));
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
    rki_close_page_requests(&map->requests);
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
    map->bytes = (size_t)(head + bytes);
    map->start = rki_os_map(file, offset - head, map->bytes);
    if (!map->start || !rki_open_page_requests(&map->requests, head + bytes))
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
    *map = (rki_mapping){.slot = -1};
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

void rki_request_rows(const rk_tensor *tensor, const rki_slab *slab, const int64_t *rows, int64_t count) {
    rki_mapping *map = tensor->storage->mapping;
    rki_request_pages(&map->requests, map->start, slab, rows, count);
}
