/* Several calls of the update op as one step. */
#pragma once

#include "dispatch/op.h"

/* Applies all of the calls, or none if one fails. Tapes and graphs see them one by one, which they can keep. */
rk_status rki_apply_updates(const rki_call *calls, int count);
