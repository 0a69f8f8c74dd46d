/* What a binding for another language needs, and an ordinary C program does not. The Python extension is written on
 * this header and the other public ones alone.
 *
 * A parameter `caller` is the name of the binding's own function, with which an error message then begins. No tape or
 * graph records the functions here, except the two under "Numbers without a dtype". */
#ifndef ROWKIT_EMBED_H
#define ROWKIT_EMBED_H

#include "rowkit/dense.h"
#include "rowkit/graph.h"
#include "rowkit/keyed.h"
#include "rowkit/optim.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- The runtime ---- */

/* Sets a function that the library calls before each job that is long enough to share among threads, and before it
 * waits for a GPU. It is called on the thread that runs the op, which can then release an interpreter's lock. Set it
 * before any op runs. NULL removes it. */
RK_API void rk_set_long_job_hook(void (*hook)(void));

/* Whether a GPU has been found, and so whether any tensor can be on one. Unlike rk_cuda_count, it loads nothing. */
RK_API bool rk_cuda_is_loaded(void);

/* Gives the cudaStream_t on which this thread's work for `device` is queued, after making it wait for the library's
 * earlier work there. For the CPU it gives NULL. */
RK_API rk_status rk_join_stream(const char *caller, rk_device device, void **stream);

/* ---- Another library's allocator ----
 * A framework that caches a GPU's memory can supply that of rowkit's tensors too, so that there is one cache, and its
 * own rules for streams hold for results. The library holds no lock but a keyed table's when it calls these
 * functions, which must run no op. */

typedef struct rk_allocator {
    rk_device device;
    void *context;
    /* Gives memory that is aligned to 64 bytes and ready for use on the calling thread's stream, and sets *owner. If it
     * cannot, it gives NULL and points *reason at some words; on a GPU, rowkit then empties its cache and asks again.
     */
    void *(*allocate)(void *context, size_t bytes, void **owner, const char **reason);
    /* Takes memory back, on any thread, and perhaps after the allocator has been replaced. Work that uses the memory
     * may still be queued, but only on the stream for which it was allocated. */
    void (*release)(void *owner);
    /* Returns cached memory to the system. Kernels take their scratch memory from there, and have found none. */
    void (*reclaim)(void *context);
} rk_allocator;

/* Sets the allocator for the tensors that this thread makes on its device, and gives the previous one. It must last
 * until it is replaced. NULL, the default, stands for the library's own. */
RK_API const rk_allocator *rk_swap_allocator(const rk_allocator *allocator);

/* Gives the owner of a dense tensor's memory if that came from an allocator with this `release`, and otherwise NULL. It
 * sets *offset to the bytes from the start of that memory to the tensor's first element. */
RK_API void *rk_tensor_owner(const rk_tensor *tensor, void (*release)(void *owner), int64_t *offset);

/* Says that a tensor which has just been wrapped lies in the memory of this thread's allocator. Its `release` is then
 * called as that allocator's is, without waiting for the GPU. Without an allocator for its device, this does nothing.
 */
RK_API rk_status rk_tensor_adopt_allocator(rk_tensor *tensor);

/* ---- One step on several devices or processes ---- */

/* Like rk_update_groups, but it calls `agrees` once, when all is checked and allocated and nothing is written yet. If
 * that gives true the step is taken, which then takes no more memory. Otherwise nothing changes, and the status is
 * RK_ERROR_STATE. A step that fails earlier does not call it. It is an error while a tape or a graph is recording.
 *
 * `agrees` may ask other processes, or run ops, such as the step of a later device with its own stream and allocator.
 * It must not write to this step's tensors. The step's keyed tables can be read meanwhile, and are as they were.
 * Another thread's write to one waits for the step, and this thread's is an error. */
RK_API rk_status rk_update_groups_if(const rk_update_group *groups, int count, bool (*agrees)(void *context),
                                     void *context);

/* ---- One load of several tables ----
 * Adding a write checks it and takes the memory for it, and changes no table. Running the load then takes no memory, so
 * a lack of it leaves every table as it was. A load to which a write could not be added can only be freed.
 *
 * Rows and vectors are contiguous and on the host, and vectors are int64. They are not copied, so they must stay as
 * they are until the load has run, and overlap no target. Rows are converted to their target's dtype. */

typedef struct rk_load rk_load;

RK_API rk_status rk_load_new(rk_load **result);

/* Adds a write to the rows of a dense tensor that the ascending `places` name, or to all of them if that is NULL. */
RK_API rk_status rk_load_add_rows(rk_load *load, rk_tensor *target, rk_tensor *places, rk_tensor *rows);

/* Adds changes to a keyed table, which is first emptied if they are `is_whole`. None of their vectors may be NULL, and
 * their rows are ignored. `targets` has the table and then any of its states. For each, `rows` has a row for every
 * written key, or those are the rows that the ascending `picks` name. The other states start anew for added keys.
 *
 * The caller takes the room for stored keys: rk_keyed_reserve the most that the table has after any of its writes.
 * Other threads see all or none of a table's consecutive writes. */
RK_API rk_status rk_load_add_keys(rk_load *load, rk_tensor *const *targets, rk_tensor *const *rows, int count,
                                  rk_tensor *picks, const rk_keyed_changes *changes, bool is_whole);

/* Makes the writes in order, once. It stops part-way only if a GPU, a disk or a mapped file fails, or if a keyed table
 * must grow after all, because keys were added since its room was taken, and cannot. It is a graph break. */
RK_API rk_status rk_load_run(rk_load *load);

/* NULL is allowed. */
RK_API void rk_load_free(rk_load *load);

/* ---- Making tensors ---- */

/* Makes a row-major tensor on the host, and sets *data to its elements. Fill them in before the tensor is used, and
 * never after. A graph takes the tensor for a constant. */
RK_API rk_status rk_tensor_allocate(const char *caller, rk_dtype dtype, int ndim, const int64_t *shape, void **data,
                                    rk_tensor **result);

/* Maps `count` bytes of a file, at least one, as a uint8 tensor. Where rk_map_file would read the bytes instead, this
 * gives RK_ERROR_MEMORY. */
RK_API rk_status rk_map_bytes(int file, int64_t offset, int64_t count, rk_tensor **result);

/* Makes a new handle on the elements of a dense tensor. `dtype` is RK_DTYPE_DEFAULT, or a dtype of the same size as
 * which to read the same bits. The alias is read-only if `read_only` is true or the tensor is read-only. */
RK_API rk_status rk_tensor_alias(rk_tensor *tensor, rk_dtype dtype, bool read_only, rk_tensor **result);

/* Wraps the elements of a dense tensor as rk_tensor_wrap would. The result does not retain `tensor`, so the caller must
 * keep it, and whatever else owns the memory, until `release` is called with `context`. */
RK_API rk_status rk_tensor_rewrap(rk_tensor *tensor, void (*release)(void *context), void *context, rk_tensor **result);

/* Detaches a dense handle that has just been made: as after rk_stop_gradient, no tape takes it or its views for aliases
 * of the other tensors on its memory. A tape that recorded its making still follows it. */
RK_API void rk_tensor_detach(rk_tensor *tensor);

/* Tells tapes to treat a dense handle that has just been made as they treat a view of `base`, when they look for
 * aliases. Memory that was exported from a detached tensor then stays detached when it is wrapped again. */
RK_API void rk_tensor_inherit_detachment(rk_tensor *tensor, const rk_tensor *base);

/* ---- Exporting a dense tensor's memory ---- */

/* The arrays are valid while the tensor lives. */
typedef struct rk_tensor_layout {
    const int64_t *shape;
    const int64_t *strides; /* in bytes */
    int64_t num_bytes;      /* of the elements, without any gaps between them */
} rk_tensor_layout;

/* Gives the layout without telling a graph that a size was read. It is for code that goes on to read the elements. */
RK_API rk_tensor_layout rk_tensor_peek_layout(const rk_tensor *tensor);

/* Gives RK_ERROR_STATE if the tensor lies in a mapped file that has changed. Call it before handing out the memory. */
RK_API rk_status rk_tensor_check_mapping(const char *caller, const rk_tensor *tensor);

/* Tells a recording that the program has learnt the tensor's values in some other way, which is a graph break. */
RK_API void rk_tensor_note_read(const rk_tensor *tensor);

/* How many ops have written to the tensor's memory, through this handle or a view. */
RK_API uint64_t rk_tensor_write_count(const rk_tensor *tensor);

/* Whether other code could write to the memory uncounted, because it is wrapped or rk_tensor_data has given it out. */
RK_API bool rk_tensor_is_exposed(const rk_tensor *tensor);

/* ---- Numbers without a dtype ---- */

/* Like rk_astype from int64 or uint64 to an integer dtype, but gives RK_ERROR_VALUE for a value that would wrap. */
RK_API rk_status rk_astype_checked(rk_tensor *x, rk_dtype dtype, rk_tensor **result);

/* rk_binary for RK_ADD, RK_SUBTRACT, RK_MULTIPLY or RK_DIVIDE, with the result rounded once to the float type `dtype`.
 * A float16 tensor can so be scaled by a float32 number that float16 does not hold. */
RK_API rk_status rk_binary_as(rk_binary_op op, rk_tensor *a, rk_tensor *b, rk_dtype dtype, rk_tensor **result);

/* ---- Monitoring a recording ----
 * A graph captures wrapped memory by reference, and does not see what the host language does to it. A replay is still
 * right for an array that only ops use, and for a constant: an array that has the same contents throughout every call.
 * A monitor finds the arrays that are neither, and reports a graph break at the moment that it happens. */

typedef struct rk_monitor rk_monitor;

/* Starts monitoring a graph that this thread has just begun. `on_break` may be NULL. Otherwise it is called once, with
 * `context`, from within the call that causes the first graph break. */
RK_API rk_status rk_monitor_begin(rk_graph *graph, void (*on_break)(void *context), void *context, rk_monitor **result);

/* What the recorded function can reach before it runs. Any other wrapped memory that an op uses must be a constant. */
typedef enum rk_reachable {
    RK_REACHABLE_TENSOR,     /* a tensor, such as an input or a parameter */
    RK_REACHABLE_OPS_ARRAY,  /* an array that only ops use */
    RK_REACHABLE_HOST_ARRAY, /* an array that the host language uses; if an op does too, it must be a constant */
} rk_reachable;

/* Declares tensors of one kind, before any op runs. An array is given as a dense tensor over its memory. NULL items are
 * skipped. */
RK_API void rk_monitor_declare(rk_monitor *monitor, rk_reachable kind, rk_tensor *const *tensors, int count);

/* Why a replay could differ from the function. */
typedef enum rk_hazard {
    RK_HAZARD_NONE = 0,
    RK_HAZARD_CONSTANT_WRITTEN,  /* an array that had to be a constant was written to */
    RK_HAZARD_CONSTANT_RETURNED, /* an output lies in such an array */
    RK_HAZARD_MEMORY_SHARED,     /* a declared tensor that an op used overlaps an array that the host language uses */
    RK_HAZARD_OUT_OF_MEMORY,     /* the checks could not be made */
} rk_hazard;

/* Makes the last checks, given the outputs that rk_graph_end is about to get, and gives the hazard if there was one. */
RK_API rk_hazard rk_monitor_check(rk_monitor *monitor, rk_tensor *const *outputs, int num_outputs);

/* Frees a monitor, on the thread that began it and before its graph is freed. NULL is allowed. */
RK_API void rk_monitor_free(rk_monitor *monitor);

/* The bytes of all the results of the ops that a graph has recorded, as a measure of their work. */
RK_API int64_t rk_graph_result_bytes(const rk_graph *graph);

#ifdef __cplusplus
}
#endif
#endif
