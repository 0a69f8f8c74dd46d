/* Memory that may be larger than the machine's, because a nameless file lies behind it.
 *
 * The mapping is private, so a page that is written stays in memory, and the system never stalls a step to write it
 * back. Such pages are copied to the file only when memory runs short. No write to the memory can fail. */
#pragma once

#include "core/page_requests.h"

typedef struct rki_scratch_file rki_scratch_file;

rk_status rki_open_scratch_file(const char *folder, rki_scratch_file **result);

/* NULL is allowed. */
void rki_close_scratch_file(rki_scratch_file *file);

/* Gives it that size, a multiple of 64 KiB, and its space on the disk. Sets *data to where the memory now is. */
rk_status rki_extend_scratch_file(rki_scratch_file *file, int64_t bytes, char **data);

/* Starts to fetch some rows of a slab over the memory. Any number of threads may call it at once. */
void rki_fetch_scratch_rows(rki_scratch_file *file, const rki_slab *slab, const int64_t *rows, int64_t count);

/* The same for rows that are about to be written. It first makes room for them in memory, which may fail. */
rk_status rki_open_scratch_rows(rki_scratch_file *file, const rki_slab *slab, const int64_t *rows, int64_t count);
