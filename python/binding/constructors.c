/* The constructors, and the functions behind the Python package's conversions. */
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

#define PLACED "dtype: DTypeLike = 'float32', device: str | None = None) -> Tensor"

RKPY_PUBLIC(empty, "(shape: Ints, " PLACED, "Return a tensor with unspecified contents.") {
    const rk_tensor_spec spec = read_spec(call);
    return rkpy_result(call, RKPY_DO(call, rk_empty, &spec));
}

RKPY_PUBLIC(zeros, "(shape: Ints, " PLACED,
            "Return a tensor of zeros. A large one occupies physical memory only where it has been touched.") {
    const rk_tensor_spec spec = read_spec(call);
    return rkpy_result(call, RKPY_DO(call, rk_zeros, &spec));
}

/* Reads the argument `value`, or gives `fallback` if the function has none. */
static rk_tensor *read_value(rkpy_call *call, int64_t fallback, rk_dtype dtype) {
    const rkpy_operand operand = rkpy_operand_named(call, "value");
    return rkpy_arg(call, "value") ? rkpy_typed(call, &operand, dtype)
                                   : RKPY_MAKE(call, rk_scalar_int, fallback, dtype);
}

static PyObject *fill(rkpy_call *call) {
    const rk_tensor_spec spec = read_spec(call);
    rk_tensor *value = read_value(call, 1, spec.dtype);
    return rkpy_result(call, RKPY_DO(call, rk_full, &spec, value));
}

RKPY_PUBLIC(ones, "(shape: Ints, " PLACED, "Return a tensor of ones.") {
    return fill(call);
}

RKPY_PUBLIC(full, "(shape: Ints, value: Scalar, " PLACED,
            "Return a tensor whose elements are all value.\n\n"
            ">>> rk.full((1, 2), 7, 'int8').tolist()\n"
            "[[7, 7]]") {
    return fill(call);
}

static PyObject *fill_like(rkpy_call *call, int64_t fallback) {
    rk_tensor *x = rkpy_tensor(call, "x");
    const rk_dtype dtype = rkpy_dtype(call, x ? rk_tensor_dtype(x) : RK_FLOAT32);
    rk_tensor *value = fallback || rkpy_arg(call, "value") ? read_value(call, fallback, dtype) : NULL;
    return rkpy_result(call, RKPY_DO(call, rk_full_like, x, value, dtype));
}

#define LIKE_X " in the shape and on the device of x. Under jit this does not count as reading a size."

RKPY_PUBLIC(zeros_like, "(x, dtype: DTypeLike | None = None) -> Tensor", "Return zeros" LIKE_X) {
    return fill_like(call, 0);
}

RKPY_PUBLIC(ones_like, "(x, dtype: DTypeLike | None = None) -> Tensor", "Return ones" LIKE_X) {
    return fill_like(call, 1);
}

RKPY_PUBLIC(full_like, "(x, value: Scalar, dtype: DTypeLike | None = None) -> Tensor", "Return value" LIKE_X) {
    return fill_like(call, 0);
}

static rk_tensor *read_seed(rkpy_call *call) {
    const rkpy_operand given = rkpy_operand_named(call, "seed");
    const bool is_unsigned = given.kind == RKPY_INTS && given.number && rkpy_fits(given.number, RK_UINT64);
    return rkpy_typed(call, &given, is_unsigned ? RK_UINT64 : RK_DTYPE_DEFAULT);
}

typedef rk_status (*random_fn)(const rk_tensor_spec *, double, double, rk_tensor *, rk_tensor **);

/* The names are those of the distribution's two parameters, which default to 0 and 1. */
static PyObject *draw(rkpy_call *call, random_fn fn, const char *first_name, const char *second_name) {
    const rk_tensor_spec spec = read_spec(call);
    const double first = rkpy_float(call, first_name);
    const double second = rkpy_arg(call, second_name) ? rkpy_float(call, second_name) : 1;
    rk_tensor *seed = read_seed(call);
    return rkpy_result(call, RKPY_DO(call, fn, &spec, first, second, seed));
}

RKPY_PUBLIC(normal, "(shape: Ints, mean: float = 0.0, std: float = 1.0, *, seed, " PLACED,
            "Return normal random numbers. Each depends only on the integer seed and its own row-major position.\n\n"
            ">>> rk.normal(5, seed=1)[:2].tolist() == rk.normal(2, seed=1).tolist()\n"
            "True") {
    return draw(call, rk_normal, "mean", "std");
}

RKPY_PUBLIC(uniform, "(shape: Ints, low: float = 0.0, high: float = 1.0, *, seed, " PLACED,
            "Return uniform random numbers in [low, high), seeded like normal.") {
    return draw(call, rk_uniform, "low", "high");
}

RKPY_PUBLIC(randint,
            "(shape: Ints, high: int, *, seed, dtype: DTypeLike = 'int64', device: str | None = None) -> Tensor",
            "Return uniform random integers in [0, high), seeded like normal. The dtype does not change them.\n\n"
            ">>> rk.randint(4, 10, seed=0).tolist() == rk.randint(4, 10, seed=rk.Tensor(0), dtype='uint8').tolist()\n"
            "True") {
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

RKPY_HELPER(rows, "(indices, values, dense_shape: Ints, is_keyed: bool = False) -> RowTensor", "RowTensor", "") {
    call->keeps_arrays = true;
    const rkpy_operand ids = rkpy_operand_named(call, "indices"), data = rkpy_operand_named(call, "values");
    rk_tensor *indices = rkpy_kept(call, &ids, ids.kind == RKPY_NO_NUMBERS ? RK_INT64 : RK_DTYPE_DEFAULT);
    rk_tensor *values = rkpy_kept(call, &data, RK_DTYPE_DEFAULT);
    rkpy_ints shape = rkpy_int_list(call, "dense_shape");
    shape.values[0] = rkpy_flag(call, "is_keyed") ? RK_KEYED : shape.values[0];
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
