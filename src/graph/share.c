/* The passes that let nodes share work: one grouping of the same ids, and one parallel job for many tables. */
#include "dispatch/indexing.h"
#include "graph/plan.h"

static bool have_same_rule(const rki_node *first, const rki_node *second) {
    const rki_id_rule *a = &((const rki_indexing *)first->attrs)->rule,
                      *b = &((const rki_indexing *)second->attrs)->rule;
    return a->bounds == b->bounds && a->offset == b->offset && a->has_padding_id == b->has_padding_id &&
           a->padding_id == b->padding_id;
}

void rki_share_grouping(rki_planner *planner, int index) {
    rki_node *node = rki_node_at(planner, index);
    if (!node->op->traits.grouped || ((const rki_indexing *)node->attrs)->form != RKI_ON_AXIS)
        return;
    const int ids = node->operands[__builtin_ctz(node->op->traits.grouped)], before = planner->facts[ids].last_grouper;
    planner->facts[ids].last_grouper = index;
    rki_node *earlier = before == RKI_NO_NODE ? NULL : rki_node_at(planner, before);
    if (!earlier || !have_same_rule(earlier, node) || rki_is_written_since(planner, ids, before))
        return;
    if (!earlier->grouping)
        earlier->grouping = ++planner->program->num_groupings;
    node->grouping = earlier->grouping;
    node->ends_grouping = true;
    earlier->ends_grouping = false;
}

static bool can_run_at(const rki_planner *planner, const rki_node *node, int place) {
    for (int i = 0; i < node->num_inputs; i++)
        if (node->operands[i] != RKI_NO_SLOT && planner->facts[node->operands[i]].source >= place)
            return false;
    return !rki_inputs_written_since(planner, node, place);
}

/* A node that takes its groups from an earlier one has nothing to do in a batch. */
void rki_join_batch(rki_planner *planner, int index) {
    const rki_node *node = rki_node_at(planner, index);
    const rki_role role = node->op->traits.role;
    if ((role != RKI_LOOKS_UP && role != RKI_GROUPS) || node->result == RKI_NO_SLOT || node->grouping ||
        ((const rki_indexing *)node->attrs)->axis != 0 ||
        rki_is_gpu(planner->graph->slots.items[node->result].spec.backend))
        return;
    struct rki_batch *batch = &planner->batches[role == RKI_GROUPS];
    if (batch->count == 0 || batch->count == RKI_MAX_BATCH || !can_run_at(planner, node, batch->first)) {
        *batch = (struct rki_batch){index, index, 1};
        return;
    }
    rki_node_at(planner, batch->first)->leads_batch = true;
    rki_node_at(planner, batch->last)->next_in_batch = index;
    batch->last = index;
    batch->count++;
}
