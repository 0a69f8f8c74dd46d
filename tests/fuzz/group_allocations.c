/* Fails each allocation in turn during one step of several groups, which must then have changed nothing. */
#include "rowkit/embed.h"
#include "script.h"

#include <inttypes.h>
#include <stdio.h>

#define NUM_GROUPS 3
#define NUM_KEYS 300

static int64_t all_keys[NUM_KEYS];
static float ones[NUM_KEYS];

/* Each key comes twice, out of order, so that the step needs temporary memory to sum them. */
static rk_tensor *make_gradient(int64_t num_rows) {
    rk_tensor *keys, *values, *gradient;
    REQUIRE(rk_tensor_wrap(all_keys, RK_INT64, 1, (int64_t[]){NUM_KEYS}, NULL, &keys) == RK_OK);
    REQUIRE(rk_tensor_wrap(ones, RK_FLOAT32, 2, (int64_t[]){NUM_KEYS, 1}, NULL, &values) == RK_OK);
    REQUIRE(rk_rows(keys, values, 2, (int64_t[]){num_rows, 1}, &gradient) == RK_OK);
    rk_tensor_release(values);
    rk_tensor_release(keys);
    return gradient;
}

static void require_keyed_rows(rk_tensor *table, int64_t count, float value) {
    rk_tensor *keys, *rows;
    REQUIRE(rk_keyed_keys(table, &keys) == RK_OK && keys->size == count);
    REQUIRE(rk_embedding_lookup(table, keys, NULL, &rows) == RK_OK);
    for (int64_t i = 0; i < count; i++)
        REQUIRE(((const float *)rk_tensor_data(rows))[i] == value);
    rk_tensor_release(rows);
    rk_tensor_release(keys);
}

typedef enum way { AT_ONCE, NESTED, REPLAYED, NUM_WAYS } way;

static rk_status inner_status;
static bool has_inner_written;

static bool update_the_others(void *groups) {
    inner_status = rk_update_groups(groups, NUM_GROUPS - 1);
    return has_inner_written = inner_status == RK_OK;
}

static rk_status update_nested(rk_update_group *groups) {
    inner_status = RK_OK;
    has_inner_written = false;
    const rk_status status = rk_update_groups_if(groups, 1, update_the_others, groups + 1);
    REQUIRE(has_inner_written == (status == RK_OK) && (inner_status == RK_OK || status == RK_ERROR_STATE));
    return inner_status != RK_OK ? inner_status : status;
}

/* Records a step, and then empties the keyed tables again. */
static rk_graph *record_step(const rk_update_group *groups) {
    rk_graph *graph;
    rk_tensor *keys;
    REQUIRE(rk_graph_begin(NULL, 0, NULL, &graph) == RK_OK && rk_update_groups(groups, NUM_GROUPS) == RK_OK);
    REQUIRE(rk_graph_end(graph, NULL, 0) == RK_OK && rk_keyed_keys(*groups[0].params, &keys) == RK_OK);
    REQUIRE(rk_keyed_erase(*groups[0].params, keys) == RK_OK && rk_keyed_erase(*groups[2].params, keys) == RK_OK);
    rk_tensor_release(keys);
    rk_empty_cache();
    return graph;
}

/* A keyed table, a plain one and another keyed one, with the rates 1, 2 and 3. Tells whether the step failed. */
static bool take_step(way how, int64_t failing_place) {
    float plain[NUM_KEYS / 2] = {0};
    rk_tensor *params[NUM_GROUPS], *grads[NUM_GROUPS], *rates[NUM_GROUPS];
    rk_update_group groups[NUM_GROUPS];
    REQUIRE(rk_keyed_new(1, NULL, &params[0]) == RK_OK && rk_keyed_new(1, NULL, &params[2]) == RK_OK);
    REQUIRE(rk_tensor_wrap(plain, RK_FLOAT32, 2, (int64_t[]){NUM_KEYS / 2, 1}, NULL, &params[1]) == RK_OK);
    for (int at = 0; at < NUM_GROUPS; at++) {
        grads[at] = make_gradient(at == 1 ? NUM_KEYS / 2 : RK_KEYED);
        REQUIRE(rk_scalar(at + 1, RK_FLOAT64, &rates[at]) == RK_OK);
        groups[at] = (rk_update_group){RK_SGD, &params[at], &grads[at], 1, rates[at], NULL};
    }

    rk_graph *graph = how == REPLAYED ? record_step(groups) : NULL;
    for (int i = 0; i < NUM_KEYS / 2; i++)
        plain[i] = 0;

    the_shortage = (shortage){.countdown = failing_place, .applies = true};
    const rk_status status = how == REPLAYED ? rk_graph_replay(graph, NULL, 0, NULL)
                             : how == NESTED ? update_nested(groups)
                                             : rk_update_groups(groups, NUM_GROUPS);
    the_shortage.applies = false;
    rk_graph_free(graph);

    const bool is_taken = status == RK_OK;
    REQUIRE(is_taken || (status == RK_ERROR_MEMORY && the_shortage.has_struck));
    require_keyed_rows(params[0], is_taken ? NUM_KEYS / 2 : 0, -2);
    require_keyed_rows(params[2], is_taken ? NUM_KEYS / 2 : 0, -6);
    for (int i = 0; i < NUM_KEYS / 2; i++)
        REQUIRE(plain[i] == (is_taken ? -4 : 0));
    for (int at = 0; at < NUM_GROUPS; at++) {
        rk_tensor_release(params[at]);
        rk_tensor_release(grads[at]);
        rk_tensor_release(rates[at]);
    }
    return !is_taken;
}

int main(void) {
    for (int i = 0; i < NUM_KEYS; i++) {
        all_keys[i] = 7 * i % (NUM_KEYS / 2);
        ones[i] = 1;
    }
    use_machine((machine){0, 1, 3, 4096});
    for (way how = AT_ONCE; how < NUM_WAYS; how++) {
        REQUIRE(!take_step(how, -1));
        const int64_t live = count_live_memory();
        int64_t num_tries = 0, num_failed = 0;
        do {
            num_failed += take_step(how, num_tries++);
            REQUIRE(count_live_memory() == live);
        } while (the_shortage.has_struck);
        REQUIRE(num_failed > NUM_GROUPS);
        printf("%" PRId64 " steps failed\n", num_failed);
    }
}
