/* The ops that read by id. */
#include "function.h"
#include "operands.h"
#include "options.h"

static rk_gather_options gather_options(rkpy_call *call) {
    return (rk_gather_options){.axis = rkpy_int(call, "axis", 0),
                               .batch_dims = rkpy_int(call, "batch_dims", 0),
                               .bounds = rkpy_bounds(call),
                               .sparse_grad = rkpy_flag(call, "sparse_grad"),
                               .out = rkpy_out(call)};
}

RKPY_PUBLIC(gather,
            "(x, ids, axis: Int = 0, *, batch_dims: Int = 0, bounds: Bounds = 'raise', sparse_grad: bool = False, "
            "out=None) -> Tensor",
            "Return the slices of x that ids name along an axis.\n\n"
            "The shape is x.shape[:axis] + ids.shape[batch_dims:] + x.shape[axis + 1:]. With sparse_grad, on axis 0,\n"
            "the gradient of x is a RowTensor.\n\n"
            ">>> rk.gather([[1, 2], [3, 4]], [1, 1, 0], axis=1).tolist()\n"
            "[[2, 2, 1], [4, 4, 3]]") {
    rk_tensor *x = rkpy_tensor(call, "x"), *ids = rkpy_ids(call, "ids");
    const rk_gather_options options = gather_options(call);
    return rkpy_result(call, RKPY_DO(call, rk_gather, x, ids, &options));
}

RKPY_PUBLIC(gather_backward,
            "(dout, x, ids, axis: Int = 0, *, batch_dims: Int = 0, bounds: Bounds = 'raise') -> Tensor",
            "Return the gradient of gather's x, given that of the result. The elements of x are not read.") {
    rk_tensor *x = rkpy_tensor(call, "x"), *ids = rkpy_ids(call, "ids");
    rk_tensor *dout = rkpy_to_tensor(call, rkpy_arg(call, "dout"), "dout", x);
    const rk_gather_options options = gather_options(call);
    return rkpy_result(call, RKPY_DO(call, rk_gather_backward, dout, x, ids, &options));
}

RKPY_PUBLIC(embedding_lookup,
            "(table: Table, ids, *, offset: Int = 0, bounds: Bounds = 'raise', "
            "missing: Missing = 'initial', dtype: DTypeLike | None = None, out=None) -> Tensor",
            "Return row id - offset of the table for each id. The table's gradient is a RowTensor.\n\n"
            "dtype converts the rows, of any type, to a float type. The table may be a QuantizedTable.\n"
            "A KeyedTable takes missing, in place of offset and bounds.\n\n"
            ">>> rk.embedding_lookup([[1.0], [2.0]], [11, 7], offset=10, bounds='skip').tolist()\n"
            "[[2.0], [0.0]]") {
    const rk_table *object;
    rk_tensor *table = rkpy_table(call, "table", &object), *ids = rkpy_ids(call, "ids");
    const rk_embedding_lookup_options options = {.offset = rkpy_int(call, "offset", 0),
                                                 .bounds = rkpy_bounds(call),
                                                 .dtype = rkpy_dtype(call, RK_DTYPE_DEFAULT),
                                                 .out = rkpy_out(call),
                                                 .missing = rkpy_to_missing(call, rkpy_arg(call, "missing"))};
    return rkpy_result(call, object ? RKPY_DO(call, rk_table_lookup, object, ids, &options)
                                    : RKPY_DO(call, rk_embedding_lookup, table, ids, &options));
}

RKPY_PUBLIC(embedding_lookup_backward,
            "(dout, ids, *, num_rows: Int | None, offset: Int = 0, bounds: Bounds = 'raise') -> RowTensor",
            "Return the gradient of embedding_lookup's table as a RowTensor, given that of the rows.\n\n"
            "num_rows is None for a KeyedTable.") {
    rk_tensor *dout = rkpy_tensor(call, "dout"), *ids = rkpy_ids(call, "ids");
    const int64_t num_rows = rkpy_num_rows(call);
    const rk_embedding_lookup_options options = {.offset = rkpy_int(call, "offset", 0), .bounds = rkpy_bounds(call)};
    return rkpy_result(call, RKPY_DO(call, rk_embedding_lookup_backward, dout, num_rows, ids, &options));
}

static rk_tensor *look_up(rkpy_call *call, const rk_table *object, rk_tensor *table, rk_tensor *ids, rk_bounds bounds) {
    const rk_embedding_lookup_options options = {.bounds = bounds};
    return object ? RKPY_DO(call, rk_table_lookup, object, ids, &options)
                  : RKPY_DO(call, rk_embedding_lookup, table, ids, &options);
}

RKPY_PUBLIC(gather_dot,
            "(a: Table, a_ids, b: Table, b_ids, *, bounds: Bounds = "
            "'raise') -> Tensor",
            "Return (embedding_lookup(a, a_ids) * embedding_lookup(b, b_ids)).sum(-1), without storing the rows.\n\n"
            "The ids broadcast. The gradients of a and b are RowTensors.\n\n"
            ">>> rk.gather_dot([[1.0, 2.0]], [0], [[1.0, 1.0], [0.0, 3.0]], [1, 0]).tolist()\n"
            "[6.0, 3.0]") {
    const rk_table *a_object, *b_object;
    rk_tensor *a = rkpy_table(call, "a", &a_object), *b = rkpy_table(call, "b", &b_object);
    rk_tensor *a_ids = rkpy_ids(call, "a_ids"), *b_ids = rkpy_ids(call, "b_ids");
    const rk_gather_dot_options options = {.bounds = rkpy_bounds(call)};
    if (!a_object && !b_object)
        return rkpy_result(call, RKPY_DO(call, rk_gather_dot, a, a_ids, b, b_ids, &options));
    /* Only a lookup decodes quantised rows. */
    rk_tensor *a_rows = look_up(call, a_object, a, a_ids, options.bounds);
    rk_tensor *b_rows = look_up(call, b_object, b, b_ids, options.bounds);
    rk_tensor *products = RKPY_DO(call, rk_binary, RK_MULTIPLY, a_rows, b_rows);
    const rk_reduce_options last_axis = {.axes = &(int64_t){-1}, .num_axes = 1};
    return rkpy_result(call, RKPY_DO(call, rk_reduce, RK_REDUCE_SUM, products, &last_axis));
}

RKPY_PUBLIC(gather_dot_backward, "(dout, a_ids, b, b_ids, *, num_rows: Int, bounds: Bounds = 'raise') -> RowTensor",
            "Return the gradient of gather_dot's a as a coalesced RowTensor. For that of b, swap their roles.") {
    rk_tensor *b = rkpy_tensor(call, "b"), *dout = rkpy_to_tensor(call, rkpy_arg(call, "dout"), "dout", b);
    rk_tensor *a_ids = rkpy_ids(call, "a_ids"), *b_ids = rkpy_ids(call, "b_ids");
    const int64_t num_rows = rkpy_int(call, "num_rows", 0);
    const rk_gather_dot_options options = {.bounds = rkpy_bounds(call)};
    return rkpy_result(call, RKPY_DO(call, rk_gather_dot_backward, dout, num_rows, a_ids, b, b_ids, &options));
}

/* The keywords that all functions on bags have. */
#define BAG_OPTIONS                                                                                                    \
    "mode: Literal['sum', 'mean', 'sqrtn', 'max'] = 'sum', weights=None, padding_id: Int | None = None, "              \
    "bounds: Bounds = 'raise', dtype: DTypeLike | None = None"

typedef struct bag_arguments {
    rk_tensor *table, *dout; /* NULL if the function has no such parameter */
    const rk_table *object;  /* as from rkpy_table */
    rk_tensor *ids, *offsets;
    rk_embedding_bag_options options;
} bag_arguments;

static void read_bag(rkpy_call *call, bag_arguments *bag) {
    bag->table = rkpy_table(call, "table", &bag->object);
    bag->dout = rkpy_arg(call, "dout") ? rkpy_tensor(call, "dout") : NULL;
    bag->ids = rkpy_ids(call, "ids");
    bag->offsets = rkpy_to_ids(call, rkpy_optional(call, "offsets"), "offsets");
    const rk_tensor *rows = bag->table ? bag->table : bag->dout;
    const rk_dtype stored = bag->object ? rk_table_dtype(bag->object) : rows ? rk_tensor_dtype(rows) : RK_FLOAT32;
    const rk_dtype dtype = rkpy_dtype(call, RK_DTYPE_DEFAULT);
    const bool has_padding_id = rkpy_optional(call, "padding_id");
    bag->options =
        (rk_embedding_bag_options){.weights = rkpy_to_weights(call, rkpy_optional(call, "weights"), stored, dtype),
                                   .mode = rkpy_to_bag_mode(call, rkpy_arg(call, "mode")),
                                   .bounds = rkpy_bounds(call),
                                   .dtype = dtype,
                                   .has_padding_id = has_padding_id,
                                   .padding_id = has_padding_id ? rkpy_int(call, "padding_id", 0) : 0,
                                   .out = rkpy_out(call),
                                   .missing = rkpy_to_missing(call, rkpy_arg(call, "missing"))};
}

RKPY_PUBLIC(
    embedding_bag,
    "(table: Table, ids, offsets=None, *, " BAG_OPTIONS ", missing: Missing = 'initial', out=None) -> Tensor",
    "Reduce bags of the table's rows to one row each. The table's gradient is a RowTensor.\n\n"
    "Bag i is ids[offsets[i]:offsets[i + 1]] or, without offsets, row i of 2-D ids. mode is 'sum', 'mean', 'sqrtn'\n"
    "or 'max'. weights has the shape of ids. Ids equal to padding_id are left out, and an empty bag gives zeros.\n"
    "dtype is the result's float type, into which a table of integers is pooled too.\n\n"
    ">>> rk.embedding_bag([[1.0], [2.0], [4.0]], [0, 1, 2], [0, 2, 2, 3], mode='mean').tolist()\n"
    "[[1.5], [0.0], [4.0]]") {
    bag_arguments bag;
    read_bag(call, &bag);
    if (bag.object)
        return rkpy_result(call, RKPY_DO(call, rk_table_bag, bag.object, bag.ids, bag.offsets, &bag.options));
    return rkpy_result(call, RKPY_DO(call, rk_embedding_bag, bag.table, bag.ids, bag.offsets, &bag.options));
}

/* The functions of the backward pass take a table as its rows and their quantization. */
static void read_bag_backward(rkpy_call *call, bag_arguments *bag) {
    read_bag(call, bag);
    if (bag->object)
        bag->options.quantization = rk_table_quantization(bag->object);
}

RKPY_PUBLIC(embedding_bag_argmax, "(table: Table, ids, offsets=None, *, " BAG_OPTIONS ") -> Tensor",
            "Return the position in the flattened ids that gives each element of a max bag, or -1 if it is empty.") {
    bag_arguments bag;
    read_bag_backward(call, &bag);
    return rkpy_result(call, RKPY_DO(call, rk_embedding_bag_argmax, bag.table, bag.ids, bag.offsets, &bag.options));
}

RKPY_PUBLIC(embedding_bag_backward,
            "(dout, ids, offsets=None, *, num_rows: Int | None, argmax=None, " BAG_OPTIONS ") -> RowTensor",
            "Return the gradient of embedding_bag's table as a coalesced RowTensor, given that of the bags.") {
    bag_arguments bag;
    read_bag_backward(call, &bag);
    const int64_t num_rows = rkpy_num_rows(call);
    rk_tensor *argmax = rkpy_optional(call, "argmax") ? rkpy_tensor(call, "argmax") : NULL;
    return rkpy_result(
        call, RKPY_DO(call, rk_embedding_bag_backward, bag.dout, num_rows, bag.ids, bag.offsets, argmax, &bag.options));
}

RKPY_PUBLIC(embedding_bag_weights_backward, "(table: Table, ids, offsets=None, *, dout, " BAG_OPTIONS ") -> Tensor",
            "Return the gradient of embedding_bag's weights, given that of the bags.") {
    bag_arguments bag;
    read_bag_backward(call, &bag);
    return rkpy_result(call, RKPY_DO(call, rk_embedding_bag_weights_backward, bag.dout, bag.table, bag.ids, bag.offsets,
                                     &bag.options));
}

RKPY_PUBLIC(one_hot,
            "(ids, depth: Int, on_value: Scalar = 1, off_value: Scalar = 0, *, axis: Int = -1, "
            "dtype: DTypeLike = 'float32', bounds: Bounds = 'raise', out=None) -> Tensor",
            "Add an axis of length depth that holds on_value at each id's position and off_value elsewhere.\n\n"
            ">>> rk.one_hot([2, 0], 3, dtype='int8').tolist()\n"
            "[[0, 0, 1], [1, 0, 0]]") {
    rk_tensor *ids = rkpy_ids(call, "ids");
    const int64_t depth = rkpy_int(call, "depth", 0);
    const rk_dtype dtype = rkpy_dtype(call, RK_FLOAT32);
    const rkpy_operand on = rkpy_operand_named(call, "on_value"), off = rkpy_operand_named(call, "off_value");
    const rk_one_hot_options options = {.on_value = rkpy_typed(call, &on, dtype),
                                        .off_value = rkpy_typed(call, &off, dtype),
                                        .has_axis = true,
                                        .axis = rkpy_int(call, "axis", -1),
                                        .dtype = dtype,
                                        .bounds = rkpy_bounds(call),
                                        .out = rkpy_out(call)};
    return rkpy_result(call, RKPY_DO(call, rk_one_hot, ids, depth, &options));
}

RKPY_PUBLIC(gather_elements, "(x, ids, axis: Int = 0, *, bounds: Bounds = 'raise', out=None) -> Tensor",
            "Return, for each index of ids, the element of x there with its place on the axis replaced by the id.\n\n"
            "ids has the rank of x, and on the other axes is no longer than x.\n\n"
            ">>> rk.gather_elements([[1, 2], [3, 4]], [[1], [0]], axis=1).tolist()\n"
            "[[2], [3]]") {
    rk_tensor *x = rkpy_tensor(call, "x"), *ids = rkpy_ids(call, "ids");
    const rk_gather_elements_options options = {
        .axis = rkpy_int(call, "axis", 0), .bounds = rkpy_bounds(call), .out = rkpy_out(call)};
    return rkpy_result(call, RKPY_DO(call, rk_gather_elements, x, ids, &options));
}

RKPY_PUBLIC(gather_nd, "(x, ids, *, batch_dims: Int = 0, bounds: Bounds = 'raise', out=None) -> Tensor",
            "Return the slices of x that the tuples in the last axis of ids name.\n\n"
            "With tuples of k, the shape is ids.shape[:-1] + x.shape[batch_dims + k:].\n\n"
            ">>> rk.gather_nd([[1, 2], [3, 4]], [[1, 0], [0, 1]]).tolist()\n"
            "[3, 2]") {
    rk_tensor *x = rkpy_tensor(call, "x"), *ids = rkpy_ids(call, "ids");
    const rk_gather_nd_options options = {
        .batch_dims = rkpy_int(call, "batch_dims", 0), .bounds = rkpy_bounds(call), .out = rkpy_out(call)};
    return rkpy_result(call, RKPY_DO(call, rk_gather_nd, x, ids, &options));
}

RKPY_PUBLIC(unique, "(x, *, return_inverse: bool = False, return_counts: bool = False, sorted: bool = True) -> Any",
            "Return the distinct elements of x, ascending or else in the order of their first occurrence.\n\n"
            "If asked, a tuple also holds each element's place among them, and their counts. NaNs are one value.\n\n"
            ">>> [part.tolist() for part in rk.unique([7, 2, 7], return_inverse=True, return_counts=True)]\n"
            "[[2, 7], [1, 0, 1], [1, 2]]") {
    rk_tensor *x = rkpy_tensor(call, "x"), *results[3];
    int count = 1;
    rk_unique_options options = {.keep_order = rkpy_arg(call, "sorted") && !rkpy_flag(call, "sorted")};
    options.inverse = rkpy_flag(call, "return_inverse") ? &results[count++] : NULL;
    options.counts = rkpy_flag(call, "return_counts") ? &results[count++] : NULL;
    if (count == 1)
        return rkpy_result(call, RKPY_DO(call, rk_unique, x, &options));
    RKPY_STEP(call, rk_unique(x, &options, &results[0]));
    return rkpy_tuple(call, results, count);
}
