/* Fails each allocation in turn, and all after it, while a dense table and a keyed one with two states are loaded. */
#include "rowkit/embed.h"
#include "script.h"

#include <inttypes.h>
#include <stdio.h>

#define WIDTH 3
#define MOST_ROWS 3000
#define DENSE_ROWS 40

enum { DENSE, KEYED, SAVED_STATE, OTHER_STATE, NUM_TABLES };

static int64_t numbers[MOST_ROWS + 1], ones[MOST_ROWS];
static double values[MOST_ROWS * WIDTH];

/* What a try makes before the shortage begins. */
static rk_tensor *made[64];
static int num_made;

static rk_tensor *wrap(void *data, rk_dtype dtype, int ndim, int64_t count) {
    REQUIRE(rk_tensor_wrap(data, dtype, ndim, (int64_t[]){count, WIDTH}, NULL, &made[num_made]) == RK_OK);
    return made[num_made++];
}

static rk_tensor *range(int64_t first, int64_t count) {
    return wrap(numbers + first, RK_INT64, 1, count);
}

static rk_tensor *some_rows(int64_t first, int64_t count) {
    return wrap(values + first * WIDTH, RK_FLOAT64, 2, count);
}

/* The written keys are followed by as many that wait, and as many before them have gone. */
static rk_keyed_changes changes_from(int64_t first, int64_t count) {
    return (rk_keyed_changes){.steps = 2,
                              .gone_keys = range(first - count, count),
                              .written = {.keys = range(first, count),
                                          .ages = range(0, count),
                                          .waiting_keys = range(first + count, count),
                                          .waiting_counts = wrap(ones, RK_INT64, 1, count),
                                          .waiting_ages = range(0, count)}};
}

static void make_tables(rk_tensor **tables) {
    REQUIRE(rk_astype(some_rows(7, DENSE_ROWS), RK_FLOAT32, &tables[DENSE]) == RK_OK);
    REQUIRE(rk_keyed_new(WIDTH, NULL, &tables[KEYED]) == RK_OK);
    REQUIRE(rk_keyed_new_state(tables[KEYED], 0.5, false, &tables[SAVED_STATE]) == RK_OK);
    REQUIRE(rk_keyed_new_state(tables[KEYED], 2, true, &tables[OTHER_STATE]) == RK_OK);
    REQUIRE(rk_keyed_put(tables[KEYED], range(0, 150), some_rows(9, 150)) == RK_OK);
}

static uint64_t digest_tables(rk_tensor *const *tables) {
    uint64_t hash = 0;
    for (int i = 0; i < NUM_TABLES; i++)
        hash = digest(hash, tables[i]);
    return hash;
}

static void release_all(rk_tensor *const *tables) {
    for (int i = 0; i < NUM_TABLES; i++)
        rk_tensor_release(tables[i]);
    while (num_made > 0)
        rk_tensor_release(made[--num_made]);
}

/* Gives the digest after the writes of `try_loading` have been made by the ops that make one each. */
static uint64_t write_one_by_one(bool is_whole) {
    rk_tensor *tables[NUM_TABLES];
    make_tables(tables);
    float *dense = rk_tensor_data(tables[DENSE]);
    for (int i = 0; i < DENSE_ROWS * WIDTH; i++)
        dense[i] = (float)values[i >= 5 * WIDTH && i < 15 * WIDTH ? i + 95 * WIDTH : i];
    rk_keyed_changes first = changes_from(100, 100), second = changes_from(1000, 850);
    first.written.rows = some_rows(0, 100);
    second.written.rows = some_rows(20, 850);
    REQUIRE((is_whole ? rk_keyed_import(tables[KEYED], &first.written)
                      : rk_keyed_apply_changes(tables[KEYED], &first)) == RK_OK);
    REQUIRE(rk_keyed_put(tables[SAVED_STATE], first.written.keys, some_rows(1, 100)) == RK_OK);
    REQUIRE(rk_keyed_apply_changes(tables[KEYED], &second) == RK_OK);
    REQUIRE(rk_keyed_put(tables[SAVED_STATE], second.written.keys, some_rows(22, 850)) == RK_OK);
    const uint64_t hash = digest_tables(tables);
    release_all(tables);
    return hash;
}

static void try_loading(bool is_whole, shortage lack, uint64_t expected) {
    rk_tensor *tables[NUM_TABLES];
    make_tables(tables);
    const uint64_t before = digest_tables(tables);
    const rk_keyed_changes first = changes_from(100, 100), second = changes_from(1000, 850);
    rk_tensor *all_rows = some_rows(0, DENSE_ROWS), *places = range(5, 10), *new_rows = some_rows(100, 10);
    rk_tensor *first_rows[] = {some_rows(0, 100), some_rows(1, 100)};
    rk_tensor *second_rows[] = {some_rows(0, 900), some_rows(2, 900)}, *picks = range(20, 850);

    the_shortage = lack;
    rk_load *load = NULL;
    rk_status status = rk_load_new(&load);
    status = status ? status : rk_load_add_rows(load, tables[DENSE], NULL, all_rows);
    status = status ? status : rk_load_add_keys(load, tables + KEYED, first_rows, 2, NULL, &first, is_whole);
    status = status ? status : rk_load_add_keys(load, tables + KEYED, second_rows, 2, picks, &second, false);
    status = status ? status : rk_load_add_rows(load, tables[DENSE], places, new_rows);
    const rk_status of_adding = status;
    status = status ? status : rk_keyed_reserve(tables[KEYED], 900);
    const bool has_struck = the_shortage.has_struck;
    if (status == RK_OK) {
        the_shortage = (shortage){.countdown = 0, .lasts = true, .applies = true};
        REQUIRE(rk_load_run(load) == RK_OK && !the_shortage.has_struck);
    }
    the_shortage = (shortage){.countdown = -1, .has_struck = has_struck};

    if (load && (of_adding || status == RK_OK))
        REQUIRE(rk_load_run(load) == RK_ERROR_STATE);
    REQUIRE(status == RK_OK || (status == RK_ERROR_MEMORY && has_struck));
    REQUIRE(digest_tables(tables) == (status == RK_OK ? expected : before));
    rk_load_free(load);
    release_all(tables);
}

static void require_refusals(void) {
    rk_tensor *tables[NUM_TABLES];
    make_tables(tables);
    const uint64_t before = digest_tables(tables);
    const rk_keyed_changes good = changes_from(10, 10);
    rk_keyed_changes repeated = good, no_ages = good, backwards = good;
    repeated.written.keys = wrap(ones, RK_INT64, 1, 10);
    no_ages.written.ages = NULL;
    backwards.steps = -1;
    rk_tensor *rows[] = {some_rows(0, 10), some_rows(0, 10)}, *too_few = some_rows(0, 9), *dense = tables[DENSE];
    rk_load *load;
#define REFUSED(call) (REQUIRE(rk_load_new(&load) == RK_OK && (call) && rk_load_run(load)), rk_load_free(load))
    REFUSED(rk_load_add_rows(load, NULL, NULL, rows[0]));
    REFUSED(rk_load_add_rows(load, dense, NULL, NULL));
    REFUSED(rk_load_add_rows(load, dense, NULL, rows[0]));
    REFUSED(rk_load_add_rows(load, dense, NULL, range(0, DENSE_ROWS)));
    REFUSED(rk_load_add_rows(load, dense, range(DENSE_ROWS - 9, 10), rows[0]));
    REFUSED(rk_load_add_rows(load, dense, repeated.written.keys, rows[0]));
    REFUSED(rk_load_add_rows(load, tables[KEYED], good.written.keys, rows[0]));
    REFUSED(rk_load_add_keys(load, &dense, rows, 1, NULL, &good, false));
    REFUSED(rk_load_add_keys(load, tables + SAVED_STATE, rows, 1, NULL, &good, false));
    REFUSED(rk_load_add_keys(load, tables + KEYED, rows, 0, NULL, &good, false));
    REFUSED(rk_load_add_keys(load, tables + KEYED, &too_few, 1, NULL, &good, false));
    REFUSED(rk_load_add_keys(load, tables + KEYED, rows, 2, range(1, 10), &good, false));
    REFUSED(rk_load_add_keys(load, tables + KEYED, rows, 2, NULL, NULL, false));
    REFUSED(rk_load_add_keys(load, tables + KEYED, rows, 2, NULL, &repeated, false));
    REFUSED(rk_load_add_keys(load, tables + KEYED, rows, 2, NULL, &no_ages, false));
    REFUSED(rk_load_add_keys(load, tables + KEYED, rows, 2, NULL, &backwards, false));
    REQUIRE(digest_tables(tables) == before);
    release_all(tables);
}

int main(void) {
    for (int i = 0; i < MOST_ROWS; i++) {
        numbers[i + 1] = i + 1;
        ones[i] = 1;
    }
    for (int i = 0; i < MOST_ROWS * WIDTH; i++)
        values[i] = i / 7.0;
    use_machine((machine){0, 1, 3, 4096});
    require_refusals();
    for (int kind = 0; kind < 4; kind++) {
        const bool is_whole = kind % 2, lasts = kind / 2;
        const uint64_t expected = write_one_by_one(is_whole);
        const int64_t live = count_live_memory();
        int64_t num_tries = 0;
        do {
            try_loading(is_whole, (shortage){.countdown = num_tries++, .lasts = lasts, .applies = true}, expected);
            REQUIRE(count_live_memory() == live);
        } while (the_shortage.has_struck);
        REQUIRE(num_tries > 1);
        printf("%" PRId64 " allocations failed\n", num_tries - 1);
    }
}
