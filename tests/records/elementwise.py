import numpy as np

import gputensor as gt
from gputensor._ops import basic, selecting, transcendental

from . import Record

ONE = [[(3, 4)], [()], [(0, 3)], [(2, 1, 3)]]
TWO = [[(3, 4), (3, 4)], [(), ()], [(0, 3), (3,)], [(2, 1, 3), (4, 1)]]
REAL, BITS = "biuhf", "biu"


def unary(name, **options):
    return Record(name, getattr(gt, name), options.pop("reference", None) or getattr(np, name), ONE, **options)


def binary(name, bad=(), **options):
    call = getattr(gt, name)
    mismatch = (lambda: call(gt.ones(2, dtype=gt.int64), gt.ones(3, dtype=gt.int64)), ValueError)
    return Record(name, call, options.pop("reference", None) or getattr(np, name), TWO, bad=[mismatch, *bad], **options)


def refuses(name, dtype, count=1):
    return [(lambda: getattr(gt, name)(*[gt.ones(2, dtype=dtype)] * count), TypeError)]


# The error of a complex function is relative to the size of the whole number, and near a zero, to 1.
SMOOTH = {"ulps": 8, "scale": 1}
FLAT = {"differentiable": False}

RECORDS = [
    *(unary(name) for name in ("abs", "conj", "real", "imag", "square")),
    unary("reciprocal", between=(1, 3), kinds="iuhfc"),
    *(unary(name, kinds="iuhfc", bad=refuses(name, gt.bool)) for name in ("negative", "positive", "sign")),
    *(unary(name, kinds=REAL, bad=refuses(name, gt.complex64)) for name in ("ceil", "floor", "trunc")),
    unary("round", kinds="iuhfc"),
    *(unary(name, **FLAT) for name in ("isfinite", "isinf", "isnan", "logical_not")),
    unary("signbit", kinds=REAL, **FLAT),
    unary("bitwise_invert", kinds=BITS, bad=refuses("bitwise_invert", gt.float32)),
    unary("relu", kinds="iuhf", reference=lambda x: np.maximum(x, 0), bad=refuses("relu", gt.complex64)),
    *(unary(name, **SMOOTH) for name in ("exp", "expm1", "sin", "cos", "sinh", "cosh", "tanh", "asinh", "atan")),
    *(unary(name, between=(0.1, 9), **SMOOTH) for name in ("log", "log1p", "log2", "log10", "sqrt")),
    *(unary(name, between=(-0.9, 0.9), **SMOOTH) for name in ("asin", "acos", "atanh", "tan")),
    unary("acosh", between=(1.1, 5), **SMOOTH),
    *(binary(name) for name in ("add", "multiply", "maximum", "minimum")),
    binary("subtract", kinds="iuhfc", bad=refuses("subtract", gt.bool, 2)),
    binary("divide", between=(0.5, 3)),
    binary("pow", between=(0.5, 3), ulps=32, bad=[(lambda: gt.arange(3) ** gt.asarray([1, -1, 1]), ValueError)]),
    *(binary(name, kinds=REAL, bad=refuses(name, gt.complex64, 2)) for name in ("floor_divide", "remainder")),
    *(binary(name, kinds=REAL) for name in ("atan2", "hypot", "copysign")),
    binary("logaddexp", kinds=REAL, **SMOOTH),
    binary("nextafter", kinds="f", ulps=0),
    *(binary(name, **FLAT) for name in ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")),
    *(binary(f"logical_{name}", **FLAT) for name in ("and", "or", "xor")),
    *(
        binary(f"bitwise_{name}", kinds=BITS, between=(-9, 70), bad=refuses(f"bitwise_{name}", gt.float32, 2))
        for name in ("and", "or", "xor", "left_shift", "right_shift")
    ),
    Record("clip", gt.clip, np.clip, [[(3, 4), (4,), (3, 1)], [(), (), ()], [(0,), (), ()]], kinds=REAL),
    Record("where", lambda a, b: gt.where(a < b, a, b), lambda a, b: np.where(a < b, a, b), TWO),
    Record("astype", lambda x: gt.astype(x, gt.complex128), lambda x: x.astype(np.complex128), ONE),
    Record("relu_gradient", gt.grad(lambda x: gt.sum(gt.relu(x))), lambda x: (x > 0).astype(x.dtype), ONE, kinds="hf"),
    Record("tanh.gradient", gt.grad(lambda x: gt.sum(gt.tanh(x))), lambda x: np.cosh(x) ** -2, ONE, "hf", ulps=8),
    Record("sqrt.of_squares", transcendental.root, np.sqrt, ONE, "hf", (0.5, 3)),
    Record(
        "gradient.selected",
        selecting.selected,
        lambda a, b: np.where((a != 0) | np.isfinite(b), b, 0),
        TWO,
        kinds="hfc",
    ),
    Record("exp_gradient", gt.grad(lambda x: gt.sum(gt.exp(x))), np.exp, ONE, kinds="hf"),
    Record("constant_powers", *[lambda x: (x**2, x**0.5, x**-1, x**3, 2**x)] * 2, ONE, "hfc", (0.5, 3), ulps=8),
    Record("complex", basic.make_complex, lambda a, b: a + 1j * b, TWO, kinds="f"),
    Record("stop_gradient", gt.stop_gradient, lambda x: x, ONE, **FLAT),
]
