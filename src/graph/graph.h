/* What a graph holds. Its nodes are calls, and its slots the dense tensors that pass between them. */
#ifndef ROWKIT_GRAPH_GRAPH_H
#define ROWKIT_GRAPH_GRAPH_H

#include "ops/op.h"
#include "rowkit/graph.h"

#define RKI_NO_SLOT (-1)

/* What a slot's shape may change with, from one replay to the next. */
enum { RKI_FOLLOWS_INPUTS = 1, RKI_FOLLOWS_DATA = 2 };

typedef struct rki_slot {
    rki_spec spec;       /* as it was recorded */
    rk_tensor *captured; /* retained; NULL for an input or a node's result */
    unsigned follows;
    int last_use;         /* the last node that needs it; past them all for an output */
    bool needs_true_size; /* it reaches an output, or an op that takes no padding */
    bool has_fixed_depth; /* an input whose last axis must keep its length */
} rki_slot;

/* One allocation, with the attributes at its end. */
typedef struct rki_node {
    const rki_op *op;
    const void *attrs;
    int result; /* RKI_NO_SLOT if it has none, or writes it to `out` */
    bool may_pad;
    int num_inputs;
    int operands[]; /* the slots of the inputs and then of `out`, or RKI_NO_SLOT */
} rki_node;

/* An input or an output: one slot, or one for each part of a row tensor. */
typedef struct rki_port {
    int num_parts;
    int slots[RKI_NUM_PARTS];
} rki_port;

/* To a tape, an input may be the same tensor as an earlier one, or as a captured one. */
typedef struct rki_kinship {
    uint64_t identity; /* of the input that was recorded */
    int first_equal;   /* the first input slot with that identity */
} rki_kinship;

struct rk_graph {
    rki_observer observer;
    RKI_ARRAY(rki_slot) slots; /* the inputs' come first */
    RKI_ARRAY(rki_node *) nodes;
    RKI_ARRAY(rki_port) inputs, outputs;
    RKI_ARRAY(rki_kinship) kinships; /* for each input slot */
    rki_map slot_by_id;              /* while recording */
    rki_map captured_identities;
    int most_operands;
    const char *obstacle;
    bool has_ended, is_out_of_memory;
    bool read_a_size, has_tape;
};

static inline int rki_count_parts(const rk_tensor *tensor) {
    return rki_is_rows(tensor) ? RKI_NUM_PARTS : 1;
}

static inline rk_tensor *rki_part(rk_tensor *tensor, int index) {
    return rki_is_rows(tensor) ? tensor->parts[index] : tensor;
}

#endif
