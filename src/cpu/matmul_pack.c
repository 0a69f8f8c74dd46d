/* Lays out a run of a matrix product's factors, from any strides and dtype, so that its tiles read them fast. */
#include "cpu/matmul_run.h"

#include <stdlib.h>

/* Columns of float32 are turned into rows this many at a time, which fills a line, or else a row of a panel. */
#define TURNED_COLUMNS ((PANEL_BYTES < LINE_BYTES ? PANEL_BYTES : LINE_BYTES) / 4)

static bool is_column_major(patch p) {
    return llabs(p.row_stride) < llabs(p.step);
}

/* A tile reads the left factor an element at a time, so any strides will do. But a column-major one would have it wait
 * for a distant line at each step. */
patch ISA(pack_left)(patch a, run_shape shape, char *buffer) {
    const rk_dtype type = rki_compute_type(a.dtype);
    const int64_t size = rki_itemsize(type);
    const bool goes_by_columns = is_column_major(a) && shape.rows > PRODUCT_ROWS;
    if (a.dtype == type && !(goes_by_columns && llabs(a.step) > LINE_BYTES))
        return a;
    const int64_t length = goes_by_columns ? shape.rows : shape.depth;
    const patch packed = {.data = buffer, .dtype = type, .row_stride = padded_row_bytes(length * size), .step = size};
    if (goes_by_columns) {
        ISA(convert_patch)(packed, transposed(a), shape.depth, shape.rows);
        return transposed(packed);
    }
    ISA(convert_patch)(packed, a, shape.rows, shape.depth);
    return packed;
}

typedef float quad __attribute__((vector_size(16)));

/* Transposes 4 by 4 float32 into rows of a panel. Wider vectors would gain nothing, since they need more shuffles. */
RKI_INLINE void turn_square(char *out, const char *in, int64_t in_stride) {
    quad q[4];
    for (int i = 0; i < 4; i++)
        memcpy(&q[i], in + i * in_stride, sizeof(quad));
    for (int round = 0; round < 2; round++) {
        const quad a = q[0], b = q[1], c = q[2], d = q[3];
        q[0] = (quad){a[0], c[0], a[1], c[1]};
        q[1] = (quad){a[2], c[2], a[3], c[3]};
        q[2] = (quad){b[0], d[0], b[1], d[1]};
        q[3] = (quad){b[2], d[2], b[3], d[3]};
    }
    for (int i = 0; i < 4; i++)
        memcpy(out + i * PANEL_BYTES, &q[i], sizeof(quad));
}

/* Packs up to TURNED_COLUMNS columns of a factor that is computed in float32. `columns` has each of them as a row. */
static void turn_columns(char *out, patch columns, int64_t count, int64_t depth) {
    _Alignas(LINE_BYTES) char converted[TURNED_COLUMNS * RKI_RUN * 4];
    /* The processor's own prefetcher cannot follow so many short streams, so this asks for the next panel's columns. */
    const char *next = columns.data + PANEL_BYTES / 4 * columns.row_stride;
    for (int64_t column = 0; columns.step == rki_itemsize(columns.dtype) && column < count; column++)
        prefetch_bytes(next + column * columns.row_stride, depth * columns.step);
    if (columns.dtype != RK_FLOAT32 || columns.step != 4) {
        const patch staged = {.data = converted, .dtype = RK_FLOAT32, .row_stride = depth * 4, .step = 4};
        ISA(convert_patch)(staged, columns, count, depth);
        columns = staged;
    }
    const int64_t whole_count = count / 4 * 4, whole_depth = depth / 4 * 4, stride = columns.row_stride;
    for (int64_t k = 0; k < whole_depth; k += 4)
        for (int64_t column = 0; column < whole_count; column += 4)
            turn_square(out + k * PANEL_BYTES + column * 4, columns.data + column * stride + k * 4, stride);
    for (int64_t column = 0; column < count; column++)
        for (int64_t k = column < whole_count ? whole_depth : 0; k < depth; k++)
            memcpy(out + k * PANEL_BYTES + column * 4, columns.data + column * stride + k * 4, 4);
}

static void pack_panel(char *out, patch b, int64_t depth, int64_t columns) {
    const rk_dtype type = rki_compute_type(b.dtype);
    const int64_t size = rki_itemsize(type);
    const patch panel = {.data = out, .dtype = type, .row_stride = PANEL_BYTES, .step = size};
    if (b.dtype == type && b.step == size && columns * size == PANEL_BYTES) {
        for (int64_t k = 0; k < depth; k++)
            for (int64_t at = 0; at < PANEL_BYTES; at += VEC_BYTES)
                vec_store(out + k * PANEL_BYTES + at, vec_load(b.data + k * b.row_stride + at));
    } else if (!is_column_major(b)) {
        ISA(convert_patch)(panel, b, depth, columns);
    } else if (type != RK_FLOAT32) {
        ISA(convert_patch)(transposed(panel), transposed(b), columns, depth);
    } else {
        for (int64_t first = 0; first < columns; first += TURNED_COLUMNS) {
            patch some = transposed(b);
            some.data += first * b.step;
            turn_columns(out + first * size, some, rki_min(TURNED_COLUMNS, columns - first), depth);
        }
    }
}

panels ISA(pack_right)(patch b, run_shape shape, char *buffer) {
    const rk_dtype type = rki_compute_type(b.dtype);
    const int64_t size = rki_itemsize(type), width = PANEL_BYTES / size;
    const bool is_readable = b.dtype == type && (b.step == size || shape.columns == 1);
    const bool is_read_once = shape.rows <= PRODUCT_ROWS, is_compact = llabs(b.row_stride) <= PANEL_BYTES;
    if (is_readable && (is_read_once || is_compact))
        return (panels){.data = b.data, .row_stride = b.row_stride, .panel_stride = PANEL_BYTES};
    const panels packed = {.data = buffer, .row_stride = PANEL_BYTES, .panel_stride = shape.depth * PANEL_BYTES};
    for (int64_t first = 0; first < shape.columns; first += width, buffer += packed.panel_stride) {
        patch panel = b;
        panel.data += first * b.step;
        pack_panel(buffer, panel, shape.depth, rki_min(width, shape.columns - first));
    }
    return packed;
}
