#include "ops/keyed/loading.h"

#include "core/number.h"

/* The vectors that staging->integers is cut into. */
enum { SLOTS, NEW_SLOTS, PLACES, NUM_VECTORS };

typedef struct loading {
    rki_keyed *table;
    const rki_saved_keys *saved;
    rki_staging *staging;
    int64_t piece_length;
    int64_t *slots, *new_slots, *places;
} loading;

/* Some consecutive keys of a vector. */
typedef struct piece {
    const int64_t *keys;
    int64_t first, count;
    int64_t num_new; /* how many of them the set lacks */
} piece;

static int64_t find_piece_length(const rki_saved_keys *saved) {
    const rk_keyed_changes *changes = &saved->changes;
    const int64_t longest =
        rki_max(rki_max(changes->written.keys->size, changes->written.waiting_keys->size), changes->gone_keys->size);
    return rki_max(rki_min(longest, rki_rows_per_piece(saved->pairs[0]->shape[1])), 1);
}

static rki_picked_rows rows_of(const rki_saved_keys *saved, int64_t pair) {
    return (rki_picked_rows){.source = saved->pairs[2 * pair + 1], .picks = saved->picks};
}

rk_status rki_reserve_for_keys(rki_staging *staging, const rki_saved_keys *saved) {
    const rk_tensor *table = saved->pairs[0];
    const int64_t length = find_piece_length(saved);
    for (int64_t i = 0; i < saved->num_pairs; i++)
        RKI_TRY(rki_reserve_staging(staging, saved->pairs[2 * i], rows_of(saved, i), length));
    RKI_TRY(rki_reserve_constant(staging, table->backend, table->shape[1]));
    return rki_reserve_integers(staging, NUM_VECTORS * length);
}

/* ---- Keys ---- */

static piece piece_of(const loading *work, const rk_tensor *keys, int64_t first) {
    return (piece){.keys = (const int64_t *)keys->data + first,
                   .first = first,
                   .count = rki_min(work->piece_length, keys->size - first)};
}

static void erase(const loading *work, rki_key_set *set, const rk_tensor *keys) {
    for (int64_t first = 0; first < keys->size && set->count > 0; first += work->piece_length) {
        const piece some = piece_of(work, keys, first);
        rki_erase_keys(set, some.keys, some.count, work->slots);
    }
}

/* Sets work->slots, and lists the free ones among them in work->new_slots. Those stay free until `settle`. */
static rk_status find_slots(const loading *work, rki_key_set *set, piece *some) {
    rki_keyed *table = work->table;
    some->num_new = rki_find_slots(&set->index, some->keys, some->count, work->slots);
    const int64_t total = set->count + some->num_new;
    RKI_TRY(set == &table->stored.set ? rki_reserve_stored(table, total, total) : rki_reserve_waiting(table, total));
    rki_list_free_slots(set, some->num_new, work->new_slots);
    for (int64_t i = 0, taken = 0; taken < some->num_new; i++) {
        if (work->slots[i] == RKI_NOT_FOUND) {
            work->slots[i] = work->new_slots[taken++];
            rki_integers(&set->keys)[work->slots[i]] = some->keys[i];
        }
    }
    return RK_OK;
}

static void settle(const loading *work, rki_key_set *set, const piece *some, const rk_tensor *ages) {
    rki_add_slots(set, work->new_slots, some->num_new);
    rki_note_written(set->journals, work->slots, some->count);
    for (int64_t i = 0; i < some->count; i++)
        rki_integers(&set->stamps)[work->slots[i]] =
            work->table->steps - ((const int64_t *)ages->data)[some->first + i];
}

/* ---- Rows ---- */

static rk_status write_part(const loading *work, const rki_keyed_part *part, const piece *some) {
    const rki_saved_keys *saved = work->saved;
    const rki_column *column = &part->column;
    rki_slab rows = rki_matrix(NULL, column->dtype, some->num_new, column->width);
    for (int64_t i = 0; i < saved->num_pairs; i++) {
        const rk_tensor *target = saved->pairs[2 * i];
        if (rki_part_of(target) == part) {
            RKI_TRY(rki_stage_rows(work->staging, target, rows_of(saved, i), some->first, some->count, &rows));
            return rki_write_staged(column, work->staging, work->slots, &rows, work->places);
        }
    }
    if (some->num_new == 0)
        return RK_OK;
    RKI_TRY(rki_stage_constant(work->staging, column->backend, part->start, &rows));
    return rki_write_staged(column, work->staging, work->new_slots, &rows, work->places);
}

static rk_status load_stored(const loading *work, const rk_keyed_contents *written) {
    rki_key_set *set = &work->table->stored.set;
    for (int64_t first = 0; first < written->keys->size; first += work->piece_length) {
        piece some = piece_of(work, written->keys, first);
        RKI_TRY(find_slots(work, set, &some));
        for (const rki_keyed_part *part = &work->table->rows; part; part = part->next)
            RKI_TRY(write_part(work, part, &some));
        settle(work, set, &some, written->ages);
    }
    return RK_OK;
}

static rk_status load_waiting(const loading *work, const rk_keyed_contents *written) {
    rki_key_set *set = &work->table->waiting.set;
    const int64_t *counts = rki_data(written->waiting_counts);
    for (int64_t first = 0; first < written->waiting_keys->size; first += work->piece_length) {
        piece some = piece_of(work, written->waiting_keys, first);
        RKI_TRY(find_slots(work, set, &some));
        for (int64_t i = 0; i < some.count; i++)
            rki_integers(&work->table->counts)[work->slots[i]] = counts[first + i];
        settle(work, set, &some, written->waiting_ages);
    }
    return RK_OK;
}

/* Removes the keys that have gone, and those that have moved to the table's other set. */
static void remove_keys(const loading *work, rki_aging_keys *own, const rk_tensor *moved) {
    own->queue = (rki_eviction_queue){.entries = own->queue.entries};
    if (work->saved->is_whole)
        rki_clear_keys(&own->set);
    erase(work, &own->set, work->saved->changes.gone_keys);
    erase(work, &own->set, moved);
}

rk_status rki_load_keys(rki_staging *staging, const rki_saved_keys *saved) {
    const rk_keyed_contents *written = &saved->changes.written;
    const int64_t length = find_piece_length(saved);
    int64_t *integers = rki_data(staging->integers);
    const loading work = {.table = rki_part_of(saved->pairs[0])->table,
                          .saved = saved,
                          .staging = staging,
                          .piece_length = length,
                          .slots = integers + SLOTS * length,
                          .new_slots = integers + NEW_SLOTS * length,
                          .places = integers + PLACES * length};
    work.table->steps += saved->changes.steps;
    remove_keys(&work, &work.table->stored, written->waiting_keys);
    remove_keys(&work, &work.table->waiting, written->keys);
    RKI_TRY(load_stored(&work, written));
    return load_waiting(&work, written);
}
