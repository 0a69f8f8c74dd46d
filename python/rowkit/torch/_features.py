"""The registered op over many tables. Its gradient for each table is the one that the table's layer would give."""

import ast
import functools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

import rowkit as rk
from rowkit import extend

from ._bridge import on_stream, to_rowkit, to_sparse, to_torch
from ._coalesced import remember_coalesced
from ._dispatch import add_shortcut, empty_gradient, final_gradients, unshared
from ._keyed import KeyedGradient, KeyedWeight
from ._sparse_sums import keep_sums_sparse
from ._tables import table_gradient

# A feature's name, the place of its table, its mode or None for a lookup, its padding id, whether its gradient is
# sparse, whether it has offsets, and whether it has weights.
Feature = tuple[str, int, str | None, int | None, bool, bool, bool]


class Tensors(NamedTuple):
    """A call's tensors. `ids` is a matrix alone, or has an item for each feature. The rest leave out the Nones."""

    tables: list[Tensor]
    ids: list[Tensor]
    offsets: list[Tensor]
    weights: list[Tensor]


class _Layout:
    """What a call's features imply, worked out once. Only keyed tables have `missing`, and a call has no others."""

    def __init__(self, features: tuple[Feature, ...], has_matrix: bool, missing: tuple[Any, ...] | None = None) -> None:
        columns = zip(*features, strict=True)
        self.names, self.tables, self.modes, self.padding_ids, self.sparse, self.has_offsets, self.has_weights = columns
        self.has_matrix, self.missing = has_matrix, missing
        self.shares_tables = len(set(self.tables)) < len(self.tables)
        # A lookup gives its padding row, and leaves it out only of the gradient.
        self.bag_padding_ids = tuple(
            padding_id if mode else None for mode, padding_id in zip(self.modes, self.padding_ids, strict=True)
        )
        self.has_argmax = tuple(mode == "max" and not has_matrix for mode in self.modes)

    def arguments(self, ids: Sequence[Tensor], offsets: Sequence[Tensor], weights: Sequence[Tensor]) -> dict[str, Any]:
        """The keywords that `rowkit.embedding_features` and its backward pass share."""
        return {
            "ids": to_rowkit(ids[0]) if self.has_matrix else tuple(map(to_rowkit, ids)),
            "offsets": _spread(offsets, self.has_offsets),
            "weights": _spread(weights, self.has_weights),
            "modes": self.modes,
        }

    def bag(self, arguments: dict[str, Any], feature: int) -> dict[str, Any]:
        """One feature's part of those, as keywords of `rowkit.embedding_bag`."""
        own = {key: arguments[key] and arguments[key][feature] for key in ("ids", "offsets", "weights")}
        return own | {"mode": self.modes[feature], "padding_id": self.padding_ids[feature]}

    def read(self, tables: Sequence[Any], arguments: dict[str, Any]) -> rk.Tensor:
        """`tables` has an item for each feature."""
        try:
            return rk.embedding_features(tables, **arguments, padding_ids=self.bag_padding_ids, missing=self.missing)
        except (IndexError, KeyError, TypeError, ValueError) as error:
            raise self.with_names(error) from None

    def with_names(self, error: Exception) -> Exception:
        message = str(error.args[0]).replace("embedding_features: ", "")
        if self.names == ("",):  # a layer's own call
            return type(error)(re.sub(r"feature 0:? ", "", message))
        return type(error)(re.sub(r"feature (\d+)", lambda found: f"feature {self.names[int(found[1])]!r}", message))


_layout_of = functools.lru_cache(maxsize=256)(_Layout)


def _spread(tensors: Sequence[Tensor], are_present: Sequence[bool]) -> list[rk.Tensor | None] | None:
    remaining = map(to_rowkit, tensors)
    return [next(remaining) if is_present else None for is_present in are_present] if tensors else None


def _borrow(table: Tensor) -> rk.Tensor | rk.KeyedTable:
    return table.table if isinstance(table, KeyedWeight) else to_rowkit(table)


# ---- Kernels ----


def _look_up(layout: _Layout, given: Tensors, is_training: bool) -> list[Tensor]:
    """Return the result and, for a backward pass, the argmax of each max bag."""
    with on_stream(given.tables[0].device):
        distinct, arguments = tuple(map(_borrow, given.tables)), layout.arguments(*given[1:])
        tables = [distinct[place] for place in layout.tables]
        results = [layout.read(tables, arguments)]
        if is_training and any(layout.has_argmax):
            maxima = [feature for feature, has_argmax in enumerate(layout.has_argmax) if has_argmax]
            results += [
                rk.embedding_bag_argmax(tables[feature], **layout.bag(arguments, feature)) for feature in maxima
            ]
        return list(map(to_torch, results))


def _add(total: Tensor, gradient: Tensor) -> Tensor:
    """On the CPU, PyTorch cannot add sparse tensors of float16."""
    if gradient.is_sparse and gradient.dtype is torch.float16:
        return (total.float() + gradient.float()).half()
    return total + gradient


def _table_gradients(
    layout: _Layout, dout: Tensor, shapes: Sequence[Any], given: Tensors, argmaxes: Sequence[Tensor]
) -> list[Tensor | None]:
    """A table whose shape has None for its rows gets None. A keyed table stands for its own shape."""
    with on_stream(dout.device):
        found = rk.embedding_features_backward(
            to_rowkit(dout),
            [shapes[place] for place in layout.tables],
            **layout.arguments(*given[1:]),
            padding_ids=layout.padding_ids,
            argmaxes=_spread(argmaxes, layout.has_argmax),
        )
        dtype = dout.dtype
        gradients = [
            None
            if rows is None
            else KeyedGradient.from_rows(rows, dtype)
            if layout.missing
            else to_sparse(rows, dtype)
            if sparse
            else table_gradient(rows, dout, dtype, False, False)
            for rows, sparse in zip(found, layout.sparse, strict=True)
        ]
    if dout.is_cuda:
        remember_coalesced(gradients)
    if not layout.shares_tables:
        return gradients
    # Autograd would add the gradients of a table's features from the last to the first.
    totals: list[Tensor | None] = [None] * len(shapes)
    for gradient, place in zip(gradients[::-1], layout.tables[::-1], strict=True):
        totals[place] = gradient if totals[place] is None else _add(totals[place], gradient)
    return totals


def _weight_gradients(layout: _Layout, dout: Tensor, given: Tensors) -> list[Tensor]:
    columns = dout.split([given.tables[place].shape[1] for place in layout.tables], dim=1)
    with on_stream(dout.device):
        arguments = layout.arguments(*given[1:])
        gradients = [
            rk.embedding_bag_weights_backward(
                _borrow(given.tables[place]), dout=to_rowkit(columns[feature]), **layout.bag(arguments, feature)
            )
            for feature, place in enumerate(layout.tables)
            if layout.has_weights[feature]
        ]
        return list(map(to_torch, gradients))


# ---- What both routes keep for the backward pass ----


def _save(ctx: Any, given: Tensors, argmaxes: Sequence[Tensor]) -> None:
    needs_tables = any(weights.requires_grad for weights in given.weights)
    kept = [given.tables if needs_tables else (), *(list(map(unshared, part)) for part in given[1:]), argmaxes]
    ctx.save_for_backward(*(tensor for part in kept for tensor in part))
    ctx.counts = list(map(len, kept))
    ctx.shapes = list(map(_shape_for_gradient, given.tables))


def _shape_for_gradient(table: Tensor) -> Any:
    if not table.requires_grad:
        return None, table.shape[1]
    return table.table if isinstance(table, KeyedWeight) else table.shape


def _saved(ctx: Any) -> tuple[Tensors, list[Tensor]]:
    remaining = iter(ctx.saved_tensors)
    *parts, argmaxes = ([next(remaining) for _ in range(count)] for count in ctx.counts)
    return Tensors(*parts), argmaxes


# ---- The eager route ----


def _gradients(ctx: Any, dout: Tensor, given: Tensors, argmaxes: Sequence[Tensor]) -> list[Tensor | None]:
    """Those of the tables, and then those of the weights."""
    dweights = _weight_gradients(ctx.layout, dout, given) if given.tables else [None] * ctx.num_weights
    return [*_table_gradients(ctx.layout, dout, ctx.shapes, given, argmaxes), *dweights]


class RowkitEmbeddingFeatures(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, layout: _Layout, given: Tensors, *differentiable: Tensor) -> Tensor:
        """`differentiable` repeats the tables and the weights, since autograd does not look inside `given`."""
        result, *argmaxes = _look_up(layout, given, True)
        ctx.layout, ctx.num_weights = layout, len(given.weights)
        _save(ctx, given, argmaxes)
        return result

    @staticmethod
    def backward(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
        given, argmaxes = _saved(ctx)
        gradients = final_gradients(lambda: _gradients(ctx, dout, given, argmaxes), dout, *given.tables, *given.weights)
        return None, None, *gradients


class RowkitKeyedFeatures(RowkitEmbeddingFeatures):
    """Keyed features run eagerly in a compiled function too, which may go on to start the backward pass."""

    backward = staticmethod(torch._disable_dynamo(RowkitEmbeddingFeatures.backward))


# What `Function.apply` calls when no transform is at work.
_apply = super(torch.autograd.Function, RowkitEmbeddingFeatures).apply
_apply_keyed = super(torch.autograd.Function, RowkitKeyedFeatures).apply


# ---- The route for compilers and dispatch modes. A layout travels as the text of its arguments. ----


@functools.lru_cache(maxsize=256)
def _read_layout(text: str) -> _Layout:
    return _layout_of(*ast.literal_eval(text))


def _register(name: str) -> Any:
    def register(kernel: Any) -> Any:
        # An op that checks ids waits for the GPU, which a CUDA graph cannot record.
        op = torch.library.custom_op(f"rowkit::{name}", kernel, mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
        add_shortcut(getattr(torch.ops.rowkit, name).default, kernel)
        return op

    return register


@_register("embedding_features")  # type: ignore[untyped-decorator]
def _features_op(
    tables: list[Tensor],
    ids: list[Tensor],
    offsets: list[Tensor],
    weights: list[Tensor],
    layout: str,
    is_training: bool,
) -> list[Tensor]:
    return _look_up(_read_layout(layout), Tensors(tables, ids, offsets, weights), is_training)


def _count_examples(layout: _Layout, ids: list[Tensor], offsets: list[Tensor]) -> Any:
    return offsets[0].shape[0] - 1 if layout.has_offsets[0] else ids[0].shape[0]


@_features_op.register_fake  # type: ignore[untyped-decorator]
def _fake_features(
    tables: list[Tensor], ids: list[Tensor], offsets: list[Tensor], weights: list[Tensor], text: str, is_training: bool
) -> list[Tensor]:
    layout = _read_layout(text)
    batch = _count_examples(layout, ids, offsets)
    widths = [tables[place].shape[1] for place in layout.tables]
    maxima = [width for width, has_argmax in zip(widths, layout.has_argmax, strict=True) if has_argmax and is_training]
    argmaxes = [tables[0].new_empty((batch, width), dtype=torch.int32) for width in maxima]
    return [tables[0].new_empty((batch, sum(widths))), *argmaxes]


def _pair_shapes(num_rows: Sequence[int], widths: Sequence[int]) -> list[tuple[int | None, int]]:
    return [(None if rows < 0 else rows, width) for rows, width in zip(num_rows, widths, strict=True)]


@_register("embedding_features_backward")  # type: ignore[untyped-decorator]
def _backward_op(
    dout: Tensor,
    ids: list[Tensor],
    offsets: list[Tensor],
    weights: list[Tensor],
    argmaxes: list[Tensor],
    layout: str,
    num_rows: list[int],
    widths: list[int],
) -> list[Tensor]:
    """Return the gradients of the tables whose `num_rows` is not -1."""
    given, shapes = Tensors([], ids, offsets, weights), _pair_shapes(num_rows, widths)
    return [
        found for found in _table_gradients(_read_layout(layout), dout, shapes, given, argmaxes) if found is not None
    ]


@_backward_op.register_fake  # type: ignore[untyped-decorator]
def _fake_backward(dout: Tensor, *others: Any) -> list[Tensor]:
    layout, shapes = _read_layout(others[-3]), _pair_shapes(*others[-2:])
    sparse = dict(zip(layout.tables, layout.sparse, strict=True))
    return [
        empty_gradient(shape, dout, dout.dtype, sparse[place])
        for place, shape in enumerate(shapes)
        if shape[0] is not None
    ]


@_register("embedding_features_weights_backward")  # type: ignore[untyped-decorator]
def _weights_backward_op(
    dout: Tensor, tables: list[Tensor], ids: list[Tensor], offsets: list[Tensor], weights: list[Tensor], layout: str
) -> list[Tensor]:
    return _weight_gradients(_read_layout(layout), dout, Tensors(tables, ids, offsets, weights))


@_weights_backward_op.register_fake  # type: ignore[untyped-decorator]
def _fake_weights_backward(dout: Tensor, *others: Any) -> list[Tensor]:
    return [weights.new_empty(weights.shape) for weights in others[-2]]


def _save_for_op(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.layout = inputs[4]
    _save(ctx, Tensors(*inputs[:4]), output[1:])


def _gradients_of_op(ctx: Any, douts: list[Tensor]) -> tuple[Any, ...]:
    given, argmaxes = _saved(ctx)
    num_rows, widths = [-1 if rows is None else rows for rows, _ in ctx.shapes], [width for _, width in ctx.shapes]
    found = iter(_backward_op(douts[0], *given[1:], argmaxes, ctx.layout, num_rows, widths))
    keep_sums_sparse()
    dtables = [None if rows is None else next(found) for rows, _ in ctx.shapes]
    dweights = _weights_backward_op(douts[0], *given, ctx.layout) if given.tables else [None] * len(given.weights)
    return dtables, [None] * len(given.ids), [None] * len(given.offsets), dweights, None, None


_features_op.register_autograd(_gradients_of_op, setup_context=_save_for_op)


# ---- Quantised tables, which have no gradient ----


def _look_up_packed(layout: _Layout, given: Tensors, bits: Sequence[int], widths: Sequence[int]) -> Tensor:
    """`bits` and `widths` have an item for each feature."""
    with on_stream(given.tables[0].device):
        rows = tuple(map(to_rowkit, given.tables))
        tables = [
            extend.from_packed(rows[place], *form) for place, *form in zip(layout.tables, bits, widths, strict=True)
        ]
        return to_torch(layout.read(tables, layout.arguments(*given[1:])))


@_register("quantized_features")  # type: ignore[untyped-decorator]
def _quantized_op(
    tables: list[Tensor],
    ids: list[Tensor],
    offsets: list[Tensor],
    weights: list[Tensor],
    layout: str,
    bits: list[int],
    widths: list[int],
) -> Tensor:
    return _look_up_packed(_read_layout(layout), Tensors(tables, ids, offsets, weights), bits, widths)


@_quantized_op.register_fake  # type: ignore[untyped-decorator]
def _fake_quantized(tables: list[Tensor], ids: list[Tensor], offsets: list[Tensor], *others: Any) -> Tensor:
    _, text, _, widths = others
    return tables[0].new_empty((_count_examples(_read_layout(text), ids, offsets), sum(widths)), dtype=torch.float32)


# ---- Calls ----


def _is_training(given: Tensors) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (*given.tables, *given.weights))


def _call_eagerly(layout: _Layout, given: Tensors) -> Tensor:
    if _is_training(given):
        return (_apply_keyed if layout.missing else _apply)(layout, given, *given.tables, *given.weights)
    return _look_up(layout, given, False)[0]


def call_features(features: tuple[Feature, ...], has_matrix: bool, given: Tensors) -> Tensor:
    """The tensors are plain ones, and the tables are floats of one dtype."""
    if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack():
        return torch.ops.rowkit.embedding_features(*given, repr((features, has_matrix)), _is_training(given))[0]
    return _call_eagerly(_layout_of(features, has_matrix), given)


def call_quantized_features(
    features: tuple[Feature, ...], has_matrix: bool, given: Tensors, bits: list[int], widths: list[int]
) -> Tensor:
    """The tables are packed rows, and no weights need a gradient. The result is float32."""
    if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack():
        return torch.ops.rowkit.quantized_features(*given, repr((features, has_matrix)), bits, widths)
    return _look_up_packed(_layout_of(features, has_matrix), given, bits, widths)


def call_keyed_features(
    features: tuple[Feature, ...], has_matrix: bool, missing: tuple[str, ...], given: Tensors
) -> Tensor:
    """The tables are keyed weights of one dtype, and no feature skips. No compiler may trace this."""
    return _call_eagerly(_layout_of(features, has_matrix, missing), given)
