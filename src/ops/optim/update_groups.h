/* Several calls of the update op as one step. */
#pragma once

#include "ops/optim/update.h"

/* Applies all of the calls, or none if one fails. Tapes and graphs see them one by one, which they can keep. */
rk_status rki_apply_updates(const rki_call *calls, int count);

/* The same, but tapes and graphs learn only of a failure. `consent` may be NULL. */
rk_status rki_apply_updates_unobserved(const rki_call *calls, int count, const rki_consent *consent);
