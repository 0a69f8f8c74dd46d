#include "files/checksums.h"

#include "core/number.h"
#include "files/crc32.h"
#include "files/record.h"

#include <inttypes.h>
#include <stdio.h>

#define CRC_DIGITS 8

/* Damage and an edit that kept the metadata look the same, so the message names both. */
#define MISMATCH(what)                                                                                                 \
    "the checksum of " what " does not match: the file is damaged, or another program changed it and kept the "        \
    "metadata '" RKI_CHECKSUMS_KEY "'. If the change was meant, read it with the safetensors library and save it "     \
    "again, with rowkit.save or without that key"

/* Whether the digits at a place in a list of CRCs are those of `crc`. */
static bool is_listed(uint32_t crc, rk_text digits, int64_t place) {
    char own[CRC_DIGITS + 1];
    snprintf(own, sizeof own, "%08" PRIx32, crc);
    return place < digits.bytes / CRC_DIGITS && memcmp(own, digits.data + place * CRC_DIGITS, CRC_DIGITS) == 0;
}

rk_status rki_check_bytes(rki_checker *checker, const char *data, int64_t bytes) {
    const rk_file_entry *entry = checker->entry;
    while (bytes > 0 && entry->block_bytes > 0) {
        const int64_t block = checker->done / entry->block_bytes, first = block * entry->block_bytes;
        const int64_t end = first + rki_min(entry->block_bytes, entry->bytes - first);
        const int64_t count = rki_min(bytes, end - checker->done);
        checker->crc = rki_crc32(checker->done == first ? 0 : checker->crc, data, count);
        checker->done += count;
        data += count;
        bytes -= count;
        if (checker->done == end && !is_listed(checker->crc, entry->checksums, block))
            return RKI_FAIL(RK_ERROR_VALUE, MISMATCH("tensor '%s' (bytes %s to %s)"), rki_shown(entry->name).text,
                            rki_shown_count((uint64_t)first).text, rki_shown_count((uint64_t)end).text);
    }
    return RK_OK;
}

/* ---- The header's checksum is that of a JSON text as Python writes it, which these add to a CRC piece by piece ----
 */

static void add(uint32_t *crc, const char *text) {
    *crc = rki_crc32(*crc, text, (int64_t)strlen(text));
}

static void add_integer(uint32_t *crc, int64_t integer) {
    char digits[24];
    snprintf(digits, sizeof digits, "%" PRId64, integer);
    add(crc, digits);
}

static void add_code_unit(uint32_t *crc, uint32_t unit) {
    static const char meanings[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt", hex[] = "0123456789abcdef";
    const char *special = unit > 0 && unit < 0x80 ? strchr(meanings, (int)unit) : NULL;
    if (special)
        add(crc, (char[]){'\\', letters[special - meanings], '\0'});
    else
        add(crc, (char[]){'\\', 'u', hex[unit >> 12], hex[unit >> 8 & 15], hex[unit >> 4 & 15], hex[unit & 15], '\0'});
}

/* Adds the escape of the character at `at`, and returns where the next one starts. */
static const char *add_escaped(uint32_t *crc, const char *at) {
    const unsigned char first = (unsigned char)*at++;
    const int more = (first >= 0xC0) + (first >= 0xE0) + (first >= 0xF0);
    uint32_t code = more > 0 ? first & 0x3FU >> more : first;
    for (int i = 0; i < more; i++)
        code = code << 6 | (*at++ & 0x3F);
    if (code >= 0x10000)
        add_code_unit(crc, 0xD800 + ((code - 0x10000) >> 10));
    add_code_unit(crc, code >= 0x10000 ? 0xDC00 + (code & 0x3FF) : code);
    return at;
}

static void add_string(uint32_t *crc, rk_text text) {
    add(crc, "\"");
    for (const char *at = text.data, *end = at + text.bytes; at < end;) {
        const char *plain = at;
        while (*at >= ' ' && *at <= '~' && *at != '"' && *at != '\\')
            at++;
        *crc = rki_crc32(*crc, plain, at - plain);
        if (at < end)
            at = add_escaped(crc, at);
    }
    add(crc, "\"");
}

/* Adds the key that has this rank in an object, with its punctuation, and returns its member's index. */
static int add_key(uint32_t *crc, const rki_members *members, int rank) {
    const int index = members->by_key[rank];
    add(crc, rank > 0 ? "," : "");
    add_string(crc, members->items[index].key);
    add(crc, ":");
    return index;
}

static void add_entry(uint32_t *crc, const rk_file_entry *entry) {
    add(crc, "[");
    add_string(crc, entry->code);
    add(crc, ",[");
    for (int i = 0; i < entry->ndim; i++) {
        add(crc, i > 0 ? "," : "");
        add_integer(crc, entry->shape[i]);
    }
    add(crc, "],");
    add_string(crc, entry->checksums);
    add(crc, "]");
}

static uint32_t header_crc(const rk_file *file, int64_t block_bytes) {
    uint32_t crc = 0;
    add(&crc, "[");
    add_integer(&crc, block_bytes);
    add(&crc, ",{");
    for (int rank = 0; rank < file->metadata.count; rank++) {
        const rki_member *member = &file->metadata.items[add_key(&crc, &file->metadata, rank)];
        add_string(&crc, rki_json_text(&file->header, member->value));
    }
    add(&crc, "},{");
    for (int rank = 0; rank < file->tensors.count; rank++)
        add_entry(&crc, &file->entries[add_key(&crc, &file->tensors, rank)]);
    add(&crc, "}]");
    return crc;
}

/* ---- The record ---- */

/* Returns false unless the record has a string for each tensor, and nothing else. */
static bool hand_out_checksums(rk_file *file, const rki_record *record, int64_t block_bytes) {
    for (int i = 0; i < record->members.count; i++) {
        const rki_member *member = &record->members.items[i];
        rk_file_entry *entry = rki_find_entry(file, member->key, "");
        if (!entry || member->value->kind != RKI_JSON_STRING)
            return false;
        entry->block_bytes = block_bytes;
        entry->checksums = rki_json_text(&record->json, member->value);
    }
    return record->list->kind == RKI_JSON_OBJECT && record->members.count == file->tensors.count;
}

static rk_status check_header(rk_file *file, const rki_record *record) {
    const rki_json *json = &record->json;
    const rki_json_value *digits = rki_json_member(json, json->values.items, "header");
    int64_t block_bytes = 0;
    if (rki_json_count(json, rki_json_member(json, json->values.items, "block_bytes"), &block_bytes) &&
        block_bytes > 0 && digits->kind == RKI_JSON_STRING && digits->size == CRC_DIGITS &&
        hand_out_checksums(file, record, block_bytes) &&
        is_listed(header_crc(file, block_bytes), rki_json_text(json, digits), 0))
        return RK_OK;
    return RKI_FAIL(RK_ERROR_VALUE, MISMATCH("its header (names, dtypes, shapes and metadata)"));
}

/* Whether this is the record as rowkit writes it, under a key of the right length that has been damaged. */
static bool is_misplaced_record(rk_text key, const char *value) {
    static const char start[] = "{\"version\":", next[] = ",\"block_bytes\":";
    size_t characters = 0;
    for (int64_t i = 0; i < key.bytes; i++)
        characters += !rki_continues_character(key.data[i]);
    if (characters != strlen(RKI_CHECKSUMS_KEY) || strncmp(value, start, strlen(start)) != 0)
        return false;
    const char *version = value + strlen(start);
    const size_t digits = strspn(version, "0123456789");
    return digits > 0 && strncmp(version + digits, next, strlen(next)) == 0;
}

rk_status rki_read_checksums(rk_file *file) {
    static const rki_record_format format = {
        .key = RKI_CHECKSUMS_KEY, .contents = "checksums", .version = 1, .list_key = "tensors", .read = check_header};
    if (file->checksums->kind != RKI_JSON_ABSENT)
        return rki_read_record(file, &format, file->checksums);
    for (int i = 0; i < file->metadata.count; i++) {
        const rki_member *member = &file->metadata.items[i];
        if (is_misplaced_record(member->key, rki_json_text(&file->header, member->value).data))
            return RKI_FAIL(RK_ERROR_VALUE, "the file is damaged: its checksums are not under the metadata key '%s'",
                            RKI_CHECKSUMS_KEY);
    }
    return RK_OK;
}
