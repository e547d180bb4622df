"""Renders scalar forms as ONNX nodes on whole tensors, which serves every elementwise op."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..._core import dtypes, scalar
from ..._core.scalar import FAULTS, Complex, Scalar, Value
from ..._core.shapes import Shape
from . import arrays
from .builder import Builder, Inexpressible, Parts, Wire, code_of
from .functions import DERIVED, is_negative

_OPS = {
    "add": "Add",
    "sub": "Sub",
    "mul": "Mul",
    "div": "Div",
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "and": "BitwiseAnd",
    "or": "BitwiseOr",
    "xor": "BitwiseXor",
    "rint": "Round",
    "select": "Where",
} | {
    name: name.title()
    for names in ("neg abs sqrt floor ceil exp log pow erf relu", "sin cos tan asin acos atan")
    for name in names.split()
}
_OPS |= {name: name.title() for name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh")}


def source(parts: Parts) -> Scalar:
    """A tensor as the input of a scalar form."""
    values = [
        scalar.lift(x.known.item(), x.dtype)
        if x.known is not None and not x.shape
        else Value("wire", x.dtype, detail=x)
        for x in parts
    ]
    return Complex(*values) if values[1:] else values[0]


def render(b: Builder, expression: Scalar, shape: Shape | None = None) -> Parts:
    """Its value for each element. With a shape it may use `position`, and is broadcast to that shape."""
    renderer = _Renderer(b, shape or ())
    found = map(renderer.wire, scalar.parts(expression))
    return tuple(found if shape is None else (arrays.expand(b, x, shape) for x in found))


def apply(b: Builder, form: Callable[..., Value], *wires: Wire) -> Wire:
    """A scalar form of real tensors."""
    return render(b, form(*(source((x,)) for x in wires)))[0]


def bitcast(b: Builder, x: Wire, dtype: dtypes.DType) -> Wire:
    if x.dtype == dtype or {x.dtype.kind, dtype.kind} <= {"i", "u"}:
        return b.cast(x, dtype)
    return b.op("BitCast", x, dtype=dtype, to=code_of(dtype))


class _Renderer:
    def __init__(self, b: Builder, shape: Shape) -> None:
        self._b, self._shape = b, shape
        self._wires: dict[Value, Wire] = {}

    def wire(self, result: Value) -> Wire:
        for value in scalar.in_order([result], self._wires):
            # Few opsets have a bitcast, so none is made until it is known to be more than a test of the sign.
            if value not in self._wires and (value is result or value.instruction != "bitcast"):
                self._wires[value] = self._made(value)
        return self._wires[result]

    def _made(self, value: Value) -> Wire:
        b, name, arguments = self._b, value.instruction, value.arguments
        if name == "wire":
            return value.detail  # type: ignore[no-any-return]
        if name == "literal":
            bits = np.array(value.detail, f"u{value.dtype.itemsize}")
            return b.constant(bits != 0 if value.kind == "b" else bits.view(value.dtype), value.dtype)
        if name == "position":
            return arrays.numbering(b, self._shape)
        if name == "lt" and arguments[0].instruction == "bitcast" and arguments[1].detail == 0:
            (x,) = arguments[0].arguments
            return self.wire(is_negative(x.cast(dtypes.widened(x.dtype))))
        if name in DERIVED and (other := DERIVED[name](*arguments)) is not None:
            return self.wire(other)
        return self._native(value, *map(self.wire, arguments))

    def _native(self, value: Value, *inputs: Wire) -> Wire:
        b, name, first = self._b, value.instruction, inputs[0]
        if name == "fault":
            b.check(inputs[1], FAULTS[value.detail].message)
            return first
        if name in ("cast", "bitcast"):
            return b.cast(first, value.dtype) if name == "cast" else bitcast(b, first, value.dtype)
        if name == "select" and first.known is not None and not first.shape:
            return inputs[1 if first.known else 2]
        if first.dtype == dtypes.bool_ and name in ("and", "or", "xor"):
            return self._logic(name, *inputs)
        if name == "ne":
            return b.op("Not", b.op("Equal", *inputs, dtype=value.dtype))
        if name in ("shl", "shr"):
            return b.op("BitShift", *inputs, direction="LEFT" if name == "shl" else "RIGHT")
        if name == "rem":
            return b.op("Mod", *inputs, fmod=1)
        if name not in _OPS:
            raise Inexpressible
        return b.op(_OPS[name], *inputs, dtype=value.dtype if value.kind == "b" else None)

    def _logic(self, name: str, *inputs: Wire) -> Wire:
        for fixed, other in inputs, inputs[::-1]:
            if fixed.known is not None and not fixed.shape:
                if name == "xor":
                    return self._b.op("Not", other) if fixed.known else other
                return other if bool(fixed.known) == (name == "and") else fixed
        return self._b.op(name.title(), *inputs)
