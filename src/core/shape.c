#include "core/shape.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static rki_text join(const char *open, int count, const int64_t *numbers, const char *close) {
    rki_text result;
    size_t used = (size_t)snprintf(result.text, sizeof result.text, "%s", open);
    for (int i = 0; i < count; i++) {
        char *end = result.text + used;
        const size_t room = sizeof result.text - used;
        used +=
            (size_t)(i == 0 && numbers[i] == RK_KEYED ? snprintf(end, room, "None")
                                                      : snprintf(end, room, "%s%" PRId64, i ? ", " : "", numbers[i]));
    }
    snprintf(result.text + used, sizeof result.text - used, "%s", close);
    return result;
}

rki_text rki_shape_text(int ndim, const int64_t *shape) {
    return join("(", ndim, shape, ndim == 1 ? ",)" : ")");
}

rki_text rki_position_text(int ndim, const int64_t *shape, int64_t position) {
    int64_t indices[RK_MAX_NDIM];
    for (int axis = ndim - 1; axis >= 0; axis--) {
        indices[axis] = position % shape[axis];
        position /= shape[axis];
    }
    return ndim ? join("[", ndim, indices, "]") : (rki_text){""};
}

bool rki_same_lengths(const int64_t *a, const int64_t *b, int count) {
    return memcmp(a, b, (size_t)count * sizeof *a) == 0;
}

rk_status rki_check_ndim(const char *name, int64_t ndim) {
    if (ndim < 0 || ndim > RK_MAX_NDIM)
        return RKI_FAIL(RK_ERROR_VALUE, "%s: rank %" PRId64 " is outside [0, %d]", name, ndim, RK_MAX_NDIM);
    return RK_OK;
}

rk_status rki_resolve_axis(const char *name, int64_t axis, int ndim, int *result) {
    if (axis < -ndim || axis >= ndim)
        return RKI_FAIL(RK_ERROR_VALUE, "%s: axis %" PRId64 " is out of range for rank %d", name, axis, ndim);
    *result = (int)(axis < 0 ? axis + ndim : axis);
    return RK_OK;
}
