/* The passes that keep results out of memory: a gradient's sums inside its update, and chains of element-wise ops. */
#include "graph/plan.h"
#include "ops/optim/update.h"

/* The node that makes a slot, if it has that role and the slot has so many uses; 0 stands for any number. */
static rki_node *source_of(const rki_planner *planner, int slot, rki_role role, int num_uses) {
    const rki_facts *facts = &planner->facts[slot];
    rki_node *node = facts->source == RKI_NO_NODE ? NULL : rki_node_at(planner, facts->source);
    return node && node->op->traits.role == role && (!num_uses || facts->num_uses == num_uses) ? node : NULL;
}

/* Whether the node being visited would see the inputs that an earlier one saw. */
static bool can_postpone(const rki_planner *planner, const rki_node *node) {
    return !rki_inputs_written_since(planner, node, planner->facts[node->result].source);
}

/* ---- Updates. The nodes that they no longer use are dropped later. ---- */

/* An update keeps no part of its gradient, and so needs no copy of one. */
static void borrow(const rki_planner *planner, int *slot) {
    const rki_node *own = *slot == RKI_NO_SLOT ? NULL : source_of(planner, *slot, RKI_OWNS, 1);
    if (own && can_postpone(planner, own))
        *slot = own->operands[0];
}

/* A lookup's gradient lists its ids only for the update to group them. */
static void take_groups(const rki_planner *planner, int *own, int table) {
    rki_node *resolve = source_of(planner, own[RKI_GRAD_INDICES], RKI_RESOLVES, 1);
    if (!resolve || resolve->operands[1] != table)
        return;
    resolve->op = &rki_group_op;
    own[RKI_GRAD_GROUPS] = own[RKI_GRAD_INDICES];
    own[RKI_GRAD_INDICES] = RKI_NO_SLOT;
}

static void take_sums(const rki_planner *planner, int *own, int table) {
    const rki_node *sums = source_of(planner, own[RKI_GRAD_VALUES], RKI_SUMS_GROUPS, 1);
    if (!sums || sums->operands[RKI_SUMMED_ROWS] != own[RKI_GRAD_INDICES] ||
        !source_of(planner, own[RKI_GRAD_INDICES], RKI_LISTS_ROWS, 2))
        return;
    const int *terms = sums->operands, index = planner->facts[sums->result].source;
    const rki_node *group = source_of(planner, terms[RKI_SUMMED_GROUPS], RKI_GROUPS, 0);
    /* 16-bit sums are rounded on their way to memory. Nothing ever writes to groups or labels. */
    if (!group || group->operands[1] != table || rki_is_half(planner->graph->slots.items[sums->result].spec.dtype) ||
        rki_is_written_since(planner, terms[RKI_SUMMED_VALUES], index) ||
        rki_is_written_since(planner, terms[RKI_SUMMED_WEIGHTS], index))
        return;
    own[RKI_GRAD_INDICES] = RKI_NO_SLOT;
    own[RKI_GRAD_VALUES] = terms[RKI_SUMMED_VALUES];
    own[RKI_GRAD_GROUPS] = terms[RKI_SUMMED_GROUPS];
    own[RKI_GRAD_LABELS] = terms[RKI_SUMMED_LABELS];
    own[RKI_GRAD_WEIGHTS] = terms[RKI_SUMMED_WEIGHTS];
}

void rki_fuse_update(rki_planner *planner, int index) {
    rki_node *node = rki_node_at(planner, index);
    if (node->op->traits.role != RKI_UPDATES)
        return;
    for (int *own = node->operands + RKI_NUM_SCALARS; own < node->operands + node->num_inputs; own += RKI_PER_PARAM) {
        borrow(planner, &own[RKI_GRAD_INDICES]);
        borrow(planner, &own[RKI_GRAD_VALUES]);
        /* The update checks the outline against the parameter, and that bounds the groups of the outline's table. */
        const rki_node *outline =
            own[RKI_GRAD_OUTLINE] == RKI_NO_SLOT ? NULL : source_of(planner, own[RKI_GRAD_OUTLINE], RKI_OUTLINES, 0);
        if (!outline)
            continue;
        take_sums(planner, own, outline->operands[0]);
        if (own[RKI_GRAD_INDICES] != RKI_NO_SLOT)
            take_groups(planner, own, outline->operands[0]);
    }
}

/* ---- Chains ---- */

static int64_t recorded_size(const rki_planner *planner, int slot) {
    const rki_spec *spec = &planner->graph->slots.items[slot].spec;
    return rki_product(spec->shape, 0, spec->ndim);
}

static bool can_chain(const rki_planner *planner, const rki_node *node, const rki_node *earlier) {
    if (earlier->fate != RKI_RUNS || earlier->linking.compute != node->linking.compute || earlier->linking.sums ||
        node->chain_length + earlier->chain_length + 2 > RKI_MAX_LINKS)
        return false;
    for (int i = 0; i < earlier->chain_length; i++)
        if (!can_postpone(planner, rki_node_at(planner, earlier->chain[i])))
            return false;
    return can_postpone(planner, earlier) &&
           (node->linking.sums || recorded_size(planner, earlier->result) == recorded_size(planner, node->result));
}

void rki_extend_chain(rki_planner *planner, int index) {
    rki_node *node = rki_node_at(planner, index);
    /* A chain ends in its compute type, so a comparison can only begin one. */
    if (node->fate != RKI_RUNS || !node->linking.compute ||
        planner->graph->slots.items[node->result].spec.dtype != node->linking.compute)
        return;
    for (int i = 0; i < node->num_inputs; i++) {
        const rki_facts *facts = &planner->facts[node->operands[i]];
        rki_node *earlier = facts->source == RKI_NO_NODE ? NULL : rki_node_at(planner, facts->source);
        if (!earlier || facts->reader != index || !can_chain(planner, node, earlier))
            continue;
        for (int link = 0; link < earlier->chain_length; link++)
            node->chain[node->chain_length++] = earlier->chain[link];
        node->chain[node->chain_length++] = facts->source;
        earlier->chain_length = 0;
        earlier->fate = RKI_CHAINED;
    }
}
