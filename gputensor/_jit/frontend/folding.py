"""The values of traced tensors that do not depend on what a call is given."""

from __future__ import annotations

from ..._core.dtypes import HostArray
from ..._core.symbolic import free_symbols
from ..._core.tensor import Tensor
from ..._ir import ir
from ..._ir.folding import evaluated, on_host
from ..._ir.tracing import Trace
from .outside import Outside

_LARGEST_GUARDED = 1 << 20  # elements, which each call compares


def known(trace: Trace, tensor: Tensor) -> HostArray | None:
    """Its values, if they follow from constants alone."""
    return on_host(evaluated(trace, tensor, lambda _: None, {}))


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
    found = evaluated(trace, tensor, given, {parameter: float(each.value) for parameter, each in integers.items()})
    if found is not None:
        for source in used:
            outside.fixed_contents(source)
        for node in ir.ancestry([trace.follow(tensor)], set()) if trace.is_outermost else ():
            for parameter in free_symbols(dict(node.attributes)):
                outside.fixed(integers[parameter])  # type: ignore[index]
        for each in () if trace.is_outermost else integers.values():
            outside.fixed(each)
    return on_host(found)
