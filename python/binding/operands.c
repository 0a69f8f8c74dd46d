/* Tensor arguments, and the dtypes that Python's numbers take among them. */
#include "binding.h"

#include <float.h>

#define WANTED "a tensor, an array, a list or a number"

static rkpy_operand typed_operand(rkpy_call *call, rk_tensor *tensor) {
    if (tensor && rki_is_gpu(tensor->backend))
        call->device = tensor->backend->device;
    return (rkpy_operand){.tensor = tensor};
}

static rkpy_operand from_handle(rkpy_call *call, rkpy_handle *handle) {
    /* Once it has been written to, it is no longer the list that was passed. */
    if (handle->kind != RKPY_TYPED && handle->tensor->storage->version == 0)
        return (rkpy_operand){handle->kind, handle->tensor, handle->wide, NULL};
    return typed_operand(call, rkpy_use(call, &handle->ob_base));
}

static rkpy_operand from_other(rkpy_call *call, PyObject *object, const char *role) {
    rkpy_operand operand = {0};
    PyObject *adapted =
        PyObject_CallFunction(rkpy.adapt, "OsO", object, role, rkpy_may_keep_arrays(call) ? Py_True : Py_False);
    if (!rkpy_check(call))
        return operand;
    if (rkpy_is_handle(adapted))
        operand = typed_operand(call, rkpy_hold(call, rkpy_tensor_in(adapted)));
    else if (Py_IS_TYPE(adapted, rkpy.ndarray_class))
        operand.tensor = rkpy_borrow_array(call, adapted);
    else if (PyLong_Check(object) || PyFloat_Check(object))
        operand = (rkpy_operand){PyLong_Check(object) ? RKPY_INTS : RKPY_FLOATS, .number = object};
    Py_DECREF(adapted);
    if (!operand.tensor && !operand.number)
        rkpy_wrong_type(call, role, WANTED, object);
    return operand;
}

rkpy_operand rkpy_operand_of(rkpy_call *call, PyObject *object, const char *role) {
    if (!object || !rkpy_ok(call))
        return (rkpy_operand){0};
    if (Py_IS_TYPE(object, rkpy.ndarray_class)) {
        rk_tensor *tensor = rkpy_borrow_array(call, object);
        return tensor || !rkpy_ok(call) ? (rkpy_operand){.tensor = tensor} : from_other(call, object, role);
    }
    if (PyFloat_CheckExact(object))
        return (rkpy_operand){RKPY_FLOATS, .number = object};
    if (PyLong_CheckExact(object) || PyBool_Check(object))
        return (rkpy_operand){PyBool_Check(object) ? RKPY_BOOLS : RKPY_INTS, .number = object};
    if (rkpy_is_handle(object))
        return from_handle(call, (rkpy_handle *)object);
    if (rkpy_is_list(object)) {
        const rkpy_operand list = rkpy_read_list(call, object, role);
        if (list.wide || !rkpy_ok(call))
            return list;
    }
    return from_other(call, object, role);
}

rk_dtype rkpy_dtype_beside(const rkpy_operand *operand, rk_dtype other) {
    switch (operand->kind) {
    case RKPY_TYPED: return operand->tensor ? operand->tensor->dtype : other;
    case RKPY_NO_NUMBERS: return other ? other : RK_FLOAT32;
    case RKPY_BOOLS: return other ? other : RK_BOOL;
    case RKPY_INTS: return other > RK_BOOL ? other : RK_INT64;
    default: return rki_float_or_default(other);
    }
}

bool rkpy_fits(PyObject *number, rk_dtype dtype) {
    int overflow;
    const int64_t value = PyLong_AsLongLongAndOverflow(number, &overflow);
    const int bits = 8 * (int)rki_itemsize(dtype) - rki_is_signed(dtype);
    if (!overflow && value < 0)
        return rki_is_signed(dtype) && (uint64_t)~value >> bits == 0;
    if (!overflow)
        return bits == 64 || value >> bits == 0;
    const bool fits = dtype == RK_UINT64 && (PyLong_AsUnsignedLongLong(number) != UINT64_MAX || !PyErr_Occurred());
    PyErr_Clear();
    return fits;
}

static rk_tensor *typed_number(rkpy_call *call, PyObject *number, rk_dtype dtype) {
    if (PyLong_Check(number) && rkpy_fits(number, rki_is_integer(dtype) ? dtype : RK_INT64))
        return RKI_DO(&call->scope, rk_scalar_int, (int64_t)PyLong_AsUnsignedLongLongMask(number), dtype);
    const double value = PyFloat_AsDouble(number);
    if (PyErr_Occurred() || (PyLong_Check(number) && rki_is_integer(dtype)))
        return rkpy_fail(call, PyExc_ValueError, "%S does not fit in %s", number, rk_dtype_name(dtype));
    return RKI_DO(&call->scope, rk_scalar, value, dtype);
}

static rk_tensor *typed_list(rkpy_call *call, const rkpy_operand *operand, rk_dtype dtype) {
    if (operand->tensor && operand->tensor->dtype == dtype)
        return operand->tensor;
    if (operand->wide->dtype == dtype)
        return operand->wide;
    if (operand->kind != RKPY_INTS || !rki_is_integer(dtype))
        return RKPY_DO(call, rk_astype, operand->wide, dtype);
    if (rki_is_float(operand->wide->dtype))
        return rkpy_fail(call, PyExc_ValueError, "a list holds ints that fit in no integer dtype");
    return RKPY_DO(call, rki_narrow, operand->wide, dtype);
}

rk_tensor *rkpy_typed(rkpy_call *call, const rkpy_operand *operand, rk_dtype dtype) {
    if (!rkpy_ok(call) || operand->kind == RKPY_TYPED)
        return operand->tensor;
    /* A list with floats is read as float64, and by itself becomes float32. */
    if (dtype ? rki_is_integer(dtype) && operand->int_digits > DBL_MANT_DIG : operand->int_digits > FLT_MANT_DIG)
        return rkpy_fail(call, PyExc_ValueError,
                         "a list mixes floats with ints that would be rounded; if they are ids, remove the floats and "
                         "missing values, and if not, give a float dtype");
    dtype = dtype ? dtype : rkpy_dtype_beside(operand, RK_DTYPE_DEFAULT);
    if (operand->number)
        return typed_number(call, operand->number, dtype);
    rk_tensor *list = typed_list(call, operand, dtype);
    return call->device == RK_CPU ? list : RKPY_DO(call, rk_to_device, list, call->device);
}

rk_dtype rkpy_common_dtype(rkpy_call *call, const rkpy_operand *operands, int count) {
    rk_dtype common = RK_DTYPE_DEFAULT;
    for (int i = 0; i < count && rkpy_ok(call); i++) {
        const rk_dtype own = operands[i].kind == RKPY_TYPED && operands[i].tensor ? operands[i].tensor->dtype : common;
        if (!common || (own != common && rki_promote(call->signature->name, common, own, &common) != RK_OK))
            common = own;
    }
    for (rkpy_kind kind = RKPY_FLOATS; kind > RKPY_TYPED; kind--)
        for (int i = 0; i < count && rkpy_ok(call); i++)
            common = operands[i].kind == kind ? rkpy_dtype_beside(&operands[i], common) : common;
    return common;
}

rk_tensor *rkpy_tensor_beside(rkpy_call *call, PyObject *object, const char *role, const rk_tensor *other) {
    const rkpy_operand operand = rkpy_operand_of(call, object, role);
    return rkpy_typed(call, &operand, other ? rkpy_dtype_beside(&operand, other->dtype) : RK_DTYPE_DEFAULT);
}

rk_tensor *rkpy_tensor(rkpy_call *call, int index) {
    return rkpy_tensor_beside(call, rkpy_arg(call, index), call->signature->parameters[index], NULL);
}

rk_tensor *rkpy_kept(rkpy_call *call, const rkpy_operand *operand, rk_dtype dtype) {
    rk_tensor *tensor = rkpy_typed(call, operand, dtype);
    /* A graph would capture a list's tensor, and hand the same memory to every replay; a stand-in's is the list's. */
    const bool is_the_lists = operand->wide && (tensor == operand->wide || tensor == operand->tensor);
    const bool needs_copy = operand->number || (is_the_lists && (operand->tensor || rk_is_recording()));
    return needs_copy ? RKPY_DO(call, rk_astype, tensor, RK_DTYPE_DEFAULT) : tensor;
}

rk_tensor *rkpy_ids(rkpy_call *call, PyObject *object, const char *role) {
    const rkpy_operand operand = rkpy_operand_of(call, object, role);
    return rkpy_typed(call, &operand, operand.kind == RKPY_NO_NUMBERS ? RK_INT64 : RK_DTYPE_DEFAULT);
}

static bool has_operand_with_gradient(const rkpy_call *call) {
    for (int i = 0; i < RKPY_MAX_PARAMETERS; i++)
        if (call->args[i] && rkpy_is_handle(call->args[i]) && rki_carries_gradient(rkpy_tensor_in(call->args[i])))
            return true;
    /* A list of tensors has been stacked by now, into a tensor that the call holds. */
    for (int i = 0; i < call->scope.num_held; i++)
        if (call->scope.held[i] && rki_carries_gradient(call->scope.held[i]))
            return true;
    return false;
}

rk_tensor *rkpy_out(rkpy_call *call, int index) {
    PyObject *object = rkpy_optional(call, index);
    const rkpy_operand operand = rkpy_operand_of(call, object, "out");
    if (object && (!operand.tensor || PyList_Check(object) || PyTuple_Check(object)))
        rkpy_wrong_type(call, "out", "a tensor or an array", call->args[index]);
    if (object && rkpy_ok(call) && rk_is_recording() && !rkpy_is_handle(object) && has_operand_with_gradient(call))
        rkpy_fail(call, PyExc_RuntimeError,
                  "out is another library's array, which would lose the result's gradient; give a Tensor, or drop the "
                  "gradient with rowkit.stop_gradient or .numpy()");
    return operand.tensor;
}

rkpy_tensors rkpy_tensor_tuple(rkpy_call *call, int index, const rkpy_tensors *others) {
    PyObject *tuple = rkpy_arg(call, index);
    const Py_ssize_t count = tuple ? PyTuple_Size(tuple) : 0;
    if (rkpy_check(call) && others && count != others->count)
        rkpy_fail(call, PyExc_ValueError, "needs %d %s, not %zd", others->count, call->signature->parameters[index],
                  count);
    const char *role = call->signature->parameters[index];
    rkpy_tensors tensors = {0, rkpy_allocate(call, (size_t)count, sizeof(rk_tensor *))};
    for (; tensors.count < count && rkpy_ok(call); tensors.count++) {
        PyObject *item = PyTuple_GetItem(tuple, tensors.count);
        const rk_tensor *other = others ? others->items[tensors.count] : NULL;
        call->device = other ? other->backend->device : RK_CPU;
        tensors.items[tensors.count] = rkpy_tensor_beside(call, item == Py_None ? NULL : item, role, other);
    }
    call->device = RK_CPU;
    return tensors;
}
