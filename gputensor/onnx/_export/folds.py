"""Reductions, running totals, sorting and searching."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from ..._core import dtypes, shapes
from ..._core.dtypes import DType
from ..._core.op import Fold
from ..._core.scalar import select
from ..._core.shapes import Spec
from ..._core.symbolic import is_symbolic
from ..._core.tensor import Tensor
from ..._jit.control import scan, while_loop
from ..._ops import basic, comparison, folds, indexing, ordering, views
from . import arrays, scalars
from .builder import Builder, Inexpressible, Wire, roomy
from .table import EXPANSIONS, expansion, rule

Axes = tuple[int, ...]
_LONGEST_SUM = 8192  # in float32. Runtimes add in order and not pairwise, so their error grows with the length


def _reduced(b: Builder, op: str, x: Wire, axes: Axes) -> Wire:
    return b.op(op, x, shape=shapes.without(x.shape, axes), axes=list(axes), keepdims=0) if axes else x


def _is_nan(b: Builder, x: Wire) -> Wire:
    return scalars.apply(b, lambda x: x != x, x)


def _converted(b: Builder, x: Wire, dtype: DType) -> Wire:
    """In the dtype that a fold accumulates in."""
    return scalars.apply(b, lambda x: basic.astype.expression(x, dtype=dtypes.widened(dtype)), x)


@rule(folds.total)
def _sum(b: Builder, result: Spec, x: Wire, axes: Axes, dtype: DType) -> Wire | None:
    if dtype.kind == "c":
        return None
    is_small, x = x.dtype.itemsize <= 2 and x.dtype.kind in "biu", _converted(b, x, dtype)
    count = math.prod(x.shape[axis] for axis in axes)
    if dtypes.is_inexact(dtype) and (is_symbolic(count) or count > _LONGEST_SUM):
        x = b.cast(x, dtypes.float64)
    if dtypes.is_inexact(dtype) or not axes:
        return b.cast(_reduced(b, "ReduceSum", x, axes), dtype)
    if dtype == dtypes.bool_ or (is_small and dtype.itemsize > 2):
        return b.cast(_reduced(b, "ReduceSum", b.cast(x, dtypes.int64), axes), dtype)
    # ONNX Runtime sums integers in floating point, which neither wraps nor keeps 64 bits. Its products do both.
    x = arrays.permute(b, x, _last(x.ndim, axes))
    rows, ones = arrays.reshape(b, x, (math.prod(result.shape), count)), arrays.full(b, 1, (count, 1), x.dtype)
    return arrays.reshape(b, b.op("MatMul", rows, ones, shape=(rows.shape[0], 1)), result.shape)


def _last(ndim: int, axes: Axes) -> Axes:
    return (*shapes.without(tuple(range(ndim)), axes), *axes)


@rule(folds.product)
def _product(b: Builder, result: Spec, x: Wire, axes: Axes, dtype: DType) -> Wire | None:
    if dtypes.KIND[dtype] not in "bf":  # integers would be multiplied in floating point
        return None
    return b.cast(_reduced(b, "ReduceProd", _converted(b, x, dtype), axes), dtype)


@rule(folds.running_total)
def _running_total(b: Builder, result: Spec, x: Wire, axis: int, dtype: DType) -> Wire | None:
    if dtype.kind == "c":
        return None
    return b.cast(b.op("CumSum", _converted(b, x, dtype), b.constant(axis), shape=x.shape), dtype)


def _by_parts(op: Fold, x: Tensor, dtype: DType, **attributes: object) -> Tensor:
    x, real = basic.cast(x, dtype), dtypes.real_of(dtype)
    if dtype.kind != "c":
        return op(x, dtype=dtype, **attributes)
    return basic.make_complex(*(op(views.part(x, imaginary=each), dtype=real, **attributes) for each in (False, True)))


EXPANSIONS[folds.total] = functools.partial(_by_parts, folds.total)
EXPANSIONS[folds.running_total] = functools.partial(_by_parts, folds.running_total)


def _multiplied(rows: Tensor, dtype: DType) -> tuple[Tensor, Tensor]:
    """The product of the rows, and the running product."""
    rows = basic.cast(rows, dtypes.widened(dtype))
    step = lambda total, row: (total * row,) * 2
    return scan(step, basic.filled(1, rows.shape[1:], rows.dtype, rows.device), rows)


@expansion(folds.product)
def _product_in_turn(x: Tensor, axes: Axes, dtype: DType) -> Tensor:
    shape = (*shapes.without(x.shape, axes), math.prod(x.shape[axis] for axis in axes))
    rows = views.reshaped(views.permute_dims(x, axes=_last(x.ndim, axes)), shape)
    return basic.cast(_multiplied(views.moved(rows, len(shape) - 1, 0), dtype)[0], dtype)


@expansion(folds.running_product)
def _running_product(x: Tensor, axis: int, dtype: DType) -> Tensor:
    return basic.cast(views.moved(_multiplied(views.moved(x, axis, 0), dtype)[1], 0, axis), dtype)


def _check_not_empty(b: Builder, name: str, x: Wire, axes: Axes) -> None:
    if is_symbolic(count := math.prod(x.shape[axis] for axis in axes)):
        failed = scalars.apply(b, lambda n: n == 0, arrays.size(b, count))
        b.check(failed, f"{name}: no elements to reduce along axes {axes} of shape {x.shape}")


def _extreme(op: str, b: Builder, result: Spec, x: Wire, axes: Axes, dtype: DType) -> Wire:
    _check_not_empty(b, op[-3:].lower(), x, axes)
    found = _reduced(b, op, arrays.ordered(b, x := _converted(b, x, dtype)), axes)
    if dtype == dtypes.uint64:
        return b.cast(arrays.ordered(b, b.cast(found, dtype)), dtype)
    if dtypes.is_inexact(dtype):  # ONNX does not say what becomes of NaN
        has_nan = _reduced(b, "ReduceMax", _is_nan(b, x), axes)
        found = scalars.apply(b, lambda nan, x: select(nan, math.nan, x), has_nan, found)
    return b.cast(found, dtype)


def _place(op: str, b: Builder, result: Spec, x: Wire, axes: Axes, dtype: DType) -> Wire:
    _check_not_empty(b, op.lower(), x, axes)

    def first(op: str, x: Wire) -> Wire:
        return b.op(op, x, shape=result.shape, dtype=dtypes.int64, axis=axes[0], keepdims=0)

    found = first(op, arrays.ordered(b, x))
    if dtypes.is_inexact(x.dtype):
        nan = _is_nan(b, b.cast(x, roomy(x.dtype)))
        found = b.op("Where", _reduced(b, "ReduceMax", nan, axes), first("ArgMax", nan), found)
    return b.cast(found, dtype)


rule(folds.largest)(functools.partial(_extreme, "ReduceMax"))
rule(folds.smallest)(functools.partial(_extreme, "ReduceMin"))
rule(folds.argmax)(functools.partial(_place, "ArgMax"))
rule(folds.argmin)(functools.partial(_place, "ArgMin"))


def _picked(b: Builder, x: Wire, order: Wire) -> Wire:
    return b.op("GatherElements", x, order, axis=-1)


@rule(ordering.argsort, ordering.argpartition)
def _argsort(b: Builder, result: Spec, x: Wire, **_: object) -> Wire:
    def order(keys: Wire) -> Wire:  # TopK is stable
        results = [Spec(x.shape, keys.dtype), Spec(x.shape, dtypes.int64)]
        return b.several("TopK", [keys, arrays.vector(b, x.shape[-1:])], results, largest=0)[1]

    keys = b.cast(arrays.ordered(b, x), roomy(x.dtype))
    if not dtypes.is_inexact(x.dtype):
        return order(keys)
    first = order(scalars.apply(b, lambda x: select(x != x, math.inf, x), keys))
    return _picked(b, first, order(_picked(b, b.cast(_is_nan(b, keys), dtypes.int32), first)))


@rule(ordering.sort, ordering.partition)
def _sort(b: Builder, result: Spec, x: Wire, **_: object) -> Wire:
    return _picked(b, x, _argsort(b, result, x))


@expansion(ordering.searchsorted)
def _search(ordered: Tensor, values: Tensor, side: str) -> Tensor:
    """A binary search for all the values at once."""
    if ordered.dtype.kind == "c":
        raise Inexpressible
    spare = indexing.concat(ordered, basic.filled(0, (1,), ordered.dtype, ordered.device), axis=0)

    def before(a: Tensor, b: Tensor) -> Tensor:
        return (a < b) | (comparison.isnan(b) & ~comparison.isnan(a))

    def halve(state: Sequence[Tensor]) -> Sequence[Tensor]:
        low, high, most = state
        met = indexing.gather(spare, middle := (low + high) // 2, axis=0)
        is_later = (low < high) & (before(met, values) if side == "left" else ~before(values, met))
        return basic.where(is_later, middle + 1, low), basic.where(is_later, high, middle), most // 2

    fill = functools.partial(basic.filled, dtype=dtypes.int64, device=ordered.device)
    start = fill(0, values.shape), fill(ordered.shape[0], values.shape), fill(ordered.shape[0], ())
    return while_loop(lambda state: state[2] > 0, halve, start)[0]  # type: ignore[no-any-return]
