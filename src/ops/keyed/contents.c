#include "ops/keyed/contents.h"

#include "core/number.h"
#include "dispatch/apply.h"
#include "dispatch/bundle.h"
#include "dispatch/operands.h"

#include <inttypes.h>

#define NAME "KeyedTable"

enum { TABLE, KEYS, ROWS, AGES, WAITING_KEYS, WAITING_COUNTS, WAITING_AGES };

static int64_t *integers_in(const rk_tensor *vector) {
    return rki_data(vector);
}

/* ---- Keys and rows ---- */

static rk_tensor *used_slots(rki_scope *scope, const rki_key_set *set) {
    rk_tensor *slots = scope->status ? NULL : rki_host_vector(scope, set->count);
    if (slots)
        rki_list_used_slots(set, &(int64_t){0}, set->count, integers_in(slots));
    return slots;
}

rk_tensor *rki_sort_keys(rki_scope *scope, rk_tensor *keys, rk_tensor **positions) {
    const int64_t count = keys ? keys->size - 1 : 0;
    rk_tensor *order = rki_host_vector(scope, count + 1);
    int64_t *offsets = integers_in(rki_host_vector(scope, count + 1)), num_distinct;
    const rki_ids ids = {.data = rki_data(keys), .dtype = RK_INT64, .count = count, .limit = RK_KEYED};
    const rki_groups groups = {
        .count = &num_distinct, .rows = integers_in(keys), .offsets = offsets, .positions = integers_in(order)};
    RKI_STEP(scope, keys->backend->group(&ids, &groups));
    *positions = rki_first_elements(scope, order, count);
    return rki_first_elements(scope, keys, count);
}

/* origin + sign * values[slot], for each slot. */
static rk_tensor *read_by_slot(rki_scope *scope, const rki_growing *values, const rk_tensor *slots, int64_t origin,
                               int64_t sign) {
    rk_tensor *result = scope->status ? NULL : rki_host_vector(scope, slots->size);
    for (int64_t i = 0; result && i < slots->size; i++)
        integers_in(result)[i] = origin + sign * rki_integers(values)[integers_in(slots)[i]];
    return result;
}

/* Gives the keys of some slots in ascending order, and replaces `slots` with the slot of each. */
static rk_tensor *sort_slots(rki_scope *scope, const rki_key_set *set, rk_tensor **slots) {
    const rk_tensor *unsorted = *slots;
    rk_tensor *keys = scope->status ? NULL : rki_host_vector(scope, unsorted->size + 1);
    for (int64_t i = 0; keys && i < unsorted->size; i++)
        integers_in(keys)[i] = rki_integers(&set->keys)[integers_in(unsorted)[i]];
    rk_tensor *sorted = rki_sort_keys(scope, keys, slots);
    for (int64_t i = 0; sorted && i < sorted->size; i++)
        integers_in(*slots)[i] = integers_in(unsorted)[integers_in(*slots)[i]];
    return sorted;
}

rk_tensor *rki_sorted_keys(rki_scope *scope, const rki_key_set *set) {
    rk_tensor *slots = used_slots(scope, set);
    return sort_slots(scope, set, &slots);
}

rk_status rki_check_rows_for_keys(const char *name, const rk_tensor *handle, const rk_tensor *keys,
                                  const rk_tensor *rows) {
    if (!rki_is_float(rows->dtype))
        return RKI_FAIL(RK_ERROR_TYPE, "%s: rows must be floats, not %s", name, rk_dtype_name(rows->dtype));
    if (rows->ndim != keys->ndim + handle->ndim - 1 || !rki_same_lengths(rows->shape, keys->shape, keys->ndim) ||
        !rki_same_lengths(rows->shape + keys->ndim, handle->shape + 1, handle->ndim - 1))
        return RKI_FAIL(RK_ERROR_VALUE, "%s: rows have shape %s, but keys have %s and the table has %s", name,
                        RKI_SHAPE_TEXT(rows), RKI_SHAPE_TEXT(keys), RKI_SHAPE_TEXT(handle));
    return RK_OK;
}

rk_tensor *rki_rows_for_column(rki_scope *scope, const rki_column *column, rk_tensor *rows) {
    const rki_spec matrix = {.backend = column->backend,
                             .dtype = column->dtype,
                             .ndim = 2,
                             .shape = {rows->size / column->width, column->width}};
    const rk_tensor *moved = rki_contiguous(scope, rki_on(scope, rows, column->backend), column->dtype);
    return RKI_DO(scope, rki_tensor_view, moved, &matrix, NULL, 0);
}

rk_tensor *rki_stored_slots(rki_scope *scope, const char *name, const rki_keyed *table, rk_tensor *keys) {
    rk_tensor *slots = scope->status ? NULL : rki_host_vector(scope, keys->size);
    if (!slots || rki_find_slots(&table->stored.set.index, integers_in(keys), keys->size, integers_in(slots)) == 0)
        return slots;
    int64_t at = 0;
    while (integers_in(slots)[at] != RKI_NOT_FOUND)
        at++;
    rki_scope_check(scope, RKI_FAIL(RK_ERROR_KEY,
                                    "%s: the optimizer's state has the key %" PRId64
                                    ", which its table does not store; fill or load the table first",
                                    name, integers_in(keys)[at]));
    return NULL;
}

/* ---- Exporting ---- */

void rki_export_slots(rki_scope *scope, const rki_keyed *table, rk_tensor *slots, rk_tensor *waiting_slots,
                      rk_keyed_contents *contents) {
    rk_tensor *keys = sort_slots(scope, &table->stored.set, &slots);
    rk_tensor *waiting_keys = sort_slots(scope, &table->waiting.set, &waiting_slots);
    rk_tensor *ages = read_by_slot(scope, &table->stored.set.stamps, slots, table->steps, -1);
    rk_tensor *waiting_counts = read_by_slot(scope, &table->counts, waiting_slots, 0, 1);
    rk_tensor *waiting_ages = read_by_slot(scope, &table->waiting.set.stamps, waiting_slots, table->steps, -1);
    if (!scope->status)
        *contents = (rk_keyed_contents){.keys = rk_tensor_retain(keys),
                                        .rows = rk_tensor_retain(table->fixed_rows),
                                        .ages = rk_tensor_retain(ages),
                                        .waiting_keys = rk_tensor_retain(waiting_keys),
                                        .waiting_counts = rk_tensor_retain(waiting_counts),
                                        .waiting_ages = rk_tensor_retain(waiting_ages)};
}

rk_status rk_keyed_export(rk_tensor *table, rk_keyed_contents *contents) {
    RKI_TRY(rki_require_keyed(NAME, table));
    RKI_TRY(rki_require_result(NAME, contents));
    rki_notify(RKI_VALUE_READ, table);
    rki_keyed *own = rki_part_of(table)->table;
    rki_scope scope, *s = &scope;
    rki_scope_open(s);
    rki_hold_table(s, own, false);
    rk_tensor *slots = used_slots(s, &own->stored.set);
    rki_export_slots(s, own, slots, used_slots(s, &own->waiting.set), contents);
    return rki_scope_close(s, RK_OK);
}

/* ---- Checking what is imported ---- */

/* Gives a private copy of a vector, after checking that it is within the range, and as long as `keys` or ascending. */
static rk_tensor *read_vector(rki_scope *scope, const char *name, rk_tensor *vector, const rk_tensor *keys,
                              int64_t least, int64_t most) {
    if (scope->status)
        return NULL;
    const int64_t length = keys ? keys->size : vector ? vector->size : 0;
    if (vector && (vector->dtype != RK_INT64 || vector->ndim != 1 || vector->size != length))
        RKI_STEP(scope, RKI_FAIL(RK_ERROR_VALUE, NAME ": %s must be %" PRId64 " int64, not %s of shape %s", name,
                                 length, rk_dtype_name(vector->dtype), RKI_SHAPE_TEXT(vector)));
    rk_tensor *copy = rki_host_vector(scope, length);
    RKI_STEP(scope, vector ? rki_copy(copy, vector) : rki_zero(copy));
    for (int64_t i = 0; i < length && !scope->status; i++) {
        const int64_t value = integers_in(copy)[i];
        if (value < least || value > most)
            RKI_STEP(scope, RKI_FAIL(RK_ERROR_VALUE, NAME ": %s[%" PRId64 "] is %" PRId64 ", which is out of range",
                                     name, i, value));
        if (!keys && i > 0 && value <= integers_in(copy)[i - 1])
            RKI_STEP(scope,
                     RKI_FAIL(RK_ERROR_VALUE, NAME ": %s must ascend, but %s[%" PRId64 "] does not", name, name, i));
    }
    return copy;
}

rk_tensor *rki_check_key_vector(rki_scope *scope, const char *name, rk_tensor *keys) {
    return read_vector(scope, name, keys, NULL, INT64_MIN, INT64_MAX);
}

static void refuse_common_keys(rki_scope *scope, const rk_tensor *a, const rk_tensor *b) {
    for (int64_t i = 0, j = 0; !scope->status && i < a->size && j < b->size;) {
        const int64_t first = integers_in(a)[i], second = integers_in(b)[j];
        if (first == second)
            RKI_STEP(scope, RKI_FAIL(RK_ERROR_VALUE, NAME ": the key %" PRId64 " is both stored and waiting", first));
        *(first < second ? &i : &j) += 1;
    }
}

rk_keyed_contents rki_check_vectors(rki_scope *scope, rk_tensor *const *inputs) {
    rk_keyed_contents own = {.keys = rki_check_key_vector(scope, "keys", inputs[KEYS])};
    own.ages = read_vector(scope, "ages", inputs[AGES], own.keys, 0, RKI_OLDEST);
    own.waiting_keys = rki_check_key_vector(scope, "waiting_keys", inputs[WAITING_KEYS]);
    own.waiting_counts = read_vector(scope, "waiting_counts", inputs[WAITING_COUNTS], own.waiting_keys, 1, INT32_MAX);
    own.waiting_ages = read_vector(scope, "waiting_ages", inputs[WAITING_AGES], own.waiting_keys, 0, RKI_OLDEST);
    refuse_common_keys(scope, own.keys, own.waiting_keys);
    return own;
}

/* ---- Importing ---- */

/* Makes the room for checked contents, and gives the slots from 0 on, enough for either set. */
static rk_tensor *reserve(rki_scope *scope, rki_keyed *table, const rk_keyed_contents *checked) {
    if (scope->status)
        return NULL;
    const int64_t num_keys = checked->keys->size, num_waiting = checked->waiting_keys->size;
    RKI_STEP(scope, rki_reserve_stored(table, num_keys, num_keys));
    RKI_STEP(scope, rki_reserve_waiting(table, num_waiting));
    rk_tensor *slots = rki_host_vector(scope, rki_max(num_keys, num_waiting));
    for (int64_t i = 0; slots && i < slots->size; i++)
        integers_in(slots)[i] = i;
    return slots;
}

static void replace_set(rki_aging_keys *own, const rk_tensor *keys, const rk_tensor *ages, const int64_t *slots,
                        int64_t now) {
    rki_clear_keys(&own->set);
    own->queue = (rki_eviction_queue){.entries = own->queue.entries};
    for (int64_t i = 0; i < keys->size; i++) {
        rki_integers(&own->set.keys)[i] = integers_in(keys)[i];
        rki_integers(&own->set.stamps)[i] = now - integers_in(ages)[i];
    }
    rki_add_slots(&own->set, slots, keys->size);
}

static void replace_sets(rki_keyed *table, const rk_keyed_contents *checked, const rk_tensor *slots) {
    replace_set(&table->stored, checked->keys, checked->ages, integers_in(slots), table->steps);
    replace_set(&table->waiting, checked->waiting_keys, checked->waiting_ages, integers_in(slots), table->steps);
    for (int64_t i = 0; i < checked->waiting_keys->size; i++)
        rki_integers(&table->counts)[i] = integers_in(checked->waiting_counts)[i];
}

/* Plans the writes of one part, and then those of the later ones, before it runs any. */
static rk_status fill_parts(rki_scope *scope, const rki_keyed_part *part, rk_tensor *slots, rk_tensor *rows) {
    if (!part)
        return scope->status ? scope->status : rki_settle_checks();
    rk_tensor *source = rki_is_state(part) ? RKI_DO(scope, rk_scalar, part->start, part->column.dtype) : rows;
    const rki_reduce_rows_job job = rki_plan_writing(scope, &part->column, slots, source, NULL);
    RKI_TRY(fill_parts(scope, part->next, slots, rows));
    return rki_write_rows(&part->column, &job);
}

static rk_status replace_state(rki_scope *scope, const rki_keyed_part *state, rk_tensor *keys, rk_tensor *rows) {
    const rki_column *column = &state->column;
    rk_tensor *slots = rki_stored_slots(scope, NAME, state->table, keys);
    rk_tensor *start = RKI_DO(scope, rk_scalar, state->start, column->dtype);
    const bool has_others = slots && slots->size < state->table->stored.set.count;
    rk_tensor *others = has_others ? used_slots(scope, &state->table->stored.set) : rki_host_vector(scope, 0);
    const rki_reduce_rows_job reset = rki_plan_writing(scope, column, others, start, NULL);
    const rki_reduce_rows_job write = rki_plan_writing(scope, column, slots, rows, NULL);
    RKI_STEP(scope, rki_settle_checks());
    if (!scope->status)
        rki_lose_journals(state->table->stored.set.journals);
    RKI_STEP(scope, rki_write_rows(column, &reset));
    RKI_STEP(scope, rki_write_rows(column, &write));
    return scope->status;
}

static rk_status check_import(const rki_call *call, rki_spec *spec) {
    (void)spec;
    RKI_TRY(rki_require_writable_keyed(NAME, call->inputs[TABLE]));
    return rki_check_rows_for_keys(NAME, call->inputs[TABLE], call->inputs[KEYS], call->inputs[ROWS]);
}

static rk_status run_import(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    (void)results;
    const rki_keyed_part *part = rki_part_of(call->inputs[TABLE]);
    const rk_keyed_contents checked = rki_check_vectors(scope, call->inputs);
    rk_tensor *rows = rki_rows_for_column(scope, &part->column, call->inputs[ROWS]);
    rki_hold_table(scope, part->table, true);
    RKI_TRY(scope->status);
    if (rki_is_state(part)) {
        RKI_TRY(replace_state(scope, part, checked.keys, rows));
    } else {
        rk_tensor *slots = reserve(scope, part->table, &checked);
        RKI_TRY(fill_parts(scope, part, rki_first_elements(scope, slots, checked.keys->size), rows));
        RKI_TRY(rki_flush_bundle());
        replace_sets(part->table, &checked, slots);
    }
    rki_touch(call->inputs[TABLE]);
    return RK_OK;
}

static rk_status apply_to_contents(const rki_op *op, rk_tensor *table, const rk_keyed_contents *contents) {
    if (!contents)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": the contents are NULL");
    RKI_TRY(RKI_CHECK_RESERVED(NAME, contents));
    return rki_apply(RKI_CALL(op, NULL, table, contents->keys, contents->rows, contents->ages, contents->waiting_keys,
                              contents->waiting_counts, contents->waiting_ages),
                     NULL);
}

#define CONTENTS_OP(op_name, check_, run_)                                                                             \
    {.name = (op_name),                                                                                                \
     .flags = RKI_ANY_DEVICES,                                                                                         \
     .inputs = {RKI_KEYED | RKI_WRITTEN, 0, 0, RKI_OPTIONAL, RKI_OPTIONAL, RKI_OPTIONAL, RKI_OPTIONAL},                \
     .count_results = rki_no_results,                                                                                  \
     .check = (check_),                                                                                                \
     .run = (run_)}

rk_status rk_keyed_import(rk_tensor *table, const rk_keyed_contents *contents) {
    static const rki_op op = CONTENTS_OP("import_keys", check_import, run_import);
    return apply_to_contents(&op, table, contents);
}

/* ---- Read-only tables ---- */

static rk_status check_fixed_rows(const rki_call *call, rki_spec *spec) {
    (void)spec;
    const rk_tensor *table = call->inputs[TABLE], *rows = call->inputs[ROWS];
    const int64_t bits = rki_part_of(table)->table->quantization.bits, width = table->shape[1];
    const rki_spec expected = {
        .dtype = bits ? RK_UINT8 : table->dtype,
        .ndim = 2,
        .shape = {call->inputs[KEYS]->size, bits ? rki_code_bytes(width, (int)bits) + RKI_FACTOR_BYTES : width}};
    RKI_TRY(rki_check_same_device(NAME, table, rows));
    if (rows->dtype != expected.dtype || !RKI_SAME_SHAPE(rows, &expected))
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": rows must be %s of shape %s, not %s of shape %s",
                        rk_dtype_name(expected.dtype), RKI_SHAPE_TEXT(&expected), rk_dtype_name(rows->dtype),
                        RKI_SHAPE_TEXT(rows));
    return RK_OK;
}

/* No other thread knows the table yet. */
static rk_status run_fix(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    (void)results;
    rki_keyed *table = rki_part_of(call->inputs[TABLE])->table;
    const rk_keyed_contents checked = rki_check_vectors(scope, call->inputs);
    table->fixed_rows = rk_tensor_retain(call->inputs[ROWS]);
    const rk_tensor *slots = reserve(scope, table, &checked);
    RKI_TRY(scope->status);
    replace_sets(table, &checked, slots);
    return RK_OK;
}

rk_status rk_keyed_open(const rk_keyed_contents *contents, rk_quantization quantization,
                        const rk_keyed_options *options, rk_tensor **result) {
    static const rki_op op = CONTENTS_OP("open_keys", check_fixed_rows, run_fix);
    RKI_READ_OPTIONS(NAME, options);
    RKI_TRY(rki_require_dense(NAME, contents ? contents->rows : NULL));
    if (quantization.bits != 8 && quantization.bits != 4 && (quantization.bits || quantization.width))
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": bits is %" PRId64 ", but must be 8 or 4", quantization.bits);
    if (contents->rows->ndim != 2)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": rows need two axes, but have shape %s", RKI_SHAPE_TEXT(contents->rows));
    rk_keyed_options own = *options;
    own.folder = NULL;
    own.dtype = quantization.bits ? RK_FLOAT32 : own.dtype;
    rki_scope scope;
    rki_scope_open(&scope);
    rk_tensor *table =
        RKI_DO(&scope, rk_keyed_new, quantization.bits ? quantization.width : contents->rows->shape[1], &own);
    if (table) {
        rki_part_of(table)->table->quantization = quantization;
        table->read_only = true;
    }
    RKI_STEP(&scope, apply_to_contents(&op, table, contents));
    return rki_scope_return(&scope, table, result);
}
