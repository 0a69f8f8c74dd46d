#include "core/mapped_ranges.h"

#include "os/os.h"

/* A mapped file takes two of the 65,530 mappings that Linux allows a process, so this leaves half to the program. */
#define NUM_SLOTS 16384

/* A signal handler searches these, so only writers take the lock. A free slot's `end` is 0. */
static struct {
    _Atomic uintptr_t start, end;
    rki_mapping *_Atomic map;
} slots[NUM_SLOTS];
/* The lowest address of any range so far. Small arrays skip the search, because the heap lies below all mappings. */
static _Atomic uintptr_t lowest_start = UINTPTR_MAX;
static rki_lock slots_lock = RKI_LOCK_INIT;
_Atomic int rki_mapping_slots_used;

__attribute__((constructor)) static void set_up_slots(void) {
    rki_os_hold_across_fork(&slots_lock);
}

rk_status rki_add_mapped_range(rki_mapping *map, const void *start, size_t bytes, int *result) {
    const uintptr_t first = (uintptr_t)start;
    rki_os_lock(&slots_lock);
    int slot = 0;
    while (slot < NUM_SLOTS && slots[slot].end)
        slot++;
    if (slot < NUM_SLOTS) {
        *result = slot;
        slots[slot].map = map;
        slots[slot].start = first;
        slots[slot].end = first + bytes;
        if (first < lowest_start)
            lowest_start = first;
        if (slot >= rki_mapping_slots_used)
            rki_mapping_slots_used = slot + 1;
    }
    rki_os_unlock(&slots_lock);
    return slot < NUM_SLOTS ? RK_OK : RKI_FAIL(RK_ERROR_MEMORY, "map_file: %d mappings are in use", NUM_SLOTS);
}

void rki_remove_mapped_range(int slot) {
    rki_os_lock(&slots_lock);
    slots[slot].end = 0;
    while (rki_mapping_slots_used > 0 && !slots[rki_mapping_slots_used - 1].end)
        rki_mapping_slots_used--;
    rki_os_unlock(&slots_lock);
}

rki_mapping *rki_mapping_at(const void *address) {
    const uintptr_t place = (uintptr_t)address;
    if (place < lowest_start)
        return NULL;
    for (int slot = 0, used = rki_mapping_slots_used; slot < used; slot++) {
        /* `end` is read twice, so that the bounds are not those of two ranges that had the slot in turn. */
        const uintptr_t end = slots[slot].end;
        if (place < end && place >= slots[slot].start && slots[slot].end == end)
            return slots[slot].map;
    }
    return NULL;
}
