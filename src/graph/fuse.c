#include "graph/fuse.h"

#include "ops/index/coalesce.h"
#include "ops/index/groups.h"
#include "ops/index/lookup.h"
#include "ops/optim/update.h"

#include <stdlib.h>
#include <string.h>

/* ---- Updates. `own` points at one parameter's operands. Nodes that become unused are dropped later. ---- */

/* The node that makes a slot, if it has that role. */
static rki_node *source_of(const rki_analysis *analysis, int slot, rki_role role) {
    const int index = slot == RKI_NO_SLOT ? RKI_NO_NODE : analysis->facts[slot].source;
    return index != RKI_NO_NODE && rki_node_at(analysis, index)->op->role == role ? rki_node_at(analysis, index) : NULL;
}

/* An update keeps no part of its gradient, and so needs no copy of one. */
static void skip_copy(const rki_analysis *analysis, int *slot) {
    const rki_node *copy = source_of(analysis, *slot, RKI_OWNS);
    if (copy && analysis->facts[*slot].num_uses == 1 && rki_can_postpone(analysis, copy))
        *slot = copy->operands[0];
}

/* The node with that role whose results are the gradient's indices and values, if nothing else uses those. */
static rki_node *backward_node(const rki_analysis *analysis, const int *own, rki_role role) {
    rki_node *node = source_of(analysis, own[RKI_GRAD_INDICES], role);
    const bool is_the_gradient =
        node && own[RKI_GRAD_INDICES] == node->result && own[RKI_GRAD_VALUES] == node->result + 1;
    if (!is_the_gradient || analysis->facts[node->result].num_uses > 1 ||
        analysis->facts[node->result + 1].num_uses > 1)
        return NULL;
    return node;
}

/* The update checks the gradient's shape against the parameter's. Ids that were checked against the table which gave
 * that shape are therefore valid for the parameter. */
static bool gives_gradient_shape(const rki_analysis *analysis, const int *own, int table) {
    const rki_node *meta = source_of(analysis, own[RKI_GRAD_META], RKI_MAKES_META);
    return meta && meta->operands[0] == table;
}

static void use_groups(int *own, int groups, int values) {
    own[RKI_GRAD_INDICES] = own[RKI_GRAD_LIVE_COUNT] = RKI_NO_SLOT;
    own[RKI_GRAD_GROUPS] = groups;
    own[RKI_GRAD_VALUES] = values;
}

/* Replaces the lookup's backward op by a grouping, which makes the same checks at the same point in the program. */
static bool absorb_lookup(const rki_analysis *analysis, int *own) {
    rki_node *backward = backward_node(analysis, own, RKI_LOOKS_UP_BACK);
    if (!backward)
        return false;
    const int *inputs = backward->operands, index = analysis->facts[backward->result].source;
    /* The backward op copies a 0-d dout from the host to the GPU, which an update would not. */
    const rki_slot *slots = analysis->graph->slots.items;
    const bool moves_dout = slots[inputs[RKI_LOOKUP_DOUT]].spec.backend != slots[backward->result].spec.backend;
    if (moves_dout || !gives_gradient_shape(analysis, own, inputs[RKI_LOOKUP_TABLE]) ||
        rki_is_written_since(analysis, inputs[RKI_LOOKUP_DOUT], index))
        return false;
    rki_node *group = rki_new_node(&rki_group_op, backward->attrs, 2);
    if (!group)
        return false;
    group->operands[0] = inputs[RKI_LOOKUP_IDS];
    group->operands[1] = inputs[RKI_LOOKUP_TABLE];
    group->result = backward->result;
    group->num_results = 1;
    use_groups(own, group->result, inputs[RKI_LOOKUP_DOUT]);
    analysis->program->nodes.items[index] = group;
    free(backward);
    return true;
}

static bool absorb_sums(const rki_analysis *analysis, int *own) {
    const rki_node *sums = backward_node(analysis, own, RKI_SUMS_GROUPS);
    if (!sums)
        return false;
    const int *inputs = sums->operands;
    const rki_node *group = source_of(analysis, inputs[RKI_SUMMED_GROUPS], RKI_GROUPS);
    /* 16-bit sums are rounded on their way to memory, which the fused op would not do. */
    const bool rounds = rki_is_half(analysis->graph->slots.items[own[RKI_GRAD_VALUES]].spec.dtype);
    const int index = analysis->facts[sums->result].source;
    const int weights = inputs[RKI_SUMMED_WEIGHTS];
    const bool has_heads = weights != RKI_NO_SLOT && analysis->graph->slots.items[weights].spec.ndim > 1;
    if (!group || !gives_gradient_shape(analysis, own, group->operands[1]) || rounds || has_heads ||
        rki_is_written_since(analysis, inputs[RKI_SUMMED_VALUES], index) ||
        rki_is_written_since(analysis, inputs[RKI_SUMMED_WEIGHTS], index))
        return false;
    use_groups(own, inputs[RKI_SUMMED_GROUPS], inputs[RKI_SUMMED_VALUES]);
    own[RKI_GRAD_LABELS] = inputs[RKI_SUMMED_LABELS];
    own[RKI_GRAD_WEIGHTS] = inputs[RKI_SUMMED_WEIGHTS];
    return true;
}

/* A later pass may find a way not to store the rows of such a gradient. */
static bool joins_lookups(const rki_analysis *analysis, const int *own) {
    return own[RKI_GRAD_INDICES] != RKI_NO_SLOT && rki_holds_lookup_gradients(analysis, own[RKI_GRAD_VALUES]);
}

void rki_fuse_update(rki_analysis *analysis, int index) {
    rki_node *update = rki_node_at(analysis, index);
    if (update->op->role != RKI_UPDATES)
        return;
    const int num_params = rki_count_params(update->attrs, update->num_inputs);
    rki_update_attrs attrs = *(const rki_update_attrs *)update->attrs;
    attrs.inputs_per_param = RKI_PER_FUSED_PARAM;
    rki_node *fused = rki_new_node(&rki_backward_and_update_op, &attrs, rki_first_input_of_param(&attrs, num_params));
    if (!fused)
        return;
    memcpy(fused->operands, update->operands, RKI_NUM_SCALARS * sizeof(int));
    bool has_absorbed = false;
    for (int param = 0; param < num_params; param++) {
        int *plain = update->operands + rki_first_input_of_param(update->attrs, param);
        skip_copy(analysis, &plain[RKI_GRAD_INDICES]);
        skip_copy(analysis, &plain[RKI_GRAD_VALUES]);
        int *own =
            memcpy(fused->operands + rki_first_input_of_param(&attrs, param), plain, RKI_PER_PARAM * sizeof(int));
        has_absorbed |= absorb_sums(analysis, own) || absorb_lookup(analysis, own) || joins_lookups(analysis, own);
    }
    analysis->program->nodes.items[index] = has_absorbed ? fused : update;
    free(has_absorbed ? update : fused);
}

/* ---- Chains ---- */

static int64_t recorded_size(const rki_analysis *analysis, int slot) {
    const rki_spec *spec = &analysis->graph->slots.items[slot].spec;
    return rki_product(spec->shape, 0, spec->ndim);
}

static bool can_chain(const rki_analysis *analysis, const rki_node *node, const rki_node *earlier) {
    if (earlier->execution != RKI_RUNS || earlier->linking.compute != node->linking.compute || earlier->linking.sums ||
        node->chain_length + earlier->chain_length + 2 > RKI_MAX_LINKS)
        return false;
    for (int i = 0; i < earlier->chain_length; i++)
        if (!rki_can_postpone(analysis, rki_node_at(analysis, earlier->chain[i])))
            return false;
    return rki_can_postpone(analysis, earlier) &&
           (node->linking.sums || recorded_size(analysis, earlier->result) == recorded_size(analysis, node->result));
}

void rki_extend_chain(rki_analysis *analysis, int index) {
    rki_node *node = rki_node_at(analysis, index);
    /* A chain ends in its compute type, so a comparison can only begin one. */
    if (node->execution != RKI_RUNS || !node->linking.compute ||
        analysis->graph->slots.items[node->result].spec.dtype != node->linking.compute)
        return;
    for (int i = 0; i < node->num_inputs; i++) {
        const rki_slot_facts *facts = &analysis->facts[node->operands[i]];
        rki_node *earlier = facts->source == RKI_NO_NODE ? NULL : rki_node_at(analysis, facts->source);
        if (!earlier || facts->reader != index || !can_chain(analysis, node, earlier))
            continue;
        for (int link = 0; link < earlier->chain_length; link++)
            node->chain[node->chain_length++] = earlier->chain[link];
        node->chain[node->chain_length++] = facts->source;
        earlier->chain_length = 0;
        earlier->execution = RKI_IN_CHAIN;
    }
}
