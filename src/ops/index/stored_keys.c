#include "ops/index/stored_keys.h"

#include "core/number.h"
#include "ops/index/ids.h"
#include "ops/keyed/reading.h"

enum { TABLE, KEYS, OFFSETS };
enum { KEPT, POSITIONS, PLACES, KEPT_OFFSETS, NUM_RESULTS };

static int count_results(const rki_call *call) {
    (void)call;
    return NUM_RESULTS;
}

static rk_status check(const rki_call *call, rki_spec *specs) {
    (void)specs;
    RKI_TRY(rki_require_keyed(call->op->name, call->inputs[TABLE]));
    return rki_check_ids(call->attrs, call->inputs[KEYS]);
}

/* The number of the ascending positions that come before each bag. */
static rk_tensor *move_offsets(rki_scope *scope, const rki_call *call, const int64_t *positions, int64_t count) {
    const rk_tensor *keys = call->inputs[KEYS];
    const rk_tensor *given = call->inputs[OFFSETS] ? rki_keys_on_host(scope, call->inputs[OFFSETS]) : NULL;
    rk_tensor *offsets = rki_host_vector(scope, given ? given->size : keys->ndim == 2 ? keys->shape[0] + 1 : 0);
    for (int64_t bag = 0, kept = 0; offsets && bag < offsets->size; bag++) {
        const int64_t start = given ? ((const int64_t *)given->data)[bag] : bag * keys->shape[1];
        while (kept < count && positions[kept] < start)
            kept++;
        ((int64_t *)offsets->data)[bag] = kept;
    }
    return offsets;
}

static void make(rki_scope *scope, const rki_call *call, const rki_spec *specs, rk_tensor **results) {
    const rki_found_keys found = rki_find_keys(scope, call->inputs[TABLE], call->inputs[KEYS]);
    const int64_t size = call->inputs[KEYS]->size, count = size - found.num_missing;
    int64_t *kept = rki_data(results[KEPT] = rki_host_vector(scope, count));
    int64_t *positions = rki_data(results[POSITIONS] = rki_host_vector(scope, count));
    int64_t *places = rki_data(results[PLACES] = rki_temporary(scope, found.keys, RK_INT64));
    for (int64_t i = 0, next = 0; places && i < size; i++) {
        places[i] = ((const int64_t *)found.slots->data)[i] == RKI_NOT_FOUND ? RKI_SKIPPED : next;
        if (places[i] != RKI_SKIPPED) {
            kept[next] = ((const int64_t *)found.keys->data)[i];
            positions[next++] = i;
        }
    }
    results[KEPT_OFFSETS] = move_offsets(scope, call, positions, count);
    for (int i = 0; i < NUM_RESULTS; i++)
        results[i] = rki_on(scope, results[i], specs->backend);
}

rki_stored_keys rki_keep_stored_keys(rki_scope *scope, const rki_indexing *indexing, rk_tensor *table, rk_tensor *keys,
                                     rk_tensor *offsets) {
    static const rki_op op = {.name = "stored_keys",
                              .attrs_bytes = sizeof *indexing,
                              .flags = RKI_SIZED_BY_DATA | RKI_ANY_DEVICES,
                              .inputs = {[TABLE] = RKI_KEYED, [OFFSETS] = RKI_OPTIONAL},
                              .count_results = count_results,
                              .check = check,
                              .make = make};
    rk_tensor *results[NUM_RESULTS];
    rki_apply_in(scope, RKI_CALL(&op, indexing, table, keys, offsets), results);
    return (rki_stored_keys){.keys = results[KEPT],
                             .positions = results[POSITIONS],
                             .places = results[PLACES],
                             .offsets = results[KEPT_OFFSETS]};
}
