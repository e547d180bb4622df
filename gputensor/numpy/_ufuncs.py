"""NumPy's ufuncs, by its names."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .._api import elementwise as ew
from .._api import statistical
from .._api.operands import TensorLike, matched, promoted, together, unary
from .._core import dtypes
from .._core.dtypes import DTypeLike
from .._core.fp_errors import quietly
from .._core.op import OPS, Elementwise
from .._core.shapes import Axes
from .._core.tensor import Tensor
from .._ops import basic, numpy_extras
from ._common import as_scalar, tensors
from ._ufunc import ufunc

_DOUBLE: dtypes.Domain = dtypes.Table(lambda dtype: dtypes.promote(dtype, dtypes.float64))


def _primitive(name: str, op: Elementwise | str, **options: Any) -> ufunc:
    """A ufunc that is one op, and so can write to `out` directly. The standard's are given by their name there."""
    if isinstance(op, str):
        function, primitive = getattr(ew, op), OPS[op]
    else:
        primitive = op

        def function(*operands: TensorLike) -> Tensor:
            return unary(op, *operands) if len(operands) == 1 else op.dispatch(matched(op, *operands))

        function.__doc__ = op.doc
    assert isinstance(primitive, Elementwise)
    return ufunc(name, function, len(primitive.inputs), op=primitive, **options)


def _fold(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For a reduction that takes no dtype."""

    def fold(x: Tensor, axis: Axes, dtype: DTypeLike) -> Tensor:
        result = function(x, axis=axis)
        return result if dtype is None else result.astype(dtype, copy=False)

    return fold


def _floating(name: str, x: TensorLike) -> Tensor:
    return together(name, (x,), dtypes.REAL_FLOATING)[0]


def _scaling(name: str, factor: float, doc: str) -> ufunc:
    def function(x: TensorLike) -> Tensor:
        return _floating(name, x) * factor

    function.__doc__ = doc
    return ufunc(name, function, 1)


def _fabs(x: TensorLike) -> Tensor:
    """The absolute value of a real number, as a float."""
    return ew.abs(_floating("fabs", x))


def _rint(x: TensorLike) -> Tensor:
    """The nearest integer, as a float; at a tie, the even one."""
    return ew.round(*together("rint", (x,), dtypes.FLOATING))


def _exp2(x: TensorLike) -> Tensor:
    """2 to the power `x`."""
    (x,) = together("exp2", (x,), dtypes.FLOATING)
    return ew.exp(x * math.log(2)) if x.dtype.kind == "c" else numpy_extras.exp2(x)


def _float_power(x1: TensorLike, x2: TensorLike) -> Tensor:
    """`x1 ** x2` in double precision."""
    return ew.pow(*together("float_power", (x1, x2), _DOUBLE))


def _fmax(x1: TensorLike, x2: TensorLike) -> Tensor:
    """The larger of each pair, passing over a NaN."""
    a, b = together("fmax", (x1, x2))
    return ew.maximum(basic.where(a != a, b, a), basic.where(b != b, a, b))


def _fmin(x1: TensorLike, x2: TensorLike) -> Tensor:
    """The smaller of each pair, passing over a NaN."""
    a, b = together("fmin", (x1, x2))
    return ew.minimum(basic.where(a != a, b, a), basic.where(b != b, a, b))


def _logaddexp2(x1: TensorLike, x2: TensorLike) -> Tensor:
    """`log2(2**x1 + 2**x2)`, without overflow."""
    a, b = together("logaddexp2", (x1, x2), dtypes.REAL_FLOATING)
    top = ew.maximum(a, b)
    # Measured from a finite top, so that equal infinities give no NaN.
    origin = basic.masked(ew.isfinite(top), top)
    return origin + ew.logaddexp((a - origin) * math.log(2), (b - origin) * math.log(2)) / math.log(2)


def _heaviside(x1: TensorLike, x2: TensorLike) -> Tensor:
    """0 where `x1` is negative, 1 where it is positive, and `x2` where it is 0."""
    x, at_zero = together("heaviside", (x1, x2), dtypes.REAL_FLOATING)
    return as_scalar(basic.where(x == 0, at_zero, ew.relu(ew.sign(x))))


@quietly()
def _lcm(x1: TensorLike, x2: TensorLike) -> Tensor:
    """The least common multiple."""
    a, b = together("lcm", (x1, x2), numpy_extras.gcd.domain)
    return ew.abs(a) // numpy_extras.gcd(a, b) * ew.abs(b)


def _divmod(x1: TensorLike, x2: TensorLike) -> tuple[Tensor, Tensor]:
    """`x1 // x2` and `x1 % x2`."""
    return ew.floor_divide(x1, x2), ew.remainder(x1, x2)


@quietly()
def _modf(x: TensorLike) -> tuple[Tensor, Tensor]:
    """The fractional and the whole part, each with the sign of `x`."""
    x = _floating("modf", x)
    whole = ew.trunc(x)
    return ew.copysign(basic.masked(~ew.isinf(x), x - whole), x), whole


def _ldexp(x1: TensorLike, x2: TensorLike) -> Tensor:
    """`x1 * 2**x2`, for integers `x2`."""
    x, exponent = tensors("ldexp", x1, x2)
    if exponent.dtype.kind not in "biu":
        raise TypeError(f"ldexp: the exponent must be an integer, not {exponent.dtype}")
    x, total = _floating("ldexp", x), ew.clip(basic.cast(exponent, dtypes.float64), -2200, 2200)
    # In three factors that are each in range. The largest is last, so a subnormal result is rounded once.
    last = ew.clip(total, -1000, 1000)
    middle = ew.clip(total - last, -1000, 1000)
    result = x * numpy_extras.exp2(total - last - middle) * numpy_extras.exp2(middle) * numpy_extras.exp2(last)
    return as_scalar(basic.cast(result, x.dtype))


@quietly()
def _frexp(x: TensorLike) -> tuple[Tensor, Tensor]:
    """The mantissa, whose size is at least 0.5 and below 1, and the exponent of 2."""
    x = _floating("frexp", x)
    ordinary = ew.isfinite(x) & (x != 0)
    estimate = ew.floor(ew.log2(ew.abs(basic.cast(x, dtypes.float64)))) + 1
    guess = basic.cast(basic.masked(ordinary, estimate), dtypes.int32)
    size = ew.abs(_ldexp(x, -guess))  # the logarithm may have been rounded across an integer
    exponent = guess + (ordinary & (size >= 1)) - (ordinary & (size < 0.5))
    return _ldexp(x, -exponent), exponent


@quietly()
def _spacing(x: TensorLike) -> Tensor:
    """The distance to the next float away from 0."""
    x = _floating("spacing", x)
    return ew.nextafter(x, basic.where(x < 0, *promoted("spacing", (x - math.inf, math.inf)))) - x


add = _primitive(
    "add",
    "add",
    identity=0,
    fold=statistical.sum,
    scan=statistical.cumulative_sum,
)
multiply = _primitive(
    "multiply",
    "multiply",
    identity=1,
    fold=statistical.prod,
    scan=statistical.cumulative_prod,
)
maximum = _primitive("maximum", "maximum", associative=True, fold=_fold(statistical.max))
minimum = _primitive("minimum", "minimum", associative=True, fold=_fold(statistical.min))
subtract = _primitive("subtract", "subtract")
divide = true_divide = _primitive("divide", "divide")
floor_divide = _primitive("floor_divide", "floor_divide", doc="`x1 // x2`. Unlike NumPy's, `inf // 2` is inf.")
remainder = mod = _primitive("remainder", "remainder")
negative = _primitive("negative", "negative")
positive = _primitive("positive", "positive")
square = _primitive("square", "square")
reciprocal = _primitive("reciprocal", "reciprocal", doc="`1 / x`. For integers it is truncated, and 0 at 0.")
sign = _primitive("sign", "sign")
signbit = _primitive("signbit", "signbit")
sqrt = _primitive("sqrt", "sqrt")
exp = _primitive("exp", "exp")
expm1 = _primitive("expm1", "expm1")
log = _primitive("log", "log")
log1p = _primitive("log1p", "log1p")
log2 = _primitive("log2", "log2")
log10 = _primitive("log10", "log10")
logaddexp = _primitive("logaddexp", "logaddexp", identity=-math.inf)
sin = _primitive("sin", "sin")
cos = _primitive("cos", "cos")
tan = _primitive("tan", "tan", doc="The tangent of radians. A zero's sign at a complex infinity may not be NumPy's.")
sinh = _primitive("sinh", "sinh")
cosh = _primitive("cosh", "cosh")
tanh = _primitive("tanh", "tanh", doc="The hyperbolic tangent. At `inf + 2j` it is `1 + 0j`, not NumPy's `1 - 0j`.")
hypot = _primitive("hypot", "hypot", identity=0)
floor = _primitive("floor", "floor")
ceil = _primitive("ceil", "ceil")
trunc = _primitive("trunc", "trunc")
copysign = _primitive("copysign", "copysign")
nextafter = _primitive("nextafter", "nextafter")
isnan = _primitive("isnan", "isnan")
isinf = _primitive("isinf", "isinf")
isfinite = _primitive("isfinite", "isfinite")
bitwise_and = _primitive("bitwise_and", "bitwise_and", identity=-1)
bitwise_or = _primitive("bitwise_or", "bitwise_or", identity=0)
bitwise_xor = _primitive("bitwise_xor", "bitwise_xor", identity=0)
absolute = abs = _primitive("absolute", "abs")
conjugate = conj = _primitive("conjugate", "conj")
arcsin = asin = _primitive("arcsin", "asin")
arccos = acos = _primitive("arccos", "acos")
arctan = atan = _primitive("arctan", "atan")
arctan2 = atan2 = _primitive("arctan2", "atan2")
arcsinh = asinh = _primitive("arcsinh", "asinh")
arccosh = acosh = _primitive("arccosh", "acosh")
arctanh = atanh = _primitive("arctanh", "atanh")
left_shift = bitwise_left_shift = _primitive("left_shift", "bitwise_left_shift")
right_shift = bitwise_right_shift = _primitive("right_shift", "bitwise_right_shift")
invert = bitwise_invert = bitwise_not = _primitive("invert", "bitwise_invert")
fmod = _primitive("fmod", numpy_extras.fmod, doc="The remainder of `x1 / x2` that has the sign of `x1`.")
gcd = _primitive("gcd", numpy_extras.gcd, identity=0)
cbrt = _primitive("cbrt", numpy_extras.cbrt)

power = pow = ufunc("power", ew.pow, 2)
equal = ufunc("equal", ew.equal, 2)
not_equal = ufunc("not_equal", ew.not_equal, 2)
less = ufunc("less", ew.less, 2)
less_equal = ufunc("less_equal", ew.less_equal, 2)
greater = ufunc("greater", ew.greater, 2)
greater_equal = ufunc("greater_equal", ew.greater_equal, 2)
logical_and = ufunc("logical_and", ew.logical_and, 2, identity=True, fold=_fold(statistical.all))
logical_or = ufunc("logical_or", ew.logical_or, 2, identity=False, fold=_fold(statistical.any))
logical_xor = ufunc("logical_xor", ew.logical_xor, 2, identity=False)
logical_not = ufunc("logical_not", ew.logical_not, 1)
fabs = ufunc("fabs", _fabs, 1)
rint = ufunc("rint", _rint, 1)
exp2 = ufunc("exp2", _exp2, 1)
spacing = ufunc("spacing", _spacing, 1)
float_power = ufunc("float_power", _float_power, 2)
fmax = ufunc("fmax", _fmax, 2, associative=True)
fmin = ufunc("fmin", _fmin, 2, associative=True)
logaddexp2 = ufunc("logaddexp2", _logaddexp2, 2, identity=-math.inf)
heaviside = ufunc("heaviside", _heaviside, 2)
lcm = ufunc("lcm", _lcm, 2, associative=True)
ldexp = ufunc("ldexp", _ldexp, 2)
divmod = ufunc("divmod", _divmod, 2, nout=2)
modf = ufunc("modf", _modf, 1, nout=2)
frexp = ufunc("frexp", _frexp, 1, nout=2)
deg2rad = _scaling("deg2rad", math.pi / 180, "Degrees as radians.")
radians = _scaling("radians", math.pi / 180, "Degrees as radians.")
rad2deg = _scaling("rad2deg", 180 / math.pi, "Radians as degrees.")
degrees = _scaling("degrees", 180 / math.pi, "Radians as degrees.")
