/* Plans a recorded program: what each node needs, which nodes nothing needs, and when each tensor can go. */
#include "graph/plan.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

static bool writes_its_inputs(const rki_node *node) {
    return node->op->flags & RKI_NO_RESULT && node->op->run;
}

/* Whether a node needs the elements of operand `index`. */
static bool needs_elements(const rki_node *node, int index) {
    if (node->operands[index] == RKI_NO_SLOT || node->fate == RKI_DROPPED || !(node->op->run || node->op->make))
        return false;
    return index == node->num_inputs || !rki_has_input(node->op->traits.shapes_only, index);
}

bool rki_is_written_since(const rki_planner *planner, int slot, int first) {
    return slot != RKI_NO_SLOT && planner->facts[planner->facts[slot].base].last_write >= first;
}

bool rki_inputs_written_since(const rki_planner *planner, const rki_node *node, int first) {
    for (int i = 0; i < node->num_inputs; i++)
        if (needs_elements(node, i) && rki_is_written_since(planner, node->operands[i], first))
            return true;
    return false;
}

/* ---- Surveying ---- */

static void start_survey(const rki_planner *planner) {
    const rk_graph *graph = planner->graph;
    for (int slot = 0; slot <= graph->slots.count; slot++)
        planner->facts[slot] = (rki_facts){RKI_NO_NODE, 0, RKI_NO_NODE, graph->slots.count, RKI_NO_NODE, RKI_NO_NODE};
    for (int i = 0; i < graph->outputs.count; i++) {
        for (int part = 0; part < graph->outputs.items[i].num_parts; part++) {
            rki_facts *facts = &planner->facts[graph->outputs.items[i].slots[part]];
            facts->num_uses++;
            facts->reader = RKI_MANY_NODES;
        }
    }
}

static void note_uses(const rki_planner *planner, int index) {
    const rki_node *node = rki_node_at(planner, index);
    const bool is_unread_view =
        node->op->traits.role == RKI_VIEWS && planner->facts[node->result].reader == RKI_NO_NODE;
    for (int i = 0; i <= node->num_inputs; i++) {
        if (node->operands[i] == RKI_NO_SLOT)
            continue;
        rki_facts *facts = &planner->facts[node->operands[i]];
        facts->num_uses++;
        if (needs_elements(node, i) && !is_unread_view)
            facts->reader = facts->reader == RKI_NO_NODE || facts->reader == index ? index : RKI_MANY_NODES;
    }
}

static void note_result(const rki_planner *planner, int index) {
    const rki_node *node = rki_node_at(planner, index);
    int viewed = 0;
    while (viewed < node->num_inputs && !(node->op->make && needs_elements(node, viewed)))
        viewed++;
    planner->facts[node->result].source = index;
    planner->facts[node->result].base =
        viewed < node->num_inputs ? planner->facts[node->operands[viewed]].base : node->result;
}

static void note_writes(const rki_planner *planner, int index) {
    const rki_node *node = rki_node_at(planner, index);
    for (int i = writes_its_inputs(node) ? 0 : node->num_inputs; i <= node->num_inputs; i++)
        if (node->operands[i] != RKI_NO_SLOT)
            planner->facts[planner->facts[node->operands[i]].base].last_write = index;
}

/* Surveys the program, and then calls each of the passes, up to a NULL, on each node. */
static void walk(rki_planner *planner, void (*const *passes)(rki_planner *planner, int index)) {
    const int count = planner->program->nodes.count;
    start_survey(planner);
    for (int index = count - 1; index >= 0; index--)
        note_uses(planner, index);
    for (int index = 0; index < count; index++) {
        if (rki_node_at(planner, index)->result != RKI_NO_SLOT)
            note_result(planner, index);
        for (int pass = 0; passes[pass]; pass++)
            passes[pass](planner, index);
        note_writes(planner, index);
    }
}

/* ---- The passes that go backwards ---- */

static void drop_dead_nodes(const rki_planner *planner) {
    rki_node **nodes = planner->program->nodes.items;
    int *count = &planner->program->nodes.count, kept = 0;
    start_survey(planner);
    for (int index = *count - 1; index >= 0; index--) {
        rki_node *node = nodes[index];
        const rki_role role = node->op->traits.role;
        const rki_facts *result = node->result == RKI_NO_SLOT ? NULL : &planner->facts[node->result];
        if (result && result->num_uses == 0 && role >= RKI_OUTLINES) {
            free(node);
            nodes[index] = NULL;
            continue;
        }
        if (result && result->reader == RKI_NO_NODE && (role == RKI_COMPUTES || role == RKI_OWNS))
            node->fate = RKI_DROPPED;
        note_uses(planner, index);
    }
    for (int index = 0; index < *count; index++)
        if (nodes[index])
            nodes[kept++] = nodes[index];
    *count = kept;
}

/* A GPU need not tell the host a size that only ops which take padding will see. */
static void allow_padding(rk_graph *graph) {
    for (int i = graph->planned.nodes.count - 1; i >= 0; i--) {
        rki_node *node = graph->planned.nodes.items[i];
        if (node->result == RKI_NO_SLOT)
            continue;
        const rki_slot result = graph->slots.items[node->result];
        node->may_pad = !result.needs_true_size && rki_is_gpu(result.spec.backend);
        for (int input = 0; input < node->num_inputs && !(node->op->flags & RKI_ABSORBS_PADDING); input++)
            if (node->operands[input] != RKI_NO_SLOT)
                graph->slots.items[node->operands[input]].needs_true_size |= result.needs_true_size;
    }
}

/* ---- Lifetimes ---- */

static void keep_until(int *last_uses, const rki_node *node, int index) {
    for (int i = 0; i <= node->num_inputs; i++)
        if (node->operands[i] != RKI_NO_SLOT)
            last_uses[node->operands[i]] = index;
    if (node->result != RKI_NO_SLOT)
        last_uses[node->result] = index;
}

static bool find_last_uses(const rk_graph *graph, rki_program *program) {
    int *last_uses = program->last_uses = calloc((size_t)graph->slots.count + 1, sizeof(int));
    if (!last_uses)
        return false;
    for (int index = 0; index < program->nodes.count; index++) {
        const rki_node *node = program->nodes.items[index];
        keep_until(last_uses, node, index);
        for (int i = 0; i < node->chain_length; i++)
            keep_until(last_uses, program->nodes.items[node->chain[i]], index);
    }
    for (int i = 0; i < graph->outputs.count; i++)
        for (int part = 0; part < graph->outputs.items[i].num_parts; part++)
            last_uses[graph->outputs.items[i].slots[part]] = INT_MAX;
    return true;
}

static bool copy_nodes(const rki_program *from, rki_program *to) {
    for (int index = 0; index < from->nodes.count; index++) {
        const rki_node *node = from->nodes.items[index];
        rki_node *copy = rki_new_node(node->op, node->attrs, node->num_inputs);
        if (!copy || !RKI_PUSH(to->nodes, copy)) {
            free(copy);
            return false;
        }
        copy->result = node->result;
        copy->linking = node->linking;
        memcpy(copy->operands, node->operands, (size_t)(node->num_inputs + 1) * sizeof(int));
    }
    return true;
}

bool rki_plan(rk_graph *graph) {
    typedef void (*pass)(rki_planner *, int);
    rki_planner planner = {graph, &graph->planned, malloc(((size_t)graph->slots.count + 1) * sizeof(rki_facts))};
    const bool can_plan = planner.facts && copy_nodes(&graph->recorded, &graph->planned);
    if (can_plan) {
        allow_padding(graph);
        walk(&planner, (pass[]){rki_fuse_update, NULL});
        drop_dead_nodes(&planner);
        walk(&planner, (pass[]){rki_extend_chain, rki_share_grouping, rki_join_batch, NULL});
    }
    free(planner.facts);
    return can_plan && find_last_uses(graph, &graph->recorded) && find_last_uses(graph, &graph->planned);
}
