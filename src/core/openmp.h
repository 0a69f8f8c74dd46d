/* Borrowing the threads of an OpenMP runtime that the program has loaded, such as PyTorch's. They spin for a long while
 * after their own work, so threads of ours would get at most half of each core. rowkit links no such runtime. */
#ifndef ROWKIT_CORE_OPENMP_H
#define ROWKIT_CORE_OPENMP_H

#include <stdbool.h>

typedef void (*rki_team_fn)(int rank, void *context);

/* Looks for a runtime that is safe to use. The pool calls all three of these while it is held. */
void rki_find_openmp(void);

/* Whether one has been found, and would give the calling thread a team of that size. */
bool rki_has_openmp_team(int threads);

/* Calls `fn` on each thread of that team, and returns when all are done. */
void rki_run_on_openmp_team(int threads, rki_team_fn fn, void *context);

#endif
