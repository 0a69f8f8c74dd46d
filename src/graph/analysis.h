/* What the passes over a graph know of its planned program: who makes, reads and writes each slot. */
#pragma once

#include "graph/graph.h"

#define RKI_NO_NODE (-1)
#define RKI_MANY_NODES (-2)

/* An output of the graph counts as a use by many nodes. */
typedef struct rki_slot_facts {
    int source;       /* the node that makes it, or RKI_NO_NODE */
    int num_uses;     /* of its shape or its elements */
    int reader;       /* the one node that needs its elements, or RKI_NO_NODE or RKI_MANY_NODES */
    int base;         /* slots that may share memory have equal bases, as all inputs and captured tensors do */
    int last_write;   /* for a base, the latest node so far that may write to it */
    int last_grouper; /* the latest node so far that groups it */
} rki_slot_facts;

typedef struct rki_parallel_group {
    int first, last, count; /* of its nodes */
} rki_parallel_group;

typedef struct rki_analysis {
    const rk_graph *graph;
    rki_program *program;
    rki_slot_facts *facts;                 /* for each slot, and then for the base of inputs and captured tensors */
    rki_parallel_group lookups, groupings; /* the latest of each kind */
} rki_analysis;

/* A pass is called for each node in turn, with the facts as they are just before that node runs. */
typedef void rki_pass(rki_analysis *analysis, int index);

/* Analyses the program, and calls each of the passes, up to a NULL, on each node. */
void rki_run_passes(rki_analysis *analysis, rki_pass *const *passes);

/* For a pass that walks backwards. The first forgets all uses but the outputs; the second adds one node's uses. */
void rki_reset_facts(const rki_analysis *analysis);
void rki_note_uses(const rki_analysis *analysis, int index);

static inline rki_node *rki_node_at(const rki_analysis *analysis, int index) {
    return analysis->program->nodes.items[index];
}

/* Whether a node reads or writes the elements of an operand, of which `out` is the last. */
bool rki_needs_elements(const rki_node *node, int operand);

/* Whether a node from `first` on, and before the one being visited, may change a slot. RKI_NO_SLOT is allowed. */
bool rki_is_written_since(const rki_analysis *analysis, int slot, int first);

/* The same for any input whose elements the node needs. */
bool rki_inputs_written_since(const rki_analysis *analysis, const rki_node *node, int first);

/* Whether an earlier node would see the same inputs if it ran in place of the one being visited. */
bool rki_can_postpone(const rki_analysis *analysis, const rki_node *node);

/* Whether a slot has the values of a lookup's gradient, perhaps clipped, joined with others, or without some rows. */
bool rki_holds_lookup_gradients(const rki_analysis *analysis, int slot);
