#include "graph/plan.h"

#include "graph/fuse.h"
#include "graph/laziness.h"
#include "graph/share.h"

#include <limits.h>
#include <stdlib.h>

static bool is_removable(const rki_analysis *analysis, const rki_node *node) {
    for (int i = 0; i < node->num_results; i++)
        if (analysis->facts[node->result + i].num_uses > 0)
            return false;
    return node->num_results > 0 && node->op->flags & RKI_REFUSES_NOTHING;
}

static bool needs_only_checks(const rki_analysis *analysis, const rki_node *node) {
    const bool is_described_by_check = node->op->role == RKI_COMPUTES || node->op->role == RKI_OWNS;
    return is_described_by_check && node->num_results == 1 && analysis->facts[node->result].reader == RKI_NO_NODE;
}

static void drop_dead_nodes(const rki_analysis *analysis) {
    rki_node **nodes = analysis->program->nodes.items;
    int *count = &analysis->program->nodes.count, kept = 0;
    rki_reset_facts(analysis);
    for (int index = *count - 1; index >= 0; index--) {
        if (is_removable(analysis, nodes[index])) {
            free(nodes[index]);
            nodes[index] = NULL;
            continue;
        }
        if (needs_only_checks(analysis, nodes[index]))
            nodes[index]->execution = RKI_ONLY_CHECKS;
        rki_note_uses(analysis, index);
    }
    for (int index = 0; index < *count; index++)
        if (nodes[index])
            nodes[kept++] = nodes[index];
    *count = kept;
}

static void note_operands(rki_analysis *analysis, int index) {
    rki_node *node = rki_node_at(analysis, index);
    node->writes = node->operands[node->num_inputs] != RKI_NO_SLOT;
    for (int i = 0; i < node->num_inputs; i++) {
        node->has_steady_inputs |=
            node->operands[i] != RKI_NO_SLOT && rki_operand_is(node, i, RKI_GROUPED | RKI_STEADY);
        node->writes |= rki_operand_is(node, i, RKI_WRITTEN);
    }
}

static void keep_until(int *last_uses, const rki_node *node, int index) {
    for (int i = 0; i <= node->num_inputs; i++)
        if (node->operands[i] != RKI_NO_SLOT)
            last_uses[node->operands[i]] = index;
    for (int i = 0; i < node->num_results; i++)
        last_uses[node->result + i] = index;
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
        if (node->num_inputs >= program->most_operands)
            program->most_operands = node->num_inputs + 1;
    }
    for (int i = 0; i < graph->outputs.count; i++)
        for (int part = 0; part < graph->outputs.items[i].num_parts; part++)
            last_uses[graph->outputs.items[i].slots[part]] = INT_MAX;
    return true;
}

bool rki_plan(rk_graph *graph) {
    rki_analysis analysis = {.graph = graph,
                             .program = &graph->planned,
                             .facts = malloc(((size_t)graph->slots.count + 1) * sizeof(rki_slot_facts))};
    bool can_plan = analysis.facts && rki_copy_nodes(&graph->recorded, &graph->planned);
    if (can_plan) {
        drop_dead_nodes(&analysis);
        rki_run_passes(&analysis, (rki_pass *[]){rki_fuse_update, NULL});
        drop_dead_nodes(&analysis);
        can_plan = rki_plan_laziness(&analysis);
        rki_run_passes(&analysis, (rki_pass *[]){rki_extend_chain, rki_share_grouping, rki_join_parallel_group,
                                                 note_operands, NULL});
    }
    free(analysis.facts);
    return can_plan && find_last_uses(graph, &graph->recorded) && find_last_uses(graph, &graph->planned);
}
