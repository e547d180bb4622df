"""Weighted means, covariance and correlation."""

from __future__ import annotations

from typing import Any

from .._api import standard as xp
from .._api.operands import TensorLike, beside, device_of
from .._core import dtypes, shapes
from .._core.dtypes import DTypeLike
from .._core.scalar import Fault
from .._core.shapes import Axes
from .._core.tensor import Tensor
from .._ops import basic
from ._common import as_scalar


def tensors(name: str, *values: TensorLike | None) -> list[Any]:
    """The values as tensors on one device. None stays None."""
    device = device_of(*values)
    return [None if x is None else beside(name, x, device) for x in values]


def cast(x: Tensor, dtype: DTypeLike) -> Tensor:
    return xp.astype(x, dtype, copy=False)


def inexact(x: Tensor) -> Tensor:
    return x if dtypes.is_inexact(x.dtype) else cast(x, xp.float64)


def required(ok: Tensor, x: Tensor, error: type[Exception], message: str) -> Tensor:
    """`x`, with an error unless all of `ok` holds. It does not wait for the device."""
    return basic.require(xp.all(ok), x, fault=Fault(error, message))


def aligned_weights(name: str, weights: Tensor, a: Tensor, axis: Axes) -> Tensor:
    """Weights for every element of `a`, or for its axes in the order given, in a shape that broadcasts with it."""
    if weights.ndim == a.ndim and weights.shape == a.shape:
        return weights
    if axis is None:
        raise TypeError(f"{name}: weights of shape {weights.shape} for data of shape {a.shape} need an axis")
    axes = shapes.as_axes(name, axis, a.ndim)
    if weights.shape != tuple(a.shape[each] for each in axes):
        raise ValueError(f"{name}: weights of shape {weights.shape} do not match axes {axes} of shape {a.shape}")
    weights = xp.permute_dims(weights, sorted(range(len(axes)), key=axes.__getitem__))
    return xp.reshape(weights, [size if each in axes else 1 for each, size in enumerate(a.shape)])


def average(
    a: TensorLike,
    axis: Axes = None,
    weights: TensorLike | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """The weighted mean over axes, and if `returned`, the sum of the weights too.

    Weights that sum to zero are a `ZeroDivisionError`. A GPU raises that at the next wait.
    """
    x, w = tensors("average", a, weights)
    if w is None:
        mean = xp.mean(x, axis=axis, keepdims=keepdims)
        return (mean, as_scalar(xp.full_like(mean, x.size / max(mean.size, 1)))) if returned else mean
    dtype = xp.result_type(x, w, x if dtypes.is_inexact(x.dtype) else xp.float64)
    w = cast(aligned_weights("average", w, x, axis), dtypes.widened(dtype))
    total = xp.sum(w, axis=axis, keepdims=keepdims)
    total = required(total != 0, total, ZeroDivisionError, "average: the weights sum to zero")
    mean = cast(xp.sum(x * w, axis=axis, keepdims=keepdims) / total, dtype)
    return (mean, as_scalar(xp.full_like(mean, total))) if returned else mean


def _variables(x: Tensor, rowvar: bool) -> Tensor:
    """A matrix with one row for each variable."""
    if x.ndim > 2:
        raise ValueError(f"cov: expected a vector or a matrix, got shape {x.shape}")
    return xp.reshape(x, (1, x.size)) if x.ndim < 2 else x if rowvar else x.T


def _observation_weights(name: str, weights: Tensor, count: int) -> Tensor:
    if weights.shape != (count,):
        raise RuntimeError(f"cov: {name} has shape {weights.shape}, for {count} observations")
    weights = cast(weights, xp.float64)
    if name == "fweights":
        weights = required(weights == xp.round(weights), weights, TypeError, "cov: fweights must be whole numbers")
    return required(~(weights < 0), weights, ValueError, f"cov: {name} cannot be negative")


def cov(
    m: TensorLike,
    y: TensorLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: TensorLike | None = None,
    aweights: TensorLike | None = None,
    *,
    dtype: DTypeLike = None,
) -> Tensor:
    """The covariance matrix of the variables in `m` and `y`: their rows, or without `rowvar`, their columns.

    `fweights` counts how often each observation occurred, and `aweights` says how much it matters.
    """
    if ddof is not None and ddof != int(ddof):
        raise ValueError(f"cov: ddof must be a whole number, not {ddof}")
    ddof = int(not bias) if ddof is None else int(ddof)
    x, more, frequency, importance = tensors("cov", m, y, fweights, aweights)
    x = _variables(x, rowvar)
    if more is not None:
        x = xp.concat([x, _variables(more, rowvar or more.shape[:1] == (1,))])
    x = cast(x, xp.result_type(x, xp.float64) if dtype is None else dtype)
    count = x.shape[1]
    if frequency is None and importance is None:
        gap = x - xp.mean(x, axis=1, keepdims=True)
        return xp.squeeze(gap @ basic.conjugated(gap).T / max(count - ddof, 0))
    frequency = 1.0 if frequency is None else _observation_weights("fweights", frequency, count)
    importance = 1.0 if importance is None else _observation_weights("aweights", importance, count)
    weights = frequency * importance
    total = xp.sum(weights)
    total = required(total != 0, total, ZeroDivisionError, "cov: the weights sum to zero")
    gap = x - cast(xp.sum(x * weights, axis=1, keepdims=True) / total, x.dtype)
    freedom = total - ddof * (xp.sum(weights * importance) / total)
    return xp.squeeze(gap @ basic.conjugated(gap * weights).T / xp.maximum(freedom, 0.0))


def corrcoef(x: TensorLike, y: TensorLike | None = None, rowvar: bool = True, *, dtype: DTypeLike = None) -> Tensor:
    """Pearson's correlation coefficients of the variables in `x` and `y`, which are laid out as for `cov`."""
    matrix = cov(x, y, rowvar, dtype=dtype)
    if not matrix.ndim:
        return matrix / matrix
    spread = xp.sqrt(xp.real(xp.reshape(matrix, (-1,))[:: len(matrix) + 1]))
    matrix = matrix / spread[:, None] / spread
    if matrix.dtype.kind == "c":
        return basic.make_complex(_within_one(xp.real(matrix)), _within_one(xp.imag(matrix)))
    return _within_one(matrix)


def _within_one(x: Tensor) -> Tensor:
    """Takes back what rounding has added beyond 1."""
    return xp.where(xp.abs(x) > 1, xp.sign(x), x)
