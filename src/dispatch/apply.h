/* Applies ops: all that is common to them, from checking `out` to telling the observers. */
#pragma once

#include "dispatch/arguments.h"
#include "dispatch/op.h"

/* Checks and runs a call, tells the observers, and sets a new reference for each result. `results` may be NULL if there
 * is an `out` or no result. */
rk_status rki_apply(const rki_call *call, rk_tensor **results);

/* The same within a scope, which holds the results. After a failure they are NULL. */
void rki_apply_in(rki_scope *scope, const rki_call *call, rk_tensor **results);

/* Refuses an input that is missing, a row tensor or a keyed table, unless the op's flags allow it. */
rk_status rki_check_input_kinds(const rki_call *call);

/* Only checks a call whose `check` describes its one result, and gives a meta tensor like that result. */
rk_status rki_apply_meta(const rki_call *call, rk_tensor **result);

/* For code that runs a call without rki_apply. If the first is true, the others go around it; see core/mapping.h. */
bool rki_has_mapped_operand(const rki_call *call);
rk_status rki_begin_mapped_call(const rki_call *call);
rk_status rki_end_mapped_call(const rki_call *call, rk_status status);

/* A call on the tensors listed, with or without `out`. */
#define RKI_CALL_INTO(out_, op_, attrs_, ...)                                                                          \
    (&(rki_call){.op = op_,                                                                                            \
                 .attrs = attrs_,                                                                                      \
                 .inputs = (rk_tensor *[]){__VA_ARGS__},                                                               \
                 .num_inputs = RKI_COUNT(((rk_tensor *[]){__VA_ARGS__})),                                              \
                 .out = out_})
#define RKI_CALL(op_, attrs_, ...) RKI_CALL_INTO(NULL, op_, attrs_, __VA_ARGS__)

/* Applies an op of one result within a scope, and evaluates to that result. */
#define RKI_EMIT(scope, op_, attrs_, ...) RKI_DO(scope, rki_apply, RKI_CALL(op_, attrs_, __VA_ARGS__))

/* Replaces one input of `changed`, a copy of `original`. The first change copies the array of inputs to the scope. */
void rki_replace_input(rki_scope *scope, const rki_call *original, rki_call *changed, int input, rk_tensor *tensor);
