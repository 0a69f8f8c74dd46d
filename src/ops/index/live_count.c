#include "ops/index/live_count.h"

#include "dispatch/tasks.h"
#include "ops/dense/views.h"
#include "ops/index/gather_scatter.h"

static _Thread_local bool keeps_live_counts;

void rki_keep_live_counts(bool is_on) {
    keeps_live_counts = is_on;
}

bool rki_wants_live_count(const rk_tensor *like) {
    return like && rki_is_gpu(like->backend) && !rki_is_keyed(like) && (keeps_live_counts || rki_recording_graph());
}

static int64_t read_count(rki_scope *scope, const rk_tensor *live_count) {
    int64_t count = 0;
    RKI_STEP(scope, rki_download(live_count->backend, &count, live_count->data, sizeof count));
    return count;
}

/* ---- Dropping skipped rows ---- */

enum { KEPT_INDICES, KEPT_POSITIONS, KEPT_COUNT, NUM_KEPT };

/* The attribute says whether the result gets a live count. */
static int count_kept_results(const rki_call *call) {
    return *(const bool *)call->attrs ? NUM_KEPT : KEPT_COUNT;
}

static void make_kept(rki_scope *scope, const rki_call *call, const rki_spec *specs, rk_tensor **results) {
    rk_tensor *indices = rki_copy_of(scope, call->inputs[0], RK_INT64);
    rk_tensor *positions = rki_temporary(scope, call->inputs[0], RK_INT64);
    rk_tensor *offsets = rki_vector(scope, specs->backend, RK_INT64, 2);
    const rki_compact_job job = {.segments = {.count = 1, .num_terms = call->inputs[0]->size},
                                 .rows = rki_data(indices),
                                 .offsets = rki_data(offsets),
                                 .positions = rki_data(positions)};
    const rki_spec scalar = {.backend = specs->backend, .dtype = RK_INT64};
    RKI_STEP(scope, specs->backend->compact(&job));
    rk_tensor *live_count = RKI_DO(scope, rki_tensor_view, offsets, &scalar, NULL, sizeof(int64_t));
    int64_t count = call->inputs[0]->size;
    if (*(const bool *)call->attrs)
        results[KEPT_COUNT] = live_count;
    else
        count = read_count(scope, live_count);
    results[KEPT_INDICES] = rki_slice_rows(scope, indices, 0, count);
    results[KEPT_POSITIONS] = rki_slice_rows(scope, positions, 0, count);
}

rk_tensor *rki_drop_skipped(rki_scope *scope, rk_tensor *indices, rk_tensor *values, rk_tensor *meta) {
    static const rki_op op = {.name = "drop_skipped",
                              .attrs_bytes = sizeof(bool),
                              .flags = RKI_SIZED_BY_DATA | RKI_REFUSES_NOTHING,
                              .count_results = count_kept_results,
                              .make = make_kept};
    const bool has_live_count = rki_wants_live_count(indices);
    rk_tensor *kept[NUM_KEPT] = {0};
    rki_apply_in(scope, RKI_CALL(&op, &has_live_count, indices), kept);
    /* Every position is valid, and this rule spares a GPU from checking that. */
    const rki_indexing valid = rki_ids_of("gather", RK_BOUNDS_CLIP);
    rk_tensor *kept_values = RKI_DO(scope, rki_gather, &valid, values, kept[KEPT_POSITIONS], NULL);
    return rki_assemble_rows(scope, kept[KEPT_INDICES], kept_values, meta, kept[KEPT_COUNT]);
}

/* ---- Trimming ---- */

enum { INDICES, VALUES, COUNT };

static void make_trimmed(rki_scope *scope, const rki_call *call, const rki_spec *specs, rk_tensor **results) {
    (void)specs;
    const int64_t count = read_count(scope, call->inputs[COUNT]);
    results[INDICES] = rki_slice_rows(scope, call->inputs[INDICES], 0, count);
    results[VALUES] = rki_slice_rows(scope, call->inputs[VALUES], 0, count);
}

/* The inputs are the untrimmed values, and the gradient of the trimmed ones. */
static rk_status run_trim_backward(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    rk_tensor *dout = call->inputs[1], *live_rows = rki_slice_rows(scope, results[0], 0, dout->shape[0]);
    RKI_STEP(scope, rki_zero_new(results[0]));
    RKI_STEP(scope, rki_copy(live_rows, dout));
    return scope->status;
}

static rk_tensor *trim_gradient(rki_scope *scope, const rki_backward *backward, int input) {
    static const rki_op op = {
        .name = "trim_backward", .inputs = {RKI_SHAPE_ONLY, RKI_DIFFERENTIABLE}, .run = run_trim_backward};
    return RKI_EMIT(scope, &op, NULL, backward->call.inputs[input], backward->douts[VALUES]);
}

rk_tensor *rki_trim(rki_scope *scope, rk_tensor *rows) {
    static const rki_op op = {.name = "trim",
                              .flags = RKI_SIZED_BY_DATA | RKI_REFUSES_NOTHING,
                              .inputs = {[VALUES] = RKI_DIFFERENTIABLE},
                              .count_results = rki_two_results,
                              .constant_results = 1 << INDICES,
                              .make = make_trimmed,
                              .gradient = trim_gradient};
    if (!rows || !rows->parts[RKI_LIVE_COUNT] || keeps_live_counts)
        return rows;
    rk_tensor *const *parts = rows->parts, *live[2];
    rki_apply_in(scope, RKI_CALL(&op, NULL, parts[RKI_INDICES], parts[RKI_VALUES], parts[RKI_LIVE_COUNT]), live);
    rk_tensor *trimmed = rki_assemble_rows(scope, live[INDICES], live[VALUES], parts[RKI_META], NULL);
    if (trimmed) {
        trimmed->untrimmed = rk_tensor_retain(rows);
        trimmed->trimmed_in = rki_recording_graph();
    }
    return trimmed;
}

typedef struct counting {
    rk_tensor *const *rows;
    const rk_tensor *counts;
} counting;

static bool has_live_count(const rk_tensor *rows) {
    return rows && rows->parts[RKI_LIVE_COUNT];
}

static rk_status copy_count(void *context, int index) {
    const counting *work = context;
    if (!has_live_count(work->rows[index]))
        return RK_OK;
    rk_tensor *count = work->rows[index]->parts[RKI_LIVE_COUNT], *place;
    const rki_spec scalar = rki_spec_of(count);
    RKI_TRY(rki_tensor_view(work->counts, &scalar, NULL, index * (int64_t)sizeof(int64_t), &place));
    const rk_status status = rki_copy(place, count);
    rk_tensor_release(place);
    return status;
}

void rki_trim_all(rki_scope *scope, rk_tensor **rows, int count) {
    const rki_backend *gpu = NULL, *host = NULL;
    for (int i = 0; i < count; i++)
        gpu = has_live_count(rows[i]) ? rows[i]->backend : gpu;
    if (!gpu)
        return;
    RKI_STEP(scope, rki_find_backend("trim", RK_CPU, &host));
    counting work = {.rows = rows, .counts = rki_vector(scope, gpu, RK_INT64, count)};
    int64_t *counts = rki_data(rki_vector(scope, host, RK_INT64, count));
    RKI_STEP(scope, rki_run_tasks(&(rki_tasks){.count = count, .backend = gpu, .run = copy_count, .context = &work}));
    RKI_STEP(scope, rki_download(gpu, counts, work.counts->data, (size_t)count * sizeof *counts));
    for (int i = 0; i < count && !scope->status; i++) {
        if (!has_live_count(rows[i]))
            continue;
        rk_tensor *const *parts = rows[i]->parts;
        rows[i] = rki_assemble_rows(scope, rki_slice_rows(scope, parts[RKI_INDICES], 0, counts[i]),
                                    rki_slice_rows(scope, parts[RKI_VALUES], 0, counts[i]), parts[RKI_META], NULL);
    }
}

/* Indices that the program has written to, or may write to between replays, must be checked, so that a -1 among them
 * does not pass for RKI_SKIPPED. */
rk_tensor *rki_untrimmed(rk_tensor *rows) {
    const bool helps = rows && rows->untrimmed && rows->trimmed_in == rki_recording_graph() &&
                       rows->parts[RKI_INDICES]->storage->version == 0;
    return helps ? rows->untrimmed : rows;
}
