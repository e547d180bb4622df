"""Products of vectors, matrices and tensors."""

from __future__ import annotations

from collections.abc import Sequence

from .._api import einsum as summation
from .._api import linear_algebra, manipulation
from .._api.operands import TensorLike, together
from .._core import dtypes, shapes
from .._core.dtypes import DTypeLike
from .._core.tensor import Tensor
from .._ops import basic, views
from ._common import Ints, Out, as_order, check_casting, deliver, laid_out, tensors
from ._selecting import diagonal
from ._shaping import ravel


def _factors(name: str, x1: TensorLike, x2: TensorLike, dtype: DTypeLike) -> list[Tensor]:
    return [x.astype(dtype, casting="same_kind", copy=False) if dtype is not None else x for x in tensors(name, x1, x2)]


def matmul(x1: TensorLike, x2: TensorLike, /, out: Out = None, *, dtype: DTypeLike = None) -> Tensor:
    """`x1 @ x2`. Stacks of matrices broadcast, and a vector is a row on the left and a column on the right.

    It is a plain function and not a ufunc, so it takes no `axes`, `casting` or `order`.
    """
    return deliver("matmul", linear_algebra.matmul(*_factors("matmul", x1, x2, dtype)), out)


def vecdot(x1: TensorLike, x2: TensorLike, /, out: Out = None, *, axis: int = -1, dtype: DTypeLike = None) -> Tensor:
    """The dot products of the vectors along an axis, with `x1` conjugated.

    It is a plain function and not a ufunc, so it takes no `axes`, `casting` or `order`.
    """
    return deliver("vecdot", linear_algebra.vecdot(*_factors("vecdot", x1, x2, dtype), axis=axis), out)


def _check_ranks(name: str, *, matrix: Tensor, vector: Tensor) -> None:
    if matrix.ndim < 2 or vector.ndim < 1:
        raise ValueError(
            f"{name}: the matrix has shape {matrix.shape} and the vector {vector.shape}; for two vectors use vecdot"
        )


def matvec(x1: TensorLike, x2: TensorLike, /, out: Out = None, *, dtype: DTypeLike = None) -> Tensor:
    """The products of stacks of matrices and of vectors.

    It is a plain function and not a ufunc, so it takes no `axes`, `casting` or `order`.
    """
    a, b = _factors("matvec", x1, x2, dtype)
    _check_ranks("matvec", matrix=a, vector=b)
    return deliver("matvec", linear_algebra.matmul(a, b[..., None])[..., 0], out)


def vecmat(x1: TensorLike, x2: TensorLike, /, out: Out = None, *, dtype: DTypeLike = None) -> Tensor:
    """The products of stacks of conjugated vectors and of matrices.

    It is a plain function and not a ufunc, so it takes no `axes`, `casting` or `order`.
    """
    a, b = _factors("vecmat", x1, x2, dtype)
    _check_ranks("vecmat", matrix=b, vector=a)
    return deliver("vecmat", linear_algebra.matmul(basic.conjugated(a)[..., None, :], b)[..., 0, :], out)


def tensordot(a: TensorLike, b: TensorLike, axes: int | Sequence[Ints] = 2) -> Tensor:
    """Sums products over pairs of axes: the last `axes` of `a` with the first of `b`, or two lists of them."""
    result = linear_algebra.tensordot(*tensors("tensordot", a, b), axes=axes)
    return result if result.ndim else result[...]


def einsum(
    *operands: TensorLike | str,
    out: Out = None,
    dtype: DTypeLike = None,
    order: str = "K",
    casting: str = "safe",
    optimize: bool | str | Sequence[object] = False,
) -> Tensor:
    """Sums products over the axes that subscripts name, as `gputensor.einsum` does."""
    if dtype is not None:
        for x in tensors("einsum", *(operands[1:] if isinstance(operands[0], str) else operands[:-1:2])):
            check_casting("einsum", x.dtype, dtypes.as_dtype(dtype), casting)
    result = summation.einsum(*operands, dtype=dtype, optimize=optimize)
    return deliver("einsum", laid_out(result, as_order("einsum", order, result)), out, casting)


def dot(a: TensorLike, b: TensorLike, out: Out = None) -> Tensor:
    """Sums products over the last axis of `a` and the last but one of `b`, or its only one. Scalars multiply."""
    x, y = tensors("dot", a, b)
    if not x.ndim or not y.ndim:
        result = x * y
    else:
        result = linear_algebra.matmul(x, y) if y.ndim <= 2 else linear_algebra.tensordot(x, y, axes=(-1, -2))
    if (dtype := getattr(out, "dtype", result.dtype)) != result.dtype:
        raise ValueError(f"dot: the result is {result.dtype}, and out is {dtype}; to convert it, assign to out[...]")
    return deliver("dot", result, out)


def vdot(a: TensorLike, b: TensorLike, /) -> Tensor:
    """The dot product of the flattened tensors, with `a` conjugated."""
    return linear_algebra.vecdot(*map(ravel, tensors("vdot", a, b)))


def inner(a: TensorLike, b: TensorLike, /) -> Tensor:
    """Sums products over the last axes. Scalars multiply."""
    x, y = tensors("inner", a, b)
    return linear_algebra.tensordot(x, y, axes=(-1, -1)) if x.ndim and y.ndim else x * y


def outer(a: TensorLike, b: TensorLike, out: Out = None) -> Tensor:
    """The product of each element of `a` with each of `b`, as a matrix."""
    x, y = map(ravel, tensors("outer", a, b))
    return deliver("outer", x[:, None] * y, out)


def kron(a: TensorLike, b: TensorLike) -> Tensor:
    """The Kronecker product: a copy of `b` scaled by each element of `a`."""
    x, y = tensors("kron", a, b)
    pairs = list(zip((1,) * (y.ndim - x.ndim) + x.shape, (1,) * (x.ndim - y.ndim) + y.shape))
    left = views.reshaped(x, tuple(n for size, _ in pairs for n in (size, 1)))
    right = views.reshaped(y, tuple(n for _, size in pairs for n in (1, size)))
    return views.reshaped(left * right, tuple(m * n for m, n in pairs))


def cross(
    a: TensorLike, b: TensorLike, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Tensor:
    """The cross products of vectors of 3, or of 2 with a zero implied. Two of 2 give only the third component."""
    if axis is not None:
        axisa = axisb = axisc = axis
    u, v = (
        list(views.moved(x, shapes.as_axis("cross", each, x.ndim), 0))
        for x, each in zip(together("cross", tensors("cross", a, b), dtypes.NUMERIC), (axisa, axisb))
    )
    if not {len(u), len(v)} <= {2, 3}:
        raise ValueError(f"cross: the vectors must have 2 or 3 components, not {len(u)} and {len(v)}")
    third = u[0] * v[1] - u[1] * v[0]
    if len(u) == len(v) == 2:
        return third if third.ndim else third[...]
    u_last, v_last = (w[2] if len(w) == 3 else 0 for w in (u, v))
    return manipulation.stack([u[1] * v_last - u_last * v[1], u_last * v[0] - u[0] * v_last, third], axis=axisc)


def trace(
    a: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike = None, out: Out = None
) -> Tensor:
    """The sum of a diagonal of two axes."""
    return diagonal(a, offset, axis1, axis2).sum(-1, dtype, out)
