/* How much more memory this process may take before a limit stops it. */
#ifndef ROWKIT_CORE_HEADROOM_H
#define ROWKIT_CORE_HEADROOM_H

#include <stdint.h>

/* The least of the machine's memory and of what its cgroups, RLIMIT_AS and RLIMIT_DATA would leave the process if it
 * gave back `releasable` bytes. It makes system calls, and only one thread at a time may call it. */
int64_t rki_memory_headroom(int64_t releasable);

#endif
