#include "ops/index/gather.h"

#include "ops/index/places.h"

enum { X, IDS };

rk_status rki_check_gather(const rki_call *call, rki_spec *spec) {
    const rki_gather_attrs *attrs = call->attrs;
    const rk_table table = rki_table_of(call->inputs[X], attrs->format);
    RKI_TRY(rki_check_table(attrs->indexing.name, &table));
    RKI_TRY(rki_gather_shape(&attrs->indexing, table.rows, call->inputs[IDS], spec));
    rki_describe_values(&table, spec);
    return rki_lookup_dtype(attrs->indexing.name, spec->dtype, attrs->dtype, &spec->dtype);
}

rk_status rki_run_gather(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    const rki_gather_attrs *attrs = call->attrs;
    const rk_table table = rki_table_of(call->inputs[X], attrs->format);
    rki_places places;
    RKI_TRY(rki_open_places(scope, &attrs->indexing, table.rows, call->inputs[IDS], &places));
    const rki_row_request request = {.table = &table,
                                     .reader = &places.reader,
                                     .batch_dims =
                                         attrs->indexing.form == RKI_ON_AXIS ? (int)attrs->indexing.batch_dims : 0,
                                     .begin = places.begin,
                                     .end = places.end,
                                     .may_check_late = results[0] != call->out};
    return rki_read_rows(scope, &request, results[0]);
}
