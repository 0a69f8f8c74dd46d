/* The third primitive: reduces segments of rows. This chooses the kernel that stores or adds the results. */
#include "cuda/kernels.cuh"
#include "cuda/reduce_kernel.cuh"

namespace rowkit {

template <class Packed, class Single> static rk_status reduce_floats(Call &call, const rki_reduce_rows_job &job) {
    using Number = typename Packed::Number;
    if (fits_packs<Number>(job.terms.source, Packed::COUNT) && fits_packs<Number>(job.target, Packed::COUNT))
        return reduce_columns<Packed>(call, job);
    return reduce_columns<Single>(call, job);
}

static rk_status reduce_quantized(Call &call, const rki_reduce_rows_job &job) {
    const rki_slab &source = job.terms.source;
    const int alignment =
        common_alignment(source.data, source.row_stride, rki_code_bytes(source.width, job.terms.code_bits));
    if (alignment >= 4 && fits_packs<float>(job.target, 4))
        return reduce_columns<QuantizedColumns<4>>(call, job);
    return reduce_columns<QuantizedColumns<1>>(call, job);
}

static rk_status find_norms(Call &call, rki_reduce_rows_job job) {
    job.terms.source.width = 1;
    return job.target.dtype == RK_FLOAT64 ? reduce_columns<NoColumn<double>>(call, job)
                                          : reduce_columns<NoColumn<float>>(call, job);
}

rk_status reduce_rows(Call &call, const rki_reduce_rows_job *job) {
    const rki_slab &source = job->terms.source;
    if (job->terms.segments.count == 0 || source.outer == 0 || job->target.rows == 0)
        return RK_OK;
    if (source.width == 0)
        return job->norm == RKI_NO_NORM ? RK_OK : find_norms(call, *job);
    if (job->sink == RKI_SINK_UPDATE)
        return reduce_and_update(call, *job);
    if (job->terms.code_bits)
        return reduce_quantized(call, *job);
    if (job->terms.addends.rows)
        return source.dtype == RK_FLOAT64 ? reduce_columns<AddendColumn<double>>(call, *job)
                                          : reduce_columns<AddendColumn<float>>(call, *job);
    switch (source.dtype) {
    case RK_FLOAT16: return reduce_floats<HalfColumns<RK_FLOAT16, 8>, HalfColumn>(call, *job);
    case RK_BFLOAT16: return reduce_floats<HalfColumns<RK_BFLOAT16, 8>, HalfColumn>(call, *job);
    case RK_FLOAT32: return reduce_floats<Columns<float, 4>, Columns<float, 1>>(call, *job);
    case RK_FLOAT64: return reduce_floats<Columns<double, 2>, Columns<double, 1>>(call, *job);
    case RK_UINT64: return reduce_columns<Columns<uint64_t, 1>>(call, *job);
    default: return reduce_columns<IntegerColumn>(call, *job);
    }
}

size_t reduce_rows_workspace(const rki_reduce_rows_job *job) {
    const rki_slab &source = job->terms.source;
    const int64_t slot_bytes =
        count_slot_columns(rki_max(source.width, 1), job->norm) * rki_itemsize(rki_compute_type(source.dtype));
    const int64_t num_slots = job->terms.has_skips ? 0 : source.outer * 2 * count_windows(job);
    size_t bytes;
    return __builtin_mul_overflow(num_slots, slot_bytes, &bytes) ? SIZE_MAX : bytes;
}

} // namespace rowkit
