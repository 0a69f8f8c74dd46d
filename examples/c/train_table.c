/* Trains a small table through the C API alone: each of 10 rows learns to be its own one-hot vector.
 *
 *     export PKG_CONFIG_PATH=PREFIX/lib/pkgconfig
 *     cc train_table.c $(pkg-config --cflags --libs rowkit) -Wl,-rpath,PREFIX/lib -o train_table
 */
#include <rowkit/rowkit.h>

#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 10, BATCH = 4, STEPS = 500 };

/* Every function that can fail returns a status, and leaves a message that names the cause. */
static void must(rk_status status) {
    if (status != RK_OK) {
        (void)fprintf(stderr, "error: %s\n", rk_last_error());
        exit(EXIT_FAILURE);
    }
}

typedef struct model {
    rk_tensor *table;
    rk_tensor *squares; /* Adagrad's state */
    rk_tensor *lr;
    rk_tensor *ids;
} model;

/* The mean squared error of the batch's rows. Each result is a new reference, which is ours to release. */
static rk_status loss_of(void *context, rk_tensor **loss) {
    const model *m = context;
    rk_tensor *rows, *targets, *errors, *squared;
    must(rk_embedding_lookup(m->table, m->ids, NULL, &rows));
    must(rk_one_hot(m->ids, ROWS, NULL, &targets));
    must(rk_binary(RK_SUBTRACT, rows, targets, &errors));
    must(rk_unary(RK_SQUARE, errors, &squared));
    must(rk_reduce(RK_REDUCE_MEAN, squared, NULL, loss));
    rk_tensor_release(rows);
    rk_tensor_release(targets);
    rk_tensor_release(errors);
    rk_tensor_release(squared);
    return RK_OK;
}

/* Runs one step, and records it. The table is only looked up, so its gradient holds just the batch's rows. */
static rk_graph *record_step(model *m, rk_tensor *ids) {
    rk_graph *graph;
    rk_tensor *loss, *grad;
    must(rk_graph_begin(&ids, 1, &m->ids, &graph));
    must(rk_value_and_grad(loss_of, m, &m->table, 1, &loss, &grad));
    must(rk_update(RK_ADAGRAD, &m->table, &grad, 1, m->lr, &(rk_update_options){.states = {&m->squares}}));
    must(rk_graph_end(graph, &loss, 1));
    rk_tensor_release(m->ids);
    rk_tensor_release(loss);
    rk_tensor_release(grad);
    return graph;
}

int main(void) {
    const rk_tensor_spec spec = {.dtype = RK_FLOAT32, .ndim = 2, .shape = {ROWS, ROWS}};
    model m;
    rk_tensor *seed, *ids;
    must(rk_scalar_int(7, RK_INT64, &seed));
    must(rk_normal(&spec, 0, 1, seed, &m.table));
    must(rk_zeros(&spec, &m.squares));
    must(rk_scalar(0.5, RK_FLOAT64, &m.lr));

    /* The ids stay in our own array: the tensor is a view of it. */
    int32_t batch[BATCH] = {0};
    must(rk_tensor_wrap(batch, RK_INT32, 1, (int64_t[]){BATCH}, NULL, &ids));
    rk_graph *step = record_step(&m, ids);

    float value = 0;
    for (int i = 1; i <= STEPS; i++) {
        for (int j = 0; j < BATCH; j++)
            batch[j] = (i + j * j) % ROWS;
        rk_tensor *loss;
        must(rk_graph_replay(step, &ids, 1, &loss));
        must(rk_tensor_read(loss, &value, sizeof value));
        rk_tensor_release(loss);
        if (i == 1 || i % 100 == 0)
            printf("step %3d: loss %.6f\n", i, value);
    }

    /* A bad id is an ordinary error, and the table is left as it was. */
    rk_tensor *loss;
    batch[2] = ROWS;
    if (rk_graph_replay(step, &ids, 1, &loss) == RK_ERROR_INDEX)
        printf("refused: %s\n", rk_last_error());

    rk_graph_free(step);
    rk_tensor *const tensors[] = {seed, ids, m.table, m.squares, m.lr};
    for (size_t i = 0; i < sizeof tensors / sizeof(rk_tensor *); i++)
        rk_tensor_release(tensors[i]);
    return value < 1e-4F ? EXIT_SUCCESS : EXIT_FAILURE;
}
