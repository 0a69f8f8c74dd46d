#include "files/crc32.h"

#include "os/os.h"

#define POLYNOMIAL UINT32_C(0xEDB88320)
#define STEP_BYTES 16

/* remainders[n][byte] is that of the byte followed by n zeros, so a step's bytes can be looked up independently. */
static uint32_t remainders[STEP_BYTES][256];

static void fill_remainders(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t remainder = byte;
        for (int zeros = 0; zeros < STEP_BYTES; zeros++) {
            for (int bit = 0; bit < 8; bit++)
                remainder = remainder >> 1 ^ (remainder & 1 ? POLYNOMIAL : 0);
            remainders[zeros][byte] = remainder;
        }
    }
}

uint32_t rki_crc32(uint32_t crc, const char *data, int64_t bytes) {
    static rki_once once = RKI_ONCE_INIT;
    rki_os_once(&once, fill_remainders);
    const unsigned char *at = (const unsigned char *)data;
    uint32_t state = ~crc;
    for (; bytes >= STEP_BYTES; bytes -= STEP_BYTES, at += STEP_BYTES) {
        uint32_t next = 0;
        for (int i = STEP_BYTES - 1; i >= 0; i--)
            next ^= remainders[STEP_BYTES - 1 - i][at[i] ^ (i < 4 ? state >> 8 * i & 0xFF : 0)];
        state = next;
    }
    for (; bytes > 0; bytes--)
        state = state >> 8 ^ remainders[0][(state ^ *at++) & 0xFF];
    return ~state;
}
