#include "core/tensor.h"

#include "core/loans.h"
#include "core/pieces.h"
#include "core/shape.h"

#include <string.h>

/* Threads take ids in batches, to keep an atomic operation off the path of every op. */
#define IDS_PER_BATCH 4096

static uint64_t next_id(void) {
    static _Atomic uint64_t taken;
    static _Thread_local uint64_t last;
    if (last % IDS_PER_BATCH == 0)
        last = atomic_fetch_add(&taken, IDS_PER_BATCH);
    return ++last;
}

/* The sole holder of a reference need not pay for an atomic operation, since nobody can add another. */
static bool drop_last_reference(_Atomic int64_t *references) {
    return atomic_load_explicit(references, memory_order_acquire) == 1 ||
           atomic_fetch_sub_explicit(references, 1, memory_order_acq_rel) == 1;
}

/* A storage is one allocation with its first handle, and frees both. */
typedef struct owner {
    rki_storage storage;
    rk_tensor handle;
} owner;

_Atomic int64_t rki_num_unfilled;

void rki_end_unfilled(rki_storage *storage) {
    storage->fill = NULL;
    rki_num_unfilled--;
    rk_tensor_release(storage->lazy);
}

static void release_storage(rki_storage *storage) {
    if (!drop_last_reference(&storage->references))
        return;
    if (storage->fill)
        rki_end_unfilled(storage);
    rk_tensor_release(storage->original);
    if (storage->members) {
        for (rk_tensor **member = storage->members; *member; member++)
            rk_tensor_release(*member);
        rki_return_piece(storage->members);
    }
    if (storage->release && storage->backend->queue)
        storage->backend->queue->when_done(storage->release, storage->context);
    else if (storage->release)
        storage->release(storage->context);
    if (storage->memo) {
        for (int i = 0; i < RKI_MEMO_ENTRIES; i++)
            rk_tensor_release(storage->memo->results[i]);
        rki_return_piece(storage->memo);
    }
    rki_release(storage->backend, &storage->block);
    rki_return_piece(storage);
}

rk_tensor *rk_tensor_retain(rk_tensor *tensor) {
    if (tensor)
        atomic_fetch_add_explicit(&tensor->references, 1, memory_order_relaxed);
    return tensor;
}

void rk_tensor_release(rk_tensor *tensor) {
    if (!tensor || !drop_last_reference(&tensor->references))
        return;
    rki_storage *storage = tensor->storage;
    for (int i = 0; tensor->parts[0] && i < RKI_NUM_PARTS; i++)
        rk_tensor_release(tensor->parts[i]);
    if (!storage)
        rk_tensor_release(tensor->untrimmed);
    if (!storage || storage->id != tensor->id)
        rki_return_piece(tensor);
    if (storage)
        release_storage(storage);
}

rki_spec rki_spec_of(const rk_tensor *tensor) {
    rki_spec spec = {.backend = tensor->backend, .dtype = tensor->dtype, .ndim = tensor->ndim};
    memcpy(spec.shape, tensor->shape, sizeof spec.shape);
    return spec;
}

rk_status rki_check_spec(const char *name, const rki_spec *spec) {
    RKI_TRY(rki_check_dtype(name, spec->dtype));
    RKI_TRY(rki_check_ndim(name, spec->ndim));
    int64_t bytes = rki_itemsize(spec->dtype);
    for (int axis = 0; axis < spec->ndim; axis++) {
        if (spec->shape[axis] < 0)
            return RKI_FAIL(RK_ERROR_VALUE, "%s: shape %s has a negative length", name, RKI_SHAPE_TEXT(spec));
        if (spec->shape[axis] && __builtin_mul_overflow(bytes, spec->shape[axis], &bytes))
            return RKI_FAIL(RK_ERROR_VALUE, "%s: shape %s is too large", name, RKI_SHAPE_TEXT(spec));
    }
    return RK_OK;
}

/* Makes `tensor` a handle with no storage yet. NULL gives NULL. */
static rk_tensor *set_up_handle(rk_tensor *tensor, const rki_spec *spec, const int64_t *strides) {
    if (!tensor)
        return NULL;
    atomic_init(&tensor->references, 1);
    tensor->id = tensor->identity = next_id();
    tensor->lineage = 0;
    atomic_init(&tensor->tape_id, 0);
    tensor->backend = spec->backend;
    tensor->storage = NULL;
    tensor->data = NULL;
    tensor->dtype = spec->dtype;
    tensor->ndim = spec->ndim;
    tensor->read_only = false;
    tensor->untrimmed = NULL;
    tensor->size = 1;
    memset(tensor->shape, 0, sizeof tensor->shape);
    memset(tensor->strides, 0, sizeof tensor->strides);
    memset(tensor->parts, 0, sizeof tensor->parts);
    for (int axis = spec->ndim - 1; axis >= 0; axis--) {
        tensor->shape[axis] = spec->shape[axis];
        tensor->strides[axis] = strides ? strides[axis] : tensor->size * rki_itemsize(spec->dtype);
        tensor->size *= spec->shape[axis];
    }
    return tensor;
}

/* A handle with a storage of its own that holds no memory yet. */
static rk_tensor *new_owner(const rki_spec *spec, const int64_t *strides) {
    owner *both = rki_take_piece(sizeof *both);
    if (!both)
        return NULL;
    rk_tensor *tensor = set_up_handle(&both->handle, spec, strides);
    both->storage = (rki_storage){.references = 1, .id = tensor->id, .backend = spec->backend};
    tensor->storage = &both->storage;
    return tensor;
}

rk_status rki_tensor_new(const char *name, const rki_spec *spec, rk_tensor **result) {
    RKI_TRY(rki_check_spec(name, spec));
    rk_tensor *tensor = new_owner(spec, NULL);
    if (!tensor)
        return RKI_OUT_OF_MEMORY();
    const size_t bytes = (size_t)(tensor->size * rki_itemsize(spec->dtype));
    const rk_status status = rki_allocate(spec->backend, bytes, &tensor->storage->block);
    if (status != RK_OK) {
        rk_tensor_release(tensor);
        return status;
    }
    tensor->data = tensor->storage->block.data;
    *result = tensor;
    return RK_OK;
}

rk_status rki_tensor_borrow(const rki_spec *spec, void *data, const rk_wrap_options *options, rk_tensor **result) {
    rk_tensor *tensor = new_owner(spec, options->strides);
    if (!tensor)
        return RKI_OUT_OF_MEMORY();
    tensor->data = data;
    tensor->read_only = options->read_only;
    tensor->storage->release = options->release;
    tensor->storage->context = options->context;
    if (rki_has_mappings() && tensor->size > 0)
        tensor->storage->mapping = rki_mapping_at(data);
    *result = tensor;
    return RK_OK;
}

/* No device reads its memory, so any address serves. */
rk_status rki_tensor_meta(const char *name, const rki_spec *spec, rk_tensor **result) {
    static const int64_t no_strides[RK_MAX_NDIM];
    static int64_t element;
    rki_spec checked = *spec;
    if (spec->shape[0] == RK_KEYED && (spec->ndim == 1 || (spec->ndim == 2 && spec->shape[1] > 0)))
        checked.shape[0] = -(int64_t)RK_KEYED;
    RKI_TRY(rki_check_spec(name, &checked));
    return rki_tensor_borrow(spec, &element, &(rk_wrap_options){.strides = no_strides, .read_only = true}, result);
}

rk_status rki_tensor_view(const rk_tensor *base, const rki_spec *spec, const int64_t *strides, int64_t offset,
                          rk_tensor **result) {
    rk_tensor *view = set_up_handle(rki_take_piece(sizeof *view), spec, strides);
    if (!view)
        return RKI_OUT_OF_MEMORY();
    atomic_fetch_add_explicit(&base->storage->references, 1, memory_order_relaxed);
    view->storage = base->storage;
    view->data = view->size > 0 ? base->data + offset : base->data;
    view->read_only = base->read_only;
    view->lineage = base->lineage;
    *result = view;
    return RK_OK;
}

rk_status rki_tensor_alias(const rk_tensor *base, rk_tensor **result) {
    const rki_spec spec = rki_spec_of(base);
    return rki_tensor_view(base, &spec, base->strides, 0, result);
}

rk_status rki_tensor_from_parts(rk_tensor *const parts[RKI_NUM_PARTS], rk_tensor **result) {
    rki_spec spec = rki_spec_of(parts[RKI_META]);
    spec.backend = parts[RKI_VALUES]->backend;
    spec.dtype = parts[RKI_VALUES]->dtype;
    rk_tensor *rows = set_up_handle(rki_take_piece(sizeof *rows), &spec, parts[RKI_META]->strides);
    if (!rows)
        return RKI_OUT_OF_MEMORY();
    rows->read_only = true;
    for (int i = 0; i < RKI_NUM_PARTS; i++)
        rows->parts[i] = rk_tensor_retain(parts[i]);
    *result = rows;
    return RK_OK;
}
