"""`grad`, `value_and_grad` and `vjp`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from .._api.conversion import asarray
from .._api.operands import beside
from .._core import containers, dtypes, shapes
from .._core.containers import P, Tree
from .._core.op import Selection
from .._core.symbolic import SymNumber
from .._core.tensor import Tensor, TensorLike
from .._ops import basic, views
from .nodes import Backward, TapeNode
from .rules import widest
from .tape import Tape


def as_tensor(name: str, role: str, leaf: object) -> Tensor:
    if isinstance(leaf, Tensor):
        return leaf
    if not isinstance(leaf, (np.ndarray, np.generic, int, float, complex, SymNumber)):
        raise TypeError(
            f"{name}: {role} must be tensors, NumPy arrays or numbers, not {type(leaf).__name__}. {containers.CURE}"
        )
    return asarray(leaf)._mark_scalar(not isinstance(leaf, np.ndarray))


def check_inexact(name: str, tensor: Tensor) -> None:
    if not dtypes.is_inexact(tensor.dtype):
        raise TypeError(
            f"{name}: cannot differentiate with respect to {tensor.dtype} values; "
            f"convert them to floats, or leave that argument out. {containers.CURE}"
        )


def fitted(name: str, like: TapeNode, given: TensorLike | None) -> Tensor:
    """A cotangent or tangent that the user supplied for a value like this. None stands for zeros."""
    if given is None:
        return like.zeros()
    tensor = beside(name, given, like.device)
    if tensor.shape != like.shape:
        raise ValueError(f"{name}: got shape {tensor.shape} for a value of shape {like.shape}")
    return basic.cast(tensor, like.dtype)


def chosen_places(name: str, argnums: int | Sequence[int], count: int) -> list[int]:
    wanted = shapes.integers(argnums)
    if not all(-count <= place < count for place in wanted):
        raise TypeError(f"{name}: argnums is {argnums}, but the function got {count} positional arguments")
    places = [place % count for place in wanted]
    if len(set(places)) < len(places):
        raise ValueError(f"{name}: argnums {argnums} names an argument twice")
    return places


def with_tensors(argument: Tree) -> Tree:
    # A container with nothing to convert is passed as it is, so the function may still append to it.
    if isinstance(argument, Tensor) or not any(isinstance(leaf, np.ndarray) for leaf in containers.leaves(argument)):
        return argument

    def convert(leaf: object) -> Tree:
        return asarray(leaf) if isinstance(leaf, np.ndarray) and dtypes.KIND[leaf.dtype] in "biufc" else leaf

    return containers.map_leaves(convert, argument)


class Recording:
    """One call of a function on a tape."""

    def __init__(
        self,
        name: str,
        f: Callable[..., Tree],
        args: Sequence[Tree],
        kwargs: Mapping[str, Tree],
        places: Sequence[int],
        has_aux: bool,
        tape: Tape | None = None,
    ) -> None:
        self._name = name
        self._chosen = containers.map_leaves(lambda _: ..., tuple(args[place] for place in places))
        self._sources: list[TapeNode] = []
        arguments = [each if place in places else with_tensors(each) for place, each in enumerate(args)]
        keywords = {key: with_tensors(value) for key, value in kwargs.items()}
        tape = tape or Tape()
        try:
            with tape:
                for place in places:
                    arguments[place] = containers.map_leaves(functools.partial(self._watch, tape), args[place])
                value = f(*arguments, **keywords)
                if has_aux and not (isinstance(value, (tuple, list)) and len(value) == 2):
                    raise TypeError(f"{name}: with has_aux=True the function must return a pair, (value, aux)")
                self.aux: Tree = value[1] if has_aux else None
                as_result = functools.partial(as_tensor, name, "the function's results")
                self.value = containers.map_leaves(as_result, value[0] if has_aux else value)
                self.results = [tape.follow(leaf) for leaf in containers.leaves(self.value)]
        finally:
            tape.forget()

    def _watch(self, tape: Tape, leaf: object) -> Tensor:
        tensor = as_tensor(self._name, "the arguments to differentiate", leaf)
        check_inexact(self._name, tensor)
        # A tensor of its own over the same memory, so that other references to the argument stay constants.
        alias = views.alias.dispatch((tensor,))
        alias._mark_scalar(tensor._is_scalar)
        self._sources.append(tape.watch(alias))
        return alias

    def pull(
        self,
        cotangents: Sequence[Tensor | None],
        *,
        last_use: bool,
        selection: Selection = Selection.ALL,
        totals: Sequence[Tensor | None] = (),
    ) -> tuple[Tree, ...]:
        """The cotangents of the chosen arguments, added to their `totals` if they have any."""
        backward = Backward()
        for source, total in zip(self._sources, totals):
            backward.send(source, total, False)
        for node, cotangent in zip(self.results, cotangents):
            if node is not None and cotangent is not None:
                backward.send(node, cotangent, False, widest(None, selection))
        return containers.refilled(self._chosen, backward.run(self._sources, release=last_use))  # type: ignore[no-any-return]


def vjp(f: Callable[..., Tree], *args: Tree) -> tuple[Tree, Callable[[Tree], tuple[Tree, ...]]]:
    """The value of `f(*args)`, and its pullback.

    The pullback takes cotangents in a container like the value, and returns a tuple with the
    cotangent of each argument. It can be called any number of times.
    """
    value, pullback, _ = linearised("vjp", f, args, {}, range(len(args)), False)
    return value, pullback


def linearised(
    name: str,
    f: Callable[..., Tree],
    args: Sequence[Tree],
    kwargs: Mapping[str, Tree],
    places: Sequence[int],
    has_aux: bool,
    selection: Selection = Selection.ALL,
    tape: Tape | None = None,
) -> tuple[Tree, Callable[[Tree], tuple[Tree, ...]], Tree]:
    """The value, its pullback to the chosen arguments, and the function's other results."""
    recording = Recording(name, f, args, kwargs, places, has_aux, tape)
    # The pullback keeps no result alive, and is safe from what the caller does to the container.
    value, aux, recording.value, recording.aux = recording.value, recording.aux, None, None
    outline = containers.map_leaves(TapeNode, value)

    def pullback(cotangents: Tree) -> tuple[Tree, ...]:
        given = containers.map_leaves(functools.partial(fitted, name), outline, cotangents)
        return recording.pull(containers.leaves(given), last_use=False, selection=selection)

    return value, pullback, aux


def _differentiated(
    name: str, f: Callable[..., Tree], argnums: int | Sequence[int], has_aux: bool
) -> Callable[..., tuple[Tree, Tree]]:
    if not callable(f):
        raise TypeError(f"{name}: expected a function, got {type(f).__name__}")

    def real(*args: Tree, **kwargs: Tree) -> Tree:
        """Python's `max(x, 0)` and `sum([])` give an int where a float is meant."""
        value = f(*args, **kwargs)
        if has_aux and isinstance(value, (tuple, list)) and value and type(value[0]) is int:
            return float(value[0]), *value[1:]
        return float(value) if type(value) is int else value

    def call(*args: Tree, **kwargs: Tree) -> tuple[Tree, Tree]:
        recording = Recording(name, real, args, kwargs, chosen_places(name, argnums, len(args)), has_aux)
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
    f: Callable[P, Tree], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[P, tuple[Tree, Tree]]:
    """Like `grad`, but the new function returns `(value, gradient)`, or `((value, aux), gradient)`."""
    return functools.wraps(f)(_differentiated("value_and_grad", f, argnums, has_aux))


def grad(f: Callable[P, Tree], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Callable[P, Tree]:
    """The function that returns the gradient of `f`, whose value must be one real number.

    Args:
        argnums: The argument to differentiate with respect to, which may be a nested container. Given
            several, the gradient is a tuple.
        has_aux: Whether `f` returns `(value, aux)`. The new function then returns `(gradient, aux)`.
    """
    call = _differentiated("grad", f, argnums, has_aux)

    @functools.wraps(f)
    def gradient(*args: Tree, **kwargs: Tree) -> Tree:
        value, slope = call(*args, **kwargs)
        return (slope, value[1]) if has_aux else slope

    return gradient
