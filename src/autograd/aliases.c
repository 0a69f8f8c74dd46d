#include "autograd/aliases.h"

void rki_add_region(rk_tape *tape, const rk_tensor *tensor) {
    if (tensor->size > 0)
        tape->is_out_of_memory |= !RKI_PUSH(tape->regions, rki_region_of(tensor, 0));
}

bool rki_is_unseen_alias(const rk_tape *tape, const rk_tensor *tensor) {
    if (tape->regions.count == 0 || !rki_may_have_aliases(tensor))
        return false;
    int first, end;
    rki_find_candidates(tape->regions.items, tape->regions.count, tensor, &first, &end);
    for (int i = first; i < end; i++)
        if (rki_are_aliases(tape->regions.items[i].tensor, tensor))
            return true;
    return false;
}
