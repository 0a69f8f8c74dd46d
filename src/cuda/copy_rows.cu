/* The first primitive: copies the rows that ids name. A group of neighbouring threads takes each row, in the widest
 * units that its alignment allows. */
#include "cuda/kernels.cuh"

namespace rowkit {

/* A thread reads one id, and loads up to this many units before it stores any. */
constexpr int DEPTH = 4;
/* At least this many threads share a row, which fills a cache line when they copy the widest units. */
constexpr int FEWEST_LANES = 8;

template <class Unit> static rk_status copy_units(Call &call, const rki_copy_rows_job &job, Guard guard) {
    const rki_ids ids = job.ids;
    const rki_slab source = job.source;
    const int64_t units = source.width * rki_itemsize(source.dtype) / (int64_t)sizeof(Unit);
    const int64_t matrices = source.outer / job.batches;
    /* A thread's units lie in several matrices if enough of those share their ids, and otherwise along one row. */
    const bool goes_down = matrices >= DEPTH;
    const Divisor lanes(goes_down ? units : rki_max(rki_min(units, FEWEST_LANES), rki_ceil_div(units, DEPTH)));
    const Divisor batch_ids(ids.count / job.batches), stacks(goes_down ? rki_ceil_div(matrices, DEPTH) : matrices);
    const int64_t source_step = goes_down ? source.outer_stride : lanes.value * (int64_t)sizeof(Unit);
    const int64_t out_step = goes_down ? batch_ids.value * units : lanes.value;
    Unit *out = static_cast<Unit *>(job.out);

    return launch(call, guard, stacks.value * ids.count * lanes.value, [=] __device__(int64_t item) {
        const auto [slice, lane] = lanes.split(item);
        const auto [any_stack, place] = batch_ids.split(slice);
        const auto [batch, stack] = stacks.split(any_stack);
        const int64_t row = resolve(ids, ids.limit, guard, batch * batch_ids.value + place);
        const int64_t first = goes_down ? stack * DEPTH : stack, matrix = batch * matrices + first;
        const int64_t room = goes_down ? matrices - first : units - lane, stride = goes_down ? 1 : lanes.value;
        const int64_t from = matrix * source.outer_stride + row * source.row_stride + lane * (int64_t)sizeof(Unit);
        Unit loaded[DEPTH] = {};
#pragma unroll
        for (int i = 0; i < DEPTH; i++)
            if (row >= 0 && i * stride < room)
                loaded[i] = load<Unit>(source.data + from + i * source_step);
#pragma unroll
        for (int i = 0; i < DEPTH; i++)
            if (i * stride < room)
                out[(matrix * batch_ids.value + place) * units + lane + i * out_step] = loaded[i];
    });
}

rk_status copy_rows(Call &call, const rki_copy_rows_job *job) {
    const bool is_empty = job->ids.count == 0 || job->source.outer == 0 || job->source.width == 0;
    const bool checks_first = job->ids.ticket && (job->check_first || is_empty);
    if (checks_first)
        RKI_TRY(resolve_ids(call, &job->ids, nullptr));
    if (is_empty)
        return RK_OK;
    Guard guard;
    RKI_TRY(open_guard(call, checks_first ? 0 : job->ids.ticket, &guard));
    const int alignment = common_alignment(slab_alignment(job->source), job->out);
    if (alignment == PACK_BYTES)
        return copy_units<WidestPack>(call, *job, guard);
    return with_unit(alignment, [&](auto unit) { return copy_units<decltype(unit)>(call, *job, guard); });
}

} // namespace rowkit
