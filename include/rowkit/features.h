/* Many tables in one op: the lookups and bags of all of a model's features, side by side in one result. */
#ifndef ROWKIT_FEATURES_H
#define ROWKIT_FEATURES_H

#include "rowkit/index.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One feature: a table of two axes, and what to read from it for each example. Features may share a table.
 *
 * With 1-D `ids` and no offsets, each example has one id. Otherwise the ids, offsets and weights describe bags, as in
 * rk_embedding_bag. */
typedef struct rk_feature {
    rk_tensor *table, *ids, *offsets, *weights;
    bool is_bag; /* if false, the feature is a lookup: it has one id for each example, and no mode */
    rk_bag_mode mode;
    bool has_padding_id;
    int64_t padding_id; /* ids equal to this are left out, so a lookup gives zeros for them */
    rk_quantization quantization;

    /* For rk_embedding_features_backward, which takes these in place of `table`. `num_rows` may be RK_KEYED. */
    int64_t num_rows, width;
    bool is_frozen;    /* no gradient is wanted */
    rk_tensor *argmax; /* rk_embedding_bag_argmax's result for a max bag, unless it has one id for each example */

    rk_missing missing; /* for a keyed table; not RK_MISSING_SKIP */
    int64_t reserved[7];
} rk_feature;

typedef struct rk_embedding_features_options {
    rk_tensor *ids;   /* [examples, features], in place of the features' own ids, offsets and weights; or NULL */
    rk_bounds bounds; /* for the tables that are not keyed */
    rk_dtype dtype;   /* the result's float type; by default that of the tables' values, which must then agree */
    int64_t reserved[8];
} rk_embedding_features_options;

/* Gives [examples, sum of the widths], with the bits of each feature's own lookup or bag. An error gives the feature's
 * place. Each table's gradient is a row tensor, and one op finds them all. */
RK_API rk_status rk_embedding_features(const rk_feature *features, int count,
                                       const rk_embedding_features_options *options, rk_tensor **result);

/* Its backward pass, for a caller that has its own autograd. It sets `count` gradients, each as
 * rk_embedding_bag_backward would, or to NULL for a frozen feature. For the gradient of a feature's weights, give its
 * columns of `dout` to rk_embedding_bag_weights_backward. */
RK_API rk_status rk_embedding_features_backward(rk_tensor *dout, const rk_feature *features, int count,
                                                const rk_embedding_features_options *options, rk_tensor **grads);

#ifdef __cplusplus
}
#endif
#endif
