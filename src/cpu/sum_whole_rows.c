/* Sums long segments of wide rows a few terms at a time, reading each from end to end. A column's terms are added in
 * the same order as in a tile. */
#include "cpu/reduce_rows.h"

typedef struct picked_rows {
    const char *rows[ROWS_AT_ONCE], *later[ROWS_AT_ONCE];
} picked_rows;

RKI_INLINE void add_rows(char *sums, const picked_rows *picked, int count, int64_t width, rk_dtype dtype) {
    const rk_dtype type = rki_accumulator(dtype);
    const int64_t size = rki_itemsize(dtype), sum_size = rki_itemsize(type), lanes = vec_lanes(dtype);
    const int64_t per_line = LINE_BYTES / size;
    int64_t column = 0;
    for (; column + per_line <= width; column += per_line) {
        vec line[LINE_BYTES * 2 / VEC_BYTES];
        UNROLLED
        for (int index = 0; index < per_line / lanes; index++)
            line[index] = vec_load(sums + (column + index * lanes) * sum_size);
        for (int term = 0; term < count; term++) {
            prefetch(picked->later[term] + column * size);
            UNROLLED
            for (int index = 0; index < per_line / lanes; index++)
                line[index] =
                    vec_add(line[index], vec_read(picked->rows[term] + (column + index * lanes) * size, dtype), type);
        }
        UNROLLED
        for (int index = 0; index < per_line / lanes; index++)
            vec_store(sums + (column + index * lanes) * sum_size, line[index]);
    }
    const int64_t rest = rki_max(width - column, 1);
    for (int term = 0; term < count; term++)
        prefetch_bytes(picked->later[term] + (width - rest) * size, rest * size);
    for (; column < width; column += lanes) {
        const int64_t part = width - column < lanes ? width - column : 0;
        vec sum = vec_load_some(sums + column * sum_size, part * sum_size);
        for (int term = 0; term < count; term++) {
            const char *start = picked->rows[term] + column * size;
            sum = vec_add(sum, part ? vec_read_part(start, dtype, part) : vec_read(start, dtype), type);
        }
        vec_store_some(sums + column * sum_size, sum, part * sum_size);
    }
}

RKI_INLINE void sum_segments(const block *segments, rk_dtype dtype) {
    const strip s = segments->source;
    const char *data = s.data + segments->first_column * rki_itemsize(dtype);
    const int64_t width = segments->width, sum_bytes = width * rki_itemsize(rki_accumulator(dtype));
    memset(segments->sums, 0, (size_t)(segments->num_segments * sum_bytes));
    for (int64_t segment = 0, term = 0; segment < segments->num_segments; segment++) {
        const int64_t end =
            segments->offsets ? segments->offsets[segment + 1] - segments->offsets[0] : term + segments->length;
        while (term < end) {
            const int count = (int)rki_min(ROWS_AT_ONCE, end - term);
            picked_rows picked;
            for (int i = 0; i < count; i++, term++) {
                picked.rows[i] = data + s.rows[term] * s.stride;
                picked.later[i] = data + s.rows[term < s.prefetch_end ? term + s.ahead : term] * s.stride;
            }
            if (count == ROWS_AT_ONCE)
                add_rows(segments->sums + segment * sum_bytes, &picked, ROWS_AT_ONCE, width, dtype);
            else
                add_rows(segments->sums + segment * sum_bytes, &picked, count, width, dtype);
        }
    }
}

void ISA(sum_whole_rows)(const block *segments) {
    switch (segments->dtype) {
    case RK_FLOAT16: sum_segments(segments, RK_FLOAT16); break;
    case RK_BFLOAT16: sum_segments(segments, RK_BFLOAT16); break;
    case RK_FLOAT32: sum_segments(segments, RK_FLOAT32); break;
    default: sum_segments(segments, RK_FLOAT64); break;
    }
}
