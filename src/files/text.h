/* Comparing a file's texts, and spelling what it holds for error messages. */
#pragma once

#include "rowkit/file.h"

#include <string.h>

static inline rk_text rki_text_of(const char *string) {
    return (rk_text){.data = string, .bytes = (int64_t)strlen(string)};
}

/* Orders `a` against `b` followed by `suffix`, by their bytes. In UTF-8 that is the order of their code points. */
int rki_compare_texts(rk_text a, rk_text b, const char *suffix);

static inline bool rki_text_is(rk_text text, const char *string) {
    return rki_compare_texts(text, rki_text_of(string), "") == 0;
}

static inline bool rki_continues_character(char byte) {
    return ((unsigned char)byte & 0xC0) == 0x80;
}

/* A part of a message. Use a function's result within the expression that calls it: rki_shown(name).text. */
typedef struct rki_phrase {
    char text[160];
} rki_phrase;

/* The start of a text, escaped so that it cannot break lines or send control codes to a terminal. */
rki_phrase rki_shown(rk_text text);

/* A count with commas between its thousands. */
rki_phrase rki_shown_count(uint64_t count);

/* An entry's shape, or the start of a long one. */
rki_phrase rki_shown_shape(const rk_file_entry *entry);
