/* What saving and loading need of the library. */
#include "function.h"
#include "operands.h"
#include "options.h"

/* A function that makes an object gives NULL if it raises, and Py_BuildValue's "N" passes that on. */
static PyObject *string_of(rk_text text) {
    return PyUnicode_DecodeUTF8(text.data, text.bytes, "surrogatepass");
}

static PyObject *shape_of(const rk_file_entry *entry) {
    PyObject *shape = PyTuple_New(entry->ndim);
    for (int i = 0; shape && i < entry->ndim; i++) {
        PyObject *length = PyLong_FromLongLong(entry->shape[i]);
        if (!length || PyTuple_SetItem(shape, i, length) != 0)
            Py_CLEAR(shape);
    }
    return shape;
}

static PyObject *limit_of(bool has_limit, int64_t limit) {
    return has_limit ? PyLong_FromLongLong(limit) : Py_NewRef(Py_None);
}

static PyObject *options_of(const rk_keyed_options *keyed) {
    if (!keyed)
        return Py_NewRef(Py_None);
    return Py_BuildValue("dLLNN", keyed->std, (long long)keyed->seed, (long long)keyed->min_count,
                         limit_of(keyed->has_max_rows, keyed->max_rows), limit_of(keyed->has_max_age, keyed->max_age));
}

static PyObject *list_entries(const rk_file *file, int64_t count) {
    PyObject *entries = PyList_New(count);
    for (int64_t i = 0; entries && i < count; i++) {
        const rk_file_entry *entry = rk_file_entry_at(file, i);
        PyObject *fields = Py_BuildValue(
            "NNNLL(LL)(LN)N", string_of(entry->name), string_of(entry->code), shape_of(entry), (long long)entry->offset,
            (long long)entry->bytes, (long long)entry->quantization.bits, (long long)entry->quantization.width,
            (long long)entry->block_bytes, string_of(entry->checksums), options_of(entry->keyed));
        if (!fields || PyList_SetItem(entries, i, fields) != 0)
            Py_CLEAR(entries);
    }
    return entries;
}

static PyObject *list_metadata(const rk_file *file) {
    PyObject *pairs = PyList_New(0);
    rk_text key, value;
    for (int64_t i = 0; pairs && rk_file_metadata_at(file, i, &key, &value); i++) {
        PyObject *pair = Py_BuildValue("NN", string_of(key), string_of(value));
        if (!pair || PyList_Append(pairs, pair) != 0)
            Py_CLEAR(pairs);
        Py_XDECREF(pair);
    }
    return pairs;
}

RKPY_HELPER(read_header, "(file: int) -> tuple[list[Any], list[tuple[str, str]], bool, int]", "load",
            "Return a file's entries, its metadata, whether it has checksums, and where its header ends. An entry is "
            "(name, code, shape, offset, bytes, (bits, width), (block_bytes, checksums), keyed options).") {
    const int64_t descriptor = rkpy_int(call, "file", 0);
    rk_file *file = NULL;
    RKPY_STEP(call, rk_file_open_descriptor((int)descriptor, &file));
    if (!file)
        return NULL;
    rk_file_info info;
    rk_file_describe(file, &info);
    PyObject *entries = list_entries(file, info.num_entries), *metadata = entries ? list_metadata(file) : NULL;
    rk_file_close(file);
    PyObject *header =
        Py_BuildValue("NNOL", entries, metadata, info.has_checksums ? Py_True : Py_False, (long long)info.data_offset);
    rkpy_check(call);
    return header;
}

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
