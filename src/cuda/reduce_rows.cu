/* The third primitive: reduces segments of rows, and stores, adds or applies each result.
 *
 * A thread takes a pack of columns through one run, in order, so neighbouring threads read a row together. A segment of
 * one run is finished at once. The runs of a longer segment are found by the window of terms that they start in, which
 * spreads a hot row over the whole GPU; they go to the workspace, and a last kernel joins them. */
#include "cuda/kernels.cuh"
#include "cuda/update.cuh"

namespace rowkit {

/* The rows that a thread loads before it adds any, and the same for the runs that it joins. */
constexpr int ROWS_IN_FLIGHT = 4;
constexpr int RUNS_IN_FLIGHT = 16;

/* `Count` columns of a dtype, accumulated as Numbers. RK_DTYPE_DEFAULT stands for whichever dtype the source has. */
template <class NumberType, rk_dtype Dtype, class Stored, int Count, bool Updates = false> struct Columns {
    using Number = NumberType;
    using Raw = Pack<Stored, Count>;
    using Single = Columns<Number, Dtype, Stored, 1, Updates>;
    static constexpr int COUNT = Count;
    /* An optimizer needs many registers, so the other sinks get kernels without one. */
    static constexpr bool UPDATES = Updates;
    static constexpr bool HAS_ADDENDS = false;

    static DEVICE_INLINE rk_dtype dtype(const rki_reduce_rows_job &job) {
        return Dtype == RK_DTYPE_DEFAULT ? job.terms.source.dtype : Dtype;
    }

    static DEVICE_INLINE Raw read(const rki_reduce_rows_job &job, const char *row, int64_t column) {
        const char *address = row + column * rki_itemsize(dtype(job));
        if constexpr (Dtype == RK_DTYPE_DEFAULT)
            return {load_element(address, dtype(job)).u64};
        else
            return load<Raw>(address);
    }

    static DEVICE_INLINE Number number(const rki_reduce_rows_job &job, const Raw &raw, int i) {
        return to_number<Number>({.u64 = raw.items[i]}, dtype(job));
    }

    static DEVICE_INLINE void write(const rki_reduce_rows_job &job, char *row, int64_t column,
                                    const Number (&values)[Count]) {
        if constexpr (Count == 1) {
            store_number(row, column, job.target.dtype, values[0]);
        } else {
            Raw raw;
#pragma unroll
            for (int i = 0; i < Count; i++)
                raw.items[i] = (Stored)to_element(values[i], Dtype).u64;
            store(row + column * (int64_t)sizeof(Stored), raw);
        }
    }
};

/* Columns of a quantised table. A single column is read byte by byte. Four need rows and factors aligned to 4 bytes. */
template <int Count> struct QuantizedColumns : Columns<float, RK_FLOAT32, uint32_t, Count> {
    using Raw = Pack<uint32_t, Count>;

    static DEVICE_INLINE float factor(const char *address) {
        if constexpr (Count > 1)
            return load<float>(address);
        uint32_t bits = 0;
#pragma unroll
        for (int i = 0; i < 4; i++)
            bits |= (uint32_t)load<uint8_t>(address + i) << 8 * i;
        return rki_bits_float(bits);
    }

    static DEVICE_INLINE Raw read(const rki_reduce_rows_job &job, const char *row, int64_t column) {
        const int bits = job.terms.code_bits;
        const char *factors = row + rki_code_bytes(job.terms.source.width, bits);
        const float scale = factor(factors), bias = factor(factors + 4);
        using Word = std::conditional_t<Count == 1, uint8_t, uint32_t>;
        const uint64_t first = (uint64_t)column * (uint64_t)bits, word_bits = 8 * sizeof(Word);
        const uint32_t codes = (uint32_t)load<Word>(row + first / word_bits * sizeof(Word)) >> first % word_bits;
        Raw raw;
#pragma unroll
        for (int i = 0; i < Count; i++)
            raw.items[i] = rki_float_bits((float)(codes >> bits * i & ((1u << bits) - 1)) * scale + bias);
        return raw;
    }
};

/* A column of terms that have addends. The dtype is the source's. */
template <class Number, bool Updates> struct AddendColumn : Columns<Number, RK_DTYPE_DEFAULT, uint64_t, 1, Updates> {
    using Plain = Columns<Number, RK_DTYPE_DEFAULT, uint64_t, 1, Updates>;
    static constexpr bool HAS_ADDENDS = true;

    static DEVICE_INLINE typename Plain::Raw add_up(const rki_reduce_rows_job &job, int64_t term, int64_t column) {
        const rki_addends &addends = job.terms.addends;
        const rki_slab &source = job.terms.source;
        const int64_t first = term * addends.count;
        Number total = 0;
        for (int64_t at = first; at < first + addends.count; at++) {
            if (addends.rows[at] == RKI_SKIPPED)
                continue;
            const Number value = Plain::number(job, Plain::read(job, row_in(source, 0, addends.rows[at]), column), 0);
            const Number product =
                rounded(times(value, static_cast<const Number *>(addends.weights)[at]), source.dtype);
            total = at == first ? product : rounded(plus(total, product), source.dtype);
        }
        return {to_element(total, source.dtype).u64};
    }
};

/* Some terms of one segment, and the columns that a thread takes. */
struct Run {
    int64_t matrix, segment, column;
    int64_t begin, end;
    bool is_first;
};

DEVICE_INLINE int64_t row_of_segment(const rki_reduce_rows_job &job, const Run &run) {
    return job.target_rows ? job.target_rows[run.segment] : run.segment;
}

/* RKI_REDUCE_LAST never gets here, because its run is cut down to the last term. */
template <class Number> DEVICE_INLINE Number reduced(rki_reduction reduction, Number so_far, Number term) {
    if (reduction == RKI_REDUCE_SUM)
        return plus(so_far, term);
    return reduction == RKI_REDUCE_PRODUCT ? times(so_far, term)
           : reduction == RKI_REDUCE_MAX   ? maximum(so_far, term)
                                           : minimum(so_far, term);
}

template <class C>
DEVICE_INLINE void reduce_run(const rki_reduce_rows_job &job, const Run &run, typename C::Number (&sums)[C::COUNT]) {
    using Number = typename C::Number;
    const rki_terms &terms = job.terms;
    const char *matrix = terms.source.data + run.matrix * terms.source.outer_stride;
    const bool adds = job.sink == RKI_SINK_ADD && run.is_first;
    const typename C::Raw start =
        adds ? C::read(job, row_in(job.target, run.matrix, row_of_segment(job, run)), run.column) : typename C::Raw{};
#pragma unroll
    for (int i = 0; i < C::COUNT; i++)
        sums[i] = C::number(job, start, i);
    for (int64_t first = run.begin; first < run.end; first += ROWS_IN_FLIGHT) {
        typename C::Raw rows[ROWS_IN_FLIGHT] = {};
#pragma unroll
        for (int step = 0; step < ROWS_IN_FLIGHT; step++) {
            const int64_t term = first + step;
            if (term >= run.end)
                continue;
            if constexpr (C::HAS_ADDENDS)
                rows[step] = C::add_up(job, term, run.column);
            else
                rows[step] =
                    C::read(job, matrix + (terms.rows ? terms.rows[term] : term) * terms.source.row_stride, run.column);
        }
#pragma unroll
        for (int step = 0; step < ROWS_IN_FLIGHT; step++) {
            const int64_t term = first + step;
            if (term >= run.end)
                break;
            const int64_t place = terms.has_heads ? term * terms.source.outer + run.matrix : term;
            const Number weight =
                terms.weights ? load_number<Number>(terms.weights, place, rki_accumulator(C::dtype(job))) : 1;
#pragma unroll
            for (int i = 0; i < C::COUNT; i++) {
                const Number value = C::number(job, rows[step], i);
                const Number product = times(value, weight);
                if (job.reduction == RKI_REDUCE_SUM)
                    sums[i] = plus(sums[i], terms.rounds_products ? rounded(product, C::dtype(job)) : product);
                else
                    sums[i] = term == run.begin && !adds ? value : reduced(job.reduction, sums[i], value);
            }
        }
    }
}

/* Sends a segment's result to the job's sink. */
template <class C>
DEVICE_INLINE void finish(const rki_reduce_rows_job &job, const Run &run, typename C::Number (&sums)[C::COUNT]) {
    using Number = typename C::Number;
    if constexpr (is_float<Number>) {
        if (job.divisors) {
            const Number divisor = static_cast<const Number *>(job.divisors)[run.segment];
#pragma unroll
            for (int i = 0; i < C::COUNT; i++)
                sums[i] = divisor == 0 ? 0 : sums[i] / divisor;
        }
    }
    if constexpr (C::UPDATES)
        update_pack(job.update, job.target, row_of_segment(job, run), run.column, sums);
    else
        C::write(job, row_in(job.target, run.matrix, row_of_segment(job, run)), run.column, sums);
}

/* Finds the first run of a long segment, or a later run, that starts in a window. It is empty if there is none. */
DEVICE_INLINE Run find_run(const rki_segments &segments, int64_t window, bool is_first) {
    const int64_t base = window * RKI_RUN, probe = is_first ? base + RKI_RUN - 1 : base;
    if (probe >= live_terms(segments))
        return {};
    const int64_t segment = segment_of(segments, probe), start = segment_start(&segments, segment),
                  stop = segment_start(&segments, segment + 1);
    if (stop - start <= RKI_RUN || (start >= base) != is_first)
        return {};
    const int64_t begin = base + start % RKI_RUN;
    return {.segment = segment, .begin = begin, .end = rki_min(begin + RKI_RUN, stop), .is_first = is_first};
}

template <class C> static rk_status reduce_short_segments(Call &call, const rki_reduce_rows_job job) {
    const rki_segments segments = job.terms.segments;
    const Divisor lanes(job.terms.source.width / C::COUNT), capacity(rki_min(segments.count, job.target.rows));
    const int64_t length = segments.num_terms / segments.count;
    const bool has_runs = count_windows(&job) > 0;
    return launch(call, job.terms.source.outer * capacity.value * lanes.value, [=] __device__(int64_t item) {
        const auto [slice, lane] = lanes.split(item);
        const auto [matrix, segment] = capacity.split(slice);
        if (segment >= live_segments(&segments))
            return;
        const int64_t begin = segments.offsets ? segments.offsets[segment] : segment * length;
        const int64_t end = segments.offsets ? segments.offsets[segment + 1] : begin + length;
        Run run = {.matrix = matrix,
                   .segment = segment,
                   .column = lane * C::COUNT,
                   .begin = begin,
                   .end = end,
                   .is_first = true};
        if (has_runs && run.end - run.begin > RKI_RUN)
            return;
        if (job.reduction == RKI_REDUCE_LAST)
            run.begin = rki_max(run.begin, run.end - 1);
        typename C::Number sums[C::COUNT];
        reduce_run<C>(job, run, sums);
        finish<C>(job, run, sums);
    });
}

/* The workspace is [matrix, later or first, window, column]. */
template <class C> static rk_status reduce_runs(Call &call, const rki_reduce_rows_job job) {
    using Number = typename C::Number;
    const Divisor lanes(job.terms.source.width / C::COUNT), windows(count_windows(&job));
    return launch(call, job.terms.source.outer * 2 * windows.value * lanes.value, [=] __device__(int64_t item) {
        const auto [slice, lane] = lanes.split(item);
        const auto [half, window] = windows.split(slice);
        Run run = find_run(job.terms.segments, window, half % 2);
        if (run.begin >= run.end)
            return;
        run.matrix = half / 2;
        run.column = lane * C::COUNT;
        Number sums[C::COUNT];
        reduce_run<C>(job, run, sums);
#pragma unroll
        for (int i = 0; i < C::COUNT; i++)
            static_cast<Number *>(job.workspace)[item * C::COUNT + i] = sums[i];
    });
}

template <class C> static rk_status join_runs(Call &call, const rki_reduce_rows_job job) {
    using Number = typename C::Number;
    using Total = std::conditional_t<is_float<Number>, double, Number>;
    const Divisor width(job.terms.source.width), windows(count_windows(&job));
    return launch(call, job.terms.source.outer * windows.value * width.value, [=] __device__(int64_t item) {
        const auto [slice, column] = width.split(item);
        const auto [matrix, window] = windows.split(slice);
        Run run = find_run(job.terms.segments, window, true);
        if (run.begin >= run.end)
            return;
        run.matrix = matrix;
        run.column = column;
        const int64_t num_runs = rki_ceil_div(segment_start(&job.terms.segments, run.segment + 1) - run.begin, RKI_RUN);
        const Number *runs =
            static_cast<const Number *>(job.workspace) + (2 * matrix * windows.value + window) * width.value + column;
        Total total = runs[windows.value * width.value];
        for (int64_t first = 1; first < num_runs; first += RUNS_IN_FLIGHT) {
            Number loaded[RUNS_IN_FLIGHT];
#pragma unroll
            for (int i = 0; i < RUNS_IN_FLIGHT; i++)
                loaded[i] = runs[rki_min(first + i, num_runs - 1) * width.value];
#pragma unroll
            for (int i = 0; i < RUNS_IN_FLIGHT; i++)
                if (first + i < num_runs)
                    total = reduced<Total>(job.reduction, total, loaded[i]);
        }
        Number sums[] = {(Number)total};
        finish<C>(job, run, sums);
    });
}

template <class C> static rk_status reduce_columns(Call &call, const rki_reduce_rows_job &job) {
    RKI_TRY(reduce_short_segments<C>(call, job));
    if (count_windows(&job) == 0)
        return RK_OK;
    RKI_TRY(reduce_runs<C>(call, job));
    return join_runs<typename C::Single>(call, job);
}

template <class Number, rk_dtype Dtype, class Stored>
static rk_status reduce_floats(Call &call, const rki_reduce_rows_job &job) {
    int alignment = common_alignment(slab_alignment(job.terms.source), slab_alignment(job.target));
    for (const rki_slab &state : job.update.states)
        alignment = common_alignment(alignment, slab_alignment(state));
    if (job.sink == RKI_SINK_UPDATE) {
        if constexpr (sizeof(Stored) == sizeof(Number))
            if (alignment == PACK_BYTES && job.target.dtype == Dtype)
                return reduce_columns<Columns<Number, Dtype, Stored, PACK_BYTES / sizeof(Stored), true>>(call, job);
        return reduce_columns<Columns<Number, Dtype, Stored, 1, true>>(call, job);
    }
    if (alignment == PACK_BYTES && job.target.dtype == Dtype)
        return reduce_columns<Columns<Number, Dtype, Stored, PACK_BYTES / sizeof(Stored)>>(call, job);
    return reduce_columns<Columns<Number, Dtype, Stored, 1>>(call, job);
}

static rk_status reduce_quantized(Call &call, const rki_reduce_rows_job &job) {
    const rki_slab &source = job.terms.source;
    const int alignment =
        common_alignment(source.data, source.row_stride, rki_code_bytes(source.width, job.terms.code_bits));
    if (alignment >= 4 && slab_alignment(job.target) == PACK_BYTES && job.target.dtype == RK_FLOAT32)
        return reduce_columns<QuantizedColumns<4>>(call, job);
    return reduce_columns<QuantizedColumns<1>>(call, job);
}

template <class Number> static rk_status reduce_addends(Call &call, const rki_reduce_rows_job &job) {
    return job.sink == RKI_SINK_UPDATE ? reduce_columns<AddendColumn<Number, true>>(call, job)
                                       : reduce_columns<AddendColumn<Number, false>>(call, job);
}

rk_status reduce_rows(Call &call, const rki_reduce_rows_job *job) {
    if (job->terms.segments.count == 0 || job->terms.source.width == 0 || job->target.rows == 0)
        return RK_OK;
    if (job->terms.code_bits)
        return reduce_quantized(call, *job);
    if (job->terms.addends.rows)
        return job->terms.source.dtype == RK_FLOAT64 ? reduce_addends<double>(call, *job)
                                                     : reduce_addends<float>(call, *job);
    switch (job->terms.source.dtype) {
    case RK_FLOAT16: return reduce_floats<float, RK_FLOAT16, uint16_t>(call, *job);
    case RK_BFLOAT16: return reduce_floats<float, RK_BFLOAT16, uint16_t>(call, *job);
    case RK_FLOAT32: return reduce_floats<float, RK_FLOAT32, uint32_t>(call, *job);
    case RK_FLOAT64: return reduce_floats<double, RK_FLOAT64, uint64_t>(call, *job);
    case RK_UINT64: return reduce_columns<Columns<uint64_t, RK_UINT64, uint64_t, 1>>(call, *job);
    default: return reduce_columns<Columns<int64_t, RK_DTYPE_DEFAULT, uint64_t, 1>>(call, *job);
    }
}

size_t reduce_rows_workspace(const rki_reduce_rows_job *job) {
    const rki_slab &source = job->terms.source;
    const int64_t per_window = 2 * source.width * rki_itemsize(rki_compute_type(source.dtype));
    size_t bytes;
    return __builtin_mul_overflow(source.outer * count_windows(job), per_window, &bytes) ? SIZE_MAX : bytes;
}

} // namespace rowkit
