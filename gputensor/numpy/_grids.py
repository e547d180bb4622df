"""Grids of coordinates and of indices."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from .._api import creation, elementwise, manipulation, searching, subscripts
from .._api.conversion import asarray
from .._api.operands import TensorLike, device_of, tensor, weak_type
from .._core import dtypes, shapes
from .._core.dtypes import DTypeLike
from .._core.errors import UnsupportedDataError
from .._core.scalar import Fault
from .._core.settings import using
from .._core.shapes import ShapeLike
from .._core.symbolic import same
from .._core.tensor import Tensor
from .._ops import basic, views
from ._common import Arrays, as_order, as_scalar, tensors, true_places
from ._creation import array
from ._routing import routed

T = TypeVar("T")

_OUTSIDE = Fault(ValueError, "an index lies outside the shape given to unravel_index or ravel_multi_index")


def _open(vectors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Each vector along an axis of its own."""
    count = len(vectors)
    return tuple(views.reshaped(x, (1,) * n + (x.size,) + (1,) * (count - 1 - n)) for n, x in enumerate(vectors))


def _dense(vectors: Sequence[Tensor], dtype: DTypeLike) -> Tensor:
    result = creation.empty((len(vectors), *[x.size for x in vectors]), dtype=dtype, device=device_of(*vectors))
    for n, line in enumerate(_open(vectors)):
        result[n] = line
    return result


def _spaced(part: slice) -> Tensor:
    """The values that a slice names. An imaginary step is a count, and then the end is included."""
    start, step = 0 if part.start is None else part.start, 1 if part.step is None else part.step
    if isinstance(step, (complex, np.complexfloating)) or (isinstance(step, Tensor) and step.dtype.kind == "c"):
        return creation.linspace(start, part.stop, int(abs(complex(step))))
    return creation.arange(start, part.stop, step)


class _Grid:
    """Indexed with slices, it gives their coordinates: `mgrid` in one dense tensor, `ogrid` as open vectors."""

    def __init__(self, *, sparse: bool) -> None:
        self.sparse = sparse

    def __getitem__(self, key: slice | Sequence[slice]) -> Any:
        if isinstance(key, slice):
            return _spaced(key)
        vectors = [_spaced(part) for part in key]
        dtype = dtypes.result_type([dtypes.int64, *[x.dtype for x in vectors]])
        return _open([basic.cast(x, dtype) for x in vectors]) if self.sparse else _dense(vectors, dtype)


class _Joiner:
    """Indexed with tensors, numbers and slices, it joins them. A leading "axis,ndmin,first" string says how."""

    def __init__(self, *settings: int) -> None:
        self._settings = settings

    def _counterpart(self, *key: object) -> object:
        return (np.r_ if self is r_ else np.c_)[key]

    def __getitem__(self, key: object) -> Tensor:
        return _joined(self, *(key if isinstance(key, tuple) else [key]))

    def _join(self, *key: object) -> Tensor:
        items, settings = list(key), self._settings
        if items and isinstance(items[0], str):
            if items[0] in ("r", "c"):
                raise UnsupportedDataError(f"r_: {items[0]!r} asks for a numpy.matrix")
            given = tuple(map(int, str(items.pop(0)).split(",")))
            settings = given + settings[len(given) :]
        axis, ndmin, first = settings
        with using(device_of(*items)):
            items = [_spaced(item) if isinstance(item, slice) else item for item in items]
            dtype = dtypes.result_type([weak_type(x) or tensor(x).dtype for x in items])
            pieces = [asarray(item, dtype=dtype) for item in items]
        for n, piece in enumerate(pieces):
            extra = max(ndmin - piece.ndim, 0)
            if extra and not -extra - 1 <= first <= extra:
                raise ValueError(f"r_: shape {piece.shape} cannot start at axis {first} of {ndmin}")
            before = first % (extra + 1)
            pieces[n] = views.reshaped(piece, (1,) * before + piece.shape + (1,) * (extra - before))
        return manipulation.concat(pieces, axis=axis)


_joined = routed(_Joiner._join, lambda args: ("numpy.r_", args[0]._counterpart, args[1:]))

mgrid, ogrid = _Grid(sparse=False), _Grid(sparse=True)
r_, c_ = _Joiner(0, 1, -1), _Joiner(-1, 2, 0)
mgrid.__doc__ = """`mgrid[0:2, 0:1:5j]` stacks a grid of coordinates for each slice. An imaginary step is a count."""
ogrid.__doc__ = """`ogrid[0:2, 0:3]` gives the coordinates of `mgrid` as one vector for each axis, which broadcast."""
r_.__doc__ = """`r_[x, 0, 1:4]` joins tensors, numbers and ranges along the first axis."""
c_.__doc__ = """`c_[x, y]` joins along the last axis, with vectors as columns."""


def meshgrid(*xi: TensorLike, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Tensor, ...]:
    """Coordinate grids from coordinate vectors. With `"xy"` the first two axes are swapped.

    Dense grids that are not copied are read-only, unlike NumPy's.
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing must be 'xy' or 'ij', not {indexing!r}")
    grids = _open(tensors("meshgrid", *xi))
    if indexing == "xy" and len(grids) > 1:
        grids = tuple(views.moved(grid, 0, 1) for grid in grids)
    grids = grids if sparse else manipulation.broadcast_arrays(*grids)
    return tuple(map(basic.copy, grids)) if copy else grids


def indices(dimensions: ShapeLike, dtype: DTypeLike = int, sparse: bool = False) -> Any:
    """For each axis of a shape, every element's index along it."""
    vectors = [asarray(creation.arange(size), dtype=dtype) for size in shapes.as_shape("indices", dimensions)]
    return _open(vectors) if sparse else _dense(vectors, dtype)


def fromfunction(function: Callable[..., T], shape: ShapeLike, *, dtype: DTypeLike = float, **kwargs: object) -> T:
    """The function's result for the `indices` of a shape."""
    return function(*indices(shape, dtype), **kwargs)


def ix_(*args: TensorLike) -> tuple[Tensor, ...]:
    """Indices that select every combination of these vectors of integers or booleans."""
    vectors = tensors("ix_", *args)
    if any(x.ndim != 1 for x in vectors):
        raise ValueError(f"ix_: expected vectors, got shapes {[x.shape for x in vectors]}")
    vectors = [true_places("ix_", given, x) if x.dtype == dtypes.bool_ else x for given, x in zip(args, vectors)]
    return _open([basic.cast(x, dtypes.int64) if same(x.size, 0) else x for x in vectors])


def _triangle(n: int, k: int, m: int | None, *, lower: bool) -> tuple[Tensor, ...]:
    """`nonzero` of a triangle. Its size is known, so there is no need to wait for a count."""
    height, width = (max(operator.index(each), 0) for each in (n, n if m is None else m))
    left = np.clip(np.arange(height) + operator.index(k) + 1, 0, width)
    ends = np.cumsum(left if lower else width - left)
    after = asarray(ends)
    places = basic.counting(int(ends[-1]) if height else 0, after.device)
    rows = searching.searchsorted(after, places, side="right")
    return rows, places - asarray(ends - (left if lower else width))[rows]


def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Tensor, ...]:
    """The rows and columns of the elements up to the `k`th diagonal."""
    return _triangle(n, k, m, lower=True)


def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Tensor, ...]:
    """The rows and columns of the elements from the `k`th diagonal on."""
    return _triangle(n, operator.index(k) - 1, m, lower=False)


def _matrix(name: str, arr: TensorLike) -> Tensor:
    x = tensor(arr)
    if x.ndim != 2:
        raise ValueError(f"{name}: expected a matrix, got shape {x.shape}")
    return x


def tril_indices_from(arr: TensorLike, k: int = 0) -> tuple[Tensor, ...]:
    """`tril_indices` for the shape of a matrix."""
    x = _matrix("tril_indices_from", arr)
    with using(x.device):
        return tril_indices(x.shape[0], k, x.shape[1])


def triu_indices_from(arr: TensorLike, k: int = 0) -> tuple[Tensor, ...]:
    """`triu_indices` for the shape of a matrix."""
    x = _matrix("triu_indices_from", arr)
    with using(x.device):
        return triu_indices(x.shape[0], k, x.shape[1])


def diag_indices(n: int, ndim: int = 2) -> tuple[Tensor, ...]:
    """The indices of the main diagonal."""
    return (creation.arange(n),) * ndim


def diag_indices_from(arr: TensorLike) -> tuple[Tensor, ...]:
    """`diag_indices` for a tensor whose axes all have one length."""
    x = tensor(arr)
    if x.ndim < 2 or any(size != x.shape[0] for size in x.shape):
        raise ValueError(f"diag_indices_from: expected two or more axes of one length, got shape {x.shape}")
    return (basic.counting(x.shape[0], x.device),) * x.ndim


def as_places(name: str, index: Tensor) -> Tensor:
    if index.dtype.kind not in "biu" and index.size:
        raise TypeError(f"{name}: indices must be integers, not {index.dtype}")
    return basic.cast(index, dtypes.int64)


def confined(name: str, index: Tensor, size: int, mode: str) -> Tensor:
    """Indices wrapped or clipped into range. With the mode "raise" they stay as they are, for the caller to check."""
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"{name}: mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    index = as_places(name, index)
    return index if mode == "raise" else index % size if mode == "wrap" else elementwise.clip(index, 0, size - 1)


def _inside(index: Tensor, size: int) -> Tensor:
    return basic.require((index >= 0) & (index < size), index, fault=_OUTSIDE)


def unravel_index(indices: TensorLike, shape: ShapeLike, order: str = "C") -> tuple[Tensor, ...]:
    """The index along each axis, for places in the flattened tensor.

    A place outside the shape is a `ValueError`. A GPU raises that at the next wait.
    """
    sizes, step = shapes.as_shape("unravel_index", shape), -1 if as_order("unravel_index", order) == "F" else 1
    places = _inside(as_places("unravel_index", tensor(indices)), math.prod(sizes))
    return tuple(subscripts.unravel(places, sizes[::step])[::step]) if sizes else ()


def ravel_multi_index(
    multi_index: Arrays, dims: ShapeLike, mode: str | Sequence[str] = "raise", order: str = "C"
) -> Tensor:
    """The places in the flattened tensor, for an index along each axis.

    With the mode "raise", an index outside `dims` is a `ValueError`. A GPU raises that at the next wait.
    """
    name, sizes = "ravel_multi_index", shapes.as_shape("ravel_multi_index", dims)
    parts, modes = tensors(name, *multi_index), [mode] * len(sizes) if isinstance(mode, str) else mode
    if not len(parts) == len(modes) == len(sizes):
        raise ValueError(f"{name}: expected an index and a mode for each of {len(sizes)} axes")
    places = array(0, device=device_of(*parts))
    for index, size, how in list(zip(parts, sizes, modes))[:: -1 if as_order(name, order) == "F" else 1]:
        places = places * size + _inside(confined(name, index, size, how), size)
    return as_scalar(places)
