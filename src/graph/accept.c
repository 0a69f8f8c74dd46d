/* Whether a graph can be replayed on some inputs. */
#include "graph/aliasing.h"

/* Among so few inputs, a search is cheaper than a hash map. */
#define MOST_SEARCHED_SLOTS 64

static bool fits(const rk_graph *graph, const rk_tensor *tensor, int slot) {
    const rki_spec *recorded = &graph->slots.items[slot].spec;
    if (tensor->dtype != recorded->dtype || tensor->ndim != recorded->ndim || tensor->backend != recorded->backend)
        return false;
    if (graph->slots.items[slot].has_fixed_depth &&
        tensor->shape[tensor->ndim - 1] != recorded->shape[tensor->ndim - 1])
        return false;
    if (!graph->read_a_size || graph->graph_break)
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

/* Like first_slot_with, but uses and extends a map of the inputs so far. Gives RKI_NO_SLOT if the map cannot grow. */
static int note_first_slot(rki_dict *first_slots, uint64_t identity, int slot) {
    const int first = rki_dict_get(first_slots, identity);
    return first >= 0 ? first : rki_dict_set(first_slots, identity, slot) ? slot : RKI_NO_SLOT;
}

static bool have_same_identities(const rk_graph *graph, rk_tensor *const *inputs) {
    rki_dict first_slots = {0};
    bool is_same = true, searches = graph->input_slots.count <= MOST_SEARCHED_SLOTS;
    for (int i = 0; i < graph->inputs.count && is_same; i++) {
        const rki_port *port = &graph->inputs.items[i];
        for (int part = 0; part < port->num_parts && is_same; part++) {
            const rki_input_slot recorded = graph->input_slots.items[port->slots[part]];
            const uint64_t identity = rki_part(inputs[i], part)->identity;
            const int noted = searches ? RKI_NO_SLOT : note_first_slot(&first_slots, identity, port->slots[part]);
            searches = noted == RKI_NO_SLOT;
            is_same = (searches ? first_slot_with(graph, inputs, identity) : noted) == recorded.first_equal &&
                      rki_dict_get(&graph->captured_identities, identity) ==
                          rki_dict_get(&graph->captured_identities, recorded.identity);
        }
    }
    rki_dict_clear(&first_slots);
    return is_same;
}

bool rk_graph_accepts(const rk_graph *graph, rk_tensor *const *inputs, int num_inputs) {
    if (!graph || num_inputs != graph->inputs.count || (num_inputs > 0 && !inputs))
        return false;
    for (int i = 0; i < num_inputs; i++) {
        const rki_port *port = &graph->inputs.items[i];
        if (!inputs[i] || rki_count_parts(inputs[i]) != port->num_parts)
            return false;
        for (int part = 0; part < port->num_parts; part++)
            if (!fits(graph, rki_part(inputs[i], part), port->slots[part]))
                return false;
    }
    return graph->graph_break || !graph->has_tape ||
           (have_same_identities(graph, inputs) && rki_aliasing_of(graph, inputs) == graph->aliasing);
}
