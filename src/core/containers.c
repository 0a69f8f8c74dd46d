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

struct rki_map_entry {
    uint64_t key;
    int value;
};

/* The key's entry, or the empty one where it belongs. */
static struct rki_map_entry *find(const rki_map *map, uint64_t key) {
    size_t index = (size_t)((key * 0x9e3779b97f4a7c15u) >> 32);
    while (map->entries[index &= map->capacity - 1].key && map->entries[index].key != key)
        index++;
    return &map->entries[index];
}

int rki_map_get(const rki_map *map, uint64_t key) {
    if (map->count == 0)
        return -1;
    const struct rki_map_entry *entry = find(map, key);
    return entry->key ? entry->value : -1;
}

static bool enlarge(rki_map *map) {
    rki_map larger = {.count = map->count, .capacity = map->capacity ? 2 * map->capacity : FIRST_CAPACITY};
    larger.entries = calloc(larger.capacity, sizeof *larger.entries);
    if (!larger.entries)
        return false;
    for (size_t i = 0; i < map->capacity; i++)
        if (map->entries[i].key)
            *find(&larger, map->entries[i].key) = map->entries[i];
    free(map->entries);
    *map = larger;
    return true;
}

bool rki_map_set(rki_map *map, uint64_t key, int value) {
    if (2 * map->count >= map->capacity && !enlarge(map))
        return false;
    struct rki_map_entry *entry = find(map, key);
    map->count += entry->key == 0;
    *entry = (struct rki_map_entry){key, value};
    return true;
}

void rki_map_clear(rki_map *map) {
    free(map->entries);
    *map = (rki_map){0};
}
