/* The table uses linear probing, and is at most half full. The upper `bits` bits of a key's 32-bit hash name its home
 * slot. A slot is 0 if it is empty. Otherwise it holds the rest of the hash, as a tag, above the key's number plus 1.
 */
#include "cpu/numbering.h"

/* Keys are looked up this many at a time, in loops with no branch, so that their cache misses overlap. */
#define BLOCK_KEYS 256
/* A table has room for this many keys more than it expects, so that a few keys seldom share a home. */
#define SPARE_ROOM 1024
/* Random keys pass over fewer than two slots each. */
#define PROBES_PER_KEY 16

/* The shifts bring high bits down, so that keys that differ in only a few bits, high or low, are spread too. */
RKI_INLINE uint32_t hash_of(uint64_t key) {
    key = (key ^ key >> 32) * 0xbf58476d1ce4e5b9u;
    return (uint32_t)((key ^ key >> 32) * 0x94d049bb133111ebu >> 32);
}

RKI_INLINE uint32_t home_of(uint32_t hash, int bits) {
    return hash >> (32 - bits);
}

/* The number in a slot, if its tag is that of the hash. Otherwise, and for an empty slot, it is at least the capacity.
 */
RKI_INLINE uint32_t number_in(uint32_t slot, uint32_t hash, int bits) {
    return (slot ^ hash << bits) - 1;
}

/* Returns the key's slot, or the empty one where it belongs. */
RKI_INLINE uint32_t *find_slot(numbering *table, uint64_t key, uint32_t hash) {
    const uint32_t mask = (UINT32_C(1) << table->bits) - 1;
    uint32_t index = home_of(hash, table->bits);
    for (; table->slots[index]; index = (index + 1) & mask, table->probes_left--) {
        const uint32_t number = number_in(table->slots[index], hash, table->bits);
        if (number < mask && table->keys[number] == key)
            break;
    }
    return &table->slots[index];
}

RKI_INLINE uint32_t slot_for(uint32_t hash, int bits, int64_t number) {
    return hash << bits | (uint32_t)(number + 1);
}

static int64_t capacity_of(const numbering *table) {
    return (INT64_C(1) << table->bits) / 2;
}

/* Moves to a table with room for at least `capacity` keys. */
static bool grow(numbering *table, int64_t capacity) {
    numbering grown = *table;
    grown.bits = bit_length((uint64_t)capacity - 1) + 1;
    const size_t room = (size_t)capacity_of(&grown);
    if (rki_host_allocate(room * (sizeof(uint64_t) + 3 * sizeof(uint32_t)), &grown.memory) != RK_OK)
        return false;
    grown.keys = grown.memory.data;
    grown.firsts = (uint32_t *)(grown.keys + room);
    grown.slots = memset(grown.firsts + room, 0, 2 * room * sizeof(uint32_t));
    grown.probes_left += PROBES_PER_KEY * table->count;
    for (int64_t number = 0; number < table->count && grown.probes_left >= 0; number++) {
        const uint64_t key = grown.keys[number] = table->keys[number];
        grown.firsts[number] = table->firsts[number];
        *find_slot(&grown, key, hash_of(key)) = slot_for(hash_of(key), grown.bits, number);
        prefetch(&grown.slots[home_of(hash_of(table->keys[rki_min(number + 32, table->count - 1)]), grown.bits)]);
    }
    rki_host_release(&table->memory);
    *table = grown;
    return table->probes_left >= 0;
}

/* Numbers the keys that are in their home slots. Lists the others in `missed`, and returns how many they are. */
static int64_t number_keys_at_home(const numbering *table, uint64_t *restrict keys, const uint32_t *hashes,
                                   int64_t count, uint32_t *restrict missed) {
    const uint32_t *slots = table->slots, last = (uint32_t)table->count - 1;
    const uint64_t *known = table->keys;
    const int bits = table->bits;
    uint32_t numbers[BLOCK_KEYS];
    uint64_t found[BLOCK_KEYS], is_missed[BLOCK_KEYS];
    for (int64_t i = 0; i < count; i++)
        numbers[i] = slots[home_of(hashes[i], bits)];
    /* Where the tags differ any known key will do, since the keys themselves are compared next. */
    for (int64_t i = 0; i < count; i++) {
        const uint32_t number = number_in(numbers[i], hashes[i], bits);
        numbers[i] = number < last ? number : last;
    }
    for (int64_t i = 0; i < count; i++)
        found[i] = known[numbers[i]];
    for (int64_t i = 0; i < count; i++) {
        is_missed[i] = found[i] != keys[i];
        keys[i] = numbers[i] ^ ((numbers[i] ^ keys[i]) & -is_missed[i]);
    }
    int64_t num_missed = 0;
    for (int64_t i = 0; i < count; i++) {
        missed[num_missed] = (uint32_t)i;
        num_missed += (int64_t)is_missed[i];
    }
    return num_missed;
}

RKI_INLINE uint64_t number_key(numbering *table, uint64_t key, uint32_t hash, int64_t position) {
    uint32_t *slot = find_slot(table, key, hash);
    if (!*slot) {
        *slot = slot_for(hash, table->bits, table->count);
        table->keys[table->count] = key;
        table->firsts[table->count++] = (uint32_t)position;
    }
    return number_in(*slot, hash, table->bits);
}

/* The table has room for `count` more keys. */
static bool number_block(numbering *table, uint64_t *keys, int64_t count, int64_t first) {
    uint32_t hashes[BLOCK_KEYS], missed[BLOCK_KEYS];
    for (int64_t i = 0; i < count; i++)
        hashes[i] = hash_of(keys[i]);
    /* A copy stays in registers, where the stores below could overwrite the original for all the compiler knows. */
    numbering own = *table;
    own.probes_left += PROBES_PER_KEY * count;
    if (own.count == 0)
        number_key(&own, keys[0], hash_of(keys[0]), first);
    table->count = own.count;
    const int64_t num_missed = number_keys_at_home(table, keys, hashes, count, missed);
    for (int64_t i = 0; i < num_missed && own.probes_left >= 0; i++)
        keys[missed[i]] = number_key(&own, keys[missed[i]], hashes[missed[i]], first + missed[i]);
    *table = own;
    return own.probes_left >= 0;
}

void ISA(number_keys)(numbering *table, uint64_t *keys, int64_t count, int64_t first) {
    for (int64_t done = 0; done < count && !table->has_given_up; done += BLOCK_KEYS) {
        const int64_t left = count - done, length = rki_min(left, BLOCK_KEYS);
        bool has_room = table->count + length <= capacity_of(table);
        if (!has_room) {
            const int64_t ample = rki_max(table->expected * 3 / 2, 3 * table->count) + SPARE_ROOM;
            has_room = grow(table, rki_min(ample, table->count + left));
        }
        table->has_given_up = !has_room || !number_block(table, keys + done, length, first + done);
    }
}

int64_t ISA(guess_distinct)(const uint64_t *keys, int64_t count) {
    /* Even if each key came only twice, a sample of this size would hold about 8 pairs. */
    const int64_t size = rki_min(count, (int64_t)(4 * sqrt((double)count))), stride = count / size;
    numbering table = {.expected = size};
    uint64_t sample[BLOCK_KEYS];
    for (int64_t done = 0; done < size; done += BLOCK_KEYS) {
        const int64_t length = rki_min(size - done, BLOCK_KEYS);
        for (int64_t i = 0; i < length; i++)
            sample[i] = keys[(done + i) * stride + (hash_of((uint64_t)(done + i)) * stride >> 32)];
        ISA(number_keys)(&table, sample, length, done);
    }
    rki_host_release(&table.memory);
    const int64_t repeats = size - table.count;
    /* A sample of n from d equally common keys has about n^2 / 2d repeats. */
    return table.has_given_up || repeats == 0
               ? count
               : rki_min(count, rki_max(table.count, size * table.count / (2 * repeats)));
}
