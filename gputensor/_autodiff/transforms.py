"""`grad`, `value_and_grad` and `vjp`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._api.conversion import asarray
from .._core import containers, dtypes, shapes
from .._core.op import device_mismatch
from .._core.tensor import SCALAR, Tensor
from .._ops import basic, views
from .nodes import Backward, Node
from .tape import Tape


def _tensor(name: str, role: str, leaf: Any) -> Tensor:
    if isinstance(leaf, Tensor):
        return leaf
    if not isinstance(leaf, (np.ndarray, np.generic, int, float, complex)):
        raise TypeError(f"{name}: {role} must be tensors, NumPy arrays or numbers, not {type(leaf).__name__}")
    tensor = asarray(leaf)
    tensor._flags |= 0 if isinstance(leaf, np.ndarray) else SCALAR
    return tensor


def _with_tensors(argument: Any) -> Any:
    # A container with nothing to convert is passed as it is, so the function may still append to it.
    if isinstance(argument, Tensor) or not any(isinstance(leaf, np.ndarray) for leaf in containers.leaves(argument)):
        return argument

    def convert(leaf: Any) -> Any:
        return asarray(leaf) if isinstance(leaf, np.ndarray) and dtypes.KIND[leaf.dtype] in "biufc" else leaf

    return containers.map_leaves(convert, argument)


class _Recording:
    """One call of a function on a tape."""

    def __init__(
        self, name: str, f: Callable[..., Any], args: Sequence[Any], kwargs: Any, places: Sequence[int], has_aux: bool
    ) -> None:
        self._name, self._chosen = name, tuple(args[place] for place in places)
        self._sources: list[Node] = []
        arguments = [each if place in places else _with_tensors(each) for place, each in enumerate(args)]
        keywords = {key: _with_tensors(value) for key, value in kwargs.items()}
        with Tape() as tape:
            for place in places:
                arguments[place] = containers.map_leaves(functools.partial(self._watch, tape), args[place])
            value = f(*arguments, **keywords)
            if has_aux and not (isinstance(value, (tuple, list)) and len(value) == 2):
                raise TypeError(f"{name}: with has_aux=True the function must return a pair of its value and the rest")
            self.aux: Any = value[1] if has_aux else None
            value = value[0] if has_aux else value
            self.value = containers.map_leaves(functools.partial(_tensor, name, "the function's results"), value)
            self._results = [tape.follow(leaf) for leaf in containers.leaves(self.value)]

    def _watch(self, tape: Tape, leaf: Any) -> Tensor:
        tensor = _tensor(self._name, "the arguments to differentiate", leaf)
        if not dtypes.is_inexact(tensor.dtype):
            raise TypeError(
                f"{self._name}: cannot differentiate with respect to {tensor.dtype} values; "
                "convert them to floats, or leave that argument out"
            )
        alias, node = tape.watch(tensor)
        self._sources.append(node)
        return alias

    def pull(self, cotangents: Sequence[Tensor], *, last_use: bool) -> tuple[Any, ...]:
        backward = Backward()
        for node, cotangent in zip(self._results, cotangents):
            if node is not None:
                backward.send(node, cotangent, False)
        return containers.refilled(self._chosen, backward.run(self._sources, release=last_use))  # type: ignore[no-any-return]


def vjp(f: Callable[..., Any], *args: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """The value of `f(*args)`, and its pullback.

    The pullback takes cotangents in a container like the value, and returns a tuple with the
    cotangent of each argument. It can be called any number of times.
    """
    recording = _Recording("vjp", f, args, {}, range(len(args)), False)
    # The pullback keeps no result alive, and is safe from what the caller does to the container.
    value, recording.value = recording.value, None
    outline = containers.map_leaves(Node, value)

    def fit(like: Node, given: Any) -> Tensor:
        if given is None:
            return like.zeros()
        cotangent = given if isinstance(given, Tensor) else asarray(given, device=like.device)
        if cotangent.shape != like.shape:
            raise ValueError(f"vjp: a result of shape {like.shape} was given a cotangent of shape {cotangent.shape}")
        if cotangent.device is not like.device:
            raise device_mismatch("vjp", like.device, cotangent.device)
        return basic.cast(cotangent, like.dtype)

    def pullback(cotangents: Any) -> tuple[Any, ...]:
        return recording.pull(containers.leaves(containers.map_leaves(fit, outline, cotangents)), last_use=False)

    return value, pullback


def _differentiated(name: str, f: Callable[..., Any], argnums: Any, has_aux: bool) -> Callable[..., tuple[Any, Any]]:
    if not callable(f):
        raise TypeError(f"{name}: expected a function, got {type(f).__name__}")
    wanted = shapes.integers(argnums)

    def call(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        if not all(-len(args) <= place < len(args) for place in wanted):
            raise TypeError(f"{name}: argnums is {argnums}, but the function got {len(args)} positional arguments")
        places = [place % len(args) for place in wanted]
        if len(set(places)) < len(places):
            raise ValueError(f"{name}: argnums {argnums} names an argument twice")
        recording = _Recording(name, f, args, kwargs, places, has_aux)
        value = recording.value
        if not isinstance(value, Tensor) or value.shape or dtypes.KIND[value.dtype] != "f":
            got = f"{value.dtype} of shape {value.shape}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
            raise TypeError(
                f"{name}: the function must return one real floating-point number, not {got}; sum it, or use vjp"
            )
        gradients = recording.pull([basic.filled(1, (), value.dtype, value.device)], last_use=True)
        return (value, recording.aux) if has_aux else value, gradients if isinstance(argnums, Sequence) else gradients[
            0
        ]

    return call


def value_and_grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """Like `grad`, but the new function returns `(value, gradient)`, or `((value, aux), gradient)`."""
    return functools.wraps(f)(_differentiated("value_and_grad", f, argnums, has_aux))


def grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Callable[..., Any]:
    """The function that returns the gradient of `f`, whose value must be one real number.

    Args:
        argnums: The argument to differentiate with respect to, which may be a nested container. Given
            several, the gradient is a tuple.
        has_aux: Whether `f` returns `(value, aux)`. The new function then returns `(gradient, aux)`.
    """
    call = _differentiated("grad", f, argnums, has_aux)

    @functools.wraps(f)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, slope = call(*args, **kwargs)
        return (slope, value[1]) if has_aux else slope

    return gradient


def stop_gradient(x: Any) -> Any:
    """The same values, as constants to every gradient. They share `x`'s memory, and are read-only."""

    def stop(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return leaf
        view = views.stop_gradient.dispatch((leaf,))
        view._flags |= leaf._flags & SCALAR
        return view

    return containers.map_leaves(stop, x)
