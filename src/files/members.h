/* A JSON object's members, for lookup by key. They are sorted and not hashed, so no choice of keys makes that slow. */
#pragma once

#include "files/json.h"

typedef struct rki_member {
    rk_text key;
    const rki_json_value *value;
} rki_member;

/* A key that is repeated has its first place and its last value. */
typedef struct rki_members {
    int count;
    rki_member *items; /* in the text's order */
    int *by_key;       /* their indices, in the order of their keys */
} rki_members;

/* Lists an object's members, other than those with the key `left_out`, which may be NULL. Any other kind of value has
 * none. Free the result even if this fails. */
rk_status rki_list_members(const rki_json *json, const rki_json_value *object, const char *left_out,
                           rki_members *members);
void rki_free_members(rki_members *members);

/* The index of the member whose key is `key` followed by `suffix`, or -1. */
int rki_find_member(const rki_members *members, rk_text key, const char *suffix);

/* Writes the indices from 0 to count - 1 in the order that `is_before` gives, with equals in their own order. Unlike
 * qsort, it takes n log n steps for any input. */
rk_status rki_sort_indices(int count, bool (*is_before)(const void *items, int a, int b), const void *items,
                           int *indices);
