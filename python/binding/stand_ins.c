/* The tensors that a compiled function gets in place of lists and NumPy scalars. */
#include "function.h"
#include "literals.h"
#include "operands.h"
#include "options.h"

#include <float.h>

RKPY_HELPER(read_list, "(list: list[Any]) -> tuple[int, Tensor] | None", "jit",
            "Return a list's kind, and its numbers in a dtype that holds them exactly.\n\n"
            "Return None if an op might refuse the list for its values.") {
    const rkpy_list list = rkpy_read_list(call, rkpy_arg(call, "list"), "an argument");
    if (list.int_digits > FLT_MANT_DIG)
        return Py_NewRef(Py_None);
    return rkpy_ok(call) ? Py_BuildValue("iN", list.kind, rkpy_wrap(list.wide)) : NULL;
}

static rkpy_handle *read_stand_in(rkpy_call *call) {
    PyObject *object = rkpy_arg(call, "stand_in");
    return rkpy_is_handle(object) ? (rkpy_handle *)object : rkpy_wrong_type(call, "stand_in", "a Tensor", object);
}

/* Makes a handle take its dtype from other operands, as the list would. It is left alone if the call fails. */
static void stand_in_for(rkpy_call *call, rkpy_handle *handle, rkpy_list list) {
    const rkpy_operand operand = {.kind = list.kind, .wide = list.wide, .int_digits = list.int_digits};
    const bool exceeds_int64 = list.kind == RKPY_INTS && list.wide && rk_tensor_dtype(list.wide) != RK_INT64;
    rk_tensor *tensor = exceeds_int64 ? list.wide : rkpy_typed(call, &operand, RK_DTYPE_DEFAULT);
    if (!rkpy_ok(call))
        return;
    rk_tensor_release(handle->tensor);
    rk_tensor_release(handle->wide);
    handle->tensor = rk_tensor_retain(tensor);
    handle->wide = rk_tensor_retain(list.wide);
    handle->kind = list.kind;
}

RKPY_HELPER(mark_as_list, "(stand_in: Dense, kind: int) -> None", "jit",
            "Turn a tensor from read_list into a stand-in for the list.") {
    rkpy_handle *handle = read_stand_in(call);
    const rkpy_kind kind = (rkpy_kind)rkpy_int(call, "kind", 0);
    if (rkpy_ok(call))
        stand_in_for(call, handle, (rkpy_list){.kind = kind, .wide = rkpy_hold(call, handle->tensor)});
    return Py_NewRef(Py_None);
}

RKPY_HELPER(refill_list, "(stand_in: Dense, list: list[Any]) -> None", "jit", "Give a list's stand-in other numbers.") {
    rkpy_handle *handle = read_stand_in(call);
    if (handle)
        stand_in_for(call, handle, rkpy_read_list(call, rkpy_arg(call, "list"), "an argument"));
    return Py_NewRef(Py_None);
}

RKPY_HELPER(mark_as_scalar, "(stand_in: Dense) -> None", "jit",
            "Make a tensor act as a NumPy scalar in an index or an exponent.") {
    rkpy_handle *handle = read_stand_in(call);
    if (handle)
        handle->is_scalar = true;
    return Py_NewRef(Py_None);
}

RKPY_HELPER(note_value_read, "(stand_in: Dense) -> None", "jit",
            "Tell the graph that the program has read a stand-in's values.") {
    const rkpy_handle *handle = read_stand_in(call);
    if (handle)
        rk_tensor_note_read(handle->tensor);
    return Py_NewRef(Py_None);
}
