/* Sums, maxima and minima along contiguous elements. */
#include "cuda/kernels.cuh"

namespace rowkit {

constexpr int64_t BLOCK = (int64_t)RKI_LANES * RKI_RUN;
/* One thread sums a whole row of up to this length, since its loads then share a few cache lines. */
constexpr int64_t SHORT_ROW = 64;
/* How many candidates for a maximum a thread compares in one round. */
constexpr int64_t FAN_IN = 32;

/* Sums rows of at most one block, a thread to each. */
template <class Number>
static rk_status sum_in_registers(Call &call, const Number *data, int64_t count, int64_t length, Number *out) {
    return launch(call, count, [=] __device__(int64_t row) {
        Number lanes[RKI_LANES] = {};
        for (int64_t first = 0; first < length; first += RKI_LANES) {
#pragma unroll
            for (int lane = 0; lane < RKI_LANES; lane++)
                if (first + lane < length)
                    lanes[lane] += data[row * length + first + lane];
        }
        join_lanes(lanes);
        out[row] = lanes[0];
    });
}

template <class Number> static rk_status sum_rows(Call &call, const rki_reduce_flat_job &job) {
    const Number *data = static_cast<const Number *>(job.data);
    Number *out = static_cast<Number *>(job.out), *lanes;
    const int64_t length = job.length;
    if (length <= SHORT_ROW)
        return sum_in_registers(call, data, job.count, length, out);

    const Divisor blocks(rki_ceil_div(length, BLOCK));
    const int64_t all_blocks = job.count * blocks.value;
    Scratch scratch(call);
    RKI_TRY(scratch.take(all_blocks * (RKI_LANES + 1), &lanes));
    const auto sum_lane = [=] __device__(int64_t item) {
        const auto [row, block] = blocks.split(item / RKI_LANES);
        const int64_t end = rki_min((block + 1) * BLOCK, length);
        Number sum = 0;
#pragma unroll 8
        for (int64_t i = block * BLOCK + item % RKI_LANES; i < end; i += RKI_LANES)
            sum += data[row * length + i];
        lanes[item] = sum;
    };
    RKI_TRY(launch(call, all_blocks * RKI_LANES, sum_lane));
    Number *block_sums = blocks.value == 1 ? out : lanes + all_blocks * RKI_LANES;
    RKI_TRY(sum_in_registers(call, lanes, all_blocks, RKI_LANES, block_sums));
    return launch(call, blocks.value == 1 ? 0 : job.count, [=] __device__(int64_t row) {
        std::conditional_t<is_float<Number>, double, Number> total = 0;
#pragma unroll 8
        for (int64_t block = 0; block < blocks.value; block++)
            total += block_sums[row * blocks.value + block];
        out[row] = (Number)total;
    });
}

/* Reverses the order of numbers, exactly, so that the search for a maximum finds a minimum too. */
template <class Number> DEVICE_INLINE Number reversed_for(rki_flat_op op, Number x) {
    if constexpr (is_float<Number>)
        return op == RKI_FLAT_MIN ? -x : x;
    else
        return op == RKI_FLAT_MIN ? ~x : x;
}

/* Cuts each row's `count` candidate positions down by a factor of FAN_IN. NULL `candidates` means every position. NULL
 * `winners` means that this is the last round, which writes the result. */
template <class Number>
static rk_status play_round(Call &call, const rki_reduce_flat_job job, const int64_t *candidates, int64_t count,
                            int64_t *winners) {
    const Divisor heats(rki_ceil_div(count, FAN_IN));
    return launch(call, job.count * heats.value, [=] __device__(int64_t item) {
        const auto [row, heat] = heats.split(item);
        int64_t winner = 0;
        Number best = 0;
        for (int64_t i = heat; i < count; i += heats.value) {
            const int64_t position = candidates ? candidates[row * count + i] : i;
            const Number value =
                reversed_for(job.op, static_cast<const Number *>(job.data)[row * job.length + position]);
            if (i == heat || (position > winner ? beats(value, best) : !beats(best, value))) {
                winner = position;
                best = value;
            }
        }
        if (winners)
            winners[item] = winner;
        else if (job.op == RKI_FLAT_ARGMAX)
            static_cast<int64_t *>(job.out)[row] = winner;
        else
            static_cast<Number *>(job.out)[row] = reversed_for(job.op, best);
    });
}

template <class Number>
static rk_status find_maxima(Call &call, const rki_reduce_flat_job &job, const int64_t *candidates, int64_t count) {
    if (count <= FAN_IN)
        return play_round<Number>(call, job, candidates, count, nullptr);
    Scratch scratch(call);
    int64_t *winners;
    RKI_TRY(scratch.take(job.count * rki_ceil_div(count, FAN_IN), &winners));
    RKI_TRY(play_round<Number>(call, job, candidates, count, winners));
    return find_maxima<Number>(call, job, winners, rki_ceil_div(count, FAN_IN));
}

rk_status reduce_flat(Call &call, const rki_reduce_flat_job *job) {
    return with_number(job->dtype, [&](auto number) {
        using Number = decltype(number);
        return job->op == RKI_FLAT_SUM ? sum_rows<Wrapping<Number>>(call, *job)
                                       : find_maxima<Number>(call, *job, nullptr, job->length);
    });
}

} // namespace rowkit
