"""Engines: the ways to run a traced function."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from .._compiler import scheduling, stages
from .._compiler.executable import Executable
from .._core.fp_errors import quietly
from .._core.locks import as_one_step
from .._core.op import prepare_writes
from .._core.symbolic import Bindings
from .._core.tensor import Tensor
from .._ir import replay
from .._ir.traced import Traced
from .._ops.basic import require

if TYPE_CHECKING:
    from .graph import Graph

# From the inputs to the new tensors among the outputs. It makes the writes too.
Evaluator: TypeAlias = Callable[[Sequence[Tensor], Bindings], Sequence[Tensor]]


def scheduled(traced: Traced) -> scheduling.Scheduled:
    return scheduling.schedule(traced.program, traced.strides, traced.count, traced.written)


def _fused(traced: Traced) -> Evaluator:
    local = all(node.device._backend.is_local for node in (*traced.program.inputs, *traced.program.nodes))
    run, written = Executable(scheduled(traced)).run if local else stages.runner(traced), traced.written

    def run_writing(inputs: Sequence[Tensor], bindings: Bindings) -> Sequence[Tensor]:
        prepare_writes("jit", [*map(inputs.__getitem__, written)])
        return run(inputs, bindings)

    return functools.partial(as_one_step, run_writing) if written else run


def _writing_back(traced: Traced, compute: Evaluator) -> Evaluator:
    def run(inputs: Sequence[Tensor], bindings: Bindings) -> Sequence[Tensor]:
        outputs = compute(inputs, bindings)
        as_one_step(replay.write_back, traced, inputs, outputs)
        return outputs

    return run


def _interpreted(traced: Traced) -> Evaluator:
    return _writing_back(traced, lambda inputs, bindings: replay.interpret(traced.program, inputs, bindings))


ENGINES: dict[str, Callable[[Traced], Evaluator]] = {"fused": _fused, "interpret": _interpreted}


def evaluator(engine: str, traced: Traced) -> Evaluator:
    """A function that traps floating-point errors waits for its checks, and only then makes its writes."""
    nodes = traced.program.nodes
    trapping = {
        id(x.device): x.device for x in nodes if x.op is require and x.attributes["fault"].error is FloatingPointError
    }
    if not trapping:
        return ENGINES[engine](traced)
    compute = ENGINES[engine](dataclasses.replace(traced, count=traced.count + len(traced.written), written=[]))

    def checked(inputs: Sequence[Tensor], bindings: Bindings) -> Sequence[Tensor]:
        with quietly():  # the checks are part of the program
            outputs = compute(inputs, bindings)
        for device in trapping.values():
            device._backend.synchronize()
        return outputs

    return _writing_back(traced, checked)


def register_engine(name: str, factory: Callable[[Graph], Callable[..., Sequence[Tensor]]]) -> None:
    """Adds a way to run compiled functions, which `jit(f, engine=name)` then uses.

    `factory` is called once for each trace, with a graph that writes to nothing. The graph's arguments are the
    function's tensors, those that it captured, and its floats; it returns a list of tensors. The factory
    returns a function that does the same.
    """
    if not isinstance(name, str) or not callable(factory):
        raise TypeError("register_engine: expected a name and a function")

    def build(traced: Traced) -> Evaluator:
        from .graph import flat_graph

        free_symbols, wanted = traced.program.free_symbols(), traced.program.outputs
        function = factory(flat_graph(traced.program))

        def compute(inputs: Sequence[Tensor], bindings: Bindings) -> Sequence[Tensor]:
            outputs: Any = function(*inputs, *[bindings[symbol] for symbol in free_symbols])
            found = [(x.shape, x.dtype, x.device) if isinstance(x, Tensor) else x for x in outputs]
            if found != [(*node.spec, node.device) for node in wanted]:
                raise ValueError(f"engine {name!r}: its function did not return tensors like the graph's results")
            return replay.owned(outputs, inputs)

        return _writing_back(traced, compute)

    if ENGINES.setdefault(name, build) is not build:
        raise ValueError(f"register_engine: there is already an engine named {name!r}")
