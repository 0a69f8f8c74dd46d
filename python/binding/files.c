/* What saving and loading need of the library. */
#include "function.h"
#include "operands.h"
#include "options.h"

RKPY_HELPER(map_bytes, "(file: int, offset: int, count: int) -> Tensor", "load",
            "Map a range of a file. It is never read instead, since it may hold tensors that nobody asked for.") {
    const int64_t file = rkpy_int(call, "file", 0), offset = rkpy_int(call, "offset", 0);
    const int64_t count = rkpy_int(call, "count", 0);
    return rkpy_result(call, RKPY_DO(call, rk_map_bytes, (int)file, offset, count));
}

RKPY_HELPER(to_bytes, "(tensor: Tensor) -> bytes", "read", "Return a copy of the elements in row-major order.") {
    rk_tensor *tensor = rkpy_tensor(call, "tensor");
    const int64_t count = rkpy_ok(call) ? rk_tensor_peek_layout(tensor).num_bytes : 0;
    PyObject *bytes = rkpy_ok(call) ? PyBytes_FromStringAndSize(NULL, count) : NULL;
    char *data = bytes ? PyBytes_AsString(bytes) : NULL;
    rkpy_check(call);
    RKPY_STEP(call, rk_tensor_read(tensor, data, (size_t)count));
    return bytes;
}

RKPY_HELPER(count_writes, "(tensor: Tensor | KeyedTable) -> tuple[int, bool]", "save",
            "Return how many ops have written to a tensor's memory, and whether other code could have done so too.") {
    rk_tensor *tensor = rkpy_tensor(call, "tensor");
    if (!tensor || !(rk_tensor_is_keyed(tensor) || rkpy_require_dense(call, tensor)))
        return NULL;
    const unsigned long long count = rk_tensor_write_count(tensor);
    return Py_BuildValue("KO", count, rk_tensor_is_exposed(tensor) ? Py_True : Py_False);
}

RKPY_HELPER(calls_in_other_threads, "() -> list[int]", "save",
            "Return a number for each call that another thread is running.") {
    return rkpy_calls_in_other_threads();
}
