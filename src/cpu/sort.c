/* A stable radix sort that starts from the highest digit. Each step takes its digit from the range that its own keys
 * span, so well-spread keys need two steps, and bits in which keys agree need none. */
#include "cpu/sort.h"

/* The most bits of a digit within one thread's bucket. Its counters are on the stack. */
#define LOCAL_DIGIT_BITS 11
/* A bucket of up to this many keys is left to an insertion sort. */
#define INSERTED_KEYS 24

typedef struct key_range {
    uint64_t lowest, highest;
} key_range;

static const key_range EMPTY_RANGE = {.lowest = UINT64_MAX, .highest = 0};

RKI_INLINE key_range widened(key_range range, uint64_t lowest, uint64_t highest) {
    return (key_range){.lowest = lowest < range.lowest ? lowest : range.lowest,
                       .highest = highest > range.highest ? highest : range.highest};
}

/* A key's digit is the highest bits of its distance from the lowest key. */
typedef struct digit_rule {
    uint64_t lowest;
    int shift;
    int64_t num_values;
} digit_rule;

static digit_rule choose_digit(key_range range, int64_t most_bits) {
    const int shift = (int)rki_max(0, bit_length(range.highest - range.lowest) - most_bits);
    return (digit_rule){
        .lowest = range.lowest, .shift = shift, .num_values = (int64_t)((range.highest - range.lowest) >> shift) + 1};
}

RKI_INLINE uint64_t digit_of(digit_rule rule, uint64_t key) {
    return (key - rule.lowest) >> rule.shift;
}

/* ---- On one thread ---- */

/* `sorted` may be `items`. */
static void insertion_sort(const placed_key *items, int64_t count, placed_key *sorted) {
    for (int64_t i = 0; i < count; i++) {
        const placed_key item = items[i];
        int64_t place = i;
        for (; place > 0 && sorted[place - 1].key > item.key; place--)
            sorted[place] = sorted[place - 1];
        sorted[place] = item;
    }
}

/* Returns the most items that have one digit. It is not inlined, so that a recursion keeps no counters alive. */
static __attribute__((noinline)) int64_t order_by_digit(const placed_key *items, int64_t count, digit_rule rule,
                                                        placed_key *restrict ordered) {
    int64_t next[1 << LOCAL_DIGIT_BITS], placed = 0, most = 0;
    memset(next, 0, (size_t)rule.num_values * sizeof *next);
    for (int64_t i = 0; i < count; i++)
        next[digit_of(rule, items[i].key)]++;
    for (int64_t digit = 0; digit < rule.num_values; digit++) {
        const int64_t length = next[digit];
        next[digit] = placed;
        placed += length;
        most = rki_max(most, length);
    }
    for (int64_t i = 0; i < count; i++)
        ordered[next[digit_of(rule, items[i].key)]++] = items[i];
    return most;
}

/* Sorts in place, and overwrites as many items of `spare`. */
static void sort_alone(placed_key *items, int64_t count, placed_key *spare) {
    if (count <= INSERTED_KEYS) {
        insertion_sort(items, count, items);
        return;
    }
    key_range range = EMPTY_RANGE;
    for (int64_t i = 0; i < count; i++)
        range = widened(range, items[i].key, items[i].key);
    if (range.lowest == range.highest)
        return;
    /* With more digit values than keys, few keys share one, and the insertion sort seldom has to move any. */
    const digit_rule rule = choose_digit(range, rki_min(bit_length((uint64_t)count) + 1, LOCAL_DIGIT_BITS));
    if (order_by_digit(items, count, rule, spare) > INSERTED_KEYS && rule.shift > 0) {
        for (int64_t begin = 0; begin + INSERTED_KEYS < count;) {
            const uint64_t digit = digit_of(rule, spare[begin].key);
            int64_t end = begin + 1;
            if (digit_of(rule, spare[begin + INSERTED_KEYS].key) == digit) {
                while (end < count && digit_of(rule, spare[end].key) == digit)
                    end++;
                sort_alone(spare + begin, end - begin, items + begin);
            }
            begin = end;
        }
    }
    insertion_sort(spare, count, items);
}

/* ---- On all threads ---- */

/* Deals keys into buckets by one digit, and then sorts the buckets. */
typedef struct dealing {
    const uint64_t *keys;    /* what is dealt, each with its index as its position; or NULL */
    const placed_key *given; /* what is dealt otherwise */
    placed_key *items;
    int64_t count, num_parts;
    key_range ranges[MAX_SORT_PARTS];
    digit_rule rule;
    int64_t *next;         /* [part, digit]: where the part's next key with that digit goes */
    const int64_t *ends;   /* of the buckets, once they are dealt */
    int64_t longest_alone; /* all threads share a bucket that is longer than this */
    placed_key *spares;    /* [part, spare_length] */
    int64_t spare_length;
} dealing;

static int64_t part_start(const dealing *work, int64_t part) {
    return work->count * part / work->num_parts;
}

RKI_INLINE placed_key item_at(const uint64_t *keys, const placed_key *given, int64_t i) {
    return keys ? (placed_key){.key = keys[i], .position = i} : given[i];
}

static void find_ranges(void *context, int64_t begin, int64_t end) {
    dealing *work = context;
    for (int64_t part = begin; part < end; part++) {
        key_range range = EMPTY_RANGE;
        for (int64_t i = part_start(work, part), stop = part_start(work, part + 1); i < stop; i++) {
            const uint64_t key = item_at(work->keys, work->given, i).key;
            range = widened(range, key, key);
        }
        work->ranges[part] = range;
    }
}

static void count_digits(void *context, int64_t begin, int64_t end) {
    const dealing *work = context;
    const digit_rule rule = work->rule;
    for (int64_t part = begin; part < end; part++) {
        int64_t *restrict counts =
            memset(work->next + part * rule.num_values, 0, (size_t)rule.num_values * sizeof *counts);
        for (int64_t i = part_start(work, part), stop = part_start(work, part + 1); i < stop; i++)
            counts[digit_of(rule, item_at(work->keys, work->given, i).key)]++;
    }
}

static void deal_parts(void *context, int64_t begin, int64_t end) {
    const dealing *work = context;
    const digit_rule rule = work->rule;
    const uint64_t *keys = work->keys;
    const placed_key *given = work->given;
    placed_key *items = work->items;
    for (int64_t part = begin; part < end; part++) {
        int64_t *restrict next = work->next + part * rule.num_values;
        for (int64_t i = part_start(work, part), stop = part_start(work, part + 1); i < stop; i++) {
            const placed_key item = item_at(keys, given, i);
            placed_key *place = &items[next[digit_of(rule, item.key)]++];
            *place = item;
            /* The processor's own prefetcher cannot follow a stream for each digit value. */
            prefetch((const char *)place + LINE_BYTES);
        }
    }
}

/* Sets `rule` and `ends`. The caller releases `counters`. */
static rk_status deal(dealing *work, rki_block *counters) {
    work->num_parts = count_parts(work->count);
    rki_parallel(work->num_parts, 1, find_ranges, work);
    key_range range = EMPTY_RANGE;
    for (int64_t part = 0; part < work->num_parts; part++)
        range = widened(range, work->ranges[part].lowest, work->ranges[part].highest);
    /* The aim is buckets of about half as many keys as a local digit has values. */
    const int bits = bit_length((uint64_t)work->count) - LOCAL_DIGIT_BITS + 1;
    work->rule = choose_digit(range, rki_min(rki_max(bits, 4), rki_tuning.most_digit_bits));
    const int64_t num_values = work->rule.num_values;
    RKI_TRY(rki_host_allocate((size_t)(work->num_parts * num_values) * sizeof(int64_t), counters));
    work->next = counters->data;
    rki_parallel(work->num_parts, 1, count_digits, work);
    place_digits(work->next, work->num_parts, num_values);
    rki_parallel(work->num_parts, 1, deal_parts, work);
    work->ends = work->next + (work->num_parts - 1) * num_values;
    return RK_OK;
}

static int64_t bucket_start(const dealing *work, int64_t digit) {
    return digit == 0 ? 0 : work->ends[digit - 1];
}

/* A part sorts the short buckets that start in it. */
static void sort_parts(void *context, int64_t begin, int64_t end) {
    const dealing *work = context;
    for (int64_t part = begin; part < end; part++) {
        const int64_t first = part_start(work, part), stop = part_start(work, part + 1);
        for (int64_t digit = 0; digit < work->rule.num_values; digit++) {
            const int64_t start = bucket_start(work, digit), length = work->ends[digit] - start;
            if (start >= first && start < stop && length <= work->longest_alone)
                sort_alone(work->items + start, length, work->spares + part * work->spare_length);
        }
    }
}

static rk_status sort_short_buckets(dealing *work) {
    for (int64_t digit = 0; digit < work->rule.num_values; digit++) {
        const int64_t length = work->ends[digit] - bucket_start(work, digit);
        if (length <= work->longest_alone)
            work->spare_length = rki_max(work->spare_length, length);
    }
    rki_block spares;
    RKI_TRY(rki_host_allocate((size_t)(work->num_parts * work->spare_length) * sizeof(placed_key), &spares));
    work->spares = spares.data;
    rki_parallel(work->num_parts, 1, sort_parts, work);
    rki_host_release(&spares);
    return RK_OK;
}

/* Sorts `keys` into `items`, or if `keys` is NULL, sorts `items` in place. */
static rk_status sort_together(const uint64_t *keys, placed_key *items, int64_t count) {
    dealing work = {.keys = keys, .items = items, .count = count};
    rki_block copy = {0}, counters = {0};
    if (!keys) {
        RKI_TRY(rki_host_allocate((size_t)count * sizeof *items, &copy));
        work.given = memcpy(copy.data, items, (size_t)count * sizeof *items);
    }
    rk_status status = deal(&work, &counters);
    rki_host_release(&copy);
    if (status == RK_OK && work.rule.shift > 0) {
        work.longest_alone =
            work.num_parts == 1 ? count : rki_max(count / work.num_parts / 2, rki_tuning.keys_per_thread);
        status = sort_short_buckets(&work);
        for (int64_t digit = 0; digit < work.rule.num_values && status == RK_OK; digit++) {
            const int64_t start = bucket_start(&work, digit), length = work.ends[digit] - start;
            if (length > work.longest_alone)
                status = sort_together(NULL, items + start, length);
        }
    }
    rki_host_release(&counters);
    return status;
}

/* ---- The result ---- */

static void count_distinct(void *context, int64_t begin, int64_t end) {
    sorted_keys *sorted = context;
    for (int64_t part = begin; part < end; part++) {
        const int64_t first = sorted->starts[part], stop = sorted->starts[part + 1];
        int64_t count = first < stop;
        for (int64_t i = first + 1; i < stop; i++)
            count += sorted->items[i].key != sorted->items[i - 1].key;
        sorted->ranks[part + 1] = count;
    }
}

static void cut_into_parts(sorted_keys *sorted, int64_t count) {
    sorted->num_parts = count_parts(count);
    for (int64_t part = 1; part <= sorted->num_parts; part++) {
        int64_t start = rki_max(count * part / sorted->num_parts, sorted->starts[part - 1]);
        while (start < count && sorted->items[start].key == sorted->items[start - 1].key)
            start++;
        sorted->starts[part] = start;
    }
    rki_parallel(sorted->num_parts, 1, count_distinct, sorted);
    for (int64_t part = 0; part < sorted->num_parts; part++)
        sorted->ranks[part + 1] += sorted->ranks[part];
}

rk_status ISA(sort_keys)(const uint64_t *keys, int64_t count, sorted_keys *sorted) {
    /* Keys that one local digit can tell apart need no dealing, but need as many spare items. */
    const bool is_one_bucket = count <= 1 << LOCAL_DIGIT_BITS;
    *sorted = (sorted_keys){0};
    RKI_TRY(rki_host_allocate((size_t)(is_one_bucket ? 2 * count : count) * sizeof(placed_key), &sorted->memory));
    sorted->items = sorted->memory.data;
    if (is_one_bucket) {
        for (int64_t i = 0; i < count; i++)
            sorted->items[i] = item_at(keys, NULL, i);
        sort_alone(sorted->items, count, sorted->items + count);
    }
    const rk_status status = is_one_bucket ? RK_OK : sort_together(keys, sorted->items, count);
    if (status == RK_OK)
        cut_into_parts(sorted, count);
    else
        rki_host_release(&sorted->memory);
    return status;
}
