/* The pass that chooses the lazy tensors; see lazy.h. It goes by the recorded shapes, and a replay looks again. */
#pragma once

#include "graph/analysis.h"

/* Marks the nodes whose results are lazy, and those that read them. False if memory runs out. */
bool rki_plan_laziness(rki_analysis *analysis);
