/* How functions fail: they set the calling thread's message and return a status. */
#pragma once

#include "rowkit/base.h"

#define RKI_MESSAGE_BYTES 640

/* Sets the calling thread's message. */
void rki_set_error(const char *format, ...) __attribute__((cold, format(printf, 1, 2)));

/* Sets the message and evaluates to `status`. */
#define RKI_FAIL(status, ...) (rki_set_error(__VA_ARGS__), (status))

/* Returns from the calling function if `expression` fails. */
#define RKI_TRY(expression)                                                                                            \
    do {                                                                                                               \
        const rk_status try_status = (expression);                                                                     \
        if (try_status != RK_OK)                                                                                       \
            return try_status;                                                                                         \
    } while (0)

#define RKI_OUT_OF_MEMORY() RKI_FAIL(RK_ERROR_MEMORY, "out of memory")

#define RKI_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* Refuses an options struct that uses an option from a later release, or was not zeroed. */
rk_status rki_check_reserved(const char *name, const int64_t *reserved, int count);
#define RKI_CHECK_RESERVED(name, options) rki_check_reserved(name, (options)->reserved, RKI_COUNT((options)->reserved))
