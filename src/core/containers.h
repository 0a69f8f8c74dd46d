/* The growing array and the hash map that tapes and graphs keep their records in. */
#pragma once

#include "core/pieces.h"
#include "core/status.h"

#define RKI_ARRAY(type)                                                                                                \
    struct {                                                                                                           \
        type *items;                                                                                                   \
        int count, capacity;                                                                                           \
    }

/* Appends an item. Evaluates to false, with the array unchanged, if memory runs out. */
#define RKI_PUSH(array, ...)                                                                                           \
    (rki_grow(&(array).items, &(array).capacity, (array).count, sizeof *(array).items) &&                              \
     ((array).items[(array).count] = (__VA_ARGS__), (array).count += 1))

#define RKI_FREE_ARRAY(array) rki_return_piece((array).items)

/* Makes room for item `index` in the array that the pointer at `items` refers to. */
bool rki_grow(void *items, int *capacity, int index, size_t item_bytes);

/* Maps non-zero keys to ints. The zero value is empty. */
typedef struct rki_dict {
    struct rki_dict_entry *entries;
    size_t count, capacity;
} rki_dict;

/* The key's value, or -1. */
int rki_dict_get(const rki_dict *dict, uint64_t key);

/* False if memory runs out. */
bool rki_dict_set(rki_dict *dict, uint64_t key, int value);

void rki_dict_clear(rki_dict *dict);
