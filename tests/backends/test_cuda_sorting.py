"""Sorting and searching: NumPy's order, from our kernels for short rows and from Thrust for long ones."""

import numpy as np
import pytest

import gputensor as gt

from ..support import assert_same, kind

pytestmark = pytest.mark.kernels

LONG = 4353  # one more than a block sorts
SPECIAL = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 2.5]


def awkward(shape, dtype):
    """Many ties, the dtype's extremes, and NaNs and zeros of both signs."""
    rng = np.random.default_rng(0)
    if kind(dtype) == "c":
        return awkward((*shape, 2), np.empty(0, dtype).real.dtype).view(dtype)[..., 0]
    if kind(dtype) == "f":
        return rng.choice(np.array(SPECIAL).astype(dtype), shape)
    low, high = (0, 1) if kind(dtype) == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return rng.choice(np.array([low, high, high // 2, high // 2 + 1, low // 2, 0, 1], dtype), shape)


def wide(host):
    return host.astype(np.float32) if host.dtype == gt.bfloat16 else host


def check(host, view=lambda x: x):
    x, host = view(gt.asarray(host)), view(host)
    order = np.argsort(wide(host), kind="stable")
    assert_same(gt.argsort(x), order)
    ordered, expected = gt.sort(x).numpy(), np.take_along_axis(host, order, -1)
    for part in (np.real, np.imag):
        np.testing.assert_array_equal(part(wide(ordered)), part(wide(expected)))


@pytest.mark.parametrize("dtype", [gt.bool, gt.int8, gt.int64, gt.uint32, gt.float16, gt.bfloat16, gt.float64])
def test_real_dtypes(cuda, dtype):
    for shape in (3, 100), (LONG,):
        check(awkward(shape, dtype))


@pytest.mark.parametrize(("dtype", "longest"), [(gt.complex64, 4352), (gt.complex128, 2304)])
def test_complex_dtypes(cuda, dtype, longest):
    for shape in (longest,), (longest + 1,):
        check(awkward(shape, dtype))


@pytest.mark.parametrize(
    "shape", [(0,), (0, LONG), (1,), (300, 2), (17,), (130, 18), (2, 3, 545), (2, LONG - 1), (1, LONG), (2, LONG)]
)
def test_rows_of_every_length(cuda, shape):
    check(awkward(shape, gt.float32))
    check(np.random.default_rng(0).normal(size=shape).astype(np.float32))


def test_views(cuda):
    host = awkward((40, 50), gt.float32)
    for view in lambda x: x.T, lambda x: x[::-1, ::-1], lambda x: x[1::3, 1::2]:
        check(host, view)


@pytest.mark.parametrize("length", [100, LONG])
def test_zeros_keep_their_signs_and_subnormals_their_order(cuda, length):
    host = np.random.default_rng(0).choice(np.array([0.0, -0.0, 1e-45, -1e-45, 3e-45], np.float32), length)
    assert gt.sort(gt.asarray(host)).numpy().tobytes() == np.sort(host, kind="stable").tobytes()


@pytest.mark.parametrize("length", [100, LONG])
def test_sets_with_negative_nans(cuda, length):
    host, values = awkward((length,), gt.float32), np.array([*SPECIAL, 7], np.float32)
    assert_same(gt.unique_values(gt.asarray(host)), np.unique(host, equal_nan=False))
    assert_same(gt.isin(gt.asarray(values), gt.asarray(host)), np.isin(values, host))


@pytest.mark.parametrize("dtype", [gt.int64, gt.float32, gt.complex64])
@pytest.mark.parametrize("side", ["left", "right"])
def test_searching(cuda, dtype, side):
    ordered, values = np.sort(awkward((1001,), dtype)), awkward((20, 30), dtype)
    for key in np.s_[:, ::3, :1, :0]:
        found = gt.searchsorted(gt.asarray(ordered)[key], gt.asarray(values).T, side=side)
        assert_same(found, np.searchsorted(ordered[key], values.T, side))


@pytest.mark.parametrize("function", [gt.sort, gt.argsort, lambda x: gt.searchsorted(x[0], x)])
def test_short_rows_take_one_kernel_of_our_own(simulator, function):
    x = gt.zeros((8, 1000), dtype=gt.float32)
    with simulator.count() as counts:
        function(x)
    assert (counts.launches, counts.allocations, counts.syncs) == (1, 1, 0)
    assert counts.kernels[0].name.startswith("gt_")
