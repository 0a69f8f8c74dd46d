/* The keys of integers, of strings in three layouts, and of rows. Each op's attribute is the seed. */
#include "core/number.h"
#include "core/pool.h"
#include "core/tuning.h"
#include "dispatch/apply.h"
#include "dispatch/operands.h"
#include "ops/index/row_hash.h"
#include "ops/index/xxh64.h"
#include "rowkit/hash.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

#define NAME "hash_keys"

/* Hashing a short string takes about as long as moving this many bytes. */
#define BYTES_PER_KEY 64

int64_t rk_hash_bytes(const void *bytes, size_t length, uint64_t seed) {
    return (int64_t)rki_xxh64(bytes, length, seed);
}

/* ---- What the layouts share ---- */

/* The tensors are contiguous and on the host. Kernels bound a copy of each offset, since other threads may change it.
 */
typedef struct hash_job {
    const rk_tensor *items; /* the integers, offsets, views, padded strings or rows */
    rk_tensor *const *buffers;
    int num_buffers;
    int64_t mean_length; /* of a string in bytes, or 0 if it is not known */
    uint64_t seed;
    int64_t *keys;
    _Atomic int64_t first_bad; /* the position of the first item that has no key, or -1 */
} hash_job;

static void note_bad(hash_job *job, int64_t position) {
    int64_t first = atomic_load(&job->first_bad);
    while ((first < 0 || position < first) && !atomic_compare_exchange_weak(&job->first_bad, &first, position))
        continue;
}

static const rki_backend *host_backend(rki_scope *scope) {
    const rki_backend *host = NULL;
    RKI_STEP(scope, rki_find_backend(NAME, RK_CPU, &host));
    return host;
}

static rk_tensor *on_host(rki_scope *scope, rk_tensor *tensor, rk_dtype dtype) {
    const rki_backend *host = host_backend(scope);
    return scope->status ? NULL : rki_contiguous(scope, rki_on(scope, tensor, host), dtype);
}

/* Fills `result`, unless the kernel finds a bad item. */
static rk_status run_job(rki_scope *scope, const rki_call *call, hash_job *job, rki_range_fn kernel,
                         rk_tensor *result) {
    const rki_backend *host = host_backend(scope);
    rk_tensor *keys = result->backend == host ? result : rki_vector(scope, host, RK_INT64, result->size);
    RKI_TRY(scope->status);
    job->seed = *(const uint64_t *)call->attrs;
    job->keys = rki_data(keys);
    atomic_init(&job->first_bad, -1);
    rki_parallel(result->size, rki_ceil_div(rki_tuning.task_bytes, BYTES_PER_KEY + job->mean_length), kernel, job);
    if (keys == result || job->first_bad >= 0)
        return RK_OK;
    rki_spec spec = rki_spec_of(result);
    spec.backend = host;
    keys = RKI_DO(scope, rki_tensor_view, keys, &spec, NULL, 0);
    RKI_TRY(scope->status);
    return rki_transfer(scope, result, keys);
}

static rk_status check_bytes(const char *role, const rk_tensor *bytes) {
    if (bytes->dtype != RK_UINT8)
        return RKI_FAIL(RK_ERROR_TYPE, NAME ": %s must be uint8, not %s", role, rk_dtype_name(bytes->dtype));
    if (bytes->ndim != 1)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": %s must be 1-D, but has shape %s", role, RKI_SHAPE_TEXT(bytes));
    return RK_OK;
}

/* ---- Integers ---- */

static rk_status check_integers(const rki_call *call, rki_spec *spec) {
    const rk_tensor *values = call->inputs[0];
    if (!rki_is_integer(values->dtype) && values->size > 0)
        return RKI_FAIL(RK_ERROR_TYPE, NAME ": values%s has the type %s, but must be a string, bytes or an integer",
                        rki_position_text(values->ndim, values->shape, 0).text, rk_dtype_name(values->dtype));
    spec->dtype = RK_INT64;
    return RK_OK;
}

static void hash_integers(void *context, int64_t begin, int64_t end) {
    const hash_job *job = context;
    const uint64_t *values = rki_data(job->items);
    const bool is_signed = job->items->dtype == RK_INT64;
    for (int64_t i = begin; i < end; i++) {
        uint8_t text[sizeof "-18446744073709551615"];
        size_t first = sizeof text;
        const uint64_t value = values[i];
        const bool is_negative = is_signed && (int64_t)value < 0;
        uint64_t magnitude = is_negative ? -value : value;
        do {
            text[--first] = (uint8_t)('0' + magnitude % 10);
            magnitude /= 10;
        } while (magnitude > 0);
        if (is_negative)
            text[--first] = '-';
        job->keys[i] = (int64_t)rki_xxh64(text + first, sizeof text - first, job->seed);
    }
}

static rk_status run_integers(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    rk_tensor *values = call->inputs[0];
    hash_job job = {.items = on_host(scope, values, values->dtype == RK_UINT64 ? RK_UINT64 : RK_INT64)};
    return run_job(scope, call, &job, hash_integers, results[0]);
}

rk_status rk_hash_integers(rk_tensor *values, const rk_hash_options *options, rk_tensor **result) {
    static const rki_op op = {.name = NAME,
                              .attrs_bytes = sizeof options->seed,
                              .role = RKI_COMPUTES,
                              .check = check_integers,
                              .run = run_integers};
    RKI_READ_OPTIONS(NAME, options);
    return rki_apply(RKI_CALL(&op, &options->seed, values), result);
}

/* ---- Strings between offsets ---- */

enum { BYTES, OFFSETS };

static rk_status check_strings(const rki_call *call, rki_spec *spec) {
    const rk_tensor *offsets = call->inputs[OFFSETS];
    RKI_TRY(check_bytes("bytes", call->inputs[BYTES]));
    if (!rki_is_integer(offsets->dtype))
        return RKI_FAIL(RK_ERROR_TYPE, NAME ": offsets must be integers, not %s", rk_dtype_name(offsets->dtype));
    if (offsets->ndim != 1 || offsets->size == 0)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": offsets must be 1-D and not empty, but has shape %s",
                        RKI_SHAPE_TEXT(offsets));
    spec->dtype = RK_INT64;
    spec->shape[0] = offsets->size - 1;
    return RK_OK;
}

static int64_t offset_at(const rk_tensor *offsets, int64_t position) {
    if (offsets->dtype == RK_INT32)
        return ((const volatile int32_t *)rki_data(offsets))[position];
    return ((const volatile int64_t *)rki_data(offsets))[position];
}

static void hash_strings(void *context, int64_t begin, int64_t end) {
    hash_job *job = context;
    const uint8_t *bytes = rki_data(job->buffers[0]);
    const int64_t num_bytes = job->buffers[0]->size;
    int64_t start = offset_at(job->items, begin);
    for (int64_t i = begin; i < end; i++) {
        const int64_t stop = offset_at(job->items, i + 1);
        if (start < 0 || stop < start || stop > num_bytes) {
            note_bad(job, i);
            return;
        }
        job->keys[i] = (int64_t)rki_xxh64(bytes + start, (size_t)(stop - start), job->seed);
        start = stop;
    }
}

static rk_status refuse_offset(const hash_job *job, int64_t position) {
    return RKI_FAIL(RK_ERROR_VALUE,
                    NAME ": offsets[%" PRId64 "] is %" PRId64 ", but offsets must rise within [0, %" PRId64 "]",
                    position, offset_at(job->items, position), job->buffers[0]->size);
}

static rk_status run_strings(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    rk_tensor *bytes = on_host(scope, call->inputs[BYTES], RK_UINT8), *offsets = call->inputs[OFFSETS];
    hash_job job = {.items = on_host(scope, offsets, offsets->dtype == RK_INT32 ? RK_INT32 : RK_INT64),
                    .buffers = &bytes,
                    .num_buffers = 1};
    RKI_TRY(scope->status);
    const int64_t count = results[0]->size, first = offset_at(job.items, 0), last = offset_at(job.items, count);
    if (first < 0 || first > bytes->size)
        return refuse_offset(&job, 0);
    if (count > 0 && last > first)
        job.mean_length = (rki_min(last, bytes->size) - first) / count;
    RKI_TRY(run_job(scope, call, &job, hash_strings, results[0]));
    return job.first_bad < 0 ? RK_OK : refuse_offset(&job, job.first_bad + 1);
}

rk_status rk_hash_strings(rk_tensor *bytes, rk_tensor *offsets, const rk_hash_options *options, rk_tensor **result) {
    static const rki_op op = {
        .name = NAME, .attrs_bytes = sizeof options->seed, .check = check_strings, .run = run_strings};
    RKI_READ_OPTIONS(NAME, options);
    return rki_apply(RKI_CALL(&op, &options->seed, bytes, offsets), result);
}

/* ---- String views. Input 0 is the views, and the others are the buffers. ---- */

#define INLINE_BYTES 12

typedef struct string_view {
    int32_t length, prefix, buffer, offset;
} string_view;

static rk_status check_views(const rki_call *call, rki_spec *spec) {
    const rk_tensor *views = call->inputs[0];
    if (views->dtype != RK_INT32)
        return RKI_FAIL(RK_ERROR_TYPE, NAME ": views must be int32, not %s", rk_dtype_name(views->dtype));
    if (views->ndim != 2 || views->shape[1] != 4)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": views must have shape (n, 4), not %s", RKI_SHAPE_TEXT(views));
    for (int i = 1; i < call->num_inputs; i++)
        RKI_TRY(check_bytes("a buffer", call->inputs[i]));
    spec->dtype = RK_INT64;
    spec->ndim = 1;
    return RK_OK;
}

/* Gives NULL if the view leads outside the buffers. */
static const uint8_t *find_viewed(const hash_job *job, const string_view *view, int32_t *length) {
    const volatile string_view *shared = view;
    *length = shared->length;
    if (*length <= INLINE_BYTES)
        return *length < 0 ? NULL : (const uint8_t *)view + sizeof view->length;
    const int64_t buffer = shared->buffer, offset = shared->offset;
    if (buffer < 0 || buffer >= job->num_buffers || offset < 0 || offset + *length > job->buffers[buffer]->size)
        return NULL;
    return (const uint8_t *)job->buffers[buffer]->data + offset;
}

static void hash_views(void *context, int64_t begin, int64_t end) {
    hash_job *job = context;
    const string_view *views = rki_data(job->items);
    for (int64_t i = begin; i < end; i++) {
        int32_t length;
        const uint8_t *bytes = find_viewed(job, &views[i], &length);
        if (!bytes) {
            note_bad(job, i);
            return;
        }
        job->keys[i] = (int64_t)rki_xxh64(bytes, (size_t)length, job->seed);
    }
}

static rk_status run_views(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    rk_tensor **inputs = rki_tensor_list(scope, call->num_inputs);
    RKI_TRY(scope->status);
    for (int i = 0; i < call->num_inputs; i++)
        inputs[i] = on_host(scope, call->inputs[i], call->inputs[i]->dtype);
    hash_job job = {.items = inputs[0], .buffers = inputs + 1, .num_buffers = call->num_inputs - 1};
    RKI_TRY(run_job(scope, call, &job, hash_views, results[0]));
    const int64_t bad = job.first_bad;
    return bad < 0 ? RK_OK : RKI_FAIL(RK_ERROR_VALUE, NAME ": views[%" PRId64 "] leads outside the buffers", bad);
}

rk_status rk_hash_string_views(rk_tensor *views, rk_tensor *const *buffers, int num_buffers,
                               const rk_hash_options *options, rk_tensor **result) {
    static const rki_op op = {
        .name = NAME, .attrs_bytes = sizeof options->seed, .check = check_views, .run = run_views};
    RKI_READ_OPTIONS(NAME, options);
    if (num_buffers < 0 || num_buffers == INT_MAX)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": num_buffers cannot be %d", num_buffers);
    if (num_buffers > 0 && !buffers)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": buffers is NULL");
    rki_scope scope;
    rki_scope_open(&scope);
    rk_tensor **inputs = rki_tensor_list(&scope, num_buffers + 1);
    for (int i = 0; inputs && i <= num_buffers; i++)
        inputs[i] = i == 0 ? views : buffers[i - 1];
    const rki_call call = {.op = &op, .attrs = &options->seed, .inputs = inputs, .num_inputs = num_buffers + 1};
    RKI_STEP(&scope, rki_apply(&call, result));
    return rki_scope_close(&scope, RK_OK);
}

/* ---- Padded strings ---- */

#define MAX_UTF8_BYTES 4

static rk_status check_padded(const rki_call *call, rki_spec *spec) {
    const rk_tensor *values = call->inputs[0];
    if (values->dtype != RK_UINT8 && values->dtype != RK_UINT32)
        return RKI_FAIL(RK_ERROR_TYPE, NAME ": padded strings must be uint8 or uint32, not %s",
                        rk_dtype_name(values->dtype));
    if (values->ndim == 0)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": padded strings need an axis to lie along");
    spec->dtype = RK_INT64;
    spec->ndim--;
    return RK_OK;
}

static void hash_padded_bytes(void *context, int64_t begin, int64_t end) {
    const hash_job *job = context;
    const int64_t width = job->items->shape[job->items->ndim - 1];
    for (int64_t i = begin; i < end; i++) {
        const uint8_t *bytes = (const uint8_t *)rki_data(job->items) + i * width;
        int64_t length = width;
        while (length > 0 && bytes[length - 1] == 0)
            length--;
        job->keys[i] = (int64_t)rki_xxh64(bytes, (size_t)length, job->seed);
    }
}

/* Gives the number of bytes written, or 0 if UTF-8 has no such code point. */
static size_t encode_utf8(uint32_t code, uint8_t *bytes) {
    static const uint8_t leading_bits[MAX_UTF8_BYTES + 1] = {[2] = 0xC0, [3] = 0xE0, [4] = 0xF0};
    if (code < 0x80) {
        bytes[0] = (uint8_t)code;
        return 1;
    }
    if (code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF))
        return 0;
    const size_t count = code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    for (size_t i = count - 1; i > 0; i--, code >>= 6)
        bytes[i] = (uint8_t)(0x80 | (code & 0x3F));
    bytes[0] = (uint8_t)(leading_bits[count] | code);
    return count;
}

/* Encodes a stripe at a time, so that a string of any length needs no scratch. False if it cannot be encoded. */
static bool hash_code_points(const uint32_t *codes, int64_t length, uint64_t seed, int64_t *key) {
    rki_xxh state = rki_xxh_start(seed);
    uint8_t pending[RKI_XXH_STRIPE_BYTES + MAX_UTF8_BYTES] = {0};
    size_t count = 0;
    for (int64_t i = 0; i < length; i++) {
        const size_t written = encode_utf8(codes[i], pending + count);
        if (written == 0)
            return false;
        count += written;
        if (count >= RKI_XXH_STRIPE_BYTES) {
            rki_xxh_add_stripe(&state, pending);
            memcpy(pending, pending + RKI_XXH_STRIPE_BYTES, MAX_UTF8_BYTES);
            count -= RKI_XXH_STRIPE_BYTES;
        }
    }
    *key = (int64_t)rki_xxh_finish(&state, pending, count);
    return true;
}

static void hash_padded_text(void *context, int64_t begin, int64_t end) {
    hash_job *job = context;
    const int64_t width = job->items->shape[job->items->ndim - 1];
    for (int64_t i = begin; i < end; i++) {
        const uint32_t *codes = (const uint32_t *)rki_data(job->items) + i * width;
        int64_t length = width;
        while (length > 0 && codes[length - 1] == 0)
            length--;
        if (!hash_code_points(codes, length, job->seed, &job->keys[i])) {
            note_bad(job, i);
            return;
        }
    }
}

static rk_status run_padded(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    rk_tensor *values = call->inputs[0], *result = results[0];
    hash_job job = {.items = on_host(scope, values, values->dtype),
                    .mean_length = rki_min(values->shape[values->ndim - 1], INT32_MAX)};
    RKI_TRY(run_job(scope, call, &job, values->dtype == RK_UINT8 ? hash_padded_bytes : hash_padded_text, result));
    if (job.first_bad < 0)
        return RK_OK;
    return RKI_FAIL(RK_ERROR_VALUE,
                    NAME ": values%s has a lone surrogate or a number past U+10FFFF, which UTF-8 cannot encode",
                    rki_position_text(result->ndim, result->shape, job.first_bad).text);
}

rk_status rk_hash_padded_strings(rk_tensor *values, const rk_hash_options *options, rk_tensor **result) {
    static const rki_op op = {
        .name = NAME, .attrs_bytes = sizeof options->seed, .check = check_padded, .run = run_padded};
    RKI_READ_OPTIONS(NAME, options);
    return rki_apply(RKI_CALL(&op, &options->seed, values), result);
}

/* ---- Rows ---- */

static rk_status check_rows(const rki_call *call, rki_spec *spec) {
    if (call->inputs[0]->ndim == 0)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": a 0-d tensor has no rows");
    spec->dtype = RK_INT64;
    spec->ndim = 1;
    return RK_OK;
}

static int64_t row_bytes_of(const rk_tensor *values) {
    return rki_product(values->shape, 1, values->ndim) * rki_itemsize(values->dtype);
}

static void hash_rows(void *context, int64_t begin, int64_t end) {
    const hash_job *job = context;
    const rki_row_hasher hasher = rki_new_row_hasher(job->seed);
    const int64_t length = row_bytes_of(job->items);
    const uint8_t *rows = rki_data(job->items);
    for (int64_t i = begin; i < end; i++)
        job->keys[i] = (int64_t)rki_hash_row(&hasher, length > 0 ? rows + i * length : NULL, (size_t)length);
}

static rk_status run_rows(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    rk_tensor *values = call->inputs[0];
    hash_job job = {.items = on_host(scope, values, values->dtype), .mean_length = row_bytes_of(values)};
    return run_job(scope, call, &job, hash_rows, results[0]);
}

rk_status rk_hash_rows(rk_tensor *values, const rk_hash_options *options, rk_tensor **result) {
    static const rki_op op = {.name = NAME, .attrs_bytes = sizeof options->seed, .check = check_rows, .run = run_rows};
    RKI_READ_OPTIONS(NAME, options);
    return rki_apply(RKI_CALL(&op, &options->seed, values), result);
}
