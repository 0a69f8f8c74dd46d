/* The dense helpers that arrange elements. */
#include "binding.h"

static rk_tensor *base_of_view(rkpy_call *call, int index) {
    const rkpy_operand operand = rkpy_operand_at(call, index);
    return rkpy_kept(call, &operand, RK_DTYPE_DEFAULT);
}

static PyObject *reshape(RKPY_PARAMETERS) {
    enum { X, SHAPE };
    static const rkpy_signature signature = {"reshape", 2, 2, {"x", "shape"}, .keeps_arrays = true};
    rkpy_call call, *c = &call;
    rkpy_open(c, &signature, RKPY_ARGUMENTS);
    rk_tensor *x = base_of_view(c, X);
    const rkpy_ints shape = rkpy_int_list(c, SHAPE);
    return rkpy_return(c, RKPY_DO(c, rk_reshape, x, shape.count, shape.values));
}

static PyObject *transpose(RKPY_PARAMETERS) {
    enum { X, AXES };
    static const rkpy_signature signature = {"transpose", 1, 2, {"x", "axes"}, .keeps_arrays = true};
    rkpy_call call, *c = &call;
    rkpy_open(c, &signature, RKPY_ARGUMENTS);
    rk_tensor *x = base_of_view(c, X);
    const bool has_axes = rkpy_optional(c, AXES);
    const rkpy_ints axes = has_axes ? rkpy_int_list(c, AXES) : (rkpy_ints){0};
    return rkpy_return(c, RKPY_DO(c, rk_transpose, x, axes.count, has_axes ? axes.values : NULL));
}

static PyObject *stop_gradient(RKPY_PARAMETERS) {
    static const rkpy_signature signature = {"stop_gradient", 1, 1, {"x"}, .keeps_arrays = true};
    rkpy_call call;
    rkpy_open(&call, &signature, RKPY_ARGUMENTS);
    rk_tensor *x = base_of_view(&call, 0);
    return rkpy_return(&call, RKPY_DO(&call, rk_stop_gradient, x));
}

static PyObject *concat(RKPY_PARAMETERS) {
    enum { TENSORS, AXIS };
    static const rkpy_signature signature = {"concat", 1, 2, {"tensors", "axis"}};
    rkpy_call call, *c = &call;
    rkpy_open(c, &signature, RKPY_ARGUMENTS);
    const int64_t axis = rkpy_int(c, AXIS, 0);
    PyObject *tuple = rkpy_ok(c) ? PySequence_Tuple(c->args[TENSORS]) : NULL;
    const Py_ssize_t count = rkpy_check(c) ? PyTuple_Size(tuple) : 0;
    rkpy_operand *operands = rkpy_allocate(c, (size_t)count, sizeof *operands);
    rk_tensor **tensors = rkpy_allocate(c, (size_t)count, sizeof(rk_tensor *));
    for (int i = 0; i < count && rkpy_ok(c); i++)
        operands[i] = rkpy_operand_of(c, PyTuple_GetItem(tuple, i), "each of tensors");
    const rk_dtype common = rkpy_common_dtype(c, operands, (int)count);
    for (int i = 0; i < count && rkpy_ok(c); i++)
        tensors[i] = rkpy_typed(c, &operands[i], common);
    PyObject *result = rkpy_return(c, RKPY_DO(c, rk_concat, tensors, (int)count, axis));
    Py_XDECREF(tuple);
    return result;
}

PyMethodDef rkpy_shape_functions[] = {
    RKPY_PUBLIC("reshape", reshape, "(x, shape)",
                "Return the elements in another shape, of which one length may be -1: a view if x is contiguous."),
    RKPY_PUBLIC("transpose", transpose, "(x, axes=None)", "Return a view with the axes in that order, or reversed."),
    RKPY_PUBLIC("stop_gradient", stop_gradient, "(x)", "Return a view through which no gradient flows."),
    RKPY_PUBLIC("concat", concat, "(tensors, axis=0)", "Join tensors along an axis that they already have."),
    {0},
};
