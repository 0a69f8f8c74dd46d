/* A back end's vtable, and the jobs that it takes: everything that ops may do with a tensor's memory. Every pointer in
 * a job is an address on the back end's device, which only kernels may read. It is aligned for its elements unless a
 * comment says otherwise. */
#pragma once

#include "core/dtype.h"
#include "rowkit/index.h"
#include "rowkit/optim.h"

/* The terms of a sum are cut into runs of this many. */
#define RKI_RUN 256
/* A sum along contiguous elements deals them to this many lanes; see reduce_flat. */
#define RKI_LANES 16
/* These stand in for the row of an id that is skipped, and of one that is out of bounds. */
#define RKI_SKIPPED (-1)
#define RKI_BAD_ROW (-2)
/* A GPU can queue this many checks of ids between two waits. A ticket is the number of one such check. */
#define RKI_MAX_TICKETS 4095

/* ---- What jobs are made of ---- */

/* How an id is turned into a row. */
typedef struct rki_id_rule {
    rk_bounds bounds;
    bool has_padding_id;
    int64_t padding_id; /* an id equal to this is skipped */
    int64_t offset;     /* subtracted before `bounds` applies */
} rki_id_rule;

/* Contiguous ids. Another thread may be changing them, so a kernel reads each id once and checks that copy.
 *
 * A CPU kernel that meets bad ids sets *fault to the position of the first, and returns RK_ERROR_INDEX without a
 * message. A GPU kernel records that position under the ticket, for collect_fault. */
typedef struct rki_ids {
    const void *data;
    rk_dtype dtype;
    int64_t count;
    int64_t limit; /* the number of rows; or, for `group` on the CPU, RK_KEYED if every int64 is its own row */
    rki_id_rule rule;
    int64_t *fault;
    int ticket; /* 0 if no id can be bad */
} rki_ids;

/* Returns the row, of `limit` rows, that an id names, or RKI_SKIPPED or RKI_BAD_ROW. A uint64 id is passed as its bits.
 */
RKI_INLINE int64_t rki_row_of(const rki_ids *ids, int64_t limit, int64_t bits) {
    __extension__ const __int128 id = ids->dtype == RK_UINT64 ? (__int128)(uint64_t)bits : (__int128)bits;
    __extension__ const __int128 row = id - ids->rule.offset;
    if (ids->rule.has_padding_id && id == ids->rule.padding_id)
        return RKI_SKIPPED;
    if (row >= 0 && row < limit)
        return (int64_t)row;
    switch (ids->rule.bounds) {
    case RK_BOUNDS_SIGNED: return row < 0 && row >= -limit ? (int64_t)row + limit : RKI_BAD_ROW;
    case RK_BOUNDS_SKIP: return RKI_SKIPPED;
    case RK_BOUNDS_CLIP: return limit == 0 ? RKI_BAD_ROW : row < 0 ? 0 : limit - 1;
    default: return RKI_BAD_ROW;
    }
}

/* `outer` matrices of `rows` contiguous rows of `width` elements. Strides are in bytes. */
typedef struct rki_slab {
    char *data;
    rk_dtype dtype;
    int64_t outer, rows, width;
    int64_t outer_stride, row_stride;
} rki_slab;

/* Segments are consecutive ranges of terms, given by CSR offsets. `count` and `num_terms` are capacities, so that the
 * host need not know the true sizes. */
typedef struct rki_segments {
    int64_t count, num_terms;
    const int64_t *live_count; /* the true count, or NULL if it is `count` */
    const int64_t *offsets;    /* segment i is [offsets[i], offsets[i + 1]); NULL if all are equally long */
} rki_segments;

/* These two read the device's memory, so they are for kernels alone. */
RKI_INLINE int64_t live_segments(const rki_segments *segments) {
    return segments->live_count ? *segments->live_count : segments->count;
}

RKI_INLINE int64_t segment_start(const rki_segments *segments, int64_t segment) {
    return segments->offsets ? segments->offsets[segment] : segment * (segments->num_terms / segments->count);
}

/* The offsets of segments that are all live, as a program gave them: contiguous integers that nothing has checked. A
 * GPU kernel records under the ticket the first position at which they do not rise from 0 to the number of terms. */
typedef struct rki_given_offsets {
    const void *data;
    rk_dtype dtype;
    int ticket;
} rki_given_offsets;

/* Terms that are each a sum of `count` scaled rows, added from left to right. Each product and each sum is rounded to
 * the rows' dtype, which is a float. */
typedef struct rki_addends {
    int64_t count;
    const int64_t *rows; /* [terms, count], where RKI_SKIPPED leaves an addend out; never a term's first */
    const void *weights; /* [terms, count], in the accumulator type */
} rki_addends;

/* The terms of a reduction: rows of a slab, cut into segments in the same way in each of its matrices. */
typedef struct rki_terms {
    rki_segments segments;
    rki_slab source;
    const int64_t *rows;  /* the row of each term; NULL if term i is row i */
    const void *weights;  /* a factor for each term, in the accumulator type; or NULL */
    bool has_heads;       /* the matrices lie side by side in each row, and a term has a weight for each of them */
    bool rounds_products; /* each term times its weight is rounded to the source's dtype, if that has 16 bits */
    /* Two other ways to name the rows, for reduce_rows; a GPU's route takes `ids` too. Either may be NULL. */
    const rki_ids *ids;    /* in place of `rows`; a bad one leaves the target unspecified */
    const int64_t *labels; /* the row of term i is labels[rows[i]] */
    /* These spare reduce_rows on a GPU the launches that would prepare its terms. They are zero on the CPU. */
    rki_given_offsets given_offsets; /* in place of segments.offsets; a bad one leaves the target unspecified */
    bool has_skips;                  /* some ids or rows may be skipped, and those are not terms at all */
    bool has_weights_by_row;         /* the weight of term i is weights[rows[i]] */
    /* For reduce_rows, except with addends or, on a GPU, RKI_SINK_UPDATE. If not 0, the source's rows are as
     * rk_quantization says, and its dtype and width are those of the values that they stand for. */
    int code_bits;
    rki_addends addends; /* for a sum by reduce_rows of one matrix, in place of rows and weights; or zero */
} rki_terms;

/* A quantised row holds its codes, followed by a scale and a bias that take this many bytes. */
#define RKI_FACTOR_BYTES 8

RKI_INLINE int64_t rki_code_bytes(int64_t width, int bits) {
    return bits == 8 ? width : width / 2 + width % 2;
}

/* ---- Jobs ---- */

/* out[o, j, :] = source[o, ids[o / (outer / batches), j], :], or zeros for a skipped id. */
typedef struct rki_copy_rows_job {
    rki_ids ids;
    int64_t batches;
    rki_slab source;
    void *out;
    bool check_first; /* write nothing if any id is bad */
} rki_copy_rows_job;

/* One of the tables that an rki_copy_features_job reads. Strides are in bytes. */
typedef struct rki_feature_rows {
    const char *rows, *ids;
    int64_t num_rows, row_stride, row_bytes; /* none is 0 */
    int64_t id_stride;
} rki_feature_rows;

/* For each example, copies the row that its id names in each table, one after another, to a row of `out`. */
typedef struct rki_copy_features_job {
    const rki_feature_rows *features;
    int64_t num_features, num_examples;
    rk_dtype id_dtype; /* int32 or int64 */
    char *out;
    int64_t out_row_bytes;
} rki_copy_features_job;

/* Some axes, with the strides in bytes that they have in a tensor and in a buffer. */
typedef struct rki_axes {
    int ndim;
    int64_t shape[RK_MAX_NDIM], tensor_strides[RK_MAX_NDIM], buffer_strides[RK_MAX_NDIM];
} rki_axes;

/* Copies slices between a tensor, of any strides and alignment, and a buffer. An element's address is the sum of three
 * offsets: that of its position i, that of rows[i], and that of its place in the slice. Each is a row-major index into
 * its axes. A skipped row reads as zeros, and is not written. */
typedef struct rki_copy_slices_job {
    char *tensor, *buffer;
    rk_dtype dtype;
    bool writes_tensor;        /* the rows are then distinct */
    int64_t count, slice_size; /* the number of positions, and of elements in a slice; neither is 0 */
    const int64_t *live_count; /* as in rki_segments */
    const int64_t *rows;
    rki_axes position_axes, row_axes, slice_axes; /* each has at least one axis */
} rki_copy_slices_job;

/* The result of grouping ids by row. Each array is one longer than the ids. Skipped ids are in no group. */
typedef struct rki_groups {
    int64_t *count;
    int64_t *rows;      /* ascending and distinct; a GPU fills the entries past `count` with RKI_SKIPPED */
    int64_t *offsets;   /* group i has positions[offsets[i]:offsets[i + 1]] */
    int64_t *positions; /* ascending within a group; zero after the last group */
} rki_groups;

/* The most states that an optimizer rule has. Raise it for a rule with more. */
#define RKI_MAX_STATES 3

/* One parameter's update, with its scalar factors worked out; core/update_math.h has the formulas. The parameter is
 * any float, and its gradient is in its accumulator type. */
typedef struct rki_update {
    rk_optimizer rule;
    bool is_rowwise, is_nesterov, keeps_accumulator;
    bool rounds_randomly; /* to a 16-bit parameter, by `key` and the element's row-major index */
    uint64_t key;
    /* If the parameter's slab holds copies of some rows of a table, their numbers there, for that index; or NULL. */
    const int64_t *original_rows;
    double lr, eps;
    double decay, shrink;      /* the gradient gains decay * w, and then w is multiplied by shrink */
    double keeps[2], gains[2]; /* a moment becomes keep * moment + gain * its term */
    double root;               /* Adam divides the root of its second moment by this */
    double l1, l2, power;
    rki_slab states[RKI_MAX_STATES]; /* shaped as the parameter, or of width 1 if row-wise; NULL data if unused */
} rki_update;

/* How a segment's terms are combined. Only a sum has weights. */
typedef enum rki_reduction {
    RKI_REDUCE_SUM,     /* in the order that include/rowkit/index.h states */
    RKI_REDUCE_MAX,     /* the first largest, or NaN */
    RKI_REDUCE_MIN,     /* the first smallest, or NaN */
    RKI_REDUCE_PRODUCT, /* from left to right in the accumulator type; RKI_SINK_ADD only */
    RKI_REDUCE_LAST,
} rki_reduction;

/* What is done with a segment's result. */
typedef enum rki_sink {
    RKI_SINK_STORE,  /* target = result, converted to the target's dtype */
    RKI_SINK_ADD,    /* the same, with the reduction starting from the target, which has the source's dtype */
    RKI_SINK_UPDATE, /* the result is the gradient of the target; see widest_rowwise_sink */
} rki_sink;

/* A divisor that a GPU finds as it sums a segment, in the same order. A term without a weight counts as 1, and
 * RKI_REDUCE_LAST counts all the terms. */
typedef enum rki_norm {
    RKI_NO_NORM,
    RKI_SUM_OF_WEIGHTS,
    RKI_ROOT_OF_SQUARED_WEIGHTS,
} rki_norm;

/* Reduces each segment to a row. An empty segment gives zeros. */
typedef struct rki_reduce_rows_job {
    rki_terms terms;
    rki_reduction reduction;
    const void *divisors;  /* one for each segment, in the accumulator type, where zero gives zeros; or NULL */
    rki_norm norm;         /* in place of `divisors`; if the source has no columns, the target's one column gets it */
    int64_t *found_labels; /* for such a job without columns: gets each term's segment, as from label_terms; or NULL */
    rki_sink sink;
    rki_slab target;
    const int64_t *target_rows; /* distinct; NULL if segment i goes to row i */
    rki_update update;
    void *workspace; /* of reduce_rows_workspace() bytes, so that a write never fails half done */
} rki_reduce_rows_job;

/* A sum, maximum or minimum cuts long segments into runs, and keeps the runs' results by windows of RKI_RUN terms. At
 * most one first run and one later run start in a window. Returns the number of windows, or 0 if none is needed. */
RKI_INLINE int64_t count_windows(const rki_reduce_rows_job *job) {
    const rki_segments *segments = &job->terms.segments;
    const bool has_offsets = segments->offsets || job->terms.given_offsets.data;
    const int64_t longest =
        has_offsets || segments->count == 0 ? segments->num_terms : segments->num_terms / segments->count;
    return longest > RKI_RUN && job->reduction <= RKI_REDUCE_MIN ? (segments->num_terms + RKI_RUN - 1) / RKI_RUN : 0;
}

/* The gradient of any reduction but a sum. In each segment and column, a product's term gets (the product of those
 * before it)
 * * (dout * the terms after it, taken from the right). Otherwise the term that won gets dout, and the others zero. */
typedef struct rki_route_job {
    rki_terms terms;
    rki_reduction reduction;
    rki_slab dout;  /* in the accumulator type; with a `start`, each segment's row is replaced by its share */
    rki_slab start; /* what each reduction began with, in the source's dtype; or NULL data, as for the last */
    const int64_t *segment_rows; /* each segment's row in those two; NULL if segment i has row i */
    void *out;                   /* [outer, terms, width], in the accumulator type */
    const int64_t *positions;    /* the row of `out` for each term; NULL if term i goes to row i */
} rki_route_job;

/* For each live segment and column, finds the term that RKI_REDUCE_MAX or RKI_REDUCE_MIN takes, or RKI_SKIPPED if the
 * segment is empty. The source is one matrix whose accumulator type has 4 or 8 bytes. */
typedef struct rki_find_winners_job {
    rki_terms terms;
    rki_reduction reduction;
    const int64_t *positions;    /* what to give for each term; NULL to give its index */
    const int64_t *segment_rows; /* each segment's row of `winners`; NULL if segment i has row i */
    int64_t num_rows;
    int32_t *winners; /* [num_rows, width] */
} rki_find_winners_job;

/* out[term, column] is dout[segment, column] if the term is its segment's winner in that column, and zero otherwise. A
 * winner that is not among its segment's terms is ignored. Every segment is live. */
typedef struct rki_route_to_winners_job {
    rki_segments segments;
    const int32_t *winners; /* [segments, width] */
    rki_slab dout;          /* one matrix, in an accumulator type */
    void *out;              /* [terms, width], in that type */
} rki_route_to_winners_job;

/* The dot products of pairs of rows (SDDMM): out[i, o] is that of a[o, a_rows[i]] and b[o, b_rows[i]].
 *
 * The slabs hold floats of one accumulator type. Each product is rounded to `dtype`, the products are summed as
 * reduce_flat would, and the sum is rounded to `dtype`. A skipped row reads as zeros. */
typedef struct rki_dot_rows_job {
    rki_slab a, b;
    int64_t count;
    const int64_t *a_rows, *b_rows; /* NULL stands for 0, 1, 2, ... */
    rk_dtype dtype;
    void *out;
} rki_dot_rows_job;

/* Updates rows of a parameter of one matrix. */
typedef struct rki_update_rows_job {
    rki_update update;
    rki_slab param;
    int64_t count;
    const int64_t *live_count; /* as in rki_segments */
    const int64_t *rows;       /* distinct; NULL if gradient i is for row i */
    const void *grads;         /* [count, width] */
} rki_update_rows_job;

/* Turns tuples of `depth` ids into rows: that of the tuple at index i of `shape` is the sum of i[a] * strides[a] over
 * the axes and of row * steps[c] over its ids, or RKI_SKIPPED if any is skipped. Id c has limits[c] in place of
 * ids.limit. */
typedef struct rki_locate_job {
    rki_ids ids;
    int depth, ndim;
    int64_t limits[RK_MAX_NDIM], steps[RK_MAX_NDIM];
    int64_t shape[RK_MAX_NDIM], strides[RK_MAX_NDIM];
    int64_t count; /* of tuples */
    int64_t *rows;
} rki_locate_job;

/* Finds the distinct values of contiguous elements that another thread may be changing; see rki_sort_key. */
typedef struct rki_unique_job {
    const void *data;
    rk_dtype dtype;
    int64_t count;
    int64_t *num_values;
    void *values;     /* ascending, each with the bits of its first occurrence; room for `count` */
    int64_t *inverse; /* each element's place among them */
    /* On the host. If it is not NULL, a back end may give the values in the order of their first occurrences instead,
     * and then sets it. */
    bool *keeps_order;
} rki_unique_job;

/* Checks a program's offsets, and writes one or both of two results, which a bad offset leaves unspecified. */
typedef struct rki_read_offsets_job {
    rki_given_offsets offsets;
    int64_t num_segments, num_terms;
    int64_t *copy;   /* of the offsets; or NULL */
    int64_t *labels; /* as from label_terms; or NULL */
} rki_read_offsets_job;

/* Drops the terms whose row is RKI_SKIPPED. */
typedef struct rki_compact_job {
    rki_segments segments;
    int64_t *rows;      /* compacted in place; a GPU fills the rest with RKI_SKIPPED */
    int64_t *offsets;   /* the new offsets, which may replace segments.offsets in place */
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
    RKI_MAP_SIN,
    RKI_MAP_COS,
    RKI_MAP_INVERT, /* this, RKI_MAP_AND and RKI_MAP_OR work on the bits of integers */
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
    RKI_MAP_AND,
    RKI_MAP_OR,
    RKI_MAP_WHERE,
} rki_map_op;

#define RKI_MAX_OPERANDS 4

/* An operand of any alignment. Strides are in bytes, and are 0 along the axes where it is broadcast. */
typedef struct rki_operand {
    char *data; /* NULL for a host scalar given to a GPU */
    rk_dtype dtype;
    int64_t strides[RK_MAX_NDIM];
    uint64_t bits; /* of that scalar */
} rki_operand;

/* Converts the inputs to `compute`, applies `op`, and converts to the output. RKI_MAP_COPY converts directly. An input
 * overlaps the output only by being the very same elements. Every axis is longer than 1, and none could be merged
 * with the next. */
typedef struct rki_map_job {
    rki_map_op op;
    rk_dtype compute;
    double exponent;
    int ndim, num_operands;
    int64_t shape[RK_MAX_NDIM];
    rki_operand operands[RKI_MAX_OPERANDS]; /* the output, then the inputs */
} rki_map_job;

#define RKI_MAX_LINKS 8
#define RKI_MAX_CHAIN_OPERANDS (RKI_MAX_LINKS * (RKI_MAX_OPERANDS - 2) + 1)

/* One op of a chain. An input is the index of an operand, or ~i for the result of link i. */
typedef struct rki_link {
    rki_map_op op;
    double exponent;
    int num_inputs;
    int inputs[RKI_MAX_OPERANDS - 1];
} rki_link;

/* A chain of element-wise ops of one shape, of which only the last result is kept. Every result has the float type
 * `compute`, and a comparison gives 0 or 1. The shape is as in rki_map_job, and is not empty. */
typedef struct rki_chain_job {
    rk_dtype compute;
    int ndim, num_operands, num_links;
    int64_t shape[RK_MAX_NDIM];
    rki_operand operands[RKI_MAX_CHAIN_OPERANDS];
    rki_link links[RKI_MAX_LINKS];
    int64_t sum_length; /* if not 0, `out` gets the sums of this many consecutive elements, as from reduce_flat */
    void *out;          /* contiguous */
} rki_chain_job;

typedef enum rki_flat_op { RKI_FLAT_SUM, RKI_FLAT_MAX, RKI_FLAT_MIN, RKI_FLAT_ARGMAX } rki_flat_op;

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

/* Finds the positions of the `k` largest elements in each contiguous row of [count, length], in descending order of
 * rki_sort_key, and equal ones by position. None of the three sizes is 0. */
typedef struct rki_top_k_job {
    rk_dtype dtype;
    int64_t count, length, k;
    const void *data;
    int64_t *positions; /* [count, k] */
} rki_top_k_job;

/* One factor of a matrix product. Strides are in bytes, and are 0 along the axes where it is broadcast. */
typedef struct rki_matrices {
    char *data;
    rk_dtype dtype; /* its compute type is the product's */
    int64_t batch_strides[RK_MAX_NDIM], row_stride, column_stride;
} rki_matrices;

/* Multiplies [rows, depth] by [depth, columns] at each index of a batch. No size is 0.
 *
 * Each result's products are cut into runs of RKI_RUN. A run is summed from left to right by fused multiply-adds,
 * starting from +0. The runs' sums are added from left to right, also from +0 and in the compute type, and the total is
 * converted to `dtype`. */
typedef struct rki_matmul_job {
    rki_matrices a, b;
    int batch_ndim;
    int64_t batch_shape[RK_MAX_NDIM];
    int64_t rows, depth, columns;
    rk_dtype dtype;
    void *out; /* contiguous */
} rki_matmul_job;

/* Element i of a float dtype is shift + scale * r(seed, i), computed in float64, clamped to [lowest, highest] and
 * rounded. Element i of an integer dtype is uniform in [0, num_integers). */
typedef struct rki_random_job {
    bool is_normal; /* r is standard normal, or else uniform in [0, 1) */
    const uint64_t *seed;
    double shift, scale, lowest, highest;
    int64_t num_integers;
    rk_dtype dtype;
    int64_t count;
    void *out;
    const int64_t *keys; /* if not NULL, `out` is floats, and has a row of `width` for each; see random_math.h */
    int64_t width;
} rki_random_job;

/* Memory from a back end's allocator. */
#define RKI_ALIGNMENT 64

/* Memory that goes back to another library's allocator, which reuses it in the order of one stream; see loans.h. */
typedef struct rki_loan {
    void (*end)(void *loan); /* it may wait for an interpreter's lock, so no lock may be held */
    void (*release)(void *owner);
    void *owner;
    uint64_t turn;         /* from take_turn, on that stream */
    struct rki_loan *next; /* private to the back end */
} rki_loan;

typedef struct rki_block {
    void *data;      /* aligned to RKI_ALIGNMENT */
    void *base;      /* private to the allocator */
    size_t capacity; /* private to the allocator */
    rki_loan *loan;  /* NULL unless it is on loan; a GPU's `release` then ends that */
    bool is_zero;    /* known to be zero when handed out */
} rki_block;

/* The extra functions of a back end whose kernels run after their calls have returned. All of a device's work runs in
 * the order in which it was queued, whichever streams it is on. */
typedef struct rki_queue {
    /* After a kernel has recorded a bad id, the calling thread's later kernels do nothing until this is called. It
     * gives the lowest ticket that failed and its first bad position, or ticket 0. It waits for the device, unless a
     * download has already waited since the last check. */
    rk_status (*collect_fault)(int *ticket, int64_t *position);
    rk_status (*download)(void *host, const void *data, size_t bytes);
    /* Copies from the host or from another GPU. The source may be changed or released once this returns. */
    rk_status (*fetch)(void *data, const void *source, rk_device source_device, size_t bytes);
    /* Gives the calling thread's stream, after making it wait for the device's earlier work on other streams. */
    rk_status (*join_stream)(void **stream);
    /* Joins it too, and gives a number that changes whenever the device's work moves to another stream. */
    rk_status (*take_turn)(uint64_t *turn);
    /* Makes another library's stream wait for the work so far, before it uses the block. */
    rk_status (*share)(rki_block *block, void *stream);
    /* Calls `fn`, on some thread that is in the library, once the work so far is done. */
    void (*when_done)(void (*fn)(void *context), void *context);
    rk_status (*wait)(void);
    /* See dispatch/bundle.h. `begin_bundle` gives false if the device has one already. */
    bool (*begin_bundle)(void);
    rk_status (*flush_bundle)(void);
    rk_status (*end_bundle)(void);
    int64_t *(*bundle_stage)(void); /* the calling thread's */
    void (*empty_cache)(void);
    int64_t (*allocated_bytes)(void);
} rki_queue;

/* The kernels that every back end has and that take one job: `name` takes a `const rki_name_job *`. This list declares
 * each in the vtable and in every back end, and fills the vtables in. */
#define RKI_JOB_KERNELS(KERNEL)                                                                                        \
    KERNEL(copy_rows)                                                                                                  \
    KERNEL(reduce_rows)                                                                                                \
    KERNEL(dot_rows)                                                                                                   \
    KERNEL(compact)                                                                                                    \
    KERNEL(copy_slices)                                                                                                \
    KERNEL(locate)                                                                                                     \
    KERNEL(unique)                                                                                                     \
    KERNEL(route)                                                                                                      \
    KERNEL(find_winners)                                                                                               \
    KERNEL(route_to_winners)                                                                                           \
    KERNEL(one_hot)                                                                                                    \
    KERNEL(update_rows)                                                                                                \
    KERNEL(map)                                                                                                        \
    KERNEL(reduce_flat)                                                                                                \
    KERNEL(top_k)                                                                                                      \
    KERNEL(matmul)                                                                                                     \
    KERNEL(random)

typedef struct rki_backend {
    rk_device device;
    const char *name;            /* the CPU's instruction set, or the GPU's model */
    const rki_queue *queue;      /* NULL on the CPU */
    int64_t widest_rowwise_sink; /* the most columns for which RKI_SINK_UPDATE takes a row-wise rule */

    rk_status (*allocate)(size_t bytes, rki_block *block);
    void (*release)(const rki_block *block);

    /* The three primitives are this one, copy_rows and reduce_rows. */
    rk_status (*group)(const rki_ids *ids, const rki_groups *groups);
    size_t (*reduce_rows_workspace)(const rki_reduce_rows_job *job);

    /* Adds source[o, j, :] to target[o, ids[j], :] and sets *done, if the back end has a faster way than group and
     * reduce_rows that gives the same bits. It writes nothing if it fails. The function may be NULL. */
    rk_status (*try_add_rows)(const rki_ids *ids, const rki_slab *source, const rki_slab *target, bool *done);

    /* Gives false, with `out` unspecified, if any id is not a row of its table. The function may be NULL. */
    bool (*try_copy_features)(const rki_copy_features_job *job);

    /* Gives each id's row, or RKI_SKIPPED. */
    rk_status (*resolve_ids)(const rki_ids *ids, int64_t *rows);
    /* On the CPU: gives the first position at which the offsets do not rise from 0 to num_terms, or -1. */
    int64_t (*find_bad_offset)(const rki_segments *segments);
    rk_status (*read_offsets)(const rki_read_offsets_job *job); /* on a GPU */
    /* Gives the segment that each term is in; terms after the last segment get 0. */
    rk_status (*label_terms)(const rki_segments *segments, int64_t *labels);
    rk_status (*chain)(const rki_chain_job *job); /* may be NULL */

#define RKI_VTABLE_ENTRY(name) rk_status (*name)(const rki_##name##_job *job); // NOLINT(bugprone-macro-parentheses)
    RKI_JOB_KERNELS(RKI_VTABLE_ENTRY)
} rki_backend;

static inline bool rki_is_gpu(const rki_backend *backend) {
    return backend->device != RK_CPU;
}
