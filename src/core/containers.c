#include "core/containers.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define FIRST_CAPACITY 16

bool rki_grow(void *items, int *capacity, int index, size_t item_bytes) {
    if (index < *capacity)
        return true;
    if (*capacity > INT_MAX / 2)
        return false;
    const int larger = *capacity ? 2 * *capacity : FIRST_CAPACITY;
    void *memory;
    memcpy(&memory, items, sizeof memory);
    void *moved = rki_take_piece((size_t)larger * item_bytes);
    if (!moved)
        return false;
    if (memory)
        memcpy(moved, memory, (size_t)*capacity * item_bytes);
    rki_return_piece(memory);
    memcpy(items, &moved, sizeof moved);
    *capacity = larger;
    return true;
}

struct rki_dict_entry {
    uint64_t key;
    int value;
};

/* The key's entry, or the empty one where it belongs. */
static struct rki_dict_entry *find(const rki_dict *dict, uint64_t key) {
    size_t index = (size_t)((key * 0x9e3779b97f4a7c15u) >> 32);
    while (dict->entries[index &= dict->capacity - 1].key && dict->entries[index].key != key)
        index++;
    return &dict->entries[index];
}

int rki_dict_get(const rki_dict *dict, uint64_t key) {
    if (dict->count == 0)
        return -1;
    const struct rki_dict_entry *entry = find(dict, key);
    return entry->key ? entry->value : -1;
}

static bool enlarge(rki_dict *dict) {
    rki_dict larger = {.count = dict->count, .capacity = dict->capacity ? 2 * dict->capacity : FIRST_CAPACITY};
    larger.entries = calloc(larger.capacity, sizeof *larger.entries);
    if (!larger.entries)
        return false;
    for (size_t i = 0; i < dict->capacity; i++)
        if (dict->entries[i].key)
            *find(&larger, dict->entries[i].key) = dict->entries[i];
    free(dict->entries);
    *dict = larger;
    return true;
}

bool rki_dict_set(rki_dict *dict, uint64_t key, int value) {
    if (2 * dict->count >= dict->capacity && !enlarge(dict))
        return false;
    struct rki_dict_entry *entry = find(dict, key);
    dict->count += entry->key == 0;
    *entry = (struct rki_dict_entry){key, value};
    return true;
}

void rki_dict_clear(rki_dict *dict) {
    free(dict->entries);
    *dict = (rki_dict){0};
}
