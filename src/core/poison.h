/* Tells AddressSanitizer which parts of the allocator's memory may be used. In other builds these do nothing. */
#ifndef ROWKIT_CORE_POISON_H
#define ROWKIT_CORE_POISON_H

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, bytes) ((void)0)
#endif

#endif
