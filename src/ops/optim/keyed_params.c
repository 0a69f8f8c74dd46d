#include "ops/optim/keyed_params.h"

#include "dispatch/operands.h"
#include "ops/keyed/keyed.h"

#include <stdlib.h>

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

static int compare_tables(const void *a, const void *b) {
    const uintptr_t first = (uintptr_t)rki_part_of(*(rk_tensor *const *)a),
                    second = (uintptr_t)rki_part_of(*(rk_tensor *const *)b);
    return (first > second) - (first < second);
}

/* Every thread takes the locks in the order of their addresses, so no two can wait for each other. */
bool rki_hold_keyed_params(rki_scope *scope, const rki_call *calls, int num_calls) {
    int num_params = 0;
    for (const rki_call *call = calls; call < calls + num_calls; call++)
        num_params += rki_count_params(call->attrs, call->num_inputs);
    rk_tensor **tables = NULL;
    size_t count = 0;
    for (const rki_call *call = calls; call < calls + num_calls; call++) {
        for (int index = 0; index < rki_count_params(call->attrs, call->num_inputs); index++) {
            rk_tensor *param = call->inputs[rki_first_input_of_param(call->attrs, index)];
            if (!rki_is_keyed(param))
                continue;
            if (!tables && !(tables = rki_tensor_list(scope, num_params)))
                return false;
            tables[count++] = param;
        }
    }
    if (count > 0)
        qsort((void *)tables, count, sizeof(rk_tensor *), compare_tables);
    for (size_t i = 0; i < count; i++) {
        if (i > 0 && rki_part_of(tables[i]) == rki_part_of(tables[i - 1]))
            RKI_STEP(scope, RKI_FAIL(RK_ERROR_VALUE, "update: a keyed table would be updated twice; list it once"));
        rki_hold_table(scope, rki_part_of(tables[i])->table, true);
    }
    return count > 0;
}
