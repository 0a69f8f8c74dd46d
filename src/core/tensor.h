/* Tensor handles and the storage under them. */
#pragma once

#include "core/backend.h"
#include "core/mapped_ranges.h"

#include <stdatomic.h>

/* Names something that was derived from a frozen tensor. */
typedef struct rki_memo_key {
    int64_t kind, bounds, limit;
    uint64_t other; /* the id of the storage of a second frozen tensor that it depends on, or 0 */
} rki_memo_key;

#define RKI_MEMO_ENTRIES 8

/* What has been derived from a frozen tensor. A new entry replaces the oldest. */
typedef struct rki_memo {
    int64_t size;     /* of the frozen tensor */
    bool outlives_op; /* false if one op made it for its own steps */
    int next;
    rki_memo_key keys[RKI_MEMO_ENTRIES];
    rk_tensor *results[RKI_MEMO_ENTRIES]; /* retained, or NULL */
} rki_memo;

/* Writes the elements of a lazy tensor to contiguous memory. */
typedef rk_status rki_filler(rk_tensor *lazy, void *data);

typedef struct rki_storage {
    _Atomic int64_t references;
    _Atomic uint64_t version; /* raised by every write, so that a tape can tell that a value is gone */
    uint64_t id;              /* that of its first handle */
    const rki_backend *backend;
    rki_block block;                /* its data is NULL if the memory is the caller's */
    void (*release)(void *context); /* for the caller's memory; may be NULL */
    void *context;
    rki_memo *memo;                    /* NULL unless it is frozen; see dispatch/frozen.h */
    rki_mapping *mapping;              /* the mapped file that the memory lies in, or NULL */
    _Atomic bool is_exported;          /* the program has been given a writable pointer to it */
    _Atomic bool is_exported_attached; /* and that through a handle of lineage 0 */
    _Atomic bool is_being_filled;
    _Atomic(rki_filler *) fill; /* NULL unless it is unfilled; see dispatch/unfilled.h */
    rk_tensor *lazy;            /* what `fill` fills it from; retained */
    rk_tensor *original;        /* retained, if this is a snapshot that a graph takes for that tensor; or NULL */
    rk_tensor **members;        /* of a span or a deferred call: the retained tensors that it reads, and a NULL */
    int code_bits;              /* if not 0, it stands for the values of its one member; see ops/index/decoded.h */
} rki_storage;

/* The number of unfilled storages in the process. */
extern _Atomic int64_t rki_num_unfilled;

/* For an unfilled storage that has now been filled, or that is being freed. */
void rki_end_unfilled(rki_storage *storage);

/* A row tensor is a container: ops, tapes and graphs see only these dense parts. The meta tensor has the dense shape,
 * so a graph derives that shape at replay as it does any other.
 *
 * The live count is NULL, or a 0-d int64 on a GPU that says how many of the rows are in use. The indices of the others
 * are RKI_SKIPPED. It lets a replay go on without waiting to learn a size. The program never sees a row tensor that has
 * one; see rki_trim. */
enum { RKI_INDICES, RKI_VALUES, RKI_META, RKI_LIVE_COUNT, RKI_NUM_PARTS };

struct rk_tensor {
    _Atomic int64_t references;
    uint64_t id;       /* unique to this handle; graphs go by it */
    uint64_t identity; /* the same, except that a graph's stand-in has its input's; tapes go by it */
    uint64_t lineage;  /* 0, or the id of the stop_gradient result that this is a view of */
    /* 0, or the id of the latest tape on which this is a variable, or was computed from one where no tape saw it. */
    _Atomic uint64_t tape_id;
    const rki_backend *backend;
    rki_storage *storage; /* NULL for a row tensor */
    char *data;
    rk_dtype dtype;
    int ndim;
    bool read_only;
    int64_t size;
    int64_t shape[RK_MAX_NDIM];
    int64_t strides[RK_MAX_NDIM];    /* in bytes */
    rk_tensor *parts[RKI_NUM_PARTS]; /* of a row tensor, or of a lazy one in a replay; see graph/lazy.h */
    rk_tensor *untrimmed; /* NULL, or the row tensor with a live count whose live rows this one views; retained */
    uint64_t trimmed_in;  /* with that, the graph that was recording */
};

/* What an op's result will be. */
typedef struct rki_spec {
    const rki_backend *backend;
    rk_dtype dtype;
    int ndim;
    int64_t shape[RK_MAX_NDIM];
} rki_spec;

static inline bool rki_is_rows(const rk_tensor *tensor) {
    return tensor->storage == NULL;
}

/* True for a keyed table or its state, for a meta tensor like one, and for a row tensor whose indices are keys. Their
 * first length is RK_KEYED, and no other is 0. */
static inline bool rki_is_keyed(const rk_tensor *tensor) {
    return tensor->size < 0;
}

/* Whether other code can reach the memory of a dense tensor, and so write to it without raising its version. */
static inline bool rki_is_exposed(const rk_tensor *tensor) {
    if (rki_is_keyed(tensor))
        return false;
    return !tensor->storage->block.data || atomic_load_explicit(&tensor->storage->is_exported, memory_order_relaxed);
}

/* False if no other handle can be on a dense tensor's memory. */
static inline bool rki_may_have_aliases(const rk_tensor *tensor) {
    return rki_is_exposed(tensor) || atomic_load_explicit(&tensor->storage->references, memory_order_relaxed) > 1;
}

rki_spec rki_spec_of(const rk_tensor *tensor);

/* Refuses a bad dtype or rank, a negative length, and a size in bytes that overflows even without its empty axes. */
rk_status rki_check_spec(const char *name, const rki_spec *spec);

/* A row-major tensor with unspecified contents. */
rk_status rki_tensor_new(const char *name, const rki_spec *spec, rk_tensor **result);

/* A tensor over the caller's memory. */
rk_status rki_tensor_borrow(const rki_spec *spec, void *data, const rk_wrap_options *options, rk_tensor **result);

/* A meta tensor: it has a shape, a dtype and a device, but no elements. It is read-only, and may be keyed. */
rk_status rki_tensor_meta(const char *name, const rki_spec *spec, rk_tensor **result);

/* A new handle on base's storage, `offset` bytes from its data. NULL strides mean row-major. */
rk_status rki_tensor_view(const rk_tensor *base, const rki_spec *spec, const int64_t *strides, int64_t offset,
                          rk_tensor **result);

/* A new handle on the same elements of a dense tensor. */
rk_status rki_tensor_alias(const rk_tensor *base, rk_tensor **result);

/* A row tensor from parts whose shapes agree. */
rk_status rki_tensor_from_parts(rk_tensor *const parts[RKI_NUM_PARTS], rk_tensor **result);
