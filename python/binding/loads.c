/* Loads of several tables, which are capsules. */
#include "function.h"
#include "operands.h"
#include "options.h"

#define NAME "load"
#define LOAD "rowkit.load"

static void free_load(PyObject *capsule) {
    rk_load_free(PyCapsule_GetPointer(capsule, LOAD));
}

static rk_load *read_load(rkpy_call *call) {
    rk_load *load = PyCapsule_GetPointer(rkpy_arg(call, "load"), LOAD);
    call->keeps_arrays = true;
    rkpy_check(call);
    return load;
}

static rk_tensor *read_vector(rkpy_call *call, const char *name) {
    return rkpy_to_ids(call, rkpy_optional(call, name), name);
}

RKPY_HELPER(new_load, "() -> object", NAME, "Return a load that has no writes yet.") {
    rk_load *load = NULL;
    RKPY_STEP(call, rk_load_new(&load));
    PyObject *capsule = load ? PyCapsule_New(load, LOAD, free_load) : NULL;
    if (!capsule)
        rk_load_free(load);
    return capsule;
}

RKPY_HELPER(add_rows_to_load, "(load: object, target: Tensor, rows: Tensor, places=None) -> None", NAME,
            "Plan a write to some ascending rows of a tensor, or to all of them.") {
    rk_load *load = read_load(call);
    rk_tensor *places = read_vector(call, "places"), *rows = rkpy_tensor(call, "rows");
    rk_tensor *target = rkpy_tensor(call, "target");
    RKPY_STEP(call, rk_load_add_rows(load, target, places, rows));
    return Py_NewRef(Py_None);
}

RKPY_HELPER(add_keys_to_load,
            "(load: object, targets: tuple[KeyedTable, ...], rows: tuple[Tensor, ...], picks: TensorLike | None, "
            "is_whole: bool, steps: Int, keys, ages, waiting_keys, waiting_counts, waiting_ages, gone_keys) -> None",
            NAME, "Plan changes to a keyed table, the first of the targets, and to its states.") {
    rk_load *load = read_load(call);
    rk_tensor *picks = read_vector(call, "picks");
    const bool is_whole = rkpy_flag(call, "is_whole");
    rk_keyed_changes changes = {.steps = rkpy_int(call, "steps", 0)};
    changes.written.keys = read_vector(call, "keys");
    changes.written.ages = read_vector(call, "ages");
    changes.written.waiting_keys = read_vector(call, "waiting_keys");
    changes.written.waiting_counts = read_vector(call, "waiting_counts");
    changes.written.waiting_ages = read_vector(call, "waiting_ages");
    changes.gone_keys = read_vector(call, "gone_keys");
    const rkpy_tensors rows = rkpy_tensor_tuple(call, "rows", NULL);
    const rkpy_tensors targets = rkpy_tensor_tuple(call, "targets", NULL);
    if (rkpy_ok(call) && rows.count != targets.count)
        return rkpy_fail(call, PyExc_ValueError, "there are rows for %d targets, not %d", rows.count, targets.count);
    RKPY_STEP(call, rk_load_add_keys(load, targets.items, rows.items, targets.count, picks, &changes, is_whole));
    return Py_NewRef(Py_None);
}

RKPY_HELPER(run_load, "(load: object) -> None", NAME, "Make all the planned writes, which takes no memory.") {
    rk_load *load = read_load(call);
    RKPY_STEP(call, rk_load_run(load));
    return Py_NewRef(Py_None);
}
