"""The values of traced tensors that do not depend on what a call is given."""

from __future__ import annotations

from collections.abc import Callable

from ..._core.dispatch import untransformed
from ..._core.dtypes import HostArray
from ..._core.symbolic import free_symbols, is_symbolic
from ..._core.tensor import Tensor
from ..._ir import ir, replay
from ..._ir.ir import INPUT, Node, Program
from ..._ir.tracing import Trace, TracedArray
from .outside import Outside

_LARGEST_GUARDED = 1 << 20  # elements, which each call compares


def _is_open(node: Node) -> bool:
    return bool(node.attributes) and (is_symbolic(node.attributes) or bool(free_symbols(dict(node.attributes))))


def _evaluated(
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
                inputs[node] = _evaluated(data.trace, source, given, bindings) if is_fixed else None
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


def _on_host(tensor: Tensor | None) -> HostArray | None:
    if tensor is None:
        return None
    with untransformed():
        values = tensor._read("jit").copy()
    values.flags.writeable = False  # a write to it would not reach the tensor
    return values


def known(trace: Trace, tensor: Tensor) -> HostArray | None:
    """Its values, if they follow from constants alone."""
    return _on_host(_evaluated(trace, tensor, lambda _: None, {}))


def insisted(trace: Trace, outside: Outside, tensor: Tensor) -> HostArray | None:
    """The same, where they may also follow from captured masks and integers, whose contents are then guarded."""
    if outside.is_read_once:
        return known(trace, tensor)
    used: list[Tensor] = []

    def given(source: Tensor) -> Tensor | None:
        is_captured = source in outside and not outside.source(source).is_argument
        is_steady = trace.is_outermost or source._is_scalar
        if is_captured and is_steady and source.dtype.kind in "biu" and source.size <= _LARGEST_GUARDED:
            used.append(source)
            return source
        return None

    integers = {parameter: each for parameter, each in outside.varying.items() if each.kind in (bool, int)}
    found = _evaluated(trace, tensor, given, {parameter: float(each.value) for parameter, each in integers.items()})
    if found is not None:
        for source in used:
            outside.fixed_contents(source)
        for node in ir.ancestry([trace.follow(tensor)], set()) if trace.is_outermost else ():
            for parameter in free_symbols(dict(node.attributes)):
                outside.fixed(integers[parameter])  # type: ignore[index]
        for each in () if trace.is_outermost else integers.values():
            outside.fixed(each)
    return _on_host(found)
