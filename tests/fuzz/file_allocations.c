/* Fails each allocation in turn while the files in the arguments are opened, listed, verified and served from. */
#include "script.h"
#include "survey.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define SURVEY_BYTES 100000

static int64_t fail_each(const char *path, bool lasts) {
    static char expected[SURVEY_BYTES], found[SURVEY_BYTES];
    the_shortage = (shortage){-1};
    REQUIRE(survey_file(path, expected, sizeof expected) == RK_OK);
    for (int64_t place = 0;; place++) {
        the_shortage = (shortage){place, lasts};
        const rk_status status = survey_file(path, found, sizeof found);
        if (status == RK_ERROR_MEMORY)
            REQUIRE(the_shortage.has_struck);
        else
            REQUIRE(status == RK_OK && strcmp(found, expected) == 0);
        if (!the_shortage.has_struck)
            return place;
    }
}

int main(int count, char **paths) {
    int64_t num_failures = 0;
    for (int i = 1; i < count; i++)
        num_failures += fail_each(paths[i], false) + fail_each(paths[i], true);
    REQUIRE(num_failures > 0);
    printf("%" PRId64 " allocations failed in %d files\n", num_failures, count - 1);
}
