/* Fails each allocation of seeded scripts in turn: eagerly, while a graph records, and in its replay. Either the result
 * is what it would have been, or RK_ERROR_MEMORY comes back and the failing call has written nothing. Nothing leaks.
 * The argument is the number of scripts. */
#include "script.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SCRIPT_BYTES 100
#define MAX_FUNCTIONS 32

typedef enum mode { EAGER, RECORDING, REPLAY } mode;

/* What a script does when memory is plentiful. */
typedef struct baseline {
    outcome outcome;
    uint64_t states[MAX_CALLS + 1];
} baseline;

static script the_script;

static outcome attempt(const script *p, mode m, shortage lack, uint64_t *state) {
    session s;
    rk_graph *graph = NULL;
    outcome result = {RK_OK};
    open_session(&s, p, (variation){0});
    if (m == REPLAY) {
        REQUIRE(record(&s, p, &graph) == RK_OK);
        vary_session(&s, p, (variation){0});
        rk_empty_cache();
    }
    the_shortage = lack;
    if (m == EAGER)
        result = run_eagerly(&s, p, NULL);
    else if (m == RECORDING)
        result.status = record(&s, p, &graph);
    /* A graph that was recorded while memory ran short must be whole. */
    if (m == RECORDING && graph)
        vary_session(&s, p, (variation){0});
    if (graph && !replay(&s, p, graph, &result))
        result.status = RK_ERROR_STATE;
    *state = digest_leaves(&s, p);
    rk_graph_free(graph);
    close_session(&s, p);
    return result;
}

static bool is_between_calls(const script *p, const baseline *expected, uint64_t state) {
    for (int i = 0; i <= p->num_calls; i++)
        if (expected->states[i] == state)
            return true;
    return false;
}

/* Gives the number of failures tried. */
static int64_t fail_each(const script *p, mode m, bool lasts, const baseline *expected) {
    const int64_t live = count_live_memory();
    for (int64_t place = 0;; place++) {
        uint64_t state;
        const outcome result = attempt(p, m, (shortage){place, lasts}, &state);
        const bool has_struck = the_shortage.has_struck;
        the_shortage = (shortage){-1};
        REQUIRE(count_live_memory() == live && !rk_is_recording());
        if (result.status == RK_ERROR_MEMORY)
            REQUIRE(has_struck && is_between_calls(p, expected, state));
        else
            REQUIRE(result.status == RK_OK && result.hash == expected->outcome.hash &&
                    state == expected->states[p->num_calls]);
        if (!has_struck)
            return place;
    }
}

static int64_t try_script(uint64_t seed) {
    uint8_t bytes[SCRIPT_BYTES];
    uint64_t random = seed * 0x9e3779b97f4a7c15u + 1;
    for (int i = 0; i < SCRIPT_BYTES; i++)
        bytes[i] = (uint8_t)((random = random * 6364136223846793005u + 1442695040888963407u) >> 56);
    const script *p = &the_script;
    is_over_budget = false;
    use_machine((machine){(int)(seed % 3), 1 + (int)(seed % 4), 3, 4096});
    write_script(bytes, sizeof bytes, &the_script, (outcome[MAX_CALLS]){0});
    if (is_over_budget)
        return 0;
    session s;
    baseline expected;
    open_session(&s, p, (variation){0});
    expected.outcome = run_eagerly(&s, p, expected.states);
    close_session(&s, p);
    const bool lasts = seed / 4 % 2;
    return fail_each(p, EAGER, lasts, &expected) + fail_each(p, RECORDING, lasts, &expected) +
           fail_each(p, REPLAY, lasts, &expected);
}

int main(int count, char **words) {
    static int successes[3][MAX_FUNCTIONS];
    const function *const tables[] = {index_functions, dense_functions, training_functions};
    const uint64_t num_scripts = count > 1 ? strtoull(words[1], NULL, 10) : 0;
    int64_t tried = 0;
    for (uint64_t seed = 0; seed < num_scripts; seed++) {
        if (getenv("ROWKIT_TRACE"))
            printf("script %" PRIu64 "\n", seed);
        tried += try_script(seed);
        for (const call *c = the_script.calls; c < the_script.calls + the_script.num_calls && !is_over_budget; c++)
            for (int t = 0; t < RKI_COUNT(tables); t++)
                for (int f = 0; tables[t][f].name; f++)
                    successes[t][f] += !c->is_left_out && c->function->run == tables[t][f].run;
    }
    for (int t = 0; t < RKI_COUNT(tables); t++)
        for (int f = 0; tables[t][f].name; f++)
            if (successes[t][f] == 0)
                report(tables[t][f].name, "no script has a call that succeeds", 0);
    printf("%" PRId64 " allocations failed in %" PRIu64 " scripts\n", tried, num_scripts);
}
