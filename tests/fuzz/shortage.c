/* Running a script while memory runs short. */
#include "script.h"

baseline find_baseline(const script *p) {
    session s;
    baseline expected;
    open_session(&s, p, (variation){0});
    expected.outcome = run_eagerly(&s, p, expected.states);
    close_session(&s, p);
    rk_graph *graph = NULL;
    open_session(&s, p, (variation){0});
    expected.has_obstacle = record(&s, p, &graph) == RK_OK && rk_graph_obstacle(graph);
    rk_graph_free(graph);
    close_session(&s, p);
    return expected;
}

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

bool survive_shortage(const script *p, mode m, shortage lack, const baseline *expected) {
    if (m != EAGER && expected->has_obstacle)
        return false;
    const int64_t live = count_live_memory();
    uint64_t state;
    const outcome result = attempt(p, m, lack, &state);
    const bool has_struck = the_shortage.has_struck;
    the_shortage = (shortage){-1};
    REQUIRE(count_live_memory() == live && !rk_is_recording());
    if (result.status == RK_ERROR_MEMORY)
        REQUIRE(is_over_budget || (has_struck && is_between_calls(p, expected, state)));
    else
        REQUIRE(result.status == RK_OK && result.hash == expected->outcome.hash &&
                state == expected->states[p->num_calls]);
    return has_struck;
}
