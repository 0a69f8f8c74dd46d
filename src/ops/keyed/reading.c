#include "ops/keyed/reading.h"

#include "dispatch/operands.h"

#include <inttypes.h>

rki_found_keys rki_find_keys(rki_scope *scope, const rk_tensor *handle, rk_tensor *keys) {
    rki_keyed *table = rki_part_of(handle)->table;
    rki_found_keys found = {.keys = rki_keys_on_host(scope, keys), .slots = rki_host_vector(scope, keys->size)};
    rki_hold_table(scope, table, false);
    if (!scope->status)
        found.num_missing =
            rki_find_slots(&table->stored.set.index, rki_data(found.keys), keys->size, rki_data(found.slots));
    return found;
}

rk_status rki_refuse_missing_key(const char *name, const rk_tensor *keys, int64_t position) {
    return RKI_FAIL(RK_ERROR_KEY, "%s: keys%s is %" PRId64 ", which the table does not store", name,
                    rki_position_text(keys->ndim, keys->shape, position).text, ((const int64_t *)keys->data)[position]);
}

/* Gives the keys that need an initial row, and sets their slots to those from `first_slot` on. */
static rk_tensor *list_missing(rki_scope *scope, const rki_indexing *indexing, const rki_found_keys *found,
                               int64_t first_slot) {
    const rki_id_rule *rule = &indexing->rule;
    rk_tensor *missing = rki_host_vector(scope, found->num_missing);
    if (!missing)
        return NULL;
    const int64_t *keys = rki_data(found->keys);
    int64_t *slots = rki_data(found->slots), *listed = rki_data(missing), count = 0;
    for (int64_t i = 0; i < found->slots->size; i++) {
        const bool is_padding = rule->has_padding_id && keys[i] == rule->padding_id;
        if (is_padding || (slots[i] == RKI_NOT_FOUND && indexing->missing == RK_MISSING_SKIP)) {
            slots[i] = RKI_SKIPPED;
        } else if (slots[i] == RKI_NOT_FOUND && indexing->missing == RK_MISSING_RAISE) {
            rki_scope_check(scope, rki_refuse_missing_key(indexing->name, found->keys, i));
            return NULL;
        } else if (slots[i] == RKI_NOT_FOUND) {
            listed[count] = keys[i];
            slots[i] = first_slot + count++;
        }
    }
    return rki_first_elements(scope, missing, count);
}

rki_located_rows rki_locate_keys(rki_scope *scope, const rk_tensor *handle, const rki_indexing *indexing,
                                 const rki_found_keys *found, const rk_tensor *copies) {
    if (scope->status)
        return (rki_located_rows){0};
    const rki_keyed_part *part = rki_part_of(handle);
    rki_column column = part->column;
    if (copies) {
        int64_t *slots = rki_data(found->slots);
        for (int64_t i = 0; i < found->slots->size; i++)
            slots[i] = slots[i] == RKI_NOT_FOUND ? RKI_NOT_FOUND : i;
        column.memory.data = copies->data;
        column.capacity = copies->shape[0];
    }
    const rki_slab stored = rki_column_slab(&column);
    if (column.memory.file)
        rki_fetch_scratch_rows(column.memory.file, &stored, rki_data(found->slots), found->slots->size);
    const rk_tensor *initial = NULL;
    if (found->num_missing > 0 || indexing->rule.has_padding_id)
        initial = rki_initial_rows(scope, part, list_missing(scope, indexing, found, column.capacity));
    rki_located_rows located = rki_locate_slots(scope, &column, found->slots, initial);
    located.skips_missing_keys = found->num_missing > 0 && indexing->missing == RK_MISSING_SKIP;
    return located;
}
