/* The ops that write by id. */
#include "function.h"
#include "operands.h"
#include "options.h"

typedef struct scatter_tensors {
    rk_tensor *x, *ids, *y;
} scatter_tensors;

static scatter_tensors read_tensors(rkpy_call *call) {
    const rkpy_operand data[] = {rkpy_operand_named(call, "x"), rkpy_operand_named(call, "y")};
    const rk_dtype common = rkpy_common_dtype(call, data, 2);
    rk_tensor *x = rkpy_typed(call, &data[0], common), *y = rkpy_typed(call, &data[1], common);
    return (scatter_tensors){.x = x, .ids = rkpy_ids(call, "ids"), .y = y};
}

RKPY_PUBLIC(
    index_add, "(x, ids, y, axis: Int = 0, *, bounds: Bounds = 'raise', out=None) -> Tensor",
    "Return x with the slices of y added at ids. y has the shape that gather would give; out=x works in place.\n\n"
    ">>> rk.index_add([0, 0, 0], [2, 0, 2], [1, 10, 100]).tolist()\n"
    "[10, 0, 101]") {
    const scatter_tensors given = read_tensors(call);
    const rk_index_add_options options = {
        .axis = rkpy_int(call, "axis", 0), .bounds = rkpy_bounds(call), .out = rkpy_out(call)};
    return rkpy_result(call, RKPY_DO(call, rk_index_add, given.x, given.ids, given.y, &options));
}

typedef rk_status (*scatter_fn)(rk_tensor *, rk_tensor *, rk_tensor *, const rk_scatter_options *, rk_tensor **);

static rk_scatter_options scatter_options(rkpy_call *call) {
    static const char *const names[] = {"set", "sum", "prod", "min", "max", "add", "mul", NULL};
    static const rk_scatter_mode modes[] = {RK_SCATTER_SET, RK_SCATTER_SUM, RK_SCATTER_PROD, RK_SCATTER_MIN,
                                            RK_SCATTER_MAX, RK_SCATTER_SUM, RK_SCATTER_PROD};
    return (rk_scatter_options){.axis = rkpy_int(call, "axis", 0),
                                .reduce = modes[rkpy_choice(call, "reduce", names)],
                                .bounds = rkpy_bounds(call),
                                .out = rkpy_out(call)};
}

static PyObject *scatter_with(rkpy_call *call, scatter_fn fn) {
    const scatter_tensors given = read_tensors(call);
    const rk_scatter_options options = scatter_options(call);
    return rkpy_result(call, RKPY_DO(call, fn, given.x, given.ids, given.y, &options));
}

RKPY_PUBLIC(scatter,
            "(x, ids, y, axis: Int = 0, *, reduce: Reduce = 'set', bounds: Bounds = 'raise', out=None) -> Tensor",
            "Return x with the slices of y written at ids. y has the shape that gather would give.\n\n"
            "reduce is 'set', where the last position wins, or 'sum', 'prod', 'min' or 'max', in which x's own value\n"
            "takes part. out=x works in place.\n\n"
            ">>> rk.scatter([5, 5, 5], [2, 0, 2], [9, 1, 7], reduce='max').tolist()\n"
            "[5, 5, 9]") {
    return scatter_with(call, rk_scatter);
}

RKPY_PUBLIC(scatter_backward,
            "(dout, x, ids, y, axis: Int = 0, *, wrt: Literal['x', 'y'], reduce: Reduce = 'set', "
            "bounds: Bounds = 'raise') -> Tensor",
            "Return the gradient of scatter's input wrt, which is 'x' or 'y', given that of the result.") {
    static const char *const inputs[] = {"x", "y", NULL};
    const scatter_tensors given = read_tensors(call);
    rk_tensor *dout = rkpy_to_tensor(call, rkpy_arg(call, "dout"), "dout", given.x);
    const bool for_y = rkpy_choice(call, "wrt", inputs) == 1;
    const rk_scatter_options options = scatter_options(call);
    return rkpy_result(call, RKPY_DO(call, rk_scatter_backward, dout, given.x, given.ids, given.y, for_y, &options));
}

RKPY_PUBLIC(scatter_elements,
            "(x, ids, y, axis: Int = 0, *, reduce: Reduce = 'set', bounds: Bounds = 'raise', out=None) -> Tensor",
            "Like scatter, as the mirror of gather_elements. y has the shape of ids.\n\n"
            ">>> rk.scatter_elements([[0, 0], [0, 0]], [[1], [0]], [[7], [8]], axis=1).tolist()\n"
            "[[0, 7], [8, 0]]") {
    return scatter_with(call, rk_scatter_elements);
}

RKPY_PUBLIC(scatter_nd, "(x, ids, y, *, reduce: Reduce = 'set', bounds: Bounds = 'raise', out=None) -> Tensor",
            "Like scatter, as the mirror of gather_nd.\n\n"
            ">>> rk.scatter_nd([[0, 0], [0, 0]], [[1, 0], [1, 0]], [7, 8], reduce='sum').tolist()\n"
            "[[0, 0], [15, 0]]") {
    return scatter_with(call, rk_scatter_nd);
}
