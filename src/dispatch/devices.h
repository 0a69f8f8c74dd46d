/* Finding a device's back end. */
#ifndef ROWKIT_DISPATCH_DEVICES_H
#define ROWKIT_DISPATCH_DEVICES_H

#include "core/tensor.h"

rk_status rki_find_backend(const char *name, rk_device device, const rki_backend **result);

/* Refuses tensors on two devices. */
rk_status rki_check_same_device(const char *name, const rk_tensor *a, const rk_tensor *b);

#endif
