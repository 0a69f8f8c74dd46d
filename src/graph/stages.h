/* Starts each node of a replay on a GPU at the earliest stage of the bundle at which its operands are ready. The
 * kernels of a model's tables then meet in the same stages, and share their launches; see dispatch/bundle.h. */
#pragma once

#include "graph/node.h"

/* The stages at which things are ready. */
typedef struct rki_stages {
    int64_t of_writes; /* no node starts before the last write has ended */
    int64_t of_all;    /* and no write before all earlier nodes have */
    int64_t *of_groupings;
    int64_t of_slots[];
} rki_stages;

/* Free it with rki_return_piece. NULL if memory runs out. */
rki_stages *rki_new_stages(int num_slots, int num_groupings);

void rki_start_node(const rki_stages *stages, const rki_program *program, const rki_node *node);

/* Flushes the bundle if the node has written. */
rk_status rki_finish_node(rki_stages *stages, const rki_node *node);
