#include "graph/share.h"

static bool have_same_rule(const rki_node *first, const rki_node *second) {
    const rki_id_rule *a = &((const rki_indexing *)first->attrs)->rule,
                      *b = &((const rki_indexing *)second->attrs)->rule;
    return a->bounds == b->bounds && a->offset == b->offset && a->has_padding_id == b->has_padding_id &&
           a->padding_id == b->padding_id;
}

static int grouped_slot(const rki_node *node) {
    for (int i = 0; i < node->num_inputs; i++)
        if (rki_operand_is(node, i, RKI_GROUPED))
            return node->operands[i];
    return RKI_NO_SLOT;
}

void rki_share_grouping(rki_analysis *analysis, int index) {
    rki_node *node = rki_node_at(analysis, index);
    const int ids = grouped_slot(node);
    if (ids == RKI_NO_SLOT || ((const rki_indexing *)node->attrs)->form != RKI_ON_AXIS)
        return;
    const int before = analysis->facts[ids].last_grouper;
    analysis->facts[ids].last_grouper = index;
    rki_node *earlier = before == RKI_NO_NODE ? NULL : rki_node_at(analysis, before);
    if (!earlier || !have_same_rule(earlier, node) || rki_is_written_since(analysis, ids, before))
        return;
    if (!earlier->grouping)
        earlier->grouping = ++analysis->program->num_groupings;
    node->grouping = earlier->grouping;
    node->ends_grouping = true;
    earlier->ends_grouping = false;
}

static bool can_run_at(const rki_analysis *analysis, const rki_node *node, int place) {
    for (int i = 0; i < node->num_inputs; i++)
        if (node->operands[i] != RKI_NO_SLOT && analysis->facts[node->operands[i]].source >= place)
            return false;
    return !rki_inputs_written_since(analysis, node, place);
}

/* A node that takes its groups from an earlier one has nothing to do in parallel. */
void rki_join_parallel_group(rki_analysis *analysis, int index) {
    const rki_node *node = rki_node_at(analysis, index);
    const rki_role role = node->op->role;
    if ((role != RKI_LOOKS_UP && role != RKI_GROUPS) || node->num_results != 1 || node->execution != RKI_RUNS ||
        node->num_inputs > RKI_LISTED_INPUTS || node->grouping || ((const rki_indexing *)node->attrs)->axis != 0 ||
        rki_is_gpu(analysis->graph->slots.items[node->result].spec.backend))
        return;
    rki_parallel_group *group = role == RKI_GROUPS ? &analysis->groupings : &analysis->lookups;
    if (group->count == 0 || group->count == RKI_MAX_PARALLEL_NODES || !can_run_at(analysis, node, group->first)) {
        *group = (rki_parallel_group){.first = index, .last = index, .count = 1};
        return;
    }
    rki_node_at(analysis, group->first)->leads_parallel_group = true;
    rki_node_at(analysis, group->last)->next_in_parallel_group = index;
    group->last = index;
    group->count++;
}
