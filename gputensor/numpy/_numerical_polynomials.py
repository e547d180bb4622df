"""Polynomials, as vectors of coefficients with the highest power first, or as a `poly1d` that holds one."""

from __future__ import annotations

import functools
import operator
import warnings
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from .. import linalg
from .._api import standard as xp
from .._api.host import run_on_host
from .._api.manipulation import flattened
from .._api.operands import TensorLike, tensor
from .._core.dispatch import is_concrete
from .._core.dtypes import DTypeLike, HostArray
from .._core.errors import UnsupportedDataError
from .._core.tensor import Tensor
from .._ops import basic
from ._common import as_scalar
from ._numerical import convolve
from ._shaping import trim_zeros
from ._statistics import cast, inexact, tensors

Polynomial: TypeAlias = "TensorLike | poly1d"


def _plain(p: Polynomial) -> TensorLike:
    return p.coeffs if isinstance(p, poly1d) else p


def _like(result: Tensor, *given: Polynomial) -> Any:
    """A `poly1d` if one was given, and otherwise the coefficients."""
    return poly1d(result) if any(isinstance(p, poly1d) for p in given) else result


def _coefficients(name: str, p: Tensor) -> Tensor:
    if p.ndim > 1:
        raise UnsupportedDataError(f"{name}: the coefficients must be a vector, got shape {p.shape}")
    return flattened(p)


def _order(name: str, m: int) -> int:
    if int(m) < 0:
        raise ValueError(f"{name}: the order cannot be negative, got {m}")
    return int(m)


def polyval(p: Polynomial, x: Polynomial) -> Any:
    """The polynomial's values at `x`, by Horner's rule. If `x` is a `poly1d`, the result is their composition."""
    coefficients, points = tensors("polyval", _plain(p), _plain(x))
    if isinstance(x, poly1d):
        return functools.reduce(lambda total, coefficient: total * x + coefficient, coefficients, poly1d(points[:0]))
    result = xp.zeros_like(points)
    for coefficient in coefficients:
        result = result * points + coefficient
    return as_scalar(result)


def polyder(p: Polynomial, m: int = 1) -> Any:
    """The `m`th derivative."""
    result = _coefficients("polyder", tensor(_plain(p)))
    for _ in range(_order("polyder", m)):
        result = result[:-1] * xp.arange(result.size - 1, 0, -1, device=result.device)
    return _like(result, p)


def polyint(p: Polynomial, m: int = 1, k: TensorLike | None = None) -> Any:
    """The `m`th integral. `k` is the constant of each integration in turn, or one for all; by default 0."""
    result, constants = (_coefficients("polyint", x) for x in tensors("polyint", _plain(p), 0.0 if k is None else k))
    if constants.size != 1 and constants.size < _order("polyint", m):
        raise ValueError(f"polyint: got {constants.size} constants for {m} integrations")
    for turn in range(_order("polyint", m)):
        raised = result / xp.arange(result.size, 0, -1, device=result.device)
        result = xp.concat([raised, constants[turn % constants.size, None]])
    return _like(result, p)


def _aligned(name: str, a1: Polynomial, a2: Polynomial) -> list[Tensor]:
    pair = [_coefficients(name, x) for x in tensors(name, _plain(a1), _plain(a2))]
    size = max(map(len, pair))
    return [
        x if x.size == size else xp.concat([xp.zeros(size - x.size, dtype=x.dtype, device=x.device), x]) for x in pair
    ]


def polyadd(a1: Polynomial, a2: Polynomial) -> Any:
    """The sum of two polynomials."""
    return _like(xp.add(*_aligned("polyadd", a1, a2)), a1, a2)


def polysub(a1: Polynomial, a2: Polynomial) -> Any:
    """The difference of two polynomials."""
    return _like(xp.subtract(*_aligned("polysub", a1, a2)), a1, a2)


def _nonzero_places(p: Tensor) -> list[int]:
    places: list[int] = xp.nonzero(p)[0].tolist()
    return places


def polymul(a1: Polynomial, a2: Polynomial) -> Any:
    """The product of two polynomials. Their leading zeros are dropped, so it waits and cannot be traced."""
    pair = (_coefficients("polymul", x) for x in tensors("polymul", _plain(a1), _plain(a2)))
    a, b = (x[min(_nonzero_places(x), default=-1) :] for x in pair)
    return _like(convolve(a, b), a1, a2)


def vander(x: TensorLike, N: int | None = None, increasing: bool = False) -> Tensor:
    """The matrix whose `N` columns are powers of a vector: down to the 0th, or `increasing` from it."""
    x = tensor(x)
    if x.ndim != 1:
        raise ValueError(f"vander: expected a vector, got shape {x.shape}")
    count = x.size if N is None else operator.index(N)
    if count < 0:
        raise ValueError(f"vander: the number of columns cannot be negative, got {N}")
    factors = xp.broadcast_to(cast(x, xp.result_type(x, xp.int64))[:, None], (x.size, max(count - 1, 0)))
    powers = xp.cumulative_prod(factors, axis=1, include_initial=bool(count))
    return powers if increasing else powers[:, ::-1].copy()


def polyfit(
    x: TensorLike,
    y: TensorLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: TensorLike | None = None,
    cov: bool | str = False,
) -> Any:
    """The polynomial of a degree that fits the points best, by least squares. It waits for the device.

    A matrix `y` gives a fit for each column, and `w` multiplies the residuals. `full` adds the sums of their
    squares, the rank, the singular values and `rcond`; `cov` adds the covariance, which may be "unscaled".
    """
    points, values, weights = tensors("polyfit", x, y, w)
    count = _order("polyfit", deg) + 1
    if points.ndim != 1 or not points.size or values.ndim not in (1, 2) or len(values) != points.size:
        raise TypeError(
            f"polyfit: x must be a vector with a row of y for each point, got {points.shape}, {values.shape}"
        )
    if weights is not None and weights.shape != points.shape:
        raise TypeError(f"polyfit: weights of shape {weights.shape} do not match points of shape {points.shape}")
    rcond = points.size * xp.finfo(inexact(points)).eps if rcond is None else rcond
    design = vander(inexact(points), count)
    columns = cast(values if values.ndim == 2 else values[:, None], xp.result_type(values, design))
    design = cast(design, columns.dtype)
    if weights is not None:
        design, columns = design * weights[:, None], columns * weights[:, None]
    # Columns of one length make a better conditioned problem. The fit does not depend on their scale.
    scale = xp.stop_gradient(linalg.vector_norm(design, axis=0))
    design = design / scale
    singular = linalg.svdvals(design)
    # Unless it is asked for, the rank only serves a warning, which a compiled function cannot give.
    rank = count if not (full or is_concrete(singular)) else int(xp.sum(singular > rcond * singular[0]))
    inverse = linalg.pinv(design, rtol=rcond)
    solution = inverse @ columns
    fit = xp.reshape(solution / scale[:, None], (count, *values.shape[1:]))
    if rank < count and not full:
        warnings.warn(f"polyfit: the points settle only {rank} of {count} coefficients", np.exceptions.RankWarning, 2)
    if not full and not cov:
        return fit
    misses = design @ solution - columns
    squares = xp.sum(xp.real(misses * basic.conjugated(misses)), axis=0)
    if full:
        return fit, squares if rank == count < points.size else squares[:0], rank, singular, rcond
    if cov != "unscaled" and points.size <= count:
        raise ValueError(f"polyfit: scaling the covariance needs more than {count} points, got {points.size}")
    spread = linalg.inv(design.T @ design) / (scale[:, None] * scale)
    spread = spread[..., None] * (1 if cov == "unscaled" else squares / (points.size - count))
    return fit, spread if values.ndim == 2 else spread[..., 0]


def roots(p: Polynomial) -> Tensor:
    """The polynomial's roots: real if they all are, and complex if not.

    It waits for the device, and cannot be traced.
    """
    p = _coefficients("roots", tensor(_plain(p)))
    places = _nonzero_places(p)
    found = xp.zeros(0, device=p.device)
    if len(places) > 1:
        kept = inexact(p[places[0] : places[-1] + 1])
        shift = xp.eye(kept.size - 2, kept.size - 1, dtype=kept.dtype, device=p.device)
        found = linalg.eigvals(xp.concat([(-kept[1:] / kept[0])[None], shift]))
        if p.dtype.kind != "c" and not xp.any(xp.imag(found)):
            found = xp.real(found)
    at_zero = p.size - 1 - places[-1] if places else 0
    return xp.concat([found, xp.zeros(at_zero, dtype=found.dtype, device=p.device)])


def polydiv(u: Polynomial, v: Polynomial) -> tuple[Any, Any]:
    """The quotient and the remainder. It runs on the host, since the remainder's length depends on values."""
    parts = run_on_host("numpy.polydiv", np.polydiv, (_plain(u), _plain(v)), {})
    return tuple(map(poly1d, parts)) if isinstance(u, poly1d) or isinstance(v, poly1d) else parts  # type: ignore[return-value]


class poly1d:
    """A polynomial from its coefficients, highest power first. Dropping leading zeros waits for the device.

    With `r`, it is given its roots. It cannot be made in a traced function.
    """

    __module__ = "gputensor.numpy"

    def __init__(self, c_or_r: Polynomial, r: bool = False, variable: str | None = None) -> None:
        self.variable: str = variable or getattr(c_or_r, "variable", "x")
        given = tensor(_plain(c_or_r))
        if given.ndim > 1:
            raise ValueError(f"poly1d: expected a vector, got shape {given.shape}")
        given = given.reshape(-1)
        if r:
            given = inexact(given)
            given = functools.reduce(polymul, ([1, -root] for root in given), given[:0].prod()[None])
        trimmed = trim_zeros(given, "f")
        self.coeffs = self.coef = self.coefficients = self.c = trimmed if trimmed.size else given[:0].sum()[None]
        self.order = self.coeffs.size - 1

    @property
    def roots(self) -> Tensor:
        """Where the polynomial is zero."""
        return roots(self.coeffs)

    r = roots

    def __call__(self, x: Polynomial) -> Any:
        return polyval(self, x)

    def deriv(self, m: int = 1) -> poly1d:
        """The `m`th derivative."""
        return poly1d(polyder(self.coeffs, m))

    def integ(self, m: int = 1, k: TensorLike = 0) -> poly1d:
        """The `m`th antiderivative, with the constants `k`."""
        return poly1d(polyint(self.coeffs, m, k))

    def __add__(self, other: Polynomial) -> poly1d:
        return poly1d(polyadd(self.coeffs, _plain(other)))

    def __mul__(self, other: Polynomial) -> poly1d:
        return poly1d(polymul(self.coeffs, _plain(other)))

    # As in NumPy, an array on the left takes the polynomial for its vector of coefficients.

    def __radd__(self, other: TensorLike) -> poly1d | Tensor:
        return other + self.coeffs if isinstance(other, Tensor) else self + other

    def __rmul__(self, other: TensorLike) -> poly1d | Tensor:
        return other * self.coeffs if isinstance(other, Tensor) else self * other

    def __rsub__(self, other: TensorLike) -> poly1d | Tensor:
        return other - self.coeffs if isinstance(other, Tensor) else poly1d(polysub(other, self.coeffs))

    def __truediv__(self, other: Polynomial) -> poly1d | tuple[poly1d, poly1d]:
        if isinstance(other, poly1d) or tensor(other).ndim:
            return polydiv(self, other)
        return poly1d(self.coeffs / other)

    def __neg__(self) -> poly1d:
        return poly1d(-self.coeffs)

    def __sub__(self, other: Polynomial) -> poly1d:
        return poly1d(polysub(self.coeffs, _plain(other)))

    def __pow__(self, power: int) -> poly1d:
        if operator.index(power) < 0:
            raise ValueError(f"poly1d: the power cannot be negative, got {power}")
        return functools.reduce(poly1d.__mul__, [self] * int(power), poly1d(self.coeffs[:1] ** 0))

    def __getitem__(self, power: int) -> Tensor:
        return self.coeffs[self.order - power] if 0 <= power <= self.order else self.coeffs[:0].sum()

    def __setitem__(self, power: int, value: TensorLike) -> None:
        if power < 0:
            raise ValueError(f"poly1d: the power cannot be negative, got {power}")
        if power > self.order:
            zeros = xp.zeros(power - self.order, dtype=self.coeffs.dtype, device=self.coeffs.device)
            self.coeffs = self.coef = self.coefficients = self.c = xp.concat([zeros, self.coeffs])
            self.order = power
        self.coeffs[self.order - power] = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, poly1d) and self.order == other.order and bool((self.coeffs == other.coeffs).all())

    def __len__(self) -> int:
        return self.order

    def __array__(self, dtype: DTypeLike = None, copy: bool | None = None) -> HostArray:
        return np.array(self.coeffs, dtype, copy=copy)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.coeffs)

    def __str__(self) -> str:
        return str(np.poly1d(self.coeffs.numpy(), variable=self.variable))

    def __repr__(self) -> str:
        return f"poly1d({self.coeffs.tolist()})"
