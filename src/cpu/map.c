/* Walks the operands of an element-wise op in tiles, and converts those that are not rows of the compute type. */
#include "cpu/map.h"

#include <stdlib.h>

/* The elements in a tile: every converted operand's buffer stays in the first-level cache. */
#define TILE_COUNT 1024

/* The last two axes are cut into tiles. */
typedef struct mapping {
    rki_map_job job;
    int64_t tile_rows, tile_columns;
    int64_t tiles_down, tiles_across;
} mapping;

static void give_two_axes(rki_map_job *job) {
    if (job->ndim >= 2)
        return;
    job->shape[1] = job->ndim ? job->shape[0] : 1;
    job->shape[0] = 1;
    for (int i = 0; i < job->num_operands; i++) {
        rki_operand *operand = &job->operands[i];
        operand->strides[1] = job->ndim ? operand->strides[0] : rki_itemsize(operand->dtype);
        operand->strides[0] = 0;
    }
    job->ndim = 2;
}

void ISA(convert_patch)(patch out, patch in, int64_t rows, int64_t columns) {
    if (rows > columns && columns < 8) {
        for (int64_t i = 0; i < columns; i++)
            ISA(convert)(out.data + i * out.step, out.dtype, out.row_stride, in.data + i * in.step, in.dtype,
                         in.row_stride, rows);
    } else {
        for (int64_t i = 0; i < rows; i++)
            ISA(convert)(out.data + i * out.row_stride, out.dtype, out.step, in.data + i * in.row_stride, in.dtype,
                         in.step, columns);
    }
}

map_rows ISA(read_patch)(patch in, rk_dtype compute, int64_t rows, int64_t columns, char *buffer) {
    const bool repeats = in.step == 0;
    const int64_t size = rki_itemsize(compute), kept = repeats ? 1 : columns;
    if (in.dtype == compute && (in.step == size || repeats))
        return (map_rows){in.data, in.row_stride, repeats};
    ISA(convert_patch)((patch){buffer, compute, kept * size, size}, in, rows, kept);
    return (map_rows){buffer, kept * size, repeats};
}

static void compute_tile(const rki_map_job *job, const patch *patches, int64_t rows, int64_t columns) {
    _Alignas(VEC_BYTES) char buffers[RKI_MAX_OPERANDS][TILE_COUNT * 8];
    const int64_t size = rki_itemsize(job->compute);
    const patch out = patches[0], staged = {buffers[0], job->compute, columns * size, size};
    const bool is_direct = out.dtype == job->compute && out.step == size;
    map_rows operands[RKI_MAX_OPERANDS] = {
        {is_direct ? out.data : staged.data, is_direct ? out.row_stride : staged.row_stride}};
    for (int i = 1; i < job->num_operands; i++)
        operands[i] = ISA(read_patch)(patches[i], job->compute, rows, columns, buffers[i]);
    ISA(map_tile)(job->op, job->compute, job->exponent, operands, rows, columns);
    if (!is_direct)
        ISA(convert_patch)(out, staged, rows, columns);
}

static void map_tiles(void *context, int64_t begin, int64_t end) {
    const mapping *work = context;
    const rki_map_job *job = &work->job;
    const int down = job->ndim - 2, across = job->ndim - 1;
    /* The current tile's first element, advanced like an odometer. */
    int64_t at[RK_MAX_NDIM], step[RK_MAX_NDIM], rest = begin;
    for (int axis = across; axis >= 0; axis--) {
        step[axis] = axis == across ? work->tile_columns : axis == down ? work->tile_rows : 1;
        const int64_t tiles = axis == across ? work->tiles_across : axis == down ? work->tiles_down : job->shape[axis];
        at[axis] = rest ? rest % tiles * step[axis] : 0;
        rest = rest ? rest / tiles : 0;
    }
    for (int64_t tile = begin; tile < end; tile++) {
        patch patches[RKI_MAX_OPERANDS] = {0};
        for (int i = 0; i < job->num_operands; i++) {
            const rki_operand *operand = &job->operands[i];
            patches[i] = (patch){operand->data, operand->dtype, operand->strides[down], operand->strides[across]};
            for (int axis = 0; axis < job->ndim; axis++)
                patches[i].data += at[axis] * operand->strides[axis];
        }
        const int64_t rows = rki_min(work->tile_rows, job->shape[down] - at[down]);
        const int64_t columns = rki_min(work->tile_columns, job->shape[across] - at[across]);
        if (job->op == RKI_MAP_COPY)
            ISA(convert_patch)(patches[0], patches[1], rows, columns);
        else
            compute_tile(job, patches, rows, columns);
        for (int axis = across; axis >= 0 && (at[axis] += step[axis]) >= job->shape[axis]; axis--)
            at[axis] = 0;
    }
}

/* If some operand runs down the columns, tiles are square, so that they use the whole of each line that they touch. */
static int64_t widest_tile(const rki_map_job *job) {
    const int down = job->ndim - 2, across = job->ndim - 1;
    for (int i = 0; i < job->num_operands; i++) {
        const int64_t *strides = job->operands[i].strides;
        if (strides[down] && llabs(strides[down]) < llabs(strides[across]))
            return 32;
    }
    return TILE_COUNT;
}

rk_status ISA(map)(const rki_map_job *job) {
    mapping work = {.job = *job};
    give_two_axes(&work.job);
    const int64_t rows = work.job.shape[work.job.ndim - 2], columns = work.job.shape[work.job.ndim - 1];
    work.tile_columns = rki_min(columns, widest_tile(&work.job));
    work.tile_rows = rki_min(rows, TILE_COUNT / work.tile_columns);
    work.tiles_across = rki_ceil_div(columns, work.tile_columns);
    work.tiles_down = rki_ceil_div(rows, work.tile_rows);
    int64_t tiles = work.tiles_down * work.tiles_across;
    for (int axis = 0; axis < work.job.ndim - 2; axis++)
        tiles *= work.job.shape[axis];
    rki_parallel(tiles, grain_for(work.tile_rows * work.tile_columns * 8), map_tiles, &work);
    return RK_OK;
}
