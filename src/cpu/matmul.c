/* Cuts a matrix product into blocks of its result, and shares them among the threads. */
#include "cpu/matmul_run.h"

#include "core/shape.h"

/* Blocks of fewer rows than this would spend too much of their time on packing the right factor. */
#define FEWEST_SHARED_ROWS (INT64_C(4) * PRODUCT_ROWS)
/* This bounds the memory for the runs' sums, when threads share the runs. */
#define MOST_SHARED_SUMS (INT64_C(1) << 24)

typedef struct product {
    rki_matmul_job job;
    patch out; /* the first matrix of the result */
    rk_dtype type;
    int64_t num_matrices;
    run_shape block; /* the largest */
    int64_t blocks_down, blocks_across;
    /* With too few blocks for the threads, each run of a block is a task, whose sums go to `run_sums`. That holds
     * [runs, matrices, rows, columns] of the compute type. Otherwise there is one shared run, and it is NULL. */
    int64_t shared_runs;
    char *run_sums;
    /* Each thread packs into one workspace, which it holds while it has a range of tasks. */
    char *workspaces;
    int64_t num_workspaces, workspace_bytes;
    atomic_bool is_held[RKI_MAX_THREADS];
} product;

/* ---- Planning ---- */

static rki_matrices transposed_matrices(rki_matrices matrices) {
    const int64_t row_stride = matrices.row_stride;
    matrices.row_stride = matrices.column_stride;
    matrices.column_stride = row_stride;
    return matrices;
}

/* Vectors lie along the result's rows. If those would leave most lanes empty, as in a matrix times a vector, this turns
 * the job into its transpose, whose sums are the same. */
static void orient(product *work) {
    const rki_matmul_job job = work->job;
    const int64_t lanes = vec_lanes(work->type);
    if (job.columns > lanes / 2 || job.rows < lanes)
        return;
    work->job.a = transposed_matrices(job.b);
    work->job.b = transposed_matrices(job.a);
    work->job.rows = job.columns;
    work->job.columns = job.rows;
    work->out = transposed(work->out);
}

/* The length, in whole units, that cuts `total` most evenly into pieces of about `most` or less. */
static int64_t even_piece(int64_t total, int64_t most, int64_t unit) {
    return rki_min(total, rki_ceil_div(rki_ceil_div(total, rki_ceil_div(total, most)), unit) * unit);
}

static void set_blocks(product *work, int64_t most_rows, int64_t most_columns) {
    work->block.rows = even_piece(work->job.rows, most_rows, PRODUCT_ROWS);
    work->block.columns = even_piece(work->job.columns, most_columns, PANEL_BYTES / rki_itemsize(work->type));
    work->blocks_down = rki_ceil_div(work->job.rows, work->block.rows);
    work->blocks_across = rki_ceil_div(work->job.columns, work->block.columns);
}

static int64_t count_tasks(const product *work) {
    return work->shared_runs * work->num_matrices * work->blocks_down * work->blocks_across;
}

/* A task's time, as the bytes of memory that would take as long to move. A vector's multiply-add counts as a quarter.
 */
static int64_t task_weight(const product *work) {
    const int64_t rows = work->block.rows, columns = work->block.columns;
    const int64_t depth = work->shared_runs > 1 ? RKI_RUN : rki_min(work->job.depth, INT32_MAX);
    return ((rows * columns / 4 + rows + columns) * depth + rows * columns) * rki_itemsize(work->type) + 1024;
}

static bool needs_more_tasks(const product *work, int64_t wanted) {
    return count_tasks(work) < wanted && task_weight(work) >= 2 * rki_tuning.task_bytes;
}

/* Narrower blocks come first, since they pack nothing of the right factor twice. */
static void plan(product *work, int64_t threads) {
    const rki_matmul_job *job = &work->job;
    const int64_t size = rki_itemsize(work->type), panel_columns = PANEL_BYTES / size;
    const int64_t most_columns = job->rows > PRODUCT_ROWS ? rki_tuning.product_block_row_bytes / size : 0;
    work->shared_runs = 1;
    work->block.depth = rki_min(job->depth, RKI_RUN);
    set_blocks(work, rki_tuning.product_block_rows, rki_max(most_columns, panel_columns));
    if (threads == 1)
        return;
    while (needs_more_tasks(work, 4 * threads) && work->block.columns > panel_columns)
        set_blocks(work, work->block.rows, rki_max(work->block.columns / 2, panel_columns));
    while (needs_more_tasks(work, 2 * threads) && work->block.rows / 2 >= FEWEST_SHARED_ROWS)
        set_blocks(work, work->block.rows / 2, work->block.columns);
    const int64_t runs = rki_ceil_div(job->depth, RKI_RUN), results = work->num_matrices * job->rows * job->columns;
    if (needs_more_tasks(work, threads) && runs <= MOST_SHARED_SUMS / results)
        work->shared_runs = runs;
}

/* ---- Running ---- */

static patch matrix_of(const rki_matmul_job *job, const rki_matrices *factor, int64_t matrix) {
    patch own = {
        .data = factor->data, .dtype = factor->dtype, .row_stride = factor->row_stride, .step = factor->column_stride};
    for (int axis = job->batch_ndim - 1; axis >= 0; axis--) {
        own.data += matrix % job->batch_shape[axis] * factor->batch_strides[axis];
        matrix /= job->batch_shape[axis];
    }
    return own;
}

static patch moved(patch p, int64_t rows, int64_t columns) {
    p.data += rows * p.row_stride + columns * p.step;
    return p;
}

static patch result_matrix(const product *work, int64_t matrix) {
    patch out = work->out;
    out.data += matrix * work->job.rows * work->job.columns * rki_itemsize(out.dtype);
    return out;
}

static patch contiguous(char *data, rk_dtype dtype, int64_t columns) {
    return (patch){
        .data = data, .dtype = dtype, .row_stride = columns * rki_itemsize(dtype), .step = rki_itemsize(dtype)};
}

static patch run_sums_of(const product *work, int64_t run, int64_t matrix) {
    return moved(contiguous(work->run_sums, work->type, work->job.columns),
                 (run * work->num_matrices + matrix) * work->job.rows, 0);
}

/* A workspace has a run of each factor, and then the block's sums if they cannot be kept in the result. */
static void run_task(const product *work, int64_t task, char *workspace) {
    const rki_matmul_job *job = &work->job;
    const int64_t size = rki_itemsize(work->type), blocks = work->blocks_down * work->blocks_across;
    const int64_t run = task / blocks / work->num_matrices, matrix = task / blocks % work->num_matrices;
    const int64_t row = task % blocks / work->blocks_across * work->block.rows;
    const int64_t column = task % blocks % work->blocks_across * work->block.columns;
    run_shape shape = {.rows = rki_min(work->block.rows, job->rows - row),
                       .columns = rki_min(work->block.columns, job->columns - column)};
    char *left = workspace, *right = left + left_buffer_bytes(work->block, size);
    char *staged = right + right_buffer_bytes(work->block, size);

    const patch a = matrix_of(job, &job->a, matrix), b = matrix_of(job, &job->b, matrix);
    const patch out = moved(work->run_sums ? run_sums_of(work, run, matrix) : result_matrix(work, matrix), row, column);
    const bool is_direct = out.dtype == work->type && out.step == size;
    const patch sums = is_direct ? out : contiguous(staged, work->type, shape.columns);
    const int64_t begin = run * RKI_RUN, end = work->run_sums ? rki_min(begin + RKI_RUN, job->depth) : job->depth;
    for (int64_t k = begin; k < end; k += RKI_RUN) {
        shape.depth = rki_min(RKI_RUN, end - k);
        const patch packed_a = ISA(pack_left)(moved(a, row, k), shape, left);
        const panels packed_b = ISA(pack_right)(moved(b, k, column), shape, right);
        ISA(multiply_run)(packed_a, packed_b, shape, sums, k == begin);
    }
    if (!is_direct)
        ISA(convert_patch)(out, sums, shape.rows, shape.columns);
}

/* The pool tends to give each thread the same share of the tasks, so starting the search by that share finds the
 * workspace that is in the thread's own cache. */
static void run_tasks(void *context, int64_t begin, int64_t end) {
    product *work = context;
    int64_t own = begin / rki_ceil_div(count_tasks(work), work->num_workspaces);
    while (atomic_exchange(&work->is_held[own], true))
        own = (own + 1) % work->num_workspaces;
    for (int64_t task = begin; task < end; task++)
        run_task(work, task, work->workspaces + own * work->workspace_bytes);
    work->is_held[own] = false;
}

static void join_runs(const product *work) {
    const rki_matmul_job *job = &work->job;
    const map_rows totals = {.data = work->run_sums};
    for (int64_t run = 1; run < work->shared_runs; run++) {
        const map_rows operands[] = {totals, totals, {.data = run_sums_of(work, run, 0).data}};
        ISA(map_tile)(RKI_MAP_ADD, work->type, 0, operands, 1, work->num_matrices * job->rows * job->columns);
    }
    for (int64_t matrix = 0; matrix < work->num_matrices; matrix++)
        ISA(convert_patch)(result_matrix(work, matrix), run_sums_of(work, 0, matrix), job->rows, job->columns);
}

rk_status ISA(matmul)(const rki_matmul_job *job) {
    product work = {.job = *job,
                    .out = contiguous(job->out, job->dtype, job->columns),
                    .type = rki_compute_type(job->a.dtype),
                    .num_matrices = rki_product(job->batch_shape, 0, job->batch_ndim)};
    const int64_t size = rki_itemsize(work.type), threads = rk_get_num_threads();
    orient(&work);
    plan(&work, threads);

    const int64_t tasks = count_tasks(&work), grain = grain_for(task_weight(&work));
    work.num_workspaces = rki_max(1, rki_min(threads, tasks / grain));
    work.workspace_bytes = padded_row_bytes(left_buffer_bytes(work.block, size) + right_buffer_bytes(work.block, size) +
                                            work.block.rows * work.block.columns * size);
    const int64_t all_workspaces = work.num_workspaces * work.workspace_bytes;
    const int64_t shared_sums =
        work.shared_runs > 1 ? work.shared_runs * work.num_matrices * job->rows * job->columns : 0;
    rki_block scratch;
    RKI_TRY(rki_host_allocate((size_t)(all_workspaces + shared_sums * size), &scratch));
    work.workspaces = scratch.data;
    work.run_sums = shared_sums ? work.workspaces + all_workspaces : NULL;

    rki_parallel(tasks, grain, run_tasks, &work);
    if (work.run_sums)
        join_runs(&work);
    rki_host_release(&scratch);
    return RK_OK;
}
