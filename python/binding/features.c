/* Many tables in one call. An argument is a list or a tuple with an item for each feature. */
#include "function.h"
#include "operands.h"
#include "options.h"

#define FEATURE_OPTIONS                                                                                                \
    "offsets: Sequence[TensorLike | None] | None = None, weights: Sequence[TensorLike | None] | None = None, "         \
    "modes: Sequence[BagMode | None] | None = None, padding_ids: Sequence[Int | None] | None = None, "                 \
    "bounds: Bounds = 'raise'"

enum { TABLES, IDS, OFFSETS, WEIGHTS, MODES, PADDING_IDS, ARGMAXES, MISSING, NUM_LISTS };

typedef struct feature_arguments {
    int count;
    PyObject *lists[NUM_LISTS]; /* references to tuples, which keep the items alive; or NULL */
    rk_feature *features;
    rk_embedding_features_options options;
} feature_arguments;

static bool is_list(PyObject *object) {
    return object && (PyTuple_Check(object) || PyList_Check(object));
}

static void read_list(rkpy_call *call, feature_arguments *given, int which, const char *name) {
    PyObject *object = which == TABLES ? rkpy_arg(call, name) : rkpy_optional(call, name);
    if (object && !is_list(object))
        rkpy_wrong_type(call, name, "a list or a tuple, with an item for each feature", object);
    if (!object || !rkpy_ok(call))
        return;
    given->lists[which] = PySequence_Tuple(object);
    const Py_ssize_t count = rkpy_check(call) ? PyTuple_Size(given->lists[which]) : 0;
    if (which == TABLES)
        given->count = (int)count;
    else if (count != given->count)
        rkpy_fail(call, PyExc_ValueError, "%s has %zd items, but there are %d features", name, count, given->count);
}

/* NULL stands for None, and for a list that was not given. */
static PyObject *item_of(const feature_arguments *given, int which, int index) {
    PyObject *item = given->lists[which] ? PyTuple_GetItem(given->lists[which], index) : NULL;
    return item == Py_None ? NULL : item;
}

static void read_lists(rkpy_call *call, feature_arguments *given, const char *tables) {
    read_list(call, given, TABLES, tables);
    if (is_list(rkpy_arg(call, "ids")))
        read_list(call, given, IDS, "ids");
    else
        given->options.ids = rkpy_ids(call, "ids");
    read_list(call, given, OFFSETS, "offsets");
    read_list(call, given, WEIGHTS, "weights");
    read_list(call, given, MODES, "modes");
    read_list(call, given, PADDING_IDS, "padding_ids");
    read_list(call, given, ARGMAXES, "argmaxes");
    read_list(call, given, MISSING, "missing");
    given->options.bounds = rkpy_bounds(call);
    given->options.dtype = rkpy_dtype(call, RK_DTYPE_DEFAULT);
    given->features = rkpy_allocate(call, (size_t)given->count + 1, sizeof(rk_feature));
}

/* Reads all of a feature but its table, whose values have the dtype `stored`. */
static void read_feature(rkpy_call *call, const feature_arguments *given, int index, rk_dtype stored) {
    rk_feature *feature = &given->features[index];
    PyObject *mode = item_of(given, MODES, index), *padding_id = item_of(given, PADDING_IDS, index);
    feature->ids = rkpy_to_ids(call, item_of(given, IDS, index), "ids");
    feature->offsets = rkpy_to_ids(call, item_of(given, OFFSETS, index), "offsets");
    feature->weights = rkpy_to_weights(call, item_of(given, WEIGHTS, index), stored, given->options.dtype);
    feature->argmax = rkpy_to_tensor(call, item_of(given, ARGMAXES, index), "argmaxes", NULL);
    feature->is_bag = mode != NULL;
    feature->mode = rkpy_to_bag_mode(call, mode);
    feature->missing = rkpy_to_missing(call, item_of(given, MISSING, index));
    feature->has_padding_id = padding_id != NULL;
    feature->padding_id = padding_id ? rkpy_to_int(call, padding_id, "padding_ids") : 0;
}

static PyObject *release_lists(const feature_arguments *given, PyObject *result) {
    for (int which = 0; which < NUM_LISTS; which++)
        Py_XDECREF(given->lists[which]);
    return result;
}

RKPY_PUBLIC(
    embedding_features,
    "(tables: Sequence[Table], ids: TensorLike | Sequence[TensorLike], *, " FEATURE_OPTIONS
    ", missing: Sequence[Missing | None] | None = None, dtype: DTypeLike | None = None) -> Tensor",
    "Look up or pool many features at once, and give their results side by side: (examples, sum of the widths).\n\n"
    "tables has each feature's table. ids is a list with each feature's ids, or one array of (examples, features).\n"
    "A feature whose mode is None has one id for each example; the others are as in embedding_bag.\n\n"
    ">>> users, words = [[1.0, 2.0], [3.0, 4.0]], [[10.0], [20.0], [40.0]]\n"
    ">>> rk.embedding_features([users, words], [[1, 0], [[0, 1], [1, 2]]], modes=[None, 'sum']).tolist()\n"
    "[[3.0, 4.0, 30.0], [1.0, 2.0, 60.0]]") {
    feature_arguments given = {0};
    read_lists(call, &given, "tables");
    for (int index = 0; index < given.count && rkpy_ok(call); index++) {
        const rk_table *object;
        rk_feature *feature = &given.features[index];
        feature->table = rkpy_to_table(call, PyTuple_GetItem(given.lists[TABLES], index), "tables", &object);
        if (object)
            feature->quantization = rk_table_quantization(object);
        if (feature->table)
            read_feature(call, &given, index, object ? rk_table_dtype(object) : rk_tensor_dtype(feature->table));
    }
    rk_tensor *result = RKPY_DO(call, rk_embedding_features, given.features, given.count, &given.options);
    return release_lists(&given, rkpy_result(call, result));
}

static void read_shape(rkpy_call *call, PyObject *shape, rk_feature *feature) {
    rk_keyed_info keyed;
    if (rkpy_is_handle(shape) && rkpy_check_status(call, rk_keyed_describe(rkpy_tensor_in(shape), &keyed))) {
        feature->num_rows = RK_KEYED;
        feature->width = keyed.width;
        return;
    }
    if (!PyTuple_Check(shape) || PyTuple_Size(shape) != 2) {
        rkpy_wrong_type(call, "each of shapes", "a tuple of the rows and the width", shape);
        return;
    }
    feature->is_frozen = PyTuple_GetItem(shape, 0) == Py_None;
    feature->num_rows = feature->is_frozen ? 0 : rkpy_to_int(call, PyTuple_GetItem(shape, 0), "shapes");
    feature->width = rkpy_to_int(call, PyTuple_GetItem(shape, 1), "shapes");
}

RKPY_PUBLIC(
    embedding_features_backward,
    "(dout, shapes: Sequence[tuple[Int | None, Int] | KeyedTable], ids: TensorLike | Sequence[TensorLike], "
    "*, " FEATURE_OPTIONS ", argmaxes: Sequence[TensorLike | None] | None = None) -> tuple[RowTensor | None, ...]",
    "Return the gradient of each table of embedding_features as a coalesced RowTensor, given that of the result.\n\n"
    "shapes has each table's (rows, width), with None for the rows if its gradient is not wanted.\n"
    "A KeyedTable stands for its own shape.") {
    feature_arguments given = {0};
    rk_tensor *dout = rkpy_tensor(call, "dout");
    read_lists(call, &given, "shapes");
    for (int index = 0; index < given.count && rkpy_ok(call); index++) {
        read_shape(call, PyTuple_GetItem(given.lists[TABLES], index), &given.features[index]);
        read_feature(call, &given, index, rk_tensor_dtype(dout));
    }
    rk_tensor **grads = rkpy_allocate(call, (size_t)given.count + 1, sizeof(rk_tensor *));
    RKPY_STEP(call, rk_embedding_features_backward(dout, given.features, given.count, &given.options, grads));
    return release_lists(&given, rkpy_tuple(call, grads, given.count));
}
