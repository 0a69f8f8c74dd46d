#include "core/mapped_ranges.h"

#include <pthread.h>

/* Each takes two of the 65,530 mappings that Linux allows a process, so this leaves half to the program. */
#define NUM_SLOTS 16384

/* A signal handler searches these, so only writers take the lock. A free slot's `end` is 0. */
static struct {
    _Atomic uintptr_t start, end;
    rki_mapping *_Atomic map;
} slots[NUM_SLOTS];
/* No range has ever been lower. This spares the search for small arrays, since the heap lies below all mappings. */
static _Atomic uintptr_t lowest_start = UINTPTR_MAX;
static pthread_mutex_t slots_lock = PTHREAD_MUTEX_INITIALIZER;
_Atomic int rki_mapping_slots_used;

static void lock_slots(void) {
    pthread_mutex_lock(&slots_lock);
}

static void unlock_slots(void) {
    pthread_mutex_unlock(&slots_lock);
}

__attribute__((constructor)) static void set_up_slots(void) {
    pthread_atfork(lock_slots, unlock_slots, unlock_slots);
}

rk_status rki_add_mapped_range(rki_mapping *map, const void *start, size_t bytes, int *result) {
    const uintptr_t first = (uintptr_t)start;
    lock_slots();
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
    unlock_slots();
    return slot < NUM_SLOTS ? RK_OK : RKI_FAIL(RK_ERROR_MEMORY, "map_file: %d mappings are in use", NUM_SLOTS);
}

void rki_remove_mapped_range(int slot) {
    lock_slots();
    slots[slot].end = 0;
    while (rki_mapping_slots_used > 0 && !slots[rki_mapping_slots_used - 1].end)
        rki_mapping_slots_used--;
    unlock_slots();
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
