/* The functions behind the Python package's constructors and conversions. */
#include "function.h"
#include "literals.h"
#include "operands.h"
#include "options.h"

/* Reads the arguments `shape`, `dtype` and `device`. */
static rk_tensor_spec read_spec(rkpy_call *call) {
    const rkpy_ints shape = rkpy_int_list(call, "shape");
    rk_tensor_spec spec = {.dtype = rkpy_dtype(call, RK_FLOAT32), .ndim = shape.count, .device = rkpy_device(call)};
    memcpy(spec.shape, shape.values, sizeof spec.shape);
    return spec;
}

RKPY_HELPER(empty, "(shape: Ints, dtype: DTypeLike, device: str | None) -> Tensor", "empty", "") {
    const rk_tensor_spec spec = read_spec(call);
    return rkpy_result(call, RKPY_DO(call, rk_empty, &spec));
}

RKPY_HELPER(zeros, "(shape: Ints, dtype: DTypeLike, device: str | None) -> Tensor", "zeros", "") {
    const rk_tensor_spec spec = read_spec(call);
    return rkpy_result(call, RKPY_DO(call, rk_zeros, &spec));
}

RKPY_HELPER(full, "(shape: Ints, dtype: DTypeLike, device: str | None, value: Scalar) -> Tensor", "full", "") {
    const rk_tensor_spec spec = read_spec(call);
    const rkpy_operand operand = rkpy_operand_named(call, "value");
    rk_tensor *value = rkpy_typed(call, &operand, spec.dtype);
    return rkpy_result(call, RKPY_DO(call, rk_full, &spec, value));
}

RKPY_HELPER(full_like, "(x, dtype: DTypeLike | None, value: Scalar = 0) -> Tensor", "full_like", "") {
    rk_tensor *x = rkpy_tensor(call, "x");
    const rk_dtype dtype = rkpy_dtype(call, x ? rk_tensor_dtype(x) : RK_FLOAT32);
    const rkpy_operand operand = rkpy_operand_named(call, "value");
    rk_tensor *value = rkpy_typed(call, &operand, dtype);
    return rkpy_result(call, RKPY_DO(call, rk_full_like, x, value, dtype));
}

static rk_tensor *read_seed(rkpy_call *call) {
    const rkpy_operand given = rkpy_operand_named(call, "seed");
    const bool is_unsigned = given.kind == RKPY_INTS && given.number && rkpy_fits(given.number, RK_UINT64);
    return rkpy_typed(call, &given, is_unsigned ? RK_UINT64 : RK_DTYPE_DEFAULT);
}

typedef rk_status (*random_fn)(const rk_tensor_spec *, double, double, rk_tensor *, rk_tensor **);

/* The names are those of the distribution's two parameters. */
static PyObject *draw(rkpy_call *call, random_fn fn, const char *first_name, const char *second_name) {
    const rk_tensor_spec spec = read_spec(call);
    const double first = rkpy_float(call, first_name), second = rkpy_float(call, second_name);
    rk_tensor *seed = read_seed(call);
    return rkpy_result(call, RKPY_DO(call, fn, &spec, first, second, seed));
}

RKPY_HELPER(normal, "(shape: Ints, dtype: DTypeLike, device: str | None, mean: float, std: float, seed) -> Tensor",
            "normal", "") {
    return draw(call, rk_normal, "mean", "std");
}

RKPY_HELPER(uniform, "(shape: Ints, dtype: DTypeLike, device: str | None, low: float, high: float, seed) -> Tensor",
            "uniform", "") {
    return draw(call, rk_uniform, "low", "high");
}

RKPY_HELPER(randint, "(shape: Ints, dtype: DTypeLike, device: str | None, high: int, seed) -> Tensor", "randint", "") {
    rk_tensor_spec spec = read_spec(call);
    spec.dtype = rkpy_dtype(call, RK_INT64);
    const int64_t high = rkpy_int(call, "high", 0);
    rk_tensor *seed = read_seed(call);
    return rkpy_result(call, RKPY_DO(call, rk_randint, &spec, high, seed));
}

RKPY_HELPER(convert, "(data, dtype: DTypeLike | None, copy: bool) -> Tensor", "Tensor",
            "Return data as a dense tensor, which shares its memory if it can and copy is false.") {
    call->keeps_arrays = true;
    const rkpy_operand data = rkpy_operand_named(call, "data");
    const rk_dtype dtype = rkpy_dtype(call, RK_DTYPE_DEFAULT);
    const bool copy = rkpy_flag(call, "copy");
    rk_tensor *tensor = rkpy_require_dense(call, rkpy_kept(call, &data, dtype));
    if (rkpy_ok(call) && ((copy && data.tensor) || (dtype && dtype != rk_tensor_dtype(tensor))))
        tensor = RKPY_DO(call, rk_astype, tensor, dtype);
    return rkpy_result(call, tensor);
}

RKPY_HELPER(astype, "(x: DenseOrRows, dtype: DTypeLike | None) -> DenseOrRows", "astype", "") {
    rk_tensor *x = rkpy_tensor(call, "x");
    const rk_dtype dtype = rkpy_dtype(call, RK_DTYPE_DEFAULT);
    return rkpy_result(call, RKPY_DO(call, rk_astype, x, dtype));
}

/* ---- Row tensors ---- */

RKPY_HELPER(rows, "(indices, values, dense_shape: Ints) -> RowTensor", "RowTensor", "") {
    call->keeps_arrays = true;
    const rkpy_operand ids = rkpy_operand_named(call, "indices"), data = rkpy_operand_named(call, "values");
    rk_tensor *indices = rkpy_kept(call, &ids, ids.kind == RKPY_NO_NUMBERS ? RK_INT64 : RK_DTYPE_DEFAULT);
    rk_tensor *values = rkpy_kept(call, &data, RK_DTYPE_DEFAULT);
    const rkpy_ints shape = rkpy_int_list(call, "dense_shape");
    return rkpy_result(call, RKPY_DO(call, rk_rows, indices, values, shape.count, shape.values));
}

RKPY_HELPER(parts, "(rows: RowTensor) -> tuple[Tensor, Tensor]", "parts", "Return a RowTensor's indices and values.") {
    const rk_tensor *rows = rkpy_tensor(call, "rows");
    if (!rows || !rk_tensor_is_rows(rows))
        return rkpy_fail(call, PyExc_TypeError, "needs a RowTensor");
    rk_tensor *both[] = {rk_tensor_retain(rk_rows_indices(rows)), rk_tensor_retain(rk_rows_values(rows))};
    return rkpy_tuple(call, both, 2);
}

RKPY_HELPER(coalesce, "(rows: RowTensor) -> RowTensor", "RowTensor", "") {
    rk_tensor *rows = rkpy_tensor(call, "rows");
    return rkpy_result(call, RKPY_DO(call, rk_rows_coalesce, rows));
}

RKPY_HELPER(to_dense, "(rows: RowTensor) -> Tensor", "RowTensor", "") {
    rk_tensor *rows = rkpy_tensor(call, "rows");
    return rkpy_result(call, RKPY_DO(call, rk_rows_to_dense, rows));
}
