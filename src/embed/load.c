/* A load of several tables. Adding a write checks it and takes its memory, so that running them all takes none. */
#include "core/number.h"
#include "dispatch/apply.h"
#include "dispatch/strided.h"
#include "ops/keyed/contents.h"
#include "ops/keyed/loading.h"
#include "rowkit/embed.h"

#include <inttypes.h>
#include <stdlib.h>

#define NAME "load"

typedef struct planned_write {
    int first_operand;
    rki_keyed *table;  /* NULL if the target is dense */
    rk_tensor *places; /* of a dense target; may be NULL */
    rki_saved_keys saved;
    int64_t steps, most_waiting; /* the table's, after this write */
} planned_write;

struct rk_load {
    rki_scope scope; /* holds every tensor that the writes name, and remembers a write that could not be added */
    RKI_ARRAY(planned_write) writes;
    RKI_ARRAY(rk_tensor *) operands; /* each target, followed by the rows for it */
    rki_staging staging;
    bool has_run;
};

rk_status rk_load_new(rk_load **result) {
    RKI_TRY(rki_require_result(NAME, result));
    rk_load *load = calloc(1, sizeof *load);
    if (!load)
        return RKI_OUT_OF_MEMORY();
    rki_scope_open(&load->scope);
    *result = load;
    return RK_OK;
}

void rk_load_free(rk_load *load) {
    if (!load)
        return;
    load->scope.status = RK_OK;
    rki_scope_close(&load->scope, RK_OK);
    RKI_FREE_ARRAY(load->writes);
    RKI_FREE_ARRAY(load->operands);
    rki_free_staging(&load->staging);
    free(load);
}

/* ---- Checking ---- */

static rk_status require_open(const rk_load *load) {
    if (!load)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": the load is NULL");
    if (load->has_run || load->scope.status)
        return RKI_FAIL(RK_ERROR_STATE, NAME ": it has run already, or one of its writes could not be added");
    return RK_OK;
}

static rk_status require_on_host(const char *role, const rk_tensor *tensor) {
    RKI_TRY(rki_require_dense(NAME, tensor));
    if (rki_is_gpu(tensor->backend) || tensor->ndim == 0 || !rki_is_contiguous(tensor))
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": %s must be contiguous, on the host, and have an axis", role);
    return RK_OK;
}

/* `rows` may be NULL. */
static rk_status check_row_numbers(const char *role, rk_tensor *rows, int64_t count, int64_t limit) {
    if (!rows)
        return count == limit ? RK_OK
                              : RKI_FAIL(RK_ERROR_VALUE, NAME ": there are %" PRId64 " rows for %" PRId64 ", and no %s",
                                         limit, count, role);
    RKI_TRY(require_on_host(role, rows));
    rki_scope scope;
    rki_scope_open(&scope);
    rki_check_key_vector(&scope, role, rows);
    RKI_TRY(rki_scope_close(&scope, RK_OK));
    const int64_t *numbers = rki_data(rows);
    if (rows->size != count || (count > 0 && (numbers[0] < 0 || numbers[count - 1] >= limit)))
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": %s must be %" PRId64 " numbers below %" PRId64, role, count, limit);
    return RK_OK;
}

static rk_status check_source(const rk_tensor *target, const rk_tensor *source) {
    RKI_TRY(require_on_host("rows", source));
    if (source->ndim != target->ndim || !rki_same_lengths(source->shape + 1, target->shape + 1, target->ndim - 1))
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": rows have shape %s, but their target has %s", RKI_SHAPE_TEXT(source),
                        RKI_SHAPE_TEXT(target));
    return RK_OK;
}

static rk_status check_changes(const rk_keyed_changes *changes) {
    if (!changes || changes->are_unknown)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": the changes are %s", changes ? "unknown" : "NULL");
    const rk_keyed_contents *written = &changes->written;
    RKI_TRY(RKI_CHECK_RESERVED(NAME, changes));
    RKI_TRY(RKI_CHECK_RESERVED(NAME, written));
    const rk_tensor *vectors[] = {written->keys,           written->ages,         written->waiting_keys,
                                  written->waiting_counts, written->waiting_ages, changes->gone_keys};
    for (size_t i = 0; i < sizeof vectors / sizeof *vectors; i++)
        RKI_TRY(require_on_host("keys, ages and counts", vectors[i]));
    rki_scope scope;
    rki_scope_open(&scope);
    rki_check_key_vector(&scope, "gone_keys", changes->gone_keys);
    rki_check_vectors(&scope, (rk_tensor *[]){NULL, written->keys, NULL, written->ages, written->waiting_keys,
                                              written->waiting_counts, written->waiting_ages});
    return rki_scope_close(&scope, RK_OK);
}

static rk_status check_members(rk_tensor *const *targets, rk_tensor *const *rows, int count) {
    if (!targets || !rows || count < 1)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": it needs a keyed table and rows for it");
    for (int i = 0; i < count; i++) {
        RKI_TRY(rki_require_writable_keyed(NAME, targets[i]));
        const rki_keyed_part *part = rki_part_of(targets[i]);
        if (rki_is_state(part) != (i > 0) || part->table != rki_part_of(targets[0])->table)
            return RKI_FAIL(RK_ERROR_VALUE, NAME ": the targets must be a keyed table, and then states of it");
        RKI_TRY(check_source(targets[i], rows[i]));
        if (!rki_is_float(rows[i]->dtype))
            return RKI_FAIL(RK_ERROR_TYPE, NAME ": rows must be floats, not %s", rk_dtype_name(rows[i]->dtype));
    }
    return RK_OK;
}

/* ---- Adding writes ---- */

/* NULL is allowed. */
static void hold(rk_load *load, rk_tensor *tensor) {
    load->scope.incoming = rk_tensor_retain(tensor);
    rki_scope_adopt(&load->scope, RK_OK);
}

static rk_status push_write(rk_load *load, planned_write write, rk_tensor *const *targets, rk_tensor *const *rows,
                            int count) {
    write.first_operand = load->operands.count;
    for (int i = 0; i < count; i++) {
        hold(load, targets[i]);
        hold(load, rows[i]);
        if (!RKI_PUSH(load->operands, targets[i]) || !RKI_PUSH(load->operands, rows[i]))
            return RKI_OUT_OF_MEMORY();
    }
    RKI_TRY(load->scope.status);
    return RKI_PUSH(load->writes, write) ? RK_OK : RKI_OUT_OF_MEMORY();
}

static rk_status add_rows(rk_load *load, rk_tensor *target, rk_tensor *places, rk_tensor *rows) {
    RKI_TRY(rki_require_dense(NAME, target));
    RKI_TRY(rki_check_writable(NAME, "the tensor to write to", target));
    RKI_TRY(check_source(target, rows));
    RKI_TRY(check_row_numbers("places", places, rows->shape[0], target->shape[0]));
    const int64_t count = rki_min(rows->shape[0], rki_rows_per_piece(rki_row_width(rows)));
    RKI_TRY(rki_reserve_staging(&load->staging, target, (rki_picked_rows){.source = rows}, count));
    hold(load, places);
    return push_write(load, (planned_write){.places = places}, &target, &rows, 1);
}

rk_status rk_load_add_rows(rk_load *load, rk_tensor *target, rk_tensor *places, rk_tensor *rows) {
    RKI_TRY(require_open(load));
    rki_scope_check(&load->scope, add_rows(load, target, places, rows));
    return load->scope.status;
}

/* Follows the table's steps and waiting keys through the load, and takes the room for those keys. */
static rk_status follow_table(const rk_load *load, planned_write *write) {
    rki_keyed *table = write->table;
    const rk_keyed_changes *changes = &write->saved.changes;
    int at = load->writes.count - 1;
    while (at >= 0 && load->writes.items[at].table != table)
        at--;
    const int64_t steps = at < 0 ? table->steps : load->writes.items[at].steps;
    const int64_t waiting = at < 0 ? table->waiting.set.count : load->writes.items[at].most_waiting;
    if (changes->steps < 0 || changes->steps > RKI_OLDEST - steps)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": steps is %" PRId64 ", which is out of range", changes->steps);
    write->steps = steps + changes->steps;
    write->most_waiting = (write->saved.is_whole ? 0 : waiting) + changes->written.waiting_keys->size;
    return rki_reserve_waiting(table, write->most_waiting);
}

static rki_saved_keys saved_keys_of(const rk_load *load, const planned_write *write) {
    rki_saved_keys saved = write->saved;
    saved.pairs = load->operands.items + write->first_operand;
    return saved;
}

static rk_status add_keys(rk_load *load, rk_tensor *const *targets, rk_tensor *const *rows, int count, rk_tensor *picks,
                          const rk_keyed_changes *changes, bool is_whole) {
    RKI_TRY(check_members(targets, rows, count));
    RKI_TRY(check_changes(changes));
    const rk_keyed_contents *written = &changes->written;
    for (int i = 0; i < count; i++)
        RKI_TRY(check_row_numbers("picks", picks, written->keys->size, rows[i]->shape[0]));
    planned_write write = {.table = rki_part_of(targets[0])->table,
                           .saved = {.num_pairs = count, .changes = *changes, .picks = picks, .is_whole = is_whole}};
    RKI_TRY(rki_lock_table(&write.table->locks));
    const rk_status status = follow_table(load, &write);
    rki_unlock_table(&write.table->locks);
    RKI_TRY(status);
    rk_tensor *vectors[] = {
        written->keys,      written->ages, written->waiting_keys, written->waiting_counts, written->waiting_ages,
        changes->gone_keys, picks};
    for (size_t i = 0; i < sizeof vectors / sizeof *vectors; i++)
        hold(load, vectors[i]);
    RKI_TRY(push_write(load, write, targets, rows, count));
    const rki_saved_keys saved = saved_keys_of(load, &load->writes.items[load->writes.count - 1]);
    return rki_reserve_for_keys(&load->staging, &saved);
}

rk_status rk_load_add_keys(rk_load *load, rk_tensor *const *targets, rk_tensor *const *rows, int count,
                           rk_tensor *picks, const rk_keyed_changes *changes, bool is_whole) {
    RKI_TRY(require_open(load));
    rki_scope_check(&load->scope, add_keys(load, targets, rows, count, picks, changes, is_whole));
    return load->scope.status;
}

/* ---- Running ---- */

static rk_status write_pieces(rk_load *load, const planned_write *write) {
    rk_tensor *target = load->operands.items[write->first_operand];
    const rki_picked_rows rows = {.source = load->operands.items[write->first_operand + 1]};
    const int64_t total = rows.source->size > 0 ? rows.source->shape[0] : 0;
    const int64_t step = rki_rows_per_piece(rki_row_width(target));
    for (int64_t first = 0; first < total; first += step) {
        rki_slab piece;
        RKI_TRY(rki_stage_rows(&load->staging, target, rows, first, rki_min(step, total - first), &piece));
        if (!write->places) {
            RKI_TRY(rki_write_piece(target, first, &piece));
            continue;
        }
        rki_strided_rows places = {
            .tensor = target, .end = 1, .count = piece.rows, .rows = (const int64_t *)write->places->data + first};
        RKI_TRY(rki_stage_places(&load->staging, target->backend, places.count, &places.rows));
        RKI_TRY(rki_write_strided(&places, piece.data));
    }
    return RK_OK;
}

/* The version changes last, even after a failure, so that another thread cannot pair it with half-written rows. */
static rk_status write_dense(rk_load *load, const planned_write *write) {
    const rk_status status = write_pieces(load, write);
    rki_touch(load->operands.items[write->first_operand]);
    return status;
}

/* Runs the consecutive writes to one table from *next on, and moves *next past them. */
static rk_status write_keyed(rk_load *load, int *next) {
    rki_keyed *table = load->writes.items[*next].table;
    rk_status status = RK_OK;
    RKI_TRY(rki_lock_table(&table->locks));
    rki_free_dropped(table);
    for (; !status && *next < load->writes.count && load->writes.items[*next].table == table; ++*next) {
        const rki_saved_keys saved = saved_keys_of(load, &load->writes.items[*next]);
        status = rki_load_keys(&load->staging, &saved);
        for (int64_t i = 0; i < saved.num_pairs; i++)
            rki_touch(saved.pairs[2 * i]);
    }
    rki_unlock_table(&table->locks);
    return status;
}

static rk_status run_writes(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    (void)scope, (void)results;
    rk_load *load = *(rk_load *const *)call->attrs;
    RKI_TRY(rki_settle_checks());
    for (int next = 0; next < load->writes.count;)
        RKI_TRY(load->writes.items[next].table ? write_keyed(load, &next)
                                               : write_dense(load, &load->writes.items[next++]));
    return RK_OK;
}

/* The inputs are the load's operands, in which targets and their rows alternate. */
static unsigned operand_flags(const void *attrs, int input) {
    (void)attrs;
    return input % 2 == 0 ? RKI_KEYED | RKI_WRITTEN : 0;
}

/* It is an op so that tapes see its writes and mapped files are checked. No replay may follow its pointer, so it is a
 * graph break too. */
rk_status rk_load_run(rk_load *load) {
    static const rki_op op = {.name = NAME,
                              .attrs_bytes = sizeof(rk_load *),
                              .flags = RKI_ANY_DEVICES,
                              .input_flags = operand_flags,
                              .count_results = rki_no_results,
                              .run = run_writes};
    RKI_TRY(require_open(load));
    load->has_run = true;
    if (load->writes.count == 0)
        return RK_OK;
    rki_notify(RKI_VALUE_READ, load->operands.items[1]);
    const rki_call call = {
        .op = &op, .attrs = (const void *)&load, .inputs = load->operands.items, .num_inputs = load->operands.count};
    return rki_apply(&call, NULL);
}
