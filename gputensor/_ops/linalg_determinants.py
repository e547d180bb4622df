"""Determinants. That of a singular matrix has slopes of every order, so its rules never invert."""

from __future__ import annotations

import math

import numpy as np

from .._core import dtypes
from .._core.op import Primitive
from .._core.shapes import Spec
from .._core.symbolic import same
from .._core.tensor import Tensor
from . import basic, folds, transcendental, views
from .basic import conjugated, masked
from .linalg import Cotangents, Tensors, adjoint, eliminated, factorisation, inverse, nonzero_divisor, offsets
from .linalg_spectra import known, svd


def _total(x: Tensor) -> Tensor:
    return folds.total(x, axes=(x.ndim - 1,), dtype=x.dtype)[..., None]


def _factors(x: Tensor) -> tuple[Tensor, Tensor]:
    """The logarithms of those that are not zero, and for each factor whether all the others are nonzero."""
    zero = x == 0
    counts = basic.cast(zero, dtypes.int64)
    return transcendental.log(nonzero_divisor(zero, x)), _total(counts) == counts


def _cofactors(a: Tensor) -> Tensor:
    """From the SVD, with each row scaled to size 1 first so that small rows keep their digits."""
    fixed = views.stop_gradient(a)
    sizes = folds.largest(abs(fixed), axes=(a.ndim - 1,), dtype=dtypes.real_of(a.dtype))
    usable = (sizes > 0) & (sizes < math.inf)
    u, s, vh = svd(masked(usable[..., None], fixed / sizes[..., None]), vectors=True, full=False)
    # Each product of all the factors but one goes by logarithms, since its parts may overflow where it does not.
    (log_s, s_counts), (log_sizes, size_counts) = _factors(s), _factors(sizes)
    least = log_s[..., -1:]
    weights = masked(s_counts, transcendental.exp(least - log_s))
    scales = masked(size_counts, transcendental.exp(_total(log_s) - least + _total(log_sizes) - log_sizes))
    value = conjugated((u * weights[..., None, :]) @ vh) * (det(u @ vh)[..., None] * scales)[..., None]
    return cofactors(a, value)


def _cofactors_gradient(g: Tensor, a: Tensor) -> Tensor:
    """A cofactor is linear in each row but its own, and the Hessian of the determinant is symmetric."""
    replaced = (offsets(a) == 0)[..., None]
    stack = basic.where(replaced, g[..., None, :, :], conjugated(a)[..., None, :, :])
    return folds.total(masked(~replaced, _cofactors(stack)), axes=(a.ndim - 2,), dtype=a.dtype)


def _det_gradient(g: Tensor, a: Tensor) -> Tensor | None:
    return g[..., None, None] * conjugated(_cofactors(a)) if not same(a.size, 0) else None


def _slogdet_gradient(g: Cotangents, a: Tensor, out: Tensors) -> Cotangents:
    g_sign, factor = g
    if g_sign is not None and a.dtype.kind == "c":
        turn = views.part(g_sign * basic.conj(out[0]), imaginary=True) * 1j
        factor = turn if factor is None else factor + turn
    return (None if factor is None else factor[..., None, None] * adjoint(inverse(a)),)


det: Primitive[Tensor] = factorisation(
    "linalg.det",
    "a",
    "The determinant.",
    infer=lambda a: Spec(a.shape[:-2], a.dtype),
    gradient=(_det_gradient,),
    numpy=lambda a: eliminated(np.linalg.det, a),
)
slogdet: Primitive[Tensors] = factorisation(
    "linalg.slogdet",
    "a",
    "The sign of the determinant, and the logarithm of its magnitude.",
    infer=lambda a: (Spec(a.shape[:-2], a.dtype), Spec(a.shape[:-2], dtypes.real_of(a.dtype))),
    gradient=_slogdet_gradient,
    numpy=lambda a: eliminated(np.linalg.slogdet, a),
)
cofactors = known("linalg.cofactors", "The cofactors of a: the slope of its determinant.", _cofactors_gradient)
