"""Users' engines, which are given each program as a `Graph`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._core.symbolic import Bindings
from .._core.tensor import Tensor
from .._ir import replay
from .._ir.traced import Traced
from .engines import ENGINES, Evaluator, writing_back
from .graph import Graph, flat_graph


def register_engine(name: str, factory: Callable[[Graph], Callable[..., Sequence[Tensor]]]) -> None:
    """Adds a way to run compiled functions, which `jit(f, engine=name)` then uses.

    `factory` is called once for each trace, with a graph that writes to nothing. The graph's arguments are the
    function's tensors, those that it captured, and its floats; it returns a list of tensors. The factory
    returns a function that does the same.
    """
    if not isinstance(name, str) or not callable(factory):
        raise TypeError("register_engine: expected a name and a function")

    def build(traced: Traced) -> Evaluator:
        free_symbols, wanted = traced.program.free_symbols(), traced.program.outputs
        function = factory(flat_graph(traced.program))

        def compute(inputs: Sequence[Tensor], bindings: Bindings) -> Sequence[Tensor]:
            outputs: Any = function(*inputs, *[bindings[symbol] for symbol in free_symbols])
            found = [(x.shape, x.dtype, x.device) if isinstance(x, Tensor) else x for x in outputs]
            if found != [(*node.spec, node.device) for node in wanted]:
                raise ValueError(f"engine {name!r}: its function did not return tensors like the graph's results")
            return replay.owned(outputs, inputs)

        return writing_back(traced, compute)

    if ENGINES.setdefault(name, build) is not build:
        raise ValueError(f"register_engine: there is already an engine named {name!r}")
