#include "ops/keyed/column.h"

#include "core/number.h"
#include "dispatch/operands.h"

#define NAME "keyed table"
/* A GPU's new piece is at least this share of the older ones, so that there are few. */
#define SHARE_OF_GROWTH 4
#define SMALLEST_PIECE_BYTES ((int64_t)256 << 10)
#define BYTES_WRITTEN_AT_ONCE ((int64_t)256 << 20)

static int64_t row_bytes_of(const rki_column *column) {
    return column->width * rki_itemsize(column->dtype);
}

static rk_status add_piece(rki_column *column, int64_t count) {
    const int64_t fewest = rki_max(column->capacity / SHARE_OF_GROWTH, SMALLEST_PIECE_BYTES / row_bytes_of(column));
    const rki_spec spec = {.backend = column->backend,
                           .dtype = column->dtype,
                           .ndim = 2,
                           .shape = {rki_max(count - column->capacity, fewest), column->width}};
    rk_tensor *piece;
    RKI_TRY(rki_tensor_new(NAME, &spec, &piece));
    if (!RKI_PUSH(column->pieces, piece)) {
        rk_tensor_release(piece);
        return RKI_OUT_OF_MEMORY();
    }
    column->capacity += spec.shape[0];
    return RK_OK;
}

rk_status rki_reserve_rows(rki_column *column, int64_t count) {
    if (count <= column->capacity)
        return RK_OK;
    if (rki_is_gpu(column->backend))
        return add_piece(column, count);
    RKI_TRY(rki_make_room(&column->memory, count * row_bytes_of(column)));
    column->capacity = column->memory.bytes / row_bytes_of(column);
    return RK_OK;
}

int64_t rki_column_bytes(const rki_column *column, int64_t end) {
    return (rki_is_gpu(column->backend) ? column->capacity : end) * row_bytes_of(column);
}

void rki_free_column(rki_column *column) {
    for (int i = 0; i < column->pieces.count; i++)
        rk_tensor_release(column->pieces.items[i]);
    RKI_FREE_ARRAY(column->pieces);
    rki_free_growing(&column->memory);
}

rki_slab rki_column_slab(const rki_column *column) {
    return rki_matrix(column->memory.data, column->dtype, column->capacity, column->width);
}

rk_status rki_open_slots(const rki_column *column, const int64_t *slots, int64_t count) {
    const rki_slab slab = rki_column_slab(column);
    return column->memory.file ? rki_open_scratch_rows(column->memory.file, &slab, slots, count) : RK_OK;
}

/* ---- Locating rows ---- */

/* Growing by a quarter from one row, this many pieces hold more rows than a table has keys. */
#define MOST_PIECES 112

typedef struct piece_list {
    int count;
    char *starts[MOST_PIECES];
    int64_t first_slots[MOST_PIECES + 1];
} piece_list;

static void list_piece(piece_list *list, char *start, int64_t num_rows) {
    if (num_rows == 0)
        return;
    list->starts[list->count] = start;
    list->first_slots[list->count + 1] = list->first_slots[list->count] + num_rows;
    list->count++;
}

static void list_column(piece_list *list, const rki_column *column) {
    list->count = 0;
    list->first_slots[0] = 0;
    list->starts[0] = NULL;
    list_piece(list, column->memory.data, column->memory.data ? column->capacity : 0);
    for (int i = 0; i < column->pieces.count; i++)
        list_piece(list, column->pieces.items[i]->data, column->pieces.items[i]->shape[0]);
}

/* Makes the slab start at the lowest piece, with the largest stride that reaches every row. Gives the rows' limit. */
static int64_t span_pieces(const piece_list *list, const int64_t *slots, int64_t count, int64_t *rows, rki_slab *slab) {
    uintptr_t address_bits = (uintptr_t)slab->row_stride | RKI_ALIGNMENT;
    for (int i = 0; i < list->count; i++) {
        slab->data = (uintptr_t)list->starts[i] < (uintptr_t)slab->data ? list->starts[i] : slab->data;
        address_bits |= (uintptr_t)list->starts[i];
    }
    const int64_t stride = (int64_t)(address_bits & -address_bits), step = slab->row_stride / stride;
    int64_t origins[MOST_PIECES], limit = 0;
    for (int i = 0; i < list->count; i++) {
        const int64_t first_row = (int64_t)((uintptr_t)list->starts[i] - (uintptr_t)slab->data) / stride;
        origins[i] = first_row - list->first_slots[i] * step;
        limit = rki_max(limit, origins[i] + list->first_slots[i + 1] * step);
    }
    for (int64_t i = 0; i < count; i++) {
        const int64_t slot = slots[i];
        int piece = 0;
        for (int later = 1; later < list->count; later++)
            piece += slot >= list->first_slots[later];
        rows[i] = slot == RKI_SKIPPED ? RKI_SKIPPED : origins[piece] + slot * step;
    }
    slab->row_stride = stride;
    return limit;
}

rki_located_rows rki_locate_slots(rki_scope *scope, const rki_column *column, rk_tensor *slots,
                                  const rk_tensor *extra) {
    if (scope->status)
        return (rki_located_rows){0};
    piece_list list;
    list_column(&list, column);
    list_piece(&list, rki_data(extra), extra ? extra->shape[0] : 0);
    const int64_t num_rows = list.first_slots[list.count];
    rki_located_rows located = {.slab = rki_matrix(list.starts[0], column->dtype, num_rows, column->width),
                                .limit = num_rows};
    rk_tensor *rows = list.count > 1 ? rki_temporary(scope, slots, RK_INT64) : slots;
    if (rows && list.count > 1)
        located.limit = span_pieces(&list, rki_data(slots), slots->size, rki_data(rows), &located.slab);
    located.rows = rows ? rki_data(rki_on(scope, rows, column->backend)) : NULL;
    return located;
}

/* ---- Copying rows ---- */

static rki_reduce_rows_job copying(int64_t count) {
    return (rki_reduce_rows_job){.terms.segments = {.count = count, .num_terms = count}, .reduction = RKI_REDUCE_LAST};
}

/* A slab whose rows all hold the value of a 0-d tensor. */
static rki_slab filled_rows(rki_scope *scope, const rki_column *column, rk_tensor *value, int64_t count) {
    rk_tensor *row = rki_vector(scope, column->backend, column->dtype, column->width);
    RKI_STEP(scope, rki_copy(row, value));
    rki_slab slab = rki_matrix(rki_data(row), column->dtype, count, column->width);
    slab.row_stride = 0;
    return slab;
}

rki_reduce_rows_job rki_plan_writing(rki_scope *scope, const rki_column *column, rk_tensor *slots, rk_tensor *source,
                                     rk_tensor *source_rows) {
    if (scope->status || slots->size == 0)
        return copying(0);
    rki_reduce_rows_job job = copying(slots->size);
    const rki_located_rows target = rki_locate_slots(scope, column, slots, NULL);
    job.target = target.slab;
    /* The kernel judges from this how much it writes. */
    job.target.rows = slots->size;
    job.target_rows = target.rows;
    if (source->ndim == 0)
        job.terms.source = filled_rows(scope, column, source, slots->size);
    else
        rki_with_slab(scope, source, 0, 1, &job.terms.source);
    job.terms.rows = source_rows ? rki_data(rki_on(scope, source_rows, column->backend)) : NULL;
    rki_prepare_reduce(scope, column->backend, &job);
    return job;
}

/* The rows may not fit in memory together, so they go a few at a time. */
static rk_status write_to_file(const rki_column *column, const rki_reduce_rows_job *job) {
    const int64_t count = job->terms.segments.count, step = rki_ceil_div(BYTES_WRITTEN_AT_ONCE, row_bytes_of(column));
    for (int64_t first = 0; first < count; first += step) {
        rki_reduce_rows_job some = *job;
        some.terms.segments = copying(rki_min(step, count - first)).terms.segments;
        some.target.rows = some.terms.segments.count;
        some.target_rows += first;
        if (some.terms.rows)
            some.terms.rows += first;
        else
            some.terms.source.data += first * some.terms.source.row_stride;
        RKI_TRY(rki_open_slots(column, some.target_rows, some.terms.segments.count));
        RKI_TRY(column->backend->reduce_rows(&some));
    }
    return RK_OK;
}

rk_status rki_write_rows(const rki_column *column, const rki_reduce_rows_job *job) {
    if (column->memory.file)
        return write_to_file(column, job);
    return job->terms.segments.count == 0 ? RK_OK : column->backend->reduce_rows(job);
}

rk_status rki_write_staged(const rki_column *column, rki_staging *staging, const int64_t *slots, const rki_slab *rows,
                           int64_t *places) {
    piece_list list;
    list_column(&list, column);
    rki_reduce_rows_job job = copying(rows->rows);
    job.terms.source = *rows;
    job.target = rki_matrix(list.starts[0], column->dtype, rows->rows, column->width);
    job.target_rows = list.count > 1 ? places : slots;
    if (list.count > 1)
        span_pieces(&list, slots, rows->rows, places, &job.target);
    RKI_TRY(rki_stage_places(staging, column->backend, rows->rows, &job.target_rows));
    return rki_write_rows(column, &job);
}

rk_tensor *rki_copy_slots(rki_scope *scope, const rki_column *column, rk_tensor *slots) {
    if (scope->status)
        return NULL;
    const rki_spec spec = {
        .backend = column->backend, .dtype = column->dtype, .ndim = 2, .shape = {slots->size, column->width}};
    rk_tensor *copy = RKI_DO(scope, rki_tensor_new, NAME, &spec);
    const rki_located_rows source = rki_locate_slots(scope, column, slots, NULL);
    rki_reduce_rows_job job = copying(slots->size);
    job.terms.source = source.slab;
    job.terms.rows = source.rows;
    job.target = rki_matrix(rki_data(copy), column->dtype, slots->size, column->width);
    if (slots->size > 0)
        RKI_STEP(scope, rki_reduce_rows(scope, column->backend, &job));
    return copy;
}
