/* XXH64, as https://github.com/Cyan4973/xxHash/blob/dev/doc/xxhash_spec.md defines it. Users store its results, so they
 * must never change. */
#pragma once

#include "core/dtype.h"

#define RKI_XXH_PRIME_1 UINT64_C(0x9E3779B185EBCA87)
#define RKI_XXH_PRIME_2 UINT64_C(0xC2B2AE3D27D4EB4F)
#define RKI_XXH_PRIME_3 UINT64_C(0x165667B19E3779F9)
#define RKI_XXH_PRIME_4 UINT64_C(0x85EBCA77C2B2AE63)
#define RKI_XXH_PRIME_5 UINT64_C(0x27D4EB2F165667C5)

#define RKI_XXH_STRIPE_BYTES 32

/* A hash that has taken in some whole stripes. */
typedef struct rki_xxh {
    uint64_t seed, length, lanes[4];
} rki_xxh;

RKI_INLINE uint64_t rki_xxh_read_32(const uint8_t *bytes) {
    return (uint32_t)bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

RKI_INLINE uint64_t rki_xxh_read_64(const uint8_t *bytes) {
    return rki_xxh_read_32(bytes) | rki_xxh_read_32(bytes + 4) << 32;
}

RKI_INLINE uint64_t rki_xxh_rotate(uint64_t word, int bits) {
    return word << bits | word >> (64 - bits);
}

RKI_INLINE uint64_t rki_xxh_round(uint64_t lane, uint64_t word) {
    return rki_xxh_rotate(lane + word * RKI_XXH_PRIME_2, 31) * RKI_XXH_PRIME_1;
}

RKI_INLINE rki_xxh rki_xxh_start(uint64_t seed) {
    return (rki_xxh){
        .seed = seed,
        .lanes = {seed + RKI_XXH_PRIME_1 + RKI_XXH_PRIME_2, seed + RKI_XXH_PRIME_2, seed, seed - RKI_XXH_PRIME_1}};
}

RKI_INLINE void rki_xxh_add_stripe(rki_xxh *state, const uint8_t *stripe) {
    for (size_t i = 0; i < 4; i++)
        state->lanes[i] = rki_xxh_round(state->lanes[i], rki_xxh_read_64(stripe + 8 * i));
    state->length += RKI_XXH_STRIPE_BYTES;
}

RKI_INLINE uint64_t rki_xxh_merge_lanes(const uint64_t *lanes) {
    uint64_t hash = rki_xxh_rotate(lanes[0], 1) + rki_xxh_rotate(lanes[1], 7) + rki_xxh_rotate(lanes[2], 12) +
                    rki_xxh_rotate(lanes[3], 18);
    for (int i = 0; i < 4; i++)
        hash = (hash ^ rki_xxh_round(0, lanes[i])) * RKI_XXH_PRIME_1 + RKI_XXH_PRIME_4;
    return hash;
}

/* `rest` is the last `count` bytes, which are fewer than a stripe. */
RKI_INLINE uint64_t rki_xxh_finish(const rki_xxh *state, const uint8_t *rest, size_t count) {
    uint64_t hash = state->length ? rki_xxh_merge_lanes(state->lanes) : state->seed + RKI_XXH_PRIME_5;
    hash += state->length + count;
    for (; count >= 8; count -= 8, rest += 8)
        hash = rki_xxh_rotate(hash ^ rki_xxh_round(0, rki_xxh_read_64(rest)), 27) * RKI_XXH_PRIME_1 + RKI_XXH_PRIME_4;
    for (; count >= 4; count -= 4, rest += 4)
        hash = rki_xxh_rotate(hash ^ rki_xxh_read_32(rest) * RKI_XXH_PRIME_1, 23) * RKI_XXH_PRIME_2 + RKI_XXH_PRIME_3;
    for (; count > 0; count--, rest++)
        hash = rki_xxh_rotate(hash ^ *rest * RKI_XXH_PRIME_5, 11) * RKI_XXH_PRIME_1;
    hash = (hash ^ hash >> 33) * RKI_XXH_PRIME_2;
    hash = (hash ^ hash >> 29) * RKI_XXH_PRIME_3;
    return hash ^ hash >> 32;
}

RKI_INLINE uint64_t rki_xxh64(const uint8_t *bytes, size_t count, uint64_t seed) {
    rki_xxh state = rki_xxh_start(seed);
    for (; count >= RKI_XXH_STRIPE_BYTES; count -= RKI_XXH_STRIPE_BYTES, bytes += RKI_XXH_STRIPE_BYTES)
        rki_xxh_add_stripe(&state, bytes);
    return rki_xxh_finish(&state, bytes, count);
}
