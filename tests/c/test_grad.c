/* Tapes and gradients, through the public API. */
#include "check.h"

static rk_status sum_of_lookups(void *context, rk_tensor **loss) {
    rk_tensor *table = context;
    rk_tensor *bag = MAKE(rk_embedding_bag, table, IDS(2, 0, 2), IDS(0, 3), NULL);
    rk_tensor *looked_up = MAKE(rk_embedding_lookup, table, IDS(3, 3), NULL);
    return rk_reduce(RK_REDUCE_SUM, MAKE(rk_binary, RK_MULTIPLY, bag, looked_up), NULL, loss);
}

static void test_lookups_give_rows_in_forward_order(void) {
    rk_tensor *wrt[] = {FLOATS(1, 2, 3, 4), FLOATS(5)}, *value, *grads[2];
    OK(rk_value_and_grad(sum_of_lookups, wrt[0], wrt, 2, &value, grads));
    CHECK(same(keep(value), MAKE(rk_scalar, 56, RK_FLOAT32)));
    CHECK(same(rk_rows_indices(keep(grads[0])), IDS(0, 2, 3, 3)));
    CHECK(same(rk_rows_values(grads[0]), FLOATS(8, 16, 7, 7)));
    CHECK(rk_tensor_size(rk_rows_indices(keep(grads[1]))) == 0);
}

static rk_status bad_lookup(void *context, rk_tensor **loss) {
    return rk_embedding_lookup(context, IDS(9), NULL, loss);
}

static void test_a_failing_function_ends_the_tape(void) {
    rk_tensor *table = FLOATS(1), *value = NULL, *grad = NULL;
    FAILS(RK_ERROR_INDEX, "is 9", rk_value_and_grad(bad_lookup, table, &table, 1, &value, &grad));
    CHECK(!value && !grad && !rk_is_recording());
}

static void test_a_backward_pass_can_be_repeated_until_a_value_is_overwritten(void) {
    rk_tensor *x = FLOATS(1, 2), *dout = FLOATS(1, 10), *grad;
    rk_tape *tape;
    OK(rk_tape_begin(&x, 1, &tape));
    rk_tensor *y = MAKE(rk_unary, RK_SQUARE, x);
    FAILS(RK_ERROR_STATE, "not ended", rk_tape_backward(tape, &dout, &grad));
    OK(rk_tape_end(tape, &y, 1));
    for (int i = 0; i < 2; i++)
        CHECK(same(MAKE(rk_tape_backward, tape, &dout), FLOATS(2, 40)));
    FAILS(RK_ERROR_VALUE, "one element", rk_tape_backward(tape, NULL, &grad));
    OK(rk_assign(x, 0, NULL, dout));
    FAILS(RK_ERROR_STATE, "overwritten", rk_tape_backward(tape, &dout, &grad));
    rk_tape_free(tape);
}

static void test_nested_tapes_give_a_second_derivative(void) {
    rk_tensor *x = FLOATS(3);
    rk_tape *outer, *inner;
    OK(rk_tape_begin(&x, 1, &outer));
    OK(rk_tape_begin(&x, 1, &inner));
    rk_tensor *cube = MAKE(rk_power, x, 3);
    OK(rk_tape_end(inner, &cube, 1));
    rk_tensor *slope = MAKE(rk_tape_backward, inner, NULL);
    OK(rk_tape_end(outer, &slope, 1));
    CHECK(same(slope, FLOATS(27)) && same(MAKE(rk_tape_backward, outer, NULL), FLOATS(18)));
    rk_tape_free(inner);
    rk_tape_free(outer);
}

static void test_ids_may_be_refilled_before_the_backward_pass(void) {
    int64_t id = 2;
    rk_tensor *x = FLOATS(1, 2, 3), *dout = FLOATS(1), *own = MAKE(rk_astype, IDS(1), RK_INT64);
    rk_tensor *wrapped = MAKE(rk_tensor_wrap, &id, RK_INT64, 1, (int64_t[]){1}, NULL);
    rk_tape *tape;
    OK(rk_tape_begin(&x, 1, &tape));
    rk_tensor *first = MAKE(rk_gather, x, wrapped, NULL);
    id = 0;
    rk_tensor *y = MAKE(rk_binary, RK_ADD, first, MAKE(rk_gather, x, own, NULL));
    OK(rk_tape_end(tape, &y, 1));
    *(int64_t *)rk_tensor_data(own) = 0;
    CHECK(same(MAKE(rk_tape_backward, tape, &dout), FLOATS(0, 1, 1)));
    rk_tape_free(tape);
}

static rk_status sum_of(void *context, rk_tensor **loss) {
    return rk_reduce(RK_REDUCE_SUM, context, NULL, loss);
}

static void test_a_view_made_before_the_tape_is_refused(void) {
    rk_tensor *x = FLOATS(1, 2), *value, *grad;
    FAILS(RK_ERROR_STATE, "shares memory",
          rk_value_and_grad(sum_of, MAKE(rk_transpose, x, 0, NULL), &x, 1, &value, &grad));
    OK(rk_value_and_grad(sum_of, MAKE(rk_stop_gradient, x), &x, 1, &value, &grad));
    keep(value);
    CHECK(rk_tensor_size(rk_rows_indices(keep(grad))) == 0);
}

int main(void) {
    run(test_ids_may_be_refilled_before_the_backward_pass);
    run(test_a_view_made_before_the_tape_is_refused);
    run(test_lookups_give_rows_in_forward_order);
    run(test_a_failing_function_ends_the_tape);
    run(test_a_backward_pass_can_be_repeated_until_a_value_is_overwritten);
    run(test_nested_tapes_give_a_second_derivative);
}
