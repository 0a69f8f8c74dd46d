/* The records that say which of a file's tensors are quantised or keyed tables. */
#pragma once

#include "files/header.h"

/* A keyed table's vectors are stored under its name followed by these. */
enum { RKI_KEYS, RKI_AGES, RKI_WAITING_KEYS, RKI_WAITING_COUNTS, RKI_WAITING_AGES, RKI_NUM_VECTORS };
extern const char *const rki_vector_suffixes[RKI_NUM_VECTORS];

/* Marks the entries that are such tables, and fills in the file's `keyed` and `listed`. */
rk_status rki_read_tables(rk_file *file);
