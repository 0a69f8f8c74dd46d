/* The arithmetic of the matrix product. Each lane of a register holds one result's sum, so neither the vectors' width
 * nor a tile's shape can change its bits. */
#include "cpu/matmul_run.h"

typedef struct tile {
    patch a, out;
    const char *b;
    int64_t b_row_stride;
    int64_t rows, depth;
    int64_t part; /* for a tile of one vector, its bytes, or 0 if it is whole */
    bool is_first;
} tile;

/* A vector of sums, in the member for its type. Given raw bytes to carry round a loop, GCC keeps a second, typed copy
 * of each, and so runs out of registers. */
typedef struct typed_sums {
    vec_f32 f32;
    vec_f64 f64;
    vec_u64 u64;
} typed_sums;

RKI_INLINE vec read_sums(const typed_sums *sums, rk_dtype type) {
    return type == RK_FLOAT32 ? (vec)sums->f32 : type == RK_FLOAT64 ? (vec)sums->f64 : (vec)sums->u64;
}

RKI_INLINE void write_sums(typed_sums *sums, vec value, rk_dtype type) {
    if (type == RK_FLOAT32)
        sums->f32 = (vec_f32)value;
    else if (type == RK_FLOAT64)
        sums->f64 = (vec_f64)value;
    else
        sums->u64 = (vec_u64)value;
}

/* If the tile has fewer than `rows`, its last row is computed again in their place, and those sums are dropped. */
RKI_INLINE void multiply_tile(const tile *t, int rows, int vecs, rk_dtype type) {
    const int64_t part = vecs == 1 ? t->part : 0, a_step = t->a.step, b_row_stride = t->b_row_stride;
    const char *a_rows[PRODUCT_ROWS], *b = t->b;
    typed_sums sums[PRODUCT_ROWS][PRODUCT_VECS];
#pragma GCC unroll 6
    for (int row = 0; row < rows; row++) {
        a_rows[row] = t->a.data + rki_min(row, t->rows - 1) * t->a.row_stride;
#pragma GCC unroll 4
        for (int i = 0; i < vecs; i++)
            write_sums(&sums[row][i], VEC_ZERO, type);
    }
    for (int64_t k = 0, depth = t->depth; k < depth; k++) {
        vec of_b[PRODUCT_VECS];
#pragma GCC unroll 4
        for (int64_t i = 0; i < vecs; i++)
            of_b[i] = vec_load_some(b + k * b_row_stride + i * VEC_BYTES, part);
#pragma GCC unroll 6
        for (int row = 0; row < rows; row++) {
            const vec of_a = vec_splat(a_rows[row] + k * a_step, rki_itemsize(type));
#pragma GCC unroll 4
            for (int i = 0; i < vecs; i++)
                write_sums(&sums[row][i], vec_multiply_add(of_a, of_b[i], read_sums(&sums[row][i], type), type), type);
        }
    }
    const tile own = *t;
#pragma GCC unroll 6
    for (int row = 0; row < rows; row++) {
        if (row >= own.rows)
            break;
#pragma GCC unroll 4
        for (int64_t i = 0; i < vecs; i++) {
            char *out = own.out.data + row * own.out.row_stride + i * VEC_BYTES;
            const vec before = own.is_first ? VEC_ZERO : vec_load_some(out, part);
            vec_store_some(out, vec_add(before, read_sums(&sums[row][i], type), type), part);
        }
    }
}

/* Integers have only tiles of one row, since their multiplications cost far more than their loads. */
RKI_INLINE void multiply_typed(const tile *t, bool is_wide, rk_dtype type) {
    const bool is_tall = rki_is_float(type) && t->rows > 1;
    if (is_tall && is_wide)
        multiply_tile(t, PRODUCT_ROWS, PRODUCT_VECS, type);
    else if (is_tall)
        multiply_tile(t, PRODUCT_ROWS, 1, type);
    else if (is_wide)
        multiply_tile(t, 1, PRODUCT_VECS, type);
    else
        multiply_tile(t, 1, 1, type);
}

static __attribute__((noinline)) void multiply(const tile *t, bool is_wide) {
    switch (t->out.dtype) {
    case RK_FLOAT32: multiply_typed(t, is_wide, RK_FLOAT32); break;
    case RK_FLOAT64: multiply_typed(t, is_wide, RK_FLOAT64); break;
    default: multiply_typed(t, is_wide, RK_UINT64); break;
    }
}

void ISA(multiply_run)(patch a, panels b, run_shape shape, patch out, bool is_first) {
    const int64_t row_bytes = shape.columns * rki_itemsize(out.dtype);
    tile t = {.a = a, .out = out, .b_row_stride = b.row_stride, .depth = shape.depth, .is_first = is_first};
    for (int64_t row = 0; row < shape.rows; row += t.rows) {
        const int64_t rows_left = shape.rows - row;
        const bool is_tall = rki_is_float(out.dtype) && rows_left >= PRODUCT_ROWS / 2;
        t.rows = is_tall ? rki_min(rows_left, PRODUCT_ROWS) : 1;
        t.a.data = a.data + row * a.row_stride;
        for (int64_t at = 0; at < row_bytes;) {
            const bool is_wide = row_bytes - at >= PANEL_BYTES;
            t.b = b.data + at / PANEL_BYTES * b.panel_stride + at % PANEL_BYTES;
            t.out.data = out.data + row * out.row_stride + at;
            t.part = row_bytes - at < VEC_BYTES ? row_bytes - at : 0;
            multiply(&t, is_wide);
            at += is_wide ? PANEL_BYTES : VEC_BYTES;
        }
    }
}
