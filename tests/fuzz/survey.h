/* Takes a file through every function of the file reader. */
#pragma once

#include "rowkit/rowkit.h"

/* Writes to `out`, as JSON with texts in hexadecimal, all that the reader says of a file. Returns the status of opening
 * it, or RK_ERROR_MEMORY if any step gave that. It aborts if memory or a descriptor has leaked. files.py calls it. */
RK_API rk_status survey_file(const char *path, char *out, size_t capacity);
