/* What the passes over a graph share. plan.c surveys the program and calls them in turn. */
#ifndef ROWKIT_GRAPH_PLAN_H
#define ROWKIT_GRAPH_PLAN_H

#include "graph/graph.h"

#define RKI_NO_NODE (-1)
#define RKI_MANY_NODES (-2)

/* What is known of a slot. An output counts as many nodes. */
typedef struct rki_facts {
    int source;       /* the node that makes it, or RKI_NO_NODE */
    int num_uses;     /* of its shape or its elements */
    int reader;       /* the one node that needs its elements, or one of the two above */
    int base;         /* a slot that stands for all that may share its memory; inputs and captured tensors have one */
    int last_write;   /* for a base, the latest node so far that may write to it */
    int last_grouper; /* the latest node so far that groups it */
} rki_facts;

typedef struct rki_planner {
    const rk_graph *graph;
    rki_program *program;
    rki_facts *facts; /* for each slot, and then for the base of inputs and captured tensors */
    struct rki_batch {
        int first, last, count;
    } batches[2]; /* the latest of lookups, and of groupings */
} rki_planner;

static inline rki_node *rki_node_at(const rki_planner *planner, int index) {
    return planner->program->nodes.items[index];
}

/* Whether a node from `first` on, and before the one being visited, may change a slot. RKI_NO_SLOT is allowed. */
bool rki_is_written_since(const rki_planner *planner, int slot, int first);

/* The same for any operand whose elements the node needs. */
bool rki_inputs_written_since(const rki_planner *planner, const rki_node *node, int first);

/* ---- The passes. Each is called for every node in order. ---- */

void rki_fuse_update(rki_planner *planner, int index);
void rki_extend_chain(rki_planner *planner, int index);
void rki_share_grouping(rki_planner *planner, int index);
void rki_join_batch(rki_planner *planner, int index);

#endif
