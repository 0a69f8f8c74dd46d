/* Updates and clipping. */
#include "check.h"

static rk_tensor *number(double value) {
    return MAKE(rk_scalar, value, RK_FLOAT64);
}

static rk_tensor *rows_of(rk_tensor *indices, rk_tensor *values) {
    return MAKE(rk_rows, indices, values, 1, (int64_t[]){2});
}

static rk_tensor *counter(void) {
    return MAKE(rk_zeros, &(rk_tensor_spec){RK_INT64});
}

static void test_an_update_sums_duplicates_and_checks_first(void) {
    rk_tensor *params[] = {FLOATS(0, 0), FLOATS(0, 0)}, *states[] = {FLOATS(9, 9), FLOATS(9, 9)};
    rk_tensor *lr = number(2), *good = rows_of(IDS(1, 1), FLOATS(1, 3)), *bad = rows_of(IDS(2), FLOATS(1));
    const rk_update_options options = {.states = {states}, .step = counter(), .eps = number(3)};
    FAILS(RK_ERROR_INDEX, "is 2", rk_update(RK_ADAGRAD, params, (rk_tensor *[]){good, bad}, 2, lr, &options));
    OK(rk_update(RK_ADAGRAD, params, (rk_tensor *[]){good, NULL}, 2, lr, &options));
    CHECK(same(params[0], FLOATS(0, -1)) && same(states[0], FLOATS(9, 25)) && same(params[1], FLOATS(0, 0)));
    CHECK(same(options.step, MAKE(rk_scalar_int, 1, RK_INT64)));
    OK(rk_update(RK_SGD, params, (rk_tensor *[]){FLOATS(1, 2), good}, 2, lr, NULL));
    OK(rk_update(RK_SGD, params, &bad, 1, lr, &(rk_update_options){.bounds = RK_BOUNDS_SKIP}));
    CHECK(same(params[0], FLOATS(-2, -5)) && same(params[1], FLOATS(0, -8)));
}

static void test_momentum_is_not_dampened_at_first(void) {
    rk_tensor *w = FLOATS(0), *buffer = FLOATS(0), *grad = FLOATS(8);
    const rk_update_options options = {
        .states = {&buffer}, counter(), .momentum = number(0.5), number(0.75), .nesterov = true};
    OK(rk_update(RK_SGD, &w, &grad, 1, number(1), &options));
    CHECK(same(buffer, FLOATS(8)) && same(w, FLOATS(-12)));
    OK(rk_update(RK_SGD, &w, &grad, 1, number(1), &options));
    CHECK(same(buffer, FLOATS(6)) && same(w, FLOATS(-23)));
}

static void test_adam_corrects_its_bias_only_with_a_step(void) {
    for (int has_step = 0; has_step <= 1; has_step++) {
        rk_tensor *w = FLOATS(0), *first = FLOATS(0), *second = FLOATS(0), *grad = FLOATS(4);
        const rk_update_options options = {
            .states = {&first, &second}, has_step ? counter() : NULL, .beta1 = number(0.75), number(0.75)};
        OK(rk_update(RK_ADAM, &w, &grad, 1, number(1), &options));
        CHECK(same(first, FLOATS(1)) && same(second, FLOATS(4)) && same(w, has_step ? FLOATS(-1) : FLOATS(-0.5f)));
    }
}

static void test_amsgrad_divides_by_the_largest_second_moment(void) {
    rk_tensor *w = FLOATS(0, 0), *first = FLOATS(0, 0), *second = FLOATS(0, 0), *largest = FLOATS(1, 16);
    rk_tensor *grad = FLOATS(4, 4);
    const rk_update_options options = {.states = {&first, &second},
                                       .more_states = (rk_tensor *const *[]){&largest, NULL},
                                       .beta1 = number(0.75),
                                       .beta2 = number(0.75)};
    OK(rk_update(RK_AMSGRAD, &w, &grad, 1, number(1), &options));
    CHECK(same(second, FLOATS(4, 4)) && same(largest, FLOATS(4, 16)) && same(w, FLOATS(-0.5f, -0.25f)));
    CHECK(strcmp(rk_optimizer_name(RK_AMSGRAD), "amsgrad") == 0);
}

/* A row tensor that lists every row once is the dense gradient, whichever kernel takes it. */
static void test_rows_and_dense_gradients_agree(void) {
    rk_tensor *order = MAKE(rk_unique, random_ids(1, 20000, 40), &(rk_unique_options){.keep_order = true});
    for (rk_optimizer rule = RK_SGD; rk_optimizer_name(rule); rule++) {
        for (rk_dtype dtype = RK_FLOAT16; dtype <= RK_FLOAT64; dtype++) {
            rk_tensor *dense = random_rows(2, dtype, 40, 150), *results[2];
            rk_tensor *grads[] = {dense,
                                  MAKE(rk_rows, order, MAKE(rk_gather, dense, order, NULL), 2, (int64_t[]){40, 150})};
            for (int i = 0; i < 2; i++) {
                const bool is_rowwise = rule == RK_ADAGRAD, has_three = rule == RK_AMSGRAD;
                const bool has_two = has_three || rule == RK_ADAM || rule == RK_FTRL;
                const rk_tensor_spec spec = {dtype == RK_FLOAT64 ? dtype : RK_FLOAT32, is_rowwise ? 1 : 2, {40, 150}};
                rk_tensor *first = MAKE(rk_full, &spec, number(1)), *second = MAKE(rk_zeros, &spec);
                rk_tensor *third = MAKE(rk_zeros, &spec), *const * more[] = {has_three ? &third : NULL, NULL};
                const rk_update_options options = {{&first, has_two ? &second : NULL},
                                                   counter(),
                                                   counter(),
                                                   number(0.1),
                                                   .rowwise = is_rowwise,
                                                   .more_states = more};
                results[i] = random_rows(3, dtype, 40, 150);
                OK(rk_update(rule, &results[i], &grads[i], 1, number(4), &options));
            }
            CHECK(same(results[0], results[1]) && !same(results[0], random_rows(3, dtype, 40, 150)));
        }
    }
}

static void test_options_are_checked(void) {
    rk_tensor *w = FLOATS(0), *lr = number(1);
    FAILS(RK_ERROR_VALUE, "optimizer", rk_update(RK_AMSGRAD + 1, &w, &w, 1, lr, NULL));
    FAILS(RK_ERROR_VALUE, "states[0]", rk_update(RK_ADAGRAD, &w, &w, 1, lr, NULL));
    FAILS(RK_ERROR_VALUE, "states[1]", rk_update(RK_SGD, &w, &w, 1, lr, &(rk_update_options){{NULL, &w}}));
    const rk_update_options two = {.states = {&w, &w}};
    const rk_update_options four = {.states = {&w, &w}, .more_states = (rk_tensor *const *[]){&w, &w, NULL}};
    FAILS(RK_ERROR_VALUE, "more_states[0]", rk_update(RK_AMSGRAD, &w, &w, 1, lr, &two));
    FAILS(RK_ERROR_VALUE, "no use for more_states[0]", rk_update(RK_ADAM, &w, &w, 1, lr, &four));
    FAILS(RK_ERROR_VALUE, "no use for more_states[1]", rk_update(RK_AMSGRAD, &w, &w, 1, lr, &four));
    FAILS(RK_ERROR_VALUE, "no option l1", rk_update(RK_SGD, &w, &w, 1, lr, &(rk_update_options){.l1 = lr}));
    FAILS(RK_ERROR_VALUE, "needs a step", rk_update(RK_SGD, &w, &w, 1, lr, &(rk_update_options){.seed = counter()}));
    FAILS(RK_ERROR_VALUE, "NULL", rk_update(RK_SGD, &w, &w, 1, NULL, NULL));
}

static void test_clipping_sums_duplicates_first(void) {
    rk_tensor *grads[] = {rows_of(IDS(1, 1), FLOATS(1, 2)), NULL, FLOATS(4)}, *clipped[3], *norm;
    OK(rk_clip_by_global_norm(grads, 3, number(2.5), clipped, &norm));
    CHECK(same(keep(norm), MAKE(rk_scalar, 5, RK_FLOAT32)) && !clipped[1] && same(keep(clipped[2]), FLOATS(2)));
    CHECK(same(MAKE(rk_rows_to_dense, keep(clipped[0])), FLOATS(0, 1.5f)));
    FAILS(RK_ERROR_VALUE, "max_norm", rk_clip_by_global_norm(grads, 3, number(-1), clipped, &norm));
}

static void test_a_parameter_listed_twice_is_refused(void) {
    rk_tensor *w = FLOATS(1, 2), *grad = FLOATS(1, 1);
    FAILS(RK_ERROR_VALUE, "twice",
          rk_update(RK_SGD, (rk_tensor *[]){w, w}, (rk_tensor *[]){grad, grad}, 2, number(1), NULL));
    CHECK(same(w, FLOATS(1, 2)));
}

int main(void) {
    run(test_a_parameter_listed_twice_is_refused);
    run(test_an_update_sums_duplicates_and_checks_first);
    run(test_momentum_is_not_dampened_at_first);
    run(test_adam_corrects_its_bias_only_with_a_step);
    run(test_amsgrad_divides_by_the_largest_second_moment);
    run(test_rows_and_dense_gradients_agree);
    run(test_options_are_checked);
    run(test_clipping_sums_duplicates_first);
}
