/* A graph as text. */
#include "graph/graph.h"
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
        const char *kind = slots[i] < graph->kinships.count ? "in" : graph->slots.items[slots[i]].captured ? "c" : "t";
        put(p, "%s%s%d", separator, kind, slots[i]);
        separator = ", ";
    }
}

static void put_type(page *p, const rk_graph *graph, int slot) {
    const rki_spec *spec = &graph->slots.items[slot].spec;
    put(p, ": %s%s", rk_dtype_name(spec->dtype), RKI_SHAPE_TEXT(spec));
}

static void put_fused_gradients(page *p, const rk_graph *graph, const rki_node *update) {
    const char *before = "; fused with the sums of the gradient of ";
    for (int first = RKI_NUM_SCALARS; first < update->num_inputs; first += RKI_PER_PARAM) {
        if (update->operands[first + RKI_GRAD_GROUPS] != RKI_NO_SLOT) {
            put(p, "%s", before);
            put_names(p, graph, &update->operands[first + RKI_PARAM], 1);
            before = ", ";
        }
    }
}

static void put_plan(page *p, const rk_graph *graph, const rki_node *node) {
    rki_node *const *nodes = graph->planned.nodes.items;
    if (node->fate != RKI_RUNS)
        put(p, node->fate == RKI_DROPPED ? "; dropped, but for its checks" : "; not stored");
    for (int i = 0; i < node->chain_length; i++) {
        put(p, i ? ", " : "; fused with ");
        put_names(p, graph, &nodes[node->chain[i]]->result, 1);
    }
    if (node->op->traits.role == RKI_UPDATES)
        put_fused_gradients(p, graph, node);
    if (node->grouping)
        put(p, "; shares grouping %d", node->grouping);
    for (const rki_node *member = node; node->leads_batch && member->next_in_batch;) {
        put(p, member == node ? "; one parallel job with " : ", ");
        member = nodes[member->next_in_batch];
        put_names(p, graph, &member->result, 1);
    }
}

static void put_node(page *p, const rk_graph *graph, const rki_node *node) {
    const int *target = node->result != RKI_NO_SLOT ? &node->result : &node->operands[node->num_inputs];
    put(p, "  ");
    if (*target != RKI_NO_SLOT) {
        put_names(p, graph, target, 1);
        if (node->result != RKI_NO_SLOT && node->op->traits.role != RKI_GROUPS)
            put_type(p, graph, *target);
        put(p, node->result != RKI_NO_SLOT ? " = " : " <- ");
    }
    put(p, "%s(", node->op->name);
    put_names(p, graph, node->operands, node->num_inputs);
    put(p, ")");
    put_plan(p, graph, node);
    put(p, "\n");
}

size_t rk_graph_explain(const rk_graph *graph, char *buffer, size_t size) {
    page p = {buffer, size, 0};
    if (graph->obstacle) {
        put(&p, "runs op by op, because %s\n", graph->obstacle);
        return p.length;
    }
    put(&p, "%d nodes, for inputs of %s; shapes are as recorded\n", graph->planned.nodes.count,
        graph->read_a_size ? "the same shapes only, because a size was read" : "any size");
    for (int slot = 0; slot < graph->slots.count; slot++) {
        if (slot < graph->kinships.count || graph->slots.items[slot].captured) {
            put(&p, slot < graph->kinships.count ? "  input " : "  captured ");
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
