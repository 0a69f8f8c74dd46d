/* What ids name in a tensor, in each of the three forms that a gather and its mirror, a scatter, can take. */
#pragma once

#include "ops/index/ids.h"

/* Checks the ids, the axis and the batch axes, and sets spec's shape to that of a gather. */
rk_status rki_gather_shape(const rki_indexing *indexing, const rk_tensor *x, const rk_tensor *ids, rki_spec *spec);

/* The length of the tuples in `ids`, which may be NULL or not yet checked. It decides the result's rank, so a graph
 * that is recording is told that it was read. */
int rki_read_depth(const rk_tensor *ids);

/* In every form, the ids are turned into rows. A row is a row-major index into axes [begin, end) of the tensor, and the
 * ids span axes [begin, end_in_slices) of the slices. It holds an rki_id_reader, so it must not be moved. */
typedef struct rki_places {
    rki_id_reader reader;
    int begin, end, end_in_slices;
} rki_places;

rk_status rki_open_places(rki_scope *scope, const rki_indexing *indexing, const rk_tensor *x, rk_tensor *ids,
                          rki_places *places);
