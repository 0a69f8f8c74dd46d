/* Tensors of any strides over a script's own memory, keyed tables, their elements, and digests. */
#include "script.h"

#include "core/layout.h"
#include "core/number.h"
#include "dispatch/observers.h"
#include "dispatch/unfilled.h"

#include <stdio.h>
#include <stdlib.h>

void report(const char *text, const char *file, int line) {
    (void)fprintf(stderr, "%s:%d: failed: %s\nlast error: %s\n", file, line, text, rk_last_error());
    abort();
}

static uint64_t mix(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * 0x9e3779b97f4a7c15u + 1;
    return hash ^ hash >> 29;
}

void fill_bytes(uint64_t seed, uint8_t *bytes, size_t count) {
    for (size_t i = 0; i < count; i++)
        bytes[i] = (uint8_t)((seed = mix(seed, i)) >> 56);
}

/* Walks a tensor's elements in row-major order. */
typedef struct cursor {
    int64_t offset, indices[RK_MAX_NDIM];
} cursor;

static void advance(cursor *at, const rk_tensor *tensor) {
    for (int axis = tensor->ndim - 1; axis >= 0; axis--) {
        at->offset += tensor->strides[axis];
        if (++at->indices[axis] < tensor->shape[axis])
            return;
        at->offset -= tensor->strides[axis] * tensor->shape[axis];
        at->indices[axis] = 0;
    }
}

static void store_special(char *address, rk_dtype dtype, uint64_t random) {
    static const double floats[] = {NAN,  INFINITY, -INFINITY, -0.0,  0,     1e-40,
                                    6e-8, 65504,    3e38,      -3e38, 1e300, 16777217};
    static const int64_t integers[] = {INT64_MIN, INT64_MAX, -1, INT32_MIN, INT32_MAX, UINT32_MAX, 128, 255, 32768, 2};
    if (rki_is_float(dtype))
        rki_store_double(address, dtype, floats[random % RKI_COUNT(floats)]);
    else if (dtype == RK_BOOL)
        *address = (char)random;
    else
        rki_store_wrapped(address, dtype, (uint64_t)integers[random % RKI_COUNT(integers)]);
}

static int64_t choose_id(const leaf *spec, uint64_t random, int64_t index, int64_t count) {
    const uint64_t limit = (uint64_t)rki_max(spec->limit, 1);
    switch (spec->filling) {
    case SKEWED_IDS: return (int64_t)((random >> 8) % limit >> random % 16);
    case EQUAL_IDS: return (int64_t)(spec->seed % limit);
    case SORTED_IDS: return (int64_t)((double)index / (double)count * (double)limit);
    case STRAY_IDS: return (int64_t)((random >> 8) % limit + (random % 8 == 0 ? -limit : random % 8 == 1 ? limit : 0));
    case ASCENDING_KEYS: return spec->limit + 2 * index + (int64_t)(random >> 8) % 2;
    case OFFSETS:
        if (index == count - 1 || index == 0)
            return index ? spec->limit : 0;
        return spec->limit * (index - (int64_t)(random % 2)) / (count - 1) / (1 + spec->seed % 4);
    default: return (int64_t)(random % limit);
    }
}

static rk_tensor *new_vector(filling kind, int64_t count, int64_t limit, uint64_t salt) {
    return new_leaf(&(leaf){RK_INT64, {1, {count}}, .filling = kind, .limit = limit, .constant = 1}, salt, NULL);
}

static void release_contents(const rk_keyed_contents *c) {
    rk_tensor *tensors[] = {c->keys, c->rows, c->ages, c->waiting_keys, c->waiting_counts, c->waiting_ages};
    for (int i = 0; i < RKI_COUNT(tensors); i++)
        rk_tensor_release(tensors[i]);
}

/* The waiting keys come first, from -1 on. This also resets the table's states. */
static void fill_table(const leaf *spec, uint64_t salt, rk_tensor *table) {
    const int64_t count = spec->limit, num_waiting = spec->min_count > 1 ? 2 : 0;
    salt = mix(salt, spec->seed);
    const rk_keyed_contents contents = {.keys = new_vector(ASCENDING_KEYS, count, 2 * num_waiting - 1, salt),
                                        .rows =
                                            new_leaf(&(leaf){spec->dtype, {2, {count, table->shape[1]}}}, salt, NULL),
                                        .ages = new_vector(UNIFORM_IDS, count, 3, salt),
                                        .waiting_keys = new_vector(ASCENDING_KEYS, num_waiting, -1, salt),
                                        .waiting_counts = new_vector(CONSTANT, num_waiting, 0, salt),
                                        .waiting_ages = new_vector(UNIFORM_IDS, num_waiting, 3, salt)};
    REQUIRE(rk_keyed_import(table, &contents) == RK_OK);
    release_contents(&contents);
}

void fill_leaf(const leaf *spec, uint64_t salt, rk_tensor *tensor) {
    if (spec->filling == KEYED_TABLE)
        fill_table(spec, salt, tensor);
    if (rki_is_keyed(tensor))
        return;
    cursor at = {0};
    uint64_t random = mix(salt, spec->seed);
    for (int64_t i = 0; i < tensor->size; i++, advance(&at, tensor)) {
        char *address = tensor->data + at.offset;
        random = mix(random, (uint64_t)i);
        if (spec->filling == CONSTANT)
            rki_store_double(address, spec->dtype, spec->constant);
        else if ((spec->filling == SPECIAL_NUMBERS && random >> 62 == 0) ||
                 (spec->filling == STRAY_IDS && random >> 59 == 0))
            store_special(address, spec->dtype, random);
        else if (spec->filling <= SPECIAL_NUMBERS)
            rki_store_double(address, spec->dtype, (double)(random % 8191) / 977 - (spec->seed % 2 ? 0 : 4));
        else
            rki_store(address, spec->dtype,
                      rki_from_integer(spec->dtype, choose_id(spec, random, i, tensor->size), false));
    }
}

static void choose_strides(const leaf *spec, int64_t *strides) {
    const int ndim = spec->extent.ndim;
    int64_t step = rki_itemsize(spec->dtype);
    for (int i = ndim - 1; i >= 0; i--) {
        const int axis = (i + spec->innermost) % ndim;
        step *= spec->spaced >> axis & 1 && step < MAX_LEAF_ELEMENTS ? 2 : 1;
        strides[axis] = spec->repeated >> axis & 1 ? 0 : spec->reversed >> axis & 1 ? -step : step;
        step *= rki_max(1, rki_min(spec->extent.shape[axis], MAX_LEAF_ELEMENTS / (1 + step / MAX_LEAF_ELEMENTS / 64)));
        if (spec->is_interleaved)
            step = llabs(strides[axis]) + rki_itemsize(spec->dtype);
    }
}

static rk_tensor *new_keyed_leaf(const leaf *spec, uint64_t salt, rk_tensor *const *registers) {
    const rk_keyed_options options = {.std = 1,
                                      .seed = spec->seed,
                                      .dtype = spec->dtype,
                                      .min_count = spec->min_count,
                                      .has_max_rows = spec->max_rows > 0,
                                      .has_max_age = spec->max_age > 0,
                                      .max_rows = spec->max_rows,
                                      .max_age = spec->max_age - 1};
    rk_tensor *tensor;
    if (spec->filling == KEYED_STATE)
        REQUIRE(rk_keyed_new_state(registers[spec->table], spec->constant, spec->extent.ndim == 1, &tensor) == RK_OK);
    else
        REQUIRE(rk_keyed_new(rki_max(spec->extent.shape[1], 1), &options, &tensor) == RK_OK);
    fill_leaf(spec, salt, tensor);
    return tensor;
}

rk_tensor *new_leaf(const leaf *spec, uint64_t salt, rk_tensor *const *registers) {
    if (spec->filling == KEYED_TABLE || spec->filling == KEYED_STATE)
        return new_keyed_leaf(spec, salt, registers);
    int64_t strides[RK_MAX_NDIM], before = spec->is_misaligned, after = rki_itemsize(spec->dtype);
    bool is_empty = false;
    choose_strides(spec, strides);
    for (int axis = 0; axis < spec->extent.ndim; axis++)
        is_empty |= spec->extent.shape[axis] == 0;
    for (int axis = 0; axis < spec->extent.ndim && !is_empty; axis++)
        *(strides[axis] < 0 ? &before : &after) += llabs(strides[axis]) * (spec->extent.shape[axis] - 1);
    char *memory = calloc(1, is_empty ? 1 : (size_t)(before + after));
    const rk_wrap_options options = {is_empty ? NULL : strides, free, memory, RK_CPU, spec->is_read_only};
    rk_tensor *tensor;
    REQUIRE(rk_tensor_wrap(memory + before, spec->dtype, spec->extent.ndim, spec->extent.shape, &options, &tensor) ==
            RK_OK);
    fill_leaf(spec, salt, tensor);
    return tensor;
}

/* No tape or graph may see these calls. */
static uint64_t digest_keyed(uint64_t hash, rk_tensor *table) {
    rki_observer *observers = rki_observers;
    rki_observers = NULL;
    rk_keyed_contents c = {0};
    rk_tensor *rows = NULL;
    REQUIRE((rk_keyed_export(table, &c) == RK_OK && rk_embedding_lookup(table, c.keys, NULL, &rows) == RK_OK) ||
            is_over_budget);
    rki_observers = observers;
    const rk_tensor *parts[] = {c.keys, rows, c.ages, c.waiting_keys, c.waiting_counts, c.waiting_ages};
    for (int i = 0; i < RKI_COUNT(parts); i++)
        hash = digest(hash, parts[i]);
    rk_tensor_release(rows);
    release_contents(&c);
    return hash;
}

static uint64_t digest_elements(uint64_t hash, const rk_tensor *tensor, const char *data) {
    cursor at = {0};
    for (int64_t i = 0; i < tensor->size; i++, advance(&at, tensor)) {
        const rki_element element = rki_load(data + at.offset, tensor->dtype);
        const bool is_nan = rki_is_float(tensor->dtype) && isnan(rki_double_in(element, tensor->dtype));
        hash = mix(hash, is_nan ? UINT64_MAX : element.u64);
    }
    return hash;
}

/* An unfilled tensor must stay so, to catch an op that forgets to fill it. So its elements are computed elsewhere. */
static uint64_t digest_unfilled(uint64_t hash, const rk_tensor *tensor) {
    const rki_storage *storage = tensor->storage;
    char *memory = calloc((size_t)storage->lazy->size, (size_t)rki_itemsize(storage->lazy->dtype));
    rki_observer *observers = rki_observers;
    rki_observers = NULL;
    REQUIRE(memory && (storage->fill(storage->lazy, memory) == RK_OK || is_over_budget));
    rki_observers = observers;
    hash = digest_elements(hash, tensor, memory + (tensor->data - (const char *)storage->block.data));
    free(memory);
    return hash;
}

uint64_t digest(uint64_t hash, const rk_tensor *tensor) {
    if (!tensor)
        return mix(hash, 0);
    hash = mix(hash, tensor->dtype);
    for (int axis = 0; axis < tensor->ndim; axis++)
        hash = mix(hash, (uint64_t)tensor->shape[axis]);
    if (rki_is_rows(tensor))
        return digest(digest(hash, tensor->parts[RKI_INDICES]), tensor->parts[RKI_VALUES]);
    if (rki_is_keyed(tensor))
        return digest_keyed(hash, (rk_tensor *)tensor);
    return rki_is_unfilled(tensor) ? digest_unfilled(hash, tensor) : digest_elements(hash, tensor, tensor->data);
}
