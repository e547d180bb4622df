"""Linear systems, and the Cholesky and QR factorisations, of stacks of matrices in single or double precision."""

from __future__ import annotations

import functools
from typing import Any, TypeAlias

import numpy as np
from numpy.linalg import LinAlgError

from .._core import dtypes, schema
from .._core.backend import HostArray
from .._core.op import Elementwise, NumPyFunction, Primitive, ShapeRule
from .._core.scalar import Fault, Scalar
from .._core.shapes import Shape, Shaped, Spec
from .._core.symbolic import same
from .._core.tensor import Tensor
from . import basic, indexing, views
from .basic import masked, number, where

Tensors: TypeAlias = tuple[Tensor, ...]
Cotangents: TypeAlias = tuple[Tensor | None, ...]

SINGULAR = "Singular matrix: it has no inverse, so a system with it has no unique solution"
INDEFINITE = "cholesky: Matrix is not positive definite"
_DEPENDENT = Fault(LinAlgError, "qr has no gradient where the leading columns are linearly dependent")
_COMPLETED = Fault(
    LinAlgError,
    "the extra vectors of a complete qr or a full svd are arbitrary and have no gradient; "
    "use mode='reduced' or full_matrices=False",
)


def adjoint(x: Tensor) -> Tensor:
    return views.transposed(basic.conjugated(x))


def offsets(like: Tensor) -> Tensor:
    """How far above the diagonal each element of a square matrix with as many columns is."""
    places = basic.counting(like.shape[-1], like.device)
    return places - places[:, None]


def identity(like: Tensor) -> Tensor:
    """Identity matrices in the shape of a square stack, as a read-only view."""
    return views.broadcast_to(basic.cast(offsets(like) == 0, like.dtype), shape=like.shape)


def inverse(a: Tensor) -> Tensor:
    return solve(a, identity(a))


def _lower_half(x: Tensor) -> Tensor:
    """The lower triangle, with half of the diagonal."""
    above = offsets(x)
    return where(above == 0, x * 0.5, masked(above < 0, x))


def onto_lower_triangle(g: Tensor) -> Tensor:
    """From the cotangent of a Hermitian matrix, that of the lower triangle which it was read from."""
    return _lower_half(g + adjoint(g))


def _vanishing(undefined: Scalar, x: Scalar, fault: Fault) -> Scalar:
    return basic.require.form(~(undefined & (abs(x) > 0)), x, fault)


def _numpy_vanishing(undefined: HostArray, x: HostArray, fault: Fault) -> HostArray:
    if (undefined & (abs(x) > 0)).any():
        raise fault.error(fault.message)
    return np.broadcast_arrays(undefined, x)[1].copy()


# Unlike `require`, this checks its cotangent too, so that forward mode and higher orders meet the same error.
vanishing: Elementwise = Elementwise(
    "vanishing",
    "undefined:bool x",
    "A copy of a cotangent. It raises a fault unless that is zero wherever the slope is undefined.",
    form=_vanishing,
    gradient=(None, lambda g, undefined, fault: vanishing(undefined, g, fault=fault)),
    numpy=_numpy_vanishing,
    exact=True,
    attributes={"fault": schema.instance(Fault)},
)


def leading_columns(g: Tensor, count: int) -> Tensor:
    """The part of a basis's cotangent that the matrix determines."""
    if same(g.shape[-1], count):
        return g
    return vanishing(basic.counting(g.shape[-1], g.device) >= count, g, fault=_COMPLETED)[..., :count]


def factorisation(
    name: str, inputs: str, doc: str, *, infer: ShapeRule, square: bool = True, **options: Any
) -> Primitive[Any]:
    """An op on stacks of matrices, in the dtypes that LAPACK has."""

    @functools.wraps(infer)
    def checked(a: Shaped, *rest: Shaped, **attributes: Any) -> Any:
        if len(a.shape) < 2 or (square and a.shape[-1] != a.shape[-2]):
            raise LinAlgError(f"{name}: expected {'square ' * square}matrices, got shape {a.shape}")
        return infer(a, *rest, **attributes)

    domain = dtypes.only(dtypes.float32, dtypes.float64, dtypes.complex64, dtypes.complex128)
    op: Primitive[Any] = Primitive(name, inputs, doc, infer=checked, domain=domain, **options)
    op.lift = lambda size, **attributes: attributes
    op.fallible = lambda operands, attributes: name not in ("det", "slogdet", "qr")
    return op


def _infer_solve(a: Shaped, b: Shaped) -> Spec:
    if a.shape[:-1] != b.shape[:-1]:
        raise ValueError(f"solve: matrices of shape {a.shape} do not match right-hand sides of shape {b.shape}")
    return Spec(b.shape, b.dtype)


def eliminated(function: NumPyFunction, a: HostArray, *others: HostArray) -> Any:
    """An LU routine's results, with NaN throughout for a matrix that holds one. The search for pivots may miss it."""
    if not np.isnan(a).any():
        return function(a, *others)
    spoiled: Any = np.isnan(a).any(axis=(-2, -1), keepdims=True)
    results = function(np.where(spoiled, np.eye(a.shape[-1], dtype=a.dtype), a), *others)

    def spoil(x: HostArray) -> HostArray:
        return np.where(spoiled if x.ndim == a.ndim else spoiled[..., 0, 0], np.nan, x)

    return tuple(map(spoil, results)) if isinstance(results, tuple) else spoil(results)


def _numpy_solve(a: HostArray, b: HostArray) -> Any:
    try:
        return eliminated(np.linalg.solve, a, b) if b.size else np.empty_like(b)
    except LinAlgError:
        raise LinAlgError(SINGULAR) from None


def _solve_gradient(g: Tensor, a: Tensor, out: Tensor, wanted: tuple[bool, bool]) -> Cotangents:
    right = solve(adjoint(a), g)
    return -right @ adjoint(out) if wanted[0] else None, right


def _numpy_cholesky(a: HostArray) -> Any:
    try:
        return np.linalg.cholesky(a)
    except LinAlgError:
        raise LinAlgError(INDEFINITE) from None


def _cholesky_gradient(g: Tensor, out: Tensor) -> Tensor:
    upper = adjoint(out)
    return onto_lower_triangle(solve(upper, adjoint(solve(upper, _lower_half(upper @ g)))))


def _infer_qr(a: Shaped, mode: str) -> tuple[Spec, ...]:
    *stack, rows, columns = a.shape
    inner = rows if mode == "complete" else min(rows, columns)
    q, r = (rows, inner), (inner, columns)
    sizes: dict[str, list[Shape]] = {"r": [r], "raw": [(columns, rows), (inner,)]}
    return tuple(Spec((*stack, *size), a.dtype) for size in sizes.get(mode, [q, r]))


def _numpy_qr(a: HostArray, mode: Any) -> Any:
    results = np.linalg.qr(a, mode)
    return (results,) if mode == "r" else results


def _qr_gradient(g: Cotangents, a: Tensor, out: Tensors, mode: str) -> Cotangents:
    if mode == "raw":
        raise TypeError("qr has no gradient with mode='raw'; use mode='reduced'")
    if mode == "r":
        out, g = qr(a, mode="reduced"), (None, *g)
    g_q, g_r = (basic.filled(0, x.shape, x.dtype, x.device) if each is None else each for each, x in zip(g, out))
    inner = min(a.shape[-2:])
    q, g_q = out[0][..., :inner], leading_columns(g_q, inner)
    r, g_r = out[1][..., :inner, :], g_r[..., :inner, :]
    square = basic.require(views.diagonal(r)[..., None] != 0, r[..., :inner], fault=_DEPENDENT)
    mixed = g_r @ adjoint(r) - adjoint(q) @ g_q
    if inner == a.shape[-1]:
        half = _lower_half(adjoint(mixed))
        return (adjoint(solve(square, adjoint(g_q + q @ (half + adjoint(half))))),)
    # Q depends on the leading columns alone.
    leading = adjoint(solve(square, adjoint(q @ _lower_half(adjoint(mixed) - mixed))))
    direct = q @ g_r
    return (indexing.concat(direct[..., :inner] + leading, direct[..., inner:], axis=a.ndim - 1),)


def epsilon(x: Tensor) -> float:
    return float(np.finfo(dtypes.widened(x.dtype)).eps)


def nonzero_divisor(zero: Tensor, x: Tensor) -> Tensor:
    """`x` with ones where it counts as zero, so that no slope becomes NaN."""
    return where(zero, number(1, x), x)


solve: Primitive[Tensor] = factorisation(
    "linalg.solve",
    "a b",
    "The matrices x for which a @ x is b. The stacks have one shape.",
    infer=_infer_solve,
    gradient=_solve_gradient,
    numpy=_numpy_solve,
)
cholesky: Primitive[Tensor] = factorisation(
    "linalg.cholesky",
    "a",
    "The lower Cholesky factor of the Hermitian matrix that has this lower triangle.",
    infer=lambda a: Spec(a.shape, a.dtype),
    gradient=(_cholesky_gradient,),
    numpy=_numpy_cholesky,
)
qr: Primitive[Tensors] = factorisation(
    "linalg.qr",
    "a",
    'The QR factorisation, in the `mode` "reduced", "complete", "r" or "raw".',
    infer=_infer_qr,
    square=False,
    gradient=_qr_gradient,
    numpy=_numpy_qr,
    attributes={"mode": schema.one_of("reduced", "complete", "r", "raw")},
)
qr.has_gauge = True
