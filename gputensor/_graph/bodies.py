"""The functions that an op holds: a branch, the body of a loop, or a pullback."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from .._core import containers
from .._core.deferred import Bindings
from .._core.dispatch import active_trace
from .._core.shapes import Spec
from .._core.tensor import READ_ONLY, SCALAR, Tensor
from . import ir, replay
from .compiling import Jitted
from .tracing import Trace, Traced, record


def placeholders(tree: Any, drop: int = 0) -> Any:
    return containers.map_leaves(lambda x: ir.placeholder(Spec(x.shape[drop:], x.dtype), x.device), tree)


class Body:
    """A function of one container of tensors, traced once."""

    results: Any  # like what it returns, with nodes in place of tensors

    def __init__(self, traced: Traced, engine: str = "fused") -> None:
        self.traced, self.atoms, self._engine = traced, traced.atoms(), engine
        self.count = len(traced.program.inputs) - len(traced.captured)

    @classmethod
    def of(cls, f: Callable[[Any], Any], like: Any) -> Body:
        results = []

        def prepare(trace: Trace) -> Callable[[], Any]:
            def argument(x: Any) -> Tensor:
                flags = x._flags & (SCALAR | READ_ONLY) if isinstance(x, Tensor) else SCALAR
                return trace.argument(Spec(x.shape, x.dtype), x.device, flags)

            def run() -> Any:
                results.append(placeholders(returned := f(tree)))
                return returned

            tree = containers.map_leaves(argument, like)
            return run

        engine = outer.engine if (outer := active_trace()) else "fused"
        body = cls(record(prepare, engine=engine), engine)
        (body.results,) = results
        return body

    def _replay(self, tensors: Sequence[Tensor], numbers: Sequence[Any]) -> Any:
        return replay.run(self.traced, tensors, dict(zip(self.atoms, numbers)))

    @functools.cached_property
    def _compiled(self) -> Jitted:
        return Jitted(self._replay, engine=self._engine, quiet=True)

    def bound(self, captured: Sequence[Tensor], bindings: Bindings) -> Callable[[Any], Any]:
        numbers = [bindings[atom] for atom in self.atoms]
        return lambda tree: self._compiled([*containers.leaves(tree), *captured], numbers)
