/* The structures of DLPack 1.x, declared from its specification, and conversions to and from them. */
#pragma once

#include "call.h"

#include <stddef.h>
#include <stdint.h>

enum { DL_MAJOR = 1, DL_MINOR = 0 };
enum { DL_CPU = 1, DL_CUDA = 2, DL_CUDA_HOST = 3, DL_CUDA_MANAGED = 13 };
/* In place of a stream, it says that the consumer will synchronise by itself. */
enum { DL_NO_STREAM = -1 };
/* DLPack's number for CUDA's default stream, which CUDA calls NULL. */
enum { DL_LEGACY_STREAM = 1 };
enum { DL_INT = 0, DL_UINT = 1, DL_FLOAT = 2, DL_BFLOAT = 4, DL_BOOL = 6 };
enum { DL_READ_ONLY = 1, DL_IS_COPIED = 2 };

typedef struct dl_tensor {
    void *data;
    int32_t device_type, device_id;
    int32_t ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape;
    int64_t *strides; /* in elements; NULL means row-major */
    uint64_t byte_offset;
} dl_tensor;

typedef struct dl_legacy {
    dl_tensor tensor;
    void *context;
    void (*deleter)(void *self);
} dl_legacy;

typedef struct dl_versioned {
    uint32_t major, minor;
    void *context;
    void (*deleter)(void *self);
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

/* The C exchange API, which a tensor class offers in a capsule. Each function gives 0, or -1 with an exception set. */
#define DL_EXCHANGE_CAPSULE "dlpack_exchange_api"
typedef struct dl_exchange {
    uint32_t major, minor;
    void *older_api, *allocate, *export_owned;
    int (*import_owned)(dl_versioned *tensor, void **object); /* takes over `tensor` */
    int (*describe)(void *object, dl_tensor *result);         /* valid until the object's library next runs */
    int (*current_stream)(int32_t device_type, int32_t device_id, void **result);
} dl_exchange;

_Static_assert(sizeof(dl_exchange) == 56, "DLPackExchangeAPI");
_Static_assert(sizeof(dl_tensor) == 48 && offsetof(dl_tensor, code) == 20 && offsetof(dl_tensor, shape) == 24,
               "DLTensor");
_Static_assert(sizeof(dl_legacy) == 64 && offsetof(dl_legacy, deleter) == 56, "DLManagedTensor");
_Static_assert(sizeof(dl_versioned) == 80 && offsetof(dl_versioned, tensor) == 32, "DLManagedTensorVersioned");

/* A tensor over the memory that is described. If this succeeds, the tensor will call `options.release`. */
rk_tensor *rkpy_borrow_described(rkpy_call *call, const dl_tensor *described, rk_wrap_options options);

/* Why a consumer can be given only a copy of the tensor, or NULL. */
const char *rkpy_why_copy(const rk_tensor *tensor, bool is_versioned);

/* A new struct that retains the tensor until its deleter is called, or NULL with an exception set. */
dl_versioned *rkpy_export(rk_tensor *tensor);

/* The tensor of such a struct. */
rk_tensor *rkpy_exported_tensor(const dl_versioned *managed);
