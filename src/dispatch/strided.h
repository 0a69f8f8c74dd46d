/* Some rows of a table that is not a slab: transposed, strided along its rows, or unaligned. They are copied to a
 * contiguous buffer for the kernels, and back after a write, so that an op costs its batch and not the table. */
#ifndef ROWKIT_DISPATCH_STRIDED_H
#define ROWKIT_DISPATCH_STRIDED_H

#include "dispatch/operands.h"

/* Their buffer has the table's shape, with axes [begin, end) replaced by one that holds a batch's rows. */
typedef struct rki_strided_rows {
    rk_tensor *table;
    int batch_dims;            /* each index of the table's first so many axes has its own equal share of `rows` */
    int begin, end;            /* the axes that a row is a row-major index into */
    int64_t count;             /* the length of `rows` */
    const int64_t *rows;       /* on the table's device; each is in range or RKI_SKIPPED */
    const int64_t *live_count; /* as in rki_segments */
} rki_strided_rows;

/* Whether the rows are so many that a contiguous copy of the table is the faster way to them. */
bool rki_is_worth_copying(const rki_strided_rows *strided);

/* Like rki_with_slab, but gives NULL, and leaves the scope's status alone, if a copy is not worth making. The caller
 * then uses the functions below. It needs no `rows` yet. */
static inline rk_tensor *rki_slab_unless_strided(rki_scope *scope, const rki_strided_rows *strided, rki_slab *slab) {
    if (rki_as_slab(strided->table, strided->begin, strided->end, slab))
        return strided->table;
    return rki_is_worth_copying(strided) ? rki_with_slab(scope, strided->table, strided->begin, strided->end, slab)
                                         : NULL;
}

/* A skipped row gives zeros. */
rk_status rki_read_strided(const rki_strided_rows *strided, void *buffer);

/* Reads rows without batch axes into scratch, which `slab` then describes. */
void rki_stage_strided(rki_scope *scope, const rki_strided_rows *strided, rki_slab *slab);

/* The rows must be distinct. It allocates nothing. */
rk_status rki_write_strided(const rki_strided_rows *strided, void *buffer);

#endif
