#include "files/text.h"

#include "core/number.h"

#include <inttypes.h>
#include <stdio.h>

#define MOST_SHOWN_AXES 6
/* Room for the longest escape or character, and then "..." and the terminator. */
#define SPARE_BYTES 12

int rki_compare_texts(rk_text a, rk_text b, const char *suffix) {
    const int order = memcmp(a.data, b.data, (size_t)rki_min(a.bytes, b.bytes));
    if (order != 0)
        return order;
    if (a.bytes < b.bytes)
        return -1;
    const int64_t rest = a.bytes - b.bytes, suffix_bytes = (int64_t)strlen(suffix);
    const int rest_order = memcmp(a.data + b.bytes, suffix, (size_t)rki_min(rest, suffix_bytes));
    return rest_order != 0 ? rest_order : (rest > suffix_bytes) - (rest < suffix_bytes);
}

rki_phrase rki_shown(rk_text text) {
    rki_phrase shown = {{0}};
    char *out = shown.text;
    const char *const full = shown.text + sizeof shown.text - SPARE_BYTES;
    const unsigned char *bytes = (const unsigned char *)text.data;
    int64_t i = 0;
    for (; i < text.bytes && out < full + (rki_continues_character(text.data[i]) ? 3 : 0); i++) {
        const bool is_high_control = bytes[i] == 0xC2 && bytes[i + 1] >= 0x80 && bytes[i + 1] < 0xA0;
        i += is_high_control;
        if (bytes[i] < ' ' || bytes[i] == 0x7F || is_high_control)
            out += snprintf(out, SPARE_BYTES, "\\x%02x", bytes[i]);
        else
            *out++ = text.data[i];
    }
    if (i < text.bytes)
        memcpy(out, "...", sizeof "...");
    return shown;
}

rki_phrase rki_shown_count(uint64_t count) {
    char digits[24];
    const int length = snprintf(digits, sizeof digits, "%" PRIu64, count);
    rki_phrase shown = {{0}};
    char *out = shown.text;
    for (int i = 0; i < length; i++) {
        if (i > 0 && (length - i) % 3 == 0)
            *out++ = ',';
        *out++ = digits[i];
    }
    return shown;
}

rki_phrase rki_shown_shape(const rk_file_entry *entry) {
    rki_phrase shown = {"("};
    size_t used = 1;
    for (int i = 0; i < entry->ndim && i < MOST_SHOWN_AXES; i++)
        used += (size_t)snprintf(shown.text + used, sizeof shown.text - used, "%s%" PRId64, i > 0 ? ", " : "",
                                 entry->shape[i]);
    const char *rest = entry->ndim > MOST_SHOWN_AXES ? ", ..." : entry->ndim == 1 ? "," : "";
    snprintf(shown.text + used, sizeof shown.text - used, "%s)", rest);
    return shown;
}
