/* What saving and loading need of the library. */
#include "binding.h"

#include "core/mapping.h"
#include "dispatch/operands.h"

/* Unlike rk_map_file it never reads: the range may span tensors that nobody asked for. */
static PyObject *map_bytes(RKPY_PARAMETERS) {
    enum { DESCRIPTOR, OFFSET, COUNT };
    static const rkpy_signature signature = {"load", 3, 3, {"file", "offset", "count"}};
    rkpy_call call, *c = &call;
    rkpy_open(c, &signature, RKPY_ARGUMENTS);
    const int64_t file = rkpy_int(c, DESCRIPTOR, 0), offset = rkpy_int(c, OFFSET, 0);
    rki_spec spec = {.dtype = RK_UINT8, .ndim = 1, .shape = {rkpy_int(c, COUNT, 0)}};
    RKI_STEP(&c->scope, rki_check_spec(signature.name, &spec));
    RKI_STEP(&c->scope, rki_find_backend(signature.name, RK_CPU, &spec.backend));
    return rkpy_return(c, RKPY_DO(c, rki_map_tensor, &spec, (int)file, offset));
}

/* A copy of the elements in row-major order, which no tape or graph keeps. */
static PyObject *to_bytes(RKPY_PARAMETERS) {
    static const rkpy_signature signature = {"read", 1, 1, {"tensor"}};
    rkpy_call call, *c = &call;
    rkpy_open(c, &signature, RKPY_ARGUMENTS);
    rk_tensor *tensor = rkpy_tensor(c, 0);
    const int64_t count = rkpy_ok(c) ? tensor->size * rki_itemsize(tensor->dtype) : 0;
    PyObject *bytes = rkpy_ok(c) ? PyBytes_FromStringAndSize(NULL, count) : NULL;
    char *data = bytes ? PyBytes_AsString(bytes) : NULL;
    rkpy_check(c);
    RKPY_STEP(c, rk_tensor_read(tensor, data, (size_t)count));
    return rkpy_finish(c, bytes);
}

/* How many ops have written to a dense tensor's storage, and whether other code could have done so uncounted. */
static PyObject *count_writes(RKPY_PARAMETERS) {
    static const rkpy_signature signature = {"save", 1, 1, {"tensor"}};
    rkpy_call call, *c = &call;
    rkpy_open(c, &signature, RKPY_ARGUMENTS);
    const rk_tensor *tensor = rkpy_tensor(c, 0);
    RKI_STEP(&c->scope, rki_require_dense(signature.name, tensor));
    if (!rkpy_ok(c))
        return rkpy_finish(c, NULL);
    const unsigned long long count = tensor->storage->version;
    return rkpy_finish(c, Py_BuildValue("KO", count, rki_is_exposed(tensor) ? Py_True : Py_False));
}

PyMethodDef rkpy_file_functions[] = {
    RKPY_FUNCTION("map_bytes", map_bytes, NULL),
    RKPY_FUNCTION("to_bytes", to_bytes, NULL),
    RKPY_FUNCTION("count_writes", count_writes, NULL),
    {"calls_in_other_threads", rkpy_calls_in_other_threads, METH_NOARGS, NULL},
    {0},
};
