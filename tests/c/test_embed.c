/* What rowkit/embed.h offers to bindings, and the other functions that were published for them. */
#include "check.h"

static void count_call(void *counter) {
    ++*(int *)counter;
}

static void ignore(void *context) {
    (void)context;
}

/* Wraps two floats as a binding wraps an array, with a function that releases it. */
static rk_tensor *array_over(float *data) {
    return MAKE(rk_tensor_wrap, data, RK_FLOAT32, 1, (int64_t[]){2}, &(rk_wrap_options){.release = ignore});
}

static void dtypes_are_classified_and_promoted(void) {
    CHECK(rk_dtype_is_float(RK_BFLOAT16) && !rk_dtype_is_float(RK_UINT64) && !rk_dtype_is_float((rk_dtype)99));
    CHECK(rk_dtype_is_integer(RK_UINT8) && !rk_dtype_is_integer(RK_BOOL) && !rk_dtype_is_integer(RK_FLOAT16));
    CHECK(rk_promote_types(RK_INT8, RK_UINT8) == RK_INT16 && rk_promote_types(RK_FLOAT16, RK_BFLOAT16) == RK_FLOAT32);
    CHECK(rk_promote_types(RK_INT8, RK_UINT64) == RK_DTYPE_DEFAULT);
    CHECK(rk_promote_types(RK_INT8, RK_DTYPE_DEFAULT) == RK_DTYPE_DEFAULT);
}

static int long_jobs;

static void count_long_job(void) {
    long_jobs++;
}

static void only_a_long_job_calls_the_hook(void) {
    rk_tensor *small = FLOATS(1, 2), *large = random_rows(1, RK_FLOAT32, 4096, 256);
    rk_set_long_job_hook(count_long_job);
    MAKE(rk_unary, RK_EXP, small);
    CHECK(long_jobs == 0);
    MAKE(rk_unary, RK_EXP, large);
    CHECK(long_jobs > 0);
    rk_set_long_job_hook(NULL);
}

static void the_cpu_has_no_stream(void) {
    void *stream = &stream;
    OK(rk_join_stream("mine", RK_CPU, &stream));
    CHECK(stream == NULL && !rk_cuda_is_loaded());
    FAILS(RK_ERROR_VALUE, "mine: -1 is not a device", rk_join_stream("mine", -1, &stream));
    FAILS(RK_ERROR_VALUE, "NULL", rk_join_stream("mine", RK_CPU, NULL));
}

static void an_allocated_tensor_counts_its_writes_until_it_is_exposed(void) {
    void *data;
    rk_tensor *x = MAKE(rk_tensor_allocate, "mine", RK_FLOAT32, 1, (int64_t[]){2}, &data);
    memcpy(data, (float[]){1, 2}, 2 * sizeof(float));
    CHECK(!rk_tensor_is_exposed(x) && rk_tensor_write_count(x) == 0);
    OK(rk_binary_in_place(RK_ADD, x, x));
    CHECK(rk_tensor_write_count(x) == 1 && same(x, FLOATS(2, 4)));
    CHECK(rk_tensor_data(x) == data && rk_tensor_is_exposed(x));
    FAILS(RK_ERROR_VALUE, "mine: ", rk_tensor_allocate("mine", RK_FLOAT32, 1, (int64_t[]){-1}, &data, &made));
    FAILS(RK_ERROR_VALUE, "mine: ", rk_tensor_allocate("mine", RK_FLOAT32, 9, (int64_t[9]){0}, &data, &made));
    FAILS(RK_ERROR_VALUE, "NULL", rk_tensor_allocate("mine", RK_FLOAT32, 1, NULL, &data, &made));
}

static void mapped_bytes_are_refused_once_the_file_changes(void) {
    FILE *file = tmpfile();
    CHECK(file && fputs("abcd", file) >= 0 && fflush(file) == 0);
    rk_tensor *bytes = MAKE(rk_map_bytes, fileno(file), 1, 2);
    CHECK(same(bytes, tensor_of("bc", RK_UINT8, 2, -1)));
    OK(rk_tensor_check_mapping("mine", bytes));
    FAILS(RK_ERROR_VALUE, "at least 1", rk_map_bytes(fileno(file), 0, 0, &made));
    CHECK(fputs("e", file) >= 0 && fclose(file) == 0);
    FAILS(RK_ERROR_STATE, "mine: ", rk_tensor_check_mapping("mine", bytes));
}

static void an_alias_shares_the_bits(void) {
    rk_tensor *x = FLOATS(1), *bits = MAKE(rk_tensor_alias, x, RK_UINT32, true), *rewrapped;
    CHECK(rk_tensor_is_read_only(bits) && same(bits, tensor_of((uint32_t[]){0x3f800000}, RK_UINT32, 1, -1)));
    FAILS(RK_ERROR_TYPE, "same size", rk_tensor_alias(x, RK_INT64, false, &made));
    int releases = 0;
    OK(rk_tensor_rewrap(x, count_call, &releases, &rewrapped));
    CHECK(same(rewrapped, x) && releases == 0);
    rk_tensor_release(rewrapped);
    CHECK(releases == 1);
}

static void a_detached_alias_carries_no_gradient(void) {
    rk_tensor *x = FLOATS(3), *alias = MAKE(rk_tensor_alias, x, RK_DTYPE_DEFAULT, false), *grad;
    rk_tensor *detached = MAKE(rk_tensor_alias, x, RK_DTYPE_DEFAULT, false);
    rk_tensor *heir = MAKE(rk_tensor_alias, x, RK_DTYPE_DEFAULT, false);
    rk_tensor_detach(detached);
    rk_tensor_inherit_detachment(heir, detached);
    rk_tape *tape;
    OK(rk_tape_begin(&x, 1, &tape));
    CHECK(rk_carries_gradient(x) && rk_carries_gradient(alias));
    CHECK(!rk_carries_gradient(detached) && !rk_carries_gradient(heir));
    rk_tensor *y = MAKE(rk_binary, RK_MULTIPLY, x, heir);
    OK(rk_tape_end_for_backward(tape, &y, 1));
    OK(rk_tape_backward(tape, NULL, &grad));
    CHECK(same(keep(grad), FLOATS(3)) && !rk_carries_gradient(x));
    rk_tape_free(tape);
}

static void numbers_are_neither_wrapped_nor_rounded_early(void) {
    CHECK(same(MAKE(rk_astype_checked, IDS(255), RK_UINT8), tensor_of((uint8_t[]){255}, RK_UINT8, 1, -1)));
    FAILS(RK_ERROR_VALUE, "256 does not fit in uint8", rk_astype_checked(IDS(1, 256), RK_UINT8, &made));
    FAILS(RK_ERROR_TYPE, "not float32 to uint8", rk_astype_checked(FLOATS(1), RK_UINT8, &made));
    rk_tensor *half = MAKE(rk_astype, FLOATS(0x1p-10F), RK_FLOAT16), *scale = MAKE(rk_scalar, 0x1p20, RK_FLOAT32);
    CHECK(same(MAKE(rk_binary_as, RK_MULTIPLY, half, scale, RK_FLOAT16), MAKE(rk_astype, FLOATS(1024), RK_FLOAT16)));
    FAILS(RK_ERROR_VALUE, "RK_DIVIDE", rk_binary_as(RK_LESS, half, scale, RK_FLOAT16, &made));
    FAILS(RK_ERROR_TYPE, "not a float type", rk_binary_as(RK_ADD, half, scale, RK_INT8, &made));
}

static void a_monitor_reports_the_first_graph_break(void) {
    rk_tensor *x = FLOATS(1, 2), *stand_in;
    rk_graph *graph;
    rk_monitor *monitor;
    int breaks = 0;
    OK(rk_graph_begin(&x, 1, &stand_in, &graph));
    OK(rk_monitor_begin(graph, count_call, &breaks, &monitor));
    const rk_tensor_layout layout = rk_tensor_peek_layout(MAKE(rk_unique, keep(stand_in), NULL));
    CHECK(layout.shape[0] == 2 && layout.strides[0] == 4 && layout.num_bytes == 8 && breaks == 0);
    for (int i = 0; i < 2; i++) {
        rk_tensor_note_read(stand_in);
        CHECK(breaks == 1 && rk_graph_obstacle(graph));
    }
    rk_monitor_free(monitor);
    OK(rk_graph_end(graph, NULL, 0));
    FAILS(RK_ERROR_STATE, "monitor: ", rk_monitor_begin(graph, NULL, NULL, &monitor));
    rk_graph_free(graph);
}

typedef struct use {
    bool is_for_ops, is_for_host, is_tensor, is_written, is_returned;
} use;

static rk_hazard hazard_of(use how) {
    float data[] = {1, 2};
    rk_tensor *declared = array_over(data), *operand = array_over(data);
    rk_graph *graph;
    rk_monitor *monitor;
    OK(rk_graph_begin(NULL, 0, NULL, &graph));
    OK(rk_monitor_begin(graph, NULL, NULL, &monitor));
    rk_monitor_declare(monitor, RK_REACHABLE_OPS_ARRAY, &declared, how.is_for_ops);
    rk_monitor_declare(monitor, RK_REACHABLE_HOST_ARRAY, &declared, how.is_for_host);
    rk_monitor_declare(monitor, RK_REACHABLE_TENSOR, &operand, how.is_tensor);
    rk_tensor *result = MAKE(rk_unary, RK_EXP, operand);
    data[0] += how.is_written ? 1 : 0;
    const rk_hazard hazard = rk_monitor_check(monitor, how.is_returned ? &operand : &result, 1);
    rk_monitor_free(monitor);
    rk_graph_free(graph);
    return hazard;
}

static void a_monitor_finds_the_arrays_that_a_replay_would_get_wrong(void) {
    CHECK(hazard_of((use){.is_for_host = true}) == RK_HAZARD_NONE);
    CHECK(hazard_of((use){.is_for_ops = true, .is_written = true, .is_returned = true}) == RK_HAZARD_NONE);
    CHECK(hazard_of((use){.is_written = true}) == RK_HAZARD_CONSTANT_WRITTEN);
    CHECK(hazard_of((use){.is_returned = true}) == RK_HAZARD_CONSTANT_RETURNED);
    CHECK(hazard_of((use){.is_for_host = true, .is_tensor = true}) == RK_HAZARD_MEMORY_SHARED);
}

static void a_monitor_takes_no_keyed_table_for_an_array(void) {
    rk_tensor *table = MAKE(rk_keyed_new, 2, NULL);
    rk_graph *graph;
    rk_monitor *monitor;
    OK(rk_graph_begin(NULL, 0, NULL, &graph));
    OK(rk_monitor_begin(graph, NULL, NULL, &monitor));
    rk_tensor *rows = MAKE(rk_embedding_lookup, table, MAKE(rk_scalar_int, 7, RK_INT64), NULL);
    CHECK(rk_monitor_check(monitor, &rows, 1) == RK_HAZARD_NONE);
    rk_monitor_free(monitor);
    rk_graph_free(graph);
}

int main(void) {
    run(dtypes_are_classified_and_promoted);
    run(only_a_long_job_calls_the_hook);
    run(the_cpu_has_no_stream);
    run(an_allocated_tensor_counts_its_writes_until_it_is_exposed);
    run(mapped_bytes_are_refused_once_the_file_changes);
    run(an_alias_shares_the_bits);
    run(a_detached_alias_carries_no_gradient);
    run(numbers_are_neither_wrapped_nor_rounded_early);
    run(a_monitor_reports_the_first_graph_break);
    run(a_monitor_finds_the_arrays_that_a_replay_would_get_wrong);
    run(a_monitor_takes_no_keyed_table_for_an_array);
    return 0;
}
