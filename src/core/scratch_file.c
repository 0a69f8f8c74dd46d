#include "core/scratch_file.h"

#include "core/number.h"
#include "core/pool.h"
#include "core/tuning.h"
#include "os/os.h"

#include <errno.h>
#include <stdlib.h>

#define WORD_BITS 64
/* Reading how much memory is free takes as long as writing to a few dozen new pages. */
#define BYTES_PER_CHECK ((int64_t)16 << 20)
/* Unwritten pages take at most this many bytes for each that is still free, which leaves the program a quarter. */
#define BYTES_PER_FREE_BYTE 3

struct rki_scratch_file {
    int descriptor;
    char *data;
    int64_t bytes, page_bytes;
    rki_page_requests requests;
    uint64_t *unwritten; /* a bit for each page that the file does not have yet */
    int64_t unwritten_bytes, unchecked_bytes;
    int64_t next_page; /* where writing back goes on, so that it passes through the file in order */
};

/* Of all the process's files. */
static _Atomic int64_t all_unwritten_bytes;

static rk_status fail_to(const char *action) {
    const int reason = errno;
    const bool is_full = reason == ENOSPC || reason == EDQUOT || reason == EFBIG;
    const rk_status status = is_full ? RK_ERROR_DISK_FULL : reason == ENOMEM ? RK_ERROR_MEMORY : RK_ERROR_FILE;
    return RKI_FAIL(status, "cannot %s a table's scratch file: %s", action, strerror(reason));
}

rk_status rki_open_scratch_file(const char *folder, rki_scratch_file **result) {
    rki_scratch_file *file = calloc(1, sizeof *file);
    if (!file)
        return RKI_OUT_OF_MEMORY();
    file->page_bytes = rki_os_page_bytes();
    file->descriptor = rki_os_open_scratch_file(folder);
    if (file->descriptor == RKI_NO_FILE) {
        const rk_status status = fail_to("make");
        free(file);
        return status;
    }
    *result = file;
    return RK_OK;
}

void rki_close_scratch_file(rki_scratch_file *file) {
    if (!file)
        return;
    all_unwritten_bytes -= file->unwritten_bytes;
    if (file->data)
        rki_os_unmap(file->data, (size_t)file->bytes);
    rki_os_close(file->descriptor);
    rki_close_page_requests(&file->requests);
    free(file->unwritten);
    free(file);
}

static size_t words_for(const rki_scratch_file *file, int64_t bytes) {
    return (size_t)rki_ceil_div(bytes / file->page_bytes, WORD_BITS);
}

rk_status rki_extend_scratch_file(rki_scratch_file *file, int64_t bytes, char **data) {
    const size_t old_words = words_for(file, file->bytes), words = words_for(file, bytes);
    uint64_t *unwritten = realloc(file->unwritten, words * sizeof *unwritten);
    if (!unwritten)
        return RKI_OUT_OF_MEMORY();
    memset(unwritten + old_words, 0, (words - old_words) * sizeof *unwritten);
    file->unwritten = unwritten;
    char *moved = rki_open_page_requests(&file->requests, bytes)
                      ? rki_os_grow_scratch_file(file->descriptor, file->data, file->bytes, bytes)
                      : NULL;
    if (!moved)
        return fail_to("grow");
    *data = file->data = moved;
    file->bytes = bytes;
    return RK_OK;
}

void rki_fetch_scratch_rows(rki_scratch_file *file, const rki_slab *slab, const int64_t *rows, int64_t count) {
    if (file->data)
        rki_request_pages(&file->requests, file->data, slab, rows, count);
}

/* ---- Writing pages back ---- */

static bool is_unwritten(const rki_scratch_file *file, int64_t page) {
    return file->unwritten[page / WORD_BITS] >> page % WORD_BITS & 1;
}

/* Gives a range of pages to the file, after which the system may drop them from memory whenever it needs to. */
static rk_status write_pages(rki_scratch_file *file, int64_t begin, int64_t end) {
    const int64_t offset = begin * file->page_bytes, bytes = (end - begin) * file->page_bytes;
    if (!rki_os_write(file->descriptor, offset, bytes, file->data + offset))
        return fail_to("write");
    rki_os_clear_pages(file->data + offset, (size_t)bytes);
    for (int64_t page = begin; page < end; page++)
        file->unwritten[page / WORD_BITS] &= ~(UINT64_C(1) << page % WORD_BITS);
    file->unwritten_bytes -= bytes;
    all_unwritten_bytes -= bytes;
    return RK_OK;
}

static rk_status write_back(rki_scratch_file *file, int64_t bytes) {
    const int64_t num_pages = file->bytes / file->page_bytes, kept = rki_max(file->unwritten_bytes - bytes, 0);
    while (file->unwritten_bytes > kept) {
        rki_announce_long_job();
        int64_t begin = file->next_page;
        while (begin < num_pages && !is_unwritten(file, begin))
            begin = file->unwritten[begin / WORD_BITS] ? begin + 1 : (begin / WORD_BITS + 1) * WORD_BITS;
        int64_t end = begin;
        while (end < num_pages && is_unwritten(file, end) && (end - begin) * file->page_bytes < BYTES_PER_CHECK)
            end++;
        if (begin < end)
            RKI_TRY(write_pages(file, begin, end));
        file->next_page = end < num_pages ? end : 0;
    }
    return RK_OK;
}

/* The bytes that must be written back before that many more are in memory. */
static int64_t find_excess(rki_scratch_file *file, int64_t new_bytes) {
    const int64_t held = all_unwritten_bytes + new_bytes;
    int64_t excess = held - rki_tuning.most_unwritten_pages * file->page_bytes;
    if ((file->unchecked_bytes += new_bytes) >= BYTES_PER_CHECK) {
        const int64_t left = rki_os_free_memory() - new_bytes - BYTES_PER_CHECK;
        excess = rki_max(excess, (held - BYTES_PER_FREE_BYTE * left) / (BYTES_PER_FREE_BYTE + 1));
        file->unchecked_bytes = 0;
    }
    return excess;
}

/* Gives the bytes of the rows' pages that are not marked as unwritten, and with `marks` marks them. */
static int64_t visit_pages(rki_scratch_file *file, const rki_slab *slab, const int64_t *rows, int64_t count,
                           bool marks) {
    const int bits = file->requests.page_bits;
    int64_t num_new = 0;
    for (int64_t i = 0, previous = -1; i < count; i++) {
        const int64_t offset = rows[i] * slab->row_stride, last = (offset + slab->row_stride - 1) >> bits;
        for (int64_t page = offset >> bits; page <= last; previous = page++) {
            if (page == previous || is_unwritten(file, page))
                continue;
            num_new++;
            file->unwritten[page / WORD_BITS] |= (uint64_t)marks << page % WORD_BITS;
        }
    }
    return num_new * file->page_bytes;
}

rk_status rki_open_scratch_rows(rki_scratch_file *file, const rki_slab *slab, const int64_t *rows, int64_t count) {
    const int64_t most_new_bytes = visit_pages(file, slab, rows, count, false);
    if (most_new_bytes == 0)
        return RK_OK;
    rki_fetch_scratch_rows(file, slab, rows, count);
    RKI_TRY(write_back(file, find_excess(file, most_new_bytes)));
    const int64_t new_bytes = visit_pages(file, slab, rows, count, true);
    file->unwritten_bytes += new_bytes;
    all_unwritten_bytes += new_bytes;
    return RK_OK;
}
