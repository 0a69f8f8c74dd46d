/* Replaying a graph. Each node goes through its op's checks again, so it behaves as the eager call would. */
#include "graph/graph.h"
#include "ops/checks.h"

#include <stdlib.h>

static bool fits(const rk_graph *graph, const rk_tensor *tensor, int slot) {
    const rki_spec *recorded = &graph->slots.items[slot].spec;
    if (tensor->dtype != recorded->dtype || tensor->ndim != recorded->ndim || tensor->backend != recorded->backend)
        return false;
    if (graph->slots.items[slot].has_fixed_depth &&
        tensor->shape[tensor->ndim - 1] != recorded->shape[tensor->ndim - 1])
        return false;
    if (!graph->read_a_size || graph->obstacle)
        return true;
    rki_notify(RKI_SIZE_READ, tensor);
    return RKI_SAME_SHAPE(tensor, recorded);
}

static int first_slot_with(const rk_graph *graph, rk_tensor *const *inputs, uint64_t identity) {
    for (int i = 0;; i++)
        for (int part = 0; part < graph->inputs.items[i].num_parts; part++)
            if (rki_part(inputs[i], part)->identity == identity)
                return graph->inputs.items[i].slots[part];
}

static bool has_same_kin(const rk_graph *graph, rk_tensor *const *inputs, const rk_tensor *tensor, int slot) {
    const rki_kinship recorded = graph->kinships.items[slot];
    return first_slot_with(graph, inputs, tensor->identity) == recorded.first_equal &&
           rki_map_get(&graph->captured_identities, tensor->identity) ==
               rki_map_get(&graph->captured_identities, recorded.identity);
}

bool rk_graph_accepts(const rk_graph *graph, rk_tensor *const *inputs, int num_inputs) {
    if (!graph || num_inputs != graph->inputs.count || (num_inputs > 0 && !inputs))
        return false;
    for (int i = 0; i < num_inputs; i++) {
        const rki_port *port = &graph->inputs.items[i];
        if (!inputs[i] || rki_count_parts(inputs[i]) != port->num_parts)
            return false;
        for (int part = 0; part < port->num_parts; part++) {
            const rk_tensor *tensor = rki_part(inputs[i], part);
            if (!fits(graph, tensor, port->slots[part]) ||
                (graph->has_tape && !graph->obstacle && !has_same_kin(graph, inputs, tensor, port->slots[part])))
                return false;
        }
    }
    return true;
}

/* One replay's references. */
typedef struct frame {
    const rk_graph *graph;
    rk_tensor **slots, **operands, **outputs;
    bool is_observed; /* a tape or a graph would keep padded tensors */
} frame;

static rk_tensor *tensor_in(const frame *f, int slot) {
    return slot == RKI_NO_SLOT ? NULL : f->slots[slot] ? f->slots[slot] : f->graph->slots.items[slot].captured;
}

static void drop_if_last_use(const frame *f, int slot, int node) {
    if (slot != RKI_NO_SLOT && f->graph->slots.items[slot].last_use == node) {
        rk_tensor_release(f->slots[slot]);
        f->slots[slot] = NULL;
    }
}

/* A slot lets go before its last node runs, so that an op holds the only reference exactly when no one else needs it.
 */
static rk_status run_node(const frame *f, int index) {
    const rki_node *node = f->graph->nodes.items[index];
    for (int i = 0; i <= node->num_inputs; i++)
        f->operands[i] = rk_tensor_retain(tensor_in(f, node->operands[i]));
    for (int i = 0; i <= node->num_inputs; i++)
        drop_if_last_use(f, node->operands[i], index);
    const rki_call call = {node->op,
                           node->attrs,
                           f->operands,
                           node->num_inputs,
                           f->operands[node->num_inputs],
                           node->may_pad && !f->is_observed};
    const rk_status status = rki_apply(&call, node->result == RKI_NO_SLOT ? NULL : &f->slots[node->result]);
    for (int i = 0; i <= node->num_inputs; i++)
        rk_tensor_release(f->operands[i]);
    drop_if_last_use(f, node->result, index);
    return status;
}

static rk_status run(const frame *f, rk_tensor *const *inputs) {
    const rk_graph *graph = f->graph;
    for (int i = 0; i < graph->inputs.count; i++)
        for (int part = 0; part < graph->inputs.items[i].num_parts; part++)
            f->slots[graph->inputs.items[i].slots[part]] = rk_tensor_retain(rki_part(inputs[i], part));
    for (int i = 0; i < graph->nodes.count; i++)
        RKI_TRY(run_node(f, i));
    for (int i = 0; i < graph->outputs.count; i++) {
        const rki_port *port = &graph->outputs.items[i];
        rk_tensor *parts[RKI_NUM_PARTS] = {0};
        for (int part = 0; part < port->num_parts; part++)
            parts[part] = tensor_in(f, port->slots[part]);
        if (port->num_parts == 1)
            f->outputs[i] = rk_tensor_retain(parts[0]);
        else
            RKI_TRY(rki_tensor_from_parts(parts, &f->outputs[i]));
    }
    return RK_OK;
}

rk_status rk_graph_replay(const rk_graph *graph, rk_tensor *const *inputs, int num_inputs, rk_tensor **outputs) {
    if (!graph || !graph->has_ended)
        return RKI_FAIL(RK_ERROR_STATE, "graph: its recording has not ended");
    if (graph->obstacle)
        return RKI_FAIL(RK_ERROR_STATE, "graph: cannot be replayed, because %s", graph->obstacle);
    if (!outputs && graph->outputs.count > 0)
        return RKI_FAIL(RK_ERROR_VALUE, "graph: the result pointer is NULL");
    if (!rk_graph_accepts(graph, inputs, num_inputs))
        return RKI_FAIL(RK_ERROR_VALUE,
                        "graph: the inputs are not like those that were recorded; see rk_graph_accepts");
    const int num_slots = graph->slots.count, num_outputs = graph->outputs.count;
    rk_tensor **references =
        calloc((size_t)num_slots + (size_t)num_outputs + (size_t)graph->most_operands + 1, sizeof(rk_tensor *));
    if (!references)
        return RKI_OUT_OF_MEMORY();
    const frame f = {graph, references, references + num_slots + num_outputs, references + num_slots,
                     rk_is_recording()};
    const bool deferred = rki_defer_checks();
    const rk_status status = rki_resume_checks(deferred, run(&f, inputs));
    for (int i = 0; i < num_slots; i++)
        rk_tensor_release(f.slots[i]);
    for (int i = 0; i < num_outputs; i++) {
        if (status == RK_OK)
            outputs[i] = f.outputs[i];
        else
            rk_tensor_release(f.outputs[i]);
    }
    free(references);
    return status;
}
