/* An open file, and whether it has been written to since it was opened. */
#ifndef ROWKIT_CORE_WATCHED_FILE_H
#define ROWKIT_CORE_WATCHED_FILE_H

#include "core/status.h"

typedef struct rki_watched_file rki_watched_file;

/* Gives a reference. All references to one unchanged file share one descriptor, which is not `descriptor` itself.
 * RK_ERROR_MEMORY means that there is no memory or no descriptor to spare. */
rk_status rki_watch_file(int descriptor, rki_watched_file **result);

void rki_release_watched_file(rki_watched_file *file);

/* Fails in the name of an op if the file has changed, and on every call after that. It costs one system call. */
rk_status rki_check_file_unchanged(const char *name, rki_watched_file *file);

/* Makes every later check fail. It is safe in a signal handler. */
void rki_mark_file_unreadable(rki_watched_file *file);

#endif
