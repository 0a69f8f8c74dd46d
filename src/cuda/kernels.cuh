/* The entries of the back-end table, which core/backend.h describes, and the CUB algorithms under them. */
#ifndef ROWKIT_CUDA_KERNELS_CUH
#define ROWKIT_CUDA_KERNELS_CUH

#include "cuda/elements.cuh"

namespace rowkit {

rk_status copy_rows(Call &call, const rki_copy_rows_job *job);
rk_status group(Call &call, const rki_ids *ids, const rki_groups *groups);
rk_status reduce_rows(Call &call, const rki_reduce_rows_job *job);
size_t reduce_rows_workspace(const rki_reduce_rows_job *job);

/* With NULL `rows`, it only checks. */
rk_status resolve_ids(Call &call, const rki_ids *ids, int64_t *rows);
rk_status check_segments(Call &call, const rki_segments *segments, int ticket, int64_t *fault);
rk_status label_terms(Call &call, const rki_segments *segments, int64_t *labels);
rk_status compact(Call &call, const rki_compact_job *job);
rk_status copy_slices(Call &call, const rki_copy_slices_job *job);
rk_status locate(Call &call, const rki_locate_job *job);
rk_status unique(Call &call, const rki_unique_job *job);
rk_status route(Call &call, const rki_route_job *job);
rk_status find_winners(Call &call, const rki_find_winners_job *job);
rk_status route_to_winners(Call &call, const rki_route_to_winners_job *job);
rk_status one_hot(Call &call, const rki_one_hot_job *job);
rk_status update_rows(Call &call, const rki_update_rows_job *job);

rk_status map(Call &call, const rki_map_job *job);
rk_status reduce_flat(Call &call, const rki_reduce_flat_job *job);
rk_status fill_random(Call &call, const rki_random_job *job);

/* ---- sort.cu, for uint32_t and uint64_t. They ignore faults, so they may only write scratch. ---- */

/* An array, and a spare one of its length. */
template <class T> struct Buffers {
    T *current, *spare;
};

/* A stable sort by the low `bits` of the keys, which may swap the buffers. */
template <class T> rk_status sort_pairs(Call &call, Buffers<T> &keys, Buffers<T> &values, int64_t count, int bits);

/* Replaces each value by the sum of those before it. */
template <class T> rk_status exclusive_sum(Call &call, T *values, int64_t count);

} // namespace rowkit

#endif
