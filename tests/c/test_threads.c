/* The pool, and callers on several threads at once. ThreadSanitizer runs these too. */
#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier): it declares pthread_setattr_default_np.
#include "check.h"

#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

enum { CALLERS = 3, ROUNDS = 3, ROWS = 3000, WIDTH = 24, BAGS = 2500, BAG = 8, NUM_RESULTS = 6 };

/* What all callers read, and what one thread alone makes of it. */
static struct {
    rk_tensor *table, *ids, *expected[NUM_RESULTS];
} shared;

static rk_status loss_of(void *context, rk_tensor **loss) {
    rk_tensor *bags = MAKE(rk_embedding_bag, context, shared.ids, NULL, NULL);
    return rk_reduce(RK_REDUCE_SUM, MAKE(rk_binary, RK_MULTIPLY, bags, bags), NULL, loss);
}

/* Each op has enough work to share. */
static void compute(rk_tensor **results) {
    rk_tensor *own = MAKE(rk_astype, shared.table, RK_FLOAT32), *grad;
    results[0] = MAKE(rk_gather, shared.table, shared.ids, NULL);
    results[1] = MAKE(rk_index_add, shared.table, shared.ids, results[0], NULL);
    results[2] = MAKE(rk_unique, shared.ids, NULL);
    results[3] =
        MAKE(rk_segment_reduce, results[0], shared.ids, ROWS, &(rk_segment_reduce_options){.reduce = RK_SEGMENT_MAX});
    OK(rk_value_and_grad(loss_of, own, &own, 1, &results[4], &grad));
    keep(results[4]);
    keep(grad);
    OK(rk_update(RK_SGD, &own, &grad, 1, MAKE(rk_scalar, 0.01, RK_FLOAT64), NULL));
    results[5] = own;
}

static void set_up(void) {
    OK(rk_set_num_threads(1));
    shared.table = random_rows(1, RK_FLOAT32, ROWS, WIDTH);
    shared.ids = MAKE(rk_reshape, random_ids(2, (int64_t)BAGS * BAG, ROWS), 2, (int64_t[]){BAGS, BAG});
    compute(shared.expected);
    OK(rk_set_num_threads(4));
}

static void check_results(void) {
    rk_tensor *results[NUM_RESULTS];
    compute(results);
    for (int i = 0; i < NUM_RESULTS; i++)
        CHECK(same(results[i], shared.expected[i]));
}

static void *do_nothing(void *unused) {
    return unused;
}

/* It must come first, since workers never end. */
static void test_ops_do_without_the_workers_that_cannot_start(void) {
    pthread_attr_t usual, impossible;
    pthread_t thread;
    CHECK(pthread_getattr_default_np(&usual) == 0 && pthread_attr_init(&impossible) == 0);
    CHECK(pthread_attr_setstacksize(&impossible, (size_t)1 << 60) == 0 && pthread_setattr_default_np(&impossible) == 0);
    CHECK(pthread_create(&thread, NULL, do_nothing, NULL) != 0);
    set_up();
    check_results();
    CHECK(pthread_setattr_default_np(&usual) == 0);
    check_results();
}

static _Atomic int num_calling;

static void *call(void *caller) {
    const int64_t bad_id = ROWS + *(int *)caller;
    char phrase[32];
    (void)snprintf(phrase, sizeof phrase, "is %d,", (int)bad_id);
    for (int round = 0; round < ROUNDS; round++) {
        check_results();
        FAILS(RK_ERROR_INDEX, phrase, rk_gather(shared.table, IDS(0, bad_id), NULL, &made));
        release_kept();
    }
    num_calling--;
    return NULL;
}

static void test_callers_keep_their_results_and_errors_while_the_settings_change(void) {
    pthread_t threads[CALLERS];
    int callers[CALLERS];
    set_up();
    num_calling = CALLERS;
    for (int i = 0; i < CALLERS; i++) {
        callers[i] = i;
        CHECK(pthread_create(&threads[i], NULL, call, &callers[i]) == 0);
    }
    for (int turn = 0; num_calling > 0; turn++) {
        rk_memory_stats stats;
        OK(rk_set_num_threads(1 + turn % 5));
        rk_empty_cache();
        rk_get_memory_stats(&stats);
        CHECK(stats.allocated_bytes > 0);
        nanosleep(&(struct timespec){0, 500000}, NULL);
    }
    for (int i = 0; i < CALLERS; i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
}

int main(void) {
    run(test_ops_do_without_the_workers_that_cannot_start);
    run(test_callers_keep_their_results_and_errors_while_the_settings_change);
}
