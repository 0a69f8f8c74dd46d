#include "core/system_files.h"

#include <limits.h>
#include <string.h>

FILE *rki_open_in(const char *folder, const char *name) {
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path ? fopen(path, "re") : NULL;
}

bool rki_read_line(const char *folder, const char *name, const char *prefix, char rest[static RKI_LINE_BYTES]) {
    FILE *file = rki_open_in(folder, name);
    if (!file)
        return false;
    char line[RKI_LINE_BYTES];
    bool found = false;
    while (!found && fgets(line, sizeof line, file))
        found = strncmp(line, prefix, strlen(prefix)) == 0;
    fclose(file);
    if (found) {
        line[strcspn(line, "\n")] = '\0';
        snprintf(rest, RKI_LINE_BYTES, "%s", line + strlen(prefix));
    }
    return found;
}
