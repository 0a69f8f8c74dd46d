#include "autograd/snapshots.h"

#include "dispatch/unfilled.h"
#include "ops/index/gather_scatter.h"

#include <string.h>

/* A table up to this size is copied however few of its rows are read. */
#define SMALL_TABLE_BYTES 16384

static bool is_needed(const rki_step *step, int operand) {
    const rki_call *call = &step->backward.call;
    const rki_op *op = call->op;
    const int saved = operand < call->num_inputs ? operand : RKI_RESULT(operand - call->num_inputs);
    if (!op->gradient)
        return false;
    if (saved >= 0 && !rki_input_is(call, operand, RKI_DIFFERENTIABLE))
        return !rki_input_is(call, operand, RKI_SHAPE_ONLY);
    for (int input = 0; op->saves && input < call->num_inputs; input++)
        if (step->variables[input] != RKI_CONSTANT && op->saves(call, input, saved))
            return true;
    return false;
}

static rk_tensor *operand_of(const rki_step *step, int operand) {
    return step->backward.call.inputs[operand];
}

static size_t bytes_of(const rk_tensor *tensor) {
    return (size_t)(tensor->size * rki_itemsize(tensor->dtype));
}

/* The ids that pick from an operand, if it is a large table with more rows than those. Otherwise the count is 0. */
static rki_picks picks_of_large_table(const rki_step *step, int operand) {
    const rki_call *call = &step->backward.call;
    const rk_tensor *table = operand_of(step, operand);
    if (!call->op->picks || operand >= call->num_inputs || !table || rki_is_keyed(table) ||
        bytes_of(table) <= SMALL_TABLE_BYTES)
        return (rki_picks){0};
    const rki_picks picks = call->op->picks(call, operand);
    int64_t num_ids = 0;
    for (int i = 0; i < picks.count; i++)
        num_ids += call->inputs[picks.ids[i]]->size;
    return table->shape[0] > num_ids ? picks : (rki_picks){0};
}

/* The rows that one input names in another, as they are now. No observer sees this. */
static rk_tensor *read_rows(rki_scope *scope, const rki_step *step, const rki_indexing *indexing, int table, int ids) {
    rk_tensor *snapshot = step->backward.snapshots[ids];
    rki_observer *observers = rki_observers;
    rki_observers = NULL;
    rk_tensor *rows =
        RKI_DO(scope, rki_gather, indexing, operand_of(step, table), snapshot ? snapshot : operand_of(step, ids), NULL);
    rki_observers = observers;
    return rows;
}

/* An outer tape and a recording graph both take the copy for the original. A replay can safely read the original,
 * because none of the program's code runs between its ops. */
static rk_tensor *copy_as_stand_in(rki_scope *scope, rk_tensor *original) {
    RKI_STEP(scope, rki_fill(original));
    rk_tensor *copy = rki_copy_of(scope, original, original->dtype);
    rk_tensor *stand_in = RKI_DO(scope, rki_tensor_alias, copy);
    if (!stand_in)
        return NULL;
    stand_in->identity = original->identity;
    stand_in->storage->version = original->storage->version;
    if (rki_recording_graph()) {
        stand_in->id = original->id;
        stand_in->storage->original = rk_tensor_retain(original);
    }
    return stand_in;
}

static void take_snapshot(rk_tape *tape, rki_step *step, int operand) {
    rk_tensor *tensor = operand_of(step, operand);
    const rki_picks picks = picks_of_large_table(step, operand);
    rk_tensor **snapshot = picks.count ? &step->rows_read[picks.ids[0]] : &step->backward.snapshots[operand];
    /* Rows on a GPU could not be compared without waiting for it. */
    if (*snapshot || tensor->storage->version != step->backward.versions[operand] ||
        (picks.count && rki_is_gpu(tensor->backend)))
        return;
    rki_scope scope;
    rki_scope_open(&scope);
    if (!picks.count)
        *snapshot = rk_tensor_retain(copy_as_stand_in(&scope, tensor));
    for (int i = 0; i < picks.count; i++)
        step->rows_read[picks.ids[i]] =
            rk_tensor_retain(read_rows(&scope, step, &picks.indexing, operand, picks.ids[i]));
    /* An id that another thread has made bad since the op ran is left for the backward pass to refuse. */
    const rk_status status = rki_scope_close(&scope, RK_OK);
    tape->is_out_of_memory |= status != RK_OK && status != RK_ERROR_INDEX;
    tape->has_snapshots = true;
}

/* The operands are visited in reverse, so that a table's rows are read with the snapshot of its ids. */
void rki_snapshot_step(rk_tape *tape, rki_step *step, rki_snapshot_filter *filter) {
    for (int i = step->num_operands - 1; i >= 0; i--) {
        const rk_tensor *tensor = operand_of(step, i);
        if (tensor && !rki_is_keyed(tensor) && filter(tape, tensor) && is_needed(step, i))
            take_snapshot(tape, step, i);
    }
}

/* Whether a replay would read `target` where the gradient reads a snapshot, with no version to tell of a write. In a
 * gradient of a gradient, the operand is itself a snapshot, which the inner tape took. */
static bool hides_write(const rki_step *step, int operand, const rk_tensor *target) {
    const rk_tensor *tensor = operand_of(step, operand);
    if (!tensor || !tensor->storage)
        return false;
    if (tensor->storage->original)
        return is_needed(step, operand) && rki_may_overlap(tensor->storage->original, target);
    return step->backward.snapshots[operand] && tensor->storage != target->storage && rki_may_overlap(tensor, target);
}

void rki_note_foreign_write(const rk_tape *tape, const rk_tensor *target) {
    for (int s = 0; s < tape->steps.count; s++) {
        const rki_step *step = tape->steps.items[s];
        for (int i = 0; i < step->num_operands; i++)
            if (hides_write(step, i, target))
                rki_notify(RKI_SAVED_VALUE_CHANGED, target);
    }
}

static bool have_same_bytes(const rk_tensor *a, const rk_tensor *b) {
    return a->size == 0 || memcmp(a->data, b->data, bytes_of(a)) == 0;
}

static void check_rows(rki_scope *scope, const rki_step *step, int table) {
    const rki_backward *backward = &step->backward;
    const rki_picks picks = picks_of_large_table(step, table);
    for (int i = 0; i < picks.count; i++) {
        const int ids = picks.ids[i];
        if (!step->rows_read[ids] || !rki_saved(scope, backward, table) || !rki_saved(scope, backward, ids))
            continue;
        rki_scope own;
        rki_scope_open(&own);
        const rk_tensor *rows = read_rows(&own, step, &picks.indexing, table, ids);
        if (rows && !have_same_bytes(rows, step->rows_read[ids]))
            RKI_STEP(&own, RKI_FAIL(RK_ERROR_STATE,
                                    "%s: rows of the table that its gradient needs have been overwritten through "
                                    "memory that is shared with other code",
                                    backward->call.op->name));
        rki_scope_check(scope, rki_scope_close(&own, RK_OK));
    }
}

void rki_check_snapshots(rki_scope *scope, const rki_step *step) {
    const rki_backward *backward = &step->backward;
    for (int i = 0; i < step->num_operands; i++) {
        check_rows(scope, step, i);
        const rk_tensor *snapshot = backward->snapshots[i];
        if (!snapshot || snapshot->id != operand_of(step, i)->id || rki_is_gpu(snapshot->backend))
            continue;
        const rk_tensor *present = rki_contiguous(scope, operand_of(step, i), snapshot->dtype);
        if (present && !have_same_bytes(present, snapshot))
            rki_notify(RKI_SAVED_VALUE_CHANGED, snapshot);
    }
}
