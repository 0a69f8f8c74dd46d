/* A job of reduce_rows as its kernel sees it, and the steps that short and long segments share. */
#pragma once

#include "cuda/columns.cuh"
#include "cuda/update.cuh"

namespace rowkit {

/* The rows that a thread loads before it adds any. */
constexpr int ROWS_IN_FLIGHT = 4;

struct Reduction {
    rki_reduce_rows_job job;
    rki_given_offsets offsets; /* the job's, checked or not; NULL data if the segments are equally long */
    Divisor length;            /* of each segment, if so, and at least 1 */
    rki_ids ids;               /* the job's ids or rows; NULL data if term i is row i */
    /* A plain id is its own row. Any id below this limit is plain, unless its low 32 bits are the padding id's. */
    uint32_t plain_limit, padding_bits;
    Guard offsets_guard, ids_guard;
    bool has_runs; /* some segments may be long, which is to say cut into several runs */
};

struct Range {
    int64_t begin, end;
};

/* Offsets as they are stored, which may be bad. */
DEVICE_INLINE Range offsets_of(const Reduction &work, int64_t segment) {
    /* Without any terms these offsets are bad, and so stand for none. */
    if (!work.offsets.data)
        return {segment * work.length.value, (segment + 1) * work.length.value};
    return {offset_at(work.offsets, segment), offset_at(work.offsets, segment + 1)};
}

/* The terms between two offsets, or none if those are bad. */
DEVICE_INLINE Range terms_between(const Reduction &work, Range offsets) {
    const bool are_good =
        0 <= offsets.begin && offsets.begin <= offsets.end && offsets.end <= work.job.terms.segments.num_terms;
    return are_good ? offsets : Range{};
}

DEVICE_INLINE bool is_long(const Reduction &work, Range terms) {
    return work.has_runs && terms.end - terms.begin > RKI_RUN;
}

template <class Id> DEVICE_INLINE bool is_plain(Id id, uint32_t plain_limit, uint32_t padding_bits) {
    return ((std::make_unsigned_t<Id>)id < plain_limit) & ((uint32_t)id != padding_bits);
}

template <class Id, int Count>
DEVICE_INLINE void load_ids_of(const void *ids, int64_t first, int count, int64_t (&out)[Count]) {
#pragma unroll
    for (int i = 0; i < Count; i++)
        if (i < count)
            out[i] = static_cast<const Id *>(ids)[first + i];
}

/* Up to `Count` consecutive terms. Each step is taken for all of them, so that their loads are in flight together. */
template <class Number, int Count> struct Terms {
    int64_t rows[Count]; /* negative where there is no term, or its id is skipped or bad */
    Number weights[Count];

    DEVICE_INLINE Terms(const Reduction &work, int64_t matrix, int64_t first, int count) {
        const rki_terms &terms = work.job.terms;
        find_rows(work, first, count);
#pragma unroll
        for (int i = 0; i < Count; i++) {
            const int64_t term = terms.has_weights_by_row ? rows[i] : first + i;
            const int64_t place = terms.has_heads ? term * terms.source.outer + matrix : term;
            const rk_dtype dtype = is_float<Number> ? dtype_of<Number> : terms.source.dtype;
            weights[i] = terms.weights && rows[i] >= 0 ? load_accumulated<Number>(terms.weights, place, dtype) : 1;
        }
#pragma unroll
        for (int i = 0; i < Count; i++)
            if (terms.labels && rows[i] >= 0)
                rows[i] = terms.labels[rows[i]];
    }

    DEVICE_INLINE void find_rows(const Reduction &work, int64_t first, int count) {
        const rki_ids &ids = work.ids;
#pragma unroll
        for (int i = 0; i < Count; i++)
            rows[i] = i < count ? first + i : RKI_SKIPPED;
        if (!ids.data)
            return;
        if (ids.dtype == RK_INT64)
            load_ids_of<int64_t>(ids.data, first, count, rows);
        else if (ids.dtype == RK_INT32)
            load_ids_of<int32_t>(ids.data, first, count, rows);
        bool are_plain = ids.dtype == RK_INT64 || ids.dtype == RK_INT32;
#pragma unroll
        for (int i = 0; i < Count; i++)
            are_plain &= i >= count || is_plain(rows[i], work.plain_limit, work.padding_bits);
        if (are_plain)
            return;
        /* A loop keeps this long step from being compiled `Count` times, and registers cannot be indexed. */
#pragma unroll 1
        for (int step = 0; step < count; step++) {
            const int64_t row = resolve(ids, ids.limit, work.ids_guard, first + step);
#pragma unroll
            for (int i = 0; i < Count; i++)
                rows[i] = i == step ? row : rows[i];
        }
    }
};

template <class C>
DEVICE_INLINE typename C::Raw read_term(const rki_terms &terms, int64_t matrix, int64_t row, int64_t column) {
    if constexpr (C::HAS_ADDENDS)
        return C::add_up(terms, row, column);
    else if constexpr (C::HAS_COLUMNS)
        return C::read(terms, row_in(terms.source, matrix, row), column);
    else
        return {};
}

template <class C>
DEVICE_INLINE typename C::Numbers weighted(const rki_terms &terms, const typename C::Raw &raw,
                                           typename C::Number weight) {
    typename C::Numbers products;
#pragma unroll
    for (int i = 0; i < C::COUNT; i++)
        products.items[i] = times(C::number(terms, raw, i), weight);
    if constexpr (std::is_same_v<typename C::Number, float>) {
        if (terms.rounds_products) {
#pragma unroll
            for (int i = 0; i < C::COUNT; i++)
                products.items[i] = rounded(products.items[i], terms.source.dtype);
        }
    }
    return products;
}

/* What a term adds to its segment's norm, before any root is taken. */
template <class Number> DEVICE_INLINE Number share_of_norm(rki_norm norm, Number weight) {
    return norm == RKI_ROOT_OF_SQUARED_WEIGHTS ? times(weight, weight) : weight;
}

/* RKI_REDUCE_LAST is a reduction of one term. */
template <class Number> DEVICE_INLINE Number reduced(rki_reduction reduction, Number so_far, Number term) {
    switch (reduction) {
    case RKI_REDUCE_SUM: return plus(so_far, term);
    case RKI_REDUCE_PRODUCT: return times(so_far, term);
    case RKI_REDUCE_MAX: return maximum(so_far, term);
    default: return minimum(so_far, term);
    }
}

/* Where some columns of a segment's result go. */
struct Place {
    int64_t matrix, segment, column;
};

DEVICE_INLINE int64_t row_of_segment(const rki_reduce_rows_job &job, int64_t segment) {
    return job.target_rows ? job.target_rows[segment] : segment;
}

/* What a segment's first run starts from. */
template <class Number, int Count>
DEVICE_INLINE Pack<Number, Count> start_of(const rki_reduce_rows_job &job, const Place &place) {
    if (job.sink != RKI_SINK_ADD)
        return {};
    const char *row = row_in(job.target, place.matrix, row_of_segment(job, place.segment));
    return load_numbers<Number, Count>(row, place.column, job.target.dtype);
}

/* Sends a segment's result to the job's sink. An optimizer takes many registers, so other sinks get kernels without. */
template <class C, bool Updates, class Number, int Count>
DEVICE_INLINE void finish(const rki_reduce_rows_job &job, const Place &place, Pack<Number, Count> sums, Number norm) {
    if constexpr (is_float<Number>) {
        if (job.divisors || job.norm != RKI_NO_NORM) {
            const Number divisor = job.divisors ? static_cast<const Number *>(job.divisors)[place.segment]
                                   : job.norm == RKI_ROOT_OF_SQUARED_WEIGHTS ? root(norm)
                                                                             : norm;
#pragma unroll
            for (int i = 0; i < Count; i++)
                sums.items[i] = !C::HAS_COLUMNS ? divisor : divisor == 0 ? 0 : sums.items[i] / divisor;
        }
    }
    const int64_t row = row_of_segment(job, place.segment);
    if constexpr (Updates)
        update_pack(job.update, job.target, row, place.column, sums);
    else if constexpr (Count == 1)
        store_number(row_in(job.target, place.matrix, row), place.column, job.target.dtype, sums.items[0]);
    else
        store_numbers(row_in(job.target, place.matrix, row), place.column, job.target.dtype, sums);
}

} // namespace rowkit
