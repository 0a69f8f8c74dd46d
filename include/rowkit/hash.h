/* Turning strings and integers into int64 keys.
 *
 * A key is the XXH64 of some bytes under a seed, as the int64 of the same bits. It is the same on every platform and in
 * every release. Text is hashed as UTF-8, and an integer as its decimal text, so 12 and "12" have one key.
 *
 * The functions on tensors are threaded, and a graph records them. They give int64 keys on the device of their
 * arguments, but always hash on the host. */
#ifndef ROWKIT_HASH_H
#define ROWKIT_HASH_H

#include "rowkit/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The key of one string. `bytes` may be NULL if `length` is 0. */
RK_API int64_t rk_hash_bytes(const void *bytes, size_t length, uint64_t seed);

typedef struct rk_hash_options {
    uint64_t seed;
    int64_t reserved[8];
} rk_hash_options;

/* The key of each integer, in the shape of `values`. */
RK_API rk_status rk_hash_integers(rk_tensor *values, const rk_hash_options *options, rk_tensor **result);

/* The key of each string bytes[offsets[i]:offsets[i + 1]], as in Arrow's string and binary layouts. `bytes` is 1-D
 * uint8. `offsets` is 1-D integers, one more than the strings. They need not start at 0, but must not decrease or lie
 * outside `bytes`. */
RK_API rk_status rk_hash_strings(rk_tensor *bytes, rk_tensor *offsets, const rk_hash_options *options,
                                 rk_tensor **result);

/* The key of each string in Arrow's view layouts. `views` is int32, with a row of 4 for each string. The first is its
 * length. A string of up to 12 bytes fills the rest; for a longer one, the last two are the index of a buffer and an
 * offset in it. The buffers are 1-D uint8, and a view that leads outside them is refused. */
RK_API rk_status rk_hash_string_views(rk_tensor *views, rk_tensor *const *buffers, int num_buffers,
                                      const rk_hash_options *options, rk_tensor **result);

/* The key of each string along the last axis of `values`, without the zeros at its end, as in NumPy's string dtypes.
 * `values` is uint8 bytes or uint32 code points. A surrogate, or a number past U+10FFFF, is refused. */
RK_API rk_status rk_hash_padded_strings(rk_tensor *values, const rk_hash_options *options, rk_tensor **result);

/* A 64-bit hash of the bytes of each row values[i], by which a save finds the rows that have changed. `values` has any
 * dtype, and at least one axis. Unlike a key, this hash may differ in another release, so do not store it. */
RK_API rk_status rk_hash_rows(rk_tensor *values, const rk_hash_options *options, rk_tensor **result);

#ifdef __cplusplus
}
#endif
#endif
