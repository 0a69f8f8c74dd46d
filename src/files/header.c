#include "files/header.h"

#include "core/number.h"

#include <errno.h>
#include <stdlib.h>

#define LENGTH_BYTES 8
/* Enough of a file's start to tell its format by. */
#define FIRST_BYTES 32
#define METADATA_KEY "__metadata__"

typedef struct stored_type {
    const char *code;
    int bits;
    rk_dtype dtype;
} stored_type;

static const stored_type types[] = {
    {"BOOL", 8, RK_BOOL},
    {"I8", 8, RK_INT8},
    {"I16", 16, RK_INT16},
    {"I32", 32, RK_INT32},
    {"I64", 64, RK_INT64},
    {"U8", 8, RK_UINT8},
    {"U16", 16, RK_UINT16},
    {"U32", 32, RK_UINT32},
    {"U64", 64, RK_UINT64},
    {"F16", 16, RK_FLOAT16},
    {"BF16", 16, RK_BFLOAT16},
    {"F32", 32, RK_FLOAT32},
    {"F64", 64, RK_FLOAT64},
    {"F4", 4},
    {"F6_E2M3", 6},
    {"F6_E3M2", 6},
    {"F8_E4M3", 8},
    {"F8_E4M3FNUZ", 8},
    {"F8_E5M2", 8},
    {"F8_E5M2FNUZ", 8},
    {"F8_E8M0", 8},
    {"C64", 64},
};

/* The format gains types from time to time. One that is unknown has 0 bits, and does not bar the other tensors. */
static stored_type type_of(rk_text code) {
    for (int i = 0; i < RKI_COUNT(types); i++)
        if (rki_text_is(code, types[i].code))
            return types[i];
    return (stored_type){0};
}

rk_status rki_read_file(const rk_file *file, int64_t offset, int64_t bytes, char *data) {
    const int64_t count = rki_os_read(file->descriptor, offset, bytes, data);
    if (count < 0)
        return RKI_FAIL(RK_ERROR_FILE, "cannot read the file: %s", strerror(errno));
    return count == bytes ? RK_OK : RKI_FAIL(RK_ERROR_STATE, "truncated while it was being read");
}

rk_file_entry *rki_find_entry(const rk_file *file, rk_text name, const char *suffix) {
    const int index = rki_find_member(&file->tensors, name, suffix);
    return index < 0 ? NULL : &file->entries[index];
}

/* ---- The start of a file ---- */

static const char *after_spaces(const char *text) {
    return text + strspn(text, " \t\n\r");
}

static rk_status refuse_other_format(const char *first) {
    static const struct {
        const char *signature, *kind;
    } formats[] = {
        {"PK\3\4", "a zip archive, such as torch.save and numpy.savez write"},
        {"\x93NUMPY", "a NumPy .npy file"},
        {"\x89HDF", "an HDF5 file"},
        {"GGUF", "a GGUF file"},
        {"\x1f\x8b\x08", "a gzip file"},
        {"version https://git-lfs", "a Git LFS pointer; fetch the file itself with git lfs pull"},
    };
    const char *kind = NULL;
    if (*after_spaces(first) == '{')
        kind = "JSON; an index of shards is followed only by Python, and only if its name ends with .json";
    if ((unsigned char)first[0] == 0x80 && first[1] >= 2 && first[1] <= 5)
        kind = "a pickle, which rowkit never opens";
    for (int i = 0; i < RKI_COUNT(formats); i++)
        if (strncmp(first, formats[i].signature, strlen(formats[i].signature)) == 0)
            kind = formats[i].kind;
    if (kind)
        return RKI_FAIL(RK_ERROR_VALUE, "not a safetensors file: it looks like %s", kind);
    return RKI_FAIL(RK_ERROR_VALUE, "not a safetensors file: it has no JSON header");
}

static rk_status read_length(const rk_file *file, int64_t *result) {
    const int64_t size = file->opened.bytes, num_first = rki_min(size, FIRST_BYTES);
    if (size == 0)
        return RKI_FAIL(RK_ERROR_VALUE, "the file is empty");
    if (size < LENGTH_BYTES)
        return RKI_FAIL(RK_ERROR_VALUE, "truncated, or not a safetensors file: it has %d bytes", (int)size);
    char first[FIRST_BYTES + 1] = {0};
    RKI_TRY(rki_read_file(file, 0, num_first, first));
    const char *brace = after_spaces(first + LENGTH_BYTES);
    if (brace < first + num_first && *brace != '{')
        return refuse_other_format(first);
    uint64_t length = 0;
    for (int i = LENGTH_BYTES - 1; i >= 0; i--)
        length = length << 8 | (unsigned char)first[i];
    if (length > (uint64_t)(size - LENGTH_BYTES))
        return RKI_FAIL(RK_ERROR_VALUE, "truncated or damaged: its header claims %s bytes, and the file has %s",
                        rki_shown_count(length).text, rki_shown_count((uint64_t)size).text);
    if (length > RK_MAX_HEADER_BYTES)
        return RKI_FAIL(RK_ERROR_VALUE, "its header claims %s bytes; the format allows %s",
                        rki_shown_count(length).text, rki_shown_count(RK_MAX_HEADER_BYTES).text);
    *result = (int64_t)length;
    return RK_OK;
}

/* ---- The header's JSON ---- */

static rk_status fill_header(const void *file, int64_t start, int64_t bytes, char *part) {
    return rki_read_file(file, LENGTH_BYTES + start, bytes, part);
}

static bool is_map_of_strings(const rki_json_value *object) {
    bool has_only_strings = object->kind == RKI_JSON_OBJECT;
    for (const rki_json_value *value = object + 1; has_only_strings && value < rki_json_next(object); value++)
        has_only_strings = value->kind == RKI_JSON_STRING;
    return has_only_strings;
}

static rk_status read_metadata(rk_file *file) {
    const rki_json *json = &file->header;
    const rki_json_value *metadata = rki_json_member(json, json->values.items, METADATA_KEY);
    if (rki_json_repeats(json, json->values.items, METADATA_KEY))
        return RKI_FAIL(RK_ERROR_VALUE, "its header has the metadata more than once");
    if (metadata->kind != RKI_JSON_ABSENT && metadata->kind != RKI_JSON_NULL && !is_map_of_strings(metadata))
        return RKI_FAIL(RK_ERROR_VALUE, "its metadata is not a map of strings");
    file->checksums = rki_json_member(json, metadata, RKI_CHECKSUMS_KEY);
    return rki_list_members(json, metadata, RKI_CHECKSUMS_KEY, &file->metadata);
}

static bool read_counts(const rki_json *json, const rki_json_value *array, int64_t *counts) {
    bool are_counts = array->kind == RKI_JSON_ARRAY;
    for (uint32_t i = 0; are_counts && i < array->size; i++)
        are_counts = rki_json_count(json, array + 1 + i, &counts[i]);
    return are_counts;
}

static rk_status refuse_entry(rk_text name, const char *problem) {
    return RKI_FAIL(RK_ERROR_VALUE, "tensor '%s' has no valid dtype, shape and data_offsets: %s", rki_shown(name).text,
                    problem);
}

static rk_status read_entry(const rk_file *file, const rki_member *tensor, int64_t *lengths, rk_file_entry *entry) {
    const rki_json *json = &file->header;
    const rki_json_value *fields = tensor->value;
    const rki_json_value *code = rki_json_member(json, fields, "dtype"),
                         *shape = rki_json_member(json, fields, "shape");
    const rki_json_value *offsets = rki_json_member(json, fields, "data_offsets");
    if (rki_json_repeats(json, fields, "dtype") || rki_json_repeats(json, fields, "shape") ||
        rki_json_repeats(json, fields, "data_offsets"))
        return refuse_entry(tensor->key, "one of them is repeated");
    if (code->kind != RKI_JSON_STRING)
        return refuse_entry(tensor->key, "the dtype must be a string");
    if (!read_counts(json, shape, lengths))
        return refuse_entry(tensor->key, "the shape must be a list of integers from 0 to 2^63 - 1");
    int64_t range[2] = {0};
    if (offsets->size != 2 || !read_counts(json, offsets, range) || range[0] > range[1] ||
        range[1] > INT64_MAX - file->data_offset)
        return refuse_entry(tensor->key, "the offsets must be the start and the end of a range of bytes");
    *entry = (rk_file_entry){.name = tensor->key,
                             .code = rki_json_text(json, code),
                             .dtype = type_of(rki_json_text(json, code)).dtype,
                             .ndim = (int)shape->size,
                             .shape = lengths,
                             .offset = file->data_offset + range[0],
                             .bytes = range[1] - range[0],
                             .checksums = rki_text_of("")};
    return RK_OK;
}

static rk_status read_entries(rk_file *file) {
    const rki_json *json = &file->header;
    RKI_TRY(rki_list_members(json, json->values.items, METADATA_KEY, &file->tensors));
    size_t num_lengths = 0;
    for (int i = 0; i < file->tensors.count; i++) {
        const rki_member *tensor = &file->tensors.items[i];
        const rki_json_value *shape = rki_json_member(json, tensor->value, "shape");
        num_lengths += shape->kind == RKI_JSON_ARRAY ? shape->size : 0;
    }
    file->shapes = calloc(num_lengths + 1, sizeof *file->shapes);
    file->entries = calloc((size_t)file->tensors.count + 1, sizeof *file->entries);
    if (!file->shapes || !file->entries)
        return RKI_OUT_OF_MEMORY();
    int64_t *lengths = file->shapes;
    for (int i = 0; i < file->tensors.count; i++) {
        RKI_TRY(read_entry(file, &file->tensors.items[i], lengths, &file->entries[i]));
        lengths += file->entries[i].ndim;
    }
    return RK_OK;
}

rk_status rki_read_header(rk_file *file) {
    rki_json_source source = {.subject = "its header", .fill = fill_header, .context = file};
    RKI_TRY(read_length(file, &source.bytes));
    file->data_offset = LENGTH_BYTES + source.bytes;
    source.text = malloc((size_t)source.bytes + 1);
    if (!source.text)
        return RKI_OUT_OF_MEMORY();
    RKI_TRY(rki_json_parse(&source, &file->header));
    RKI_TRY(read_metadata(file));
    return read_entries(file);
}

/* ---- Where the tensors lie ---- */

static rk_status check_size(const rk_file_entry *entry) {
    const stored_type type = type_of(entry->code);
    uint64_t elements = 1, bits = 0;
    bool overflows = false;
    for (int i = 0; i < entry->ndim; i++)
        overflows |= __builtin_mul_overflow(elements, (uint64_t)entry->shape[i], &elements);
    overflows |= __builtin_mul_overflow(elements, (uint64_t)type.bits, &bits);
    if (type.bits == 0 || (!overflows && bits % 8 == 0 && bits / 8 == (uint64_t)entry->bytes))
        return RK_OK;
    return RKI_FAIL(RK_ERROR_VALUE, "tensor '%s' has %s bytes, which is not the size of %s of shape %s",
                    rki_shown(entry->name).text, rki_shown_count((uint64_t)entry->bytes).text,
                    type.dtype ? rk_dtype_name(type.dtype) : type.code, rki_shown_shape(entry).text);
}

static bool lies_before(const void *items, int a, int b) {
    const rk_file_entry *first = (const rk_file_entry *)items + a, *second = (const rk_file_entry *)items + b;
    return first->offset != second->offset ? first->offset < second->offset : first->bytes < second->bytes;
}

static rk_status check_no_gaps(const rk_file *file, int *order) {
    RKI_TRY(rki_sort_indices(file->tensors.count, lies_before, file->entries, order));
    int64_t end = file->data_offset;
    for (int i = 0; i < file->tensors.count; i++) {
        const rk_file_entry *entry = &file->entries[order[i]];
        if (entry->offset != end)
            return RKI_FAIL(RK_ERROR_VALUE, "the offsets of tensor '%s' leave a gap or overlap another's",
                            rki_shown(entry->name).text);
        end += entry->bytes;
    }
    return RK_OK;
}

rk_status rki_check_layout(const rk_file *file) {
    int64_t end = file->data_offset;
    for (int i = 0; i < file->tensors.count; i++) {
        RKI_TRY(check_size(&file->entries[i]));
        end = rki_max(end, file->entries[i].offset + file->entries[i].bytes);
    }
    if (end != file->opened.bytes)
        return RKI_FAIL(RK_ERROR_VALUE, "%s: its header describes a file of %s bytes, and it has %s",
                        end > file->opened.bytes ? "truncated" : "trailing bytes", rki_shown_count((uint64_t)end).text,
                        rki_shown_count((uint64_t)file->opened.bytes).text);
    int *order = calloc((size_t)file->tensors.count + 1, sizeof *order);
    const rk_status status = order ? check_no_gaps(file, order) : RKI_OUT_OF_MEMORY();
    free(order);
    return status;
}
