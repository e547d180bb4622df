"""What the bridges to PyTorch and JAX share: functions of flat lists, and their pullbacks."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from .._api.conversion import asarray
from .._autodiff.transforms import Recording, as_tensor
from .._core import containers
from .._core.dispatch import check_host_effect, refuse_tracked
from .._core.tensor import INHERITED, READ_ONLY, Tensor, wrap
from .._ops import basic

Flat: TypeAlias = Callable[..., list[Any]]  # from arrays, one to an argument, to a list of arrays

_ARRAY = object()


class Call:
    """One call of the user's function, as a function of just the arrays among its arguments."""

    def __init__(self, f: Callable[..., Any], arguments: Any, kind: type, result: Callable[[Any], Any]) -> None:
        self._f, self._result = f, result
        self._arguments = containers.map_leaves(lambda leaf: _ARRAY if isinstance(leaf, kind) else leaf, arguments)
        self._outline: Any = ...

    def __call__(self, *arrays: Any) -> list[Any]:
        remaining = iter(arrays)

        def filled(leaf: Any) -> Any:
            return next(remaining) if leaf is _ARRAY else read_only(asarray(leaf)) if is_host_array(leaf) else leaf

        args, kwargs = containers.map_leaves(filled, self._arguments)
        value = self._f(*args, **kwargs)
        if self._outline is ...:
            self._outline = containers.map_leaves(lambda _: _ARRAY, value)
        # Any later run must give the same containers, and its results are put in the same order.
        return containers.leaves(containers.map_leaves(lambda _, leaf: self._result(leaf), self._outline, value))

    def value(self, results: Sequence[Any]) -> Any:
        """The results in the containers that the function returned."""
        return containers.refilled(self._outline, list(results))


def check_callable(name: str, f: Any) -> None:
    if not callable(f):
        raise TypeError(f"{name}: expected a function, got {type(f).__name__}")


def is_host_array(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray) and leaf.dtype.kind not in "OUS"


def read_only(x: Tensor) -> Tensor:
    return wrap(x._array, x._device, READ_ONLY)


def untracked(x: Tensor) -> Tensor:
    """The same memory, in a tensor that no tape follows."""
    return wrap(x._array, x._device, x._flags & INHERITED)


def _refuse_tracing(name: str) -> None:
    check_host_effect(
        f"{name} runs another library's code, which cannot be traced",
        "Call it outside the compiled function, and compile the parts before and after it",
    )


def our_call(name: str, f: Callable[..., Any], arguments: Any, kind: type) -> tuple[Call, list[Any]]:
    """A gputensor function, and the arrays of another library that it is called on."""
    _refuse_tracing(name)
    call = Call(f, arguments, kind, lambda leaf: as_tensor(name, "the function's results", leaf))
    return call, [leaf for leaf in containers.leaves(arguments) if isinstance(leaf, kind)]


def their_call(name: str, f: Callable[..., Any], arguments: Any, kind: type) -> tuple[Call, list[Tensor]]:
    """Another library's function, and the tensors that it is called on."""

    def checked(leaf: Any) -> Any:
        if not isinstance(leaf, kind):
            raise TypeError(f"{name}: the function's results must be that library's arrays, not {type(leaf).__name__}")
        return leaf

    arguments = containers.map_leaves(lambda leaf: asarray(leaf) if is_host_array(leaf) else leaf, arguments)
    tensors = [leaf for leaf in containers.leaves(arguments) if isinstance(leaf, Tensor)]
    _refuse_tracing(name)
    return Call(f, arguments, Tensor, checked), tensors


def places_of(values: Sequence[Any]) -> list[int]:
    return [place for place, value in enumerate(values) if value is not None]


def spread(values: Sequence[Any], places: Sequence[int], count: int) -> list[Any]:
    """A list with the values in these places, and None in the others."""
    found = dict(zip(places, values))
    return [found.get(place) for place in range(count)]


def _is_saved(x: Tensor) -> bool:
    """Whether a tape has kept any part of this tensor's storage."""
    return x._storage is not None and x._storage.has_snapshots()


def evaluate(
    name: str, f: Flat, inputs: Sequence[Tensor], wanted: Sequence[int]
) -> tuple[list[Tensor], list[int], Any]:
    """Results that another library may keep, the places of those that the pullback reads, and the pullback.

    The pullback takes a cotangent or None for each result, and returns one for each wanted input.
    """
    if wanted:
        recording = Recording(name, f, inputs, {}, wanted, False)
        values, pullback, recording.value = recording.value, recording.pull, None
    else:
        values, pullback = f(*inputs), None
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
    return results, saved, pullback


def transposed(name: str, f: Flat, count: int, wanted: Sequence[int], used: Sequence[int]) -> Flat:
    """From the `count` inputs of `f` and the cotangents of its used results, to those of its wanted inputs."""

    def gradients(*tensors: Tensor) -> list[Tensor]:
        recording = Recording(name, f, tensors[:count], {}, wanted, False)
        return list(recording.pull(spread(tensors[count:], used, len(recording.value)), last_use=True))

    return gradients
