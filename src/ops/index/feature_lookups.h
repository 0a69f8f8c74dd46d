/* The commonest call of embedding_features, which has a kernel of its own: plain lookups in tables that are in memory.
 */
#pragma once

#include "dispatch/op.h"

/* Fills the result of a checked call and gives true, if it is such a call and every id is a row of its table. */
bool rki_try_plain_lookups(rki_scope *scope, const rki_call *call, rk_tensor *result);
