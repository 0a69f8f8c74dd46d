#include "graph/laziness.h"

#include "core/number.h"
#include "graph/lazy_calls.h"
#include "ops/dense/broadcast.h"
#include "ops/index/lookup.h"
#include "ops/index/scatter_shares.h"
#include "ops/optim/clip.h"
#include "ops/optim/update.h"

#include <stdlib.h>

/* What a slot could be if it were lazy. A concatenation has the latest of its inputs' forms in this order. */
typedef enum form {
    STORED,
    PICKED,   /* rows that ids pick */
    SCALED,   /* rows, each times a number or times one for each head */
    ADDED,    /* the sum of several of those */
    WIDENED,  /* any of those in 16 bits, as float32 */
    DEFERRED, /* any other result of those that can be computed in blocks */
    PAIRED,   /* rows times rows, each of which are picked or repeated */
    MIXED,    /* picked rows times as many stored ones, of which only dot products are worth leaving lazy */
    CLIPPED,  /* a gradient's terms, all times one more factor */
} form;

typedef struct slot_plan {
    form form;
    int num_calls;      /* how many calls computing it takes, if it is deferred */
    bool is_read_whole; /* by a node that needs it stored */
    bool cannot_be_deferred;
} slot_plan;

typedef struct planner {
    const rki_analysis *analysis;
    slot_plan *slots;
} planner;

static const rki_spec *spec_of(const planner *p, int slot) {
    return &p->analysis->graph->slots.items[slot].spec;
}

static int64_t size_of(const rki_spec *spec) {
    return rki_product(spec->shape, 0, spec->ndim);
}

static form form_of_input(const planner *p, const rki_node *node, int input) {
    return p->slots[node->operands[input]].form;
}

static bool is_scaled_rows(form f) {
    return f == PICKED || f == SCALED;
}

/* Whether one kernel can reduce it by id. */
static bool is_terms(form f) {
    return is_scaled_rows(f) || f == ADDED;
}

/* Whether such a reduction can read it if need be in blocks, and so whether it can be the values of a row tensor. */
static bool is_reducible(form f) {
    return is_terms(f) || f == WIDENED || f == DEFERRED;
}

/* Pairs are reduced by id in blocks too. Other ops do not defer them, which would hide them from the dot kernel. */
static bool is_messages(form f) {
    return is_reducible(f) || f == PAIRED;
}

/* The node that makes an input if that is a broadcast, and otherwise NULL. */
static const rki_node *broadcast_of(const planner *p, const rki_node *node, int input) {
    const int source = p->analysis->facts[node->operands[input]].source;
    const rki_node *maker = source == RKI_NO_NODE ? NULL : rki_node_at(p->analysis, source);
    return maker && maker->op->fusion == RKI_BROADCASTS ? maker : NULL;
}

/* The gather whose lazy rows an input is, perhaps in another dtype; or NULL. */
static const rki_node *gather_of(const planner *p, const rki_node *node, int input) {
    if (form_of_input(p, node, input) == STORED)
        return NULL;
    const rki_node *maker = rki_node_at(p->analysis, p->analysis->facts[node->operands[input]].source);
    if (maker->op->fusion == RKI_CONVERTS && form_of_input(p, maker, 0) == PICKED)
        return gather_of(p, maker, 0);
    if (form_of_input(p, node, input) != PICKED)
        return NULL;
    return maker->op->fusion == RKI_GATHERS ? maker : gather_of(p, maker, 0);
}

/* The gradient of a sum of rows is a broadcast. It takes no memory, and its repeats can be read as scaled rows. */
static form form_as_terms(const planner *p, const rki_node *node, int input) {
    return broadcast_of(p, node, input) ? SCALED : form_of_input(p, node, input);
}

/* Whether input 0 could be the lazy values of a lookup's gradient. A gather picks among them to drop those of skipped
 * ids. */
static bool takes_lookup_gradients(const planner *p, const rki_node *node) {
    const form f = form_of_input(p, node, 0);
    return is_reducible(f) && f != PICKED && rki_holds_lookup_gradients(p->analysis, node->operands[0]);
}

/* ---- What each node could give ---- */

/* The shape of a multiplication's input before any broadcast. */
static const rki_spec *unbroadcast_spec(const planner *p, const rki_node *node, int input) {
    const rki_node *broadcast = broadcast_of(p, node, input);
    return spec_of(p, broadcast ? broadcast->operands[0] : node->operands[input]);
}

static bool has_rows(const rki_spec *factor) {
    return factor->ndim > 0 && factor->shape[factor->ndim - 1] > 1;
}

/* Whether a factor can be given the product's dtype first, with the same bits and with no copy of the product's size.
 */
static bool converts_to_product(const planner *p, const rki_node *node, int input) {
    const rki_spec *product = spec_of(p, node->result), *factor = unbroadcast_spec(p, node, input);
    const bool is_exact =
        rki_converts_exactly(factor->dtype, spec_of(p, node->operands[1 - input])->dtype, product->dtype);
    return is_exact && (gather_of(p, node, input) || size_of(factor) < size_of(product));
}

/* DEFERRED if an input has rows that are not stored. */
static form form_if_deferred(const planner *p, const rki_node *node, int input) {
    return is_reducible(form_as_terms(p, node, input)) && has_rows(spec_of(p, node->operands[input])) ? DEFERRED
                                                                                                      : STORED;
}

static form form_if_either_deferred(const planner *p, const rki_node *node) {
    return form_if_deferred(p, node, 0) == DEFERRED ? DEFERRED : form_if_deferred(p, node, 1);
}

/* A product is worth leaving lazy if its rows were picked, or if it repeats them. */
static form form_of_product(const planner *p, const rki_node *node) {
    const rki_spec *product = spec_of(p, node->result);
    int num_with_rows = 0;
    bool is_picked = false, repeats = false, has_stored_rows = false;
    for (int input = 0; input < 2; input++) {
        const rki_spec *factor = unbroadcast_spec(p, node, input);
        const bool is_deferred = form_of_input(p, node, input) == DEFERRED && !gather_of(p, node, input);
        if (is_deferred || (factor->dtype != product->dtype && !converts_to_product(p, node, input)))
            return form_if_either_deferred(p, node);
        num_with_rows += has_rows(factor);
        is_picked |= has_rows(factor) && gather_of(p, node, input);
        repeats |= has_rows(factor) && size_of(factor) < size_of(product);
        has_stored_rows |= !gather_of(p, node, input) && size_of(factor) == size_of(product);
    }
    if (num_with_rows == 2)
        return !is_picked ? STORED : has_stored_rows ? MIXED : PAIRED;
    if (num_with_rows == 0)
        return form_if_either_deferred(p, node);
    return is_picked || repeats ? SCALED : STORED;
}

static form form_of_sum(const planner *p, const rki_node *node) {
    const rki_spec *sum = spec_of(p, node->result);
    bool are_terms = true;
    for (int input = 0; input < 2; input++) {
        const rki_spec *side = spec_of(p, node->operands[input]);
        if (!is_reducible(form_as_terms(p, node, input)) || !RKI_SAME_SHAPE(side, sum))
            return STORED;
        are_terms &= is_terms(form_as_terms(p, node, input)) && side->dtype == sum->dtype;
    }
    if (!are_terms)
        return has_rows(sum) ? DEFERRED : STORED;
    return form_of_input(p, node, 0) == ADDED && form_of_input(p, node, 1) == ADDED ? STORED : ADDED;
}

static form form_of_join(const planner *p, const rki_node *node) {
    form joined = STORED;
    for (int input = 0; input < node->num_inputs; input++) {
        const form f = form_of_input(p, node, input);
        if (f >= PAIRED || spec_of(p, node->operands[input])->dtype != spec_of(p, node->result)->dtype)
            return STORED;
        joined = f != PICKED && f > joined ? f : joined;
    }
    return *(const int64_t *)node->attrs == 0 ? joined : STORED;
}

static form form_of_result(const planner *p, const rki_node *node) {
    const rki_spec *spec = spec_of(p, node->result + node->num_results - 1);
    if (node->execution != RKI_RUNS || !rki_can_be_lazy(node->op, spec->dtype) || spec->ndim < 2)
        return STORED;
    if (node->op->role == RKI_LOOKS_UP_BACK) {
        const form f = form_as_terms(p, node, RKI_LOOKUP_DOUT);
        return !is_messages(f) ? STORED : f == PICKED ? SCALED : f == PAIRED ? DEFERRED : f;
    }
    if (node->op->role == RKI_OWNS)
        return takes_lookup_gradients(p, node) ? form_of_input(p, node, 0) : STORED;
    switch (node->op->fusion) {
    case RKI_GATHERS: {
        const form f = form_of_input(p, node, 0);
        const bool picks_rows = rki_picks_rows(node->attrs, spec_of(p, node->operands[0])->ndim);
        return !picks_rows ? STORED : takes_lookup_gradients(p, node) ? f : PICKED;
    }
    case RKI_MULTIPLIES: return form_of_product(p, node);
    case RKI_ADDS: return form_of_sum(p, node);
    case RKI_CONCATENATES: return form_of_join(p, node);
    case RKI_SUMS_LIKE: return RKI_SAME_SHAPE(spec, spec_of(p, node->operands[0])) ? form_of_input(p, node, 0) : STORED;
    case RKI_CLIPS: return takes_lookup_gradients(p, node) ? CLIPPED : STORED;
    case RKI_CONVERTS: {
        const bool widens = rki_is_half(spec_of(p, node->operands[0])->dtype) && spec->dtype == RK_FLOAT32;
        return widens && is_terms(form_as_terms(p, node, 0)) ? WIDENED : form_if_deferred(p, node, 0);
    }
    case RKI_ROUTES: {
        const bool routes_rows = rki_picks_rows(node->attrs, spec_of(p, node->operands[RKI_SHARES_DOUT])->ndim);
        return routes_rows && is_messages(form_of_input(p, node, RKI_SHARES_Y)) && has_rows(spec) ? DEFERRED : STORED;
    }
    default: return STORED;
    }
}

/* ---- What each node can take ---- */

/* Pairs are summed along their rows or over everything, and scaled rows across them. */
static bool sum_takes(const planner *p, const rki_node *node, form f) {
    const rki_spec *terms = spec_of(p, node->operands[0]);
    const unsigned mask = node->op->fusion == RKI_SUMS ? *(const unsigned *)node->attrs
                                                       : rki_broadcast_axes(spec_of(p, node->result), terms);
    const bool sums_last_axis = mask >> (terms->ndim - 1) & 1, sums_first_axis = mask & 1;
    if (f == PAIRED || f == MIXED)
        return (sums_last_axis && !sums_first_axis) || mask == (1u << terms->ndim) - 1;
    if (f == DEFERRED && mask && !sums_first_axis)
        return true;
    return (is_scaled_rows(f) || ((f == WIDENED || f == DEFERRED) && node->op->fusion == RKI_SUMS)) && mask &&
           !sums_last_axis;
}

static bool update_takes(const rki_node *node, int input) {
    const int role = (input - RKI_NUM_SCALARS) % RKI_PER_FUSED_PARAM;
    if (node->op != &rki_backward_and_update_op || input < RKI_NUM_SCALARS || role != RKI_GRAD_VALUES)
        return false;
    const int *own = node->operands + input - role;
    return own[RKI_GRAD_META] != RKI_NO_SLOT && own[RKI_GRAD_LABELS] == RKI_NO_SLOT;
}

/* Rows that a product repeats are read faster from a copy, if that is smaller than their table. */
static bool is_worth_picking(const planner *p, const rki_node *product, int input) {
    const rki_spec *rows = spec_of(p, product->operands[input]);
    const rki_node *gather = gather_of(p, product, input);
    if (!gather)
        return false;
    const int64_t num_rows = spec_of(p, gather->operands[0])->shape[0];
    const bool outnumber_table = num_rows != RK_KEYED && size_of(spec_of(p, gather->operands[1])) >= num_rows;
    return has_rows(rows) && (size_of(rows) == size_of(spec_of(p, product->result)) || outnumber_table);
}

/* The node's own execution must have been decided. */
static bool takes_lazy(const planner *p, const rki_node *node, int input) {
    const form f = input < node->num_inputs ? form_of_input(p, node, input) : STORED;
    if (f == STORED)
        return false;
    if (node->op->role == RKI_UPDATES)
        return f != MIXED && update_takes(node, input);
    if (!rki_operand_is(node, input, RKI_DIFFERENTIABLE))
        return false;
    if (node->execution == RKI_LAZY && node->op->fusion == RKI_MULTIPLIES && p->slots[node->result].form != DEFERRED)
        return is_worth_picking(p, node, input);
    if (node->execution == RKI_LAZY && node->op->fusion == RKI_ROUTES)
        return input == RKI_SHARES_Y;
    if (node->execution == RKI_LAZY)
        return node->op->fusion != RKI_GATHERS || (input == 0 && takes_lookup_gradients(p, node));
    switch (node->op->fusion) {
    case RKI_SUMS:
    case RKI_SUMS_LIKE: return sum_takes(p, node, f);
    case RKI_FINDS_NORM: return is_reducible(f) && node->operands[RKI_NORM_INDICES] != RKI_NO_SLOT;
    case RKI_SCATTERS:
        return input == 2 && is_messages(f) && rki_adds_rows(node->attrs, spec_of(p, node->operands[0])->ndim);
    case RKI_REDUCES_SEGMENTS: return node->num_results == 1 && is_messages(f);
    default: return false;
    }
}

/* ---- The pass ---- */

static void find_forms(const planner *p) {
    for (int index = 0; index < p->analysis->program->nodes.count; index++) {
        const rki_node *node = rki_node_at(p->analysis, index);
        if (node->num_results == 0)
            continue;
        slot_plan *slot = &p->slots[node->result + node->num_results - 1];
        slot->form = form_of_result(p, node);
        slot->num_calls = 0;
        if (slot->form != DEFERRED)
            continue;
        /* Each input of a concatenation gives only a part of its rows, so those count as the one with the most. */
        for (int i = 0; i < node->num_inputs; i++) {
            const int own = rki_needs_elements(node, i) ? p->slots[node->operands[i]].num_calls : 0;
            slot->num_calls =
                node->op->fusion == RKI_CONCATENATES ? (int)rki_max(slot->num_calls, own) : slot->num_calls + own;
        }
        if (++slot->num_calls > RKI_MOST_DEFERRED_CALLS || slot->cannot_be_deferred)
            *slot = (slot_plan){.form = STORED, .cannot_be_deferred = slot->cannot_be_deferred};
    }
}

/* A result is lazy if all its readers take it so, which is decided from the last node back to the first. */
static bool choose_lazy_nodes(const planner *p) {
    const rk_graph *graph = p->analysis->graph;
    rki_program *program = p->analysis->program;
    for (int i = 0; i < graph->outputs.count; i++)
        for (int part = 0; part < graph->outputs.items[i].num_parts; part++)
            p->slots[graph->outputs.items[i].slots[part]].is_read_whole = true;
    for (int index = program->nodes.count - 1; index >= 0; index--) {
        rki_node *node = rki_node_at(p->analysis, index);
        const int last = node->result + node->num_results - 1;
        if (node->num_results > 0 && p->slots[last].form != STORED && !p->slots[last].is_read_whole) {
            node->execution = RKI_LAZY;
            if (!RKI_PUSH(program->lazy_slots, last))
                return false;
        }
        const bool is_unread_view =
            node->op->role == RKI_VIEWS && p->analysis->facts[node->result].reader == RKI_NO_NODE;
        for (int i = 0; i <= node->num_inputs && !is_unread_view; i++)
            if (rki_needs_elements(node, i) && !takes_lazy(p, node, i))
                p->slots[node->operands[i]].is_read_whole = true;
    }
    return true;
}

/* Readers of a result that must be stored may have factors after all, if they know that it will not be deferred. So
 * this rules that out and undoes the choices, unless there is no such result. */
static bool reconsider(const planner *p) {
    const int num_slots = p->analysis->graph->slots.count;
    rki_program *program = p->analysis->program;
    bool has_learned = false;
    for (slot_plan *slot = p->slots; slot < p->slots + num_slots; slot++)
        if (slot->form == DEFERRED && slot->is_read_whole)
            has_learned = slot->cannot_be_deferred = true;
    if (!has_learned)
        return false;
    for (int slot = 0; slot < num_slots; slot++)
        p->slots[slot].is_read_whole = false;
    for (int i = 0; i < program->lazy_slots.count; i++)
        rki_node_at(p->analysis, p->analysis->facts[program->lazy_slots.items[i]].source)->execution = RKI_RUNS;
    program->lazy_slots.count = 0;
    return true;
}

bool rki_plan_laziness(rki_analysis *analysis) {
    const planner p = {.analysis = analysis,
                       .slots = calloc((size_t)analysis->graph->slots.count + 1, sizeof(slot_plan))};
    if (!p.slots)
        return false;
    const int count = analysis->program->nodes.count;
    rki_run_passes(analysis, (rki_pass *[]){NULL});
    bool has_chosen;
    do {
        find_forms(&p);
        has_chosen = choose_lazy_nodes(&p);
    } while (has_chosen && reconsider(&p));
    for (int index = 0; index < count; index++) {
        rki_node *node = rki_node_at(analysis, index);
        for (int i = 0; i < node->num_inputs; i++)
            node->reads_lazy |=
                rki_needs_elements(node, i) && takes_lazy(&p, node, i) && !p.slots[node->operands[i]].is_read_whole;
    }
    free(p.slots);
    return has_chosen;
}
