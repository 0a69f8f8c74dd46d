/* What the files of the matrix product share. matmul.c cuts the result into blocks and each sum into runs,
 * matmul_pack.c lays a run of the factors out, and matmul_tiles.c multiplies them in registers. */
#pragma once

#include "cpu/map.h"

/* A tile of the result takes three quarters of the registers: this many rows of this many vectors. */
#define PRODUCT_ROWS 6
#define PRODUCT_VECS (VEC_REGISTERS / 8)
/* A panel is the columns of the right factor that one tile needs. */
#define PANEL_BYTES ((int64_t)PRODUCT_VECS * VEC_BYTES)

/* The right factor in the compute type, as panels whose rows are contiguous. Strides are in bytes. */
typedef struct panels {
    const char *data;
    int64_t row_stride, panel_stride;
} panels;

/* One run of one block: [rows, depth] times [depth, columns]. */
typedef struct run_shape {
    int64_t rows, depth, columns;
} run_shape;

static inline patch transposed(patch p) {
    return (patch){.data = p.data, .dtype = p.dtype, .row_stride = p.step, .step = p.row_stride};
}

/* These two give a factor in the form that multiply_run takes. They copy it to `buffer` if they must, or if that pays.
 * The buffers must have the sizes that the next two give. */
patch ISA(pack_left)(patch a, run_shape shape, char *buffer);
panels ISA(pack_right)(patch b, run_shape shape, char *buffer);

/* Rows that are an odd number of lines apart fall in different sets of the cache. */
static inline int64_t padded_row_bytes(int64_t bytes) {
    return (rki_ceil_div(bytes, LINE_BYTES) | 1) * LINE_BYTES;
}

static inline int64_t left_buffer_bytes(run_shape shape, int64_t itemsize) {
    return rki_max(shape.rows * padded_row_bytes(shape.depth * itemsize),
                   shape.depth * padded_row_bytes(shape.rows * itemsize));
}

static inline int64_t right_buffer_bytes(run_shape shape, int64_t itemsize) {
    return rki_ceil_div(shape.columns * itemsize, PANEL_BYTES) * PANEL_BYTES * shape.depth;
}

/* Adds the run's sums to `out`, or to +0 if it `is_first`. `out` has the compute type, and contiguous rows. */
void ISA(multiply_run)(patch a, panels b, run_shape shape, patch out, bool is_first);
