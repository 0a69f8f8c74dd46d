#include "graph/steady.h"

#include "core/mapping.h"
#include "core/pool.h"
#include "core/tuning.h"
#include "dispatch/frozen.h"
#include "dispatch/operands.h"
#include "os/os.h"

#include <string.h>

/* A fingerprint takes in this many elements, spread evenly. */
#define SAMPLES 16

/* Which memory a tensor is, and how often ops have written to it. */
typedef struct origin {
    uint64_t storage, version;
    const void *data;
} origin;

/* A tensor is copied only when a second replay meets its fingerprint, so ids that change cost next to nothing. */
typedef struct rki_steady_entry {
    uint64_t fingerprint;
    uint64_t met;      /* when the latest replay that met it began */
    rk_tensor *copy;   /* retained, or NULL */
    origin equal;      /* of the tensor that was last found equal to the copy */
    uint64_t compared; /* the `last_write` of the replay that found so */
} entry;

/* Guards the lists, and the times of a visit that several threads share. */
static rki_lock lock = RKI_LOCK_INIT;

__attribute__((constructor)) static void prepare_for_forks(void) {
    rki_os_hold_across_fork(&lock);
}

static origin origin_of(const rk_tensor *tensor) {
    return (origin){.storage = tensor->storage->id, .version = tensor->storage->version, .data = tensor->data};
}

static uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15u;
    return hash ^ hash >> 32;
}

/* The host cannot read a GPU's memory without a wait, so a tensor there is known by its origin alone. */
static uint64_t fingerprint_of(const rk_tensor *tensor) {
    const int64_t size = rki_itemsize(tensor->dtype);
    uint64_t hash = mix(mix((uint64_t)tensor->size, tensor->dtype), (uint64_t)tensor->backend->device);
    if (rki_is_gpu(tensor->backend))
        return mix(mix(mix(hash, tensor->storage->id), tensor->storage->version), (uintptr_t)tensor->data);
    for (int64_t sample = 0; sample < SAMPLES; sample++) {
        uint64_t bits = 0;
        memcpy(&bits, tensor->data + (tensor->size - 1) / (SAMPLES - 1) * sample * size, (size_t)size);
        hash = mix(hash, bits);
    }
    return hash;
}

typedef struct comparison {
    const char *a, *b;
    _Atomic bool differs;
} comparison;

static void compare_bytes(void *context, int64_t begin, int64_t end) {
    comparison *work = context;
    if (!work->differs && memcmp(work->a + begin, work->b + begin, (size_t)(end - begin)) != 0)
        work->differs = true;
}

static bool equals_copy(const rk_tensor *tensor, const entry *known, uint64_t last_write) {
    const rk_tensor *copy = known->copy;
    const origin now = origin_of(tensor);
    if (copy->size != tensor->size || copy->dtype != tensor->dtype || copy->backend != tensor->backend)
        return false;
    if (memcmp(&now, &known->equal, sizeof now) == 0 && (!rki_is_exposed(tensor) || known->compared == last_write))
        return true;
    comparison work = {.a = tensor->data, .b = copy->data, .differs = rki_is_gpu(tensor->backend)};
    rki_parallel(tensor->size * rki_itemsize(tensor->dtype), 2 * rki_tuning.task_bytes, compare_bytes, &work);
    return !work.differs;
}

static entry *find(const rki_steady_list *list, uint64_t fingerprint) {
    for (int i = 0; i < list->entries.count; i++)
        if (list->entries.items[i].fingerprint == fingerprint)
            return &list->entries.items[i];
    return NULL;
}

/* Gives the entry for a fingerprint, or a new one that this replay was the first to meet. The copy is retained. */
static entry take_entry(rki_steady_visit *visit, uint64_t fingerprint) {
    rki_os_lock(&lock);
    if (!visit->began)
        visit->began = ++visit->list->clock;
    if (!visit->last_write)
        visit->last_write = ++visit->list->clock;
    const entry *found = find(visit->list, fingerprint);
    const entry known = found ? *found : (entry){.fingerprint = fingerprint, .met = visit->began};
    rk_tensor_retain(known.copy);
    rki_os_unlock(&lock);
    return known;
}

/* If memory runs out, the tensor is simply not remembered. */
static void put_entry(rki_steady_list *list, entry changed) {
    rki_os_lock(&lock);
    entry *found = find(list, changed.fingerprint);
    rk_tensor *old = found ? found->copy : NULL;
    if (found)
        *found = changed;
    if (found || RKI_PUSH(list->entries, changed))
        rk_tensor_retain(changed.copy);
    list->has_entries = true;
    rki_os_unlock(&lock);
    rk_tensor_release(old);
}

rk_tensor *rki_steady(rki_scope *scope, rki_steady_visit *visit, rk_tensor *tensor) {
    if (scope->status || !visit || !tensor || tensor->size < rki_tuning.fewest_steady_ids || rki_is_frozen(tensor) ||
        rki_is_mapped(tensor) || (rki_is_gpu(tensor->backend) && rki_is_exposed(tensor)))
        return tensor;
    if (!(tensor = rki_contiguous(scope, tensor, tensor->dtype)))
        return NULL;
    const entry known = take_entry(visit, fingerprint_of(tensor));
    const uint64_t last_write = visit->last_write;
    entry changed = {
        .fingerprint = known.fingerprint, .met = visit->began, .equal = origin_of(tensor), .compared = last_write};
    if (known.copy && equals_copy(tensor, &known, last_write))
        changed.copy = known.copy;
    else if (!known.copy && known.met != visit->began)
        changed.copy = rki_freeze(scope, rki_copy_of(scope, tensor, tensor->dtype), true);
    put_entry(visit->list, changed);
    const rki_spec spec = rki_spec_of(tensor);
    rk_tensor *result = changed.copy ? RKI_DO(scope, rki_tensor_view, changed.copy, &spec, NULL, 0) : tensor;
    rk_tensor_release(known.copy);
    return result;
}

void rki_end_visit(rki_steady_visit *visit) {
    rki_steady_list *list = visit->list;
    for (bool is_done = !list->has_entries; !is_done;) {
        rk_tensor *forgotten = NULL;
        rki_os_lock(&lock);
        for (int i = list->entries.count - 1; i >= 0 && !forgotten; i--) {
            if (visit->began && list->entries.items[i].met >= visit->began)
                continue;
            forgotten = list->entries.items[i].copy;
            list->entries.items[i] = list->entries.items[--list->entries.count];
        }
        list->has_entries = list->entries.count > 0;
        rki_os_unlock(&lock);
        /* Releasing memory takes other locks, so it is done outside this one. */
        is_done = !forgotten;
        rk_tensor_release(forgotten);
    }
}

void rki_clear_steady(rki_steady_list *list) {
    for (int i = 0; i < list->entries.count; i++)
        rk_tensor_release(list->entries.items[i].copy);
    RKI_FREE_ARRAY(list->entries);
}
