/* What the parts of the third primitive share. reduce_rows.c deals out the work, reduce_blocks.c feeds it to the inner
 * loops and sends their results to the sink, and reduce_segments.c and sum_whole_rows.c hold those loops. */
#pragma once

#include "cpu/kernels.h"

/* Results that cannot go straight to the target are staged in a first-level buffer of this many accumulators. */
#define STAGE_COLUMNS 2048
/* A segment of this many terms fills the processor's window of instructions by itself. */
#define LONG_SEGMENT 8
/* sum_whole_rows reads this many rows side by side, which is as many as the processor's own prefetcher follows. */
#define ROWS_AT_ONCE 8

/* Without inlining the counts are not constants, and unrolling would take the compiler minutes. */
#ifdef RKI_INSTRUMENTED
#define UNROLLED
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif

typedef struct reducing {
    const rki_reduce_rows_job *job;
    int64_t num_segments, num_terms;
    int64_t weights_per_term;
    int64_t head_width;                 /* not 0 if the heads have been joined into one matrix */
    int64_t source_ahead, target_ahead; /* see rows_ahead */
    bool is_source_near;                /* see strip */
    bool reads_whole_rows;              /* the segments go to sum_whole_rows */
    bool stream;                        /* the target is too large for the cache, and its rows are whole lines */
    int64_t num_windows;
    int64_t *long_segments; /* [matrix, window] */
    char *partials;         /* [matrix, window, 2, width] */
    fault_tracker *fault;
} reducing;

/* A piece of a thread's work in one matrix. If `partial` is NULL, it is segments [first, last), each of at most one
 * run. Otherwise it is terms [begin, end) of segment `first`, and their result goes to `partial`. */
typedef struct share {
    int64_t matrix, first, last;
    int64_t begin, end;
    char *partial;
} share;

void ISA(reduce_share)(const reducing *work, const share *own);

/* Sends contiguous rows of accumulators, for columns [column, column + width) of the share's segments, to the job's
 * sink. It may change them. */
void ISA(finish_segments)(const reducing *work, const share *own, char *sums, int64_t column, int64_t width);

/* Some rows of a matrix, counted from the first that a block uses. */
typedef struct strip {
    char *data;
    int64_t stride;
    const int64_t *rows; /* NULL if item i is row i */
    int64_t ahead;
    int64_t prefetch_end; /* each item before this one prefetches the item `ahead` of it */
    bool is_near;         /* rows are prefetched into the first-level cache, not the second */
} strip;

/* What the inner loops do in one call. */
typedef struct block {
    rki_reduction reduction;
    rk_dtype dtype;
    int64_t num_segments, width;
    const int64_t *offsets; /* which need not begin at 0; NULL if every segment has `length` terms */
    int64_t length;
    const char *weights;
    int64_t weights_per_term, head_width; /* as in `reducing` */
    bool rounds_products;                 /* as in rki_terms */
    int64_t num_addends; /* if not 0, each term has this many of the source's rows, and as many weights */
    strip source, target;
    bool adds;  /* a reduction starts from the target */
    char *sums; /* contiguous rows of accumulators for the results; NULL if they go to the target */
    bool stream;
    int64_t first_column; /* of the source */
    int code_bits;
    int64_t code_bytes; /* in a whole quantised row */
} block;

void ISA(reduce_block)(const block *segments);

/* Does the same for unweighted sums of picked float rows, which start from zero and go to `sums`. */
void ISA(sum_whole_rows)(const block *segments);
