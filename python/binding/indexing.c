/* The ops that read by id. */
#include "binding.h"

PyDoc_STRVAR(gather_doc,
             "gather(x, ids, axis=0, *, batch_dims=0, bounds='raise', sparse_grad=False, out=None)\n--\n\n"
             "Return the slices of x that ids name along an axis.\n\n"
             "The shape is x.shape[:axis] + ids.shape[batch_dims:] + x.shape[axis + 1:]. With sparse_grad, on axis 0,\n"
             "the gradient of x is a RowTensor.\n\n"
             ">>> rk.gather([[1, 2], [3, 4]], [1, 1, 0], axis=1).tolist()\n"
             "[[2, 2, 1], [4, 4, 3]]");

static PyObject *gather(RKPY_PARAMETERS) {
    enum { X, IDS, AXIS, BATCH_DIMS, BOUNDS, SPARSE_GRAD, OUT };
    static const rkpy_signature signature = {
        "gather", 2, 3, {"x", "ids", "axis", "batch_dims", "bounds", "sparse_grad", "out"}};
    rkpy_call call, *c = &call;
    rkpy_open(c, &signature, RKPY_ARGUMENTS);
    rk_tensor *x = rkpy_tensor(c, X), *ids = rkpy_ids(c, rkpy_arg(c, IDS), "ids");
    const rk_gather_options options = {.axis = rkpy_int(c, AXIS, 0),
                                       .batch_dims = rkpy_int(c, BATCH_DIMS, 0),
                                       .bounds = rkpy_bounds(c, BOUNDS),
                                       .sparse_grad = rkpy_flag(c, SPARSE_GRAD),
                                       .out = rkpy_out(c, OUT)};
    return rkpy_return(c, RKPY_DO(c, rk_gather, x, ids, &options));
}

PyDoc_STRVAR(embedding_lookup_doc,
             "embedding_lookup(table, ids, *, offset=0, bounds='raise', dtype=None, out=None)\n--\n\n"
             "Return row id - offset of the table for each id. The table's gradient is a RowTensor.\n\n"
             "dtype converts the rows, of any type, to a float type. The table may be a QuantizedTable.\n\n"
             ">>> rk.embedding_lookup([[1.0], [2.0]], [11, 7], offset=10, bounds='skip').tolist()\n"
             "[[2.0], [0.0]]");

static PyObject *embedding_lookup(RKPY_PARAMETERS) {
    enum { TABLE, IDS, OFFSET, BOUNDS, DTYPE, OUT };
    static const rkpy_signature signature = {
        "embedding_lookup", 2, 2, {"table", "ids", "offset", "bounds", "dtype", "out"}};
    rkpy_call call, *c = &call;
    rkpy_open(c, &signature, RKPY_ARGUMENTS);
    rk_quantization quantization;
    rk_tensor *table = rkpy_table(c, TABLE, &quantization), *ids = rkpy_ids(c, rkpy_arg(c, IDS), "ids");
    const rk_embedding_lookup_options options = {.offset = rkpy_int(c, OFFSET, 0),
                                                 .bounds = rkpy_bounds(c, BOUNDS),
                                                 .dtype = rkpy_dtype(c, DTYPE, RK_DTYPE_DEFAULT),
                                                 .out = rkpy_out(c, OUT),
                                                 .quantization = quantization};
    return rkpy_return(c, RKPY_DO(c, rk_embedding_lookup, table, ids, &options));
}

PyDoc_STRVAR(
    embedding_bag_doc,
    "embedding_bag(table, ids, offsets=None, *, mode='sum', weights=None, padding_id=None, bounds='raise', dtype=None, "
    "out=None)\n--\n\n"
    "Reduce bags of the table's rows to one row each. The table's gradient is a RowTensor.\n\n"
    "Bag i is ids[offsets[i]:offsets[i + 1]] or, without offsets, row i of 2-D ids. mode is 'sum', 'mean', 'sqrtn'\n"
    "or 'max'. weights has the shape of ids. Ids equal to padding_id are left out, and an empty bag gives zeros.\n"
    "dtype is the result's float type, into which a table of integers is pooled too.\n\n"
    ">>> rk.embedding_bag([[1.0], [2.0], [4.0]], [0, 1, 2], [0, 2, 2, 3], mode='mean').tolist()\n"
    "[[1.5], [0.0], [4.0]]");

/* The functions on bags begin with these parameters, and then each has its own. */
enum { BAG_DATA, BAG_IDS, BAG_OFFSETS, BAG_MODE, BAG_WEIGHTS, BAG_PADDING_ID, BAG_BOUNDS, BAG_DTYPE, BAG_OWN };
#define BAG_PARAMETERS "ids", "offsets", "mode", "weights", "padding_id", "bounds", "dtype"
#define BAG_OPTIONS "mode='sum', weights=None, padding_id=None, bounds='raise', dtype=None"

typedef struct bag_arguments {
    rk_tensor *data; /* the table, or the gradient of the bags */
    rk_tensor *ids, *offsets;
    rk_embedding_bag_options options;
} bag_arguments;

static void read_bag(rkpy_call *c, bag_arguments *bag) {
    static const char *const modes[] = {"sum", "mean", "sqrtn", "max", NULL};
    rk_quantization quantization;
    bag->data = rkpy_table(c, BAG_DATA, &quantization);
    bag->ids = rkpy_ids(c, rkpy_arg(c, BAG_IDS), "ids");
    bag->offsets = rkpy_ids(c, rkpy_optional(c, BAG_OFFSETS), "offsets");
    const rkpy_operand weights = rkpy_operand_of(c, rkpy_optional(c, BAG_WEIGHTS), "weights");
    const rk_dtype stored = bag->data && !quantization.bits ? bag->data->dtype : RK_FLOAT32;
    const rk_dtype dtype = rkpy_dtype(c, BAG_DTYPE, RK_DTYPE_DEFAULT);
    const rk_dtype terms = rki_accumulator(!rki_is_float(stored) && rki_is_float(dtype) ? dtype : stored);
    const bool has_padding_id = rkpy_optional(c, BAG_PADDING_ID);
    bag->options = (rk_embedding_bag_options){.weights = rkpy_typed(c, &weights, rkpy_dtype_beside(&weights, terms)),
                                              .mode = (rk_bag_mode)rkpy_choice(c, BAG_MODE, modes),
                                              .bounds = rkpy_bounds(c, BAG_BOUNDS),
                                              .dtype = dtype,
                                              .has_padding_id = has_padding_id,
                                              .padding_id = has_padding_id ? rkpy_int(c, BAG_PADDING_ID, 0) : 0,
                                              .quantization = quantization};
}

static PyObject *embedding_bag(RKPY_PARAMETERS) {
    enum { OUT = BAG_OWN };
    static const rkpy_signature signature = {"embedding_bag", 2, 3, {"table", BAG_PARAMETERS, "out"}};
    rkpy_call call, *c = &call;
    bag_arguments bag;
    rkpy_open(c, &signature, RKPY_ARGUMENTS);
    read_bag(c, &bag);
    bag.options.out = rkpy_out(c, OUT);
    return rkpy_return(c, RKPY_DO(c, rk_embedding_bag, bag.data, bag.ids, bag.offsets, &bag.options));
}

static PyObject *embedding_bag_argmax(RKPY_PARAMETERS) {
    static const rkpy_signature signature = {"embedding_bag_argmax", 2, 3, {"table", BAG_PARAMETERS}};
    rkpy_call call, *c = &call;
    bag_arguments bag;
    rkpy_open(c, &signature, RKPY_ARGUMENTS);
    read_bag(c, &bag);
    return rkpy_return(c, RKPY_DO(c, rk_embedding_bag_argmax, bag.data, bag.ids, bag.offsets, &bag.options));
}

static PyObject *embedding_bag_backward(RKPY_PARAMETERS) {
    enum { NUM_ROWS = BAG_OWN, ARGMAX };
    static const rkpy_signature signature = {
        "embedding_bag_backward", 2, 3, {"dout", BAG_PARAMETERS, "num_rows", "argmax"}};
    rkpy_call call, *c = &call;
    bag_arguments bag;
    rkpy_open(c, &signature, RKPY_ARGUMENTS);
    read_bag(c, &bag);
    const int64_t num_rows = rkpy_int(c, NUM_ROWS, -1);
    rk_tensor *argmax = rkpy_optional(c, ARGMAX) ? rkpy_tensor(c, ARGMAX) : NULL;
    return rkpy_return(
        c, RKPY_DO(c, rk_embedding_bag_backward, bag.data, num_rows, bag.ids, bag.offsets, argmax, &bag.options));
}

static PyObject *embedding_bag_weights_backward(RKPY_PARAMETERS) {
    enum { DOUT = BAG_OWN };
    static const rkpy_signature signature = {"embedding_bag_weights_backward", 2, 3, {"table", BAG_PARAMETERS, "dout"}};
    rkpy_call call, *c = &call;
    bag_arguments bag;
    rkpy_open(c, &signature, RKPY_ARGUMENTS);
    read_bag(c, &bag);
    rk_tensor *dout = rkpy_optional(c, DOUT) ? rkpy_tensor(c, DOUT) : NULL;
    return rkpy_return(
        c, RKPY_DO(c, rk_embedding_bag_weights_backward, dout, bag.data, bag.ids, bag.offsets, &bag.options));
}

PyDoc_STRVAR(
    one_hot_doc,
    "one_hot(ids, depth, on_value=1, off_value=0, *, axis=-1, dtype='float32', bounds='raise', out=None)\n--\n\n"
    "Add an axis of length depth that holds on_value at each id's position and off_value elsewhere.\n\n"
    ">>> rk.one_hot([2, 0], 3, dtype='int8').tolist()\n"
    "[[0, 0, 1], [1, 0, 0]]");

static PyObject *one_hot(RKPY_PARAMETERS) {
    enum { IDS, DEPTH, ON_VALUE, OFF_VALUE, AXIS, DTYPE, BOUNDS, OUT };
    static const rkpy_signature signature = {
        "one_hot", 2, 4, {"ids", "depth", "on_value", "off_value", "axis", "dtype", "bounds", "out"}};
    rkpy_call call, *c = &call;
    rkpy_open(c, &signature, RKPY_ARGUMENTS);
    rk_tensor *ids = rkpy_ids(c, rkpy_arg(c, IDS), "ids");
    const int64_t depth = rkpy_int(c, DEPTH, 0);
    const rk_dtype dtype = rkpy_dtype(c, DTYPE, RK_FLOAT32);
    const rkpy_operand on = rkpy_operand_at(c, ON_VALUE), off = rkpy_operand_at(c, OFF_VALUE);
    const rk_one_hot_options options = {.on_value = rkpy_typed(c, &on, dtype),
                                        .off_value = rkpy_typed(c, &off, dtype),
                                        .has_axis = true,
                                        .axis = rkpy_int(c, AXIS, -1),
                                        .dtype = dtype,
                                        .bounds = rkpy_bounds(c, BOUNDS),
                                        .out = rkpy_out(c, OUT)};
    return rkpy_return(c, RKPY_DO(c, rk_one_hot, ids, depth, &options));
}

PyDoc_STRVAR(gather_elements_doc,
             "gather_elements(x, ids, axis=0, *, bounds='raise', out=None)\n--\n\n"
             "Return, for each index of ids, the element of x there with its place on the axis replaced by the id.\n\n"
             "ids has the rank of x, and on the other axes is no longer than x.\n\n"
             ">>> rk.gather_elements([[1, 2], [3, 4]], [[1], [0]], axis=1).tolist()\n"
             "[[2], [3]]");

static PyObject *gather_elements(RKPY_PARAMETERS) {
    enum { X, IDS, AXIS, BOUNDS, OUT };
    static const rkpy_signature signature = {"gather_elements", 2, 3, {"x", "ids", "axis", "bounds", "out"}};
    rkpy_call call, *c = &call;
    rkpy_open(c, &signature, RKPY_ARGUMENTS);
    rk_tensor *x = rkpy_tensor(c, X), *ids = rkpy_ids(c, rkpy_arg(c, IDS), "ids");
    const rk_gather_elements_options options = {
        .axis = rkpy_int(c, AXIS, 0), .bounds = rkpy_bounds(c, BOUNDS), .out = rkpy_out(c, OUT)};
    return rkpy_return(c, RKPY_DO(c, rk_gather_elements, x, ids, &options));
}

PyDoc_STRVAR(gather_nd_doc, "gather_nd(x, ids, *, batch_dims=0, bounds='raise', out=None)\n--\n\n"
                            "Return the slices of x that the tuples in the last axis of ids name.\n\n"
                            "With tuples of k, the shape is ids.shape[:-1] + x.shape[batch_dims + k:].\n\n"
                            ">>> rk.gather_nd([[1, 2], [3, 4]], [[1, 0], [0, 1]]).tolist()\n"
                            "[3, 2]");

static PyObject *gather_nd(RKPY_PARAMETERS) {
    enum { X, IDS, BATCH_DIMS, BOUNDS, OUT };
    static const rkpy_signature signature = {"gather_nd", 2, 2, {"x", "ids", "batch_dims", "bounds", "out"}};
    rkpy_call call, *c = &call;
    rkpy_open(c, &signature, RKPY_ARGUMENTS);
    rk_tensor *x = rkpy_tensor(c, X), *ids = rkpy_ids(c, rkpy_arg(c, IDS), "ids");
    const rk_gather_nd_options options = {
        .batch_dims = rkpy_int(c, BATCH_DIMS, 0), .bounds = rkpy_bounds(c, BOUNDS), .out = rkpy_out(c, OUT)};
    return rkpy_return(c, RKPY_DO(c, rk_gather_nd, x, ids, &options));
}

PyDoc_STRVAR(unique_doc,
             "unique(x, *, return_inverse=False, return_counts=False, sorted=True)\n--\n\n"
             "Return the distinct elements of x, ascending or else in the order of their first occurrence.\n\n"
             "If asked, a tuple also holds each element's place among them, and their counts. NaNs are one value.\n\n"
             ">>> [part.tolist() for part in rk.unique([7, 2, 7], return_inverse=True, return_counts=True)]\n"
             "[[2, 7], [1, 0, 1], [1, 2]]");

static PyObject *unique(RKPY_PARAMETERS) {
    enum { X, RETURN_INVERSE, RETURN_COUNTS, SORTED };
    static const rkpy_signature signature = {"unique", 1, 1, {"x", "return_inverse", "return_counts", "sorted"}};
    rkpy_call call, *c = &call;
    rkpy_open(c, &signature, RKPY_ARGUMENTS);
    rk_tensor *x = rkpy_tensor(c, X), *results[3];
    int count = 1;
    rk_unique_options options = {.keep_order = rkpy_arg(c, SORTED) && !rkpy_flag(c, SORTED)};
    options.inverse = rkpy_flag(c, RETURN_INVERSE) ? &results[count++] : NULL;
    options.counts = rkpy_flag(c, RETURN_COUNTS) ? &results[count++] : NULL;
    if (count == 1)
        return rkpy_return(c, RKPY_DO(c, rk_unique, x, &options));
    RKPY_STEP(c, rk_unique(x, &options, &results[0]));
    return rkpy_finish(c, rkpy_tuple(c, results, count));
}

PyMethodDef rkpy_indexing_functions[] = {
    RKPY_FUNCTION("gather", gather, gather_doc),
    RKPY_FUNCTION("embedding_lookup", embedding_lookup, embedding_lookup_doc),
    RKPY_FUNCTION("embedding_bag", embedding_bag, embedding_bag_doc),
    RKPY_PUBLIC("embedding_bag_argmax", embedding_bag_argmax, "(table, ids, offsets=None, *, " BAG_OPTIONS ")",
                "Return the position in the flattened ids that gives each element of a max bag, or -1 if it is empty."),
    RKPY_PUBLIC("embedding_bag_backward", embedding_bag_backward,
                "(dout, ids, offsets=None, *, num_rows, argmax=None, " BAG_OPTIONS ")",
                "Return the gradient of embedding_bag's table as a coalesced RowTensor, given that of the bags."),
    RKPY_PUBLIC("embedding_bag_weights_backward", embedding_bag_weights_backward,
                "(table, ids, offsets=None, *, dout, " BAG_OPTIONS ")",
                "Return the gradient of embedding_bag's weights, given that of the bags."),
    RKPY_FUNCTION("one_hot", one_hot, one_hot_doc),
    RKPY_FUNCTION("gather_elements", gather_elements, gather_elements_doc),
    RKPY_FUNCTION("gather_nd", gather_nd, gather_nd_doc),
    RKPY_FUNCTION("unique", unique, unique_doc),
    {0},
};
