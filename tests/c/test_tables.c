/* Quantised tables, and tables in files. */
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

int main(void) {
    run(test_a_callers_own_codes_are_read_in_place);
    run(test_quantised_bags_equal_those_of_the_values);
    run(test_a_mapped_table_is_read_and_never_changes_its_file);
    run(test_a_mapped_table_is_refused_once_its_file_has_changed);
    run(test_a_file_is_read_if_no_descriptor_can_be_spared);
}
