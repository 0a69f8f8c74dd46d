/* A bundle spares a GPU a launch for each table of a model. While a thread has one, the back end holds its kernels
 * back. Each gets the thread's stage, which then rises by one. When the bundle is flushed, the stages run in order, and
 * the kernels of one kind in a stage run as one launch.
 *
 * So by default nothing is reordered. A caller that knows some work to be independent starts each part of it at the
 * same stage, and goes on from the highest that any part reached. Whatever cannot be held back, such as a download or
 * another thread's call, flushes the bundle first. Without a bundle, all of this does nothing. */
#pragma once

#include "core/backend.h"

/* Gives true if it began one, which takes a GPU and a thread without a bundle. Pass that to rki_end_bundle. */
bool rki_begin_bundle(const rki_backend *backend);

/* Flushes. Gives the failure of any flush, after which no more kernels were launched, or else `status`. */
rk_status rki_end_bundle(bool has_begun, rk_status status);

/* A flush may fail if a sort lacks memory. So a write must be flushed before the host takes it as done. */
rk_status rki_flush_bundle(void);

/* The device of the calling thread's bundle, or NULL. */
const rki_backend *rki_bundled_backend(void);

int64_t rki_get_stage(void);
void rki_set_stage(int64_t stage);
