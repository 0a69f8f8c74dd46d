/* What a graph holds. Its nodes are calls, and its slots the dense tensors that pass between them. */
#ifndef ROWKIT_GRAPH_GRAPH_H
#define ROWKIT_GRAPH_GRAPH_H

#include "dispatch/op.h"
#include "rowkit/graph.h"

#define RKI_NO_SLOT (-1)
#define RKI_WRITTEN_BY_THEN UINT64_MAX
#define RKI_MAX_BATCH 64

/* What a slot's shape may change with, from one replay to the next. */
enum { RKI_FOLLOWS_INPUTS = 1, RKI_FOLLOWS_DATA = 2 };

typedef struct rki_slot {
    rki_spec spec;       /* as it was recorded */
    rk_tensor *captured; /* retained; NULL for an input or a node's result */
    unsigned follows;
    bool needs_true_size; /* it reaches an output, or an op that takes no padding */
    bool has_fixed_depth; /* an input whose last axis must keep its length */
    uint64_t version;    /* of its storage when the graph met it; RKI_WRITTEN_BY_THEN if an update had just run on it */
    bool is_overwritten; /* it is among the graph's `overwritten` */
} rki_slot;

/* Every node makes its checks in its own place, so a replay fails as the eager calls would. */
typedef enum rki_fate {
    RKI_RUNS,
    RKI_DROPPED, /* nothing reads its elements, so its result is a sketch */
    RKI_CHAINED, /* likewise, but a later node computes them on its way */
} rki_fate;

/* One allocation, with the attributes at its end. Other nodes are named by their places in the program. */
typedef struct rki_node {
    const rki_op *op;
    const void *attrs;
    int result; /* RKI_NO_SLOT if it has none, or writes it to `out` */
    int num_inputs;
    rki_linking linking;

    /* What the passes have decided. */
    rki_fate fate;
    bool may_pad;
    int chain_length, chain[RKI_MAX_LINKS - 1]; /* the nodes that it computes on its way, in order */
    bool leads_batch;
    int next_in_batch; /* or 0 */
    int grouping;      /* which it shares with other nodes, from 1; or 0 */
    bool ends_grouping;

    int operands[]; /* the slots of the inputs and then of `out`, or RKI_NO_SLOT */
} rki_node;

typedef struct rki_program {
    RKI_ARRAY(rki_node *) nodes;
    int *last_uses; /* for each slot, the last node that needs it; past them all for an output */
    int num_groupings;
} rki_program;

/* An input or an output: one slot, or one for each part of a row tensor. */
typedef struct rki_port {
    int num_parts;
    int slots[RKI_NUM_PARTS];
} rki_port;

/* To a tape, an input may be the same tensor as an earlier one, or as a captured one. */
typedef struct rki_kinship {
    uint64_t identity;   /* of the input that was recorded */
    rk_tensor *stand_in; /* retained while recording */
    int first_equal;     /* the first input slot with that identity */
} rki_kinship;

struct rk_graph {
    rki_observer observer;
    RKI_ARRAY(rki_slot) slots; /* the inputs' come first */
    rki_program recorded;      /* for a replay that a tape or a graph observes */
    rki_program planned;       /* for any other */
    RKI_ARRAY(rki_port) inputs, outputs;
    RKI_ARRAY(rki_kinship) kinships; /* for each input slot */
    RKI_ARRAY(int) watched;          /* the input and captured slots that a tape follows */
    RKI_ARRAY(int) overwritten;      /* those that are written before some backward pass */
    uint64_t aliasing;               /* rki_aliasing_of the inputs that were recorded */
    rki_dict slot_by_id;             /* while recording */
    rki_dict captured_identities;
    int most_operands;
    const char *obstacle;
    bool has_ended, is_out_of_memory;
    bool read_a_size, has_tape;
};

/* A node with no operands yet, or NULL if memory runs out. */
rki_node *rki_new_node(const rki_op *op, const void *attrs, int num_inputs);

/* A hash of which inputs share elements with tensors that a tape follows or that are written before a backward pass, or
 * the other way round. A recording shows that no gradient is lost or wrong only for its own such pairs. NULL `inputs`
 * stand for the recorded ones. */
uint64_t rki_aliasing_of(const rk_graph *graph, rk_tensor *const *inputs);

/* Makes the planned program, and finds both programs' last uses. False if memory runs out. */
bool rki_plan(rk_graph *graph);

static inline int rki_count_parts(const rk_tensor *tensor) {
    return rki_is_rows(tensor) ? RKI_NUM_PARTS : 1;
}

static inline rk_tensor *rki_part(rk_tensor *tensor, int index) {
    return rki_is_rows(tensor) ? tensor->parts[index] : tensor;
}

#endif
