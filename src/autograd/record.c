/* The forward pass: a tape notes the calls that depend on `wrt`, and follows writes in place. */
#include "autograd/tape.h"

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
    tape->is_out_of_memory |= !rki_dict_set(&tape->current, variable.tensor->identity, index);
    return index;
}

/* The variable whose value `tensor` holds now. */
static int variable_of(rk_tape *tape, rk_tensor *tensor) {
    const int index = rki_dict_get(&tape->current, tensor->identity);
    const uint64_t version = tensor->storage->version;
    if (index < 0 || tape->variables.items[index].kind == RKI_DETACHED) {
        if (rki_dict_get(&tape->written, tensor->storage->id) <= index)
            return RKI_CONSTANT;
    } else if (tape->variables.items[index].version == version) {
        return index;
    }
    return add_variable(
        tape, (rki_variable){tensor, version, RKI_UNKNOWN, index >= 0 && tape->variables.items[index].is_view});
}

static int source_of(rk_tape *tape, const rki_call *call, int input) {
    const bool flows = call->inputs[input] && rki_has_input(call->op->differentiable, input);
    return flows ? variable_of(tape, call->inputs[input]) : RKI_CONSTANT;
}

static void free_step(rki_step *step) {
    for (int i = 0; i < step->backward.call.num_inputs; i++)
        rk_tensor_release(step->backward.call.inputs[i]);
    free(step);
}

static rki_step *new_step(rk_tape *tape, const rki_call *call, rk_tensor *result, uint64_t result_version) {
    const size_t count = (size_t)call->num_inputs, attrs_words = (call->op->attrs_bytes + 7) / 8;
    rki_step *step = malloc(sizeof *step + (attrs_words + count + 1) * sizeof(uint64_t) +
                            count * (sizeof(rk_tensor *) + sizeof(int)));
    if (!step)
        return NULL;
    uint64_t *attrs = (uint64_t *)(step + 1), *versions = attrs + attrs_words;
    rk_tensor **inputs = (rk_tensor **)(versions + count + 1);
    int *sources = (int *)(inputs + count);
    if (attrs_words)
        memcpy(attrs, call->attrs, call->op->attrs_bytes);
    for (int i = 0; i < call->num_inputs; i++) {
        inputs[i] = rk_tensor_retain(call->inputs[i]);
        versions[i] = inputs[i] ? inputs[i]->storage->version : 0;
        sources[i] = source_of(tape, call, i);
    }
    versions[count] = result_version;
    *step =
        (rki_step){{{call->op, attrs, inputs, call->num_inputs, NULL}, result, NULL, versions}, sources, RKI_CONSTANT};
    return step;
}

static void add_step(rk_tape *tape, const rki_call *call, rki_variable result) {
    rki_step *step = new_step(tape, call, result.tensor, result.version);
    if (step && RKI_PUSH(tape->steps, step)) {
        step->result = add_variable(tape, result);
        tape->is_out_of_memory |= call->out && !rki_dict_set(&tape->written, call->out->storage->id, step->result);
        return;
    }
    tape->is_out_of_memory = true;
    if (step)
        free_step(step);
}

static bool is_view_of_variable(const rk_tape *tape, const rki_call *call, const rk_tensor *result) {
    const rk_tensor *base = call->out ? call->out : call->num_inputs > 0 ? call->inputs[0] : NULL;
    const int index = base && base->storage == result->storage ? rki_dict_get(&tape->current, base->identity) : -1;
    if (index < 0)
        return false;
    const rki_variable *variable = &tape->variables.items[index];
    return variable->is_view || (!call->out && variable->kind != RKI_DETACHED);
}

static void on_call(rki_observer *observer, const rki_call *call, rk_tensor *result) {
    rk_tape *tape = (rk_tape *)observer;
    if (!result || tape->is_out_of_memory)
        return;
    rki_variable variable = {result, result->storage->version + (call->out != NULL), RKI_COMPUTED,
                             is_view_of_variable(tape, call, result)};
    if (call->out && variable.is_view)
        tape->wrote_through_view = call->op->name;
    for (int i = 0; i < call->num_inputs; i++) {
        if (source_of(tape, call, i) != RKI_CONSTANT) {
            add_step(tape, call, variable);
            return;
        }
    }
    variable.kind = RKI_DETACHED;
    if (variable.is_view || rki_dict_get(&tape->current, result->identity) >= 0 ||
        rki_dict_get(&tape->written, result->storage->id) >= 0)
        add_variable(tape, variable);
}

rk_status rk_tape_begin(rk_tensor *const *wrt, int num_wrt, rk_tape **result) {
    RKI_TRY(rki_require_all("gradient", "wrt", wrt, num_wrt));
    for (int i = 0; i < num_wrt; i++)
        RKI_TRY(rki_require_dense("gradient", wrt[i]));
    if (!result)
        return RKI_FAIL(RK_ERROR_VALUE, "gradient: the result pointer is NULL");
    rk_tape *tape = calloc(1, sizeof *tape);
    if (!tape)
        return RKI_OUT_OF_MEMORY();
    for (int i = 0; i < num_wrt; i++) {
        int index = rki_dict_get(&tape->current, wrt[i]->identity);
        if (index < 0)
            index = add_variable(tape, (rki_variable){wrt[i], wrt[i]->storage->version, RKI_LEAF, false});
        tape->is_out_of_memory |= !RKI_PUSH(tape->wrt, index);
        rki_notify(RKI_WATCHED, wrt[i]);
    }
    if (tape->is_out_of_memory) {
        rk_tape_free(tape);
        return RKI_OUT_OF_MEMORY();
    }
    tape->observer.on_call = on_call;
    rki_attach(&tape->observer);
    *result = tape;
    return RK_OK;
}

rk_status rk_tape_end(rk_tape *tape, rk_tensor *const *outputs, int num_outputs) {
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
    rki_dict_clear(&tape->current);
    rki_dict_clear(&tape->written);
    free(tape);
}
