/* Compiled mode. A graph records the ops that its thread runs between rk_graph_begin and rk_graph_end, backward passes
 * and optimizer updates included, and replays them in one call with the same bits.
 *
 * A tensor that the ops use, and that is neither an input nor made by them, is captured by reference. Inputs may have
 * other sizes at each replay, unless the recording read a size that follows from them. Reading a value, or a size
 * that depends on the data, is a graph break: the ops may differ from call to call, so the graph cannot be replayed. */
#ifndef ROWKIT_GRAPH_H
#define ROWKIT_GRAPH_H

#include "rowkit/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct rk_graph rk_graph;

/* Starts recording. Sets stand_ins[i] to a new handle on inputs[i]: compute from those, and release them. The ops run
 * as usual while they are recorded. A thread records one graph at a time. */
RK_API rk_status rk_graph_begin(rk_tensor *const *inputs, int num_inputs, rk_tensor **stand_ins, rk_graph **result);

/* Stops recording, on the thread that began, and names what a replay returns. */
RK_API rk_status rk_graph_end(rk_graph *graph, rk_tensor *const *outputs, int num_outputs);

/* Describes the first graph break, or gives NULL if there has been none so far. The string is static. */
RK_API const char *rk_graph_obstacle(const rk_graph *graph);

/* Whether `inputs` have the number, dtypes, ranks, devices and (where the recording read a size) shapes of those that
 * were recorded. If the graph holds a backward pass, their aliasing must be as it was too, because it decides where
 * gradients go. That is, the same inputs are the same tensor as another input or a captured tensor, and the same inputs
 * share memory with a tensor that is differentiated or that is overwritten before the backward pass. */
RK_API bool rk_graph_accepts(const rk_graph *graph, rk_tensor *const *inputs, int num_inputs);

/* Runs the ops on `inputs`, and sets one new reference for each output. If an op fails, the earlier ops' writes
 * remain, and it and the later ops have written nothing. Several threads may replay one graph at once. */
RK_API rk_status rk_graph_replay(const rk_graph *graph, rk_tensor *const *inputs, int num_inputs, rk_tensor **outputs);

/* Turns the timing of each node on or off for later replays. Turning it on clears the times so far. On a GPU, a node's
 * time is what the host spent on it, which may be only that of queueing its kernels. */
RK_API void rk_graph_time_nodes(rk_graph *graph, bool on);

/* Lists the nodes as text for people, each with its mean time if it has been timed. Like snprintf, writes at most
 * `size` bytes and returns the full length. */
RK_API size_t rk_graph_explain(const rk_graph *graph, char *buffer, size_t size);

/* Frees a graph. One that has not ended must be freed by the thread that began it. NULL is allowed. */
RK_API void rk_graph_free(rk_graph *graph);

/* Whether a tape or a graph is recording on the calling thread. */
RK_API bool rk_is_recording(void);

#ifdef __cplusplus
}
#endif
#endif
