/* Finds handles that a tape never saw made, but that share elements with one of its variables. The variables that may
 * have such aliases are kept in the order of their addresses, so a search does not grow with their number. */
#include "autograd/tape.h"

#include <stdlib.h>

static int compare_beginnings(const void *a, const void *b) {
    const uintptr_t first = ((const rki_region *)a)->extent.begin, second = ((const rki_region *)b)->extent.begin;
    return (first > second) - (first < second);
}

void rki_add_region(rk_tape *tape, const rk_tensor *tensor) {
    tape->is_out_of_memory |= !RKI_PUSH(tape->regions, (rki_region){.tensor = tensor, .extent = rki_extent_of(tensor)});
}

void rki_sort_regions(rk_tape *tape) {
    rki_region *regions = tape->regions.items;
    if (tape->regions.count > 1)
        qsort(regions, (size_t)tape->regions.count, sizeof *regions, compare_beginnings);
    uintptr_t reach = 0;
    for (int i = 0; i < tape->regions.count; i++) {
        reach = regions[i].extent.end > reach ? regions[i].extent.end : reach;
        regions[i].reach = reach;
    }
}

bool rki_is_unseen_alias(const rk_tape *tape, const rk_tensor *tensor) {
    if (tape->regions.count == 0 || !rki_may_have_aliases(tensor))
        return false;
    const rki_region *regions = tape->regions.items;
    const rki_extent extent = rki_extent_of(tensor);
    int low = 0, high = tape->regions.count;
    while (low < high) {
        const int middle = low + (high - low) / 2;
        if (regions[middle].extent.begin < extent.end)
            low = middle + 1;
        else
            high = middle;
    }
    for (int i = low - 1; i >= 0 && regions[i].reach > extent.begin; i--)
        if (rki_are_aliases(regions[i].tensor, tensor))
            return true;
    return false;
}
