/* Reduces a segment of one run. A thread takes some columns through it in order, so neighbours read a row together. */
#pragma once

#include "cuda/reduction.cuh"

namespace rowkit {

/* True if the terms are rows that ids of 4 or 8 bytes name, and are summed with at most a weight each. */
inline bool is_plain_sum(const Reduction &work) {
    const rki_terms &terms = work.job.terms;
    return work.job.reduction == RKI_REDUCE_SUM && work.ids.data && rki_itemsize(work.ids.dtype) >= 4 &&
           !terms.labels && !terms.has_heads && !terms.has_weights_by_row && !terms.rounds_products &&
           terms.source.row_stride >= 0 && terms.source.row_stride <= UINT32_MAX;
}

/* Finds the same columns of any row in one instruction. Left to itself, nvcc takes three or four. */
struct RowFinder {
    const char *first;
    uint32_t stride;

    DEVICE_INLINE RowFinder(const char *first, uint32_t stride) : first(first), stride(stride) {
#ifdef __CUDA_ARCH__
        /* This hides that the address is a sum, whose parts would be added anew for every row. */
        asm("" : "+l"(this->first));
#endif
    }

    DEVICE_INLINE const char *at(uint32_t row) const {
#ifdef __CUDA_ARCH__
        uint64_t offset;
        asm("mul.wide.u32 %0, %1, %2;" : "=l"(offset) : "r"(row), "r"(stride));
        return first + offset;
#else
        return first + (uint64_t)row * stride;
#endif
    }
};

template <class C> struct ShortSum {
    using Number = typename C::Number;

    typename C::Numbers sums;
    Number norm;

    /* A bag's loop, whose length tests/machine_code holds to a budget. It adds the terms of a plain sum, ROWS_IN_FLIGHT
     * at a time, until fewer are left or an id is not plain. It returns the term at which it stopped. */
    template <class Id, bool HasWeights>
    DEVICE_INLINE int64_t add_plain_terms(const Reduction &work, const Place &place, Range range) {
        const rki_terms &terms = work.job.terms;
        const uint32_t limit = work.plain_limit, padding = work.padding_bits;
        const rki_norm kind = work.job.norm;
        const RowFinder columns(row_in(terms.source, place.matrix, 0) +
                                    place.column / C::COUNT * sizeof(typename C::Raw),
                                (uint32_t)terms.source.row_stride);
        const Id *ids = static_cast<const Id *>(work.ids.data) + range.begin;
        const Number *weights = HasWeights ? static_cast<const Number *>(terms.weights) + range.begin : nullptr;
        const int count = (int)(range.end - range.begin);
        int done = 0;
#pragma unroll 1
        for (; done <= count - ROWS_IN_FLIGHT; done += ROWS_IN_FLIGHT, ids += ROWS_IN_FLIGHT) {
            Id own[ROWS_IN_FLIGHT];
            bool are_plain = true;
#pragma unroll
            for (int step = 0; step < ROWS_IN_FLIGHT; step++) {
                own[step] = ids[step];
                are_plain &= is_plain(own[step], limit, padding);
            }
            if (!are_plain)
                break;
            typename C::Raw rows[ROWS_IN_FLIGHT];
#pragma unroll
            for (int step = 0; step < ROWS_IN_FLIGHT; step++)
                rows[step] = C::read(terms, columns.at((uint32_t)own[step]), 0);
#pragma unroll
            for (int step = 0; step < ROWS_IN_FLIGHT; step++) {
                const Number weight = HasWeights ? weights[done + step] : 1;
#pragma unroll
                for (int i = 0; i < C::COUNT; i++) {
                    const Number value = C::number(terms, rows[step], i);
                    sums.items[i] += HasWeights ? value * weight : value;
                }
                if constexpr (HasWeights)
                    norm += share_of_norm(kind, weight);
            }
        }
        if constexpr (!HasWeights)
            norm = (Number)done;
        return range.begin + done;
    }

    template <bool HasWeights>
    DEVICE_INLINE int64_t add_plain_terms(const Reduction &work, const Place &place, Range range) {
        return rki_itemsize(work.ids.dtype) == 8 ? add_plain_terms<uint64_t, HasWeights>(work, place, range)
                                                 : add_plain_terms<uint32_t, HasWeights>(work, place, range);
    }

    /* Takes in any terms, by any reduction. An optimizer is only ever given sums. */
    template <bool OnlySums> DEVICE_INLINE void take_terms(const Reduction &work, const Place &place, Range range) {
        const rki_reduce_rows_job &job = work.job;
        bool is_empty = job.sink != RKI_SINK_ADD;
#pragma unroll 1
        for (int64_t first = range.begin; first < range.end; first += ROWS_IN_FLIGHT) {
            const Terms<Number, ROWS_IN_FLIGHT> terms(work, place.matrix, first,
                                                      (int)rki_min(range.end - first, ROWS_IN_FLIGHT));
            typename C::Raw rows[ROWS_IN_FLIGHT] = {};
#pragma unroll
            for (int step = 0; step < ROWS_IN_FLIGHT; step++)
                if (terms.rows[step] >= 0)
                    rows[step] = read_term<C>(job.terms, place.matrix, terms.rows[step], place.column);
            if (OnlySums || job.reduction == RKI_REDUCE_SUM) {
#pragma unroll
                for (int step = 0; step < ROWS_IN_FLIGHT; step++)
                    if (terms.rows[step] >= 0)
                        add(job, rows[step], terms.weights[step]);
            } else {
#pragma unroll
                for (int step = 0; step < ROWS_IN_FLIGHT; step++) {
                    if (terms.rows[step] >= 0)
                        take(job, rows[step], is_empty);
                    is_empty &= terms.rows[step] < 0;
                }
            }
        }
    }

    DEVICE_INLINE void add(const rki_reduce_rows_job &job, const typename C::Raw &row, Number weight) {
        const typename C::Numbers products = weighted<C>(job.terms, row, weight);
#pragma unroll
        for (int i = 0; i < C::COUNT; i++)
            sums.items[i] = plus(sums.items[i], products.items[i]);
        norm = plus(norm, share_of_norm(job.norm, weight));
    }

    /* For any reduction but a sum. It selects, because a branch for each element would cost more. */
    DEVICE_INLINE void take(const rki_reduce_rows_job &job, const typename C::Raw &row, bool is_first) {
        const bool multiplies = job.reduction == RKI_REDUCE_PRODUCT, is_max = job.reduction == RKI_REDUCE_MAX;
#pragma unroll
        for (int i = 0; i < C::COUNT; i++) {
            const Number so_far = sums.items[i], value = C::number(job.terms, row, i);
            const Number extreme = is_max ? maximum(so_far, value) : minimum(so_far, value);
            sums.items[i] = is_first ? value : multiplies ? times(so_far, value) : extreme;
        }
    }
};

} // namespace rowkit
