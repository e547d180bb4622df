"""Factorisations, by cuSOLVER and cuBLAS. Those that can fail wait for the GPU, so `except LinAlgError` works."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import cupy
import cupyx
import numpy as np
from numpy.linalg import LinAlgError

from ..._core import dtypes
from ..._core.shapes import Spec
from ..._ops import basic, comparison, linalg, linalg_determinants, linalg_spectra
from ..._ops.folds import total
from . import folds, maps
from .launch import LaunchContext
from .library import CupyFunction, from_cupy, runs, to_cupy
from .memory import CudaArray

Arrays = tuple[CudaArray, ...]
_LARGEST_BATCHED = 32  # cuSOLVER's batched Jacobi methods are for small matrices
_LONGEST_BATCH = 1 << 14  # and refuse long stacks, at a length that is not documented


@contextlib.contextmanager
def _checked(ctx: LaunchContext, message: str) -> Iterator[None]:
    """Makes CuPy look at the library's status, in this thread and for this call alone."""
    try:
        with cupyx.errstate(linalg="raise"):
            yield
    except LinAlgError:
        ctx.wait()  # an earlier fault may be the cause
        raise LinAlgError(message) from None
    ctx.wait()


def _adopted(ctx: LaunchContext, results: cupy.ndarray | tuple[cupy.ndarray, ...], specs: Sequence[Spec]) -> Arrays:
    results = results if len(specs) > 1 else (results,)
    return tuple(from_cupy(ctx, result, spec.dtype) for result, spec in zip(results, specs))


def _decomposed(
    ctx: LaunchContext, name: str, function: CupyFunction, a: CudaArray, specs: Sequence[Spec], *, batched: bool = True
) -> Arrays:
    """An iterative decomposition. A stack that is too large for Jacobi's method, or defeats it, goes one at a time."""
    stack = to_cupy(ctx, a)

    def in_pieces(length: int) -> Arrays:
        flat, wholes = stack.reshape(-1, *a.shape[-2:]), tuple(ctx.allocate(*spec) for spec in specs)
        for start in range(0, len(flat), length):
            parts = _adopted(ctx, function(flat[start : start + length] if length > 1 else flat[start]), specs)
            for whole, part in zip(wholes, parts):
                offset = start * whole.size // len(flat) * whole.dtype.itemsize
                maps.fill(ctx, whole.viewed(part.shape, part.strides, offset), part)
        return wholes

    with _checked(ctx, f"{name} did not converge"):
        if a.ndim == 2 or not a.size:
            return _adopted(ctx, function(stack), specs)
        if batched and max(a.shape[-2:]) <= _LARGEST_BATCHED:
            with contextlib.suppress(LinAlgError):
                return in_pieces(_LONGEST_BATCH)
        return in_pieces(1)


def _eliminated(
    ctx: LaunchContext, function: CupyFunction, specs: Sequence[Spec], a: CudaArray, *others: CudaArray
) -> Arrays:
    """An LU routine's results, with NaN throughout for a matrix that holds one, as on the CPU."""
    nans = maps.compute(ctx, comparison.isnan, [a])
    spoiled = folds.reduce(ctx, total, nans, (a.ndim - 2, a.ndim - 1), dtypes.bool_)
    whole = spoiled.viewed((*spoiled.shape, 1, 1), (*spoiled.strides, 0, 0))
    identity = maps.fill(ctx, ctx.allocate(a.shape[-2:], a.dtype), np.zeros((), a.dtype))
    maps.fill(ctx, identity.viewed(a.shape[-1:], (sum(identity.strides),)), np.ones((), a.dtype))
    a = maps.compute(ctx, basic.where, [whole, identity, a])
    return tuple(
        maps.compute(ctx, basic.where, [whole if x.ndim == a.ndim else spoiled, np.array(np.nan, x.dtype), x])
        for x in _adopted(ctx, function(*[to_cupy(ctx, x) for x in (a, *others)]), specs)
    )


@runs(linalg.solve)
def _solve(ctx: LaunchContext, a: CudaArray, b: CudaArray) -> CudaArray:
    spec = linalg.solve.infer(a, b)
    if not b.size:
        return ctx.allocate(*spec)
    with _checked(ctx, linalg.SINGULAR):
        return _eliminated(ctx, cupy.linalg.solve, [spec], a, b)[0]


@runs(linalg.cholesky)
def _cholesky(ctx: LaunchContext, a: CudaArray) -> CudaArray:
    with _checked(ctx, linalg.INDEFINITE):
        lower = cupy.linalg.cholesky(to_cupy(ctx, a))
        if not (lower.diagonal(0, -2, -1).real > 0).all():  # cuSOLVER may report nothing, and leave NaN
            raise LinAlgError
        return from_cupy(ctx, lower, a.dtype)


@runs(linalg.qr)
def _qr(ctx: LaunchContext, a: CudaArray, mode: str) -> Arrays:
    return _adopted(ctx, cupy.linalg.qr(to_cupy(ctx, a), mode), linalg.qr.infer(a, mode))


def _doubled(ctx: LaunchContext, a: CudaArray) -> CudaArray:
    """For determinants, as in NumPy. In single precision CuPy's kernels would take a subnormal pivot for zero."""
    return maps.contiguous(ctx, a, np.promote_types(a.dtype, dtypes.float64))


@runs(linalg_determinants.det)
def _det(ctx: LaunchContext, a: CudaArray) -> CudaArray:
    return _eliminated(ctx, cupy.linalg.det, [linalg_determinants.det.infer(a)], _doubled(ctx, a))[0]


@runs(linalg_determinants.slogdet)
def _slogdet(ctx: LaunchContext, a: CudaArray) -> Arrays:
    return _eliminated(ctx, cupy.linalg.slogdet, linalg_determinants.slogdet.infer(a), _doubled(ctx, a))


@runs(linalg_spectra.eigh)
def _eigh(ctx: LaunchContext, a: CudaArray, vectors: bool) -> Arrays:
    function = cupy.linalg.eigh if vectors else cupy.linalg.eigvalsh
    return _decomposed(ctx, "eigh", function, a, linalg_spectra.eigh.infer(a, vectors))


@runs(linalg_spectra.eig)
def _eig(ctx: LaunchContext, a: CudaArray, vectors: bool) -> Arrays:
    # Given a stack, CuPy would check the status of the last matrix alone.
    function = cupy.linalg.eig if vectors else cupy.linalg.eigvals
    return _decomposed(ctx, "eig", function, a, linalg_spectra.eig.infer(a, vectors), batched=False)


@runs(linalg_spectra.svd)
def _svd(ctx: LaunchContext, a: CudaArray, vectors: bool, full: bool) -> Arrays:
    specs = linalg_spectra.svd.infer(a, vectors, full)
    return _decomposed(ctx, "svd", lambda x: cupy.linalg.svd(x, full, vectors), a, specs)


@runs(linalg_determinants.cofactors)
@runs(linalg_spectra.pinv)
def _known(ctx: LaunchContext, a: CudaArray, value: CudaArray) -> CudaArray:
    return maps.compute(ctx, basic.copy, [value])
