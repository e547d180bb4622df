"""Factorisations of matrices, and what they solve.

Every function takes stacks of matrices. Integers become float64, and half precision computes in float32.
"""

from __future__ import annotations

import math
import operator
from typing import Literal, NamedTuple

from numpy.linalg import LinAlgError

from .._core import dtypes, shapes
from .._core.dispatch import is_plain
from .._core.dtypes import DType
from .._core.fp_errors import quietly
from .._core.scalar import Fault
from .._core.tensor import Tensor
from .._ops import basic, linalg, linalg_determinants, linalg_spectra, views
from .._ops.linalg import adjoint
from .creation import tril
from .elementwise import isfinite
from .operands import TensorLike, beside, device_of, tensor
from .searching import count_nonzero


class EigResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def floating(x: Tensor) -> tuple[Tensor, DType]:
    """The tensor in the dtype to compute in, and the dtype of the result."""
    dtype = x.dtype if dtypes.is_inexact(x.dtype) else dtypes.float64
    return basic.cast(x, dtypes.widened(dtype)), dtype


def narrowed(result: Tensor, dtype: DType) -> Tensor:
    """A new result, back in half precision if that is what it came from, and a scalar if it has no axes."""
    if dtypes.is_half(dtype) and result.dtype.kind == "f":
        result = basic.cast(result, dtype)
    return result._mark_scalar()


def check_matrices(name: str, x: Tensor, *, square: bool = False) -> Tensor:
    if x.ndim < 2 or (square and x.shape[-2] != x.shape[-1]):
        raise LinAlgError(f"{name}: expected a {'square ' * square}matrix or a stack of them, got shape {x.shape}")
    return x


def matrices(name: str, x: TensorLike, *, square: bool = False) -> tuple[Tensor, DType]:
    return floating(check_matrices(name, tensor(x), square=square))


def finite(name: str, a: Tensor) -> Tensor:
    """Refuses what the libraries disagree on: they raise, return NaN, return numbers or never return."""
    ok, fault = isfinite(a), Fault(LinAlgError, f"{name}: the matrix contains NaN or infinity")
    return basic.require(ok, basic.masked(ok, a), fault=fault)


def _triangle(name: str, x: TensorLike, upper: bool) -> tuple[Tensor, DType]:
    """The lower triangle of the Hermitian matrix that one triangle of `x` stands for."""
    a, dtype = matrices(name, x, square=True)
    a = tril(adjoint(a) if upper else a)
    if a.dtype.kind == "c":  # LAPACK ignores the imaginary parts of the diagonal; cuSOLVER does not promise to
        a = basic.where(linalg.offsets(a) == 0, basic.cast(a.real, a.dtype), a)
    return finite(name, a), dtype


def cholesky(x: TensorLike, /, *, upper: bool = False) -> Tensor:
    """The lower triangular L with `L @ L^H == x`, or with `upper` its adjoint. Only that triangle of `x` is read.

    Raises `LinAlgError` unless the matrix is positive definite.
    """
    a, dtype = _triangle("cholesky", x, upper)
    lower = linalg.cholesky(a)
    return narrowed(basic.copy(adjoint(lower)) if upper else lower, dtype)


def qr_factors(x: TensorLike, mode: str) -> list[Tensor]:
    a, dtype = matrices("qr", x)
    return [narrowed(factor, dtype) for factor in linalg.qr(a, mode=mode)]


def qr(x: TensorLike, /, *, mode: Literal["reduced", "complete"] = "reduced") -> QRResult:
    """Q with orthonormal columns, and an upper triangular R, whose product is `x`. A `"complete"` Q is square."""
    if mode not in ("reduced", "complete"):
        raise ValueError(f"qr: mode must be 'reduced' or 'complete', not {mode!r}")
    return QRResult(*qr_factors(x, mode))


def hermitian_spectrum(name: str, x: TensorLike, *, vectors: bool, upper: bool = False) -> list[Tensor]:
    a, dtype = _triangle(name, x, upper)
    return [narrowed(result, dtype) for result in linalg_spectra.eigh(a, vectors=vectors)]


def eigh(x: TensorLike, /) -> EighResult:
    """The ascending eigenvalues of a Hermitian matrix, and its eigenvectors as columns. It reads the lower triangle."""
    return EighResult(*hermitian_spectrum("eigh", x, vectors=True))


def eigvalsh(x: TensorLike, /) -> Tensor:
    """The ascending eigenvalues of a Hermitian matrix. It reads the lower triangle."""
    return hermitian_spectrum("eigvalsh", x, vectors=False)[0]


def eig(x: TensorLike, /) -> EigResult:
    """The eigenvalues of a square matrix, in no set order, and its unit eigenvectors as columns. Both are complex."""
    return EigResult(*linalg_spectra.eig(finite("eig", matrices("eig", x, square=True)[0]), vectors=True))


def eigvals(x: TensorLike, /) -> Tensor:
    """The complex eigenvalues of a square matrix, in no set order."""
    # A gradient needs the vectors of this very decomposition: another might order the values differently.
    a = finite("eigvals", matrices("eigvals", x, square=True)[0])
    return linalg_spectra.eig(a, vectors=not is_plain([a]))[0]


def svd(x: TensorLike, /, *, full_matrices: bool = True) -> SVDResult:
    """U, the descending singular values S, and Vh. Without `full_matrices`, `(U * S[..., None, :]) @ Vh` is `x`."""
    a, dtype = matrices("svd", x)
    factors = linalg_spectra.svd(finite("svd", a), vectors=True, full=bool(full_matrices))
    return SVDResult(*[narrowed(factor, dtype) for factor in factors])


def singular_values(name: str, a: Tensor) -> Tensor:
    return linalg_spectra.svd(finite(name, a), vectors=False, full=False)[0]


def svdvals(x: TensorLike, /) -> Tensor:
    """The singular values, in descending order."""
    a, dtype = matrices("svdvals", x)
    return narrowed(singular_values("svdvals", a), dtype)


def det(x: TensorLike, /) -> Tensor:
    """The determinant. Its gradient is right at singular matrices too."""
    a, dtype = matrices("det", x, square=True)
    return narrowed(linalg_determinants.det(a), dtype)


def slogdet(x: TensorLike, /) -> SlogdetResult:
    """The sign of the determinant and the logarithm of its magnitude: 0 and -inf for a singular matrix."""
    a, dtype = matrices("slogdet", x, square=True)
    return SlogdetResult(*[narrowed(result, dtype) for result in linalg_determinants.slogdet(a)])


def inv(x: TensorLike, /) -> Tensor:
    """The inverse. Raises `LinAlgError` for a singular matrix."""
    a, dtype = matrices("inv", x, square=True)
    return narrowed(linalg.inverse(a), dtype)


def system(name: str, x1: TensorLike, x2: TensorLike) -> tuple[Tensor, Tensor, DType]:
    """Both sides of a linear system in the dtype to compute in, and the dtype of its solution."""
    device = device_of(x1, x2)
    (a, first), (b, second) = (floating(beside(name, x, device)) for x in (x1, x2))
    wide = dtypes.promote(a.dtype, b.dtype)
    return basic.cast(a, wide), basic.cast(b, wide), dtypes.promote(first, second)


def solve(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The x for which `x1 @ x == x2`, where `x2` is one vector or a stack of matrices. The stacks broadcast.

    Raises `LinAlgError` for a singular matrix.
    """
    a, b, dtype = system("solve", x1, x2)
    size = check_matrices("solve", a, square=True).shape[-1]
    if not b.ndim or b.shape[-min(b.ndim, 2)] != size:
        raise ValueError(f"solve: matrices of shape {a.shape} do not match right-hand sides of shape {b.shape}")
    right = b if b.ndim > 1 else b[:, None]
    if a.ndim == 2 < b.ndim:  # one factorisation serves the whole stack
        columns = views.moved(b, b.ndim - 2, 0)
        flat = linalg.solve(a, views.reshaped(columns, (size, math.prod(columns.shape[1:]))))
        return narrowed(basic.copy(views.moved(views.reshaped(flat, columns.shape), 0, b.ndim - 2)), dtype)
    stack = shapes.broadcast("solve", a.shape[:-2], right.shape[:-2])
    result = linalg.solve(*[views.spread(x, stack + x.shape[-2:]) for x in (a, right)])
    return narrowed(result if b.ndim > 1 else views.reshaped(result, (*stack, size)), dtype)


def significant(name: str, a: Tensor, s: Tensor, rtol: TensorLike | None) -> Tensor:
    """Which of the singular values of `a` are above `rtol` times the largest."""
    rtol = max(a.shape[-2:]) * linalg.epsilon(s) if rtol is None else rtol
    return s > s[..., :1] * (rtol if isinstance(rtol, (int, float)) else beside(name, rtol, a.device)[..., None])


def matrix_rank(x: TensorLike, /, *, rtol: TensorLike | None = None) -> Tensor:
    """The number of singular values above `rtol` times the largest. By default `rtol` is `max(M, N) * eps`."""
    a, _ = matrices("matrix_rank", x)
    return count_nonzero(significant("matrix_rank", a, singular_values("matrix_rank", a), rtol), axis=-1)


@quietly()
def pseudo_inverse(name: str, a: Tensor, rtol: TensorLike | None) -> tuple[Tensor, Tensor, Tensor]:
    """The pseudo-inverse, the singular values, and which of those it kept."""
    wide = a.shape[-2] < a.shape[-1]
    tall = finite(name, adjoint(a) if wide else a)
    u, s, vh = linalg_spectra.svd(tall, vectors=True, full=False)
    kept = significant(name, a, s, rtol)
    result = linalg_spectra.pinv(tall, (adjoint(vh) * basic.masked(kept, 1 / s)[..., None, :]) @ adjoint(u))
    return basic.copy(adjoint(result)) if wide else result, s, kept


def pinv(x: TensorLike, /, *, rtol: TensorLike | None = None) -> Tensor:
    """The pseudo-inverse. Singular values up to `rtol` times the largest, by default `max(M, N) * eps`, count as 0."""
    a, dtype = matrices("pinv", x)
    return narrowed(pseudo_inverse("pinv", a, rtol)[0], dtype)


def matrix_power(x: TensorLike, n: int, /) -> Tensor:
    """A square matrix to an integer power, by repeated squaring. Integers stay integers unless `n` is negative."""
    a, n = check_matrices("matrix_power", tensor(x), square=True), operator.index(n)
    if n in (0, 1):
        return basic.copy(a if n else linalg.identity(a))
    dtype, a = a.dtype, basic.cast(a, dtypes.widened(a.dtype))
    result = base = inv(a) if n < 0 else a
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result
        if bit == "1":
            result = result @ base
    return narrowed(result, dtype)
