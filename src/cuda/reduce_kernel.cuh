/* The kernel of the third primitive. One launch checks the offsets and ids, reduces every segment, and stores, adds or
 * applies the results. Its first blocks take the long segments, and the others the short ones. */
#pragma once

#include "cuda/long_segments.cuh"
#include "cuda/short_segments.cuh"

namespace rowkit {

/* A bag waits on memory, so it gains from a third block on each multiprocessor. From sm_100 on, that would spill. */
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 1000
constexpr int FEWEST_BAG_BLOCKS = FEWEST_BLOCKS;
#else
constexpr int FEWEST_BAG_BLOCKS = 3;
#endif

template <class C, bool Updates> struct ReduceRows {
    using Number = typename C::Number;
    static constexpr int FEWEST_BLOCKS = C::IS_COMMON && !Updates ? FEWEST_BAG_BLOCKS : rowkit::FEWEST_BLOCKS;
    static constexpr bool HAS_PLAIN_LOOP = C::IS_COMMON && !Updates;

    Reduction work;
    Divisor packs, capacity; /* in a row, and of segments */
    bool has_plain_terms;
    Stripes stripes;

    int64_t plan(const Call &call, int index, int count) {
        stripes.plan(call, work.job, index, count);
        const int64_t num_packs = work.job.terms.source.outer * capacity.value * packs.value;
        return stripes.num_items + rki_ceil_div(rki_max(num_packs, count_labels()), BLOCK_THREADS);
    }

    int64_t count_labels() const { return work.job.found_labels ? work.job.terms.segments.num_terms : 0; }

    DEVICE_INLINE void label_if_asked(int64_t term) const {
        const rki_segments &segments = work.job.terms.segments;
        if (work.job.found_labels && term < segments.num_terms)
            work.job.found_labels[term] =
                work.offsets.data ? find_segment(work.offsets, segments.count, term) : work.length.split(term).quotient;
    }

    DEVICE_INLINE void reduce_if_short(int64_t item) const {
        const rki_reduce_rows_job &job = work.job;
        if constexpr (!C::HAS_COLUMNS)
            label_if_asked(item);
        const auto [slice, pack] = packs.split(item);
        const auto [matrix, segment] = capacity.split(slice);
        if (matrix >= job.terms.source.outer || segment >= live_segments(&job.terms.segments))
            return;
        const Range offsets = offsets_of(work, segment);
        if (work.offsets.ticket && pack == 0) {
            if (segment == 0)
                check_offset(job.terms.segments, work.offsets_guard, 0, 0, offsets.begin);
            check_offset(job.terms.segments, work.offsets_guard, segment + 1, offsets.begin, offsets.end);
        }
        Range terms = terms_between(work, offsets);
        if (is_long(work, terms))
            return;
        const Place place = {.matrix = matrix, .segment = segment, .column = pack * C::COUNT};
        ShortSum<C> sum = {};
        if constexpr (!Updates) {
            sum.sums = start_of<Number, C::COUNT>(job, place);
            if (job.reduction == RKI_REDUCE_LAST) {
                /* The terms that are passed over still count towards a norm. */
                sum.norm = (Number)(terms.end - terms.begin);
                terms.begin = rki_max(terms.begin, terms.end - 1);
            }
        }
        if constexpr (HAS_PLAIN_LOOP)
            if (has_plain_terms)
                terms.begin = job.terms.weights ? sum.template add_plain_terms<true>(work, place, terms)
                                                : sum.template add_plain_terms<false>(work, place, terms);
        sum.template take_terms<Updates>(work, place, terms);
        finish<C, Updates>(job, place, sum.sums, sum.norm);
    }

    DEVICE_INLINE void operator()(int64_t item) const {
        __shared__ SharedRun<Number> shared;
        if (item < stripes.num_items)
            LongSegments<C, Updates>{work, stripes, shared}.reduce(item);
        else
            reduce_if_short((item - stripes.num_items) * BLOCK_THREADS + threadIdx.x);
    }
};

inline rki_ids ids_of(const rki_terms &terms) {
    if (terms.ids)
        return *terms.ids;
    return {.data = terms.rows, .dtype = RK_INT64, .limit = INT64_MAX, .rule = {.bounds = RK_BOUNDS_SKIP}};
}

/* Describes a job for the kernel, and gives the kernel's guard. */
inline rk_status open_reduction(Call &call, const rki_reduce_rows_job &job, Reduction *work, Guard *guard) {
    const rki_segments &segments = job.terms.segments;
    const rki_given_offsets checked = {.data = segments.offsets, .dtype = RK_INT64};
    const rki_ids ids = ids_of(job.terms);
    *work = {.job = job,
             .offsets = job.terms.given_offsets.data ? job.terms.given_offsets : checked,
             .length = Divisor(segments.num_terms / segments.count),
             .ids = ids,
             .plain_limit = ids.rule.offset == 0 ? (uint32_t)rki_min(ids.limit, INT32_MAX) : 0,
             .padding_bits = ids.rule.has_padding_id ? (uint32_t)ids.rule.padding_id : UINT32_MAX,
             .has_runs = count_windows(&job) > 0};
    RKI_TRY(open_guard(call, work->offsets.ticket, &work->offsets_guard));
    RKI_TRY(open_guard(call, ids.ticket, &work->ids_guard));
    /* The offsets' check comes first, and so must be finished even after a bad id. */
    *guard = work->offsets.ticket ? work->offsets_guard : work->ids_guard;
    return RK_OK;
}

template <class C, bool Updates = false> rk_status reduce_columns(Call &call, const rki_reduce_rows_job &job) {
    ReduceRows<C, Updates> body = {};
    Guard guard;
    RKI_TRY(open_reduction(call, job, &body.work, &guard));
    body.packs = Divisor(job.terms.source.width / C::COUNT);
    body.capacity = Divisor(rki_min(job.terms.segments.count, job.target.rows));
    body.has_plain_terms = is_plain_sum(body.work);
    return launch_blocks(call, guard, body);
}

/* reduce_rows with RKI_SINK_UPDATE. It has a file of its own so that the two compile side by side. */
rk_status reduce_and_update(Call &call, const rki_reduce_rows_job &job);

} // namespace rowkit
