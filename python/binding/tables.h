/* Tables as arguments. */
#ifndef ROWKIT_BINDING_TABLES_H
#define ROWKIT_BINDING_TABLES_H

#include "call.h"

/* Reads the argument called `name`, and gives its stored rows. *object is a QuantizedTable's rk_table, and otherwise
 * NULL. */
rk_tensor *rkpy_table(rkpy_call *call, const char *name, const rk_table **object);

#endif
