"""Calling the user's own function on each element, line or region, from a Python loop."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .._api import creation, manipulation
from .._api.conversion import asarray
from .._api.host import values_of
from .._api.operands import TensorLike, beside, tensor
from .._core import dtypes, shapes
from .._core.dispatch import is_plain
from .._core.dtypes import DTypeLike, HostArray
from .._core.settings import using
from .._core.shapes import Shape, ShapeLike
from .._core.tensor import Tensor
from .._ops import views
from ._common import laid_out, tensors
from ._routing import routed


def _gathered(results: Sequence[object], shape: Shape, dtype: DTypeLike, beside_: Tensor) -> Tensor:
    """One result for each place of a shape. As in NumPy, the first one gives the dtype."""
    with using(beside_.device):
        joined = asarray(results, dtype=asarray(results[0]).dtype if dtype is None else dtype)
    return views.reshaped(joined, shape + joined.shape[1:])


def apply_along_axis(
    func1d: Callable[..., TensorLike], axis: int, arr: TensorLike, *args: object, **kwargs: object
) -> Tensor:
    """Calls a function on each line along an axis. The axes of its results take that axis's place."""
    x = tensor(arr)
    axis = shapes.as_axis("apply_along_axis", axis, x.ndim)
    lines = views.moved(x, axis, x.ndim - 1)
    if not math.prod(outer := lines.shape[:-1]):
        raise ValueError(f"apply_along_axis: shape {x.shape} has no lines along axis {axis}")
    result = _gathered([func1d(lines[place], *args, **kwargs) for place in np.ndindex(outer)], outer, None, x)
    own = range(len(outer), result.ndim)
    return laid_out(manipulation.moveaxis(result, own, range(axis, axis + len(own))), "C")


def apply_over_axes(func: Callable[[Tensor, int], TensorLike], a: TensorLike, axes: ShapeLike) -> Tensor:
    """Calls `func(a, axis)` for each axis in turn, putting back an axis that it removes."""
    x = tensor(a)
    for axis in shapes.integers(axes):
        result = tensor(func(x, shapes.as_axis("apply_over_axes", axis, x.ndim)))
        if result.ndim not in (x.ndim, x.ndim - 1):
            raise ValueError(f"apply_over_axes: the function turned shape {x.shape} into {result.shape}")
        x = result if result.ndim == x.ndim else manipulation.expand_dims(result, axis)
    return x


def piecewise(
    x: TensorLike,
    condlist: TensorLike,
    funclist: Sequence[TensorLike | Callable[..., TensorLike]] | Tensor | HostArray,
    *args: object,
    **kw: object,
) -> Tensor:
    """Each function, or constant, on the elements where its condition holds. One more serves where none does.

    A function for a piece waits for the device, and cannot be traced.
    """
    x = tensor(x)
    masks = beside("piecewise", condlist, x.device).astype(dtypes.bool_)
    masks = masks[None] if masks.ndim == x.ndim else masks
    if len(funclist) - len(masks) not in (0, 1):
        raise ValueError(f"piecewise: {len(masks)} conditions need as many functions or one more, not {len(funclist)}")
    result = creation.zeros_like(x)
    for mask, piece in zip([*masks, ~masks.any(0)], funclist):
        if not callable(piece):
            result[mask] = piece
        elif (chosen := x[mask]).size:
            result[mask] = piece(chosen, *args, **kw)
    return result


class vectorize:
    """Makes a function of scalars, or of the core dimensions in a `signature`, broadcast over tensors.

    It is a Python loop, as in NumPy. The function gets Python numbers, which waits for the device, or
    under a transform scalar tensors, so that gradients pass through.
    """

    __module__ = "gputensor.numpy"

    def __init__(
        self,
        pyfunc: Callable[..., object] | None = None,
        otypes: Iterable[DTypeLike] | None = None,
        doc: str | None = None,
        excluded: Iterable[int | str] | None = None,
        cache: bool = False,
        signature: str | None = None,
    ) -> None:
        self.otypes = (
            None if otypes is None else [dtypes.bfloat16() if each == "bfloat16" else np.dtype(each) for each in otypes]
        )
        self.excluded, self.cache, self.signature, self._doc = set(excluded or ()), cache, signature, doc
        self.pyfunc: Callable[..., object] | None = None
        if pyfunc is not None:
            self._wrap(pyfunc)

    def _wrap(self, pyfunc: Callable[..., object]) -> vectorize:
        functools.update_wrapper(self, pyfunc, updated=())
        self.pyfunc, self.__doc__ = pyfunc, self._doc or pyfunc.__doc__
        return self

    def _core_ranks(self, count: int) -> list[int]:
        if self.signature is None:
            return [0] * count
        ranks = [len(re.findall(r"\w+", core)) for core in re.findall(r"\(.*?\)", self.signature.partition("->")[0])]
        if len(ranks) != count:
            raise TypeError(f"vectorize: the signature {self.signature!r} takes {len(ranks)} arguments, not {count}")
        return ranks

    def __call__(self, *args: Any, **kwargs: object) -> Any:
        if self.pyfunc is None:  # as a decorator with options
            return self._wrap(*args)
        return _vectorized(self, *args, **kwargs)

    def _counterpart(self) -> Callable[..., object]:
        assert self.pyfunc is not None
        return np.vectorize(self.pyfunc, self.otypes, None, self.excluded, self.cache, self.signature)

    def _loop(self, /, *args: Any, **kwargs: object) -> Any:
        assert self.pyfunc is not None
        given: dict[Any, object] = dict(enumerate(args)) | kwargs
        keys = [key for key in given if key not in self.excluded]
        if not keys:
            return self.pyfunc(*args, **kwargs)
        inputs, ranks = tensors("vectorize", *[given[key] for key in keys]), self._core_ranks(len(keys))
        if any(x.ndim < rank for x, rank in zip(inputs, ranks)):
            raise ValueError(f"vectorize: an argument has too few dimensions for the signature {self.signature!r}")
        shape = shapes.broadcast("vectorize", *[x.shape[: x.ndim - rank] for x, rank in zip(inputs, ranks)])
        if not math.prod(shape) and (self.otypes is None or self.signature):
            raise ValueError("vectorize: with no elements, only otypes and no signature can say what the result is")

        function = self.pyfunc

        def result_for(items: Iterable[object]) -> Any:
            call = given | dict(zip(keys, items))
            return function(*[call.pop(place) for place in range(len(args))], **call)

        otypes: Sequence[DTypeLike] | None = self.otypes
        rows = zip(*[_items(x, shape, rank) for x, rank in zip(inputs, ranks)])
        results = []
        if otypes is None and self.signature is None:
            # As in NumPy, a trial on typed scalars gives the dtypes, which Python numbers would lose.
            corners = [x[(0,) * x.ndim] for x in inputs]
            trial = result_for(values_of(corners) if is_plain(inputs) else corners)
            otypes = [tensor(each).dtype for each in (trial if isinstance(trial, tuple) else [trial])]
            if self.cache:
                results.append(trial)
                next(rows)
        results += map(result_for, rows)
        several = isinstance(results[0], tuple) if results else len(self.otypes or ()) > 1
        columns = [list(column) for column in zip(*results)] if several else [results]
        otypes = otypes or [None] * len(columns)
        outputs = [
            _gathered(column, shape, dtype, inputs[0]) for column, dtype in zip(columns or [[]] * len(otypes), otypes)
        ]
        return tuple(outputs) if several else outputs[0]


_vectorized = routed(vectorize._loop, lambda args: ("numpy.vectorize", args[0]._counterpart(), args[1:]))


def _items(x: Tensor, shape: Shape, rank: int) -> Iterable[object]:
    core = x.shape[x.ndim - rank :]
    rows = views.reshaped(views.spread(x, shape + core), (math.prod(shape), *core))
    return rows if rank or not is_plain([x]) else rows.tolist()
