/* The C API on a GPU, or on the stand-in for one. It fails if there is neither. */
#include "check.h"

#define GPU RK_CUDA(0)

static rk_tensor *on_gpu(rk_tensor *tensor) {
    return MAKE(rk_to_device, tensor, GPU);
}

static void training_gives_the_cpus_bits(void) {
    rk_tensor *tables[] = {random_rows(1, RK_FLOAT32, 500, 20), on_gpu(random_rows(1, RK_FLOAT32, 500, 20))};
    rk_tensor *ids = MAKE(rk_reshape, random_ids(2, 3000, 500), 2, (int64_t[]){-1, 6});
    for (int i = 0; i < COUNT(tables); i++) {
        rk_tape *tape;
        OK(rk_tape_begin(&tables[i], 1, &tape));
        rk_tensor *bags = MAKE(rk_embedding_bag, tables[i], ids, NULL, NULL);
        rk_tensor *loss = MAKE(rk_reduce, RK_REDUCE_MEAN, MAKE(rk_unary, RK_SQUARE, bags), NULL);
        OK(rk_tape_end(tape, &loss, 1));
        rk_tensor *grad = MAKE(rk_tape_backward, tape, NULL);
        OK(rk_update(RK_SGD, &tables[i], &grad, 1, MAKE(rk_scalar, 0.5, RK_FLOAT32), NULL));
        rk_tape_free(tape);
    }
    CHECK(rk_tensor_device(tables[1]) == GPU && same(tables[0], tables[1]));
    CHECK(!same(tables[1], random_rows(1, RK_FLOAT32, 500, 20)));
}

static void count_release(void *count) {
    ++*(int *)count;
}

/* DLPack cannot describe such strides, so only C can give them to a GPU. */
static void strides_need_not_be_whole_elements(void) {
    static int releases;
    rk_tensor *bytes = MAKE(rk_zeros, &(rk_tensor_spec){RK_UINT8, 1, {16}, GPU}), *packed;
    const rk_wrap_options options = {(int64_t[]){5}, count_release, &releases, GPU};
    OK(rk_tensor_wrap(rk_tensor_data(bytes), RK_FLOAT32, 1, (int64_t[]){3}, &options, &packed));
    OK(rk_index_add(packed, IDS(2, 1, 2), on_gpu(FLOATS(1, 2, 4)), &(rk_index_add_options){.out = packed}, NULL));
    CHECK(same(MAKE(rk_gather, packed, IDS(2, 1, 0), NULL), FLOATS(5, 2, 0)));
    OK(rk_binary_in_place(RK_ADD, packed, packed));
    rk_tensor_release(packed);
    OK(rk_synchronize(GPU));
    CHECK(releases == 1);
}

static void errors_are_statuses(void) {
    const char *name;
    OK(rk_device_name(GPU, &name));
    FAILS(RK_ERROR_INDEX, "ids[1] is 2", rk_gather(on_gpu(FLOATS(1, 2)), IDS(0, 2), NULL, &made));
    FAILS(RK_ERROR_VALUE, "cuda:0", rk_binary(RK_ADD, on_gpu(FLOATS(1, 2)), FLOATS(1, 2), &made));
    FAILS(RK_ERROR_MEMORY, "cuda:0", rk_empty(&(rk_tensor_spec){RK_UINT8, 1, {INT64_C(1) << 50}, GPU}, &made));
    FAILS(RK_ERROR_DEVICE, "the last GPU", rk_synchronize(RK_CUDA(rk_cuda_count())));
}

int main(void) {
    run(training_gives_the_cpus_bits);
    run(strides_need_not_be_whole_elements);
    run(errors_are_statuses);
    rk_memory_stats stats;
    rk_get_memory_stats(&stats);
    CHECK(stats.gpu_allocated_bytes == 0);
    return 0;
}
