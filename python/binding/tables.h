/* Tables as arguments. */
#ifndef ROWKIT_BINDING_TABLES_H
#define ROWKIT_BINDING_TABLES_H

#include "call.h"

/* Reads the argument `table`. For a QuantizedTable it gives the packed rows, and says how they are quantised. */
rk_tensor *rkpy_table(rkpy_call *call, rk_quantization *quantization);

#endif
