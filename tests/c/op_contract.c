/* An op with more inputs and results than any of rowkit's own, one of which it writes: eager, on a tape and replayed.
 */
#include "check.h"
#include "dispatch/apply.h"
#include "dispatch/operands.h"

enum { NUM_TERMS = 12, COUNTER = NUM_TERMS, NUM_INPUTS };

static unsigned input_flags(const void *attrs, int input) {
    (void)attrs;
    return input == COUNTER ? RKI_WRITTEN : RKI_DIFFERENTIABLE;
}

static int count_results(const rki_call *call) {
    return call->num_inputs - 1;
}

/* Result i is the square of input i. The counter doubles. */
static rk_status square_each(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    (void)scope;
    for (int i = 0; i < NUM_TERMS; i++)
        RKI_TRY(rki_map_into(results[i], RKI_MAP_SQUARE, RK_FLOAT32, 0, &call->inputs[i], 1));
    return rk_binary_in_place(RK_ADD, call->inputs[COUNTER], call->inputs[COUNTER]);
}

static bool saves(const rki_call *call, int input, int saved) {
    (void)call;
    return saved == input;
}

static rk_tensor *gradient(rki_scope *scope, const rki_backward *backward, int input) {
    rk_tensor *x = rki_saved(scope, backward, input), *dout = backward->douts[input];
    if (!dout)
        return RKI_DO(scope, rk_full_like, x, NULL, RK_DTYPE_DEFAULT);
    return RKI_DO(scope, rk_binary, RK_MULTIPLY, dout, RKI_DO(scope, rk_binary, RK_ADD, x, x));
}

static const rki_op op = {.name = "square_each",
                          .input_flags = input_flags,
                          .count_results = count_results,
                          .run = square_each,
                          .gradient = gradient,
                          .saves = saves};

/* The sum of the first and the last result. */
static rk_status loss(void *inputs, rk_tensor **result) {
    rk_tensor *squares[NUM_TERMS];
    OK(rki_apply(&(rki_call){.op = &op, .inputs = inputs, .num_inputs = NUM_INPUTS}, squares));
    for (int i = 0; i < NUM_TERMS; i++)
        keep(squares[i]);
    return rk_reduce(RK_REDUCE_SUM, MAKE(rk_binary, RK_ADD, squares[0], squares[NUM_TERMS - 1]), NULL, result);
}

static void fill(rk_tensor **inputs, float first) {
    for (int i = 0; i < NUM_TERMS; i++)
        inputs[i] = FLOATS(first + (float)i, 1);
    inputs[COUNTER] = FLOATS(3);
}

/* `outputs` is the gradient of each term, and then the square of what the counter held before the op, plus 1. */
static void check_outputs(rk_tensor **inputs, rk_tensor **outputs, float first) {
    for (int i = 0; i < NUM_INPUTS; i++)
        keep(outputs[i]);
    CHECK(same(outputs[0], FLOATS(2 * first, 2)));
    CHECK(same(outputs[5], FLOATS(0, 0)));
    CHECK(same(outputs[NUM_TERMS - 1], FLOATS(2 * (first + NUM_TERMS - 1), 2)));
    CHECK(same(inputs[COUNTER], FLOATS(6)));
    CHECK(same(outputs[COUNTER], FLOATS(10)));
}

static void a_wide_op_is_differentiated_and_replayed(void) {
    rk_tensor *inputs[NUM_INPUTS], *stand_ins[NUM_INPUTS], *outputs[NUM_INPUTS], *value, *one = FLOATS(1);
    rk_graph *graph;
    fill(inputs, 1);
    OK(rk_graph_begin(inputs, NUM_INPUTS, stand_ins, &graph));
    for (int i = 0; i < NUM_INPUTS; i++)
        keep(stand_ins[i]);
    /* A graph that did not know of the write would move this square to the sum below. */
    rk_tensor *before = MAKE(rk_unary, RK_SQUARE, stand_ins[COUNTER]);
    OK(rk_value_and_grad(loss, stand_ins, stand_ins, NUM_TERMS, &value, outputs));
    OK(rk_binary(RK_ADD, before, one, &outputs[COUNTER]));
    OK(rk_graph_end(graph, outputs, NUM_INPUTS));
    keep(value);
    check_outputs(inputs, outputs, 1);

    fill(inputs, 7);
    OK(rk_graph_replay(graph, inputs, NUM_INPUTS, outputs));
    check_outputs(inputs, outputs, 7);
    rk_graph_free(graph);
}

int main(void) {
    run(a_wide_op_is_differentiated_and_replayed);
    return 0;
}
