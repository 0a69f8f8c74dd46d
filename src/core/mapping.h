/* Files that are mapped into memory, copy-on-write. */
#ifndef ROWKIT_CORE_MAPPING_H
#define ROWKIT_CORE_MAPPING_H

#include "core/tensor.h"

/* Maps a tensor's bytes, of which there are some. */
rk_status rki_tensor_from_file(const rki_spec *spec, int file, int64_t offset, rk_tensor **result);

bool rki_is_mapped(const rk_tensor *tensor);

/* Asks the system to start reading rows of a slab of one matrix in a mapped tensor. RKI_SKIPPED is allowed. */
void rki_request_rows(const rk_tensor *tensor, const rki_slab *slab, const int64_t *rows, int64_t count);

#endif
