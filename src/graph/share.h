/* The passes that let nodes share work. */
#pragma once

#include "graph/analysis.h"

/* Lets nodes that group the same ids by the same rule do so once. */
rki_pass rki_share_grouping;

/* Collects independent lookups, or groupings, so that a replay can give each thread whole nodes. */
rki_pass rki_join_parallel_group;
