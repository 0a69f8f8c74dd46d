/* The parts of hash_keys, one for each layout of its values. rowkit/_hashing/ chooses among them. */
#include "function.h"
#include "operands.h"
#include "options.h"

#include <stdio.h>

static rk_hash_options read_options(rkpy_call *call) {
    PyObject *seed = rkpy_arg(call, "seed");
    const rk_hash_options options = {.seed = seed ? PyLong_AsUnsignedLongLong(seed) : 0};
    rkpy_check(call);
    return options;
}

RKPY_HELPER(hash_integers, "(values, seed: int) -> Tensor", "hash_keys", "") {
    rk_tensor *values = rkpy_tensor(call, "values");
    const rk_hash_options options = read_options(call);
    return rkpy_result(call, RKPY_DO(call, rk_hash_integers, values, &options));
}

RKPY_HELPER(hash_strings, "(bytes, offsets, seed: int) -> Tensor", "hash_keys", "") {
    rk_tensor *bytes = rkpy_tensor(call, "bytes"), *offsets = rkpy_ids(call, "offsets");
    const rk_hash_options options = read_options(call);
    return rkpy_result(call, RKPY_DO(call, rk_hash_strings, bytes, offsets, &options));
}

RKPY_HELPER(hash_string_views, "(views, buffers: tuple[TensorLike, ...], seed: int) -> Tensor", "hash_keys", "") {
    rk_tensor *views = rkpy_tensor(call, "views");
    const rkpy_tensors buffers = rkpy_tensor_tuple(call, "buffers", NULL);
    const rk_hash_options options = read_options(call);
    return rkpy_result(call, RKPY_DO(call, rk_hash_string_views, views, buffers.items, buffers.count, &options));
}

RKPY_HELPER(hash_padded_strings, "(values, seed: int) -> Tensor", "hash_keys", "") {
    rk_tensor *values = rkpy_tensor(call, "values");
    const rk_hash_options options = read_options(call);
    return rkpy_result(call, RKPY_DO(call, rk_hash_padded_strings, values, &options));
}

RKPY_HELPER(hash_rows, "(values: Tensor, seed: int) -> Tensor", "save", "Return the hash of each row's bytes.") {
    rk_tensor *values = rkpy_tensor(call, "values");
    const rk_hash_options options = read_options(call);
    return rkpy_result(call, RKPY_DO(call, rk_hash_rows, values, &options));
}

/* Hashes bytes, a string that UTF-8 can encode, or an int that fits in int64. False, with no exception, for others. */
static bool hash_plain(PyObject *item, uint64_t seed, int64_t *key) {
    char digits[sizeof "-9223372036854775808"];
    const char *bytes = NULL;
    Py_ssize_t length = 0;
    if (PyUnicode_CheckExact(item) || PyUnicode_Check(item)) {
        bytes = PyUnicode_AsUTF8AndSize(item, &length);
    } else if (PyBytes_Check(item)) {
        bytes = PyBytes_AsString(item);
        length = PyBytes_Size(item);
    } else if (PyLong_Check(item) && !PyBool_Check(item)) {
        int overflow;
        length = snprintf(digits, sizeof digits, "%lld", PyLong_AsLongLongAndOverflow(item, &overflow));
        bytes = overflow ? NULL : digits;
    }
    if (bytes)
        *key = rk_hash_bytes(bytes, (size_t)length, seed);
    else
        PyErr_Clear();
    return bytes != NULL;
}

/* False if it raises. */
static bool hash_item(PyObject *items, Py_ssize_t position, PyObject *simplify, uint64_t seed, int64_t *key) {
    PyObject *item = PyList_GetItem(items, position);
    if (!item || hash_plain(item, seed, key))
        return item != NULL;
    PyObject *plain = PyObject_CallFunction(simplify, "On", item, position);
    const bool is_hashed = plain && hash_plain(plain, seed, key);
    if (plain && !is_hashed)
        PyErr_SetString(PyExc_TypeError, "hash_keys: an item could not be simplified");
    Py_XDECREF(plain);
    return is_hashed;
}

RKPY_HELPER(hash_objects, "(items: list[Any], shape: Ints, simplify: Callable[[Any, int], bytes], seed: int) -> Tensor",
            "hash_keys",
            "Return the keys of a flat list, in that shape.\n\n"
            "simplify gets each unusual item and its position, and returns its bytes or raises.") {
    PyObject *items = rkpy_arg(call, "items"), *simplify = rkpy_arg(call, "simplify");
    const rkpy_ints shape = rkpy_int_list(call, "shape");
    const uint64_t seed = read_options(call).seed;
    void *keys = NULL;
    rk_tensor *result = RKPY_MAKE(call, rk_tensor_allocate, call->name, RK_INT64, shape.count, shape.values, &keys);
    const int64_t count = result ? rk_tensor_peek_layout(result).num_bytes / (int64_t)sizeof(int64_t) : 0;
    for (int64_t i = 0; i < count && hash_item(items, i, simplify, seed, (int64_t *)keys + i); i++)
        continue;
    /* A graph takes the keys for a constant, so each replay needs a copy that the program may write to. */
    if (rkpy_check(call) && rk_is_recording())
        result = RKPY_DO(call, rk_astype, result, RK_DTYPE_DEFAULT);
    return rkpy_result(call, result);
}
