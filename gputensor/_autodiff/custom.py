"""Gradients that users, or other frameworks, supply."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._core import containers
from .._core.dispatch import active_trace, active_transforms
from .._core.tensor import READ_ONLY, SCALAR, Tensor
from .._ops import basic, views
from .nodes import Node, Viewed
from .tape import Tape
from .transforms import as_tensor, fitted


def tapes_following(operands: Sequence[Tensor]) -> list[Tape]:
    """From the innermost outward."""
    return [tape for tape in active_transforms() if isinstance(tape, Tape) and any(map(tape.follow, operands))]


def attach(results: Sequence[Tensor], operands: Sequence[Tensor], pullback: Callable[..., Iterable[Any]]) -> None:
    """Tells every tape that these new tensors, none of them a view, came from the operands.

    The pullback takes a cotangent for each result (None if nothing used it), and returns one or None for each operand.
    """
    for tape in tapes_following(operands) if results else ():
        tape.join(results, [tape.follow(operand) for operand in operands], pullback)


def _reaches_past(tape: Tape, results: Sequence[Tensor], operands: Sequence[Tensor], since: int) -> bool:
    """Whether the results depend on something from before this time that is not among the operands."""
    seen: set[Node | None] = {None}
    for node in map(tape.follow, operands):
        while isinstance(node, Viewed):
            node = node.base
        seen.add(node)
    waiting = [tape.follow(result) for result in results]
    while waiting:
        if (node := waiting.pop()) not in seen and node is not None:
            if node.time < since:
                return True
            seen.add(node)
            waiting += node.inputs()
    return False


def _read_only(x: Tensor) -> Tensor:
    alias = views.alias.dispatch((x,))
    alias._flags |= READ_ONLY | x._flags & SCALAR
    return alias


def custom_gradient(f: Callable[..., tuple[Any, Callable[[Any], Any]]]) -> Callable[..., Any]:
    """Gives a function its own gradient. `f` returns its value and its pullback; the new function, just the value.

    The pullback takes the value's cotangent, and returns one for each positional argument: a tuple, or
    the cotangent alone if there is one argument. None stands for zeros. Higher derivatives differentiate
    the pullback. Every tensor that needs a gradient must be a positional argument, and is read-only in `f`.
    """
    name = f"custom_gradient({getattr(f, '__name__', type(f).__name__)})"

    def call(*args: Any, **kwargs: Any) -> tuple[Any, Callable[[Any], Any]]:
        returned = f(*args, **kwargs)
        if not (isinstance(returned, tuple) and len(returned) == 2 and callable(returned[1])):
            raise TypeError(f"{name}: the function must return its value and its pullback")
        return containers.map_leaves(functools.partial(as_tensor, name, "its results"), returned[0]), returned[1]

    @functools.wraps(f)
    def function(*args: Any, **kwargs: Any) -> Any:
        leaves = containers.leaves(args)
        operands = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        tapes = tapes_following(operands)

        def protected(leaf: Any) -> Any:
            # The pullback holds on to these, so it must get values that later writes cannot change.
            if not isinstance(leaf, Tensor):
                return leaf
            kept = tapes[0].save(leaf) if tapes else _read_only(leaf)
            kept._flags |= leaf._flags & SCALAR
            return kept

        since = Node.now()
        value, pullback = call(*containers.map_leaves(protected, args), **kwargs)
        computed = containers.leaves(value)
        for tape in active_transforms():
            if isinstance(tape, Tape) and _reaches_past(tape, computed, operands, since):
                raise ValueError(f"{name}: it uses a tensor that is being differentiated but is no positional argument")
        # Copies, for the same reason, and because the value may be an argument.
        results = [basic.copy(each) if tapes or each._flags & READ_ONLY else each for each in computed]
        for result, each in zip(results, computed):
            result._flags |= each._flags & SCALAR
        outline = containers.map_leaves(Node, value)
        inputs = containers.map_leaves(lambda leaf: Node(leaf) if isinstance(leaf, Tensor) else ..., args)

        def pull(*cotangents: Tensor | None) -> list[Tensor | None]:
            given = [
                _read_only(like.zeros() if g is None else g) for like, g in zip(containers.leaves(outline), cotangents)
            ]
            return _cotangents(name, inputs, pullback(containers.refilled(outline, given)))

        if trace := active_trace():  # the graph may be differentiated later
            results = trace.with_pullback(results, operands, pull)
        attach(results, operands, pull)
        return containers.refilled(value, results)

    return function


def _cotangents(name: str, inputs: tuple[Any, ...], returned: Any) -> list[Tensor | None]:
    """One for each tensor among the arguments, from what a pullback returned."""
    if len(inputs) == 1 and not (
        type(returned) is tuple and len(returned) == 1 and not isinstance(inputs[0], (tuple, list))
    ):
        returned = (returned,)
    if not isinstance(returned, (tuple, list)) or len(returned) != len(inputs):
        raise ValueError(f"{name}: the pullback must return {len(inputs)} cotangents, one for each positional argument")
    found: list[Tensor | None] = []

    def collect(like: Any, given: Any) -> None:
        if isinstance(like, Node):
            found.append(None if given is None else fitted(f"{name}: the pullback's result", like, given))

    for like, given in zip(inputs, returned):
        containers.map_leaves(collect, like, containers.map_leaves(lambda _: None, like) if given is None else given)
    return found
