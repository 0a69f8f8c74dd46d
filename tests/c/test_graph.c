/* Recording and replaying. */
#include "check.h"

#include <pthread.h>

enum { ROWS = 500, WIDTH = 21, BAG = 4 };

typedef struct model {
    rk_tensor *table, *squares, *lr, *ids;
    rk_bag_mode mode;
} model;

static model new_model(rk_bag_mode mode) {
    rk_tensor *table = random_rows(1, RK_FLOAT32, ROWS, WIDTH);
    return (model){table, MAKE(rk_full_like, table, NULL, RK_FLOAT32), MAKE(rk_scalar, 0.5, RK_FLOAT64), NULL, mode};
}

static rk_tensor *batch(int64_t length) {
    return MAKE(rk_reshape, random_ids(length, length * BAG, ROWS + 9), 2, (int64_t[]){length, BAG});
}

static rk_status loss_of(void *context, rk_tensor **loss) {
    const model *m = context;
    rk_tensor *bags = MAKE(rk_embedding_bag, m->table, m->ids, NULL,
                           &(rk_embedding_bag_options){.mode = m->mode, .bounds = RK_BOUNDS_SKIP});
    rk_tensor *rows =
        MAKE(rk_embedding_lookup, m->table, m->ids, &(rk_embedding_lookup_options){.bounds = RK_BOUNDS_SKIP});
    rk_tensor *scores =
        MAKE(rk_binary, RK_MULTIPLY, MAKE(rk_log_softmax, bags, -1), MAKE(rk_reduce, RK_REDUCE_MEAN, rows, NULL));
    return rk_reduce(RK_REDUCE_SUM, scores, NULL, loss);
}

static rk_tensor *train(model *m, rk_tensor *ids) {
    rk_tensor *loss, *grad;
    m->ids = ids;
    OK(rk_value_and_grad(loss_of, m, &m->table, 1, &loss, &grad));
    OK(rk_update(RK_ADAGRAD, &m->table, &grad, 1, m->lr, &(rk_update_options){.states = {&m->squares}}));
    keep(grad);
    return keep(loss);
}

static void test_a_training_step_replays_with_the_same_bits(void) {
    for (rk_bag_mode mode = RK_BAG_SUM; mode <= RK_BAG_MAX; mode++) {
        model eager = new_model(mode), compiled = new_model(mode);
        rk_tensor *ids = batch(1), *stand_in;
        rk_graph *graph;
        OK(rk_graph_begin(&ids, 1, &stand_in, &graph));
        rk_tensor *loss = train(&compiled, keep(stand_in));
        OK(rk_graph_end(graph, &loss, 1));
        CHECK(same(loss, train(&eager, ids)));
        for (int64_t length = 3000; length > 0; length /= 9) {
            ids = batch(length);
            CHECK(same(MAKE(rk_graph_replay, graph, &ids, 1), train(&eager, ids)));
        }
        CHECK(same(compiled.table, eager.table));
        rk_graph_free(graph);
    }
}

/* A sanitizer has a malloc of its own. */
#if defined(__GLIBC__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
static _Atomic int64_t mallocs;

// NOLINTNEXTLINE(bugprone-reserved-identifier): glibc's name for its own malloc.
void *__libc_malloc(size_t bytes);

__attribute__((visibility("default"))) void *malloc(size_t bytes) {
    mallocs++;
    return __libc_malloc(bytes);
}

static void test_a_steady_step_allocates_nothing(void) {
    model m = new_model(RK_BAG_MEAN);
    rk_tensor *ids = batch(3000), *stand_in;
    rk_graph *graph;
    rk_memory_stats warm, stats;
    OK(rk_graph_begin(&ids, 1, &stand_in, &graph));
    rk_tensor *loss = train(&m, keep(stand_in));
    OK(rk_graph_end(graph, &loss, 1));
    CHECK(mallocs > 0);
    /* With more, how many scratch blocks are live at once depends on the threads' timing. */
    const int threads = rk_get_num_threads();
    OK(rk_set_num_threads(1));
    for (int step = 0; step < 10; step++) {
        OK(rk_graph_replay(graph, &ids, 1, &loss));
        rk_tensor_release(loss);
        rk_get_memory_stats(step == 0 ? &warm : &stats);
        mallocs = step == 0 ? 0 : mallocs;
    }
    CHECK(mallocs == 0 && stats.system_allocations == warm.system_allocations);
    OK(rk_set_num_threads(threads));
    rk_graph_free(graph);
}
#define COUNTS_MALLOCS
#endif

typedef struct replaying {
    rk_graph *graph;
    rk_tensor *x;
} replaying;

static rk_status replay_loss(void *context, rk_tensor **loss) {
    replaying *r = context;
    return rk_graph_replay(r->graph, &r->x, 1, loss);
}

static void test_a_tape_sees_through_a_fused_graph(void) {
    replaying r = {.x = FLOATS(1, 2)};
    rk_tensor *stand_in, *grad;
    OK(rk_graph_begin(&r.x, 1, &stand_in, &r.graph));
    rk_tensor *loss = MAKE(rk_reduce, RK_REDUCE_SUM, MAKE(rk_unary, RK_SQUARE, keep(stand_in)), NULL);
    OK(rk_graph_end(r.graph, &loss, 1));
    char text[512];
    rk_graph_explain(r.graph, text, sizeof text);
    CHECK(strstr(text, "fused"));
    OK(rk_value_and_grad(replay_loss, &r, &r.x, 1, &loss, &grad));
    keep(loss);
    CHECK(same(keep(grad), FLOATS(2, 4)));
    rk_graph_free(r.graph);
}

/* Records x * 2, after `look` has looked at x. */
static rk_graph *record_doubling(void (*look)(rk_tensor *)) {
    rk_tensor *x = FLOATS(1, 2), *stand_in;
    rk_graph *graph, *second;
    OK(rk_graph_begin(&x, 1, &stand_in, &graph));
    FAILS(RK_ERROR_STATE, "another graph", rk_graph_begin(NULL, 0, NULL, &second));
    look(keep(stand_in));
    rk_tensor *doubled = MAKE(rk_binary, RK_ADD, stand_in, stand_in);
    OK(rk_graph_end(graph, &doubled, 1));
    return graph;
}

static void read_rank(rk_tensor *x) {
    CHECK(rk_tensor_ndim(x) == 1);
}

static void read_size(rk_tensor *x) {
    CHECK(rk_tensor_size(x) == 2);
}

static void read_value(rk_tensor *x) {
    CHECK(*(float *)rk_tensor_data(x) == 1);
}

static void test_what_was_read_limits_a_graph(void) {
    rk_graph *free_size = record_doubling(read_rank), *fixed_size = record_doubling(read_size),
             *stuck = record_doubling(read_value);
    rk_tensor *two = FLOATS(3, 4), *three = FLOATS(1, 2, 3), *integers = IDS(1, 2), *result;
    CHECK(same(MAKE(rk_graph_replay, free_size, &three, 1), FLOATS(2, 4, 6)));
    CHECK(rk_graph_accepts(fixed_size, &two, 1) && !rk_graph_accepts(fixed_size, &three, 1));
    FAILS(RK_ERROR_VALUE, "not like those", rk_graph_replay(free_size, &integers, 1, &result));
    FAILS(RK_ERROR_STATE, "value was read", rk_graph_replay(stuck, &two, 1, &result));
    CHECK(rk_graph_obstacle(stuck) && !rk_graph_obstacle(fixed_size));
    char whole[512], cut[10];
    const size_t length = rk_graph_explain(free_size, whole, sizeof whole);
    CHECK(length == strlen(whole) && strstr(whole, "add(in0, in0)"));
    CHECK(rk_graph_explain(free_size, cut, sizeof cut) == length && strlen(cut) == sizeof cut - 1);
    rk_graph_free(free_size);
    rk_graph_free(fixed_size);
    rk_graph_free(stuck);
}

static void *replay_many(void *graph) {
    for (int64_t length = 1; length < 300000; length *= 3) {
        rk_tensor *x = MAKE(rk_reshape, random_rows(length, RK_FLOAT32, length, 1), 1, &length);
        CHECK(same(MAKE(rk_graph_replay, graph, &x, 1), MAKE(rk_binary, RK_MULTIPLY, x, FLOATS(2))));
    }
    release_kept();
    return NULL;
}

static void test_threads_share_a_graph(void) {
    rk_graph *graph = record_doubling(read_rank);
    pthread_t threads[3];
    for (int i = 0; i < COUNT(threads); i++)
        CHECK(pthread_create(&threads[i], NULL, replay_many, graph) == 0);
    for (int i = 0; i < COUNT(threads); i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
    rk_graph_free(graph);
}

int main(void) {
    run(test_a_training_step_replays_with_the_same_bits);
#ifdef COUNTS_MALLOCS
    run(test_a_steady_step_allocates_nothing);
#endif
    run(test_a_tape_sees_through_a_fused_graph);
    run(test_what_was_read_limits_a_graph);
    run(test_threads_share_a_graph);
}
