/* Files that are mapped into memory, copy-on-write. Such memory changes if the file does, and faults if it shrinks. */
#pragma once

#include "core/tensor.h"

/* Makes a tensor, which must not be empty, over a file. RK_ERROR_MEMORY means that reading the file may still work. */
rk_status rki_map_tensor(const rki_spec *spec, int file, int64_t offset, rk_tensor **result);

/* Reads the same bytes into a new tensor. */
rk_status rki_read_tensor(const rki_spec *spec, int file, int64_t offset, rk_tensor **result);

static inline bool rki_is_mapped(const rk_tensor *tensor) {
    return tensor->storage->mapping != NULL;
}

/* Whether a tensor is mapped, or is a span or a lazy tensor that reads one which is. NULL is allowed. */
bool rki_reads_mapping(const rk_tensor *tensor);

/* Call these two around code that reads or writes tensors, any of which may be NULL or unmapped. In between, a page
 * that a file has lost reads as zeros. Each fails if a file has changed; otherwise the second returns `status`. The
 * second must be called even if the first fails. */
rk_status rki_begin_mapped_access(const char *name, rk_tensor *const *tensors, int count);
rk_status rki_end_mapped_access(const char *name, rk_tensor *const *tensors, int count, rk_status status);

/* Fails if a dense tensor is over a file that has changed. It is for memory that is about to be handed out. */
rk_status rki_check_mapping(const char *name, const rk_tensor *tensor);

/* Asks the system to start reading rows of a slab of one matrix in a mapped tensor. RKI_SKIPPED is allowed. */
void rki_request_rows(const rk_tensor *tensor, const rki_slab *slab, const int64_t *rows, int64_t count);
