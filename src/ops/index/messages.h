/* Aggregations that no kernel fuses. Their messages are made and reduced a block of columns at a time, so that they
 * take about as much memory as the nodes do. Nothing here is observed. */
#pragma once

#include "ops/index/segment.h"

/* The messages x[source] * weights, and how they are reduced by their targets. */
typedef struct rki_messages {
    rk_tensor *x, *source, *target;
    rk_tensor *weights; /* as in rk_aggregate_options, in x's dtype; or NULL */
    rki_segment_attrs to_targets;
} rki_messages;

/* Fills a contiguous result with the reduced messages. */
rk_status rki_reduce_messages(rki_scope *scope, const rki_messages *messages, rk_tensor *result);

/* Fills a contiguous result with the gradient of x or of the weights. */
rk_status rki_messages_gradient(rki_scope *scope, const rki_messages *messages, rk_tensor *dout, bool is_for_weights,
                                rk_tensor *result);
