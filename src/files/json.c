#include "files/json.h"

#include "core/number.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define FILL_BYTES ((int64_t)64 << 10)
#define END (-1)
/* No more than 768 significant digits decide which double is nearest. The rest matter only if one is not 0. */
#define MOST_DIGITS 780
/* An exponent beyond this gives 0 or infinity, however many digits a header spends on offsetting it. */
#define LARGEST_EXPONENT ((int64_t)10 * RK_MAX_HEADER_BYTES)

#define SPELLED(number) #number
#define SPELLED_VALUE(macro) SPELLED(macro)

_Static_assert(RK_MAX_HEADER_BYTES < 1 << 28, "a value's size has 28 bits");

/* ---- Bytes. After a failure the text seems to have ended, so every loop stops. ---- */

typedef struct parser {
    const rki_json_source *source;
    rki_json *json;
    int64_t at, filled;
    rk_status status;
} parser;

static void stop(parser *p, rk_status status) {
    p->status = status;
    p->filled = 0;
}

static __attribute__((noinline)) bool fill_more(parser *p) {
    const rki_json_source *source = p->source;
    const int64_t bytes = rki_min(FILL_BYTES, source->bytes - p->filled);
    if (p->status != RK_OK || bytes == 0)
        return false;
    const rk_status status =
        source->fill ? source->fill(source->context, p->filled, bytes, source->text + p->filled) : RK_OK;
    p->filled += bytes;
    if (status != RK_OK)
        stop(p, status);
    return status == RK_OK;
}

static int peek(parser *p) {
    return p->at < p->filled || fill_more(p) ? (unsigned char)p->source->text[p->at] : END;
}

static bool accept(parser *p, int byte) {
    const bool is_there = peek(p) == byte;
    p->at += is_there;
    return is_there;
}

static void fail(parser *p, const char *problem) {
    if (p->status == RK_OK)
        stop(p, RKI_FAIL(RK_ERROR_VALUE, "%s is not valid JSON (%s at byte %s)", p->source->subject, problem,
                         rki_shown_count((uint64_t)p->at).text));
}

static void skip_spaces(parser *p) {
    for (int byte = peek(p); byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t'; byte = peek(p))
        p->at++;
}

static void add_value(parser *p, rki_json_kind kind, int64_t start, int64_t size) {
    const rki_json_value value = {.kind = kind, .size = (uint32_t)size, .start = (uint32_t)start, .span = 1};
    if (p->status == RK_OK && !RKI_PUSH(p->json->values, value))
        stop(p, RKI_OUT_OF_MEMORY());
}

/* ---- Strings. What is written at `out` never overtakes what has been read. ---- */

static bool is_digit(int byte) {
    return byte >= '0' && byte <= '9';
}

static uint32_t read_hex_digits(parser *p) {
    uint32_t unit = 0;
    for (int i = 0; i < 4; i++) {
        const int byte = peek(p), letter = byte | 0x20;
        if (!is_digit(byte) && (letter < 'a' || letter > 'f')) {
            fail(p, "expected a hexadecimal digit");
            return 0;
        }
        unit = unit * 16 + (uint32_t)(is_digit(byte) ? byte - '0' : letter - 'a' + 10);
        p->at++;
    }
    return unit;
}

static char *write_character(char *out, uint32_t code) {
    static const unsigned char marks[] = {0x00, 0xC0, 0xE0, 0xF0};
    const int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *out++ = (char)(marks[more] | code >> 6 * more);
    for (int i = more - 1; i >= 0; i--)
        *out++ = (char)(0x80 | (code >> 6 * i & 0x3F));
    return out;
}

/* Reads what follows a backslash, and gives a UTF-16 code unit. */
static uint32_t read_escape(parser *p) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    if (accept(p, 'u'))
        return read_hex_digits(p);
    for (int i = 0; letters[i]; i++)
        if (accept(p, letters[i]))
            return (uint32_t)meanings[i];
    fail(p, "an unknown escape");
    return 0;
}

static char *write_unpaired(parser *p, char *out, uint32_t unit) {
    if (unit >= 0xD800 && unit < 0xE000 && !p->source->is_from_python)
        fail(p, "half of a surrogate pair");
    return write_character(out, unit);
}

/* Decodes consecutive escapes, since two of them may be one character. */
static char *decode_escapes(parser *p, char *out) {
    uint32_t high = 0;
    while (accept(p, '\\')) {
        const uint32_t unit = read_escape(p);
        if (high && unit >= 0xDC00 && unit < 0xE000) {
            out = write_character(out, 0x10000 + ((high - 0xD800) << 10) + (unit - 0xDC00));
            high = 0;
            continue;
        }
        if (high)
            out = write_unpaired(p, out, high);
        high = unit >= 0xD800 && unit < 0xDC00 ? unit : 0;
        if (!high)
            out = write_unpaired(p, out, unit);
    }
    return high ? write_unpaired(p, out, high) : out;
}

static char *copy_wide_character(parser *p, char *out) {
    static const uint32_t least[] = {0x80, 0x80, 0x800, 0x10000};
    const int first = peek(p), more = (first >= 0xC0) + (first >= 0xE0) + (first >= 0xF0);
    uint32_t code = (uint32_t)first & 0x3FU >> more;
    int found = 0;
    for (p->at++; found < more && (peek(p) & 0xC0) == 0x80; found++)
        code = code << 6 | (p->source->text[p->at++] & 0x3F);
    if (found == more && first < 0xF8 && code >= least[more] && code <= 0x10FFFF && (code < 0xD800 || code >= 0xE000))
        return write_character(out, code);
    fail(p, "invalid UTF-8");
    return out;
}

/* The opening quote has been read. The closing one makes room for the terminator. */
static void parse_string(parser *p) {
    const int64_t start = p->at;
    char *const first = p->source->text + start, *out = first;
    for (int byte = peek(p); byte != '"'; byte = peek(p)) {
        if (byte < ' ') {
            fail(p, byte == END ? "a string that does not end" : "a control character in a string");
            return;
        }
        if (byte == '\\')
            out = decode_escapes(p, out);
        else if (byte >= 0x80)
            out = copy_wide_character(p, out);
        else
            *out++ = p->source->text[p->at++];
    }
    p->at++;
    *out = '\0';
    add_value(p, RKI_JSON_STRING, start, out - first);
}

/* ---- Other values ---- */

static void parse_word(parser *p, const char *word, rki_json_kind kind, int64_t start) {
    while (*word && accept(p, *word))
        word++;
    if (*word)
        fail(p, "expected a value");
    add_value(p, kind, start, p->at - start);
}

static void skip_digits(parser *p) {
    if (!is_digit(peek(p)))
        fail(p, "expected a digit");
    while (is_digit(peek(p)))
        p->at++;
}

static void parse_number(parser *p) {
    const int64_t start = p->at;
    const bool is_negative = accept(p, '-'), is_from_python = p->source->is_from_python;
    if (is_from_python && (peek(p) == 'I' || (peek(p) == 'N' && !is_negative))) {
        parse_word(p, peek(p) == 'I' ? "Infinity" : "NaN", RKI_JSON_REAL, start);
        return;
    }
    if (!is_negative && !is_digit(peek(p)))
        fail(p, "expected a value");
    const bool is_zero = accept(p, '0');
    if (!is_zero)
        skip_digits(p);
    const int64_t whole_end = p->at;
    if (accept(p, '.'))
        skip_digits(p);
    if (accept(p, 'e') || accept(p, 'E')) {
        if (!accept(p, '+'))
            accept(p, '-');
        skip_digits(p);
    }
    const bool is_integer = p->at == whole_end && (is_from_python || !(is_negative && is_zero));
    add_value(p, is_integer ? RKI_JSON_INTEGER : RKI_JSON_REAL, start, p->at - start);
}

static void parse_key(parser *p) {
    skip_spaces(p);
    if (!accept(p, '"'))
        fail(p, "expected a key in double quotes");
    parse_string(p);
    skip_spaces(p);
    if (!accept(p, ':'))
        fail(p, "expected ':'");
}

static void parse_value(parser *p, int depth);

// NOLINTBEGIN(misc-no-recursion): the depth is limited.
static void parse_container(parser *p, rki_json_kind kind, int depth) {
    if (depth > RK_MAX_HEADER_DEPTH) {
        fail(p, "it nests deeper than the limit of " SPELLED_VALUE(RK_MAX_HEADER_DEPTH) " levels");
        return;
    }
    const int closing = kind == RKI_JSON_OBJECT ? '}' : ']', place = p->json->values.count;
    add_value(p, kind, p->at++, 0);
    skip_spaces(p);
    uint32_t size = 0;
    for (bool has_more = peek(p) != closing; has_more; has_more = accept(p, ',')) {
        if (kind == RKI_JSON_OBJECT)
            parse_key(p);
        parse_value(p, depth);
        size++;
    }
    if (!accept(p, closing)) {
        fail(p, kind == RKI_JSON_OBJECT ? "expected ',' or '}'" : "expected ',' or ']'");
        return;
    }
    p->json->values.items[place].size = size;
    p->json->values.items[place].span = (uint32_t)(p->json->values.count - place);
}

/* Takes the spaces around the value too. `depth` containers are open. */
static void parse_value(parser *p, int depth) {
    skip_spaces(p);
    switch (peek(p)) {
    case '{': parse_container(p, RKI_JSON_OBJECT, depth + 1); break;
    case '[': parse_container(p, RKI_JSON_ARRAY, depth + 1); break;
    case 'n': parse_word(p, "null", RKI_JSON_NULL, p->at); break;
    case 't': parse_word(p, "true", RKI_JSON_BOOL, p->at); break;
    case 'f': parse_word(p, "false", RKI_JSON_BOOL, p->at); break;
    case '"':
        p->at++;
        parse_string(p);
        break;
    default: parse_number(p);
    }
    skip_spaces(p);
}
// NOLINTEND(misc-no-recursion)

rk_status rki_json_parse(const rki_json_source *source, rki_json *json) {
    *json = (rki_json){.text = source->text};
    parser p = {.source = source, .json = json};
    parse_value(&p, 0);
    if (peek(&p) != END)
        fail(&p, "text after its end");
    RKI_TRY(p.status);
    if (json->values.items[0].kind != RKI_JSON_OBJECT)
        return RKI_FAIL(RK_ERROR_VALUE, "%s is not a JSON object", source->subject);
    return RK_OK;
}

void rki_json_free(rki_json *json) {
    RKI_FREE_ARRAY(json->values);
}

/* ---- Reading values ---- */

static int count_members(const rki_json *json, const rki_json_value *object, const char *key,
                         const rki_json_value **last) {
    static const rki_json_value absent = {.kind = RKI_JSON_ABSENT};
    *last = &absent;
    if (object->kind != RKI_JSON_OBJECT)
        return 0;
    int count = 0;
    for (const rki_json_value *own = object + 1; own < rki_json_next(object); own = rki_json_next(own + 1)) {
        if (rki_text_is(rki_json_text(json, own), key)) {
            *last = own + 1;
            count++;
        }
    }
    return count;
}

const rki_json_value *rki_json_member(const rki_json *json, const rki_json_value *object, const char *key) {
    const rki_json_value *last;
    count_members(json, object, key, &last);
    return last;
}

bool rki_json_repeats(const rki_json *json, const rki_json_value *object, const char *key) {
    const rki_json_value *last;
    return count_members(json, object, key, &last) > 1;
}

bool rki_json_int64(const rki_json *json, const rki_json_value *value, int64_t *result) {
    if (value->kind != RKI_JSON_INTEGER)
        return false;
    const rk_text text = rki_json_text(json, value);
    const bool is_negative = text.data[0] == '-';
    *result = 0;
    for (int64_t i = is_negative; i < text.bytes; i++) {
        const int digit = text.data[i] - '0';
        if (__builtin_mul_overflow(*result, 10, result) ||
            __builtin_add_overflow(*result, is_negative ? -digit : digit, result))
            return false;
    }
    return true;
}

bool rki_json_count(const rki_json *json, const rki_json_value *value, int64_t *result) {
    return rki_json_int64(json, value, result) && *result >= 0;
}

/* `at` is just after the letter e. */
static int64_t read_exponent(const char *at, const char *end) {
    const bool is_negative = *at == '-';
    int64_t exponent = 0;
    for (at += !is_digit(*at); at < end; at++)
        exponent = rki_min(exponent * 10 + (*at - '0'), LARGEST_EXPONENT);
    return is_negative ? -exponent : exponent;
}

/* strtod expects the locale's decimal point, so it is given the digits without one, and an exponent to make up. */
static double read_magnitude(const char *at, const char *end) {
    char plain[MOST_DIGITS + 32] = "0";
    int length = 1;
    int64_t exponent = 0;
    bool is_fraction = false, has_dropped = false;
    for (; at < end && *at != 'e' && *at != 'E'; at++) {
        if (*at == '.') {
            is_fraction = true;
            continue;
        }
        exponent -= is_fraction;
        if (length == MOST_DIGITS) {
            exponent++;
            has_dropped |= *at != '0';
        } else if (length > 1 || *at != '0') {
            plain[length++] = *at;
        }
    }
    if (at < end)
        exponent += read_exponent(at + 1, end);
    snprintf(plain + length, sizeof plain - (size_t)length, "%de%" PRId64, has_dropped, exponent - 1);
    return strtod(plain, NULL);
}

bool rki_json_double(const rki_json *json, const rki_json_value *value, double *result) {
    if (value->kind != RKI_JSON_INTEGER && value->kind != RKI_JSON_REAL)
        return false;
    const rk_text text = rki_json_text(json, value);
    const bool is_negative = text.data[0] == '-';
    const char *at = text.data + is_negative;
    const double magnitude = *at == 'N' ? NAN : *at == 'I' ? INFINITY : read_magnitude(at, text.data + text.bytes);
    *result = is_negative ? -magnitude : magnitude;
    return true;
}
