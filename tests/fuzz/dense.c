/* The functions of rowkit/dense.h, and the constructors and views of rowkit/tensor.h. */
#include "author.h"

#include "core/number.h"

#define MAX_ITEMS 3

/* A tensor that broadcasts to the shape of another. */
static int companion(author *a, int r) {
    extent e = extent_in(a, r);
    if (choose(a, 2)) {
        e.shape[choose(a, RK_MAX_NDIM)] = 1;
        e = joined((extent){0}, e.shape, choose(a, e.ndim + 1), e.ndim);
    }
    return fitting_numbers(a, choose(a, 4) < 3 ? tensor_in(a, r)->dtype : choose_dtype(a), e);
}

/* The count, and then each item. A negative count stands for NULL. */
static void store_list(int64_t *numbers, extent list) {
    numbers[0] = list.ndim;
    memcpy(numbers + 1, list.shape, sizeof list.shape);
}

static const int64_t *list_in(const int64_t *numbers) {
    return numbers[0] < 0 ? NULL : numbers + 1;
}

static int count_in(const int64_t *numbers) {
    return (int)rki_max(numbers[0], 0);
}

/* ---- Arithmetic ---- */

static void choose_unary(author *a, call *c) {
    c->in[0] = any_tensor(a);
    c->numbers[0] = choose_option(a, RK_INVERT + 1);
}

static rk_status run_unary(arguments *x) {
    return rk_unary(x->numbers[0], x->in[0], x->results);
}

static void choose_binary(author *a, call *c) {
    const int first = choose(a, 2);
    c->in[first] = any_tensor(a);
    c->in[!first] = companion(a, c->in[first]);
    c->numbers[0] = choose_option(a, choose(a, 4) < 3 ? RK_MINIMUM + 1 : RK_BITWISE_OR + 1);
}

static rk_status run_binary(arguments *x) {
    return rk_binary(x->numbers[0], x->in[0], x->in[1], x->results);
}

static rk_status run_binary_in_place(arguments *x) {
    return rk_binary_in_place(x->numbers[0], x->in[0], x->in[1]);
}

/* In halves. */
static void choose_power(author *a, call *c) {
    c->in[0] = any_tensor(a);
    c->numbers[0] = usually(a, choose(a, 12) - 3);
}

static rk_status run_power(arguments *x) {
    return rk_power(x->in[0], (double)x->numbers[0] / 2, x->results);
}

static void choose_where(author *a, call *c) {
    c->in[1] = any_tensor(a);
    c->in[0] = fitting_numbers(a, RK_BOOL, extent_in(a, c->in[1]));
    c->in[2] = companion(a, c->in[1]);
}

static rk_status run_where(arguments *x) {
    return rk_where(x->in[0], x->in[1], x->in[2], x->results);
}

static void choose_clip(author *a, call *c) {
    c->in[0] = any_tensor(a);
    for (int i = 1; i <= 2; i++)
        c->in[i] = choose(a, 4) < 3 ? companion(a, c->in[0]) : NONE;
}

static rk_status run_clip(arguments *x) {
    return rk_clip(x->in[0], x->in[1], x->in[2], x->results);
}

static void choose_reduce(author *a, call *c) {
    const int ndim = tensor_in(a, c->in[0] = any_tensor(a))->ndim, mask = choose(a, 256);
    extent axes = {mask ? 0 : -1};
    for (int axis = 0; axis < ndim; axis++)
        if (mask >> axis & 1)
            axes.shape[axes.ndim++] = usually(a, mask >> 7 ? axis - ndim : axis);
    c->numbers[0] = choose_option(a, RK_REDUCE_MIN + 1);
    c->numbers[1] = choose(a, 2);
    store_list(c->numbers + 2, axes);
}

static rk_status run_reduce(arguments *x) {
    const rk_reduce_options options = {list_in(x->numbers + 2), count_in(x->numbers + 2), x->numbers[1]};
    return rk_reduce(x->numbers[0], x->in[0], &options, x->results);
}

static void choose_with_axis(author *a, call *c) {
    c->numbers[0] = choose_axis(a, tensor_in(a, c->in[0] = any_tensor(a))->ndim);
}

static rk_status run_log_softmax(arguments *x) {
    return rk_log_softmax(x->in[0], x->numbers[0], x->results);
}

static rk_status run_softmax(arguments *x) {
    return rk_softmax(x->in[0], x->numbers[0], x->results);
}

/* The right factor is a vector, a matrix, or a batch with some of the left one's batch axes. */
static void choose_matmul(author *a, call *c) {
    const extent left = extent_in(a, c->in[0] = any_tensor(a));
    const int64_t matrix[] = {left.ndim > 0 ? left.shape[left.ndim - 1] : 1, choose_length(a)};
    const int batch_ndim = (int)rki_max(left.ndim - 2, 0);
    const extent batch = joined((extent){0}, left.shape, choose(a, batch_ndim + 1), batch_ndim);
    const extent right = choose(a, 4) < 3 ? joined(batch, matrix, 0, 2) : joined((extent){0}, matrix, 0, 1);
    c->in[1] = fitting_numbers(a, choose(a, 4) < 3 ? tensor_in(a, c->in[0])->dtype : choose_dtype(a), right);
}

static rk_status run_matmul(arguments *x) {
    return rk_matmul(x->in[0], x->in[1], x->results);
}

static void choose_top_k(author *a, call *c) {
    choose_with_axis(a, c);
    c->numbers[1] = usually(a, choose(a, 4));
    c->numbers[2] = choose(a, 2);
}

static rk_status run_top_k(arguments *x) {
    return rk_top_k(x->in[0], x->numbers[1], x->numbers[0], x->numbers[2] ? &x->results[1] : NULL, x->results);
}

/* ---- Constructors ---- */

static void choose_new(author *a, call *c) {
    extent e = choose_extent(a, 0, 3);
    e.shape[0] = usually(a, e.shape[0]);
    c->in[0] = fitting_numbers(a, choose(a, 4) < 3 ? RK_INT64 : choose_dtype(a), (extent){0});
    c->numbers[0] = rarely(a) ? choose(a, 16) : (int)choose_dtype(a);
    c->numbers[1] = usually(a, choose(a, 4));
    store_list(c->numbers + 2, e);
}

static const rk_tensor_spec *spec_in(const arguments *x, rk_tensor_spec *spec) {
    *spec = (rk_tensor_spec){x->numbers[0], count_in(x->numbers + 2)};
    memcpy(spec->shape, x->numbers + 3, sizeof spec->shape);
    return spec;
}

static rk_status run_zeros(arguments *x) {
    return rk_zeros(spec_in(x, &(rk_tensor_spec){0}), x->results);
}

static rk_status run_full(arguments *x) {
    return rk_full(spec_in(x, &(rk_tensor_spec){0}), x->in[0], x->results);
}

static rk_status run_normal(arguments *x) {
    return rk_normal(spec_in(x, &(rk_tensor_spec){0}), 1, (double)x->numbers[1], x->in[0], x->results);
}

static rk_status run_uniform(arguments *x) {
    return rk_uniform(spec_in(x, &(rk_tensor_spec){0}), -0.5, (double)x->numbers[1], x->in[0], x->results);
}

static rk_status run_randint(arguments *x) {
    return rk_randint(spec_in(x, &(rk_tensor_spec){0}), x->numbers[1], x->in[0], x->results);
}

static void choose_with_dtype(author *a, call *c) {
    c->in[0] = any_tensor(a);
    c->in[1] = choose(a, 2) ? fitting_numbers(a, choose_dtype(a), (extent){0}) : NONE;
    c->numbers[0] = choose(a, 2) ? choose_option(a, RK_FLOAT64 + 1) : (int)choose_float(a);
}

static rk_status run_full_like(arguments *x) {
    return rk_full_like(x->in[0], x->in[1], x->numbers[0], x->results);
}

/* ---- Copies and views ---- */

static rk_status run_astype(arguments *x) {
    return rk_astype(x->in[0], x->numbers[0], x->results);
}

static rk_status run_stop_gradient(arguments *x) {
    return rk_stop_gradient(x->in[0], x->results);
}

static void choose_reshape(author *a, call *c) {
    const extent old = extent_in(a, c->in[0] = any_tensor(a));
    extent e = {1, {usually(a, choose(a, 4) < 3 ? -1 : 1)}};
    if (choose(a, 4) == 3)
        e = joined(choose_extent(a, 1, 2), e.shape, 0, 1);
    store_list(c->numbers, joined(e, old.shape, choose(a, old.ndim + 1), old.ndim));
}

static rk_status run_reshape(arguments *x) {
    return rk_reshape(x->in[0], count_in(x->numbers), list_in(x->numbers), x->results);
}

static void choose_transpose(author *a, call *c) {
    const int ndim = tensor_in(a, c->in[0] = any_tensor(a))->ndim, turn = choose(a, ndim + 1);
    extent axes = {turn ? ndim : -1};
    for (int axis = 0; axis < axes.ndim; axis++)
        axes.shape[axis] = usually(a, (axis + turn) % ndim);
    store_list(c->numbers, axes);
}

static rk_status run_transpose(arguments *x) {
    return rk_transpose(x->in[0], count_in(x->numbers), list_in(x->numbers), x->results);
}

static void choose_slice(author *a, call *c) {
    static const int64_t places[] = {0, 1, -1, 2, INT64_MAX, INT64_MIN, -2, 3}, steps[] = {1, -1, 2, 1, -3};
    c->in[0] = any_tensor(a);
    c->numbers[0] = choose(a, MAX_ITEMS + 1);
    for (int64_t *item = c->numbers + 1; item < c->numbers + 1 + 4 * c->numbers[0]; item += 4) {
        item[0] = choose(a, 2) ? choose_option(a, RK_SLICE_ELLIPSIS + 1) : RK_SLICE_RANGE;
        item[1] = places[choose(a, RKI_COUNT(places))];
        item[2] = places[(4 + choose(a, RKI_COUNT(places))) % RKI_COUNT(places)];
        item[3] = usually(a, steps[choose(a, RKI_COUNT(steps))]);
    }
}

static const rk_slice_item *items_in(const arguments *x, rk_slice_item *items) {
    const int64_t *item = x->numbers + 1;
    for (int i = 0; i < MAX_ITEMS; i++, item += 4)
        items[i] = (rk_slice_item){item[0], item[1], item[2], item[3]};
    return items;
}

static rk_status run_slice(arguments *x) {
    return rk_slice(x->in[0], (int)x->numbers[0], items_in(x, (rk_slice_item[MAX_ITEMS]){0}), x->results);
}

static void choose_assign(author *a, call *c) {
    choose_slice(a, c);
    c->in[1] = choose(a, 2) ? companion(a, c->in[0]) : any_tensor(a);
}

static rk_status run_assign(arguments *x) {
    return rk_assign(x->in[0], (int)x->numbers[0], items_in(x, (rk_slice_item[MAX_ITEMS]){0}), x->in[1]);
}

static void choose_concat(author *a, call *c) {
    choose_with_axis(a, c);
    const rk_tensor *first = tensor_in(a, c->in[0]);
    extent e = extent_in(a, c->in[0]);
    int axis;
    length_of(first, c->numbers[0], &axis);
    c->numbers[1] = rarely(a) ? 0 : 1 + choose(a, 4);
    for (int i = 1; i < c->numbers[1]; i++) {
        e.shape[axis] = choose(a, 2) ? choose_length(a) : first->shape[axis];
        c->in[i] = fitting_numbers(a, choose(a, 4) < 3 ? first->dtype : choose_dtype(a), e);
    }
}

static rk_status run_concat(arguments *x) {
    return rk_concat(x->in, (int)x->numbers[1], x->numbers[0], x->results);
}

static void choose_stack(author *a, call *c) {
    c->numbers[0] = choose_axis(a, tensor_in(a, c->in[0] = any_tensor(a))->ndim + 1);
    c->numbers[1] = rarely(a) ? 0 : 1 + choose(a, 4);
    for (int i = 1; i < c->numbers[1]; i++)
        c->in[i] = fitting_numbers(a, choose_dtype(a), extent_in(a, c->in[0]));
}

static rk_status run_stack(arguments *x) {
    return rk_stack(x->in, (int)x->numbers[1], x->numbers[0], x->results);
}

/* Those that graphs fuse are listed more than once. */
const function dense_functions[] = {
    {"binary", choose_binary, run_binary},
    {"unary", choose_unary, run_unary},
    {"reduce", choose_reduce, run_reduce},
    {"binary", choose_binary, run_binary},
    {"unary", choose_unary, run_unary},
    {"reduce", choose_reduce, run_reduce},
    {"binary", choose_binary, run_binary},
    {"binary_in_place", choose_binary, run_binary_in_place, WRITES_INPUTS},
    {"power", choose_power, run_power},
    {"where", choose_where, run_where},
    {"clip", choose_clip, run_clip},
    {"log_softmax", choose_with_axis, run_log_softmax},
    {"zeros", choose_new, run_zeros},
    {"full", choose_new, run_full},
    {"normal", choose_new, run_normal},
    {"uniform", choose_new, run_uniform},
    {"randint", choose_new, run_randint},
    {"full_like", choose_with_dtype, run_full_like},
    {"astype", choose_with_dtype, run_astype},
    {"stop_gradient", choose_with_axis, run_stop_gradient},
    {"reshape", choose_reshape, run_reshape},
    {"transpose", choose_transpose, run_transpose},
    {"slice", choose_slice, run_slice},
    {"assign", choose_assign, run_assign, WRITES_INPUTS},
    {"concat", choose_concat, run_concat},
    {"stack", choose_stack, run_stack},
    {"softmax", choose_with_axis, run_softmax},
    {"matmul", choose_matmul, run_matmul},
    {"top_k", choose_top_k, run_top_k},
    {NULL},
};
