/* The ops that write by id. */
#include "binding.h"

/* The first three arguments of a scatter. */
enum { X, IDS, Y };

typedef struct written {
    rk_tensor *x, *ids, *y;
} written;

static written read_written(rkpy_call *c) {
    const rkpy_operand data[] = {rkpy_operand_at(c, X), rkpy_operand_at(c, Y)};
    const rk_dtype common = rkpy_common_dtype(c, data, 2);
    rk_tensor *x = rkpy_typed(c, &data[0], common), *y = rkpy_typed(c, &data[1], common);
    rk_tensor *ids = rkpy_ids(c, rkpy_arg(c, IDS), "ids");
    return (written){x, ids, y};
}

PyDoc_STRVAR(
    index_add_doc,
    "index_add(x, ids, y, axis=0, *, bounds='raise', out=None)\n--\n\n"
    "Return x with the slices of y added at ids. y has the shape that gather would give; out=x works in place.\n\n"
    ">>> rk.index_add([0, 0, 0], [2, 0, 2], [1, 10, 100]).tolist()\n"
    "[10, 0, 101]");

static PyObject *index_add(RKPY_PARAMETERS) {
    enum { AXIS = Y + 1, BOUNDS, OUT };
    static const rkpy_signature signature = {"index_add", 3, 4, {"x", "ids", "y", "axis", "bounds", "out"}};
    rkpy_call call, *c = &call;
    rkpy_open(c, &signature, RKPY_ARGUMENTS);
    const written w = read_written(c);
    const rk_index_add_options options = {
        .axis = rkpy_int(c, AXIS, 0), .bounds = rkpy_bounds(c, BOUNDS), .out = rkpy_out(c, OUT)};
    return rkpy_return(c, RKPY_DO(c, rk_index_add, w.x, w.ids, w.y, &options));
}

typedef rk_status (*scatter_fn)(rk_tensor *, rk_tensor *, rk_tensor *, const rk_scatter_options *, rk_tensor **);

/* The keywords follow the axis, if there is one. */
static PyObject *scatter_with(const rkpy_signature *signature, scatter_fn fn, RKPY_PARAMETERS) {
    static const char *const names[] = {"set", "sum", "prod", "min", "max", "add", "mul", NULL};
    static const rk_scatter_mode modes[] = {RK_SCATTER_SET, RK_SCATTER_SUM, RK_SCATTER_PROD, RK_SCATTER_MIN,
                                            RK_SCATTER_MAX, RK_SCATTER_SUM, RK_SCATTER_PROD};
    const int reduce = signature->num_positional;
    rkpy_call call, *c = &call;
    rkpy_open(c, signature, RKPY_ARGUMENTS);
    const written w = read_written(c);
    const rk_scatter_options options = {.axis = reduce > Y + 1 ? rkpy_int(c, Y + 1, 0) : 0,
                                        .reduce = modes[rkpy_choice(c, reduce, names)],
                                        .bounds = rkpy_bounds(c, reduce + 1),
                                        .out = rkpy_out(c, reduce + 2)};
    return rkpy_return(c, RKPY_DO(c, fn, w.x, w.ids, w.y, &options));
}

PyDoc_STRVAR(scatter_doc,
             "scatter(x, ids, y, axis=0, *, reduce='set', bounds='raise', out=None)\n--\n\n"
             "Return x with the slices of y written at ids. y has the shape that gather would give.\n\n"
             "reduce is 'set', where the last position wins, or 'sum', 'prod', 'min' or 'max', in which x's own value\n"
             "takes part. out=x works in place.\n\n"
             ">>> rk.scatter([5, 5, 5], [2, 0, 2], [9, 1, 7], reduce='max').tolist()\n"
             "[5, 5, 9]");

static PyObject *scatter(RKPY_PARAMETERS) {
    static const rkpy_signature signature = {"scatter", 3, 4, {"x", "ids", "y", "axis", "reduce", "bounds", "out"}};
    return scatter_with(&signature, rk_scatter, RKPY_ARGUMENTS);
}

PyDoc_STRVAR(scatter_elements_doc,
             "scatter_elements(x, ids, y, axis=0, *, reduce='set', bounds='raise', out=None)\n--\n\n"
             "Like scatter, as the mirror of gather_elements. y has the shape of ids.\n\n"
             ">>> rk.scatter_elements([[0, 0], [0, 0]], [[1], [0]], [[7], [8]], axis=1).tolist()\n"
             "[[0, 7], [8, 0]]");

static PyObject *scatter_elements(RKPY_PARAMETERS) {
    static const rkpy_signature signature = {
        "scatter_elements", 3, 4, {"x", "ids", "y", "axis", "reduce", "bounds", "out"}};
    return scatter_with(&signature, rk_scatter_elements, RKPY_ARGUMENTS);
}

PyDoc_STRVAR(scatter_nd_doc, "scatter_nd(x, ids, y, *, reduce='set', bounds='raise', out=None)\n--\n\n"
                             "Like scatter, as the mirror of gather_nd.\n\n"
                             ">>> rk.scatter_nd([[0, 0], [0, 0]], [[1, 0], [1, 0]], [7, 8], reduce='sum').tolist()\n"
                             "[[0, 0], [15, 0]]");

static PyObject *scatter_nd(RKPY_PARAMETERS) {
    static const rkpy_signature signature = {"scatter_nd", 3, 3, {"x", "ids", "y", "reduce", "bounds", "out"}};
    return scatter_with(&signature, rk_scatter_nd, RKPY_ARGUMENTS);
}

PyDoc_STRVAR(segment_reduce_doc,
             "segment_reduce(y, ids, num_segments, *, reduce='sum', bounds='raise', out=None)\n--\n\n"
             "Reduce the slices of y that have the same id, by 'sum', 'mean', 'min' or 'max'.\n\n"
             "The shape of ids begins that of y. An empty segment gives zeros.\n\n"
             ">>> rk.segment_reduce([1.0, 2.0, 4.0], [2, 0, 2], 3, reduce='mean').tolist()\n"
             "[2.0, 0.0, 2.5]");

static PyObject *segment_reduce(RKPY_PARAMETERS) {
    enum { TERMS, NUM_SEGMENTS = IDS + 1, REDUCE, BOUNDS, OUT };
    static const rkpy_signature signature = {
        "segment_reduce", 3, 3, {"y", "ids", "num_segments", "reduce", "bounds", "out"}};
    static const char *const modes[] = {"sum", "mean", "min", "max", NULL};
    rkpy_call call, *c = &call;
    rkpy_open(c, &signature, RKPY_ARGUMENTS);
    rk_tensor *y = rkpy_tensor(c, TERMS), *ids = rkpy_ids(c, rkpy_arg(c, IDS), "ids");
    const int64_t num_segments = rkpy_int(c, NUM_SEGMENTS, 0);
    const rk_segment_reduce_options options = {.reduce = (rk_segment_mode)rkpy_choice(c, REDUCE, modes),
                                               .bounds = rkpy_bounds(c, BOUNDS),
                                               .out = rkpy_out(c, OUT)};
    return rkpy_return(c, RKPY_DO(c, rk_segment_reduce, y, ids, num_segments, &options));
}

PyMethodDef rkpy_scatter_functions[] = {
    RKPY_FUNCTION("index_add", index_add, index_add_doc),
    RKPY_FUNCTION("scatter", scatter, scatter_doc),
    RKPY_FUNCTION("scatter_elements", scatter_elements, scatter_elements_doc),
    RKPY_FUNCTION("scatter_nd", scatter_nd, scatter_nd_doc),
    RKPY_FUNCTION("segment_reduce", segment_reduce, segment_reduce_doc),
    {0},
};
