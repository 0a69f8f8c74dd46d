/* Every kind of processor gets the bits of the plainest path, on which all is cached and nothing is prefetched. */
#include "check.h"

#include "core/processors.h"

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

static void compare_kinds(rk_dtype dtype, int64_t width) {
    /* Powers span so many magnitudes that their sums depend on the order, even in float64. */
    rk_tensor *small =
        MAKE(rk_binary, RK_DIVIDE, random_rows(width, RK_FLOAT64, ROWS, width), MAKE(rk_scalar_int, 70, RK_FLOAT64));
    rk_tensor *table = MAKE(rk_astype, MAKE(rk_power, small, 5), dtype), *ids = random_ids(width, TERMS, ROWS);
    rk_tensor *wanted[RESULTS], *results[RESULTS];
    rki_caches = (struct rki_cache_facts){INT32_MAX, INT32_MAX};
    reduce_every_way(table, ids, wanted);
    for (int kind = 0; kind < 3; kind++) {
        rki_caches = (struct rki_cache_facts){64, 512, kind > 0, kind > 1};
        reduce_every_way(table, ids, results);
        for (int i = 0; i < RESULTS; i++)
            CHECK(same(results[i], wanted[i]));
    }
    release_kept();
}

/* The widths lie around one tile and MOST_UNBATCHED_TILES of each instruction set, and past STAGE_COLUMNS. */
static void test_sums_of_rows(void) {
    const rk_dtype dtypes[] = {RK_FLOAT16, RK_BFLOAT16, RK_FLOAT32, RK_FLOAT64};
    const int64_t widths[] = {16, 33, 48, 49, 65, 96, 97, 129, 192, 193, 223, 384, 385, 416, 2049};
    for (int i = 0; i < COUNT(dtypes); i++)
        for (int j = 0; j < COUNT(widths); j++)
            compare_kinds(dtypes[i], widths[j]);
}

int main(void) {
    run(test_sums_of_rows);
}
