/* Basic indexing, and assignment to what it selects. */
#pragma once

#include "dispatch/scope.h"

/* Inserts axes of length 1, at the places in the result that the bits of `mask` name. */
rk_tensor *rki_insert_axes(rki_scope *scope, rk_tensor *x, unsigned mask);
