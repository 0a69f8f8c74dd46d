/* The gradient of a fold: sends each list's gradient to its terms. A thread takes one column of one list. */
#include "cuda/kernels.cuh"

namespace rowkit {

template <class Number> struct Column {
    const rki_route_job &job;
    int64_t matrix, row, column;
    int64_t begin, end;

    DEVICE_INLINE Number read(const rki_slab &slab, int64_t index) const {
        return load_number<Number>(row_in(slab, matrix, index), column, slab.dtype);
    }

    /* The term before the first is the start. */
    DEVICE_INLINE Number value(int64_t term) const {
        return term < begin ? read(job.start, row)
                            : read(job.terms.source, job.terms.rows ? job.terms.rows[term] : term);
    }

    DEVICE_INLINE void *share(int64_t term) const {
        const int64_t size = rki_itemsize(job.dout.dtype);
        if (term < begin)
            return row_in(job.dout, matrix, row) + column * size;
        const int64_t position = matrix * job.terms.lists.num_terms + (job.positions ? job.positions[term] : term);
        return static_cast<char *>(job.out) + (position * job.terms.source.width + column) * size;
    }

    DEVICE_INLINE void send(int64_t term, Number number) const { store_number(share(term), 0, job.dout.dtype, number); }

    DEVICE_INLINE int64_t find_winner(int64_t first) const {
        int64_t winner = first;
        Number best = value(first);
        for (int64_t term = first + 1; term < end; term++) {
            const Number later = value(term);
            if (job.fold == RKI_FOLD_MAX ? beats(later, best) : !is_nan(best) && !(later >= best)) {
                winner = term;
                best = later;
            }
        }
        return winner;
    }

    DEVICE_INLINE void route_to_winner() const {
        const int64_t first = job.start.data ? begin - 1 : begin;
        const int64_t winner = job.fold == RKI_FOLD_LAST ? end - 1 : find_winner(first);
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
    const int64_t capacity = rki_min(job.terms.lists.count, job.dout.rows);
    const Divisor width(source.width), num_lists(capacity);
    return launch(call, source.outer * capacity * source.width, [=] __device__(int64_t item) {
        const auto [slice, column] = width.split(item);
        const auto [matrix, list] = num_lists.split(slice);
        const rki_lists *lists = &job.terms.lists;
        if (list >= live_lists(lists))
            return;
        const Column<Number> own = {job,
                                    matrix,
                                    job.list_rows ? job.list_rows[list] : list,
                                    column,
                                    list_start(lists, list),
                                    list_start(lists, list + 1)};
        if (own.begin < own.end && job.fold == RKI_FOLD_PRODUCT)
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
