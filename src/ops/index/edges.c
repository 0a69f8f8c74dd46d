/* Makes the checked, frozen ids of a graph's edges. */
#include "rowkit/edges.h"

#include "dispatch/frozen.h"
#include "ops/index/groups.h"

#include <inttypes.h>

enum { SOURCE, TARGET };
#define NAME "Edges"

/* The attributes are the two numbers of nodes. */
static rki_indexing indexing_of(int end) {
    return (rki_indexing){.name = NAME, .noun = end == SOURCE ? "source" : "target"};
}

static rk_status check(const rki_call *call, rki_spec *specs) {
    (void)specs;
    const rk_tensor *source = call->inputs[SOURCE], *target = call->inputs[TARGET];
    for (int end = SOURCE; end <= TARGET; end++) {
        const rki_indexing indexing = indexing_of(end);
        const int64_t count = ((const int64_t *)call->attrs)[end];
        RKI_TRY(rki_check_ids(&indexing, call->inputs[end]));
        if (count < 0)
            return RKI_FAIL(RK_ERROR_VALUE, NAME ": num_%ss is %" PRId64 ", but cannot be negative", indexing.noun,
                            count);
    }
    if (source->ndim != 1 || !RKI_SAME_SHAPE(source, target))
        return RKI_FAIL(RK_ERROR_VALUE,
                        NAME ": source and target must be 1-D and equally long, but have shapes %s and %s",
                        RKI_SHAPE_TEXT(source), RKI_SHAPE_TEXT(target));
    return RK_OK;
}

static void make(rki_scope *scope, const rki_call *call, const rki_spec *specs, rk_tensor **results) {
    (void)specs;
    const int64_t *counts = call->attrs;
    rki_id_reader reader;
    for (int end = SOURCE; end <= TARGET; end++) {
        const rki_indexing indexing = indexing_of(end);
        if (rki_open_ids(scope, &indexing, call->inputs[end], 0, counts[end], &reader) != RK_OK)
            return;
        results[end] = rki_freeze(scope, rki_resolved(scope, &reader), true);
    }
    const rki_indexing indexing = indexing_of(TARGET);
    if (!scope->status && rki_open_ids(scope, &indexing, results[TARGET], 0, counts[TARGET], &reader) == RK_OK)
        rki_find_groups(scope, &reader, NULL);
}

rk_status rk_edges_new(rk_tensor *source, rk_tensor *target, int64_t num_sources, int64_t num_targets,
                       rk_edges *result) {
    static const rki_op op = {.name = NAME,
                              .attrs_bytes = 2 * sizeof(int64_t),
                              .count_results = rki_two_results,
                              .check = check,
                              .make = make};
    if (!result)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": the result pointer is NULL");
    const int64_t counts[] = {num_sources, num_targets};
    rk_tensor *ends[2];
    rki_scope scope;
    rki_scope_open(&scope);
    source = rki_ids_beside(&scope, source, target);
    target = rki_ids_beside(&scope, target, source);
    RKI_STEP(&scope, rki_apply(RKI_CALL(&op, counts, source, target), ends));
    RKI_TRY(rki_scope_close(&scope, RK_OK));
    *result = (rk_edges){
        .source = ends[SOURCE], .target = ends[TARGET], .num_sources = num_sources, .num_targets = num_targets};
    return RK_OK;
}

void rk_edges_release(rk_edges *edges) {
    if (!edges)
        return;
    rk_tensor_release(edges->source);
    rk_tensor_release(edges->target);
    edges->source = edges->target = NULL;
}
