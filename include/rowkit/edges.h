/* Message passing along the edges of a graph. */
#ifndef ROWKIT_EDGES_H
#define ROWKIT_EDGES_H

#include "rowkit/index.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Edge i goes from node source[i] to node target[i]. To reverse the edges, swap the tensors and the two counts. */
typedef struct rk_edges {
    rk_tensor *source, *target;
    int64_t num_sources, num_targets;
} rk_edges;

/* Checks two vectors of ids, and fills in `result` with read-only int64 copies, on a GPU if either is on one.
 *
 * The copies remember how they were sorted, so no op that takes one as its ids sorts it a second time. The targets are
 * sorted at once, and the sources when an op first needs that. */
RK_API rk_status rk_edges_new(rk_tensor *source, rk_tensor *target, int64_t num_sources, int64_t num_targets,
                              rk_edges *result);

/* Releases the two tensors. NULL is allowed. */
RK_API void rk_edges_release(rk_edges *edges);

typedef struct rk_aggregate_options {
    rk_tensor *weights; /* [edges], or [edges, heads] for an `x` of [nodes, heads, width] */
    rk_segment_mode reduce;
    int64_t reserved[8];
} rk_aggregate_options;

/* Reduces, for each target, the messages x[source] * weights of its edges (SpMM). It has the dtype and the bits of
 * rk_segment_reduce on those messages, but never stores them all. `x` and the weights get dense gradients. */
RK_API rk_status rk_aggregate(rk_tensor *x, const rk_edges *edges, const rk_aggregate_options *options,
                              rk_tensor **result);

/* The backward pass of rk_aggregate, for a caller that has its own autograd. They take the gradient of the result and
 * the arguments of the forward call, and give the gradient of `x` or of the weights, in that tensor's dtype. For a sum
 * or a mean, the first reads no element of `x`. */
RK_API rk_status rk_aggregate_backward(rk_tensor *dout, rk_tensor *x, const rk_edges *edges,
                                       const rk_aggregate_options *options, rk_tensor **result);
RK_API rk_status rk_aggregate_weights_backward(rk_tensor *dout, rk_tensor *x, const rk_edges *edges,
                                               const rk_aggregate_options *options, rk_tensor **result);

#ifdef __cplusplus
}
#endif
#endif
