/* Fails each allocation in turn during a replay that computes a gradient by columns, which must then write nothing. */
#include "script.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define NUM_ROWS 6
#define NUM_IDS 20
#define WIDTH 40

static float elements[NUM_ROWS][WIDTH], initial[NUM_ROWS][WIDTH], expected[NUM_ROWS][WIDTH];
static int64_t numbers[NUM_IDS];
static rk_tensor *table, *keyed, *ids;

/* The sum of the maxima of 16-bit rows and keyed rows, with some ids skipped and some keys missing. */
static rk_status find_loss(void *context, rk_tensor **loss) {
    (void)context;
    const rk_embedding_lookup_options narrowing = {.bounds = RK_BOUNDS_SKIP, .dtype = RK_BFLOAT16};
    const rk_segment_reduce_options by_maximum = {.reduce = RK_SEGMENT_MAX};
    rk_tensor *made[4];
    REQUIRE(rk_embedding_lookup(table, ids, &narrowing, &made[0]) == RK_OK);
    REQUIRE(rk_embedding_lookup(keyed, ids, &(rk_embedding_lookup_options){.missing = RK_MISSING_SKIP}, &made[1]) ==
            RK_OK);
    REQUIRE(rk_binary(RK_ADD, made[0], made[1], &made[2]) == RK_OK);
    REQUIRE(rk_segment_reduce(made[2], ids, NUM_ROWS + 1, &by_maximum, &made[3]) == RK_OK);
    REQUIRE(rk_reduce(RK_REDUCE_SUM, made[3], NULL, loss) == RK_OK);
    for (int i = 0; i < RKI_COUNT(made); i++)
        rk_tensor_release(made[i]);
    return RK_OK;
}

static rk_graph *record_step(void) {
    rk_graph *graph;
    rk_tensor *half, *loss, *grad, *clipped, *norm;
    REQUIRE(rk_scalar(0.5, RK_FLOAT64, &half) == RK_OK && rk_graph_begin(NULL, 0, NULL, &graph) == RK_OK);
    REQUIRE(rk_value_and_grad(find_loss, NULL, &table, 1, &loss, &grad) == RK_OK);
    REQUIRE(rk_clip_by_global_norm(&grad, 1, half, &clipped, &norm) == RK_OK);
    REQUIRE(rk_update_groups(&(rk_update_group){RK_SGD, &table, &clipped, 1, half, NULL}, 1) == RK_OK);
    REQUIRE(rk_graph_end(graph, NULL, 0) == RK_OK);
    rk_tensor *made[] = {half, loss, grad, clipped, norm};
    for (int i = 0; i < RKI_COUNT(made); i++)
        rk_tensor_release(made[i]);
    return graph;
}

static void make_operands(void) {
    for (int i = 0; i < NUM_IDS; i++)
        numbers[i] = 5 * i % (NUM_ROWS + 1);
    for (int i = 0; i < NUM_ROWS * WIDTH; i++)
        elements[i / WIDTH][i % WIDTH] = initial[i / WIDTH][i % WIDTH] = (float)(i % 11);
    rk_tensor *keys;
    REQUIRE(rk_tensor_wrap(numbers, RK_INT64, 1, (int64_t[]){NUM_IDS}, NULL, &ids) == RK_OK);
    REQUIRE(rk_tensor_wrap(numbers, RK_INT64, 1, (int64_t[]){NUM_ROWS}, NULL, &keys) == RK_OK);
    REQUIRE(rk_tensor_wrap(elements, RK_FLOAT32, 2, (int64_t[]){NUM_ROWS, WIDTH}, NULL, &table) == RK_OK);
    REQUIRE(rk_keyed_new(WIDTH, NULL, &keyed) == RK_OK && rk_keyed_put(keyed, keys, table) == RK_OK);
    rk_tensor_release(keys);
}

int main(void) {
    use_machine((machine){0, 1, 3, 4096});
    REQUIRE(rk_set_tuning("message_block_elements", 1) == RK_OK);
    make_operands();
    rk_graph *graph = record_step();
    memcpy(expected, elements, sizeof elements);
    REQUIRE(rk_graph_replay(graph, NULL, 0, NULL) == RK_OK);
    const int64_t live = count_live_memory();
    int64_t num_tries = 0, num_failed = 0;
    do {
        memcpy(elements, initial, sizeof elements);
        the_shortage = (shortage){.countdown = num_tries++, .applies = true};
        const rk_status status = rk_graph_replay(graph, NULL, 0, NULL);
        the_shortage.applies = false;
        num_failed += status != RK_OK;
        REQUIRE(status == RK_OK || (status == RK_ERROR_MEMORY && the_shortage.has_struck));
        for (int i = 0; i < NUM_ROWS * WIDTH; i++)
            REQUIRE(elements[i / WIDTH][i % WIDTH] == (status == RK_OK ? expected : initial)[i / WIDTH][i % WIDTH]);
        REQUIRE(count_live_memory() == live);
    } while (the_shortage.has_struck);
    REQUIRE(num_failed > 0);
    printf("%" PRId64 " replays failed\n", num_failed);
    rk_graph_free(graph);
    rk_tensor_release(ids);
    rk_tensor_release(keyed);
    rk_tensor_release(table);
}
