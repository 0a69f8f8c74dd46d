#include "ops/keyed/keyed.h"

#include "core/number.h"
#include "dispatch/observers.h"
#include "dispatch/operands.h"
#include "os/os.h"

#include <float.h>
#include <inttypes.h>
#include <stdlib.h>

#define NAME "KeyedTable"

/* ---- Lifetime ---- */

static void free_aging_keys(rki_aging_keys *keys) {
    rki_free_key_set(&keys->set);
    rki_free_growing(&keys->queue.entries);
}

static void free_dropped_states(rki_keyed *table) {
    for (rki_keyed_part **link = &table->rows.next; *link;) {
        rki_keyed_part *state = *link;
        if (!state->is_dropped) {
            link = &state->next;
            continue;
        }
        *link = state->next;
        rki_free_column(&state->column);
        free(state);
    }
}

static void free_dropped_marks(rki_keyed *table) {
    rki_journal **stored = &table->stored.set.journals, **waiting = &table->waiting.set.journals;
    for (rk_keyed_mark **link = &table->marks; *link;) {
        rk_keyed_mark *mark = *link;
        if (!mark->is_dropped) {
            link = &mark->next;
            stored = &mark->stored.next;
            waiting = &mark->waiting.next;
            continue;
        }
        *link = mark->next;
        *stored = mark->stored.next;
        *waiting = mark->waiting.next;
        rki_free_journal(&mark->stored);
        rki_free_journal(&mark->waiting);
        free(mark);
    }
}

void rki_free_dropped(rki_keyed *table) {
    free_dropped_states(table);
    free_dropped_marks(table);
}

/* This may run inside a call that holds the lock. What cannot be freed now goes at the next write. */
static void try_to_free_dropped(rki_keyed *table) {
    if (rki_try_lock_for_writing(&table->locks.access)) {
        rki_free_dropped(table);
        rki_unlock_shared(&table->locks.access);
    }
}

static void release_table(rki_keyed *table) {
    if (--table->references > 0)
        return;
    rki_free_dropped(table);
    rki_free_column(&table->rows.column);
    free_aging_keys(&table->stored);
    free_aging_keys(&table->waiting);
    rki_free_growing(&table->counts);
    rk_tensor_release(table->fixed_rows);
    free((char *)table->options.folder);
    free(table);
}

static void release_part(void *context) {
    rki_keyed_part *part = context;
    rki_keyed *table = part->table;
    if (rki_is_state(part)) {
        part->is_dropped = true;
        try_to_free_dropped(table);
    }
    release_table(table);
}

static rk_status new_handle(rki_keyed_part *part, int ndim, rk_tensor **result) {
    static const int64_t no_strides[RK_MAX_NDIM];
    const rki_column *column = &part->column;
    const rki_spec spec = {.backend = column->backend,
                           .dtype = column->dtype,
                           .ndim = ndim,
                           .shape = {RK_KEYED, ndim > 1 ? column->width : 0}};
    RKI_TRY(rki_tensor_borrow(
        &spec, NULL, &(rk_wrap_options){.strides = no_strides, .release = release_part, .context = part}, result));
    part->table->references++;
    return RK_OK;
}

static rk_status check_at_least(const char *option, bool is_given, int64_t value, int64_t least, int64_t most) {
    if (is_given && (value < least || value > most))
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": %s is %" PRId64 ", but must be from %" PRId64 " to %" PRId64, option,
                        value, least, most);
    return RK_OK;
}

static rk_status check_options(int64_t width, const rk_keyed_options *options) {
    RKI_TRY(check_at_least("width", true, width, 1, RK_MAX_KEYED_WIDTH));
    RKI_TRY(check_at_least("min_count", true, options->min_count, 1, INT32_MAX));
    RKI_TRY(check_at_least("max_rows", options->has_max_rows, options->max_rows, 1, INT64_MAX / 16));
    RKI_TRY(check_at_least("max_age", options->has_max_age, options->max_age, 0, INT64_MAX / 16));
    RKI_TRY(rki_check_dtype(NAME, options->dtype));
    if (!rki_is_float(options->dtype))
        return RKI_FAIL(RK_ERROR_TYPE, NAME ": dtype must be a float type, not %s", rk_dtype_name(options->dtype));
    if (!isfinite(options->std) || options->std < 0)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": std is %g, but must be finite and not negative", options->std);
    if (options->folder && options->device != RK_CPU)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": a table with a folder must be on the CPU");
    return RK_OK;
}

static rk_status open_files(rki_keyed *table, const char *folder) {
    if (!folder)
        return RK_OK;
    table->options.folder = strdup(folder);
    return table->options.folder ? rki_open_scratch_file(folder, &table->rows.column.memory.file) : RKI_OUT_OF_MEMORY();
}

rk_status rk_keyed_new(int64_t width, const rk_keyed_options *options, rk_tensor **result) {
    RKI_READ_OPTIONS(NAME, options);
    RKI_TRY(rki_require_result(NAME, result));
    rk_keyed_options own = *options;
    own.dtype = own.dtype == RK_DTYPE_DEFAULT ? RK_FLOAT32 : own.dtype;
    own.min_count = own.min_count == 0 ? 1 : own.min_count;
    const rki_backend *backend;
    RKI_TRY(check_options(width, &own));
    RKI_TRY(rki_find_backend(NAME, own.device, &backend));
    rki_notify(RKI_KEYED_SET_UP, NULL);
    rki_keyed *table = malloc(sizeof *table);
    if (!table)
        return RKI_OUT_OF_MEMORY();
    own.folder = NULL;
    /* A child cannot use a GPU, and a front's allocator for one may need a lock that the forking thread holds. */
    *table = (rki_keyed){
        .references = 1,
        .locks = {.access.lets_forks_pass = rki_is_gpu(backend), .turn.lets_forks_pass = true, .device = own.device},
        .options = own,
        .process = rki_os_process_id(),
        .rows = {.table = table, .column = {.backend = backend, .dtype = own.dtype, .width = width}}};
    rk_status status = open_files(table, options->folder);
    if (status == RK_OK)
        status = new_handle(&table->rows, 2, result);
    release_table(table);
    return status;
}

/* Gives a new state its first value in every slot that is in use. */
static rk_status fill_state(rki_scope *scope, rki_keyed_part *state) {
    const rki_key_set *set = &state->table->stored.set;
    if (state->table->options.folder)
        RKI_TRY(rki_open_scratch_file(state->table->options.folder, &state->column.memory.file));
    RKI_TRY(rki_reserve_rows(&state->column, set->end));
    const bool is_zero = state->start == 0 && !signbit(state->start) && !rki_is_gpu(state->column.backend);
    rk_tensor *slots = rki_host_vector(scope, is_zero ? 0 : set->count);
    RKI_TRY(scope->status);
    rki_list_used_slots(set, &(int64_t){0}, slots->size, rki_data(slots));
    rk_tensor *start = RKI_DO(scope, rk_scalar, state->start, state->column.dtype);
    const rki_reduce_rows_job job = rki_plan_writing(scope, &state->column, slots, start, NULL);
    RKI_TRY(scope->status);
    return rki_write_rows(&state->column, &job);
}

static rk_tensor *add_state(rki_scope *scope, rki_keyed *table, double start, bool is_rowwise) {
    rki_keyed_part *state = scope->status ? NULL : malloc(sizeof *state);
    if (!state) {
        RKI_STEP(scope, RKI_OUT_OF_MEMORY());
        return NULL;
    }
    const rki_column *rows = &table->rows.column;
    *state = (rki_keyed_part){.table = table,
                              .column = {.backend = rows->backend,
                                         .dtype = rki_accumulator(rows->dtype),
                                         .width = is_rowwise ? 1 : rows->width},
                              .start = start,
                              .next = table->rows.next};
    table->rows.next = state;
    RKI_STEP(scope, fill_state(scope, state));
    rk_tensor *handle = RKI_DO(scope, new_handle, state, is_rowwise ? 1 : 2);
    if (!handle) {
        state->is_dropped = true;
        rki_free_dropped(table);
    }
    return handle;
}

static rk_status check_start(double start) {
    if (!(fabs(start) <= FLT_MAX))
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": a state's start is %g, but must be finite in float32", start);
    return RK_OK;
}

rk_status rk_keyed_new_state(rk_tensor *table, double start, bool is_rowwise, rk_tensor **result) {
    RKI_TRY(rki_require_writable_keyed(NAME, table));
    if (rki_is_state(rki_part_of(table)))
        return RKI_FAIL(RK_ERROR_TYPE, NAME ": an optimizer's state cannot have a state of its own");
    RKI_TRY(check_start(start));
    rki_notify(RKI_KEYED_SET_UP, NULL);
    rki_scope scope;
    rki_scope_open(&scope);
    rki_hold_table(&scope, rki_part_of(table)->table, true);
    return rki_scope_return(&scope, add_state(&scope, rki_part_of(table)->table, start, is_rowwise), result);
}

rk_status rk_keyed_set_start(rk_tensor *state, double start) {
    RKI_TRY(rki_require_keyed(NAME, state));
    rki_keyed_part *part = rki_part_of(state);
    if (!rki_is_state(part))
        return RKI_FAIL(RK_ERROR_TYPE, NAME ": only an optimizer's state has a start");
    RKI_TRY(check_start(start));
    rki_notify(RKI_KEYED_SET_UP, NULL);
    rki_lock_for_writing(&part->table->locks.access);
    part->start = start;
    rki_unlock_shared(&part->table->locks.access);
    return RK_OK;
}

/* ---- Marks ---- */

static rk_status add_journal(rki_key_set *set, rki_journal *journal) {
    journal->next = set->journals;
    set->journals = journal;
    return rki_start_journal(journal, (const uint64_t *)set->used.data, set->end);
}

rk_status rk_keyed_new_mark(rk_tensor *table, rk_keyed_mark **result) {
    RKI_TRY(rki_require_writable_keyed(NAME, table));
    RKI_TRY(rki_require_result(NAME, result));
    rki_notify(RKI_VALUE_READ, table);
    rki_keyed *own = rki_part_of(table)->table;
    rk_keyed_mark *mark = malloc(sizeof *mark);
    if (!mark)
        return RKI_OUT_OF_MEMORY();
    rki_lock_for_writing(&own->locks.access);
    *mark = (rk_keyed_mark){.handle = rk_tensor_retain(table), .steps = own->steps, .next = own->marks};
    own->marks = mark;
    const rk_status stored = add_journal(&own->stored.set, &mark->stored);
    const rk_status waiting = add_journal(&own->waiting.set, &mark->waiting);
    rki_unlock_shared(&own->locks.access);
    if (stored || waiting)
        rk_keyed_mark_release(mark);
    else
        *result = mark;
    return stored ? stored : waiting;
}

void rk_keyed_mark_release(rk_keyed_mark *mark) {
    if (!mark)
        return;
    rk_tensor *handle = mark->handle;
    mark->is_dropped = true;
    try_to_free_dropped(rki_part_of(handle)->table);
    rk_tensor_release(handle);
}

/* ---- Access ---- */

bool rk_tensor_is_keyed(const rk_tensor *tensor) {
    return !rki_is_rows(tensor) && rki_is_keyed(tensor);
}

rk_status rki_require_keyed(const char *name, const rk_tensor *tensor) {
    RKI_TRY(rki_require(name, tensor));
    if (!rk_tensor_is_keyed(tensor) || !rki_part_of(tensor))
        return RKI_FAIL(RK_ERROR_TYPE, "%s: needs a keyed table", name);
    return RK_OK;
}

/* The parent goes on writing to the files, and gives the rows of keys that it evicts to others. */
rk_status rki_require_readable_keyed(const char *name, const rk_tensor *tensor) {
    RKI_TRY(rki_require_keyed(name, tensor));
    const rki_keyed *table = rki_part_of(tensor)->table;
    if (table->options.folder && table->process != rki_os_process_id())
        return RKI_FAIL(RK_ERROR_STATE, "%s: a forked process cannot use a table in its parent's scratch files", name);
    return RK_OK;
}

rk_status rki_require_writable_keyed(const char *name, const rk_tensor *tensor) {
    RKI_TRY(rki_require_readable_keyed(name, tensor));
    if (rki_part_of(tensor)->table->fixed_rows)
        return RKI_FAIL(RK_ERROR_VALUE, "%s: the keyed table is read-only, because it is mapped or quantised", name);
    return RK_OK;
}

static void end_reading(void *table) {
    rki_unlock_shared(&((rki_keyed *)table)->locks.access);
}

static void end_writing(void *table) {
    rki_unlock_table(&((rki_keyed *)table)->locks);
}

/* An empty tensor stands for the hold, so that the scope ends it along with its temporaries. */
void rki_hold_table(rki_scope *scope, rki_keyed *table, bool writes) {
    rki_spec nothing = {.dtype = RK_UINT8, .ndim = 1};
    RKI_STEP(scope, rki_find_backend(NAME, RK_CPU, &nothing.backend));
    rk_tensor *hold = RKI_DO(scope, rki_tensor_borrow, &nothing, NULL, &(rk_wrap_options){.context = table});
    if (!hold)
        return;
    if (!writes) {
        rki_lock_for_reading(&table->locks.access);
        hold->storage->release = end_reading;
    } else if (rki_scope_check(scope, rki_lock_table(&table->locks))) {
        hold->storage->release = end_writing;
        rki_free_dropped(table);
    }
}

/* ---- Room ---- */

rk_status rki_reserve_stored(rki_keyed *table, int64_t num_keys, int64_t num_slots) {
    RKI_TRY(rki_reserve_keys(&table->stored.set, num_keys, num_slots));
    for (rki_keyed_part *part = &table->rows; part && !table->fixed_rows; part = part->next)
        RKI_TRY(rki_reserve_rows(&part->column, num_slots));
    return RK_OK;
}

rk_status rki_reserve_waiting(rki_keyed *table, int64_t num_keys) {
    RKI_TRY(rki_reserve_keys(&table->waiting.set, num_keys, num_keys));
    return rki_make_room(&table->counts, num_keys * (int64_t)sizeof(int64_t));
}

/* ---- Keys and rows ---- */

rk_tensor *rki_host_vector(rki_scope *scope, int64_t count) {
    const rki_backend *host = NULL;
    RKI_STEP(scope, rki_find_backend(NAME, RK_CPU, &host));
    return rki_vector(scope, host, RK_INT64, count);
}

rk_tensor *rki_first_elements(rki_scope *scope, const rk_tensor *vector, int64_t count) {
    if (scope->status)
        return NULL;
    const rki_spec spec = {.backend = vector->backend, .dtype = vector->dtype, .ndim = 1, .shape = {count}};
    return RKI_DO(scope, rki_tensor_view, vector, &spec, NULL, 0);
}

rk_tensor *rki_keys_on_host(rki_scope *scope, rk_tensor *keys) {
    const rki_backend *host = NULL;
    RKI_STEP(scope, rki_find_backend(NAME, RK_CPU, &host));
    return scope->status ? NULL : rki_contiguous(scope, rki_on(scope, keys, host), RK_INT64);
}

rk_tensor *rki_initial_rows(rki_scope *scope, const rki_keyed_part *part, rk_tensor *keys) {
    if (scope->status)
        return NULL;
    const rki_column *column = &part->column;
    const rki_spec spec = {
        .backend = column->backend, .dtype = column->dtype, .ndim = 2, .shape = {keys->size, column->width}};
    rk_tensor *rows = RKI_DO(scope, rki_tensor_new, NAME, &spec);
    if (!rows || rows->size == 0)
        return rows;
    if (rki_is_state(part)) {
        rk_tensor *start = RKI_DO(scope, rk_scalar, part->start, column->dtype);
        RKI_STEP(scope, rki_copy(rows, start));
        return rows;
    }
    rk_tensor *seed = RKI_DO(scope, rk_scalar_int, (int64_t)part->table->options.seed, RK_INT64);
    const rki_random_job job = {.is_normal = true,
                                .seed = seed ? rki_data(rki_on(scope, seed, column->backend)) : NULL,
                                .scale = part->table->options.std,
                                .lowest = -INFINITY,
                                .highest = INFINITY,
                                .dtype = column->dtype,
                                .count = rows->size,
                                .out = rows->data,
                                .keys = rki_data(rki_on(scope, keys, column->backend)),
                                .width = column->width};
    RKI_STEP(scope, column->backend->random(&job));
    return rows;
}
