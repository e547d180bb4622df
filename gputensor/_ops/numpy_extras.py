"""What NumPy has beyond the standard, where composing it from other ops would lose accuracy or copy."""

from __future__ import annotations

import math

import numpy as np

from .._core import dtypes, layout, schema
from .._core.backend import Array, HostArray
from .._core.dtypes import DType
from .._core.layout import Strides
from .._core.op import Elementwise, View
from .._core.scalar import Scalar, Value, call, select
from .._core.shapes import Shape, Shaped, Spec
from .._core.symbolic import same
from .._core.tensor import Tensor
from . import arithmetic, basic, folds, indexing, views

_FEW_ROWS = 8


def _fmod(a: Value, b: Value) -> Scalar:
    if a.kind == "f":
        return call("rem", a, b)
    # Dividing by 0, or the least integer by -1, would trap. Dividing by 1 leaves the 0 that both should give.
    return call("rem", a, select((b == 0) | (b == -1) if a.kind == "i" else b == 0, 1, b))


def _gcd(a: Value, b: Value) -> Value:
    x, y = (abs(each).cast(dtypes.integer_of(a.dtype, signed=False)) for each in (a, b))
    # Euclid is slowest on Fibonacci numbers, which grow by 0.69 bits a step.
    for _ in range(12 * a.dtype.itemsize + 2):
        x, y = select(y == 0, x, y), _fmod(x, y)
    return x.cast(a.dtype)


fmod: Elementwise = Elementwise(
    "fmod",
    "a b",
    "The remainder of a / b that has the sign of a.",
    form=_fmod,
    gradient=(lambda g: g, lambda g, a, b, out: g * arithmetic.rint((out - a) / b)),
    numpy=np.fmod,
    domain=dtypes.REAL_ARITHMETIC,
)
gcd = Elementwise(
    "gcd",
    "a b",
    "The greatest common divisor.",
    form=_gcd,
    gradient=(None, None),
    numpy=np.gcd,
    domain=dtypes.domain("iu"),
)
cbrt = Elementwise(
    "cbrt",
    "x",
    "The real cube root.",
    form=lambda x: call("cbrt", x),
    gradient=(lambda g, out: g / (3 * out * out),),
    numpy=np.cbrt,
    domain=dtypes.REAL_FLOATING,
)
exp2 = Elementwise(
    "exp2",
    "x",
    "2 to the power x.",
    form=lambda x: call("exp2", x),
    gradient=(lambda g, out: g * out * math.log(2),),
    numpy=np.exp2,
    domain=dtypes.REAL_FLOATING,
)


def _infer_windows(x: Shaped, axis: int, size: int) -> Spec:
    if size > x.shape[axis]:
        raise ValueError(f"windows: a window of {size} does not fit an axis of {x.shape[axis]}")
    return Spec((*x.shape[:axis], x.shape[axis] - size + 1, *x.shape[axis + 1 :], size), x.dtype)


def antidiagonal_sums(x: Tensor) -> Tensor:
    """For the last two axes, the sum at each `i + j`."""
    if type(x.shape[-2]) is not int or (type(x.shape[-1]) is int and x.shape[-1] < x.shape[-2]):
        x = views.transposed(x)
    *outer, rows, columns = x.shape
    length = rows + columns - 1
    if rows <= _FEW_ROWS:
        total = basic.filled(0, (*outer, length), x.dtype, x.device)
        for row in range(rows):
            part = total[..., row : row + columns]
            part += x[..., row, :]
        return total
    padded = indexing.concat(x, basic.filled(0, (*outer, rows, rows), x.dtype, x.device), axis=x.ndim - 1)
    # Read as rows that are one shorter, each row starts a place later than the one above.
    skewed = views.reshaped(padded, (*outer, rows * (length + 1)))[..., : rows * length]
    return folds.total(views.reshaped(skewed, (*outer, rows, length)), axes=(x.ndim - 2,), dtype=x.dtype)


def _windows_gradient(g: Tensor, like: Spec, axis: int) -> Tensor:
    if any(same(size, 0) for size in g.shape):
        return basic.filled(0, like.shape, g.dtype, g.device)
    wide = basic.cast(views.moved(g, axis, g.ndim - 2), dtypes.widened(g.dtype))
    return views.moved(antidiagonal_sums(wide), g.ndim - 2, axis)


windows = View(
    "windows",
    "Every run of `size` neighbours along an axis, in a new last axis. It is read-only.",
    infer=_infer_windows,
    layout=lambda x, axis, size: ((*x.strides, x.strides[axis]), 0),
    gradient=(_windows_gradient,),
    numpy=lambda x, axis, size: np.lib.stride_tricks.sliding_window_view(x, size, axis),
    read_only=True,
    attributes={"axis": schema.axis, "size": schema.size},
)


def _infer_strided(x: Shaped, start: int, sizes: Shape, steps: Strides) -> Spec:
    reaches = [(size - 1) * step for size, step in zip(sizes, steps, strict=True)]
    low, high = (start + sum(pick(reach, 0) for reach in reaches) for pick in (min, max))
    if len(x.shape) != 1 or start > x.shape[0] or (0 not in sizes and (low < 0 or high >= x.shape[0])):
        raise ValueError(f"as_strided: the view would reach elements {low} to {high} of memory of shape {x.shape}")
    return Spec(sizes, x.dtype)


def _numpy_strided(x: HostArray, start: int, sizes: Shape, steps: Strides) -> HostArray:
    _infer_strided(x, start, sizes, steps)
    return np.lib.stride_tricks.as_strided(x[start:], sizes, [step * x.strides[0] for step in steps])


def _strided_gradient(g: Tensor, like: Spec, start: int, sizes: Shape, steps: Strides) -> Tensor:
    total = basic.filled(0, like.shape, g.dtype, g.device)
    places = strided(basic.counting(like.shape[0], g.device), start=start, sizes=sizes, steps=steps)
    indexing.scatter(total, g, places, axis=0, combine="add", unique=False)
    return total


strided = View(
    "view.strided",
    "The elements of a vector from `start`, with these sizes and these steps in elements. It is read-only.",
    infer=_infer_strided,
    layout=lambda x, start, sizes, steps: (tuple(step * x.strides[0] for step in steps), start * x.strides[0]),
    gradient=(_strided_gradient,),
    numpy=_numpy_strided,
    read_only=True,
    attributes={
        "start": schema.size,
        "sizes": schema.shape,
        "steps": lambda steps, inputs: type(steps) is tuple and all(type(n) is int and abs(n) < 2**56 for n in steps),
    },
)


def _infer_reinterpret(x: Shaped, dtype: DType) -> Spec:
    if dtype.itemsize == x.dtype.itemsize:
        return Spec(x.shape, dtype)
    if not x.shape or x.shape[-1] * x.dtype.itemsize % dtype.itemsize:
        raise ValueError(f"view: the last axis of {x.dtype} in shape {x.shape} does not divide into {dtype}")
    return Spec((*x.shape[:-1], x.shape[-1] * x.dtype.itemsize // dtype.itemsize), dtype)


def reinterpreted_strides(x: Array, dtype: DType) -> Strides:
    if dtype.itemsize == x.dtype.itemsize:
        return x.strides
    if not layout.is_contiguous(x.shape[-1:], x.strides[-1:], x.dtype.itemsize) and x.size:
        raise ValueError("view: to change the size of the elements, the last axis must be contiguous")
    return (*x.strides[:-1], dtype.itemsize)


def _numpy_reinterpret(x: HostArray, dtype: DType) -> HostArray:
    return x.view(dtype)


reinterpret = View(
    "reinterpret",
    "The bytes of a constant as another dtype. It is read-only, since a tape could not follow a write to them.",
    infer=_infer_reinterpret,
    layout=lambda x, dtype: (reinterpreted_strides(x, dtype), 0),
    fits=lambda x, dtype: (
        dtype.itemsize == x.dtype.itemsize or layout.is_contiguous(x.shape[-1:], x.strides[-1:], x.dtype.itemsize)
    ),
    gradient=(None,),
    numpy=_numpy_reinterpret,
    read_only=True,
    attributes={"dtype": schema.dtype},
)
fmod.pole = lambda a, b: b == 0
exp2.underflows = True
