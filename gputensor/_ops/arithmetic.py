"""Arithmetic, extremes and rounding."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from .._core import dtypes
from .._core.backend import HostArray
from .._core.op import Elementwise, NumPyFunction, Selection
from .._core.scalar import Complex, Scalar, Value, call, select
from .._core.tensor import Tensor
from . import complex_forms
from .basic import cast, conjugated, masked, number, where
from .comparison import is_infinite, is_nan, sign_bit, signbit


def _integer_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    # Dividing by 0, or the least integer by -1, would trap.
    minus_one = (b == -1) if b.kind == "i" else (b != b)
    divisor = select((b == 0) | minus_one, 1, b)
    quotient, rest = a / divisor, call("rem", a, divisor)
    if a.kind == "i":
        over = (rest != 0) & ((rest < 0) ^ (b < 0))
        quotient, rest = select(minus_one, -a, select(over, quotient - 1, quotient)), select(over, rest + b, rest)
    return select(b == 0, 0, quotient), rest


def _divmod(a: Value, b: Value) -> tuple[Value, Value]:
    """Python's divmod, except that with an infinity the quotient is the standard's."""
    if a.kind != "f":
        return _integer_divmod(a, b)
    rest = call("rem", a, b)
    over = (rest != 0) & ((rest < 0) ^ (b < 0))
    near = (a - rest) / b - select(over, 1.0, rest - rest)
    quotient = call("floor", near)
    quotient = select(near - quotient > 0.5, quotient + 1, quotient)
    plain = (b == 0) | is_infinite(a) | is_infinite(b)
    quotient = select(plain, a / b, select(near == 0, call("copysign", 0.0, a / b), quotient))
    return quotient, select(rest == 0, call("copysign", 0.0, b), select(over, rest + b, rest))


def _numpy_floor_divide(a: HostArray, b: HostArray, out: HostArray | None = None) -> Any:
    infinite = np.isinf(a) | np.isinf(b)
    return overridden_where(infinite, np.divide, np.floor_divide, a, b, out)


def overridden_where(
    wrong: HostArray, right: NumPyFunction, ufunc: np.ufunc, a: HostArray, b: HostArray, out: HostArray | None
) -> Any:
    """A ufunc's result, with another function's in the rare places where it is wrong. `out` may be an operand."""
    if not wrong.any():
        return ufunc(a, b, out=out)
    return np.positive(np.where(wrong, right(a, b), ufunc(a, b)), out=out)


def _sign(x: Scalar) -> Scalar:
    return complex_forms.sign(x) if x.kind == "c" else select(x > 0, 1, select(x < 0, -1, select(x == 0, 0, x)))


def _sign_gradient(g: Tensor, x: Tensor, out: Tensor) -> Tensor | None:
    if x.dtype.kind != "c":
        return None
    size = absolute(x)
    return (g - out * out * conjugated(g)) / (2 * where(size == 0, number(np.inf, size), size))


def _reciprocal(x: Scalar) -> Scalar:
    return 1 / x if x.kind in "fc" else select(abs(x) == 1, x, 0)


def _is_bound(b: Any) -> bool:
    """Whether it is a float literal other than NaN, beside which one comparison lets a NaN through."""
    if not isinstance(b, Value) or b.instruction != "literal" or b.dtype not in (dtypes.float32, dtypes.float64):
        return False
    return not np.isnan(np.array(b.detail, dtypes.integer_of(b.dtype, signed=False)).view(b.dtype))


def larger(a: Scalar, b: Scalar) -> Scalar:
    return select(a <= b, b, a) if _is_bound(b) else select((b < a) | is_nan(a), a, b)


def smaller(a: Scalar, b: Scalar) -> Scalar:
    return select(b <= a, b, a) if _is_bound(b) else select((a < b) | is_nan(a), a, b)


def _share(g: Tensor, wins: Tensor, tie: Tensor) -> Tensor:
    return where(tie, g * 0.5, masked(wins, g))


def _next_after(a: Value, b: Value) -> Scalar:
    bits = a.bitcast(dtypes.integer_of(a.dtype, signed=True))
    other = b.bitcast(bits.dtype)
    # On the bits throughout, which a GPU cannot flush to zero: as signed magnitudes they order as the floats do.
    magnitude = (1 << (8 * a.dtype.itemsize - 1)) - 1
    here, there = (select(each < 0, -(each & magnitude), each) for each in (bits, other))
    step = select((here < there) ^ (here < 0), bits + 1, bits - 1)
    result = select(here == there, other, select(here == 0, (other & ~magnitude) | 1, step)).bitcast(a.dtype)
    wide = dtypes.widened(a.dtype)
    return select(is_nan(a.cast(wide)), a, select(is_nan(b.cast(wide)), b, result))


def _rounding(name: str, doc: str, instruction: str, function: NumPyFunction, kinds: str = "biuf") -> Elementwise:
    def form(x: Scalar) -> Scalar:
        if isinstance(x, Complex):
            return Complex(form(x.real), form(x.imag))
        return call(instruction, x) if x.kind == "f" else x

    return Elementwise(name, "x", doc, form=form, gradient=(None,), numpy=function, domain=dtypes.domain(kinds))


add = Elementwise("add", "a b", "a + b.", form=operator.add, gradient=(lambda g: g, lambda g: g), numpy=np.add)
subtract = Elementwise(
    "subtract",
    "a b",
    "a - b.",
    form=operator.sub,
    gradient=(lambda g: g, lambda g: -g),
    numpy=np.subtract,
    domain=dtypes.NUMERIC,
)
multiply: Elementwise = Elementwise(
    "multiply",
    "a b",
    "a * b.",
    form=operator.mul,
    gradient=(lambda g, b: multiply(g, conjugated(b)), lambda g, a: multiply(g, conjugated(a))),
    numpy=np.multiply,
)
divide = Elementwise(
    "divide",
    "a b",
    "a / b.",
    form=operator.truediv,
    gradient=(lambda g, b: g / conjugated(b), lambda g, b, out: -g * conjugated(out / b)),
    numpy=np.divide,
    domain=dtypes.FRACTIONAL,
)
floor_divide = Elementwise(
    "floor_divide",
    "a b",
    "a // b. An integer divided by zero is 0.",
    form=lambda a, b: _divmod(a, b)[0],
    gradient=(None, None),
    numpy=np.floor_divide,
    numpy_overrides={"f": _numpy_floor_divide},
    domain=dtypes.REAL_ARITHMETIC,
)
remainder = Elementwise(
    "remainder",
    "a b",
    "a % b, which has the sign of b.",
    form=lambda a, b: _divmod(a, b)[1],
    gradient=(lambda g: g, lambda g, a, b: -g * floor_divide(a, b)),
    numpy=np.remainder,
    domain=dtypes.REAL_ARITHMETIC,
)
negative = Elementwise(
    "negative", "x", "-x.", form=operator.neg, gradient=(lambda g: -g,), numpy=np.negative, domain=dtypes.NUMERIC
)
positive = Elementwise(
    "positive", "x", "+x.", form=lambda x: x, gradient=(lambda g: g,), numpy=np.positive, domain=dtypes.NUMERIC
)
square = Elementwise(
    "square",
    "x",
    "x * x.",
    form=lambda x: x * x,
    gradient=(lambda g, x: g * conjugated(x + x),),
    numpy=np.square,
    domain=dtypes.ARITHMETIC,
)
reciprocal = Elementwise(
    "reciprocal",
    "x",
    "1 / x, rounded toward zero for integers.",
    form=_reciprocal,
    gradient=(lambda g, out: -g * conjugated(out * out),),
    numpy=np.reciprocal,
    numpy_overrides={"c": lambda x, out=None: np.divide(1, x, out=out)}
    | dict.fromkeys("iu", lambda x: x * (abs(x) == 1)),
    domain=dtypes.ARITHMETIC,
)
sign = Elementwise(
    "sign",
    "x",
    "x / abs(x), and 0 at 0.",
    form=_sign,
    gradient=(_sign_gradient,),
    numpy=np.sign,
    numpy_overrides={"c": complex_forms.numpy_sign},
    domain=dtypes.NUMERIC,
)
absolute: Elementwise = Elementwise(
    "abs",
    "x",
    "The absolute value. Its slope at 0 is 0.",
    form=abs,
    gradient=(lambda g, x: g * sign(x),),
    numpy=np.absolute,
    result=dtypes.real_of,
)
maximum = Elementwise(
    "maximum",
    "a b",
    "The larger of a and b, or NaN if either is. At a tie each has half of the slope.",
    form=larger,
    gradient=(lambda g, a, b: _share(g, ~(a < b), a == b), lambda g, a, b: _share(g, ~(b < a), a == b)),
    numpy=np.maximum,
)
minimum = Elementwise(
    "minimum",
    "a b",
    "The smaller of a and b, or NaN if either is. At a tie each has half of the slope.",
    form=smaller,
    gradient=(lambda g, a, b: _share(g, ~(b < a), a == b), lambda g, a, b: _share(g, ~(a < b), a == b)),
    numpy=np.minimum,
)
clip = Elementwise(
    "clip",
    "x low high",
    "minimum(maximum(x, low), high). At a bound the slope goes to x.",
    form=lambda x, low, high: smaller(larger(x, low), high),
    gradient=(
        lambda g, x, low, high: masked(~(x < low) & ~(high < x), g),
        lambda g, x, low, high: masked((x < low) & (low <= high), g),
        lambda g, x, low, high: masked((high < x) | (high < low), g),
    ),
    numpy=lambda x, low, high: np.minimum(np.maximum(x, low), high),
)
copysign = Elementwise(
    "copysign",
    "a b",
    "The size of a with the sign of b.",
    form=lambda a, b: select(sign_bit(b), -abs(a), abs(a)),
    gradient=(lambda g, a, b: g * sign(a) * (1 - 2 * cast(signbit(b), g.dtype)), None),
    numpy=np.copysign,
    domain=dtypes.REAL_FLOATING,
)
nextafter = Elementwise(
    "nextafter",
    "a b",
    "The next number after a in the direction of b.",
    form=_next_after,
    gradient=(lambda g: g, None),
    numpy=lambda a, b: np.where(a == b, b, np.nextafter(a, b)),  # NumPy's float16 keeps the wrong zero
    domain=dtypes.REAL_FLOATING,
    exact=True,
)
floor = _rounding("floor", "The largest integer that is not above x.", "floor", np.floor)
ceil = _rounding("ceil", "The smallest integer that is not below x.", "ceil", np.ceil)
trunc = _rounding("trunc", "x rounded toward zero.", "trunc", np.trunc)
rint = _rounding(
    "round",
    "The nearest integer; at a tie, the even one.",
    "rint",
    lambda x: np.rint(x) if x.dtype.kind in "fc" else x.copy(),
    "biufc",
)

maximum.selects = minimum.selects = clip.selects = Selection.ELEMENTS
multiply.selects = lambda roles, _: Selection.ELEMENTS if False in roles else Selection.ALL  # the other may be a mask
divide.pole = floor_divide.pole = remainder.pole = lambda a, b: b == 0
reciprocal.pole = lambda x: x == 0
multiply.underflows = divide.underflows = square.underflows = reciprocal.underflows = True
