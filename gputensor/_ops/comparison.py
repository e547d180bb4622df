"""Comparisons, tests of a number's class, and operations on bits. None has a slope."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .._core import dtypes
from .._core.op import Elementwise
from .._core.scalar import Scalar, Value, parts, select


def _flat(ufunc: np.ufunc, name: str, doc: str, form: Callable[..., Scalar], **options: Any) -> Elementwise:
    inputs = "a b" if ufunc.nin == 2 else "x"
    return Elementwise(name, inputs, doc, form=form, gradient=(None,) * ufunc.nin, numpy=ufunc, **options)


_predicate = functools.partial(_flat, result=lambda dtype: dtypes.bool_)


def is_nan(x: Scalar) -> Value:
    return x != x  # type: ignore[no-any-return]


def is_infinite(x: Scalar) -> Value:
    return functools.reduce(operator.or_, (abs(part) == math.inf for part in parts(x))) if x.kind in "fc" else is_nan(x)


def is_finite(x: Scalar) -> Value:
    return (
        functools.reduce(operator.and_, (abs(part) < math.inf for part in parts(x))) if x.kind in "fc" else ~is_nan(x)
    )


def sign_bit(x: Value) -> Value:
    return x.bitcast(dtypes.integer_of(x.dtype, signed=True)) < 0


def _in_width(count: Value) -> Value:
    return count.cast(dtypes.integer_of(count.dtype, signed=False)) < 8 * count.dtype.itemsize


def _shift_left(a: Value, b: Value) -> Scalar:
    return select(_in_width(b), a << (b & (8 * b.dtype.itemsize - 1)), 0)


def _shift_right(a: Value, b: Value) -> Scalar:
    shifted = a >> select(_in_width(b), b, 8 * b.dtype.itemsize - 1)
    return shifted if a.kind == "i" else select(_in_width(b), shifted, 0)


equal = _predicate(np.equal, "equal", "a == b.", operator.eq)
not_equal = _predicate(np.not_equal, "not_equal", "a != b.", operator.ne)
less = _predicate(np.less, "less", "a < b.", operator.lt)
less_equal = _predicate(np.less_equal, "less_equal", "a <= b.", operator.le)
isnan = _predicate(np.isnan, "isnan", "Whether x is NaN.", is_nan)
isinf = _predicate(np.isinf, "isinf", "Whether x is infinite.", is_infinite)
isfinite = _predicate(np.isfinite, "isfinite", "Whether x is neither infinite nor NaN.", is_finite)
signbit = _predicate(
    np.signbit, "signbit", "Whether the sign bit of x is set.", sign_bit, domain=dtypes.REAL_FLOATING, exact=True
)

bitwise_and = _flat(np.bitwise_and, "bitwise_and", "a & b.", operator.and_, domain=dtypes.BITS)
bitwise_or = _flat(np.bitwise_or, "bitwise_or", "a | b.", operator.or_, domain=dtypes.BITS)
bitwise_xor = _flat(np.bitwise_xor, "bitwise_xor", "a ^ b.", operator.xor, domain=dtypes.BITS)
bitwise_invert = _flat(np.invert, "bitwise_invert", "~x.", operator.invert, domain=dtypes.BITS)
bitwise_left_shift = _flat(np.left_shift, "bitwise_left_shift", "a << b.", _shift_left, domain=dtypes.INTEGER)
bitwise_right_shift = _flat(np.right_shift, "bitwise_right_shift", "a >> b.", _shift_right, domain=dtypes.INTEGER)
