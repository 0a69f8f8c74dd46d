/* Keyed tables. */
#include "function.h"
#include "operands.h"
#include "options.h"

#define NAME "KeyedTable"

#define OPTIONS                                                                                                        \
    "std: float, seed: int, dtype: DTypeLike, min_count: Int, max_rows: Int | None, max_age: Int | None, "             \
    "device: str | None"
#define CONTENTS "keys, rows, ages=None, waiting_keys=None, waiting_counts=None, waiting_ages=None"

/* The seed is given as the int64 of its bits. */
static rk_keyed_options read_options(rkpy_call *call) {
    const bool has_max_rows = rkpy_optional(call, "max_rows"), has_max_age = rkpy_optional(call, "max_age");
    const rk_keyed_options options = {.std = rkpy_float(call, "std"),
                                      .seed = (uint64_t)rkpy_int(call, "seed", 0),
                                      .dtype = rkpy_dtype(call, RK_FLOAT32),
                                      .device = rkpy_device(call),
                                      .min_count = rkpy_int(call, "min_count", 1),
                                      .has_max_rows = has_max_rows,
                                      .has_max_age = has_max_age,
                                      .max_rows = has_max_rows ? rkpy_int(call, "max_rows", 0) : 0,
                                      .max_age = has_max_age ? rkpy_int(call, "max_age", 0) : 0};
    if (options.min_count == 0)
        rkpy_fail(call, PyExc_ValueError, "min_count is 0, but must be at least 1");
    return options;
}

RKPY_HELPER(new_keyed, "(width: Int, folder: bytes | None, " OPTIONS ") -> KeyedTable", NAME, "") {
    const int64_t width = rkpy_int(call, "width", 0);
    rk_keyed_options options = read_options(call);
    char *folder = NULL;
    if (rkpy_ok(call) && rkpy_optional(call, "folder"))
        PyBytes_AsStringAndSize(rkpy_arg(call, "folder"), &folder, NULL);
    rkpy_check(call);
    options.folder = folder;
    return rkpy_result(call, RKPY_DO(call, rk_keyed_new, width, &options));
}

RKPY_HELPER(new_keyed_state, "(table: KeyedTable, start: float, rowwise: bool) -> KeyedTable", NAME, "") {
    rk_tensor *table = rkpy_tensor(call, "table");
    const double start = rkpy_float(call, "start");
    const bool is_rowwise = rkpy_flag(call, "rowwise");
    return rkpy_result(call, RKPY_DO(call, rk_keyed_new_state, table, start, is_rowwise));
}

RKPY_HELPER(set_keyed_start, "(state: KeyedTable, start: float) -> None", NAME, "") {
    rk_tensor *state = rkpy_tensor(call, "state");
    const double start = rkpy_float(call, "start");
    RKPY_STEP(call, rk_keyed_set_start(state, start));
    return Py_NewRef(Py_None);
}

static PyObject *limit_or_none(bool has_limit, int64_t limit) {
    return has_limit ? PyLong_FromLongLong(limit) : Py_NewRef(Py_None);
}

RKPY_HELPER(describe_keyed,
            "(table: KeyedTable) -> tuple[int, float, int, int, int | None, int | None, bytes | None, int]", NAME,
            "Return the width, std, seed, min_count, max_rows, max_age and folder, and the bits if it is quantised.") {
    rk_keyed_info info;
    if (!rkpy_check_status(call, rk_keyed_describe(rkpy_tensor(call, "table"), &info)))
        return NULL;
    const rk_keyed_options *o = &info.options;
    return Py_BuildValue("LdLLNNyL", (long long)info.width, o->std, (long long)o->seed, (long long)o->min_count,
                         limit_or_none(o->has_max_rows, o->max_rows), limit_or_none(o->has_max_age, o->max_age),
                         o->folder, (long long)info.quantization.bits);
}

RKPY_HELPER(keyed_is_read_only, "(table: KeyedTable) -> bool", NAME, "") {
    const rk_tensor *table = rkpy_tensor(call, "table");
    return rkpy_ok(call) ? PyBool_FromLong(rk_tensor_is_read_only(table)) : NULL;
}

RKPY_HELPER(keyed_size, "(table: KeyedTable) -> tuple[int, int]", NAME, "Return the number of keys, and of bytes.") {
    rk_tensor *table = rkpy_tensor(call, "table");
    int64_t sizes[2] = {0};
    RKPY_STEP(call, rk_keyed_size(table, &sizes[0], &sizes[1]));
    return rkpy_tuple_of(sizes, 2);
}

RKPY_HELPER(reserve_keyed, "(table: KeyedTable, num_keys: Int) -> None", NAME,
            "Take the room for so many keys in all.") {
    rk_tensor *table = rkpy_tensor(call, "table");
    const int64_t num_keys = rkpy_int(call, "num_keys", 0);
    RKPY_STEP(call, rk_keyed_reserve(table, num_keys));
    return Py_NewRef(Py_None);
}

RKPY_HELPER(count_waiting, "(table: KeyedTable) -> int", NAME, "Return the number of keys that wait for admission.") {
    rk_tensor *table = rkpy_tensor(call, "table");
    int64_t count = 0;
    RKPY_STEP(call, rk_keyed_count_waiting(table, &count));
    return PyLong_FromLongLong(count);
}

static rk_keyed_cutoff to_cutoff(rkpy_call *call, PyObject *pair) {
    if (!rkpy_check(call))
        return (rk_keyed_cutoff){0};
    if (!PyTuple_Check(pair) || PyTuple_Size(pair) != 2) {
        rkpy_wrong_type(call, "a cutoff", "a tuple of an age and a key", pair);
        return (rk_keyed_cutoff){0};
    }
    const int64_t age = rkpy_to_int(call, PyTuple_GetItem(pair, 0), "an age");
    return (rk_keyed_cutoff){.age = age, .key = rkpy_to_int(call, PyTuple_GetItem(pair, 1), "a key")};
}

RKPY_HELPER(
    count_oldest, "(table: KeyedTable, cutoffs: list[tuple[int, int]], *, waiting: bool = False) -> tuple[int, ...]",
    "count_oldest",
    "For each ``(age, key)``, count the keys that are older, or as old and no larger. The oldest comes first.") {
    rk_tensor *table = rkpy_tensor(call, "table");
    const bool are_waiting = rkpy_flag(call, "waiting");
    PyObject *list = rkpy_arg(call, "cutoffs");
    if (!list || !PyList_Check(list))
        return list ? rkpy_wrong_type(call, "cutoffs", "a list", list) : NULL;
    const Py_ssize_t count = PyList_Size(list);
    rk_keyed_cutoff *cutoffs = rkpy_allocate(call, (size_t)count, sizeof *cutoffs);
    int64_t *counts = rkpy_allocate(call, (size_t)count, sizeof *counts);
    for (Py_ssize_t i = 0; i < count && rkpy_ok(call); i++) {
        PyObject *pair = PySequence_GetItem(list, i);
        cutoffs[i] = to_cutoff(call, pair);
        Py_XDECREF(pair);
    }
    RKPY_STEP(call, rk_keyed_count_oldest(table, are_waiting, cutoffs, (int)count, counts));
    return rkpy_ok(call) ? rkpy_tuple_of(counts, (int)count) : NULL;
}

RKPY_HELPER(erase_oldest, "(table: KeyedTable, cutoff: tuple[int, int], *, waiting: bool = False) -> None",
            "erase_oldest", "Erase the keys that ``count_oldest`` counts for this cutoff.") {
    rk_tensor *table = rkpy_tensor(call, "table");
    const bool are_waiting = rkpy_flag(call, "waiting");
    const rk_keyed_cutoff cutoff = to_cutoff(call, rkpy_arg(call, "cutoff"));
    RKPY_STEP(call, rk_keyed_erase_oldest(table, are_waiting, cutoff));
    return Py_NewRef(Py_None);
}

RKPY_HELPER(keyed_keys, "(table: KeyedTable) -> Tensor", "keys", "") {
    rk_tensor *table = rkpy_tensor(call, "table");
    return rkpy_result(call, RKPY_DO(call, rk_keyed_keys, table));
}

/* The index is on the host, so a list of keys stays there. */
static rk_tensor *read_keys(rkpy_call *call, const char *name) {
    call->device = RK_CPU;
    call->has_keys = true;
    return rkpy_to_ids(call, rkpy_optional(call, name), name);
}

RKPY_HELPER(keyed_contains, "(table: KeyedTable, keys) -> Tensor", "contains", "") {
    rk_tensor *table = rkpy_tensor(call, "table"), *keys = read_keys(call, "keys");
    return rkpy_result(call, RKPY_DO(call, rk_keyed_contains, table, keys));
}

RKPY_HELPER(keyed_put, "(table: KeyedTable, keys, rows) -> None", "put", "") {
    rk_tensor *table = rkpy_tensor(call, "table"), *keys = read_keys(call, "keys");
    rk_tensor *rows = rkpy_to_tensor(call, rkpy_arg(call, "rows"), "rows", table);
    RKPY_STEP(call, rk_keyed_put(table, keys, rows));
    return Py_NewRef(Py_None);
}

RKPY_HELPER(keyed_erase, "(table: KeyedTable, keys) -> None", "erase", "") {
    rk_tensor *table = rkpy_tensor(call, "table"), *keys = read_keys(call, "keys");
    RKPY_STEP(call, rk_keyed_erase(table, keys));
    return Py_NewRef(Py_None);
}

RKPY_HELPER(export_keyed, "(table: KeyedTable) -> tuple[Any, ...]", NAME,
            "Return the keys and their ages, and then the waiting keys, their counts and their ages.\n\n"
            "Last come the rows of a read-only table, or None.") {
    rk_tensor *table = rkpy_tensor(call, "table");
    rk_keyed_contents c = {0};
    RKPY_STEP(call, rk_keyed_export(table, &c));
    rk_tensor *vectors[] = {c.keys, c.ages, c.waiting_keys, c.waiting_counts, c.waiting_ages, c.rows};
    return rkpy_tuple(call, vectors, RKPY_COUNT(vectors));
}

static rk_keyed_contents read_contents(rkpy_call *call, const rk_tensor *table) {
    rk_keyed_contents contents = {.keys = read_keys(call, "keys")};
    contents.rows = rkpy_to_tensor(call, rkpy_arg(call, "rows"), "rows", table);
    contents.ages = read_keys(call, "ages");
    contents.waiting_keys = read_keys(call, "waiting_keys");
    contents.waiting_counts = read_keys(call, "waiting_counts");
    contents.waiting_ages = read_keys(call, "waiting_ages");
    return contents;
}

RKPY_HELPER(import_keyed, "(table: KeyedTable, " CONTENTS ") -> None", NAME, "Replace all that the table holds.") {
    rk_tensor *table = rkpy_tensor(call, "table");
    const rk_keyed_contents contents = read_contents(call, table);
    RKPY_STEP(call, rk_keyed_import(table, &contents));
    return Py_NewRef(Py_None);
}

RKPY_HELPER(open_keyed, "(" OPTIONS ", bits: Int, width: Int, " CONTENTS ") -> KeyedTable", NAME,
            "Return a read-only table over the rows. bits is 0 unless they are quantised.") {
    call->keeps_arrays = true;
    const rk_keyed_options options = read_options(call);
    const int64_t bits = rkpy_int(call, "bits", 0);
    const rk_quantization quantization = {.bits = bits, .width = bits ? rkpy_int(call, "width", 0) : 0};
    const rk_keyed_contents contents = read_contents(call, NULL);
    return rkpy_result(call, RKPY_DO(call, rk_keyed_open, &contents, quantization, &options));
}

/* ---- Marks, which are capsules ---- */

#define MARK "rowkit.keyed_mark"

static void release_mark(PyObject *capsule) {
    rk_keyed_mark_release(PyCapsule_GetPointer(capsule, MARK));
}

RKPY_HELPER(mark_keyed, "(table: KeyedTable) -> object", NAME, "Return a mark of the present moment.") {
    rk_tensor *table = rkpy_tensor(call, "table");
    rk_keyed_mark *mark = NULL;
    RKPY_STEP(call, rk_keyed_new_mark(table, &mark));
    PyObject *capsule = mark ? PyCapsule_New(mark, MARK, release_mark) : NULL;
    if (!capsule)
        rk_keyed_mark_release(mark);
    return capsule;
}

RKPY_HELPER(
    export_changes, "(mark: object) -> tuple[int, tuple[Tensor, ...]] | None", NAME,
    "Return the steps since a mark, and export_keyed's vectors for the keys written, and the keys that went.\n\n"
    "It is None if the changes are unknown.") {
    rk_keyed_mark *mark = PyCapsule_GetPointer(rkpy_arg(call, "mark"), MARK);
    rk_keyed_changes changes = {0};
    rkpy_check(call);
    RKPY_STEP(call, rk_keyed_export_changes(mark, &changes));
    if (!changes.gone_keys)
        return Py_NewRef(Py_None);
    const rk_keyed_contents *c = &changes.written;
    rk_tensor *vectors[] = {c->keys, c->ages, c->waiting_keys, c->waiting_counts, c->waiting_ages, changes.gone_keys};
    PyObject *tuple = rkpy_tuple(call, vectors, RKPY_COUNT(vectors));
    return tuple ? Py_BuildValue("LN", (long long)changes.steps, tuple) : NULL;
}

RKPY_HELPER(apply_changes, "(table: KeyedTable, steps: Int, " CONTENTS ", gone_keys=None) -> None", NAME, "") {
    rk_tensor *table = rkpy_tensor(call, "table");
    rk_keyed_changes changes = {.steps = rkpy_int(call, "steps", 0), .written = read_contents(call, table)};
    changes.gone_keys = read_keys(call, "gone_keys");
    RKPY_STEP(call, rk_keyed_apply_changes(table, &changes));
    return Py_NewRef(Py_None);
}
