"""The generator behind `gputensor.random`."""

from __future__ import annotations

import math
import operator
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, SupportsIndex, TypeAlias, TypeVar

import numpy as np

from .._core import dtypes, fields, shapes
from .._core.device import Device, DeviceLike
from .._core.dispatch import check_host_effect
from .._core.dtypes import KIND, DType, DTypeLike
from .._core.locks import as_one_step, fork_safe_lock
from .._core.op import Elementwise
from .._core.scalar import Fault
from .._core.settings import device_or_default
from .._core.shapes import Shape, ShapeLike
from .._core.symbolic import SymNumber, same
from .._core.tensor import Tensor, constant
from .._ops import basic, indexing, ordering, random, views
from . import elementwise, statistical
from .conversion import asarray
from .data_types import finfo
from .operands import TensorLike, beside

# A number stays on the host, where it is checked at once. A tensor is checked on its device.
_Argument: TypeAlias = Any
T = TypeVar("T")

_WEIGHT_OF_ONE = 2.0**62


def _checked(ok: bool | Tensor, x: _Argument, error: type[Exception], message: str) -> _Argument:
    if isinstance(ok, Tensor):
        return basic.require(ok, x, fault=Fault(error, message))
    if not ok:
        raise error(message)
    return x


def _shape(name: str, size: ShapeLike | None, *parameters: _Argument) -> Shape:
    common = shapes.broadcast(name, *[getattr(each, "shape", ()) for each in parameters])
    shape = common if size is None else shapes.as_shape(name, size)
    shapes.check_broadcast(name, common, shape)
    return shape


def _as_int64(bound: _Argument, device: Device) -> Tensor:
    """Modulo 2**64."""
    if isinstance(bound, Tensor):
        return basic.cast(bound, dtypes.int64)
    return constant((bound + 2**63) % 2**64 - 2**63, dtypes.int64, device)


def _float_dtype(name: str, dtype: DTypeLike) -> DType:
    dtype = dtypes.as_dtype(dtype)
    if KIND[dtype] != "f":
        raise TypeError(f"{name}: dtype must be a real floating-point type, not {dtype}")
    return dtype


def _cast(x: _Argument, dtype: DType) -> _Argument:
    return basic.cast(x, dtype) if isinstance(x, Tensor) else x


def _rounded(x: Tensor, dtype: DType) -> Tensor:
    return basic.cast(x, dtype)._mark_scalar(x._is_scalar)


def _places_dtype(name: str, dtype: DTypeLike, source: Tensor | None, count: int) -> DType:
    """Of a draw from `arange(count)`, or from a tensor, which keeps its own."""
    if source is not None and dtype is not None:
        raise TypeError(f"{name}: dtype is only for a draw from a count; convert the tensor with astype")
    dtype = dtypes.int64 if dtype is None else dtypes.as_dtype(dtype)
    if KIND[dtype] not in "iu":
        raise TypeError(f"{name}: dtype must be an integer type, not {dtype}")
    if source is None and count - 1 > np.iinfo(dtype).max:
        raise ValueError(f"{name}: {dtype} cannot hold {count - 1}")
    return dtype


def _is_number(x: TensorLike) -> bool:
    return isinstance(x, (int, float, np.integer, np.floating)) and not isinstance(x, SymNumber)


class Generator:
    """A stream of random tensors on one device, made by `default_rng`. The methods are those of NumPy's `Generator`.

    Its state lives on the device, so no draw waits for it. Each call is one step of the stream, whatever its size:
    two draws of 4 numbers differ from one of 8. Threads may share a generator, and each call gets its own step.
    Bad parameters that are tensors on a GPU raise their error when the host next waits.
    """

    def __init__(self, key: Tensor, draw: Tensor) -> None:
        self._key, self._draw = key, draw
        self._lock = fork_safe_lock()
        _owners[id(draw)] = self

    def __reduce__(self) -> tuple[object, ...]:
        return Generator, tuple(self.state.values())

    def __repr__(self) -> str:
        return f"Generator(Philox4x32-10, device={str(self.device)!r})"

    @property
    def device(self) -> Device:
        """Where the draws are made."""
        return self._key.device

    @property
    def state(self) -> dict[str, Tensor]:
        """A copy of its place in its stream, which `gputensor.save` takes. Assign it to go on from there."""
        with self._lock:
            return {"key": basic.copy(self._key), "draws": basic.copy(self._draw)}

    @state.setter
    def state(self, state: Mapping[str, TensorLike]) -> None:
        if not isinstance(state, Mapping) or state.keys() != {"key", "draws"}:
            found = f"the keys {list(state)}" if isinstance(state, Mapping) else f"a {type(state).__name__}"
            raise ValueError(f"Generator.state: expected a dict with the keys ['key', 'draws'], got {found}")
        given = {name: asarray(state[name], device=self.device) for name in ("key", "draws")}
        for name, x in given.items():
            if x.shape or x.dtype != dtypes.int64:
                raise ValueError(f"Generator.state: {name} must be one int64, not {x.dtype} of shape {x.shape}")

        def write() -> None:  # in place, since compiled functions hold these tensors
            basic.assign(self._key, given["key"])
            basic.assign(self._draw, given["draws"])

        with self._lock:
            as_one_step(write)

    def _sample(self, op: Elementwise, *operands: Tensor, **attributes: object) -> Tensor:
        with self._lock:
            result = op(self._key, self._draw, *operands, **attributes)
            self._draw += 1
        return result

    def _floats(
        self, name: str, op: Elementwise, size: ShapeLike | None, dtype: DTypeLike, out: Tensor | None
    ) -> Tensor:
        dtype = _float_dtype(name, dtype)
        if out is None:
            return self._sample(op, shape=_shape(name, size), dtype=dtype)
        if not isinstance(out, Tensor) or out.dtype != dtype:
            raise TypeError(f"{name}: out must be a tensor of {dtype}")
        if size is not None and _shape(name, size) != out.shape:
            raise ValueError(f"{name}: size is {size}, but out has shape {out.shape}")
        basic.assign(beside(name, out, self.device), self._sample(op, shape=out.shape, dtype=dtype))
        return out

    def _between(self, low: _Argument, high: _Argument, shape: Shape, dtype: DType, endpoint: bool = False) -> Tensor:
        bounds = (_as_int64(bound, self.device) for bound in (low, high))
        return self._sample(random.integers, *bounds, shape=shape, dtype=dtype, endpoint=endpoint)

    def _bits(self, shape: Shape) -> Tensor:
        return self._between(-(2**63), 2**63, shape, dtypes.int64)

    def _real(self, name: str, x: _Argument) -> _Argument:
        if _is_number(x):
            return float(x)
        x = beside(name, x, self.device)
        if x.dtype.kind == "c":
            raise TypeError(f"{name}: parameters must be real, not {x.dtype}")
        return basic.cast(x, dtypes.float64)

    def _scale(self, name: str, scale: TensorLike) -> _Argument:
        value = self._real(name, scale)
        return _checked((value >= 0) | (value != value), value, ValueError, f"{name}: scale cannot be negative")

    def _bound(self, x: _Argument) -> _Argument:
        if _is_number(x):
            return int(x)
        x = beside("integers", x, self.device)
        if dtypes.is_inexact(x.dtype):
            raise TypeError(f"integers: bounds must be integers, not {x.dtype}")
        return x

    def _population(self, name: str, x: _Argument, axis: int) -> tuple[Tensor | None, int, int]:
        """The tensor to take from (None if `x` is a count), its axis, and the number of candidates."""
        if not _is_number(x):
            x = beside(name, x, self.device)
            if x.ndim:
                axis = shapes.as_axis(name, axis, x.ndim)
                return x, axis, x.shape[axis]
        try:
            count = operator.index(x)
        except TypeError:
            raise ValueError(f"{name}: expected an integer, or a tensor of at least one dimension") from None
        if not 0 <= count <= 2**63:
            raise ValueError(f"{name}: cannot draw from {count} candidates")
        return None, 0, count

    def random(self, size: ShapeLike | None = None, dtype: DTypeLike = None, out: Tensor | None = None) -> Tensor:
        """Uniform numbers in [0, 1), float64 by default."""
        return self._floats("random", random.uniform, size, dtype, out)

    def standard_normal(
        self, size: ShapeLike | None = None, dtype: DTypeLike = None, out: Tensor | None = None
    ) -> Tensor:
        """Normal numbers with mean 0 and variance 1, float64 by default."""
        return self._floats("standard_normal", random.normal, size, dtype, out)

    def uniform(
        self, low: TensorLike = 0.0, high: TensorLike = 1.0, size: ShapeLike | None = None, dtype: DTypeLike = None
    ) -> Tensor:
        """Uniform numbers from `low` up to `high`, which only rounding can reach. They are float64 by default."""
        wide = dtypes.widened(dtype := _float_dtype("uniform", dtype))
        start, stop = self._real("uniform", low), self._real("uniform", high)
        shape, span = _shape("uniform", size, start, stop), stop - start
        fits = abs(span) <= float(finfo(wide).max)
        span = _checked(fits, span, OverflowError, f"uniform: high - low must be finite in {wide}")
        span = _checked(span >= 0, span, ValueError, "uniform: high cannot be less than low")
        return _rounded(elementwise.add(self.random(shape, wide) * _cast(span, wide), _cast(start, wide)), dtype)

    def normal(
        self, loc: TensorLike = 0.0, scale: TensorLike = 1.0, size: ShapeLike | None = None, dtype: DTypeLike = None
    ) -> Tensor:
        """Normal numbers with mean `loc` and standard deviation `scale`, float64 by default."""
        wide = dtypes.widened(dtype := _float_dtype("normal", dtype))
        mean, spread = self._real("normal", loc), self._scale("normal", scale)
        unit = self.standard_normal(_shape("normal", size, mean, spread), wide)
        return _rounded(elementwise.add(unit * _cast(spread, wide), _cast(mean, wide)), dtype)

    def exponential(self, scale: TensorLike = 1.0, size: ShapeLike | None = None, dtype: DTypeLike = None) -> Tensor:
        """Exponentially distributed numbers with mean `scale`, float64 by default."""
        wide = dtypes.widened(dtype := _float_dtype("exponential", dtype))
        mean = self._scale("exponential", scale)
        unit = self.random(_shape("exponential", size, mean), wide)
        return _rounded(elementwise.multiply(elementwise.log1p(-unit), -_cast(mean, wide)), dtype)

    def integers(
        self,
        low: TensorLike,
        high: TensorLike | None = None,
        size: ShapeLike | None = None,
        dtype: DTypeLike = dtypes.int64,
        endpoint: bool = False,
    ) -> Tensor:
        """Uniform integers from `low` up to `high`, or from 0 up to `low`. With `endpoint` the upper bound counts.

        Each value's probability is within one part in 2**64 of the exact one.
        """
        dtype = dtypes.as_dtype(dtype)
        if dtypes.is_inexact(dtype):
            raise TypeError(f"integers: dtype must be an integer type or bool, not {dtype}")
        start, stop = map(self._bound, (0, low) if high is None else (low, high))
        shape = _shape("integers", size, start, stop)
        if not same(math.prod(shape), 0):
            least, most = (0, 1) if dtype == dtypes.bool_ else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            start = _checked(start >= least, start, ValueError, f"integers: low is out of bounds for {dtype}")
            fits = stop <= most + (not endpoint)
            stop = _checked(fits, stop, ValueError, f"integers: high is out of bounds for {dtype}")
            ordered = start <= stop if endpoint else start < stop
            stop = _as_int64(stop, self.device)
            stop = _checked(ordered, stop, ValueError, "integers: there is no integer between low and high")
        return self._between(start, stop, shape, dtype, bool(endpoint))

    def permutation(self, x: TensorLike, axis: int = 0, dtype: DTypeLike = None) -> Tensor:
        """A copy of `x` with its slices along an axis in random order; for an integer, `arange(x, dtype=dtype)`."""
        source, axis, count = self._population("permutation", x, axis)
        dtype = _places_dtype("permutation", dtype, source, count)
        order = ordering.argsort(self._bits((count,)))
        return basic.cast(order, dtype) if source is None else indexing.gather(source, order, axis=axis)

    def shuffle(self, x: Tensor, axis: int = 0) -> None:
        """Puts the slices of a tensor along an axis in random order, in place."""
        if not isinstance(x, Tensor) or not x.ndim:
            raise TypeError("shuffle: expected a tensor of at least one dimension; permutation() takes other things")
        basic.assign(x, self.permutation(beside("shuffle", x, self.device), axis))

    def _probabilities(self, p: TensorLike, count: int) -> Tensor:
        given = beside("choice", p, self.device)
        if given.shape != (count,):
            raise ValueError(f"choice: p must be a vector of {count} probabilities, got shape {given.shape}")
        p = self._real("choice", given)
        tolerance = math.sqrt(finfo(given.dtype if dtypes.is_inexact(given.dtype) else dtypes.float64).eps)
        ok = (p >= 0) & (abs(statistical.sum(p) - 1) <= tolerance)
        return basic.require(ok, p, fault=Fault(ValueError, "choice: p must be non-negative, and sum to 1"))

    def _weighted(self, p: Tensor, shape: Shape, replace: bool) -> Tensor:
        if replace:
            # Integers add up exactly in any order, so every device finds the same edges.
            edges = statistical.cumulative_sum(basic.cast(p * _WEIGHT_OF_ONE, dtypes.int64))
            return ordering.searchsorted(edges, self._between(0, edges[-1], shape, dtypes.int64), side="right")
        # A race: each candidate arrives after an exponential time with rate p, and the first ones are chosen.
        wanted = math.prod(shape)
        enough = statistical.sum(p > 0) >= wanted
        p = _checked(enough, p, ValueError, "choice: p has fewer nonzero entries than the sample needs")
        order = ordering.argsort(elementwise.log(self.exponential(size=p.shape)) - elementwise.log(p))
        return basic.copy(views.reshaped(order[:wanted], shape))

    def choice(
        self,
        a: TensorLike,
        size: ShapeLike | None = None,
        replace: bool = True,
        p: TensorLike | None = None,
        axis: int = 0,
        shuffle: bool = True,
        dtype: DTypeLike = None,
    ) -> Tensor:
        """A sample of the slices of `a` along an axis, or of `arange(a)`, each chosen with its probability in `p`.

        Without `replace` this sorts one number for each candidate, and the order is random whatever `shuffle` says.
        `dtype` is that of `arange(a)`.
        """
        source, axis, count = self._population("choice", a, axis)
        shape, dtype = _shape("choice", size), _places_dtype("choice", dtype, source, count)
        wanted = math.prod(shape)
        if wanted > count and not (replace and count):
            how = "" if replace else " without replacement"
            raise ValueError(f"choice: cannot take {wanted} of {count} candidates{how}")
        if p is not None:
            chosen = self._weighted(self._probabilities(p, count), shape, replace)
        elif replace:
            chosen = self._between(0, count, shape, dtypes.int64)
        else:
            chosen = basic.copy(views.reshaped(self.permutation(count)[:wanted], shape))
        if source is not None:
            return indexing.gather(source, chosen, axis=axis)
        chosen = basic.cast(chosen, dtype)
        return chosen if shape else chosen[()]

    def spawn(self, n_children: int) -> list[Generator]:
        """New generators, independent of this one and of each other. Their states are one draw from this one."""
        states = self._bits(shapes.as_shape("spawn", (n_children, 2)))
        return [Generator(basic.copy(key), basic.copy(draw)) for key, draw in states]


fields.SETTINGS.append(Generator)
_owners: weakref.WeakValueDictionary[int, Generator] = weakref.WeakValueDictionary()


def locks_for(tensors: Sequence[Tensor]) -> list[threading.RLock]:
    """What to hold, in this order, while changing these tensors: some may count a generator's draws."""
    return [owner._lock for key in sorted(map(id, tensors)) if (owner := _owners.get(key))]


def holding_draws(tensors: Sequence[Tensor], function: Callable[[], T]) -> T:
    """Calls it while no other thread can draw from the generators whose counts are among these tensors."""

    def locked(locks: Sequence[threading.RLock]) -> T:
        if not locks:
            return function()
        with locks[0]:  # Ctrl-C could make an ExitStack keep one
            return locked(locks[1:])

    return locked(locks_for(tensors))


def check_seeded(seed: _Argument) -> _Argument:
    if seed is None:
        check_host_effect("a generator is made from fresh entropy", "Give it a seed, or make it outside the function")
    return seed


def default_rng(
    seed: SupportsIndex | Sequence[int] | Generator | None = None, device: DeviceLike | None = None
) -> Generator:
    """A generator on a device, by default the default one. A seed gives the same draws on every device.

    Args:
        seed: A non-negative integer or a sequence of them; None for fresh entropy; or a generator, which is returned.
    """
    if isinstance(seed, Generator):
        if device is not None and Device(device) is not seed.device:
            raise ValueError(f"default_rng: the given generator is on {seed.device}, not {Device(device)}")
        return seed
    entropy: Any = seed.tolist() if isinstance(seed, Tensor) else check_seeded(seed)
    try:
        (key,) = np.random.SeedSequence(entropy).generate_state(1, np.uint64).view(np.int64)
    except (TypeError, ValueError) as error:
        raise type(error)(f"default_rng: a seed is a non-negative integer or several, not {seed!r}") from None
    device = device_or_default(device)
    return Generator(*(basic.filled(int(value), (), dtypes.int64, device) for value in (key, 0)))
