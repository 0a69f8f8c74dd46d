/* Whether a graph can be replayed on some inputs: they must have the recorded kinds, and share memory as before. */
#pragma once

#include "graph/graph.h"

/* Hashes the pairs of tensors that share elements, where at least one is an input, and at least one is followed by a
 * tape or written before a backward pass. A recording's gradients are known to be right only for the pairs that it was
 * recorded with, so a replay must have the same hash. NULL `inputs` stand for the recorded ones. */
uint64_t rki_aliasing_of(const rk_graph *graph, rk_tensor *const *inputs);
