#include "core/pieces.h"

#include "os/os.h"

#include <stdatomic.h>
#include <stdlib.h>

/* Sizes go in four steps for each doubling, from 2^SMALLEST_BITS bytes to 2^LARGEST_BITS. */
#define SMALLEST_BITS 7
#define LARGEST_BITS 17
#define NUM_SIZES ((size_t)4 * (LARGEST_BITS - SMALLEST_BITS))
/* A thread that cannot take the lock within this many tries uses malloc instead. */
#define MOST_TRIES 64

/* AddressSanitizer must see every release. */
#ifdef __SANITIZE_ADDRESS__
#define MOST_KEPT_BYTES 0
#else
#define MOST_KEPT_BYTES ((size_t)16 << 20)
#endif

typedef struct header {
    _Alignas(max_align_t) struct header *next;
    size_t capacity;
} header;

static struct {
    _Alignas(64) atomic_flag lock;
    size_t bytes;
    header *lists[NUM_SIZES];
} kept = {ATOMIC_FLAG_INIT};

static bool try_lock(void) {
    for (int tries = 0; tries < MOST_TRIES; tries++)
        if (!atomic_flag_test_and_set_explicit(&kept.lock, memory_order_acquire))
            return true;
    return false;
}

static void unlock(void) {
    atomic_flag_clear_explicit(&kept.lock, memory_order_release);
}

static void lock(void) {
    while (!try_lock())
        rki_os_yield();
}

__attribute__((constructor)) static void set_up_pieces(void) {
    rki_os_at_fork(lock, unlock, unlock);
}

/* Rounds a size up to its class and returns that class's free list, or NULL if such pieces are not kept. */
static header **list_for(size_t *bytes) {
    if (*bytes > (size_t)1 << LARGEST_BITS || MOST_KEPT_BYTES == 0)
        return NULL;
    const size_t last = *bytes > 1 << SMALLEST_BITS ? *bytes - 1 : 1 << SMALLEST_BITS;
    const int bits = 63 - __builtin_clzll(last);
    const size_t quarters = last >> (bits - 2);
    *bytes = (quarters + 1) << (bits - 2);
    return &kept.lists[4 * (size_t)(bits - SMALLEST_BITS) + quarters - 4];
}

void *rki_take_piece(size_t bytes) {
    header **list = list_for(&bytes), *piece = NULL;
    if (list && try_lock()) {
        if ((piece = *list)) {
            *list = piece->next;
            kept.bytes -= bytes;
        }
        unlock();
    }
    if (!piece && (bytes > SIZE_MAX / 2 || !(piece = malloc(sizeof *piece + bytes))))
        return NULL;
    piece->capacity = bytes;
    return piece + 1;
}

void rki_return_piece(void *memory) {
    header *piece = memory ? (header *)memory - 1 : NULL, **list = piece ? list_for(&piece->capacity) : NULL;
    if (list && try_lock()) {
        if (kept.bytes + piece->capacity <= MOST_KEPT_BYTES) {
            kept.bytes += piece->capacity;
            piece->next = *list;
            *list = piece;
            piece = NULL;
        }
        unlock();
    }
    if (piece)
        free(piece);
}

void rki_drop_kept_pieces(void) {
    lock();
    for (header **list = kept.lists; list < kept.lists + NUM_SIZES; list++) {
        while (*list) {
            header *piece = *list;
            *list = piece->next;
            free(piece);
        }
    }
    kept.bytes = 0;
    unlock();
}
