/* What the C tests share. A failed check prints its place and ends the program. */
#ifndef ROWKIT_TESTS_CHECK_H
#define ROWKIT_TESTS_CHECK_H

#include <rowkit/rowkit.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

static inline void check(bool holds, const char *text, const char *file, int line) {
    if (holds)
        return;
    (void)fprintf(stderr, "%s:%d: failed: %s\nlast error: %s\n", file, line, text, rk_last_error());
    _Exit(1);
}

#define CHECK(...) check(__VA_ARGS__, #__VA_ARGS__, __FILE__, __LINE__)
#define OK(...) CHECK((__VA_ARGS__) == RK_OK)
#define FAILS(status, phrase, ...) CHECK((__VA_ARGS__) == (status) && strstr(rk_last_error(), phrase))

/* The tensors that the running test has made, which are released when it ends. */
static _Thread_local rk_tensor *kept[4096];
static _Thread_local int num_kept;

static inline rk_tensor *keep(rk_tensor *tensor) {
    CHECK(num_kept < COUNT(kept));
    return kept[num_kept++] = tensor;
}

static inline void release_kept(void) {
    while (num_kept > 0)
        rk_tensor_release(kept[--num_kept]);
}

static _Thread_local rk_tensor *made;

/* Calls a function whose last parameter receives a tensor, and gives that tensor. */
#define MAKE(function, ...) (OK(function(__VA_ARGS__, &made)), keep(made))

/* Runs a test, and checks that it leaves none of the library's memory allocated. */
static inline void run(void (*test)(void)) {
    rk_memory_stats stats;
    test();
    release_kept();
    rk_get_memory_stats(&stats);
    CHECK(stats.allocated_bytes == 0);
}

/* A copy of row-major data. A negative `columns` makes it 1-D. */
static inline rk_tensor *tensor_of(const void *data, rk_dtype dtype, int64_t rows, int64_t columns) {
    rk_tensor *view = MAKE(rk_tensor_wrap, (void *)data, dtype, columns < 0 ? 1 : 2, (int64_t[]){rows, columns}, NULL);
    return MAKE(rk_astype, view, dtype);
}

#define FLOATS(...) tensor_of((float[]){__VA_ARGS__}, RK_FLOAT32, COUNT(((float[]){__VA_ARGS__})), -1)
#define IDS(...) tensor_of((int64_t[]){__VA_ARGS__}, RK_INT64, COUNT(((int64_t[]){__VA_ARGS__})), -1)

/* Whether two dense tensors have the same dtype, shape and bits. */
static inline bool same(rk_tensor *a, rk_tensor *b) {
    const int ndim = rk_tensor_ndim(a);
    if (rk_tensor_dtype(a) != rk_tensor_dtype(b) || ndim != rk_tensor_ndim(b) ||
        memcmp(rk_tensor_shape(a), rk_tensor_shape(b), (size_t)ndim * sizeof(int64_t)) != 0)
        return false;
    const size_t bytes = (size_t)rk_tensor_size(a) * rk_dtype_size(rk_tensor_dtype(a));
    char *both = malloc(2 * bytes + 1);
    OK(rk_tensor_read(a, both, bytes));
    OK(rk_tensor_read(b, both + bytes, bytes));
    const bool are_same = memcmp(both, both + bytes, bytes) == 0;
    free(both);
    return are_same;
}

/* Seeded random tensors. */
static inline rk_tensor *random_rows(int64_t seed, rk_dtype dtype, int64_t rows, int64_t width) {
    const rk_tensor_spec spec = {RK_FLOAT32, 2, {rows, width}};
    rk_tensor *floats = MAKE(rk_uniform, &spec, -100, 100, MAKE(rk_scalar_int, seed, RK_INT64));
    return MAKE(rk_astype, floats, dtype);
}

/* Ids below `limit`, with the low ones far more common. */
static inline rk_tensor *random_ids(int64_t seed, int64_t count, int64_t limit) {
    const rk_tensor_spec spec = {RK_FLOAT64, 1, {count}};
    rk_tensor *skewed = MAKE(rk_power, MAKE(rk_uniform, &spec, 0, 1, MAKE(rk_scalar_int, seed, RK_INT64)), 4);
    return MAKE(rk_astype, MAKE(rk_binary, RK_MULTIPLY, skewed, MAKE(rk_scalar_int, limit, RK_FLOAT64)), RK_INT64);
}

#endif
