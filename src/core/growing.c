#include "core/growing.h"

#include "core/memory.h"
#include "core/number.h"
#include "core/status.h"
#include "os/os.h"

/* Below this size the memory is a small block, which is copied when it doubles. It is a multiple of every page size. */
#define SMALLEST_MAPPED_BYTES ((int64_t)64 << 10)
/* Moving pages costs so little that the memory can grow by this small a share. */
#define SHARE_OF_GROWTH 16

static rk_status grow_small(rki_growing *memory, int64_t bytes) {
    rki_block block;
    RKI_TRY(rki_host_allocate((size_t)bytes, &block));
    memset(block.data, 0, (size_t)bytes);
    if (memory->bytes > 0)
        memcpy(block.data, memory->data, (size_t)memory->bytes);
    rki_host_release(&memory->block);
    *memory = (rki_growing){.data = block.data, .bytes = bytes, .block = block};
    return RK_OK;
}

static rk_status grow_pages(rki_growing *memory, int64_t bytes) {
    const bool is_mapped = memory->data && !memory->block.data;
    char *data = is_mapped ? rki_os_grow_pages(memory->data, memory->bytes, bytes) : rki_os_allocate_pages(bytes);
    if (!data)
        return RKI_FAIL(RK_ERROR_MEMORY, "out of memory: cannot grow a table to %lld bytes", (long long)bytes);
    if (memory->block.data)
        memcpy(data, memory->data, (size_t)memory->bytes);
    rki_host_release(&memory->block);
    rki_count_host_bytes(is_mapped ? bytes - memory->bytes : bytes);
    *memory = (rki_growing){.data = data, .bytes = bytes};
    return RK_OK;
}

static rk_status grow_file(rki_growing *memory, int64_t bytes) {
    RKI_TRY(rki_extend_scratch_file(memory->file, bytes, &memory->data));
    memory->bytes = bytes;
    return RK_OK;
}

rk_status rki_make_room(rki_growing *memory, int64_t bytes) {
    if (bytes <= memory->bytes)
        return RK_OK;
    if (!memory->file && rki_max(bytes, 2 * memory->bytes) < SMALLEST_MAPPED_BYTES)
        return grow_small(memory, rki_max(bytes, 2 * memory->bytes));
    const int64_t unit = bytes > SHARE_OF_GROWTH * RKI_HUGE_PAGE_BYTES ? RKI_HUGE_PAGE_BYTES : SMALLEST_MAPPED_BYTES;
    const int64_t num_units =
        rki_max(rki_ceil_div(bytes, unit), (memory->bytes + memory->bytes / SHARE_OF_GROWTH) / unit);
    return (memory->file ? grow_file : grow_pages)(memory, num_units * unit);
}

void rki_free_growing(rki_growing *memory) {
    if (memory->data && !memory->block.data && !memory->file) {
        rki_os_unmap(memory->data, (size_t)memory->bytes);
        rki_count_host_bytes(-memory->bytes);
    }
    rki_close_scratch_file(memory->file);
    rki_host_release(&memory->block);
    *memory = (rki_growing){0};
}
