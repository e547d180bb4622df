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
from .tracing import Trace, record


def placeholders(tree: Any, drop: int = 0) -> Any:
    return containers.map_leaves(lambda x: ir.placeholder(Spec(x.shape[drop:], x.dtype), x.device), tree)


class Body:
    """A function of one container of tensors, traced once."""

    def __init__(self, f: Callable[[Any], Any], like: Any) -> None:
        def prepare(trace: Trace) -> Callable[[], Any]:
            flags: Callable[..., Any] = lambda x: (
                SCALAR if not isinstance(x, Tensor) else x._flags & (SCALAR | READ_ONLY)
            )
            tree = containers.map_leaves(lambda x: trace.argument(Spec(x.shape, x.dtype), x.device, flags(x)), like)
            return lambda: self._note(f(tree))

        self._engine = trace.engine if (trace := active_trace()) else "fused"
        self.traced = record(prepare, engine=self._engine)
        self.count = len(containers.leaves(like))
        self.atoms = self.traced.atoms()

    def _note(self, returned: Any) -> Any:
        self.results = containers.map_leaves(lambda x: ir.placeholder(Spec(x.shape, x.dtype), x.device), returned)
        return returned

    def _replay(self, tensors: Sequence[Tensor], numbers: Sequence[Any]) -> Any:
        return replay.run(self.traced, tensors, dict(zip(self.atoms, numbers)))

    @functools.cached_property
    def _compiled(self) -> Jitted:
        return Jitted(self._replay, engine=self._engine, quiet=True)

    def bound(self, captured: dict[int, Tensor], bindings: Bindings) -> Callable[[Any], Any]:
        extra, numbers = [captured[id(x)] for x in self.traced.captured], [bindings[atom] for atom in self.atoms]
        return lambda tree: self._compiled([*containers.leaves(tree), *extra], numbers)
