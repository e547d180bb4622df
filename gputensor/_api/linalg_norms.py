"""Norms of vectors and of matrices. The slope of a norm at zero is 0."""

from __future__ import annotations

import math
from typing import Literal

from .._core import dtypes, shapes
from .._core.dispatch import differentiating, is_concrete
from .._core.shapes import Axes
from .._core.symbolic import same
from .._core.tensor import Tensor
from .._ops import arithmetic, basic, folds, transcendental, views
from .._ops.linalg import nonzero_divisor
from .linalg import floating, singular_values
from .operands import TensorLike, tensor
from .statistical import finished


def _reduced(x: Tensor, axes: tuple[int, ...], ord: float) -> Tensor:
    """The norm over sorted axes, of a tensor in single or double precision."""
    real = dtypes.real_of(x.dtype)
    if ord == 0:
        return folds.total(x != 0, axes=axes, dtype=real)
    if ord == -math.inf:
        return folds.smallest(abs(x), axes=axes, dtype=real)
    if ord == math.inf and not any(same(x.shape[axis], 0) for axis in axes):
        return folds.largest(abs(x), axes=axes, dtype=real)
    if ord in (1, math.inf):
        return folds.total(abs(x), axes=axes, dtype=real)
    if ord != 2:
        return _of_any_order(x, axes, ord)
    squares = arithmetic.square(x.real)
    if x.dtype.kind == "c":
        squares = squares + arithmetic.square(views.part(x, imaginary=True))
    return transcendental.root(folds.total(squares, axes=axes, dtype=real))


def _of_any_order(x: Tensor, axes: tuple[int, ...], ord: float | Tensor) -> Tensor:
    total = folds.total(abs(x) ** ord, axes=axes, dtype=dtypes.real_of(x.dtype))
    zero = (total == 0) & (ord > 0)
    return basic.masked(~zero, nonzero_divisor(zero, total) ** (1 / ord))


def vector_norm(x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False, ord: float | Tensor = 2) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)` over axes, by default all of them.

    An `ord` of inf or -inf gives the largest or the smallest magnitude, and 0 the number of nonzero elements.
    """
    if isinstance(ord, str):
        raise ValueError(f"vector_norm: {ord!r} is not an order for vectors")
    x, dtype = floating(tensor(x))
    axes = tuple(sorted(shapes.as_axes("vector_norm", axis, x.ndim)))
    if isinstance(ord, Tensor) and differentiating([ord]) and (not is_concrete(ord) or 0 < abs(ord) < math.inf):
        result = _of_any_order(x, axes, basic.cast(ord, dtypes.real_of(x.dtype)))
    else:
        result = _reduced(x, axes, ord.item() if isinstance(ord, Tensor) else float(ord))
    return finished(result, dtypes.real_of(dtype), x, axes, keepdims)


def matrix_norm(
    x: TensorLike, /, *, keepdims: bool = False, ord: float | Literal["fro", "nuc"] | None = "fro"
) -> Tensor:
    """The norm of each matrix: Frobenius's, or with `"nuc"` the sum of the singular values.

    An `ord` of 1, inf or 2 gives the largest column sum, row sum or singular value, and its negative the smallest.
    """
    x, dtype = floating(tensor(x))
    if x.ndim < 2:
        raise ValueError(f"matrix_norm: expected a matrix or a stack of them, got shape {x.shape}")
    rows, columns = axes = x.ndim - 2, x.ndim - 1
    if ord is None or ord == "fro":
        result = _reduced(x, axes, 2)
    elif ord == "nuc":
        result = _reduced(singular_values("matrix_norm", x), (rows,), 1)
    elif isinstance(ord, str) or abs(ord) not in (1, 2, math.inf):
        raise ValueError(f"matrix_norm: ord must be 'fro', 'nuc', 1, 2, inf or one of their negatives, not {ord!r}")
    else:
        summed = rows if abs(ord) == 1 else columns
        sizes = singular_values("matrix_norm", x) if abs(ord) == 2 else _reduced(x, (summed,), 1)
        result = _reduced(sizes, (rows,), math.copysign(math.inf, ord))
    return finished(result, dtypes.real_of(dtype), x, axes, keepdims)
