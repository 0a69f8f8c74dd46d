/* What the two halves of the third primitive share: reduce_rows.c deals out the work, and reduce_lists.c does it. */
#ifndef ROWKIT_CPU_REDUCE_ROWS_H
#define ROWKIT_CPU_REDUCE_ROWS_H

#include "cpu/kernels.h"

/* The accumulators of one pass over a run: half the registers of the narrowest instruction set. */
#define TILE_VECS 8
#define TILE_BYTES ((int64_t)TILE_VECS * VEC_BYTES)

typedef struct reducing {
    const rki_reduce_rows_job *job;
    int64_t num_lists, num_terms;
    bool prefetch_source, prefetch_target;
    bool stream; /* the target is too large for the cache, and its rows are whole lines */
    int64_t num_windows;
    int64_t *long_lists; /* [matrix, window] */
    char *partials;      /* [matrix, window, 2, width] */
} reducing;

/* Lists [first, last) of one matrix, none of them long; or, if `partial` is set, the terms [run_begin, run_end) of list
 * `first`, whose result goes there. */
typedef struct share {
    int64_t matrix, first, last;
    int64_t run_begin, run_end;
    char *partial;
} share;

void ISA(reduce_share)(const reducing *work, const share *own);

/* Sends a tile of accumulators, for `count` columns of a list, to the job's sink. It may change them. */
void ISA(finish_tile)(const rki_reduce_rows_job *job, int64_t matrix, int64_t list, int64_t column, char *sums,
                      int64_t count);

#endif
