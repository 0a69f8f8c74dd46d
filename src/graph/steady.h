/* Ids and weights are steady if they are the same as in the graph's last replay. A replay swaps them for a frozen copy,
 * which remembers how it was sorted. It compares them with that copy first, so a change is never missed. */
#pragma once

#include "dispatch/scope.h"

/* What a graph knows of the tensors that its last replay met. The zero value is empty. */
typedef struct rki_steady_list {
    RKI_ARRAY(struct rki_steady_entry) entries;
    _Atomic uint64_t clock;
    _Atomic bool has_entries;
} rki_steady_list;

/* One replay's use of the list. The times are from its clock, and 0 until they are needed. */
typedef struct rki_steady_visit {
    rki_steady_list *list;
    uint64_t began;
    uint64_t last_write; /* memory that was compared since then has not been written by the replay */
} rki_steady_visit;

static inline rki_steady_visit rki_begin_visit(rki_steady_list *list) {
    return (rki_steady_visit){.list = list};
}

/* Forgets the tensors that the replay did not meet. */
void rki_end_visit(rki_steady_visit *visit);

static inline void rki_note_write(rki_steady_visit *visit) {
    visit->last_write = 0;
}

/* The frozen copy of a tensor if it is steady, and otherwise the tensor itself. Either argument may be NULL. */
rk_tensor *rki_steady(rki_scope *scope, rki_steady_visit *visit, rk_tensor *tensor);

void rki_clear_steady(rki_steady_list *list);
