/* Recording and replaying graphs. */
#include "binding.h"

typedef struct graph_object {
    PyObject ob_base;
    rki_observer watcher; /* told of each event after the graph, to see whether that was the first obstacle */
    PyObject *on_obstacle;
    rk_graph *graph;
    int num_outputs;
} graph_object;

static void report_obstacle(void *context) {
    graph_object *object = context;
    PyObject *callback = object->on_obstacle;
    object->on_obstacle = NULL;
    PyObject *result = PyObject_CallNoArgs(callback);
    if (!result)
        PyErr_WriteUnraisable(callback);
    Py_XDECREF(result);
    Py_DECREF(callback);
}

static void on_event(rki_observer *watcher, rki_event event, rk_tensor *tensor) {
    (void)event, (void)tensor;
    graph_object *object = (graph_object *)((char *)watcher - offsetof(graph_object, watcher));
    if (object->on_obstacle && rk_graph_obstacle(object->graph))
        rkpy_call_back(report_obstacle, object);
}

static void stop_watching(graph_object *object) {
    rki_detach(&object->watcher);
    Py_CLEAR(object->on_obstacle);
}

/* Gives the graph and the stand-ins. */
static PyObject *begin_graph(RKPY_PARAMETERS) {
    enum { INPUTS, ON_OBSTACLE };
    static const rkpy_signature signature = {"jit", 2, 2, {"inputs", "on_obstacle"}};
    rkpy_call call, *c = &call;
    rkpy_open(c, &signature, RKPY_ARGUMENTS);
    const rkpy_tensors inputs = rkpy_tensor_tuple(c, INPUTS, NULL);
    rk_tensor **stand_ins = rkpy_allocate(c, (size_t)inputs.count, sizeof(rk_tensor *));
    graph_object *object = rkpy_ok(c) ? (graph_object *)PyType_GenericAlloc(rkpy.graph_type, 0) : NULL;
    if (!rkpy_check(c))
        return rkpy_finish(c, NULL);
    object->watcher.on_event = on_event;
    rki_attach(&object->watcher);
    RKPY_STEP(c, rk_graph_begin(inputs.items, inputs.count, stand_ins, &object->graph));
    object->on_obstacle = Py_NewRef(c->args[ON_OBSTACLE]);
    PyObject *tuple = rkpy_tuple(c, stand_ins, inputs.count);
    PyObject *result = tuple ? PyTuple_Pack(2, object, tuple) : NULL;
    Py_XDECREF(tuple);
    Py_DECREF(object);
    return rkpy_finish(c, result);
}

static PyObject *graph_end(RKPY_PARAMETERS) {
    static const rkpy_signature signature = {"jit", 1, 1, {"outputs"}};
    graph_object *object = (graph_object *)self;
    rkpy_call call;
    rkpy_open(&call, &signature, RKPY_ARGUMENTS);
    const rkpy_tensors outputs = rkpy_tensor_tuple(&call, 0, NULL);
    stop_watching(object);
    RKPY_STEP(&call, rk_graph_end(object->graph, outputs.items, outputs.count));
    if (rkpy_ok(&call))
        object->num_outputs = outputs.count;
    return rkpy_finish(&call, Py_NewRef(Py_None));
}

static PyObject *graph_accepts(RKPY_PARAMETERS) {
    static const rkpy_signature signature = {"jit", 1, 1, {"inputs"}};
    rkpy_call call;
    rkpy_open(&call, &signature, RKPY_ARGUMENTS);
    const rkpy_tensors inputs = rkpy_tensor_tuple(&call, 0, NULL);
    const bool accepts = rkpy_ok(&call) && rk_graph_accepts(((graph_object *)self)->graph, inputs.items, inputs.count);
    return rkpy_finish(&call, PyBool_FromLong(accepts));
}

static PyObject *graph_replay(RKPY_PARAMETERS) {
    static const rkpy_signature signature = {"jit", 1, 1, {"inputs"}};
    const graph_object *object = (graph_object *)self;
    rkpy_call call, *c = &call;
    rkpy_open(c, &signature, RKPY_ARGUMENTS);
    const rkpy_tensors inputs = rkpy_tensor_tuple(c, 0, NULL);
    rk_tensor **outputs = rkpy_allocate(c, (size_t)object->num_outputs, sizeof(rk_tensor *));
    RKPY_STEP(c, rk_graph_replay(object->graph, inputs.items, inputs.count, outputs));
    return rkpy_finish(c, rkpy_tuple(c, outputs, object->num_outputs));
}

static PyObject *graph_explain(PyObject *self, PyObject *unused) {
    (void)unused;
    const rk_graph *graph = ((graph_object *)self)->graph;
    const size_t size = graph ? rk_graph_explain(graph, NULL, 0) + 1 : 1;
    char *text = PyMem_Calloc(size, 1);
    if (text && graph)
        rk_graph_explain(graph, text, size);
    PyObject *result = text ? PyUnicode_FromString(text) : PyErr_NoMemory();
    PyMem_Free(text);
    return result;
}

static void free_graph(graph_object *object) {
    stop_watching(object);
    rk_graph *graph = object->graph;
    object->graph = NULL;
    rk_graph_free(graph);
}

static PyObject *graph_abandon(PyObject *self, PyObject *unused) {
    (void)unused;
    free_graph((graph_object *)self);
    return Py_NewRef(Py_None);
}

static void graph_dealloc(PyObject *self) {
    free_graph((graph_object *)self);
    PyObject_Free(self);
    Py_DECREF(rkpy.graph_type);
}

static PyObject *is_recording(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return PyBool_FromLong(rk_is_recording());
}

/* ---- Arguments that become inputs ---- */

/* A list's kind, and its numbers in a dtype that holds them exactly. */
static PyObject *read_list(RKPY_PARAMETERS) {
    static const rkpy_signature signature = {"jit", 1, 1, {"list"}};
    rkpy_call call;
    rkpy_open(&call, &signature, RKPY_ARGUMENTS);
    const rkpy_operand list = rkpy_ok(&call) ? rkpy_read_list(&call, call.args[0], "an argument") : (rkpy_operand){0};
    return rkpy_finish(&call, rkpy_ok(&call) ? Py_BuildValue("iN", list.kind, rkpy_wrap(list.wide)) : NULL);
}

/* From those two, a Tensor that meets dtypes as the list would. */
static PyObject *like_list(RKPY_PARAMETERS) {
    enum { KIND, WIDE };
    static const rkpy_signature signature = {"jit", 2, 2, {"kind", "wide"}};
    rkpy_call call;
    rkpy_open(&call, &signature, RKPY_ARGUMENTS);
    const rkpy_operand list = {(rkpy_kind)rkpy_int(&call, KIND, 0), .wide = rkpy_tensor(&call, WIDE)};
    const bool is_huge = list.kind == RKPY_INTS && list.wide && list.wide->dtype != RK_INT64;
    rk_tensor *tensor = is_huge ? list.wide : rkpy_typed(&call, &list, RK_DTYPE_DEFAULT);
    rkpy_handle *handle = rkpy_ok(&call) ? (rkpy_handle *)rkpy_wrap(tensor) : NULL;
    if (handle) {
        handle->kind = list.kind;
        handle->wide = rk_tensor_retain(list.wide);
    }
    return rkpy_finish(&call, (PyObject *)handle);
}

/* A Tensor that serves as an index or an exponent as a NumPy scalar would. */
static PyObject *like_scalar(RKPY_PARAMETERS) {
    static const rkpy_signature signature = {"jit", 1, 1, {"tensor"}};
    rkpy_call call;
    rkpy_open(&call, &signature, RKPY_ARGUMENTS);
    rkpy_handle *handle = (rkpy_handle *)rkpy_return(&call, rkpy_tensor(&call, 0));
    if (handle)
        handle->is_scalar = true;
    return (PyObject *)handle;
}

static PyMethodDef graph_methods[] = {
    RKPY_FUNCTION("end", graph_end, NULL),         RKPY_FUNCTION("accepts", graph_accepts, NULL),
    RKPY_FUNCTION("replay", graph_replay, NULL),   {"explain", graph_explain, METH_NOARGS, NULL},
    {"abandon", graph_abandon, METH_NOARGS, NULL}, {0},
};

static PyType_Slot graph_slots[] = {{Py_tp_dealloc, graph_dealloc}, {Py_tp_methods, graph_methods}, {0}};

PyType_Spec rkpy_graph_spec = {"rowkit._core.Graph", sizeof(graph_object), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, graph_slots};

PyMethodDef rkpy_graph_functions[] = {
    RKPY_FUNCTION("begin_graph", begin_graph, NULL),   RKPY_FUNCTION("read_list", read_list, NULL),
    RKPY_FUNCTION("like_list", like_list, NULL),       RKPY_FUNCTION("like_scalar", like_scalar, NULL),
    {"is_recording", is_recording, METH_NOARGS, NULL}, {0},
};
