/* Converts arguments that are not tensors. */
#pragma once

#include "call.h"

typedef struct rkpy_ints {
    int count;
    int64_t values[RK_MAX_NDIM];
} rkpy_ints;

int64_t rkpy_to_int(rkpy_call *call, PyObject *object, const char *role);
rkpy_ints rkpy_to_ints(rkpy_call *call, PyObject *object, const char *role);
double rkpy_to_float(rkpy_call *call, PyObject *object, const char *role);
int rkpy_to_choice(rkpy_call *call, PyObject *object, const char *role, const char *const *choices);
rk_dtype rkpy_to_dtype(rkpy_call *call, PyObject *object);

/* The functions below read the argument called `name`. If it was not given, they give `fallback` or zero. The inline
 * ones make such an argument cost almost nothing. */

static inline int64_t rkpy_int(rkpy_call *call, const char *name, int64_t fallback) {
    PyObject *object = rkpy_arg(call, name);
    return object ? rkpy_to_int(call, object, name) : fallback;
}

static inline double rkpy_float(rkpy_call *call, const char *name) {
    PyObject *object = rkpy_arg(call, name);
    return object ? rkpy_to_float(call, object, name) : 0;
}

static inline bool rkpy_flag(rkpy_call *call, const char *name) {
    PyObject *object = rkpy_arg(call, name);
    const int truth = object ? PyObject_IsTrue(object) : 0;
    return truth < 0 ? rkpy_check(call) : truth;
}

/* The place of a string among `choices`, which end with NULL. The first is the default. */
static inline int rkpy_choice(rkpy_call *call, const char *name, const char *const *choices) {
    PyObject *object = rkpy_arg(call, name);
    return object ? rkpy_to_choice(call, object, name, choices) : 0;
}

/* An int, or a sequence of them. */
static inline rkpy_ints rkpy_int_list(rkpy_call *call, const char *name) {
    PyObject *object = rkpy_arg(call, name);
    return object ? rkpy_to_ints(call, object, name) : (rkpy_ints){0};
}

static inline rk_bag_mode rkpy_to_bag_mode(rkpy_call *call, PyObject *object) {
    static const char *const names[] = {"sum", "mean", "sqrtn", "max", NULL};
    return object ? (rk_bag_mode)rkpy_to_choice(call, object, "mode", names) : RK_BAG_SUM;
}

static inline rk_missing rkpy_to_missing(rkpy_call *call, PyObject *object) {
    static const char *const names[] = {"initial", "skip", "raise", NULL};
    return object ? (rk_missing)rkpy_to_choice(call, object, "missing", names) : RK_MISSING_INITIAL;
}

/* Reads the argument `num_rows`, which is None for a keyed table. */
static inline int64_t rkpy_num_rows(rkpy_call *call) {
    return rkpy_arg(call, "num_rows") == Py_None ? RK_KEYED : rkpy_int(call, "num_rows", 0);
}

static inline rk_bounds rkpy_to_bounds(rkpy_call *call, PyObject *object) {
    static const char *const names[] = {"raise", "signed", "skip", "clip", NULL};
    return object ? (rk_bounds)rkpy_to_choice(call, object, "bounds", names) : RK_BOUNDS_RAISE;
}

/* These read the arguments `bounds`, `dtype` and `device`. */
static inline rk_bounds rkpy_bounds(rkpy_call *call) {
    return rkpy_to_bounds(call, rkpy_arg(call, "bounds"));
}

static inline rk_dtype rkpy_dtype(rkpy_call *call, rk_dtype fallback) {
    PyObject *object = rkpy_optional(call, "dtype");
    return object ? rkpy_to_dtype(call, object) : fallback;
}

rk_device rkpy_device(rkpy_call *call);
