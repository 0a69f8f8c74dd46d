"""Layers that hold one Parameter, ``embedding_table``, and look rows up in it."""

from typing import Any

import rowkit as rk
from rowkit.extend import wrap

from ... import _checks, _devices, _dtypes, _precision, context, ops
from ...common import Parameter, Tensor
from ...common.initializer import Init, initializer
from ...ops.operations._segments import check_segment_ids
from ..cell import Cell
from .basic import _shortened

__all__ = ["Embedding", "EmbeddingLookup", "MultiFieldEmbeddingLookup"]


class _Table(Cell):
    # The rows are converted instead, which keeps the cost and the gradient sparse.
    _converts_parameters = False

    def __init__(self, vocab_size: int, embedding_size: int, init: Init, dtype: rk.DType) -> None:
        super().__init__()
        self.vocab_size = _checks.positive_integer(type(self).__name__, "vocab_size", vocab_size)
        self.embedding_size = _checks.positive_integer(type(self).__name__, "embedding_size", embedding_size)
        self.embedding_table = Parameter(initializer(init, (vocab_size, embedding_size), dtype), "embedding_table")

    def _in_float_type(self, rows: rk.Tensor) -> Tensor:
        return wrap(Tensor, _precision.as_float(rows, self._cell_float_type))


class Embedding(_Table):
    """Looks ids up as ``Gather`` does, with a dense gradient. With ``use_one_hot``, a bad id gives zeros.

    Row ``padding_idx`` starts as zeros, and is trained like any other. As in MindSpore, the table is float32 whatever
    ``dtype`` says, unless ``embedding_table`` is a Tensor.
    """

    def __init__(
        self,
        vocab_size: int,
        embedding_size: int,
        use_one_hot: bool = False,
        embedding_table: Init = "normal",
        dtype: rk.DType = rk.float32,
        padding_idx: int | None = None,
    ) -> None:
        if not isinstance(dtype, rk.DType):
            raise TypeError(f"Embedding: dtype must be one of MindSpore's dtypes, not {dtype!r}")
        super().__init__(vocab_size, embedding_size, embedding_table, rk.float32)
        self.use_one_hot = _checks.flag("Embedding", "use_one_hot", use_one_hot)
        self.dtype = dtype
        self.padding_idx = padding_idx
        if padding_idx is not None:
            if not 0 <= _checks.integer("Embedding", "padding_idx", padding_idx) < vocab_size:
                raise ValueError(f"Embedding: padding_idx is {padding_idx}, outside [0, {vocab_size})")
            self.embedding_table[padding_idx] = 0

    def construct(self, ids: Tensor) -> Tensor:
        """Return the rows, in the shape of ``ids`` followed by ``embedding_size``."""
        if not self.use_one_hot:
            return self._in_float_type(ops.gather(self.embedding_table, ids, 0))
        _checks.tensors("Embedding", ids=ids)
        table, ids = _devices.on_target(self.embedding_table, ids)
        return self._in_float_type(rk.gather(table, ids, bounds="skip"))


class EmbeddingLookup(_Table):
    """Looks ids up, with a RowTensor for the gradient unless ``sparse`` is false, which needs ``target="DEVICE"``.

    A bad id gives zeros with ``target="CPU"``, and means what it does to ``Gather`` with ``"DEVICE"``. ``max_norm``
    shortens the vectors that are returned, not the table. The options for parallel training change nothing.
    """

    BATCH_SLICE = "batch_slice"
    FIELD_SLICE = "field_slice"
    TABLE_ROW_SLICE = "table_row_slice"
    TABLE_COLUMN_SLICE = "table_column_slice"

    def __init__(
        self,
        vocab_size: int,
        embedding_size: int,
        param_init: Init = "normal",
        target: str = "CPU",
        slice_mode: str = BATCH_SLICE,
        manual_shapes: tuple[int, ...] | None = None,
        max_norm: float | None = None,
        sparse: bool = True,
        dtype: rk.DType = rk.float32,
        *,
        vocab_cache_size: int = 0,
    ) -> None:
        owner = type(self).__name__
        self.sparse = _checks.flag(owner, "sparse", sparse)
        self.target = _checks.choice(owner, "target", target, ("CPU", "DEVICE"))
        if target == "CPU" and not sparse:
            raise ValueError(f"{owner}: sparse=False needs target='DEVICE'")
        self.max_norm = None if max_norm is None else _checks.real(owner, "max_norm", max_norm, "positive")
        self.vocab_cache_size = _checks.integer(owner, "vocab_cache_size", vocab_cache_size)
        super().__init__(vocab_size, embedding_size, param_init, dtype)

    def construct(self, indices: Tensor) -> Tensor:
        """Return the rows, in the shape of ``indices`` followed by ``embedding_size``."""
        return wrap(Tensor, self._rows(indices))

    def _rows(self, indices: Tensor) -> rk.Tensor:
        lookup = ops.EmbeddingLookup if self.target == "CPU" else ops.SparseGatherV2 if self.sparse else ops.Gather
        rows = rk.asarray(lookup()(self.embedding_table, indices, 0))
        if self.max_norm is not None:
            limit = rk.Tensor(self.max_norm, rk.float64 if rows.dtype is rk.float64 else rk.float32, rows.device)
            rows = _dtypes.converted(_shortened(rows, limit, -1), rows.dtype)
        return rk.asarray(self._in_float_type(rows))


class MultiFieldEmbeddingLookup(EmbeddingLookup):
    """Looks ids up, weights the rows, and merges those of each sample that belong to the same field.

    ``operator`` is ``"SUM"``, ``"MEAN"`` (the sum over the summed absolute weights) or ``"MAX"`` (of the rows whose
    weight is not zero). A field with no weight gives zeros. A bad field id is treated as a bad segment id is.
    """

    OPERATOR_SUM = "SUM"
    OPERATOR_MEAN = "MEAN"
    OPERATOR_MAX = "MAX"

    def __init__(
        self,
        vocab_size: int,
        embedding_size: int,
        field_size: int,
        param_init: Init = "normal",
        target: str = "CPU",
        slice_mode: str = EmbeddingLookup.BATCH_SLICE,
        feature_num_list: tuple[int, ...] | None = None,
        max_norm: float | None = None,
        sparse: bool = True,
        operator: str = OPERATOR_SUM,
        dtype: rk.DType = rk.float32,
    ) -> None:
        owner = type(self).__name__
        self.field_size = _checks.positive_integer(owner, "field_size", field_size)
        self.operator = _checks.choice(owner, "operator", operator, ("SUM", "MEAN", "MAX"))
        super().__init__(
            vocab_size, embedding_size, param_init, target, slice_mode, feature_num_list, max_norm, sparse, dtype
        )

    def construct(self, input_indices: Tensor, input_values: Tensor, field_ids: Tensor) -> Tensor:  # type: ignore[override]
        """Return (batch, field_size, embedding_size) for three inputs of shape (batch, seq)."""
        weights, fields = self._checked(input_indices, input_values, field_ids)
        weighted = weights * self._rows(input_indices)
        if self.operator == "SUM":
            return wrap(Tensor, self._merge(weighted, fields, "sum", 0))
        totals = self._merge(rk.abs(weights), fields, "sum", 0, width=1)
        if self.operator == "MEAN":
            merged = self._merge(weighted, fields, "sum", 0) / rk.where(totals == 0, 1, totals)
        else:
            merged = self._merge(weighted, rk.where(weights == 0, -1, fields), "max", float("-inf"))
        return wrap(Tensor, rk.where(totals == 0, 0, merged))

    def _checked(self, indices: Tensor, values: Tensor, field_ids: Tensor) -> tuple[rk.Tensor, rk.Tensor]:
        """Return the weights and the field ids on the target, in the shape (batch, seq, 1)."""
        owner = type(self).__name__
        inputs = {"input_indices": indices, "input_values": values, "field_ids": field_ids}
        _checks.tensors(owner, **inputs)
        for name, tensor in inputs.items():
            _checks.rank(owner, name, tensor, 2)
        _checks.dtype(owner, "input_values", values, self._cell_float_type or rk.float32)
        _checks.dtype(owner, "field_ids", field_ids, rk.int32)
        ids, weights, fields = map(rk.asarray, _devices.on_target(indices, values, field_ids))
        _checks.same_shape(f"{owner}: the three inputs must have the same shape", ids, weights, fields)
        if context._is_cpu_target():
            check_segment_ids(fields, self.field_size)
        return weights[..., None], fields[..., None]

    def _merge(self, terms: rk.Tensor, fields: rk.Tensor, reduce: Any, start: float, width: int = 0) -> rk.Tensor:
        """Reduce (batch, seq, width) to (batch, field_size, width). The width defaults to the table's."""
        # The batch's length comes in by broadcasting, because reading it would tie a graph to it.
        per_sample = rk.full_like(rk.sum(fields[:, :0], 1, keepdims=True), start, terms.dtype)
        initial = per_sample + rk.zeros((self.field_size, width or self.embedding_size), terms.dtype, terms.device)
        ids = fields + rk.zeros_like(terms, rk.int32)
        return rk.scatter_elements(initial, ids, terms, 1, reduce=reduce, bounds="skip")
