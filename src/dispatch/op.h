/* The contract between an op and the framework. rki_apply runs a call; tapes and graphs observe it, and keep it. */
#pragma once

#include "dispatch/scope.h"

typedef struct rki_op rki_op;

/* Each id names a slice on `axis`, or one element on that axis, or is one coordinate of a tuple that names a slice. */
typedef enum rki_form { RKI_ON_AXIS, RKI_BY_ELEMENT, RKI_BY_TUPLE } rki_form;

/* How an op reads its ids. The attributes of every op with ids begin with this. */
typedef struct rki_indexing {
    const char *name; /* the op, for messages */
    const char *noun; /* what it calls its ids */
    rki_id_rule rule;
    rk_missing missing; /* for a keyed table, to which the rule's bounds and offset do not apply */
    int64_t axis, batch_dims;
    rki_form form;
    int depth; /* the number of ids in a tuple */
} rki_indexing;

/* In a replay, calls that group the same ids by the same rule share the result through one of these. */
typedef struct rki_grouping {
    rk_tensor *groups; /* a reference, or NULL */
    int64_t limit;     /* the number of rows that the ids were checked against */
} rki_grouping;

/* In a replay, the updates that are parts of one step wait here for the last of them; see ops/optim/held_updates.h. */
typedef struct rki_held_updates rki_held_updates;

typedef struct rki_call {
    const rki_op *op;
    const void *attrs; /* op->attrs_bytes of plain data, which may point only at static objects */
    rk_tensor *const *inputs;
    int num_inputs;
    rk_tensor *out;         /* where the caller wants the only result of an op with `run`, or NULL */
    rki_grouping *grouping; /* may be NULL */
    rki_held_updates *held; /* NULL outside a replay */
} rki_call;

/* What a gradient rule works from. */
typedef struct rki_backward {
    rki_call call; /* Its inputs give shapes and dtypes. Their values must be read through rki_saved. */
    rk_tensor *const *results;
    rk_tensor *const *douts; /* the gradient of each result, in its shape and dtype, or NULL if none reached it */
    rk_tensor *dout;         /* douts[0] */
    const uint64_t
        *versions;         /* of each input's storage when it was read, and then each result's; NULL without a tape */
    rk_tensor **snapshots; /* in the same order: a copy that rki_saved returns instead of the tensor, or NULL */
    rk_tensor **shared;    /* a rule may cache one of the scope's tensors here, to reuse for the other inputs */
} rki_backward;

/* How an op treats one of its inputs. */
enum {
    RKI_OPTIONAL = 1,       /* It may be NULL. */
    RKI_DIFFERENTIABLE = 2, /* A gradient flows to it. */
    RKI_SHAPE_ONLY = 4,     /* The op never reads its elements. */
    RKI_WRITTEN = 8,        /* The op may write to it, and then calls rki_touch on it. */
    RKI_IDS = 16,           /* rki_apply_with_ids copies it from the host to the device of the data. */
    RKI_GROUPED = 32,       /* The op may group it through call->grouping. Its attributes begin with an rki_indexing. */
    RKI_STEADY = 64,        /* The op is faster if it is frozen. RKI_GROUPED implies this. */
    RKI_KEYED = 128,        /* It may be a keyed table, or a meta tensor like one. */
};

/* How an op is run. */
enum {
    /* `run` takes an `out` of any strides, which may be the same elements as input 0. No other input overlaps it. */
    RKI_IN_PLACE = 1,
    /* A result's shape depends on the inputs' values. */
    RKI_SIZED_BY_DATA = 2,
    /* The results' shapes depend on the shape of input 0 alone. */
    RKI_SHAPED_BY_FIRST = 4,
    /* Its inputs may be on any devices. Other ops need one device, to which 0-d tensors on the host are copied. */
    RKI_ANY_DEVICES = 8,
    /* It needs one device, but 0-d tensors on the host are passed to it as they are, without a copy. */
    RKI_HOST_SCALARS = 16,
    /* It rejects no input, so a graph may remove it if nothing uses its results. */
    RKI_REFUSES_NOTHING = 32,
};

/* What a graph's passes recognise an op as. An op without a role is simply replayed. */
typedef enum rki_role {
    RKI_NO_ROLE,
    RKI_COMPUTES,      /* `check` finds every error and the result's shape, so an unread result needs no `run`. */
    RKI_VIEWS,         /* The result is a view of input 0, and no element is read. */
    RKI_LOOKS_UP,      /* It reads the rows of input 0 that input 1 names. Its attributes begin with an rki_indexing. */
    RKI_MAKES_META,    /* rki_meta_like */
    RKI_OWNS,          /* rki_own */
    RKI_GROUPS,        /* rki_group_op */
    RKI_LOOKS_UP_BACK, /* the backward op of lookup.c */
    RKI_SUMS_GROUPS,   /* the second op of rki_sum_by_id */
    RKI_UPDATES,       /* rk_update */
} rki_role;

/* The part that an op can take in a product of rows that a graph does not store; see graph/lazy.h. */
typedef enum rki_fusion {
    RKI_NO_FUSION,
    RKI_GATHERS, /* on an axis, with rki_gather_attrs */
    RKI_MULTIPLIES,
    RKI_ADDS,
    RKI_CONVERTS,         /* rk_astype */
    RKI_BROADCASTS,       /* rki_broadcast_like */
    RKI_SUMS,             /* a sum or a mean, whose attributes begin with the mask of its axes */
    RKI_SUMS_LIKE,        /* rki_sum_like */
    RKI_CONCATENATES,     /* Its attribute is the axis. */
    RKI_SCATTERS,         /* with rki_scatter_attrs */
    RKI_REDUCES_SEGMENTS, /* rk_segment_reduce */
    RKI_ROUTES,           /* the op in rki_segment_gradient */
    RKI_FINDS_NORM,       /* the squared norm of a gradient; see ops/optim/clip.h */
    RKI_CLIPS,            /* multiplies a gradient's values by a 0-d factor */
} rki_fusion;

/* What a call computes if a graph fuses it into a chain of element-wise ops; see chain.h. */
typedef struct rki_linking {
    rk_dtype compute; /* the dtype that it computes in, or 0 if it cannot be a link */
    rki_map_op op;
    double exponent;
    bool sums, averages; /* whether it reduces its last axes instead of applying `op` */
} rki_linking;

/* The inputs whose ids name the only rows of a table that a call and its gradients read. */
typedef struct rki_picks {
    int count; /* 0 if they may read any row */
    int ids[2];
    rki_indexing indexing;
} rki_picks;

#define RKI_LISTED_INPUTS 8

/* A graph calls `check`, `run` and `make` again on inputs of other sizes, but a gradient rule only once. So a rule, and
 * any function that composes ops, may look at dtypes and ranks, but must leave every size to an op. */
struct rki_op {
    const char *name;
    size_t attrs_bytes;
    unsigned flags;
    rki_role role;
    rki_fusion fusion;

    /* The flags of each input. An op with more inputs gives `every_input` if they are alike, or else `input_flags`. */
    uint8_t inputs[RKI_LISTED_INPUTS], every_input;
    unsigned (*input_flags)(const void *attrs, int input);
    /* Gives the number of results. NULL means that there is one. */
    int (*count_results)(const rki_call *call);
    /* Bit i is set if no gradient flows through result i. */
    uint32_t constant_results;

    /* Refuses bad dtypes, shapes and options, and describes each result, starting from input 0's spec. May be NULL. */
    rk_status (*check)(const rki_call *call, rki_spec *specs);
    /* Fills contiguous results that overlap no input. If one is call->out, a failure must leave it unchanged. The ops
     * that it applies are not observed. */
    rk_status (*run)(rki_scope *scope, const rki_call *call, rk_tensor *const *results);
    /* Instead of `run`, for views and for sizes that depend on the data: sets the results, which the scope holds.
     * Result i may share memory with the i-th input whose elements the op needs, and with no other input. */
    void (*make)(rki_scope *scope, const rki_call *call, const rki_spec *specs, rk_tensor **results);

    /* Gives the gradient for one input, dense or rows, in any dtype. NULL if the op cannot be differentiated. */
    rk_tensor *(*gradient)(rki_scope *scope, const rki_backward *backward, int input);
    /* Whether the gradient for `input` reads the value of `saved`, a differentiable input or an RKI_RESULT. NULL means
     * never. A tape assumes that every other input is read, unless it is RKI_SHAPE_ONLY. */
    bool (*saves)(const rki_call *call, int input, int saved);
    /* Describes an input that is saved, so that a tape need not copy all of a table. Its ids come after it. May be
     * NULL. */
    rki_picks (*picks)(const rki_call *call, int table);

    /* Describes the call as a link of a chain, from dtypes and ranks but never sizes. May be NULL. */
    rki_linking (*link)(const rki_call *call, const rk_tensor *result);
};

static inline unsigned rki_input_flags(const rki_op *op, const void *attrs, int input) {
    if (op->input_flags)
        return op->input_flags(attrs, input);
    return op->every_input | (input < RKI_LISTED_INPUTS ? op->inputs[input] : 0);
}

static inline bool rki_input_is(const rki_call *call, int input, unsigned flag) {
    return rki_input_flags(call->op, call->attrs, input) & flag;
}

static inline int rki_count_results(const rki_call *call) {
    return call->op->count_results ? call->op->count_results(call) : 1;
}

static inline bool rki_is_constant_result(const rki_op *op, int result) {
    return result < 32 && op->constant_results >> result & 1;
}

/* For `count_results`. An op without results only checks, or only writes to its inputs. */
int rki_no_results(const rki_call *call);
int rki_two_results(const rki_call *call);

/* Names result i to rki_saved, and to an op's `saves`. */
#define RKI_RESULT(i) (-1 - (i))

/* The value of an input or an RKI_RESULT, for a gradient rule. Fails the scope if it has been overwritten since. */
rk_tensor *rki_saved(rki_scope *scope, const rki_backward *backward, int index);

/* Marks a tensor's storage as written. */
static inline void rki_touch(const rk_tensor *tensor) {
    atomic_fetch_add_explicit(&tensor->storage->version, 1, memory_order_relaxed);
}
