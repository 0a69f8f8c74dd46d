/* Numbers distinct 64-bit keys in the order in which they first come, with a hash table. */
#pragma once

#include "cpu/kernels.h"

/* The most keys, repeats included, that one numbering can take. A slot holds a number in 31 bits. */
#define MAX_NUMBERED_KEYS (INT64_C(1) << 29)

/* Zero it, set `expected`, and release `memory` at the end. It has cache lines of its own, since each thread has one.
 */
typedef struct numbering {
    _Alignas(LINE_BYTES) int64_t expected; /* a guess at the count, which spares growing if it is good */
    int64_t count;
    uint64_t *keys;   /* the distinct keys, by number */
    uint32_t *firsts; /* the position at which each first came */
    rki_block memory;

    /* These are private. */
    uint32_t *slots;
    int bits;            /* of a slot's index */
    int64_t probes_left; /* how many more occupied slots may be passed over */
    bool has_given_up;
} numbering;

/* Replaces each key with its number. keys[0] has the position `first`.
 *
 * Keys can be chosen to collide, so it gives up if they cost more than a few probes each. It then leaves `keys`
 * unspecified, and sets `has_given_up`, as it does if memory runs out. */
void ISA(number_keys)(numbering *table, uint64_t *keys, int64_t count, int64_t first);

/* Guesses the number of distinct keys from a sample. The guess is low if some keys are far more common than others. */
int64_t ISA(guess_distinct)(const uint64_t *keys, int64_t count);
