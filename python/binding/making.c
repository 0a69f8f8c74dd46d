/* What the Python package's constructors and conversions call. */
#include "binding.h"

/* The first three arguments of a constructor. */
enum { SHAPE, DTYPE, DEVICE, OWN };

static rk_tensor_spec spec_of(rkpy_call *call) {
    const rkpy_ints shape = rkpy_int_list(call, SHAPE);
    rk_tensor_spec spec = {rkpy_dtype(call, DTYPE, RK_FLOAT32), shape.count, .device = rkpy_device(call, DEVICE)};
    memcpy(spec.shape, shape.values, sizeof spec.shape);
    return spec;
}

static PyObject *empty(RKPY_PARAMETERS) {
    static const rkpy_signature signature = {"empty", 3, 3, {"shape", "dtype", "device"}};
    rkpy_call call;
    rkpy_open(&call, &signature, RKPY_ARGUMENTS);
    const rk_tensor_spec spec = spec_of(&call);
    return rkpy_return(&call, RKPY_DO(&call, rk_empty, &spec));
}

static PyObject *zeros(RKPY_PARAMETERS) {
    static const rkpy_signature signature = {"zeros", 3, 3, {"shape", "dtype", "device"}};
    rkpy_call call;
    rkpy_open(&call, &signature, RKPY_ARGUMENTS);
    const rk_tensor_spec spec = spec_of(&call);
    return rkpy_return(&call, RKPY_DO(&call, rk_zeros, &spec));
}

static PyObject *full(RKPY_PARAMETERS) {
    static const rkpy_signature signature = {"full", 4, 4, {"shape", "dtype", "device", "value"}};
    rkpy_call call;
    rkpy_open(&call, &signature, RKPY_ARGUMENTS);
    const rk_tensor_spec spec = spec_of(&call);
    const rkpy_operand operand = rkpy_operand_at(&call, OWN);
    rk_tensor *value = rkpy_typed(&call, &operand, spec.dtype);
    return rkpy_return(&call, RKPY_DO(&call, rk_full, &spec, value));
}

static PyObject *full_like(RKPY_PARAMETERS) {
    enum { X, VALUE = 2 };
    static const rkpy_signature signature = {"full_like", 2, 3, {"x", "dtype", "value"}};
    rkpy_call call;
    rkpy_open(&call, &signature, RKPY_ARGUMENTS);
    rk_tensor *x = rkpy_tensor(&call, X);
    const rk_dtype dtype = rkpy_dtype(&call, DTYPE, x ? x->dtype : RK_FLOAT32);
    const rkpy_operand operand = rkpy_operand_at(&call, VALUE);
    rk_tensor *value = rkpy_typed(&call, &operand, dtype);
    return rkpy_return(&call, RKPY_DO(&call, rk_full_like, x, value, dtype));
}

typedef rk_status (*random_fn)(const rk_tensor_spec *, double, double, rk_tensor *, rk_tensor **);

static PyObject *draw(const rkpy_signature *signature, random_fn fn, RKPY_PARAMETERS) {
    enum { FIRST = OWN, SECOND, SEED };
    rkpy_call call, *c = &call;
    rkpy_open(c, signature, RKPY_ARGUMENTS);
    const rk_tensor_spec spec = spec_of(c);
    const double first = rkpy_float(c, FIRST), second = rkpy_float(c, SECOND);
    const rkpy_operand given = rkpy_operand_at(c, SEED);
    const bool is_large = given.kind == RKPY_INTS && given.number && rkpy_fits(given.number, RK_UINT64);
    rk_tensor *seed = rkpy_typed(c, &given, is_large ? RK_UINT64 : RK_DTYPE_DEFAULT);
    return rkpy_return(c, RKPY_DO(c, fn, &spec, first, second, seed));
}

static PyObject *normal(RKPY_PARAMETERS) {
    static const rkpy_signature signature = {"normal", 6, 6, {"shape", "dtype", "device", "mean", "std", "seed"}};
    return draw(&signature, rk_normal, RKPY_ARGUMENTS);
}

static PyObject *uniform(RKPY_PARAMETERS) {
    static const rkpy_signature signature = {"uniform", 6, 6, {"shape", "dtype", "device", "low", "high", "seed"}};
    return draw(&signature, rk_uniform, RKPY_ARGUMENTS);
}

/* Any tensor argument as a dense tensor, which shares its memory if it can and `copy` is false. */
static PyObject *convert(RKPY_PARAMETERS) {
    enum { DATA, COPY = 2 };
    static const rkpy_signature signature = {"Tensor", 3, 3, {"data", "dtype", "copy"}, .keeps_arrays = true};
    rkpy_call call, *c = &call;
    rkpy_open(c, &signature, RKPY_ARGUMENTS);
    const rkpy_operand data = rkpy_operand_at(c, DATA);
    const rk_dtype dtype = rkpy_dtype(c, DTYPE, RK_DTYPE_DEFAULT);
    const bool copy = rkpy_flag(c, COPY);
    rk_tensor *tensor = rkpy_kept(c, &data, dtype);
    RKI_STEP(&c->scope, rki_require_dense(signature.name, tensor));
    if (rkpy_ok(c) && ((copy && data.tensor) || (dtype && dtype != tensor->dtype)))
        tensor = RKPY_DO(c, rk_astype, tensor, dtype);
    return rkpy_return(c, tensor);
}

static PyObject *astype(RKPY_PARAMETERS) {
    static const rkpy_signature signature = {"astype", 2, 2, {"x", "dtype"}};
    rkpy_call call;
    rkpy_open(&call, &signature, RKPY_ARGUMENTS);
    rk_tensor *x = rkpy_tensor(&call, 0);
    const rk_dtype dtype = rkpy_dtype(&call, DTYPE, RK_DTYPE_DEFAULT);
    return rkpy_return(&call, RKPY_DO(&call, rk_astype, x, dtype));
}

/* ---- Row tensors ---- */

static PyObject *rows(RKPY_PARAMETERS) {
    enum { INDICES, VALUES, DENSE_SHAPE };
    static const rkpy_signature signature = {
        "RowTensor", 3, 3, {"indices", "values", "dense_shape"}, .keeps_arrays = true};
    rkpy_call call, *c = &call;
    rkpy_open(c, &signature, RKPY_ARGUMENTS);
    const rkpy_operand given[] = {rkpy_operand_at(c, INDICES), rkpy_operand_at(c, VALUES)};
    rk_tensor *indices =
        rkpy_kept(c, &given[INDICES], given[INDICES].kind == RKPY_NO_NUMBERS ? RK_INT64 : RK_DTYPE_DEFAULT);
    rk_tensor *values = rkpy_kept(c, &given[VALUES], RK_DTYPE_DEFAULT);
    const rkpy_ints shape = rkpy_int_list(c, DENSE_SHAPE);
    return rkpy_return(c, RKPY_DO(c, rk_rows, indices, values, shape.count, shape.values));
}

static PyObject *on_rows(rk_status (*fn)(rk_tensor *, rk_tensor **), PyObject *object) {
    static const rkpy_signature signature = {.name = "RowTensor"};
    rkpy_call call;
    rkpy_begin(&call, &signature);
    rk_tensor *tensor = rkpy_tensor_beside(&call, object, "self", NULL);
    return rkpy_return(&call, RKPY_DO(&call, fn, tensor));
}

static PyObject *coalesce(PyObject *module, PyObject *object) {
    (void)module;
    return on_rows(rk_rows_coalesce, object);
}

static PyObject *to_dense(PyObject *module, PyObject *object) {
    (void)module;
    return on_rows(rk_rows_to_dense, object);
}

PyMethodDef rkpy_making_functions[] = {
    RKPY_FUNCTION("empty", empty, NULL),     RKPY_FUNCTION("zeros", zeros, NULL),
    RKPY_FUNCTION("full", full, NULL),       RKPY_FUNCTION("full_like", full_like, NULL),
    RKPY_FUNCTION("normal", normal, NULL),   RKPY_FUNCTION("uniform", uniform, NULL),
    RKPY_FUNCTION("convert", convert, NULL), RKPY_FUNCTION("astype", astype, NULL),
    RKPY_FUNCTION("rows", rows, NULL),       {"coalesce", coalesce, METH_O, NULL},
    {"to_dense", to_dense, METH_O, NULL},    {0},
};
