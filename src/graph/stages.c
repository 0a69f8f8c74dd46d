#include "graph/stages.h"

#include "core/number.h"
#include "core/pieces.h"
#include "dispatch/bundle.h"

#include <string.h>

rki_stages *rki_new_stages(int num_slots, int num_groupings) {
    const size_t bytes = sizeof(rki_stages) + ((size_t)num_slots + (size_t)num_groupings) * sizeof(int64_t);
    rki_stages *stages = rki_take_piece(bytes);
    if (!stages)
        return NULL;
    memset(stages, 0, bytes);
    stages->of_writes = stages->of_all = rki_get_stage();
    stages->of_groupings = stages->of_slots + num_slots;
    return stages;
}

static int64_t stage_of_operands(const rki_stages *stages, const rki_node *node) {
    int64_t stage = node->grouping ? stages->of_groupings[node->grouping - 1] : 0;
    for (int i = 0; i < node->num_inputs; i++)
        if (node->operands[i] != RKI_NO_SLOT && !rki_operand_is(node, i, RKI_SHAPE_ONLY))
            stage = rki_max(stage, stages->of_slots[node->operands[i]]);
    return stage;
}

void rki_start_node(const rki_stages *stages, const rki_program *program, const rki_node *node) {
    int64_t stage = node->writes ? stages->of_all : rki_max(stages->of_writes, stage_of_operands(stages, node));
    for (int link = 0; link < node->chain_length; link++)
        stage = rki_max(stage, stage_of_operands(stages, program->nodes.items[node->chain[link]]));
    rki_set_stage(stage);
}

rk_status rki_finish_node(rki_stages *stages, const rki_node *node) {
    const int64_t stage = rki_get_stage();
    for (int i = 0; i < node->num_results; i++)
        stages->of_slots[node->result + i] = stage;
    if (node->grouping)
        stages->of_groupings[node->grouping - 1] = stage;
    stages->of_all = rki_max(stages->of_all, stage);
    if (!node->writes)
        return RK_OK;
    stages->of_writes = stage;
    return rki_flush_bundle();
}
