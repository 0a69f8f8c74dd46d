/* Reading the short text files in which Linux describes a process. */
#ifndef ROWKIT_CORE_SYSTEM_FILES_H
#define ROWKIT_CORE_SYSTEM_FILES_H

#include <stdbool.h>
#include <stdio.h>

#define RKI_LINE_BYTES 1024

/* NULL if the file cannot be opened. */
FILE *rki_open_in(const char *folder, const char *name);

/* Copies what follows `prefix` on the first line of a file that starts with it. */
bool rki_read_line(const char *folder, const char *name, const char *prefix, char rest[static RKI_LINE_BYTES]);

#endif
