/* The dense helpers that arrange elements. */
#include "function.h"
#include "operands.h"
#include "options.h"

/* Reads the argument `x` of a function that returns a view of it. */
static rk_tensor *base_of_view(rkpy_call *call) {
    call->keeps_arrays = true;
    const rkpy_operand operand = rkpy_operand_named(call, "x");
    return rkpy_kept(call, &operand, RK_DTYPE_DEFAULT);
}

RKPY_PUBLIC(reshape, "(x, shape: Ints) -> Tensor",
            "Return the elements in another shape, of which one length may be -1: a view if x is contiguous.") {
    rk_tensor *x = base_of_view(call);
    const rkpy_ints shape = rkpy_int_list(call, "shape");
    return rkpy_result(call, RKPY_DO(call, rk_reshape, x, shape.count, shape.values));
}

RKPY_PUBLIC(transpose, "(x, axes: Ints | None = None) -> Tensor",
            "Return a view with the axes in that order, or reversed.") {
    rk_tensor *x = base_of_view(call);
    const bool has_axes = rkpy_optional(call, "axes");
    const rkpy_ints axes = has_axes ? rkpy_int_list(call, "axes") : (rkpy_ints){0};
    return rkpy_result(call, RKPY_DO(call, rk_transpose, x, axes.count, has_axes ? axes.values : NULL));
}

RKPY_PUBLIC(stop_gradient, "(x) -> Tensor", "Return a view through which no gradient flows.") {
    rk_tensor *x = base_of_view(call);
    return rkpy_result(call, RKPY_DO(call, rk_stop_gradient, x));
}

static PyObject *join(rkpy_call *call, rk_status (*function)(rk_tensor *const *, int, int64_t, rk_tensor **)) {
    const int64_t axis = rkpy_int(call, "axis", 0);
    PyObject *tuple = rkpy_ok(call) ? PySequence_Tuple(rkpy_arg(call, "tensors")) : NULL;
    const Py_ssize_t count = rkpy_check(call) ? PyTuple_Size(tuple) : 0;
    rkpy_operand *operands = rkpy_allocate(call, (size_t)count, sizeof *operands);
    rk_tensor **tensors = rkpy_allocate(call, (size_t)count, sizeof(rk_tensor *));
    for (int i = 0; i < count && rkpy_ok(call); i++)
        operands[i] = rkpy_to_operand(call, PyTuple_GetItem(tuple, i), "each of tensors");
    const rk_dtype common = rkpy_common_dtype(call, operands, (int)count);
    for (int i = 0; i < count && rkpy_ok(call); i++)
        tensors[i] = rkpy_typed(call, &operands[i], common);
    rk_tensor *joined = RKPY_DO(call, function, tensors, (int)count, axis);
    Py_XDECREF(tuple);
    return rkpy_result(call, joined);
}

RKPY_PUBLIC(concat, "(tensors: Iterable[TensorLike], axis: Int = 0) -> Tensor",
            "Join tensors along an axis that they already have.") {
    return join(call, rk_concat);
}

RKPY_PUBLIC(stack, "(tensors: Iterable[TensorLike], axis: Int = 0) -> Tensor",
            "Join tensors of one shape along a new axis.") {
    return join(call, rk_stack);
}
