/* Wrapping memory, views, and the dense helpers. */
#include "check.h"

#include <fenv.h>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include <math.h>

static void count_release(void *context) {
    ++*(int *)context;
}

static void test_wrapped_memory_is_released_after_its_last_view(void) {
    float data[] = {0, 1, 2, 3, 4, 5};
    int releases = 0;
    const rk_wrap_options backwards = {(int64_t[]){-8}, count_release, &releases};
    rk_tensor *wrapped, *view;
    OK(rk_tensor_wrap(&data[5], RK_FLOAT32, 1, (int64_t[]){3}, &backwards, &wrapped));
    OK(rk_slice(wrapped, 1, &(rk_slice_item){RK_SLICE_RANGE, 1, INT64_MAX, 1}, &view));
    rk_tensor_release(wrapped);
    OK(rk_binary_in_place(RK_MULTIPLY, view, FLOATS(10, 20)));
    CHECK(releases == 0 && data[3] == 30 && data[1] == 20 && data[5] == 5);
    rk_tensor_release(view);
    CHECK(releases == 1);
    FAILS(RK_ERROR_VALUE, "negative", rk_tensor_wrap(data, RK_FLOAT32, 1, (int64_t[]){-1}, &backwards, &wrapped));
    CHECK(releases == 1);
}

static void test_a_tensor_tells_its_layout_and_kind(void) {
    float data[6] = {0};
    const rk_wrap_options by_columns = {(int64_t[]){4, 8}, .read_only = true};
    rk_tensor *frozen = MAKE(rk_tensor_wrap, data, RK_FLOAT32, 2, (int64_t[]){2, 3}, &by_columns);
    rk_tensor *fresh = MAKE(rk_zeros, &(rk_tensor_spec){RK_FLOAT64, 2, {2, 3}});
    CHECK(rk_tensor_strides(frozen)[0] == 4 && rk_tensor_strides(frozen)[1] == 8 && rk_tensor_is_read_only(frozen));
    CHECK(rk_tensor_strides(fresh)[0] == 24 && rk_tensor_strides(fresh)[1] == 8 && !rk_tensor_is_read_only(fresh));
    CHECK(!rk_tensor_is_rows(fresh) && rk_tensor_is_rows(MAKE(rk_rows, IDS(4, 0), fresh, 2, (int64_t[]){5, 3})));
}

static void test_missing_pointers_and_absurd_strides_are_refused(void) {
    float value = 1;
    const int64_t shape[] = {3};
    const rk_wrap_options far_apart = {(int64_t[]){INT64_MAX}};
    rk_tensor *result = NULL, *x = FLOATS(1, 2, 3);
    FAILS(RK_ERROR_VALUE, "NULL", rk_tensor_wrap(&value, RK_FLOAT32, 1, NULL, NULL, &result));
    FAILS(RK_ERROR_VALUE, "data is NULL", rk_tensor_wrap(NULL, RK_FLOAT32, 1, shape, NULL, &result));
    FAILS(RK_ERROR_VALUE, "strides", rk_tensor_wrap(&value, RK_FLOAT32, 1, shape, &far_apart, &result));
    FAILS(RK_ERROR_VALUE, "NULL", rk_map_file(NULL, 0, 0, &result));
    FAILS(RK_ERROR_VALUE, "NULL", rk_scalar(1, RK_FLOAT32, NULL));
    FAILS(RK_ERROR_VALUE, "NULL", rk_reshape(x, 1, NULL, &result));
    FAILS(RK_ERROR_VALUE, "items", rk_slice(x, 1, NULL, &result));
    CHECK(!result);
}

static void test_unaligned_memory(void) {
    _Alignas(8) char bytes[1 + 3 * sizeof(double)] = {0};
    rk_tensor *x = MAKE(rk_tensor_wrap, bytes + 1, RK_FLOAT64, 1, (int64_t[]){3}, NULL);
    OK(rk_assign(x, 0, NULL, FLOATS(1, 2, 3)));
    OK(rk_index_add(x, IDS(2, 2, 0), x, &(rk_index_add_options){.out = x}, NULL));
    CHECK(same(MAKE(rk_astype, MAKE(rk_gather, x, IDS(2, 0), NULL), RK_FLOAT32), FLOATS(6, 4)));
}

static void test_bad_tensors_are_refused(void) {
    float value = 1;
    rk_tensor *result = NULL,
              *frozen = MAKE(rk_tensor_wrap, &value, RK_FLOAT32, 0, NULL, &(rk_wrap_options){.read_only = true});
    FAILS(RK_ERROR_VALUE, "read-only", rk_assign(frozen, 0, NULL, frozen));
    FAILS(RK_ERROR_VALUE, "too large", rk_zeros(&(rk_tensor_spec){RK_FLOAT32, 2, {INT64_MAX, 2}}, &result));
    FAILS(RK_ERROR_MEMORY, "cannot allocate", rk_empty(&(rk_tensor_spec){RK_FLOAT32, 1, {INT64_MAX / 8}}, &result));
    FAILS(RK_ERROR_VALUE, "8", rk_empty(&(rk_tensor_spec){RK_FLOAT32, RK_MAX_NDIM + 1}, &result));
    FAILS(RK_ERROR_DEVICE, "cuda:99", rk_empty(&(rk_tensor_spec){RK_FLOAT32, .device = RK_CUDA(99)}, &result));
    FAILS(RK_ERROR_VALUE, "buffer", rk_tensor_read(frozen, &value, 1));
    CHECK(!result);
}

static void test_every_conversion_keeps_small_integers(void) {
    rk_tensor *digits = random_ids(1, 1000, 100);
    for (rk_dtype from = RK_INT8; from <= RK_FLOAT64; from++)
        for (rk_dtype to = RK_INT8; to <= RK_FLOAT64; to++)
            CHECK(same(MAKE(rk_astype, MAKE(rk_astype, MAKE(rk_astype, digits, from), to), RK_INT64), digits));
    rk_tensor *extremes = FLOATS(NAN, INFINITY, -INFINITY);
    CHECK(same(MAKE(rk_astype, extremes, RK_INT64), IDS(0, INT64_MAX, INT64_MIN)));
}

static void test_float32_functions_follow_libm(void) {
    const struct {
        rk_unary_op op;
        double (*exact)(double);
    } functions[] = {{RK_EXP, exp}, {RK_LOG, log}, {RK_TANH, tanh}, {RK_SQRT, sqrt}};
    rk_tensor *x =
        MAKE(rk_uniform, &(rk_tensor_spec){RK_FLOAT32, 1, {50001}}, 1e-6, 20, MAKE(rk_scalar_int, 1, RK_INT64));
    const float *at = rk_tensor_data(x);
    for (int f = 0; f < COUNT(functions); f++) {
        const float *got = rk_tensor_data(MAKE(rk_unary, functions[f].op, x));
        for (int i = 0; i < rk_tensor_size(x); i++)
            CHECK(fabs(got[i] - functions[f].exact(at[i])) <= 4 * 0x1p-23 * fabs(functions[f].exact(at[i])));
    }
}

static void test_reductions_and_broadcasting(void) {
    for (int64_t width = 1; width < 9000; width = 5 * width + 2) {
        rk_tensor *x = random_rows(width, RK_INT32, 37, width), *wide = MAKE(rk_astype, x, RK_FLOAT32);
        for (int64_t axis = 0; axis < 2; axis++) {
            const rk_reduce_options options = {&axis, 1, true};
            CHECK(same(MAKE(rk_astype, MAKE(rk_reduce, RK_REDUCE_SUM, wide, &options), RK_INT32),
                       MAKE(rk_reduce, RK_REDUCE_SUM, x, &options)));
            rk_tensor *gaps = MAKE(rk_binary, RK_SUBTRACT, x, MAKE(rk_reduce, RK_REDUCE_MAX, wide, &options));
            rk_tensor *largest = MAKE(rk_reduce, RK_REDUCE_MAX, gaps, &options);
            CHECK(same(largest, MAKE(rk_full_like, largest, NULL, RK_DTYPE_DEFAULT)));
        }
    }
    rk_tensor *joined = MAKE(rk_concat, (rk_tensor *[]){FLOATS(1, 7), IDS(7, 3)}, 2, 0);
    CHECK(same(MAKE(rk_reduce, RK_REDUCE_ARGMAX, joined, NULL), MAKE(rk_scalar_int, 1, RK_INT64)));
    CHECK(same(MAKE(rk_clip, joined, FLOATS(2), FLOATS(5)), FLOATS(2, 5, 5, 3)));
    CHECK(same(MAKE(rk_binary, RK_ADD, IDS(INT64_MAX), IDS(1)), IDS(INT64_MIN)));
}

static void compute_near_zero(rk_tensor **results) {
    rk_tensor *seed = MAKE(rk_scalar_int, 1, RK_INT64), *param = random_rows(1, RK_FLOAT32, 300, 500);
    results[0] = MAKE(rk_scalar, 1e-40, RK_FLOAT32);
    results[1] = MAKE(rk_scalar_int, (1 << 24) + 1, RK_FLOAT32);
    results[2] = MAKE(rk_uniform, &(rk_tensor_spec){RK_FLOAT32, 1, {99}}, -0x1p-147, 0, seed);
    results[3] = MAKE(rk_binary, RK_MULTIPLY, param, results[0]);
    results[4] = MAKE(rk_full_like, param, NULL, RK_FLOAT32);
    OK(rk_update(RK_SGD, &results[4], &param, 1, results[0], NULL));
}

static void test_the_callers_floating_point_mode_changes_no_bit_and_is_kept(void) {
    rk_tensor *usual[5], *results[5];
    fenv_t saved;
    compute_near_zero(usual);
    CHECK(*(float *)rk_tensor_data(usual[0]) == 1e-40F && *(float *)rk_tensor_data(usual[4]) != 0);
    CHECK(fegetenv(&saved) == 0 && fesetround(FE_UPWARD) == 0);
#ifdef __x86_64__
    const unsigned flush_to_zero = 0x8040;
    _mm_setcsr(_mm_getcsr() | flush_to_zero);
#endif
    compute_near_zero(results);
#ifdef __x86_64__
    CHECK((_mm_getcsr() & flush_to_zero) == flush_to_zero);
#endif
    CHECK(fegetround() == FE_UPWARD && fesetenv(&saved) == 0);
    for (int i = 0; i < COUNT(results); i++)
        CHECK(same(results[i], usual[i]));
}

int main(void) {
    run(test_the_callers_floating_point_mode_changes_no_bit_and_is_kept);
    run(test_wrapped_memory_is_released_after_its_last_view);
    run(test_a_tensor_tells_its_layout_and_kind);
    run(test_missing_pointers_and_absurd_strides_are_refused);
    run(test_unaligned_memory);
    run(test_bad_tensors_are_refused);
    run(test_every_conversion_keeps_small_integers);
    run(test_float32_functions_follow_libm);
    run(test_reductions_and_broadcasting);
}
