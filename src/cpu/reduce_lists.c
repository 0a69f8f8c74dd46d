/* The inner loops of the third primitive: they reduce lists of rows in registers, a tile of columns at a time.
 *
 * Most lists of a scatter have one term, and the processor overlaps the cache misses of only as many lists as fit in
 * its window of instructions. So the loop over lists is inside the choice of tile, where all its sizes are constants.
 */
#include "cpu/reduce_rows.h"
#include "cpu/update.h"

/* How many terms, and how many lists' targets, ahead rows are prefetched. One row is asked for at a time: processors
 * drop prefetches that come in bursts. */
#define AHEAD 20
/* Rows of several tiles are walked in blocks of this many lists, whose lines stay cached from one tile to the next. */
#define BLOCK_LISTS 4

/* A minimum is a MAXIMUM of reversed numbers, and so is the last term, with the others left out. */
typedef enum fold { SUM, WEIGHTED_SUM, MAXIMUM, PRODUCT } fold;

/* Where a result goes. All but the last go straight from registers. */
typedef enum route { TO_TARGET, TO_STREAM, TO_PARTIAL, TO_UPDATE, TO_FINISH } route;

RKI_INLINE char *row_of_list(const rki_slab *slab, const int64_t *rows, int64_t matrix, int64_t list) {
    return slab->data + matrix * slab->outer_stride + (rows ? rows[list] : list) * slab->row_stride;
}

static void divide(char *sums, int64_t bytes, const char *divisor, rk_dtype type) {
    const vec by = vec_splat(divisor, rki_itemsize(type)), is_zero = vec_equal(by, VEC_ZERO, type);
    for (int64_t i = 0; i < bytes; i += VEC_BYTES)
        vec_store(sums + i, vec_divide(vec_load(sums + i), by, type) & ~is_zero);
}

void ISA(finish_tile)(const rki_reduce_rows_job *job, int64_t matrix, int64_t list, int64_t column, char *sums,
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
    ISA(update_elements)(&job->update, &job->target, job->target_rows[list], column, sums, count);
}

/* Columns from `column` on: `vecs` whole vectors or, if `part` is not 0, that many elements of one. */
typedef struct tile {
    int64_t column;
    int vecs;
    int64_t part;
} tile;

RKI_INLINE int64_t tile_count(tile t, rk_dtype dtype) {
    return t.part ? t.part : t.vecs * vec_lanes(dtype);
}

/* `start` is the address of the tile's first column. */
RKI_INLINE vec read_tile(const char *start, tile t, int index, rk_dtype dtype) {
    const char *address = start + index * vec_lanes(dtype) * rki_itemsize(dtype);
    return t.part ? vec_read_part(address, dtype, t.part) : vec_read(address, dtype);
}

RKI_INLINE void write_tile(char *start, tile t, const vec *sums, rk_dtype dtype) {
#pragma GCC unroll 8
    for (int index = 0; index < t.vecs; index++) {
        char *address = start + index * vec_lanes(dtype) * rki_itemsize(dtype);
        if (t.part)
            vec_write_part(address, sums[index], dtype, t.part);
        else
            vec_write(address, sums[index], dtype);
    }
}

/* A tile's columns in some rows of a slab. It is a copy, so that stores cannot be taken to change it. */
typedef struct strip {
    char *data;
    int64_t stride;
    const int64_t *rows;  /* NULL if item i is row i */
    int64_t prefetch_end; /* items before this one have an item AHEAD to prefetch */
} strip;

RKI_INLINE strip strip_of(const rki_slab *slab, int64_t matrix, tile t, const int64_t *rows, int64_t prefetch_end) {
    char *data = slab->data ? slab->data + matrix * slab->outer_stride + t.column * rki_itemsize(slab->dtype) : NULL;
    return (strip){data, slab->row_stride, rows, data ? prefetch_end : 0};
}

/* The address of an item, after asking for a later one. */
RKI_INLINE char *fetch(strip s, int64_t item, int64_t bytes) {
    if (item < s.prefetch_end)
        prefetch_bytes(s.data + s.rows[item + AHEAD] * s.stride, bytes);
    return s.data + (s.rows ? s.rows[item] : item) * s.stride;
}

/* `factor` is the weight, or a maximum's reversal. */
RKI_INLINE void fold_row(vec *sums, const char *row, vec factor, tile t, rk_dtype dtype, fold how) {
    const rk_dtype type = rki_accumulator(dtype);
#pragma GCC unroll 8
    for (int index = 0; index < t.vecs; index++) {
        const vec value = read_tile(row, t, index, dtype);
        if (how == MAXIMUM)
            sums[index] = vec_maximum(sums[index], value ^ factor, type);
        else if (how == PRODUCT)
            sums[index] = vec_multiply(sums[index], value, type);
        else
            sums[index] = vec_add(sums[index], how == SUM ? value : vec_multiply(value, factor, type), type);
    }
}

static void prefetch_states(const rki_reduce_rows_job *job, int64_t list, int64_t column, int64_t count) {
    for (const rki_slab *state = job->update.states; state < job->update.states + 2 && state->data; state++) {
        const int64_t size = rki_itemsize(state->dtype);
        prefetch_bytes(row_of_list(state, job->target_rows, 0, list) + column * size, count * size);
    }
}

RKI_INLINE route route_of(const reducing *work, const share *own, rk_dtype dtype, fold how) {
    const rki_reduce_rows_job *job = work->job;
    if (own->partial)
        return TO_PARTIAL;
    if (job->divisors || job->target.dtype != dtype)
        return TO_FINISH;
    if (job->sink != RKI_SINK_UPDATE)
        return work->stream && !rki_is_half(dtype) ? TO_STREAM : TO_TARGET;
    return how == SUM && (dtype == RK_FLOAT32 || dtype == RK_FLOAT64) && is_plain(&job->update) ? TO_UPDATE : TO_FINISH;
}

RKI_INLINE void reduce_tile(const reducing *work, const share *own, tile t, rk_dtype dtype, fold how) {
    const rki_reduce_rows_job *job = work->job;
    const rk_dtype type = rki_accumulator(dtype);
    const int64_t size = rki_itemsize(type), count = tile_count(t, dtype), bytes = count * rki_itemsize(dtype);
    const int64_t lists_to_prefetch = work->prefetch_target ? work->num_lists - AHEAD : 0;
    const strip source = strip_of(&job->terms.source, own->matrix, t, job->terms.rows,
                                  work->prefetch_source ? work->num_terms - AHEAD : 0);
    const strip target = strip_of(&job->target, own->matrix, t, job->target_rows, lists_to_prefetch);
    const strip state = strip_of(&job->update.states[0], own->matrix, t, job->target_rows, lists_to_prefetch);
    const route to = route_of(work, own, dtype, how);
    const rki_update plain = plain_update(job->update.lr, job->update.eps);
    const vec reversal = how == MAXIMUM ? reversal_for(job->fold, type) : VEC_ZERO;
    const bool takes_last = how == MAXIMUM && job->fold == RKI_FOLD_LAST;
    const bool adds = job->sink == RKI_SINK_ADD && own->run_begin == list_start(&job->terms.lists, own->first);
    const char *weights = job->terms.weights;
    const int64_t *starts = own->partial ? NULL : job->terms.lists.starts;
    const int64_t length = own->partial ? own->run_end - own->run_begin : starts ? 0 : list_start(&job->terms.lists, 1);
    for (int64_t list = own->first, last = own->last, term = own->run_begin; list < last; list++) {
        const int64_t end = starts ? starts[list + 1] : term + length;
        char *row = fetch(target, list, bytes);
        term = takes_last ? rki_max(term, end - 1) : term;
        const char *start = adds ? row : how == MAXIMUM && term < end ? fetch(source, term++, bytes) : NULL;
        vec sums[TILE_VECS];
#pragma GCC unroll 8
        for (int index = 0; index < t.vecs; index++)
            sums[index] = (start ? read_tile(start, t, index, dtype) : VEC_ZERO) ^ reversal;
        for (; term < end; term++)
            fold_row(sums, fetch(source, term, bytes),
                     how == WEIGHTED_SUM ? vec_splat(weights + term * size, size) : reversal, t, dtype, how);
#pragma GCC unroll 8
        for (int index = 0; index < t.vecs; index++)
            sums[index] ^= reversal;
        if (to == TO_TARGET) {
            write_tile(row, t, sums, dtype);
        } else if (to == TO_STREAM) {
#pragma GCC unroll 8
            for (int index = 0; index < t.vecs; index++)
                vec_stream(row + (int64_t)index * VEC_BYTES, sums[index]);
        } else if (to == TO_PARTIAL) {
            write_tile(own->partial + t.column * size, t, sums, type);
        } else if (to == TO_UPDATE) {
            char *state_row = state.data ? fetch(state, list, bytes) : NULL;
#pragma GCC unroll 8
            for (int index = 0; index < t.vecs; index++)
                update_plainly(&plain, row, state_row, (int64_t)index * VEC_BYTES, t.part * size, sums[index], type);
        } else {
            _Alignas(VEC_BYTES) char spilled[TILE_BYTES];
            if (list < lists_to_prefetch && state.data)
                prefetch_states(job, list + AHEAD, t.column, count);
            write_tile(spilled, (tile){0, t.vecs, 0}, sums, type);
            ISA(finish_tile)(job, own->matrix, list, t.column, spilled, count);
        }
    }
}

/* ---- The specialisations: every tile of the common folds of every float, and two tiles for all else ---- */

RKI_INLINE void reduce_tiles(const reducing *work, const share *own, rk_dtype dtype, fold how, bool unroll) {
    const int64_t lanes = vec_lanes(dtype), width = work->job->terms.source.width;
    int64_t column = 0;
    if (unroll) {
        for (; width - column >= TILE_VECS * lanes; column += TILE_VECS * lanes)
            reduce_tile(work, own, (tile){column, TILE_VECS, 0}, dtype, how);
        if (width - column >= 4 * lanes) {
            reduce_tile(work, own, (tile){column, 4, 0}, dtype, how);
            column += 4 * lanes;
        }
        if (width - column >= 2 * lanes) {
            reduce_tile(work, own, (tile){column, 2, 0}, dtype, how);
            column += 2 * lanes;
        }
    }
    for (; width - column >= lanes; column += lanes)
        reduce_tile(work, own, (tile){column, 1, 0}, dtype, how);
    if (column < width)
        reduce_tile(work, own, (tile){column, 1, width - column}, dtype, how);
}

RKI_INLINE void reduce_floats(const reducing *work, const share *own, rk_dtype dtype) {
    if (work->job->fold != RKI_FOLD_SUM)
        reduce_tiles(work, own, dtype, MAXIMUM, true);
    else if (work->job->terms.weights)
        reduce_tiles(work, own, dtype, WEIGHTED_SUM, true);
    else
        reduce_tiles(work, own, dtype, SUM, true);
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
    const fold how = terms->weights ? WEIGHTED_SUM : SUM;
    if (rki_is_float(terms->source.dtype))
        __builtin_unreachable();
    reduce_tiles(work, own, terms->source.dtype, work->job->fold != RKI_FOLD_SUM ? MAXIMUM : how, false);
}

static void reduce_products(const reducing *work, const share *own) {
    reduce_tiles(work, own, work->job->terms.source.dtype, PRODUCT, false);
}

void ISA(reduce_share)(const reducing *work, const share *own) {
    static void (*const for_floats[])(const reducing *, const share *) = {reduce_float16, reduce_bfloat16,
                                                                          reduce_float32, reduce_float64};
    const rki_terms *terms = &work->job->terms;
    const rk_dtype dtype = terms->source.dtype;
    const int64_t width = terms->source.width, lanes = vec_lanes(dtype);
    const bool is_one_tile =
        width <= lanes || (rki_is_float(dtype) && width <= TILE_VECS * lanes && (width & (width - 1)) == 0);
    share block = *own;
    for (; block.first < own->last; block.first = block.last) {
        block.last = is_one_tile ? own->last : rki_min(block.first + BLOCK_LISTS, own->last);
        block.run_begin = own->partial ? own->run_begin : list_start(&terms->lists, block.first);
        (work->job->fold == RKI_FOLD_PRODUCT ? reduce_products
         : rki_is_float(dtype)               ? for_floats[dtype - RK_FLOAT16]
                                             : reduce_integers)(work, &block);
    }
}
