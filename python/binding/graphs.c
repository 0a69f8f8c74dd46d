/* Recording and replaying graphs. */
#include "binding.h"

#include "borrowed.h"

#include <float.h>

typedef struct graph_object {
    PyObject ob_base;
    rki_observer watcher; /* told of each event after the graph, to see whether that was the first obstacle */
    PyObject *on_obstacle;
    rk_graph *graph;
    rkpy_borrowed borrowed;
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

static graph_object *object_of(rki_observer *watcher) {
    return (graph_object *)((char *)watcher - offsetof(graph_object, watcher));
}

static void on_event(rki_observer *watcher, rki_event event, rk_tensor *tensor) {
    (void)event, (void)tensor;
    graph_object *object = object_of(watcher);
    if (object->on_obstacle && rk_graph_obstacle(object->graph))
        rkpy_call_back(report_obstacle, object);
}

static void on_call(rki_observer *watcher, const rki_call *call, rk_tensor *result) {
    (void)result;
    graph_object *object = object_of(watcher);
    for (int i = 0; i <= call->num_inputs && !rk_graph_obstacle(object->graph); i++)
        rkpy_note_operand(&object->borrowed, i < call->num_inputs ? call->inputs[i] : call->out);
}

static void stop_watching(graph_object *object) {
    rki_detach(&object->watcher);
    rkpy_clear_borrowed(&object->borrowed);
    Py_CLEAR(object->on_obstacle);
}

/* Gives the graph and the stand-ins. The other tensors are those of rkpy_borrowed, which the function can reach. */
static PyObject *begin_graph(RKPY_PARAMETERS) {
    enum { INPUTS, ON_OBSTACLE, TENSORS, CAPTURED_ARRAYS, GUARDED_ARRAYS };
    static const rkpy_signature signature = {
        "jit", 5, 5, {"inputs", "on_obstacle", "tensors", "captured_arrays", "guarded_arrays"}};
    rkpy_call call, *c = &call;
    rkpy_open(c, &signature, RKPY_ARGUMENTS);
    const rkpy_tensors inputs = rkpy_tensor_tuple(c, INPUTS, NULL);
    rk_tensor **stand_ins = rkpy_allocate(c, (size_t)inputs.count, sizeof(rk_tensor *));
    graph_object *object = rkpy_ok(c) ? (graph_object *)PyType_GenericAlloc(rkpy.graph_type, 0) : NULL;
    if (!rkpy_check(c))
        return rkpy_finish(c, NULL);
    rkpy_know_tensors(&object->borrowed, inputs);
    rkpy_know_tensors(&object->borrowed, rkpy_tensor_tuple(c, TENSORS, NULL));
    rkpy_know_arrays(&object->borrowed, rkpy_tensor_tuple(c, CAPTURED_ARRAYS, NULL), false);
    rkpy_know_arrays(&object->borrowed, rkpy_tensor_tuple(c, GUARDED_ARRAYS, NULL), true);
    object->watcher = (rki_observer){.on_call = on_call, .on_event = on_event};
    rki_attach(&object->watcher);
    RKPY_STEP(c, rk_graph_begin(inputs.items, inputs.count, stand_ins, &object->graph));
    object->on_obstacle = Py_NewRef(c->args[ON_OBSTACLE]);
    PyObject *tuple = rkpy_tuple(c, stand_ins, inputs.count);
    PyObject *result = tuple ? PyTuple_Pack(2, object, tuple) : NULL;
    Py_XDECREF(tuple);
    Py_DECREF(object);
    return rkpy_finish(c, result);
}

/* Gives what makes the arrays that the ops used unfit for a replay, or None. */
static PyObject *graph_end(RKPY_PARAMETERS) {
    static const rkpy_signature signature = {"jit", 1, 1, {"outputs"}};
    graph_object *object = (graph_object *)self;
    rkpy_call call;
    rkpy_open(&call, &signature, RKPY_ARGUMENTS);
    const rkpy_tensors outputs = rkpy_tensor_tuple(&call, 0, NULL);
    const char *problem = rkpy_check_borrowed(&object->borrowed, outputs);
    stop_watching(object);
    RKPY_STEP(&call, rk_graph_end(object->graph, outputs.items, outputs.count));
    if (rkpy_ok(&call))
        object->num_outputs = outputs.count;
    return rkpy_finish(&call, rkpy_ok(&call) ? Py_BuildValue("z", problem) : NULL);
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

/* A list's kind, and its numbers in a dtype that holds them exactly; or None if ops may refuse it for its values. */
static PyObject *read_list(RKPY_PARAMETERS) {
    static const rkpy_signature signature = {"jit", 1, 1, {"list"}};
    rkpy_call call;
    rkpy_open(&call, &signature, RKPY_ARGUMENTS);
    const rkpy_operand list = rkpy_ok(&call) ? rkpy_read_list(&call, call.args[0], "an argument") : (rkpy_operand){0};
    if (list.int_digits > FLT_MANT_DIG)
        return rkpy_finish(&call, Py_NewRef(Py_None));
    return rkpy_finish(&call, rkpy_ok(&call) ? Py_BuildValue("iN", list.kind, rkpy_wrap(list.wide)) : NULL);
}

/* Makes a handle meet dtypes as a list would. It is left alone if the call fails. */
static void make_like_list(rkpy_call *call, rkpy_handle *handle, const rkpy_operand *list) {
    const bool is_huge = list->kind == RKPY_INTS && list->wide && list->wide->dtype != RK_INT64;
    rk_tensor *tensor = is_huge ? list->wide : rkpy_typed(call, list, RK_DTYPE_DEFAULT);
    if (!rkpy_ok(call))
        return;
    rk_tensor_release(handle->tensor);
    rk_tensor_release(handle->wide);
    handle->tensor = rk_tensor_retain(tensor);
    handle->wide = rk_tensor_retain(list->wide);
    handle->kind = list->kind;
}

static rkpy_handle *handle_at(rkpy_call *call, int index) {
    PyObject *object = rkpy_arg(call, index);
    return object && !rkpy_is_handle(object) ? rkpy_wrong_type(call, "stand_in", "a Tensor", object)
                                             : (rkpy_handle *)object;
}

/* Turns a Tensor over what read_list gave into a stand-in for the list. */
static PyObject *mark_as_list(RKPY_PARAMETERS) {
    enum { STAND_IN, KIND };
    static const rkpy_signature signature = {"jit", 2, 2, {"stand_in", "kind"}};
    rkpy_call call;
    rkpy_open(&call, &signature, RKPY_ARGUMENTS);
    rkpy_handle *handle = handle_at(&call, STAND_IN);
    const rkpy_kind kind = (rkpy_kind)rkpy_int(&call, KIND, 0);
    if (rkpy_ok(&call))
        make_like_list(&call, handle, &(rkpy_operand){.kind = kind, .wide = rkpy_hold(&call, handle->tensor)});
    return rkpy_finish(&call, Py_NewRef(Py_None));
}

/* Makes such a stand-in stand for other numbers. */
static PyObject *refill_list(RKPY_PARAMETERS) {
    enum { STAND_IN, LIST };
    static const rkpy_signature signature = {"jit", 2, 2, {"stand_in", "list"}};
    rkpy_call call;
    rkpy_open(&call, &signature, RKPY_ARGUMENTS);
    rkpy_handle *handle = handle_at(&call, STAND_IN);
    if (rkpy_ok(&call)) {
        const rkpy_operand list = rkpy_read_list(&call, call.args[LIST], "an argument");
        make_like_list(&call, handle, &list);
    }
    return rkpy_finish(&call, Py_NewRef(Py_None));
}

/* Makes a Tensor serve as an index or an exponent as a NumPy scalar would. */
static PyObject *mark_as_scalar(RKPY_PARAMETERS) {
    static const rkpy_signature signature = {"jit", 1, 1, {"stand_in"}};
    rkpy_call call;
    rkpy_open(&call, &signature, RKPY_ARGUMENTS);
    rkpy_handle *handle = handle_at(&call, 0);
    if (handle)
        handle->is_scalar = true;
    return rkpy_finish(&call, Py_NewRef(Py_None));
}

/* Tells the graph that the program has looked at what a stand-in stands for. */
static PyObject *note_value_read(RKPY_PARAMETERS) {
    static const rkpy_signature signature = {"jit", 1, 1, {"stand_in"}};
    rkpy_call call;
    rkpy_open(&call, &signature, RKPY_ARGUMENTS);
    const rkpy_handle *handle = handle_at(&call, 0);
    if (handle)
        rki_notify(RKI_VALUE_READ, handle->tensor);
    return rkpy_finish(&call, Py_NewRef(Py_None));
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
    RKPY_FUNCTION("begin_graph", begin_graph, NULL),
    RKPY_FUNCTION("read_list", read_list, NULL),
    RKPY_FUNCTION("mark_as_list", mark_as_list, NULL),
    RKPY_FUNCTION("refill_list", refill_list, NULL),
    RKPY_FUNCTION("mark_as_scalar", mark_as_scalar, NULL),
    RKPY_FUNCTION("note_value_read", note_value_read, NULL),
    {"is_recording", is_recording, METH_NOARGS, "is_recording()\n--\n\nTell whether jit is recording this thread."},
    {0},
};
