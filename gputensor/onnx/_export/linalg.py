"""Fourier transforms, and the factorisations that take a fixed number of steps."""

from __future__ import annotations

import math
from collections.abc import Sequence

from numpy.linalg import LinAlgError

from ..._api import elementwise
from ..._core import dtypes
from ..._core.op import Attributes
from ..._core.scalar import Fault
from ..._core.shapes import Spec
from ..._core.tensor import Tensor
from ..._jit.control import scan
from ..._ops import basic, fft, folds, indexing, linalg, linalg_determinants, linalg_spectra, ordering, views
from . import arrays, numbers
from .builder import Builder, Parts
from .table import EXPANSIONS, RULES, expansion

_POWERS = {"backward": 0, "ortho": 0.5, "forward": 1}  # of the number of points, which divide a forward transform


def _transform(b: Builder, result: Spec, operands: Sequence[Parts], attributes: Attributes) -> Parts:
    """Always forwards and in float64, since ONNX Runtime's other transforms lose half of their digits.

    The inverse is the same transform with the real and imaginary parts changing places, before and after.
    """
    is_inverse, last, power = attributes["inverse"], len(result.shape) + 1, _POWERS[attributes["norm"]]
    order = (1, 0) if is_inverse else (0, 1)
    x = arrays.stack(b, [b.cast(operands[0][part], dtypes.float64) for part in order])
    x = arrays.reshape(b, x, (1, *x.shape))
    for axis in attributes["axes"]:
        x = b.op("DFT", x, axis=axis + 1)
    if power := 1 - power if is_inverse else power:
        count = math.prod(result.shape[axis] for axis in attributes["axes"])
        x = b.op("Div", x, *numbers.tensor(b, count**power, dtypes.float64))
    x = b.cast(x, dtypes.real_of(result.dtype))
    return tuple(arrays.reshape(b, arrays.take(b, x, b.constant(part), last), result.shape) for part in order)


RULES[fft.fft] = _transform


@expansion(fft.rfft)
def _rfft(x: Tensor, axis: int, norm: str) -> Tensor:
    whole = fft.fft(basic.cast(x, dtypes.complex_of(x.dtype)), axes=(axis,), inverse=False, norm=norm)
    return indexing.gather(whole, basic.counting(x.shape[axis] // 2 + 1, x.device), axis=axis)


@expansion(fft.irfft)
def _irfft(x: Tensor, size: int, axis: int, norm: str) -> Tensor:
    places = basic.counting(size, x.device)
    whole = indexing.gather(x, elementwise.minimum(places, size - places), axis=axis)
    is_mirrored = views.reshaped(2 * places > size, (size, *[1] * (x.ndim - 1 - axis)))
    whole = basic.where(is_mirrored, basic.conj(whole), whole)
    return views.part(fft.fft(whole, axes=(axis,), inverse=True, norm=norm), imaginary=False)


def _row(x: Tensor, place: Tensor) -> Tensor:
    return indexing.gather(x, place[None], axis=x.ndim - 2)


def _column(x: Tensor, place: Tensor) -> Tensor:
    return indexing.gather(x, place[None], axis=x.ndim - 1)


def _eliminated(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Gaussian elimination with partial pivoting, of matrices that may have more columns than rows.

    It gives their upper triangles, the pivots along a new first axis, and for each pivot -1 if rows changed places.
    """
    places = basic.counting(x.shape[-2], x.device)
    rows = places[:, None]
    if arrays.is_empty(places.shape):
        return x, (none := basic.filled(1, (0, *x.shape[:-2]), x.dtype, x.device)), none

    def step(x: Tensor, k: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        sizes = elementwise.abs(_column(x, k))
        sizes = basic.where(rows < k, basic.number(-1, sizes), sizes)
        best = folds.argmax(sizes, axes=(x.ndim - 2,), dtype=dtypes.int64)[..., None]
        order = basic.where(rows == k, best, basic.where(rows == best, k, rows))
        x = indexing.gather(x, *ordering.open_grid(x, x.ndim - 2, order)[:-1], axis=0)[..., 0, :]
        pivot = _column(top := _row(x, k), k)
        x = basic.where((rows > k) & (pivot != 0), x - _column(x, k) / pivot * top, x)
        return x, (pivot[..., 0, 0], basic.cast(1 - 2 * (best != k), x.dtype)[..., 0, 0])

    upper, (pivots, signs) = scan(step, x, places)
    return upper, pivots, signs


@expansion(linalg.solve)
def _solve(a: Tensor, b: Tensor) -> Tensor:
    upper, pivots, _ = _eliminated(indexing.concat(a, b, axis=a.ndim - 1))
    basic.require(pivots != 0, pivots, fault=Fault(LinAlgError, linalg.SINGULAR))
    places = basic.counting(a.shape[-1], a.device)
    rows = places[:, None]

    def substitute(x: Tensor, k: Tensor) -> tuple[Tensor, None]:
        known = _row(x, k) / _row(column := _column(upper, k), k)
        return basic.where(rows < k, x - column * known, basic.where(rows == k, known, x)), None

    right = indexing.gather(upper, basic.counting(b.shape[-1], b.device) + a.shape[-1], axis=a.ndim - 1)
    return scan(substitute, right, places, reverse=True)[0]  # type: ignore[no-any-return]


def _product(x: Tensor) -> Tensor:
    return folds.product(x, axes=(0,), dtype=x.dtype)


@expansion(linalg_determinants.det)
def _det(a: Tensor) -> Tensor:
    _, pivots, signs = _eliminated(a)
    wide = basic.cast(pivots * signs, dtypes.promote(a.dtype, dtypes.float64))  # some of the factors alone may overflow
    return basic.cast(_product(wide), a.dtype)


@expansion(linalg_determinants.slogdet)
def _slogdet(a: Tensor) -> tuple[Tensor, Tensor]:
    _, pivots, signs = _eliminated(a)
    logs = elementwise.log(elementwise.abs(pivots))
    return _product(elementwise.sign(pivots) * signs), folds.total(logs, axes=(0,), dtype=logs.dtype)


@expansion(linalg.cholesky)
def _cholesky(a: Tensor) -> Tensor:
    places = basic.counting(a.shape[-1], a.device)

    def step(rest: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
        square = elementwise.real(_row(column := _column(rest, k), k))
        root = elementwise.sqrt(basic.require(~(square <= 0), square, fault=Fault(LinAlgError, linalg.INDEFINITE)))
        diagonal = basic.masked(places[:, None] == k, basic.cast(root, a.dtype))
        column = basic.where(places[:, None] > k, column / root, diagonal)
        return rest - column * linalg.adjoint(column), column[..., 0]

    return views.moved(scan(step, a, places)[1], 0, a.ndim - 1)


EXPANSIONS[linalg_determinants.cofactors] = EXPANSIONS[linalg_spectra.pinv] = lambda a, value: value
