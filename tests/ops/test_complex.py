"""Complex functions at special values, on branch cuts, and where a plain formula would overflow or cancel."""

import itertools
from math import inf, nan, pi

import numpy as np
import pytest

import gputensor as gt

# NumPy hands these to the C library, whose special cases are the standard's.
FROM_C = "exp log sqrt sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh".split()  # noqa: SIM905


@pytest.fixture(params=[gt.complex128, pytest.param(gt.complex64, marks=pytest.mark.exhaustive)], ids=str)
def dtype(request):
    return request.param


def grid(sizes, dtype):
    parts = [nan, *sizes, *(-size for size in sizes)]
    return np.array([complex(x, y) for x, y in itertools.product(parts, parts)], dtype)


def special_grid(dtype):
    limits = np.finfo(dtype)
    eps, largest, edge = float(limits.eps), float(limits.max), np.log(float(limits.max))
    small = [0.0, float(limits.tiny) * 64, float(limits.tiny) ** 0.6, eps / 8, eps**0.5, 0.3, 0.6, 0.8, 1 - eps]
    large = [1.0, 1 + eps, pi / 2, 2.0, pi, 9.5, 21.0, edge + 0.5, edge * 1.5, 4 / eps, largest**0.6, largest, inf]
    return grid(small + large, dtype)


def assert_parts(z, actual, expected, ulps=8, *, signs=True, scale=0):
    """Each part by itself: the same NaNs, infinities and signs of zero, and otherwise a small relative error."""
    assert actual.dtype == expected.dtype
    limits = np.finfo(actual.dtype)
    for ours, theirs in ((actual.real, expected.real), (actual.imag, expected.imag)):
        with np.errstate(all="ignore"):
            # Subnormal numbers have few digits, in the last step or the one before.
            allowed = ulps * limits.eps * np.maximum(abs(theirs), scale) + 2 * limits.tiny
            right = (ours == theirs) | (np.isfinite(theirs) & (abs(ours - theirs) <= allowed))
        right &= np.where(signs, np.signbit(ours) == np.signbit(theirs), True)
        wrong = ~(right | (np.isnan(ours) & np.isnan(theirs)))
        assert not wrong.any(), "\n".join(
            f"{a}: {b}, not {c}" for a, b, c in zip(z[wrong], actual[wrong], expected[wrong])
        )


def assert_like(name, z, expected, **options):
    """Signs are open where the input has a NaN, or an infinite angle; there the sizes must still agree."""
    angle = z.real if name in ("sin", "cos", "tan") else z.imag
    no_angle = np.isinf(angle) & (name in ("exp", "expm1", "sin", "cos", "tan", "sinh", "cosh", "tanh"))
    fixed = ~(np.isnan(z) | no_angle)
    actual = getattr(gt, name)(gt.asarray(z)).numpy()
    assert_parts(z[fixed], actual[fixed], expected[fixed], **options)
    assert_parts(z[~fixed], sizes_of(actual[~fixed]), sizes_of(expected[~fixed]), **options)


def sizes_of(z):
    return abs(z.view(z.real.dtype)).view(z.dtype)


def rounded(function, z):
    """A NumPy function, computed in double precision."""
    with np.errstate(all="ignore"):
        return function(z.astype(np.complex128)).astype(z.dtype)


@pytest.mark.parametrize("name", FROM_C)
def test_special_values(name, device, dtype):
    z = special_grid(dtype)
    expected = rounded(getattr(np, name), z)
    if name == "tanh":  # at infinity the standard's zero has the sign of the angle, and C's that of sin(2 * angle)
        np.copysign(0, z.imag, out=expected.imag, where=np.isinf(z.real))
    if name == "tan":
        np.copysign(0, z.real, out=expected.real, where=np.isinf(z.imag))
    assert_like(name, z, expected)


@pytest.mark.parametrize("name", FROM_C)
def test_each_part_is_accurate(name, device, dtype):
    rng = np.random.default_rng(0)
    scattered = (rng.choice([-1, 1], 2000) * np.exp(rng.uniform(-12, 4, 2000))).view(np.complex128)
    z = np.concatenate([scattered, scattered + 1, scattered - 1j, np.exp(1j * rng.uniform(-4, 4, 500))]).astype(dtype)
    assert_like(name, z, rounded(getattr(np, name), z))


@pytest.mark.parametrize("base", [2, 10])
def test_other_logarithms_change_the_base(base, device, dtype):
    z = special_grid(dtype)
    assert_like(f"log{base}", z, rounded(lambda z: (np.log(z).view(float) / np.log(base)).view(complex), z))


def test_expm1_at_special_values(device, dtype):
    z = grid([0.0, 2.0, 30.0, np.log(float(np.finfo(dtype).max)) + 0.1, inf], dtype)
    assert_like("expm1", z, rounded(lambda z: np.exp(z) - 1, z), scale=1)  # this formula cancels


def test_log1p_at_special_values(device, dtype):
    z = grid([0.0, 0.5, 1.0, 2.0, float(np.finfo(dtype).max), inf], dtype)
    assert_like("log1p", z, rounded(lambda z: np.log(z - -1), z))  # subtracting keeps an imaginary part of -0


@pytest.mark.parametrize(
    ("name", "series"),
    [("expm1", [1 / 120, 1 / 24, 1 / 6, 1 / 2, 1, 0]), ("log1p", [1 / 5, -1 / 4, 1 / 3, -1 / 2, 1, 0])],
)
def test_no_digits_are_lost_near_zero(name, series, device, dtype):
    z = grid([1e-30, 1e-17, 3e-9, 1e-5], dtype)
    assert_like(name, z, rounded(lambda z: np.polyval(series, z), z))


def test_zero_dimensional_operands(device):
    for name in ("expm1", "log1p"):
        assert complex(getattr(gt, name)(gt.asarray(1e-20 + 2e-20j))) == pytest.approx(1e-20 + 2e-20j, abs=1e-35)


def test_integer_powers_are_exact(device, dtype):
    bases, exponents = [1j, -1, 1 + 1j, 2 - 1j, -3], range(11)
    powers = gt.asarray(bases, dtype=dtype)[:, None] ** gt.asarray(exponents, dtype=dtype)
    assert powers.tolist() == [[complex(base) ** n for n in exponents] for base in bases]
    assert (gt.asarray(1 + 1j, dtype=dtype) ** gt.asarray([-2, 99, -99], dtype=dtype)).tolist() == [
        -0.5j,
        (-1 + 1j) * 2**49,
        (-1 - 1j) / 2**50,
    ]


def pairs(first, second):
    return np.repeat(first, len(second)), np.tile(second, len(first))


def test_powers_at_special_values(device, dtype):
    exponents = np.array([0, 1, 2, 3, 4, 7, -1, -2, 0.5, -0.5, 2.5, 1j, 1 + 1j, -1 + 1j, nan, complex(nan, nan)], dtype)
    a, b = pairs(grid([0.0, 0.5, 1.0, 3.0, inf], dtype), exponents)
    with np.errstate(all="ignore"):
        expected = np.power(a, b)
    actual = (gt.asarray(a) ** gt.asarray(b)).numpy()
    size = np.where(np.isfinite(expected), abs(expected), 0)
    assert_parts(np.stack([a, b], 1), actual, expected, 16, signs=False, scale=size)


def test_abs(device, dtype):
    limits = np.finfo(dtype)  # at the very largest number, the one ulp that CUDA's hypot may be off is an overflow
    z = grid([0.0, float(limits.tiny) * 64, 1.0, float(limits.max) * 0.7, float(limits.max) * 0.99, inf], dtype)
    with np.errstate(all="ignore"):
        assert_parts(z, gt.abs(gt.asarray(z)).numpy(), np.hypot(z.real, z.imag), 2)


def test_sign(device, dtype):
    z = special_grid(dtype)
    z = z[~np.isinf(z) | np.isnan(z)]  # the rest are left to the implementation
    with np.errstate(all="ignore"):
        parts = z.astype(np.complex128).view(float).reshape(-1, 2)
        parts = parts / abs(parts).max(1, keepdims=True)
        expected = np.where(z == 0, 0, (parts / np.hypot(*parts.T)[:, None]).view(complex)[:, 0]).astype(dtype)
    assert_parts(z, gt.sign(gt.asarray(z)).numpy(), expected, signs=False)


@pytest.mark.parametrize("name", ["multiply", "divide", "square", "reciprocal"])
def test_arithmetic_at_special_values(name, device, dtype):
    reach = float(np.finfo(dtype).max) ** (0.4 if name in ("multiply", "square") else 0.9)
    z = grid([0.0, 1 / reach, 1.0, 3.0, reach, inf], dtype)
    operands = pairs(z, z) if name in ("multiply", "divide") else (z,)
    with np.errstate(all="ignore"):
        expected = 1 / z if name == "reciprocal" else getattr(np, name)(*operands)
        size = np.where(np.isfinite(expected), abs(expected), 0)
    actual = getattr(gt, name)(*map(gt.asarray, operands)).numpy()
    assert_parts(np.stack(operands, 1), actual, expected, 4, signs=False, scale=size)
