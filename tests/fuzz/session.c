/* Running a script, eagerly or through a graph. With ROWKIT_TRACE set, each call is printed. */
#include "script.h"

#include "core/layout.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Evaluates a call of the library, during which memory may run short. */
#define EXPOSED(...) (the_shortage.applies = true, end_exposure(__VA_ARGS__))

static rk_status end_exposure(rk_status status) {
    the_shortage.applies = false;
    return status;
}

static bool is_input(const leaf *spec) {
    return spec->dtype && !spec->is_captured;
}

static rk_tensor *new_varied_leaf(const session *s, leaf spec, variation v) {
    extent varied = spec.extent;
    double size = 1;
    for (int axis = 0; axis < varied.ndim; axis++) {
        varied.shape[axis] = varied.shape[axis] == v.from ? v.to : varied.shape[axis];
        size *= (double)(varied.shape[axis] ? varied.shape[axis] : 1);
    }
    if (is_input(&spec) && size <= MAX_LEAF_ELEMENTS)
        spec.extent = varied;
    if (is_input(&spec) && spec.limit == v.from)
        spec.limit = v.to;
    return new_leaf(&spec, v.salt, s->registers);
}

void open_session(session *s, const script *p, variation v) {
    memset(s, 0, sizeof *s);
    for (int r = 0; r < p->num_registers; r++)
        if (p->leaves[r].dtype)
            s->registers[r] = new_varied_leaf(s, p->leaves[r], v);
}

static void free_tapes(session *s) {
    for (int i = 0; i < MAX_CALLS; i++) {
        rk_tape_free(s->tapes[i]);
        s->tapes[i] = NULL;
    }
}

void close_session(session *s, const script *p) {
    free_tapes(s);
    for (int r = 0; r < p->num_registers; r++)
        rk_tensor_release(s->registers[r]);
}

void vary_session(session *s, const script *p, variation v) {
    for (int r = 0; r < p->num_registers; r++) {
        if (p->leaves[r].dtype && p->leaves[r].is_captured) {
            fill_leaf(&p->leaves[r], v.salt, s->registers[r]);
        } else {
            rk_tensor_release(s->registers[r]);
            s->registers[r] = p->leaves[r].dtype ? new_varied_leaf(s, p->leaves[r], v) : NULL;
        }
    }
}

uint64_t digest_leaves(const session *s, const script *p) {
    uint64_t hash = 0;
    for (int r = 0; r < p->num_registers; r++)
        if (p->leaves[r].dtype)
            hash = digest(hash, s->registers[r]);
    return hash;
}

/* ---- One call ---- */

static void trace_tensor(const session *s, int r) {
    const rk_tensor *t = s->registers[r];
    if (t)
        printf(" r%d:%s%s%s%s", r, rki_is_rows(t) ? "rows " : "", rk_dtype_name(t->dtype), RKI_SHAPE_TEXT(t),
               rki_is_contiguous(t) ? "" : rki_shape_text(t->ndim, t->strides).text);
}

static void trace_arguments(const session *s, const call *c) {
    printf("%s", c->function->name);
    for (int i = 0; i < MAX_OPERANDS; i++)
        trace_tensor(s, c->in[i]);
    printf("%s", c->out ? " out" : "");
    trace_tensor(s, c->out);
    for (int i = 0; i < MAX_NUMBERS; i++)
        if (c->numbers[i])
            printf(" [%d]=%" PRId64, i, c->numbers[i]);
    (void)fflush(stdout);
}

static void trace_outcome(const session *s, const call *c, outcome result) {
    printf(" ->");
    for (int i = 0; i < MAX_RESULTS; i++)
        trace_tensor(s, c->results[i]);
    printf(" %s #%04x\n", result.status ? rk_last_error() : "", (unsigned)(result.hash & 0xffff));
    (void)fflush(stdout);
}

/* As in a digest, the sign of a NaN does not count. */
static outcome failure(rk_status status) {
    uint64_t hash = 0;
    REQUIRE(rk_last_error()[0]);
    for (const char *letter = rk_last_error(); *letter; letter++)
        if (strncmp(letter, "-nan", 4) != 0)
            hash = hash * 257 + (uint8_t)*letter;
    return (outcome){status, hash};
}

static uint64_t digest_targets(const call *c, const arguments *x) {
    uint64_t hash = digest(0, x->out);
    for (int i = 0; i < MAX_OPERANDS && c->function->flags & WRITES_INPUTS; i++)
        hash = digest(hash, x->in[i]);
    return hash;
}

/* A write to a keyed table also reaches the states that the call was not given. */
static uint64_t digest_keyed_tables(const session *s, const call *c) {
    uint64_t hash = 0;
    for (int r = 0; r < MAX_REGISTERS && c->function->flags & WRITES_INPUTS; r++)
        if (s->registers[r] && rk_tensor_is_keyed(s->registers[r]))
            hash = digest(hash, s->registers[r]);
    return hash;
}

outcome perform(session *s, const call *c) {
    const bool traces = getenv("ROWKIT_TRACE");
    arguments x = {.out = s->registers[c->out], .numbers = c->numbers, .tape = &s->tapes[c->tape]};
    for (int i = 0; i < MAX_OPERANDS; i++)
        x.in[i] = s->registers[c->in[i]];
    if (traces)
        trace_arguments(s, c);
    const uint64_t before = digest_targets(c, &x), tables_before = digest_keyed_tables(s, c);
    const rk_status status = EXPOSED(c->function->run(&x));
    outcome result = {status, digest_targets(c, &x)};
    REQUIRE(status == RK_OK || (result.hash == before && digest_keyed_tables(s, c) == tables_before));
    for (int i = 0; i < MAX_RESULTS; i++) {
        REQUIRE(status == RK_OK || !x.results[i]);
        rk_tensor_release(s->registers[c->results[i]]);
        result.hash = digest(result.hash, s->registers[c->results[i]] = x.results[i]);
    }
    if (status != RK_OK)
        result = failure(status);
    if (traces)
        trace_outcome(s, c, result);
    return result;
}

/* ---- The whole script ---- */

static int list_outputs(const session *s, const script *p, rk_tensor **outputs) {
    int count = 0;
    for (int r = 0; r < p->num_registers; r++)
        if (p->is_output[r])
            outputs[count++] = s->registers[r];
    return count;
}

static int list_inputs(const session *s, const script *p, rk_tensor **inputs) {
    int count = 0;
    for (int r = 0; r < p->num_registers; r++)
        if (is_input(&p->leaves[r]))
            inputs[count++] = s->registers[r];
    return count;
}

static outcome success(rk_tensor *const *outputs, int count) {
    outcome result = {RK_OK};
    for (int i = 0; i < count; i++)
        result.hash = digest(result.hash, outputs[i]);
    return result;
}

outcome run_eagerly(session *s, const script *p, uint64_t *states) {
    for (int i = 0; i <= p->num_calls; i++) {
        if (states)
            states[i] = digest_leaves(s, p);
        const outcome result = i == p->num_calls || p->calls[i].is_left_out ? (outcome){0} : perform(s, &p->calls[i]);
        if (result.status != RK_OK) {
            free_tapes(s);
            return result;
        }
    }
    rk_tensor *outputs[MAX_REGISTERS];
    return success(outputs, list_outputs(s, p, outputs));
}

rk_status record(session *s, const script *p, rk_graph **graph) {
    rk_tensor *tensors[MAX_REGISTERS], *stand_ins[MAX_REGISTERS];
    rk_graph *recording;
    const int num_inputs = list_inputs(s, p, tensors);
    RKI_TRY(EXPOSED(rk_graph_begin(tensors, num_inputs, stand_ins, &recording)));
    for (int r = 0, next = 0; r < p->num_registers; r++) {
        if (is_input(&p->leaves[r])) {
            rk_tensor_release(s->registers[r]);
            s->registers[r] = stand_ins[next++];
        }
    }
    rk_status status = run_eagerly(s, p, NULL).status;
    const int num_outputs = list_outputs(s, p, tensors);
    if (status == RK_OK)
        status = EXPOSED(rk_graph_end(recording, tensors, num_outputs));
    if (status == RK_OK)
        *graph = recording;
    else
        rk_graph_free(recording);
    return status;
}

bool replay(session *s, const script *p, const rk_graph *graph, outcome *result) {
    rk_tensor *inputs[MAX_REGISTERS], *outputs[MAX_REGISTERS];
    const int num_inputs = list_inputs(s, p, inputs), num_outputs = list_outputs(s, p, outputs);
    if (rk_graph_obstacle(graph) || !rk_graph_accepts(graph, inputs, num_inputs))
        return false;
    const rk_status status = EXPOSED(rk_graph_replay(graph, inputs, num_inputs, outputs));
    *result = status == RK_OK ? success(outputs, num_outputs) : failure(status);
    for (int i = 0; i < num_outputs && status == RK_OK; i++)
        rk_tensor_release(outputs[i]);
    char text[4096];
    REQUIRE(rk_graph_explain(graph, text, sizeof text) >= strlen(text));
    if (getenv("ROWKIT_TRACE"))
        printf("replay -> %s\n%s\n", status ? rk_last_error() : "", text);
    return true;
}
