/* What the kernels for element-wise ops, chains of them and their sums share. */
#pragma once

#include "cpu/kernels.h"

/* A tile of one operand. */
typedef struct patch {
    char *data;
    rk_dtype dtype;
    int64_t row_stride, step;
} patch;

/* Rows of an operand, in the compute type. */
typedef struct map_rows {
    char *data;
    int64_t row_stride;
    bool repeats; /* each row is one element, repeated */
} map_rows;

void ISA(convert_patch)(patch out, patch in, int64_t rows, int64_t columns);

/* Gives an input as rows of the compute type, converting it into `buffer` if need be. */
map_rows ISA(read_patch)(patch in, rk_dtype compute, int64_t rows, int64_t columns, char *buffer);

/* Applies an op to `rows` x `columns` elements. The output is the first operand. */
void ISA(map_tile)(rki_map_op op, rk_dtype compute, double exponent, const map_rows *operands, int64_t rows,
                   int64_t columns);

/* Computes `count` elements of a chain's result, from the row-major index `first` on. */
void ISA(evaluate_chain)(const rki_chain_job *job, int64_t first, int64_t count, char *out);

/* These store a chain's result, which has `size` elements, or its sums. */
rk_status ISA(store_chain)(const rki_chain_job *job, int64_t size);
rk_status ISA(sum_chain)(const rki_chain_job *job, int64_t size);
