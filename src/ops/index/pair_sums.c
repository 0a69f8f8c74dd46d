#include "ops/index/pair_sums.h"

#include "core/number.h"

/* reduce_flat adds the sums of such blocks from left to right in float64, and so does one run of reduce_rows. */
#define BLOCK ((int64_t)RKI_LANES * RKI_RUN)
/* What no kernel reads in place is computed in pieces of this many blocks, which stay in the cache. */
#define BLOCKS_AT_ONCE 64
_Static_assert(BLOCKS_AT_ONCE <= RKI_RUN, "a piece's sums must be one run");

/* ---- Pieces ---- */

/* Rows [first, first + count) of a flattened factor. They are decoded if they are quantised. */
static rki_factor some_rows(rki_scope *scope, rki_factor factor, int64_t first, int64_t count) {
    rk_tensor **whole = factor.rows ? &factor.rows : &factor.source;
    *whole = rki_slice_rows(scope, *whole, first, count);
    return rki_codes_of(factor.source) ? (rki_factor){.source = rki_factor_values(scope, factor)} : factor;
}

/* The products of such rows, rounded to `dtype`, as contiguous elements of the type that they are summed in. */
static rk_tensor *multiply(rki_scope *scope, rki_factor a, rki_factor b, rk_dtype dtype, rk_dtype summed) {
    rk_tensor *factors[] = {rki_factor_values(scope, a), rki_factor_values(scope, b)};
    rk_tensor *products = rki_temporary(scope, factors[0], dtype);
    RKI_STEP(scope, rki_map_into(products, RKI_MAP_MULTIPLY, rki_compute_type(dtype), 0, factors, 2));
    return rki_contiguous(scope, products, summed);
}

/* A factor whose source a kernel can read as it is, so that no piece has to copy that again. */
static rki_factor prepare(rki_scope *scope, rki_factor factor, const rki_product_spec *product) {
    factor = rki_flatten_factor(scope, factor, product);
    if (factor.rows && !rki_codes_of(factor.source))
        factor.source = rki_with_slab(scope, factor.source, 0, 1, &(rki_slab){0});
    return factor;
}

/* ---- Dot products ---- */

/* Each takes flattened factors, and fills a contiguous matrix of pairs by heads. */
typedef void dot_function(rki_scope *scope, rki_factor a, rki_factor b, rk_tensor *dots);

static void dot_by_kernel(rki_scope *scope, rki_factor a, rki_factor b, rk_tensor *dots) {
    rki_dot_rows_job job = {.count = dots->shape[0],
                            .a_rows = rki_data(a.rows),
                            .b_rows = rki_data(b.rows),
                            .dtype = dots->dtype,
                            .out = dots->data};
    rki_with_slab(scope, a.source, 0, 1, &job.a);
    rki_with_slab(scope, b.source, 0, 1, &job.b);
    if (scope->status)
        return;
    rki_split_heads(&job.a, dots->shape[1]);
    rki_split_heads(&job.b, dots->shape[1]);
    RKI_STEP(scope, dots->backend->dot_rows(&job));
}

static void dot_by_products(rki_scope *scope, rki_factor a, rki_factor b, rk_tensor *dots) {
    const rk_dtype type = rki_compute_type(dots->dtype);
    const rk_tensor *products = multiply(scope, a, b, a.source->dtype, type);
    rk_tensor *sums = type == dots->dtype ? dots : rki_temporary(scope, dots, type);
    RKI_STEP(scope, dots->backend->reduce_flat(&(rki_reduce_flat_job){.dtype = type,
                                                                      .count = dots->size,
                                                                      .length = products->size / dots->size,
                                                                      .data = products->data,
                                                                      .out = sums->data}));
    if (sums != dots)
        RKI_STEP(scope, rki_copy(dots, sums));
}

static rk_status dot(rki_scope *scope, dot_function *function, bool needs_pieces, rki_factor a, rki_factor b,
                     const rki_product_spec *product, rk_tensor *result) {
    if (scope->status || result->size == 0)
        return scope->status;
    const int64_t *shape = product->spec.shape, count = rki_product(shape, 0, product->leading);
    const rki_spec matrix = {
        .backend = result->backend, .dtype = result->dtype, .ndim = 2, .shape = {count, result->size / count}};
    a = prepare(scope, a, product);
    b = prepare(scope, b, product);
    rk_tensor *dots = RKI_DO(scope, rki_tensor_view, result, &matrix, NULL, 0);
    if (dots && !needs_pieces) {
        function(scope, a, b, dots);
        return scope->status;
    }
    const int64_t width = rki_product(shape, product->leading, product->spec.ndim);
    const int64_t step = rki_ceil_div(BLOCKS_AT_ONCE * BLOCK, rki_max(width, 1));
    for (int64_t first = 0; first < count && !scope->status; first += step) {
        const int64_t length = rki_min(step, count - first);
        rki_scope piece;
        rki_scope_open(&piece);
        const rki_factor a_rows = some_rows(&piece, a, first, length), b_rows = some_rows(&piece, b, first, length);
        rk_tensor *own = rki_slice_rows(&piece, dots, first, length);
        if (own)
            function(&piece, a_rows, b_rows, own);
        rki_scope_check(scope, rki_scope_close(&piece, RK_OK));
    }
    return scope->status;
}

rk_status rki_dot_factors(rki_scope *scope, rki_factor a, rki_factor b, const rki_product_spec *product,
                          rk_tensor *result) {
    return dot(scope, dot_by_kernel, rki_codes_of(a.source) || rki_codes_of(b.source), a, b, product, result);
}

rk_status rki_dot_factors_unrounded(rki_scope *scope, rki_factor a, rki_factor b, const rki_product_spec *product,
                                    rk_tensor *result) {
    return dot(scope, dot_by_products, true, a, b, product, result);
}

/* ---- The sum of a whole product ---- */

/* Adds the sums of the blocks in elements [begin, end) of the product to the total. Each block is summed in `type`. */
static rk_status add_blocks(rki_factor a, rki_factor b, rk_dtype dtype, rk_dtype type, int64_t begin, int64_t end,
                            rk_tensor *total) {
    rki_scope scope, *s = &scope;
    rki_scope_open(s);
    const rki_backend *backend = total->backend;
    const int64_t width = rki_product(a.source->shape, 1, a.source->ndim), size = rki_itemsize(type);
    const int64_t first = begin / width, count = rki_ceil_div(end, width) - first;
    const int64_t num_whole = (end - begin) / BLOCK, rest = (end - begin) % BLOCK, num_blocks = num_whole + (rest > 0);
    const rk_tensor *products = multiply(s, some_rows(s, a, first, count), some_rows(s, b, first, count), dtype, type);
    rk_tensor *sums = rki_vector(s, backend, type, num_blocks);
    if (s->status)
        return rki_scope_close(s, RK_OK);
    const char *data = products->data + (begin - first * width) * size;
    if (num_whole > 0)
        RKI_STEP(s, backend->reduce_flat(&(rki_reduce_flat_job){
                        .dtype = type, .count = num_whole, .length = BLOCK, .data = data, .out = sums->data}));
    if (rest > 0)
        RKI_STEP(s, backend->reduce_flat(&(rki_reduce_flat_job){.dtype = type,
                                                                .count = 1,
                                                                .length = rest,
                                                                .data = data + num_whole * BLOCK * size,
                                                                .out = sums->data + num_whole * size}));
    rki_reduce_rows_job job = {
        .terms.segments = {.count = 1, .num_terms = num_blocks},
        .terms.source = rki_matrix(rki_data(rki_contiguous(s, sums, total->dtype)), total->dtype, num_blocks, 1),
        .sink = RKI_SINK_ADD,
        .target = rki_matrix(total->data, total->dtype, 1, 1)};
    RKI_STEP(s, rki_reduce_rows(s, backend, &job));
    return rki_scope_close(s, RK_OK);
}

rk_status rki_sum_whole_product(rki_scope *scope, rki_factor a, rki_factor b, const rki_product_spec *product,
                                rk_tensor *result) {
    const int64_t size = rki_product(product->spec.shape, 0, product->spec.ndim), step = BLOCKS_AT_ONCE * BLOCK;
    a = prepare(scope, a, product);
    b = prepare(scope, b, product);
    const rk_dtype type = rki_compute_type(result->dtype);
    rk_tensor *total = rki_temporary(scope, result, rki_is_float(type) ? RK_FLOAT64 : type);
    RKI_STEP(scope, rki_zero_new(total));
    for (int64_t begin = 0; begin < size; begin += step)
        RKI_STEP(scope, add_blocks(a, b, product->spec.dtype, type, begin, rki_min(begin + step, size), total));
    rk_tensor *rounded = rki_contiguous(scope, total, type);
    RKI_STEP(scope, rki_copy(result, rounded));
    return scope->status;
}
