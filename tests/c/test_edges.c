/* Dot products, aggregation and the functions on segments. */
#include "check.h"

enum { NODES = 50, EDGES = 3000 };

static const rk_dtype floats[] = {RK_FLOAT16, RK_BFLOAT16, RK_FLOAT32, RK_FLOAT64};
static const int64_t widths[] = {1, 7, 16, 45, 130};

static void test_gather_dot_has_the_bits_of_its_parts(void) {
    const rk_reduce_options last_axis = {.axes = &(int64_t){-1}, .num_axes = 1};
    for (int i = 0; i < COUNT(floats) * COUNT(widths); i++) {
        const rk_dtype dtype = floats[i % COUNT(floats)];
        const int64_t width = widths[i / COUNT(floats)];
        rk_tensor *a = random_rows(1, dtype, NODES, width), *b = random_rows(2, dtype, NODES, width);
        rk_tensor *a_ids = random_ids(3, EDGES, NODES), *b_ids = random_ids(4, EDGES, NODES);
        rk_tensor *a_rows = MAKE(rk_gather, a, a_ids, NULL), *b_rows = MAKE(rk_gather, b, b_ids, NULL);
        rk_tensor *products = MAKE(rk_binary, RK_MULTIPLY, a_rows, b_rows);
        rk_tensor *want = MAKE(rk_reduce, RK_REDUCE_SUM, products, &last_axis);
        CHECK(same(MAKE(rk_gather_dot, a, a_ids, b, b_ids, NULL), want));
    }
}

static void test_aggregate_has_the_bits_of_its_parts(void) {
    rk_tensor *source = random_ids(1, EDGES, NODES), *target = random_ids(2, EDGES, NODES);
    rk_edges edges;
    OK(rk_edges_new(source, target, NODES, NODES + 1, &edges));
    for (int i = 0; i < COUNT(floats); i++) {
        rk_tensor *x = random_rows(3, floats[i], NODES, 19), *column = random_rows(4, floats[i], EDGES, 1);
        rk_tensor *weights = MAKE(rk_reshape, column, 1, &(int64_t){EDGES});
        rk_tensor *rows = MAKE(rk_gather, x, source, NULL), *messages = MAKE(rk_binary, RK_MULTIPLY, rows, column);
        for (rk_segment_mode mode = RK_SEGMENT_SUM; mode <= RK_SEGMENT_STD; mode++) {
            rk_tensor *want = MAKE(rk_segment_reduce, messages, target, NODES + 1, &(rk_segment_reduce_options){mode});
            CHECK(same(MAKE(rk_aggregate, x, &edges, &(rk_aggregate_options){weights, mode}), want));
        }
    }
    rk_edges_release(&edges);
    rk_edges_release(&edges);
}

static void test_the_backward_passes(void) {
    const rk_edges edges = {IDS(0, 1, 1), IDS(1, 1, 0), 2, 2};
    const rk_aggregate_options options = {.weights = FLOATS(1, 2, 4)};
    rk_tensor *x = FLOATS(3, 5), *dout = FLOATS(1, 10);
    CHECK(same(MAKE(rk_aggregate, x, &edges, &options), FLOATS(20, 13)));
    CHECK(same(MAKE(rk_aggregate_backward, dout, x, &edges, &options), FLOATS(10, 24)));
    CHECK(same(MAKE(rk_aggregate_weights_backward, dout, x, &edges, &options), FLOATS(30, 50, 5)));
}

static void test_the_functions_on_segments(void) {
    rk_tensor *y = FLOATS(2, 7, 2), *ids = IDS(0, 2, 0);
    CHECK(same(MAKE(rk_segment_softmax, y, ids, 3, NULL), FLOATS(0.5f, 1, 0.5f)));
    CHECK(same(MAKE(rk_segment_argmax, y, ids, 3, NULL), IDS(0, -1, 1)));
    CHECK(same(MAKE(rk_segment_argmin, FLOATS(2, 7, 1), ids, 3, NULL), IDS(2, -1, 1)));
}

static void test_bad_arguments(void) {
    rk_edges edges = {IDS(0, 2), IDS(0, 0), 2, 1};
    FAILS(RK_ERROR_INDEX, "source[1] is 2", rk_aggregate(FLOATS(1, 2), &edges, NULL, &made));
    FAILS(RK_ERROR_INDEX, "source[1] is 2", rk_edges_new(edges.source, edges.target, 2, 1, &edges));
    FAILS(RK_ERROR_VALUE, "NULL", rk_edges_new(NULL, edges.target, 3, 1, &edges));
    FAILS(RK_ERROR_VALUE, "NULL", rk_edges_new(edges.source, edges.target, 3, 1, NULL));
    FAILS(RK_ERROR_VALUE, "NULL", rk_aggregate(FLOATS(1, 2), NULL, NULL, &made));
    FAILS(RK_ERROR_VALUE, "NULL", rk_aggregate_backward(NULL, FLOATS(1, 2), &edges, NULL, &made));
    FAILS(RK_ERROR_VALUE, "NULL", rk_gather_dot_backward(FLOATS(1), 1, NULL, NULL, IDS(0), NULL, &made));
}

int main(void) {
    run(test_gather_dot_has_the_bits_of_its_parts);
    run(test_aggregate_has_the_bits_of_its_parts);
    run(test_the_backward_passes);
    run(test_the_functions_on_segments);
    run(test_bad_arguments);
}
