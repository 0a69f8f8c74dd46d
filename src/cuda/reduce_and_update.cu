/* Chooses the kernel of reduce_rows that hands each sum to an optimizer. */
#include "cuda/reduce_kernel.cuh"

namespace rowkit {

template <class Packed, class Single> static rk_status sum_floats(Call &call, const rki_reduce_rows_job &job) {
    using Number = typename Packed::Number;
    static_assert(Packed::COUNT == UPDATED_COLUMNS<Number>);
    if (fits_packs<Number>(job.terms.source, Packed::COUNT) && updates_in_packs<Number>(job.update, job.target))
        return reduce_columns<Packed, true>(call, job);
    return reduce_columns<Single, true>(call, job);
}

rk_status reduce_and_update(Call &call, const rki_reduce_rows_job &job) {
    const rk_dtype dtype = job.terms.source.dtype;
    if (job.terms.addends.rows)
        return dtype == RK_FLOAT64 ? reduce_columns<AddendColumn<double>, true>(call, job)
                                   : reduce_columns<AddendColumn<float>, true>(call, job);
    switch (dtype) {
    case RK_FLOAT16: return sum_floats<HalfColumns<RK_FLOAT16, 4>, HalfColumn>(call, job);
    case RK_BFLOAT16: return sum_floats<HalfColumns<RK_BFLOAT16, 4>, HalfColumn>(call, job);
    case RK_FLOAT32: return sum_floats<Columns<float, 4>, Columns<float, 1>>(call, job);
    default: return sum_floats<Columns<double, 2>, Columns<double, 1>>(call, job);
    }
}

} // namespace rowkit
