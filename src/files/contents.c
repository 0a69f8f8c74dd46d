/* The tensors and tables of an open file. */
#include "core/number.h"
#include "dispatch/arguments.h"
#include "dispatch/devices.h"
#include "files/checksums.h"
#include "files/tables.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

/* Small enough to be in the processor's cache still when its checksum is taken. */
#define PIECE_BYTES ((int64_t)256 << 10)

static rk_status find(const char *caller, const rk_file *file, const char *name, const rk_file_entry **entry) {
    if (!file || !name)
        return RKI_FAIL(RK_ERROR_VALUE, "%s: the file or the name is NULL", caller);
    *entry = rk_file_find(file, name);
    if (!*entry)
        return RKI_FAIL(RK_ERROR_KEY, "%s: no tensor is called '%s'", caller, rki_shown(rki_text_of(name)).text);
    return RK_OK;
}

/* Ends a function that has read or mapped an entry. If the file has changed, the header may no longer describe it, and
 * that is the cause of any other failure. */
static rk_status conclude(const char *caller, const rk_file *file, const rk_file_entry *entry, rk_status status) {
    rki_file_stamp now;
    if (!rki_os_stamp_file(file->descriptor, &now))
        return RKI_FAIL(RK_ERROR_FILE, "%s: cannot read the file: %s", caller, strerror(errno));
    if (now.bytes != file->opened.bytes || now.modified != file->opened.modified)
        return RKI_FAIL(RK_ERROR_STATE, "%s: the file has been overwritten since it was opened; open it again", caller);
    if (status == RK_OK)
        return RK_OK;
    char cause[RKI_MESSAGE_BYTES];
    snprintf(cause, sizeof cause, "%s", rk_last_error());
    return RKI_FAIL(status, "%s of '%s': %s", caller, rki_shown(entry->name).text, cause);
}

/* Reads and checks an entry's bytes. They follow each other in `data`, or else each piece replaces the last there. */
static rk_status read_checked(const rk_file *file, const rk_file_entry *entry, char *data, bool keeps_all) {
    rki_checker checker = {.entry = entry};
    for (int64_t start = 0; start < entry->bytes; start += PIECE_BYTES) {
        const int64_t bytes = rki_min(PIECE_BYTES, entry->bytes - start);
        char *piece = keeps_all ? data + start : data;
        RKI_TRY(rki_read_file(file, entry->offset + start, bytes, piece));
        RKI_TRY(rki_check_bytes(&checker, piece, bytes));
    }
    return RK_OK;
}

/* Maps an entry if that is wanted, and otherwise reads it. Ops are slow on elements that are not aligned, so those are
 * always read. Release the result even if this fails. */
static rk_status load(const rk_file *file, const rk_file_entry *entry, bool wants_mapping, rk_tensor **result) {
    if (entry->dtype == RK_DTYPE_DEFAULT)
        return RKI_FAIL(RK_ERROR_TYPE, "it has the dtype %s, which is unknown to rowkit", rki_shown(entry->code).text);
    if (entry->ndim > RK_MAX_NDIM)
        return RKI_FAIL(RK_ERROR_VALUE, "it has %d axes, and a tensor has at most %d", entry->ndim, RK_MAX_NDIM);
    rk_tensor_spec spec = {.dtype = entry->dtype, .ndim = entry->ndim};
    memcpy(spec.shape, entry->shape, (size_t)entry->ndim * sizeof *spec.shape);
    if (wants_mapping && entry->offset % (int64_t)rk_dtype_size(entry->dtype) == 0)
        return rk_map_file(&spec, file->descriptor, entry->offset, result);
    rki_spec checked;
    RKI_TRY(rki_read_spec("read", RK_CPU, spec.dtype, spec.ndim, spec.shape, &checked));
    RKI_TRY(rki_tensor_new("read", &checked, result));
    return read_checked(file, entry, (*result)->data, true);
}

rk_status rk_file_tensor(const rk_file *file, const char *name, rk_tensor **result) {
    const rk_file_entry *entry;
    RKI_TRY(rki_require_result("file_tensor", result));
    RKI_TRY(find("file_tensor", file, name, &entry));
    rk_tensor *tensor = NULL;
    const rk_status status = conclude("file_tensor", file, entry, load(file, entry, true, &tensor));
    if (status == RK_OK)
        *result = tensor;
    else
        rk_tensor_release(tensor);
    return status;
}

static rk_status open_keyed_table(const rk_file *file, const rk_file_entry *entry, rk_tensor *rows, rk_table **result) {
    rk_tensor *vectors[RKI_NUM_VECTORS] = {0}, *keyed = NULL;
    rk_status status = RK_OK;
    for (int i = 0; i < RKI_NUM_VECTORS && status == RK_OK; i++)
        status = load(file, rki_find_entry(file, entry->name, rki_vector_suffixes[i]), false, &vectors[i]);
    const rk_keyed_contents contents = {.keys = vectors[RKI_KEYS],
                                        .rows = rows,
                                        .ages = vectors[RKI_AGES],
                                        .waiting_keys = vectors[RKI_WAITING_KEYS],
                                        .waiting_counts = vectors[RKI_WAITING_COUNTS],
                                        .waiting_ages = vectors[RKI_WAITING_AGES]};
    if (status == RK_OK)
        status = rk_keyed_open(&contents, entry->quantization, entry->keyed, &keyed);
    if (status == RK_OK)
        status = rk_table_new(keyed, NULL, result);
    rk_tensor_release(keyed);
    for (int i = 0; i < RKI_NUM_VECTORS; i++)
        rk_tensor_release(vectors[i]);
    return status;
}

rk_status rk_file_table(const rk_file *file, const char *name, rk_table **result) {
    const rk_file_entry *entry;
    RKI_TRY(rki_require_result("file_table", result));
    RKI_TRY(find("file_table", file, name, &entry));
    rk_tensor *rows = NULL;
    rk_table *table = NULL;
    rk_status status = load(file, entry, true, &rows);
    if (status == RK_OK)
        status = entry->keyed ? open_keyed_table(file, entry, rows, &table)
                              : rk_table_new(rows, &(rk_table_options){.quantization = entry->quantization}, &table);
    rk_tensor_release(rows);
    status = conclude("file_table", file, entry, status);
    if (status == RK_OK)
        *result = table;
    else
        rk_table_free(table);
    return status;
}

rk_status rk_file_verify(const rk_file *file, const char *name) {
    if (!file)
        return RKI_FAIL(RK_ERROR_VALUE, "file_verify: the file is NULL");
    const rk_file_entry *entries = file->entries;
    if (name)
        RKI_TRY(find("file_verify", file, name, &entries));
    if (file->checksums->kind == RKI_JSON_ABSENT)
        return RKI_FAIL(RK_ERROR_STATE, "file_verify: the file has no checksums");
    char *piece = malloc(PIECE_BYTES);
    rk_status status = piece ? RK_OK : RKI_OUT_OF_MEMORY();
    for (int i = 0; i < (name ? 1 : file->tensors.count) && status == RK_OK; i++)
        status = conclude("file_verify", file, &entries[i], read_checked(file, &entries[i], piece, false));
    free(piece);
    return status;
}
