"""Elementwise functions. Operands broadcast, and are promoted as in NumPy 2."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._core import containers, dtypes
from .._core.containers import Tree
from .._core.dtypes import KIND, DType
from .._core.op import Elementwise
from .._core.tensor import Tensor
from .._ops import arithmetic, basic, comparison, transcendental, views
from .._ops import relu as relu_ops
from .operands import TensorLike, beside, device_of, matched, promoted, tensor, unary, weak_type

_POWERS = {1: arithmetic.positive, 2: arithmetic.square, -1: arithmetic.reciprocal, 0.5: transcendental.half_power}


def _range(dtype: DType) -> tuple[float, float]:
    return (False, True) if dtype == dtypes.bool_ else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _compare(name: str, op: Elementwise, a: Any, b: Any) -> Tensor:
    """Integers compare exactly, even where no dtype holds both."""
    try:
        operands = matched(op, a, b)
    except OverflowError:  # a Python integer beyond the other operand's range
        if type(a) is int:
            return op.dispatch(matched(op, math.inf if a > 0 else -math.inf, b))
        return op.dispatch(matched(op, a, math.inf if b > 0 else -math.inf))
    if operands[0]._array.dtype is dtypes.float64 and {getattr(getattr(x, "dtype", 0), "kind", 0) for x in (a, b)} == {
        "i",
        "u",
    }:
        exact = [beside(name, x, operands[0].device) for x in (a, b)]
        signed = next(x for x in exact if x.dtype.kind == "i")
        unsigned = op(*[basic.cast(x, dtypes.uint64) for x in exact])
        return bitwise_or(logical_and(signed < 0, op.dispatch(operands)), logical_and(signed >= 0, unsigned))
    return op.dispatch(operands)


def _truths(name: str, *operands: TensorLike) -> list[Tensor]:
    device = device_of(*operands)
    return [promoted(name, (x,), dtypes.LOGICAL, device)[0] for x in operands]


def _part(x: Tensor, imaginary: bool) -> Tensor:
    return views.part(x, imaginary=imaginary)._mark_scalar(x._is_scalar)


def abs(x: TensorLike, /) -> Tensor:
    """The absolute value; for a complex number, its distance from 0."""
    return unary(arithmetic.absolute, x)


def acos(x: TensorLike, /) -> Tensor:
    """The inverse cosine, in radians."""
    return unary(transcendental.acos, x)


def acosh(x: TensorLike, /) -> Tensor:
    """The inverse hyperbolic cosine."""
    return unary(transcendental.acosh, x)


def add(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 + x2`."""
    return arithmetic.add.dispatch(matched(arithmetic.add, x1, x2))


def asin(x: TensorLike, /) -> Tensor:
    """The inverse sine, in radians."""
    return unary(transcendental.asin, x)


def asinh(x: TensorLike, /) -> Tensor:
    """The inverse hyperbolic sine."""
    return unary(transcendental.asinh, x)


def atan(x: TensorLike, /) -> Tensor:
    """The inverse tangent, in radians."""
    return unary(transcendental.atan, x)


def atan2(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The angle of the point `(x2, x1)`, in radians."""
    return transcendental.atan2.dispatch(matched(transcendental.atan2, x1, x2))


def atanh(x: TensorLike, /) -> Tensor:
    """The inverse hyperbolic tangent."""
    return unary(transcendental.atanh, x)


def bitwise_and(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 & x2`."""
    return comparison.bitwise_and.dispatch(matched(comparison.bitwise_and, x1, x2))


def bitwise_invert(x: TensorLike, /) -> Tensor:
    """Every bit flipped; for booleans, the negation."""
    return unary(comparison.bitwise_invert, x)


def bitwise_left_shift(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 << x2`."""
    return comparison.bitwise_left_shift.dispatch(matched(comparison.bitwise_left_shift, x1, x2))


def bitwise_or(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 | x2`."""
    return comparison.bitwise_or.dispatch(matched(comparison.bitwise_or, x1, x2))


def bitwise_right_shift(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 >> x2`, which keeps the sign."""
    return comparison.bitwise_right_shift.dispatch(matched(comparison.bitwise_right_shift, x1, x2))


def bitwise_xor(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 ^ x2`."""
    return comparison.bitwise_xor.dispatch(matched(comparison.bitwise_xor, x1, x2))


def ceil(x: TensorLike, /) -> Tensor:
    """The smallest integer that is not below `x`, in the same dtype."""
    return unary(arithmetic.ceil, x)


def clip(x: TensorLike, /, min: TensorLike | None = None, max: TensorLike | None = None) -> Tensor:
    """`x` limited to a range. A bound that is None sets no limit.

    The result has the dtype of `x`, unless a bound is of a higher kind, as a float is for integers.
    """
    x = tensor(x)
    if x.dtype.kind == "c":
        raise TypeError(f"clip is not defined for {x.dtype}")
    bounds = [bound if bound is None or weak_type(bound) else beside("clip", bound, x.device) for bound in (min, max)]
    given: list[Any] = [bound for bound in bounds if bound is not None]
    kinds = [weak_type(b) or {"b": bool, "i": int, "u": int, "f": float, "c": complex}[KIND[b.dtype]] for b in given]
    dtype = dtypes.result_type([x.dtype, *kinds])
    least, most = (-math.inf, math.inf) if dtypes.is_inexact(dtype) else _range(dtype)
    low, high = (
        limit if bound is None else sorted((least, bound, most))[1] if type(bound) is int else bound
        for bound, limit in zip(bounds, (least, most))
    )
    result = arithmetic.clip(*promoted("clip", (basic.cast(x, dtype), low, high), dtypes.REAL))
    return result if result.dtype == dtype else basic.astype(result, dtype=dtype)


def conj(x: TensorLike, /) -> Tensor:
    """The complex conjugate."""
    return unary(basic.conj, x)


def copysign(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The size of `x1` with the sign of `x2`."""
    return arithmetic.copysign.dispatch(matched(arithmetic.copysign, x1, x2))


def cos(x: TensorLike, /) -> Tensor:
    """The cosine of an angle in radians."""
    return unary(transcendental.cos, x)


def cosh(x: TensorLike, /) -> Tensor:
    """The hyperbolic cosine."""
    return unary(transcendental.cosh, x)


def divide(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 / x2`. Integers give float64."""
    return arithmetic.divide.dispatch(matched(arithmetic.divide, x1, x2))


def equal(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 == x2`."""
    return _compare("equal", comparison.equal, x1, x2)


def exp(x: TensorLike, /) -> Tensor:
    """e to the power `x`. In float32 it is within 2 ulp."""
    return unary(transcendental.exp, x)


def expm1(x: TensorLike, /) -> Tensor:
    """`exp(x) - 1`, accurate near 0."""
    return unary(transcendental.expm1, x)


def floor(x: TensorLike, /) -> Tensor:
    """The largest integer that is not above `x`, in the same dtype."""
    return unary(arithmetic.floor, x)


def floor_divide(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 // x2`. An integer divided by zero is 0."""
    return arithmetic.floor_divide.dispatch(matched(arithmetic.floor_divide, x1, x2))


def greater(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 > x2`."""
    return _compare("greater", comparison.less, x2, x1)


def greater_equal(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 >= x2`."""
    return _compare("greater_equal", comparison.less_equal, x2, x1)


def hypot(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`sqrt(x1**2 + x2**2)`, without overflow."""
    return transcendental.hypot.dispatch(matched(transcendental.hypot, x1, x2))


def imag(x: TensorLike, /) -> Tensor:
    """The imaginary parts, as a view. Those of real numbers are read-only zeros."""
    x = tensor(x)
    if x.dtype.kind == "c":
        return _part(x, True)
    return basic.filled(0, x.shape, x.dtype, x.device)._freeze()._mark_scalar(x._is_scalar)


def isfinite(x: TensorLike, /) -> Tensor:
    """Whether each element is neither infinite nor NaN."""
    return unary(comparison.isfinite, x)


def isinf(x: TensorLike, /) -> Tensor:
    """Whether each element is infinite."""
    return unary(comparison.isinf, x)


def isnan(x: TensorLike, /) -> Tensor:
    """Whether each element is NaN."""
    return unary(comparison.isnan, x)


def less(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 < x2`."""
    return _compare("less", comparison.less, x1, x2)


def less_equal(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 <= x2`."""
    return _compare("less_equal", comparison.less_equal, x1, x2)


def log(x: TensorLike, /) -> Tensor:
    """The natural logarithm."""
    return unary(transcendental.log, x)


def log10(x: TensorLike, /) -> Tensor:
    """The logarithm to base 10."""
    return unary(transcendental.log10, x)


def log1p(x: TensorLike, /) -> Tensor:
    """`log(1 + x)`, accurate near 0."""
    return unary(transcendental.log1p, x)


def log2(x: TensorLike, /) -> Tensor:
    """The logarithm to base 2."""
    return unary(transcendental.log2, x)


def logaddexp(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`log(exp(x1) + exp(x2))`, without overflow."""
    return transcendental.logaddexp.dispatch(matched(transcendental.logaddexp, x1, x2))


def logical_and(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """Whether both are nonzero."""
    return comparison.bitwise_and(*_truths("logical_and", x1, x2))


def logical_not(x: TensorLike, /) -> Tensor:
    """Whether each element is zero."""
    return comparison.bitwise_invert(*_truths("logical_not", x))


def logical_or(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """Whether either is nonzero."""
    return comparison.bitwise_or(*_truths("logical_or", x1, x2))


def logical_xor(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """Whether exactly one is nonzero."""
    return comparison.bitwise_xor(*_truths("logical_xor", x1, x2))


def maximum(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The larger of each pair, or NaN if either is."""
    return arithmetic.maximum.dispatch(matched(arithmetic.maximum, x1, x2))


def minimum(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The smaller of each pair, or NaN if either is."""
    return arithmetic.minimum.dispatch(matched(arithmetic.minimum, x1, x2))


def multiply(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 * x2`."""
    return arithmetic.multiply.dispatch(matched(arithmetic.multiply, x1, x2))


def negative(x: TensorLike, /) -> Tensor:
    """`-x`."""
    return unary(arithmetic.negative, x)


def nextafter(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The next representable number after `x1` in the direction of `x2`."""
    return arithmetic.nextafter.dispatch(matched(arithmetic.nextafter, x1, x2))


def not_equal(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 != x2`."""
    return _compare("not_equal", comparison.not_equal, x1, x2)


def positive(x: TensorLike, /) -> Tensor:
    """`+x`, which is a copy."""
    return unary(arithmetic.positive, x)


def pow(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 ** x2`. An integer to a negative integer power is a `ValueError`."""
    base, exponent = matched(transcendental.power, x1, x2)
    if (
        exponent._is_constant
        and type(exponent._array) is np.ndarray
        and (number := exponent._array.item()) in _POWERS
        and (number == 2 or KIND[base.dtype] == "f")
    ):
        return _POWERS[number](base)
    return transcendental.power(base, exponent)


def real(x: TensorLike, /) -> Tensor:
    """The real parts, as a view."""
    x = tensor(x)
    return _part(x, False) if x.dtype.kind == "c" else x


def reciprocal(x: TensorLike, /) -> Tensor:
    """`1 / x`, rounded toward zero for integers."""
    return unary(arithmetic.reciprocal, x)


def relu(x: TensorLike, /) -> Tensor:
    """`x` where it is positive or NaN, and 0 elsewhere. Its slope at 0 is 0."""
    return unary(relu_ops.relu, x)


def remainder(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 % x2`, which has the sign of `x2`."""
    return arithmetic.remainder.dispatch(matched(arithmetic.remainder, x1, x2))


def round(x: TensorLike, /) -> Tensor:
    """The nearest integer, in the same dtype; at a tie, the even one."""
    return unary(arithmetic.rint, x)


def sign(x: TensorLike, /) -> Tensor:
    """`x / abs(x)`, and 0 at 0."""
    return unary(arithmetic.sign, x)


def signbit(x: TensorLike, /) -> Tensor:
    """Whether the sign bit is set, as it is for -0.0."""
    return unary(comparison.signbit, x)


def sin(x: TensorLike, /) -> Tensor:
    """The sine of an angle in radians."""
    return unary(transcendental.sin, x)


def sinh(x: TensorLike, /) -> Tensor:
    """The hyperbolic sine."""
    return unary(transcendental.sinh, x)


def sqrt(x: TensorLike, /) -> Tensor:
    """The square root."""
    return unary(transcendental.sqrt, x)


def square(x: TensorLike, /) -> Tensor:
    """`x * x`."""
    return unary(arithmetic.square, x)


def subtract(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 - x2`."""
    return arithmetic.subtract.dispatch(matched(arithmetic.subtract, x1, x2))


def tan(x: TensorLike, /) -> Tensor:
    """The tangent of an angle in radians."""
    return unary(transcendental.tan, x)


def tanh(x: TensorLike, /) -> Tensor:
    """The hyperbolic tangent."""
    return unary(transcendental.tanh, x)


def trunc(x: TensorLike, /) -> Tensor:
    """`x` rounded toward zero, in the same dtype."""
    return unary(arithmetic.trunc, x)


def stop_gradient(x: Tree) -> Tree:
    """The same values, as constants to every gradient. They share `x`'s memory, and are read-only."""

    def stop(leaf: object) -> object:
        return views.stop_gradient.dispatch((leaf,))._mark_scalar(leaf._is_scalar) if isinstance(leaf, Tensor) else leaf

    return containers.map_leaves(stop, x)
