/* Fails each allocation of seeded scripts in turn: eagerly, while a graph records, and in its replay. The argument is
 * the number of rounds. A round has a training step through each function, and a few scripts of any calls. */
#include "script.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define SCRIPT_BYTES 100
#define FREE_SCRIPTS_PER_ROUND 5
/* Each allocation of each call runs the script again, so one with large tensors is cut short. */
#define MOST_WORK 50000

static script the_script;
static int64_t num_scripts, num_failures;

static void fail_each(const script *p, mode m, bool lasts, const baseline *expected) {
    for (int64_t place = 0; survive_shortage(p, m, (shortage){place, lasts}, expected); place++)
        num_failures++;
}

/* Tells whether a call of `focus` succeeded. */
static bool try_script(const function *focus) {
    const uint64_t seed = (uint64_t)num_scripts++;
    uint8_t bytes[SCRIPT_BYTES];
    fill_bytes(seed, bytes, sizeof bytes);
    script *p = &the_script;
    use_machine((machine){(int)(seed % 3), 1 + (int)(seed % 4), 3, 4096});
    size_t count = sizeof bytes;
    do {
        is_over_budget = false;
        write_script(bytes, count, focus, p, (outcome[MAX_CALLS]){0});
        count = count * 2 / 3;
    } while (is_over_budget || p->num_elements * p->num_calls * p->num_calls > MOST_WORK);
    const baseline expected = find_baseline(p);
    for (mode m = EAGER; m <= REPLAY; m++)
        fail_each(p, m, seed / 4 % 2, &expected);
    bool has_succeeded = false;
    for (int i = 0; i < p->num_calls; i++)
        has_succeeded |= p->calls[i].function == focus && !p->calls[i].is_left_out;
    return has_succeeded;
}

int main(int count, char **words) {
    const function *const tables[] = {index_functions, dense_functions, keyed_functions, training_functions};
    const long rounds = count > 1 ? strtol(words[1], NULL, 10) : 1;
    for (int t = 0; t < RKI_COUNT(tables); t++) {
        for (const function *f = tables[t]; f->choose; f++) {
            for (long tries = 0, successes = 0; successes < rounds; tries++) {
                REQUIRE(tries < 100 * rounds);
                successes += try_script(f);
            }
        }
    }
    for (long i = 0; i < rounds * FREE_SCRIPTS_PER_ROUND; i++)
        try_script(NULL);
    printf("%" PRId64 " allocations failed in %" PRId64 " scripts\n", num_failures, num_scripts);
}
