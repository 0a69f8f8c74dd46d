/* Sends the gradient of a maximum to the term that won. A thread takes one column of one list. */
#include "cuda/kernels.cuh"

namespace rowkit {

template <class Number> static rk_status route(Call &call, const rki_route_max_job job) {
    const rki_slab source = job.terms.source;
    const rki_lists lists = job.terms.lists;
    const Divisor width(source.width), num_lists(lists.count);
    const rk_dtype type = rki_accumulator(source.dtype);
    return launch(call, source.outer * lists.count * source.width, [=] __device__(int64_t item) {
        const auto [slice, column] = width.split(item);
        const auto [matrix, list] = num_lists.split(slice);
        const int64_t begin = list_start(&lists, list), end = list_start(&lists, list + 1);
        int64_t winner = begin;
        Number best = 0;
        for (int64_t term = begin; term < end; term++) {
            const int64_t row = job.terms.rows ? job.terms.rows[term] : term;
            const Number value = load_number<Number>(
                source.data + matrix * source.outer_stride + row * source.row_stride, column, source.dtype);
            if (term == begin || beats(value, best)) {
                winner = term;
                best = value;
            }
        }
        const Number share = load_number<Number>(job.dout, item, type);
        for (int64_t term = begin; term < end; term++) {
            const int64_t position = matrix * lists.num_terms + (job.positions ? job.positions[term] : term);
            store_number<Number>(job.out, position * source.width + column, type, term == winner ? share : 0);
        }
    });
}

rk_status route_max(Call &call, const rki_route_max_job *job) {
    return with_number(job->terms.source.dtype, [&](auto number) { return route<decltype(number)>(call, *job); });
}

} // namespace rowkit
