/* Opening a file, and listing what it holds. */
#include "files/checksums.h"
#include "files/tables.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

/* A longer path is shown by its end, so that the message has room for the cause. */
#define MOST_SHOWN_PATH_BYTES 200

static rk_status fail_with_errno(void) {
    return RKI_FAIL(errno == ENOMEM ? RK_ERROR_MEMORY : RK_ERROR_FILE, "cannot open the file: %s", strerror(errno));
}

static rk_status read_and_check(rk_file *file) {
    if (!rki_os_stamp_file(file->descriptor, &file->opened))
        return fail_with_errno();
    if (!file->opened.is_regular)
        return RKI_FAIL(RK_ERROR_VALUE, "not a regular file");
    RKI_TRY(rki_read_header(file));
    RKI_TRY(rki_read_checksums(file));
    RKI_TRY(rki_read_tables(file));
    return rki_check_layout(file);
}

rk_status rk_file_open_descriptor(int descriptor, rk_file **result) {
    if (!result)
        return RKI_FAIL(RK_ERROR_VALUE, "file_open: the result pointer is NULL");
    rk_file *file = calloc(1, sizeof *file);
    if (!file)
        return RKI_OUT_OF_MEMORY();
    file->descriptor = descriptor;
    const rk_status status = read_and_check(file);
    if (status == RK_OK)
        *result = file;
    else
        rk_file_close(file);
    /* A file that shrinks before it is open is one more truncated file. */
    return status == RK_ERROR_STATE ? RK_ERROR_VALUE : status;
}

static void put_path_before_message(const char *path) {
    char cause[RKI_MESSAGE_BYTES];
    snprintf(cause, sizeof cause, "%s", rk_last_error());
    const size_t bytes = strlen(path);
    const char *shown = bytes > MOST_SHOWN_PATH_BYTES ? path + bytes - MOST_SHOWN_PATH_BYTES : path;
    while (shown > path && rki_continues_character(*shown))
        shown++;
    rki_set_error("%s%s: %s", shown > path ? "..." : "", shown, cause);
}

rk_status rk_file_open(const char *path, rk_file **result) {
    if (!path || !result)
        return RKI_FAIL(RK_ERROR_VALUE, "file_open: the path or the result pointer is NULL");
    const int descriptor = rki_os_open_for_reading(path);
    const rk_status status =
        descriptor == RKI_NO_FILE ? fail_with_errno() : rk_file_open_descriptor(descriptor, result);
    if (status == RK_OK) {
        (*result)->owns_descriptor = true;
        return RK_OK;
    }
    if (descriptor != RKI_NO_FILE)
        rki_os_close(descriptor);
    put_path_before_message(path);
    return status;
}

void rk_file_close(rk_file *file) {
    if (!file)
        return;
    if (file->owns_descriptor)
        rki_os_close(file->descriptor);
    free(file->keyed);
    RKI_FREE_ARRAY(file->listed);
    rki_free_members(&file->metadata);
    free(file->shapes);
    free(file->entries);
    rki_free_members(&file->tensors);
    free(file->header.text);
    rki_json_free(&file->header);
    free(file);
}

void rk_file_describe(const rk_file *file, rk_file_info *info) {
    *info = (rk_file_info){.num_entries = file->tensors.count,
                           .num_metadata = file->listed.count,
                           .data_offset = file->data_offset,
                           .has_checksums = file->checksums->kind != RKI_JSON_ABSENT};
}

const rk_file_entry *rk_file_entry_at(const rk_file *file, int64_t index) {
    return index >= 0 && index < file->tensors.count ? &file->entries[index] : NULL;
}

const rk_file_entry *rk_file_find(const rk_file *file, const char *name) {
    return rki_find_entry(file, rki_text_of(name), "");
}

bool rk_file_metadata_at(const rk_file *file, int64_t index, rk_text *key, rk_text *value) {
    if (index < 0 || index >= file->listed.count)
        return false;
    const rki_member *member = &file->metadata.items[file->listed.items[index]];
    *key = member->key;
    *value = rki_json_text(&file->header, member->value);
    return true;
}
