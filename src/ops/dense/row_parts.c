#include "ops/dense/row_parts.h"

#include "dispatch/devices.h"

rk_tensor *rki_assemble_rows(rki_scope *scope, rk_tensor *indices, rk_tensor *values, rk_tensor *meta,
                             rk_tensor *live_count) {
    rk_tensor *const parts[] = {indices, values, meta, live_count};
    return RKI_DO(scope, rki_tensor_from_parts, parts);
}

rk_tensor *rki_with_values(rki_scope *scope, rk_tensor *rows, rk_tensor *values) {
    if (values)
        RKI_STEP(scope, rki_check_same_device("RowTensor", rows, values));
    return rki_assemble_rows(scope, rows->parts[RKI_INDICES], values, rows->parts[RKI_META],
                             rows->parts[RKI_LIVE_COUNT]);
}
