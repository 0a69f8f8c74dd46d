/* A graph as text. */
#include "graph/analysis.h"
#include "ops/optim/update.h"

#include <stdarg.h>
#include <stdio.h>

typedef struct page {
    char *buffer;
    size_t size, length;
} page;

__attribute__((format(printf, 2, 3))) static void put(page *p, const char *format, ...) {
    const bool has_room = p->buffer && p->length < p->size;
    va_list arguments;
    va_start(arguments, format);
    p->length += (size_t)vsnprintf(has_room ? p->buffer + p->length : NULL, has_room ? p->size - p->length : 0, format,
                                   arguments);
    va_end(arguments);
}

static void put_names(page *p, const rk_graph *graph, const int *slots, int count) {
    const char *separator = "";
    for (int i = 0; i < count; i++) {
        if (slots[i] == RKI_NO_SLOT)
            continue;
        const char *kind = slots[i] < graph->input_slots.count     ? "in"
                           : graph->slots.items[slots[i]].captured ? "c"
                                                                   : "t";
        put(p, "%s%s%d", separator, kind, slots[i]);
        separator = ", ";
    }
}

static void put_type(page *p, const rk_graph *graph, int slot) {
    const rki_spec *spec = &graph->slots.items[slot].spec;
    put(p, ": %s%s", rk_dtype_name(spec->dtype), RKI_SHAPE_TEXT(spec));
}

static bool is_lazy(const rk_graph *graph, int slot) {
    for (int i = 0; i < graph->planned.lazy_slots.count; i++)
        if (graph->planned.lazy_slots.items[i] == slot)
            return true;
    return false;
}

static void put_fused_gradients(page *p, const rk_graph *graph, const rki_node *node) {
    const rki_update_attrs *attrs = node->attrs;
    const char *before = " fused with the sums of the gradient of ";
    put(p, "; %s", attrs->rule->op.name);
    for (int param = 0; param < rki_count_params(attrs, node->num_inputs); param++) {
        const int *own = node->operands + rki_first_input_of_param(attrs, param);
        if (own[RKI_GRAD_GROUPS] != RKI_NO_SLOT || is_lazy(graph, own[RKI_GRAD_VALUES])) {
            put(p, "%s", before);
            put_names(p, graph, &own[RKI_PARAM], 1);
            before = ", ";
        }
    }
}

static void put_plan(page *p, const rk_graph *graph, const rki_node *node) {
    rki_node *const *nodes = graph->planned.nodes.items;
    if (node->execution != RKI_RUNS)
        put(p, node->execution == RKI_ONLY_CHECKS ? "; dropped, but for its checks" : "; not stored");
    const char *before = "; fused with the rows of ";
    for (int i = 0; node->execution == RKI_RUNS && node->reads_lazy && i < node->num_inputs; i++) {
        if (rki_needs_elements(node, i) && is_lazy(graph, node->operands[i])) {
            put(p, "%s", before);
            put_names(p, graph, &node->operands[i], 1);
            before = ", ";
        }
    }
    for (int i = 0; i < node->chain_length; i++) {
        put(p, i ? ", " : "; fused with ");
        put_names(p, graph, &nodes[node->chain[i]]->result, 1);
    }
    if (node->op == &rki_backward_and_update_op)
        put_fused_gradients(p, graph, node);
    if (node->grouping)
        put(p, "; shares grouping %d", node->grouping);
    for (const rki_node *member = node; node->leads_parallel_group && member->next_in_parallel_group;) {
        put(p, member == node ? "; one parallel job with " : ", ");
        member = nodes[member->next_in_parallel_group];
        put_names(p, graph, &member->result, 1);
    }
}

static void put_node(page *p, const rk_graph *graph, const rki_node *node) {
    const int64_t timed_runs = node->timed_runs;
    if (timed_runs > 0)
        put(p, "%10.1f us", (double)node->nanoseconds / (double)timed_runs / 1000);
    put(p, "  ");
    for (int i = 0; i < node->num_results; i++) {
        const int slot = node->result + i;
        put_names(p, graph, &slot, 1);
        if (node->op->role != RKI_GROUPS)
            put_type(p, graph, slot);
        put(p, i + 1 < node->num_results ? ", " : " = ");
    }
    if (node->operands[node->num_inputs] != RKI_NO_SLOT) {
        put_names(p, graph, &node->operands[node->num_inputs], 1);
        put(p, " <- ");
    }
    put(p, "%s(", node->op->name);
    put_names(p, graph, node->operands, node->num_inputs);
    put(p, ")");
    put_plan(p, graph, node);
    put(p, "\n");
}

size_t rk_graph_explain(const rk_graph *graph, char *buffer, size_t size) {
    page p = {buffer, size, 0};
    if (graph->graph_break) {
        put(&p, "runs op by op, because %s\n", graph->graph_break);
        return p.length;
    }
    put(&p, "%d nodes, for inputs of %s; shapes are as recorded\n", graph->planned.nodes.count,
        graph->read_a_size ? "the same shapes only, because a size was read" : "any size");
    for (int slot = 0; slot < graph->slots.count; slot++) {
        if (slot < graph->input_slots.count || graph->slots.items[slot].captured) {
            put(&p, slot < graph->input_slots.count ? "  input " : "  captured ");
            put_names(&p, graph, &slot, 1);
            put_type(&p, graph, slot);
            put(&p, "\n");
        }
    }
    for (int i = 0; i < graph->planned.nodes.count; i++)
        put_node(&p, graph, graph->planned.nodes.items[i]);
    for (int i = 0; i < graph->outputs.count; i++) {
        put(&p, graph->outputs.items[i].num_parts == 1 ? "  output " : "  output rows ");
        put_names(&p, graph, graph->outputs.items[i].slots, graph->outputs.items[i].num_parts);
        put(&p, "\n");
    }
    return p.length;
}
