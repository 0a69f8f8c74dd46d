/* The ops that take ids. Ids may have any integer dtype, and no op here converts its data unless it is asked to.
 *
 * The terms that are summed into one destination are taken in the order of their ids and cut into runs of 256. Each
 * run is summed from left to right in float32 (float64 for float64 data), the first from the destination's old value
 * if there is one; the runs' sums are then added from left to right in float64. Integers wrap. */
#ifndef ROWKIT_INDEX_H
#define ROWKIT_INDEX_H

#include "rowkit/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What an id outside [0, n) means, to an op and to its gradient. */
typedef enum rk_bounds {
    RK_BOUNDS_RAISE = 0, /* RK_ERROR_INDEX, for the first such position */
    RK_BOUNDS_SIGNED,    /* -n to -1 count from the end; anything else is an error */
    RK_BOUNDS_SKIP,      /* a read gives zeros, a write is dropped, a bag does not count it, a one-hot row is all off */
    RK_BOUNDS_CLIP,      /* it is clamped to [0, n - 1]; an error if n is 0 */
} rk_bounds;

typedef struct rk_gather_options {
    int64_t axis;       /* from the end if negative */
    int64_t batch_dims; /* leading axes that x and ids share; at most `axis` */
    rk_bounds bounds;
    bool sparse_grad; /* on axis 0, makes x's gradient a row tensor */
    rk_tensor *out;
    int64_t reserved[8];
} rk_gather_options;

/* The slices of `x` that `ids` name, in the shape x.shape[:axis] + ids.shape[batch_dims:] + x.shape[axis + 1:]. */
RK_API rk_status rk_gather(rk_tensor *x, rk_tensor *ids, const rk_gather_options *options, rk_tensor **result);

typedef struct rk_gather_elements_options {
    int64_t axis;
    rk_bounds bounds;
    rk_tensor *out;
    int64_t reserved[8];
} rk_gather_elements_options;

/* For each index of `ids`, the element of `x` at that index with its place on `axis` replaced by the id. `ids` has x's
 * rank, and on the other axes is no longer than x. */
RK_API rk_status rk_gather_elements(rk_tensor *x, rk_tensor *ids, const rk_gather_elements_options *options,
                                    rk_tensor **result);

typedef struct rk_gather_nd_options {
    int64_t batch_dims; /* leading axes that x and ids share */
    rk_bounds bounds;
    rk_tensor *out;
    int64_t reserved[8];
} rk_gather_nd_options;

/* The last axis of `ids` holds tuples of k ids, each of which names a slice of `x` on the k axes after the batch axes.
 * The shape is ids.shape[:-1] + x.shape[batch_dims + k:]. A tuple is skipped if any of its ids is. */
RK_API rk_status rk_gather_nd(rk_tensor *x, rk_tensor *ids, const rk_gather_nd_options *options, rk_tensor **result);

/* Says that a table is quantised; the zero value says that it is not. Such a table is a uint8 tensor of shape [rows,
 * ceil(width * bits / 8) + 8], so rk_tensor_wrap makes one from the caller's buffer. A row holds its codes, two 4-bit
 * ones to a byte with the first in the low half, and then a float32 scale and a float32 bias, of any alignment. It
 * stands for the float32 values code * scale + bias, with the product rounded, and has no gradient. */
typedef struct rk_quantization {
    int64_t bits; /* 8 or 4 */
    int64_t width;
} rk_quantization;

/* Quantises a 2-D float table. A row's codes span its minimum to its maximum, and each is the nearest to its value.
 * Values, and their spans, must be finite in float32. */
RK_API rk_status rk_quantize(rk_tensor *table, int64_t bits, rk_tensor **result);

/* The float32 table that a quantised one stands for. */
RK_API rk_status rk_dequantize(rk_tensor *table, rk_quantization quantization, rk_tensor **result);

/* What a keyed table gives for a key that it does not store. It takes this in place of `offset` and `bounds`. */
typedef enum rk_missing {
    RK_MISSING_INITIAL = 0, /* the key's initial row */
    RK_MISSING_SKIP,        /* what RK_BOUNDS_SKIP gives for a bad id */
    RK_MISSING_RAISE,       /* RK_ERROR_KEY */
} rk_missing;

typedef struct rk_embedding_lookup_options {
    int64_t offset; /* the id of the table's first row */
    rk_bounds bounds;
    rk_dtype dtype; /* the rows are converted to this float type; an integer table then has no gradient */
    rk_tensor *out;
    rk_quantization quantization;
    rk_missing missing;
    int64_t reserved[7];
} rk_embedding_lookup_options;

/* Row `id - offset` of `table` for each id. The table's gradient is a row tensor. */
RK_API rk_status rk_embedding_lookup(rk_tensor *table, rk_tensor *ids, const rk_embedding_lookup_options *options,
                                     rk_tensor **result);

typedef enum rk_bag_mode {
    RK_BAG_SUM = 0,
    RK_BAG_MEAN,  /* the sum divided by the count, or by the sum of the weights */
    RK_BAG_SQRTN, /* the sum divided by the root of the count, or of the summed squared weights */
    RK_BAG_MAX,   /* takes no weights */
} rk_bag_mode;

typedef struct rk_embedding_bag_options {
    rk_tensor *weights; /* of the shape of ids; the table's dtype or, for a float result, float32 */
    rk_bag_mode mode;
    rk_bounds bounds;
    rk_dtype dtype; /* the result's float type; see rk_embedding_bag for an integer table */
    bool has_padding_id;
    int64_t padding_id; /* ids equal to this are left out, even if it is out of range */
    rk_tensor *out;
    rk_quantization quantization;
    rk_missing missing;
    int64_t reserved[7];
} rk_embedding_bag_options;

/* Reduces bags of rows to one row each. Either `ids` is 1-D and bag i is ids[offsets[i]:offsets[i + 1]], with offsets
 * that run from 0 to the number of ids and never decrease, or `offsets` is NULL and each row of 2-D `ids` is a bag. An
 * empty bag or a zero divisor gives zeros. The table's gradient is a row tensor.
 *
 * With a float `dtype`, an integer table's rows are converted as they are read, to float64 if that is the dtype and
 * otherwise to float32. Such a table has no gradient. */
RK_API rk_status rk_embedding_bag(rk_tensor *table, rk_tensor *ids, rk_tensor *offsets,
                                  const rk_embedding_bag_options *options, rk_tensor **result);

/* The backward pass of rk_embedding_lookup, for a caller that has its own autograd. It takes the gradient of the
 * result, and the ids, `bounds` and `offset` of the forward call. It gives the gradient of a table of `num_rows` rows:
 * a row tensor with one row for each id that is not skipped, in dout's dtype, or in float32 if that has 16 bits. Its
 * values may share memory with `dout`. */
RK_API rk_status rk_embedding_lookup_backward(rk_tensor *dout, int64_t num_rows, rk_tensor *ids,
                                              const rk_embedding_lookup_options *options, rk_tensor **result);

/* The next three are the backward pass of rk_embedding_bag, for a caller that has its own autograd. They take the ids,
 * offsets and options of the forward call, without `out`. `dout` is the gradient of its result. */

/* For each element of a max bag, the position in the flattened `ids` of the first id that gives it, or -1 in an empty
 * bag. The result is int32, so there may be at most 2^31 ids. The table may not be quantised, and `mode` is ignored. */
RK_API rk_status rk_embedding_bag_argmax(rk_tensor *table, rk_tensor *ids, rk_tensor *offsets,
                                         const rk_embedding_bag_options *options, rk_tensor **result);

/* The gradient of a table of `num_rows` rows: a row tensor with ascending, distinct indices, in dout's dtype, or in
 * float32 if that has 16 bits. `argmax` is rk_embedding_bag_argmax's result for RK_BAG_MAX, and otherwise NULL. */
RK_API rk_status rk_embedding_bag_backward(rk_tensor *dout, int64_t num_rows, rk_tensor *ids, rk_tensor *offsets,
                                           rk_tensor *argmax, const rk_embedding_bag_options *options,
                                           rk_tensor **result);

/* The gradient of the weights, in their shape and dtype. */
RK_API rk_status rk_embedding_bag_weights_backward(rk_tensor *dout, rk_tensor *table, rk_tensor *ids,
                                                   rk_tensor *offsets, const rk_embedding_bag_options *options,
                                                   rk_tensor **result);

typedef struct rk_gather_dot_options {
    rk_bounds bounds;
    int64_t reserved[8];
} rk_gather_dot_options;

/* The dot products of a's rows at `a_ids` with b's at `b_ids` (SDDMM): the two lookups multiplied and summed over the
 * last axis, with those bits. The ids broadcast, and the tables' rows have one shape. For floats of one dtype no row
 * is stored, and each table's gradient is a row tensor with ascending, distinct indices. */
RK_API rk_status rk_gather_dot(rk_tensor *a, rk_tensor *a_ids, rk_tensor *b, rk_tensor *b_ids,
                               const rk_gather_dot_options *options, rk_tensor **result);

/* The gradient of an `a` of `num_rows` rows, for a caller that has its own autograd. It is such a row tensor, in dout's
 * dtype, or in float32 if that has 16 bits. For the gradient of `b`, swap the tables' roles. */
RK_API rk_status rk_gather_dot_backward(rk_tensor *dout, int64_t num_rows, rk_tensor *a_ids, rk_tensor *b,
                                        rk_tensor *b_ids, const rk_gather_dot_options *options, rk_tensor **result);

typedef struct rk_one_hot_options {
    rk_tensor *on_value, *off_value; /* 0-d, converted to `dtype`; by default 1 and 0 */
    bool has_axis;                   /* if this and `axis` are both zero, the new axis comes last */
    int64_t axis;                    /* the new axis's place in the result, from the end if negative */
    rk_dtype dtype;                  /* by default float32 */
    rk_bounds bounds;
    rk_tensor *out;
    int64_t reserved[8];
} rk_one_hot_options;

/* Adds an axis of length `depth`, which is on at each id's position and off elsewhere. */
RK_API rk_status rk_one_hot(rk_tensor *ids, int64_t depth, const rk_one_hot_options *options, rk_tensor **result);

typedef struct rk_index_add_options {
    int64_t axis;
    rk_bounds bounds;
    rk_tensor *out; /* x itself, to work in place at a cost that does not depend on x's size */
    int64_t reserved[8];
} rk_index_add_options;

/* `x` with the slices of `y` added at `ids`. `y` has the shape that rk_gather would give. For bools, adding is "or". */
RK_API rk_status rk_index_add(rk_tensor *x, rk_tensor *ids, rk_tensor *y, const rk_index_add_options *options,
                              rk_tensor **result);

/* What becomes of the values for one place. In all but RK_SCATTER_SET, x's own value takes part, first. */
typedef enum rk_scatter_mode {
    RK_SCATTER_SET = 0, /* the last one stays */
    RK_SCATTER_SUM,
    RK_SCATTER_PROD, /* from left to right, in float32 for 16-bit floats */
    RK_SCATTER_MIN,  /* these two propagate NaN, and keep the first of equal values */
    RK_SCATTER_MAX,
} rk_scatter_mode;

typedef struct rk_scatter_options {
    int64_t axis; /* rk_scatter_nd has none, and needs 0 */
    rk_scatter_mode reduce;
    rk_bounds bounds;
    bool broadcast; /* `y` is broadcast to the shape that it must have */
    rk_tensor *out; /* x itself, to work in place */
    int64_t reserved[8];
} rk_scatter_options;

/* `x` with the slices of `y` written at `ids`. `y` has the shape that rk_gather would give. */
RK_API rk_status rk_scatter(rk_tensor *x, rk_tensor *ids, rk_tensor *y, const rk_scatter_options *options,
                            rk_tensor **result);

/* The same, as the mirror of rk_gather_elements. */
RK_API rk_status rk_scatter_elements(rk_tensor *x, rk_tensor *ids, rk_tensor *y, const rk_scatter_options *options,
                                     rk_tensor **result);

/* The same, as the mirror of rk_gather_nd without batch axes. */
RK_API rk_status rk_scatter_nd(rk_tensor *x, rk_tensor *ids, rk_tensor *y, const rk_scatter_options *options,
                               rk_tensor **result);

typedef enum rk_segment_mode {
    RK_SEGMENT_SUM = 0,
    RK_SEGMENT_MEAN, /* floats only */
    RK_SEGMENT_MIN,
    RK_SEGMENT_MAX,
    RK_SEGMENT_LOGSUMEXP, /* floats only */
    RK_SEGMENT_STD,       /* of the population; floats only */
} rk_segment_mode;

typedef struct rk_segment_reduce_options {
    rk_segment_mode reduce;
    rk_bounds bounds;
    rk_tensor *out;
    int64_t reserved[8];
} rk_segment_reduce_options;

/* Reduces the slices of `y` that have the same id. The shape of `ids` begins that of `y`, and the result has
 * `num_segments` slices. An empty segment gives zeros. */
RK_API rk_status rk_segment_reduce(rk_tensor *y, rk_tensor *ids, int64_t num_segments,
                                   const rk_segment_reduce_options *options, rk_tensor **result);

typedef struct rk_segment_options {
    rk_bounds bounds;
    int64_t reserved[8];
} rk_segment_options;

/* The softmax of the floats `y` over the slices that have the same id, in y's shape. A skipped slice gives zeros. */
RK_API rk_status rk_segment_softmax(rk_tensor *y, rk_tensor *ids, int64_t num_segments,
                                    const rk_segment_options *options, rk_tensor **result);

/* The gradient of its `y`, given its result `softmax` and the gradient of that. */
RK_API rk_status rk_segment_softmax_backward(rk_tensor *dout, rk_tensor *softmax, rk_tensor *ids, int64_t num_segments,
                                             const rk_segment_options *options, rk_tensor **result);

/* For each element of rk_segment_reduce's maximum or minimum, the position in the flattened `ids` of the first slice
 * that gives it, or -1 in an empty segment. The result is int64, and there may be at most 2^31 ids. */
RK_API rk_status rk_segment_argmax(rk_tensor *y, rk_tensor *ids, int64_t num_segments,
                                   const rk_segment_options *options, rk_tensor **result);
RK_API rk_status rk_segment_argmin(rk_tensor *y, rk_tensor *ids, int64_t num_segments,
                                   const rk_segment_options *options, rk_tensor **result);

/* The next three are backward passes for a caller that has its own autograd. Each takes `dout`, the gradient of the
 * result in its shape and float dtype, and then the arguments of the forward call, without `out`. Each gives a new
 * dense tensor, with the bits that a tape would give. */

/* The gradient of `x`, whose elements are not read. `sparse_grad` is ignored; see rk_embedding_lookup_backward. */
RK_API rk_status rk_gather_backward(rk_tensor *dout, rk_tensor *x, rk_tensor *ids, const rk_gather_options *options,
                                    rk_tensor **result);

/* The gradient of `x`, or with `for_y` that of `y`. For a set or a sum it does not depend on their elements. */
RK_API rk_status rk_scatter_backward(rk_tensor *dout, rk_tensor *x, rk_tensor *ids, rk_tensor *y, bool for_y,
                                     const rk_scatter_options *options, rk_tensor **result);

/* The gradient of `y`. For a sum or a mean it does not depend on y's elements. */
RK_API rk_status rk_segment_reduce_backward(rk_tensor *dout, rk_tensor *y, rk_tensor *ids, int64_t num_segments,
                                            const rk_segment_reduce_options *options, rk_tensor **result);

typedef struct rk_unique_options {
    bool keep_order;     /* that of first occurrence, instead of ascending */
    rk_tensor **inverse; /* if not NULL, receives each element's place in the result, as int64 of x's shape */
    rk_tensor **counts;  /* if not NULL, receives how often each value occurs, as int64 */
    int64_t reserved[8];
} rk_unique_options;

/* The distinct elements of `x`, of any dtype, in one axis. The two zeros are one value, and so are all NaNs, which sort
 * last. */
RK_API rk_status rk_unique(rk_tensor *x, const rk_unique_options *options, rk_tensor **result);

#ifdef __cplusplus
}
#endif
#endif
