"""Gradients that users, or other frameworks, supply."""

from __future__ import annotations

import functools
from collections.abc import Callable

from .._core import containers
from .._core.containers import P, Tree
from .._core.dispatch import active_transforms, attach, differentiating
from .._core.tensor import Tensor, TensorLike
from .._ops import basic, views
from .captures import with_captures
from .nodes import TapeNode
from .transforms import as_tensor, fitted


def _read_only(x: Tensor) -> Tensor:
    return views.alias.dispatch((x,))._freeze()._mark_scalar(x._is_scalar)


def custom_gradient(f: Callable[P, tuple[Tree, Callable[[Tree], Tree]]]) -> Callable[P, Tree]:
    """Gives a function its own gradient. `f` returns its value and its pullback; the new function, just the value.

    The pullback takes the value's cotangent, and returns one for each positional argument: a tuple, or
    the cotangent alone if there is one argument. None stands for zeros. Higher derivatives differentiate
    the pullback. Every tensor that needs a gradient must be a positional argument, and is read-only in `f`.
    """
    name = f"custom_gradient({getattr(f, '__name__', type(f).__name__)})"

    def call(*args: Tree, **kwargs: Tree) -> tuple[Tree, Callable[[Tree], Tree]]:
        returned = f(*args, **kwargs)
        if not (isinstance(returned, tuple) and len(returned) == 2 and callable(returned[1])):
            raise TypeError(f"{name}: the function must return its value and its pullback")
        return containers.map_leaves(functools.partial(as_tensor, name, "its results"), returned[0]), returned[1]

    @functools.wraps(f)
    def function(*args: Tree, **kwargs: Tree) -> Tree:
        leaves = containers.leaves(args)
        operands = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        tape = differentiating(operands)

        def protected(leaf: object) -> Tree:
            # The pullback holds on to these, so it must get values that later writes cannot change.
            if not isinstance(leaf, Tensor):
                return leaf
            return tape.save(leaf)._mark_scalar(leaf._is_scalar) if tape else _read_only(leaf)

        since = TapeNode.now()
        value, pullback = call(*containers.map_leaves(protected, args), **kwargs)
        pullback = with_captures(name, pullback, tape) if tape else pullback
        computed = containers.leaves(value)
        for transform in active_transforms():
            transform.check_closure(name, computed, operands, since)
        # Copies, for the same reason, and because the value may be an argument.
        results = [basic.copy(x)._mark_scalar(x._is_scalar) if tape or x._is_read_only else x for x in computed]
        outline = containers.map_leaves(TapeNode, value)
        inputs = containers.map_leaves(lambda leaf: TapeNode(leaf) if isinstance(leaf, Tensor) else ..., args)

        def pull(*cotangents: Tensor | None) -> list[Tensor | None]:
            given = [
                _read_only(like.zeros() if g is None else g) for like, g in zip(containers.leaves(outline), cotangents)
            ]
            return _cotangents(name, inputs, pullback(containers.refilled(outline, given)))

        return containers.refilled(value, list(attach(results, operands, pull)))

    return function


def _cotangents(name: str, inputs: tuple[Tree, ...], returned: Tree) -> list[Tensor | None]:
    """One for each tensor among the arguments, from what a pullback returned."""
    if len(inputs) == 1 and not (
        type(returned) is tuple and len(returned) == 1 and not isinstance(inputs[0], (tuple, list))
    ):
        returned = (returned,)
    if not isinstance(returned, (tuple, list)) or len(returned) != len(inputs):
        raise ValueError(f"{name}: the pullback must return {len(inputs)} cotangents, one for each positional argument")
    found: list[Tensor | None] = []

    def collect(like: Tree, given: TensorLike | None) -> None:
        if isinstance(like, TapeNode):
            found.append(None if given is None else fitted(f"{name}: the pullback's result", like, given))

    for like, given in zip(inputs, returned):
        containers.map_leaves(collect, like, containers.map_leaves(lambda _: None, like) if given is None else given)
    return found
