"""Keeps a custom gradient in a graph, for when that is differentiated after it was traced."""

from __future__ import annotations

from collections.abc import Sequence

from .._core.op import Selection
from .._core.tensor import Tensor
from .._ops import basic
from . import ir, replay
from .subcomputations import Body, Numbers, Subcomputation, crosses


class Custom(Subcomputation):
    """Hands on its first operands, and has a pullback of its own to the next ones."""

    forwards = True

    def __init__(self, results: Sequence[Tensor | ir.Node], count: int, body: Body | Exception) -> None:
        free_symbols = () if isinstance(body, Exception) else body.free_symbols
        sizes = ir.Program(list(ir.placeholders(list(results))), []).free_symbols()
        super().__init__(
            "custom_gradient", lambda tensors, _: tensors[: len(results)], results, [*free_symbols, *sizes]
        )
        self.crosses = not isinstance(body, Exception) and any(map(crosses, body.traced.program.nodes))
        self.count, self.body = count, body

    def cotangents(
        self,
        g: Sequence[Tensor | None],
        operands: Sequence[Tensor],
        wanted: Sequence[bool],
        numbers: Numbers,
        selection: Selection,
    ) -> list[Tensor | None]:
        if isinstance(self.body, Exception):
            raise self.body
        given = [basic.filled(0, x.shape, x.dtype, x.device) if each is None else each for each, x in zip(g, operands)]
        closure = operands[len(g) + self.count :]
        found = replay.run(self.body.traced, [*given, *closure], dict(zip(self.free_symbols, numbers)))
        return [*[None] * len(g), *found, *[None] * len(closure)]

    def called(self, *operands: Tensor) -> tuple[Tensor, ...]:
        return super().called(*operands, *(() if isinstance(self.body, Exception) else self.body.take_captured()))
