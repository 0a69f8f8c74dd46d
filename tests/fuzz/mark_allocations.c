/* Fails each allocation in turn while a keyed table is marked and written, and its changes are made to a copy. */
#include "script.h"

#include <inttypes.h>
#include <stdio.h>

#define NUM_KEYS 200
#define NUM_ERASED 40
#define NUM_ADDED 300

/* A call that runs out of memory must have changed nothing, so it can be made again. Only one allocation fails. */
#define RETRIED(call) REQUIRE(has_succeeded(call) || (call) == RK_OK)

static int64_t all_keys[NUM_KEYS + NUM_ADDED];
static float all_rows[NUM_KEYS + NUM_ADDED];

static bool has_succeeded(rk_status status) {
    REQUIRE(status == RK_OK || (status == RK_ERROR_MEMORY && the_shortage.has_struck));
    return status == RK_OK;
}

static rk_tensor *some_keys(int64_t first, int64_t count) {
    rk_tensor *keys;
    RETRIED(rk_tensor_wrap(all_keys + first, RK_INT64, 1, &count, NULL, &keys));
    return keys;
}

static void put(rk_tensor *table, int64_t first, int64_t count) {
    rk_tensor *keys = some_keys(first, count), *rows;
    RETRIED(rk_tensor_wrap(all_rows + first, RK_FLOAT32, 2, (int64_t[]){count, 1}, NULL, &rows));
    RETRIED(rk_keyed_put(table, keys, rows));
    rk_tensor_release(rows);
    rk_tensor_release(keys);
}

static void release_contents(const rk_keyed_contents *contents) {
    rk_tensor_release(contents->keys);
    rk_tensor_release(contents->rows);
    rk_tensor_release(contents->ages);
    rk_tensor_release(contents->waiting_keys);
    rk_tensor_release(contents->waiting_counts);
    rk_tensor_release(contents->waiting_ages);
}

static void require_the_new_contents(rk_tensor *table) {
    const int64_t count = NUM_KEYS - NUM_ERASED + NUM_ADDED;
    rk_tensor *keys, *rows;
    REQUIRE(rk_keyed_keys(table, &keys) == RK_OK && keys->size == count);
    REQUIRE(rk_embedding_lookup(table, keys, NULL, &rows) == RK_OK);
    for (int64_t i = 0; i < count; i++) {
        REQUIRE(((const int64_t *)rk_tensor_data(keys))[i] == all_keys[NUM_ERASED + i]);
        REQUIRE(((const float *)rk_tensor_data(rows))[i] == all_rows[NUM_ERASED + i]);
    }
    rk_tensor_release(rows);
    rk_tensor_release(keys);
}

/* Tells whether the mark had lost track of the changes. */
static bool follow_changes(int64_t failing_place) {
    rk_tensor *table, *copy, *erased = some_keys(0, NUM_ERASED);
    REQUIRE(rk_keyed_new(1, NULL, &table) == RK_OK && rk_keyed_new(1, NULL, &copy) == RK_OK);
    put(table, 0, NUM_KEYS);
    put(copy, 0, NUM_KEYS);

    the_shortage = (shortage){.countdown = failing_place, .applies = true};
    rk_keyed_mark *mark;
    rk_keyed_changes changes;
    RETRIED(rk_keyed_new_mark(table, &mark));
    RETRIED(rk_keyed_erase(table, erased));
    put(table, NUM_KEYS, NUM_ADDED);
    RETRIED(rk_keyed_export_changes(mark, &changes));
    if (!changes.are_unknown) {
        RETRIED(rk_embedding_lookup(table, changes.written.keys, NULL, &changes.written.rows));
        RETRIED(rk_keyed_apply_changes(copy, &changes));
    }
    the_shortage.applies = false;

    require_the_new_contents(table);
    if (changes.are_unknown)
        REQUIRE(the_shortage.has_struck);
    else
        require_the_new_contents(copy);
    release_contents(&changes.written);
    rk_tensor_release(changes.gone_keys);
    rk_keyed_mark_release(mark);
    rk_tensor_release(erased);
    rk_tensor_release(copy);
    rk_tensor_release(table);
    return changes.are_unknown;
}

int main(void) {
    for (int i = 0; i < NUM_KEYS + NUM_ADDED; i++) {
        all_keys[i] = 7 * i - 100;
        all_rows[i] = (float)i;
    }
    use_machine((machine){0, 1, 3, 4096});
    REQUIRE(!follow_changes(-1));
    const int64_t live = count_live_memory();
    int64_t num_tries = 0, num_lost = 0;
    do {
        num_lost += follow_changes(num_tries++);
        REQUIRE(count_live_memory() == live);
    } while (the_shortage.has_struck);
    REQUIRE(num_lost > 0);
    printf("%" PRId64 " allocations failed, and %" PRId64 " of them lost the mark\n", num_tries - 1, num_lost);
}
