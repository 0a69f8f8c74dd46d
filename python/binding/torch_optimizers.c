/* Reads the state of a PyTorch optimizer in bulk. Nothing is remembered between steps, so a program may change
 * anything. */
#include "function.h"
#include "torch_tensors.h"

/* ---- Step counts ---- */

/* The element of a 0-d float64 tensor on the CPU, or NULL for any other object. */
static double *find_count(PyObject *object) {
    dl_tensor described;
    if (!rkpy_describe_torch(object, &described) || described.ndim != 0 || described.device_type != DL_CPU)
        return NULL;
    const bool is_float64 = described.code == DL_FLOAT && described.bits == 64;
    return is_float64 ? (double *)((char *)described.data + described.byte_offset) : NULL;
}

static PyObject *list_argument(rkpy_call *call, const char *name) {
    PyObject *list = rkpy_arg(call, name);
    return !list || PyList_Check(list) ? list : rkpy_wrong_type(call, name, "a list", list);
}

RKPY_HELPER(read_torch_counts, "(tensors: list[Any]) -> list[float | None]", "read_torch_counts",
            "Return the value of each 0-d float64 PyTorch tensor on the CPU, and None for any other item.") {
    PyObject *tensors = rkpy_find_torch(call) ? list_argument(call, "tensors") : NULL;
    PyObject *counts = tensors ? PyList_New(0) : NULL;
    for (Py_ssize_t i = 0; counts && i < PyList_Size(tensors); i++) {
        const double *element = find_count(PyList_GetItem(tensors, i));
        PyObject *count = element ? PyFloat_FromDouble(*element) : Py_NewRef(Py_None);
        if (!count || PyList_Append(counts, count) < 0)
            Py_CLEAR(counts);
        Py_XDECREF(count);
    }
    return counts;
}

static double *count_at(rkpy_call *call, PyObject *tensors, Py_ssize_t at) {
    PyObject *tensor = PyList_GetItem(tensors, at);
    double *element = tensor ? find_count(tensor) : NULL;
    return element ? element : rkpy_fail(call, PyExc_TypeError, "item %zd is not a 0-d float64 tensor on the CPU", at);
}

RKPY_HELPER(fill_torch_counts, "(tensors: list[Any], count: float) -> None", "fill_torch_counts",
            "Write a number to each of some 0-d float64 PyTorch tensors on the CPU. Their versions are not raised.") {
    PyObject *tensors = rkpy_find_torch(call) ? list_argument(call, "tensors") : NULL;
    const double count = tensors ? PyFloat_AsDouble(rkpy_arg(call, "count")) : 0;
    const Py_ssize_t size = rkpy_check(call) ? PyList_Size(tensors) : 0;
    /* This follows a step's writes, so it finds each element twice rather than allocate a list of them. */
    for (Py_ssize_t i = 0; i < size && rkpy_ok(call); i++)
        (void)count_at(call, tensors, i);
    for (Py_ssize_t i = 0; i < size && rkpy_ok(call); i++) {
        double *element = count_at(call, tensors, i);
        if (element)
            *element = count;
    }
    return Py_NewRef(Py_None);
}

/* ---- A group of parameters ---- */

static struct {
    PyObject *grad, *is_sparse, *sparse_dim, *step;
} names;

static bool intern_names(rkpy_call *call) {
    if (!names.step) {
        names.grad = PyUnicode_InternFromString("grad");
        names.is_sparse = PyUnicode_InternFromString("is_sparse");
        names.sparse_dim = PyUnicode_InternFromString("sparse_dim");
        names.step = rkpy_check(call) ? PyUnicode_InternFromString("step") : NULL;
    }
    return rkpy_check(call);
}

/* The arguments of borrow_torch_group, and its results so far. The functions that add to it give false if the call has
 * failed, or if they have met something that is left to the caller. */
typedef struct group {
    PyObject *state, *keys, *types;
    PyObject *params, *grads, *states, *counts, *written;
    double steps_done;
    Py_ssize_t first;
} group;

static bool append_tensor(rkpy_call *call, PyObject *list, rk_tensor *tensor) {
    PyObject *object = rkpy_result(call, tensor);
    if (object)
        PyList_Append(list, object);
    Py_XDECREF(object);
    return rkpy_check(call);
}

static bool has_plain_type(const group *g, PyObject *object) {
    return object && PySequence_Contains(g->types, (PyObject *)Py_TYPE(object)) == 1;
}

static bool describe_floats(const group *g, PyObject *object, dl_tensor *described) {
    return has_plain_type(g, object) && rkpy_describe_torch(object, described) && described->device_type == DL_CPU &&
           (described->code == DL_FLOAT || described->code == DL_BFLOAT);
}

static bool add_count(group *g, PyObject *tensor) {
    const double *count = has_plain_type(g, tensor) ? find_count(tensor) : NULL;
    if (!count || (PyList_Size(g->counts) > 0 && *count != g->steps_done))
        return false;
    g->steps_done = *count;
    return PyList_Append(g->counts, tensor) == 0;
}

static bool add_states(rkpy_call *call, group *g, PyObject *param, int bits) {
    PyObject *own = PyObject_GetItem(g->state, param);
    bool is_added = own && PyDict_CheckExact(own) && add_count(g, PyDict_GetItem(own, names.step));
    for (Py_ssize_t i = 0; is_added && i < PyTuple_Size(g->keys); i++) {
        PyObject *tensor = Py_XNewRef(PyDict_GetItem(own, PyTuple_GetItem(g->keys, i)));
        dl_tensor described;
        is_added = describe_floats(g, tensor, &described) && described.bits == bits &&
                   append_tensor(call, PyList_GetItem(g->states, i), rkpy_borrow_torch(call, tensor, &described)) &&
                   PyList_Append(g->written, tensor) == 0;
        Py_XDECREF(tensor);
    }
    Py_XDECREF(own);
    return is_added;
}

static bool has_rows(PyObject *grad) {
    PyObject *is_sparse = PyObject_GetAttr(grad, names.is_sparse);
    PyObject *num_axes = is_sparse == Py_True ? PyObject_CallMethodObjArgs(grad, names.sparse_dim, NULL) : NULL;
    const bool answer = num_axes && PyLong_AsLong(num_axes) == 1;
    Py_XDECREF(is_sparse);
    Py_XDECREF(num_axes);
    return answer;
}

static bool add_gradient(rkpy_call *call, group *g, PyObject *grad) {
    if (has_plain_type(g, grad) && has_rows(grad))
        return append_tensor(call, g->grads, rkpy_borrow_torch_rows(call, grad));
    dl_tensor described;
    return rkpy_check(call) && describe_floats(g, grad, &described) &&
           append_tensor(call, g->grads, rkpy_borrow_torch(call, grad, &described));
}

static bool add_param(rkpy_call *call, group *g, PyObject *param, PyObject *grad) {
    dl_tensor described;
    return describe_floats(g, param, &described) &&
           append_tensor(call, g->params, rkpy_borrow_torch(call, param, &described)) &&
           PyList_Append(g->written, param) == 0 && add_states(call, g, param, described.bits == 64 ? 64 : 32) &&
           add_gradient(call, g, grad);
}

static bool add_params(rkpy_call *call, group *g, PyObject *params) {
    bool are_added = true;
    for (Py_ssize_t i = 0; are_added && i < PyList_Size(params); i++) {
        PyObject *param = Py_NewRef(PyList_GetItem(params, i));
        PyObject *grad = PyObject_GetAttr(param, names.grad);
        if (PyList_Size(g->params) == 0)
            g->first = i;
        are_added = grad && (grad == Py_None || add_param(call, g, param, grad));
        Py_DECREF(param);
        Py_XDECREF(grad);
    }
    return are_added;
}

RKPY_HELPER(
    borrow_torch_group,
    "(params: Any, state: Any, keys: tuple[str, ...], types: tuple[type, ...]) -> tuple[Any, ...] | None", "step",
    "Convert the parameters that have gradients, with those gradients and the named states, if all is usual.\n\n"
    "It gives their step count, the first one's place, and five lists: the converted parameters, gradients and "
    "states, and PyTorch's counts and the other tensors that a step writes. It gives None unless all are real "
    "floats on the CPU, of these exact types, with one count, and with state of float32 or, for float64, that.") {
    PyObject *params = rkpy_arg(call, "params"), *keys = rkpy_arg(call, "keys");
    if (!PyTuple_Check(keys))
        return rkpy_wrong_type(call, "keys", "a tuple", keys);
    group g = {.state = rkpy_arg(call, "state"), .keys = keys, .types = rkpy_arg(call, "types")};
    PyObject **lists[] = {&g.params, &g.grads, &g.states, &g.counts, &g.written};
    for (int i = 0; i < RKPY_COUNT(lists); i++)
        *lists[i] = PyList_New(0);
    for (Py_ssize_t i = 0; rkpy_check(call) && i < PyTuple_Size(keys); i++) {
        PyObject *list = PyList_New(0);
        if (list)
            PyList_Append(g.states, list);
        Py_XDECREF(list);
    }
    const bool is_usual =
        rkpy_find_torch(call) && intern_names(call) && PyList_Check(params) && add_params(call, &g, params);
    PyObject *result = rkpy_check(call) && is_usual ? Py_BuildValue("dnOOOOO", g.steps_done, g.first, g.params, g.grads,
                                                                    g.states, g.counts, g.written)
                                                    : Py_NewRef(Py_None);
    for (int i = 0; i < RKPY_COUNT(lists); i++)
        Py_XDECREF(*lists[i]);
    return result;
}
