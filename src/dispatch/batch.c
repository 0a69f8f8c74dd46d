#include "dispatch/batch.h"

static _Thread_local const rki_backend *batched;

bool rki_begin_batch(const rki_backend *backend) {
    if (!backend || !rki_is_gpu(backend) || batched || !backend->queue->begin_batch())
        return false;
    batched = backend;
    return true;
}

rk_status rki_end_batch(bool has_begun, rk_status status) {
    if (!has_begun)
        return status;
    const rki_queue *queue = batched->queue;
    batched = NULL;
    const rk_status flushed = queue->end_batch();
    return flushed != RK_OK ? flushed : status;
}

rk_status rki_flush_batch(void) {
    return batched ? batched->queue->flush_batch() : RK_OK;
}

const rki_backend *rki_batched_backend(void) {
    return batched;
}

int64_t rki_get_stage(void) {
    return batched ? *batched->queue->batch_stage() : 0;
}

void rki_set_stage(int64_t stage) {
    if (batched)
        *batched->queue->batch_stage() = stage;
}
