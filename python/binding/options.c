#include "options.h"

#include <stdio.h>
#include <stdlib.h>

int64_t rkpy_to_int(rkpy_call *call, PyObject *object, const char *role) {
    int overflow = 0;
    if (!PyIndex_Check(object) || PyBool_Check(object)) {
        rkpy_wrong_type(call, role, "an integer", object);
        return 0;
    }
    const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (overflow)
        rkpy_fail(call, PyExc_ValueError, "%s is %S, which does not fit in int64", role, object);
    else if (value == -1)
        rkpy_check(call);
    return value;
}

double rkpy_to_float(rkpy_call *call, PyObject *object, const char *role) {
    const double value = PyFloat_AsDouble(object);
    if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_TypeError))
        rkpy_wrong_type(call, role, "a number", object);
    rkpy_check(call);
    return value;
}

rkpy_ints rkpy_to_ints(rkpy_call *call, PyObject *object, const char *role) {
    rkpy_ints ints = {0};
    const bool is_sequence = PySequence_Check(object) || rkpy_is_handle(object);
    const Py_ssize_t count = is_sequence ? PyObject_Size(object) : -1;
    if (count < 0) {
        PyErr_Clear();
        return (rkpy_ints){.count = 1, .values = {rkpy_to_int(call, object, role)}};
    }
    if (count > RK_MAX_NDIM)
        rkpy_fail(call, PyExc_ValueError, "%s has %zd items, but the rank is at most %d", role, count, RK_MAX_NDIM);
    /* The object is iterated and not subscripted, because the subscripts of a pandas column are its labels. */
    PyObject *items = rkpy_ok(call) ? PySequence_Tuple(object) : NULL;
    for (; rkpy_check(call) && ints.count < count; ints.count++) {
        PyObject *item = PyTuple_GetItem(items, ints.count);
        if (rkpy_check(call))
            ints.values[ints.count] = rkpy_to_int(call, item, role);
    }
    Py_XDECREF(items);
    return ints;
}

int rkpy_to_choice(rkpy_call *call, PyObject *object, const char *role, const char *const *choices) {
    if (!PyUnicode_Check(object)) {
        rkpy_wrong_type(call, role, "a string", object);
        return 0;
    }
    for (int i = 0; choices[i]; i++)
        if (PyUnicode_CompareWithASCIIString(object, choices[i]) == 0)
            return i;
    char list[128];
    for (int i = 0, length = 0; choices[i]; i++)
        length += snprintf(list + length, sizeof list - (size_t)length, "%s'%s'", i ? ", " : "", choices[i]);
    rkpy_fail(call, PyExc_ValueError, "%s is %R, not one of %s", role, object, list);
    return 0;
}

static rk_dtype code_of(const PyObject *object) {
    rk_dtype dtype = RK_FLOAT64;
    while (dtype != RK_DTYPE_DEFAULT && rkpy.dtypes[dtype] != object)
        dtype--;
    return dtype;
}

rk_dtype rkpy_to_dtype(rkpy_call *call, PyObject *object) {
    rk_dtype dtype = code_of(object);
    if (dtype == RK_DTYPE_DEFAULT) {
        PyObject *found = PyObject_CallFunctionObjArgs(rkpy.find_dtype, object, NULL);
        dtype = rkpy_check(call) ? code_of(found) : RK_DTYPE_DEFAULT;
        Py_XDECREF(found);
    }
    return dtype;
}

rk_device rkpy_device(rkpy_call *call) {
    PyObject *object = rkpy_optional(call, "device");
    if (object && !PyUnicode_Check(object))
        rkpy_wrong_type(call, "device", "a string", object);
    const char *text = object && rkpy_ok(call) ? PyUnicode_AsUTF8AndSize(object, NULL) : "cpu";
    if (!rkpy_check(call) || strcmp(text, "cpu") == 0)
        return RK_CPU;
    if (strcmp(text, "cuda") == 0)
        return RK_CUDA(0);
    const size_t digits = strncmp(text, "cuda:", 5) == 0 ? strspn(text + 5, "0123456789") : 0;
    if (digits >= 1 && digits <= 4 && text[5 + digits] == '\0')
        return RK_CUDA((rk_device)strtol(text + 5, NULL, 10));
    rkpy_fail(call, PyExc_ValueError, "device is %R, not 'cpu', 'cuda' or 'cuda:N'", object);
    return RK_CPU;
}
