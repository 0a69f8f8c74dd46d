/* Statuses, dtypes, devices and the runtime's settings. */
#ifndef ROWKIT_BASE_H
#define ROWKIT_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifndef RK_API
#define RK_API __attribute__((visibility("default")))
#endif

#define RK_VERSION "0.1.0"
#define RK_MAX_NDIM 8
/* Stands for the number of rows in the shape of a keyed table, and of its gradient; see keyed.h. */
#define RK_KEYED INT32_MIN

typedef enum rk_status {
    RK_OK = 0,
    RK_ERROR_TYPE,      /* a dtype, or a row tensor where a dense one is needed */
    RK_ERROR_VALUE,     /* a shape, an axis, an option, a NULL argument, a read-only target */
    RK_ERROR_INDEX,     /* an id that is out of range */
    RK_ERROR_MEMORY,    /* an allocation failed */
    RK_ERROR_STATE,     /* a tape or a graph cannot do what was asked */
    RK_ERROR_DEVICE,    /* a device or an instruction set is not available */
    RK_ERROR_KEY,       /* a key that a keyed table does not store */
    RK_ERROR_FILE,      /* the system refused to make, read or write a file */
    RK_ERROR_DISK_FULL, /* the same, for lack of space */
} rk_status;

/* The message of the calling thread's latest failure. It is valid until that thread's next call. */
RK_API const char *rk_last_error(void);

typedef enum rk_dtype {
    RK_DTYPE_DEFAULT = 0, /* in options only: let the op choose */
    RK_BOOL,              /* one byte; any value but 0 is true */
    RK_INT8,
    RK_INT16,
    RK_INT32,
    RK_INT64,
    RK_UINT8,
    RK_UINT16,
    RK_UINT32,
    RK_UINT64,
    RK_FLOAT16,
    RK_BFLOAT16,
    RK_FLOAT32,
    RK_FLOAT64,
} rk_dtype;

/* The bytes in one element, or 0 if `dtype` names no type. */
RK_API size_t rk_dtype_size(rk_dtype dtype);

/* A name such as "float32". The string is static. */
RK_API const char *rk_dtype_name(rk_dtype dtype);

/* Whether `dtype` is one of the four float types. */
RK_API bool rk_dtype_is_float(rk_dtype dtype);

/* Whether `dtype` is a signed or an unsigned integer type. RK_BOOL is not. */
RK_API bool rk_dtype_is_integer(rk_dtype dtype);

/* The dtype of a result that combines `a` and `b`, by the rules in dense.h, or RK_DTYPE_DEFAULT if there is none. */
RK_API rk_dtype rk_promote_types(rk_dtype a, rk_dtype b);

/* RK_CPU or RK_CUDA(index). Asking for a device that is not available gives RK_ERROR_DEVICE. */
typedef int32_t rk_device;
#define RK_CPU 0
#define RK_CUDA(index) (1 + (index))

/* How many GPUs can be used: 0 if the library was built without CUDA, or the machine has no driver. The first call
 * loads the CUDA back end, from beside this library or from the path in the environment variable ROWKIT_CUDA_LIBRARY.
 */
RK_API int rk_cuda_count(void);

/* A GPU's model, or the CPU kernels' instruction set: "portable", "avx2", "avx512" or "neon". The string is static. The
 * set is chosen once: it is the best that the processor has, unless the environment variable ROWKIT_ISA names another.
 * If ROWKIT_ISA or ROWKIT_NUM_THREADS has an unusable value, this function fails, as do all that make a tensor. */
RK_API rk_status rk_device_name(rk_device device, const char **name);

/* Sets the calling thread's cudaStream_t, for the GPU that it belongs to; NULL, the default, is the legacy stream. An
 * op on a GPU is queued there, after all the library's earlier work on that GPU. The call waits for the GPU only if the
 * op can fail on an id, or if the size of its result depends on the data. */
RK_API void rk_set_stream(void *stream);

/* What rk_set_stream was last given on this thread. */
RK_API void *rk_get_stream(void);

/* Waits until the library's work on a device is done. */
RK_API rk_status rk_synchronize(rk_device device);

/* The version of the library in use, which may be later than RK_VERSION. */
RK_API const char *rk_version(void);

/* Sets the number of threads that an op may use, the caller included: 1 to 256. Results do not depend on it. The
 * default is ROWKIT_NUM_THREADS, or else the processors that affinity and cgroup quotas allow. */
RK_API rk_status rk_set_num_threads(int count);

/* The number of threads that an op may use. */
RK_API int rk_get_num_threads(void);

/* An entry of the tuning table: a size at which the library changes its strategy. Results do not depend on it. The
 * table is for tests and measurements, and its names may change in any release. */
typedef struct rk_tuning {
    const char *name; /* a static string */
    int64_t value;
    int64_t least, most; /* the range that rk_set_tuning accepts */
} rk_tuning;

/* Reads the entry at an index from 0 up. Returns false if the table has no such entry. */
RK_API bool rk_get_tuning(int index, rk_tuning *entry);

/* Overrides an entry for the whole process. No op may be running on another thread. */
RK_API rk_status rk_set_tuning(const char *name, int64_t value);

typedef struct rk_memory_stats {
    int64_t allocated_bytes;     /* held by live tensors and running ops */
    int64_t peak_bytes;          /* the most allocated at once since rk_empty_cache() */
    int64_t cached_bytes;        /* released, and kept for reuse */
    int64_t system_allocations;  /* how many large blocks have been taken from the system */
    int64_t gpu_allocated_bytes; /* held by live tensors and running ops on all GPUs; the rest is host memory */
    int64_t reserved[8];
} rk_memory_stats;

/* Reports the library's use of memory. */
RK_API void rk_get_memory_stats(rk_memory_stats *stats);

/* Returns all cached memory to the system and restarts the peak. */
RK_API void rk_empty_cache(void);

#ifdef __cplusplus
}
#endif
#endif
