/* A 64-bit hash that keeps up with memory, for telling whether a row has changed. XXH64 takes two multiplications for
 * each 8 bytes, and this one for each 16. It shrinks each block with NH, the universal hash of UMAC, and chains XXH64's
 * rounds over the results. For random keys, two different blocks have the same NH with a probability of at most 2^-64.
 */
#pragma once

#include "ops/index/xxh64.h"

#define RKI_NH_BLOCK_BYTES 512
#define RKI_NH_BYTES_AHEAD 2048

__extension__ typedef unsigned __int128 rki_uint128;

typedef struct rki_row_hasher {
    uint64_t seed, keys[RKI_NH_BLOCK_BYTES / sizeof(uint64_t)];
} rki_row_hasher;

static inline rki_row_hasher rki_new_row_hasher(uint64_t seed) {
    rki_row_hasher hasher = {.seed = seed};
    for (size_t i = 0; i < sizeof hasher.keys / sizeof *hasher.keys; i++)
        hasher.keys[i] = rki_xxh64(&(uint8_t){(uint8_t)i}, 1, seed);
    return hasher;
}

RKI_INLINE rki_uint128 rki_nh_pair(const uint8_t *bytes, const uint64_t *keys) {
    return (rki_uint128)(rki_xxh_read_64(bytes) + keys[0]) * (rki_xxh_read_64(bytes + 8) + keys[1]);
}

/* `count` is whole stripes, and at most a block. */
RKI_INLINE rki_uint128 rki_nh(const uint8_t *bytes, size_t count, const uint64_t *keys) {
    rki_uint128 sum = 0;
    for (const uint8_t *end = bytes + count; bytes < end; bytes += RKI_XXH_STRIPE_BYTES, keys += 4) {
        __builtin_prefetch(bytes + RKI_NH_BYTES_AHEAD);
        sum += rki_nh_pair(bytes, keys);
        sum += rki_nh_pair(bytes + 16, keys + 2);
    }
    return sum;
}

RKI_INLINE uint64_t rki_hash_row(const rki_row_hasher *hasher, const uint8_t *bytes, size_t count) {
    uint64_t hash = hasher->seed;
    while (count >= RKI_XXH_STRIPE_BYTES) {
        const size_t taken = count < RKI_NH_BLOCK_BYTES ? count - count % RKI_XXH_STRIPE_BYTES : RKI_NH_BLOCK_BYTES;
        const rki_uint128 sum = rki_nh(bytes, taken, hasher->keys);
        hash = rki_xxh_round(rki_xxh_round(hash, (uint64_t)sum), (uint64_t)(sum >> 64));
        bytes += taken;
        count -= taken;
    }
    return count > 0 ? rki_xxh64(bytes, count, hash) : hash;
}
