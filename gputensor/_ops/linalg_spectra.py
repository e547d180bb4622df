"""Eigenvalues and singular values of finite matrices. With `vectors=False` the values are an op's only result."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from .._core import dtypes, schema
from .._core.backend import HostArray
from .._core.op import Primitive, Rule
from .._core.scalar import Fault
from .._core.shapes import Shaped, Spec
from .._core.symbolic import same
from .._core.tensor import Tensor
from . import basic, folds, views
from .basic import masked, require
from .linalg import (
    Cotangents,
    Tensors,
    adjoint,
    epsilon,
    factorisation,
    inverse,
    leading_columns,
    nonzero_divisor,
    offsets,
    onto_lower_triangle,
    vanishing,
)

_REPEATED = Fault(
    LinAlgError, "eigenvectors and singular vectors have no gradient at repeated values, which do not determine them"
)
_ZERO = Fault(LinAlgError, "svd: the vectors of a zero singular value have no gradient")
_PHASE = Fault(
    LinAlgError,
    "the phase of a complex eigenvector or singular vector is arbitrary, so a function that depends on it "
    "has no gradient",
)
_DEFECTIVE = Fault(LinAlgError, "eig has no gradient at a matrix that cannot be diagonalised")
_RESOLUTION = 16  # values within so many epsilons of the largest cannot be told apart


def _largest(x: Tensor, count: int = 1) -> Tensor:
    """The largest magnitude along the last `count` axes, in a shape that broadcasts against matrices."""
    sizes = abs(views.stop_gradient(x))
    return folds.largest(sizes, axes=tuple(range(x.ndim - count, x.ndim)), dtype=sizes.dtype)[..., None, None]


def _negligible(x: Tensor, values: Tensor) -> Tensor:
    return abs(x) <= _largest(values) * (_RESOLUTION * epsilon(values))


def _gaps(values: Tensor) -> Tensor:
    return values[..., None, :] - values[..., :, None]


def _with_diagonal(x: Tensor, diagonal: Tensor | None) -> Tensor:
    return x if diagonal is None else x + masked(offsets(x) == 0, diagonal[..., None, :])


def _per_gap(overlaps: Tensor, values: Tensor, g_values: Tensor | None, *, orthogonal: bool) -> Tensor:
    """How the cotangents of the vectors, given in their own basis, pull on the matrix in that basis."""
    gaps, apart = _gaps(values), offsets(overlaps) != 0
    close, noise = _negligible(gaps, values), epsilon(values) ** 0.5
    if overlaps.dtype.kind == "c":
        turned = abs(views.part(overlaps, imaginary=True)) > noise * (1 + _largest(overlaps, 2))
        overlaps = require(apart | ~turned, overlaps, fault=_PHASE)
    if g_values is not None:
        # Equal values with unequal cotangents have weights that may hide their vectors', as in V diag(w) V^H at 0.
        uneven = abs(_gaps(g_values)) > noise * _largest(g_values)
        overlaps = require(~(close & uneven), overlaps, fault=_REPEATED)
    elif orthogonal:
        # A function of the vectors alone, such as a projector, may be blind to how equal values share their space.
        blind = abs(overlaps - adjoint(overlaps)) < noise * _largest(overlaps, 2)
        apart = apart & ~(close & blind)
    return vanishing(close & apart, masked(apart, overlaps), fault=_REPEATED) / nonzero_divisor(close, gaps)


def _tied(g_values: Tensor, values: Tensor) -> Tensor:
    """The same cotangent, made to depend on the values, so that a higher order does not look blind to them."""
    return g_values + 0 * values


def _eigh_gradient(g: Cotangents, a: Tensor, out: Tensors, vectors: bool) -> Cotangents:
    if same(a.size, 0):
        return (None,)
    (values, basis), (g_values, g_basis) = (out, g) if vectors else (eigh(a, vectors=True), (*g, None))
    if g_basis is None:
        assert g_values is not None
        left = basis * _tied(g_values, values)[..., None, :]
    else:
        left = basis @ _with_diagonal(_per_gap(adjoint(basis) @ g_basis, values, g_values, orthogonal=True), g_values)
    return (onto_lower_triangle(left @ adjoint(basis)),)


def _eig_gradient(g: Cotangents, a: Tensor, out: Tensors, vectors: bool) -> Cotangents:
    if not vectors:
        raise TypeError("linalg.eig has no gradient with vectors=False: the values may come in another order")
    if same(a.size, 0):
        return (None,)
    (values, basis), (g_values, g_basis) = out, g
    try:
        dual = adjoint(inverse(basis))
    except LinAlgError:
        raise LinAlgError(_DEFECTIVE.message) from None
    dual = require(_largest(dual, 2) < epsilon(a) ** -0.75, dual, fault=_DEFECTIVE)
    if g_basis is None:
        assert g_values is not None
        return ((dual * g_values[..., None, :]) @ adjoint(basis),)
    overlaps = adjoint(basis) @ g_basis
    lengthening = views.part(views.diagonal(overlaps), imaginary=False)  # which unit vectors cannot do
    overlaps = overlaps - (adjoint(basis) @ basis) * lengthening[..., None, :]
    inner = _per_gap(overlaps, basic.conj(values), g_values, orthogonal=False)
    return (dual @ _with_diagonal(inner, g_values) @ adjoint(basis),)


def _svd_gradient(g: Cotangents, a: Tensor, out: Tensors, vectors: bool, full: bool) -> Cotangents:
    if same(a.size, 0):
        return (None,)
    (u, s, vh), (g_u, g_s, g_vh) = (out, g) if vectors else (svd(a, vectors=True, full=False), (None, *g, None))
    count = s.shape[-1]
    u, v = u[..., :count], adjoint(vh[..., :count, :])
    if g_u is None and g_vh is None:
        assert g_s is not None
        return ((u * _tied(g_s, s)[..., None, :]) @ adjoint(v),)
    g_u, g_v = (
        basic.filled(0, x.shape, x.dtype, x.device) if each is None else leading_columns(each, count)
        for each, x in ((g_u, u), (None if g_vh is None else adjoint(g_vh), v))
    )
    left, right = adjoint(u) @ g_u, adjoint(v) @ g_v

    def divided(x: Tensor, by: Tensor) -> Tensor:
        zero = _negligible(by, s)
        return vanishing(zero, x, fault=_ZERO) / nonzero_divisor(zero, by)

    # Turning U and V together is resisted by the gaps between the values, and turning them apart by their sums.
    together, opposed = _per_gap(left + right, s, g_s, orthogonal=True), left - right
    row = s[..., None, :]
    inner = (together + adjoint(together) + divided(opposed - adjoint(opposed), row + s[..., :, None])) * 0.5
    if g_s is not None and (not same(*a.shape[-2:]) or a.dtype.kind == "c"):
        g_s = vanishing(_negligible(row, s)[..., 0, :], g_s, fault=_ZERO)
    slope = u @ _with_diagonal(inner, g_s)
    if a.shape[-2] > count:
        slope = slope + divided(g_u - u @ left, row)
    slope = slope @ adjoint(v)
    return (slope + u @ adjoint(divided(g_v - v @ right, row)) if a.shape[-1] > count else slope,)


def _pinv_gradient(g: Tensor, a: Tensor, out: Tensor) -> Tensor:
    """Golub and Pereyra's formula, grouped so that a tall matrix makes no large square one."""
    back = adjoint(out)
    outside, across = adjoint(g) @ (out @ back), back @ (out @ adjoint(g))
    return outside - a @ (out @ outside) + across - across @ (out @ a) - back @ (g @ back)


def _infer_eigh(a: Shaped, vectors: bool) -> tuple[Spec, ...]:
    return (Spec(a.shape[:-1], dtypes.real_of(a.dtype)), Spec(a.shape, a.dtype))[: 1 + vectors]


def _infer_eig(a: Shaped, vectors: bool) -> tuple[Spec, ...]:
    dtype = dtypes.complex_of(a.dtype)
    return (Spec(a.shape[:-1], dtype), Spec(a.shape, dtype))[: 1 + vectors]


def _infer_svd(a: Shaped, vectors: bool, full: bool) -> tuple[Spec, ...]:
    *stack, rows, columns = a.shape
    count = rows if same(rows, columns) else min(rows, columns)
    s = Spec((*stack, count), dtypes.real_of(a.dtype))
    u, vh = (*stack, rows, rows if full else count), (*stack, columns if full else count, columns)
    return (Spec(u, a.dtype), s, Spec(vh, a.dtype)) if vectors else (s,)


def _numpy_svd(a: HostArray, vectors: bool, full: bool) -> Any:
    return np.linalg.svd(a, full) if vectors else (np.linalg.svdvals(a),)


def known(name: str, doc: str, rule: Rule) -> Primitive[Tensor]:
    """An op that gives a `value`, already computed from `a`, a rule that holds where those of its steps do not."""
    op: Primitive[Tensor] = Primitive(
        name,
        "a value",
        doc,
        infer=lambda a, value: Spec(value.shape, value.dtype),
        gradient=(rule, None),
        numpy=lambda a, value: value.copy(),
    )
    op.lift = lambda size: {}
    return op


eigh: Primitive[Tensors] = factorisation(
    "linalg.eigh",
    "a",
    "The ascending eigenvalues, and the eigenvectors, of the Hermitian matrix that has this lower triangle.",
    infer=_infer_eigh,
    gradient=_eigh_gradient,
    numpy=lambda a, vectors: np.linalg.eigh(a) if vectors else (np.linalg.eigvalsh(a),),
    attributes={"vectors": schema.flag},
)
eig: Primitive[Tensors] = factorisation(
    "linalg.eig",
    "a",
    "The eigenvalues and the unit eigenvectors of any square matrix, as complex numbers.",
    infer=_infer_eig,
    gradient=_eig_gradient,
    numpy=lambda a, vectors: np.linalg.eig(a) if vectors else (np.linalg.eigvals(a),),
    attributes={"vectors": schema.flag},
)
svd: Primitive[Tensors] = factorisation(
    "linalg.svd",
    "a",
    "U, the descending singular values, and V^H. If `full`, U and V^H are square.",
    infer=_infer_svd,
    square=False,
    gradient=_svd_gradient,
    numpy=_numpy_svd,
    attributes={"vectors": schema.flag, "full": schema.flag},
)
pinv = known("linalg.pinv", "The pseudo-inverse of a, with the slope that it has at a constant rank.", _pinv_gradient)
eigh.has_gauge = eig.has_gauge = svd.has_gauge = True
