/* Quantised tables, tables in files, and the table object. */
#include "check.h"

#include <sys/resource.h>
#include <unistd.h>

static void test_a_callers_own_codes_are_read_in_place(void) {
    /* Two rows of three 4-bit codes, each followed by its scale and bias. */
    unsigned char rows[2][10] = {{0x21, 0x0f}, {0x50, 0x03}};
    memcpy(rows[0] + 2, (float[]){0.5F, 1}, 8);
    memcpy(rows[1] + 2, (float[]){2, -4}, 8);
    const rk_quantization format = {4, 3};
    rk_tensor *table = MAKE(rk_tensor_wrap, rows, RK_UINT8, 2, (int64_t[]){2, 10}, NULL), *result;
    CHECK(same(MAKE(rk_dequantize, table, format), tensor_of((float[]){1.5F, 2, 8.5F, -4, 6, 2}, RK_FLOAT32, 2, 3)));
    CHECK(same(
        MAKE(rk_embedding_bag, table, IDS(1, 0, 1), IDS(0, 3), &(rk_embedding_bag_options){.quantization = format}),
        tensor_of((float[]){-6.5F, 14, 12.5F}, RK_FLOAT32, 1, 3)));
    FAILS(RK_ERROR_VALUE, "does not hold rows of 5", rk_dequantize(table, (rk_quantization){4, 5}, &result));
    FAILS(RK_ERROR_VALUE, "8 or 4",
          rk_embedding_lookup(table, IDS(0), &(rk_embedding_lookup_options){.quantization.width = 3}, &result));
    FAILS(RK_ERROR_TYPE, "uint8", rk_dequantize(FLOATS(1), format, &result));
}

static void test_quantised_bags_equal_those_of_the_values(void) {
    for (int64_t width = 1; width < 150; width += 3, release_kept()) {
        const rk_quantization format = {width % 4 < 2 ? 8 : 4, width};
        rk_tensor *table = MAKE(rk_quantize, random_rows(width, RK_FLOAT32, 30, width), format.bits);
        rk_tensor *ids = MAKE(rk_binary, RK_SUBTRACT, IDS(29), random_ids(1, 700, 30)), *offsets = IDS(0, 3, 3, 700);
        CHECK(same(MAKE(rk_embedding_bag, table, ids, offsets, &(rk_embedding_bag_options){.quantization = format}),
                   MAKE(rk_embedding_bag, MAKE(rk_dequantize, table, format), ids, offsets, NULL)));
    }
}

static void test_a_mapped_table_is_read_and_never_changes_its_file(void) {
    enum { ROWS = 5000, WIDTH = 9, OFFSET = 4100 };
    rk_tensor *values = random_rows(1, RK_FLOAT32, ROWS, WIDTH), *ids = random_ids(2, 9000, ROWS), *result;
    FILE *file = tmpfile();
    CHECK(file && fseek(file, OFFSET, SEEK_SET) == 0);
    CHECK(fwrite(rk_tensor_data(values), sizeof(float[WIDTH]), ROWS, file) == ROWS && fflush(file) == 0);
    const rk_tensor_spec spec = {RK_FLOAT32, 2, {ROWS, WIDTH}};
    rk_tensor *first = MAKE(rk_map_file, &spec, fileno(file), OFFSET),
              *second = MAKE(rk_map_file, &spec, fileno(file), OFFSET);
    FAILS(RK_ERROR_VALUE, "do not lie within", rk_map_file(&spec, fileno(file), OFFSET + 1, &result));
    FAILS(RK_ERROR_VALUE, "descriptor", rk_map_file(&spec, -1, 0, &result));
    CHECK(fclose(file) == 0);
    OK(rk_binary_in_place(RK_ADD, first, first));
    CHECK(same(MAKE(rk_gather, second, ids, NULL), MAKE(rk_gather, values, ids, NULL)));
    CHECK(same(MAKE(rk_embedding_bag, second, ids, IDS(0, 9, 9000), NULL),
               MAKE(rk_embedding_bag, values, ids, IDS(0, 9, 9000), NULL)));
    FAILS(RK_ERROR_INDEX, "is 5000", rk_gather(second, IDS(ROWS), NULL, &result));
}

static void test_a_mapped_table_is_refused_once_its_file_has_changed(void) {
    const rk_tensor_spec spec = {.dtype = RK_FLOAT32, .ndim = 2, .shape = {4096, 2}};
    FILE *file = tmpfile();
    CHECK(file && ftruncate(fileno(file), sizeof(float[4096][2])) == 0);
    rk_tensor *old = MAKE(rk_map_file, &spec, fileno(file), 0), *result;
    CHECK(pwrite(fileno(file), (float[]){3, 4}, sizeof(float[2]), 0) == sizeof(float[2]));
    FAILS(RK_ERROR_STATE, "overwritten", rk_gather(old, IDS(0), NULL, &result));

    rk_tensor *fresh = MAKE(rk_map_file, &spec, fileno(file), 0);
    CHECK(same(MAKE(rk_gather, fresh, IDS(0), NULL), tensor_of((float[]){3, 4}, RK_FLOAT32, 1, 2)));
    CHECK(ftruncate(fileno(file), 0) == 0 && fclose(file) == 0);
    static float values[4096][2];
    FAILS(RK_ERROR_STATE, "truncated", rk_gather(fresh, IDS(4095), NULL, &result));
    FAILS(RK_ERROR_STATE, "truncated", rk_tensor_read(fresh, values, sizeof values));
}

static void test_a_file_is_read_if_no_descriptor_can_be_spared(void) {
    FILE *file = tmpfile();
    struct rlimit limit;
    CHECK(file && pwrite(fileno(file), (float[]){3, 4}, sizeof(float[2]), 4) == sizeof(float[2]));
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0 && setrlimit(RLIMIT_NOFILE, &(struct rlimit){1, limit.rlim_max}) == 0);
    const rk_tensor_spec spec = {.dtype = RK_FLOAT32, .ndim = 1, .shape = {2}};
    rk_tensor *copy = MAKE(rk_map_file, &spec, fileno(file), 4);
    CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0 && ftruncate(fileno(file), 0) == 0 && fclose(file) == 0);
    CHECK(same(copy, FLOATS(3, 4)));
}

static rk_table *table_of(rk_tensor *rows, rk_quantization quantization) {
    rk_table *table;
    OK(rk_table_new(rows, &(rk_table_options){.quantization = quantization}, &table));
    return table;
}

/* A copy of a 2-D tensor in a mapped file. */
static rk_tensor *mapped_copy(rk_tensor *rows, int64_t offset) {
    const int64_t *shape = rk_tensor_shape(rows);
    const rk_tensor_spec spec = {.dtype = rk_tensor_dtype(rows), .ndim = 2, .shape = {shape[0], shape[1]}};
    const size_t bytes = (size_t)rk_tensor_size(rows) * rk_dtype_size(spec.dtype);
    FILE *file = tmpfile();
    CHECK(file && pwrite(fileno(file), rk_tensor_data(rows), bytes, offset) == (ssize_t)bytes);
    rk_tensor *mapped = MAKE(rk_map_file, &spec, fileno(file), offset);
    CHECK(fclose(file) == 0);
    return mapped;
}

static rk_tensor *column_major_copy(rk_tensor *rows) {
    return MAKE(rk_transpose, MAKE(rk_astype, MAKE(rk_transpose, rows, 0, NULL), RK_DTYPE_DEFAULT), 0, NULL);
}

static void check_table_reads_as(const rk_table *table, rk_tensor *values, int64_t num_ids, rk_bounds bounds) {
    const int64_t num_rows = rk_tensor_shape(values)[0];
    rk_tensor *ids = random_ids(3, num_ids, bounds < RK_BOUNDS_SKIP ? num_rows : 40 * num_rows);
    rk_tensor *offsets = IDS(0, 3, 3, num_ids);
    const rk_embedding_lookup_options lookup = {.bounds = bounds};
    const rk_embedding_bag_options bag = {.mode = RK_BAG_MEAN, .bounds = bounds};
    CHECK(same(MAKE(rk_table_lookup, table, ids, &lookup), MAKE(rk_embedding_lookup, values, ids, &lookup)));
    CHECK(same(MAKE(rk_table_bag, table, ids, offsets, &bag), MAKE(rk_embedding_bag, values, ids, offsets, &bag)));
}

static void test_every_format_reads_alike_wherever_its_rows_live(void) {
    for (int64_t bits = 0; bits <= 8; bits += 4, release_kept()) {
        const rk_quantization format = {.bits = bits, .width = bits ? 13 : 0};
        rk_tensor *floats = random_rows(1, RK_FLOAT32, 400, 13),
                  *rows = bits ? MAKE(rk_quantize, floats, bits) : floats;
        rk_tensor *values = bits ? MAKE(rk_dequantize, rows, format) : floats;
        rk_tensor *const places[] = {rows, column_major_copy(rows), mapped_copy(rows, 0), mapped_copy(rows, 1)};
        for (int place = 0; place < COUNT(places); place++) {
            rk_table *table = table_of(places[place], format);
            CHECK(rk_table_rows(table) == places[place] && rk_table_dtype(table) == RK_FLOAT32);
            CHECK(rk_table_quantization(table).bits == bits && rk_table_quantization(table).width == format.width);
            CHECK(rk_table_is_mapped(table) == (place >= 2));
            CHECK(bits == 0 || same(MAKE(rk_table_dequantize, table), values));
            /* Of a strided table, a few rows are staged, and many are read from a copy of it all. */
            for (rk_bounds bounds = RK_BOUNDS_RAISE; bounds <= RK_BOUNDS_CLIP; bounds++) {
                check_table_reads_as(table, values, 20, bounds);
                check_table_reads_as(table, values, 900, bounds);
            }
            rk_table_free(table);
        }
    }
}

static void test_a_table_keeps_its_rows_until_it_is_freed(void) {
    rk_table *table = table_of(FLOATS(5, 6, 7), (rk_quantization){0});
    release_kept();
    CHECK(same(MAKE(rk_table_lookup, table, IDS(2, 0), NULL), FLOATS(7, 5)));
    rk_table_free(table);
    rk_table_free(NULL);
}

static rk_status sum_of_a_lookup(void *table, rk_tensor **loss) {
    return rk_reduce(RK_REDUCE_SUM, MAKE(rk_table_lookup, table, IDS(2, 0, 2), NULL), NULL, loss);
}

static void test_a_tape_follows_a_tables_rows(void) {
    rk_tensor *rows = FLOATS(5, 6, 7), *loss, *grad;
    rk_table *table = table_of(rows, (rk_quantization){0});
    OK(rk_value_and_grad(sum_of_a_lookup, table, &rows, 1, &loss, &grad));
    keep(loss);
    CHECK(same(MAKE(rk_rows_to_dense, keep(grad)), FLOATS(1, 0, 2)));
    rk_table_free(table);
}

static void test_a_graph_outlives_its_table_and_replays_on_rows_in_a_file(void) {
    const rk_quantization format = {.bits = 4, .width = 5};
    rk_tensor *rows = MAKE(rk_quantize, random_rows(1, RK_FLOAT32, 9, 5), 4), *ids = IDS(8, 1), *stand_in;
    rk_graph *graph;
    OK(rk_graph_begin(&rows, 1, &stand_in, &graph));
    rk_table *table = table_of(keep(stand_in), format);
    rk_tensor *result = MAKE(rk_table_lookup, table, ids, NULL);
    rk_table_free(table);
    OK(rk_graph_end(graph, &result, 1));
    rows = mapped_copy(MAKE(rk_quantize, random_rows(2, RK_FLOAT32, 9, 5), 4), 0);
    CHECK(same(MAKE(rk_graph_replay, graph, &rows, 1), MAKE(rk_gather, MAKE(rk_dequantize, rows, format), ids, NULL)));
    rk_graph_free(graph);
}

static void test_a_table_refuses_what_does_not_fit(void) {
    rk_tensor *codes = MAKE(rk_quantize, random_rows(1, RK_FLOAT32, 2, 3), 8), *result;
    const rk_quantization format = {.bits = 8, .width = 3};
    rk_table *table;
    FAILS(RK_ERROR_VALUE, "NULL", rk_table_new(NULL, NULL, &table));
    FAILS(RK_ERROR_VALUE, "NULL", rk_table_new(codes, NULL, NULL));
    FAILS(RK_ERROR_VALUE, "0-d", rk_table_new(MAKE(rk_scalar, 1, RK_FLOAT32), NULL, &table));
    FAILS(RK_ERROR_VALUE, "reserved", rk_table_new(codes, &(rk_table_options){.reserved = {1}}, &table));
    FAILS(RK_ERROR_VALUE, "8 or 4", rk_table_new(codes, &(rk_table_options){.quantization = {2, 3}}, &table));
    FAILS(RK_ERROR_VALUE, "rows of 4", rk_table_new(codes, &(rk_table_options){.quantization = {8, 4}}, &table));
    FAILS(RK_ERROR_TYPE, "uint8", rk_table_new(FLOATS(1), &(rk_table_options){.quantization = format}, &table));
    FAILS(RK_ERROR_VALUE, "NULL", rk_table_lookup(NULL, IDS(0), NULL, &result));
    FAILS(RK_ERROR_VALUE, "NULL", rk_table_bag(NULL, IDS(0), IDS(0, 1), NULL, &result));
    FAILS(RK_ERROR_VALUE, "NULL", rk_table_dequantize(NULL, &result));
    table = table_of(codes, format);
    FAILS(RK_ERROR_INDEX, "is 2", rk_table_lookup(table, IDS(2), NULL, &result));
    FAILS(RK_ERROR_VALUE, "own format",
          rk_table_lookup(table, IDS(0), &(rk_embedding_lookup_options){.quantization = format}, &result));
    FAILS(RK_ERROR_VALUE, "own format",
          rk_table_bag(table, IDS(0), IDS(0, 1), &(rk_embedding_bag_options){.quantization = format}, &result));
    rk_table_free(table);
}

int main(void) {
    run(test_a_callers_own_codes_are_read_in_place);
    run(test_quantised_bags_equal_those_of_the_values);
    run(test_a_mapped_table_is_read_and_never_changes_its_file);
    run(test_a_mapped_table_is_refused_once_its_file_has_changed);
    run(test_a_file_is_read_if_no_descriptor_can_be_spared);
    run(test_every_format_reads_alike_wherever_its_rows_live);
    run(test_a_table_keeps_its_rows_until_it_is_freed);
    run(test_a_tape_follows_a_tables_rows);
    run(test_a_graph_outlives_its_table_and_replays_on_rows_in_a_file);
    run(test_a_table_refuses_what_does_not_fit);
}
