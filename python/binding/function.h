/* Defines the module's functions. Each is written once, with its signature as Python spells it:
 *
 *     RKPY_PUBLIC(log_softmax, "(x, axis: Int = -1) -> Tensor", "Return ...") {
 *         rk_tensor *x = rkpy_tensor(call, "x");
 *         const int64_t axis = rkpy_int(call, "axis", -1);
 *         return rkpy_result(call, RKPY_DO(call, rk_log_softmax, x, axis));
 *     }
 *
 * The macro adds the function to the module. The signature is parsed at import to match arguments, and write_stub.py
 * gives it to type checkers. A parameter with no type is a TensorLike, and other types come from stub.pyi. The body
 * gets an rkpy_call named `call`, and returns a new reference, which is dropped if the call has failed. */
#pragma once

#include "call.h"

typedef struct rkpy_function {
    PyMethodDef definition;
    const char *declaration; /* "RKPY <scope> <name><signature>", which write_stub.py finds in the built module */
    PyObject *(*body)(rkpy_call *call);
    const char *name_in_errors;
    bool is_public;
    PyTypeObject **owner; /* for a method, where its class will be */
    struct rkpy_function *next;

    /* Parsed from the signature. */
    char parameters[RKPY_MAX_PARAMETERS][RKPY_NAME_BYTES];
    PyObject *keywords[RKPY_MAX_PARAMETERS]; /* the same names, interned */
    int num_parameters, num_positional;
    unsigned required; /* a bit for each parameter without a default */
} rkpy_function;

/* A function that `rowkit` exports. */
#define RKPY_PUBLIC(name, signature, doc) RKPY_DEFINE(name, "public", #name, signature, doc, #name, .is_public = true)

/* A function that the package's Python code calls, on behalf of the public name `name_in_errors`. */
#define RKPY_HELPER(name, signature, name_in_errors, doc)                                                              \
    RKPY_DEFINE(name, "helper", #name, signature, doc, name_in_errors)

/* A method of the class rkpy.<type>_type. The signature leaves out `self`, which is call->self. */
#define RKPY_METHOD(type, name, signature, name_in_errors, doc)                                                        \
    RKPY_DEFINE(type##_##name, #type, #name, signature, doc, name_in_errors, .owner = &rkpy.type##_type)

#define RKPY_DEFINE(id, scope, name, signature, doc, ...)                                                              \
    static PyObject *id##_body(rkpy_call *call);                                                                       \
    static rkpy_function id##_function;                                                                                \
    static PyObject *id##_entry(PyObject *self, PyObject *const *args, Py_ssize_t nargs, PyObject *kwnames) {          \
        return rkpy_run(self, args, nargs, kwnames, &id##_function);                                                   \
    }                                                                                                                  \
    __attribute__((constructor)) static void id##_register(void) {                                                     \
        id##_function = (rkpy_function){                                                                               \
            .declaration = "RKPY " scope " " name signature, .body = id##_body, .name_in_errors = __VA_ARGS__};        \
        rkpy_register(&id##_function, name, id##_entry, doc);                                                          \
    }                                                                                                                  \
    static PyObject *id##_body(rkpy_call *call __attribute__((unused)))

/* These two are for RKPY_DEFINE. */
typedef PyObject *rkpy_entry(PyObject *self, PyObject *const *args, Py_ssize_t nargs, PyObject *kwnames);
void rkpy_register(rkpy_function *function, const char *name, rkpy_entry *entry, const char *doc);
PyObject *rkpy_run(PyObject *self, PyObject *const *args, Py_ssize_t nargs, PyObject *kwnames,
                   const rkpy_function *function);

/* Adds every function to the module or to its class, and lists the public ones in `__all__`. False if it raises. */
bool rkpy_add_functions(PyObject *module);
