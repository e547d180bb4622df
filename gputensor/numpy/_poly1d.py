"""`poly1d`: a polynomial as an object."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator

from .._api.operands import TensorLike, tensor
from .._core.tensor import Tensor
from . import _numerical_polynomials as polynomials
from ._shaping import trim_zeros


def _coefficients(p: poly1d | TensorLike) -> TensorLike:
    return p.coeffs if isinstance(p, poly1d) else p


class poly1d:
    """A polynomial from its coefficients, highest power first. Dropping leading zeros waits for the device.

    With `r`, it is given its roots. Unlike NumPy's it has no `variable`, length or division, and cannot be called
    on another `poly1d`. It cannot be made in a traced function.
    """

    __module__ = "gputensor.numpy"

    def __init__(self, c_or_r: poly1d | TensorLike, r: bool = False) -> None:
        given = tensor(_coefficients(c_or_r))
        if given.ndim > 1:
            raise ValueError(f"poly1d: expected a vector, got shape {given.shape}")
        given = given.reshape(-1)
        if r:
            given = functools.reduce(polynomials.polymul, ([1, -root] for root in given), given[:0].prod()[None])
        trimmed = trim_zeros(given, "f")
        self.coeffs = self.coef = self.coefficients = self.c = trimmed if trimmed.size else given[:0].sum()[None]
        self.order = self.coeffs.size - 1

    @property
    def roots(self) -> Tensor:
        """Where the polynomial is zero."""
        return polynomials.roots(self.coeffs)

    r = roots

    def __call__(self, x: TensorLike) -> Tensor:
        return polynomials.polyval(self.coeffs, x)

    def deriv(self, m: int = 1) -> poly1d:
        """The `m`th derivative."""
        return poly1d(polynomials.polyder(self.coeffs, m))

    def integ(self, m: int = 1, k: TensorLike = 0) -> poly1d:
        """The `m`th antiderivative, with the constants `k`."""
        return poly1d(polynomials.polyint(self.coeffs, m, k))

    def __add__(self, other: poly1d | TensorLike) -> poly1d:
        return poly1d(polynomials.polyadd(self.coeffs, _coefficients(other)))

    def __mul__(self, other: poly1d | TensorLike) -> poly1d:
        return poly1d(polynomials.polymul(self.coeffs, _coefficients(other)))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> poly1d:
        return poly1d(-self.coeffs)

    def __sub__(self, other: poly1d | TensorLike) -> poly1d:
        return poly1d(polynomials.polysub(self.coeffs, _coefficients(other)))

    def __rsub__(self, other: poly1d | TensorLike) -> poly1d:
        return poly1d(polynomials.polysub(_coefficients(other), self.coeffs))

    def __pow__(self, power: int) -> poly1d:
        if operator.index(power) < 0:
            raise ValueError(f"poly1d: the power cannot be negative, got {power}")
        return functools.reduce(poly1d.__mul__, [self] * int(power), poly1d(self.coeffs[:1] ** 0))

    def __getitem__(self, power: int) -> Tensor:
        return self.coeffs[self.order - power] if 0 <= power <= self.order else self.coeffs[:0].sum()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, poly1d) and self.order == other.order and bool((self.coeffs == other.coeffs).all())

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.coeffs)

    def __repr__(self) -> str:
        return f"poly1d({self.coeffs.tolist()})"
