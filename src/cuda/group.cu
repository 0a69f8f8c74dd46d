/* The second primitive: sorts (row, position) pairs by the bits that a row needs, and marks where each row begins.
 *
 * The groupings that meet in a bundle share one sort. Each has its own range of keys: one for each row of its table,
 * and then one for skipped ids. So after the sort, its pairs are still in its own stretch of the arrays. */
#include "cuda/cub.cuh"
#include "cuda/kernels.cuh"

#include <iterator>

namespace rowkit {

/* The keys of as many tables as a bundle can hold, each of at most this many rows, fit in 64 bits. */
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

/* The sorted pairs. The one that a job has beside its ids has no position, and is the last of its stretch. */
template <class Key> struct Pairs {
    static constexpr Key NO_POSITION = ~Key{0};
    /* In a scan, this bit marks a value that has taken in the start of a job. */
    static constexpr Key HAS_START = ~(NO_POSITION >> 1);

    const Key *keys, *positions;

    /* What a pair adds to the number of the group that it is in, which starts from 0 in each job. */
    DEVICE_INLINE Key step_at(int64_t pair) const {
        return pair == 0 || positions[pair - 1] == NO_POSITION ? HAS_START : keys[pair] != keys[pair - 1];
    }

    /* The skipped ids count as one more group, whose start is the last offset. */
    DEVICE_INLINE void write(const GroupJob &job, int64_t pair, int64_t group) const {
        const int64_t i = pair - job.first_pair;
        const bool is_skipped = keys[pair] == (Key)job.skipped_key();
        job.groups.positions[i] = is_skipped ? 0 : (int64_t)positions[pair];
        if (i > 0 && keys[pair] == keys[pair - 1])
            return;
        job.groups.offsets[group] = i;
        if (is_skipped)
            *job.groups.count = group;
        else
            job.groups.rows[group] = (int64_t)(keys[pair] - job.first_key);
    }
};

/* ---- One scan numbers the groups and writes them, through iterators that spare a kernel before it and one after. ----
 */

template <class Key> struct AddSteps {
    __device__ Key operator()(Key before, Key after) const {
        return after & Pairs<Key>::HAS_START ? after : before + after;
    }
};

template <class Key> struct PairIterator {
    using iterator_category = std::random_access_iterator_tag;
    using value_type = Key;
    using difference_type = int64_t;
    using pointer = void;
    using reference = Key;

    Pairs<Key> pairs;
    int64_t pair;
};

template <class Key> struct StepReader : PairIterator<Key> {
    __device__ Key operator*() const { return this->pairs.step_at(this->pair); }
    __host__ __device__ StepReader operator+(int64_t step) const { return {{this->pairs, this->pair + step}}; }
    __device__ Key operator[](int64_t step) const { return *(*this + step); }
};

template <class Key> struct GroupWriter : PairIterator<Key> {
    GroupJobs jobs;

    /* Stands for the place that the scan writes a pair's number to. */
    struct Place {
        GroupWriter at;

        __device__ Place &operator=(Key number) {
            const GroupJob job = at.jobs.of_pair(at.pair);
            if (!job.guard.has_earlier_fault())
                at.pairs.write(job, at.pair, (int64_t)(number & ~Pairs<Key>::HAS_START));
            return *this;
        }
    };

    __device__ Place operator*() const { return {*this}; }
    __host__ __device__ GroupWriter operator+(int64_t step) const { return {{this->pairs, this->pair + step}, jobs}; }
    __device__ Place operator[](int64_t step) const { return {*this + step}; }
};

template <class Key> static rk_status group_by(Call &call, const GroupJobs jobs, int64_t length, uint64_t last_key) {
    Scratch scratch(call);
    Key *arrays;
    RKI_TRY(scratch.take(4 * length, &arrays));
    /* It has no guard, and so runs even for a job that a fault has stopped: stray keys would spoil the others. */
    RKI_TRY(launch(call, Guard{}, length, [=] __device__(int64_t pair) {
        const GroupJob job = jobs.of_pair(pair);
        const int64_t position = pair - job.first_pair;
        const bool has_id = pair < job.last_pair(), is_read = has_id && !job.guard.has_earlier_fault();
        const int64_t row = is_read ? resolve(job.ids, job.ids.limit, job.guard, position) : RKI_SKIPPED;
        arrays[pair] = (Key)(row < 0 ? job.skipped_key() : job.first_key + (uint64_t)row);
        arrays[2 * length + pair] = has_id ? (Key)position : Pairs<Key>::NO_POSITION;
        job.groups.rows[position] = RKI_SKIPPED;
    }));

    Buffers<Key> keys = {arrays, arrays + length}, positions = {arrays + 2 * length, arrays + 3 * length};
    if (length > 2 && last_key > 0)
        RKI_TRY(sort_pairs(call, keys, positions, length, 64 - __builtin_clzll(last_key)));
    const PairIterator<Key> first = {.pairs = {.keys = keys.current, .positions = positions.current}, .pair = 0};
    call.device.num_queued++;
    return run_cub(call, [&](void *storage, size_t &bytes) {
        return cub::DeviceScan::InclusiveScan(storage, bytes, StepReader<Key>{first}, GroupWriter<Key>{first, jobs},
                                              AddSteps<Key>{}, (Key)length, call.stream);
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
