"""Finds the floating-point errors that `errstate` asks about. It looks at values, so it works on any device."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .._core import dtypes
from .._core.dispatch import check_host_effect, is_concrete
from .._core.fp_errors import quietly, trapped
from .._core.op import Elementwise, Op, Primitive
from .._core.scalar import Fault
from .._core.symbolic import users_line
from .._core.tensor import Tensor, extension
from . import arithmetic, basic, comparison, folds

# NumPy's words for each kind, and a way to make NumPy meet one, so that it calls, logs or prints as it was told.
_KINDS: dict[str, tuple[str, Callable[[], object]]] = {
    "divide": ("divide by zero", lambda: np.divide(1.0, 0.0)),
    "over": ("overflow", lambda: np.multiply(1e300, 1e300)),
    "under": ("underflow", lambda: np.multiply(1e-300, 1e-300)),
    "invalid": ("invalid value", lambda: np.divide(0.0, 0.0)),
}
_WRAPPING = arithmetic.add, arithmetic.subtract, arithmetic.multiply, arithmetic.negative


def _anywhere(mask: Tensor) -> Tensor:
    return folds.total(mask, axes=tuple(range(mask.ndim)), dtype=dtypes.bool_) if mask.ndim else mask


def _is_new(op: Op, test: Callable[[Tensor], Tensor], found: Tensor, operands: Iterable[Tensor]) -> Tensor:
    """Where something was found, but for where the test says that an operand explains it."""
    for x in operands:
        found = found & ~(test(x) if isinstance(op, Elementwise) else _anywhere(test(x)))
    return found


def _not_finite(x: Tensor) -> Tensor:
    return ~comparison.isfinite(x)


def _is_tiny(x: Tensor) -> Tensor:
    like = dtypes.float32 if x.dtype.name == "bfloat16" else x.dtype  # they have one range
    return abs(x) < float(np.finfo(like).smallest_normal)


def _faults(op: Op, kind: str, operands: Sequence[Tensor], result: Tensor) -> Tensor | None:
    """Where the op met this kind of error, or None if it cannot."""
    inexact = [x for x in operands if dtypes.is_inexact(x.dtype)]
    if result.dtype.kind in "iu":
        return _integer_faults(op, kind, operands, result)
    if not dtypes.is_inexact(result.dtype):
        return None
    if kind == "invalid":
        return _is_new(op, comparison.isnan, comparison.isnan(result), inexact)
    if kind == "under":
        exact = lambda x: _is_tiny(x) | _not_finite(x)
        return _is_new(op, exact, _is_tiny(result), inexact) if op.underflows and inexact else None
    if op.pole is None and kind == "divide":
        return None
    infinite = _is_new(op, _not_finite, comparison.isinf(result), inexact)
    return infinite if op.pole is None else infinite & (op.pole(*operands) ^ (kind == "over"))


def _integer_faults(op: Op, kind: str, operands: Sequence[Tensor], result: Tensor) -> Tensor | None:
    if kind == "divide" and op.pole is not None:
        return op.pole(*operands)
    x, limits = operands[0], np.iinfo(result.dtype)
    if kind == "invalid" and op is basic.astype and dtypes.KIND[x.dtype] == "f":
        x = basic.cast(x, dtypes.float64)
        return ~((x - float(limits.min) > -1) & (x < float(limits.max + 1)))
    if kind == "over" and op in _WRAPPING and not result.ndim:  # as in NumPy
        exact: Tensor = op(*[basic.cast(each, dtypes.float64) for each in operands])
        return abs(exact - basic.cast(result, dtypes.float64)) > limits.max / 2
    return None


def _signal(kind: str, action: str, faults: Tensor, problem: str) -> None:
    fault = Fault(FloatingPointError, "{}, at {}:{}".format(problem, *users_line()))
    with quietly():
        met = _anywhere(faults)
        if not is_concrete(met) or met._device._backend.components:
            if action != "raise":
                check_host_effect(f"errstate says to {action} for {kind!r}", 'Use "raise" around compiled functions')
            template = fault.message.replace("{", "(").replace("}", ")")
            basic.require(~met, met, fault=fault._replace(message=template))
            return
        if not met:
            return
    if action == "raise":
        raise fault.error(fault.message)
    _KINDS[kind][1]()


@extension
class _Traps(Primitive[Any]):
    def report(self, operands: tuple[Tensor, ...], result: Tensor | tuple[Tensor, ...]) -> None:
        """Acts on the errors that the op has just met."""
        for each in result if isinstance(result, tuple) else (result,):
            for kind, action in trapped().items():
                with quietly():
                    faults = _faults(self, kind, operands, each)
                if faults is not None:
                    _signal(kind, action, faults, f"{_KINDS[kind][0]} encountered in {self.name}")


def report_gradient(op: Op, given: Sequence[object], result: Tensor) -> None:
    """The same for a gradient rule as a whole, whose steps may make NaNs that it then drops."""
    operands = [x for x in given if isinstance(x, Tensor) and dtypes.is_inexact(x.dtype)]
    for kind, action in trapped().items():
        if kind == "under" or (kind == "over" and "divide" in trapped()):  # an infinite slope counts as both
            continue
        with quietly():
            if kind == "invalid":
                words, faults = "invalid", _is_new(op, comparison.isnan, comparison.isnan(result), operands)
            else:
                words, faults = "infinite", _is_new(op, _not_finite, comparison.isinf(result), operands)
        _signal(kind, action, faults, f"{words} value encountered in the gradient of {op.name}")
