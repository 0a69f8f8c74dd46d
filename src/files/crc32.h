/* The CRC-32 of zlib, gzip and PNG. */
#pragma once

#include <stdint.h>

/* Extends a CRC, which is 0 for no bytes, with more bytes. */
uint32_t rki_crc32(uint32_t crc, const char *data, int64_t bytes);
