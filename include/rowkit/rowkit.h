/* rowkit: every deep-learning operation that takes an index. This header includes the whole C API.
 *
 * Conventions
 *  - A function that can fail returns an rk_status, and rk_last_error() has the message. A failed call has changed
 *    none of the caller's memory and has set no result. A function that returns no status takes no NULL pointer,
 *    unless it says so.
 *  - Tensor arguments are borrowed. A tensor returned through an `rk_tensor **` is a new reference, which the caller
 *    gives up with rk_tensor_release().
 *  - Options travel in a struct whose zero value, or a NULL pointer, means the defaults. Leave `reserved` zero: later
 *    releases put new options there.
 *  - An option `out` names a writable tensor of the result's shape and dtype, with any strides that do not make it
 *    overlap itself. The result is then `out`, and `result` may be NULL. If `out` overlaps an input, the inputs are
 *    read first.
 *  - An op's tensors must be on one device. Ids, offsets and 0-d tensors on the host are copied to a GPU.
 *  - Any number of threads may call at once, provided that none writes what another uses. */
#ifndef ROWKIT_ROWKIT_H
#define ROWKIT_ROWKIT_H

#include "rowkit/base.h"
#include "rowkit/dense.h"
#include "rowkit/edges.h"
#include "rowkit/embed.h"
#include "rowkit/features.h"
#include "rowkit/file.h"
#include "rowkit/grad.h"
#include "rowkit/graph.h"
#include "rowkit/hash.h"
#include "rowkit/index.h"
#include "rowkit/keyed.h"
#include "rowkit/optim.h"
#include "rowkit/table.h"
#include "rowkit/tensor.h"

#endif
