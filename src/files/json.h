/* Parses JSON in one pass into a flat list of values. Strings are decoded where they lie, so the text is changed. */
#pragma once

#include "core/containers.h"
#include "files/text.h"

typedef enum rki_json_kind {
    RKI_JSON_ABSENT,
    RKI_JSON_NULL,
    RKI_JSON_BOOL,
    RKI_JSON_INTEGER, /* a number with no fraction and no exponent */
    RKI_JSON_REAL,
    RKI_JSON_STRING,
    RKI_JSON_ARRAY,
    RKI_JSON_OBJECT,
} rki_json_kind;

/* An array is followed in the list by its items, and an object by each key and then its value. A header can have 50
 * million values, so they are kept small. */
typedef struct rki_json_value {
    uint32_t kind : 4;
    uint32_t size : 28; /* the bytes of a scalar, the items of an array or the members of an object */
    uint32_t start;     /* of a scalar in the text */
    uint32_t span;      /* how many values this one and its contents are */
} rki_json_value;

typedef struct rki_json {
    char *text;
    RKI_ARRAY(rki_json_value) values; /* the first is the whole text's */
} rki_json;

typedef struct rki_json_source {
    const char *subject; /* what a message calls the text */
    char *text;
    int64_t bytes; /* at most RK_MAX_HEADER_BYTES */
    /* If not NULL, this fills a part of `text` just before the parser needs it, so what follows a fault is not read. */
    rk_status (*fill)(const void *context, int64_t start, int64_t bytes, char *part);
    const void *context;
    bool is_from_python; /* allows what Python's json module does: NaN, Infinity, -0 as an integer, lone surrogates */
} rki_json_source;

/* Parses a text that must be an object. Free the result even if this fails. */
rk_status rki_json_parse(const rki_json_source *source, rki_json *json);
void rki_json_free(rki_json *json);

/* The value after this one and its contents. The first of an array's or an object's contents is at `value + 1`. */
static inline const rki_json_value *rki_json_next(const rki_json_value *value) {
    return value + value->span;
}

/* A string's contents, or the spelling of another scalar, which has no zero byte after it. */
static inline rk_text rki_json_text(const rki_json *json, const rki_json_value *value) {
    return (rk_text){.data = json->text + value->start, .bytes = value->size};
}

/* The last member with that key. Its kind is RKI_JSON_ABSENT if there is none, or if `object` is not an object. This
 * and the next take time in proportion to the number of members. */
const rki_json_value *rki_json_member(const rki_json *json, const rki_json_value *object, const char *key);
bool rki_json_repeats(const rki_json *json, const rki_json_value *object, const char *key);

/* Each reads a value, and returns false if it is of another kind or out of range. A count is an int64 from 0 up. */
bool rki_json_int64(const rki_json *json, const rki_json_value *value, int64_t *result);
bool rki_json_count(const rki_json *json, const rki_json_value *value, int64_t *result);
bool rki_json_double(const rki_json *json, const rki_json_value *value, double *result);
