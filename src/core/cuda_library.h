/* The CUDA back end is a shared library of its own, loaded on first use. This is all that passes between the two. */
#pragma once

#include "core/backend.h"

#define RKI_MAX_GPUS 16
#define RKI_CUDA_ENTRY "rk_cuda_library_open"

typedef struct rki_cuda_services {
    const char *version; /* RK_VERSION; the two libraries must agree */
    void (*set_error)(const char *format, ...);
    const char *(*last_error)(void);
    void *(*get_stream)(void);
    bool (*reclaim)(rk_device device); /* see loans.h; no lock may be held */
} rki_cuda_services;

/* Gives an array of back ends, one for each GPU. */
typedef rk_status rki_cuda_entry(const rki_cuda_services *services, const rki_backend **backends, int *count);
