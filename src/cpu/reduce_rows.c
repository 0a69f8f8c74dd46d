/* The third primitive: reduces lists of rows in registers, and stores, adds or applies each result.
 *
 * Threads split the terms evenly, not the lists. A list of one run belongs to the thread in whose share it starts. The
 * runs of a longer list belong to the threads in whose shares they start, go to the workspace, and are joined after. */
#include "cpu/kernels.h"

/* The accumulators of one pass over a run: half the registers of the narrowest instruction set. */
#define TILE_VECS 8
#define TILE_BYTES ((int64_t)TILE_VECS * VEC_BYTES)
/* How many terms, and how many lists' targets, ahead rows are prefetched. */
#define AHEAD 24
/* Rows wider than this would leave the cache again between prefetch and use. */
#define PREFETCHED_ROW_BYTES 16384
#define NO_LIST (-1)

typedef enum fold { SUM, WEIGHTED_SUM, MAXIMUM } fold;

typedef struct reducing reducing;

/* Lists [first, last) of one matrix, or just the terms [run_begin, run_end) of list `first`, if `partial` is set. */
typedef struct share {
    int64_t matrix, first, last;
    int64_t run_begin, run_end;
    char *partial;
} share;

struct reducing {
    const rki_reduce_rows_job *job;
    void (*reduce)(const reducing *work, const share *own);
    int64_t num_lists, num_terms;
    bool prefetch_source, prefetch_target;
    bool is_plain; /* results go from registers straight to the target */
    /* Terms are cut into windows of RKI_RUN. At most one long list starts in a window, and at most one later run. */
    int64_t num_windows;
    int64_t *long_lists; /* [matrix, window] */
    char *partials;      /* [matrix, window, 2, width] */
};

static int64_t accumulator_row_bytes(const rki_slab *source) {
    return source->width * rki_itemsize(rki_accumulator(source->dtype));
}

RKI_INLINE char *row_of_list(const rki_slab *slab, const int64_t *rows, int64_t matrix, int64_t list) {
    return slab->data + matrix * slab->outer_stride + (rows ? rows[list] : list) * slab->row_stride;
}

/* ---- Finishing a result that is not plain ---- */

static void divide(char *sums, int64_t bytes, const char *divisor, rk_dtype type) {
    const vec by = vec_splat(divisor, rki_itemsize(type)), is_zero = vec_equal(by, VEC_ZERO, type);
    for (int64_t i = 0; i < bytes; i += VEC_BYTES)
        vec_store(sums + i, vec_divide(vec_load(sums + i), by, type) & ~is_zero);
}

/* `sums` is a tile of accumulators for `count` columns of a list. */
static void finish(const rki_reduce_rows_job *job, int64_t matrix, int64_t list, int64_t column, char *sums,
                   int64_t count) {
    const rk_dtype type = rki_accumulator(job->terms.source.dtype);
    const int64_t size = rki_itemsize(type), target_size = rki_itemsize(job->target.dtype);
    char *target = row_of_list(&job->target, job->target_rows, matrix, list) + column * target_size;
    if (job->divisors)
        divide(sums, count * size, (const char *)job->divisors + list * size, type);
    if (job->sink != RKI_SINK_UPDATE) {
        ISA(convert)(target, job->target.dtype, target_size, sums, type, size, count);
        return;
    }
    const rki_slab *state = &job->update.state;
    char *state_row = state->data ? row_of_list(state, job->target_rows, matrix, list) + column * size : NULL;
    ISA(update_elements)(&job->update, type, target, state_row, sums, count);
}

/* ---- One run of one list ---- */

/* All that the loop over terms reads, copied out of the job so that stores cannot be taken to change it. */
typedef struct run {
    const char *source;
    const int64_t *rows;
    const char *weights;
    int64_t stride, width;
    int64_t begin, end;
    int64_t prefetch_end; /* terms before this one have a term AHEAD to prefetch */
    int64_t matrix, list;
    const char *old; /* the row that the sum starts from, or NULL */
    char *target;    /* where a plain result goes, or NULL */
    char *partial;   /* where the result of a long list's run goes, or NULL */
} run;

/* Columns from `column` on: `vecs` whole vectors or, if `part` is not 0, that many elements of one. */
typedef struct tile {
    int64_t column;
    int vecs;
    int64_t part;
} tile;

RKI_INLINE vec read_tile(const char *row, tile t, int index, rk_dtype dtype) {
    const char *address = row + (t.column + index * vec_lanes(dtype)) * rki_itemsize(dtype);
    return t.part ? vec_read_part(address, dtype, t.part) : vec_read(address, dtype);
}

RKI_INLINE void write_tile(char *row, tile t, const vec *sums, rk_dtype dtype) {
#pragma GCC unroll 8
    for (int index = 0; index < t.vecs; index++) {
        char *address = row + (t.column + index * vec_lanes(dtype)) * rki_itemsize(dtype);
        if (t.part)
            vec_write_part(address, sums[index], dtype, t.part);
        else
            vec_write(address, sums[index], dtype);
    }
}

RKI_INLINE const char *row_of_term(const run *r, int64_t term) {
    return r->source + (r->rows ? r->rows[term] : term) * r->stride;
}

RKI_INLINE void reduce_tile(const rki_reduce_rows_job *job, const run *r, tile t, rk_dtype dtype, fold how) {
    const rk_dtype type = rki_accumulator(dtype);
    const int64_t size = rki_itemsize(dtype), count = t.part ? t.part : t.vecs * vec_lanes(dtype);
    const char *start = how == MAXIMUM && !r->old && r->begin < r->end ? row_of_term(r, r->begin) : r->old;
    vec sums[TILE_VECS];
#pragma GCC unroll 8
    for (int index = 0; index < t.vecs; index++)
        sums[index] = start ? read_tile(start, t, index, dtype) : VEC_ZERO;
    for (int64_t term = r->begin; term < r->end; term++) {
        if (term < r->prefetch_end)
            prefetch_bytes(row_of_term(r, term + AHEAD) + t.column * size, count * size);
        const char *row = row_of_term(r, term);
        const vec weight =
            how == WEIGHTED_SUM ? vec_splat(r->weights + term * rki_itemsize(type), rki_itemsize(type)) : VEC_ZERO;
#pragma GCC unroll 8
        for (int index = 0; index < t.vecs; index++) {
            const vec value = read_tile(row, t, index, dtype);
            if (how == MAXIMUM)
                sums[index] = vec_maximum(sums[index], value, type);
            else
                sums[index] = vec_add(sums[index], how == SUM ? value : vec_multiply(value, weight, type), type);
        }
    }
    if (r->target) {
        write_tile(r->target, t, sums, dtype);
    } else if (r->partial) {
        write_tile(r->partial, t, sums, type);
    } else {
        _Alignas(VEC_BYTES) char spilled[TILE_BYTES];
        write_tile(spilled, (tile){0, t.vecs, 0}, sums, type);
        finish(job, r->matrix, r->list, t.column, spilled, count);
    }
}

RKI_INLINE void reduce_run(const rki_reduce_rows_job *job, const run *r, rk_dtype dtype, fold how, bool unroll) {
    const int64_t lanes = vec_lanes(dtype);
    int64_t column = 0;
    if (unroll) {
        for (; r->width - column >= TILE_VECS * lanes; column += TILE_VECS * lanes)
            reduce_tile(job, r, (tile){column, TILE_VECS, 0}, dtype, how);
        if (r->width - column >= 4 * lanes) {
            reduce_tile(job, r, (tile){column, 4, 0}, dtype, how);
            column += 4 * lanes;
        }
        if (r->width - column >= 2 * lanes) {
            reduce_tile(job, r, (tile){column, 2, 0}, dtype, how);
            column += 2 * lanes;
        }
    }
    for (; r->width - column >= lanes; column += lanes)
        reduce_tile(job, r, (tile){column, 1, 0}, dtype, how);
    if (column < r->width)
        reduce_tile(job, r, (tile){column, 1, r->width - column}, dtype, how);
}

RKI_INLINE void prefetch_target(const rki_reduce_rows_job *job, int64_t matrix, int64_t list, int64_t bytes) {
    prefetch_bytes(row_of_list(&job->target, job->target_rows, matrix, list), bytes);
    if (job->update.state.data)
        prefetch_bytes(row_of_list(&job->update.state, job->target_rows, matrix, list), bytes);
}

RKI_INLINE void reduce_share(const reducing *work, const share *own, rk_dtype dtype, fold how, bool unroll) {
    const rki_reduce_rows_job *job = work->job;
    const rki_terms *terms = &job->terms;
    const rki_slab target = job->target;
    const int64_t *starts = terms->lists.starts, *target_rows = job->target_rows;
    const int64_t length = starts ? 0 : list_start(&terms->lists, 1), last = own->last;
    const int64_t prefetch_end = work->prefetch_target ? work->num_lists - AHEAD : 0;
    const bool is_plain = work->is_plain && !own->partial;
    const bool adds = job->sink == RKI_SINK_ADD && own->run_begin == list_start(&terms->lists, own->first);
    run r = {.source = terms->source.data + own->matrix * terms->source.outer_stride,
             .rows = terms->rows,
             .weights = terms->weights,
             .stride = terms->source.row_stride,
             .width = terms->source.width,
             .end = own->run_begin,
             .prefetch_end = work->prefetch_source ? work->num_terms - AHEAD : 0,
             .matrix = own->matrix,
             .partial = own->partial};
    for (r.list = own->first; r.list < last; r.list++) {
        if (r.list < prefetch_end)
            prefetch_target(job, r.matrix, r.list + AHEAD, r.width * rki_itemsize(dtype));
        char *row = row_of_list(&target, target_rows, r.matrix, r.list);
        r.begin = r.end;
        r.end = r.partial ? own->run_end : starts ? starts[r.list + 1] : r.begin + length;
        r.old = adds ? row : NULL;
        r.target = is_plain ? row : NULL;
        reduce_run(job, &r, dtype, how, unroll);
    }
}

/* ---- The specialisations: every fold of every float, and one loop for all else ---- */

RKI_INLINE void reduce_floats(const reducing *work, const share *own, rk_dtype dtype) {
    if (work->job->take_max)
        reduce_share(work, own, dtype, MAXIMUM, true);
    else if (work->job->terms.weights)
        reduce_share(work, own, dtype, WEIGHTED_SUM, true);
    else
        reduce_share(work, own, dtype, SUM, true);
}

static void reduce_float16(const reducing *work, const share *own) {
    reduce_floats(work, own, RK_FLOAT16);
}

static void reduce_bfloat16(const reducing *work, const share *own) {
    reduce_floats(work, own, RK_BFLOAT16);
}

static void reduce_float32(const reducing *work, const share *own) {
    reduce_floats(work, own, RK_FLOAT32);
}

static void reduce_float64(const reducing *work, const share *own) {
    reduce_floats(work, own, RK_FLOAT64);
}

static void reduce_integers(const reducing *work, const share *own) {
    const rki_terms *terms = &work->job->terms;
    if (rki_is_float(terms->source.dtype))
        __builtin_unreachable();
    reduce_share(work, own, terms->source.dtype,
                 work->job->take_max ? MAXIMUM
                 : terms->weights    ? WEIGHTED_SUM
                                     : SUM,
                 false);
}

/* ---- Sharing the work ---- */

static char *partial_of(const reducing *work, int64_t matrix, int64_t run_begin, bool is_first) {
    const int64_t slot = (matrix * work->num_windows + run_begin / RKI_RUN) * 2 + is_first;
    return work->partials + slot * accumulator_row_bytes(&work->job->terms.source);
}

/* Work is measured in places: each list takes one, and each of its terms one more. */
static int64_t place_of(const reducing *work, int64_t list) {
    return list_start(&work->job->terms.lists, list) + list;
}

/* The first list whose place is at least `place`. */
static int64_t list_from(const reducing *work, int64_t place) {
    int64_t low = 0, high = place > 0 ? work->num_lists : 0;
    if (place >= work->num_lists + work->num_terms)
        return high;
    while (low < high) {
        const int64_t middle = low + (high - low) / 2;
        if (place_of(work, middle) < place)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool is_long(const rki_lists *lists, int64_t list) {
    return list_start(lists, list + 1) - list_start(lists, list) > RKI_RUN;
}

/* Reduces the runs of a long list that start in places [begin, end). */
static void reduce_long_list(const reducing *work, int64_t matrix, int64_t list, int64_t begin, int64_t end) {
    const int64_t start = list_start(&work->job->terms.lists, list),
                  stop = list_start(&work->job->terms.lists, list + 1);
    int64_t term = start + rki_ceil_div(rki_max(begin - list - start, 0), RKI_RUN) * RKI_RUN;
    for (; term < stop && term + list < end; term += RKI_RUN) {
        char *partial = partial_of(work, matrix, term, term == start);
        work->reduce(work, &(share){matrix, list, list + 1, term, rki_min(term + RKI_RUN, stop), partial});
        if (term == start)
            work->long_lists[matrix * work->num_windows + start / RKI_RUN] = list;
    }
}

/* The first long list in [list, last), or `last`. */
static int64_t next_long_list(const reducing *work, int64_t list, int64_t last) {
    const rki_lists *lists = &work->job->terms.lists;
    if (!work->num_windows || !lists->starts)
        return work->num_windows ? list : last;
    while (list < last && !is_long(lists, list))
        list++;
    return list;
}

static void reduce_matrix(const reducing *work, int64_t matrix, int64_t begin, int64_t end) {
    const rki_lists *lists = &work->job->terms.lists;
    int64_t list = list_from(work, begin);
    if (list > 0 && is_long(lists, list - 1))
        reduce_long_list(work, matrix, list - 1, begin, end);
    for (const int64_t last = list_from(work, end); list < last;) {
        const int64_t stop = next_long_list(work, list, last);
        if (list < stop)
            work->reduce(work, &(share){matrix, list, stop, list_start(lists, list), 0, NULL});
        if (stop < last)
            reduce_long_list(work, matrix, stop, begin, end);
        list = stop + 1;
    }
}

static void reduce_places(void *context, int64_t begin, int64_t end) {
    const reducing *work = context;
    const int64_t places = work->num_lists + work->num_terms;
    for (int64_t matrix = begin / places; matrix * places < end; matrix++)
        reduce_matrix(work, matrix, rki_max(begin - matrix * places, 0), rki_min(end - matrix * places, places));
}

/* ---- Joining the runs of long lists ---- */

static void join_tile(const reducing *work, int64_t matrix, int64_t list, int64_t column, int64_t count) {
    const rki_reduce_rows_job *job = work->job;
    const rk_dtype type = rki_accumulator(job->terms.source.dtype);
    const rk_dtype wide = type == RK_FLOAT32 && !job->take_max ? RK_FLOAT64 : type;
    const int64_t size = rki_itemsize(type), wide_size = rki_itemsize(wide);
    const int64_t start = list_start(&job->terms.lists, list), stop = list_start(&job->terms.lists, list + 1);
    _Alignas(VEC_BYTES) char totals[2 * TILE_BYTES] = {0}, next[2 * TILE_BYTES] = {0};
    ISA(convert)(totals, wide, wide_size, partial_of(work, matrix, start, true) + column * size, type, size, count);
    for (int64_t term = start + RKI_RUN; term < stop; term += RKI_RUN) {
        ISA(convert)(next, wide, wide_size, partial_of(work, matrix, term, false) + column * size, type, size, count);
        for (int64_t i = 0; i < count * wide_size; i += VEC_BYTES) {
            const vec a = vec_load(totals + i), b = vec_load(next + i);
            vec_store(totals + i, job->take_max ? vec_maximum(a, b, wide) : vec_add(a, b, wide));
        }
    }
    ISA(convert)(next, type, size, totals, wide, wide_size, count);
    finish(job, matrix, list, column, next, count);
}

static void join_windows(void *context, int64_t begin, int64_t end) {
    const reducing *work = context;
    const rki_slab *source = &work->job->terms.source;
    const int64_t step = TILE_VECS * vec_lanes(source->dtype);
    for (int64_t window = begin; window < end; window++)
        for (int64_t column = 0; work->long_lists[window] != NO_LIST && column < source->width; column += step)
            join_tile(work, window / work->num_windows, work->long_lists[window], column,
                      rki_min(step, source->width - column));
}

static int64_t count_windows(const rki_lists *lists) {
    const int64_t longest = lists->starts || lists->count == 0 ? lists->num_terms : list_start(lists, 1);
    return longest > RKI_RUN ? rki_ceil_div(lists->num_terms, RKI_RUN) : 0;
}

size_t ISA(reduce_rows_workspace)(const rki_reduce_rows_job *job) {
    const rki_slab *source = &job->terms.source;
    const int64_t per_window = (int64_t)sizeof(int64_t) + 2 * accumulator_row_bytes(source);
    size_t bytes;
    if (__builtin_mul_overflow(source->outer * count_windows(&job->terms.lists), per_window, &bytes))
        return SIZE_MAX;
    return bytes;
}

static bool is_worth_prefetching(const rki_slab *slab, const int64_t *rows) {
    const int64_t row_bytes = slab->width * rki_itemsize(slab->dtype);
    return rows && row_bytes <= PREFETCHED_ROW_BYTES && slab->outer * slab->rows * row_bytes > CACHED_TABLE_BYTES;
}

rk_status ISA(reduce_rows)(const rki_reduce_rows_job *job) {
    const rki_slab *source = &job->terms.source;
    reducing work = {.job = job, .num_lists = live_lists(&job->terms.lists)};
    if (work.num_lists == 0 || source->width == 0 || source->outer == 0)
        return RK_OK;
    switch (source->dtype) {
    case RK_FLOAT16: work.reduce = reduce_float16; break;
    case RK_BFLOAT16: work.reduce = reduce_bfloat16; break;
    case RK_FLOAT32: work.reduce = reduce_float32; break;
    case RK_FLOAT64: work.reduce = reduce_float64; break;
    default: work.reduce = reduce_integers; break;
    }
    work.num_terms = list_start(&job->terms.lists, work.num_lists);
    work.prefetch_source = is_worth_prefetching(source, job->terms.rows);
    work.prefetch_target = is_worth_prefetching(&job->target, job->target_rows) && job->sink != RKI_SINK_STORE;
    work.is_plain = job->sink != RKI_SINK_UPDATE && !job->divisors && job->target.dtype == source->dtype;
    work.num_windows = count_windows(&job->terms.lists);

    const int64_t all_windows = source->outer * work.num_windows, row_bytes = accumulator_row_bytes(source);
    if (all_windows) {
        work.long_lists = job->workspace;
        work.partials = (char *)(work.long_lists + all_windows);
        for (int64_t window = 0; window < all_windows; window++)
            work.long_lists[window] = NO_LIST;
    }
    rki_parallel(source->outer * (work.num_lists + work.num_terms), grain_for(row_bytes + 16), reduce_places, &work);
    rki_parallel(all_windows, grain_for(row_bytes), join_windows, &work);
    return RK_OK;
}
