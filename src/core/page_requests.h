/* Asks the system for all the pages of a batch's rows in a mapped file at once, so that the disk works on many
 * together. Asking for a page that is already there costs many times a row's read, so a bitmap notes those that were
 * asked for. */
#pragma once

#include "core/backend.h"

#include <stdatomic.h>

/* The zero value is closed. */
typedef struct rki_page_requests {
    _Atomic uint64_t *requested;
    size_t bitmap_bytes;
    int page_bits;
    _Atomic long disk_faults; /* the process's count when the bitmap was last empty */
    _Atomic int64_t rows_unchecked;
} rki_page_requests;

/* For a mapping of that size. They may be open for a shorter one. If it fails, it sets errno and leaves them as they
 * were. */
bool rki_open_page_requests(rki_page_requests *requests, int64_t bytes);
void rki_close_page_requests(rki_page_requests *requests);

/* The slab is one matrix in the mapping that begins at `start`. Rows that are outside it are left out. */
void rki_request_pages(rki_page_requests *requests, char *start, const rki_slab *slab, const int64_t *rows,
                       int64_t count);
