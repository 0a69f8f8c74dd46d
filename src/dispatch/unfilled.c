#include "dispatch/unfilled.h"

#include "dispatch/observers.h"
#include "os/os.h"

void rki_leave_unfilled(rk_tensor *tensor, rk_tensor *lazy, rki_filler *fill) {
    tensor->storage->lazy = rk_tensor_retain(lazy);
    tensor->storage->fill = fill;
    rki_num_unfilled++;
}

rk_status rki_fill(const rk_tensor *tensor) {
    if (!rki_is_unfilled(tensor))
        return RK_OK;
    rki_storage *storage = tensor->storage;
    while (atomic_exchange(&storage->is_being_filled, true))
        rki_os_yield();
    rki_filler *fill = storage->fill;
    rki_observer *observers = rki_observers;
    rki_observers = NULL;
    const rk_status status = fill ? fill(storage->lazy, storage->block.data) : RK_OK;
    rki_observers = observers;
    if (fill && status == RK_OK)
        rki_end_unfilled(storage);
    storage->is_being_filled = false;
    return status;
}

rk_status rki_fill_operands(const rki_call *call) {
    for (int i = 0; (call->op->run || call->op->make) && i < call->num_inputs; i++)
        if (!rki_input_is(call, i, RKI_SHAPE_ONLY))
            RKI_TRY(rki_fill(call->inputs[i]));
    return rki_fill(call->out);
}
