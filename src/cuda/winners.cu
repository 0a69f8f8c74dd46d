/* Finds the terms that give each segment's maxima or minima, and sends the gradient to them, a column to a thread. */
#include "cuda/kernels.cuh"

namespace rowkit {

/* Reverses the order of numbers, so that the search for a maximum finds a minimum. */
template <class Number> DEVICE_INLINE Number reversed(Number value) {
    if constexpr (is_float<Number>)
        return -value;
    else
        return ~value;
}

template <class Number> static rk_status search_columns(Call &call, const rki_find_winners_job job) {
    const Divisor width(job.terms.source.width);
    const int64_t capacity = rki_min(job.terms.segments.count, job.num_rows);
    return launch(call, capacity * job.terms.source.width, [=] __device__(int64_t item) {
        const auto [segment, column] = width.split(item);
        const rki_terms &terms = job.terms;
        if (segment >= live_segments(&terms.segments))
            return;
        const int64_t begin = segment_start(&terms.segments, segment),
                      end = segment_start(&terms.segments, segment + 1);
        int64_t winner = RKI_SKIPPED;
        Number best = 0;
        for (int64_t term = begin; term < end; term++) {
            const char *row = row_in(terms.source, 0, terms.rows ? terms.rows[term] : term);
            const Number stored = load_number<Number>(row, column, terms.source.dtype);
            const Number value = job.reduction == RKI_REDUCE_MIN ? reversed(stored) : stored;
            if (term == begin || beats(value, best)) {
                winner = job.positions ? job.positions[term] : term;
                best = value;
            }
        }
        const int64_t row = job.segment_rows ? job.segment_rows[segment] : segment;
        job.winners[row * width.value + column] = static_cast<int32_t>(winner);
    });
}

rk_status find_winners(Call &call, const rki_find_winners_job *job) {
    return with_number(job->terms.source.dtype,
                       [&](auto number) { return search_columns<decltype(number)>(call, *job); });
}

template <class Number> static rk_status route_columns(Call &call, const rki_route_to_winners_job job) {
    const Divisor width(job.dout.width);
    return launch(call, job.segments.count * job.dout.width, [=] __device__(int64_t item) {
        const auto [segment, column] = width.split(item);
        const Number dout = load_number<Number>(row_in(job.dout, 0, segment), column, job.dout.dtype);
        const int64_t winner = job.winners[item], end = segment_start(&job.segments, segment + 1);
        for (int64_t term = segment_start(&job.segments, segment); term < end; term++)
            store_number(job.out, term * job.dout.width + column, job.dout.dtype, term == winner ? dout : Number(0));
    });
}

rk_status route_to_winners(Call &call, const rki_route_to_winners_job *job) {
    return with_number(job->dout.dtype, [&](auto number) { return route_columns<decltype(number)>(call, *job); });
}

} // namespace rowkit
