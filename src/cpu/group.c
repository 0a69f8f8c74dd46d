/* The second primitive: groups the positions of ids by row, with a stable radix sort of (row, position) keys. */
#include "cpu/sort.h"

/* One thread's share of the keys. */
typedef struct part {
    _Alignas(LINE_BYTES) int64_t begin, end;
    uint64_t row_bits; /* the union of its rows' bits */
    bool is_sorted;
    int64_t first_group;
} part;

typedef struct sorting {
    const rki_ids *ids;
    const rki_groups *groups;
    uint64_t *keys, *spare;
    int64_t *counters; /* [part, digit value] */
    int position_bits; /* a key is its row, or `limit` if it is skipped, above this many bits of position */
    int shift, digit_bits;
    int num_parts;
    fault_tracker fault;
    part parts[MAX_SORT_PARTS];
} sorting;

typedef void (*part_fn)(sorting *work, int index);

typedef struct phase {
    sorting *work;
    part_fn fn;
} phase;

static void run_parts(void *context, int64_t begin, int64_t end) {
    const phase *current = context;
    for (int64_t index = begin; index < end; index++)
        current->fn(current->work, (int)index);
}

static void for_each_part(sorting *work, part_fn fn) {
    rki_parallel(work->num_parts, 1, run_parts, &(phase){.work = work, .fn = fn});
}

static void make_keys(sorting *work, int index) {
    part *own = &work->parts[index];
    const uint64_t skipped = (uint64_t)work->ids->limit;
    const int position_bits = work->position_bits;
    uint64_t *keys = work->keys, row_bits = 0, descents = 0;
    for (int64_t begin = own->begin; begin < own->end; begin += ID_BLOCK) {
        const int64_t end = rki_min(begin + ID_BLOCK, own->end);
        if (!ISA(resolve_block)(work->ids, begin, end - begin, (int64_t *)keys + begin, &work->fault))
            return;
        for (int64_t i = begin; i < end; i++) {
            const uint64_t row = (int64_t)keys[i] < 0 ? skipped : keys[i];
            row_bits |= row;
            keys[i] = row << position_bits | (uint64_t)i;
        }
        for (int64_t i = rki_max(begin, own->begin + 1); i < end && !descents; i++)
            descents |= keys[i] < keys[i - 1];
    }
    own->row_bits = row_bits;
    own->is_sorted = !descents;
}

static void count_digits(sorting *work, int index) {
    const uint64_t *keys = work->keys, mask = ((uint64_t)1 << work->digit_bits) - 1;
    int64_t *restrict counters = work->counters + ((int64_t)index << work->digit_bits);
    const int shift = work->shift;
    memset(counters, 0, sizeof *counters << work->digit_bits);
    for (int64_t i = work->parts[index].begin, end = work->parts[index].end; i < end; i++)
        counters[keys[i] >> shift & mask]++;
}

static void scatter_keys(sorting *work, int index) {
    const uint64_t *keys = work->keys, mask = ((uint64_t)1 << work->digit_bits) - 1;
    int64_t *restrict next = work->counters + ((int64_t)index << work->digit_bits);
    uint64_t *restrict sorted = work->spare;
    const int shift = work->shift;
    /* The processor's own prefetcher cannot follow a stream for each digit value. */
    const bool prefetches = !stays_cached(2 * work->ids->count * (int64_t)sizeof *keys);
    for (int64_t i = work->parts[index].begin, end = work->parts[index].end; i < end; i++) {
        uint64_t *place = &sorted[next[keys[i] >> shift & mask]++];
        *place = keys[i];
        if (prefetches)
            prefetch((const char *)place + LINE_BYTES);
    }
}

static void sort_by_digit(sorting *work) {
    for_each_part(work, count_digits);
    place_digits(work->counters, work->num_parts, INT64_C(1) << work->digit_bits);
    for_each_part(work, scatter_keys);
    uint64_t *sorted = work->spare;
    work->spare = work->keys;
    work->keys = sorted;
}

static void insertion_sort(uint64_t *keys, int64_t count) {
    for (int64_t i = 1; i < count; i++) {
        const uint64_t key = keys[i];
        int64_t place = i;
        for (; place > 0 && keys[place - 1] > key; place--)
            keys[place] = keys[place - 1];
        keys[place] = key;
    }
}

static void sort_keys(sorting *work) {
    uint64_t row_bits = 0;
    bool is_sorted = true;
    for (int index = 0; index < work->num_parts; index++) {
        const part *own = &work->parts[index];
        row_bits |= own->row_bits;
        is_sorted &= own->is_sorted && (index == 0 || work->keys[own->begin - 1] < work->keys[own->begin]);
    }
    if (is_sorted)
        return;
    if (work->ids->count <= rki_tuning.insertion_sort_keys) {
        insertion_sort(work->keys, work->ids->count);
        return;
    }
    const int bits = bit_length(row_bits);
    const int passes = (int)rki_ceil_div(bits, rki_min(rki_tuning.most_digit_bits, work->position_bits));
    work->digit_bits = (int)rki_ceil_div(bits, passes);
    for (int pass = 0; pass < passes; pass++) {
        work->shift = work->position_bits + pass * work->digit_bits;
        sort_by_digit(work);
    }
}

/* Returns the index of the first of keys[0:count] whose row is at least `row`. */
static int64_t find_row(const sorting *work, int64_t count, uint64_t row) {
    int64_t low = 0;
    while (low < count) {
        const int64_t middle = low + (count - low) / 2;
        if (work->keys[middle] >> work->position_bits < row)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

/* Leaves out the skipped keys, and moves each part's border to where a group starts. */
static int64_t align_parts(sorting *work) {
    const int64_t kept = find_row(work, work->ids->count, (uint64_t)work->ids->limit);
    int64_t end = kept;
    for (int index = work->num_parts - 1; index >= 0; index--) {
        part *own = &work->parts[index];
        own->end = end;
        own->begin = own->begin < end ? find_row(work, end, work->keys[own->begin] >> work->position_bits) : end;
        end = own->begin;
    }
    return kept;
}

/* Counts a part's groups, and leaves the count in the next part's first_group. */
static void count_groups(sorting *work, int index) {
    const part *own = &work->parts[index];
    if (index + 1 == work->num_parts)
        return;
    const uint64_t *keys = work->keys, row_mask = UINT64_MAX << work->position_bits;
    int64_t count = own->begin < own->end;
    for (int64_t i = own->begin + 1; i < own->end; i++)
        count += ((keys[i] ^ keys[i - 1]) & row_mask) != 0;
    work->parts[index + 1].first_group = count;
}

/* Each key rewrites its group's row and end, so that the loop has no branch to mispredict. */
static void write_groups(sorting *work, int index) {
    const part own = work->parts[index];
    const rki_groups groups = *work->groups;
    const uint64_t *keys = work->keys;
    const int position_bits = work->position_bits;
    uint64_t previous = UINT64_MAX;
    int64_t count = own.first_group;
    for (int64_t i = own.begin; i < own.end; i++) {
        const uint64_t row = keys[i] >> position_bits;
        groups.positions[i] = (int64_t)(keys[i] - (row << position_bits));
        count += row != previous;
        groups.rows[count - 1] = (int64_t)row;
        groups.offsets[count] = i + 1;
        previous = row;
    }
    if (index + 1 == work->num_parts)
        *groups.count = count;
}

static int64_t unpack_keys(sorting *work) {
    const int64_t kept = align_parts(work);
    for_each_part(work, count_groups);
    work->parts[0].first_group = 0;
    for (int index = 1; index < work->num_parts; index++)
        work->parts[index].first_group += work->parts[index - 1].first_group;
    for_each_part(work, write_groups);
    return kept;
}

static rk_status group_by_radix(const rki_ids *ids, const rki_groups *groups, int64_t *kept) {
    sorting work = {.ids = ids, .groups = groups, .position_bits = bit_length((uint64_t)ids->count), .fault = NO_FAULT};
    work.num_parts = (int)count_parts(ids->count);
    for (int index = 0; index < work.num_parts; index++) {
        work.parts[index].begin = ids->count * index / work.num_parts;
        work.parts[index].end = ids->count * (index + 1) / work.num_parts;
    }
    const int64_t num_counters = (int64_t)work.num_parts << rki_min(rki_tuning.most_digit_bits, work.position_bits);
    rki_block scratch;
    RKI_TRY(rki_host_allocate((size_t)(num_counters + ids->count) * sizeof(int64_t), &scratch));
    work.counters = scratch.data;
    work.spare = (uint64_t *)scratch.data + num_counters;
    work.keys = (uint64_t *)groups->positions;
    for_each_part(&work, make_keys);
    const rk_status status = report_fault(ids, &work.fault);
    if (status == RK_OK) {
        sort_keys(&work);
        *kept = unpack_keys(&work);
    }
    rki_host_release(&scratch);
    return status;
}

/* ---- Ids of a table that has few rows beside them, which need only one counting pass ---- */

typedef struct counting {
    const rki_ids *ids;
    int64_t *rows, *positions;
    uint32_t *counters; /* for each part, one for the skipped ids and then one for each row */
    int64_t num_parts, counters_per_part;
    fault_tracker fault;
} counting;

static uint32_t *counters_of(const counting *work, int64_t index) {
    return work->counters + index * work->counters_per_part + 1;
}

static int64_t first_id_of(const counting *work, int64_t index) {
    return work->ids->count * index / work->num_parts;
}

static void count_rows(void *context, int64_t begin, int64_t end) {
    counting *work = context;
    for (int64_t index = begin; index < end; index++) {
        const int64_t first = first_id_of(work, index), count = first_id_of(work, index + 1) - first;
        int64_t *restrict rows = work->rows + first;
        uint32_t *restrict counters = counters_of(work, index);
        if (!ISA(resolve_block)(work->ids, first, count, rows, &work->fault))
            return;
        memset(counters + RKI_SKIPPED, 0, (size_t)work->counters_per_part * sizeof *counters);
        for (int64_t i = 0; i < count; i++)
            counters[rows[i]]++;
    }
}

/* Replaces a row's counts by where each part's positions for it begin, and gives where they all end. */
RKI_INLINE uint32_t place_row(const counting *work, int64_t row, uint32_t end) {
    for (int64_t index = 0; index < work->num_parts; index++) {
        uint32_t *counter = counters_of(work, index) + row, length = *counter;
        *counter = end;
        end += length;
    }
    return end;
}

/* Each row is written as the next group, which only a row that has ids then keeps. Gives the number of their ids. */
static int64_t write_counted_groups(counting work, rki_groups groups) {
    int64_t count = 0;
    uint32_t end = 0;
    for (int64_t row = 0, limit = work.ids->limit; row < limit; row++) {
        const uint32_t begin = end;
        groups.rows[count] = row;
        groups.offsets[count] = begin;
        end = place_row(&work, row, begin);
        count += end > begin;
    }
    place_row(&work, RKI_SKIPPED, end);
    *groups.count = count;
    return groups.offsets[count] = end;
}

static void place_positions(void *context, int64_t begin, int64_t end) {
    const counting *work = context;
    const int64_t *restrict rows = work->rows;
    int64_t *restrict positions = work->positions;
    for (int64_t index = begin; index < end; index++) {
        uint32_t *restrict next = counters_of(work, index);
        for (int64_t i = first_id_of(work, index), stop = first_id_of(work, index + 1); i < stop; i++)
            positions[next[rows[i]]++] = i;
    }
}

static rk_status group_by_counting(const rki_ids *ids, const rki_groups *groups, int64_t *kept) {
    const int64_t per_line = LINE_BYTES / sizeof(uint32_t);
    counting work = {.ids = ids,
                     .positions = groups->positions,
                     .num_parts = count_parts(ids->count),
                     .counters_per_part = rki_ceil_div(ids->limit + 1, per_line) * per_line,
                     .fault = NO_FAULT};
    const int64_t num_counters = work.num_parts * work.counters_per_part;
    rki_block scratch;
    RKI_TRY(
        rki_host_allocate((size_t)num_counters * sizeof(uint32_t) + (size_t)ids->count * sizeof(int64_t), &scratch));
    work.counters = scratch.data;
    work.rows = (int64_t *)(work.counters + num_counters);
    rki_parallel(work.num_parts, 1, count_rows, &work);
    if (work.fault == NO_FAULT) {
        *kept = write_counted_groups(work, *groups);
        rki_parallel(work.num_parts, 1, place_positions, &work);
    }
    rki_host_release(&scratch);
    return report_fault(ids, &work.fault);
}

/* ---- Ids whose range is so vast, as with hashes, that a row and a position do not fit in one key ---- */

typedef struct wide_sorting {
    const rki_groups *groups;
    sorted_keys sorted;
    uint64_t flipped_bits; /* of each row in `sorted` */
} wide_sorting;

static void write_wide_groups(void *context, int64_t begin, int64_t end) {
    const wide_sorting *work = context;
    const rki_groups groups = *work->groups;
    const placed_key *items = work->sorted.items;
    const int64_t first = work->sorted.starts[begin], stop = work->sorted.starts[end];
    for (int64_t i = first, count = work->sorted.ranks[begin]; i < stop; i++) {
        count += i == first || items[i].key != items[i - 1].key;
        groups.positions[i] = items[i].position;
        groups.rows[count - 1] = (int64_t)(items[i].key ^ work->flipped_bits);
        groups.offsets[count] = i + 1;
    }
}

static rk_status group_wide_rows(const rki_ids *ids, const rki_groups *groups, int64_t *kept) {
    wide_sorting work = {.groups = groups};
    RKI_TRY(ISA(resolve_ids)(ids, groups->positions));
    RKI_TRY(ISA(sort_keys)((const uint64_t *)groups->positions, ids->count, &work.sorted));
    rki_parallel(work.sorted.num_parts, 1, write_wide_groups, &work);
    rki_host_release(&work.sorted.memory);
    /* RKI_SKIPPED is the largest unsigned key, so the skipped ids, if there are any, form the last group. */
    const int64_t count = work.sorted.ranks[work.sorted.num_parts];
    *groups->count = count - (groups->rows[count - 1] == RKI_SKIPPED);
    *kept = groups->offsets[*groups->count];
    return RK_OK;
}

/* ---- The keys of a keyed table ---- */

static void drop_group(const rki_groups *groups, int64_t key) {
    int64_t group = 0;
    while (group < *groups->count && groups->rows[group] != key)
        group++;
    if (group == *groups->count)
        return;
    const int64_t begin = groups->offsets[group], length = groups->offsets[group + 1] - begin;
    memmove(groups->positions + begin, groups->positions + begin + length,
            (size_t)(groups->offsets[*groups->count] - begin - length) * sizeof(int64_t));
    for (--*groups->count; group < *groups->count; group++) {
        groups->rows[group] = groups->rows[group + 1];
        groups->offsets[group + 1] = groups->offsets[group + 2] - length;
    }
}

/* The keys are int64, and may lie in groups->rows. With their signs flipped, they sort as unsigned numbers. */
static rk_status group_keys(const rki_ids *ids, const rki_groups *groups, int64_t *kept) {
    wide_sorting work = {.groups = groups, .flipped_bits = UINT64_C(1) << 63};
    uint64_t *flipped = (uint64_t *)groups->positions;
    for (int64_t i = 0, count = ids->count; i < count; i++)
        flipped[i] = ((const uint64_t *)ids->data)[i] ^ UINT64_C(1) << 63;
    int64_t num_ascending = rki_min(ids->count, 1);
    while (num_ascending < ids->count && flipped[num_ascending - 1] < flipped[num_ascending])
        num_ascending++;
    if (num_ascending == ids->count) {
        for (int64_t i = 0; i < num_ascending; i++) {
            groups->rows[i] = (int64_t)(flipped[i] ^ work.flipped_bits);
            groups->positions[i] = i;
            groups->offsets[i + 1] = i + 1;
        }
        *groups->count = num_ascending;
    } else {
        RKI_TRY(ISA(sort_keys)(flipped, ids->count, &work.sorted));
        rki_parallel(work.sorted.num_parts, 1, write_wide_groups, &work);
        rki_host_release(&work.sorted.memory);
        *groups->count = work.sorted.ranks[work.sorted.num_parts];
    }
    if (ids->rule.has_padding_id)
        drop_group(groups, ids->rule.padding_id);
    *kept = groups->offsets[*groups->count];
    return RK_OK;
}

rk_status ISA(group)(const rki_ids *ids, const rki_groups *groups) {
    int64_t kept = 0;
    *groups->count = 0;
    groups->offsets[0] = 0;
    if (ids->limit == RK_KEYED)
        RKI_TRY(group_keys(ids, groups, &kept));
    else if (ids->count <= rki_tuning.most_counted_ids && ids->limit <= ids->count * rki_tuning.counted_rows_per_id)
        RKI_TRY(group_by_counting(ids, groups, &kept));
    else if (bit_length((uint64_t)ids->limit) + bit_length((uint64_t)ids->count) <= 64)
        RKI_TRY(group_by_radix(ids, groups, &kept));
    else
        RKI_TRY(group_wide_rows(ids, groups, &kept));
    memset(groups->positions + kept, 0, (size_t)(ids->count - kept) * sizeof(int64_t));
    return RK_OK;
}
