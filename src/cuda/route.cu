/* The gradient of a reduction: sends each segment's gradient to its terms. A thread takes one column of one segment. */
#include "cuda/kernels.cuh"

namespace rowkit {

template <class Number> struct Column {
    const rki_route_job &job;
    const rki_ids &ids; /* in place of the terms' rows, unless their data is NULL; not for a product */
    const Guard &guard;
    int64_t matrix, row, column;
    int64_t begin, end;

    DEVICE_INLINE Number read(const rki_slab &slab, int64_t index) const {
        return load_number<Number>(row_in(slab, matrix, index), column, slab.dtype);
    }

    /* Negative if the term's id is skipped or bad. */
    DEVICE_INLINE int64_t source_row(int64_t term) const {
        return ids.data ? resolve(ids, ids.limit, guard, term) : job.terms.rows ? job.terms.rows[term] : term;
    }

    /* Term `begin - 1` stands for the value that the reduction started from. */
    DEVICE_INLINE Number value(int64_t term) const {
        return term < begin ? read(job.start, row) : read(job.terms.source, source_row(term));
    }

    DEVICE_INLINE void *share(int64_t term) const {
        const int64_t size = rki_itemsize(job.dout.dtype);
        if (term < begin)
            return row_in(job.dout, matrix, row) + column * size;
        const int64_t position = matrix * job.terms.segments.num_terms + (job.positions ? job.positions[term] : term);
        return static_cast<char *>(job.out) + (position * job.terms.source.width + column) * size;
    }

    DEVICE_INLINE void send(int64_t term, Number number) const { store_number(share(term), 0, job.dout.dtype, number); }

    DEVICE_INLINE int64_t find_winner(int64_t first) const {
        int64_t winner = first;
        bool has_best = first < begin;
        Number best = has_best ? value(first) : Number(0);
        for (int64_t term = begin; term < end; term++) {
            const int64_t named = source_row(term);
            if (named < 0)
                continue;
            const Number later = read(job.terms.source, named);
            const bool wins = job.reduction == RKI_REDUCE_MAX ? beats(later, best) : !is_nan(best) && !(later >= best);
            if (wins || !has_best) {
                winner = term;
                best = later;
                has_best = true;
            }
        }
        return winner;
    }

    DEVICE_INLINE void route_to_winner() const {
        const int64_t first = job.start.data ? begin - 1 : begin;
        const int64_t winner = job.reduction == RKI_REDUCE_LAST ? end - 1 : find_winner(first);
        const Number dout = read(job.dout, row);
        for (int64_t term = first; term < end; term++)
            send(term, term == winner ? dout : 0);
    }

    DEVICE_INLINE void route_product() const {
        Number before = value(begin - 1), after = read(job.dout, row);
        for (int64_t term = begin; term < end; term++) {
            send(term, before);
            before = times(before, value(term));
        }
        for (int64_t term = end - 1; term >= begin; term--) {
            send(term, times(load_number<Number>(share(term), 0, job.dout.dtype), after));
            after = times(after, value(term));
        }
        send(begin - 1, after);
    }
};

template <class Number> static rk_status route_columns(Call &call, const rki_route_job job) {
    const rki_slab source = job.terms.source;
    const int64_t capacity = rki_min(job.terms.segments.count, job.dout.rows);
    const Divisor width(source.width), num_segments(capacity);
    const rki_ids ids = job.terms.ids ? *job.terms.ids : rki_ids{};
    Guard guard;
    RKI_TRY(open_guard(call, ids.ticket, &guard));
    return launch(call, guard, source.outer * capacity * source.width, [=] __device__(int64_t item) {
        const auto [slice, column] = width.split(item);
        const auto [matrix, segment] = num_segments.split(slice);
        const rki_segments *segments = &job.terms.segments;
        if (segment >= live_segments(segments))
            return;
        const Column<Number> own = {.job = job,
                                    .ids = ids,
                                    .guard = guard,
                                    .matrix = matrix,
                                    .row = job.segment_rows ? job.segment_rows[segment] : segment,
                                    .column = column,
                                    .begin = segment_start(segments, segment),
                                    .end = segment_start(segments, segment + 1)};
        if (own.begin < own.end && job.reduction == RKI_REDUCE_PRODUCT)
            own.route_product();
        else if (own.begin < own.end)
            own.route_to_winner();
    });
}

rk_status route(Call &call, const rki_route_job *job) {
    return with_number(job->terms.source.dtype,
                       [&](auto number) { return route_columns<decltype(number)>(call, *job); });
}

} // namespace rowkit
