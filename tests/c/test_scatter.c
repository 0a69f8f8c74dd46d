/* The gathers by element and tuple, the scatters, segments and unique. */
#include "check.h"

#include <math.h>

static rk_tensor *shaped(rk_tensor *x, int64_t rows, int64_t columns) {
    return MAKE(rk_reshape, x, 2, (int64_t[]){rows, columns});
}

static void test_elements_and_tuples(void) {
    rk_tensor *x = shaped(FLOATS(1, 2, 3, 4, 5, 6), 2, 3), *columns = shaped(IDS(2, 0), 2, 1);
    rk_tensor *pairs = shaped(IDS(1, 2, 0, -2), 2, 2);
    CHECK(same(MAKE(rk_gather_elements, x, columns, &(rk_gather_elements_options){1}), shaped(FLOATS(3, 4), 2, 1)));
    CHECK(same(MAKE(rk_gather_nd, x, pairs, &(rk_gather_nd_options){.bounds = RK_BOUNDS_SIGNED}), FLOATS(6, 2)));
    CHECK(same(MAKE(rk_gather_nd, x, columns, &(rk_gather_nd_options){.batch_dims = 1}), FLOATS(3, 4)));
    FAILS(RK_ERROR_INDEX, "ids[1, 1] is -2, outside [0, 3) for axis 1", rk_gather_nd(x, pairs, NULL, &made));
    OK(rk_scatter_nd(x, pairs, FLOATS(9, 8), &(rk_scatter_options){.bounds = RK_BOUNDS_SKIP, .out = x}, NULL));
    OK(rk_scatter_elements(x, columns, FLOATS(0), &(rk_scatter_options){1, .broadcast = true, .out = x}, NULL));
    CHECK(same(x, shaped(FLOATS(1, 2, 0, 0, 5, 9), 2, 3)));
    FAILS(RK_ERROR_VALUE, "no axis", rk_scatter_nd(x, pairs, FLOATS(9, 8), &(rk_scatter_options){1}, &made));
}

static void test_every_way_to_reduce(void) {
    rk_tensor *ids = IDS(2, 0, 2), *y = FLOATS(8, 1, 2);
    rk_tensor *scattered[] = {FLOATS(1, 4, 2), FLOATS(5, 4, 14), FLOATS(4, 4, 64), FLOATS(1, 4, 2), FLOATS(4, 4, 8)};
    for (rk_scatter_mode mode = RK_SCATTER_SET; mode <= RK_SCATTER_MAX; mode++)
        CHECK(same(MAKE(rk_scatter, FLOATS(4, 4, 4), ids, y, &(rk_scatter_options){0, mode}), scattered[mode]));
    rk_tensor *segments[] = {FLOATS(1, 0, 10), FLOATS(1, 0, 5), FLOATS(1, 0, 2), FLOATS(1, 0, 8)};
    for (rk_segment_mode mode = RK_SEGMENT_SUM; mode <= RK_SEGMENT_MAX; mode++)
        CHECK(same(MAKE(rk_segment_reduce, y, ids, 3, &(rk_segment_reduce_options){mode}), segments[mode]));
    FAILS(RK_ERROR_VALUE, "reduce", rk_scatter(y, ids, y, &(rk_scatter_options){0, RK_SCATTER_MAX + 1}, &made));
    FAILS(RK_ERROR_VALUE, "num_segments", rk_segment_reduce(y, ids, -1, NULL, &made));
}

/* The gradient of a segment's maximum names the term that gave it. */
static void test_the_winners_of_many_segments(void) {
    static const rk_dtype dtypes[] = {RK_INT8, RK_FLOAT16, RK_FLOAT32, RK_FLOAT64};
    for (int i = 0; i < COUNT(dtypes); i++) {
        rk_tensor *y = random_rows(i, dtypes[i], 3000, 37), *ids = random_ids(i, 3000, 50);
        rk_tape *tape;
        OK(rk_tape_begin(&y, 1, &tape));
        rk_tensor *largest = MAKE(rk_segment_reduce, y, ids, 50, &(rk_segment_reduce_options){RK_SEGMENT_MAX});
        OK(rk_tape_end(tape, &largest, 1));
        rk_tensor *ones = MAKE(rk_full_like, largest, MAKE(rk_scalar, 1, dtypes[i]), RK_DTYPE_DEFAULT);
        rk_tensor *winners = MAKE(rk_binary, RK_MULTIPLY, MAKE(rk_tape_backward, tape, &ones), y);
        rk_tape_free(tape);
        CHECK(same(MAKE(rk_segment_reduce, winners, ids, 50, NULL), largest));
    }
}

static void test_unique(void) {
    rk_tensor *inverse, *counts;
    rk_unique_options options = {false, &inverse, &counts};
    CHECK(same(MAKE(rk_unique, FLOATS(NAN, 3, -0.0f, NAN, 0, -1), &options), FLOATS(-1, -0.0f, 3, NAN)));
    CHECK(same(keep(inverse), IDS(3, 2, 1, 3, 1, 0)) && same(keep(counts), IDS(1, 2, 1, 2)));
    options.keep_order = true;
    CHECK(same(MAKE(rk_unique, IDS(INT64_MAX, 5, INT64_MIN, 5), &options), IDS(INT64_MAX, 5, INT64_MIN)));
    CHECK(same(keep(inverse), IDS(0, 1, 2, 1)) && same(keep(counts), IDS(1, 2, 1)));
    for (int64_t limit = 10; limit < INT64_C(1) << 50; limit <<= 10) {
        rk_tensor *ids = random_ids(limit, 140000, limit), *values = MAKE(rk_unique, ids, &options);
        CHECK(same(MAKE(rk_gather, values, keep(inverse), NULL), ids));
        CHECK(same(MAKE(rk_reduce, RK_REDUCE_SUM, keep(counts), NULL), MAKE(rk_scalar_int, 140000, RK_INT64)));
    }
}

int main(void) {
    run(test_elements_and_tuples);
    run(test_every_way_to_reduce);
    run(test_the_winners_of_many_segments);
    run(test_unique);
}
