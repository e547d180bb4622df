"""Keeps a custom gradient in a graph, for when that is differentiated after it was traced."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._core.deferred import Symbol
from .._core.tensor import Tensor
from .._ops import basic
from . import ir, replay
from .bodies import Body, placeholders
from .routines import Routine, call
from .stages import crosses


class Custom(Routine):
    """Hands on its first operands, and has a pullback of its own to the next ones."""

    forwards = True

    def __init__(self, results: Sequence[Tensor], count: int, body: Body | Exception) -> None:
        atoms = () if isinstance(body, Exception) else body.atoms
        sizes = ir.Program(list(placeholders(list(results))), []).atoms()
        super().__init__("custom_gradient", lambda tensors, _: tensors[: len(results)], results, [*atoms, *sizes])
        self.crosses = not isinstance(body, Exception) and any(map(crosses, body.traced.program.nodes))
        self.count, self.body = count, body

    def cotangents(self, g: Sequence[Tensor | None], operands: Sequence[Tensor], *rest: Any) -> list[Tensor | None]:
        if isinstance(self.body, Exception):
            raise self.body
        given = [basic.filled(0, x.shape, x.dtype, x.device) if each is None else each for each, x in zip(g, operands)]
        closure = operands[len(g) + self.count :]
        found = replay.run(self.body.traced, [*given, *closure], dict(zip(self.atoms, rest[1])))
        return [*[None] * len(g), *found, *[None] * len(closure)]


def with_pullback(
    results: Sequence[Tensor], operands: Sequence[Tensor], pullback: Callable[..., Any]
) -> Sequence[Tensor]:
    """New tensors that equal the results, and that keep this pullback when the trace is differentiated later."""
    body: Body | Exception
    try:
        body = Body.of(lambda cotangents: list(pullback(*cotangents)), placeholders(list(results)))
    except Exception as error:  # it matters only if someone asks for the gradient
        body = error
    routine = Custom(results, len(operands), body)
    closure = [] if isinstance(body, Exception) else body.traced.captured
    numbers = tuple(Symbol(atom) if isinstance(atom, str) else atom for atom in routine.atoms)
    return call(*results, *operands, *closure, routine=routine, numbers=numbers)
