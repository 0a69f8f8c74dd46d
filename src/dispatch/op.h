/* The op descriptor. Eager mode applies one; tapes and graphs observe that, and keep the call for later. */
#ifndef ROWKIT_DISPATCH_OP_H
#define ROWKIT_DISPATCH_OP_H

#include "dispatch/observers.h"
#include "dispatch/scope.h"

typedef struct rki_op rki_op;

/* Where calls that group the same ids by the same rule leave the groups for each other. */
typedef struct rki_grouping {
    rk_tensor *groups; /* a reference, or NULL */
    int64_t limit;
} rki_grouping;

struct rki_call {
    const rki_op *op;
    const void *attrs; /* op->attrs_bytes of plain data, which may point only at static objects */
    rk_tensor *const *inputs;
    int num_inputs;
    rk_tensor *out; /* where the caller wants the result, or NULL */
    /* All that will use the result takes padding. An op whose size depends on the data may then give its capacity, and
     * not wait for a GPU to count. */
    bool may_pad;
    rki_grouping *grouping; /* may be NULL */
};

/* What a gradient rule works from. */
typedef struct rki_backward {
    rki_call call; /* its inputs are for their shapes; values come through rki_saved */
    rk_tensor *result;
    rk_tensor *dout;          /* of the result's shape and dtype */
    const uint64_t *versions; /* of the inputs' storages when they were read, then of the result's when it was made */
    rk_tensor **snapshots;    /* in the same order: a copy that rki_saved gives in the tensor's place, or NULL */
    rk_tensor **shared; /* where the rule may leave a tensor, held by the scope, for its calls on the other inputs */
} rki_backward;

enum {
    /* It only checks, or writes to its inputs. */
    RKI_NO_RESULT = 1,
    /* `run` takes an `out` of any strides, which may be the same elements as input 0. No other input overlaps it. */
    RKI_IN_PLACE = 2,
    /* The result's shape depends on the inputs' values. */
    RKI_SIZED_BY_DATA = 4,
    /* The result's shape depends on that of input 0 alone. */
    RKI_SHAPED_BY_FIRST = 8,
    /* Its inputs may be on any devices. Other ops need one, to which 0-d tensors on the host are copied. */
    RKI_ANY_DEVICES = 16,
    /* It takes such 0-d tensors where they are. */
    RKI_HOST_SCALARS = 32,
    /* Its result is the same whether or not the inputs that take padding are padded. */
    RKI_ABSORBS_PADDING = 64,
};

#define RKI_INPUT(index) (1u << (index))
#define RKI_EVERY_INPUT UINT32_MAX
#define RKI_SAVES_RESULT (1u << 31)

static inline bool rki_has_input(uint32_t mask, int index) {
    return mask >> (index < 31 ? index : 31) & 1;
}

/* What a graph's passes know an op as. The attributes of RKI_LOOKS_UP, RKI_RESOLVES and RKI_GROUPS begin with an
 * rki_indexing. */
typedef enum rki_role {
    RKI_NO_ROLE,
    RKI_COMPUTES, /* its `check` describes the result, and refuses all that the op refuses */
    RKI_VIEWS,    /* gives a view of input 0, and reads no element */
    RKI_LOOKS_UP, /* reads the slices of input 0 that input 1 names */
    RKI_RESOLVES, /* rki_resolve */
    RKI_GROUPS,   /* rki_group_op */
    RKI_UPDATES,  /* rk_update */
    /* These refuse nothing. */
    RKI_OUTLINES,    /* rki_outline */
    RKI_OWNS,        /* rki_own */
    RKI_LISTS_ROWS,  /* the rows of rki_sum_by_id */
    RKI_SUMS_GROUPS, /* their sums */
} rki_role;

/* What a call would do in a chain (chain.h). */
typedef struct rki_linking {
    rk_dtype compute; /* 0 if it cannot be in one */
    rki_map_op op;
    double exponent;
    bool sums, averages; /* over its last axes, in place of `op` */
} rki_linking;

typedef struct rki_traits {
    rki_role role;
    uint32_t shapes_only; /* the inputs whose elements it never reads */
    uint32_t
        grouped; /* the ids that it may group through call->grouping, by the rki_indexing that begins its attributes */
    rki_linking (*link)(const rki_call *call, const rk_tensor *result); /* may be NULL; no size may decide it */
} rki_traits;

/* A graph calls `check`, `run` and `make` again on inputs of other sizes, but a gradient rule only once. So a rule, and
 * any function that composes ops, may look at dtypes and ranks, but must leave every size to an op. */
struct rki_op {
    const char *name;
    size_t attrs_bytes;
    unsigned flags;
    uint32_t optional;       /* the inputs that may be NULL */
    uint32_t differentiable; /* the inputs that a gradient flows to */

    /* Refuses bad dtypes, shapes and options, and describes the result. `spec` starts as input 0's. May be NULL. */
    rk_status (*check)(const rki_call *call, rki_spec *spec);
    /* Fills a contiguous result that overlaps no input. If it is call->out, a failure must leave it unchanged. Ops that
     * it applies are not observed. */
    rk_status (*run)(rki_scope *scope, const rki_call *call, rk_tensor *result);
    /* Instead of `run`, for a view or a size that depends on the data: gives the result, held by the scope. It may
     * share memory with the first input whose elements it needs, and with no other. */
    rk_tensor *(*make)(rki_scope *scope, const rki_call *call, const rki_spec *spec);
    /* The gradient for one input, dense or rows, in any dtype. NULL if the op cannot be differentiated. */
    rk_tensor *(*gradient)(rki_scope *scope, const rki_backward *backward, int input);
    /* The differentiable inputs whose values that gradient reads, and RKI_SAVES_RESULT. NULL means none. Any other
     * input counts as read unless it is among `shapes_only`. */
    uint32_t (*saves)(const rki_call *call, int input);
    /* Whether that input may be padded, and with it the result. NULL means none. */
    bool (*takes_padding)(const rki_call *call, int input);
    rki_traits traits;
};

bool rki_always_takes_padding(const rki_call *call, int input);

/* Checks and runs a call, and tells the observers. `result` may be NULL if there is an `out` or no result. */
rk_status rki_apply(const rki_call *call, rk_tensor **result);

/* Only checks a call of an op whose `check` describes the result. Gives a tensor like that result, without elements. */
rk_status rki_sketch(const rki_call *call, rk_tensor **result);

/* A call without `out`, on the tensors listed. */
#define RKI_CALL(op_, attrs_, ...)                                                                                     \
    (&(rki_call){op_, attrs_, (rk_tensor *[]){__VA_ARGS__}, RKI_COUNT(((rk_tensor *[]){__VA_ARGS__})), NULL})

/* Applies an op within a scope. */
#define RKI_EMIT(scope, op_, attrs_, ...) RKI_DO(scope, rki_apply, RKI_CALL(op_, attrs_, __VA_ARGS__))

/* An input's value, or the result's for `index` RKI_RESULT. Fails the scope if it has been overwritten since. */
rk_tensor *rki_saved(rki_scope *scope, const rki_backward *backward, int index);
#define RKI_RESULT (-1)

/* For functions that look at an argument before any op does. */
rk_status rki_require(const char *name, const rk_tensor *tensor);
rk_status rki_require_dense(const char *name, const rk_tensor *tensor);
rk_status rki_require_all(const char *name, const char *role, rk_tensor *const *tensors, int count);

/* Marks a tensor's storage as written. */
static inline void rki_touch(const rk_tensor *tensor) {
    atomic_fetch_add_explicit(&tensor->storage->version, 1, memory_order_relaxed);
}

#endif
