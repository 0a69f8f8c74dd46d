/* The module rowkit._core. It uses CPython's limited API and the library's public C API, and links the library
 * statically. function.h shows how a function is written. */
#include "classes.h"
#include "function.h"

static PyTypeObject *keep_class(rkpy_call *call, const char *name) {
    PyObject *object = rkpy_arg(call, name);
    if (object && !PyType_Check(object))
        return rkpy_wrong_type(call, name, "a class", object);
    return (PyTypeObject *)Py_XNewRef(object);
}

RKPY_HELPER(configure,
            "(tensor_class: type, rows_class: type, keyed_class: type, quantized_class: type, edges_class: type, "
            "ndarray_class: type, "
            "dtypes: tuple[DType, ...], adapt: Callable[[Any, str, bool], Any], find_dtype: Callable[[Any], DType], "
            "resolve_torch: Callable[[Any], Any]) -> None",
            "configure",
            "Fill in the registry of handle.h for the life of the process. The package calls this before all else.") {
    rkpy.adapt = Py_NewRef(rkpy_arg(call, "adapt"));
    rkpy.find_dtype = Py_NewRef(rkpy_arg(call, "find_dtype"));
    rkpy.resolve_torch = Py_NewRef(rkpy_arg(call, "resolve_torch"));
    rkpy.tensor_class = keep_class(call, "tensor_class");
    rkpy.rows_class = keep_class(call, "rows_class");
    rkpy.keyed_class = keep_class(call, "keyed_class");
    rkpy.quantized_class = keep_class(call, "quantized_class");
    rkpy.edges_class = keep_class(call, "edges_class");
    rkpy.ndarray_class = keep_class(call, "ndarray_class");
    for (rk_dtype dtype = RK_BOOL; rkpy_check(call) && dtype <= RK_FLOAT64; dtype++)
        rkpy.dtypes[dtype] = PySequence_GetItem(rkpy_arg(call, "dtypes"), dtype - RK_BOOL);
    return Py_NewRef(Py_None);
}

static bool add_class(PyObject *module, PyType_Spec *spec, PyTypeObject *base, PyTypeObject **result) {
    *result = (PyTypeObject *)PyType_FromSpecWithBases(spec, (PyObject *)base);
    return *result && PyModule_AddType(module, *result) == 0;
}

static bool fill(PyObject *module) {
    const char *isa;
    if (rk_device_name(RK_CPU, &isa) != RK_OK) {
        PyErr_Format(PyExc_RuntimeError, "%s", rk_last_error());
        return false;
    }
    return add_class(module, &rkpy_handle_spec, NULL, &rkpy.handle_type) &&
           add_class(module, &rkpy_dense_spec, rkpy.handle_type, &rkpy.dense_type) &&
           add_class(module, &rkpy_tape_spec, NULL, &rkpy.tape_type) &&
           add_class(module, &rkpy_graph_spec, NULL, &rkpy.graph_type) && rkpy_add_functions(module) &&
           PyModule_AddStringConstant(module, "isa", isa) == 0 &&
           PyModule_AddStringConstant(module, "version", rk_version()) == 0;
}

PyMODINIT_FUNC PyInit__core(void) { // NOLINT(bugprone-reserved-identifier): Python fixes the name.
    static PyModuleDef definition = {.m_base = PyModuleDef_HEAD_INIT, .m_name = "rowkit._core", .m_size = -1};
    rkpy_set_up_gil();
    PyObject *module = PyModule_Create(&definition);
    if (module && !fill(module))
        Py_CLEAR(module);
    return module;
}
