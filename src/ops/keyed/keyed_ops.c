/* The ops that ask about, put, erase and make room for a keyed table's keys. */
#include "dispatch/apply.h"
#include "dispatch/bundle.h"
#include "dispatch/operands.h"
#include "ops/keyed/contents.h"
#include "ops/keyed/reading.h"
#include "ops/keyed/writing.h"

enum { TABLE, KEYS, ROWS };

rk_status rk_keyed_describe(const rk_tensor *table, rk_keyed_info *info) {
    RKI_TRY(rki_require_keyed("KeyedTable", table));
    RKI_TRY(rki_require_result("KeyedTable", info));
    const rki_keyed_part *part = rki_part_of(table);
    *info = (rk_keyed_info){
        .options = part->table->options, .width = part->column.width, .quantization = part->table->quantization};
    info->options.dtype = table->dtype;
    return RK_OK;
}

static int64_t count_bytes(const rki_keyed_part *part) {
    const rki_keyed *table = part->table;
    if (rki_is_state(part))
        return rki_column_bytes(&part->column, table->stored.set.end);
    const rk_tensor *fixed = table->fixed_rows;
    return (fixed ? fixed->size * rki_itemsize(fixed->dtype) : rki_column_bytes(&part->column, table->stored.set.end)) +
           rki_key_set_bytes(&table->stored.set) + table->stored.queue.entries.bytes +
           rki_key_set_bytes(&table->waiting.set) + table->waiting.queue.entries.bytes + table->counts.bytes;
}

rk_status rk_keyed_size(rk_tensor *table, int64_t *num_keys, int64_t *num_bytes) {
    RKI_TRY(rki_require_keyed("KeyedTable", table));
    rki_notify(RKI_VALUE_READ, table);
    const rki_keyed_part *part = rki_part_of(table);
    rki_lock_for_reading(&part->table->locks.access);
    if (num_keys)
        *num_keys = part->table->stored.set.count;
    if (num_bytes)
        *num_bytes = count_bytes(part);
    rki_unlock_shared(&part->table->locks.access);
    return RK_OK;
}

rk_status rk_keyed_reserve(rk_tensor *table, int64_t num_keys) {
    RKI_TRY(rki_require_writable_keyed("KeyedTable", table));
    if (num_keys < 0)
        return RKI_FAIL(RK_ERROR_VALUE, "KeyedTable: cannot reserve room for a negative number of keys");
    rki_keyed *own = rki_part_of(table)->table;
    rki_scope scope;
    rki_scope_open(&scope);
    rki_hold_table(&scope, own, true);
    RKI_STEP(&scope, rki_reserve_stored(own, num_keys, num_keys));
    return rki_scope_close(&scope, RK_OK);
}

rk_status rk_keyed_count_waiting(rk_tensor *table, int64_t *count) {
    RKI_TRY(rki_require_keyed("KeyedTable", table));
    RKI_TRY(rki_require_result("KeyedTable", count));
    rki_notify(RKI_VALUE_READ, table);
    rki_keyed *own = rki_part_of(table)->table;
    rki_lock_for_reading(&own->locks.access);
    *count = own->waiting.set.count;
    rki_unlock_shared(&own->locks.access);
    return RK_OK;
}

/* ---- Reading ---- */

static rk_status check_table(const rki_call *call, rki_spec *spec) {
    (void)spec;
    return rki_require_keyed(call->op->name, call->inputs[TABLE]);
}

static void make_keys(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    rki_keyed *table = rki_part_of(call->inputs[TABLE])->table;
    rki_hold_table(scope, table, false);
    results[0] = rki_on(scope, rki_sorted_keys(scope, &table->stored.set), spec->backend);
}

rk_status rk_keyed_keys(rk_tensor *table, rk_tensor **result) {
    static const rki_op op = {
        .name = "keys", .flags = RKI_SIZED_BY_DATA, .inputs = {RKI_KEYED}, .check = check_table, .make = make_keys};
    return rki_apply(RKI_CALL(&op, NULL, table), result);
}

static rk_status check_keys(const rki_call *call, rki_spec *spec) {
    const rk_tensor *keys = call->inputs[KEYS];
    RKI_TRY(check_table(call, spec));
    if (!rki_is_integer(keys->dtype))
        return RKI_FAIL(RK_ERROR_TYPE, "%s: keys must be integers, not %s", call->op->name, rk_dtype_name(keys->dtype));
    *spec = rki_spec_of(keys);
    spec->backend = call->inputs[TABLE]->backend;
    spec->dtype = RK_BOOL;
    return RK_OK;
}

static rk_status run_contains(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    const rki_found_keys found = rki_find_keys(scope, call->inputs[TABLE], call->inputs[KEYS]);
    RKI_TRY(scope->status);
    rki_spec shaped = rki_spec_of(found.keys);
    rk_tensor *operands[] = {RKI_DO(scope, rki_tensor_view, found.slots, &shaped, NULL, 0),
                             RKI_DO(scope, rk_scalar_int, 0, RK_INT64)};
    RKI_TRY(scope->status);
    return rki_map_into(results[0], RKI_MAP_GREATER_EQUAL, RK_INT64, 0, operands, 2);
}

rk_status rk_keyed_contains(rk_tensor *table, rk_tensor *keys, rk_tensor **result) {
    static const rki_op op = {
        .name = "contains", .flags = RKI_ANY_DEVICES, .inputs = {RKI_KEYED}, .check = check_keys, .run = run_contains};
    return rki_apply(RKI_CALL(&op, NULL, table, keys), result);
}

/* ---- Writing ---- */

/* The distinct keys on the host, and the last position of each. */
static rk_tensor *distinct_keys(rki_scope *scope, rk_tensor *keys, rk_tensor **last_positions) {
    const rk_tensor *on_host = rki_keys_on_host(scope, keys);
    rk_tensor *distinct = rki_host_vector(scope, keys->size + 1), *offsets = rki_host_vector(scope, keys->size + 1);
    int64_t *positions = rki_data(rki_host_vector(scope, keys->size + 1)), *ends = rki_data(offsets), count = 0;
    const rki_ids ids = {.data = rki_data(on_host), .dtype = RK_INT64, .count = keys->size, .limit = RK_KEYED};
    const rki_groups groups = {.count = &count, .rows = rki_data(distinct), .offsets = ends, .positions = positions};
    RKI_STEP(scope, on_host->backend->group(&ids, &groups));
    for (int64_t i = 0; i < count && !scope->status; i++)
        ends[i] = positions[ends[i + 1] - 1];
    *last_positions = rki_first_elements(scope, offsets, count);
    return rki_first_elements(scope, distinct, count);
}

static rk_status check_write(const rki_call *call, rki_spec *spec) {
    RKI_TRY(check_keys(call, spec));
    return rki_require_writable_keyed(call->op->name, call->inputs[TABLE]);
}

static rk_status check_put(const rki_call *call, rki_spec *spec) {
    RKI_TRY(check_write(call, spec));
    return rki_check_rows_for_keys(call->op->name, call->inputs[TABLE], call->inputs[KEYS], call->inputs[ROWS]);
}

static rk_status run_put(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    (void)results;
    const rki_keyed_part *part = rki_part_of(call->inputs[TABLE]);
    rk_tensor *positions, *keys = distinct_keys(scope, call->inputs[KEYS], &positions);
    rk_tensor *rows = rki_rows_for_column(scope, &part->column, call->inputs[ROWS]);
    rki_keyed_write write = {.table = part->table};
    rki_hold_table(scope, part->table, true);
    if (rki_is_state(part))
        write.slots = rki_stored_slots(scope, call->op->name, part->table, keys);
    else
        RKI_STEP(scope, rki_plan_write(scope, keys, &write));
    const rki_reduce_rows_job job = rki_plan_writing(scope, &part->column, write.slots, rows, positions);
    RKI_STEP(scope, rki_settle_checks());
    RKI_STEP(scope, rki_write_rows(&part->column, &job));
    RKI_STEP(scope, rki_flush_bundle());
    RKI_TRY(scope->status);
    if (!rki_is_state(part))
        rki_commit_write(&write);
    else
        rki_note_written(part->table->stored.set.journals, rki_data(write.slots), write.slots->size);
    rki_touch(call->inputs[TABLE]);
    return RK_OK;
}

rk_status rk_keyed_put(rk_tensor *table, rk_tensor *keys, rk_tensor *rows) {
    static const rki_op op = {.name = "put",
                              .flags = RKI_ANY_DEVICES,
                              .inputs = {RKI_KEYED | RKI_WRITTEN},
                              .count_results = rki_no_results,
                              .check = check_put,
                              .run = run_put};
    return rki_apply(RKI_CALL(&op, NULL, table, keys, rows), NULL);
}

static rk_status run_erase(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    (void)results;
    const rki_keyed_part *part = rki_part_of(call->inputs[TABLE]);
    if (rki_is_state(part))
        return RKI_FAIL(RK_ERROR_TYPE, "erase: a state has the keys of its table, so erase them from that");
    rk_tensor *positions, *keys = distinct_keys(scope, call->inputs[KEYS], &positions);
    rki_hold_table(scope, part->table, true);
    RKI_STEP(scope, rki_settle_checks());
    RKI_TRY(scope->status);
    rki_erase_keys(&part->table->stored.set, rki_data(keys), keys->size, rki_data(positions));
    rki_erase_keys(&part->table->waiting.set, rki_data(keys), keys->size, rki_data(positions));
    rki_touch(call->inputs[TABLE]);
    return RK_OK;
}

rk_status rk_keyed_erase(rk_tensor *table, rk_tensor *keys) {
    static const rki_op op = {.name = "erase",
                              .flags = RKI_ANY_DEVICES,
                              .inputs = {RKI_KEYED | RKI_WRITTEN},
                              .count_results = rki_no_results,
                              .check = check_write,
                              .run = run_erase};
    return rki_apply(RKI_CALL(&op, NULL, table, keys), NULL);
}
