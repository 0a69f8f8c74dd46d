/* Which of a graph's tensors share memory, where that could change a gradient. */
#ifndef ROWKIT_GRAPH_ALIASING_H
#define ROWKIT_GRAPH_ALIASING_H

#include "graph/graph.h"

/* A hash of which inputs share elements with tensors that a tape follows or that are written before a backward pass, or
 * the other way round. A recording shows that no gradient is lost or wrong only for its own such pairs. NULL `inputs`
 * stand for the recorded ones. */
uint64_t rki_aliasing_of(const rk_graph *graph, rk_tensor *const *inputs);

#endif
