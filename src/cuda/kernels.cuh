/* The kernels, which core/backend.h describes, and the CUB algorithms under them. */
#pragma once

#include "cuda/elements.cuh"

namespace rowkit {

#define DECLARE_KERNEL(name) rk_status name(Call &call, const rki_##name##_job *job);
RKI_JOB_KERNELS(DECLARE_KERNEL)

rk_status group(Call &call, const rki_ids *ids, const rki_groups *groups);
size_t reduce_rows_workspace(const rki_reduce_rows_job *job);

/* If `rows` is NULL, it only checks the ids. */
rk_status resolve_ids(Call &call, const rki_ids *ids, int64_t *rows);
rk_status read_offsets(Call &call, const rki_read_offsets_job *job);
rk_status label_terms(Call &call, const rki_segments *segments, int64_t *labels);

/* ---- sort.cu, for uint32_t and uint64_t. These run even after a bad id, so they may write only scratch. ---- */

/* An array, and a spare one of its length. */
template <class T> struct Buffers {
    T *current, *spare;
};

/* A stable sort by the low `bits` of the keys, which may swap the buffers. */
template <class T> rk_status sort_pairs(Call &call, Buffers<T> &keys, Buffers<T> &values, int64_t count, int bits);

/* Replaces each value by the sum of those before it. */
template <class T> rk_status exclusive_sum(Call &call, T *values, int64_t count);

} // namespace rowkit
