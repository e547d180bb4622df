"""Sorting and searching, along the last axis. NaN comes last."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .._core import dtypes, schema
from .._core.backend import HostArray
from .._core.dispatch import is_concrete
from .._core.op import Composite, Primitive
from .._core.shapes import Shaped, Spec
from .._core.symbolic import Symbol, shape_depends_on_values
from .._core.tensor import Tensor
from . import basic, comparison, folds, indexing, views

_MOST_PLACES, _MOST_RUNS = 64, 3  # beyond which a sort is quicker than a partition


def open_grid(x: Tensor, axis: int, index: Tensor) -> list[Tensor]:
    """Index tensors that take `index` along one axis of x, and every place along the others."""
    return [
        index if each == axis else views.reshaped(basic.counting(size, x.device), (size,) + (1,) * (x.ndim - 1 - each))
        for each, size in enumerate(x.shape)
    ]


def _sort_gradient(g: Tensor, x: Tensor) -> views.Patch:
    indices = open_grid(x, x.ndim - 1, argsort(x))
    return views.Patch((), lambda total: indexing.scatter(total, g, *indices, axis=0, combine="add", unique=True))


def _wide(x: HostArray) -> HostArray:
    return x.astype(dtypes.widened(x.dtype), copy=False)


def _numpy_sort(x: HostArray, out: HostArray | None = None) -> HostArray:
    result = _wide(x).copy() if out is None or dtypes.is_half(x.dtype) else out
    result[...] = x
    result.sort()
    if dtypes.KIND[x.dtype] == "f" and (zeros := x == 0).any():  # NumPy's quick sort mixes up 0 and -0
        result[result == 0] = x[zeros]
    return result


def _numpy_argsort(x: HostArray) -> HostArray:
    """NumPy's unstable sort is vectorised, and beats its stable one even after the ties are put right."""
    x, length = _wide(x), x.shape[-1]
    if x.itemsize <= 2 or x.dtype.kind == "c" or not 1024 <= length < 1 << 31:
        return np.argsort(x, kind="stable")
    order, ordered = np.argsort(x), np.sort(x)
    rises = (ordered[..., 1:] != ordered[..., :-1]) & (ordered[..., :-1] == ordered[..., :-1])
    if not rises.all():
        order[..., 1:] |= np.cumsum(rises, -1) << 32
        order.sort()
        order &= 0xFFFFFFFF
    return order


def _runs(kth: tuple[int, ...]) -> list[tuple[int, int]]:
    """The first and the last of each run of neighbours."""
    return [*zip((k for k in kth if k - 1 not in kth), (k for k in kth if k + 1 not in kth))]


def _numpy_partition(x: HostArray, kth: tuple[int, ...], out: HostArray | None = None) -> HostArray:
    """NumPy's selection is vectorised only for one place, so each place takes a turn on the part that is left."""
    if len(kth) > _MOST_PLACES or len(runs := _runs(kth)) > _MOST_RUNS:
        return _numpy_sort(x, out)
    result = _wide(x).copy() if out is None or dtypes.is_half(x.dtype) else out
    result[...], done = x, 0
    for first, last in runs:
        if first > done:
            result[..., done:].partition(first - done)
        if first == done or last > first:
            result[..., first:].partition(last - first)
            result[..., first:last].sort()
        done = last + 1
    return result


def _partition_gradient(g: Tensor, x: Tensor, out: Tensor) -> views.Patch:
    return _sort_gradient(indexing.gather(g, *open_grid(x, x.ndim - 1, argsort(out)), axis=0), x)


def _are_places(kth: tuple[int, ...], inputs: Sequence[Spec]) -> bool:
    is_sound = type(kth) is tuple and all(type(k) is int and 0 <= k < inputs[0].shape[-1] for k in kth)
    return is_sound and list(kth) == sorted(set(kth))


def _infer_search(ordered: Shaped, values: Shaped, side: str) -> Spec:
    if len(ordered.shape) != 1:
        raise ValueError(f"searchsorted: the sorted tensor must be a vector, not of shape {ordered.shape}")
    return Spec(values.shape, dtypes.int64)


def _contains(values: Tensor, known: Tensor) -> Tensor:
    known = sort(known)
    return comparison.equal(indexing.gather(known, searchsorted(known[:-1], values, side="left"), axis=0), values)


def _repeated(x: Tensor, counts: Tensor, axis: int) -> Tensor:
    if not is_concrete(counts):
        raise shape_depends_on_values("repeat")
    if counts.size and folds.smallest(counts, axes=(0,), dtype=counts.dtype) < 0:
        raise ValueError("repeat: counts cannot be negative")
    ends = folds.running_total(counts, axis=0, dtype=counts.dtype)
    places = basic.counting(int(ends[-1]) if counts.size else 0, x.device)
    return indexing.gather(x, searchsorted(ends, places, side="right"), axis=axis)


sort: Primitive[Tensor] = Primitive(
    "sort",
    "x",
    "The elements in ascending order.",
    infer=lambda x: Spec(x.shape, x.dtype),
    gradient=(_sort_gradient,),
    numpy=_numpy_sort,
)
argsort: Primitive[Tensor] = Primitive(
    "argsort",
    "x",
    "The places of the elements in ascending order. Equal elements keep their order.",
    infer=lambda x: Spec(x.shape, dtypes.int64),
    gradient=(None,),
    numpy=_numpy_argsort,
)
partition: Primitive[Tensor] = Primitive(
    "sorting.partition",
    "x",
    "The elements with those at the places `kth` as in sorted order, and none larger before them.",
    infer=lambda x, kth: Spec(x.shape, x.dtype),
    gradient=(_partition_gradient,),
    numpy=_numpy_partition,
    attributes={"kth": _are_places},
)
argpartition: Primitive[Tensor] = Primitive(
    "sorting.argpartition",
    "x",
    "Places that partition the elements about those in `kth`.",
    infer=lambda x, kth: Spec(x.shape, dtypes.int64),
    gradient=(None,),
    numpy=lambda x, kth: np.argpartition(_wide(x), kth) if kth else _numpy_argsort(x),
    attributes={"kth": _are_places},
)
searchsorted: Primitive[Tensor] = Primitive(
    "searchsorted",
    "ordered values",
    'Where each value would go in a sorted vector: on the "left" or the "right" `side` of its equals.',
    infer=_infer_search,
    gradient=(None, None),
    numpy=lambda ordered, values, side: np.searchsorted(_wide(ordered), _wide(values), side),
    attributes={"side": schema.one_of("left", "right")},
)
contains = Composite(
    "isin",
    "values known",
    "Whether each value is in a vector that is not empty.",
    expand=_contains,
    infer=lambda values, known: Spec(values.shape, dtypes.bool_),
    numpy=lambda values, known: np.isin(_wide(values), _wide(known)),
)
repeat = Composite(
    "repeat",
    "x counts:int64",
    "Each slice along an axis, as often as its int64 count says. It waits for the device.",
    expand=_repeated,
    infer=lambda x, counts, axis: Spec((*x.shape[:axis], Symbol("count"), *x.shape[axis + 1 :]), x.dtype),  # type: ignore[arg-type]
    numpy=lambda x, counts, axis: np.repeat(x, counts, axis),
    attributes={"axis": schema.axis},
)
