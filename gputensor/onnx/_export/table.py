"""How each primitive is written in ONNX. One that has neither a rule nor an expansion may still have a scalar form."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

from ..._core import dtypes
from ..._core.op import Attributes, Op
from ..._core.shapes import Spec
from ..._core.tensor import Tensor
from .builder import Builder, Parts, Wire

# From the result's spec, the operands and the attributes, the result; for a write, its target's new value.
# It gives None to leave a case to the op's expansion.
Rule: TypeAlias = Callable[[Builder, Spec, Sequence[Parts], Attributes], Parts | None]
# The op in terms of other ops, with the same parameters. It is traced, and a write's is made in place.
Expansion: TypeAlias = Callable[..., Tensor | Sequence[Tensor] | None]
_Real = TypeVar("_Real", bound=Callable[..., Wire | None])
_Expansion = TypeVar("_Expansion", bound=Expansion)

RULES: dict[Op, Rule] = {}
EXPANSIONS: dict[Op, Expansion] = {}


def rule(*ops: Op, by_parts: bool = False) -> Callable[[_Real], _Real]:
    """Enters `function(builder, spec, *wires, **attributes)` as the rule for real operands.

    Args:
        by_parts: Whether it also serves the real and the imaginary parts of complex ones, each on their own.
    """

    def enter(function: _Real) -> _Real:
        def on_parts(b: Builder, result: Spec, operands: Sequence[Parts], attributes: Attributes) -> Parts | None:
            if (count := max(map(len, operands))) > 1 and not by_parts:
                return None
            spec, found = Spec(result.shape, dtypes.real_of(result.dtype)), []
            for part in range(count):
                if (wire := function(b, spec, *(x[part % len(x)] for x in operands), **attributes)) is None:
                    return None
                found.append(wire)
            return tuple(found)

        RULES.update(dict.fromkeys(ops, on_parts))
        return function

    return enter


def expansion(*ops: Op) -> Callable[[_Expansion], _Expansion]:
    def enter(function: _Expansion) -> _Expansion:
        EXPANSIONS.update(dict.fromkeys(ops, function))
        return function

    return enter
