/* Runs a chain of element-wise ops a tile at a time, so that the results between them stay in the first-level cache. */
#include "core/layout.h"
#include "cpu/map.h"

#define TILE_BYTES 4096

/* `at` is the index of the tile's first element. It lies in the last two axes. */
static patch patch_at(const rki_chain_job *job, const rki_operand *operand, const int64_t *at) {
    patch own = {operand->data, operand->dtype};
    for (int axis = 0; axis < job->ndim; axis++) {
        own.data += at[axis] * operand->strides[axis];
        own.row_stride = own.step;
        own.step = operand->strides[axis];
    }
    return own;
}

static void evaluate_tile(const rki_chain_job *job, const int64_t *at, int64_t rows, int64_t columns, char *out) {
    _Alignas(VEC_BYTES) char results[RKI_MAX_LINKS - 1][TILE_BYTES], converted[RKI_MAX_OPERANDS - 1][TILE_BYTES];
    const int64_t row_bytes = columns * rki_itemsize(job->compute);
    for (int index = 0; index < job->num_links; index++) {
        const rki_link *link = &job->links[index];
        map_rows operands[RKI_MAX_OPERANDS] = {{index + 1 < job->num_links ? results[index] : out, row_bytes}};
        bool is_flat = true;
        for (int i = 0; i < link->num_inputs; i++) {
            const int input = link->inputs[i];
            map_rows *own = &operands[i + 1];
            *own = input < 0 ? (map_rows){results[~input], row_bytes}
                             : ISA(read_patch)(patch_at(job, &job->operands[input], at), job->compute, rows, columns,
                                               converted[i]);
            is_flat &= own->row_stride == (own->repeats ? 0 : row_bytes);
        }
        ISA(map_tile)(link->op, job->compute, link->exponent, operands, is_flat ? 1 : rows,
                      is_flat ? rows * columns : columns);
    }
}

void ISA(evaluate_chain)(const rki_chain_job *job, int64_t first, int64_t count, char *out) {
    const int64_t size = rki_itemsize(job->compute);
    const int across = job->ndim - 1, down = job->ndim - 2;
    int64_t at[RK_MAX_NDIM];
    for (int axis = across; axis >= 0; axis--) {
        at[axis] = first % job->shape[axis];
        first /= job->shape[axis];
    }
    while (count > 0) {
        const int64_t room = rki_min(count, TILE_BYTES / size);
        const int64_t columns = across < 0 ? 1 : rki_min(room, job->shape[across] - at[across]);
        const bool has_whole_rows = down >= 0 && columns == job->shape[across];
        const int64_t rows = has_whole_rows ? rki_min(room / columns, job->shape[down] - at[down]) : 1;
        evaluate_tile(job, at, rows, columns, out);
        out += rows * columns * size;
        count -= rows * columns;
        int64_t step = has_whole_rows ? rows : columns;
        for (int axis = has_whole_rows ? down : across; axis >= 0 && (at[axis] += step) == job->shape[axis]; axis--) {
            at[axis] = 0;
            step = 1;
        }
    }
}

static void store_lines(void *context, int64_t begin, int64_t end) {
    const rki_chain_job *job = context;
    const int64_t size = rki_itemsize(job->compute), first = begin * (LINE_BYTES / size);
    const int64_t stop = rki_min(end * (LINE_BYTES / size), rki_product(job->shape, 0, job->ndim));
    ISA(evaluate_chain)(job, first, stop - first, (char *)job->out + first * size);
}

rk_status ISA(store_chain)(const rki_chain_job *job, int64_t size) {
    const int64_t num_lines = rki_ceil_div(size * rki_itemsize(job->compute), LINE_BYTES);
    rki_parallel(num_lines, grain_for((int64_t)LINE_BYTES * job->num_links), store_lines, (void *)job);
    return RK_OK;
}
