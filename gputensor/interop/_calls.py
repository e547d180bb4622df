"""What the bridges to PyTorch and JAX share: functions of flat lists, and their derivatives."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from .._api import standard as xp
from .._api.conversion import asarray
from .._autodiff.forward import jvp
from .._autodiff.transforms import Recording, as_tensor
from .._core import containers, dtypes, scalar
from .._core.backend import Array
from .._core.containers import Tree
from .._core.dispatch import check_host_effect, refuse_tracked
from .._core.storage import differ
from .._core.tensor import INHERITED, READ_ONLY, Tensor, wrap
from .._ops import basic

T = TypeVar("T")
FlatFunction: TypeAlias = Callable[..., list[T]]  # from arrays, one to an argument, to a list of arrays
Crossing: TypeAlias = Callable[[FlatFunction[Any], list[Any]], Sequence[object]]  # runs it on the other side

_ARRAY = object()


class FlatCall:
    """One call of the user's function, as a function of just the arrays among its arguments."""

    def __init__(self, f: Callable[..., Tree], arguments: Tree, kind: type, result: Callable[[object], object]) -> None:
        self._f, self._result = f, result
        self._arguments = containers.map_leaves(lambda leaf: _ARRAY if isinstance(leaf, kind) else leaf, arguments)
        self.outline: Tree = ...

    def __call__(self, *arrays: object) -> list[Any]:
        remaining = iter(arrays)

        def filled(leaf: Tree) -> object:
            return next(remaining) if leaf is _ARRAY else read_only(asarray(leaf)) if is_host_array(leaf) else leaf

        args, kwargs = containers.map_leaves(filled, self._arguments)
        value = self._f(*args, **kwargs)
        if self.outline is ...:
            self.outline = containers.map_leaves(lambda _: _ARRAY, value)
        # Any later run must give the same containers, and its results are put in the same order.
        return containers.leaves(containers.map_leaves(lambda _, leaf: self._result(leaf), self.outline, value))


def is_host_array(leaf: object) -> bool:
    return isinstance(leaf, np.ndarray) and leaf.dtype.kind not in "OUS"


def read_only(x: Tensor) -> Tensor:
    return wrap(x._array, x._device, READ_ONLY)


def untracked(x: Tensor) -> Tensor:
    """The same memory, in a tensor that no tape follows."""
    refuse_tracked(x, "exchange", reading=True)  # a queue would not know the new tensor
    return wrap(x._array, x._device, x._flags & INHERITED)


def was_overwritten(memory: Array, snapshot: Tensor) -> bool:
    """A snapshot leaves its memory when we write there, or at once if another library might."""
    return snapshot._array is not memory and differ(snapshot, wrap(memory, snapshot._device))


def _refuse_tracing(name: str) -> None:
    check_host_effect(
        f"{name} runs another library's code, which cannot be traced",
        "Call it outside the compiled function, and compile the parts before and after it",
    )


def our_call(name: str, f: Callable[..., Tree], arguments: Tree, kind: type) -> FlatCall:
    return FlatCall(f, arguments, kind, lambda leaf: as_tensor(name, "the function's results", leaf))


def call_ours(name: str, f: Callable[..., Tree], arguments: Tree, kind: type, run: Crossing) -> Tree:
    """Calls a gputensor function on the arrays of another library."""
    _refuse_tracing(name)
    call = our_call(name, f, arguments, kind)
    results = run(call, [leaf for leaf in containers.leaves(arguments) if isinstance(leaf, kind)])
    return containers.refilled(call.outline, results)


def call_theirs(name: str, f: Callable[..., Tree], arguments: Tree, kind: type, run: Crossing) -> Tree:
    """Calls another library's function on tensors."""

    def checked(leaf: Tree) -> object:
        if not isinstance(leaf, kind):
            raise TypeError(f"{name}: the function's results must be that library's arrays, not {type(leaf).__name__}")
        return leaf

    arguments = containers.map_leaves(lambda leaf: asarray(leaf) if is_host_array(leaf) else leaf, arguments)
    _refuse_tracing(name)
    call = FlatCall(f, arguments, Tensor, checked)
    results = run(call, [leaf for leaf in containers.leaves(arguments) if isinstance(leaf, Tensor)])
    return containers.refilled(call.outline, results)


def places_of(values: Sequence[object]) -> list[int]:
    return [place for place, value in enumerate(values) if value is not None]


def spread(values: Sequence[T], places: Sequence[int], count: int) -> list[T | None]:
    """A list with the values in these places, and None in the others."""
    found = dict(zip(places, values))
    return [found.get(place) for place in range(count)]


def _is_saved(x: Tensor) -> bool:
    """Whether a tape has kept any part of this tensor's storage."""
    return x._storage is not None and x._storage.has_snapshots()


def evaluate(
    name: str, f: FlatFunction[Tensor], inputs: Sequence[Tensor], wanted: Sequence[int]
) -> tuple[list[Tensor], list[int], Recording | None]:
    """Results that another library may keep, the places of those that the pullback reads, and the recording.

    There is one if any input is wanted. Its `pull` takes a cotangent or None for each result, and returns
    one for each wanted input.
    """
    if wanted:
        recording = Recording(name, f, inputs, {}, wanted, False)
        values, recording.value = recording.value, None
    else:
        values, recording = f(*inputs), None
    for place in range(len(values)):
        refuse_tracked(values[place], name)
    found = [(untracked(value), weakref.ref(value._root), id(value._root), _is_saved(value)) for value in values]
    del values
    results, saved, seen = [], [], set()
    for place, (result, root, identity, is_saved) in enumerate(found):
        # A base that is still alive is an argument, or something that `f` has kept and may write to again.
        if root() is not None or identity in seen:
            result = basic.copy(result)
        elif is_saved:
            saved.append(place)
        seen.add(identity)
        results.append(result)
    return results, saved, recording


@dataclasses.dataclass(frozen=True)
class LikeInputs:
    """A function whose results have the shapes, dtypes and devices of its inputs in these places."""

    f: FlatFunction[Tensor]
    places: Sequence[int]

    def __call__(self, *tensors: Tensor) -> list[Tensor]:
        return self.f(*tensors)


def transposed(
    name: str, f: FlatFunction[Tensor], count: int, wanted: Sequence[int], used: Sequence[int]
) -> LikeInputs:
    """From the `count` inputs of `f` and the cotangents of its used results, to those of its wanted inputs."""

    def gradients(*tensors: Tensor) -> list[Tensor]:
        recording = Recording(name, f, tensors[:count], {}, wanted, False)
        return list(recording.pull(spread(tensors[count:], used, len(recording.value)), last_use=True))

    return LikeInputs(gradients, wanted)


def pushed(f: LikeInputs, count: int, moving: Sequence[int], used: Sequence[int]) -> LikeInputs:
    """From the `count` inputs of `f` and the tangents of its moving ones, to those of its used results."""

    def tangents(*tensors: Tensor) -> list[Tensor]:
        def chosen(*variables: Tensor) -> list[Tensor]:
            given = dict(zip(moving, variables))
            results = f(*[given.get(place, x) for place, x in enumerate(tensors[:count])])
            return [results[place] for place in used]

        return list(jvp(chosen, [tensors[place] for place in moving], tensors[count:])[1])

    return LikeInputs(tangents, [f.places[place] for place in used])


def _agree(first: Tensor, again: Tensor) -> Tensor:
    def total(x: Tensor) -> Tensor:
        # An infinity, as in masked logits or from overflow in half precision, would excuse any difference.
        return xp.sum(xp.abs(xp.where(xp.isfinite(first), x, 0)), dtype=dtypes.float64)

    return xp.less_equal(total(first - again), float(xp.finfo(first.dtype).eps) ** 0.5 * total(first))


def repeating(name: str, f: FlatFunction[Tensor], count: int, total: int) -> LikeInputs:
    """Runs `f` on the first `count` of `total` tensors. The rest are an earlier run's results, which it must repeat."""
    fault = scalar.Fault(
        RuntimeError,
        f"{name}: a traced or higher derivative runs the function again, and it gave another gradient or result. "
        "Pass random numbers and changing state to it as arguments",
    )

    def checked(*tensors: Tensor) -> list[Tensor]:
        results = f(*tensors[:count])
        for first, again in zip(tensors[count:], results):
            if dtypes.is_inexact(first.dtype):
                same = _agree(first, again)
                basic.require(same, same, fault=fault)
        return results

    return LikeInputs(checked, range(count, total))
