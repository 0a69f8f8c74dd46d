#include "files/members.h"

#include "core/number.h"

#include <stdlib.h>

rk_status rki_sort_indices(int count, bool (*is_before)(const void *items, int a, int b), const void *items,
                           int *indices) {
    int *runs = malloc(((size_t)count + 1) * sizeof *runs);
    if (!runs)
        return RKI_OUT_OF_MEMORY();
    for (int i = 0; i < count; i++)
        indices[i] = i;
    for (int64_t length = 1; length < count; length *= 2) {
        memcpy(runs, indices, (size_t)count * sizeof *runs);
        for (int64_t first = 0; first < count; first += 2 * length) {
            const int64_t middle = rki_min(first + length, count), end = rki_min(middle + length, count);
            for (int64_t out = first, left = first, right = middle; out < end; out++) {
                const bool takes_right = left == middle || (right < end && is_before(items, runs[right], runs[left]));
                indices[out] = runs[takes_right ? right++ : left++];
            }
        }
    }
    free(runs);
    return RK_OK;
}

static bool has_smaller_key(const void *items, int a, int b) {
    const rki_member *members = items;
    return rki_compare_texts(members[a].key, members[b].key, "") < 0;
}

/* Gives the first member with each key the last one's value, and drops the others. Returns whether there were any. */
static bool merge_repeats(rki_members *members) {
    rki_member *items = members->items;
    for (int i = members->count - 1; i > 0; i--) {
        const int earlier = members->by_key[i - 1], later = members->by_key[i];
        if (!has_smaller_key(items, earlier, later)) {
            items[earlier].value = items[later].value;
            items[later].value = NULL;
        }
    }
    const int before = members->count;
    members->count = 0;
    for (int i = 0; i < before; i++)
        if (items[i].value)
            items[members->count++] = items[i];
    return members->count < before;
}

rk_status rki_list_members(const rki_json *json, const rki_json_value *object, const char *left_out,
                           rki_members *members) {
    *members = (rki_members){0};
    if (object->kind != RKI_JSON_OBJECT || object->size == 0)
        return RK_OK;
    members->items = calloc(object->size, sizeof *members->items);
    members->by_key = calloc(object->size, sizeof *members->by_key);
    if (!members->items || !members->by_key)
        return RKI_OUT_OF_MEMORY();
    for (const rki_json_value *key = object + 1; key < rki_json_next(object); key = rki_json_next(key + 1)) {
        const rki_member member = {.key = rki_json_text(json, key), .value = key + 1};
        if (!left_out || !rki_text_is(member.key, left_out))
            members->items[members->count++] = member;
    }
    do {
        RKI_TRY(rki_sort_indices(members->count, has_smaller_key, members->items, members->by_key));
    } while (merge_repeats(members));
    return RK_OK;
}

void rki_free_members(rki_members *members) {
    free(members->items);
    free(members->by_key);
}

int rki_find_member(const rki_members *members, rk_text key, const char *suffix) {
    for (int low = 0, high = members->count; low < high;) {
        const int middle = low + (high - low) / 2, index = members->by_key[middle];
        const int order = rki_compare_texts(members->items[index].key, key, suffix);
        if (order == 0)
            return index;
        if (order < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return -1;
}
