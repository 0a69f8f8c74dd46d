/* Memory on loan from another library's allocator, which reuses a block in the order of one stream. */
#pragma once

#include "core/tensor.h"

/* Takes a block from the calling thread's allocator for this device, if it has one, and otherwise from the back end. */
rk_status rki_allocate(const rki_backend *backend, size_t bytes, rki_block *block);

/* Releases such a block, or a borrowed storage's. */
void rki_release(const rki_backend *backend, const rki_block *block);

/* Turns the borrowed memory of a storage on a GPU into a loan, if the calling thread has an allocator there. */
rk_status rki_borrow_as_loan(rki_storage *storage);

/* Asks the calling thread's allocator for this device to empty its cache. Gives false if it has none. */
bool rki_reclaim(rk_device device);
