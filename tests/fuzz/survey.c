#include "survey.h"

#include "script.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* A table without rows can claim any width, and a row of that width would be over the budget. */
#define MOST_ROW_ELEMENTS 4096

static FILE *out_file;
static bool has_run_short;

/* Mapping a file that has just been written waits for the clock's next tick, which would take most of a fuzzer's time.
 * NOLINTNEXTLINE(bugprone-reserved-identifier, misc-use-internal-linkage): the linker prescribes the name. */
int __wrap_nanosleep(const struct timespec *wanted, struct timespec *left) {
    (void)wanted, (void)left;
    return 0;
}

static rk_status noted(rk_status status) {
    has_run_short |= status == RK_ERROR_MEMORY;
    return status;
}

static void write_hex(const char *data, int64_t bytes) {
    fputc('"', out_file);
    for (int64_t i = 0; i < bytes; i++) {
        fputc("0123456789abcdef"[(unsigned char)data[i] >> 4], out_file);
        fputc("0123456789abcdef"[data[i] & 15], out_file);
    }
    fputc('"', out_file);
}

static void write_text(const char *before, rk_text text) {
    REQUIRE(text.data[text.bytes] == '\0');
    fputs(before, out_file);
    write_hex(text.data, text.bytes);
}

static void write_elements(const char *before, rk_tensor *tensor) {
    fputs(before, out_file);
    write_hex(rk_tensor_data(tensor), rk_tensor_size(tensor) * (int64_t)rk_dtype_size(rk_tensor_dtype(tensor)));
}

static void write_options(const rk_keyed_options *keyed) {
    fprintf(out_file, ",\"keyed\":[%" PRId64 ",%" PRId64 ",%" PRId64 ",%" PRId64 ",", (int64_t)keyed->seed,
            keyed->min_count, keyed->has_max_rows ? keyed->max_rows : -1, keyed->has_max_age ? keyed->max_age : -1);
    write_hex((const char *)&keyed->std, sizeof keyed->std);
    fputc(']', out_file);
}

static bool has_small_rows(const rk_file_entry *entry) {
    double elements = 1;
    for (int i = 1; i < entry->ndim; i++)
        elements *= (double)entry->shape[i];
    return elements <= MOST_ROW_ELEMENTS;
}

static void write_contents(const rk_file *file, const rk_file_entry *entry) {
    const char *name = entry->name.data;
    REQUIRE(rk_file_find(file, name) == entry);
    fprintf(out_file, ",\"verify\":%d", noted(rk_file_verify(file, name)));
    rk_tensor *tensor = NULL, *id = NULL, *row = NULL;
    rk_table *table = NULL;
    if (noted(rk_file_tensor(file, name, &tensor)) == RK_OK)
        write_elements(",\"data\":", tensor);
    if (has_small_rows(entry) && noted(rk_file_table(file, name, &table)) == RK_OK &&
        noted(rk_scalar_int(0, RK_INT64, &id)) == RK_OK && noted(rk_table_lookup(table, id, NULL, &row)) == RK_OK)
        write_elements(",\"row\":", row);
    rk_tensor_release(row);
    rk_tensor_release(id);
    rk_table_free(table);
    rk_tensor_release(tensor);
}

static void write_entry(const rk_file *file, const rk_file_entry *entry) {
    write_text("{\"name\":", entry->name);
    write_text(",\"code\":", entry->code);
    write_text(",\"checksums\":", entry->checksums);
    fputs(",\"shape\":[", out_file);
    for (int i = 0; i < entry->ndim; i++)
        fprintf(out_file, "%s%" PRId64, i > 0 ? "," : "", entry->shape[i]);
    fprintf(out_file, "],\"offset\":%" PRId64 ",\"bytes\":%" PRId64 ",\"block_bytes\":%" PRId64, entry->offset,
            entry->bytes, entry->block_bytes);
    if (entry->quantization.bits)
        fprintf(out_file, ",\"quantization\":[%" PRId64 ",%" PRId64 "]", entry->quantization.bits,
                entry->quantization.width);
    if (entry->keyed)
        write_options(entry->keyed);
    if ((int64_t)strlen(entry->name.data) == entry->name.bytes)
        write_contents(file, entry);
    fputc('}', out_file);
}

static void write_file(const rk_file *file) {
    rk_file_info info;
    rk_file_describe(file, &info);
    fprintf(out_file, "{\"has_checksums\":%d,\"entries\":[", info.has_checksums);
    for (int64_t i = 0; i < info.num_entries; i++) {
        fputs(i > 0 ? "," : "", out_file);
        write_entry(file, rk_file_entry_at(file, i));
    }
    fputs("],\"metadata\":[", out_file);
    rk_text key, value;
    for (int64_t i = 0; i < info.num_metadata; i++) {
        REQUIRE(rk_file_metadata_at(file, i, &key, &value));
        write_text(i > 0 ? ",[" : "[", key);
        write_text(",", value);
        fputc(']', out_file);
    }
    fputs("]}", out_file);
}

static int lowest_free_descriptor(void) {
    const int descriptor = dup(STDERR_FILENO);
    close(descriptor);
    return descriptor;
}

rk_status survey_file(const char *path, char *out, size_t capacity) {
    use_machine((machine){0, 1, 1, 4096});
    const int64_t live = count_live_memory();
    const int descriptor = lowest_free_descriptor();
    out_file = fmemopen(out, capacity, "w");
    REQUIRE(out_file);
    has_run_short = false;
    the_shortage.applies = true;
    rk_file *file = NULL;
    const rk_status status = rk_file_open(path, &file);
    if (status == RK_OK)
        write_file(file);
    else
        fputs(rk_last_error(), out_file);
    rk_file_close(file);
    the_shortage.applies = false;
    REQUIRE(fclose(out_file) == 0 && (status == RK_OK) == (file != NULL));
    REQUIRE(count_live_memory() == live && lowest_free_descriptor() == descriptor);
    return has_run_short ? RK_ERROR_MEMORY : status;
}
