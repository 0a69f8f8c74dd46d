/* The file reader, on the committed samples and on files written here. */
#include "check.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#define PAIR "\"t\":{\"dtype\":\"I16\",\"shape\":[2,1],\"data_offsets\":[0,4]}"

static char path[] = "/tmp/rowkit-file-XXXXXX";

static void write_bytes(const void *data, size_t bytes, const char *mode) {
    FILE *out = fopen(path, mode);
    CHECK(out && fwrite(data, 1, bytes, out) == bytes && fclose(out) == 0);
}

/* The data starts `excess` bytes after a multiple of 8. */
static void write_file(const char *header, int excess, const void *data, size_t bytes) {
    const size_t spaces = 8 - strlen(header) % 8 + (size_t)excess;
    write_bytes(&(uint64_t){strlen(header) + spaces}, 8, "wb");
    write_bytes(header, strlen(header), "ab");
    write_bytes("                ", spaces, "ab");
    write_bytes(data, bytes, "ab");
}

static rk_file *opened(const char *name) {
    rk_file *file = NULL;
    OK(rk_file_open(name, &file));
    return file;
}

/* Copies a sample to `path`, with one bit of an entry changed. */
static void copy_damaged(const char *sample, const char *name) {
    char data[4096];
    FILE *in = fopen(sample, "rb");
    CHECK(in != NULL);
    const size_t bytes = fread(data, 1, sizeof data, in);
    CHECK(fclose(in) == 0);
    rk_file *file = opened(sample);
    data[rk_file_find(file, name)->offset] ^= 1;
    rk_file_close(file);
    write_bytes(data, bytes, "wb");
}

static void a_file_is_listed_in_its_own_order(void) {
    write_file("{\"z\\u0000\\ud83d\\ude00\":{\"dtype\":\"F8_E4M3\",\"shape\":[],\"data_offsets\":[4,5]}," PAIR
               ",\"__metadata__\":{\"b\":\"old\",\"a\":\"\\n\",\"b\":\"new\"}}",
               0, "\1\0\2\0\3", 5);
    rk_file *file = opened(path);
    rk_file_info info;
    rk_file_describe(file, &info);
    CHECK(info.num_entries == 2 && info.num_metadata == 2 && !info.has_checksums);
    const rk_file_entry *odd = rk_file_entry_at(file, 0), *pair = rk_file_entry_at(file, 1);
    CHECK(odd->name.bytes == 6 && memcmp(odd->name.data, "z\0\xf0\x9f\x98\x80", 7) == 0);
    CHECK(strcmp(odd->code.data, "F8_E4M3") == 0 && odd->dtype == RK_DTYPE_DEFAULT && odd->ndim == 0);
    CHECK(pair->dtype == RK_INT16 && pair->ndim == 2 && pair->shape[0] == 2 && pair->shape[1] == 1);
    CHECK(pair->offset == info.data_offset && pair->bytes == 4 && !pair->keyed && !pair->quantization.bits);
    CHECK(rk_file_find(file, "t") == pair && !rk_file_find(file, "z") && !rk_file_find(file, "__metadata__"));
    CHECK(!rk_file_entry_at(file, 2) && !rk_file_entry_at(file, -1));
    rk_text key, value;
    CHECK(rk_file_metadata_at(file, 0, &key, &value) && strcmp(key.data, "b") == 0 && strcmp(value.data, "new") == 0);
    CHECK(rk_file_metadata_at(file, 1, &key, &value) && strcmp(value.data, "\n") == 0);
    CHECK(!rk_file_metadata_at(file, 2, &key, &value) && !rk_file_metadata_at(file, -1, &key, &value));
    FAILS(RK_ERROR_STATE, "no checksums", rk_file_verify(file, NULL));
    rk_file_close(file);
}

static void a_plain_table_is_mapped_if_it_is_aligned_and_outlives_its_file(void) {
    for (int excess = 0; excess < 2; excess++) {
        write_file("{" PAIR "}", excess, (int16_t[]){5, 6}, 4);
        rk_file *file = opened(path);
        rk_table *table;
        OK(rk_file_table(file, "t", &table));
        CHECK(same(MAKE(rk_file_tensor, file, "t"), tensor_of((int16_t[]){5, 6}, RK_INT16, 2, 1)));
        rk_file_close(file);
        CHECK(rk_table_is_mapped(table) == (excess == 0));
        CHECK(same(MAKE(rk_table_lookup, table, IDS(1, 0), NULL), tensor_of((int16_t[]){6, 5}, RK_INT16, 2, 1)));
        rk_table_free(table);
        release_kept();
    }
}

static void a_quantised_table_knows_its_format(void) {
    const struct {
        unsigned char codes[4];
        float scale, bias;
    } row = {{0x21, 0x0F}, 2, 100};
    write_file(
        "{\"q\":{\"dtype\":\"U8\",\"shape\":[1,12],\"data_offsets\":[0,12]},\"__metadata__\":{\"rowkit.quantized\":"
        "\"{\\\"tables\\\":{\\\"q\\\":{\\\"bits\\\":4,\\\"width\\\":7}},\\\"version\\\":1}\"}}",
        0, &row, sizeof row);
    rk_file *file = opened(path);
    rk_table *table;
    OK(rk_file_table(file, "q", &table));
    CHECK(rk_table_is_mapped(table) && rk_table_quantization(table).bits == 4);
    CHECK(same(MAKE(rk_table_bag, table, IDS(0, 0), IDS(0, 2), NULL),
               tensor_of((float[]){204, 208, 260, 200, 200, 200, 200}, RK_FLOAT32, 1, 7)));
    CHECK(!rk_file_metadata_at(file, 0, &(rk_text){0}, &(rk_text){0}));
    rk_table_free(table);
    rk_file_close(file);
}

static void *serve_users(void *file) {
    rk_table *table;
    OK(rk_file_verify(file, NULL));
    OK(rk_file_table(file, "users", &table));
    CHECK(rk_table_is_mapped(table));
    CHECK(same(MAKE(rk_table_lookup, table, IDS(3, INT64_MIN), NULL),
               tensor_of((float[]){3, 4, 1, 2}, RK_FLOAT32, 2, 2)));
    FAILS(RK_ERROR_VALUE, "read-only", rk_keyed_erase(rk_table_rows(table), IDS(3)));
    rk_table_free(table);
    release_kept();
    return NULL;
}

static void threads_serve_a_keyed_table_from_one_file(void) {
    rk_file *file = opened(SAMPLES "keyed-v1.safetensors");
    const rk_keyed_options *options = rk_file_find(file, "users")->keyed;
    CHECK(options->std == 0.5 && options->seed == 7 && options->min_count == 2 && options->dtype == RK_FLOAT32);
    CHECK(options->has_max_rows && options->max_rows == 100 && !options->has_max_age);
    pthread_t other;
    CHECK(pthread_create(&other, NULL, serve_users, file) == 0);
    serve_users(file);
    CHECK(pthread_join(other, NULL) == 0);
    rk_file_close(file);
}

static void damaged_keys_are_refused_and_damaged_rows_fail_verifying(void) {
    rk_table *table = NULL;
    copy_damaged(SAMPLES "keyed-v1.safetensors", "users/keys");
    rk_file *file = opened(path);
    FAILS(RK_ERROR_VALUE, "checksum of tensor 'users/keys'", rk_file_table(file, "users", &table));
    rk_file_close(file);
    copy_damaged(SAMPLES "keyed-v1.safetensors", "users");
    file = opened(path);
    OK(rk_file_verify(file, "users/keys"));
    FAILS(RK_ERROR_VALUE, "tensor 'users' (bytes 0 to 16)", rk_file_verify(file, "users"));
    FAILS(RK_ERROR_VALUE, "tensor 'users' (bytes 0 to 16)", rk_file_verify(file, NULL));
    rk_file_close(file);
    CHECK(!table);
}

static void a_file_that_is_overwritten_while_it_is_open_is_noticed(void) {
    write_file("{" PAIR "}", 0, "abcd", 4);
    rk_file *file = opened(path);
    rk_table *table = NULL;
    write_bytes("e", 1, "ab");
    FAILS(RK_ERROR_STATE, "overwritten", rk_file_table(file, "t", &table));
    FAILS(RK_ERROR_STATE, "overwritten", rk_file_tensor(file, "t", &made));
    CHECK(!table);
    rk_file_close(file);
}

static void a_descriptor_stays_the_callers(void) {
    const int descriptor = open(SAMPLES "plain.safetensors", O_RDONLY);
    rk_file *file;
    OK(rk_file_open_descriptor(descriptor, &file));
    rk_file_close(file);
    CHECK(close(descriptor) == 0);
    FAILS(RK_ERROR_FILE, "cannot open", rk_file_open_descriptor(descriptor, &file));
}

static void failures_name_their_cause(void) {
    rk_file *file = NULL;
    rk_table *table = NULL;
    char long_path[1000] = SAMPLES;
    memset(long_path + strlen(long_path), '/', 600);
    FAILS(RK_ERROR_VALUE, "//: not a regular file", rk_file_open(long_path, &file));
    FAILS(RK_ERROR_FILE, "absent: cannot open the file", rk_file_open(SAMPLES "absent", &file));
    FAILS(RK_ERROR_VALUE, "NULL", rk_file_open(NULL, &file));
    write_file("{" PAIR "}", 0, "abc", 3);
    FAILS(RK_ERROR_VALUE, "truncated", rk_file_open(path, &file));
    CHECK(!file && strncmp(rk_last_error(), path, strlen(path)) == 0);
    rk_file_close(NULL);

    write_file("{\"new\":{\"dtype\":\"Q3\",\"shape\":[9],\"data_offsets\":[0,1]},"
               "\"one\":{\"dtype\":\"U8\",\"shape\":[],\"data_offsets\":[1,2]},"
               "\"deep\":{\"dtype\":\"U8\",\"shape\":[1,1,1,1,1,1,1,1,1],\"data_offsets\":[2,3]}}",
               0, "abc", 3);
    file = opened(path);
    FAILS(RK_ERROR_KEY, "no tensor is called 'u\\x0a'", rk_file_table(file, "u\n", &table));
    FAILS(RK_ERROR_TYPE, "'new': it has the dtype Q3", rk_file_table(file, "new", &table));
    FAILS(RK_ERROR_VALUE, "0-d", rk_file_table(file, "one", &table));
    FAILS(RK_ERROR_VALUE, "9 axes", rk_file_tensor(file, "deep", &made));
    FAILS(RK_ERROR_VALUE, "NULL", rk_file_table(file, NULL, &table));
    FAILS(RK_ERROR_VALUE, "NULL", rk_file_table(file, "one", NULL));
    CHECK(!table);
    rk_file_close(file);
}

int main(void) {
    CHECK(close(mkstemp(path)) == 0);
    const rk_status status = rk_device_name(RK_CPU, &(const char *){0});
    if (status == RK_OK) {
        run(a_file_is_listed_in_its_own_order);
        run(a_plain_table_is_mapped_if_it_is_aligned_and_outlives_its_file);
        run(a_quantised_table_knows_its_format);
        run(threads_serve_a_keyed_table_from_one_file);
        run(damaged_keys_are_refused_and_damaged_rows_fail_verifying);
        run(a_file_that_is_overwritten_while_it_is_open_is_noticed);
        run(a_descriptor_stays_the_callers);
        run(failures_name_their_cause);
    }
    CHECK(unlink(path) == 0);
    OK(status);
}
