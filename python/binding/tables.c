/* Quantised tables. */
#include "binding.h"

/* Its `_parts` is a tuple of the packed rows, the bits and the width, which it keeps for life. */
rk_tensor *rkpy_table(rkpy_call *call, int index, rk_quantization *quantization) {
    PyObject *table = rkpy_arg(call, index);
    *quantization = (rk_quantization){0};
    if (!table || !Py_IS_TYPE(table, rkpy.quantized_class))
        return rkpy_tensor(call, index);
    PyObject *parts = PyObject_GetAttrString(table, "_parts"), *rows = NULL;
    long long bits = 0, width = 0;
    if (parts)
        PyArg_ParseTuple(parts, "OLL", &rows, &bits, &width);
    Py_XDECREF(parts);
    *quantization = (rk_quantization){bits, width};
    return rkpy_check(call) ? rkpy_tensor_beside(call, rows, "table", NULL) : NULL;
}

static PyObject *quantize(RKPY_PARAMETERS) {
    static const rkpy_signature signature = {"quantize", 2, 2, {"table", "bits"}};
    rkpy_call call;
    rkpy_open(&call, &signature, RKPY_ARGUMENTS);
    rk_tensor *table = rkpy_tensor(&call, 0);
    const int64_t bits = rkpy_int(&call, 1, 0);
    return rkpy_return(&call, RKPY_DO(&call, rk_quantize, table, bits));
}

static PyObject *dequantize(RKPY_PARAMETERS) {
    static const rkpy_signature signature = {"dequantize", 1, 1, {"table"}};
    rkpy_call call;
    rk_quantization quantization;
    rkpy_open(&call, &signature, RKPY_ARGUMENTS);
    rk_tensor *table = rkpy_table(&call, 0, &quantization);
    return rkpy_return(&call, RKPY_DO(&call, rk_dequantize, table, quantization));
}

PyMethodDef rkpy_table_functions[] = {
    RKPY_FUNCTION("quantize", quantize, NULL),
    RKPY_FUNCTION("dequantize", dequantize, NULL),
    {0},
};
