#include "ops/keyed/writing.h"

#include "dispatch/operands.h"

/* Takes items one at a time into a vector that has room for them. */
typedef struct list {
    rk_tensor *room;
    int64_t count;
} list;

static list new_list(rki_scope *scope, int64_t most) {
    return (list){.room = rki_host_vector(scope, most)};
}

static void push(list *own, int64_t item) {
    ((int64_t *)own->room->data)[own->count++] = item;
}

static rk_tensor *items_of(rki_scope *scope, list own) {
    return rki_first_elements(scope, own.room, own.count);
}

static int64_t *integers_in(const rk_tensor *vector) {
    return rki_data(vector);
}

/* ---- Admission ---- */

static rk_status open_counts(rki_scope *scope, rki_keyed_write *write, list keys) {
    rki_keyed *table = write->table;
    rki_key_set *waiting = &table->waiting.set;
    write->opened_slots = rki_host_vector(scope, keys.count);
    RKI_TRY(scope->status);
    RKI_TRY(rki_reserve_waiting(table, waiting->count + keys.count));
    int64_t *slots = integers_in(write->opened_slots);
    rki_list_free_slots(waiting, keys.count, slots);
    for (int64_t i = 0; i < keys.count; i++)
        rki_integers(&waiting->keys)[slots[i]] = integers_in(keys.room)[i];
    return RK_OK;
}

/* Counts the keys that are not stored, and lists the places among all the keys of those that are admitted. */
static rk_status count_keys(rki_scope *scope, rki_keyed_write *write, list missing, list places, list *admitted) {
    const rki_keyed *table = write->table;
    const int64_t min_count = write->is_step ? table->options.min_count : 1;
    rk_tensor *found = rki_host_vector(scope, missing.count);
    list leaving = new_list(scope, missing.count), counted = new_list(scope, missing.count);
    list opened = new_list(scope, missing.count);
    *admitted = new_list(scope, missing.count);
    RKI_TRY(scope->status);
    rki_find_slots(&table->waiting.set.index, integers_in(missing.room), missing.count, integers_in(found));
    for (int64_t i = 0; i < missing.count; i++) {
        const int64_t slot = integers_in(found)[i];
        const bool is_admitted = (slot == RKI_NOT_FOUND ? 0 : rki_integers(&table->counts)[slot]) + 1 >= min_count;
        if (is_admitted)
            push(admitted, integers_in(places.room)[i]);
        if (slot != RKI_NOT_FOUND)
            push(is_admitted ? &leaving : &counted, slot);
        else if (!is_admitted)
            push(&opened, integers_in(missing.room)[i]);
    }
    write->admitted_slots = items_of(scope, leaving);
    write->counted_slots = items_of(scope, counted);
    return open_counts(scope, write, opened);
}

/* ---- New rows ---- */

static rk_status prepare_rows(rki_scope *scope, const rki_keyed_write *write, rk_tensor *keys) {
    for (const rki_keyed_part *part = &write->table->rows; part && keys->size > 0; part = part->next) {
        if (!rki_is_state(part) && !write->is_step)
            continue;
        rk_tensor *source = rki_is_state(part) ? RKI_DO(scope, rk_scalar, part->start, part->column.dtype)
                            : write->row_start ? write->row_start
                                               : rki_initial_rows(scope, part, keys);
        const rki_reduce_rows_job job = rki_plan_writing(scope, &part->column, write->added_slots, source, NULL);
        RKI_STEP(scope, rki_write_rows(&part->column, &job));
    }
    return scope->status;
}

static rk_status plan_missing(rki_scope *scope, rki_keyed_write *write, const int64_t *keys, int64_t num_missing) {
    rki_key_set *stored = &write->table->stored.set;
    int64_t *slots = integers_in(write->slots);
    list missing = new_list(scope, num_missing), places = new_list(scope, num_missing), admitted;
    rk_tensor *free_slots = rki_host_vector(scope, num_missing);
    RKI_TRY(scope->status);
    for (int64_t i = 0; places.count < num_missing; i++) {
        if (slots[i] == RKI_NOT_FOUND) {
            push(&missing, keys[i]);
            push(&places, i);
        }
    }
    RKI_TRY(count_keys(scope, write, missing, places, &admitted));
    RKI_TRY(rki_reserve_stored(write->table, stored->count + admitted.count, stored->count + num_missing));
    const int64_t *next_free = integers_in(free_slots);
    rki_list_free_slots(stored, num_missing, integers_in(free_slots));
    list added_keys = {.room = missing.room};
    for (int64_t i = 0; i < admitted.count; i++) {
        const int64_t place = integers_in(admitted.room)[i];
        slots[place] = *next_free++;
        push(&added_keys, rki_integers(&stored->keys)[slots[place]] = keys[place]);
    }
    for (int64_t i = 0; i < places.count; i++)
        if (slots[integers_in(places.room)[i]] == RKI_NOT_FOUND)
            slots[integers_in(places.room)[i]] = *next_free++;
    write->added_slots = rki_first_elements(scope, free_slots, admitted.count);
    rk_tensor *added = items_of(scope, added_keys);
    RKI_TRY(scope->status);
    return prepare_rows(scope, write, added);
}

static int64_t length_of(const rk_tensor *vector) {
    return vector ? vector->size : 0;
}

rk_status rki_plan_write(rki_scope *scope, rk_tensor *keys, rki_keyed_write *write) {
    RKI_TRY(scope->status);
    rki_keyed *table = write->table;
    write->slots = rki_host_vector(scope, keys->size);
    RKI_TRY(scope->status);
    const int64_t num_missing =
        rki_find_slots(&table->stored.set.index, integers_in(keys), keys->size, integers_in(write->slots));
    if (num_missing > 0)
        RKI_TRY(plan_missing(scope, write, integers_in(keys), num_missing));
    if (!write->is_step)
        return RK_OK;
    RKI_TRY(rki_reserve_eviction(&table->stored.queue, &table->options,
                                 table->stored.set.count + length_of(write->added_slots)));
    return rki_reserve_eviction(&table->waiting.queue, &table->options,
                                table->waiting.set.count + length_of(write->opened_slots));
}

static void commit_counts(const rki_keyed_write *write, int64_t now) {
    rki_key_set *waiting = &write->table->waiting.set;
    int64_t *counts = rki_integers(&write->table->counts);
    const rk_tensor *opened = write->opened_slots, *counted = write->counted_slots;
    rki_free_slots(waiting, integers_in(write->admitted_slots), write->admitted_slots->size);
    rki_add_slots(waiting, integers_in(opened), opened->size);
    for (int64_t i = 0; i < opened->size; i++)
        counts[integers_in(opened)[i]] = 1;
    for (int64_t i = 0; i < counted->size; i++)
        counts[integers_in(counted)[i]]++;
    rki_stamp_slots(waiting, integers_in(opened), opened->size, now);
    rki_stamp_slots(waiting, integers_in(counted), counted->size, now);
}

void rki_commit_write(const rki_keyed_write *write) {
    rki_keyed *table = write->table;
    const int64_t now = table->steps += write->is_step;
    if (write->added_slots) {
        rki_add_slots(&table->stored.set, integers_in(write->added_slots), write->added_slots->size);
        commit_counts(write, now);
    }
    rki_note_early_stamp(&table->stored.queue, now);
    rki_stamp_slots(&table->stored.set, integers_in(write->slots), write->slots->size, now);
    if (write->is_step) {
        rki_evict(&table->stored.set, &table->stored.queue, &table->options, now);
        rki_evict(&table->waiting.set, &table->waiting.queue, &table->options, now);
    }
}

/* ---- An optimizer's step ---- */

/* The distinct keys of the sums, on the host. */
static rk_tensor *keys_of(rki_scope *scope, const rki_backend *backend, const rki_reduce_rows_job *sums) {
    rki_spec spec = {.backend = backend, .dtype = RK_INT64, .ndim = 1};
    RKI_STEP(scope, rki_download(backend, &spec.shape[0], sums->terms.segments.live_count, sizeof(int64_t)));
    return rki_keys_on_host(scope,
                            RKI_DO(scope, rki_tensor_borrow, &spec, (void *)sums->target_rows, &(rk_wrap_options){0}));
}

rk_status rki_plan_keyed_step(rki_scope *scope, rk_tensor *const *handles, const rk_tensor *row_start,
                              rki_reduce_rows_job *sums, rki_update_rows_job *rows, rki_keyed_step *step) {
    rki_keyed *table = rki_part_of(handles[0])->table;
    const bool is_on_gpu = rki_is_gpu(handles[0]->backend);
    rki_free_dropped(table);
    step->write = (rki_keyed_write){.table = table, .is_step = true};
    if (row_start) {
        double start;
        RKI_TRY(rki_read_number(row_start, &start));
        step->write.row_start = RKI_DO(scope, rk_scalar, start, handles[0]->dtype);
    }
    RKI_TRY(rki_plan_write(scope, keys_of(scope, handles[0]->backend, sums), &step->write));
    rk_tensor *slots = step->write.slots;
    if (is_on_gpu)
        step->write_backs = rki_data(
            rki_vector(scope, slots->backend, RK_UINT8, RKI_MAX_STEPPED_PARTS * (int64_t)sizeof *step->write_backs));
    for (int i = 0; i < RKI_MAX_STEPPED_PARTS && handles[i] && !scope->status; i++) {
        const rki_column *column = step->columns[step->num_parts++] = &rki_part_of(handles[i])->column;
        rki_slab *slab = i == 0 ? &rows->param : &rows->update.states[i - 1];
        rk_tensor *copy = is_on_gpu ? rki_copy_slots(scope, column, slots) : NULL;
        *slab =
            is_on_gpu ? rki_matrix(rki_data(copy), column->dtype, slots->size, column->width) : rki_column_slab(column);
        RKI_STEP(scope, rki_open_slots(column, integers_in(slots), slots->size));
        if (is_on_gpu)
            step->write_backs[i] = rki_plan_writing(scope, column, slots, copy, NULL);
    }
    rows->update.original_rows = is_on_gpu ? sums->target_rows : rki_integers(&table->stored.set.keys);
    sums->target_rows = is_on_gpu ? NULL : integers_in(slots);
    return scope->status;
}

rk_status rki_write_step_back(const rki_keyed_step *step) {
    for (int i = 0; step->write_backs && i < step->num_parts; i++)
        RKI_TRY(rki_write_rows(step->columns[i], &step->write_backs[i]));
    return RK_OK;
}
