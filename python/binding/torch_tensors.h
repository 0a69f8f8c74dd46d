/* Reads PyTorch's tensors. */
#pragma once

#include "dlpack.h"

/* Must have succeeded before any of the others is called. Returns rkpy_ok. */
bool rkpy_find_torch(rkpy_call *call);

/* Describes a dense tensor whose memory holds all its elements just as they are. For any other object it gives false,
 * and sets no exception. */
bool rkpy_describe_torch(PyObject *object, dl_tensor *described);

/* A tensor over the memory that has just been described. It keeps `object` alive. */
rk_tensor *rkpy_borrow_torch(rkpy_call *call, PyObject *object, const dl_tensor *described);

/* A row tensor over the memory of a tensor that is sparse in its first axis alone. */
rk_tensor *rkpy_borrow_torch_rows(rkpy_call *call, PyObject *sparse);
