/* Recording a graph, while its ops run eagerly. */
#include "dispatch/operands.h"
#include "graph/accept.h"
#include "graph/plan.h"
#include "rowkit/embed.h"

#include <stdlib.h>

static int add_slot(rk_graph *graph, const rk_tensor *tensor, unsigned follows) {
    const int index = graph->slots.count;
    const rki_slot slot = {
        .spec = rki_spec_of(tensor), .follows = tensor->ndim > 0 ? follows : 0, .version = tensor->storage->version};
    if (RKI_PUSH(graph->slots, slot) && rki_dict_set(&graph->slot_by_id, tensor->id, index))
        return index;
    graph->is_out_of_memory = true;
    return RKI_NO_SLOT;
}

/* Gives a tensor's slot, and captures the tensor if the graph has not met it. */
static int slot_of(rk_graph *graph, rk_tensor *tensor) {
    int index = tensor ? rki_dict_get(&graph->slot_by_id, tensor->id) : RKI_NO_SLOT;
    if (tensor && index == RKI_NO_SLOT && (index = add_slot(graph, tensor, 0)) != RKI_NO_SLOT) {
        graph->slots.items[index].captured = rk_tensor_retain(tensor);
        graph->is_out_of_memory |= !rki_dict_set(&graph->captured_identities, tensor->identity, index);
    }
    return index;
}

/* Sets a node's operands, and gives what the shapes of its results follow. */
static unsigned add_operands(rk_graph *graph, const rki_call *call, rki_node *node) {
    const int first_new_slot = graph->slots.count;
    unsigned follows = call->op->flags & RKI_SIZED_BY_DATA ? RKI_FOLLOWS_DATA : 0;
    for (int i = 0; i <= call->num_inputs; i++) {
        const int index = node->operands[i] = slot_of(graph, i < call->num_inputs ? call->inputs[i] : call->out);
        if (index == RKI_NO_SLOT)
            continue;
        if (i == 0 || !(call->op->flags & RKI_SHAPED_BY_FIRST))
            follows |= graph->slots.items[index].follows;
        if (index >= first_new_slot && i < call->num_inputs && rki_input_is(call, i, RKI_WRITTEN))
            graph->slots.items[index].version = RKI_ALREADY_WRITTEN;
    }
    return follows;
}

static rk_status try_call(rki_observer *observer, const rki_call *call, rk_tensor **results, bool *is_done) {
    return rki_try_postponing(&((rk_graph *)observer)->postponed, call, results, is_done);
}

static rki_call rewrite_update(rki_observer *observer, rki_scope *scope, const rki_call *call) {
    return rki_spare_postponed_gradients(scope, &((rk_graph *)observer)->postponed, call);
}

static void on_call(rki_observer *observer, const rki_call *call, rk_tensor *const *results, int num_results) {
    rk_graph *graph = (rk_graph *)observer;
    if (graph->graph_break || graph->is_out_of_memory)
        return;
    rki_node *node = rki_new_node(call->op, call->attrs, call->num_inputs);
    if (!node || !RKI_PUSH(graph->recorded.nodes, node)) {
        graph->is_out_of_memory = true;
        free(node);
        return;
    }
    const unsigned follows = add_operands(graph, call, node);
    if (call->out || num_results == 0)
        return;
    node->result = graph->slots.count;
    node->num_results = num_results;
    for (int i = 0; i < num_results; i++) {
        add_slot(graph, results[i], follows);
        graph->result_bytes += call->op->run ? results[i]->size * rki_itemsize(results[i]->dtype) : 0;
    }
    if (call->op->link && results[0]->backend->chain && call->num_inputs < RKI_MAX_OPERANDS)
        node->linking = call->op->link(call, results[0]);
}

/* Fixes the last axis of every input with the ids' rank and tuple length, since the ids probably come from one of
 * those. If they do not, the op itself rejects another tuple length at replay. */
static void fix_depth(rk_graph *graph, const rk_tensor *ids) {
    for (int i = 0; i < graph->input_slots.count; i++) {
        rki_slot *slot = &graph->slots.items[i];
        slot->has_fixed_depth |=
            slot->spec.ndim == ids->ndim && slot->spec.shape[ids->ndim - 1] == ids->shape[ids->ndim - 1];
    }
}

static void watch(rk_graph *graph, int slot) {
    if (slot == RKI_NO_SLOT)
        return;
    if (slot < graph->input_slots.count || graph->slots.items[slot].captured)
        graph->is_out_of_memory |= !RKI_PUSH(graph->watched, slot);
}

static void note_overwritten(rk_graph *graph) {
    for (int i = 0; i < graph->slots.count; i++) {
        rki_slot *slot = &graph->slots.items[i];
        const rk_tensor *tensor = i < graph->input_slots.count ? graph->input_slots.items[i].stand_in : slot->captured;
        if (tensor && !slot->is_overwritten && tensor->storage->version != slot->version) {
            slot->is_overwritten = true;
            graph->is_out_of_memory |= !RKI_PUSH(graph->overwritten, i);
        }
    }
}

static void on_event(rki_observer *observer, rki_event event, rk_tensor *tensor) {
    rk_graph *graph = (rk_graph *)observer;
    if (graph->graph_break)
        return;
    if (event == RKI_VALUE_READ) {
        graph->graph_break = "a tensor's value was read";
    } else if (event == RKI_OP_FAILED) {
        graph->graph_break = "an op failed and the program went on";
    } else if (event == RKI_KEYED_SET_UP) {
        graph->graph_break = "a keyed table, or an optimizer's state for one, was set up";
    } else if (event == RKI_SAVED_VALUE_CHANGED) {
        graph->graph_break = "an array that a gradient needs was overwritten before the backward pass";
    } else if (event == RKI_BACKWARD_BEGAN) {
        note_overwritten(graph);
    } else if (event == RKI_DEPTH_READ) {
        fix_depth(graph, tensor);
    } else if (event == RKI_WATCHED) {
        graph->has_tape = true;
        watch(graph, slot_of(graph, tensor));
    } else {
        const int index = rki_dict_get(&graph->slot_by_id, tensor->id);
        const unsigned follows = index < 0 ? 0 : graph->slots.items[index].follows;
        graph->read_a_size |= follows & RKI_FOLLOWS_INPUTS;
        if (follows & RKI_FOLLOWS_DATA)
            graph->graph_break = "a size that depends on the data was read";
    }
}

static void add_input_slot(rk_graph *graph, rk_tensor *stand_in, rki_dict *first_slots) {
    const uint64_t identity = stand_in->identity;
    int first = rki_dict_get(first_slots, identity);
    if (first < 0)
        graph->is_out_of_memory |= !rki_dict_set(first_slots, identity, first = graph->input_slots.count);
    if (RKI_PUSH(graph->input_slots,
                 (rki_input_slot){.identity = identity, .stand_in = stand_in, .first_equal = first}))
        rk_tensor_retain(stand_in);
    else
        graph->is_out_of_memory = true;
}

static void release_stand_ins(rk_graph *graph) {
    for (int i = 0; i < graph->input_slots.count; i++) {
        rk_tensor_release(graph->input_slots.items[i].stand_in);
        graph->input_slots.items[i].stand_in = NULL;
    }
}

/* The stand-in is a handle of its own, so that the graph can tell an input from the same tensor captured. */
static rk_tensor *add_input(rki_scope *scope, rk_graph *graph, rk_tensor *input, rki_dict *first_slots) {
    rki_port port = {.num_parts = rki_count_parts(input)};
    rk_tensor *parts[RKI_NUM_PARTS] = {0};
    for (int i = 0; i < port.num_parts && (parts[i] = RKI_DO(scope, rki_tensor_alias, rki_part(input, i))); i++) {
        parts[i]->identity = rki_part(input, i)->identity;
        port.slots[i] = add_slot(graph, parts[i], RKI_FOLLOWS_INPUTS);
        add_input_slot(graph, parts[i], first_slots);
    }
    if (graph->is_out_of_memory || !RKI_PUSH(graph->inputs, port))
        RKI_STEP(scope, RKI_OUT_OF_MEMORY());
    return rki_is_rows(input) ? RKI_DO(scope, rki_tensor_from_parts, parts) : parts[0];
}

rk_status rk_graph_begin(rk_tensor *const *inputs, int num_inputs, rk_tensor **stand_ins, rk_graph **result) {
    RKI_TRY(rki_require_all("graph", "inputs", inputs, num_inputs));
    if (!result || (num_inputs > 0 && !stand_ins))
        return RKI_FAIL(RK_ERROR_VALUE, "graph: a result pointer is NULL");
    if (rki_recording_graph())
        return RKI_FAIL(RK_ERROR_STATE, "graph: another graph is recording on this thread");
    rk_graph *graph = calloc(1, sizeof *graph);
    if (!graph)
        return RKI_OUT_OF_MEMORY();
    rki_scope scope;
    rki_scope_open(&scope);
    rk_tensor **made = rki_tensor_list(&scope, num_inputs);
    rki_dict first_slots = {0};
    for (int i = 0; i < num_inputs && !scope.status; i++)
        made[i] = add_input(&scope, graph, inputs[i], &first_slots);
    rki_dict_clear(&first_slots);
    for (int i = 0; i < num_inputs && !scope.status; i++)
        stand_ins[i] = rk_tensor_retain(made[i]);
    if (rki_scope_close(&scope, RK_OK) != RK_OK) {
        rk_graph_free(graph);
        return scope.status;
    }
    static _Atomic uint64_t graphs_begun;
    graph->observer = (rki_observer){.try_call = try_call,
                                     .rewrite_update = rewrite_update,
                                     .on_call = on_call,
                                     .on_event = on_event,
                                     .graph_id = ++graphs_begun};
    rki_attach(&graph->observer);
    *result = graph;
    return RK_OK;
}

static void add_output(rk_graph *graph, rk_tensor *output) {
    rki_port port = {.num_parts = rki_count_parts(output)};
    for (int i = 0; i < port.num_parts; i++)
        port.slots[i] = slot_of(graph, rki_part(output, i));
    graph->is_out_of_memory |= !RKI_PUSH(graph->outputs, port);
}

static void drop_nodes(rk_graph *graph) {
    rki_clear_program(&graph->recorded);
    rki_clear_program(&graph->planned);
    rki_clear_steady(&graph->steady);
    for (int i = graph->input_slots.count; i < graph->slots.count; i++)
        rk_tensor_release(graph->slots.items[i].captured);
    graph->slots.count = graph->input_slots.count;
}

rk_status rk_graph_end(rk_graph *graph, rk_tensor *const *outputs, int num_outputs) {
    RKI_TRY(rki_require_all("graph", "outputs", outputs, num_outputs));
    if (!graph || !rki_detach(&graph->observer))
        return RKI_FAIL(RK_ERROR_STATE, "graph: it is not recording on this thread");
    graph->is_out_of_memory |= rki_finish_postponed(&graph->postponed) != RK_OK;
    if (graph->graph_break)
        drop_nodes(graph);
    for (int i = 0; i < num_outputs && !graph->graph_break; i++)
        add_output(graph, outputs[i]);
    if (!graph->graph_break && !graph->is_out_of_memory)
        graph->aliasing = rki_aliasing_of(graph, NULL);
    release_stand_ins(graph);
    graph->is_out_of_memory = graph->is_out_of_memory || !rki_plan(graph);
    rki_dict_clear(&graph->slot_by_id);
    graph->has_ended = !graph->is_out_of_memory;
    return graph->has_ended ? RK_OK : RKI_OUT_OF_MEMORY();
}

const char *rk_graph_obstacle(const rk_graph *graph) {
    return graph->graph_break;
}

int64_t rk_graph_result_bytes(const rk_graph *graph) {
    return graph->result_bytes;
}

void rk_graph_free(rk_graph *graph) {
    if (!graph)
        return;
    rki_detach(&graph->observer);
    (void)rki_finish_postponed(&graph->postponed);
    drop_nodes(graph);
    release_stand_ins(graph);
    RKI_FREE_ARRAY(graph->slots);
    RKI_FREE_ARRAY(graph->inputs);
    RKI_FREE_ARRAY(graph->outputs);
    RKI_FREE_ARRAY(graph->input_slots);
    RKI_FREE_ARRAY(graph->watched);
    RKI_FREE_ARRAY(graph->overwritten);
    rki_dict_clear(&graph->slot_by_id);
    rki_dict_clear(&graph->captured_identities);
    free(graph);
}
