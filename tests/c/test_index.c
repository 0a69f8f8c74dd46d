/* The ops that take ids, against plain loops, at sizes on both sides of the kernels' thresholds. */
#include "check.h"

#define RUN 256

typedef struct sizes {
    int64_t rows, width, count;
    bool is_even; /* no row is named often enough to need a second run */
} sizes;

static const sizes all_sizes[] = {{1, 1, 1},
                                  {5, 3, 0},
                                  {7, 0, 9},
                                  {9, 1, 3000},
                                  {50, 7, 200},
                                  {50, 16, 900},
                                  {300, 33, 5000},
                                  {9000, 64, 700},
                                  {3, 129, 2000},
                                  {40000, 5, 70000},
                                  {20, 1030, 300},
                                  {4000, 100, 40000},
                                  {70000, 1, 50000},
                                  {5000, 64, 60000},
                                  {3000, 16, 2500, true},
                                  {3000, 32, 2500, true},
                                  {3000, 64, 300, true},
                                  {3000, 128, 2500, true},
                                  {9000, 19, 9000, true},
                                  {900, 300, 700, true},
                                  {300000, 32, 200000, true},
                                  {700, 2100, 1600}};

static const rk_dtype dtypes[] = {RK_BOOL,    RK_INT8,     RK_UINT16,  RK_INT64,
                                  RK_FLOAT16, RK_BFLOAT16, RK_FLOAT32, RK_FLOAT64};

static void for_all_sizes(void (*test)(sizes, rk_dtype)) {
    for (int i = 0; i < COUNT(all_sizes); i++) {
        for (int j = 0; j < COUNT(dtypes); j++) {
            const bool is_large = all_sizes[i].width * all_sizes[i].count > 1000000;
            if (!is_large || dtypes[j] == RK_FLOAT32)
                test(all_sizes[i], dtypes[j]);
            release_kept();
        }
    }
}

static rk_tensor *ids_for(sizes s, int64_t limit) {
    const rk_tensor_spec spec = {RK_FLOAT64, 1, {s.count}};
    if (!s.is_even)
        return random_ids(3, s.count, limit);
    return MAKE(rk_astype, MAKE(rk_uniform, &spec, 0, (double)limit, MAKE(rk_scalar_int, 3, RK_INT64)), RK_INT64);
}

static void gather_copies_rows(sizes s, rk_dtype dtype) {
    rk_tensor *table = random_rows(1, dtype, s.rows, s.width), *ids = ids_for(s, s.rows + 2);
    rk_tensor *want = MAKE(rk_zeros, &(rk_tensor_spec){dtype, 2, {s.count, s.width}});
    const int64_t *id = rk_tensor_data(ids), bytes = s.width * (int64_t)rk_dtype_size(dtype);
    for (int64_t i = 0; i < s.count; i++)
        if (id[i] < s.rows)
            memcpy((char *)rk_tensor_data(want) + i * bytes, (char *)rk_tensor_data(table) + id[i] * bytes,
                   (size_t)bytes);
    CHECK(same(MAKE(rk_gather, table, ids, &(rk_gather_options){.bounds = RK_BOUNDS_SKIP}), want));
    rk_tensor *columns = MAKE(rk_gather, MAKE(rk_transpose, table, 0, NULL), ids,
                              &(rk_gather_options){.axis = 1, .bounds = RK_BOUNDS_SKIP});
    CHECK(same(MAKE(rk_transpose, columns, 0, NULL), want));
}

/* index_add in the order that the header states, with float32 sums. */
static rk_tensor *plain_add(rk_tensor *x, const int64_t *ids, rk_tensor *y, sizes s) {
    rk_tensor *result = MAKE(rk_astype, x, RK_FLOAT32);
    float *sums = rk_tensor_data(result);
    const float *terms = rk_tensor_data(MAKE(rk_astype, y, RK_FLOAT32));
    double *totals = rk_tensor_data(MAKE(rk_zeros, &(rk_tensor_spec){RK_FLOAT64, 2, {s.rows, s.width}}));
    int64_t *counts = rk_tensor_data(MAKE(rk_zeros, &(rk_tensor_spec){RK_INT64, 1, {s.rows}}));
    for (int64_t i = 0; i < s.count; i++) {
        const bool starts_a_later_run = counts[ids[i]] > 0 && counts[ids[i]] % RUN == 0;
        counts[ids[i]]++;
        for (int64_t column = 0, at = ids[i] * s.width; column < s.width; column++, at++) {
            if (starts_a_later_run) {
                totals[at] += sums[at];
                sums[at] = 0;
            }
            sums[at] += terms[i * s.width + column];
        }
    }
    for (int64_t at = 0; at < s.rows * s.width; at++)
        if (counts[at / s.width] > RUN)
            sums[at] = (float)(totals[at] + sums[at]);
    return MAKE(rk_astype, result, rk_tensor_dtype(x));
}

/* The int64 sums here are small enough to be exact in float32. */
static bool sums_in_float32(rk_dtype dtype) {
    return dtype == RK_INT64 || (dtype >= RK_FLOAT16 && dtype <= RK_FLOAT32);
}

static void index_add_follows_the_order_of_sums(sizes s, rk_dtype dtype) {
    rk_tensor *x = random_rows(1, dtype, s.rows, s.width), *y = random_rows(2, dtype, s.count, s.width);
    rk_tensor *ids = ids_for(s, s.rows), *got = MAKE(rk_index_add, x, ids, y, NULL);
    if (sums_in_float32(dtype))
        CHECK(same(got, plain_add(x, rk_tensor_data(ids), y, s)));
    CHECK(same(MAKE(rk_index_add, x, MAKE(rk_astype, ids, RK_INT32), y, NULL), got));
    rk_tensor *columns = MAKE(rk_astype, MAKE(rk_transpose, x, 0, NULL), dtype);
    OK(rk_index_add(columns, ids, MAKE(rk_transpose, y, 0, NULL), &(rk_index_add_options){.axis = 1, .out = columns},
                    NULL));
    CHECK(same(MAKE(rk_transpose, columns, 0, NULL), got));
}

static void coalescing_keeps_the_dense_tensor(sizes s, rk_dtype dtype) {
    rk_tensor *values = random_rows(2, dtype, s.count, s.width);
    rk_tensor *rows = MAKE(rk_rows, ids_for(s, s.rows), values, 2, (int64_t[]){s.rows, s.width});
    rk_tensor *merged = MAKE(rk_rows_coalesce, rows);
    const int64_t *indices = rk_tensor_data(rk_rows_indices(merged));
    for (int64_t i = 1; i < rk_tensor_size(rk_rows_indices(merged)); i++)
        CHECK(indices[i - 1] < indices[i]);
    CHECK(same(MAKE(rk_rows_to_dense, merged), MAKE(rk_rows_to_dense, rows)));
}

static void a_bag_is_an_add_of_gathered_rows(sizes s, rk_dtype dtype) {
    enum { BAGS = 6 };
    const int64_t offsets[BAGS + 1] = {0, 0, s.count / 100, s.count / 7, s.count / 7, s.count / 2, s.count};
    rk_tensor *table = random_rows(1, dtype, s.rows, s.width), *ids = ids_for(s, s.rows);
    rk_tensor *labels = MAKE(rk_empty, &(rk_tensor_spec){RK_INT64, 1, {s.count}});
    for (int bag = 0; bag < BAGS; bag++)
        for (int64_t i = offsets[bag]; i < offsets[bag + 1]; i++)
            ((int64_t *)rk_tensor_data(labels))[i] = bag;
    rk_tensor *zeros = MAKE(rk_zeros, &(rk_tensor_spec){dtype, 2, {BAGS, s.width}});
    rk_tensor *want = MAKE(rk_index_add, zeros, labels, MAKE(rk_gather, table, ids, NULL), NULL);
    CHECK(same(MAKE(rk_embedding_bag, table, ids, tensor_of(offsets, RK_INT64, BAGS + 1, -1), NULL), want));
}

static void one_hot_marks_each_id(sizes s, rk_dtype dtype) {
    rk_tensor *ids = ids_for(s, s.width + 1);
    rk_tensor *want = MAKE(rk_zeros, &(rk_tensor_spec){RK_UINT8, 2, {s.count, s.width}});
    const int64_t *id = rk_tensor_data(ids);
    for (int64_t i = 0; i < s.count; i++)
        if (id[i] < s.width)
            ((uint8_t *)rk_tensor_data(want))[i * s.width + id[i]] = 1;
    want = MAKE(rk_astype, want, dtype);
    rk_one_hot_options options = {.dtype = dtype, .bounds = RK_BOUNDS_SKIP};
    CHECK(same(MAKE(rk_one_hot, ids, s.width, &options), want));
    options.has_axis = true;
    CHECK(same(MAKE(rk_one_hot, ids, s.width, &options), MAKE(rk_transpose, want, 0, NULL)));
}

static void test_all_sizes(void) {
    for_all_sizes(gather_copies_rows);
    for_all_sizes(index_add_follows_the_order_of_sums);
    for_all_sizes(coalescing_keeps_the_dense_tensor);
    for_all_sizes(a_bag_is_an_add_of_gathered_rows);
    for_all_sizes(one_hot_marks_each_id);
}

static void test_bag_modes(void) {
    rk_tensor *table = FLOATS(1, 2, 4, 8), *ids = IDS(0, 9, 3, 1, 2, 3, 0), *offsets = IDS(0, 3, 3, 7);
    rk_embedding_bag_options options = {.has_padding_id = true, .padding_id = 9, .mode = RK_BAG_MEAN};
    CHECK(same(MAKE(rk_embedding_bag, table, ids, offsets, &options), FLOATS(4.5F, 0, 3.75F)));
    options.mode = RK_BAG_MAX;
    CHECK(same(MAKE(rk_embedding_bag, table, ids, offsets, &options), FLOATS(8, 0, 8)));
    options.mode = RK_BAG_SQRTN;
    options.weights = FLOATS(3, 100, 4, 1, 1, 1, 1);
    CHECK(same(MAKE(rk_embedding_bag, table, ids, offsets, &options), FLOATS(7, 0, 7.5F)));
}

static void test_a_bags_backward_pass_needs_no_tape(void) {
    rk_tensor *table = FLOATS(1, 2, 4, 8), *ids = IDS(0, 9, 3, 1, 2, 2), *offsets = IDS(0, 3, 3, 6);
    rk_tensor *dout = FLOATS(6, 100, 3), *result = NULL;
    rk_embedding_bag_options options = {.has_padding_id = true, .padding_id = 9, .mode = RK_BAG_MAX};
    rk_tensor *argmax = MAKE(rk_embedding_bag_argmax, table, ids, offsets, &options);
    CHECK(same(MAKE(rk_astype, argmax, RK_INT64), IDS(2, -1, 4)));
    rk_tensor *rows = MAKE(rk_embedding_bag_backward, dout, 4, ids, offsets, argmax, &options);
    CHECK(same(MAKE(rk_rows_to_dense, rows), FLOATS(0, 0, 3, 6)));
    rk_tensor *strays = MAKE(rk_astype, IDS(3, INT32_MAX, INT32_MIN), RK_INT32);
    rows = MAKE(rk_embedding_bag_backward, dout, 4, ids, offsets, strays, &options);
    CHECK(same(MAKE(rk_rows_to_dense, rows), FLOATS(0, 0, 0, 0)));

    FAILS(RK_ERROR_VALUE, "needs an argmax", rk_embedding_bag_backward(dout, 4, ids, offsets, NULL, &options, &result));
    FAILS(RK_ERROR_TYPE, "int32", rk_embedding_bag_backward(dout, 4, ids, offsets, dout, &options, &result));
    FAILS(RK_ERROR_VALUE, "dout has shape",
          rk_embedding_bag_backward(table, 4, ids, offsets, argmax, &options, &result));
    FAILS(RK_ERROR_INDEX, "ids[2] is 3", rk_embedding_bag_backward(dout, 3, ids, offsets, argmax, &options, &result));
    FAILS(RK_ERROR_VALUE, "negative", rk_embedding_bag_backward(dout, -1, ids, offsets, argmax, &options, &result));
    FAILS(RK_ERROR_VALUE, "NULL", rk_embedding_bag_backward(NULL, 4, ids, offsets, argmax, &options, &result));
    FAILS(RK_ERROR_VALUE, "NULL", rk_embedding_bag_backward(dout, 4, NULL, offsets, argmax, &options, &result));

    options.mode = RK_BAG_MEAN;
    rows = MAKE(rk_embedding_bag_backward, dout, 4, ids, offsets, NULL, &options);
    CHECK(same(MAKE(rk_rows_to_dense, rows), FLOATS(3, 1, 2, 3)));
    FAILS(RK_ERROR_VALUE, "weights", rk_embedding_bag_weights_backward(dout, table, ids, offsets, &options, &result));
    options.mode = RK_BAG_SUM;
    options.weights = FLOATS(1, 1, 1, 1, 1, 1);
    CHECK(same(MAKE(rk_embedding_bag_weights_backward, dout, table, ids, offsets, &options),
               FLOATS(6, 0, 48, 6, 12, 12)));
    FAILS(RK_ERROR_VALUE, "NULL", rk_embedding_bag_weights_backward(dout, NULL, ids, offsets, &options, &result));
    CHECK(!result);
}

static void test_gathers_and_scatters_need_no_tape(void) {
    rk_tensor *x = FLOATS(5, 5, 5), *ids = IDS(2, 0, 2), *y = FLOATS(9, 1, 7), *dout = FLOATS(1, 2, 4), *result = NULL;
    const rk_scatter_options max = {.reduce = RK_SCATTER_MAX};
    const rk_segment_reduce_options mean = {.reduce = RK_SEGMENT_MEAN};
    CHECK(same(MAKE(rk_gather_backward, dout, x, ids, NULL), FLOATS(2, 0, 5)));
    CHECK(same(MAKE(rk_scatter_backward, dout, x, ids, y, false, &max), FLOATS(1, 2, 0)));
    CHECK(same(MAKE(rk_scatter_backward, dout, x, ids, y, true, &max), FLOATS(4, 0, 0)));
    CHECK(same(MAKE(rk_segment_reduce_backward, dout, y, ids, 3, &mean), FLOATS(2, 1, 2)));
    FAILS(RK_ERROR_VALUE, "NULL", rk_gather_backward(NULL, x, ids, NULL, &result));
    FAILS(RK_ERROR_VALUE, "NULL", rk_scatter_backward(dout, x, ids, NULL, true, NULL, &result));
    FAILS(RK_ERROR_VALUE, "takes no out", rk_gather_backward(dout, x, ids, &(rk_gather_options){.out = x}, &result));
    CHECK(!result);
}

static void test_bounds(void) {
    rk_tensor *x = FLOATS(1, 2, 3), *ids = IDS(-1, 1, INT64_MIN, INT64_MAX);
    CHECK(same(MAKE(rk_gather, x, ids, &(rk_gather_options){.bounds = RK_BOUNDS_CLIP}), FLOATS(1, 2, 1, 3)));
    CHECK(same(MAKE(rk_gather, x, IDS(-1, -3), &(rk_gather_options){.bounds = RK_BOUNDS_SIGNED}), FLOATS(3, 1)));
    const rk_embedding_lookup_options shard = {.offset = INT64_MAX - 1, .bounds = RK_BOUNDS_SKIP};
    CHECK(same(MAKE(rk_embedding_lookup, x, ids, &shard), FLOATS(0, 0, 0, 2)));
}

static void test_a_failed_op_writes_nothing(void) {
    rk_tensor *x = FLOATS(1, 2, 3), *bad = IDS(0, 1, 3), *result = NULL;
    FAILS(RK_ERROR_INDEX, "gather: ids[2] is 3, outside [0, 3) for axis 0",
          rk_gather(FLOATS(7, 8, 9), bad, &(rk_gather_options){.out = x}, &result));
    FAILS(RK_ERROR_INDEX, "ids[2] is 3", rk_index_add(x, bad, x, &(rk_index_add_options){.out = x}, &result));
    FAILS(RK_ERROR_VALUE, "offsets[2]",
          rk_embedding_bag(x, IDS(0, 1), IDS(0, 2, 1, 2), &(rk_embedding_bag_options){.out = x}, &result));
    FAILS(RK_ERROR_TYPE, "integers", rk_gather(x, x, NULL, &result));
    FAILS(RK_ERROR_VALUE, "axis", rk_gather(x, bad, &(rk_gather_options){.axis = 1}, &result));
    FAILS(RK_ERROR_VALUE, "NULL", rk_gather(x, NULL, NULL, &result));
    FAILS(RK_ERROR_VALUE, "NULL", rk_gather(x, bad, NULL, NULL));
    FAILS(RK_ERROR_VALUE, "reserved", rk_gather(x, bad, &(rk_gather_options){.reserved = {1}}, &result));
    CHECK(!result && same(x, FLOATS(1, 2, 3)));
}

int main(void) {
    run(test_all_sizes);
    run(test_bag_modes);
    run(test_a_bags_backward_pass_needs_no_tape);
    run(test_gathers_and_scatters_need_no_tape);
    run(test_bounds);
    run(test_a_failed_op_writes_nothing);
}
