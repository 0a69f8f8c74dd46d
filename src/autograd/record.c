/* The forward pass: a tape notes the calls that depend on `wrt`, and follows writes in place. */
#include "autograd/snapshots.h"
#include "dispatch/arguments.h"

#include <stdlib.h>
#include <string.h>

/* From now on, `variable.tensor` stands for a new variable. */
static int add_variable(rk_tape *tape, rki_variable variable) {
    const int index = tape->variables.count;
    if (!RKI_PUSH(tape->variables, variable)) {
        tape->is_out_of_memory = true;
        return RKI_CONSTANT;
    }
    rk_tensor_retain(variable.tensor);
    if (variable.kind == RKI_LEAF || variable.kind == RKI_COMPUTED)
        atomic_store_explicit(&variable.tensor->tape_id, tape->id, memory_order_relaxed);
    tape->is_out_of_memory |= !rki_dict_set(&tape->current, variable.tensor->identity, index);
    return index;
}

/* Whether a variable was written to the tensor's storage after `index`, the tensor's own latest variable or -1. */
static bool is_overwritten(const rk_tape *tape, const rk_tensor *tensor, int index) {
    return rki_dict_get(&tape->written, tensor->storage->id) > index;
}

static bool is_constant(const rk_tape *tape, int index) {
    return index < 0 || tape->variables.items[index].kind == RKI_DETACHED;
}

/* The tape must hold a reference to `tensor`, and sort its regions before the next search. */
static void add_region(rk_tape *tape, const rk_tensor *tensor) {
    if (tensor->size > 0)
        tape->is_out_of_memory |= !RKI_PUSH(tape->regions, rki_region_of(tensor, 0));
}

/* Whether the tape never saw a handle made, though it shares elements with a variable. The variables that may have such
 * aliases are kept in the order of their addresses, so the search does not grow with their number. */
static bool is_unseen_alias(const rk_tape *tape, const rk_tensor *tensor) {
    /* A span does not share the elements that merely lie between its members. */
    if (tape->regions.count == 0 || !rki_may_have_aliases(tensor) || tensor->storage->members)
        return false;
    int first, end;
    rki_find_candidates(tape->regions.items, tape->regions.count, tensor, &first, &end);
    for (int i = first; i < end; i++)
        if (rki_are_aliases(tape->regions.items[i].tensor, tensor))
            return true;
    return false;
}

/* The variable whose value `tensor` holds now. */
static int variable_of(rk_tape *tape, rk_tensor *tensor) {
    const int index = rki_dict_get(&tape->current, tensor->identity);
    const uint64_t version = tensor->storage->version;
    if (!is_constant(tape, index)) {
        if (tape->variables.items[index].version == version)
            return index;
    } else if (index < 0 && atomic_load_explicit(&tensor->tape_id, memory_order_relaxed) == tape->id) {
        return add_variable(tape, (rki_variable){.tensor = tensor, .version = version, .kind = RKI_UNSEEN});
    } else if (!is_overwritten(tape, tensor, index)) {
        if (index >= 0 || !is_unseen_alias(tape, tensor))
            return RKI_CONSTANT;
        return add_variable(tape, (rki_variable){.tensor = tensor, .version = version, .kind = RKI_ALIAS});
    }
    const bool is_view = index >= 0 && tape->variables.items[index].is_view;
    return add_variable(tape,
                        (rki_variable){.tensor = tensor, .version = version, .kind = RKI_UNKNOWN, .is_view = is_view});
}

static int source_of(rk_tape *tape, const rki_call *call, int input) {
    const bool flows = call->inputs[input] && rki_input_is(call, input, RKI_DIFFERENTIABLE);
    return flows ? variable_of(tape, call->inputs[input]) : RKI_CONSTANT;
}

static void free_step(rki_step *step) {
    for (int i = 0; i < step->num_operands; i++) {
        rk_tensor_release(step->backward.call.inputs[i]);
        if (step->backward.snapshots[i])
            rk_tensor_release(step->backward.snapshots[i]);
        if (step->rows_read[i])
            rk_tensor_release(step->rows_read[i]);
    }
    free(step);
}

/* What a result's version will be once rki_apply has returned. */
static uint64_t version_of_result(const rki_call *call, const rk_tensor *result) {
    return result->storage->version + (call->out != NULL);
}

/* The new step's results are constants until add_step gives them variables. */
static rki_step *new_step(rk_tape *tape, const rki_call *call, rk_tensor *const *results, int num_results) {
    const int num_inputs = call->num_inputs, count = num_inputs + num_results;
    const size_t attrs_words = (call->op->attrs_bytes + 7) / 8;
    rki_step *step = malloc(sizeof *step + attrs_words * sizeof(uint64_t) +
                            (size_t)count * (sizeof(uint64_t) + 3 * sizeof(rk_tensor *) + sizeof(int)));
    if (!step)
        return NULL;
    uint64_t *attrs = (uint64_t *)(step + 1), *versions = attrs + attrs_words;
    rk_tensor **operands = (rk_tensor **)(versions + count), **snapshots = operands + count,
              **rows_read = snapshots + count;
    int *variables = (int *)(rows_read + count);
    if (attrs_words)
        memcpy(attrs, call->attrs, call->op->attrs_bytes);
    for (int i = 0; i < num_inputs; i++) {
        rk_tensor *input = operands[i] = rk_tensor_retain(call->inputs[i]);
        versions[i] = input ? input->storage->version : 0;
        /* Writing `out` through another storage left this input's version unchanged, so force a mismatch. */
        if (call->out && input && input->storage != call->out->storage && rki_may_overlap(input, call->out))
            versions[i]--;
        snapshots[i] = rows_read[i] = NULL;
        variables[i] = source_of(tape, call, i);
    }
    for (int i = num_inputs; i < count; i++) {
        operands[i] = rk_tensor_retain(results[i - num_inputs]);
        versions[i] = version_of_result(call, operands[i]);
        snapshots[i] = rows_read[i] = NULL;
        variables[i] = RKI_CONSTANT;
    }
    *step =
        (rki_step){.backward = {.call = {.op = call->op, .attrs = attrs, .inputs = operands, .num_inputs = num_inputs},
                                .results = operands + num_inputs,
                                .versions = versions,
                                .snapshots = snapshots},
                   .num_operands = count,
                   .variables = variables,
                   .rows_read = rows_read};
    return step;
}

static bool is_exposed(const rk_tape *tape, const rk_tensor *tensor) {
    (void)tape;
    return rki_is_exposed(tensor);
}

/* Whether the program may still hold the tensor once the tape has ended, and so could export it unobserved. */
static bool outlasts_recording(const rk_tape *tape, const rk_tensor *tensor) {
    const int index = rki_dict_get(&tape->current, tensor->identity);
    if (is_constant(tape, index) || tape->variables.items[index].kind != RKI_COMPUTED ||
        tape->variables.items[index].is_view)
        return !tensor->read_only;
    for (int i = 0; i < tape->outputs.count; i++)
        if (tape->outputs.items[i].tensor->storage == tensor->storage)
            return true;
    return false;
}

static void snapshot_steps(rk_tape *tape, rki_snapshot_filter *filter) {
    for (int i = 0; i < tape->steps.count; i++)
        rki_snapshot_step(tape, tape->steps.items[i], filter);
}

/* Arrays over the same memory as `out` now hold a variable too. */
static void note_write(rk_tape *tape, const rk_tensor *out, int variable) {
    if (variable != RKI_CONSTANT && rki_is_exposed(out) && rki_dict_get(&tape->written, out->storage->id) < 0) {
        add_region(tape, out);
        rki_sort_by_address(tape->regions.items, tape->regions.count);
    }
    tape->is_out_of_memory |= !rki_dict_set(&tape->written, out->storage->id, variable);
}

static bool is_view_of_variable(const rk_tape *tape, const rki_call *call, const rk_tensor *result) {
    const rk_tensor *base = call->out;
    for (int i = 0; !base && i < call->num_inputs; i++)
        base = call->inputs[i] && call->inputs[i]->storage == result->storage ? call->inputs[i] : NULL;
    const int index = base ? rki_dict_get(&tape->current, base->identity) : -1;
    if (index < 0)
        return false;
    const rki_variable *variable = &tape->variables.items[index];
    return variable->is_view || (!call->out && variable->kind != RKI_DETACHED && variable->kind != RKI_ALIAS);
}

/* Gives the result's variable. A constant needs one only if its memory or its handle has held a variable. */
static int add_result(rk_tape *tape, const rki_call *call, rk_tensor *result, rki_variable_kind kind) {
    const rki_variable variable = {.tensor = result,
                                   .version = version_of_result(call, result),
                                   .kind = kind,
                                   .is_view = is_view_of_variable(tape, call, result)};
    if (call->out && variable.is_view)
        tape->wrote_through_view = call->op->name;
    if (kind == RKI_COMPUTED)
        return add_variable(tape, variable);
    if (variable.is_view || rki_dict_get(&tape->current, result->identity) >= 0 ||
        rki_dict_get(&tape->written, result->storage->id) >= 0)
        add_variable(tape, variable);
    return RKI_CONSTANT;
}

static void add_step(rk_tape *tape, const rki_call *call, rk_tensor *const *results, int num_results) {
    rki_step *step = new_step(tape, call, results, num_results);
    if (!step || !RKI_PUSH(tape->steps, step)) {
        tape->is_out_of_memory = true;
        if (step)
            free_step(step);
        return;
    }
    int *variables = step->variables + call->num_inputs;
    for (int i = 0; i < num_results; i++)
        variables[i] =
            add_result(tape, call, results[i], rki_is_constant_result(call->op, i) ? RKI_DETACHED : RKI_COMPUTED);
    if (call->out)
        note_write(tape, call->out, variables[0]);
    rki_snapshot_step(tape, step, is_exposed);
}

static void note_foreign_writes(const rk_tape *tape, const rki_call *call) {
    if (call->out && rki_is_exposed(call->out))
        rki_note_foreign_write(tape, call->out);
    for (int i = 0; i < call->num_inputs; i++)
        if (call->inputs[i] && rki_input_is(call, i, RKI_WRITTEN) && rki_is_exposed(call->inputs[i]))
            rki_note_foreign_write(tape, call->inputs[i]);
}

static void on_call(rki_observer *observer, const rki_call *call, rk_tensor *const *results, int num_results) {
    rk_tape *tape = (rk_tape *)observer;
    if (tape->is_out_of_memory)
        return;
    if (rki_recording_graph())
        note_foreign_writes(tape, call);
    if (num_results == 0)
        return;
    for (int i = 0; i < call->num_inputs; i++) {
        const int source = source_of(tape, call, i);
        if (source == RKI_CONSTANT)
            continue;
        /* A view of an alias may not include the shared elements, so it is tested on its own when it is read. */
        const bool is_view_of_alias = !call->out && tape->variables.items[source].kind == RKI_ALIAS &&
                                      results[0]->storage == call->inputs[i]->storage;
        if (!is_view_of_alias)
            add_step(tape, call, results, num_results);
        return;
    }
    for (int i = 0; i < num_results; i++)
        add_result(tape, call, results[i], RKI_DETACHED);
}

/* A program that has taken a pointer to a tensor's elements may write through it, so take snapshots first. */
static void on_event(rki_observer *observer, rki_event event, rk_tensor *tensor) {
    if (event == RKI_VALUE_READ && !tensor->read_only && rki_is_exposed(tensor))
        snapshot_steps((rk_tape *)observer, is_exposed);
}

bool rk_carries_gradient(const rk_tensor *tensor) {
    if (rki_is_rows(tensor))
        tensor = tensor->parts[RKI_VALUES];
    for (const rki_observer *observer = rki_observers; observer; observer = observer->next) {
        if (observer->on_call != on_call)
            continue;
        const rk_tape *tape = (const rk_tape *)observer;
        const int index = rki_dict_get(&tape->current, tensor->identity);
        if (index < 0 && tensor->lineage == tensor->id) /* It was detached where this tape did not see. */
            continue;
        if (!is_constant(tape, index) || is_overwritten(tape, tensor, index) ||
            (index < 0 && is_unseen_alias(tape, tensor)))
            return true;
    }
    return false;
}

static void find_regions(rk_tape *tape) {
    rki_variable *leaves = tape->variables.items;
    for (int i = 0; i < tape->variables.count; i++)
        if (rki_may_have_aliases(leaves[i].tensor))
            add_region(tape, leaves[i].tensor);
    int labels[2];
    if (!rki_sort_and_find_overlap(tape->regions.items, tape->regions.count, labels))
        return;
    for (int i = 0; i < tape->variables.count; i++)
        leaves[i].overlaps_a_leaf = is_unseen_alias(tape, leaves[i].tensor);
}

rk_status rk_tape_begin(rk_tensor *const *wrt, int num_wrt, rk_tape **result) {
    RKI_TRY(rki_require_all("gradient", "wrt", wrt, num_wrt));
    for (int i = 0; i < num_wrt; i++)
        RKI_TRY(rki_require_dense_or_keyed("gradient", wrt[i]));
    RKI_TRY(rki_require_result("gradient", result));
    rk_tape *tape = calloc(1, sizeof *tape);
    if (!tape)
        return RKI_OUT_OF_MEMORY();
    static _Atomic uint64_t tapes_begun;
    tape->id = ++tapes_begun;
    for (int i = 0; i < num_wrt; i++) {
        int index = rki_dict_get(&tape->current, wrt[i]->identity);
        if (index < 0)
            index = add_variable(
                tape, (rki_variable){.tensor = wrt[i], .version = wrt[i]->storage->version, .kind = RKI_LEAF});
        tape->is_out_of_memory |= !RKI_PUSH(tape->wrt, index);
        rki_notify(RKI_WATCHED, wrt[i]);
    }
    find_regions(tape);
    if (tape->is_out_of_memory) {
        rk_tape_free(tape);
        return RKI_OUT_OF_MEMORY();
    }
    tape->observer.on_call = on_call;
    tape->observer.on_event = on_event;
    rki_attach(&tape->observer);
    *result = tape;
    return RK_OK;
}

rk_status rk_tape_end_for_backward(rk_tape *tape, rk_tensor *const *outputs, int num_outputs) {
    RKI_TRY(rki_require_all("gradient", "outputs", outputs, num_outputs));
    if (!tape || !rki_detach(&tape->observer))
        return RKI_FAIL(RK_ERROR_STATE, "gradient: the tape is not recording on this thread");
    for (int i = 0; i < num_outputs; i++) {
        rk_tensor *tensor = rki_is_rows(outputs[i]) ? outputs[i]->parts[RKI_VALUES] : outputs[i];
        if (RKI_PUSH(tape->outputs, (rki_tape_output){tensor, variable_of(tape, tensor)}))
            rk_tensor_retain(tensor);
        else
            tape->is_out_of_memory = true;
    }
    tape->has_ended = !tape->is_out_of_memory;
    return tape->has_ended ? RK_OK : RKI_OUT_OF_MEMORY();
}

rk_status rk_tape_end(rk_tape *tape, rk_tensor *const *outputs, int num_outputs) {
    RKI_TRY(rk_tape_end_for_backward(tape, outputs, num_outputs));
    snapshot_steps(tape, outlasts_recording);
    tape->has_ended = !tape->is_out_of_memory;
    return tape->has_ended ? RK_OK : RKI_OUT_OF_MEMORY();
}

void rk_tape_free(rk_tape *tape) {
    if (!tape)
        return;
    rki_detach(&tape->observer);
    for (int i = 0; i < tape->steps.count; i++)
        free_step(tape->steps.items[i]);
    for (int i = 0; i < tape->variables.count; i++)
        rk_tensor_release(tape->variables.items[i].tensor);
    for (int i = 0; i < tape->outputs.count; i++)
        rk_tensor_release(tape->outputs.items[i].tensor);
    RKI_FREE_ARRAY(tape->steps);
    RKI_FREE_ARRAY(tape->variables);
    RKI_FREE_ARRAY(tape->outputs);
    RKI_FREE_ARRAY(tape->wrt);
    RKI_FREE_ARRAY(tape->regions);
    rki_dict_clear(&tape->current);
    rki_dict_clear(&tape->written);
    free(tape);
}
