/* The inner loops of the third primitive: they reduce segments of rows in registers, a tile of columns at a time.
 *
 * Most segments of a scatter have one term, and the processor overlaps the cache misses of only as many segments as fit
 * in its window of instructions. So the tile is chosen first, which leaves only constants in the loop over segments. */
#include "cpu/reduce_rows.h"

/* With 32 registers, a plain sum of wide rows takes tiles of twice the size. Reading a kilobyte of a row at a time is
 * a sixth faster than reading half of one. */
#define DOUBLE_TILE_VECS 16
#define HAS_DOUBLE_TILES (VEC_BYTES == 64)

/* MAXIMUM also finds a minimum, by reversing the numbers' order, and the last term, by skipping the others.
 * SUM_OF_HEADS has a weight for each head of a row, and SUM_OF_ADDENDS has several scaled rows in each term. */
typedef enum loop_kind { SUM, WEIGHTED_SUM, SUM_OF_HEADS, SUM_OF_ADDENDS, MAXIMUM, PRODUCT, COPY } loop_kind;

/* `count` columns from `column` on, of segments [first, last). It is `vecs` whole vectors, or part of one if that is 0.
 * The second half of the vectors ends at the last column, and so may repeat some columns of the first. */
typedef struct tile {
    int64_t first, last, column, count;
    int vecs;
} tile;

RKI_INLINE int count_vectors(tile t) {
    return t.vecs ? t.vecs : 1;
}

/* Returns a vector's first column, counted from the tile's first. */
RKI_INLINE int64_t column_of(tile t, int index, rk_dtype dtype) {
    return 2 * index < count_vectors(t) ? index * vec_lanes(dtype) : t.count - (t.vecs - index) * vec_lanes(dtype);
}

/* `start` is the address of the tile's first column. */
RKI_INLINE const char *address_of(const char *start, tile t, int index, rk_dtype dtype) {
    const int64_t size = rki_itemsize(dtype), lanes = vec_lanes(dtype);
    if (2 * index >= count_vectors(t)) {
        start += (t.count - t.vecs * lanes) * size;
        /* Without this barrier the compiler keeps each vector's offset in a register of its own, and runs out. */
        __asm__("" : "+r"(start));
    }
    return start + index * lanes * size;
}

RKI_INLINE vec read_tile(const char *start, tile t, int index, rk_dtype dtype) {
    const char *address = address_of(start, t, index, dtype);
    return t.vecs ? vec_read(address, dtype) : vec_read_part(address, dtype, t.count);
}

RKI_INLINE void write_tile(char *start, tile t, const vec *sums, rk_dtype dtype) {
    UNROLLED
    for (int index = 0; index < count_vectors(t); index++) {
        char *address = start + column_of(t, index, dtype) * rki_itemsize(dtype);
        if (t.vecs)
            vec_write(address, sums[index], dtype);
        else
            vec_write_part(address, sums[index], dtype, t.count);
    }
}

/* Asks for every line of a tile, with no branch that depends on where the row lies. */
RKI_INLINE void prefetch_tile(const char *start, tile t, rk_dtype dtype, bool is_aligned, bool is_near) {
    const int64_t size = rki_itemsize(dtype), per_line = LINE_BYTES / (vec_lanes(dtype) * size);
    UNROLLED
    for (int index = 0; index < count_vectors(t); index++)
        if (index % per_line == 0)
            prefetch_line(address_of(start, t, index, dtype), is_near);
    if (!is_aligned)
        prefetch_line(start + (t.vecs ? t.count * size : part_reach(t.count * size)) - 1, is_near);
}

/* A strip's columns in one tile. It is a copy, so that the compiler knows that stores cannot change it. */
typedef struct walker {
    strip own;
    bool is_aligned; /* prefetching the start of each vector then covers the tile */
} walker;

RKI_INLINE walker walk(strip s, int64_t first_column, tile t, rk_dtype dtype) {
    const int64_t size = rki_itemsize(dtype), bytes = t.count * size;
    s.data += (first_column + t.column) * size;
    const int64_t unit = bytes < LINE_BYTES ? part_reach(bytes) : LINE_BYTES;
    const bool is_whole = !t.vecs || t.count == t.vecs * vec_lanes(dtype);
    return (walker){s, is_whole && (((int64_t)(intptr_t)s.data | s.stride) & (unit - 1)) == 0};
}

/* Returns the address of an item, after prefetching a later one. */
RKI_INLINE char *fetch(walker w, int64_t item, tile t, rk_dtype dtype) {
    const strip s = w.own;
    if (item < s.prefetch_end) {
        const char *later = s.data + (s.rows ? s.rows[item + s.ahead] : item + s.ahead) * s.stride;
        if (s.is_near)
            prefetch_tile(later, t, dtype, w.is_aligned, true);
        else
            prefetch_tile(later, t, dtype, w.is_aligned, false);
    }
    return s.data + (s.rows ? s.rows[item] : item) * s.stride;
}

/* Does the same for a row of codes, which its scale and bias follow. */
RKI_INLINE const char *fetch_codes(const block *b, int64_t term, tile t, int bits) {
    const strip s = b->source;
    if (term < s.prefetch_end) {
        const char *row = s.data + s.rows[term + s.ahead] * s.stride;
        const char *start = row + ((b->first_column + t.column) * bits >> 3);
        prefetch(start);
        if (count_vectors(t) * vec_lanes(RK_FLOAT32) * bits / 8 > LINE_BYTES)
            prefetch(start + rki_min(LINE_BYTES, t.count * bits >> 3));
        if (count_vectors(t) * vec_lanes(RK_FLOAT32) * bits / 8 > LINE_BYTES - RKI_FACTOR_BYTES || t.vecs == TILE_VECS)
            prefetch(start + (t.count * bits >> 3));
        prefetch(row + b->code_bytes + RKI_FACTOR_BYTES - 1);
    }
    return s.data + (s.rows ? s.rows[term] : term) * s.stride;
}

/* `factor` is the weight, or a maximum's reversal. */
RKI_INLINE vec reduce_value(vec sum, vec value, vec factor, rk_dtype type, loop_kind how) {
    switch (how) {
    case MAXIMUM: return vec_maximum(sum, value ^ factor, type);
    case PRODUCT: return vec_multiply(sum, value, type);
    case COPY: return value;
    default: return vec_add(sum, how == SUM ? value : vec_multiply(value, factor, type), type);
    }
}

/* Reduces a term's tile into `sums`. `bits` is 0 unless the source is quantised. Each vector is taken in as soon as it
 * is read: reading them all first takes more registers than AVX2 has. */
RKI_INLINE void reduce_term(vec *sums, const block *b, walker source, int64_t term, vec factor, tile t, rk_dtype dtype,
                            int bits, loop_kind how) {
    const char *row = bits ? fetch_codes(b, term, t, bits) : fetch(source, term, t, dtype);
    const vec scale = bits ? vec_splat(row + b->code_bytes, 4) : VEC_ZERO,
              bias = bits ? vec_splat(row + b->code_bytes + 4, 4) : VEC_ZERO;
    UNROLLED
    for (int index = 0; index < count_vectors(t); index++) {
        const int64_t column = b->first_column + t.column + column_of(t, index, dtype);
        const vec stored = !bits       ? read_tile(row, t, index, dtype)
                           : bits == 8 ? vec_read_bytes(row + column, t.vecs ? 0 : t.count)
                                       : vec_read_nibbles(row, column);
        const vec value = bits ? vec_add(vec_multiply(stored, scale, dtype), bias, dtype) : stored;
        const rk_dtype type = rki_accumulator(dtype);
        if (how == WEIGHTED_SUM && rki_is_half(dtype) && b->rounds_products)
            sums[index] = vec_add(sums[index], vec_rounded(vec_multiply(value, factor, type), dtype), type);
        else
            sums[index] = reduce_value(sums[index], value, factor, type, how);
    }
}

/* Sums terms [term, end), which all prefetch. The prefetches are faster between the loads than ahead of them. */
RKI_INLINE void sum_prefetching(vec *sums, walker w, int64_t term, int64_t end, tile t, rk_dtype dtype, bool is_near) {
    const strip s = w.own;
    const int64_t size = rki_itemsize(dtype), per_line = LINE_BYTES / (vec_lanes(dtype) * size);
    for (; term < end; term++) {
        const char *row = s.data + s.rows[term] * s.stride, *later = s.data + s.rows[term + s.ahead] * s.stride;
        UNROLLED
        for (int index = 0; index < t.vecs; index++) {
            if (index % per_line == 0)
                prefetch_line(address_of(later, t, index, dtype), is_near);
            sums[index] = vec_add(sums[index], read_tile(row, t, index, dtype), rki_accumulator(dtype));
        }
        if (!w.is_aligned)
            prefetch_line(later + t.count * size - 1, is_near);
    }
}

/* Sums terms [term, end), with each vector times the weight of its head. */
RKI_INLINE void sum_heads(vec *sums, const block *b, walker source, int64_t term, int64_t end, const int64_t *heads,
                          tile t, rk_dtype dtype) {
    const int64_t size = rki_itemsize(dtype);
    for (; term < end; term++) {
        const char *row = fetch(source, term, t, dtype), *weights = b->weights + term * b->weights_per_term * size;
        UNROLLED
        for (int index = 0; index < count_vectors(t); index++)
            sums[index] = reduce_value(sums[index], read_tile(row, t, index, dtype),
                                       vec_splat(weights + heads[index] * size, size), dtype, SUM_OF_HEADS);
    }
}

RKI_INLINE vec rounded_to(vec value, rk_dtype dtype) {
    return rki_is_half(dtype) ? vec_rounded(value, dtype) : value;
}

/* Adds up the scaled rows of one term, and then adds the total to `sums`. */
RKI_INLINE void add_addends(vec *sums, const block *b, walker source, int64_t term, tile t, rk_dtype dtype) {
    const strip s = source.own;
    const rk_dtype type = rki_accumulator(dtype);
    const int64_t size = rki_itemsize(type), first = term * b->num_addends;
    vec totals[DOUBLE_TILE_VECS] = {0};
    for (int64_t at = first; at < first + b->num_addends; at++) {
        if (term < s.prefetch_end)
            prefetch_tile(s.data + rki_max(s.rows[at + s.ahead * b->num_addends], 0) * s.stride, t, dtype,
                          source.is_aligned, false);
        if (s.rows[at] == RKI_SKIPPED)
            continue;
        const char *row = s.data + s.rows[at] * s.stride;
        const vec weight = vec_splat(b->weights + at * size, size);
        UNROLLED
        for (int index = 0; index < count_vectors(t); index++) {
            const vec product = rounded_to(vec_multiply(read_tile(row, t, index, dtype), weight, type), dtype);
            totals[index] = at == first ? product : rounded_to(vec_add(totals[index], product, type), dtype);
        }
    }
    UNROLLED
    for (int index = 0; index < count_vectors(t); index++)
        sums[index] = vec_add(sums[index], totals[index], type);
}

RKI_INLINE void reduce_tile(const block *segments, tile t, rk_dtype dtype, int bits, loop_kind how) {
    const block b = *segments;
    const rk_dtype type = rki_accumulator(dtype);
    const int64_t size = rki_itemsize(type), origin = b.offsets ? b.offsets[0] : 0;
    const walker source = walk(b.source, b.first_column, t, dtype);
    walker target = walk(b.target, 0, t, dtype);
    /* As a constant, it leaves one kind of prefetch out of the loop. */
    target.own.is_near = false;
    const vec reversal = how == MAXIMUM ? reversal_for(b.reduction, type) : VEC_ZERO;
    const bool takes_last = how == MAXIMUM && b.reduction == RKI_REDUCE_LAST;
    int64_t heads[TILE_VECS] = {0};
    for (int index = 0; how == SUM_OF_HEADS && index < count_vectors(t); index++)
        heads[index] = (b.first_column + t.column + column_of(t, index, dtype)) / b.head_width;
    int64_t term = b.offsets ? b.offsets[t.first] - origin : t.first * b.length;
    for (int64_t segment = t.first; segment < t.last; segment++) {
        const int64_t end = b.offsets ? b.offsets[segment + 1] - origin : term + b.length;
        char *row = fetch(target, segment, t, dtype);
        term = takes_last ? rki_max(term, end - 1) : term;
        vec sums[DOUBLE_TILE_VECS];
        UNROLLED
        for (int index = 0; index < count_vectors(t); index++)
            sums[index] = b.adds ? read_tile(row, t, index, dtype) : VEC_ZERO;
        if (how == MAXIMUM && !b.adds && term < end)
            reduce_term(sums, &b, source, term++, VEC_ZERO, t, dtype, bits, COPY);
        UNROLLED
        for (int index = 0; index < count_vectors(t); index++)
            sums[index] ^= reversal;
        if (how == SUM && !bits && t.vecs >= 4 && end - term >= LONG_SEGMENT) {
            const int64_t stop = rki_min(end, b.source.prefetch_end);
            if (b.source.is_near)
                sum_prefetching(sums, source, term, stop, t, dtype, true);
            else
                sum_prefetching(sums, source, term, stop, t, dtype, false);
            term = rki_max(term, stop);
        }
        if (how == SUM_OF_HEADS) {
            sum_heads(sums, &b, source, term, end, heads, t, dtype);
            term = end;
        }
        for (; how == SUM_OF_ADDENDS && term < end; term++)
            add_addends(sums, &b, source, term, t, dtype);
        for (; term < end; term++) {
            const vec factor =
                how == WEIGHTED_SUM ? vec_splat(b.weights + term * b.weights_per_term * size, size) : reversal;
            reduce_term(sums, &b, source, term, factor, t, dtype, bits, how);
        }
        UNROLLED
        for (int index = 0; index < count_vectors(t); index++)
            sums[index] ^= reversal;
        if (b.sums) {
            write_tile(b.sums + (segment * b.width + t.column) * size, t, sums, type);
        } else if (b.stream && t.vecs && !rki_is_half(dtype)) {
            UNROLLED
            for (int index = 0; index < t.vecs; index++)
                if (column_of(t, index, dtype) >= rki_min(index, t.vecs / 2) * vec_lanes(dtype))
                    vec_stream(row + column_of(t, index, dtype) * size, sums[index]);
        } else {
            write_tile(row, t, sums, dtype);
        }
    }
}

/* ---- The specialisations: every tile of the common reductions of every float, and two tiles for all else ---- */

/* A row is cut so that a tile is narrower than a vector only if the whole row is. */
RKI_INLINE void reduce_in_wide_tiles(const block *segments, tile t, rk_dtype dtype, int bits, loop_kind how) {
    const int64_t lanes = vec_lanes(dtype);
    for (; t.column < segments->width; t.column += t.count) {
        const int64_t left = segments->width - t.column;
        if (HAS_DOUBLE_TILES && how == SUM && !bits && left > (DOUBLE_TILE_VECS - 4) * lanes) {
            t.count = left <= DOUBLE_TILE_VECS * lanes        ? left
                      : left < (DOUBLE_TILE_VECS + 1) * lanes ? (DOUBLE_TILE_VECS - 1) * lanes
                                                              : DOUBLE_TILE_VECS * lanes;
            reduce_tile(segments, (tile){t.first, t.last, t.column, t.count, DOUBLE_TILE_VECS}, dtype, bits, how);
            continue;
        }
        t.count = left <= TILE_VECS * lanes        ? left
                  : left < (TILE_VECS + 1) * lanes ? TILE_VECS / 2 * lanes
                                                   : TILE_VECS * lanes;
        if (t.count > 4 * lanes)
            reduce_tile(segments, (tile){t.first, t.last, t.column, t.count, TILE_VECS}, dtype, bits, how);
        else if (t.count > 2 * lanes)
            reduce_tile(segments, (tile){t.first, t.last, t.column, t.count, 4}, dtype, bits, how);
        else if (t.count > lanes)
            reduce_tile(segments, (tile){t.first, t.last, t.column, t.count, 2}, dtype, bits, how);
        else if (t.count == lanes)
            reduce_tile(segments, (tile){t.first, t.last, t.column, lanes, 1}, dtype, bits, how);
        else
            reduce_tile(segments, (tile){t.first, t.last, t.column, t.count, 0}, dtype, bits, how);
    }
}

RKI_INLINE void reduce_in_vectors(const block *segments, tile t, loop_kind how) {
    const int64_t lanes = vec_lanes(segments->dtype);
    for (; segments->width - t.column >= lanes; t.column += lanes)
        reduce_tile(segments, (tile){t.first, t.last, t.column, lanes, 1}, segments->dtype, 0, how);
    if (t.column < segments->width)
        reduce_tile(segments, (tile){t.first, t.last, t.column, segments->width - t.column, 0}, segments->dtype, 0,
                    how);
}

RKI_INLINE void reduce_floats(const block *segments, tile t, rk_dtype dtype, int bits) {
    if (segments->reduction != RKI_REDUCE_SUM)
        reduce_in_wide_tiles(segments, t, dtype, bits, MAXIMUM);
    else if (segments->weights)
        reduce_in_wide_tiles(segments, t, dtype, bits, WEIGHTED_SUM);
    else
        reduce_in_wide_tiles(segments, t, dtype, bits, SUM);
}

static void reduce_float16(const block *segments, tile t) {
    reduce_floats(segments, t, RK_FLOAT16, 0);
}

static void reduce_bfloat16(const block *segments, tile t) {
    reduce_floats(segments, t, RK_BFLOAT16, 0);
}

static void reduce_float32(const block *segments, tile t) {
    reduce_floats(segments, t, RK_FLOAT32, 0);
}

static void reduce_heads(const block *segments, tile t) {
    reduce_in_wide_tiles(segments, t, RK_FLOAT32, 0, SUM_OF_HEADS);
}

static void reduce_addends(const block *segments, tile t) {
    if (!rki_is_float(segments->dtype))
        __builtin_unreachable();
    if (segments->dtype == RK_FLOAT32)
        reduce_in_wide_tiles(segments, t, RK_FLOAT32, 0, SUM_OF_ADDENDS);
    else
        reduce_in_vectors(segments, t, SUM_OF_ADDENDS);
}

static void reduce_float64(const block *segments, tile t) {
    reduce_floats(segments, t, RK_FLOAT64, 0);
}

static void reduce_8_bit_codes(const block *segments, tile t) {
    reduce_floats(segments, t, RK_FLOAT32, 8);
}

static void reduce_4_bit_codes(const block *segments, tile t) {
    reduce_floats(segments, t, RK_FLOAT32, 4);
}

static void reduce_integers(const block *segments, tile t) {
    if (rki_is_float(segments->dtype))
        __builtin_unreachable();
    reduce_in_vectors(segments, t,
                      segments->reduction != RKI_REDUCE_SUM ? MAXIMUM
                      : segments->weights                   ? WEIGHTED_SUM
                                                            : SUM);
}

static void reduce_products(const block *segments, tile t) {
    reduce_in_vectors(segments, t, PRODUCT);
}

typedef void (*reducer)(const block *segments, tile t);

static reducer reducer_for(const block *segments) {
    static const reducer for_floats[] = {reduce_float16, reduce_bfloat16, reduce_float32, reduce_float64};
    if (segments->head_width)
        return reduce_heads;
    if (segments->num_addends)
        return reduce_addends;
    if (segments->code_bits)
        return segments->code_bits == 8 ? reduce_8_bit_codes : reduce_4_bit_codes;
    if (segments->reduction == RKI_REDUCE_PRODUCT)
        return reduce_products;
    return rki_is_float(segments->dtype) ? for_floats[segments->dtype - RK_FLOAT16] : reduce_integers;
}

void ISA(reduce_block)(const block *segments) {
    const reducer reduce = reducer_for(segments);
    const rk_dtype dtype = segments->dtype;
    const bool has_wide_tiles = rki_is_float(dtype) && segments->reduction != RKI_REDUCE_PRODUCT;
    const bool is_one_tile = segments->width <= (has_wide_tiles ? TILE_VECS : 1) * vec_lanes(dtype);
    const int64_t num_terms = segments->offsets ? segments->offsets[segments->num_segments] - segments->offsets[0]
                                                : segments->num_segments * segments->length;
    const int64_t step = is_one_tile                                          ? segments->num_segments
                         : num_terms >= LONG_SEGMENT * segments->num_segments ? 1
                                                                              : rki_tuning.segments_per_pass;
    for (int64_t first = 0; first < segments->num_segments; first += step)
        reduce(segments, (tile){first, rki_min(first + step, segments->num_segments)});
}
