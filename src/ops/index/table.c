#include "ops/index/table.h"

#include "core/mapping.h"
#include "dispatch/strided.h"
#include "ops/keyed/reading.h"

#include <inttypes.h>
#include <stdlib.h>

/* ---- Stores: where a table's rows live ---- */

struct rki_row_store {
    /* True if an id's rule alone gives its row, and that row is at hand. A kernel can then work from the ids. */
    bool is_direct;
    /* Gives the stored row of each id, or RKI_SKIPPED, in scratch, and starts to fetch any that are not at hand. */
    int64_t *(*find_rows)(rki_scope *scope, const rki_row_request *request);
    /* In place of that, for a store whose rows are not those of its tensor. It gives their slab too. */
    rki_located_rows (*locate_rows)(rki_scope *scope, const rki_row_request *request);
};

static int64_t *find_rows_in_memory(rki_scope *scope, const rki_row_request *request) {
    return rki_data(rki_resolved(scope, request->reader));
}

/* If each row is contiguous in the file, all the rows' pages are requested before any of them is read. */
static int64_t *find_rows_in_file(rki_scope *scope, const rki_row_request *request) {
    const rk_tensor *stored = request->table->rows;
    int64_t *rows = find_rows_in_memory(scope, request);
    rki_slab slab;
    if (rows && rki_as_unaligned_slab(stored, request->begin, request->end, &slab) && slab.outer == 1)
        rki_request_rows(stored, &slab, rows, request->reader->ids.count);
    return rows;
}

/* A read-only keyed table keeps its rows in a table of another store, which may be quantised. */
static rk_tensor *copy_fixed_rows(rki_scope *scope, const char *name, const rki_keyed *keyed, rk_tensor *slots) {
    rki_row_format format;
    RKI_STEP(scope, rki_format_of(name, keyed->quantization, &format));
    if (scope->status)
        return NULL;
    const rki_column *column = &keyed->rows.column;
    const rki_spec spec = {
        .backend = column->backend, .dtype = column->dtype, .ndim = 2, .shape = {slots->size, column->width}};
    const rk_table fixed = rki_table_of(keyed->fixed_rows, format);
    const rki_indexing skipping = rki_ids_of(name, RK_BOUNDS_SKIP);
    rk_tensor *copies = RKI_DO(scope, rki_tensor_new, name, &spec), *rows = rki_on(scope, slots, column->backend);
    rki_id_reader reader;
    RKI_STEP(scope, rki_open_ids(scope, &skipping, rows, 0, fixed.rows->shape[0], &reader));
    rki_scope_check(scope, rki_begin_mapped_access(name, &fixed.rows, 1));
    RKI_STEP(scope, rki_read_rows(scope, &(rki_row_request){.table = &fixed, .reader = &reader, .end = 1}, copies));
    rki_scope_check(scope, rki_end_mapped_access(name, &fixed.rows, 1, RK_OK));
    return copies;
}

static rki_located_rows locate_by_key(rki_scope *scope, const rki_row_request *request) {
    const rk_tensor *handle = request->table->rows;
    const rki_check *keys = &request->reader->check;
    RKI_STEP(scope, rki_require_readable_keyed(keys->indexing.name, handle));
    if (scope->status)
        return (rki_located_rows){0};
    const rki_keyed *keyed = rki_part_of(handle)->table;
    const rki_found_keys found = rki_find_keys(scope, handle, keys->tensor);
    const rk_tensor *copies =
        keyed->fixed_rows ? copy_fixed_rows(scope, keys->indexing.name, keyed, found.slots) : NULL;
    return rki_locate_keys(scope, handle, &keys->indexing, &found, copies);
}

static const rki_row_store by_key = {.is_direct = false, .locate_rows = locate_by_key};
static const rki_row_store in_memory = {.is_direct = true, .find_rows = find_rows_in_memory};
static const rki_row_store in_file = {.is_direct = false, .find_rows = find_rows_in_file};

rk_table rki_table_of(rk_tensor *rows, rki_row_format format) {
    const rki_row_store *store = rki_is_keyed(rows) ? &by_key : rki_is_mapped(rows) ? &in_file : &in_memory;
    return (rk_table){.rows = rows, .format = format, .store = store};
}

/* ---- The step that makes rows ready ---- */

typedef struct ready_rows {
    rki_slab slab;  /* what a kernel reads, in the stored format */
    int64_t *rows;  /* the table's row for each id, or RKI_SKIPPED; NULL if finding them is left to the kernel */
    int64_t limit;  /* above every one of those */
    bool is_staged; /* the slab is a copy, whose row i is that of id i */
    bool skips_missing_keys; /* as in rki_located_rows */
} ready_rows;

/* Finds the requested rows in their store, and puts them where a kernel can read them as a slab. If the strides or
 * the alignment rule out a slab, the rows are copied to `staging`, or to scratch if that is NULL. */
static rk_status make_rows_ready(rki_scope *scope, const rki_row_request *request, bool kernel_takes_ids, void *staging,
                                 ready_rows *ready) {
    const rk_table *table = request->table;
    ready->rows = NULL;
    ready->is_staged = ready->skips_missing_keys = false;
    if (!request->reader) {
        rki_with_slab(scope, table->rows, request->begin, request->end, &ready->slab);
        return scope->status;
    }
    ready->limit = request->reader->ids.limit;
    if (table->store->locate_rows) {
        const rki_located_rows located = table->store->locate_rows(scope, request);
        *ready = (ready_rows){.slab = located.slab,
                              .rows = located.rows,
                              .limit = located.limit,
                              .skips_missing_keys = located.skips_missing_keys};
        return scope->status;
    }
    rki_strided_rows strided = {.tensor = table->rows,
                                .batch_dims = request->batch_dims,
                                .begin = request->begin,
                                .end = request->end,
                                .count = request->reader->ids.count};
    const rk_tensor *source = rki_slab_unless_strided(scope, &strided, &ready->slab);
    RKI_TRY(scope->status);
    ready->is_staged = source == NULL;
    /* A strided table of which many rows are wanted has just been copied whole, and that copy is in memory. */
    const bool is_whole_copy = source != NULL && source != table->rows;
    const rki_row_store *store = is_whole_copy ? &in_memory : table->store;
    if (kernel_takes_ids && store->is_direct && !ready->is_staged)
        return RK_OK;
    strided.rows = ready->rows = store->find_rows(scope, request);
    if (ready->is_staged && staging)
        RKI_STEP(scope, rki_read_strided(&strided, staging));
    else if (ready->is_staged)
        rki_stage_strided(scope, &strided, &ready->slab);
    return scope->status;
}

/* ---- Formats: how a row's values are stored ---- */

static rk_status read_plain(rki_scope *scope, const rki_row_request *request, rk_tensor *result) {
    const rk_tensor *stored = request->table->rows;
    rk_tensor *copies = result->dtype == stored->dtype ? result : rki_temporary(scope, result, stored->dtype);
    ready_rows ready;
    RKI_TRY(make_rows_ready(scope, request, true, rki_data(copies), &ready));
    if (!ready.is_staged) {
        rki_copy_rows_job job = {.ids = request->reader->ids,
                                 .batches = rki_product(stored->shape, 0, request->batch_dims),
                                 .source = ready.slab,
                                 .out = copies->data,
                                 .check_first = copies == result && !request->may_check_late};
        if (ready.rows) {
            job.ids.data = ready.rows;
            job.ids.dtype = RK_INT64;
            job.ids.limit = ready.limit;
            job.ids.rule = (rki_id_rule){.bounds = RK_BOUNDS_SKIP};
        }
        RKI_TRY(rki_explain_ids(request->reader, stored->backend->copy_rows(&job)));
    }
    return copies == result ? RK_OK : rki_copy(result, copies);
}

/* Only reduce_rows decodes rows, so each is read as a sum of one term. */
static rk_status read_quantized(rki_scope *scope, const rki_row_request *request, rk_tensor *result) {
    const rk_table *table = request->table;
    const int64_t count = request->reader ? request->reader->ids.count : table->rows->shape[0];
    rki_reduce_rows_job job = {.terms.segments = {.count = count, .num_terms = count},
                               .target = rki_matrix(result->data, result->dtype, count, table->format.width)};
    RKI_TRY(rki_find_terms(scope, request, NULL, &job.terms, NULL));
    const rk_status status = rki_reduce_rows(scope, result->backend, &job);
    return request->reader ? rki_explain_ids(request->reader, status) : status;
}

static rk_status check_quantized(const char *name, const rk_table *table) {
    const rk_tensor *rows = table->rows;
    const rk_quantization format = rk_table_quantization(table);
    if (rows->dtype != RK_UINT8)
        return RKI_FAIL(RK_ERROR_TYPE, "%s: a quantised table is uint8, not %s", name, rk_dtype_name(rows->dtype));
    if (rows->ndim != 2 || format.width < 0 || format.width > INT64_MAX / 16 ||
        rows->shape[1] != rki_code_bytes(format.width, (int)format.bits) + RKI_FACTOR_BYTES)
        return RKI_FAIL(RK_ERROR_VALUE,
                        "%s: a table of shape %s does not hold rows of %" PRId64 " %" PRId64
                        "-bit codes, a scale and a bias",
                        name, RKI_SHAPE_TEXT(rows), format.width, format.bits);
    return RK_OK;
}

typedef struct format_traits {
    int code_bits; /* as in rki_terms */
    /* A row decodes to the format's `width` values of this type. RK_DTYPE_DEFAULT means that it needs no decoding. */
    rk_dtype decoded_dtype;
    bool has_gradient;
    rk_status (*check)(const char *name, const rk_table *table); /* NULL if any tensor fits */
    rk_status (*read)(rki_scope *scope, const rki_row_request *request, rk_tensor *result);
} format_traits;

static const format_traits formats[] = {
    [RKI_PLAIN] = {.has_gradient = true, .read = read_plain},
    [RKI_8_BIT] = {.code_bits = 8, .decoded_dtype = RK_FLOAT32, .check = check_quantized, .read = read_quantized},
    [RKI_4_BIT] = {.code_bits = 4, .decoded_dtype = RK_FLOAT32, .check = check_quantized, .read = read_quantized},
};

static const format_traits *traits_of(const rk_table *table) {
    return &formats[table->format.kind];
}

rk_status rki_quantized_format(const char *name, rk_quantization quantization, rki_row_format *format) {
    for (int kind = RKI_PLAIN + 1; kind < RKI_COUNT(formats); kind++) {
        if (formats[kind].code_bits == quantization.bits) {
            *format = (rki_row_format){.kind = (rki_format_kind)kind, .width = quantization.width};
            return RK_OK;
        }
    }
    return RKI_FAIL(RK_ERROR_VALUE, "%s: bits is %" PRId64 ", but must be 8 or 4", name, quantization.bits);
}

static bool is_given(rk_quantization quantization) {
    return quantization.bits != 0 || quantization.width != 0;
}

rk_status rki_format_of(const char *name, rk_quantization quantization, rki_row_format *format) {
    *format = (rki_row_format){.kind = RKI_PLAIN};
    return is_given(quantization) ? rki_quantized_format(name, quantization, format) : RK_OK;
}

rk_status rki_check_table(const char *name, const rk_table *table) {
    return traits_of(table)->check ? traits_of(table)->check(name, table) : RK_OK;
}

rk_dtype rki_value_dtype(const rk_tensor *rows, rki_row_format format) {
    const rk_dtype decoded = formats[format.kind].decoded_dtype;
    return decoded == RK_DTYPE_DEFAULT ? rows->dtype : decoded;
}

void rki_describe_values(const rk_table *table, rki_spec *spec) {
    spec->dtype = rk_table_dtype(table);
    if (traits_of(table)->decoded_dtype != RK_DTYPE_DEFAULT)
        spec->shape[spec->ndim - 1] = table->format.width;
}

rk_status rki_lookup_dtype(const char *name, rk_dtype stored, rk_dtype asked, rk_dtype *result) {
    *result = asked == RK_DTYPE_DEFAULT ? stored : asked;
    RKI_TRY(rki_check_dtype(name, *result));
    if (*result != stored && !rki_is_float(*result))
        return RKI_FAIL(RK_ERROR_TYPE, "%s: dtype converts to float types only, not from %s to %s", name,
                        rk_dtype_name(stored), rk_dtype_name(*result));
    return RK_OK;
}

bool rki_format_has_gradient(rki_row_format format) {
    return formats[format.kind].has_gradient;
}

rk_status rki_refuse_quantized_gradient(const char *name) {
    return RKI_FAIL(
        RK_ERROR_STATE,
        "%s: a quantised table has no gradient; to use it as a constant, quantise the table's stop_gradient", name);
}

rk_status rki_check_table_gradient(const char *name, const rk_tensor *rows, rki_row_format format, rk_dtype dtype) {
    const rki_keyed_part *part = rki_is_keyed(rows) ? rki_part_of(rows) : NULL;
    if (!rki_format_has_gradient(format) || (part && part->table->quantization.bits))
        return rki_refuse_quantized_gradient(name);
    if (rki_is_read_as_floats(rows->dtype, dtype))
        return RKI_FAIL(RK_ERROR_STATE, "%s: a table of %s that is read as %s has no gradient; train a float table",
                        name, rk_dtype_name(rows->dtype), rk_dtype_name(dtype));
    return RK_OK;
}

/* ---- Reading rows ---- */

rk_status rki_read_rows(rki_scope *scope, const rki_row_request *request, rk_tensor *result) {
    return traits_of(request->table)->read(scope, request, result);
}

/* Removes the terms whose row is RKI_SKIPPED, and gives the positions of those that remain. */
static const int64_t *drop_skipped_terms(rki_scope *scope, const rki_backend *backend, const ready_rows *ready,
                                         rki_terms *terms) {
    int64_t *offsets = rki_data(rki_vector(scope, backend, RK_INT64, terms->segments.count + 1));
    int64_t *positions = rki_data(rki_vector(scope, backend, RK_INT64, terms->segments.num_terms));
    const rki_compact_job job = {
        .segments = terms->segments, .rows = ready->rows, .offsets = offsets, .positions = positions};
    RKI_STEP(scope, backend->compact(&job));
    terms->segments.offsets = job.offsets;
    terms->rows = ready->is_staged ? job.positions : job.rows;
    return job.positions;
}

rk_status rki_find_terms(rki_scope *scope, const rki_row_request *request, rk_tensor *weights, rki_terms *terms,
                         const int64_t **positions) {
    const rk_table *table = request->table;
    const rki_backend *backend = table->rows->backend;
    const rki_ids *ids = request->reader ? &request->reader->ids : NULL;
    const bool may_skip = ids && rki_may_skip(&ids->rule);
    rki_spec values = rki_spec_of(table->rows);
    rki_describe_values(table, &values);
    const int64_t width = rki_product(values.shape, 1, values.ndim);
    const bool kernel_can_skip = rki_is_gpu(backend) && !positions;
    /* reduce_rows meets a bad id only as it writes, and would not look at the ids of rows without columns. */
    const bool kernel_takes_ids = request->may_check_late && (!may_skip || kernel_can_skip) && width > 0;
    ready_rows ready;
    RKI_TRY(make_rows_ready(scope, request, kernel_takes_ids, NULL, &ready));
    terms->source = ready.slab;
    terms->source.dtype = values.dtype;
    terms->source.width = width;
    terms->code_bits = traits_of(table)->code_bits;
    terms->ids = ready.rows ? NULL : ids;
    terms->rows = ready.is_staged ? NULL : ready.rows;
    weights = rki_contiguous(scope, weights, rki_accumulator(values.dtype));
    const bool has_rows_to_skip = may_skip || ready.skips_missing_keys;
    terms->has_skips = has_rows_to_skip && kernel_can_skip && !ready.is_staged;
    const int64_t *kept = NULL;
    if (has_rows_to_skip && !terms->has_skips) {
        kept = drop_skipped_terms(scope, backend, &ready, terms);
        weights = rki_permuted(scope, weights, kept, terms->segments.num_terms);
    }
    if (positions)
        *positions = kept;
    terms->weights = rki_data(weights);
    return scope->status;
}

/* ---- The public functions ---- */

rk_status rki_require_table(const char *name, const rk_table *table, rk_quantization option) {
    if (!table)
        return RKI_FAIL(RK_ERROR_VALUE, "%s: the table is NULL", name);
    if (is_given(option))
        return RKI_FAIL(RK_ERROR_VALUE, "%s: an rk_table has its own format, so leave quantization zero", name);
    return RK_OK;
}

rk_status rk_table_new(rk_tensor *rows, const rk_table_options *options, rk_table **result) {
    RKI_READ_OPTIONS("table", options);
    rki_row_format format;
    RKI_TRY(rki_require_dense_or_keyed("table", rows));
    RKI_TRY(rki_format_of("table", options->quantization, &format));
    RKI_TRY(rki_require_result("table", result));
    if (rows->ndim == 0)
        return RKI_FAIL(RK_ERROR_VALUE, "table: the tensor is 0-d, so it has no rows");
    const rk_table described = rki_table_of(rows, format);
    RKI_TRY(rki_check_table("table", &described));
    rk_table *table = malloc(sizeof *table);
    if (!table)
        return RKI_OUT_OF_MEMORY();
    *table = described;
    rk_tensor_retain(rows);
    *result = table;
    return RK_OK;
}

void rk_table_free(rk_table *table) {
    if (table)
        rk_tensor_release(table->rows);
    free(table);
}

rk_tensor *rk_table_rows(const rk_table *table) {
    return table->rows;
}

rk_quantization rk_table_quantization(const rk_table *table) {
    return (rk_quantization){.bits = traits_of(table)->code_bits, .width = table->format.width};
}

rk_dtype rk_table_dtype(const rk_table *table) {
    return rki_value_dtype(table->rows, table->format);
}

bool rk_table_is_mapped(const rk_table *table) {
    const rki_keyed_part *part = table->store == &by_key ? rki_part_of(table->rows) : NULL;
    if (part)
        return part->table->fixed_rows && rki_is_mapped(part->table->fixed_rows);
    return table->store == &in_file;
}
