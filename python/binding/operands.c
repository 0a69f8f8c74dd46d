#include "operands.h"

#include "arrays.h"
#include "literals.h"

#include <float.h>

static rkpy_operand typed_operand(rkpy_call *call, rk_tensor *tensor) {
    const rk_device device = tensor ? rk_tensor_device(tensor) : RK_CPU;
    if (device != RK_CPU)
        call->device = device;
    return (rkpy_operand){.tensor = tensor};
}

static rkpy_operand from_handle(rkpy_call *call, rkpy_handle *handle) {
    /* A list's stand-in is an ordinary tensor once it has been written to. */
    if (handle->kind != RKPY_TYPED && rk_tensor_write_count(handle->tensor) == 0)
        return (rkpy_operand){.kind = handle->kind, .tensor = handle->tensor, .wide = handle->wide};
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
        operand = (rkpy_operand){.kind = PyLong_Check(object) ? RKPY_INTS : RKPY_FLOATS, .number = object};
    Py_DECREF(adapted);
    if (!operand.tensor && !operand.number)
        rkpy_wrong_type(call, role, "a tensor, an array, a list or a number", object);
    return operand;
}

rkpy_operand rkpy_to_operand(rkpy_call *call, PyObject *object, const char *role) {
    if (!object || !rkpy_ok(call))
        return (rkpy_operand){0};
    if (Py_IS_TYPE(object, rkpy.ndarray_class)) {
        rk_tensor *tensor = rkpy_borrow_array(call, object);
        return tensor || !rkpy_ok(call) ? (rkpy_operand){.tensor = tensor} : from_other(call, object, role);
    }
    if (PyFloat_CheckExact(object))
        return (rkpy_operand){.kind = RKPY_FLOATS, .number = object};
    if (PyLong_CheckExact(object) || PyBool_Check(object))
        return (rkpy_operand){.kind = PyBool_Check(object) ? RKPY_BOOLS : RKPY_INTS, .number = object};
    if (rkpy_is_handle(object))
        return from_handle(call, (rkpy_handle *)object);
    if (rkpy_is_list(object)) {
        const rkpy_list list = rkpy_read_list(call, object, role);
        if (list.wide || !rkpy_ok(call))
            return (rkpy_operand){.kind = list.kind, .wide = list.wide, .int_digits = list.int_digits};
    }
    return from_other(call, object, role);
}

rk_dtype rkpy_dtype_beside(const rkpy_operand *operand, rk_dtype other) {
    switch (operand->kind) {
    case RKPY_TYPED: return operand->tensor ? rk_tensor_dtype(operand->tensor) : other;
    case RKPY_NO_NUMBERS: return other ? other : RK_FLOAT32;
    case RKPY_BOOLS: return other ? other : RK_BOOL;
    case RKPY_INTS: return other > RK_BOOL ? other : RK_INT64;
    default: return rk_dtype_is_float(other) ? other : RK_FLOAT32;
    }
}

static rk_tensor *typed_number(rkpy_call *call, PyObject *number, rk_dtype dtype) {
    if (PyLong_Check(number) && rkpy_fits(number, rk_dtype_is_integer(dtype) ? dtype : RK_INT64))
        return RKPY_MAKE(call, rk_scalar_int, (int64_t)PyLong_AsUnsignedLongLongMask(number), dtype);
    const double value = PyFloat_AsDouble(number);
    if (PyErr_Occurred() || (PyLong_Check(number) && rk_dtype_is_integer(dtype)))
        return rkpy_fail(call, PyExc_ValueError, "%S does not fit in %s", number, rk_dtype_name(dtype));
    return RKPY_MAKE(call, rk_scalar, value, dtype);
}

static rk_tensor *typed_list(rkpy_call *call, const rkpy_operand *operand, rk_dtype dtype) {
    if (operand->tensor && rk_tensor_dtype(operand->tensor) == dtype)
        return operand->tensor;
    if (rk_tensor_dtype(operand->wide) == dtype)
        return operand->wide;
    if (operand->kind != RKPY_INTS || !rk_dtype_is_integer(dtype))
        return RKPY_DO(call, rk_astype, operand->wide, dtype);
    if (rk_dtype_is_float(rk_tensor_dtype(operand->wide)))
        return rkpy_fail(call, PyExc_ValueError, "a list holds ints that fit in no integer dtype");
    return RKPY_DO(call, rk_astype_checked, operand->wide, dtype);
}

rk_tensor *rkpy_typed(rkpy_call *call, const rkpy_operand *operand, rk_dtype dtype) {
    if (!rkpy_ok(call) || operand->kind == RKPY_TYPED)
        return operand->tensor;
    /* A list with floats is read as float64, and becomes float32 unless it is given a dtype. */
    if ((dtype == RK_DTYPE_DEFAULT && operand->int_digits > FLT_MANT_DIG) ||
        (operand->int_digits > DBL_MANT_DIG && rk_dtype_is_integer(dtype)))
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
        if (operands[i].kind != RKPY_TYPED || !operands[i].tensor)
            continue;
        /* If no dtype holds both, the op will say so. */
        const rk_dtype own = rk_tensor_dtype(operands[i].tensor);
        const rk_dtype both = common && common != own ? rk_promote_types(common, own) : own;
        common = both ? both : own;
    }
    for (rkpy_kind kind = RKPY_FLOATS; kind > RKPY_TYPED; kind--)
        for (int i = 0; i < count && rkpy_ok(call); i++)
            common = operands[i].kind == kind ? rkpy_dtype_beside(&operands[i], common) : common;
    return common;
}

rk_tensor *rkpy_to_tensor(rkpy_call *call, PyObject *object, const char *role, const rk_tensor *other) {
    const rkpy_operand operand = rkpy_to_operand(call, object, role);
    if (operand.kind == RKPY_TYPED)
        return operand.tensor;
    return rkpy_typed(call, &operand, other ? rkpy_dtype_beside(&operand, rk_tensor_dtype(other)) : RK_DTYPE_DEFAULT);
}

rk_tensor *rkpy_kept(rkpy_call *call, const rkpy_operand *operand, rk_dtype dtype) {
    rk_tensor *tensor = rkpy_typed(call, operand, dtype);
    /* A list's own tensor is copied if it belongs to a stand-in, or if a graph would give it to every replay. */
    const bool is_unconverted = operand->wide && (tensor == operand->wide || tensor == operand->tensor);
    const bool needs_copy = operand->number || (is_unconverted && (operand->tensor || rk_is_recording()));
    return needs_copy ? RKPY_DO(call, rk_astype, tensor, RK_DTYPE_DEFAULT) : tensor;
}

rk_tensor *rkpy_to_ids(rkpy_call *call, PyObject *object, const char *role) {
    const rkpy_operand operand = rkpy_to_operand(call, object, role);
    if (operand.kind == RKPY_TYPED)
        return operand.tensor;
    const bool are_unsigned =
        call->has_keys && operand.kind == RKPY_INTS &&
        (operand.number ? rkpy_fits(operand.number, RK_UINT64) : rk_tensor_dtype(operand.wide) == RK_UINT64);
    return rkpy_typed(call, &operand,
                      are_unsigned                      ? RK_UINT64
                      : operand.kind == RKPY_NO_NUMBERS ? RK_INT64
                                                        : RK_DTYPE_DEFAULT);
}

static bool has_operand_with_gradient(const rkpy_call *call) {
    for (int i = 0; i < call->num_arguments; i++)
        if (rkpy_is_handle(call->arguments[i].value) && rk_carries_gradient(rkpy_tensor_in(call->arguments[i].value)))
            return true;
    /* A list of tensors has been stacked by now, into a tensor that the call holds. */
    for (int i = 0; i < call->num_held; i++)
        if (call->held[i] && rk_carries_gradient(call->held[i]))
            return true;
    return false;
}

rk_tensor *rkpy_to_out(rkpy_call *call, PyObject *object) {
    const rkpy_operand operand = rkpy_to_operand(call, object, "out");
    if (!operand.tensor || PyList_Check(object) || PyTuple_Check(object))
        rkpy_wrong_type(call, "out", "a tensor or an array", object);
    if (rkpy_ok(call) && rk_is_recording() && !rkpy_is_handle(object) && has_operand_with_gradient(call))
        rkpy_fail(call, PyExc_RuntimeError,
                  "out is another library's array, which would lose the result's gradient; give a Tensor, or drop the "
                  "gradient with rowkit.stop_gradient or .numpy()");
    return operand.tensor;
}

rkpy_tensors rkpy_to_tensors(rkpy_call *call, PyObject *tuple, const char *role, const rkpy_tensors *others) {
    const Py_ssize_t count = tuple ? PyTuple_Size(tuple) : 0;
    if (rkpy_check(call) && others && count != others->count)
        rkpy_fail(call, PyExc_ValueError, "needs %d %s, not %zd", others->count, role, count);
    rkpy_tensors tensors = {.items = rkpy_allocate(call, (size_t)count, sizeof(rk_tensor *))};
    for (; tensors.count < count && rkpy_ok(call); tensors.count++) {
        PyObject *item = PyTuple_GetItem(tuple, tensors.count);
        const rk_tensor *other = others ? others->items[tensors.count] : NULL;
        call->device = other ? rk_tensor_device(other) : RK_CPU;
        tensors.items[tensors.count] = rkpy_to_tensor(call, item == Py_None ? NULL : item, role, other);
    }
    call->device = RK_CPU;
    return tensors;
}

rk_tensor *rkpy_require_dense(rkpy_call *call, rk_tensor *tensor) {
    if (tensor && rk_tensor_is_rows(tensor))
        return rkpy_fail(call, PyExc_TypeError, "needs a dense tensor, not a RowTensor; convert it with to_dense");
    if (tensor && rk_tensor_is_keyed(tensor))
        return rkpy_fail(call, PyExc_TypeError, "a keyed table has a row for every key, and so has no dense form");
    return tensor;
}

rk_tensor *rkpy_to_weights(rkpy_call *call, PyObject *weights, rk_dtype stored, rk_dtype asked) {
    const rk_dtype terms = asked && rk_dtype_is_float(asked) && !rk_dtype_is_float(stored) ? asked : stored;
    const rk_dtype sums = terms == RK_FLOAT16 || terms == RK_BFLOAT16 ? RK_FLOAT32 : terms;
    const rkpy_operand operand = rkpy_to_operand(call, weights, "weights");
    return rkpy_typed(call, &operand, rkpy_dtype_beside(&operand, sums));
}

rk_tensor *rkpy_to_table(rkpy_call *call, PyObject *table, const char *role, const rk_table **object) {
    *object = NULL;
    call->has_keys |= table && Py_IS_TYPE(table, rkpy.keyed_class);
    if (!table || !Py_IS_TYPE(table, rkpy.quantized_class))
        return rkpy_to_tensor(call, table, role, NULL);
    PyObject *capsule = PyObject_GetAttrString(table, "_table");
    *object = capsule ? PyCapsule_GetPointer(capsule, RKPY_TABLE_CAPSULE) : NULL;
    Py_XDECREF(capsule);
    if (!rkpy_check(call))
        return NULL;
    call->device = rk_tensor_device(rk_table_rows(*object));
    return rk_table_rows(*object);
}
