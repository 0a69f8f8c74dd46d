/* Quantised tables. */
#include "function.h"
#include "operands.h"
#include "options.h"

static void free_table(PyObject *capsule) {
    rk_table_free(PyCapsule_GetPointer(capsule, RKPY_TABLE_CAPSULE));
}

RKPY_HELPER(new_table, "(rows: Tensor, bits: int, width: int) -> object", "QuantizedTable",
            "Return a capsule that owns an rk_table.") {
    call->keeps_arrays = true;
    rk_tensor *rows = rkpy_tensor(call, "rows");
    const rk_table_options options = {
        .quantization = {.bits = rkpy_int(call, "bits", 0), .width = rkpy_int(call, "width", 0)}};
    rk_table *table = NULL;
    RKPY_STEP(call, rk_table_new(rows, &options, &table));
    PyObject *capsule = table ? PyCapsule_New(table, RKPY_TABLE_CAPSULE, free_table) : NULL;
    if (!capsule)
        rk_table_free(table);
    return capsule;
}

RKPY_HELPER(quantize, "(table: Tensor, bits: Int) -> Tensor", "quantize",
            "Return the packed rows of the quantised table.") {
    rk_tensor *table = rkpy_tensor(call, "table");
    const int64_t bits = rkpy_int(call, "bits", 0);
    return rkpy_result(call, RKPY_DO(call, rk_quantize, table, bits));
}

RKPY_HELPER(dequantize, "(table: QuantizedTable) -> Tensor", "dequantize", "") {
    const rk_table *table;
    rkpy_table(call, "table", &table);
    return rkpy_result(call, RKPY_DO(call, rk_table_dequantize, table));
}
