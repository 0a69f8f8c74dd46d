/* Replaying a graph. Each node goes through its op's checks again, so it behaves as the eager call would. */
#include "graph/analysis.h"
#include "graph/lazy_calls.h"
#include "graph/stages.h"

#include "core/number.h"
#include "core/pieces.h"
#include "core/pool.h"
#include "core/tuning.h"
#include "dispatch/apply.h"
#include "dispatch/bundle.h"
#include "dispatch/chain.h"
#include "dispatch/checks.h"
#include "dispatch/unfilled.h"
#include "ops/optim/held_updates.h"
#include "ops/optim/update_groups.h"
#include "os/os.h"

#include <string.h>

/* One replay's references. */
typedef struct frame {
    const rk_graph *graph;
    const rki_program *program;
    rki_grouping *groupings;
    rki_held_updates *held;
    rki_steady_visit *steady;
    rki_stages *stages; /* NULL without a bundle */
    rk_tensor **slots, **outputs, **operands;
} frame;

static const rki_node *node_at(const frame *f, int index) {
    return f->program->nodes.items[index];
}

static rk_tensor *tensor_in(const frame *f, int slot) {
    return slot == RKI_NO_SLOT ? NULL : f->slots[slot] ? f->slots[slot] : f->graph->slots.items[slot].captured;
}

static void set_slot(const frame *f, int slot, rk_tensor *tensor) {
    rk_tensor_release(f->slots[slot]);
    f->slots[slot] = tensor;
}

static void drop_if_last_use(const frame *f, int slot, int index) {
    if (slot != RKI_NO_SLOT && f->program->last_uses[slot] == index)
        set_slot(f, slot, NULL);
}

static void drop_operands(const frame *f, const rki_node *node, int index) {
    for (int i = 0; i <= node->num_inputs; i++)
        drop_if_last_use(f, node->operands[i], index);
}

static rki_call call_of(const frame *f, const rki_node *node, rk_tensor **operands) {
    for (int i = 0; i <= node->num_inputs; i++)
        operands[i] = tensor_in(f, node->operands[i]);
    return (rki_call){.op = node->op,
                      .attrs = node->attrs,
                      .inputs = operands,
                      .num_inputs = node->num_inputs,
                      .out = operands[node->num_inputs],
                      .grouping = node->grouping ? &f->groupings[node->grouping - 1] : NULL,
                      .held = f->held};
}

/* Applies a node's call, after replacing the ids and weights that have not changed by their frozen copies. */
static rk_status apply(const frame *f, const rki_node *node, const rki_call *call, rk_tensor **results) {
    if (!node->has_steady_inputs)
        return rki_apply(call, results);
    rki_call changed = *call;
    rki_scope scope;
    rki_scope_open(&scope);
    for (int i = 0; i < call->num_inputs; i++)
        if (rki_operand_is(node, i, RKI_GROUPED | RKI_STEADY))
            rki_replace_input(&scope, call, &changed, i, rki_steady(&scope, f->steady, call->inputs[i]));
    RKI_STEP(&scope, rki_apply(&changed, results));
    return rki_scope_close(&scope, RK_OK);
}

/* Sets the slot of a node's one result, or leaves it as it was if the op fails. */
static rk_status compute(const frame *f, const rki_node *node, rk_tensor **operands) {
    const rki_call call = call_of(f, node, operands);
    rk_tensor *result;
    RKI_TRY(apply(f, node, &call, &result));
    set_slot(f, node->result, result);
    return RK_OK;
}

static rk_status check_only(const frame *f, const rki_node *node) {
    const rki_call call = call_of(f, node, f->operands);
    return rki_apply_meta(&call, &f->slots[node->result]);
}

/* A slot drops its reference before its last node runs, so that rki_own can tell when it needs no copy. */
static rk_status run_alone(const frame *f, const rki_node *node, int index) {
    const rki_call call = call_of(f, node, f->operands);
    for (int i = 0; i <= node->num_inputs; i++)
        rk_tensor_retain(f->operands[i]);
    drop_operands(f, node, index);
    const rk_status status = apply(f, node, &call, node->num_results ? &f->slots[node->result] : NULL);
    for (int i = 0; i <= node->num_inputs; i++)
        rk_tensor_release(f->operands[i]);
    return status;
}

/* ---- Chains ---- */

static rk_status run_chain(const frame *f, const rki_node *last, int index) {
    const rki_node *nodes[RKI_MAX_LINKS];
    rki_chained_call calls[RKI_MAX_LINKS];
    const int count = last->chain_length + 1;
    RKI_TRY(check_only(f, last));
    for (int link = 0; link < count; link++) {
        const rki_node *node = nodes[link] = link < last->chain_length ? node_at(f, last->chain[link]) : last;
        calls[link] = (rki_chained_call){
            .linking = node->linking, .num_inputs = node->num_inputs, .meta = f->slots[node->result]};
        for (int i = 0; i < node->num_inputs; i++)
            calls[link].inputs[i] = tensor_in(f, node->operands[i]);
    }
    rk_tensor *result;
    RKI_TRY(rki_try_chain(calls, count, &result));
    if (result)
        set_slot(f, last->result, result);
    for (int link = 0; link < count && !result; link++)
        RKI_TRY(compute(f, nodes[link], f->operands));
    for (int link = 0; link < count; link++)
        drop_operands(f, nodes[link], index);
    return RK_OK;
}

/* ---- Lazy tensors ---- */

/* Stores a lazy slot or, if `target` is given, only detaches it from that. */
static rk_status replace_lazy(const frame *f, int slot, const rk_tensor *target) {
    rk_tensor *lazy = f->slots[slot], *same;
    RKI_TRY(target ? rki_detach_lazy(lazy, target, &same) : rki_store_lazy(lazy, &same));
    set_slot(f, slot, same);
    if (f->stages)
        f->stages->of_slots[slot] = rki_get_stage();
    return RK_OK;
}

/* Detaches the lazy tensors from what a node is about to overwrite. An update takes care of its own gradients. */
static rk_status detach_before_writes(const frame *f, const rki_node *node, int index) {
    for (int i = 0; i < f->program->lazy_slots.count; i++) {
        const int slot = f->program->lazy_slots.items[i];
        if (node->op->role == RKI_UPDATES && f->program->last_uses[slot] == index)
            continue;
        for (int operand = 0; operand <= node->num_inputs && rki_is_lazy(f->slots[slot]); operand++) {
            const rk_tensor *target = tensor_in(f, node->operands[operand]);
            const bool is_written = operand == node->num_inputs || rki_operand_is(node, operand, RKI_WRITTEN);
            if (target && is_written && rki_lazy_may_overlap(f->slots[slot], target))
                RKI_TRY(replace_lazy(f, slot, target));
        }
    }
    return RK_OK;
}

/* If the sizes rule the fused form out, the node runs as it would eagerly. */
static rk_status run_lazily(const frame *f, const rki_node *node, int index) {
    const rki_call call = call_of(f, node, f->operands);
    bool is_done;
    RKI_TRY(rki_try_lazily(&call, node->execution == RKI_LAZY, f->steady,
                           node->num_results ? &f->slots[node->result] : NULL, &is_done));
    if (is_done && call.out)
        rki_touch(call.out);
    if (is_done)
        return RK_OK;
    for (int i = 0; i < node->num_inputs; i++)
        if (rki_needs_elements(node, i) && rki_is_lazy(f->slots[node->operands[i]]))
            RKI_TRY(replace_lazy(f, node->operands[i], NULL));
    return run_alone(f, node, index);
}

/* ---- Parallel groups ---- */

typedef struct parallel_job {
    const frame *frame;
    const rki_node *nodes[RKI_MAX_PARALLEL_NODES];
} parallel_job;

/* A node that fails here is run again in its own place, where its error belongs. */
static void run_members(void *context, int64_t begin, int64_t end) {
    const parallel_job *job = context;
    rk_tensor *operands[RKI_LISTED_INPUTS + 1];
    for (int64_t i = begin; i < end; i++)
        (void)compute(job->frame, job->nodes[i], operands);
}

static int64_t weigh(const frame *f, const rki_node *node) {
    if (node->op->role == RKI_GROUPS)
        return rki_min(tensor_in(f, node->operands[0])->size, rki_tuning.most_grouped_bytes) * rki_tuning.id_bytes;
    const rk_tensor *table = tensor_in(f, node->operands[0]), *ids = tensor_in(f, node->operands[1]);
    const int64_t row_bytes = rki_product(table->shape, 1, table->ndim) * rki_itemsize(table->dtype);
    return rki_min(ids->size, rki_tuning.most_grouped_bytes) *
           (rki_min(row_bytes, rki_tuning.most_grouped_bytes) + rki_tuning.id_bytes);
}

static int64_t result_bytes(const frame *f, const rki_node *node, int64_t weight) {
    const rki_call call = call_of(f, node, f->operands);
    rk_tensor *meta;
    if (node->op->role == RKI_GROUPS || rki_apply_meta(&call, &meta) != RK_OK)
        return weight;
    const int64_t bytes = meta->size * rki_itemsize(meta->dtype);
    rk_tensor_release(meta);
    return bytes;
}

/* Gives whole nodes to the threads. A node far larger than a thread's share runs later, in its own place. */
static void run_parallel_group(const frame *f, const rki_node *leader) {
    const int threads = rki_running_threads();
    const int64_t unshared =
        leader->op->role == RKI_GROUPS ? rki_tuning.unshared_grouping_bytes : rki_tuning.unshared_lookup_bytes;
    parallel_job job = {.frame = f};
    int64_t weights[RKI_MAX_PARALLEL_NODES], total = 0, room = rki_tuning.most_early_bytes;
    int count = 0, kept = 0;
    for (const rki_node *node = leader; node;
         node = node->next_in_parallel_group ? node_at(f, node->next_in_parallel_group) : NULL) {
        const int64_t weight = weigh(f, node), bytes = result_bytes(f, node, weight);
        if (weight > rki_tuning.most_grouped_bytes || bytes > room)
            continue;
        room -= bytes;
        total += weights[count] = weight;
        job.nodes[count++] = node;
    }
    for (int i = 0; i < count; i++)
        if (weights[i] <= rki_max(unshared, (total + total / 4) / threads))
            job.nodes[kept++] = job.nodes[i];
    if (threads > 1 && kept > 1 && total >= rki_tuning.unshared_lookup_bytes / 2)
        rki_parallel(kept, 1, run_members, &job);
}

/* ---- The program ---- */

static rk_status apply_held_updates(rki_held_updates *held) {
    if (!rki_holds_whole_step(held))
        return RK_OK;
    const rk_status status = rki_apply_updates_unobserved(held->calls, held->count, NULL);
    rki_drop_held_updates(held);
    return status;
}

static rk_status run_node(const frame *f, int index) {
    const rki_node *node = node_at(f, index);
    if (f->stages)
        rki_start_node(f->stages, f->program, node);
    if (node->leads_parallel_group)
        run_parallel_group(f, node);
    const bool has_run = node->num_results > 0 && f->slots[node->result];
    if (node->writes)
        RKI_TRY(detach_before_writes(f, node, index));
    if (node->execution == RKI_LAZY || node->reads_lazy)
        RKI_TRY(run_lazily(f, node, index));
    else if (node->execution != RKI_RUNS)
        RKI_TRY(check_only(f, node));
    else if (node->chain_length)
        RKI_TRY(run_chain(f, node, index));
    else if (!has_run)
        RKI_TRY(run_alone(f, node, index));
    if (f->held->calls)
        RKI_TRY(apply_held_updates(f->held));
    if (f->stages)
        RKI_TRY(rki_finish_node(f->stages, node));
    if (node->writes)
        rki_note_write(f->steady);
    drop_operands(f, node, index);
    for (int i = 0; i < node->num_results; i++)
        drop_if_last_use(f, node->result + i, index);
    if (node->ends_grouping) {
        rk_tensor_release(f->groupings[node->grouping - 1].groups);
        f->groupings[node->grouping - 1].groups = NULL;
    }
    return RK_OK;
}

static rk_status time_node(const frame *f, int index) {
    rki_node *node = f->program->nodes.items[index];
    const int64_t start = rki_os_nanoseconds();
    RKI_TRY(run_node(f, index));
    node->nanoseconds += rki_os_nanoseconds() - start;
    node->timed_runs++;
    return RK_OK;
}

void rk_graph_time_nodes(rk_graph *graph, bool on) {
    for (int i = 0; on && i < graph->planned.nodes.count; i++)
        graph->planned.nodes.items[i]->timed_runs = graph->planned.nodes.items[i]->nanoseconds = 0;
    graph->times_nodes = on;
}

static rk_status run(const frame *f, rk_tensor *const *inputs) {
    const rk_graph *graph = f->graph;
    for (int i = 0; i < graph->inputs.count; i++)
        for (int part = 0; part < graph->inputs.items[i].num_parts; part++)
            f->slots[graph->inputs.items[i].slots[part]] = rk_tensor_retain(rki_part(inputs[i], part));
    for (int slot = 0; rki_num_unfilled > 0 && slot < graph->slots.count; slot++)
        RKI_TRY(rki_fill(tensor_in(f, slot)));
    const bool is_timed = graph->times_nodes;
    for (int i = 0; i < f->program->nodes.count; i++)
        RKI_TRY(is_timed ? time_node(f, i) : run_node(f, i));
    for (int i = 0; i < graph->outputs.count; i++) {
        const rki_port *port = &graph->outputs.items[i];
        rk_tensor *parts[RKI_NUM_PARTS] = {0};
        for (int part = 0; part < port->num_parts; part++)
            parts[part] = tensor_in(f, port->slots[part]);
        if (port->num_parts == 1)
            f->outputs[i] = rk_tensor_retain(parts[0]);
        else
            RKI_TRY(rki_tensor_from_parts(parts, &f->outputs[i]));
    }
    return RK_OK;
}

/* The GPU of the graph's first tensor that is on one, or NULL. */
static const rki_backend *find_gpu(const rk_graph *graph) {
    for (int slot = 0; rki_num_gpus > 0 && slot < graph->slots.count; slot++) {
        const rki_backend *backend = graph->slots.items[slot].spec.backend;
        if (backend && rki_is_gpu(backend))
            return backend;
    }
    return NULL;
}

/* A replay that is timed, or that a tape or a graph is recording, launches each kernel as it comes. */
static rk_status run_in_bundle(frame *f, rk_tensor *const *inputs) {
    if (f->program != &f->graph->planned || f->graph->times_nodes || !rki_begin_bundle(find_gpu(f->graph)))
        return run(f, inputs);
    f->stages = rki_new_stages(f->graph->slots.count, f->program->num_groupings);
    const rk_status status = rki_end_bundle(true, run(f, inputs));
    rki_return_piece(f->stages);
    return status;
}

rk_status rk_graph_replay(const rk_graph *graph, rk_tensor *const *inputs, int num_inputs, rk_tensor **outputs) {
    if (!graph || !graph->has_ended)
        return RKI_FAIL(RK_ERROR_STATE, "graph: its recording has not ended");
    if (graph->graph_break)
        return RKI_FAIL(RK_ERROR_STATE, "graph: cannot be replayed, because %s", graph->graph_break);
    if (!outputs && graph->outputs.count > 0)
        return RKI_FAIL(RK_ERROR_VALUE, "graph: the result pointer is NULL");
    if (!rk_graph_accepts(graph, inputs, num_inputs))
        return RKI_FAIL(RK_ERROR_VALUE,
                        "graph: the inputs are not like those that were recorded; see rk_graph_accepts");
    const rki_program *program = rk_is_recording() ? &graph->recorded : &graph->planned;
    const int num_slots = graph->slots.count, num_outputs = graph->outputs.count;
    const size_t bytes =
        (size_t)program->num_groupings * sizeof(rki_grouping) +
        ((size_t)num_slots + (size_t)num_outputs + (size_t)program->most_operands) * sizeof(rk_tensor *);
    rki_grouping *groupings = rki_take_piece(bytes);
    if (!groupings)
        return RKI_OUT_OF_MEMORY();
    memset(groupings, 0, bytes);
    rk_tensor **slots = (rk_tensor **)(groupings + program->num_groupings);
    rki_steady_visit steady = rki_begin_visit((rki_steady_list *)&graph->steady);
    rki_held_updates held = {0};
    frame f = {.graph = graph,
               .program = program,
               .groupings = groupings,
               .held = &held,
               .steady = &steady,
               .slots = slots,
               .outputs = slots + num_slots,
               .operands = slots + num_slots + num_outputs};
    const bool deferred = rki_defer_checks();
    const rk_status status = rki_resume_checks(deferred, run_in_bundle(&f, inputs));
    if (held.calls)
        rki_drop_held_updates(&held);
    rki_end_visit(&steady);
    for (int i = 0; i < program->num_groupings; i++)
        rk_tensor_release(groupings[i].groups);
    for (int i = 0; i < num_slots; i++)
        rk_tensor_release(f.slots[i]);
    for (int i = 0; i < num_outputs; i++) {
        if (status == RK_OK)
            outputs[i] = f.outputs[i];
        else
            rk_tensor_release(f.outputs[i]);
    }
    rki_return_piece(groupings);
    return status;
}
