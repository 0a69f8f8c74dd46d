/* Converts arguments to tensors, and chooses the dtypes of Python's numbers among them. A tensor given here is valid
 * while both the call and the argument last. A NULL object stands for an argument that was not given, and gives NULL.
 */
#pragma once

#include "call.h"

/* An argument whose dtype may not have been chosen yet. */
typedef struct rkpy_operand {
    rkpy_kind kind;
    rk_tensor *tensor; /* if it is typed, or is a list's stand-in */
    PyObject *number;  /* if it is a single number */
    rk_tensor *wide;   /* if it is a list; this and `int_digits` are as in rkpy_list */
    int int_digits;
} rkpy_operand;

rkpy_operand rkpy_to_operand(rkpy_call *call, PyObject *object, const char *role);

/* The dtype that an operand takes beside a tensor of the dtype `other`, or by itself if that is RK_DTYPE_DEFAULT. */
rk_dtype rkpy_dtype_beside(const rkpy_operand *operand, rk_dtype other);

/* The dtype that the numbers among some operands take. */
rk_dtype rkpy_common_dtype(rkpy_call *call, const rkpy_operand *operands, int count);

/* The operand's tensor. Numbers take `dtype`, or by default their own, and an int that does not fit is refused. A list
 * goes to the device of the operands before it. */
rk_tensor *rkpy_typed(rkpy_call *call, const rkpy_operand *operand, rk_dtype dtype);

/* Like rkpy_typed, for a tensor that the program will keep or view. Numbers get new, writable memory. */
rk_tensor *rkpy_kept(rkpy_call *call, const rkpy_operand *operand, rk_dtype dtype);

/* An object's tensor. Numbers take the dtype that they have beside `other`, which may be NULL. */
rk_tensor *rkpy_to_tensor(rkpy_call *call, PyObject *object, const char *role, const rk_tensor *other);

/* The same for ids, so an empty list is int64. */
rk_tensor *rkpy_to_ids(rkpy_call *call, PyObject *object, const char *role);

/* The same for the target of an op, which must be a tensor or an array. */
rk_tensor *rkpy_to_out(rkpy_call *call, PyObject *object);

typedef struct rkpy_tensors {
    int count;
    rk_tensor **items;
} rkpy_tensors;

/* The tensors of a tuple, with NULL for None. If `others` is not NULL, each item is converted beside its counterpart.
 */
rkpy_tensors rkpy_to_tensors(rkpy_call *call, PyObject *tuple, const char *role, const rkpy_tensors *others);

/* Gives `tensor`, or fails the call if it is a row tensor or a keyed table. */
rk_tensor *rkpy_require_dense(rkpy_call *call, rk_tensor *tensor);

/* ---- The same conversions, of the argument called `name` ---- */

static inline rkpy_operand rkpy_operand_named(rkpy_call *call, const char *name) {
    return rkpy_to_operand(call, rkpy_arg(call, name), name);
}

static inline rk_tensor *rkpy_tensor(rkpy_call *call, const char *name) {
    return rkpy_to_tensor(call, rkpy_arg(call, name), name, NULL);
}

static inline rk_tensor *rkpy_ids(rkpy_call *call, const char *name) {
    return rkpy_to_ids(call, rkpy_arg(call, name), name);
}

static inline rkpy_tensors rkpy_tensor_tuple(rkpy_call *call, const char *name, const rkpy_tensors *others) {
    return rkpy_to_tensors(call, rkpy_arg(call, name), name, others);
}

/* A QuantizedTable keeps its rk_table for life in `_table`, a capsule of this name. */
#define RKPY_TABLE_CAPSULE "rowkit.table"

/* Gives a table's stored rows. *object is a QuantizedTable's rk_table, and otherwise NULL. */
rk_tensor *rkpy_to_table(rkpy_call *call, PyObject *table, const char *role, const rk_table **object);

static inline rk_tensor *rkpy_table(rkpy_call *call, const char *name, const rk_table **object) {
    return rkpy_to_table(call, rkpy_arg(call, name), name, object);
}

/* Converts the weights of bags. Numbers take the dtype in which rows of `stored` are summed into a result of `asked`.
 */
rk_tensor *rkpy_to_weights(rkpy_call *call, PyObject *weights, rk_dtype stored, rk_dtype asked);

/* Reads the argument `out`, and gives NULL for None. */
static inline rk_tensor *rkpy_out(rkpy_call *call) {
    PyObject *object = rkpy_optional(call, "out");
    return object ? rkpy_to_out(call, object) : NULL;
}
