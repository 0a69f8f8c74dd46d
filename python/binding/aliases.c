/* Other handles on a tensor's elements. No tape or graph sees these made. */
#include "arrays.h"
#include "function.h"
#include "operands.h"
#include "options.h"

RKPY_HELPER(wrap, "(cls: type[AnyHandle], tensor: Dense | Gradient) -> AnyHandle", "wrap",
            "Return the same tensor as an instance of cls, without calling cls.") {
    rk_tensor *tensor = rkpy_tensor(call, "tensor");
    if (!rkpy_ok(call))
        return NULL;
    PyObject *type = rkpy_arg(call, "cls");
    PyTypeObject *base = rkpy_class_for(tensor);
    /* jit's stand-ins for arrays derive from Dense and not from Tensor, so that isinstance tells them apart. */
    if (base == rkpy.tensor_class)
        base = PyType_GetSlot(base, Py_tp_base);
    if (!PyType_Check(type) || !PyType_IsSubtype((PyTypeObject *)type, base))
        return rkpy_fail(call, PyExc_TypeError, "%R is not a subclass of %R", type, base);
    return rkpy_wrap_as((PyTypeObject *)type, tensor);
}

RKPY_HELPER(reinterpret, "(tensor, dtype: DType) -> Tensor", "reinterpret",
            "Return the same bits as another dtype of their size. NumPy exchanges bfloat16 as uint16.") {
    rk_tensor *tensor = rkpy_tensor(call, "tensor");
    const rk_dtype dtype = rkpy_dtype(call, RK_UINT16);
    return rkpy_result(call, RKPY_MAKE(call, rk_tensor_alias, tensor, dtype, false));
}

RKPY_HELPER(detach, "(tensor, read_only: bool) -> Tensor", "detach",
            "Return the same elements in a tensor that no tape follows or takes for an alias.") {
    rk_tensor *tensor = rkpy_require_dense(call, rkpy_tensor(call, "tensor"));
    const bool read_only = rkpy_flag(call, "read_only");
    rk_tensor *alias = RKPY_MAKE(call, rk_tensor_alias, tensor, RK_DTYPE_DEFAULT, read_only);
    if (alias)
        rk_tensor_detach(alias);
    return rkpy_result(call, alias);
}

RKPY_HELPER(separate, "(view: Tensor) -> Tensor", "separate",
            "Detach a view that has just been made, and return it. Only tapes that saw it made link it to its base.") {
    PyObject *view = rkpy_arg(call, "view");
    if (!rkpy_is_handle(view))
        return rkpy_fail(call, PyExc_TypeError, "needs a Tensor");
    rk_tensor_detach(rkpy_tensor_in(view));
    return Py_NewRef(view);
}

RKPY_HELPER(with_owner, "(tensor: Tensor, owner: object) -> Tensor", "with_owner",
            "Return the same elements in a tensor that keeps owner alive.") {
    rk_tensor *tensor = rkpy_require_dense(call, rkpy_tensor(call, "tensor"));
    return rkpy_result(call, rkpy_with_owner(call, tensor, rkpy_arg(call, "owner")));
}
