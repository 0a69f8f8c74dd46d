/* Keyed tables, as a C program uses them. ThreadSanitizer runs these too. */
#include "check.h"

#include <pthread.h>
#include <stdatomic.h>

static rk_tensor *column(rk_tensor *vector) {
    return MAKE(rk_reshape, vector, 2, (int64_t[]){-1, 1});
}

static bool has_keys(rk_tensor *table, rk_tensor *keys) {
    return same(MAKE(rk_keyed_keys, table), keys);
}

static bool has_rows(rk_tensor *table, rk_tensor *keys, rk_tensor *values) {
    return same(MAKE(rk_embedding_lookup, table, keys, NULL), column(values));
}

typedef struct batch {
    rk_tensor *table, *keys;
} batch;

static rk_status sum_of_rows(void *context, rk_tensor **loss) {
    const batch *own = context;
    return rk_reduce(RK_REDUCE_SUM, MAKE(rk_embedding_lookup, own->table, own->keys, NULL), NULL, loss);
}

/* Takes 1 from each element of a key's row, for each time that the key is given. */
static void step(rk_tensor *table, rk_tensor *keys) {
    rk_tensor *loss, *grad;
    OK(rk_value_and_grad(sum_of_rows, &(batch){table, keys}, &table, 1, &loss, &grad));
    keep(loss);
    keep(grad);
    OK(rk_update(RK_SGD, &table, &grad, 1, MAKE(rk_scalar, 1, RK_FLOAT64), NULL));
}

static rk_keyed_contents contents_of(rk_tensor *table) {
    rk_keyed_contents contents;
    OK(rk_keyed_export(table, &contents));
    rk_tensor *vectors[] = {contents.keys, contents.ages, contents.waiting_keys, contents.waiting_counts,
                            contents.waiting_ages};
    for (int i = 0; i < COUNT(vectors); i++)
        keep(vectors[i]);
    contents.rows = contents.rows ? keep(contents.rows) : MAKE(rk_embedding_lookup, table, contents.keys, NULL);
    return contents;
}

static void an_unwritten_row_is_a_row_of_normal_and_a_lookup_stores_nothing(void) {
    rk_tensor *table = MAKE(rk_keyed_new, 3, &(rk_keyed_options){.std = 2, .seed = 5});
    rk_tensor *plain =
        MAKE(rk_normal, &(rk_tensor_spec){RK_FLOAT32, 2, {3, 3}}, 0, 2, MAKE(rk_scalar_int, 5, RK_INT64));
    CHECK(same(MAKE(rk_embedding_lookup, table, IDS(0, 1, 2), NULL), plain));
    int64_t num_keys = -1;
    OK(rk_keyed_size(table, &num_keys, NULL));
    CHECK(num_keys == 0 && rk_tensor_is_keyed(table) && !rk_tensor_is_keyed(plain));
}

static void any_key_can_be_put_and_erased(void) {
    rk_tensor *table = MAKE(rk_keyed_new, 1, NULL);
    OK(rk_keyed_put(table, IDS(INT64_MAX, -1, INT64_MIN, -1, 0), column(FLOATS(1, 2, 3, 4, 5))));
    OK(rk_keyed_erase(table, IDS(0, 9, 0)));
    CHECK(has_keys(table, IDS(INT64_MIN, -1, INT64_MAX)));
    CHECK(has_rows(table, IDS(INT64_MIN, -1, 0, INT64_MAX), FLOATS(3, 4, 0, 1)));
    CHECK(same(MAKE(rk_keyed_contains, table, IDS(-1, 0)), tensor_of((bool[]){true, false}, RK_BOOL, 2, -1)));
}

static void missing_keys_are_read_skipped_or_refused(void) {
    rk_tensor *table = MAKE(rk_keyed_new, 1, NULL), *keys = IDS(7, 8), *offsets = IDS(0, 2);
    OK(rk_keyed_put(table, IDS(7), column(FLOATS(6))));
    rk_embedding_bag_options options = {.mode = RK_BAG_MEAN};
    CHECK(same(MAKE(rk_embedding_bag, table, keys, offsets, &options), column(FLOATS(3))));
    options.missing = RK_MISSING_SKIP;
    CHECK(same(MAKE(rk_embedding_bag, table, keys, offsets, &options), column(FLOATS(6))));
    options.missing = RK_MISSING_RAISE;
    FAILS(RK_ERROR_KEY, "keys[1] is 8", rk_embedding_bag(table, keys, offsets, &options, &made));
}

static void steps_admit_and_evict_keys(void) {
    rk_tensor *table = MAKE(rk_keyed_new, 1, &(rk_keyed_options){.min_count = 2, .has_max_age = true, .max_age = 1});
    step(table, IDS(1, 2));
    step(table, IDS(2, 2, 3));
    CHECK(has_keys(table, IDS(2)) && has_rows(table, IDS(1, 2, 3), FLOATS(0, -2, 0)));
    step(table, IDS(3));
    step(table, IDS(1));
    CHECK(has_keys(table, IDS(3)) && has_rows(table, IDS(1, 2, 3), FLOATS(0, 0, -1)));

    table = MAKE(rk_keyed_new, 1, &(rk_keyed_options){.has_max_rows = true, .max_rows = 4});
    step(table, IDS(9, 8, 7));
    step(table, IDS(1, 2));
    CHECK(has_keys(table, IDS(1, 2, 9)));
}

static void a_key_that_comes_back_has_a_fresh_state(void) {
    rk_tensor *table = MAKE(rk_keyed_new, 1, NULL), *state = MAKE(rk_keyed_new_state, table, 9, false);
    rk_tensor *grad = MAKE(rk_rows, IDS(-5), column(FLOATS(4)), 2, (int64_t[]){RK_KEYED, 1});
    OK(rk_update(RK_ADAGRAD, &table, &grad, 1, MAKE(rk_scalar, 1, RK_FLOAT64),
                 &(rk_update_options){.states = {&state}}));
    CHECK(has_rows(state, IDS(-5), FLOATS(25)));
    OK(rk_keyed_erase(table, IDS(-5)));
    OK(rk_keyed_put(table, IDS(-5), column(FLOATS(1))));
    CHECK(has_rows(state, IDS(-5), FLOATS(9)));
}

static void exported_contents_can_be_imported_or_opened(void) {
    const rk_keyed_options options = {.min_count = 2};
    rk_tensor *table = MAKE(rk_keyed_new, 1, &options), *copy = MAKE(rk_keyed_new, 1, &options);
    OK(rk_keyed_put(table, IDS(4), column(FLOATS(3))));
    step(table, IDS(5));
    rk_keyed_contents contents = contents_of(table);
    CHECK(same(contents.ages, IDS(1)) && same(contents.waiting_keys, IDS(5)) && same(contents.waiting_counts, IDS(1)));
    OK(rk_keyed_import(copy, &contents));
    step(copy, IDS(5));
    CHECK(has_rows(copy, IDS(4, 5), FLOATS(3, -1)));

    rk_tensor *opened = MAKE(rk_keyed_open, &contents, (rk_quantization){0}, &options);
    CHECK(has_rows(opened, IDS(4, 5), FLOATS(3, 0)));
    FAILS(RK_ERROR_VALUE, "read-only", rk_keyed_erase(opened, IDS(4)));

    contents.waiting_keys = IDS(4);
    FAILS(RK_ERROR_VALUE, "both stored and waiting", rk_keyed_import(copy, &contents));
    CHECK(has_keys(copy, IDS(4, 5)));
}

static bool has_obstacle(rk_graph *graph) {
    OK(rk_graph_end(graph, NULL, 0));
    const bool has_one = rk_graph_obstacle(graph) != NULL;
    rk_graph_free(graph);
    return has_one;
}

static rk_graph *new_recording(void) {
    rk_graph *graph;
    OK(rk_graph_begin(NULL, 0, NULL, &graph));
    return graph;
}

static void a_graph_breaks_at_each_call_that_it_cannot_repeat(void) {
    rk_graph *graph = new_recording();
    rk_tensor *table = MAKE(rk_keyed_new, 1, NULL);
    CHECK(has_obstacle(graph));
    graph = new_recording();
    rk_tensor *state = MAKE(rk_keyed_new_state, table, 0, true);
    CHECK(has_obstacle(graph));
    graph = new_recording();
    OK(rk_keyed_set_start(state, 1));
    CHECK(has_obstacle(graph));
    const rk_keyed_contents contents = contents_of(table);
    graph = new_recording();
    MAKE(rk_keyed_open, &contents, (rk_quantization){0}, NULL);
    CHECK(has_obstacle(graph));
    graph = new_recording();
    OK(rk_keyed_import(table, &contents));
    CHECK(!has_obstacle(graph));
}

#define REFUSES(...) CHECK((__VA_ARGS__) != RK_OK)

static rk_keyed_changes changes_since(rk_keyed_mark *mark, rk_tensor *table) {
    rk_keyed_changes changes;
    OK(rk_keyed_export_changes(mark, &changes));
    rk_keyed_contents *written = &changes.written;
    rk_tensor *vectors[] = {changes.gone_keys,     written->keys,           written->ages,
                            written->waiting_keys, written->waiting_counts, written->waiting_ages};
    for (int i = 0; i < COUNT(vectors); i++)
        keep(vectors[i]);
    written->rows = written->keys ? MAKE(rk_embedding_lookup, table, written->keys, NULL) : NULL;
    return changes;
}

static bool hold_the_same(rk_tensor *table, rk_tensor *other) {
    const rk_keyed_contents a = contents_of(table), b = contents_of(other);
    return same(a.keys, b.keys) && same(a.rows, b.rows) && same(a.ages, b.ages) &&
           same(a.waiting_keys, b.waiting_keys) && same(a.waiting_counts, b.waiting_counts) &&
           same(a.waiting_ages, b.waiting_ages);
}

static void the_changes_since_a_mark_bring_a_copy_up_to_date(void) {
    const rk_keyed_options options = {.min_count = 2, .has_max_age = true, .max_age = 2};
    rk_tensor *table = MAKE(rk_keyed_new, 1, &options), *copy = MAKE(rk_keyed_new, 1, &options);
    OK(rk_keyed_put(table, IDS(1, 2, 3), column(FLOATS(1, 2, 3))));
    step(table, IDS(2, 3, 7, 8));
    OK(rk_keyed_put(table, IDS(4), column(FLOATS(4))));
    const rk_keyed_contents before = contents_of(table);
    OK(rk_keyed_import(copy, &before));
    rk_keyed_mark *older, *mark, *newer;
    OK(rk_keyed_new_mark(table, &older));
    OK(rk_keyed_new_mark(table, &mark));
    OK(rk_keyed_erase(table, IDS(3)));
    OK(rk_keyed_new_mark(table, &newer));
    rk_keyed_mark_release(older);
    step(table, IDS(7, 3));
    step(table, IDS(2));

    rk_keyed_changes changes = changes_since(mark, table);
    CHECK(changes.steps == 2 && same(changes.gone_keys, IDS(1, 3, 7)) && same(changes.written.keys, IDS(2, 7)));
    CHECK(same(changes.written.waiting_keys, IDS(3)) && same(changes_since(newer, table).gone_keys, IDS(1, 7)));
    rk_keyed_changes bad = changes;
    bad.gone_keys = IDS(3, 1);
    FAILS(RK_ERROR_VALUE, "gone_keys must ascend", rk_keyed_apply_changes(copy, &bad));
    bad = changes;
    bad.steps = -1;
    FAILS(RK_ERROR_VALUE, "steps is -1", rk_keyed_apply_changes(copy, &bad));
    CHECK(has_keys(copy, before.keys));
    OK(rk_keyed_apply_changes(copy, &changes));
    CHECK(hold_the_same(copy, table));
    step(table, IDS(3));
    step(copy, IDS(3));
    CHECK(hold_the_same(copy, table) && has_keys(copy, IDS(2, 3, 7)));

    OK(rk_keyed_import(table, &before));
    changes = changes_since(mark, table);
    CHECK(changes.are_unknown);
    FAILS(RK_ERROR_VALUE, "unknown", rk_keyed_apply_changes(copy, &changes));
    FAILS(RK_ERROR_VALUE, "NULL", rk_keyed_apply_changes(copy, NULL));
    FAILS(RK_ERROR_VALUE, "NULL", rk_keyed_export_changes(NULL, &changes));
    FAILS(RK_ERROR_TYPE, "keyed table", rk_keyed_new_mark(IDS(1), &older));
    rk_keyed_mark_release(mark);
    release_kept();
    rk_keyed_mark_release(newer);
    rk_keyed_mark_release(NULL);
}

static void null_and_plain_arguments_are_refused(void) {
    rk_tensor *table = MAKE(rk_keyed_new, 1, NULL), *keys = IDS(1), *rows = column(FLOATS(1)), *offsets = IDS(0, 1);
    rk_keyed_contents contents = contents_of(table);
    const rk_embedding_lookup_options skipping = {.missing = RK_MISSING_SKIP};
    const rk_embedding_bag_options skipping_bag = {.missing = RK_MISSING_SKIP};
    rk_tensor *others[] = {NULL, rows, MAKE(rk_rows, keys, rows, 2, (int64_t[]){RK_KEYED, 1})};
    for (int i = 0; i < COUNT(others); i++) {
        rk_tensor *other = others[i];
        REFUSES(rk_keyed_new_state(other, 0, false, &made));
        REFUSES(rk_keyed_set_start(other, 0));
        REFUSES(rk_keyed_describe(other, &(rk_keyed_info){0}));
        REFUSES(rk_keyed_size(other, NULL, NULL));
        REFUSES(rk_keyed_reserve(other, 1));
        REFUSES(rk_keyed_count_waiting(other, &(int64_t){0}));
        REFUSES(rk_keyed_count_oldest(other, false, &(rk_keyed_cutoff){0}, 1, &(int64_t){0}));
        REFUSES(rk_keyed_erase_oldest(other, false, (rk_keyed_cutoff){0}));
        REFUSES(rk_keyed_keys(other, &made));
        REFUSES(rk_keyed_contains(other, keys, &made));
        REFUSES(rk_keyed_contains(table, other, &made));
        REFUSES(rk_keyed_put(other, keys, rows));
        REFUSES(rk_keyed_put(table, other, rows));
        REFUSES(rk_keyed_erase(other, keys));
        REFUSES(rk_keyed_erase(table, other));
        REFUSES(rk_keyed_export(other, &contents));
        REFUSES(rk_keyed_import(other, &contents));
        REFUSES(rk_keyed_import(table, &(rk_keyed_contents){.keys = other, .rows = rows}));
        REFUSES(rk_keyed_open(&(rk_keyed_contents){.keys = other, .rows = rows}, (rk_quantization){0}, NULL, &made));
        REFUSES(rk_embedding_lookup(other, keys, &skipping, &made));
        REFUSES(rk_embedding_lookup(table, other, &skipping, &made));
        REFUSES(rk_embedding_bag(other, keys, offsets, &skipping_bag, &made));
        REFUSES(rk_embedding_bag(table, other, offsets, &skipping_bag, &made));
        REFUSES(rk_embedding_bag(table, keys, other, &skipping_bag, &made));
    }
    REFUSES(rk_keyed_new(1, NULL, NULL));
    REFUSES(rk_keyed_new_state(table, 0, false, NULL));
    REFUSES(rk_keyed_describe(table, NULL));
    REFUSES(rk_keyed_reserve(table, -1));
    REFUSES(rk_keyed_reserve(table, INT64_MAX));
    REFUSES(rk_keyed_keys(table, NULL));
    REFUSES(rk_keyed_put(table, keys, NULL));
    REFUSES(rk_keyed_export(table, NULL));
    REFUSES(rk_keyed_import(table, NULL));
    REFUSES(rk_keyed_open(NULL, (rk_quantization){0}, NULL, &made));
    REFUSES(rk_keyed_open(&contents, (rk_quantization){0}, NULL, NULL));
    REFUSES(rk_embedding_lookup(table, keys, &skipping, NULL));
    REFUSES(rk_embedding_bag(table, keys, offsets, &skipping_bag, NULL));
}

static void a_keyed_table_has_no_elements_to_read(void) {
    rk_tensor *table = MAKE(rk_keyed_new, 1, NULL);
    FAILS(RK_ERROR_TYPE, "no dense form", rk_tensor_read(table, &(float){0}, sizeof(float)));
    FAILS(RK_ERROR_TYPE, "no dense form", rk_astype(table, RK_FLOAT32, &made));
    FAILS(RK_ERROR_TYPE, "no dense form", rk_gather(table, IDS(0), NULL, &made));
}

/* ---- Readers beside a writer ---- */

enum { READERS = 2, STEPS = 60, WIDTH = 8, FIXED_KEYS = 5000, NEW_KEYS = 700 };

static rk_tensor *shared_table;
static _Atomic bool has_finished;

static rk_tensor *keys_from(int64_t first, int64_t count) {
    int64_t *keys = malloc((size_t)count * sizeof *keys);
    for (int64_t i = 0; i < count; i++)
        keys[i] = first + i;
    rk_tensor *tensor = tensor_of(keys, RK_INT64, count, -1);
    free(keys);
    return tensor;
}

/* Every step changes all the fixed keys' rows alike, so a lookup that saw half of a step would find two values. */
static void *read_rows(void *unused) {
    do {
        rk_tensor *rows = MAKE(rk_embedding_lookup, shared_table, keys_from(0, FIXED_KEYS), NULL);
        CHECK(rk_tensor_size(MAKE(rk_unique, rows, NULL)) == 1);
        MAKE(rk_keyed_new_state, shared_table, 1, true);
        MAKE(rk_keyed_keys, shared_table);
        release_kept();
    } while (!has_finished);
    return unused;
}

static void a_lookup_sees_all_or_none_of_a_step_while_the_table_grows_and_evicts(void) {
    OK(rk_keyed_new(WIDTH, &(rk_keyed_options){.has_max_age = true, .max_age = STEPS / 2}, &shared_table));
    pthread_t readers[READERS];
    for (int i = 0; i < READERS; i++)
        CHECK(pthread_create(&readers[i], NULL, read_rows, NULL) == 0);
    for (int i = 0; i < STEPS; i++) {
        rk_tensor *keys[] = {keys_from(0, FIXED_KEYS), keys_from(FIXED_KEYS + (int64_t)i * NEW_KEYS, NEW_KEYS)};
        step(shared_table, MAKE(rk_concat, keys, 2, 0));
        release_kept();
    }
    has_finished = true;
    for (int i = 0; i < READERS; i++)
        CHECK(pthread_join(readers[i], NULL) == 0);
    CHECK(rk_tensor_size(MAKE(rk_keyed_keys, keep(shared_table))) == FIXED_KEYS + (STEPS / 2 + 1) * NEW_KEYS);
}

static bool agrees_every_other_time(void *num_calls) {
    MAKE(rk_keyed_keys, shared_table);
    return ++*(int *)num_calls % 2 == 0;
}

static void *take_steps_that_pause(void *first_new_key) {
    for (int i = 0, num_calls = 0; i < STEPS / 2; i++) {
        const int64_t first = *(int64_t *)first_new_key + (int64_t)i * NEW_KEYS;
        rk_tensor *keys[] = {keys_from(0, FIXED_KEYS), keys_from(first, NEW_KEYS)};
        /* A tape would refuse the other thread's steps. */
        const rk_tensor_spec spec = {RK_FLOAT32, 2, {FIXED_KEYS + NEW_KEYS, WIDTH}};
        rk_tensor *ones = MAKE(rk_full, &spec, MAKE(rk_scalar, 1, RK_FLOAT32));
        rk_tensor *grad = MAKE(rk_rows, MAKE(rk_concat, keys, 2, 0), ones, 2, (int64_t[]){RK_KEYED, WIDTH});
        const rk_update_group group = {.optimizer = RK_SGD,
                                       .params = &shared_table,
                                       .grads = &grad,
                                       .count = 1,
                                       .lr = MAKE(rk_scalar, 1, RK_FLOAT64)};
        CHECK(rk_update_groups_if(&group, 1, agrees_every_other_time, &num_calls) == (i % 2 ? RK_OK : RK_ERROR_STATE));
        release_kept();
    }
    return NULL;
}

static void steps_that_pause_lose_nothing_to_each_other_or_to_readers(void) {
    int64_t first_new_keys[] = {FIXED_KEYS, FIXED_KEYS + (int64_t)STEPS * NEW_KEYS};
    pthread_t reader, writer;
    OK(rk_keyed_new(WIDTH, NULL, &shared_table));
    has_finished = false;
    CHECK(pthread_create(&reader, NULL, read_rows, NULL) == 0);
    CHECK(pthread_create(&writer, NULL, take_steps_that_pause, &first_new_keys[0]) == 0);
    take_steps_that_pause(&first_new_keys[1]);
    CHECK(pthread_join(writer, NULL) == 0);
    has_finished = true;
    CHECK(pthread_join(reader, NULL) == 0);
    CHECK(rk_tensor_size(MAKE(rk_keyed_keys, keep(shared_table))) == FIXED_KEYS + STEPS / 2 * NEW_KEYS);
    rk_tensor *values = MAKE(rk_unique, MAKE(rk_embedding_lookup, shared_table, IDS(0), NULL), NULL);
    CHECK(same(values, FLOATS(-0.5 * STEPS)));
}

int main(void) {
    run(an_unwritten_row_is_a_row_of_normal_and_a_lookup_stores_nothing);
    run(any_key_can_be_put_and_erased);
    run(missing_keys_are_read_skipped_or_refused);
    run(steps_admit_and_evict_keys);
    run(a_key_that_comes_back_has_a_fresh_state);
    run(exported_contents_can_be_imported_or_opened);
    run(the_changes_since_a_mark_bring_a_copy_up_to_date);
    run(null_and_plain_arguments_are_refused);
    run(a_keyed_table_has_no_elements_to_read);
    run(a_lookup_sees_all_or_none_of_a_step_while_the_table_grows_and_evicts);
    run(steps_that_pause_lose_nothing_to_each_other_or_to_readers);
    run(a_graph_breaks_at_each_call_that_it_cannot_repeat);
}
