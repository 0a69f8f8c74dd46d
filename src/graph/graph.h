/* What a graph holds: two programs, and the slots for the dense tensors that pass between their nodes. */
#pragma once

#include "dispatch/observers.h"
#include "graph/node.h"
#include "graph/postpone.h"
#include "graph/steady.h"
#include "rowkit/graph.h"

/* In place of a version: an op had already written to the tensor when the graph first met it. */
#define RKI_ALREADY_WRITTEN UINT64_MAX

/* What a slot's shape may change with, from one replay to the next. */
enum { RKI_FOLLOWS_INPUTS = 1, RKI_FOLLOWS_DATA = 2 };

typedef struct rki_slot {
    rki_spec spec;       /* as it was recorded */
    rk_tensor *captured; /* retained; NULL for an input or a node's result */
    unsigned follows;
    bool has_fixed_depth; /* an input whose last axis must keep its length */
    uint64_t version;     /* of its storage when the graph first met it */
    bool is_overwritten;  /* it is among the graph's `overwritten` */
} rki_slot;

/* A row tensor that is an input or an output has no live count, and so has three parts. */
#define RKI_MAX_PORT_PARTS RKI_LIVE_COUNT

/* An input or an output: one slot, or one for each part of a row tensor. */
typedef struct rki_port {
    int num_parts;
    int slots[RKI_MAX_PORT_PARTS];
} rki_port;

/* Notes whether an input was the same tensor as an earlier input or a captured one, since gradients depend on that. */
typedef struct rki_input_slot {
    uint64_t identity;   /* of the input that was recorded */
    rk_tensor *stand_in; /* retained while recording */
    int first_equal;     /* the first input slot with that identity */
} rki_input_slot;

struct rk_graph {
    rki_observer observer;
    RKI_ARRAY(rki_slot) slots; /* the inputs' slots come first */
    rki_program recorded;      /* for a replay that a tape or a graph observes */
    rki_program planned;       /* for any other */
    RKI_ARRAY(rki_port) inputs, outputs;
    RKI_ARRAY(rki_input_slot) input_slots;
    RKI_ARRAY(int) watched;       /* the input and captured slots that a tape follows */
    RKI_ARRAY(int) overwritten;   /* those that are written before some backward pass */
    rki_steady_list steady;       /* changed by replays */
    uint64_t aliasing;            /* rki_aliasing_of the inputs that were recorded */
    rki_postponed_list postponed; /* while recording */
    rki_dict slot_by_id;          /* while recording */
    rki_dict captured_identities;
    int64_t result_bytes;    /* of the ops that are not views, as recorded */
    const char *graph_break; /* why it cannot be replayed, or NULL */
    bool has_ended, is_out_of_memory;
    bool read_a_size, has_tape;
    _Atomic bool times_nodes;
};

static inline int rki_count_parts(const rk_tensor *tensor) {
    return rki_is_rows(tensor) ? RKI_MAX_PORT_PARTS : 1;
}

static inline rk_tensor *rki_part(rk_tensor *tensor, int index) {
    return rki_is_rows(tensor) ? tensor->parts[index] : tensor;
}
