/* Prints a digest of each op's results, for every dtype and several widths. Two machines must print the same. */
#include "check.h"

#include <fenv.h>
#include <inttypes.h>

enum { ROWS = 40, NUM_IDS = 1200, BAG = 6 };

static const rk_dtype floats[] = {RK_FLOAT16, RK_BFLOAT16, RK_FLOAT32, RK_FLOAT64};
static const rk_dtype dtypes[] = {RK_BOOL,   RK_INT8,   RK_INT16,   RK_INT32,    RK_INT64,   RK_UINT8,  RK_UINT16,
                                  RK_UINT32, RK_UINT64, RK_FLOAT16, RK_BFLOAT16, RK_FLOAT32, RK_FLOAT64};

/* NaNs differ in their payloads and signs, so each is replaced by a number. */
static void print(const char *name, int variant, rk_tensor *x) {
    rk_tensor *is_nan = MAKE(rk_binary, RK_NOT_EQUAL, x, x);
    x = MAKE(rk_where, is_nan, MAKE(rk_scalar, 77, rk_tensor_dtype(x)), x);
    const unsigned char *bytes = rk_tensor_data(x);
    uint64_t digest = 0;
    for (size_t i = 0; i < (size_t)rk_tensor_size(x) * rk_dtype_size(rk_tensor_dtype(x)); i++)
        digest = (digest ^ digest >> 32 ^ bytes[i]) * 0x9e3779b97f4a7c15u + 1;
    printf("%s %d %s %016" PRIx64 "\n", name, variant, rk_dtype_name(rk_tensor_dtype(x)), digest);
}

static void print_indexing(rk_dtype dtype, int64_t width) {
    rk_tensor *table = random_rows(1, dtype, ROWS, width), *y = random_rows(2, dtype, NUM_IDS, width);
    rk_tensor *ids = random_ids(3, NUM_IDS, ROWS), *inverse;
    print("gather", 0, MAKE(rk_gather, table, ids, NULL));
    print("one_hot", 0, MAKE(rk_one_hot, ids, width, &(rk_one_hot_options){.dtype = dtype, .bounds = RK_BOUNDS_SKIP}));
    print("unique", 0, MAKE(rk_unique, y, &(rk_unique_options){.inverse = &inverse}));
    print("unique", 1, keep(inverse));
    for (int mode = RK_SCATTER_SET; mode <= RK_SCATTER_MAX; mode++)
        print("scatter", mode, MAKE(rk_scatter, table, ids, y, &(rk_scatter_options){.reduce = mode}));
    for (int op = RK_REDUCE_SUM; op <= RK_REDUCE_MIN; op++)
        for (int64_t axis = 0; axis < 2; axis++)
            print("reduce", op, MAKE(rk_reduce, op, y, &(rk_reduce_options){.axes = &axis, .num_axes = 1}));
}

/* The sums have two runs, and each factor is read both by rows and by columns. */
static void print_ranking(rk_dtype dtype, int64_t width) {
    rk_tensor *a = random_rows(9, dtype, 13, 300), *b = random_rows(10, dtype, width, 300), *indices;
    rk_tensor *scores = MAKE(rk_matmul, a, MAKE(rk_transpose, b, 0, NULL));
    print("matmul", 0, scores);
    print("matmul", 1, MAKE(rk_matmul, MAKE(rk_transpose, scores, 0, NULL), a));
    print("top_k", 0, MAKE(rk_top_k, b, 5, -1, &indices));
    print("top_k", 1, keep(indices));
}

static void print_training(rk_dtype dtype, int64_t width) {
    rk_tensor *ids = MAKE(rk_reshape, random_ids(4, NUM_IDS, ROWS), 2, (int64_t[]){-1, BAG});
    rk_tensor *weights = random_rows(5, dtype, NUM_IDS / BAG, BAG), *lr = MAKE(rk_scalar, 0.01, RK_FLOAT64);
    for (int optimizer = RK_SGD; optimizer <= RK_PROXIMAL_ADAGRAD + 1; optimizer++) {
        const bool is_rowwise = optimizer > RK_PROXIMAL_ADAGRAD, has_two = optimizer == RK_ADAM || optimizer == RK_FTRL;
        const rk_bag_mode mode = (rk_bag_mode)(optimizer % (RK_BAG_MAX + 1));
        const rk_tensor_spec spec = {dtype == RK_FLOAT64 ? dtype : RK_FLOAT32, is_rowwise ? 1 : 2, {ROWS, width}};
        rk_tensor *table = random_rows(6, dtype, ROWS, width), *grad;
        rk_tensor *first = MAKE(rk_full, &spec, lr), *second = MAKE(rk_full, &spec, lr);
        rk_tape *tape;
        OK(rk_tape_begin(&table, 1, &tape));
        rk_tensor *bags = MAKE(rk_embedding_bag, table, ids, NULL,
                               &(rk_embedding_bag_options){mode == RK_BAG_MAX ? NULL : weights, mode});
        OK(rk_tape_end(tape, &bags, 1));
        OK(rk_tape_backward(tape, &bags, &grad));
        rk_tape_free(tape);
        keep(grad);
        const rk_update_options options = {{&first, has_two ? &second : NULL},
                                           MAKE(rk_zeros, &(rk_tensor_spec){RK_INT64}),
                                           MAKE(rk_scalar_int, 7, RK_INT64),
                                           .rowwise = is_rowwise};
        OK(rk_update(is_rowwise ? RK_ADAGRAD : (rk_optimizer)optimizer, &table, &grad, 1, lr, &options));
        const rk_embedding_bag_options quantized = {.mode = mode, .quantization = {optimizer % 2 ? 4 : 8, width}};
        rk_tensor *codes = MAKE(rk_quantize, random_rows(7, dtype, ROWS, width), quantized.quantization.bits);
        print("quantized", (int)mode, MAKE(rk_embedding_bag, codes, ids, NULL, &quantized));
        print("bag", (int)mode, bags);
        print("update", optimizer, table);
    }
}

/* Every float16 and bfloat16, subnormals and infinities among them, and numbers in between. */
static void print_arithmetic(rk_dtype source) {
    static uint16_t patterns[1 << 16];
    for (int i = 0; i < COUNT(patterns); i++)
        patterns[i] = (uint16_t)i;
    rk_tensor *x = MAKE(rk_astype, tensor_of(patterns, source, COUNT(patterns), -1), RK_FLOAT32);
    rk_tensor *y =
        MAKE(rk_normal, &(rk_tensor_spec){RK_FLOAT32, 1, {COUNT(patterns)}}, 1, 0.5, MAKE(rk_scalar_int, 8, RK_INT64));
    for (int op = RK_NEGATIVE; op <= RK_COS; op++)
        print("unary", op, MAKE(rk_unary, op, x));
    for (int op = RK_ADD; op <= RK_GREATER_EQUAL; op++)
        print("binary", op, MAKE(rk_binary, op, x, y));
    for (int i = 0; i < COUNT(dtypes); i++)
        print("astype", 0, MAKE(rk_astype, MAKE(rk_binary, RK_MULTIPLY, x, y), dtypes[i]));
}

int main(void) {
    static const int64_t widths[] = {1, 7, 64, 133};
    for (int w = 0; w < COUNT(widths); w++) {
        for (int i = 0; i < COUNT(dtypes); i++, release_kept())
            print_indexing(dtypes[i], widths[w]);
        for (int i = 0; i < COUNT(dtypes); i++, release_kept())
            print_ranking(dtypes[i], widths[w]);
        for (int i = 0; i < COUNT(floats); i++, release_kept())
            print_training(floats[i], widths[w]);
    }
    print_arithmetic(RK_FLOAT16);
    /* The kernels must set their own rounding, on each processor in its own way. */
    CHECK(fesetround(FE_UPWARD) == 0);
    print_arithmetic(RK_BFLOAT16);
    release_kept();
}
