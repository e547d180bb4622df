"""Counting values into bins. Only `bincount`, and a rule that chooses the number of bins, wait for the device."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from .._api import standard as xp
from .._api.conversion import is_on_host
from .._api.manipulation import flattened
from .._api.operands import TensorLike, beside, device_of
from .._api.subscripts import accumulate
from .._core import dtypes, shapes
from .._core.dispatch import is_concrete
from .._core.dtypes import DType
from .._core.errors import UnsupportedDataError
from .._core.symbolic import same, shape_depends_on_values
from .._core.tensor import Tensor
from .._ops import views
from ._common import as_scalar
from ._statistics import cast, inexact, required, tensors
from ._statistics_quantiles import quantile

Limits: TypeAlias = tuple[float | Tensor, float | Tensor]


def _real(name: str, x: Tensor) -> Tensor:
    if x.dtype.kind == "c":
        raise UnsupportedDataError(f"{name} is not defined for {x.dtype}")
    return x


def _tally(index: Tensor, size: int, weights: Tensor | None) -> Tensor:
    """How many of the indices, or how much of their weight, each of `size` bins gets."""
    is_inexact = weights is not None and dtypes.is_inexact(weights.dtype)
    totals = xp.zeros(size, dtype=xp.result_type(weights, xp.float64) if is_inexact else xp.int64, device=index.device)
    accumulate(totals, index, 1 if weights is None else weights, "add")
    return totals


def _extremes(given: TensorLike, index: Tensor) -> tuple[int, int]:
    if is_on_host(given):
        values = np.asarray(given)
        return int(values.min()), int(values.max())
    if not is_concrete(index):
        raise shape_depends_on_values("bincount")
    least, most = xp.stack([xp.min(index), xp.max(index)]).tolist()
    return least, most


def bincount(x: TensorLike, /, weights: TensorLike | None = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, 2 and so on occurs in a vector, or the sum of its weights.

    For a tensor it waits for the device, and cannot be traced.
    """
    index, w = tensors("bincount", x, weights)
    if index.ndim != 1:
        raise ValueError(f"bincount: expected a vector, got shape {index.shape}")
    if index.size and index.dtype.kind not in "biu":
        raise TypeError(f"bincount: expected integers, not {index.dtype}")
    if operator.index(minlength) < 0:
        raise ValueError(f"bincount: minlength cannot be negative, got {minlength}")
    if w is not None and w.shape != index.shape:
        raise ValueError(f"bincount: weights of shape {w.shape} do not match values of shape {index.shape}")
    index = cast(index, xp.int64)
    least, most = _extremes(x, index) if index.size else (0, -1)
    if least < 0:
        raise ValueError(f"bincount: values cannot be negative, got {least}")
    return _tally(index, max(most + 1, operator.index(minlength)), None if w is None else inexact(_real("bincount", w)))


def digitize(x: TensorLike, bins: TensorLike, right: bool = False) -> Tensor:
    """The bin of each value, among edges that rise or fall. With `right`, a bin includes its larger edge.

    Edges that do neither are a `ValueError`. A GPU raises that at the next wait.
    """
    values, edges = (_real("digitize", each) for each in tensors("digitize", x, bins))
    if edges.ndim != 1:
        raise ValueError(f"digitize: bins must be a vector, got shape {edges.shape}")
    falling = xp.any(edges[:1] > edges[-1:])
    edges = xp.where(falling, edges[::-1], edges)
    edges = required(~(edges[:-1] > edges[1:]), edges, ValueError, "digitize: bins must only rise or only fall")
    place = xp.searchsorted(edges, values, side="left" if right else "right")
    return as_scalar(xp.where(falling, edges.size - place, place))


def _limits(name: str, x: Tensor, given: Any) -> Limits:
    """The outer edges: numbers as they were given, or else tensors."""
    if given is None and same(x.size, 0):
        return 0, 1
    low, high = (xp.min(x), xp.max(x)) if given is None else given
    message = f"{name}: the range must be finite, and its end not below its start"
    if is_on_host((low, high)):
        if not -math.inf < low <= high < math.inf:
            raise ValueError(f"{message}, got {given}")
        return (low - 0.5, high + 0.5) if low == high else (low, high)
    dtype = xp.result_type(low, high, 1.0)
    low, high = (cast(beside(name, end, x.device), dtype) for end in (low, high))
    low = required(xp.isfinite(low) & xp.isfinite(high) & (low <= high), low, ValueError, message)
    margin = cast(low == high, dtype) / 2
    return low - margin, high + margin


def _span(x: Tensor) -> float:
    return float(xp.max(x) - xp.min(x))


def _freedman_diaconis(x: Tensor) -> float:
    low, high = quantile(x, [0.25, 0.75]).tolist()
    return float(2.0 * (high - low) * x.size ** (-1 / 3))


def _doane(x: Tensor) -> float:
    n, deviation = x.size, float(xp.std(x))
    if n <= 2 or not deviation:
        return 0.0
    skew = float(xp.mean(((x - xp.mean(x)) / deviation) ** 3))
    return _span(x) / (1 + math.log2(n) + math.log2(1 + abs(skew) / math.sqrt(6 * (n - 2) / ((n + 1) * (n + 3)))))


def _stone(x: Tensor, limits: Limits) -> float:
    """The width with the least error under leave-one-out cross-validation."""
    n, span = x.size, _span(x)
    if not span:
        return 0.0
    risks = []
    for count in range(1, max(100, math.isqrt(n)) + 1):
        shares = histogram(x, count, limits)[0] / n
        risks.append((2 - (n + 1) * xp.sum(shares * shares)) / (span / count))
    return span / (int(xp.argmin(xp.stack(risks))) + 1)


# From the data and the outer edges, the width of a bin.
_RULES: dict[str, Callable[[Tensor, Limits], float]] = {
    "sqrt": lambda x, _: _span(x) / math.sqrt(x.size),
    "sturges": lambda x, _: _span(x) / (math.log2(x.size) + 1),
    "rice": lambda x, _: _span(x) / (2 * x.size ** (1 / 3)),
    "scott": lambda x, _: (24 * math.sqrt(math.pi) / x.size) ** (1 / 3) * float(xp.std(x)),
    "fd": lambda x, _: _freedman_diaconis(x),
    "auto": lambda x, _: min(max(_freedman_diaconis(x), _RULES["sqrt"](x, _) / 2), _RULES["sturges"](x, _)),
    "doane": lambda x, _: _doane(x),
    "stone": _stone,
}


def _chosen_count(name: str, rule: str, x: Tensor, low: float | Tensor, high: float | Tensor) -> int:
    if rule not in _RULES:
        raise ValueError(f"{name}: unknown rule {rule!r} for the bins; use one of {list(_RULES)}")
    # A count is a step function of the data.
    x, (low, high) = views.stop_gradient(x), (end.item() if isinstance(end, Tensor) else end for end in (low, high))
    inside = inexact(x[(x >= low) & (x <= high)])
    width = _RULES[rule](inside, (low, high)) if inside.size else 0
    if not width:
        return 1
    return math.ceil(float(high - low) / (width if dtypes.is_inexact(x.dtype) else max(width, 1)))


def _is_count(bins: object) -> bool:
    return not isinstance(bins, Sequence) and not getattr(bins, "ndim", 0)


def _even_edges(name: str, x: Tensor, count: object, limits: Limits, dtype: DType | None) -> Tensor:
    if not hasattr(count, "__index__"):
        raise TypeError(f"{name}: bins must be an integer or a vector of edges, not {count!r}")
    if operator.index(count) < 1:
        raise ValueError(f"{name}: the number of bins must be positive, got {count}")
    return xp.linspace(*limits, operator.index(count) + 1, dtype=dtype, device=x.device)


def _given_edges(name: str, x: Tensor, bins: TensorLike) -> Tensor:
    edges = beside(name, bins, x.device)
    if edges.ndim != 1:
        raise ValueError(f"{name}: the edges must be a vector, got shape {edges.shape}")
    return required(~(edges[:-1] > edges[1:]), edges, ValueError, f"{name}: the edges must not decrease")


def _prepared(
    name: str, a: TensorLike, bins: TensorLike | str, limits: TensorLike | None, weights: TensorLike | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The values, the edges and the weights, as vectors."""
    device = device_of(a, bins, weights)
    x = _real(name, beside(name, a, device))
    if weights is not None:
        weights = beside(name, weights, device)
        if weights.shape != x.shape:
            raise ValueError(f"{name}: weights of shape {weights.shape} do not match values of shape {x.shape}")
        weights = flattened(weights)
    x = flattened(cast(x, xp.uint8) if x.dtype == xp.bool else x)
    if not isinstance(bins, str) and not _is_count(bins):
        return x, _given_edges(name, x, bins), weights
    limits = _limits(name, x, limits)
    if isinstance(bins, str):
        if weights is not None:
            raise TypeError(f"{name}: no rule chooses the number of bins for weighted data")
        bins = _chosen_count(name, bins, x, *limits)
    dtype = xp.result_type(x, *limits, 1.0)
    edges = _even_edges(name, x, bins, limits, dtype)
    crowded = f"{name}: the range is too narrow for so many bins in this dtype"
    return x, required(~(edges[:-1] >= edges[1:]), edges, ValueError, crowded), weights


def _binned(columns: Sequence[Tensor], edges: Sequence[Tensor], weights: Tensor | None) -> Tensor:
    """The count or weight in each cell. The last bin of an axis includes its right edge."""
    index: Any = 0
    for column, bounds in zip(columns, edges):
        place = xp.searchsorted(bounds, column, side="right")
        index = index * (bounds.size + 1) + (xp.where(column == bounds[-1], place - 1, place) if bounds.size else place)
    shape = [bounds.size + 1 for bounds in edges]  # with a bin at each end for what falls outside
    return xp.reshape(_tally(index, math.prod(shape), weights), shape)[(slice(1, -1),) * len(shape)].copy()


def histogram_bin_edges(
    a: TensorLike, bins: TensorLike | str = 10, range: TensorLike | None = None, weights: TensorLike | None = None
) -> Tensor:
    """The edges that `histogram` uses."""
    return _prepared("histogram_bin_edges", a, bins, range, weights)[1]


def histogram(
    a: TensorLike,
    bins: TensorLike | str = 10,
    range: TensorLike | None = None,
    density: bool | None = None,
    weights: TensorLike | None = None,
) -> tuple[Tensor, Tensor]:
    """The count, weight or density in each bin, and the edges.

    `bins` is the edges, a number of equal bins over `range`, or the name of a rule for that number, such as "auto". A
    rule waits for the device, and cannot be traced. Complex values go to the host.
    """
    x, edges, w = _prepared("histogram", a, bins, range, weights)
    counts = _binned([x], [edges], w)
    if w is not None:
        counts = cast(counts, w.dtype)
    return counts / cast(xp.diff(edges), xp.float64) / xp.sum(counts) if density else counts, edges


def _histogram_of_columns(
    name: str, given: Sequence[TensorLike], bins: Any, limits: Any, density: bool | None, w: TensorLike | None
) -> tuple[Tensor, list[Tensor]]:
    *columns, weights = tensors(name, *given, w)
    found = shapes.distinct(x for x in (*columns, weights) if x is not None)
    if not columns or len(found) > 1 or columns[0].ndim != 1:
        raise ValueError(f"{name}: coordinates and weights must be vectors of one length, got shapes {found}")
    dtype = xp.result_type(*columns)
    columns = [_real(name, cast(column, dtype)) for column in columns]
    bins = [bins] * len(columns) if _is_count(bins) else bins
    limits = [None] * len(columns) if limits is None else limits
    if len(bins) != len(columns) or len(limits) != len(columns):
        raise ValueError(f"{name}: bins and range need one entry for each of the {len(columns)} dimensions")
    edges = [
        _even_edges(name, x, each, _limits(name, x, ends), None) if _is_count(each) else _given_edges(name, x, each)
        for x, each, ends in zip(columns, bins, limits)
    ]
    counts = cast(_binned(columns, edges, weights), xp.float64)
    if density:
        total = xp.sum(counts)
        for axis, bounds in enumerate(edges):
            counts = counts / xp.diff(bounds)[(..., *[None] * (len(edges) - 1 - axis))]
        counts = counts / total
    return counts, edges


def histogramdd(
    sample: TensorLike,
    bins: TensorLike = 10,
    range: TensorLike | None = None,
    density: bool | None = None,
    weights: TensorLike | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """The histogram of points, and each axis's edges. The points are a matrix's rows, or a list of coordinates."""
    points = tensors("histogramdd", sample, weights)[0]
    if points.ndim > 2:
        raise ValueError(f"histogramdd: expected a vector or a matrix, got shape {points.shape}")
    columns = [flattened(points)] if points.ndim < 2 else xp.unstack(points, axis=int(hasattr(sample, "shape")))
    return _histogram_of_columns("histogramdd", columns, bins, range, density, weights)


def histogram2d(
    x: TensorLike,
    y: TensorLike,
    bins: Any = 10,
    range: TensorLike | None = None,
    density: bool | None = None,
    weights: TensorLike | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The histogram of points in a plane, with `x` along its first axis, and the edges along `x` and `y`."""
    if not _is_count(bins) and len(bins) > 2:
        bins = [bins, bins]
    counts, edges = _histogram_of_columns("histogram2d", (x, y), bins, range, density, weights)
    return counts, edges[0], edges[1]
