/* A program is a list of nodes. A node is a recorded call, which names its tensors by the numbers of their slots. */
#pragma once

#include "dispatch/op.h"

#define RKI_NO_SLOT (-1)
#define RKI_MAX_PARALLEL_NODES 64

/* Even a node that does not run makes its checks in its own place, so a replay fails as the eager calls would. */
typedef enum rki_execution {
    RKI_RUNS,
    RKI_ONLY_CHECKS, /* nothing reads its result's elements, so that is a meta tensor */
    RKI_IN_CHAIN,    /* likewise, but a later node computes the elements as part of its chain */
    RKI_LAZY,        /* its result is a lazy tensor, if the sizes allow */
} rki_execution;

/* One allocation, with the attributes at its end. Other nodes are named by their places in the program. */
typedef struct rki_node {
    const rki_op *op;
    const void *attrs;
    int result, num_results; /* the results are consecutive slots from `result`; none if it writes to `out` */
    int num_inputs;
    rki_linking linking;

    /* What the passes have decided. */
    rki_execution execution;
    int chain_length, chain[RKI_MAX_LINKS - 1]; /* the earlier nodes that are fused into it, in order */
    bool reads_lazy, has_steady_inputs, writes;
    bool leads_parallel_group;
    int next_in_parallel_group; /* or 0 */
    int grouping;               /* the number, from 1, of a grouping that it shares with other nodes; or 0 */
    bool ends_grouping;

    _Atomic int64_t timed_runs, nanoseconds;
    int operands[]; /* the slots of the inputs and then of `out`, or RKI_NO_SLOT */
} rki_node;

typedef struct rki_program {
    RKI_ARRAY(rki_node *) nodes;
    int *last_uses; /* for each slot, the last node that needs it; past them all for an output */
    int num_groupings;
    RKI_ARRAY(int) lazy_slots;
    int most_operands; /* of any one node */
} rki_program;

/* A node without operands or results, to be freed with free(), or NULL if memory runs out. */
rki_node *rki_new_node(const rki_op *op, const void *attrs, int num_inputs);

/* Appends copies of the nodes, without what any pass has decided. False if memory runs out. */
bool rki_copy_nodes(const rki_program *from, rki_program *to);

void rki_clear_program(rki_program *program);

/* Whether an input has one of the flags of rki_op.inputs. */
static inline bool rki_operand_is(const rki_node *node, int input, unsigned flag) {
    return rki_input_flags(node->op, node->attrs, input) & flag;
}
