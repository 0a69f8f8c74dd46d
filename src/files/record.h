/* A record is one of rowkit's own metadata: a JSON text with a version, and an object with a member for each tensor
 * that it is about. */
#pragma once

#include "files/header.h"

typedef struct rki_record {
    rki_json json;
    const rki_json_value *list; /* that object, if the record is valid */
    rki_members members;
} rki_record;

typedef struct rki_record_format {
    const char *key;      /* in the metadata */
    const char *contents; /* what a message calls them, in the plural */
    int64_t version;
    const char *list_key;
    rk_status (*read)(rk_file *file, const rki_record *record);
} rki_record_format;

/* Parses a string of the header, which that destroys, checks its version, and hands it to the format's `read`. */
rk_status rki_read_record(rk_file *file, const rki_record_format *format, const rki_json_value *string);
