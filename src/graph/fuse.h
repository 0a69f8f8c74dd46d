/* The passes that fuse nodes, so that intermediate results are never stored. */
#pragma once

#include "graph/analysis.h"

/* Replaces an update by "backward and update", if it alone uses the gradient of some lookup or bag. */
rki_pass rki_fuse_update;

/* Lets an element-wise op or a sum compute the element-wise ops that only it reads. */
rki_pass rki_extend_chain;
