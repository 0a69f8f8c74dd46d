/* Brings rows from the host to a target's dtype and device, a piece at a time, through buffers that were obtained
 * beforehand. Only reserving takes memory. */
#pragma once

#include "core/cuda_library.h"
#include "dispatch/operands.h"

/* The zero value is empty. Each tensor is a reference to a vector of bytes, or NULL. */
typedef struct rki_staging {
    rk_tensor *picked, *converted, *integers; /* on the host */
    rk_tensor *rows_on[RKI_MAX_GPUS], *places_on[RKI_MAX_GPUS];
} rki_staging;

/* The rows of a contiguous tensor on the host that an int64 vector there picks, or all of them if that is NULL. */
typedef struct rki_picked_rows {
    const rk_tensor *source, *picks;
} rki_picked_rows;

/* The number of elements in each of a dense tensor's rows. */
int64_t rki_row_width(const rk_tensor *tensor);

/* The most rows of that width in a piece. */
int64_t rki_rows_per_piece(int64_t width);

/* Makes room to bring pieces of up to `count` rows, and a place for each, to the dtype and the device of `target`. */
rk_status rki_reserve_staging(rki_staging *staging, const rk_tensor *target, rki_picked_rows rows, int64_t count);

/* Makes room for that many int64 in staging->integers, which are the caller's to use. */
rk_status rki_reserve_integers(rki_staging *staging, int64_t count);

/* Makes room for rki_stage_constant. */
rk_status rki_reserve_constant(rki_staging *staging, const rki_backend *backend, int64_t width);

void rki_free_staging(rki_staging *staging);

/* Gives `count` of the rows from `first` on. Like the next one's, the result lasts until either is called again. */
rk_status rki_stage_rows(rki_staging *staging, const rk_tensor *target, rki_picked_rows rows, int64_t first,
                         int64_t count, rki_slab *slab);

/* Gives a slab of the dtype and size that it has already, float32 or float64, in which every element is `value`. */
rk_status rki_stage_constant(rki_staging *staging, const rki_backend *backend, double value, rki_slab *slab);

/* Replaces the address of a piece's places on the host with their address on the device. */
rk_status rki_stage_places(rki_staging *staging, const rki_backend *backend, int64_t count, const int64_t **places);

/* Copies a staged piece to the consecutive rows of a dense tensor from `first` on. */
rk_status rki_write_piece(const rk_tensor *target, int64_t first, const rki_slab *piece);
