/* The back-end table: all that ops may do with a tensor's memory. Every pointer in a job is an address on the back
 * end's device, aligned for its elements unless a comment says otherwise, and is never read by the code above. */
#ifndef ROWKIT_CORE_BACKEND_H
#define ROWKIT_CORE_BACKEND_H

#include "core/dtype.h"
#include "core/memory.h"
#include "rowkit/index.h"

/* The terms of a sum are cut into runs of this many. */
#define RKI_RUN 256
/* A sum along contiguous elements deals them to this many lanes; see reduce_flat. */
#define RKI_LANES 16
/* The row of an id that is skipped. */
#define RKI_SKIPPED (-1)

/* ---- What jobs are made of ---- */

/* What an id means. */
typedef struct rki_id_rule {
    rk_bounds bounds;
    bool has_padding;
    int64_t padding; /* an id equal to this is skipped */
    int64_t offset;  /* subtracted before `bounds` applies */
} rki_id_rule;

/* Contiguous ids in memory that another thread may be changing: a kernel reads each once and bounds that copy. A kernel
 * that meets bad ones returns RK_ERROR_INDEX, without a message, and sets the host's *fault to the first position. */
typedef struct rki_ids {
    const void *data;
    rk_dtype dtype;
    int64_t count;
    int64_t limit; /* the number of rows */
    rki_id_rule rule;
    int64_t *fault;
} rki_ids;

/* `outer` matrices of `rows` contiguous rows of `width` elements. Strides are in bytes. */
typedef struct rki_slab {
    char *data;
    rk_dtype dtype;
    int64_t outer, rows, width;
    int64_t outer_stride, row_stride;
} rki_slab;

/* Consecutive ranges of terms. `count` and `num_terms` are capacities, so that the true sizes can stay on the device.
 */
typedef struct rki_lists {
    int64_t count, num_terms;
    const int64_t *live_count; /* the true count, or NULL if it is `count` */
    const int64_t *starts;     /* list i is [starts[i], starts[i + 1]); NULL if all have num_terms / count terms */
} rki_lists;

/* Lists of a slab's rows, the same in each of its matrices. */
typedef struct rki_terms {
    rki_lists lists;
    rki_slab source;
    const int64_t *rows; /* the row of each term; NULL if term i is row i */
    const void *weights; /* a factor for each term, in the accumulator type; or NULL */
} rki_terms;

/* ---- Jobs ---- */

/* out[o, j, :] = source[o, ids[o / (outer / batches), j], :], or zeros for a skipped id. */
typedef struct rki_copy_rows_job {
    rki_ids ids;
    int64_t batches;
    rki_slab source;
    void *out;
    bool check_first; /* write nothing if any id is bad */
} rki_copy_rows_job;

/* Each array has room for one more than the number of ids. Skipped ids are in no group. */
typedef struct rki_groups {
    int64_t *count;
    int64_t *rows;      /* ascending and distinct */
    int64_t *starts;    /* group i has positions[starts[i]:starts[i + 1]] */
    int64_t *positions; /* ascending within a group; zero after the last group */
} rki_groups;

typedef enum rki_update_rule { RKI_SGD, RKI_ADAGRAD } rki_update_rule;

typedef struct rki_update {
    rki_update_rule rule;
    double lr, eps;
    rki_slab state; /* of the parameter's shape and dtype, if the rule has any */
} rki_update;

typedef enum rki_sink {
    RKI_SINK_STORE,  /* target = result, converted to the target's dtype */
    RKI_SINK_ADD,    /* the same, with the sum starting from the target, which has the source's dtype */
    RKI_SINK_UPDATE, /* the result is the gradient of the target, which has the source's dtype */
} rki_sink;

/* Reduces each list to a row, in the order that include/rowkit/index.h states. An empty list gives zeros. */
typedef struct rki_reduce_rows_job {
    rki_terms terms;
    bool take_max;        /* the first largest, or NaN, instead of the sum */
    const void *divisors; /* one for each list, in the accumulator type, where zero gives zeros; or NULL */
    rki_sink sink;
    rki_slab target;
    const int64_t *target_rows; /* distinct; NULL if list i goes to row i */
    rki_update update;
    void *workspace; /* of reduce_rows_workspace() bytes, so that a write never fails half done */
} rki_reduce_rows_job;

/* The gradient of a maximum: in each list and column, `dout` goes to the first largest term and zero to the others. */
typedef struct rki_route_max_job {
    rki_terms terms;
    const void *dout;         /* [outer, lists, width], in the accumulator type */
    void *out;                /* [outer, terms, width], likewise */
    const int64_t *positions; /* the row of `out` for each term; NULL if term i goes to row i */
} rki_route_max_job;

/* Drops the terms whose row is RKI_SKIPPED. */
typedef struct rki_compact_job {
    rki_lists lists;
    int64_t *rows;      /* compacted in place */
    int64_t *starts;    /* the new starts, which may replace lists.starts in place */
    int64_t *positions; /* where each remaining term was, followed by zeros */
} rki_compact_job;

/* out[o, d, i] is `on` where rows[o, i] == d and `off` elsewhere. */
typedef struct rki_one_hot_job {
    const int64_t *rows;
    int64_t outer, depth, inner;
    rk_dtype dtype;
    const void *on, *off;
    void *out;
} rki_one_hot_job;

typedef enum rki_map_op {
    RKI_MAP_COPY,
    RKI_MAP_NEGATIVE,
    RKI_MAP_ABS,
    RKI_MAP_SQUARE,
    RKI_MAP_RELU,
    RKI_MAP_SQRT,
    RKI_MAP_EXP,
    RKI_MAP_LOG,
    RKI_MAP_TANH,
    RKI_MAP_SIGMOID,
    RKI_MAP_SOFTPLUS,
    RKI_MAP_POWER,
    RKI_MAP_ADD,
    RKI_MAP_SUBTRACT,
    RKI_MAP_MULTIPLY,
    RKI_MAP_DIVIDE,
    RKI_MAP_MAXIMUM,
    RKI_MAP_MINIMUM,
    RKI_MAP_EQUAL,
    RKI_MAP_NOT_EQUAL,
    RKI_MAP_LESS,
    RKI_MAP_LESS_EQUAL,
    RKI_MAP_GREATER,
    RKI_MAP_GREATER_EQUAL,
    RKI_MAP_WHERE,
} rki_map_op;

#define RKI_MAX_OPERANDS 4

/* Of any alignment. Strides are in bytes, and 0 where it is broadcast. */
typedef struct rki_operand {
    char *data;
    rk_dtype dtype;
    int64_t strides[RK_MAX_NDIM];
} rki_operand;

/* Converts the inputs to `compute`, applies `op`, and converts to the output. RKI_MAP_COPY converts directly. An input
 * overlaps the output only by being the very same elements. */
typedef struct rki_map_job {
    rki_map_op op;
    rk_dtype compute;
    double exponent;
    int ndim, num_operands;
    int64_t shape[RK_MAX_NDIM];
    rki_operand operands[RKI_MAX_OPERANDS]; /* the output, then the inputs */
} rki_map_job;

typedef enum rki_flat_op { RKI_FLAT_SUM, RKI_FLAT_MAX, RKI_FLAT_ARGMAX } rki_flat_op;

/* Reduces each contiguous row of [count, length] elements of a compute type.
 *
 * A sum cuts the row into blocks of RKI_LANES * RKI_RUN. In a block, lane j adds elements j, j + 16, ... from left to
 * right, starting from +0; then lane j takes in lane j + 8, j + 4, j + 2 and j + 1. The blocks' sums are added from
 * left to right in float64. */
typedef struct rki_reduce_flat_job {
    rki_flat_op op;
    rk_dtype dtype;
    int64_t count, length;
    const void *data;
    void *out; /* `count` elements of `dtype`, or of int64 for RKI_FLAT_ARGMAX */
} rki_reduce_flat_job;

/* Element i is shift + scale * r(seed, i), computed in float64, clamped to [lowest, highest] and rounded. */
typedef struct rki_random_job {
    bool is_normal; /* r is standard normal, or else uniform in [0, 1) */
    uint64_t seed;
    double shift, scale, lowest, highest;
    rk_dtype dtype;
    int64_t count;
    void *out;
} rki_random_job;

typedef struct rki_backend {
    rk_device device;
    const char *isa;

    rk_status (*allocate)(size_t bytes, rki_block *block);
    void (*release)(const rki_block *block);
    rk_status (*download)(void *host, const void *data, size_t bytes);

    /* The three primitives. */
    rk_status (*copy_rows)(const rki_copy_rows_job *job);
    rk_status (*group)(const rki_ids *ids, const rki_groups *groups);
    rk_status (*reduce_rows)(const rki_reduce_rows_job *job);
    size_t (*reduce_rows_workspace)(const rki_reduce_rows_job *job);

    /* May be NULL. Adds source[o, j, :] to target[o, ids[j], :] if it knows a way that is faster than group and
     * reduce_rows and gives the same bits, and then sets *done. Writes nothing if it fails. */
    rk_status (*try_add_rows)(const rki_ids *ids, const rki_slab *source, const rki_slab *target, bool *done);

    /* Gives each id's row, or RKI_SKIPPED. */
    rk_status (*resolve_ids)(const rki_ids *ids, int64_t *rows);
    /* Sets the host's *fault to the first position at which `starts` fails to rise from 0 to num_terms, or to -1. */
    rk_status (*check_lists)(const rki_lists *lists, int64_t *fault);
    /* Gives the list that each term is in; terms after the last list get 0. */
    rk_status (*label_terms)(const rki_lists *lists, int64_t *labels);
    rk_status (*compact)(const rki_compact_job *job);
    rk_status (*route_max)(const rki_route_max_job *job);
    rk_status (*one_hot)(const rki_one_hot_job *job);
    /* Updates a parameter of one row from a contiguous gradient of the same dtype. */
    rk_status (*update_dense)(const rki_update *update, const rki_slab *param, const void *grad);

    rk_status (*map)(const rki_map_job *job);
    rk_status (*reduce_flat)(const rki_reduce_flat_job *job);
    rk_status (*random)(const rki_random_job *job);
} rki_backend;

#endif
