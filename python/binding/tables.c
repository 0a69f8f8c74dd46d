#include "tables.h"

#include "function.h"
#include "operands.h"
#include "options.h"

/* A QuantizedTable's `_parts` is a tuple of the packed rows, the bits and the width, which it keeps for life. */
rk_tensor *rkpy_table(rkpy_call *call, rk_quantization *quantization) {
    PyObject *table = rkpy_arg(call, "table");
    *quantization = (rk_quantization){0};
    if (!table || !Py_IS_TYPE(table, rkpy.quantized_class))
        return rkpy_to_tensor(call, table, "table", NULL);
    PyObject *parts = PyObject_GetAttrString(table, "_parts"), *rows = NULL;
    long long bits = 0, width = 0;
    if (parts)
        PyArg_ParseTuple(parts, "OLL", &rows, &bits, &width);
    Py_XDECREF(parts);
    *quantization = (rk_quantization){.bits = bits, .width = width};
    return rkpy_check(call) ? rkpy_to_tensor(call, rows, "table", NULL) : NULL;
}

RKPY_HELPER(quantize, "(table, bits)", "quantize", "Return the packed rows of the quantised table.") {
    rk_tensor *table = rkpy_tensor(call, "table");
    const int64_t bits = rkpy_int(call, "bits", 0);
    return rkpy_result(call, RKPY_DO(call, rk_quantize, table, bits));
}

RKPY_HELPER(dequantize, "(table)", "dequantize", "") {
    rk_quantization quantization;
    rk_tensor *table = rkpy_table(call, &quantization);
    return rkpy_result(call, RKPY_DO(call, rk_dequantize, table, quantization));
}
