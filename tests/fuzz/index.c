/* The functions of rowkit/index.h and rowkit/hash.h, and row tensors. */
#include "author.h"

#include "core/number.h"
#include "dispatch/scope.h"

#include <stdio.h>

enum { X, IDS, Y, OFFSETS_IN = Y, WEIGHTS };
enum { BOUNDS, AXIS, BATCH_DIMS, MODE, DTYPE, FLAG, SIZE, BITS, WIDTH };

static const rk_tensor *start(author *a, call *c) {
    c->numbers[BOUNDS] = choose_option(a, RK_BOUNDS_CLIP + 1);
    return tensor_in(a, c->in[X] = any_tensor(a));
}

static extent leading(const rk_tensor *x, int64_t count) {
    return joined((extent){0}, x->shape, 0, (int)rki_max(0, rki_min(count, x->ndim)));
}

static extent then(extent front, extent back) {
    return joined(front, back.shape, 0, back.ndim);
}

static rk_dtype choose_result_dtype(author *a) {
    return choose(a, 4) < 3 ? RK_DTYPE_DEFAULT : rarely(a) ? choose(a, 16) : (int)choose_float(a);
}

/* ---- The three ways to name places. Each gives the shape of the slices. ---- */

static extent choose_on_axis(author *a, call *c, bool has_batch) {
    const rk_tensor *x = start(a, c);
    int axis;
    const int64_t limit = length_of(x, c->numbers[AXIS] = choose_axis(a, x->ndim), &axis);
    const int batch = has_batch ? choose(a, axis + 1) : 0;
    c->numbers[BATCH_DIMS] = usually(a, batch);
    c->in[IDS] = fitting_ids(a, then(leading(x, batch), choose_extent(a, choose(a, 8) < 7, 2)), limit);
    const rk_tensor *ids = tensor_in(a, c->in[IDS]);
    return joined(joined(leading(x, axis), ids->shape, batch, ids->ndim), x->shape, axis + 1, x->ndim);
}

static extent choose_by_element(author *a, call *c) {
    const rk_tensor *x = start(a, c);
    int axis;
    const int64_t limit = length_of(x, c->numbers[AXIS] = choose_axis(a, x->ndim), &axis);
    extent e = leading(x, x->ndim);
    e.shape[choose(a, RK_MAX_NDIM)] /= 2;
    e.shape[axis] = choose_length(a);
    return extent_in(a, c->in[IDS] = fitting_ids(a, e, limit));
}

static extent choose_by_tuple(author *a, call *c, bool has_batch) {
    const rk_tensor *x = start(a, c);
    const int batch = has_batch && x->ndim ? choose(a, x->ndim) : 0, depth = choose(a, x->ndim - batch + 1);
    const extent tuples = then(leading(x, batch), choose_extent(a, 0, 2));
    int64_t limit = INT64_MAX;
    for (int axis = batch; axis < batch + depth; axis++)
        limit = rki_min(limit, x->shape[axis]);
    c->numbers[BATCH_DIMS] = usually(a, batch);
    const rk_tensor *ids = tensor_in(a, c->in[IDS] = fitting_ids(a, then(tuples, (extent){1, {depth}}), limit));
    return joined(leading(ids, ids->ndim - 1), x->shape, batch + depth, x->ndim);
}

/* ---- Gathers ---- */

static void choose_gather(author *a, call *c) {
    choose_on_axis(a, c, true);
    c->numbers[FLAG] = choose(a, 2);
}

static rk_status run_gather(arguments *x) {
    const int64_t *n = x->numbers;
    const rk_gather_options options = {n[AXIS], n[BATCH_DIMS], n[BOUNDS], n[FLAG], x->out};
    return rk_gather(x->in[X], x->in[IDS], &options, x->results);
}

static void choose_gather_elements(author *a, call *c) {
    choose_by_element(a, c);
}

static rk_status run_gather_elements(arguments *x) {
    const rk_gather_elements_options options = {x->numbers[AXIS], x->numbers[BOUNDS], x->out};
    return rk_gather_elements(x->in[X], x->in[IDS], &options, x->results);
}

static void choose_gather_nd(author *a, call *c) {
    choose_by_tuple(a, c, true);
}

static rk_status run_gather_nd(arguments *x) {
    const rk_gather_nd_options options = {x->numbers[BATCH_DIMS], x->numbers[BOUNDS], x->out};
    return rk_gather_nd(x->in[X], x->in[IDS], &options, x->results);
}

/* ---- Tables ---- */

/* Any bytes are a quantised table, if there are enough in a row. */
static void choose_quantized(author *a, call *c) {
    const int64_t bits = choose(a, 2) ? 8 : 4;
    const rk_tensor *table = tensor_in(a, c->in[X]);
    if (table->dtype != RK_UINT8 || table->ndim != 2) {
        const int64_t rows = choose_length(a);
        table = tensor_in(a, c->in[X] = new_numbers(a, RK_UINT8, (extent){2, {rows, 8 + choose_length(a)}}));
    }
    c->numbers[BITS] = usually(a, bits);
    c->numbers[WIDTH] = usually(a, rki_min(table->shape[1] - 8, INT32_MAX) * (8 / bits) - (bits == 4 && choose(a, 2)));
}

static rk_quantization quantization_of(const arguments *x) {
    return (rk_quantization){x->numbers[BITS], x->numbers[WIDTH]};
}

static int64_t choose_table(author *a, call *c) {
    int axis;
    if (start(a, c)->dtype == RK_UINT8 || choose(a, 8) == 7)
        choose_quantized(a, c);
    c->numbers[DTYPE] = choose_result_dtype(a);
    return length_of(tensor_in(a, c->in[X]), 0, &axis);
}

static void choose_lookup(author *a, call *c) {
    const int64_t limit = choose_table(a, c);
    c->in[IDS] = fitting_ids(a, choose_extent(a, choose(a, 8) < 7, 2), limit);
    c->numbers[SIZE] = usually(a, 0);
}

static rk_status run_lookup(arguments *x) {
    const int64_t *n = x->numbers;
    const rk_embedding_lookup_options options = {n[SIZE], n[BOUNDS], n[DTYPE], x->out, quantization_of(x)};
    return rk_embedding_lookup(x->in[X], x->in[IDS], &options, x->results);
}

#define FILE_BYTES (1 << 16)

static void choose_mapped_lookup(author *a, call *c) {
    c->numbers[DTYPE] = choose_dtype(a);
    c->numbers[SIZE] = usually(a, choose_length(a));
    c->numbers[WIDTH] = usually(a, choose_length(a));
    c->numbers[FLAG] = usually(a, (int64_t)choose(a, 256) * 24);
    c->numbers[BOUNDS] = choose_option(a, RK_BOUNDS_CLIP + 1);
    c->in[X] = fitting_ids(a, choose_extent(a, 1, 2), c->numbers[SIZE]);
}

static rk_status run_mapped_lookup(arguments *x) {
    static FILE *file;
    if (!file) {
        REQUIRE((file = tmpfile()));
        for (int i = 0; i < FILE_BYTES; i++)
            REQUIRE(fputc(i % 251, file) != EOF);
        REQUIRE(fflush(file) == 0);
    }
    const int64_t *n = x->numbers;
    rk_tensor *table;
    RKI_TRY(rk_map_file(&(rk_tensor_spec){n[DTYPE], 2, {n[SIZE], n[WIDTH]}}, fileno(file), n[FLAG], &table));
    const rk_embedding_lookup_options options = {.bounds = n[BOUNDS]};
    const rk_status status = rk_embedding_lookup(table, x->in[X], &options, x->results);
    rk_tensor_release(table);
    return status;
}

static void choose_bag(author *a, call *c) {
    const int64_t limit = choose_table(a, c);
    const int ndim = 1 + choose(a, 2);
    c->in[IDS] = fitting_ids(a, choose_extent(a, ndim, ndim), limit);
    if (ndim == 1)
        c->in[OFFSETS_IN] = new_offsets(a, 1 + choose_length(a), tensor_in(a, c->in[IDS])->size);
    c->numbers[MODE] = choose_option(a, RK_BAG_MAX + 1);
    if (choose(a, c->numbers[MODE] == RK_BAG_MAX ? 32 : 3) == 2) {
        const rk_dtype dtype = c->numbers[BITS] || choose(a, 2) ? RK_FLOAT32 : tensor_in(a, c->in[X])->dtype;
        c->in[WEIGHTS] = fitting_numbers(a, dtype, extent_in(a, c->in[IDS]));
    }
    c->numbers[FLAG] = choose(a, 4) == 3;
    c->numbers[SIZE] = c->numbers[FLAG] ? usually(a, choose(a, 3)) : 0;
}

static rk_status run_bag(arguments *x) {
    const int64_t *n = x->numbers;
    const rk_embedding_bag_options options = {x->in[WEIGHTS], n[MODE], n[BOUNDS], n[DTYPE],
                                              n[FLAG],        n[SIZE], x->out,    quantization_of(x)};
    return rk_embedding_bag(x->in[X], x->in[IDS], x->in[OFFSETS_IN], &options, x->results);
}

static void choose_quantize(author *a, call *c) {
    start(a, c);
    c->numbers[BITS] = usually(a, choose(a, 2) ? 8 : 4);
}

static rk_status run_quantize(arguments *x) {
    return rk_quantize(x->in[X], x->numbers[BITS], x->results);
}

static void choose_dequantize(author *a, call *c) {
    start(a, c);
    choose_quantized(a, c);
}

static rk_status run_dequantize(arguments *x) {
    return rk_dequantize(x->in[X], quantization_of(x), x->results);
}

static void choose_one_hot(author *a, call *c) {
    c->numbers[SIZE] = usually(a, choose_length(a));
    c->in[0] = fitting_ids(a, choose_extent(a, 0, 3), c->numbers[SIZE]);
    for (int i = 1; i <= 2; i++)
        c->in[i] = choose(a, 2) ? fitting_numbers(a, choose_dtype(a), (extent){0}) : NONE;
    c->numbers[FLAG] = choose(a, 2);
    c->numbers[AXIS] = choose_axis(a, tensor_in(a, c->in[0])->ndim + 1);
    c->numbers[DTYPE] = choose_option(a, RK_FLOAT64 + 1);
    c->numbers[BOUNDS] = choose_option(a, RK_BOUNDS_CLIP + 1);
}

static rk_status run_one_hot(arguments *x) {
    const int64_t *n = x->numbers;
    const rk_one_hot_options options = {x->in[1], x->in[2], n[FLAG], n[AXIS], n[DTYPE], n[BOUNDS], x->out};
    return rk_one_hot(x->in[0], n[SIZE], &options, x->results);
}

/* ---- Writes by id ---- */

static void choose_index_add(author *a, call *c) {
    const extent slices = choose_on_axis(a, c, false);
    c->in[Y] = fitting_numbers(a, tensor_in(a, c->in[X])->dtype, slices);
}

static rk_status run_index_add(arguments *x) {
    const rk_index_add_options options = {x->numbers[AXIS], x->numbers[BOUNDS], x->out};
    return rk_index_add(x->in[X], x->in[IDS], x->in[Y], &options, x->results);
}

static void choose_values(author *a, call *c, extent slices) {
    c->numbers[MODE] = choose_option(a, RK_SCATTER_MAX + 1);
    if ((c->numbers[FLAG] = choose(a, 4) == 3))
        slices = joined((extent){0}, slices.shape, choose(a, slices.ndim + 1), slices.ndim);
    c->in[Y] = fitting_numbers(a, tensor_in(a, c->in[X])->dtype, slices);
}

static rk_scatter_options scatter_options(const arguments *x) {
    return (rk_scatter_options){x->numbers[AXIS], x->numbers[MODE], x->numbers[BOUNDS], x->numbers[FLAG], x->out};
}

static void choose_scatter(author *a, call *c) {
    choose_values(a, c, choose_on_axis(a, c, false));
}

static rk_status run_scatter(arguments *x) {
    const rk_scatter_options options = scatter_options(x);
    return rk_scatter(x->in[X], x->in[IDS], x->in[Y], &options, x->results);
}

static void choose_scatter_elements(author *a, call *c) {
    choose_values(a, c, choose_by_element(a, c));
}

static rk_status run_scatter_elements(arguments *x) {
    const rk_scatter_options options = scatter_options(x);
    return rk_scatter_elements(x->in[X], x->in[IDS], x->in[Y], &options, x->results);
}

static void choose_scatter_nd(author *a, call *c) {
    choose_values(a, c, choose_by_tuple(a, c, false));
}

static rk_status run_scatter_nd(arguments *x) {
    const rk_scatter_options options = scatter_options(x);
    return rk_scatter_nd(x->in[X], x->in[IDS], x->in[Y], &options, x->results);
}

static void choose_segment_reduce(author *a, call *c) {
    const rk_tensor *y = start(a, c);
    c->numbers[SIZE] = usually(a, choose_length(a));
    c->numbers[MODE] = choose_option(a, RK_SEGMENT_STD + 1);
    c->in[IDS] = fitting_ids(a, leading(y, choose(a, 2) ? choose(a, y->ndim + 1) : 1), c->numbers[SIZE]);
}

static rk_status run_segment_reduce(arguments *x) {
    const rk_segment_reduce_options options = {x->numbers[MODE], x->numbers[BOUNDS], x->out};
    return rk_segment_reduce(x->in[X], x->in[IDS], x->numbers[SIZE], &options, x->results);
}

static rk_status run_segment_softmax(arguments *x) {
    const rk_segment_options options = {.bounds = x->numbers[BOUNDS]};
    return rk_segment_softmax(x->in[X], x->in[IDS], x->numbers[SIZE], &options, x->results);
}

static rk_status run_segment_argmax(arguments *x) {
    const rk_segment_options options = {.bounds = x->numbers[BOUNDS]};
    return (x->numbers[MODE] % 2 ? rk_segment_argmax : rk_segment_argmin)(x->in[X], x->in[IDS], x->numbers[SIZE],
                                                                          &options, x->results);
}

/* ---- Dot products and aggregations, each also in the plain spelling that a graph fuses ---- */

enum { OTHER = Y, OTHER_IDS = WEIGHTS, TARGET = Y };

static void choose_dot(author *a, call *c) {
    const rk_tensor *table = start(a, c);
    const int64_t limit = length_of(table, 0, &(int){0});
    extent e = choose_extent(a, 0, 2);
    c->in[OTHER] = choose(a, 3) ? fitting_numbers(a, table->dtype, extent_in(a, c->in[X])) : c->in[X];
    c->in[OTHER_IDS] = fitting_ids(a, e, limit);
    e.shape[choose(a, 4)] = 1;
    c->in[IDS] = fitting_ids(a, e, limit);
}

static rk_status run_gather_dot(arguments *x) {
    const rk_gather_dot_options options = {.bounds = x->numbers[BOUNDS]};
    return rk_gather_dot(x->in[X], x->in[IDS], x->in[OTHER], x->in[OTHER_IDS], &options, x->results);
}

static rk_status run_plain_dot(arguments *x) {
    const rk_embedding_lookup_options options = {.bounds = x->numbers[BOUNDS]};
    const rk_reduce_options last_axis = {.axes = &(int64_t){-1}, .num_axes = 1};
    rki_scope scope, *s = &scope;
    rki_scope_open(s);
    rk_tensor *rows = RKI_DO(s, rk_embedding_lookup, x->in[X], x->in[IDS], &options);
    rk_tensor *others = RKI_DO(s, rk_embedding_lookup, x->in[OTHER], x->in[OTHER_IDS], &options);
    rk_tensor *products = RKI_DO(s, rk_binary, RK_MULTIPLY, rows, others);
    return rki_scope_return(s, RKI_DO(s, rk_reduce, RK_REDUCE_SUM, products, &last_axis), x->results);
}

/* FLAG says whether the weights have an axis for each of the messages', and WIDTH is the number of sources. */
static void choose_edges(author *a, call *c) {
    const rk_tensor *nodes = start(a, c);
    extent e = {1, {choose_length(a)}};
    c->numbers[WIDTH] = usually(a, length_of(nodes, 0, &(int){0}));
    c->numbers[SIZE] = choose(a, 2) ? c->numbers[WIDTH] : usually(a, choose_length(a));
    c->numbers[MODE] = choose(a, 2) ? RK_SEGMENT_SUM : choose_option(a, RK_SEGMENT_STD + 1);
    c->in[IDS] = fitting_ids(a, e, c->numbers[WIDTH]);
    c->in[TARGET] = fitting_ids(a, e, c->numbers[SIZE]);
    if (nodes->ndim == 3 && choose(a, 2))
        e.shape[e.ndim++] = nodes->shape[1];
    while (c->numbers[FLAG] && e.ndim < nodes->ndim)
        e.shape[e.ndim++] = 1;
    c->in[WEIGHTS] = choose(a, 3) ? fitting_numbers(a, nodes->dtype, e) : NONE;
}

static void choose_plain_edges(author *a, call *c) {
    c->numbers[FLAG] = true;
    choose_edges(a, c);
}

static rk_status run_aggregate(arguments *x) {
    const rk_aggregate_options options = {.weights = x->in[WEIGHTS], .reduce = x->numbers[MODE]};
    rk_edges edges = {x->in[IDS], x->in[TARGET], x->numbers[WIDTH], x->numbers[SIZE]};
    if (x->numbers[BOUNDS] == RK_BOUNDS_SKIP)
        return rk_aggregate(x->in[X], &edges, &options, x->results);
    RKI_TRY(rk_edges_new(edges.source, edges.target, edges.num_sources, edges.num_targets, &edges));
    const rk_status status = rk_aggregate(x->in[X], &edges, &options, x->results);
    rk_edges_release(&edges);
    return status;
}

static rk_status run_plain_aggregate(arguments *x) {
    const rk_bounds bounds = x->numbers[BOUNDS];
    const rk_segment_reduce_options options = {.reduce = x->numbers[MODE], .bounds = bounds};
    rki_scope scope, *s = &scope;
    rki_scope_open(s);
    rk_tensor *messages = RKI_DO(s, rk_gather, x->in[X], x->in[IDS], &(rk_gather_options){.bounds = bounds});
    if (x->in[WEIGHTS])
        messages = RKI_DO(s, rk_binary, RK_MULTIPLY, messages, x->in[WEIGHTS]);
    return rki_scope_return(s, RKI_DO(s, rk_segment_reduce, messages, x->in[TARGET], x->numbers[SIZE], &options),
                            x->results);
}

static void choose_unique(author *a, call *c) {
    const int64_t limit = usually(a, choose_length(a));
    c->in[X] = choose(a, 2) ? any_tensor(a) : fitting_ids(a, choose_extent(a, 1, 2), limit);
    c->numbers[FLAG] = choose(a, 8);
}

static rk_status run_unique(arguments *x) {
    const int64_t wants = x->numbers[FLAG];
    const rk_unique_options options = {wants & 1, wants & 2 ? &x->results[1] : NULL, wants & 4 ? &x->results[2] : NULL};
    return rk_unique(x->in[X], &options, x->results);
}

/* ---- Hashing. The number is the seed. ---- */

static void choose_hash_integers(author *a, call *c) {
    c->in[X] = choose(a, 2) ? any_tensor(a) : fitting_ids(a, choose_extent(a, 0, 3), usually(a, choose_length(a)));
    c->numbers[0] = usually(a, 0);
}

static rk_status run_hash_integers(arguments *x) {
    return rk_hash_integers(x->in[X], &(rk_hash_options){.seed = (uint64_t)x->numbers[0]}, x->results);
}

static void choose_hash_strings(author *a, call *c) {
    const int64_t num_bytes = choose_length(a);
    c->in[0] = fitting_numbers(a, RK_UINT8, (extent){1, {num_bytes}});
    c->in[1] = new_offsets(a, choose_length(a) + 1, usually(a, num_bytes));
    c->numbers[0] = usually(a, 0);
}

static rk_status run_hash_strings(arguments *x) {
    return rk_hash_strings(x->in[0], x->in[1], &(rk_hash_options){.seed = (uint64_t)x->numbers[0]}, x->results);
}

/* Small numbers make views that are inline, and views of up to MAX_OPERANDS - 1 buffers. */
static void choose_hash_views(author *a, call *c) {
    const int64_t limit = 1 + choose(a, 2 * MAX_OPERANDS);
    c->in[0] = fitting_ids(a, (extent){2, {choose_length(a), 4}}, limit);
    c->numbers[0] = usually(a, 0);
    c->numbers[1] = choose(a, MAX_OPERANDS);
    const int buffer = fitting_numbers(a, RK_UINT8, (extent){1, {choose_length(a)}});
    for (int i = 1; i <= c->numbers[1]; i++)
        c->in[i] = buffer;
}

static rk_status run_hash_views(arguments *x) {
    const rk_hash_options options = {.seed = (uint64_t)x->numbers[0]};
    return rk_hash_string_views(x->in[0], x->in + 1, (int)x->numbers[1], &options, x->results);
}

static void choose_hash_padded(author *a, call *c) {
    const rk_dtype dtype = choose(a, 2) ? RK_UINT8 : RK_UINT32;
    c->in[X] = fitting_numbers(a, dtype, choose_extent(a, 1, 3));
    c->numbers[0] = usually(a, 0);
}

static rk_status run_hash_padded(arguments *x) {
    return rk_hash_padded_strings(x->in[X], &(rk_hash_options){.seed = (uint64_t)x->numbers[0]}, x->results);
}

/* ---- Row tensors ---- */

/* The numbers are the rank and the dense shape. */
static void choose_rows(author *a, call *c) {
    const extent values = extent_in(a, c->in[X] = any_tensor(a));
    c->numbers[0] = values.ndim;
    memcpy(c->numbers + 1, values.shape, sizeof values.shape);
    c->numbers[1] = usually(a, choose_length(a));
    c->in[IDS] = fitting_ids(a, (extent){1, {values.shape[0]}}, c->numbers[1]);
}

static rk_status run_rows(arguments *x) {
    return rk_rows(x->in[IDS], x->in[X], (int)x->numbers[0], x->numbers + 1, x->results);
}

static void choose_row_tensor(author *a, call *c) {
    static const function make_rows = {"rows", choose_rows, run_rows};
    if ((a->latest == NONE || !rki_is_rows(tensor_in(a, a->latest))) && !rarely(a))
        write_call(a, (call){&make_rows});
    c->in[X] = rarely(a) || a->latest == NONE ? any_tensor(a) : a->latest;
}

static rk_status run_coalesce(arguments *x) {
    return rk_rows_coalesce(x->in[X], x->results);
}

static rk_status run_to_dense(arguments *x) {
    return rk_rows_to_dense(x->in[X], x->results);
}

const function index_functions[] = {
    {"embedding_bag", choose_bag, run_bag, TAKES_OUT},
    {"embedding_lookup", choose_lookup, run_lookup, TAKES_OUT},
    {"gather", choose_gather, run_gather, TAKES_OUT},
    {"gather_elements", choose_gather_elements, run_gather_elements, TAKES_OUT},
    {"gather_nd", choose_gather_nd, run_gather_nd, TAKES_OUT},
    {"quantize", choose_quantize, run_quantize},
    {"dequantize", choose_dequantize, run_dequantize},
    {"one_hot", choose_one_hot, run_one_hot, TAKES_OUT},
    {"index_add", choose_index_add, run_index_add, TAKES_OUT},
    {"scatter", choose_scatter, run_scatter, TAKES_OUT},
    {"scatter_elements", choose_scatter_elements, run_scatter_elements, TAKES_OUT},
    {"scatter_nd", choose_scatter_nd, run_scatter_nd, TAKES_OUT},
    {"segment_reduce", choose_segment_reduce, run_segment_reduce, TAKES_OUT},
    {"segment_softmax", choose_segment_reduce, run_segment_softmax},
    {"segment_argmax", choose_segment_reduce, run_segment_argmax},
    {"gather_dot", choose_dot, run_gather_dot},
    {"plain_dot", choose_dot, run_plain_dot},
    {"aggregate", choose_edges, run_aggregate},
    {"plain_aggregate", choose_plain_edges, run_plain_aggregate},
    {"unique", choose_unique, run_unique},
    {"hash_integers", choose_hash_integers, run_hash_integers},
    {"hash_strings", choose_hash_strings, run_hash_strings},
    {"hash_string_views", choose_hash_views, run_hash_views},
    {"hash_padded_strings", choose_hash_padded, run_hash_padded},
    {"rows", choose_rows, run_rows},
    {"rows_coalesce", choose_row_tensor, run_coalesce},
    {"rows_to_dense", choose_row_tensor, run_to_dense},
    {"map_file", choose_mapped_lookup, run_mapped_lookup},
    {NULL},
};
