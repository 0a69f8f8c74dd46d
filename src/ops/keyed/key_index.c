#include "ops/keyed/key_index.h"

#include "core/number.h"
#include "core/pool.h"
#include "os/os.h"

#define KEYS_PER_BUCKET 5
/* With more, a key that is absent would take over three buckets to rule out. */
#define MOST_KEYS_PER_BUCKET 4
/* An enlarged index has this many, which is 22 bytes a key, unless it is small. Then it at least doubles. */
#define FEWEST_KEYS_PER_BUCKET 3
#define MOST_DOUBLED_BUCKETS 1024
/* Searches go in blocks of this many keys, and ask for the bucket of the key that is this far ahead. */
#define BLOCK 2048
#define AHEAD 32
#define KEYS_PER_THREAD 4096
/* While an index is enlarged, only keys near its two ends wait, and seldom more than a few. */
#define MOST_WAITING 512

typedef struct bucket {
    int64_t keys[KEYS_PER_BUCKET];
    uint32_t slots[KEYS_PER_BUCKET];
    uint16_t count;
    uint16_t num_passed; /* the keys that had to go past it; if there are any, it is full */
} bucket;
_Static_assert(sizeof(bucket) == RKI_ALIGNMENT, "a bucket is one cache line");

static bucket *buckets_of(const rki_key_index *index) {
    return (bucket *)index->buckets.data;
}

/* The mixing is SplitMix64's, and the highest bits of its result choose the bucket. */
static inline int64_t home_of(const rki_key_index *index, int64_t key) {
    uint64_t x = (uint64_t)key ^ index->salt;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9u;
    x = (x ^ x >> 27) * 0x94d049bb133111ebu;
    return (int64_t)((x >> 32) * (uint64_t)index->num_buckets >> 32);
}

static inline int64_t after(const rki_key_index *index, int64_t place) {
    return place + 1 == index->num_buckets ? 0 : place + 1;
}

/* The key's position in the bucket, or a position past its count. */
static inline int position_in(const bucket *own, int64_t key) {
    unsigned matches = 1u << KEYS_PER_BUCKET;
#pragma GCC unroll 5
    for (int i = 0; i < KEYS_PER_BUCKET; i++)
        matches |= (unsigned)(own->keys[i] == key) << i;
    return __builtin_ctz(matches);
}

/* ---- Size ---- */

int64_t rki_index_capacity(const rki_key_index *index) {
    return index->num_buckets * MOST_KEYS_PER_BUCKET;
}

void rki_clear_index(rki_key_index *index) {
    if (index->num_buckets > 0)
        memset(index->buckets.data, 0, (size_t)index->num_buckets * sizeof(bucket));
}

/* ---- Finding ---- */

typedef struct search {
    const rki_key_index *index;
    const int64_t *keys;
    int64_t *slots;
    _Atomic int64_t num_missing;
} search;

/* The keys of a block that are still being looked for, each with the bucket to look in next. */
typedef struct probes {
    int count;
    uint16_t items[BLOCK];
    uint32_t places[BLOCK + AHEAD];
} probes;

/* The second-level cache can wait for twice as many lines at once as the first. */
static inline void prefetch_bucket(const bucket *own) {
    __builtin_prefetch(own, 0, 2);
}

/* Looks in one bucket for each key, and lists the few that may have gone on to the next. So no branch depends on what a
 * bucket holds. Gives how many it found. */
static inline int probe(rki_key_index index, const int64_t *keys, probes *restrict now, probes *restrict next,
                        int64_t *restrict slots) {
    const bucket *buckets = buckets_of(&index);
    const int count = now->count;
    int num_found = 0, num_left = 0;
    memset(now->places + count, 0, AHEAD * sizeof *now->places);
    for (int i = 0; i < rki_min(count, AHEAD); i++)
        prefetch_bucket(&buckets[now->places[i]]);
    for (int i = 0; i < count; i++) {
        prefetch_bucket(&buckets[now->places[i + AHEAD]]);
        const bucket *own = &buckets[now->places[i]];
        const uint16_t item = now->items[i];
        const int position = position_in(own, keys[item]), is_here = position < own->count;
        slots[item] = own->slots[position & -is_here] | (int64_t)(is_here - 1);
        num_found += is_here;
        next->items[num_left] = (uint16_t)i;
        num_left += !is_here & (own->num_passed > 0);
    }
    for (int i = 0; i < num_left; i++) {
        next->places[i] = (uint32_t)after(&index, now->places[next->items[i]]);
        next->items[i] = now->items[next->items[i]];
    }
    next->count = num_left;
    return num_found;
}

/* Gives how many keys it did not find. */
static int64_t find_block(rki_key_index index, const int64_t *keys, int count, int64_t *slots) {
    probes rounds[2];
    rounds[0].count = count;
    for (int i = 0; i < count; i++) {
        rounds[0].places[i] = (uint32_t)home_of(&index, keys[i]);
        rounds[0].items[i] = (uint16_t)i;
    }
    for (int round = 0; rounds[round].count > 0; round = 1 - round)
        count -= probe(index, keys, &rounds[round], &rounds[1 - round], slots);
    return count;
}

static void find_range(void *context, int64_t begin, int64_t end) {
    search *work = context;
    int64_t num_missing = 0;
    for (; begin < end; begin += BLOCK)
        num_missing +=
            find_block(*work->index, work->keys + begin, (int)rki_min(BLOCK, end - begin), work->slots + begin);
    work->num_missing += num_missing;
}

int64_t rki_find_slots(const rki_key_index *index, const int64_t *keys, int64_t count, int64_t *slots) {
    if (index->num_buckets == 0) {
        for (int64_t i = 0; i < count; i++)
            slots[i] = RKI_NOT_FOUND;
        return count;
    }
    search work = {.index = index, .keys = keys, .slots = slots};
    rki_parallel(count, KEYS_PER_THREAD, find_range, &work);
    return work.num_missing;
}

/* ---- Changing ---- */

static inline void prefetch_home(const rki_key_index *index, int64_t key) {
    const bucket *home = &buckets_of(index)[home_of(index, key)];
    __builtin_prefetch(home, 1);
    __builtin_prefetch(home + 1, 1);
}

static inline void append(bucket *own, int64_t key, uint32_t slot) {
    own->keys[own->count] = key;
    own->slots[own->count++] = slot;
}

static inline void insert(rki_key_index *index, int64_t home, int64_t key, uint32_t slot) {
    bucket *buckets = buckets_of(index);
    int64_t place = home;
    for (; buckets[place].count == KEYS_PER_BUCKET; place = after(index, place))
        buckets[place].num_passed++;
    append(&buckets[place], key, slot);
}

void rki_insert_slots(rki_key_index *index, const int64_t *keys_by_slot, const int64_t *slots, int64_t count) {
    for (int64_t i = -AHEAD / 2; i < count; i++) {
        if (i + AHEAD / 2 < count)
            prefetch_home(index, keys_by_slot[slots[i + AHEAD / 2]]);
        if (i < 0)
            continue;
        const int64_t key = keys_by_slot[slots[i]];
        insert(index, home_of(index, key), key, (uint32_t)slots[i]);
    }
}

static void take_out(bucket *own, int position) {
    own->count--;
    own->keys[position] = own->keys[own->count];
    own->slots[position] = own->slots[own->count];
}

static int64_t distance(const rki_key_index *index, int64_t from, int64_t to) {
    return to >= from ? to - from : to + index->num_buckets - from;
}

/* Moves keys back into a bucket that has just got room, so that searches stay as short as in a new index. */
static void close_gap(rki_key_index *index, int64_t gap) {
    bucket *buckets = buckets_of(index);
    for (int64_t place = gap; buckets[gap].num_passed > 0 && buckets[gap].count < KEYS_PER_BUCKET;) {
        place = after(index, place);
        bucket *later = &buckets[place];
        for (int i = 0; i < later->count; i++) {
            if (distance(index, home_of(index, later->keys[i]), place) < distance(index, gap, place))
                continue;
            append(&buckets[gap], later->keys[i], later->slots[i]);
            take_out(later, i);
            for (; gap != place; gap = after(index, gap))
                buckets[gap].num_passed--;
            break;
        }
    }
}

void rki_remove_slots(rki_key_index *index, const int64_t *keys_by_slot, const int64_t *slots, int64_t count) {
    bucket *buckets = buckets_of(index);
    for (int64_t i = 0; i < count; i++) {
        if (i + AHEAD < count)
            __builtin_prefetch(&keys_by_slot[slots[i + AHEAD]]);
        if (i + AHEAD / 2 < count)
            prefetch_home(index, keys_by_slot[slots[i + AHEAD / 2]]);
        const int64_t key = keys_by_slot[slots[i]];
        int64_t place = home_of(index, key);
        for (; position_in(&buckets[place], key) >= buckets[place].count; place = after(index, place))
            buckets[place].num_passed--;
        take_out(&buckets[place], position_in(&buckets[place], key));
        close_gap(index, place);
    }
}

/* ---- Enlarging ---- */

/* Moves the keys from the first `num_old` buckets to where they now belong. With the same salt, homes keep their order,
 * so one pass from the end reads and writes memory in sequence. The few keys that need a bucket which it has not yet
 * reached must wait. If too many do, it gives false, and the buckets are in no useful state. */
static bool spread_out(rki_key_index *index, int64_t num_old) {
    bucket *buckets = buckets_of(index);
    int64_t waiting_keys[MOST_WAITING];
    uint32_t waiting_slots[MOST_WAITING];
    int num_waiting = 0;
    for (int64_t place = num_old - 1; place >= 0; place--) {
        const bucket old = buckets[place];
        buckets[place] = (bucket){0};
        for (int i = 0; i < old.count; i++) {
            const int64_t home = home_of(index, old.keys[i]);
            int64_t free = home;
            while (free < index->num_buckets && buckets[free].count == KEYS_PER_BUCKET)
                free++;
            if (home >= place && free < index->num_buckets) {
                insert(index, home, old.keys[i], old.slots[i]);
            } else if (num_waiting < MOST_WAITING) {
                waiting_keys[num_waiting] = old.keys[i];
                waiting_slots[num_waiting++] = old.slots[i];
            } else {
                return false;
            }
        }
    }
    for (int i = 0; i < num_waiting; i++)
        insert(index, home_of(index, waiting_keys[i]), waiting_keys[i], waiting_slots[i]);
    return true;
}

rk_status rki_enlarge_index(rki_key_index *index, int64_t num_keys, bool *has_kept_keys) {
    const int64_t num_old = index->num_buckets;
    const bool is_small = num_old <= MOST_DOUBLED_BUCKETS;
    const int64_t wanted = rki_max(rki_ceil_div(num_keys, FEWEST_KEYS_PER_BUCKET), is_small ? 2 * num_old : 0);
    RKI_TRY(rki_make_room(&index->buckets, wanted * (int64_t)sizeof(bucket)));
    index->num_buckets = wanted;
    *has_kept_keys = !is_small && spread_out(index, num_old);
    if (!*has_kept_keys) {
        rki_clear_index(index);
        index->salt = rki_os_random_bits();
    }
    return RK_OK;
}
