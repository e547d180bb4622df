"""Random numbers, as pure functions of a key, a draw's number and the element's place.

Each element has one block of Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), whose counter is the place followed
by the draw's number, low words first. Users rely on the streams, so no change here may alter a value.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from .._core import dtypes, schema
from .._core.dtypes import DType
from .._core.op import Elementwise
from .._core.scalar import Scalar, Value, call, position, select
from .._core.shapes import Shape

_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_DIGITS = {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}


def _words(x: Value) -> tuple[Value, Value]:
    return x.cast(dtypes.uint32), (x >> 32).cast(dtypes.uint32)


def _joined(low: Value, high: Value) -> Value:
    return low.cast(dtypes.uint64) | (high.cast(dtypes.uint64) << 32)


def philox(key: Value, place: Value, draw: Value) -> tuple[Value, Value]:
    """128 random bits, as two uint64."""
    (k0, k1), (a, b), (c, d) = _words(key), _words(place), _words(draw)
    m0, m1 = _MULTIPLIERS
    for _ in range(10):
        a, b, c, d = call("multiply_high", c, m1) ^ b ^ k0, c * m1, call("multiply_high", a, m0) ^ d ^ k1, a * m0
        k0, k1 = k0 + _KEY_STEPS[0], k1 + _KEY_STEPS[1]
    return _joined(a, b), _joined(c, d)


def _fraction(bits: Value, dtype: DType) -> Value:
    """As many leading bits as the dtype holds, as a number in [0, 1). Nothing rounds, so it is never 1."""
    digits = _DIGITS[dtype.name]
    wide = dtypes.widened(dtype)
    return (bits >> (64 - digits)).cast(dtypes.integer_of(wide, signed=True)).cast(wide) * 2.0**-digits


def _uniform(key: Value, draw: Value, shape: Shape, dtype: DType) -> Scalar:
    return _fraction(philox(key, position(), draw)[0], dtype)


def _normal(key: Value, draw: Value, shape: Shape, dtype: DType) -> Scalar:
    """Box and Muller's transform. The radius takes all 64 bits, so even float32 reaches 9.4 standard deviations."""
    first, second = philox(key, position(), draw)
    wide = dtypes.widened(dtype)
    radius = call("sqrt", call("log", (first.cast(wide) + 1) * 2.0**-64) * -2)
    return radius * call("cos", _fraction(second, wide) * math.tau)


def _high_product(a: Value, b: Value) -> Value:
    """The upper half of the product of two uint64."""
    (a0, a1), (b0, b1) = ((x & 0xFFFFFFFF, x >> 32) for x in (a, b))
    middle = a1 * b0 + ((a0 * b0) >> 32)
    return a1 * b1 + (middle >> 32) + ((a0 * b1 + (middle & 0xFFFFFFFF)) >> 32)


def _integers(key: Value, draw: Value, low: Value, high: Value, shape: Shape, dtype: DType, endpoint: bool) -> Scalar:
    """low + floor(span * bits / 2**128). With so many bits no draw need be rejected: the bias is below 2**-64."""
    upper, lower = philox(key, position(), draw)
    span = (high - low + int(endpoint)).cast(dtypes.uint64)
    rest = span * upper
    carry = rest + _high_product(span, lower) < rest
    offset = select(span == 0, upper, _high_product(span, upper) + carry.cast(dtypes.uint64))
    return low.cast(dtypes.uint64) + offset


def _sampler(name: str, inputs: str, doc: str, form: Callable[..., Scalar], **others: schema.Kind) -> Elementwise:
    gradient, kinds = (None,) * len(inputs.split()), {"shape": schema.shape, "dtype": schema.dtype} | others
    return Elementwise(
        name, inputs, doc, form=form, gradient=gradient, numpy=None, domain=dtypes.domain("i"), attributes=kinds
    )


uniform = _sampler("random_uniform", "key draw", "Uniform numbers in [0, 1).", _uniform)
normal = _sampler("random_normal", "key draw", "Standard normal numbers.", _normal)
integers = _sampler(
    "random_integers",
    "key draw low high",
    "Uniform integers from low up to high, which counts only with `endpoint`. The int64 bounds are modulo 2**64.",
    _integers,
    endpoint=schema.flag,
)
