/* Plans a recorded program: drops the nodes that nothing needs, runs the passes, and finds when each tensor can go. */
#pragma once

#include "graph/graph.h"

/* Makes the planned program, and finds both programs' last uses. False if memory runs out. */
bool rki_plan(rk_graph *graph);
