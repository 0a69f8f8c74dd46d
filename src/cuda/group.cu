/* The second primitive: sorts (row, position) pairs by the bits that a row needs, and marks where each row begins.
 *
 * The groupings that meet in a batch share one sort. Each has its own range of keys: one for each row of its table, and
 * then one for skipped ids. So after the sort, its pairs are still in its own stretch of the arrays. */
#include "cuda/kernels.cuh"

namespace rowkit {

/* The keys of as many tables as a batch can hold, each of at most this many rows, fit in 64 bits. */
constexpr int64_t MOST_MERGED_ROWS = INT64_C(1) << 48;

struct GroupJob {
    rki_ids ids;
    rki_groups groups;
    Guard guard;
    int64_t first_pair; /* It has one for each id, and one more that counts as skipped. */
    uint64_t first_key;

    __host__ __device__ int64_t last_pair() const { return first_pair + ids.count; }
    __host__ __device__ uint64_t skipped_key() const { return first_key + (uint64_t)ids.limit; }
};

/* One job, or several in the device's memory. */
struct GroupJobs {
    GroupJob only;
    const GroupJob *several;
    int count;

    DEVICE_INLINE GroupJob of_pair(int64_t pair) const {
        return several ? find_job(several, count, &GroupJob::first_pair, pair) : only;
    }
};

/* The kernels here decide for each job whether an earlier fault stops them. */
constexpr Guard UNGUARDED = {};

template <class Key> static rk_status group_by(Call &call, const GroupJobs jobs, int64_t length, uint64_t last_key) {
    Scratch scratch(call);
    Key *arrays;
    RKI_TRY(scratch.take(4 * length, &arrays));
    /* This runs even for a job that has been stopped, since stray keys would spoil the other jobs' stretches. */
    RKI_TRY(launch(call, UNGUARDED, length, [=] __device__(int64_t pair) {
        const GroupJob job = jobs.of_pair(pair);
        const int64_t position = pair - job.first_pair;
        const bool has_id = pair < job.last_pair() && !job.guard.has_earlier_fault();
        const int64_t row = has_id ? resolve(job.ids, job.ids.limit, job.guard, position) : RKI_SKIPPED;
        arrays[pair] = (Key)(row < 0 ? job.skipped_key() : job.first_key + (uint64_t)row);
        arrays[2 * length + pair] = (Key)position;
    }));

    Buffers<Key> key_buffers = {arrays, arrays + length}, position_buffers = {arrays + 2 * length, arrays + 3 * length};
    if (length > 2 && last_key > 0)
        RKI_TRY(sort_pairs(call, key_buffers, position_buffers, length, 64 - __builtin_clzll(last_key)));
    const Key *keys = key_buffers.current, *positions = position_buffers.current;
    Key *ranks = key_buffers.spare;
    RKI_TRY(rank_sorted(call, keys, ranks, length));

    return launch(call, UNGUARDED, length, [=] __device__(int64_t pair) {
        const GroupJob job = jobs.of_pair(pair);
        if (job.guard.has_earlier_fault())
            return;
        const rki_groups &groups = job.groups;
        const int64_t i = pair - job.first_pair, rank = (int64_t)(ranks[pair] - ranks[job.first_pair]);
        const bool is_skipped = keys[pair] == (Key)job.skipped_key();
        groups.positions[i] = is_skipped ? 0 : (int64_t)positions[pair];
        /* The skipped ids count as one more group, whose start is the last offset. */
        if (i == 0 || keys[pair] != keys[pair - 1]) {
            groups.offsets[rank] = i;
            if (is_skipped)
                *groups.count = rank;
            else
                groups.rows[rank] = (int64_t)(keys[pair] - job.first_key);
        }
        if (i >= (int64_t)(ranks[job.last_pair()] - ranks[job.first_pair]))
            groups.rows[i] = RKI_SKIPPED;
    });
}

static void place_jobs(const Call & /*call*/, void *given, int count) {
    GroupJob *jobs = static_cast<GroupJob *>(given);
    for (int i = 1; i < count; i++) {
        jobs[i].first_pair = jobs[i - 1].last_pair() + 1;
        jobs[i].first_key = jobs[i - 1].skipped_key() + 1;
    }
}

static rk_status run_jobs(Call &call, const void *given, const void *uploaded, int count) {
    const GroupJob &last = static_cast<const GroupJob *>(given)[count - 1];
    const GroupJobs jobs = {.only = last, .several = static_cast<const GroupJob *>(uploaded), .count = count};
    const bool is_narrow = last.skipped_key() <= UINT32_MAX && last.last_pair() < INT32_MAX;
    return (is_narrow ? group_by<uint32_t> : group_by<uint64_t>)(call, jobs, last.last_pair() + 1, last.skipped_key());
}

rk_status group(Call &call, const rki_ids *ids, const rki_groups *groups) {
    static const JobKind kind = {.bytes = sizeof(GroupJob), .plan = place_jobs, .run = run_jobs};
    GroupJob job = {.ids = *ids, .groups = *groups};
    RKI_TRY(open_guard(call, ids->ticket, &job.guard));
    return ids->limit <= MOST_MERGED_ROWS ? submit(call, kind, &job) : run_jobs(call, &job, nullptr, 1);
}

} // namespace rowkit
