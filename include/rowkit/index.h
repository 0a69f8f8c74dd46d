/* The ops that take ids. Ids may have any integer dtype, and no op here converts the dtype of its data.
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

typedef struct rk_embedding_lookup_options {
    int64_t offset; /* the id of the table's first row */
    rk_bounds bounds;
    rk_dtype dtype; /* a float table's rows are converted to this float type */
    rk_tensor *out;
    int64_t reserved[8];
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
    rk_tensor *weights; /* of the shape of ids; the table's dtype or, for a float table, float32 */
    rk_bag_mode mode;
    rk_bounds bounds;
    rk_dtype dtype; /* the result's float type, for a float table */
    bool has_padding_id;
    int64_t padding_id; /* ids equal to this are left out, even if it is out of range */
    rk_tensor *out;
    int64_t reserved[8];
} rk_embedding_bag_options;

/* Reduces bags of rows to one row each. Either `ids` is 1-D and bag i is ids[offsets[i]:offsets[i + 1]], with offsets
 * that run from 0 to the number of ids and never decrease, or `offsets` is NULL and each row of 2-D `ids` is a bag. An
 * empty bag or a zero divisor gives zeros. The table's gradient is a row tensor. */
RK_API rk_status rk_embedding_bag(rk_tensor *table, rk_tensor *ids, rk_tensor *offsets,
                                  const rk_embedding_bag_options *options, rk_tensor **result);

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

#ifdef __cplusplus
}
#endif
#endif
