"""The functions of `numpy.linalg` whose signatures or defaults are not the standard's."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal

from numpy.linalg import LinAlgError

from .._api import elementwise, linalg, linalg_norms, manipulation, searching, statistical
from .._api.linalg import EighResult, EigResult, QRResult, narrowed
from .._api.linear_algebra import matmul
from .._api.operands import TensorLike, beside, device_of, tensor
from .._core import dtypes, shapes
from .._core.fp_errors import quietly
from .._core.shapes import Axes
from .._core.tensor import Tensor
from .._ops import basic, linalg_determinants, views
from .._ops import linalg as ops
from ._common import deliver

_UNSET: Any = object()


def det(a: TensorLike) -> Tensor:
    """The determinant."""
    return linalg.det(a)


def slogdet(a: TensorLike) -> linalg.SlogdetResult:
    """The sign of the determinant and the logarithm of its magnitude."""
    return linalg.slogdet(a)


def inv(a: TensorLike) -> Tensor:
    """The inverse. Raises `LinAlgError` for a singular matrix. It waits for the device."""
    return linalg.inv(a)


def solve(a: TensorLike, b: TensorLike) -> Tensor:
    """The x for which `a @ x == b`, where `b` is one vector or a stack of matrices. It waits for the device."""
    return linalg.solve(a, b)


def matrix_power(a: TensorLike, n: int) -> Tensor:
    """A square matrix to an integer power. As in NumPy, the first power is `a` itself."""
    result = linalg.matrix_power(x := tensor(a), n)
    return x if n == 1 else result


def qr(a: TensorLike, mode: str = "reduced") -> Any:
    """Q and R. The mode `"complete"` makes Q square, `"r"` gives R alone, and `"raw"` LAPACK's `(h, tau)`."""
    if mode not in ("reduced", "complete", "r", "raw"):
        raise ValueError(f"qr: mode must be 'reduced', 'complete', 'r' or 'raw', not {mode!r}")
    factors = linalg.qr_factors(a, mode)
    return factors[0] if mode == "r" else tuple(factors) if mode == "raw" else QRResult(*factors)


def _is_upper(name: str, triangle: str) -> bool:
    if triangle.upper() not in ("L", "U"):
        raise ValueError(f"{name}: UPLO must be 'L' or 'U', not {triangle!r}")
    return triangle.upper() == "U"


def eigh(a: TensorLike, UPLO: str = "L") -> EighResult:
    """The ascending eigenvalues and the eigenvectors of a Hermitian matrix, from its lower or upper triangle.

    It waits for the device. A NaN or an infinity is a `LinAlgError`, and a GPU may give the vectors other signs.
    """
    return EighResult(*linalg.hermitian_spectrum("eigh", a, vectors=True, upper=_is_upper("eigh", UPLO)))


def eigvalsh(a: TensorLike, UPLO: str = "L") -> Tensor:
    """The ascending eigenvalues of a Hermitian matrix, from its lower or upper triangle. It waits for the device."""
    return linalg.hermitian_spectrum("eigvalsh", a, vectors=False, upper=_is_upper("eigvalsh", UPLO))[0]


def _real_if_all_are(a: Tensor, values: Tensor, *vectors: Tensor) -> list[Tensor]:
    if a.dtype.kind == "c" or statistical.any(views.part(values, imaginary=True)):
        return [values, *vectors]
    return [narrowed(basic.copy(x.real), a.dtype) for x in (values, *vectors)]


def eig(a: TensorLike) -> EigResult:
    """The eigenvalues and the unit eigenvectors. They are real if the matrix and all its eigenvalues are.

    So it waits for the device, and cannot be traced; `gputensor.linalg.eig` is always complex, and can.
    """
    a = tensor(a)
    return EigResult(*_real_if_all_are(a, *linalg.eig(a)))


def eigvals(a: TensorLike) -> Tensor:
    """The eigenvalues, as real numbers if the matrix and all of them are real.

    So it waits for the device, and cannot be traced; `gputensor.linalg.eigvals` is always complex, and can.
    """
    a = tensor(a)
    return _real_if_all_are(a, linalg.eigvals(a))[0]


def _readable(name: str, a: TensorLike, hermitian: bool) -> Tensor:
    """The matrix, or if it is said to be Hermitian, the one that its lower triangle stands for."""
    a = linalg.check_matrices(name, tensor(a), square=hermitian)
    if not hermitian:
        return a
    above = ops.offsets(a)
    return searching.where(above == 0, a.real, searching.where(above < 0, a, ops.adjoint(a)))


def svd(a: TensorLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    """U, the descending singular values and Vh, or without `compute_uv` the values alone.

    It waits for the device. A NaN or an infinity is a `LinAlgError`, and a GPU may give the vectors other signs.
    """
    a = _readable("svd", a, hermitian)
    return linalg.svd(a, full_matrices=full_matrices) if compute_uv else linalg.svdvals(a)


def pinv(
    a: TensorLike, rcond: TensorLike | None = None, hermitian: bool = False, *, rtol: TensorLike | None = _UNSET
) -> Tensor:
    """The pseudo-inverse. Singular values up to `rcond`, by default 1e-15, times the largest count as zero.

    `rtol` is another name for `rcond`, for which None means `max(M, N) * eps`. It waits for the device.
    """
    if rtol is _UNSET:
        rtol = 1e-15 if rcond is None else rcond
    elif rcond is not None:
        raise ValueError("pinv: give rcond or rtol, not both")
    return linalg.pinv(_readable("pinv", a, hermitian), rtol=rtol)


def matrix_rank(
    A: TensorLike, tol: TensorLike | None = None, hermitian: bool = False, *, rtol: TensorLike | None = None
) -> Tensor:
    """The number of singular values above `tol`, or above `rtol` times the largest. It waits for the device."""
    if tol is not None and rtol is not None:
        raise ValueError("matrix_rank: give tol or rtol, not both")
    a = tensor(A)
    if a.ndim < 2:
        return searching.count_nonzero(statistical.any(a))
    a = _readable("matrix_rank", a, hermitian)
    if tol is None:
        return linalg.matrix_rank(a, rtol=rtol)
    values = linalg.singular_values("matrix_rank", linalg.floating(a)[0])
    return searching.count_nonzero(values > beside("matrix_rank", tol, a.device)[..., None], axis=-1)


def lstsq(a: TensorLike, b: TensorLike, rcond: float | None = None) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The shortest x that minimises `|b - a @ x|`, the sums of squared residuals, the rank and the singular values.

    Singular values up to `rcond` times the largest, by default `max(M, N) * eps`, count as zero. The residuals are
    empty unless `a` has full rank and more rows than columns. It waits for the device.
    """
    a, b, dtype = linalg.system("lstsq", a, b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise LinAlgError(f"lstsq: expected shapes (M, N) and (M,) or (M, K), got {a.shape} and {b.shape}")
    # As NumPy does, in double precision: the default cutoff would lose the rank of a tall float32 matrix.
    a, b = (basic.cast(x, dtypes.promote(x.dtype, dtypes.float64)) for x in (a, b))
    cutoff = None if rcond is None else beside("lstsq", rcond, a.device, dtypes.float64)
    if cutoff is not None:  # LAPACK's reading of a value out of range
        cutoff = basic.where((cutoff >= 0) & (cutoff < 1), cutoff, basic.number(ops.epsilon(a) / 2, cutoff))
    inverse, values, kept = linalg.pseudo_inverse("lstsq", a, cutoff)
    x = inverse @ b
    x = x + inverse @ (b - a @ x)  # wins back the digits that an explicit inverse loses
    rank, real = statistical.sum(kept, dtype=dtypes.int32), dtypes.real_of(dtype)
    if len(a) > len(x) and rank == len(x):
        misses = abs(b - a @ x) ** 2
        residuals = statistical.sum(misses, axis=0, keepdims=b.ndim == 1)
    else:
        residuals = basic.blank((0,), real, a.device)
    return basic.cast(x, dtype), basic.cast(residuals, real), rank, basic.cast(values, real)


def norm(x: TensorLike, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """A vector norm along one axis, or a matrix norm over two. With no `ord` and no `axis`, the 2-norm of it all.

    A matrix norm that needs singular values waits for the device.
    """
    x = tensor(x)
    if axis is None and ord is None:
        return linalg_norms.vector_norm(x, keepdims=keepdims)
    axes = shapes.as_axes("norm", axis, x.ndim)
    if len(axes) == 1:
        return linalg_norms.vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ValueError(f"norm: a norm is taken over one axis or two, not {len(axes)}")
    result = linalg_norms.matrix_norm(manipulation.moveaxis(x, axes, (-2, -1)), ord="fro" if ord == "f" else ord)
    return views.reshaped(result, shapes.kept(x.shape, axes)) if keepdims else result


@quietly()
def cond(x: TensorLike, p: float | Literal["fro", "nuc"] | None = None) -> Tensor:
    """The norm of a matrix times that of its inverse, by default in the 2-norm. That of a singular matrix is inf.

    It waits for the device.
    """
    a, dtype = linalg.matrices("cond", x, square=p not in (None, 2, -2))
    if 0 in a.shape[-2:]:
        raise LinAlgError("cond is not defined for empty matrices")
    if p in (None, 2, -2):
        values = linalg.singular_values("cond", a)
        ratio = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
        return narrowed(searching.where(values[..., 0] == 0, math.inf, ratio), dtype)
    # A GPU may factorise either a matrix or its transpose, and rounding may leave only one of them singular.
    signs = [linalg_determinants.slogdet(each)[0] for each in (a, views.transposed(a))]
    singular = (signs[0] == 0) | (signs[1] == 0)
    inverse = ops.inverse(basic.where(singular[..., None, None], ops.identity(a), a))
    product = linalg_norms.matrix_norm(a, ord=p) * linalg_norms.matrix_norm(inverse, ord=p)
    overflowed = elementwise.isnan(product) & ~statistical.any(elementwise.isnan(a), axis=(-2, -1))
    return narrowed(searching.where(singular | overflowed, math.inf, product), dtype)


def multi_dot(arrays: Sequence[TensorLike], *, out: Tensor | None = None) -> Tensor:
    """The product of matrices, grouped so as to take the fewest multiplications. The first and last may be vectors."""
    device = device_of(*arrays)
    factors = [beside("multi_dot", x, device) for x in arrays]
    if len(factors) < 2:
        raise ValueError(f"multi_dot: expected at least two arrays, got {len(factors)}")
    if any(x.ndim != 2 for x in factors[1:-1]) or not {factors[0].ndim, factors[-1].ndim} <= {1, 2}:
        raise LinAlgError(f"multi_dot: expected matrices, got shapes {[x.shape for x in factors]}")
    sizes = [math.prod(factors[0].shape[:-1]), *map(len, factors[1:]), math.prod(factors[-1].shape[1:])]

    @functools.cache
    def best(start: int, stop: int) -> tuple[int, int]:
        """The least cost of a run of factors, and where to split it."""
        ends = sizes[start] * sizes[stop]
        cuts = range(start + 1, stop)
        costs = [(best(start, cut)[0] + best(cut, stop)[0] + ends * sizes[cut], cut) for cut in cuts]
        return min(costs, default=(0, stop))

    def product(start: int, stop: int) -> Tensor:
        cut = best(start, stop)[1]
        return factors[start] if cut == stop else matmul(product(start, cut), product(cut, stop))

    return deliver("multi_dot", product(0, len(factors)), out)


def _unfolded(name: str, a: Tensor, leading: int) -> Tensor:
    rows, columns = math.prod(a.shape[:leading]), math.prod(a.shape[leading:])
    if rows != columns:
        raise LinAlgError(f"{name}: axes {a.shape[:leading]} and {a.shape[leading:]} do not make a square matrix")
    return views.reshaped(a, (rows, columns))


def tensorsolve(a: TensorLike, b: TensorLike, axes: Sequence[int] | None = None) -> Tensor:
    """The x for which `tensordot(a, x, x.ndim) == b`, after moving `axes` of `a` to the end.

    It waits for the device.
    """
    device = device_of(a, b)
    a, b = beside("tensorsolve", a, device), beside("tensorsolve", b, device)
    if axes is not None:
        a = manipulation.moveaxis(a, axes, range(-len(axes), 0))
    solution = linalg.solve(_unfolded("tensorsolve", a, b.ndim), manipulation.flattened(b))
    return views.reshaped(solution, a.shape[b.ndim :])


def tensorinv(a: TensorLike, ind: int = 2) -> Tensor:
    """The inverse of `a` under `tensordot` over its first `ind` axes. It waits for the device."""
    a = tensor(a)
    if ind < 1:
        raise ValueError(f"tensorinv: ind must be positive, got {ind}")
    return views.reshaped(linalg.inv(_unfolded("tensorinv", a, ind)), a.shape[ind:] + a.shape[:ind])
