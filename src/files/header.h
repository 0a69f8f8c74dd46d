/* What an open file is made of, and the part of its header that any safetensors file has. Messages in this folder give
 * a cause, such as "its header is not valid JSON", and rk_file_open puts the path before it. */
#pragma once

#include "files/members.h"
#include "os/os.h"

#define RKI_CHECKSUMS_KEY "rowkit.checksums"

struct rk_file {
    int descriptor;
    bool owns_descriptor;
    rki_file_stamp opened;
    int64_t data_offset;

    rki_json header;        /* it owns its text, which all names and metadata point into */
    rki_members tensors;    /* their names */
    rk_file_entry *entries; /* one for each of those */
    int64_t *shapes;
    rki_members metadata;            /* all of it but the checksums */
    const rki_json_value *checksums; /* that value, of kind RKI_JSON_ABSENT if there is none */

    RKI_ARRAY(int) listed; /* the indices of the metadata that is not rowkit's own */
    rk_keyed_options *keyed;
};

/* Reads exactly that many bytes of the file. */
rk_status rki_read_file(const rk_file *file, int64_t offset, int64_t bytes, char *data);

/* Fills in the file from `data_offset` to `checksums`. Whatever it allocates is the file's, even if it fails. */
rk_status rki_read_header(rk_file *file);

/* Checks that each tensor has the size of its shape, and that together they fill the file. */
rk_status rki_check_layout(const rk_file *file);

/* The entry whose name is `name` followed by `suffix`, or NULL. */
rk_file_entry *rki_find_entry(const rk_file *file, rk_text name, const char *suffix);
