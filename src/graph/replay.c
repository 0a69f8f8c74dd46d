/* Replaying a graph. Each node goes through its op's checks again, so it behaves as the eager call would. */
#include "graph/graph.h"

#include "core/number.h"
#include "core/pieces.h"
#include "core/pool.h"
#include "dispatch/chain.h"
#include "dispatch/checks.h"

#include <string.h>

/* A batch weighs its nodes by the bytes that they move. An id costs about as much as this many, beside its row. */
#define ID_BYTES 32
/* Below these, a kernel would keep to one thread by itself. */
#define UNSHARED_LOOKUP_BYTES ((int64_t)128 << 10)
#define UNSHARED_GROUPING_BYTES ((int64_t)1 << 20)
/* A larger node loses nothing by having all the threads to itself. */
#define MOST_BATCHED_BYTES ((int64_t)16 << 20)
/* The results of a batch are all alive at once, where the eager calls might have had one at a time. */
#define MOST_EARLY_BYTES ((int64_t)32 << 20)

/* One replay's references. */
typedef struct frame {
    const rk_graph *graph;
    const rki_program *program;
    rki_grouping *groupings;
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
    return (rki_call){node->op,
                      node->attrs,
                      operands,
                      node->num_inputs,
                      operands[node->num_inputs],
                      node->may_pad,
                      node->grouping ? &f->groupings[node->grouping - 1] : NULL};
}

/* Sets a node's slot, or leaves it as it was if the op fails. */
static rk_status compute(const frame *f, const rki_node *node, rk_tensor **operands) {
    const rki_call call = call_of(f, node, operands);
    rk_tensor *result;
    RKI_TRY(rki_apply(&call, &result));
    set_slot(f, node->result, result);
    return RK_OK;
}

static rk_status sketch(const frame *f, const rki_node *node) {
    const rki_call call = call_of(f, node, f->operands);
    return rki_sketch(&call, &f->slots[node->result]);
}

/* A slot lets go before its last node runs, so that an op holds the only reference exactly when no one else needs it.
 */
static rk_status run_alone(const frame *f, const rki_node *node, int index) {
    const rki_call call = call_of(f, node, f->operands);
    for (int i = 0; i <= node->num_inputs; i++)
        rk_tensor_retain(f->operands[i]);
    drop_operands(f, node, index);
    const rk_status status = rki_apply(&call, node->result == RKI_NO_SLOT ? NULL : &f->slots[node->result]);
    for (int i = 0; i <= node->num_inputs; i++)
        rk_tensor_release(f->operands[i]);
    return status;
}

/* ---- Chains ---- */

static rk_status run_chain(const frame *f, const rki_node *last, int index) {
    const rki_node *nodes[RKI_MAX_LINKS];
    rki_chained_call calls[RKI_MAX_LINKS];
    const int count = last->chain_length + 1;
    RKI_TRY(sketch(f, last));
    for (int link = 0; link < count; link++) {
        const rki_node *node = nodes[link] = link < last->chain_length ? node_at(f, last->chain[link]) : last;
        calls[link] = (rki_chained_call){node->linking, node->num_inputs, .sketch = f->slots[node->result]};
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

/* ---- Batches ---- */

typedef struct batch {
    const frame *frame;
    const rki_node *nodes[RKI_MAX_BATCH];
} batch;

/* A node that fails here is run again in its own place, where its error belongs. */
static void run_batched(void *context, int64_t begin, int64_t end) {
    const batch *b = context;
    rk_tensor *operands[RKI_MAX_OPERANDS + 1];
    for (int64_t i = begin; i < end; i++)
        (void)compute(b->frame, b->nodes[i], operands);
}

static int64_t weigh(const frame *f, const rki_node *node) {
    const bool groups = node->op->traits.role == RKI_GROUPS;
    const rk_tensor *ids = tensor_in(f, node->operands[!groups]), *table = tensor_in(f, node->operands[groups]);
    const int64_t row_bytes = groups ? 0 : rki_product(table->shape, 1, table->ndim) * rki_itemsize(table->dtype);
    return rki_min(ids->size, MOST_BATCHED_BYTES) * (rki_min(row_bytes, MOST_BATCHED_BYTES) + ID_BYTES);
}

static int64_t result_bytes(const frame *f, const rki_node *node, int64_t weight) {
    const rki_call call = call_of(f, node, f->operands);
    rk_tensor *sketch;
    if (node->op->traits.role == RKI_GROUPS || rki_sketch(&call, &sketch) != RK_OK)
        return weight;
    const int64_t bytes = sketch->size * rki_itemsize(sketch->dtype);
    rk_tensor_release(sketch);
    return bytes;
}

/* Gives whole nodes to the threads. One that is much over a thread's share is left to run in its own place. */
static void run_batch(const frame *f, const rki_node *leader) {
    const int threads = rki_running_threads();
    const int64_t unshared = leader->op->traits.role == RKI_GROUPS ? UNSHARED_GROUPING_BYTES : UNSHARED_LOOKUP_BYTES;
    batch b = {f};
    int64_t weights[RKI_MAX_BATCH], total = 0, room = MOST_EARLY_BYTES;
    int count = 0, kept = 0;
    for (const rki_node *node = leader; node; node = node->next_in_batch ? node_at(f, node->next_in_batch) : NULL) {
        const int64_t weight = weigh(f, node), bytes = result_bytes(f, node, weight);
        if (weight > MOST_BATCHED_BYTES || bytes > room)
            continue;
        room -= bytes;
        total += weights[count] = weight;
        b.nodes[count++] = node;
    }
    for (int i = 0; i < count; i++)
        if (weights[i] <= rki_max(unshared, (total + total / 4) / threads))
            b.nodes[kept++] = b.nodes[i];
    if (threads > 1 && kept > 1 && total >= UNSHARED_LOOKUP_BYTES / 2)
        rki_parallel(kept, 1, run_batched, &b);
}

/* ---- The program ---- */

static rk_status run_node(const frame *f, int index) {
    const rki_node *node = node_at(f, index);
    if (node->leads_batch)
        run_batch(f, node);
    const bool has_run = node->result != RKI_NO_SLOT && f->slots[node->result];
    if (node->fate != RKI_RUNS)
        RKI_TRY(sketch(f, node));
    else if (node->chain_length)
        RKI_TRY(run_chain(f, node, index));
    else if (!has_run)
        RKI_TRY(run_alone(f, node, index));
    drop_operands(f, node, index);
    drop_if_last_use(f, node->result, index);
    if (node->ends_grouping) {
        rk_tensor_release(f->groupings[node->grouping - 1].groups);
        f->groupings[node->grouping - 1].groups = NULL;
    }
    return RK_OK;
}

static rk_status run(const frame *f, rk_tensor *const *inputs) {
    const rk_graph *graph = f->graph;
    for (int i = 0; i < graph->inputs.count; i++)
        for (int part = 0; part < graph->inputs.items[i].num_parts; part++)
            f->slots[graph->inputs.items[i].slots[part]] = rk_tensor_retain(rki_part(inputs[i], part));
    for (int i = 0; i < f->program->nodes.count; i++)
        RKI_TRY(run_node(f, i));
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

rk_status rk_graph_replay(const rk_graph *graph, rk_tensor *const *inputs, int num_inputs, rk_tensor **outputs) {
    if (!graph || !graph->has_ended)
        return RKI_FAIL(RK_ERROR_STATE, "graph: its recording has not ended");
    if (graph->obstacle)
        return RKI_FAIL(RK_ERROR_STATE, "graph: cannot be replayed, because %s", graph->obstacle);
    if (!outputs && graph->outputs.count > 0)
        return RKI_FAIL(RK_ERROR_VALUE, "graph: the result pointer is NULL");
    if (!rk_graph_accepts(graph, inputs, num_inputs))
        return RKI_FAIL(RK_ERROR_VALUE,
                        "graph: the inputs are not like those that were recorded; see rk_graph_accepts");
    const rki_program *program = rk_is_recording() ? &graph->recorded : &graph->planned;
    const int num_slots = graph->slots.count, num_outputs = graph->outputs.count;
    const size_t bytes = (size_t)program->num_groupings * sizeof(rki_grouping) +
                         ((size_t)num_slots + (size_t)num_outputs + (size_t)graph->most_operands) * sizeof(rk_tensor *);
    rki_grouping *groupings = rki_take_piece(bytes);
    if (!groupings)
        return RKI_OUT_OF_MEMORY();
    memset(groupings, 0, bytes);
    rk_tensor **slots = (rk_tensor **)(groupings + program->num_groupings);
    const frame f = {graph, program, groupings, slots, slots + num_slots, slots + num_slots + num_outputs};
    const bool deferred = rki_defer_checks();
    const rk_status status = rki_resume_checks(deferred, run(&f, inputs));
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
