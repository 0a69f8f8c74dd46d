/* The CRC-32s in a file's metadata: one for each block of each tensor, and one for what the header says. */
#pragma once

#include "files/header.h"

/* Checks the header against its checksum if it has one, and gives the entries theirs. That checksum covers the text of
 * the other records, so this must come before they are read. */
rk_status rki_read_checksums(rk_file *file);

/* Follows a tensor's bytes from their start. Set `entry`, and leave the rest zero. */
typedef struct rki_checker {
    const rk_file_entry *entry;
    int64_t done;
    uint32_t crc; /* of the block so far */
} rki_checker;

/* Takes the next bytes, and compares each block that they end with its checksum, if the file has any. */
rk_status rki_check_bytes(rki_checker *checker, const char *data, int64_t bytes);
