/* The functions of rowkit/keyed.h, and the lookups that treat keyed tables in their own way. */
#include "author.h"

#include "core/number.h"
#include "dispatch/scope.h"

enum { TABLE, KEYS, ROWS, AGES, WAITING_KEYS, WAITING_COUNTS, WAITING_AGES };
enum { OFFSETS_IN = ROWS, WEIGHTS = AGES, OTHER_TABLE = ROWS };
enum { MISSING, MODE, DTYPE, HAS_PADDING, PADDING_ID, FLAG, WIDTH, MIN_COUNT, MAX_ROWS, MAX_AGE, BITS };

/* Usually a keyed table, and the latest tensor if that is one. */
static int choose_table(author *a) {
    if (rarely(a))
        return any_tensor(a);
    if (a->latest != NONE && rk_tensor_is_keyed(tensor_in(a, a->latest)))
        return a->latest;
    for (int r = a->script->num_registers - 1; r > NONE; r--)
        if (tensor_in(a, r) && rk_tensor_is_keyed(tensor_in(a, r)) && choose(a, 4) < 3)
            return r;
    const rk_dtype dtype = choose_float(a);
    return new_keyed_table(a, dtype, choose_length(a));
}

static void choose_table_or_state(author *a, call *c) {
    c->in[TABLE] = choose_table(a);
    if (choose(a, 8) == 7)
        c->in[TABLE] = fitting_state(a, c->in[TABLE], choose(a, 2));
}

static int choose_keys(author *a, extent e) {
    return fitting_ids(a, e, 2 * choose_length(a));
}

static void choose_table_and_keys(author *a, call *c) {
    choose_table_or_state(a, c);
    c->in[KEYS] = choose_keys(a, choose_extent(a, choose(a, 8) < 7, 2));
}

static void choose_rows(author *a, call *c) {
    const rk_tensor *table = tensor_in(a, c->in[TABLE]);
    const rk_dtype dtype = choose(a, 4) < 3 ? table->dtype : choose_dtype(a);
    c->in[ROWS] = fitting_numbers(a, dtype, joined(extent_in(a, c->in[KEYS]), table->shape, 1, table->ndim));
}

/* ---- Reading ---- */

static void choose_reading(author *a, call *c) {
    c->numbers[MISSING] = choose(a, 2) ? choose_option(a, RK_MISSING_RAISE + 1) : RK_MISSING_INITIAL;
    c->numbers[DTYPE] = choose(a, 4) < 3 ? RK_DTYPE_DEFAULT : (int)choose_float(a);
    c->numbers[MODE] = choose_option(a, RK_BAG_MAX + 1);
    c->numbers[HAS_PADDING] = choose(a, 4) == 3;
    c->numbers[PADDING_ID] = c->numbers[HAS_PADDING] ? usually(a, choose(a, 3)) : 0;
}

static void choose_lookup(author *a, call *c) {
    choose_table_and_keys(a, c);
    choose_reading(a, c);
}

static rk_status run_lookup(arguments *x) {
    const rk_embedding_lookup_options options = {
        .dtype = x->numbers[DTYPE], .out = x->out, .missing = x->numbers[MISSING]};
    return rk_embedding_lookup(x->in[TABLE], x->in[KEYS], &options, x->results);
}

static void choose_bag(author *a, call *c) {
    choose_table_or_state(a, c);
    choose_reading(a, c);
    const int ndim = 1 + choose(a, 2);
    c->in[KEYS] = choose_keys(a, choose_extent(a, ndim, ndim));
    if (ndim == 1)
        c->in[OFFSETS_IN] = new_offsets(a, 1 + choose_length(a), tensor_in(a, c->in[KEYS])->size);
    if (choose(a, c->numbers[MODE] == RK_BAG_MAX ? 32 : 3) == 2)
        c->in[WEIGHTS] = fitting_numbers(a, tensor_in(a, c->in[TABLE])->dtype, extent_in(a, c->in[KEYS]));
}

static rk_status run_bag(arguments *x) {
    const int64_t *n = x->numbers;
    const rk_embedding_bag_options options = {.weights = x->in[WEIGHTS],
                                              .mode = n[MODE],
                                              .dtype = n[DTYPE],
                                              .has_padding_id = n[HAS_PADDING],
                                              .padding_id = n[PADDING_ID],
                                              .out = x->out,
                                              .missing = n[MISSING]};
    return rk_embedding_bag(x->in[TABLE], x->in[KEYS], x->in[OFFSETS_IN], &options, x->results);
}

static void choose_features(author *a, call *c) {
    c->in[TABLE] = choose_table(a);
    c->in[OTHER_TABLE] = choose(a, 2) ? choose_table(a) : any_tensor(a);
    c->in[KEYS] = choose_keys(a, choose_extent(a, 1, 2));
    choose_reading(a, c);
}

static rk_status run_features(arguments *x) {
    const int64_t *n = x->numbers;
    const bool is_bag = x->in[KEYS]->ndim == 2;
    const rk_feature features[] = {{.table = x->in[TABLE],
                                    .ids = x->in[KEYS],
                                    .is_bag = is_bag,
                                    .mode = is_bag ? n[MODE] : RK_BAG_SUM,
                                    .has_padding_id = n[HAS_PADDING],
                                    .padding_id = n[PADDING_ID],
                                    .missing = n[MISSING]},
                                   {.table = x->in[OTHER_TABLE], .ids = x->in[KEYS], .is_bag = is_bag}};
    const rk_embedding_features_options options = {.bounds = RK_BOUNDS_SKIP, .dtype = n[DTYPE]};
    return rk_embedding_features(features, RKI_COUNT(features), &options, x->results);
}

static rk_status run_contains(arguments *x) {
    return rk_keyed_contains(x->in[TABLE], x->in[KEYS], x->results);
}

static rk_status run_keys(arguments *x) {
    return rk_keyed_keys(x->in[TABLE], x->results);
}

/* ---- Writing ---- */

static void choose_put(author *a, call *c) {
    choose_table_and_keys(a, c);
    choose_rows(a, c);
}

static rk_status run_put(arguments *x) {
    return rk_keyed_put(x->in[TABLE], x->in[KEYS], x->in[ROWS]);
}

static rk_status run_erase(arguments *x) {
    return rk_keyed_erase(x->in[TABLE], x->in[KEYS]);
}

static void choose_contents(author *a, call *c) {
    choose_table_or_state(a, c);
    const int64_t count = choose_length(a), num_waiting = choose(a, 4);
    c->in[KEYS] = new_ascending_keys(a, count, choose(a, 8));
    choose_rows(a, c);
    c->in[AGES] = choose(a, 2) ? new_ascending_keys(a, count, rarely(a) ? -2 : 0) : NONE;
    if (num_waiting > 0) {
        c->in[WAITING_KEYS] = new_ascending_keys(a, num_waiting, -4);
        c->in[WAITING_COUNTS] = new_ascending_keys(a, num_waiting, 1);
        c->in[WAITING_AGES] = choose(a, 2) ? new_ascending_keys(a, num_waiting, 0) : NONE;
    }
}

static rk_status run_import(arguments *x) {
    rk_tensor **in = x->in;
    return rk_keyed_import(in[TABLE], &(rk_keyed_contents){in[KEYS], in[ROWS], in[AGES], in[WAITING_KEYS],
                                                           in[WAITING_COUNTS], in[WAITING_AGES]});
}

/* ---- Making tables. Each of these is a graph break. ---- */

static void choose_new(author *a, call *c) {
    c->in[TABLE] = choose_table(a);
    c->numbers[WIDTH] = usually(a, choose_length(a));
    c->numbers[DTYPE] = choose_dtype(a);
    c->numbers[MIN_COUNT] = usually(a, choose(a, 3));
    c->numbers[MAX_ROWS] = usually(a, choose(a, 8));
    c->numbers[MAX_AGE] = usually(a, choose(a, 3));
    c->numbers[FLAG] = choose(a, 2);
    c->numbers[BITS] = usually(a, (int64_t)4 * choose(a, 3));
}

static rk_status run_new(arguments *x) {
    const int64_t *n = x->numbers;
    const rk_keyed_options options = {.std = 1,
                                      .dtype = n[DTYPE],
                                      .min_count = n[MIN_COUNT],
                                      .has_max_rows = n[MAX_ROWS] != 0,
                                      .has_max_age = n[FLAG],
                                      .max_rows = n[MAX_ROWS],
                                      .max_age = n[MAX_AGE]};
    return rk_keyed_new(n[WIDTH], &options, x->results);
}

static rk_status run_new_state(arguments *x) {
    rki_scope scope, *s = &scope;
    rki_scope_open(s);
    rk_tensor *state = RKI_DO(s, rk_keyed_new_state, x->in[TABLE], (double)x->numbers[MIN_COUNT], x->numbers[FLAG]);
    RKI_STEP(s, rk_keyed_set_start(state, (double)x->numbers[MAX_AGE]));
    return rki_scope_return(s, state, x->results);
}

/* Exports a table, and opens a read-only one over its rows, which may be quantised. */
static rk_status run_export_and_open(arguments *x) {
    rk_keyed_info info;
    rk_keyed_contents c;
    RKI_TRY(rk_keyed_describe(x->in[TABLE], &info));
    RKI_TRY(rk_keyed_export(x->in[TABLE], &c));
    rki_scope scope, *s = &scope;
    rki_scope_open(s);
    rk_tensor *exported[] = {c.keys, c.rows, c.ages, c.waiting_keys, c.waiting_counts, c.waiting_ages};
    const rk_quantization quantization = {x->numbers[BITS], x->numbers[BITS] ? info.width : 0};
    c.rows = RKI_DO(s, rk_embedding_lookup, x->in[TABLE], c.keys, NULL);
    if (quantization.bits)
        c.rows = RKI_DO(s, rk_quantize, c.rows, quantization.bits);
    rk_tensor *opened = RKI_DO(s, rk_keyed_open, &c, quantization, &info.options);
    for (int i = 0; i < RKI_COUNT(exported); i++)
        rk_tensor_release(exported[i]);
    return rki_scope_return(s, opened, x->results);
}

/* Those that have gradients are listed more than once. */
const function keyed_functions[] = {
    {"keyed_bag", choose_bag, run_bag, TAKES_OUT},
    {"keyed_lookup", choose_lookup, run_lookup, TAKES_OUT},
    {"keyed_bag", choose_bag, run_bag, TAKES_OUT},
    {"keyed_lookup", choose_lookup, run_lookup, TAKES_OUT},
    {"keyed_features", choose_features, run_features},
    {"keyed_contains", choose_table_and_keys, run_contains},
    {"keyed_keys", choose_table_or_state, run_keys},
    {"keyed_put", choose_put, run_put, WRITES_INPUTS},
    {"keyed_erase", choose_table_and_keys, run_erase, WRITES_INPUTS},
    {"keyed_import", choose_contents, run_import, WRITES_INPUTS},
    {"keyed_new", choose_new, run_new},
    {"keyed_new_state", choose_new, run_new_state},
    {"keyed_export_and_open", choose_new, run_export_and_open},
    {NULL},
};

bool is_keyed_function(const function *f) {
    for (const function *own = keyed_functions; own->name; own++)
        if (own == f)
            return true;
    return false;
}
