/* Reads the short text files in which Linux describes a process. Only this folder includes it. */
#ifndef ROWKIT_OS_SYSTEM_FILES_H
#define ROWKIT_OS_SYSTEM_FILES_H

#include <stdbool.h>

#define RKI_LINE_BYTES 1024
#define RKI_FILE_BYTES 8192

/* Reads the start of a file as a string. Unlike stdio it calls no malloc, which a steady training step avoids. */
bool rki_read_system_file(const char *folder, const char *name, char text[static RKI_FILE_BYTES]);

/* Copies what follows `prefix` on the first line of a file that starts with it. */
bool rki_read_line(const char *folder, const char *name, const char *prefix, char rest[static RKI_LINE_BYTES]);

#endif
