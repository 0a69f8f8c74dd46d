/* The largest elements of contiguous rows: by a tournament for a small k, and otherwise by sorting. */
#include "cuda/kernels.cuh"

namespace rowkit {

/* A heat keeps its winners in order by insertion, which beyond this many costs more than a sort. */
constexpr int64_t MOST_WINNERS = 32;
/* A heat has at least this many candidates for each of its winners, unless it is the only one. */
constexpr int64_t CANDIDATES_PER_WINNER = 16;

/* `index` is row-major. */
DEVICE_INLINE uint64_t key_at(const rki_top_k_job &job, int64_t index) {
    const char *address = static_cast<const char *>(job.data) + index * rki_itemsize(job.dtype);
    return rki_sort_key(load_element(address, job.dtype).u64, job.dtype);
}

struct Candidate {
    uint64_t key;
    int64_t position;

    DEVICE_INLINE bool comes_before(const Candidate &other) const {
        return key > other.key || (key == other.key && position < other.position);
    }
};

DEVICE_INLINE Candidate candidate_at(const rki_top_k_job &job, int64_t row, int64_t position) {
    return {.key = key_at(job, row * job.length + position), .position = position};
}

/* Deals each row's `count` candidate positions to heats, and gives each heat's best k in order. NULL `candidates` means
 * every position. */
static rk_status play_round(Call &call, const rki_top_k_job job, const int64_t *candidates, int64_t count,
                            Divisor heats, int64_t *winners) {
    return launch<Launched::APART>(call, job.count * heats.value, [=] __device__(int64_t item) {
        const auto [row, heat] = heats.split(item);
        int64_t *best = winners + item * job.k, num_best = 0;
        Candidate worst = {};
        for (int64_t i = heat; i < count; i += heats.value) {
            const Candidate next = candidate_at(job, row, candidates ? candidates[row * count + i] : i);
            if (num_best == job.k && !next.comes_before(worst))
                continue;
            num_best = rki_min(num_best + 1, job.k);
            int64_t place = num_best - 1;
            for (; place > 0 && next.comes_before(candidate_at(job, row, best[place - 1])); place--)
                best[place] = best[place - 1];
            best[place] = next.position;
            worst = candidate_at(job, row, best[num_best - 1]);
        }
    });
}

static rk_status play_rounds(Call &call, const rki_top_k_job &job, const int64_t *candidates, int64_t count) {
    const Divisor heats(count / (CANDIDATES_PER_WINNER * job.k));
    if (heats.value == 1)
        return play_round(call, job, candidates, count, heats, job.positions);
    Scratch scratch(call);
    int64_t *winners;
    RKI_TRY(scratch.take(job.count * heats.value * job.k, &winners));
    RKI_TRY(play_round(call, job, candidates, count, heats, winners));
    return play_rounds(call, job, winners, heats.value * job.k);
}

/* Sorts all the elements by descending key, and then by row. Both sorts are stable. */
static rk_status sort_rows(Call &call, const rki_top_k_job job) {
    const int64_t size = job.count * job.length;
    const int key_bits = 8 * (int)rki_itemsize(job.dtype);
    const Divisor length(job.length), k(job.k);
    Scratch scratch(call);
    uint64_t *arrays;
    RKI_TRY(scratch.take(4 * size, &arrays));
    RKI_TRY(launch<Launched::APART>(call, size, [=] __device__(int64_t index) {
        arrays[index] = (UINT64_MAX >> (64 - key_bits)) - key_at(job, index);
        arrays[2 * size + index] = (uint64_t)index;
    }));
    Buffers<uint64_t> keys = {arrays, arrays + size}, indices = {arrays + 2 * size, arrays + 3 * size};
    RKI_TRY(sort_pairs(call, keys, indices, size, key_bits));
    if (job.count > 1) {
        uint64_t *rows = keys.current;
        const uint64_t *by_key = indices.current;
        RKI_TRY(launch<Launched::APART>(
            call, size, [=] __device__(int64_t i) { rows[i] = (uint64_t)length.split((int64_t)by_key[i]).quotient; }));
        RKI_TRY(sort_pairs(call, keys, indices, size, 64 - __builtin_clzll((uint64_t)job.count - 1)));
    }
    const uint64_t *sorted = indices.current;
    return launch<Launched::APART>(call, job.count * job.k, [=] __device__(int64_t item) {
        const auto [row, place] = k.split(item);
        job.positions[item] = (int64_t)sorted[row * job.length + place] - row * job.length;
    });
}

rk_status top_k(Call &call, const rki_top_k_job *job) {
    return job->k <= MOST_WINNERS ? play_rounds(call, *job, nullptr, job->length) : sort_rows(call, *job);
}

} // namespace rowkit
