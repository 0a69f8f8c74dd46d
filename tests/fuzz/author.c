#include "author.h"

#include "core/layout.h"
#include "core/number.h"

/* Leaves room for the calls that end the gradients which have begun. */
#define MOST_CHOSEN_CALLS (MAX_CALLS - 9)
/* More calls on large tensors would take most of a search's time. */
#define ENOUGH_ELEMENTS 20000
/* Stands for a keyed table's length, so that ids name both stored keys and others. */
#define USUAL_KEYS 12
#define MOST_KEYED_WIDTH 520
#define MOST_KEYED_ELEMENTS 20000

int choose(author *a, int count) {
    return a->next < a->end ? *a->next++ % count : 0;
}

bool rarely(author *a) {
    return choose(a, 64) == 63;
}

int choose_option(author *a, int count) {
    return rarely(a) ? count + choose(a, 2) * 1000 : choose(a, count);
}

int64_t usually(author *a, int64_t usual) {
    static const int64_t ends[] = {
        0, -1, 1, 9, -9, INT32_MAX, INT32_MIN, INT64_C(1) << 32, INT64_C(1) << 40, INT64_MAX / 8, INT64_MAX, INT64_MIN};
    return rarely(a) ? ends[choose(a, RKI_COUNT(ends))] : usual;
}

/* Mostly short, or else near a size at which a kernel may change its ways. */
int64_t choose_length(author *a) {
    static const int64_t short_lengths[] = {3, 2, 4, 1, 5, 3, 2, 7, 1, 4, 6, 0};
    const int kind = choose(a, 32);
    if (kind < 24)
        return short_lengths[kind % RKI_COUNT(short_lengths)];
    return kind < 26 ? choose(a, 256) : (INT64_C(8) << choose(a, kind < 31 ? 7 : 15)) + choose(a, 3) - 1;
}

int64_t choose_axis(author *a, int ndim) {
    const int axis = choose(a, 2) ? choose(a, ndim ? 2 * ndim : 1) - ndim : 0;
    return usually(a, axis);
}

rk_dtype choose_float(author *a) {
    static const rk_dtype floats[] = {RK_FLOAT32, RK_FLOAT16, RK_FLOAT32, RK_BFLOAT16, RK_FLOAT64};
    return floats[choose(a, RKI_COUNT(floats))];
}

rk_dtype choose_dtype(author *a) {
    return choose(a, 4) < 3 ? choose_float(a) : (rk_dtype)(RK_BOOL + choose(a, RK_FLOAT64));
}

extent choose_extent(author *a, int least_ndim, int most_ndim) {
    extent e = {rarely(a) ? choose(a, RK_MAX_NDIM + 1) : least_ndim + choose(a, most_ndim - least_ndim + 1)};
    for (int axis = 0; axis < e.ndim; axis++)
        e.shape[axis] = rki_max(0, usually(a, choose_length(a)));
    return e;
}

extent joined(extent front, const int64_t *shape, int begin, int end) {
    for (int axis = begin; axis < end && front.ndim < RK_MAX_NDIM; axis++)
        front.shape[front.ndim++] = shape[axis];
    return front;
}

const rk_tensor *tensor_in(const author *a, int r) {
    return a->session.registers[r];
}

extent extent_in(const author *a, int r) {
    return joined((extent){0}, tensor_in(a, r)->shape, 0, tensor_in(a, r)->ndim);
}

int64_t length_of(const rk_tensor *tensor, int64_t axis, int *place) {
    const bool exists = axis >= -tensor->ndim && axis < tensor->ndim;
    *place = exists ? (int)(axis < 0 ? axis + tensor->ndim : axis) : 0;
    return !exists ? 1 : tensor->shape[*place] == RK_KEYED ? USUAL_KEYS : tensor->shape[*place];
}

static void count_elements(author *a, int r) {
    const rk_tensor *tensor = tensor_in(a, r);
    if (tensor && rki_is_rows(tensor))
        a->script->num_elements += tensor->parts[RKI_VALUES]->size;
    else if (tensor && !rki_is_keyed(tensor))
        a->script->num_elements += tensor->size;
}

static bool is_full(const script *p) {
    return p->num_calls >= MOST_CHOSEN_CALLS || p->num_elements > ENOUGH_ELEMENTS;
}

/* ---- Leaves ---- */

/* Only a tensor without elements keeps a vast length. */
static extent within_limits(extent e) {
    int64_t room = MAX_LEAF_ELEMENTS;
    for (int axis = 0; axis < e.ndim; axis++) {
        e.shape[axis] = e.shape[axis] < 0 ? USUAL_KEYS : e.shape[axis];
        room = e.shape[axis] ? room : INT64_C(1) << 44;
    }
    for (int axis = 0; axis < e.ndim; axis++) {
        e.shape[axis] = e.shape[axis] <= room ? e.shape[axis] : rki_min(room, 5);
        room /= rki_max(e.shape[axis], 1);
    }
    return e;
}

static int add_leaf(author *a, leaf spec) {
    const int traits = choose(a, 256), r = a->script->num_registers++;
    spec.extent = within_limits(spec.extent);
    spec.seed = (uint8_t)traits;
    spec.is_captured = spec.filling == KEYED_STATE ? a->script->leaves[spec.table].is_captured : traits % 3 == 1;
    if (traits >= 192) {
        const int oddities = choose(a, 256);
        spec.innermost = oddities & 1 ? choose(a, RK_MAX_NDIM) : 0;
        spec.spaced = oddities & 2 ? choose(a, 256) : 0;
        spec.reversed = oddities & 4 ? choose(a, 256) : 0;
        spec.repeated = oddities >> 3 == 1 || oddities >> 3 == 2 ? choose(a, 256) : 0;
        spec.is_misaligned = oddities >> 5 == 1;
        spec.is_interleaved = oddities >> 3 == 8;
        spec.is_read_only = oddities >> 3 == 9;
    }
    REQUIRE(r < MAX_REGISTERS);
    a->script->leaves[r] = spec;
    a->script->is_output[r] = false;
    a->session.registers[r] = new_leaf(&spec, 0, a->session.registers);
    count_elements(a, r);
    return r;
}

int new_keyed_table(author *a, rk_dtype dtype, int64_t width) {
    width = rki_max(1, rki_min(width, MOST_KEYED_WIDTH));
    const int64_t count = rki_min(choose_length(a), MOST_KEYED_ELEMENTS / width);
    leaf spec = {dtype, {2, {1, width}}, .filling = KEYED_TABLE, .limit = count};
    spec.min_count = choose(a, 2) ? 0 : choose(a, 4);
    spec.max_rows = choose(a, 2) ? 0 : (uint8_t)choose_length(a);
    spec.max_age = choose(a, 2) ? 0 : choose(a, 4);
    a->script->num_elements += count * width;
    return add_leaf(a, spec);
}

int fitting_state(author *a, int table, bool is_rowwise) {
    const leaf *leaves = a->script->leaves;
    if (!leaves[table].dtype || leaves[table].filling != KEYED_TABLE)
        return any_tensor(a);
    for (int r = table; r < a->script->num_registers; r++)
        if (leaves[r].dtype && leaves[r].filling == KEYED_STATE && leaves[r].table == table && choose(a, 8) == 7)
            return r;
    const double start = 0.5 * choose(a, 2);
    return add_leaf(
        a, (leaf){RK_FLOAT32, {is_rowwise ? 1 : 2}, .filling = KEYED_STATE, .constant = start, .table = table});
}

int new_ascending_keys(author *a, int64_t count, int64_t first) {
    return rarely(a) ? any_tensor(a)
                     : add_leaf(a, (leaf){RK_INT64, {1, {count}}, .filling = ASCENDING_KEYS, .limit = first});
}

int new_numbers(author *a, rk_dtype dtype, extent e) {
    if (e.ndim == 2 && e.shape[0] == RK_KEYED && rki_is_float(dtype))
        return new_keyed_table(a, dtype, e.shape[1]);
    return add_leaf(a, (leaf){dtype, e, .filling = choose(a, 4) == 3 ? SPECIAL_NUMBERS : NUMBERS});
}

int new_constant(author *a, rk_dtype dtype, double value) {
    return rarely(a) ? any_tensor(a) : add_leaf(a, (leaf){dtype, .filling = CONSTANT, .constant = value});
}

static rk_dtype choose_id_dtype(author *a) {
    const int kind = choose(a, 16);
    return kind < 6 ? RK_INT64 : kind < 12 ? RK_INT32 : (rk_dtype)(RK_INT8 + choose(a, 8));
}

int new_offsets(author *a, int64_t count, int64_t last) {
    const leaf spec = {choose_id_dtype(a), {1, {count}}, .filling = OFFSETS, .limit = rki_min(last, INT32_MAX)};
    return rarely(a) ? any_tensor(a) : add_leaf(a, spec);
}

/* Some register that holds a tensor and, if `e` is not NULL, has that dtype and shape; or NONE. */
static int find_register(author *a, rk_dtype dtype, const extent *e) {
    const int count = a->script->num_registers, first = choose(a, 256);
    for (int i = 0; i < count; i++) {
        const rk_tensor *tensor = tensor_in(a, (first + i) % count);
        if (tensor && (!e || (tensor->dtype == dtype && RKI_SAME_SHAPE(tensor, e))))
            return (first + i) % count;
    }
    return NONE;
}

int any_tensor(author *a) {
    const int kind = choose(a, 8), r = kind < 5 ? a->latest : kind < 7 ? find_register(a, 0, NULL) : NONE;
    if (r != NONE)
        return r;
    const rk_dtype dtype = choose_dtype(a);
    return choose(a, 4) < 3 ? new_numbers(a, dtype, choose_extent(a, 2, 2))
                            : new_numbers(a, dtype, choose_extent(a, 0, 4));
}

int fitting_numbers(author *a, rk_dtype dtype, extent e) {
    const int kind = choose(a, 64), r = kind == 63 ? any_tensor(a) : kind >= 40 ? find_register(a, dtype, &e) : NONE;
    return r != NONE ? r : new_numbers(a, dtype, e);
}

int fitting_ids(author *a, extent e, int64_t limit) {
    static const filling fillings[] = {UNIFORM_IDS, SKEWED_IDS, UNIFORM_IDS, EQUAL_IDS, SORTED_IDS, STRAY_IDS};
    const int kind = choose(a, 64);
    if (kind == 63)
        return any_tensor(a);
    if (kind < 40 || a->latest_ids == NONE || tensor_in(a, a->latest_ids)->ndim != e.ndim ||
        a->script->leaves[a->latest_ids].limit != limit)
        a->latest_ids =
            add_leaf(a, (leaf){choose_id_dtype(a), e, .filling = fillings[kind % RKI_COUNT(fillings)], .limit = limit});
    return a->latest_ids;
}

/* ---- Calls ---- */

/* A trial without `out` tells what the result is like. */
static int choose_out(author *a, const call *c) {
    const int kind = choose(a, 8);
    if (kind < 5 || perform(&a->session, c).status != RK_OK)
        return NONE;
    const rk_dtype dtype = tensor_in(a, c->results[0])->dtype;
    const extent e = extent_in(a, c->results[0]);
    rk_tensor_release(a->session.registers[c->results[0]]);
    a->session.registers[c->results[0]] = NULL;
    return kind == 5 && RKI_SAME_SHAPE(tensor_in(a, c->in[0]), &e) ? c->in[0] : fitting_numbers(a, dtype, e);
}

call *write_call(author *a, call c) {
    script *p = a->script;
    REQUIRE(p->num_calls < MAX_CALLS);
    if (c.in[0] == NONE && c.function->choose)
        c.function->choose(a, &c);
    const int outputs = choose(a, 256);
    for (int i = 0; i < MAX_RESULTS; i++)
        p->leaves[c.results[i] = p->num_registers++].dtype = 0;
    if (c.function->flags & TAKES_OUT)
        c.out = choose_out(a, &c);
    a->outcomes[p->num_calls] = perform(&a->session, &c);
    c.is_left_out = a->outcomes[p->num_calls].status != RK_OK;
    for (int i = MAX_RESULTS - 1; i >= 0; i--) {
        p->is_output[c.results[i]] = tensor_in(a, c.results[i]) && (outputs >> 2 * i & 3) == 0;
        count_elements(a, c.results[i]);
        a->latest = tensor_in(a, c.results[i]) ? c.results[i] : a->latest;
    }
    p->calls[p->num_calls] = c;
    return &p->calls[p->num_calls++];
}

static const function *choose_function(author *a, const function *functions) {
    int count = 1;
    while (functions[count].name && functions[count].choose)
        count++;
    return &functions[choose(a, count)];
}

void write_any_call(author *a) {
    const int kind = choose(a, 16);
    if (is_full(a->script))
        return;
    const function *focus = a->focus;
    a->focus = NULL;
    const bool follows_keyed_table = a->latest != NONE && rk_tensor_is_keyed(tensor_in(a, a->latest));
    if (focus)
        write_call(a, (call){focus});
    else if (follows_keyed_table ? choose(a, 4) < 3 : kind == 11)
        write_call(a, (call){choose_function(a, keyed_functions)});
    else if (kind >= 13 && a->depth < 2)
        write_gradient(a);
    else
        write_call(a, (call){choose_function(a, kind < 6    ? index_functions
                                                : kind < 12 ? dense_functions
                                                            : training_functions)});
}

void write_script(const uint8_t *bytes, size_t count, const function *focus, script *p, outcome outcomes[MAX_CALLS]) {
    author a = {bytes, bytes + count, p, .outcomes = outcomes, focus};
    p->num_calls = 0;
    p->num_elements = 0;
    p->num_registers = NONE + 1;
    if (focus)
        write_gradient(&a);
    while (!focus && a.next < a.end && !is_full(p))
        write_any_call(&a);
    p->is_output[a.latest] = a.latest != NONE;
    close_session(&a.session, p);
}
