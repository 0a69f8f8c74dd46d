/* quantize and dequantize. The first applies dense ops to a few rows at a time, so it needs little scratch and no
 * kernel. */
#include "core/number.h"
#include "core/tuning.h"
#include "ops/dense/elementwise.h"
#include "ops/dense/views.h"
#include "ops/index/gather_scatter.h"
#include "ops/index/table.h"

#include <inttypes.h>

#define NAME "quantize"

static rk_status check(const rki_call *call, rki_spec *spec) {
    const int64_t bits = *(const int64_t *)call->attrs;
    rki_row_format format;
    RKI_TRY(rki_quantized_format(NAME, (rk_quantization){.bits = bits}, &format));
    if (!rki_is_float(spec->dtype))
        return RKI_FAIL(RK_ERROR_TYPE, NAME ": the table must be floats, not %s", rk_dtype_name(spec->dtype));
    if (spec->ndim != 2)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": the table must be 2-D, but has shape %s", RKI_SHAPE_TEXT(spec));
    spec->dtype = RK_UINT8;
    spec->shape[1] = rki_code_bytes(spec->shape[1], (int)bits) + RKI_FACTOR_BYTES;
    return RK_OK;
}

/* A view of `count` elements of `dtype` in each row, `step` bytes apart from byte `first` on. */
static rk_tensor *columns_of(rki_scope *scope, const rk_tensor *x, rk_dtype dtype, int64_t first, int64_t step,
                             int64_t count) {
    if (scope->status)
        return NULL;
    const rki_spec spec = {.backend = x->backend, .dtype = dtype, .ndim = 2, .shape = {x->shape[0], count}};
    return RKI_DO(scope, rki_tensor_view, x, &spec, (int64_t[]){x->strides[0], step}, first);
}

static rk_tensor *row_maxima(rki_scope *scope, rk_tensor *x) {
    return RKI_DO(scope, rk_reduce, RK_REDUCE_MAX, x,
                  (&(rk_reduce_options){.axes = (int64_t[]){1}, .num_axes = 1, .keepdims = true}));
}

static double read_number(rki_scope *scope, const rk_tensor *x) {
    double value = 0;
    RKI_STEP(scope, rki_read_number(x, &value));
    return value;
}

/* Gives the position and the value of the first NaN, or else of the first element with the largest magnitude. */
static int64_t find_worst(rki_scope *scope, rk_tensor *x, double *value) {
    const int64_t place =
        (int64_t)read_number(scope, RKI_DO(scope, rk_reduce, RK_REDUCE_ARGMAX, rki_unary(scope, RK_ABS, x), NULL));
    *value = read_number(
        scope, rki_take(scope, rki_merge_leading(scope, x, 2), RKI_DO(scope, rk_scalar_int, place, RK_INT64)));
    return place;
}

/* `tops` is what each row's highest code stands for, which is finite only if all of the row is. */
static rk_status check_finite(rki_scope *scope, rk_tensor *rows, rk_tensor *tops, int64_t first_row) {
    double value;
    const int64_t row = find_worst(scope, tops, &value);
    if (scope->status || isfinite(value))
        return scope->status;
    const rk_slice_item only = {.kind = RK_SLICE_RANGE, .start = row, .stop = row + 1, .step = 1};
    const int64_t column = find_worst(scope, RKI_DO(scope, rk_slice, rows, 1, &only), &value);
    return RKI_FAIL(RK_ERROR_VALUE,
                    NAME ": table[%" PRId64 ", %" PRId64
                         "] is %g, but a row's values and their span must be finite in float32",
                    first_row + row, column, isnan(value) ? NAN : value);
}

static void store_codes(rki_scope *scope, rk_tensor *packed, rk_tensor *codes, int64_t width, int bits) {
    const int64_t per_byte = 8 / bits, bytes = rki_code_bytes(width, bits);
    rk_tensor *target = columns_of(scope, packed, RK_UINT8, 0, 1, bytes),
              *first = columns_of(scope, codes, RK_UINT8, 0, per_byte, bytes);
    RKI_STEP(scope, rki_copy(target, first));
    if (bits == 8)
        return;
    rk_tensor *second = columns_of(scope, codes, RK_UINT8, 1, per_byte, width / 2);
    second = rki_times(scope, second, rki_number(scope, 16, second));
    target = columns_of(scope, packed, RK_UINT8, 0, 1, width / 2);
    RKI_STEP(scope, rk_binary_in_place(RK_ADD, target, second));
}

/* The codes are found in float64, against the scale and the bias as they are stored. */
static rk_status quantize_rows(rk_tensor *table, rk_tensor *result, int bits, int64_t begin, int64_t end) {
    const rk_slice_item piece = {.kind = RK_SLICE_RANGE, .start = begin, .stop = end, .step = 1};
    const int64_t width = table->shape[1], code_bytes = rki_code_bytes(width, bits);
    const double highest = (1 << bits) - 1;
    rki_scope scope, *s = &scope;
    rki_scope_open(s);
    rk_tensor *packed = RKI_DO(s, rk_slice, result, 1, &piece),
              *rows = rki_as(s, RKI_DO(s, rk_slice, table, 1, &piece), RK_FLOAT64);
    rk_tensor *low = rki_unary(s, RK_NEGATIVE, row_maxima(s, rki_unary(s, RK_NEGATIVE, rows)));
    rk_tensor *span = rki_minus(s, row_maxima(s, rows), low), *bias = rki_as(s, low, RK_FLOAT32);
    rk_tensor *scale = rki_as(s, rki_binary(s, RK_DIVIDE, span, rki_number(s, highest, span)), RK_FLOAT32);
    rk_tensor *tops = rki_binary(s, RK_ADD, rki_times(s, scale, rki_number(s, highest, scale)), bias);
    RKI_STEP(s, check_finite(s, rows, tops, begin));
    /* A scale of 0 gives NaN, which converts to 0. */
    rk_tensor *exact = rki_binary(s, RK_DIVIDE, rki_minus(s, rows, bias), scale);
    rk_tensor *raised = rki_binary(s, RK_ADD, exact, rki_number(s, 0.5, exact));
    store_codes(s, packed, rki_as(s, rki_binary(s, RK_MINIMUM, raised, rki_number(s, highest, exact)), RK_UINT8), width,
                bits);
    rk_tensor *scales = columns_of(s, packed, RK_FLOAT32, code_bytes, 0, 1),
              *biases = columns_of(s, packed, RK_FLOAT32, code_bytes + 4, 0, 1);
    RKI_STEP(s, rki_copy(scales, scale));
    RKI_STEP(s, rki_copy(biases, bias));
    return rki_scope_close(s, RK_OK);
}

static rk_status run(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    (void)scope;
    rk_tensor *table = call->inputs[0];
    if (table->size == 0)
        return rki_zero_new(results[0]);
    const int64_t step = rki_ceil_div(
        rki_is_gpu(table->backend) ? rki_tuning.gpu_quantize_piece : rki_tuning.cpu_quantize_piece, table->shape[1]);
    for (int64_t begin = 0; begin < table->shape[0]; begin += step)
        RKI_TRY(quantize_rows(table, results[0], (int)*(const int64_t *)call->attrs, begin, begin + step));
    return RK_OK;
}

static rk_tensor *refuse_gradient(rki_scope *scope, const rki_backward *backward, int input) {
    (void)input;
    RKI_STEP(scope, rki_refuse_quantized_gradient(backward->call.op->name));
    return NULL;
}

rk_status rk_quantize(rk_tensor *table, int64_t bits, rk_tensor **result) {
    static const rki_op op = {.name = NAME,
                              .attrs_bytes = sizeof bits,
                              .inputs = {[0] = RKI_DIFFERENTIABLE},
                              .check = check,
                              .run = run,
                              .gradient = refuse_gradient};
    return rki_apply(RKI_CALL(&op, &bits, table), result);
}

/* ---- dequantize ---- */

static rk_status check_dequantize(const rki_call *call, rki_spec *spec) {
    const rk_table table = rki_table_of(call->inputs[0], *(const rki_row_format *)call->attrs);
    RKI_TRY(rki_check_table(call->op->name, &table));
    rki_describe_values(&table, spec);
    return RK_OK;
}

static rk_status run_dequantize(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    const rk_table table = rki_table_of(call->inputs[0], *(const rki_row_format *)call->attrs);
    return rki_read_rows(scope, &(rki_row_request){.table = &table, .end = 1}, results[0]);
}

rk_status rk_dequantize(rk_tensor *table, rk_quantization quantization, rk_tensor **result) {
    static const rki_op op = {.name = "dequantize",
                              .attrs_bytes = sizeof(rki_row_format),
                              .role = RKI_COMPUTES,
                              .inputs = {RKI_DIFFERENTIABLE},
                              .check = check_dequantize,
                              .run = run_dequantize,
                              .gradient = refuse_gradient};
    rki_row_format format;
    RKI_TRY(rki_quantized_format(op.name, quantization, &format));
    return rki_apply(RKI_CALL(&op, &format, table), result);
}

rk_status rk_table_dequantize(const rk_table *table, rk_tensor **result) {
    RKI_TRY(rki_require_table("dequantize", table, (rk_quantization){0}));
    return rk_dequantize(table->rows, rk_table_quantization(table), result);
}
