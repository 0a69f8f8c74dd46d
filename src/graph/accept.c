#include "graph/accept.h"

#include "core/overlap.h"

/* Among so few tensors, testing every pair is cheaper than sorting or hashing them. */
#define MOST_SEARCHED_SLOTS 64

/* The tensor in an input's slot or a captured one, and NULL for any other. */
static const rk_tensor *tensor_in(const rk_graph *graph, rk_tensor *const *inputs, int slot) {
    if (slot >= graph->input_slots.count)
        return graph->slots.items[slot].captured;
    if (!inputs)
        return graph->input_slots.items[slot].stand_in;
    int input = 0;
    for (int end = graph->inputs.count; end - input > 1;) {
        const int middle = input + (end - input) / 2;
        if (graph->inputs.items[middle].slots[0] <= slot)
            input = middle;
        else
            end = middle;
    }
    return rki_part(inputs[input], slot - graph->inputs.items[input].slots[0]);
}

/* Slots whose sharing of memory with others matters, and the kind of sharing that does. */
typedef struct watch_list {
    const int *slots;
    int count;
    bool any_overlap; /* if false, only what a tape would treat as an alias counts */
} watch_list;

/* What the pair of a watched tensor and a slot adds to the hash. It is a sum, so the pairs may come in any order. */
static uint64_t hash_if_aliases(watch_list list, int place, const rk_tensor *watched, int slot,
                                const rk_tensor *tensor) {
    const uint64_t pair = ((uint64_t)(place + 1) << 32 | (uint64_t)slot) * 0x9e3779b97f4a7c15u;
    if (!tensor || slot == list.slots[place])
        return 0;
    return (list.any_overlap ? rki_may_overlap : rki_are_aliases)(watched, tensor)
               ? (pair ^ pair >> 32) * 0xd6e8feb86659fd93u
               : 0;
}

/* The tensors of the first `end` slots in the order of their addresses, or NULL if memory runs out. */
static rki_region *sorted_slots(const rk_graph *graph, rk_tensor *const *inputs, int end, int *count) {
    rki_region *regions = rki_take_piece((size_t)(end + 1) * sizeof *regions);
    *count = 0;
    for (int slot = 0; regions && slot < end; slot++) {
        const rk_tensor *tensor = tensor_in(graph, inputs, slot);
        if (tensor && tensor->size > 0)
            regions[(*count)++] = rki_region_of(tensor, slot);
    }
    if (regions)
        rki_sort_by_address(regions, *count);
    return regions;
}

/* The hash for the watched inputs, or else for the watched captured tensors. Two captured tensors are the same in every
 * replay, so those are compared with the inputs alone. */
static uint64_t hash_aliases(const rk_graph *graph, rk_tensor *const *inputs, watch_list list, bool of_inputs) {
    const int num_slots = of_inputs ? graph->slots.count : graph->input_slots.count;
    bool should_sort = list.count > MOST_SEARCHED_SLOTS;
    rki_region *regions = NULL;
    int count = 0;
    uint64_t hash = 0;
    for (int i = 0; i < list.count; i++) {
        const int slot = list.slots[i];
        const rk_tensor *watched =
            (slot < graph->input_slots.count) == of_inputs ? tensor_in(graph, inputs, slot) : NULL;
        if (!watched || !(list.any_overlap || rki_may_have_aliases(watched)))
            continue;
        if (should_sort)
            regions = sorted_slots(graph, inputs, num_slots, &count);
        should_sort = false;
        int first = 0, end = num_slots;
        if (regions)
            rki_find_candidates(regions, count, watched, &first, &end);
        for (int at = first; at < end; at++)
            hash += regions ? hash_if_aliases(list, i, watched, regions[at].label, regions[at].tensor)
                            : hash_if_aliases(list, i, watched, at, tensor_in(graph, inputs, at));
    }
    rki_return_piece(regions);
    return hash;
}

static uint64_t hash_list(const rk_graph *graph, rk_tensor *const *inputs, watch_list list) {
    return list.count ? hash_aliases(graph, inputs, list, true) + hash_aliases(graph, inputs, list, false) : 0;
}

uint64_t rki_aliasing_of(const rk_graph *graph, rk_tensor *const *inputs) {
    const watch_list followed = {.slots = graph->watched.items, .count = graph->watched.count};
    const watch_list overwritten = {
        .slots = graph->overwritten.items, .count = graph->overwritten.count, .any_overlap = true};
    /* The factor keeps a pair in one list from passing for the same pair in the other. */
    return hash_list(graph, inputs, followed) + 3 * hash_list(graph, inputs, overwritten);
}

static bool fits(const rk_graph *graph, const rk_tensor *tensor, int slot) {
    const rki_spec *recorded = &graph->slots.items[slot].spec;
    if (tensor->dtype != recorded->dtype || tensor->ndim != recorded->ndim || tensor->backend != recorded->backend ||
        rki_is_keyed(tensor) != (recorded->shape[0] == RK_KEYED))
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
