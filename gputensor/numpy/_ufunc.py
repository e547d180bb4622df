"""`ufunc`: an elementwise function with NumPy's options and methods."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any, ParamSpec, TypeAlias, TypeVar

import numpy as np

from .._api import data_types, manipulation, searching, sorting, statistical, subscripts, updates
from .._api import standard as xp
from .._api.conversion import converted, is_on_host
from .._api.operands import TensorLike, beside, device_of, promoted, tensor, weak_type
from .._core import dtypes, shapes
from .._core.dispatch import is_concrete, is_plain
from .._core.dtypes import DType, DTypeLike
from .._core.fp_errors import trapped
from .._core.op import Elementwise
from .._core.scalar import Fault
from .._core.shapes import Axes
from .._core.symbolic import same
from .._core.tensor import Tensor
from .._ops import basic, indexing, views
from ._common import Out, as_order, as_scalar, check_casting, deliver, laid_out, tensors, writing
from ._direct import serve_ufunc
from ._routing import routed

P = ParamSpec("P")
R = TypeVar("R")
Outs: TypeAlias = Out | tuple[Out, ...]

_NO_SUCH_START = Fault(IndexError, "reduceat: an index is out of bounds")
_HELP = """{}({}, /, out=None, *, where=True, dtype=None, casting="same_kind", order="K", subok=True)

{}

It is a `gputensor.numpy.ufunc`, which never warns of a floating-point error."""


def as_mask(name: str, where: TensorLike, x: Tensor) -> Tensor:
    mask = beside(name, where, x.device, None if hasattr(where, "dtype") else dtypes.bool_)
    if mask.dtype != dtypes.bool_:
        raise TypeError(f"{name}: where must be boolean, not {mask.dtype}")
    return mask


def reduced_axes(name: str, x: Tensor, axis: Axes) -> tuple[int, ...]:
    """The sorted axes. As in NumPy, a 0-d tensor may be reduced along axis 0."""
    return () if not x.ndim and axis in (0, -1) else tuple(sorted(shapes.as_axes(name, axis, x.ndim)))


def _routed(method: Callable[P, R]) -> Callable[P, R]:
    name = "__call__" if method.__name__ == "_call" else method.__name__.lstrip("_")

    def counterpart(args: tuple[Any, ...]) -> tuple[str, Callable[..., object], tuple[object, ...]]:
        title = f"numpy.{args[0].__name__}.{name}".removesuffix(".__call__")
        return title, getattr(getattr(np, args[0].__name__), name), args[1:]

    return routed(method, counterpart)


class ufunc:
    """An elementwise function. Those of two operands also `reduce`, `accumulate` and take an `outer` product.

    Unlike NumPy's, it never warns of a floating-point error, and has no `signature` or `types`. Without `out`, the
    elements that `where` leaves out are 0. `subok` has no effect.
    """

    __module__ = "gputensor.numpy"
    __slots__ = ("__call__", "__dict__", "__weakref__")  # so that each has its own, with no method in between
    __call__: Callable[..., Any]

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        nin: int,
        *,
        nout: int = 1,
        op: Elementwise | None = None,
        identity: float | None = None,
        associative: bool = False,
        fold: Callable[..., Tensor] | None = None,
        scan: Callable[..., Tensor] | None = None,
        doc: str | None = None,
    ) -> None:
        """`op` is the primitive if the function is no more than that. `fold` and `scan` are its own fast forms."""
        self.__name__, self.__doc__ = name, _HELP.format(name, "x" if nin == 1 else "x1, x2", doc or function.__doc__)
        self.nin, self.nout, self.nargs, self.identity = nin, nout, nin + nout, identity
        self._function, self._op, self._fold, self._scan = function, op, fold, scan
        self._associative = associative or identity is not None
        serve_ufunc(self, name, op, self._call)

    def __repr__(self) -> str:
        return f"<ufunc {self.__name__!r}>"

    def __reduce__(self) -> str:
        return self.__name__

    @_routed
    def _call(
        self,
        *args: Any,
        out: Outs = None,
        where: TensorLike = True,
        dtype: DTypeLike = None,
        casting: str = "same_kind",
        order: str = "K",
        subok: bool = True,
    ) -> Any:
        plain = where is True and dtype is None and casting == "same_kind"
        if plain and len(args) == self.nin and out is None and order == "K":
            return self._function(*args)
        name, operands, outs = self.__name__, args[: self.nin], self._outs(args, out)
        device, target = device_of(*operands, *outs, where), outs[0]
        if plain and self._op is not None and isinstance(target, Tensor) and not target._is_scalar:
            updates.compute_into(self._op, target, promoted(name, operands, self._op.domain, device))
            return target

        inputs = [x if weak_type(x) else beside(name, x, device) for x in operands]
        if all(map(weak_type, inputs)):
            inputs = [beside(name, x, device) for x in inputs]
        mask = None
        if where is not True:
            # What is left out is replaced, so that it can neither fail nor spoil a gradient. A NaN excuses any result.
            mask = as_mask(name, where, next(x for x in inputs if isinstance(x, Tensor)))
            spare = {kind: math.nan if trapped() and kind in "fc" else 1 for kind in "biufc"}
            inputs = [
                basic.where(mask, x, basic.number(spare[dtypes.KIND[x.dtype]], x)) if isinstance(x, Tensor) else x
                for x in inputs
            ]
        if dtype is None:
            common = data_types.result_type(*inputs)
            for x in inputs:
                check_casting(name, x.dtype if isinstance(x, Tensor) else common, common, casting)
        results = self._function(*inputs) if dtype is None else self._in(dtypes.as_dtype(dtype), inputs, casting)
        results = results if self.nout > 1 else (results,)
        stored = tuple(self._store(*pair, mask, casting, order) for pair in zip(results, outs))
        return stored if self.nout > 1 else stored[0]

    def _outs(self, args: tuple[Out, ...], out: Outs) -> tuple[Out, ...]:
        if not self.nin <= len(args) <= self.nargs:
            raise TypeError(f"{self.__name__} takes {self.nin} to {self.nargs} positional arguments, not {len(args)}")
        if out is None:
            return args[self.nin :] + (None,) * (self.nargs - len(args))
        if len(args) > self.nin:
            raise TypeError(f"{self.__name__}: out was given both by position and by name")
        outs = out if isinstance(out, tuple) else (out,)
        if len(outs) != self.nout:
            raise ValueError(f"{self.__name__}: out must be a tuple of {self.nout}, one for each result")
        return outs

    def _in(self, dtype: DType, inputs: list[TensorLike], casting: str) -> Any:
        """The function computed in a dtype. For a comparison, bool is the dtype of the result alone."""
        if dtype == dtypes.bool_ and self.nout == 1 and (result := self._function(*inputs)).dtype == dtype:
            return result
        for x in inputs:
            source = x.dtype if isinstance(x, Tensor) else dtypes.result_type([dtype, weak_type(x) or bool])
            check_casting(self.__name__, source, dtype, casting)
        device = device_of(*inputs)
        results = self._function(*[converted(beside(self.__name__, x, device, dtype), dtype) for x in inputs])
        if (results[0] if self.nout > 1 else results).dtype != dtype:
            raise TypeError(f"{self.__name__} cannot give a result of {dtype}")
        return results

    def _store(self, result: Tensor, out: Out, mask: Tensor | None, casting: str, order: str) -> Tensor:
        if out is None:
            result = result if mask is None else as_scalar(basic.masked(mask, result))
            return laid_out(result, as_order(self.__name__, order, result))
        with writing(self.__name__, out, result) as target:
            check_casting(self.__name__, result.dtype, target.dtype, casting)
            shapes.check_broadcast(self.__name__, result.shape, target.shape)
            if mask is None:
                basic.assign(target, converted(result, target.dtype))
            else:
                updates.compute_into(basic.where, target, (mask, converted(result, target.dtype), target))
        return out  # type: ignore[return-value]

    def _binary(self, method: str) -> str:
        if (self.nin, self.nout) != (2, 1):
            raise ValueError(f"{self.__name__}.{method}: only a function of two operands and one result has this")
        return f"{self.__name__}.{method}"

    def _closed(self, name: str, x: Tensor, dtype: DTypeLike) -> Tensor:
        """`x` in the dtype that combining its elements gives."""
        x = x if dtype is None else converted(x, dtypes.as_dtype(dtype))
        nothing = basic.blank((0,), x.dtype, x.device)
        result = self._function(nothing, nothing).dtype
        if result == dtypes.bool_ != x.dtype and not self._associative:
            raise TypeError(f"{name}: results of bool cannot be combined with elements of {x.dtype}")
        return basic.cast(x, result)

    def _reduce(
        self,
        array: TensorLike,
        axis: Axes = 0,
        dtype: DTypeLike = None,
        out: Outs = None,
        keepdims: bool = False,
        initial: TensorLike | None = None,
        where: TensorLike = True,
    ) -> Tensor:
        """Combines the elements along axes, starting from `initial` and leaving out those not in `where`."""
        plain = self._fold and dtype is None and out is None and initial is None and where is True and not keepdims
        if plain and type(array) is Tensor and array._array.ndim:
            return self._fold(array, axis=axis, dtype=None)  # type: ignore[misc]
        name = self._binary("reduce")
        x = array if type(array) is Tensor else beside(name, array, device_of(array, where, initial, out))
        axes = reduced_axes(name, x, axis)
        if len(axes) > 1 and not self._associative:
            raise ValueError(f"{name}: the order matters to this function, so it takes only one axis")
        out = _only(out)
        if dtype is None and self._scan is not None and hasattr(out, "dtype") and dtypes.is_inexact(out.dtype):
            dtype = dtypes.promote(x.dtype, out.dtype)  # a wider `out` asks for a wider total
        if self._fold is None:
            x = self._closed(name, x, dtype)
        elif dtype is not None and dtypes.promote(x.dtype, dtypes.as_dtype(dtype)) != dtype:
            x = converted(x, dtypes.as_dtype(dtype))
        if where is not True:
            x = self._without(name, x, as_mask(name, where, x), initial)
        if self._fold is not None and (initial is None or not any(same(x.shape[each], 0) for each in axes)):
            result = self._fold(x, axis=axes, dtype=dtype)
            if initial is not None:
                result = self._function(self._start(name, initial, result), result)
        elif self._fold is not None:
            sample = self._fold(basic.filled(0, (), x.dtype, x.device), axis=(), dtype=dtype)
            result = basic.full(self._start(name, initial, sample), shape=shapes.without(x.shape, axes))
        else:
            result = self._combined(name, x, axes, initial)
        return deliver(name, statistical.finished(result, result.dtype, x, axes, keepdims), out, "unsafe")

    reduce = _routed(_reduce)  # which the functions that are routed themselves need not go through

    def _start(self, name: str, value: TensorLike | None, like: Tensor) -> Tensor:
        if value is self.identity == -1:  # every bit, whatever the width
            return ~basic.filled(0, (), like.dtype, like.device)
        start = converted(beside(name, value, like.device, like.dtype), like.dtype)
        if start.ndim:
            raise ValueError(f"{name}: initial must be a scalar, not of shape {start.shape}")
        return start

    def _without(self, name: str, x: Tensor, mask: Tensor, initial: TensorLike | None) -> Tensor:
        """`x` with something that changes nothing in the places that the mask leaves out."""
        if self.identity is None and (initial is None or not self._associative):
            raise ValueError(f"{name}: this function has no identity, so where needs an initial value that may repeat")
        shapes.check_broadcast(name, mask.shape, x.shape)
        return basic.where(mask, x, self._start(name, initial if self.identity is None else self.identity, x))

    def _combined(self, name: str, x: Tensor, axes: tuple[int, ...], initial: TensorLike | None) -> Tensor:
        rest = shapes.without(x.shape, axes)
        front = manipulation.moveaxis(x, axes, range(len(axes)))
        rows = views.reshaped(front, (math.prod(front.shape[: len(axes)]), *rest))
        if initial is not None or self.identity is not None:
            start = self._start(name, self.identity if initial is None else initial, x)
            rows = indexing.concat(views.spread(start, (1, *rest)), rows, axis=0)
        if not len(rows):
            raise ValueError(f"{name}: no elements to reduce, and this function has no identity")
        while self._associative and len(rows) > 1:
            half = len(rows) // 2
            rows = indexing.concat(self._function(rows[:half], rows[half : 2 * half]), rows[2 * half :], axis=0)
        result = basic.copy(rows[0])
        for row in rows[1:]:
            result = self._function(result, row)
        return result

    @_routed
    def accumulate(self, array: TensorLike, axis: int = 0, dtype: DTypeLike = None, out: Outs = None) -> Tensor:
        """The running result of `reduce` along an axis."""
        name, x = self._binary("accumulate"), tensor(array)
        if not x.ndim:
            raise TypeError(f"{name}: cannot accumulate on a scalar")
        axis = shapes.as_axis(name, axis, x.ndim)
        if self._scan is not None:
            return deliver(name, self._scan(x, axis=axis, dtype=dtype), _only(out), "unsafe")
        result = basic.copy(self._closed(name, x, dtype))
        rows = views.moved(result, axis, 0)
        if self._associative:  # each pass doubles the run that an element stands for
            for reach in (1 << power for power in range((len(rows) - 1).bit_length())):
                rows[reach:] = self._function(rows[:-reach], rows[reach:])
        else:
            for place in range(1, len(rows)):
                rows[place] = self._function(rows[place - 1], rows[place])
        return deliver(name, result, _only(out), "unsafe")

    @_routed
    def reduceat(
        self, array: TensorLike, indices: TensorLike, axis: int = 0, dtype: DTypeLike = None, out: Outs = None
    ) -> Tensor:
        """`reduce` over the slices between consecutive indices. It waits for the device, to read those."""
        name = self._binary("reduceat")
        x, starts = tensors(name, array, indices)
        axis = shapes.as_axis(name, axis, x.ndim)
        size, parts = x.shape[axis], []
        if not (is_on_host(indices) or is_concrete(starts)) and self._associative and starts.size and size:
            return deliver(name, self._segments(x, starts, axis, dtype), _only(out), "unsafe")
        for start, stop in itertools.pairwise(
            [*(np.asarray(indices) if is_on_host(indices) else starts).tolist(), size]
        ):
            if not 0 <= start < size:
                raise IndexError(f"{name}: index {start} is out of bounds for axis {axis} with size {size}")
            parts.append(self.reduce(views.along(x, axis, slice(start, max(stop, start + 1))), axis, dtype, None, True))
        result = manipulation.concat(parts or [views.along(x, axis, slice(0))], axis=axis)
        return deliver(name, result, _only(out), "unsafe")

    def _segments(self, x: Tensor, starts: Tensor, axis: int, dtype: DTypeLike) -> Tensor:
        """`reduceat` without reading the indices. Each bit of a slice's length adds a run of that many elements."""
        runs = self.reduce(views.moved(x, axis, 0)[None], 0, dtype)
        size = len(runs)
        starts = basic.require((starts >= 0) & (starts < size), basic.cast(starts, dtypes.int64), fault=_NO_SUCH_START)
        stops = manipulation.concat([starts[1:], basic.filled(size, (1,), dtypes.int64, x.device)])
        result, place, rest = runs[starts], starts + 1, (stops - starts - 1).clip(0)
        for length in (1 << power for power in range((size - 1).bit_length())):
            taken = rest & length
            longer = self._function(result, runs[place.clip(None, len(runs) - 1)])
            result = basic.where(views.reshaped(taken != 0, (starts.size,) + (1,) * (x.ndim - 1)), longer, result)
            place, runs = place + taken, self._function(runs[:-length], runs[length:])
        return basic.copy(views.moved(result, 0, axis))

    @_routed
    def outer(self, A: TensorLike, B: TensorLike, /, **kwargs: Any) -> Any:
        """The function of every pair of an element of `A` and one of `B`."""
        if self.nin != 2:
            raise ValueError(f"{self.__name__}.outer: only a function of two operands has this")
        a, b = tensors(f"{self.__name__}.outer", A, B)
        return self(views.reshaped(a, a.shape + (1,) * b.ndim), b, **kwargs)

    @_routed
    def at(self, a: Tensor, indices: object, b: TensorLike | None = None, /) -> None:
        """Applies the function to `a[indices]` in place, once for each time that an index occurs.

        It waits for the device, except for `add` and, outside transforms, `subtract`, `multiply`, `maximum`, `minimum`
        and the bitwise functions.
        """
        name = f"{self.__name__}.at"
        if (self.nin, self.nout) != (1 if b is None else 2, 1):
            raise ValueError(f"{name}: expected {self.nin} operands, and a function of one result")
        with writing(name, a, indices, b) as x:
            others = [] if b is None else [b if weak_type(b) else beside(name, b, x.device)]
            kinds = [weak_type(other) or other.dtype for other in others]  # type: ignore[union-attr]
            combine = self._op.name if self._op else ""
            # A scatter computes in the dtype of `a`, and only its sums have gradients.
            plain = is_plain([each for each in (x, *others) if isinstance(each, Tensor)])
            if combine in _SCATTERED[plain] and dtypes.can_assign(dtypes.result_type(kinds), x.dtype):
                subscripts.accumulate(x, indices, others[0], combine)
            else:
                self._in_rounds(x, indices, others)

    def _in_rounds(self, x: Tensor, key: object, others: list[Any]) -> None:
        """`at` for any function. Round n takes the nth occurrence of every index, and waits."""
        places = views.reshaped(basic.counting(x.size, x.device), x.shape)[key]
        others = [y if weak_type(y) else manipulation.broadcast_to(y, places.shape).ravel() for y in others]
        if same((places := places.ravel()).size, 0):
            return
        order = sorting.argsort(places, stable=True)
        places, others = places[order], [y if weak_type(y) else y[order] for y in others]
        turns = basic.counting(places.size, x.device) - searching.searchsorted(places, places)
        last = turns.max()

        def advance(state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            turn, flat = state
            due = turns == turn
            # Those that are not due go to a spare place, and pass no gradient back, not even a NaN.
            operands = [
                y if weak_type(y) else basic.where(due, y, xp.stop_gradient(y)) for y in (flat[places], *others)
            ]
            flat[searching.where(due, places, x.size)] = self._function(*operands)
            return turn + 1, flat

        padded = manipulation.concat([x.ravel(), basic.filled(0, (1,), x.dtype, x.device)])
        from .._jit.control import while_loop  # the compiler loads on first use

        _, flat = while_loop(lambda state: state[0] <= last, advance, (0, padded))
        x[...] = views.reshaped(flat[:-1], x.shape)


# The ops that `at` hands to a scatter: under a transform, and outside any.
_SCATTERED = (
    ("add",),
    ("add", "subtract", "multiply", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor"),
)


def _only(out: Outs) -> Any:
    """NumPy hands a method its `out` in a tuple."""
    return out[0] if isinstance(out, tuple) and len(out) == 1 else out
