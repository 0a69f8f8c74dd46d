/* The processors that rowkit's threads may run on.
 *
 * Under OMP_PROC_BIND and its like, an OpenMP runtime pins the main thread to the first of its places, and new threads
 * inherit that. It is no limit on the process, so such a thread counts as allowed on all of the runtime's places. Those
 * lie within the mask that the process had before. Any other mask is the user's, and is obeyed. */
#ifndef ROWKIT_CORE_AFFINITY_H
#define ROWKIT_CORE_AFFINITY_H

#include <pthread.h>

/* How many processors the calling thread counts as allowed on. */
int rki_count_allowed_processors(void);

/* Lets a thread that the caller has started run on all of those. */
void rki_unpin_thread(pthread_t thread);

#endif
