/* The largest elements of contiguous rows. A heap keeps the best so far, and whole vectors that cannot enter it are
 * passed over, so a small k costs one pass. For a large k the rows are sorted. */
#include "cpu/sort.h"

/* Elements of other dtypes are converted to their compute type this many at a time. */
#define PIECE 1024

typedef struct selection {
    const rki_top_k_job *job;
    placed_key *heaps; /* [count, k]; each has its worst element first */
} selection;

RKI_INLINE bool is_worse(placed_key a, placed_key b) {
    return (a.key < b.key) | ((a.key == b.key) & (a.position > b.position));
}

/* Puts `item` in the heap of `count`, at or below the vacant place `at`. */
static void sift_down(placed_key *heap, int64_t count, int64_t at, placed_key item) {
    for (int64_t child = 2 * at + 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && is_worse(heap[child + 1], heap[child]);
        if (!is_worse(heap[child], item))
            break;
        heap[at] = heap[child];
    }
    heap[at] = item;
}

RKI_INLINE uint64_t key_at(const char *address, rk_dtype type) {
    const rki_element e = rki_load(address, type);
    return rki_sort_key(type == RK_FLOAT32 ? e.u32 : e.u64, type);
}

/* A value with that key, in every lane. */
RKI_INLINE vec value_of_key(uint64_t key, rk_dtype type) {
    const uint64_t sign = UINT64_C(1) << (8 * rki_itemsize(type) - 1);
    const uint64_t of_float = key >= sign ? key - sign : sign | (sign - key);
    const uint64_t bits = rki_is_float(type) ? of_float : rki_is_signed(type) ? key ^ sign : key;
    return type == RK_FLOAT32 ? (vec)((vec_u32){0} + (uint32_t)bits) : (vec)((vec_u64){0} + bits);
}

/* Offers the heap `count` elements, which begin at position `first` of their row. The first k of a row fill it. */
RKI_INLINE void offer_typed(placed_key *heap, int64_t k, const char *data, int64_t first, int64_t count,
                            rk_dtype type) {
    const int64_t size = rki_itemsize(type), lanes = vec_lanes(type);
    int64_t at = 0;
    /* It fills from its end, so that all that lies below each new element is a heap already. */
    for (; at < count && first + at < k; at++)
        sift_down(heap, k, k - 1 - first - at,
                  (placed_key){.key = key_at(data + at * size, type), .position = first + at});
    while (at < count) {
        const vec bar = value_of_key(heap->key, type);
        for (; at + lanes <= count; at += lanes) {
            const vec values = vec_load(data + at * size);
            if (vec_any(vec_less(bar, values, type) | vec_is_nan(values, type)))
                break;
        }
#pragma GCC unroll 1
        for (const int64_t end = rki_min(at + lanes, count); at < end; at++) {
            const uint64_t key = key_at(data + at * size, type);
            if (key > heap->key)
                sift_down(heap, k, 0, (placed_key){.key = key, .position = first + at});
        }
    }
}

static void offer(placed_key *heap, int64_t k, const char *data, int64_t first, int64_t count, rk_dtype type) {
    switch (type) {
    case RK_FLOAT32: offer_typed(heap, k, data, first, count, RK_FLOAT32); break;
    case RK_FLOAT64: offer_typed(heap, k, data, first, count, RK_FLOAT64); break;
    case RK_INT64: offer_typed(heap, k, data, first, count, RK_INT64); break;
    default: offer_typed(heap, k, data, first, count, RK_UINT64); break;
    }
}

/* Gives `count` elements from the row-major index `first` on, in their compute type. */
static const char *read_piece(const rki_top_k_job *job, int64_t first, int64_t count, char *buffer) {
    const rk_dtype type = rki_compute_type(job->dtype);
    const char *data = (const char *)job->data + first * rki_itemsize(job->dtype);
    if (job->dtype == type)
        return data;
    ISA(convert)(buffer, type, rki_itemsize(type), data, job->dtype, rki_itemsize(job->dtype), count);
    return buffer;
}

static void select_in_rows(void *context, int64_t begin, int64_t end) {
    const selection *work = context;
    const rki_top_k_job *job = work->job;
    placed_key *heap = work->heaps + begin * job->k;
    _Alignas(VEC_BYTES) char buffer[PIECE * 8];
    for (int64_t row = begin; row < end; row++) {
        for (int64_t first = 0; first < job->length; first += PIECE) {
            const int64_t count = rki_min(PIECE, job->length - first);
            const char *piece = read_piece(job, row * job->length + first, count, buffer);
            offer(heap, job->k, piece, first, count, rki_compute_type(job->dtype));
        }
        for (int64_t last = job->k - 1; last >= 0; last--) {
            job->positions[row * job->k + last] = heap->position;
            sift_down(heap, last, 0, heap[last]);
        }
    }
}

static rk_status sort_row(const rki_top_k_job *job, int64_t row, uint64_t *keys) {
    const rk_dtype type = rki_compute_type(job->dtype);
    _Alignas(VEC_BYTES) char buffer[PIECE * 8];
    for (int64_t first = 0; first < job->length; first += PIECE) {
        const int64_t count = rki_min(PIECE, job->length - first);
        const char *piece = read_piece(job, row * job->length + first, count, buffer);
        for (int64_t i = 0; i < count; i++)
            keys[first + i] = type == RK_FLOAT32 ? ~key_at(piece + i * 4, RK_FLOAT32)
                                                 : ~rki_sort_key(rki_load(piece + i * 8, RK_UINT64).u64, type);
    }
    sorted_keys sorted;
    RKI_TRY(ISA(sort_keys)(keys, job->length, &sorted));
    for (int64_t i = 0; i < job->k; i++)
        job->positions[row * job->k + i] = sorted.items[i].position;
    rki_host_release(&sorted.memory);
    return RK_OK;
}

static rk_status sort_rows(const rki_top_k_job *job) {
    rki_block keys;
    RKI_TRY(rki_host_allocate((size_t)job->length * sizeof(uint64_t), &keys));
    rk_status status = RK_OK;
    for (int64_t row = 0; row < job->count && status == RK_OK; row++)
        status = sort_row(job, row, keys.data);
    rki_host_release(&keys);
    return status;
}

rk_status ISA(top_k)(const rki_top_k_job *job) {
    if (job->k >= rki_tuning.fewest_sorted_for_top_k && job->k >= job->length / rki_tuning.sort_from_one_element_in)
        return sort_rows(job);
    rki_block heaps;
    RKI_TRY(rki_host_allocate((size_t)(job->count * job->k) * sizeof(placed_key), &heaps));
    selection work = {.job = job, .heaps = heaps.data};
    /* An element that enters the heap costs about as much as reading a few lines. */
    rki_parallel(job->count, grain_for(job->length * rki_itemsize(job->dtype) + job->k * 4 * LINE_BYTES),
                 select_in_rows, &work);
    rki_host_release(&heaps);
    return RK_OK;
}
