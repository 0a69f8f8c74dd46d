#include "graph/analysis.h"

bool rki_needs_elements(const rki_node *node, int operand) {
    if (node->operands[operand] == RKI_NO_SLOT || node->execution == RKI_ONLY_CHECKS ||
        !(node->op->run || node->op->make))
        return false;
    return operand == node->num_inputs || !rki_operand_is(node, operand, RKI_SHAPE_ONLY);
}

bool rki_is_written_since(const rki_analysis *analysis, int slot, int first) {
    return slot != RKI_NO_SLOT && analysis->facts[analysis->facts[slot].base].last_write >= first;
}

bool rki_inputs_written_since(const rki_analysis *analysis, const rki_node *node, int first) {
    for (int i = 0; i < node->num_inputs; i++)
        if (rki_needs_elements(node, i) && rki_is_written_since(analysis, node->operands[i], first))
            return true;
    return false;
}

bool rki_can_postpone(const rki_analysis *analysis, const rki_node *node) {
    return !rki_inputs_written_since(analysis, node, analysis->facts[node->result].source);
}

void rki_reset_facts(const rki_analysis *analysis) {
    const rk_graph *graph = analysis->graph;
    for (int slot = 0; slot <= graph->slots.count; slot++)
        analysis->facts[slot] = (rki_slot_facts){.source = RKI_NO_NODE,
                                                 .reader = RKI_NO_NODE,
                                                 .base = graph->slots.count,
                                                 .last_write = RKI_NO_NODE,
                                                 .last_grouper = RKI_NO_NODE};
    for (int i = 0; i < graph->outputs.count; i++) {
        for (int part = 0; part < graph->outputs.items[i].num_parts; part++) {
            rki_slot_facts *facts = &analysis->facts[graph->outputs.items[i].slots[part]];
            facts->num_uses++;
            facts->reader = RKI_MANY_NODES;
        }
    }
}

void rki_note_uses(const rki_analysis *analysis, int index) {
    const rki_node *node = rki_node_at(analysis, index);
    const bool is_unread_view = node->op->role == RKI_VIEWS && analysis->facts[node->result].reader == RKI_NO_NODE;
    for (int i = 0; i <= node->num_inputs; i++) {
        if (node->operands[i] == RKI_NO_SLOT)
            continue;
        rki_slot_facts *facts = &analysis->facts[node->operands[i]];
        facts->num_uses++;
        if (rki_needs_elements(node, i) && !is_unread_view)
            facts->reader = facts->reader == RKI_NO_NODE || facts->reader == index ? index : RKI_MANY_NODES;
    }
}

/* See rki_op.make for the input that each result may share memory with. */
static void note_results(const rki_analysis *analysis, int index) {
    const rki_node *node = rki_node_at(analysis, index);
    for (int slot = node->result, viewed = 0; slot < node->result + node->num_results; slot++, viewed++) {
        while (viewed < node->num_inputs && !(node->op->make && rki_needs_elements(node, viewed)))
            viewed++;
        analysis->facts[slot].source = index;
        analysis->facts[slot].base = viewed < node->num_inputs ? analysis->facts[node->operands[viewed]].base : slot;
    }
}

static void note_writes(const rki_analysis *analysis, int index) {
    const rki_node *node = rki_node_at(analysis, index);
    for (int i = 0; i <= node->num_inputs; i++)
        if (node->operands[i] != RKI_NO_SLOT && (i == node->num_inputs || rki_operand_is(node, i, RKI_WRITTEN)))
            analysis->facts[analysis->facts[node->operands[i]].base].last_write = index;
}

void rki_run_passes(rki_analysis *analysis, rki_pass *const *passes) {
    const int count = analysis->program->nodes.count;
    rki_reset_facts(analysis);
    for (int index = count - 1; index >= 0; index--)
        rki_note_uses(analysis, index);
    for (int index = 0; index < count; index++) {
        note_results(analysis, index);
        for (int pass = 0; passes[pass]; pass++)
            passes[pass](analysis, index);
        note_writes(analysis, index);
    }
}

bool rki_holds_lookup_gradients(const rki_analysis *analysis, int slot) {
    for (int index; (index = analysis->facts[slot].source) != RKI_NO_NODE;) {
        const rki_node *node = rki_node_at(analysis, index);
        const rki_fusion fusion = node->op->fusion;
        if (fusion != RKI_CONCATENATES && fusion != RKI_GATHERS && fusion != RKI_CLIPS && node->op->role != RKI_OWNS)
            return node->op->role == RKI_LOOKS_UP_BACK;
        slot = node->operands[0];
    }
    return false;
}
