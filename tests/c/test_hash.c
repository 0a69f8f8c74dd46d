/* rowkit/hash.h. The known keys come from the reference implementation of XXH64. */
#include "check.h"

#define KEY(text) rk_hash_bytes(text, sizeof(text) - 1, 0)

static rk_tensor *bytes_of(const char *text) {
    return tensor_of(text, RK_UINT8, (int64_t)strlen(text), -1);
}

static void test_known_keys(void) {
    CHECK((uint64_t)rk_hash_bytes(NULL, 0, 0) == 0xEF46DB3751D8E999);
    CHECK((uint64_t)KEY("a") == 0xD24EC4F1A98C6E5B);
    CHECK((uint64_t)rk_hash_bytes("The quick brown fox jumps over the lazy dog, 47", 47, UINT64_MAX) ==
          0x2819C68B77902C48);
}

static void test_integers_are_hashed_as_their_text(void) {
    CHECK(same(MAKE(rk_hash_integers, IDS(0, -7, INT64_MIN), NULL),
               IDS(KEY("0"), KEY("-7"), KEY("-9223372036854775808"))));
    rk_tensor *largest = tensor_of((uint64_t[]){UINT64_MAX}, RK_UINT64, 1, -1);
    CHECK(same(MAKE(rk_hash_integers, largest, &(rk_hash_options){.seed = 5}),
               IDS(rk_hash_bytes("18446744073709551615", 20, 5))));
    FAILS(RK_ERROR_TYPE, "values[0] has the type float32", rk_hash_integers(FLOATS(1), NULL, &made));
    FAILS(RK_ERROR_VALUE, "NULL", rk_hash_integers(NULL, NULL, &made));
    FAILS(RK_ERROR_VALUE, "reserved", rk_hash_integers(largest, &(rk_hash_options){.reserved = {1}}, &made));
}

static void test_strings_between_offsets(void) {
    rk_tensor *bytes = bytes_of("-abc-");
    for (rk_dtype dtype = RK_INT8; dtype <= RK_UINT64; dtype++)
        CHECK(same(MAKE(rk_hash_strings, bytes, MAKE(rk_astype, IDS(1, 2, 2, 4), dtype), NULL),
                   IDS(KEY("a"), KEY(""), KEY("bc"))));
    CHECK(rk_tensor_size(MAKE(rk_hash_strings, bytes, IDS(5), NULL)) == 0);
}

static void test_bad_offsets(void) {
    rk_tensor *bytes = bytes_of("abc");
    FAILS(RK_ERROR_VALUE, "offsets[0] is -1", rk_hash_strings(bytes, IDS(-1, 1), NULL, &made));
    FAILS(RK_ERROR_VALUE, "offsets[0] is 4", rk_hash_strings(bytes, IDS(4), NULL, &made));
    FAILS(RK_ERROR_VALUE, "offsets[2] is 1", rk_hash_strings(bytes, IDS(0, 2, 1, 3), NULL, &made));
    FAILS(RK_ERROR_VALUE, "offsets[1] is 4", rk_hash_strings(bytes, IDS(0, 4), NULL, &made));
    FAILS(RK_ERROR_VALUE, "offsets[1]", rk_hash_strings(bytes, IDS(1, INT64_MIN, INT64_MAX), NULL, &made));
    FAILS(RK_ERROR_VALUE, "not empty", rk_hash_strings(bytes, tensor_of(NULL, RK_INT32, 0, -1), NULL, &made));
    FAILS(RK_ERROR_TYPE, "offsets must be integers", rk_hash_strings(bytes, FLOATS(0), NULL, &made));
    FAILS(RK_ERROR_TYPE, "bytes must be uint8", rk_hash_strings(IDS(1), IDS(0), NULL, &made));

    static int64_t many[100000];
    many[40000] = many[90000] = -1;
    FAILS(RK_ERROR_VALUE, "offsets[40000]",
          rk_hash_strings(bytes, tensor_of(many, RK_INT64, COUNT(many), -1), NULL, &made));
}

static void test_string_views(void) {
    rk_tensor *buffers[] = {bytes_of(""), bytes_of("-thirteen long")};
    int32_t views[2][4] = {{12}, {13, 0, 1, 1}};
    memcpy(&views[0][1], "twelve bytes", sizeof views[0] - sizeof(int32_t));
    CHECK(same(MAKE(rk_hash_string_views, tensor_of(views, RK_INT32, 2, 4), buffers, 2, NULL),
               IDS(KEY("twelve bytes"), KEY("thirteen long"))));
    CHECK(same(MAKE(rk_hash_string_views, tensor_of(views, RK_INT32, 1, 4), NULL, 0, NULL), IDS(KEY("twelve bytes"))));

    const int32_t bad[][4] = {{-1},          {13, 0, 2},     {13, 0, -1},
                              {13, 0, 1, 2}, {13, 0, 1, -1}, {INT32_MAX, 0, 1, INT32_MAX}};
    for (int i = 0; i < COUNT(bad); i++) {
        memcpy(views[1], bad[i], sizeof bad[i]);
        FAILS(RK_ERROR_VALUE, "views[1]",
              rk_hash_string_views(tensor_of(views, RK_INT32, 2, 4), buffers, 2, NULL, &made));
    }
    FAILS(RK_ERROR_VALUE, "(n, 4)", rk_hash_string_views(tensor_of(views, RK_INT32, 4, 2), NULL, 0, NULL, &made));
    FAILS(RK_ERROR_VALUE, "NULL", rk_hash_string_views(tensor_of(views, RK_INT32, 1, 4), NULL, 1, NULL, &made));
}

static void test_padded_strings(void) {
    CHECK(
        same(MAKE(rk_hash_padded_strings, tensor_of("a\0\0\0\0b", RK_UINT8, 2, 3), NULL), IDS(KEY("a"), KEY("\0\0b"))));
    uint32_t codes[] = {0xE9, 0, 0x65E5, 0x1F600};
    CHECK(same(MAKE(rk_hash_padded_strings, tensor_of(codes, RK_UINT32, 2, 2), NULL),
               IDS(KEY("\xC3\xA9"), KEY("\xE6\x97\xA5\xF0\x9F\x98\x80"))));
    codes[3] = 0x110000;
    FAILS(RK_ERROR_VALUE, "values[1]", rk_hash_padded_strings(tensor_of(codes, RK_UINT32, 2, 2), NULL, &made));
    FAILS(RK_ERROR_TYPE, "uint8 or uint32", rk_hash_padded_strings(IDS(1), NULL, &made));
}

/* Row 0 is zeros, each of the next has one bit set, and the last is zeros again. */
static void test_rows(void) {
    const int64_t lengths[] = {1, 31, 32, 50, 512, 1070};
    for (int i = 0; i < COUNT(lengths); i++) {
        const int64_t length = lengths[i], count = 8 * length + 2;
        uint8_t *bytes = calloc((size_t)count, (size_t)length);
        for (int64_t bit = 0; bytes && bit < 8 * length; bit++)
            bytes[(bit + 1) * length + bit / 8] = (uint8_t)(1 << bit % 8);
        rk_tensor *rows = tensor_of(bytes, RK_UINT8, count, length);
        rk_tensor *both[] = {MAKE(rk_hash_rows, rows, NULL), MAKE(rk_hash_rows, rows, &(rk_hash_options){.seed = 1})};
        rk_tensor *all = MAKE(rk_concat, both, 2, 0);
        CHECK(rk_tensor_size(MAKE(rk_unique, all, NULL)) == 2 * (count - 1));
        free(bytes);
    }
    CHECK(same(MAKE(rk_hash_rows, tensor_of("abcd", RK_UINT16, 2, -1), NULL),
               MAKE(rk_hash_rows, tensor_of("abcd", RK_UINT8, 2, 2), NULL)));
    FAILS(RK_ERROR_VALUE, "no rows", rk_hash_rows(MAKE(rk_scalar, 1, RK_FLOAT32), NULL, &made));
}

int main(void) {
    run(test_known_keys);
    run(test_integers_are_hashed_as_their_text);
    run(test_strings_between_offsets);
    run(test_bad_offsets);
    run(test_string_views);
    run(test_padded_strings);
    run(test_rows);
}
