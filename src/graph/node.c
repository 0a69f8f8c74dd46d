#include "graph/node.h"

#include <stdlib.h>
#include <string.h>

rki_node *rki_new_node(const rki_op *op, const void *attrs, int num_inputs) {
    const size_t attrs_offset = (sizeof(rki_node) + (size_t)(num_inputs + 1) * sizeof(int) + 7) / 8 * 8;
    rki_node *node = malloc(attrs_offset + op->attrs_bytes);
    if (!node)
        return NULL;
    *node = (rki_node){.op = op, .attrs = (char *)node + attrs_offset, .result = RKI_NO_SLOT, .num_inputs = num_inputs};
    for (int i = 0; i <= num_inputs; i++)
        node->operands[i] = RKI_NO_SLOT;
    if (op->attrs_bytes)
        memcpy((char *)node + attrs_offset, attrs, op->attrs_bytes);
    return node;
}

bool rki_copy_nodes(const rki_program *from, rki_program *to) {
    for (int index = 0; index < from->nodes.count; index++) {
        const rki_node *node = from->nodes.items[index];
        rki_node *copy = rki_new_node(node->op, node->attrs, node->num_inputs);
        if (!copy || !RKI_PUSH(to->nodes, copy)) {
            free(copy);
            return false;
        }
        copy->result = node->result;
        copy->num_results = node->num_results;
        copy->linking = node->linking;
        memcpy(copy->operands, node->operands, (size_t)(node->num_inputs + 1) * sizeof(int));
    }
    return true;
}

void rki_clear_program(rki_program *program) {
    for (int i = 0; i < program->nodes.count; i++)
        free(program->nodes.items[i]);
    RKI_FREE_ARRAY(program->nodes);
    RKI_FREE_ARRAY(program->lazy_slots);
    free(program->last_uses);
    *program = (rki_program){0};
}
