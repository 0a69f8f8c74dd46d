/* The structures of DLPack 1.x, declared from its specification. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { DL_MAJOR = 1, DL_MINOR = 0 };
enum { DL_CPU = 1, DL_CUDA = 2, DL_CUDA_HOST = 3, DL_CUDA_MANAGED = 13 };
/* In place of a stream, it says that the consumer will synchronise by itself. */
enum { DL_NO_STREAM = -1 };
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

_Static_assert(sizeof(dl_tensor) == 48 && offsetof(dl_tensor, code) == 20 && offsetof(dl_tensor, shape) == 24,
               "DLTensor");
_Static_assert(sizeof(dl_legacy) == 64 && offsetof(dl_legacy, deleter) == 56, "DLManagedTensor");
_Static_assert(sizeof(dl_versioned) == 80 && offsetof(dl_versioned, tensor) == 32, "DLManagedTensorVersioned");
