#include "function.h"

#include <stdio.h>
#include <stdlib.h>

/* ---- Calling ---- */

/* The place of the parameter with that name, or -1. A keyword in source code is interned, so the first loop finds it.
 */
static int find_parameter(const rkpy_function *function, PyObject *keyword) {
    for (int i = 0; i < function->num_parameters; i++)
        if (function->keywords[i] == keyword)
            return i;
    for (int i = 0; i < function->num_parameters; i++)
        if (PyUnicode_CompareWithASCIIString(keyword, function->parameters[i]) == 0)
            return i;
    return -1;
}

static void add_argument(rkpy_call *call, const char *name, PyObject *value) {
    call->arguments[call->num_arguments++] = (rkpy_argument){.name = name, .value = value};
    call->initials |= RKPY_INITIAL(name);
}

static void match_arguments(rkpy_call *call, const rkpy_function *function, PyObject *const *args, Py_ssize_t nargs,
                            PyObject *kwnames) {
    if (nargs > function->num_positional) {
        rkpy_fail(call, PyExc_TypeError, "takes at most %d positional arguments, but was given %zd",
                  function->num_positional, nargs);
        return;
    }
    for (int i = 0; i < nargs; i++)
        add_argument(call, function->parameters[i], args[i]);
    unsigned given = (1u << nargs) - 1;
    const Py_ssize_t num_keywords = kwnames ? PyTuple_Size(kwnames) : 0;
    for (Py_ssize_t i = 0; i < num_keywords; i++) {
        PyObject *keyword = PyTuple_GetItem(kwnames, i);
        const int place = find_parameter(function, keyword);
        if (place < 0 || given & 1u << place) {
            rkpy_fail(call, PyExc_TypeError, place < 0 ? "has no argument named %R" : "was given %R twice", keyword);
            return;
        }
        add_argument(call, function->parameters[place], args[nargs + i]);
        given |= 1u << place;
    }
    const unsigned missing = function->required & ~given;
    if (missing)
        rkpy_fail(call, PyExc_TypeError, "needs the argument '%s'", function->parameters[__builtin_ctz(missing)]);
}

PyObject *rkpy_run(PyObject *self, PyObject *const *args, Py_ssize_t nargs, PyObject *kwnames,
                   const rkpy_function *function) {
    rkpy_call call;
    rkpy_begin(&call, function->name_in_errors);
    call.self = self;
    match_arguments(&call, function, args, nargs, kwnames);
    return rkpy_finish(&call, rkpy_ok(&call) ? function->body(&call) : NULL);
}

/* ---- Registering ---- */

static rkpy_function *functions;

void rkpy_register(rkpy_function *function, const char *name, rkpy_entry *entry, const char *doc) {
    function->definition = (PyMethodDef){.ml_name = name,
                                         .ml_meth = (PyCFunction)(void (*)(void))entry,
                                         .ml_flags = METH_FASTCALL | METH_KEYWORDS,
                                         .ml_doc = doc};
    function->next = functions;
    functions = function;
}

/* Gives the `=`, `,` or `)` that follows a parameter's type, if it has one. */
static const char *skip_type(const char *text) {
    for (int depth = 0; depth > 0 || !strchr("=,)", *text); text++)
        depth += (*text == '[') - (*text == ']');
    return text;
}

/* Reads the parameters, and puts them before the docstring, where inspect.signature looks. It accepts no types there.
 * A signature holds names, types, defaults without commas or brackets, and at most one `*`. */
static bool parse_signature(rkpy_function *function) {
    PyMethodDef *definition = &function->definition;
    char *doc = malloc(strlen(function->declaration) + strlen(definition->ml_doc) + 1), *end = doc;
    if (!doc)
        return PyErr_NoMemory();
    end += sprintf(end, "%s(", definition->ml_name);
    const char *text = strchr(function->declaration, '(') + 1;
    bool is_keyword_only = false;
    for (function->num_parameters = 0; *text != ')'; text += strspn(text, ", ")) {
        const int index = function->num_parameters;
        const size_t length = strcspn(text, ":=,)");
        const char *fallback = skip_type(text), *next = fallback + strcspn(fallback, ",)");
        if (index == RKPY_MAX_PARAMETERS || length >= RKPY_NAME_BYTES) {
            free(doc);
            return PyErr_Format(PyExc_SystemError, "%s has too many parameters, or one with too long a name",
                                definition->ml_name);
        }
        if (*text == '*') {
            is_keyword_only = true;
        } else {
            memcpy(function->parameters[function->num_parameters++], text, length);
            function->keywords[index] = PyUnicode_InternFromString(function->parameters[index]);
            function->required |= *fallback == '=' ? 0 : 1u << index;
            function->num_positional = is_keyword_only ? function->num_positional : index + 1;
        }
        end += sprintf(end, "%.*s%.*s", (int)length, text, (int)(next - fallback) + (*next == ','), fallback);
        text = next;
    }
    sprintf(end, ")\n--\n\n%s", definition->ml_doc);
    definition->ml_doc = doc;
    return !PyErr_Occurred();
}

static bool add_function(PyObject *module, PyObject *public_names, rkpy_function *function) {
    PyObject *module_name = PyModule_GetNameObject(module), *name = PyUnicode_FromString(function->definition.ml_name);
    PyObject *callable = NULL;
    if (module_name && name)
        callable = function->owner ? PyDescr_NewMethod(*function->owner, &function->definition)
                                   : PyCFunction_NewEx(&function->definition, module, module_name);
    PyObject *target = function->owner ? (PyObject *)*function->owner : module;
    const bool is_added = callable && PyObject_SetAttr(target, name, callable) == 0 &&
                          (!function->is_public || PyList_Append(public_names, name) == 0);
    Py_XDECREF(module_name);
    Py_XDECREF(name);
    Py_XDECREF(callable);
    return is_added;
}

bool rkpy_add_functions(PyObject *module) {
    PyObject *public_names = PyList_New(0);
    bool ok = PyModule_AddObjectRef(module, "__all__", public_names) == 0;
    for (rkpy_function *function = functions; function && ok; function = function->next)
        ok = parse_signature(function) && add_function(module, public_names, function);
    Py_XDECREF(public_names);
    return ok;
}
