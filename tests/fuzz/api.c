/* The libFuzzer target. It requires that a script gives the same results and messages on a tuned instruction set as on
 * the portable one, and from a graph as eagerly, that it survives a failed allocation, and that it leaks nothing. */
#include "script.h"

#define HEADER_BYTES 6

static script the_script;

static void require_same(outcome a, outcome b) {
    REQUIRE(is_over_budget || (a.status == b.status && a.hash == b.hash));
}

static void compare_with_portable(const script *p, const outcome *portable) {
    session s;
    open_session(&s, p, (variation){0});
    for (int i = 0; i < p->num_calls && !is_over_budget; i++)
        require_same(perform(&s, &p->calls[i]), portable[i]);
    close_session(&s, p);
}

static void compare_compiled_with_eager(const script *p, variation v) {
    session compiled, eager;
    rk_graph *graph = NULL;
    outcome replayed;
    open_session(&compiled, p, (variation){0});
    REQUIRE(record(&compiled, p, &graph) == RK_OK || is_over_budget);
    vary_session(&compiled, p, v);
    if (graph && replay(&compiled, p, graph, &replayed)) {
        open_session(&eager, p, v);
        require_same(replayed, run_eagerly(&eager, p, NULL));
        REQUIRE(is_over_budget || digest_leaves(&compiled, p) == digest_leaves(&eager, p));
        close_session(&eager, p);
    }
    rk_graph_free(graph);
    close_session(&compiled, p);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count) {
    if (count <= HEADER_BYTES)
        return 0;
    outcome portable[MAX_CALLS];
    const int64_t live = count_live_memory();
    is_over_budget = false;
    use_machine((machine){0, 1, 1, 1 << 20});
    write_script(bytes + HEADER_BYTES, count - HEADER_BYTES, NULL, &the_script, portable);
    use_machine((machine){1 + bytes[0] % 2, 1 + bytes[0] / 2 % 4, 1 + bytes[0] / 8, INT64_C(64) << bytes[1] % 16});
    if (!is_over_budget)
        compare_with_portable(&the_script, portable);
    if (!is_over_budget)
        compare_compiled_with_eager(&the_script, (variation){bytes[2] / 8, bytes[2] % 8, bytes[3] % 10});
    if (!is_over_budget && bytes[4] >= 128) {
        const baseline expected = find_baseline(&the_script);
        survive_shortage(&the_script, bytes[4] % 3, (shortage){bytes[5] >> bytes[4] / 8 % 4, bytes[4] / 4 % 2},
                         &expected);
    }
    REQUIRE(count_live_memory() == live);
    return 0;
}
