/* DLPack capsules, in both directions. The Python package speaks the protocol around them. */
#include "binding.h"

#include "core/mapping.h"
#include "dlpack.h"

#define LEGACY "dltensor"
#define VERSIONED "dltensor_versioned"

static uint8_t code_of(rk_dtype dtype) {
    if (rki_is_float(dtype))
        return dtype == RK_BFLOAT16 ? DL_BFLOAT : DL_FLOAT;
    return dtype == RK_BOOL ? DL_BOOL : rki_is_signed(dtype) ? DL_INT : DL_UINT;
}

/* ---- Importing ---- */

static void delete_legacy(void *managed) {
    ((dl_legacy *)managed)->deleter(managed);
}

static void delete_versioned(void *managed) {
    ((dl_versioned *)managed)->deleter(managed);
}

static void release_legacy(void *managed) {
    if (((dl_legacy *)managed)->deleter)
        rkpy_call_back(delete_legacy, managed);
}

static void release_versioned(void *managed) {
    if (((dl_versioned *)managed)->deleter)
        rkpy_call_back(delete_versioned, managed);
}

static rk_dtype dtype_of(rkpy_call *call, const dl_tensor *described) {
    for (rk_dtype dtype = RK_BOOL; dtype <= RK_FLOAT64; dtype++)
        if (described->code == code_of(dtype) && described->bits == 8 * rki_itemsize(dtype) && described->lanes == 1)
            return dtype;
    rkpy_fail(call, PyExc_TypeError, "rowkit has no dtype for DLPack's type code %d with %d bits and %d lanes",
              described->code, described->bits, described->lanes);
    return RK_BOOL;
}

/* If this succeeds, the tensor owns the producer's struct. */
static void borrow(rkpy_call *call, const dl_tensor *described, rk_wrap_options options, rk_tensor **result) {
    const rk_dtype dtype = dtype_of(call, described);
    int64_t strides[RK_MAX_NDIM];
    const bool is_on_a_gpu = described->device_type == DL_CUDA || described->device_type == DL_CUDA_MANAGED;
    if (is_on_a_gpu && described->device_id >= 0 && described->device_id < INT32_MAX)
        options.device = RK_CUDA(described->device_id);
    else if (described->device_type != DL_CPU && described->device_type != DL_CUDA_HOST)
        rkpy_fail(call, PyExc_RuntimeError, "rowkit cannot use DLPack's device type %d", described->device_type);
    for (int axis = 0; described->strides && axis < described->ndim && axis < RK_MAX_NDIM; axis++)
        if (__builtin_mul_overflow(described->strides[axis], rki_itemsize(dtype), &strides[axis]))
            rkpy_fail(call, PyExc_ValueError, "the strides are too large");
    options.strides = described->strides ? strides : NULL;
    char *data = described->data ? (char *)described->data + described->byte_offset : NULL;
    RKI_STEP(&call->scope, rk_tensor_wrap(data, dtype, described->ndim, described->shape, &options, result));
}

static PyObject *from_capsule(PyObject *module, PyObject *capsule) {
    static const rkpy_signature signature = {.name = "from_dlpack"};
    (void)module;
    rkpy_call call;
    rkpy_begin(&call, &signature);
    const bool is_versioned = PyCapsule_IsValid(capsule, VERSIONED);
    if (is_versioned) {
        dl_versioned *managed = PyCapsule_GetPointer(capsule, VERSIONED);
        /* A write to a copy would never reach the producer. */
        const bool read_only = managed->major == DL_MAJOR && managed->flags & (DL_READ_ONLY | DL_IS_COPIED);
        if (managed->major != DL_MAJOR)
            rkpy_fail(&call, PyExc_BufferError, "rowkit reads DLPack %d, not %u", DL_MAJOR, managed->major);
        else
            borrow(&call, &managed->tensor,
                   (rk_wrap_options){.release = release_versioned, managed, .read_only = read_only},
                   &call.scope.incoming);
    } else if (PyCapsule_IsValid(capsule, LEGACY)) {
        dl_legacy *managed = PyCapsule_GetPointer(capsule, LEGACY);
        borrow(&call, &managed->tensor, (rk_wrap_options){.release = release_legacy, managed}, &call.scope.incoming);
    } else {
        rkpy_fail(&call, PyExc_TypeError, "__dlpack__ gave %R, not an unused DLPack capsule", capsule);
    }
    if (rkpy_ok(&call))
        PyCapsule_SetName(capsule, is_versioned ? "used_" VERSIONED : "used_" LEGACY);
    return rkpy_return(&call, rki_scope_adopt(&call.scope, RK_OK));
}

/* ---- Exporting. A consumer may delete the struct on any thread, so it comes from malloc and holds no Python object.
 */

typedef struct exported {
    union {
        dl_legacy legacy;
        dl_versioned versioned;
    };
    rk_tensor *tensor;
    int64_t shape[RK_MAX_NDIM], strides[RK_MAX_NDIM];
} exported;

static void free_exported(exported *e) {
    rk_tensor_release(e->tensor);
    free(e);
}

static void free_legacy(dl_legacy *managed) {
    free_exported(managed->context);
}

static void free_versioned(dl_versioned *managed) {
    free_exported(managed->context);
}

static void free_if_unused(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, LEGACY) || PyCapsule_IsValid(capsule, VERSIONED))
        free_exported(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)));
}

static PyObject *new_capsule(rk_tensor *tensor, bool is_versioned, bool is_copy) {
    exported *e = malloc(sizeof *e);
    if (!e)
        return PyErr_NoMemory();
    e->tensor = rk_tensor_retain(tensor);
    const int64_t itemsize = rki_itemsize(tensor->dtype);
    for (int axis = 0; axis < tensor->ndim; axis++) {
        e->shape[axis] = tensor->shape[axis];
        e->strides[axis] = tensor->strides[axis] / itemsize;
    }
    const rk_device device = rk_tensor_device(tensor);
    const dl_tensor described = {rk_tensor_data(tensor),
                                 device == RK_CPU ? DL_CPU : DL_CUDA,
                                 device == RK_CPU ? 0 : device - RK_CUDA(0),
                                 tensor->ndim,
                                 code_of(tensor->dtype),
                                 (uint8_t)(8 * itemsize),
                                 1,
                                 e->shape,
                                 e->strides,
                                 0};
    const uint64_t flags = (tensor->read_only ? DL_READ_ONLY : 0) | (is_copy ? DL_IS_COPIED : 0);
    if (is_versioned)
        e->versioned = (dl_versioned){DL_MAJOR, DL_MINOR, e, free_versioned, flags, described};
    else
        e->legacy = (dl_legacy){described, e, free_legacy};
    PyObject *capsule = PyCapsule_New(e, is_versioned ? VERSIONED : LEGACY, free_if_unused);
    if (!capsule)
        free_exported(e);
    return capsule;
}

static const char *why_copy(const rk_tensor *tensor, bool is_versioned) {
    for (int axis = 0; axis < tensor->ndim; axis++)
        if (tensor->shape[axis] > 1 && tensor->strides[axis] % rki_itemsize(tensor->dtype) != 0)
            return "its strides are not whole elements";
    return tensor->read_only && !is_versioned ? "it is read-only, which DLPack before 1.0 cannot say" : NULL;
}

static PyObject *to_capsule(RKPY_PARAMETERS) {
    enum { TENSOR, VERSIONED_FLAG, COPY, STREAM };
    static const rkpy_signature signature = {"__dlpack__", 4, 4, {"tensor", "versioned", "copy", "stream"}};
    rkpy_call call;
    rkpy_open(&call, &signature, RKPY_ARGUMENTS);
    rk_tensor *tensor = rkpy_tensor(&call, TENSOR);
    const bool is_versioned = rkpy_flag(&call, VERSIONED_FLAG), asked_for_copy = rkpy_flag(&call, COPY);
    const char *reason = rkpy_ok(&call) ? why_copy(tensor, is_versioned) : NULL;
    if (reason && !asked_for_copy && rkpy_optional(&call, COPY))
        rkpy_fail(&call, PyExc_BufferError, "the tensor cannot be shared without a copy, because %s", reason);
    if (reason || asked_for_copy)
        tensor = RKPY_DO(&call, rk_astype, tensor, RK_DTYPE_DEFAULT);
    RKI_STEP(&call.scope, rki_check_mapping(signature.name, tensor));
    const int64_t stream = rkpy_int(&call, STREAM, DL_NO_STREAM);
    if (stream != DL_NO_STREAM) // NOLINTNEXTLINE(performance-no-int-to-ptr): DLPack passes a stream as an int.
        RKI_STEP(&call.scope, rk_tensor_share(tensor, (void *)(intptr_t)stream));
    return rkpy_finish(&call, rkpy_ok(&call) ? new_capsule(tensor, is_versioned, reason || asked_for_copy) : NULL);
}

PyMethodDef rkpy_dlpack_functions[] = {
    {"from_capsule", from_capsule, METH_O,
     "from_capsule(capsule, /)\n--\n\nReturn a Tensor over the memory of a DLPack capsule, without waiting for any "
     "stream."},
    RKPY_PUBLIC("to_capsule", to_capsule, "(tensor, versioned, copy, stream)",
                "Return a DLPack capsule. copy and stream are as in __dlpack__, but stream is -1 on the CPU."),
    {0},
};
