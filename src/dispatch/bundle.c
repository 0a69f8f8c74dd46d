#include "dispatch/bundle.h"

static _Thread_local const rki_backend *bundleed;

bool rki_begin_bundle(const rki_backend *backend) {
    if (!backend || !rki_is_gpu(backend) || bundleed || !backend->queue->begin_bundle())
        return false;
    bundleed = backend;
    return true;
}

rk_status rki_end_bundle(bool has_begun, rk_status status) {
    if (!has_begun)
        return status;
    const rki_queue *queue = bundleed->queue;
    bundleed = NULL;
    const rk_status flushed = queue->end_bundle();
    return flushed != RK_OK ? flushed : status;
}

rk_status rki_flush_bundle(void) {
    return bundleed ? bundleed->queue->flush_bundle() : RK_OK;
}

const rki_backend *rki_bundled_backend(void) {
    return bundleed;
}

int64_t rki_get_stage(void) {
    return bundleed ? *bundleed->queue->bundle_stage() : 0;
}

void rki_set_stage(int64_t stage) {
    if (bundleed)
        *bundleed->queue->bundle_stage() = stage;
}
