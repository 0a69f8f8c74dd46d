/* Keyed tables. A keyed table has a row for every int64 key, and stores only the rows that have been written. Any other
 * row is its initial row, a function of the seed, the key and the column. Keys are integers of any dtype, and a uint64
 * is the int64 of the same bits.
 *
 * A keyed table is a tensor of shape (RK_KEYED, width), which only these take: the functions below, lookups, bags,
 * rk_embedding_features, rk_table_new, rk_stop_gradient, a tape's `wrt`, and rk_update. Its gradient is a row tensor
 * of that shape, whose indices are keys. A lookup never writes. Any threads may use a table at once, and each call sees
 * all or none of another's writes, except that rk_embedding_features reads a table once for each feature, and
 * RK_MISSING_SKIP also skips a key that is added during the call. A call that fails changes no key, row, count, age or
 * state. Making a table or a state, or changing a state's start, is a graph break. */
#ifndef ROWKIT_KEYED_H
#define ROWKIT_KEYED_H

#include "rowkit/index.h"

#ifdef __cplusplus
extern "C" {
#endif

#define RK_MAX_KEYED_WIDTH (1 << 24)
#define RK_MAX_KEYS UINT32_MAX

/* A step is an rk_update that has a gradient for the table. A row's age is the number of steps since it was last
 * written. At the end of a step, rows older than `max_age` are evicted. If more than `max_rows` remain, so are the
 * oldest, the smaller key first among equals, down to max_rows * 15 / 16. The counts of the keys that wait for
 * admission are bounded in the same ways. An evicted key is as if it had never been written. */
typedef struct rk_keyed_options {
    /* For a key from 0 to n - 1, the initial row is that row of rk_normal's (n, width) with these and a mean of 0. */
    double std;
    uint64_t seed;
    rk_dtype dtype; /* a float type; by default float32 */
    rk_device device;
    int64_t min_count; /* a key is stored at this step among those with a gradient for it; 0 means 1 */
    bool has_max_rows, has_max_age;
    int64_t max_rows, max_age;
    /* If not NULL, the rows and their states live in nameless scratch files there, which a forked child cannot use.
     * CPU only. */
    const char *folder;
    int64_t reserved[8];
} rk_keyed_options;

/* Makes a table that stores no row yet. */
RK_API rk_status rk_keyed_new(int64_t width, const rk_keyed_options *options, rk_tensor **result);

/* Makes an optimizer's state for a table, to give to rk_update. It has a row for each key that the table stores, in
 * the table's accumulator type, or one number if `is_rowwise`. Every element starts as `start`, also when a key comes
 * back after an eviction. The functions below, and lookups, read a state as they read a table. */
RK_API rk_status rk_keyed_new_state(rk_tensor *table, double start, bool is_rowwise, rk_tensor **result);

/* Changes the value that a state's elements start as from now on. */
RK_API rk_status rk_keyed_set_start(rk_tensor *state, double start);

/* Whether a tensor is a keyed table or the state of one. `tensor` must not be NULL. */
RK_API bool rk_tensor_is_keyed(const rk_tensor *tensor);

typedef struct rk_keyed_info {
    rk_keyed_options options; /* `folder` lasts as long as the table */
    int64_t width;
    rk_quantization quantization;
    int64_t reserved[8];
} rk_keyed_info;

/* What never changes about a table. */
RK_API rk_status rk_keyed_describe(const rk_tensor *table, rk_keyed_info *info);

/* The number of stored keys, and the bytes of the rows and the index; for a state, those of its own rows. Either
 * pointer may be NULL. For a graph, this is reading a value. */
RK_API rk_status rk_keyed_size(rk_tensor *table, int64_t *num_keys, int64_t *num_bytes);

/* The number of keys that wait for admission. For a graph, this is reading a value. */
RK_API rk_status rk_keyed_count_waiting(rk_tensor *table, int64_t *count);

/* The stored keys, ascending, as int64. */
RK_API rk_status rk_keyed_keys(rk_tensor *table, rk_tensor **result);

/* Bools in the shape of `keys`: whether each is stored. */
RK_API rk_status rk_keyed_contains(rk_tensor *table, rk_tensor *keys, rk_tensor **result);

/* Stores a row for each key, whatever `min_count` is, and makes its age 0. `rows` is floats with the shape of `keys`
 * and then that of a row. Among equal keys the last counts. A key that was stored keeps its optimizer state. Nothing is
 * evicted until the next step. A state takes only keys that its table stores, and their ages do not change. */
RK_API rk_status rk_keyed_put(rk_tensor *table, rk_tensor *keys, rk_tensor *rows);

/* Makes the keys as if they had never been written or counted. They need not be stored. */
RK_API rk_status rk_keyed_erase(rk_tensor *table, rk_tensor *keys);

/* Takes the memory, or the space on disk, for `num_keys` stored keys in all, with their rows and states. It changes
 * nothing else, so several loads can each be sure of their room before the first of them writes. */
RK_API rk_status rk_keyed_reserve(rk_tensor *table, int64_t num_keys);

/* ---- One limit on several tables ----
 * These two take no memory, so they can end a step that must not fail any more. Each reads the age of every stored key
 * or, with `are_waiting`, of every key that waits for admission. Each is a graph break. */

/* A place in the order of eviction. It covers the keys that are older than `age`, and those of that age up to `key`. */
typedef struct rk_keyed_cutoff {
    int64_t age, key;
} rk_keyed_cutoff;

/* Sets counts[i] to the number of keys that cutoffs[i] covers. No cutoff may come before the previous one. */
RK_API rk_status rk_keyed_count_oldest(rk_tensor *table, bool are_waiting, const rk_keyed_cutoff *cutoffs, int count,
                                       int64_t *counts);

/* Erases the keys that a cutoff covers. */
RK_API rk_status rk_keyed_erase_oldest(rk_tensor *table, bool are_waiting, rk_keyed_cutoff cutoff);

/* ---- Saving and loading ---- */

/* All that a table holds. Apart from `rows`, these are int64 vectors on the host, and both sets of keys ascend. */
typedef struct rk_keyed_contents {
    rk_tensor *keys, *rows, *ages;
    rk_tensor *waiting_keys, *waiting_counts, *waiting_ages; /* the keys that wait for admission */
    int64_t reserved[8];
} rk_keyed_contents;

/* Sets each tensor of `contents` to a new reference, except that `rows` becomes NULL unless the table is from
 * rk_keyed_open. Look the keys up for those, as many at a time as memory allows. */
RK_API rk_status rk_keyed_export(rk_tensor *table, rk_keyed_contents *contents);

/* Replaces all that a table holds, and resets its states. NULL ages are zeros, and NULL waiting keys are none. The
 * options stay as they are. A state takes only `keys`, which its table must store, and `rows`; its others are reset. */
RK_API rk_status rk_keyed_import(rk_tensor *table, const rk_keyed_contents *contents);

/* Makes a read-only table over `contents->rows`, without reading them, so they may be a mapped file. They are on the
 * options' device, and have their dtype or, with a `quantization` that is not zero, are rk_quantize's result. */
RK_API rk_status rk_keyed_open(const rk_keyed_contents *contents, rk_quantization quantization,
                               const rk_keyed_options *options, rk_tensor **result);

/* ---- Saving only what has changed ---- */

/* A moment in a table's life. It costs two bits for each key, and 8 bytes for each of those keys that goes. */
typedef struct rk_keyed_mark rk_keyed_mark;

/* Marks the present moment of a table that is not read-only. The mark keeps the table alive. */
RK_API rk_status rk_keyed_new_mark(rk_tensor *table, rk_keyed_mark **result);

/* `mark` may be NULL. */
RK_API void rk_keyed_mark_release(rk_keyed_mark *mark);

/* What takes a table from one moment to a later one. */
typedef struct rk_keyed_changes {
    /* The table or a state was imported into, or the mark ran out of memory. All else is then zero: export it whole. */
    bool are_unknown;
    int64_t steps;        /* how many have passed, by which every other key has aged */
    rk_tensor *gone_keys; /* those that were stored or waiting, and ceased to be; ascending. Some may be back */
    /* The keys whose row, state or count has been written, with their ages at the later moment. */
    rk_keyed_contents written;
    int64_t reserved[8];
} rk_keyed_changes;

/* Gives the changes since a mark, as new references. `written.rows` becomes NULL: look the keys up for those. It reads
 * two bits for each key, and sorts only the keys that it gives. */
RK_API rk_status rk_keyed_export_changes(rk_keyed_mark *mark, rk_keyed_changes *changes);

/* Makes the changes to a table, as one write that evicts nothing. NULL vectors are as in rk_keyed_import. A written key
 * that was stored keeps its states and any other starts anew, so put the written keys' states afterwards. */
RK_API rk_status rk_keyed_apply_changes(rk_tensor *table, const rk_keyed_changes *changes);

#ifdef __cplusplus
}
#endif
#endif
