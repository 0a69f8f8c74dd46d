/* Follows the code of docs/adding-an-op.md: the op's result, gradient and errors, recorded and then replayed. */
#include <rowkit/rowkit.h>

#include <assert.h>
#include <string.h>

static rk_tensor *table, *ids;

static rk_status sum_of_rows(void *context, rk_tensor **loss) {
    rk_tensor *rows;
    (void)context;
    RKI_TRY(rk_take_rows(table, ids, RK_BOUNDS_SIGNED, &rows));
    return rk_reduce(RK_REDUCE_SUM, rows, NULL, loss);
}

static rk_tensor *vector_of(int64_t *values, int64_t count) {
    rk_tensor *result;
    assert(rk_tensor_wrap(values, RK_INT64, 1, &count, NULL, &result) == RK_OK);
    return result;
}

static bool holds(rk_tensor *tensor, const float *wanted, size_t count) {
    float got[6];
    return rk_tensor_read(tensor, got, count * sizeof(float)) == RK_OK && !memcmp(got, wanted, count * sizeof(float));
}

int main(void) {
    float weights[] = {1, 2, 3, 4, 5, 6};
    rk_tensor *input = vector_of((int64_t[]){1}, 1), *outputs[2];
    rk_graph *graph;
    assert(rk_tensor_wrap(weights, RK_FLOAT32, 2, (int64_t[]){3, 2}, NULL, &table) == RK_OK);
    assert(rk_graph_begin(&input, 1, &ids, &graph) == RK_OK);
    assert(rk_value_and_grad(sum_of_rows, NULL, &table, 1, &outputs[0], &outputs[1]) == RK_OK);
    assert(rk_graph_end(graph, outputs, 2) == RK_OK);
    assert(holds(outputs[0], (float[]){7}, 1) && holds(outputs[1], (float[]){0, 0, 1, 1, 0, 0}, 6));

    input = vector_of((int64_t[]){2, 0, -1}, 3);
    assert(rk_graph_replay(graph, &input, 1, outputs) == RK_OK);
    assert(holds(outputs[0], (float[]){25}, 1) && holds(outputs[1], (float[]){1, 1, 0, 0, 2, 2}, 6));

    input = vector_of((int64_t[]){0, 3}, 2);
    assert(rk_graph_replay(graph, &input, 1, outputs) == RK_ERROR_INDEX);
    assert(strstr(rk_last_error(), "take_rows: ids[1] is 3"));
    assert(rk_take_rows(input, input, RK_BOUNDS_RAISE, outputs) == RK_ERROR_VALUE);
    return 0;
}
