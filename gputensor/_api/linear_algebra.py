"""The linear algebra functions of the main namespace."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from .._core import shapes
from .._core.symbolic import same
from .._core.tensor import Tensor
from .._ops import basic, products, views
from .operands import TensorLike, tensor, together


def _computed(result: Tensor, shape: shapes.Shape) -> Tensor:
    """A new product in its final shape, as a scalar if that has no axes."""
    if not same(result.shape, shape):
        result = views.reshape(result, shape=shape)
        result._mark_scalar()
    return result


def matmul(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 @ x2`. Stacks of matrices broadcast, and a vector is a row on the left and a column on the right."""
    if type(x1) is Tensor and type(x2) is Tensor and x1._array.dtype is x2._array.dtype:
        a, b = x1, x2
    else:
        a, b = together("matmul", (x1, x2))
    if a._array.ndim == 2 == b._array.ndim:
        return products.product(a, b)
    if a.ndim > 2 and b.ndim == 2 and a.shape[-1] == b.shape[0]:
        # One large product is quicker than a stack, and b's gradient is not first made for each matrix.
        rows = views.reshaped(a, (math.prod(a.shape[:-1]), a.shape[-1]))
        return _computed(products.product(rows, b), (*a.shape[:-1], b.shape[1]))
    if a.ndim > 1 and b.ndim > 1:
        return products.product(a, b)
    if not a.ndim or not b.ndim:
        raise ValueError(f"matmul: a 0-d tensor is no matrix, {a.shape} @ {b.shape}; use *")
    if a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise ValueError(f"matmul: inner sizes differ, {a.shape} @ {b.shape}")
    left = a if a.ndim > 1 else views.index(a, key=(None,))
    result = products.product(left, b if b.ndim > 1 else views.index(b, key=(slice(None), None)))
    return _computed(result, result.shape[:-2] + a.shape[-2:-1] + (b.shape[-1:] if b.ndim > 1 else ()))


def matrix_transpose(x: TensorLike, /) -> Tensor:
    """A view with the last two axes swapped."""
    x = tensor(x)
    if x.ndim < 2:
        raise ValueError(f"matrix_transpose: expected a matrix or a stack of them, got shape {x.shape}")
    return views.transposed(x)


def tensordot(x1: TensorLike, x2: TensorLike, /, *, axes: int | Sequence[int | Sequence[int]] = 2) -> Tensor:
    """Sums products over pairs of axes: the last `axes` of `x1` with the first of `x2`, or two lists of them."""
    a, b = together("tensordot", (x1, x2))
    if not isinstance(axes, Sequence):
        if operator.index(axes) < 0:
            raise ValueError(f"tensordot: the number of axes cannot be negative, got {axes}")
        axes = range(-axes, 0), range(axes)
    left, right = (shapes.as_axes("tensordot", chosen, x.ndim) for chosen, x in zip(axes, (a, b), strict=True))
    inner = [a.shape[axis] for axis in left]
    if inner != [b.shape[axis] for axis in right]:
        raise ValueError(f"tensordot: axes {left} of shape {a.shape} do not match axes {right} of shape {b.shape}")
    rows, columns = shapes.without(a.shape, left), shapes.without(b.shape, right)
    a = views.permute_dims(a, axes=shapes.without(tuple(range(a.ndim)), left) + left)
    b = views.permute_dims(b, axes=right + shapes.without(tuple(range(b.ndim)), right))
    size = math.prod(inner)
    result = products.product(views.reshaped(a, (math.prod(rows), size)), views.reshaped(b, (size, math.prod(columns))))
    return _computed(result, rows + columns)


def vecdot(x1: TensorLike, x2: TensorLike, /, *, axis: int = -1) -> Tensor:
    """The dot products of the vectors along an axis, with `x1` conjugated. The other axes broadcast."""
    a, b = (views.moved(x, shapes.as_axis("vecdot", axis, x.ndim), x.ndim - 1) for x in together("vecdot", (x1, x2)))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"vecdot: the vectors' lengths differ, {a.shape[-1]} and {b.shape[-1]}")
    shape = shapes.broadcast("vecdot", a.shape[:-1], b.shape[:-1])
    return _computed(products.product(basic.conjugated(a)[..., None, :], b[..., None]), shape)
