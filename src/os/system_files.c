#include "os/system_files.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

bool rki_read_system_file(const char *folder, const char *name, char text[static RKI_FILE_BYTES]) {
    char path[PATH_MAX];
    const bool fits = snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path;
    const int file = fits ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (file < 0)
        return false;
    const ssize_t length = read(file, text, RKI_FILE_BYTES - 1);
    close(file);
    text[length < 0 ? 0 : length] = '\0';
    return length >= 0;
}

bool rki_read_line(const char *folder, const char *name, const char *prefix, char rest[static RKI_LINE_BYTES]) {
    char text[RKI_FILE_BYTES], *unread;
    if (!rki_read_system_file(folder, name, text))
        return false;
    for (const char *line = strtok_r(text, "\n", &unread); line; line = strtok_r(NULL, "\n", &unread)) {
        if (strncmp(line, prefix, strlen(prefix)) == 0) {
            snprintf(rest, RKI_LINE_BYTES, "%s", line + strlen(prefix));
            return true;
        }
    }
    return false;
}
