/* Every kind of processor gets the bits of the plainest path, on which all is cached and nothing is prefetched. */
#include "check.h"

#include "core/tuning.h"

enum { ROWS = 40, TERMS = 420, RESULTS = 6 };

static void reduce_every_way(rk_tensor *table, rk_tensor *ids, rk_tensor *results[RESULTS]) {
    rk_tensor *offsets = IDS(0, 0, 1, 8, 16, 25, 41, 100, TERMS), *terms = MAKE(rk_gather, table, ids, NULL);
    rk_tensor *weights = MAKE(rk_astype, ids, RK_FLOAT32);
    results[0] = MAKE(rk_embedding_bag, table, ids, offsets, NULL);
    results[1] = MAKE(rk_embedding_bag, table, ids, offsets, &(rk_embedding_bag_options){.mode = RK_BAG_MEAN});
    results[2] = MAKE(rk_embedding_bag, table, ids, offsets, &(rk_embedding_bag_options){.mode = RK_BAG_MAX});
    results[3] = MAKE(rk_embedding_bag, table, ids, offsets, &(rk_embedding_bag_options){.weights = weights});
    results[4] = MAKE(rk_segment_reduce, terms, ids, ROWS, NULL);
    results[5] = MAKE(rk_index_add, table, ids, terms, NULL);
}

static void pretend_to_be(int kind, int64_t own_cache_bytes, int64_t shared_cache_bytes) {
    rki_tune_for(kind);
    CHECK(rk_set_tuning("own_cache_bytes", own_cache_bytes) == RK_OK);
    CHECK(rk_set_tuning("shared_cache_bytes", shared_cache_bytes) == RK_OK);
}

static void compare_kinds(rk_dtype dtype, int64_t width) {
    /* Powers span so many magnitudes that their sums depend on the order, even in float64. */
    rk_tensor *small =
        MAKE(rk_binary, RK_DIVIDE, random_rows(width, RK_FLOAT64, ROWS, width), MAKE(rk_scalar_int, 70, RK_FLOAT64));
    rk_tensor *table = MAKE(rk_astype, MAKE(rk_power, small, 5), dtype), *ids = random_ids(width, TERMS, ROWS);
    rk_tensor *wanted[RESULTS], *results[RESULTS];
    pretend_to_be(0, INT32_MAX, INT32_MAX);
    reduce_every_way(table, ids, wanted);
    for (int kind = 0; kind < RKI_NUM_PROCESSOR_KINDS; kind++) {
        pretend_to_be(kind, 64, 512);
        reduce_every_way(table, ids, results);
        for (int i = 0; i < RESULTS; i++)
            CHECK(same(results[i], wanted[i]));
    }
    release_kept();
}

/* A tile is eight vectors, and so from 16 to 128 columns, by the instruction set and the dtype. */
static void compare_around_tiles(rk_dtype dtype, int64_t tiles) {
    for (int64_t tile = 16; tile <= 128; tile *= 2) {
        compare_kinds(dtype, tiles * tile);
        compare_kinds(dtype, tiles * tile + 1);
    }
}

static void test_sums_of_rows(void) {
    const rk_dtype dtypes[] = {RK_FLOAT16, RK_BFLOAT16, RK_FLOAT32, RK_FLOAT64};
    /* These end in part of a line, in whole lines, and past STAGE_COLUMNS. */
    const int64_t other_widths[] = {223, 416, 2049};
    for (int i = 0; i < COUNT(dtypes); i++) {
        compare_around_tiles(dtypes[i], 1);
        for (int j = 0; j < COUNT(other_widths); j++)
            compare_kinds(dtypes[i], other_widths[j]);
        for (int kind = 0; kind < RKI_NUM_PROCESSOR_KINDS; kind++) {
            rki_tune_for(kind);
            if (rki_tuning.widest_tiled_row < INT32_MAX)
                compare_around_tiles(dtypes[i], rki_tuning.widest_tiled_row);
        }
    }
}

static void test_every_kinds_values_are_within_their_ranges(void) {
    rk_tuning entry;
    for (int kind = 0; kind < RKI_NUM_PROCESSOR_KINDS; kind++) {
        rki_tune_for(kind);
        for (int i = 0; rk_get_tuning(i, &entry); i++)
            CHECK(rk_set_tuning(entry.name, entry.value) == RK_OK);
    }
    CHECK(!rk_get_tuning(-1, &entry));
    CHECK(rk_set_tuning(NULL, 0) == RK_ERROR_VALUE);
}

int main(void) {
    run(test_sums_of_rows);
    run(test_every_kinds_values_are_within_their_ranges);
}
