#include "dispatch/checks.h"

#include "core/number.h"
#include "core/pool.h"
#include "dispatch/bundle.h"

#include <stdio.h>

/* The queued checks are all on one device, and check i has ticket i + 1. Their tensors are retained. An entry without
 * `explain` is a counter from rki_count_unless_failed, which is decremented again if an earlier check fails. */
typedef RKI_ARRAY(rki_check) check_list;

static _Thread_local check_list queued;
static _Thread_local int depth;
/* 1 more than the index of the feature that is running, or 0. */
static _Thread_local int running_feature;

static rk_status name_feature(rk_status status, int feature) {
    if (status == RK_OK || status == RK_ERROR_MEMORY || feature == 0)
        return status;
    char message[RKI_MESSAGE_BYTES];
    snprintf(message, sizeof message, "%s", rk_last_error());
    return RKI_FAIL(status, "feature %d: %s", feature - 1, message);
}

void rki_begin_feature(int index) {
    running_feature = index + 1;
}

rk_status rki_end_feature(rk_status status) {
    const int feature = running_feature;
    running_feature = 0;
    return name_feature(status, feature);
}

static void add_to(const rk_tensor *counter, int64_t change) {
    rki_store_wrapped(counter->data, RK_INT64, (uint64_t)rki_load_integer(counter->data, RK_INT64) + (uint64_t)change);
}

/* A queued check came before whatever gave `status`, so its failure takes precedence. */
static rk_status settle(rk_status status) {
    const check_list checks = queued;
    if (checks.count == 0)
        return status;
    queued = (check_list){0};
    rki_scope scope;
    rki_scope_open(&scope);
    rki_scope_check(&scope, status);
    int ticket = 0;
    int64_t position;
    rki_announce_long_job();
    rk_status earlier = checks.items[0].tensor->backend->queue->collect_fault(&ticket, &position);
    if (earlier == RK_OK && ticket > 0) {
        const rki_check *failed = &checks.items[ticket - 1];
        earlier = name_feature(failed->explain(failed, position), failed->feature);
        running_feature = 0;
    }
    if (earlier != RK_OK)
        scope.status = RK_OK;
    rki_scope_check(&scope, earlier);
    for (int i = 0; i < checks.count; i++) {
        if (!checks.items[i].explain && ticket > 0 && i >= ticket)
            add_to(checks.items[i].tensor, -1);
        rk_tensor_release(checks.items[i].tensor);
    }
    RKI_FREE_ARRAY(checks);
    return rki_scope_close(&scope, RK_OK);
}

rk_status rki_settle_checks(void) {
    return settle(RK_OK);
}

rk_status rki_before_writing_on(const rki_backend *backend) {
    if (rki_num_gpus > 0 && rki_bundled_backend() != backend)
        RKI_TRY(rki_flush_bundle());
    const bool is_elsewhere = rki_num_gpus > 0 && queued.count > 0 && queued.items[0].tensor->backend != backend;
    return is_elsewhere ? settle(RK_OK) : RK_OK;
}

rk_status rki_queue_check(const rki_check *check, int *ticket) {
    *ticket = 0;
    if (!rki_is_gpu(check->tensor->backend))
        return RK_OK;
    RKI_TRY(queued.count >= RKI_MAX_TICKETS ? settle(RK_OK) : rki_before_writing_on(check->tensor->backend));
    if (!RKI_PUSH(queued, *check))
        return RKI_OUT_OF_MEMORY();
    rk_tensor_retain(check->tensor);
    queued.items[queued.count - 1].feature = running_feature;
    *ticket = queued.count;
    return RK_OK;
}

rk_status rki_make_room_for_checks(int count) {
    return queued.count + count > RKI_MAX_TICKETS ? settle(RK_OK) : RK_OK;
}

rk_status rki_count_unless_failed(rk_tensor *counter) {
    if (queued.count > 0 && RKI_PUSH(queued, (rki_check){.tensor = counter}))
        rk_tensor_retain(counter);
    else
        RKI_TRY(settle(RK_OK));
    add_to(counter, 1);
    rki_touch(counter);
    return RK_OK;
}

bool rki_begin_deferring(void) {
    depth++;
    return true;
}

rk_status rki_end_deferring(rk_status status) {
    if (--depth > 0 && status == RK_OK)
        return RK_OK;
    const rk_status settled = settle(status);
    if (settled != status)
        rki_notify(RKI_OP_FAILED, NULL);
    return settled;
}

int rki_pause_deferring(void) {
    const int outer_depth = depth;
    depth = 0;
    return outer_depth;
}

void rki_go_on_deferring(int outer_depth) {
    depth = outer_depth;
}

rk_status rki_download(const rki_backend *backend, void *host, const void *data, size_t bytes) {
    if (!rki_is_gpu(backend)) {
        memcpy(host, data, bytes);
        return RK_OK;
    }
    rki_announce_long_job();
    return settle(backend->queue->download(host, data, bytes));
}
