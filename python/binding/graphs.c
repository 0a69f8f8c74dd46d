/* The class Graph, which records ops and replays them. */
#include "classes.h"
#include "function.h"
#include "operands.h"
#include "options.h"

typedef struct graph_object {
    PyObject ob_base;
    rk_graph *graph;
    int num_outputs;
    /* These are NULL once the recording has ended. */
    rk_monitor *monitor;
    PyObject *on_break;
} graph_object;

static void call_on_break(void *callback) {
    PyObject *result = PyObject_CallNoArgs(callback);
    if (!result)
        PyErr_WriteUnraisable(callback);
    Py_XDECREF(result);
}

static void report_break(void *callback) {
    rkpy_call_back(call_on_break, callback);
}

RKPY_HELPER(
    begin_graph,
    "(inputs: tuple[Gradient, ...], on_break: Callable[[], None], tensors: tuple[Gradient, ...], "
    "captured_arrays: tuple[Gradient, ...], guarded_arrays: tuple[Gradient, ...]) -> tuple[Graph, tuple[Gradient, "
    "...]]",
    "jit",
    "Return a Graph that is recording, and the stand-ins of the inputs. on_break is called at a graph break.\n\n"
    "The function can reach the tensors and the arrays. Only ops use the captured ones; NumPy uses the others.") {
    const rkpy_tensors inputs = rkpy_tensor_tuple(call, "inputs", NULL);
    const rkpy_tensors tensors = rkpy_tensor_tuple(call, "tensors", NULL);
    const rkpy_tensors captured = rkpy_tensor_tuple(call, "captured_arrays", NULL);
    const rkpy_tensors guarded = rkpy_tensor_tuple(call, "guarded_arrays", NULL);
    rk_tensor **stand_ins = rkpy_allocate(call, (size_t)inputs.count, sizeof(rk_tensor *));
    graph_object *object = rkpy_ok(call) ? (graph_object *)PyType_GenericAlloc(rkpy.graph_type, 0) : NULL;
    if (!rkpy_check(call))
        return NULL;
    object->on_break = Py_NewRef(rkpy_arg(call, "on_break"));
    RKPY_STEP(call, rk_graph_begin(inputs.items, inputs.count, stand_ins, &object->graph));
    PyObject *tuple = rkpy_tuple(call, stand_ins, inputs.count);
    RKPY_STEP(call, rk_monitor_begin(object->graph, report_break, object->on_break, &object->monitor));
    if (rkpy_ok(call)) {
        rk_monitor_declare(object->monitor, RK_REACHABLE_TENSOR, inputs.items, inputs.count);
        rk_monitor_declare(object->monitor, RK_REACHABLE_TENSOR, tensors.items, tensors.count);
        rk_monitor_declare(object->monitor, RK_REACHABLE_OPS_ARRAY, captured.items, captured.count);
        rk_monitor_declare(object->monitor, RK_REACHABLE_HOST_ARRAY, guarded.items, guarded.count);
    }
    PyObject *result = tuple ? PyTuple_Pack(2, object, tuple) : NULL;
    Py_XDECREF(tuple);
    Py_DECREF(object);
    return result;
}

/* Releasing an array can run Python code, which must find nothing here to free again. */
static void stop_monitoring(graph_object *object) {
    rk_monitor *monitor = object->monitor;
    object->monitor = NULL;
    rk_monitor_free(monitor);
    Py_CLEAR(object->on_break);
}

RKPY_METHOD(graph, end, "(outputs: tuple[Gradient, ...]) -> str | None", "jit",
            "Stop recording. Return why the NumPy arrays that the ops used would make a replay wrong, or None.") {
    static const char *const reasons[] = {
        [RK_HAZARD_CONSTANT_WRITTEN] = "it writes to a NumPy array that it gives to an op; use a Tensor in its place",
        [RK_HAZARD_CONSTANT_RETURNED] = "it returns the memory of a NumPy array; use a Tensor in its place",
        [RK_HAZARD_MEMORY_SHARED] = "both NumPy and an op use one array's memory; use a Tensor in its place",
        [RK_HAZARD_OUT_OF_MEMORY] = "memory ran out while its arrays were checked"};
    graph_object *object = (graph_object *)call->self;
    const rkpy_tensors outputs = rkpy_tensor_tuple(call, "outputs", NULL);
    const rk_hazard hazard =
        object->monitor ? rk_monitor_check(object->monitor, outputs.items, outputs.count) : RK_HAZARD_NONE;
    stop_monitoring(object);
    RKPY_STEP(call, rk_graph_end(object->graph, outputs.items, outputs.count));
    if (!rkpy_ok(call))
        return NULL;
    object->num_outputs = outputs.count;
    return Py_BuildValue("z", reasons[hazard]);
}

RKPY_METHOD(graph, accepts, "(inputs: tuple[Gradient, ...]) -> bool", "jit",
            "Tell whether the graph can be replayed on a tuple of inputs.") {
    const graph_object *object = (graph_object *)call->self;
    const rkpy_tensors inputs = rkpy_tensor_tuple(call, "inputs", NULL);
    return PyBool_FromLong(rkpy_ok(call) && rk_graph_accepts(object->graph, inputs.items, inputs.count));
}

RKPY_METHOD(graph, replay, "(inputs: tuple[Gradient, ...]) -> tuple[Gradient, ...]", "jit",
            "Run the ops on a tuple of inputs, and return the outputs.") {
    const graph_object *object = (graph_object *)call->self;
    const rkpy_tensors inputs = rkpy_tensor_tuple(call, "inputs", NULL);
    rk_tensor **outputs = rkpy_allocate(call, (size_t)object->num_outputs, sizeof(rk_tensor *));
    RKPY_STEP(call, rk_graph_replay(object->graph, inputs.items, inputs.count, outputs));
    return rkpy_tuple(call, outputs, object->num_outputs);
}

RKPY_METHOD(graph, explain, "() -> str", "explain", "Return the nodes as text.") {
    const rk_graph *graph = ((graph_object *)call->self)->graph;
    const size_t size = graph ? rk_graph_explain(graph, NULL, 0) + 1 : 1;
    char *text = rkpy_allocate(call, size, 1);
    if (text && graph)
        rk_graph_explain(graph, text, size);
    return text ? PyUnicode_FromString(text) : NULL;
}

RKPY_METHOD(graph, result_bytes, "() -> int", "jit", "Return the bytes of all the recorded ops' results.") {
    const rk_graph *graph = ((graph_object *)call->self)->graph;
    return PyLong_FromLongLong(graph ? rk_graph_result_bytes(graph) : 0);
}

RKPY_METHOD(graph, time_nodes, "(on: bool) -> None", "jit", "Start or stop timing each node of later replays.") {
    rk_graph *graph = ((graph_object *)call->self)->graph;
    const bool on = rkpy_flag(call, "on");
    if (graph && rkpy_ok(call))
        rk_graph_time_nodes(graph, on);
    return rkpy_ok(call) ? Py_NewRef(Py_None) : NULL;
}

static void free_graph(graph_object *object) {
    stop_monitoring(object);
    rk_graph *graph = object->graph;
    object->graph = NULL;
    rk_graph_free(graph);
}

RKPY_METHOD(graph, abandon, "() -> None", "jit", "Stop recording, and free what was recorded.") {
    free_graph((graph_object *)call->self);
    return Py_NewRef(Py_None);
}

RKPY_HELPER(is_recording, "() -> bool", "is_recording", "Tell whether jit or a gradient is recording this thread.") {
    return PyBool_FromLong(rk_is_recording());
}

static void dealloc(PyObject *self) {
    free_graph((graph_object *)self);
    PyObject_Free(self);
    Py_DECREF(rkpy.graph_type);
}

static PyType_Slot slots[] = {{Py_tp_dealloc, dealloc}, {0}};

PyType_Spec rkpy_graph_spec = {.name = "rowkit._core.Graph",
                               .basicsize = sizeof(graph_object),
                               .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                               .slots = slots};
