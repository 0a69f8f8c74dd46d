/* Access to some rows of a tensor that is not a slab, because it is transposed, strided along its rows, or unaligned.
 * The rows are copied to a contiguous buffer for the kernels, and back after a write. An op's cost then follows the
 * number of its ids, and not the size of the tensor. */
#pragma once

#include "dispatch/operands.h"

/* The buffer has the tensor's shape, with axes [begin, end) replaced by one axis that holds the chosen rows. */
typedef struct rki_strided_rows {
    rk_tensor *tensor;
    int batch_dims;            /* `rows` is divided equally among the indices of this many leading axes */
    int begin, end;            /* the axes that a row is a row-major index into */
    int64_t count;             /* the length of `rows` */
    const int64_t *rows;       /* on the tensor's device; each is in range or RKI_SKIPPED */
    const int64_t *live_count; /* as in rki_segments */
} rki_strided_rows;

/* Whether the rows are so many that a contiguous copy of the whole tensor is the faster way to them. */
bool rki_is_worth_copying(const rki_strided_rows *strided);

/* Like rki_with_slab, but gives NULL, and leaves the scope's status alone, if a copy is not worth making. The caller
 * then uses the functions below. `strided->rows` need not be set yet. */
static inline rk_tensor *rki_slab_unless_strided(rki_scope *scope, const rki_strided_rows *strided, rki_slab *slab) {
    if (rki_as_slab(strided->tensor, strided->begin, strided->end, slab))
        return strided->tensor;
    return rki_is_worth_copying(strided) ? rki_with_slab(scope, strided->tensor, strided->begin, strided->end, slab)
                                         : NULL;
}

/* Copies the rows to the buffer. A skipped row gives zeros. */
rk_status rki_read_strided(const rki_strided_rows *strided, void *buffer);

/* Reads rows without batch axes into scratch, which `slab` then describes. */
void rki_stage_strided(rki_scope *scope, const rki_strided_rows *strided, rki_slab *slab);

/* Copies the buffer back to the rows, which must be distinct. It allocates nothing. */
rk_status rki_write_strided(const rki_strided_rows *strided, void *buffer);
