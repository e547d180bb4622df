"""Ops on a path that may not be taken. Most just run, since nothing can tell. The others are masked or skipped."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ..._core import dtypes
from ..._core.blocks import Holding
from ..._core.device import Device
from ..._core.dispatch import Results, Transform, differentiating, innermost
from ..._core.op import Attributes, Elementwise, Fold, Op, View, Write
from ..._core.shapes import Spec
from ..._core.tensor import Tensor
from ..._ops import basic, indexing, sections
from ..control import cond

_CHEAP = 1 << 14  # elements, which take about as long as it takes to branch around them


def _is_small(operands: Sequence[Tensor]) -> bool:
    return all(type(x.size) is int and x.size <= _CHEAP for x in operands)


class Predicated(Transform):
    """Gives ops the effect that they would have if they ran only where a condition holds.

    Args:
        condition: Gives it as a 0-d tensor on a device.
        made: Is told of each new tensor.
        is_private: Whether only this path can see a tensor, so that a write to it needs no mask.
    """

    def __init__(
        self,
        condition: Callable[[Device], Tensor],
        made: Callable[[Tensor], object],
        is_private: Callable[[Tensor], bool],
    ) -> None:
        super().__init__()
        self._condition, self._made, self._is_private = condition, made, is_private

    def _or(self, x: Tensor, otherwise: Tensor | float) -> Tensor:
        other = otherwise if isinstance(otherwise, Tensor) else basic.number(otherwise, x)
        return basic.where(self._condition(x.device), x, other)

    def _in_range(self, op: Op, operands: tuple[Tensor, ...], attributes: Attributes) -> tuple[Tensor, ...] | None:
        """With indices that are 0 off the path. None if there may be no such element."""
        start = op.first_index or len(operands)
        sizes = operands[0].shape[attributes["axis"] :][: len(operands) - start]
        if not all(type(size) is int and size for size in sizes):
            return None
        return (*operands[:start], *(self._or(index, 0) for index in operands[start:]))

    def apply(self, op: Op, operands: tuple[Tensor, ...], attributes: Attributes) -> Results:
        if isinstance(op, View) or not self.active:
            return self.hand_on(op, operands, attributes)
        with Holding(innermost.variable, self.outer):
            results = self._apply(op, operands, attributes)
        for each in results if isinstance(results, tuple) else (results,):
            self._made(each)
        return results

    def _apply(self, op: Op, operands: tuple[Tensor, ...], attributes: Attributes) -> Results:
        if op is basic.require:
            return self.hand_on(op, (self._or(operands[0], True), operands[1]), attributes)
        if op is sections.read:
            return self.hand_on(op, operands, attributes)
        if op.first_index and (safe := self._in_range(op, operands, attributes)):
            return self.hand_on(op, safe, attributes)
        is_simple = isinstance(op, (Elementwise, Fold)) or op in (basic.empty, indexing.element, indexing.concat)
        if op.fallible(operands, attributes):
            if not isinstance(op, Elementwise):
                return self._skipped(op, operands, attributes)
            operands = tuple(self._or(x, 1) for x in operands)
        elif op.holds_ops:
            if not attributes["routine"].forwards:
                return self._skipped(op, operands, attributes)
        elif not (is_simple or op.crosses_devices or op is indexing.nonzero or _is_small(operands)):
            return self._skipped(op, operands, attributes)
        if not isinstance(op, Elementwise) and differentiating(operands):
            # A product or a user's rule may turn the cotangent of 0 that comes back into NaN. This drops that.
            operands = tuple(self._or(x, 0) if dtypes.is_inexact(x.dtype) else x for x in operands)
        return self.hand_on(op, operands, attributes)

    def _skipped(self, op: Op, operands: tuple[Tensor, ...], attributes: Attributes) -> Results:
        found = op.infer(*(x._array for x in operands), **attributes)
        specs = [found] if isinstance(found, Spec) else found
        devices = op.result_devices(operands, attributes, len(specs))

        def run() -> list[Tensor]:
            results = op.dispatch(operands, attributes)
            return list(results) if isinstance(results, tuple) else [results]

        zeros = lambda: [basic.filled(0, spec.shape, spec.dtype, device) for spec, device in zip(specs, devices)]
        results = [
            x._with_traits(op.result_flags(operands)) for x in cond(self._condition(operands[0].device), run, zeros)
        ]
        return results[0] if isinstance(found, Spec) else tuple(results)

    def write(self, op: Write, operands: tuple[Tensor, ...], attributes: Attributes) -> None:
        if not self.active:
            self.hand_on(op, operands, attributes)
            return
        with Holding(innermost.variable, self.outer):
            self._write(op, operands, attributes)

    def _write(self, op: Write, operands: tuple[Tensor, ...], attributes: Attributes) -> None:
        op.infer(*(x._array for x in operands), **attributes)
        if op is sections.write:
            self.hand_on(op, (*operands[:3], self._or(operands[3], 0), *operands[4:]), attributes)  # of no length
            return
        target, value, *indices = (self._in_range(op, operands, attributes) if op.first_index else None) or operands
        if not self._is_private(target._root):
            if op is indexing.set_element:
                value = self._or(value, indexing.element(target, **attributes))
            elif op is basic.assign:
                value = self._or(value, target)
            elif attributes["combine"] is None:
                value = self._or(value, indexing.gather(target, *indices, axis=attributes["axis"]))
            elif attributes["combine"] == "add" and target.dtype.kind != "c":
                value = self._or(value, math.copysign(0, -1))  # which changes nothing, not even another zero
            else:
                changed = basic.copy(target)
                self.hand_on(op, (changed, value, *indices), attributes)
                self._write(basic.assign, (target, changed), {})
                return
        self.hand_on(op, (target, value, *indices), {**attributes, "unique": False} if indices else attributes)
