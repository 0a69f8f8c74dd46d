/* The module, and the runtime's settings. */
#include "binding.h"

#include "core/pool.h"

rkpy_registry rkpy;

/* The package calls this once, before anything else. What it passes is kept for the life of the process. */
static PyObject *configure(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *dtypes;
    if (!PyArg_ParseTuple(args, "O!O!O!O!O!OO", &PyType_Type, &rkpy.tensor_class, &PyType_Type, &rkpy.rows_class,
                          &PyType_Type, &rkpy.quantized_class, &PyType_Type, &rkpy.ndarray_class, &PyTuple_Type,
                          &dtypes, &rkpy.adapt, &rkpy.find_dtype))
        return NULL;
    Py_INCREF(args);
    for (rk_dtype dtype = RK_BOOL; dtype <= RK_FLOAT64; dtype++)
        if (!(rkpy.dtypes[dtype] = PyTuple_GetItem(dtypes, dtype - RK_BOOL)))
            return NULL;
    return Py_NewRef(Py_None);
}

static PyObject *set_num_threads(RKPY_PARAMETERS) {
    static const rkpy_signature signature = {"set_num_threads", 1, 1, {"n"}};
    rkpy_call call;
    rkpy_open(&call, &signature, RKPY_ARGUMENTS);
    const int64_t count = rkpy_int(&call, 0, 0);
    RKI_STEP(&call.scope, rk_set_num_threads(count > INT_MAX ? INT_MAX : count < INT_MIN ? INT_MIN : (int)count));
    return rkpy_finish(&call, Py_NewRef(Py_None));
}

static PyObject *get_num_threads(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return PyLong_FromLong(rk_get_num_threads());
}

static PyObject *memory_stats(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    rk_memory_stats stats;
    rk_get_memory_stats(&stats);
    return Py_BuildValue("{sLsLsLsLsL}", "allocated_bytes", (long long)stats.allocated_bytes, "peak_bytes",
                         (long long)stats.peak_bytes, "cached_bytes", (long long)stats.cached_bytes,
                         "system_allocations", (long long)stats.system_allocations, "gpu_allocated_bytes",
                         (long long)stats.gpu_allocated_bytes);
}

static PyObject *empty_cache(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    rk_empty_cache();
    return Py_NewRef(Py_None);
}

static PyMethodDef runtime_functions[] = {
    {"configure", configure, METH_VARARGS, NULL},
    RKPY_PUBLIC("set_num_threads", set_num_threads, "(n)",
                "Let an op use n threads, from 1 to 256. Results do not depend on it."),
    {"get_num_threads", get_num_threads, METH_NOARGS,
     "get_num_threads()\n--\n\nReturn how many threads an op may use."},
    {"memory_stats", memory_stats, METH_NOARGS,
     "memory_stats()\n--\n\nReturn a dict of the host's allocated_bytes, peak_bytes, cached_bytes and\n"
     "system_allocations, and of gpu_allocated_bytes."},
    {"empty_cache", empty_cache, METH_NOARGS,
     "empty_cache()\n--\n\nReturn cached memory to the system, and restart peak_bytes."},
    {0},
};

static bool add_class(PyObject *module, PyType_Spec *spec, PyTypeObject *base, PyTypeObject **result) {
    *result = (PyTypeObject *)PyType_FromSpecWithBases(spec, (PyObject *)base);
    return *result && PyModule_AddType(module, *result) == 0;
}

static bool fill(PyObject *module) {
    PyMethodDef *const tables[] = {rkpy_indexing_functions, rkpy_scatter_functions,  rkpy_dense_functions,
                                   rkpy_shape_functions,    rkpy_making_functions,   rkpy_handle_functions,
                                   rkpy_dlpack_functions,   rkpy_training_functions, rkpy_graph_functions,
                                   rkpy_device_functions,   rkpy_table_functions,    rkpy_file_functions};
    const char *isa;
    if (rk_device_name(RK_CPU, &isa) != RK_OK) {
        PyErr_Format(PyExc_RuntimeError, "%s", rk_last_error());
        return false;
    }
    for (int i = 0; i < RKI_COUNT(tables); i++)
        if (PyModule_AddFunctions(module, tables[i]) < 0)
            return false;
    return add_class(module, &rkpy_handle_spec, NULL, &rkpy.handle_type) &&
           add_class(module, &rkpy_dense_spec, rkpy.handle_type, &rkpy.dense_type) &&
           add_class(module, &rkpy_tape_spec, NULL, &rkpy.tape_type) &&
           add_class(module, &rkpy_graph_spec, NULL, &rkpy.graph_type) &&
           PyModule_AddStringConstant(module, "isa", isa) == 0 &&
           PyModule_AddStringConstant(module, "version", rk_version()) == 0;
}

PyMODINIT_FUNC PyInit__core(void) { // NOLINT(bugprone-reserved-identifier): Python fixes the name.
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "rowkit._core", NULL, -1, runtime_functions};
    rki_on_long_job = rkpy_release_gil;
    PyObject *module = PyModule_Create(&definition);
    if (module && !fill(module))
        Py_CLEAR(module);
    return module;
}
