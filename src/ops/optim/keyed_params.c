#include "ops/optim/keyed_params.h"

#include "dispatch/operands.h"
#include "ops/keyed/keyed.h"

rk_status rki_check_keyed_param(const char *name, int index, rk_tensor *const *written, int count) {
    RKI_TRY(rki_require_writable_keyed(name, written[0]));
    const rki_keyed_part *rows = rki_part_of(written[0]);
    if (rki_is_state(rows))
        return RKI_FAIL(RK_ERROR_TYPE, "%s: parameter %d is an optimizer's state, and not a table", name, index);
    for (int i = 1; i < count && written[i]; i++) {
        const rki_keyed_part *state = rki_is_keyed(written[i]) ? rki_part_of(written[i]) : NULL;
        bool is_own = state && state->table == rows->table;
        for (int earlier = 0; earlier < i; earlier++)
            is_own &= state != rki_part_of(written[earlier]);
        if (!is_own)
            return RKI_FAIL(RK_ERROR_VALUE,
                            "%s: parameter %d is keyed, so each of its states must be a new one of that table", name,
                            index);
    }
    return RK_OK;
}

rki_written_tables rki_list_keyed_params(rki_scope *scope, const rki_call *calls, int num_calls) {
    int num_params = 0;
    for (const rki_call *call = calls; call < calls + num_calls; call++)
        num_params += rki_count_params(call->attrs, call->num_inputs);
    rki_written_tables tables = {0};
    for (const rki_call *call = calls; call < calls + num_calls; call++) {
        for (int index = 0; index < rki_count_params(call->attrs, call->num_inputs); index++) {
            rk_tensor *param = call->inputs[rki_first_input_of_param(call->attrs, index)];
            if (!rki_is_keyed(param))
                continue;
            if (!tables.items && !(tables.items = (rki_table_locks **)rki_tensor_list(scope, num_params)))
                return tables;
            tables.items[tables.count++] = &rki_part_of(param)->table->locks;
        }
    }
    if (tables.count > 1 && !rki_sort_tables(&tables))
        RKI_STEP(scope, RKI_FAIL(RK_ERROR_VALUE, "update: a keyed table would be updated twice; list it once"));
    return tables;
}
