/* Taking out of a keyed table what has changed since a mark, and making the same changes to another table. */
#include "core/number.h"
#include "dispatch/apply.h"
#include "dispatch/bundle.h"
#include "dispatch/operands.h"
#include "ops/keyed/contents.h"
#include "ops/keyed/writing.h"

#include <inttypes.h>

#define NAME "KeyedTable"

/* ---- Exporting ---- */

static rk_tensor *changed_slots(rki_scope *scope, const rki_key_set *set, const rki_journal *journal) {
    const uint64_t *used = (const uint64_t *)set->used.data;
    rk_tensor *slots = rki_host_vector(scope, rki_list_changed_slots(journal, used, set->end, NULL));
    if (slots)
        rki_list_changed_slots(journal, used, set->end, rki_data(slots));
    return slots;
}

/* No key is in both journals, since none was both stored and waiting at the mark. */
static rk_tensor *gone_keys(rki_scope *scope, const rk_keyed_mark *mark) {
    const int64_t num_stored = mark->stored.num_gone, count = num_stored + mark->waiting.num_gone;
    rk_tensor *room = rki_host_vector(scope, count + 1), *positions;
    int64_t *keys = rki_data(room);
    for (int64_t i = 0; keys && i < count; i++)
        keys[i] =
            i < num_stored ? rki_integers(&mark->stored.gone)[i] : rki_integers(&mark->waiting.gone)[i - num_stored];
    return rki_sort_keys(scope, room, &positions);
}

rk_status rk_keyed_export_changes(rk_keyed_mark *mark, rk_keyed_changes *changes) {
    if (!mark)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": the mark is NULL");
    RKI_TRY(rki_require_result(NAME, changes));
    RKI_TRY(rki_require_writable_keyed(NAME, mark->handle));
    rki_notify(RKI_VALUE_READ, mark->handle);
    rki_keyed *table = rki_part_of(mark->handle)->table;
    rki_scope scope, *s = &scope;
    rki_scope_open(s);
    rki_hold_table(s, table, false);
    if (scope.status)
        return rki_scope_close(s, RK_OK);
    rk_keyed_changes found = {.are_unknown = mark->stored.is_lost || mark->waiting.is_lost};
    if (!found.are_unknown) {
        rk_tensor *gone = gone_keys(s, mark), *slots = changed_slots(s, &table->stored.set, &mark->stored);
        rki_export_slots(s, table, slots, changed_slots(s, &table->waiting.set, &mark->waiting), &found.written);
        found.steps = table->steps - mark->steps;
        found.gone_keys = scope.status ? NULL : rk_tensor_retain(gone);
    }
    if (!scope.status)
        *changes = found;
    return rki_scope_close(s, RK_OK);
}

/* ---- Applying ---- */

enum { TABLE, KEYS, ROWS, AGES, WAITING_KEYS, WAITING_COUNTS, WAITING_AGES, GONE_KEYS };

/* Drops from one ascending vector the keys of another, in place, and gives the rest. */
static rk_tensor *without(rki_scope *scope, rk_tensor *keys, const rk_tensor *unwanted) {
    if (scope->status)
        return NULL;
    int64_t *own = rki_data(keys), count = 0;
    const int64_t *others = rki_data(unwanted);
    for (int64_t i = 0, j = 0; i < keys->size; i++) {
        while (j < unwanted->size && others[j] < own[i])
            j++;
        if (j == unwanted->size || others[j] != own[i])
            own[count++] = own[i];
    }
    return rki_first_elements(scope, keys, count);
}

static void erase(rki_keyed *table, const rk_tensor *keys, int64_t *scratch) {
    rki_erase_keys(&table->stored.set, rki_data(keys), keys->size, scratch);
    rki_erase_keys(&table->waiting.set, rki_data(keys), keys->size, scratch);
}

static void set_ages(rki_aging_keys *own, const int64_t *slots, const rk_tensor *ages, int64_t now) {
    for (int64_t i = 0; i < ages->size; i++)
        rki_integers(&own->set.stamps)[slots[i]] = now - ((const int64_t *)ages->data)[i];
    own->queue = (rki_eviction_queue){.entries = own->queue.entries};
}

/* The set has room for the keys, and has none of them. `slots` is scratch. */
static void add_waiting(rki_keyed *table, const rk_keyed_contents *written, int64_t *slots) {
    rki_key_set *set = &table->waiting.set;
    const int64_t *keys = rki_data(written->waiting_keys), *counts = rki_data(written->waiting_counts);
    const int64_t count = written->waiting_keys->size;
    rki_list_free_slots(set, count, slots);
    for (int64_t i = 0; i < count; i++) {
        rki_integers(&set->keys)[slots[i]] = keys[i];
        rki_integers(&table->counts)[slots[i]] = counts[i];
    }
    rki_add_slots(set, slots, count);
    set_ages(&table->waiting, slots, written->waiting_ages, table->steps);
}

static rk_status check_changes(const rki_call *call, rki_spec *spec) {
    (void)spec;
    RKI_TRY(rki_require_writable_keyed(NAME, call->inputs[TABLE]));
    if (rki_is_state(rki_part_of(call->inputs[TABLE])))
        return RKI_FAIL(RK_ERROR_TYPE, NAME ": changes apply to a table, and not to an optimizer's state");
    return rki_check_rows_for_keys(NAME, call->inputs[TABLE], call->inputs[KEYS], call->inputs[ROWS]);
}

static rk_status run_changes(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    (void)results;
    rki_keyed *table = rki_part_of(call->inputs[TABLE])->table;
    const int64_t steps = *(const int64_t *)call->attrs;
    const rk_keyed_contents written = rki_check_vectors(scope, call->inputs);
    rk_tensor *gone = without(scope, rki_check_key_vector(scope, "gone_keys", call->inputs[GONE_KEYS]), written.keys);
    rk_tensor *rows = rki_rows_for_column(scope, &table->rows.column, call->inputs[ROWS]);
    RKI_TRY(scope->status);
    int64_t *scratch = rki_data(rki_host_vector(scope, rki_max(gone->size, written.waiting_keys->size)));
    rki_hold_table(scope, table, true);
    RKI_TRY(scope->status);
    if (steps < 0 || steps > RKI_OLDEST - table->steps)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": steps is %" PRId64 ", which is out of range", steps);

    rki_keyed_write write = {.table = table};
    RKI_TRY(rki_reserve_waiting(table, table->waiting.set.count + written.waiting_keys->size));
    RKI_TRY(rki_plan_write(scope, written.keys, &write));
    const rki_reduce_rows_job job = rki_plan_writing(scope, &table->rows.column, write.slots, rows, NULL);
    RKI_STEP(scope, rki_settle_checks());
    RKI_STEP(scope, rki_write_rows(&table->rows.column, &job));
    RKI_STEP(scope, rki_flush_bundle());
    RKI_TRY(scope->status);

    table->steps += steps;
    rki_commit_write(&write);
    set_ages(&table->stored, rki_data(write.slots), written.ages, table->steps);
    erase(table, gone, scratch);
    erase(table, written.waiting_keys, scratch);
    add_waiting(table, &written, scratch);
    rki_touch(call->inputs[TABLE]);
    return RK_OK;
}

rk_status rk_keyed_apply_changes(rk_tensor *table, const rk_keyed_changes *changes) {
    static const rki_op op = {
        .name = "apply_changes",
        .attrs_bytes = sizeof changes->steps,
        .flags = RKI_ANY_DEVICES,
        .inputs = {RKI_KEYED | RKI_WRITTEN, 0, 0, RKI_OPTIONAL, RKI_OPTIONAL, RKI_OPTIONAL, RKI_OPTIONAL, RKI_OPTIONAL},
        .count_results = rki_no_results,
        .check = check_changes,
        .run = run_changes};
    if (!changes || changes->are_unknown)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": the changes are %s", changes ? "unknown" : "NULL");
    const rk_keyed_contents *written = &changes->written;
    RKI_TRY(RKI_CHECK_RESERVED(NAME, changes));
    RKI_TRY(RKI_CHECK_RESERVED(NAME, written));
    return rki_apply(RKI_CALL(&op, &changes->steps, table, written->keys, written->rows, written->ages,
                              written->waiting_keys, written->waiting_counts, written->waiting_ages,
                              changes->gone_keys),
                     NULL);
}
