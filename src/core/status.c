#include "core/status.h"

#include <stdarg.h>
#include <stdio.h>

static _Thread_local char message[RKI_MESSAGE_BYTES];

const char *rk_last_error(void) {
    return message;
}

const char *rk_version(void) {
    return RK_VERSION;
}

void rki_set_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
}

rk_status rki_check_reserved(const char *name, const int64_t *reserved, int count) {
    int64_t any = 0;
    for (int i = 0; i < count; i++)
        any |= reserved[i];
    if (any)
        return RKI_FAIL(RK_ERROR_VALUE, "%s: reserved fields are not zero; this is rowkit " RK_VERSION, name);
    return RK_OK;
}
