#include "files/tables.h"

#include "files/record.h"

#include <inttypes.h>
#include <stdlib.h>

#define QUANTIZED_KEY "rowkit.quantized"
#define KEYED_KEY "rowkit.keyed"

const char *const rki_vector_suffixes[RKI_NUM_VECTORS] = {
    [RKI_KEYS] = "/keys",
    [RKI_AGES] = "/ages",
    [RKI_WAITING_KEYS] = "/waiting_keys",
    [RKI_WAITING_COUNTS] = "/waiting_counts",
    [RKI_WAITING_AGES] = "/waiting_ages",
};

static rk_status require_tables(const rki_record *record, const char *key) {
    if (record->list->kind != RKI_JSON_OBJECT)
        return RKI_FAIL(RK_ERROR_VALUE, "its metadata '%s' lists no tables", key);
    return RK_OK;
}

/* ---- Quantised tables ---- */

static rk_status read_quantized_table(rk_file *file, const rki_json *json, const rki_member *table) {
    int64_t bits = 0, width = 0;
    if (!rki_json_count(json, rki_json_member(json, table->value, "bits"), &bits) || (bits != 8 && bits != 4) ||
        !rki_json_count(json, rki_json_member(json, table->value, "width"), &width))
        return RKI_FAIL(RK_ERROR_VALUE, "quantised table '%s' needs 8 or 4 bits and a width, as integers",
                        rki_shown(table->key).text);
    rk_file_entry *entry = rki_find_entry(file, table->key, "");
    if (!entry)
        return RKI_FAIL(RK_ERROR_VALUE, "its metadata lists the quantised table '%s', but it has no such tensor",
                        rki_shown(table->key).text);
    const uint64_t row_bytes = (uint64_t)(bits == 8 ? width : width - width / 2) + 2 * sizeof(float);
    if (entry->dtype != RK_UINT8 || entry->ndim != 2 || (uint64_t)entry->shape[1] != row_bytes)
        return RKI_FAIL(RK_ERROR_VALUE,
                        "quantised table '%s' of %" PRId64 " bits and width %" PRId64 " needs U8 rows of %" PRIu64
                        " bytes, but is %s of shape %s",
                        rki_shown(table->key).text, bits, width, row_bytes, rki_shown(entry->code).text,
                        rki_shown_shape(entry).text);
    entry->quantization = (rk_quantization){.bits = bits, .width = width};
    return RK_OK;
}

static rk_status read_quantized_tables(rk_file *file, const rki_record *record) {
    RKI_TRY(require_tables(record, QUANTIZED_KEY));
    for (int i = 0; i < record->members.count; i++)
        RKI_TRY(read_quantized_table(file, &record->json, &record->members.items[i]));
    return RK_OK;
}

/* ---- Keyed tables ---- */

static bool read_limit(const rki_json *json, const rki_json_value *value, bool *has_limit, int64_t *limit) {
    *has_limit = value->kind != RKI_JSON_NULL;
    return !*has_limit || rki_json_count(json, value, limit);
}

/* Returns the name of the first option that is absent or invalid, or NULL. */
static const char *read_options(const rki_json *json, const rki_json_value *fields, rk_keyed_options *options) {
    int64_t seed = 0;
    if (!rki_json_double(json, rki_json_member(json, fields, "std"), &options->std))
        return "std";
    if (!rki_json_int64(json, rki_json_member(json, fields, "seed"), &seed))
        return "seed";
    options->seed = (uint64_t)seed;
    if (!rki_json_count(json, rki_json_member(json, fields, "min_count"), &options->min_count))
        return "min_count";
    if (!read_limit(json, rki_json_member(json, fields, "max_rows"), &options->has_max_rows, &options->max_rows))
        return "max_rows";
    if (!read_limit(json, rki_json_member(json, fields, "max_age"), &options->has_max_age, &options->max_age))
        return "max_age";
    return NULL;
}

/* By its code, so that a float type which rowkit lacks does not bar the file's other tensors. */
static bool holds_floats(const rk_file_entry *entry) {
    return entry->quantization.bits || memchr(entry->code.data, 'F', (size_t)entry->code.bytes);
}

static rk_status read_keyed_table(rk_file *file, const rki_json *json, const rki_member *table,
                                  rk_keyed_options *options) {
    const rki_phrase name = rki_shown(table->key);
    const char *invalid = read_options(json, table->value, options);
    if (invalid)
        return RKI_FAIL(RK_ERROR_VALUE, "keyed table '%s' has no valid options: %s is absent or invalid", name.text,
                        invalid);
    rk_file_entry *entry = rki_find_entry(file, table->key, "");
    if (!entry || entry->ndim != 2 || !holds_floats(entry))
        return RKI_FAIL(RK_ERROR_VALUE,
                        "keyed table '%s' needs a tensor of that name with a row of floats for each key", name.text);
    for (int i = 0; i < RKI_NUM_VECTORS; i++) {
        const rk_file_entry *vector = rki_find_entry(file, table->key, rki_vector_suffixes[i]);
        if (!vector || vector->dtype != RK_INT64 || vector->ndim != 1)
            return RKI_FAIL(RK_ERROR_VALUE, "keyed table '%s' needs an I64 vector called '%s%s'", name.text, name.text,
                            rki_vector_suffixes[i]);
    }
    options->dtype = entry->quantization.bits ? RK_FLOAT32 : entry->dtype;
    entry->keyed = options;
    return RK_OK;
}

static rk_status read_keyed_tables(rk_file *file, const rki_record *record) {
    RKI_TRY(require_tables(record, KEYED_KEY));
    file->keyed = calloc((size_t)record->members.count + 1, sizeof *file->keyed);
    if (!file->keyed)
        return RKI_OUT_OF_MEMORY();
    for (int i = 0; i < record->members.count; i++)
        RKI_TRY(read_keyed_table(file, &record->json, &record->members.items[i], &file->keyed[i]));
    return RK_OK;
}

/* ---- Both ---- */

/* A keyed table's rows may be quantised, so the order matters. */
static const rki_record_format formats[] = {
    {.key = QUANTIZED_KEY,
     .contents = "quantised tables",
     .version = 1,
     .list_key = "tables",
     .read = read_quantized_tables},
    {.key = KEYED_KEY, .contents = "keyed tables", .version = 1, .list_key = "tables", .read = read_keyed_tables},
};

rk_status rki_read_tables(rk_file *file) {
    for (int i = 0; i < RKI_COUNT(formats); i++) {
        const int index = rki_find_member(&file->metadata, rki_text_of(formats[i].key), "");
        if (index >= 0)
            RKI_TRY(rki_read_record(file, &formats[i], file->metadata.items[index].value));
    }
    for (int i = 0; i < file->metadata.count; i++) {
        const rk_text key = file->metadata.items[i].key;
        if (!rki_text_is(key, QUANTIZED_KEY) && !rki_text_is(key, KEYED_KEY) && !RKI_PUSH(file->listed, i))
            return RKI_OUT_OF_MEMORY();
    }
    return RK_OK;
}
