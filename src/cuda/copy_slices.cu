/* Copies slices to or from a tensor whose rows are not contiguous, or not aligned. A thread takes one element. */
#include "cuda/kernels.cuh"

namespace rowkit {

namespace {

struct Offsets {
    int64_t tensor, buffer;
};

struct Axes {
    explicit Axes(const rki_axes &given) : axes(given), lengths(given.ndim, given.shape) {}

    DEVICE_INLINE void add_offsets(int64_t index, Offsets &at) const {
        Split split = {index, 0};
        for (int axis = axes.ndim - 1; axis >= 0; axis--) {
            split = lengths.of[axis].split(split.quotient);
            at.tensor += split.remainder * axes.tensor_strides[axis];
            at.buffer += split.remainder * axes.buffer_strides[axis];
        }
    }

    rki_axes axes;
    Divisors lengths;
};

} // namespace

template <class Unit> static rk_status copy_elements(Call &call, const rki_copy_slices_job &job) {
    const Axes position_axes(job.position_axes), row_axes(job.row_axes), slice_axes(job.slice_axes);
    const Divisor slice_size(job.slice_size);
    const int64_t itemsize = rki_itemsize(job.dtype), *rows = job.rows, *live_count = job.live_count;
    char *tensor = job.tensor, *buffer = job.buffer;
    const bool writes_tensor = job.writes_tensor;
    return launch<Launched::APART>(call, job.count * job.slice_size, [=] __device__(int64_t item) {
        const auto [position, element] = slice_size.split(item);
        if (live_count && position >= *live_count)
            return;
        const int64_t row = rows[position];
        Offsets at = {0, 0};
        position_axes.add_offsets(position, at);
        slice_axes.add_offsets(element, at);
        if (row != RKI_SKIPPED)
            row_axes.add_offsets(row, at);
        for (int64_t byte = 0; byte < itemsize; byte += (int64_t)sizeof(Unit)) {
            if (!writes_tensor)
                store(buffer + at.buffer + byte, row == RKI_SKIPPED ? Unit{} : load<Unit>(tensor + at.tensor + byte));
            else if (row != RKI_SKIPPED)
                store(tensor + at.tensor + byte, load<Unit>(buffer + at.buffer + byte));
        }
    });
}

rk_status copy_slices(Call &call, const rki_copy_slices_job *job) {
    int alignment = common_alignment(job->tensor, rki_itemsize(job->dtype));
    const rki_axes *all_axes[] = {&job->position_axes, &job->row_axes, &job->slice_axes};
    for (const rki_axes *axes : all_axes)
        for (int axis = 0; axis < axes->ndim; axis++)
            alignment = common_alignment(alignment, axes->tensor_strides[axis]);
    return with_unit(alignment, [&](auto unit) { return copy_elements<decltype(unit)>(call, *job); });
}

} // namespace rowkit
