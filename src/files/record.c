#include "files/record.h"

#include <inttypes.h>
#include <stdio.h>

static rk_status check_version(const rki_record_format *format, const rki_json *json) {
    const rki_json_value *value = rki_json_member(json, json->values.items, "version");
    int64_t version = 0;
    const bool is_integer = rki_json_int64(json, value, &version);
    if (is_integer && version == format->version)
        return RK_OK;
    if (!is_integer)
        return RKI_FAIL(RK_ERROR_VALUE, "its %s have format version None, and this rowkit reads version %" PRId64 "%s",
                        format->contents, format->version,
                        value->kind == RKI_JSON_ABSENT ? "" : "; a version must be an integer");
    return RKI_FAIL(
        RK_ERROR_VALUE, "its %s have format version %" PRId64 ", and this rowkit reads version %" PRId64 "%s",
        format->contents, version, format->version, version > format->version ? "; a newer rowkit wrote it" : "");
}

static rk_status parse_record(const rk_file *file, const rki_record_format *format, const rki_json_value *string,
                              rki_record *record) {
    rki_phrase subject;
    snprintf(subject.text, sizeof subject.text, "its metadata '%s'", format->key);
    const rki_json_source source = {.subject = subject.text,
                                    .text = file->header.text + string->start,
                                    .bytes = string->size,
                                    .is_from_python = true};
    RKI_TRY(rki_json_parse(&source, &record->json));
    RKI_TRY(check_version(format, &record->json));
    record->list = rki_json_member(&record->json, record->json.values.items, format->list_key);
    return rki_list_members(&record->json, record->list, NULL, &record->members);
}

rk_status rki_read_record(rk_file *file, const rki_record_format *format, const rki_json_value *string) {
    rki_record record = {0};
    rk_status status = parse_record(file, format, string, &record);
    if (status == RK_OK)
        status = format->read(file, &record);
    rki_free_members(&record.members);
    rki_json_free(&record.json);
    return status;
}
