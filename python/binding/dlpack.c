/* DLPack capsules, in both directions. The rest of the protocol is in the Python package. */
#include "dlpack.h"
#include "function.h"
#include "operands.h"
#include "options.h"

#include <stdlib.h>

#define LEGACY "dltensor"
#define VERSIONED "dltensor_versioned"

static uint8_t code_of(rk_dtype dtype) {
    if (dtype == RK_BOOL)
        return DL_BOOL;
    if (dtype <= RK_UINT64)
        return dtype <= RK_INT64 ? DL_INT : DL_UINT;
    return dtype == RK_BFLOAT16 ? DL_BFLOAT : DL_FLOAT;
}

/* ---- Importing ---- */

static void release_legacy(void *managed) {
    if (((dl_legacy *)managed)->deleter)
        rkpy_call_back(((dl_legacy *)managed)->deleter, managed);
}

static void release_versioned(void *managed) {
    if (((dl_versioned *)managed)->deleter)
        rkpy_call_back(((dl_versioned *)managed)->deleter, managed);
}

static rk_dtype dtype_of(rkpy_call *call, const dl_tensor *described) {
    for (rk_dtype dtype = RK_BOOL; dtype <= RK_FLOAT64; dtype++)
        if (described->code == code_of(dtype) && described->bits == 8 * rk_dtype_size(dtype) && described->lanes == 1)
            return dtype;
    rkpy_fail(call, PyExc_TypeError, "rowkit has no dtype for DLPack's type code %d with %d bits and %d lanes",
              described->code, described->bits, described->lanes);
    return RK_BOOL;
}

rk_tensor *rkpy_borrow_described(rkpy_call *call, const dl_tensor *described, rk_wrap_options options) {
    const rk_dtype dtype = dtype_of(call, described);
    int64_t strides[RK_MAX_NDIM];
    const bool is_on_a_gpu = described->device_type == DL_CUDA || described->device_type == DL_CUDA_MANAGED;
    if (is_on_a_gpu && described->device_id >= 0 && described->device_id < INT32_MAX)
        options.device = RK_CUDA(described->device_id);
    else if (described->device_type != DL_CPU && described->device_type != DL_CUDA_HOST)
        rkpy_fail(call, PyExc_RuntimeError, "rowkit cannot use DLPack's device type %d", described->device_type);
    for (int axis = 0; described->strides && axis < described->ndim && axis < RK_MAX_NDIM; axis++)
        if (__builtin_mul_overflow(described->strides[axis], (int64_t)rk_dtype_size(dtype), &strides[axis]))
            rkpy_fail(call, PyExc_ValueError, "the strides are too large");
    options.strides = described->strides ? strides : NULL;
    char *data = described->data ? (char *)described->data + described->byte_offset : NULL;
    return RKPY_MAKE(call, rk_tensor_wrap, data, dtype, described->ndim, described->shape, &options);
}

RKPY_HELPER(from_capsule, "(capsule: object) -> Tensor", "from_dlpack",
            "Return a Tensor over the memory of a DLPack capsule, without waiting for any stream.") {
    PyObject *capsule = rkpy_arg(call, "capsule");
    rk_tensor *tensor = NULL;
    const bool is_versioned = PyCapsule_IsValid(capsule, VERSIONED);
    if (is_versioned) {
        dl_versioned *managed = PyCapsule_GetPointer(capsule, VERSIONED);
        /* A write to a copy would never reach the producer. */
        const bool read_only = managed->major == DL_MAJOR && managed->flags & (DL_READ_ONLY | DL_IS_COPIED);
        if (managed->major != DL_MAJOR)
            rkpy_fail(call, PyExc_BufferError, "rowkit reads DLPack %d, not %u", DL_MAJOR, managed->major);
        else
            tensor = rkpy_borrow_described(
                call, &managed->tensor,
                (rk_wrap_options){.release = release_versioned, .context = managed, .read_only = read_only});
    } else if (PyCapsule_IsValid(capsule, LEGACY)) {
        dl_legacy *managed = PyCapsule_GetPointer(capsule, LEGACY);
        tensor = rkpy_borrow_described(call, &managed->tensor,
                                       (rk_wrap_options){.release = release_legacy, .context = managed});
    } else {
        rkpy_fail(call, PyExc_TypeError, "__dlpack__ gave %R, not an unused DLPack capsule", capsule);
    }
    if (rkpy_ok(call))
        PyCapsule_SetName(capsule, is_versioned ? "used_" VERSIONED : "used_" LEGACY);
    return rkpy_result(call, tensor);
}

/* ---- Exporting ---- */

/* A consumer may delete it on any thread, so it comes from malloc and holds no Python object. DLPack's struct
 * comes first, so its deleter gets this one's address. */
typedef struct exported {
    union {
        dl_legacy legacy;
        dl_versioned versioned;
    };
    rk_tensor *tensor;
    int64_t shape[RK_MAX_NDIM], strides[RK_MAX_NDIM];
} exported;

static void free_exported(void *managed) {
    rk_tensor_release(((exported *)managed)->tensor);
    free(managed);
}

static void free_if_unused(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, LEGACY) || PyCapsule_IsValid(capsule, VERSIONED))
        free_exported(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)));
}

static exported *new_exported(rk_tensor *tensor, bool is_versioned, bool is_copy) {
    void *data = rk_tensor_data(tensor);
    exported *e = data || rk_tensor_peek_layout(tensor).num_bytes == 0 ? malloc(sizeof *e) : NULL;
    if (!e) {
        PyErr_NoMemory();
        return NULL;
    }
    e->tensor = rk_tensor_retain(tensor);
    const rk_tensor_layout layout = rk_tensor_peek_layout(tensor);
    const rk_dtype dtype = rk_tensor_dtype(tensor);
    const rk_device device = rk_tensor_device(tensor);
    const int64_t itemsize = (int64_t)rk_dtype_size(dtype);
    const dl_tensor described = {.data = data,
                                 .device_type = device == RK_CPU ? DL_CPU : DL_CUDA,
                                 .device_id = device == RK_CPU ? 0 : device - RK_CUDA(0),
                                 .ndim = rk_tensor_ndim(tensor),
                                 .code = code_of(dtype),
                                 .bits = (uint8_t)(8 * itemsize),
                                 .lanes = 1,
                                 .shape = e->shape,
                                 .strides = e->strides};
    for (int axis = 0; axis < described.ndim; axis++) {
        e->shape[axis] = layout.shape[axis];
        e->strides[axis] = layout.strides[axis] / itemsize;
    }
    const uint64_t flags = (rk_tensor_is_read_only(tensor) ? DL_READ_ONLY : 0) | (is_copy ? DL_IS_COPIED : 0);
    if (is_versioned)
        e->versioned = (dl_versioned){.major = DL_MAJOR,
                                      .minor = DL_MINOR,
                                      .context = e,
                                      .deleter = free_exported,
                                      .flags = flags,
                                      .tensor = described};
    else
        e->legacy = (dl_legacy){.tensor = described, .context = e, .deleter = free_exported};
    return e;
}

dl_versioned *rkpy_export(rk_tensor *tensor) {
    return (dl_versioned *)new_exported(tensor, true, false);
}

rk_tensor *rkpy_exported_tensor(const dl_versioned *managed) {
    return ((const exported *)managed)->tensor;
}

static PyObject *new_capsule(rk_tensor *tensor, bool is_versioned, bool is_copy) {
    exported *e = new_exported(tensor, is_versioned, is_copy);
    PyObject *capsule = e ? PyCapsule_New(e, is_versioned ? VERSIONED : LEGACY, free_if_unused) : NULL;
    if (e && !capsule)
        free_exported(e);
    return capsule;
}

const char *rkpy_why_copy(const rk_tensor *tensor, bool is_versioned) {
    const rk_tensor_layout layout = rk_tensor_peek_layout(tensor);
    const int64_t itemsize = (int64_t)rk_dtype_size(rk_tensor_dtype(tensor));
    for (int axis = rk_tensor_ndim(tensor) - 1; axis >= 0; axis--)
        if (layout.shape[axis] > 1 && layout.strides[axis] % itemsize != 0)
            return "its strides are not whole elements";
    return !is_versioned && rk_tensor_is_read_only(tensor) ? "it is read-only, which DLPack before 1.0 cannot say"
                                                           : NULL;
}

RKPY_HELPER(to_capsule, "(tensor: Tensor, versioned: bool, copy: bool | None, stream: int) -> object", "__dlpack__",
            "Return a DLPack capsule. copy and stream are as in __dlpack__, but stream is -1 on the CPU.") {
    rk_tensor *tensor = rkpy_tensor(call, "tensor");
    const bool is_versioned = rkpy_flag(call, "versioned"), asked_for_copy = rkpy_flag(call, "copy");
    const char *reason = rkpy_ok(call) ? rkpy_why_copy(tensor, is_versioned) : NULL;
    if (reason && !asked_for_copy && rkpy_optional(call, "copy"))
        rkpy_fail(call, PyExc_BufferError, "the tensor cannot be shared without a copy, because %s", reason);
    if (reason || asked_for_copy)
        tensor = RKPY_DO(call, rk_astype, tensor, RK_DTYPE_DEFAULT);
    if (rkpy_ok(call))
        rkpy_check_status(call, rk_tensor_check_mapping(call->name, tensor));
    const int64_t stream = rkpy_int(call, "stream", DL_NO_STREAM);
    if (stream != DL_NO_STREAM) // NOLINTNEXTLINE(performance-no-int-to-ptr): DLPack passes a stream as an int.
        RKPY_STEP(call, rk_tensor_share(tensor, (void *)(intptr_t)stream));
    return rkpy_ok(call) ? new_capsule(tensor, is_versioned, reason || asked_for_copy) : NULL;
}
