"""Computes a traced tensor's values early, from the tensors outside the trace that it depends on."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from .._api.generator import locks_for
from .._core.dispatch import Transform, untransformed
from .._core.dtypes import HostArray
from .._core.symbolic import free_symbols, is_symbolic
from .._core.tensor import Tensor
from . import ir, replay
from .ir import INPUT, Node, Program
from .tracing import Trace, TracedArray


def _is_open(node: Node) -> bool:
    return bool(node.attributes) and (is_symbolic(node.attributes) or bool(free_symbols(dict(node.attributes))))


def evaluated(
    trace: Trace, tensor: Tensor, given: Callable[[Tensor], Tensor | None], bindings: dict[object, float]
) -> Tensor | None:
    """A real tensor, if `given` has one for each outside tensor that it depends on."""
    waiting, seen, inputs = [wanted := trace.follow(tensor)], set(), {}
    while waiting:
        if (node := waiting.pop()) in seen:
            continue
        seen.add(node)
        waiting += node.inputs
        if node.op is INPUT:
            source = next(x for x, own in trace.inputs if own is node)
            if (data := source._array).__class__ is TracedArray:
                # The body of a loop may go on to change what it captured, unless that is a scalar.
                is_fixed = data.trace is not trace and source._is_scalar
                inputs[node] = evaluated(data.trace, source, given, bindings) if is_fixed else None
            else:
                inputs[node] = source if id(source) in trace.tables else given(source)
            if inputs[node] is None:
                return None
        elif node.device._backend.components or (
            _is_open(node) and not ((symbols := free_symbols(dict(node.attributes))) and bindings.keys() >= {*symbols})
        ):
            return None
    with untransformed():
        program = Program(list(inputs), [wanted], ir.ancestry([wanted], set(inputs)))
        return replay.interpret(program, list(inputs.values()), bindings)[0]  # type: ignore[arg-type]


def on_host(tensor: Tensor | None) -> HostArray | None:
    if tensor is None:
        return None
    with untransformed():
        values = tensor._read("jit").copy()
    values.flags.writeable = False  # a write to it would not reach the tensor
    return values


def runs_once(trace: Trace, around: Sequence[Transform]) -> None:
    """Lets a function whose program is for this call alone read what it has captured, if those around it could."""

    def captured(x: Tensor) -> Tensor | None:
        is_known = all(each.is_concrete(x) or getattr(each, "folds", None) for each in around)
        return x if is_known and not locks_for([x]) else None  # under `vmap`, each example has its own draws

    trace.folds = lambda x: on_host(evaluated(trace, x, captured, {}))
