/* PyTorch's tensors, through DLPack's C exchange API. What DLPack cannot say is asked of a tensor's Python methods, so
 * nothing here depends on PyTorch's binary interface. */
#include "torch_tensors.h"

#include "allocator.h"
#include "function.h"
#include "operands.h"

/* Found on first use, and kept for the life of the process. */
static struct {
    const dl_exchange *exchange;
    PyObject *module, *storage_class, *sparse_coo_tensor, *sparse_options;
    PyObject *is_neg, *storage_offset, *untyped_storage, *nbytes, *indices, *values, *shape, *dtype, *to;
} torch;

static const dl_exchange *find_exchange(PyObject *module) {
    PyObject *tensor_class = PyObject_GetAttrString(module, "Tensor");
    PyObject *capsule = tensor_class ? PyObject_GetAttrString(tensor_class, "__dlpack_c_exchange_api__") : NULL;
    const dl_exchange *exchange = capsule ? PyCapsule_GetPointer(capsule, DL_EXCHANGE_CAPSULE) : NULL;
    Py_XDECREF(tensor_class);
    Py_XDECREF(capsule);
    while (exchange && exchange->major != DL_MAJOR)
        exchange = exchange->older_api;
    return exchange && exchange->describe ? exchange : NULL;
}

bool rkpy_find_torch(rkpy_call *call) {
    if (torch.exchange || !rkpy_ok(call))
        return rkpy_ok(call);
    PyObject *module = PyImport_ImportModule("torch");
    if (!module)
        return rkpy_check(call);
    const dl_exchange *exchange = find_exchange(module);
    torch.sparse_coo_tensor = exchange ? PyObject_GetAttrString(module, "sparse_coo_tensor") : NULL;
    torch.module = module;
    if (!torch.sparse_coo_tensor)
        return rkpy_fail(call, PyExc_RuntimeError, "this PyTorch lacks the C exchange API of DLPack %d", DL_MAJOR);
    torch.sparse_options = Py_BuildValue("{sOsO}", "is_coalesced", Py_True, "check_invariants", Py_False);
    torch.storage_class = PyObject_GetAttrString(module, "UntypedStorage");
    torch.is_neg = PyUnicode_InternFromString("is_neg");
    torch.storage_offset = PyUnicode_InternFromString("storage_offset");
    torch.untyped_storage = PyUnicode_InternFromString("untyped_storage");
    torch.nbytes = PyUnicode_InternFromString("nbytes");
    torch.indices = PyUnicode_InternFromString("_indices");
    torch.values = PyUnicode_InternFromString("_values");
    torch.shape = PyUnicode_InternFromString("shape");
    torch.dtype = PyUnicode_InternFromString("dtype");
    torch.to = PyUnicode_InternFromString("to");
    torch.exchange = rkpy_check(call) ? exchange : NULL;
    return rkpy_ok(call);
}

/* ---- From PyTorch ---- */

/* The int or bool that a method returns, or -1 with an exception set. */
static int64_t ask(PyObject *object, PyObject *method) {
    PyObject *answer = PyObject_CallMethodObjArgs(object, method, NULL);
    const int64_t number = answer ? PyLong_AsLongLong(answer) : -1;
    Py_XDECREF(answer);
    return number;
}

static int64_t storage_bytes(PyObject *object) {
    PyObject *storage = PyObject_CallMethodObjArgs(object, torch.untyped_storage, NULL);
    const int64_t bytes = storage ? ask(storage, torch.nbytes) : -1;
    Py_XDECREF(storage);
    return bytes;
}

/* The number of elements from a tensor's first to its last. PyTorch has no negative strides. */
static int64_t span_of(const dl_tensor *described) {
    int64_t span = 1;
    for (int axis = 0; axis < described->ndim; axis++) {
        const int64_t length = described->shape[axis];
        if (length == 0)
            return 0;
        span += (length - 1) * (described->strides ? described->strides[axis] : span);
    }
    return span;
}

bool rkpy_describe_torch(PyObject *object, dl_tensor *described) {
    const int64_t offset = ask(object, torch.is_neg) == 0 ? ask(object, torch.storage_offset) : -1;
    const int64_t bytes = offset >= 0 ? storage_bytes(object) : -1;
    if (bytes < 0 || torch.exchange->describe(object, described) != 0) {
        PyErr_Clear();
        return false;
    }
    const int64_t itemsize = described->bits / 8, span = span_of(described);
    /* A storage of lazy zeros has a size, but its address is NULL. */
    const bool has_memory = described->data && (uintptr_t)described->data != (uintptr_t)(offset * itemsize);
    return span == 0 || (has_memory && (offset + span) * itemsize <= bytes);
}

static void drop_object(void *object) {
    Py_DECREF((PyObject *)object);
}

static void release_object(void *object) {
    rkpy_call_back(drop_object, object);
}

/* Describes a tensor or, if PyTorch computes its elements lazily, a copy. Gives a new reference to whichever it was. */
static PyObject *describe(rkpy_call *call, PyObject *object, dl_tensor *described) {
    if (!rkpy_ok(call))
        return NULL;
    if (rkpy_describe_torch(object, described))
        return Py_NewRef(object);
    PyObject *resolved = PyObject_CallFunctionObjArgs(rkpy.resolve_torch, object, NULL);
    if (resolved && torch.exchange->describe(resolved, described) != 0)
        Py_CLEAR(resolved);
    rkpy_check(call);
    return resolved;
}

rk_tensor *rkpy_borrow_torch(rkpy_call *call, PyObject *object, const dl_tensor *described) {
    const rk_wrap_options options = {.release = release_object, .context = object};
    rk_tensor *tensor = rkpy_borrow_described(call, described, options);
    if (tensor)
        Py_INCREF(object);
    if (tensor && rk_tensor_device(tensor) != RK_CPU)
        rkpy_check_status(call, rk_tensor_adopt_allocator(tensor));
    return tensor;
}

/* Takes over the reference to `owner`. */
static rk_tensor *borrow(rkpy_call *call, const dl_tensor *described, PyObject *owner) {
    rk_tensor *tensor = rkpy_borrow_torch(call, owner, described);
    Py_DECREF(owner);
    return tensor;
}

static rk_tensor *borrow_dense(rkpy_call *call, PyObject *object) {
    dl_tensor described;
    PyObject *owner = describe(call, object, &described);
    return owner ? borrow(call, &described, owner) : NULL;
}

RKPY_HELPER(from_torch, "(tensor: Any) -> Tensor", "from_torch",
            "Return a Tensor over a dense PyTorch tensor's memory, or over a copy if its elements are lazy.") {
    return rkpy_find_torch(call) ? rkpy_result(call, borrow_dense(call, rkpy_arg(call, "tensor"))) : NULL;
}

/* The only row of a sparse tensor's indices. */
static rk_tensor *borrow_indices(rkpy_call *call, PyObject *object) {
    dl_tensor described;
    PyObject *owner = describe(call, object, &described);
    if (!owner)
        return NULL;
    if (described.ndim != 2 || described.shape[0] != 1) {
        Py_DECREF(owner);
        return rkpy_fail(call, PyExc_ValueError, "needs a tensor that is sparse in its first axis alone");
    }
    described.ndim = 1;
    described.shape++;
    described.strides = described.strides ? described.strides + 1 : NULL;
    return borrow(call, &described, owner);
}

static int64_t count_rows(PyObject *sparse) {
    PyObject *shape = PyObject_GetAttr(sparse, torch.shape);
    PyObject *length = shape ? PyTuple_GetItem(shape, 0) : NULL;
    const int64_t count = length ? PyLong_AsLongLong(length) : -1;
    Py_XDECREF(shape);
    return count;
}

rk_tensor *rkpy_borrow_torch_rows(rkpy_call *call, PyObject *sparse) {
    PyObject *their_indices = rkpy_ok(call) ? PyObject_CallMethodObjArgs(sparse, torch.indices, NULL) : NULL;
    PyObject *their_values = their_indices ? PyObject_CallMethodObjArgs(sparse, torch.values, NULL) : NULL;
    rkpy_check(call);
    rk_tensor *indices = borrow_indices(call, their_indices), *values = borrow_dense(call, their_values);
    Py_XDECREF(their_indices);
    Py_XDECREF(their_values);
    if (!rkpy_ok(call))
        return NULL;
    const int ndim = rk_tensor_ndim(values);
    int64_t shape[RK_MAX_NDIM];
    memcpy(shape, rk_tensor_shape(values), (size_t)ndim * sizeof *shape);
    shape[0] = count_rows(sparse);
    rkpy_check(call);
    return RKPY_MAKE(call, rk_rows, indices, values, ndim, shape);
}

RKPY_HELPER(rows_from_torch, "(sparse: Any) -> RowTensor", "rows_from_torch",
            "Return a RowTensor over the memory of a PyTorch tensor that is sparse in its first axis alone.") {
    return rkpy_find_torch(call) ? rkpy_result(call, rkpy_borrow_torch_rows(call, rkpy_arg(call, "sparse"))) : NULL;
}

/* ---- To PyTorch ---- */

static void share_with_current_stream(rkpy_call *call, rk_tensor *tensor) {
    void *stream = NULL;
    if (torch.exchange->current_stream(DL_CUDA, rk_tensor_device(tensor) - RK_CUDA(0), &stream) != 0)
        rkpy_check(call);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): DLPack passes a stream as an int.
    RKPY_STEP(call, rk_tensor_share(tensor, stream ? stream : (void *)DL_LEGACY_STREAM));
}

/* The PyTorch storage that a tensor was allocated in, as a borrowed reference; or NULL. */
static PyObject *storage_of(const rk_tensor *tensor, int64_t *offset) {
    PyObject *allocation = rkpy_allocation_of(tensor, offset);
    return allocation && (PyObject *)Py_TYPE(allocation) == torch.storage_class ? allocation : NULL;
}

/* A struct for `give`. PyTorch has no read-only tensors, so it gets a copy of one. */
static dl_versioned *prepare(rkpy_call *call, rk_tensor *tensor) {
    if (rkpy_ok(call) && rkpy_why_copy(tensor, false))
        tensor = RKPY_DO(call, rk_astype, tensor, RK_DTYPE_DEFAULT);
    if (!rkpy_ok(call) || !rkpy_check_status(call, rk_tensor_check_mapping(call->name, tensor)))
        return NULL;
    const rk_device device = rk_tensor_device(tensor);
    /* PyTorch follows the uses of its own storages, so it need only come after the work so far. */
    if (device != RK_CPU && storage_of(tensor, &(int64_t){0}))
        RKPY_STEP(call, rk_join_stream(call->name, device, &(void *){NULL}));
    else if (device != RK_CPU)
        share_with_current_stream(call, tensor);
    dl_versioned *managed = rkpy_ok(call) ? rkpy_export(tensor) : NULL;
    rkpy_check(call);
    return managed;
}

/* torch.empty(0, dtype=dtype, device=storage.device) */
static PyObject *new_empty(PyObject *storage, rk_dtype dtype) {
    PyObject *options = Py_BuildValue("{sNsN}", "dtype", PyObject_GetAttrString(torch.module, rk_dtype_name(dtype)),
                                      "device", PyObject_GetAttrString(storage, "device"));
    PyObject *function = options ? PyObject_GetAttrString(torch.module, "empty") : NULL;
    PyObject *arguments = function ? Py_BuildValue("(i)", 0) : NULL;
    PyObject *empty = arguments ? PyObject_Call(function, arguments, options) : NULL;
    Py_XDECREF(options);
    Py_XDECREF(function);
    Py_XDECREF(arguments);
    return empty;
}

/* PyTorch's record_stream ignores a tensor that came through DLPack, even one in PyTorch's own memory. That rules out
 * the exchange API's allocator too. So the result is a tensor on the very storage. */
static PyObject *give_in_storage(const dl_tensor *described, rk_dtype dtype, PyObject *storage, int64_t offset) {
    PyObject *empty = new_empty(storage, dtype);
    PyObject *result =
        empty ? PyObject_CallMethod(empty, "set_", "OLNN", storage, (long long)offset / (described->bits / 8),
                                    rkpy_tuple_of(described->shape, described->ndim),
                                    rkpy_tuple_of(described->strides, described->ndim))
              : NULL;
    Py_XDECREF(empty);
    return result;
}

static PyObject *give(rkpy_call *call, dl_versioned *managed) {
    if (!managed)
        return NULL;
    const rk_tensor *tensor = rkpy_exported_tensor(managed);
    int64_t offset;
    PyObject *storage = storage_of(tensor, &offset);
    void *object = storage ? give_in_storage(&managed->tensor, rk_tensor_dtype(tensor), storage, offset) : NULL;
    if (storage)
        managed->deleter(managed);
    if (storage ? !object : torch.exchange->import_owned(managed, &object) != 0)
        rkpy_check(call);
    return object;
}

RKPY_HELPER(to_torch, "(tensor: Tensor) -> Any", "to_torch",
            "Return a PyTorch tensor over the same memory, for use on PyTorch's current stream.") {
    rk_tensor *tensor = rkpy_require_dense(call, rkpy_tensor(call, "tensor"));
    return rkpy_find_torch(call) ? give(call, prepare(call, tensor)) : NULL;
}

/* Gives 1-D indices as a matrix of one row. */
static PyObject *give_indices(rkpy_call *call, rk_tensor *indices) {
    dl_versioned *managed = prepare(call, indices);
    if (managed) {
        dl_tensor *described = &managed->tensor;
        described->ndim = 2;
        described->shape[1] = described->shape[0];
        described->strides[1] = described->strides[0];
        described->shape[0] = 1;
        described->strides[0] = described->shape[1] * described->strides[1];
    }
    return give(call, managed);
}

static PyObject *give_values(rkpy_call *call, rk_tensor *tensor, PyObject *dtype) {
    PyObject *values = give(call, prepare(call, tensor));
    PyObject *own_dtype = values ? PyObject_GetAttr(values, torch.dtype) : NULL;
    PyObject *result = NULL;
    if (own_dtype)
        result = own_dtype == dtype ? Py_NewRef(values) : PyObject_CallMethodObjArgs(values, torch.to, dtype, NULL);
    Py_XDECREF(values);
    Py_XDECREF(own_dtype);
    rkpy_check(call);
    return result;
}

/* Nothing else refers to the parts of the result, so autograd takes it as a gradient without a copy. */
RKPY_HELPER(rows_to_torch, "(rows: RowTensor, dtype: Any) -> Any", "rows_to_torch",
            "Return coalesced rows as a sparse PyTorch tensor, over the same memory if it has that PyTorch dtype.") {
    const rk_tensor *rows = rkpy_tensor(call, "rows");
    if (!rkpy_find_torch(call) || !rk_tensor_is_rows(rows))
        return rkpy_fail(call, PyExc_TypeError, "needs a RowTensor");
    PyObject *dtype = rkpy_arg(call, "dtype");
    PyObject *indices = give_indices(call, rk_rows_indices(rows));
    PyObject *values = give_values(call, rk_rows_values(rows), dtype);
    PyObject *shape = values ? rkpy_shape_of(rows) : NULL;
    PyObject *arguments = shape ? PyTuple_Pack(3, indices, values, shape) : NULL;
    PyObject *sparse = arguments ? PyObject_Call(torch.sparse_coo_tensor, arguments, torch.sparse_options) : NULL;
    Py_XDECREF(indices);
    Py_XDECREF(values);
    Py_XDECREF(shape);
    Py_XDECREF(arguments);
    return sparse;
}
