"""The CPU's own ways with large operands: transposed ones, half-precision products, and selection."""

import numpy as np
import pytest

import gputensor as gt
import gputensor.numpy as gnp
from gputensor._backends.cpu import render_tiles

from ..support import assert_same


def values(shape, dtype):
    found = np.random.default_rng(0).integers(0, 100, shape)
    return (found % 2 if dtype == gt.bool else found + 1j * found[::-1] if dtype.kind == "c" else found).astype(dtype)


@pytest.mark.parametrize("dtype", [gt.bool, gt.int16, gt.float16, gt.float32, gt.int64, gt.complex64, gt.complex128])
def test_transposed_operands(dtype):
    for shape in (256, 128), (333, 131), (2, 100, 175):
        host, other = values(shape, dtype), values(shape, dtype).swapaxes(-1, -2).copy()[..., ::-1, :]
        x, y = gt.asarray(host, copy=True), gt.asarray(other)
        assert_same(x.mT.copy(), host.swapaxes(-1, -2))
        assert_same(x.mT + y, host.swapaxes(-1, -2) + other)
        assert_same(x.mT[..., ::-1] != x.mT[..., :1], host.swapaxes(-1, -2)[..., ::-1] != host[..., 0, :, None])
        x.mT[...] = y
        assert_same(x, other.swapaxes(-1, -2))


def test_a_fused_kernel_turns_tiles():
    f = gt.jit(lambda a, b: (gt.exp(-a.T[1:]) * b[1:] + a[0, 1:, None], a.T[1:] > b[0]))
    a, b = values((300, 201), gt.float32) / 50, values((201, 300), gt.float64)
    found = f(gt.asarray(a), gt.asarray(b))
    assert_same(found[0], np.exp(-a.T[1:]) * b[1:] + a[0, 1:, None], atol=1e-4)
    assert_same(found[1], a.T[1:] > b[0])
    (source,) = gt.jit(lambda a: a.T + 1).kernels(gt.ones((4 * render_tiles.SIDE,) * 2))
    assert "alloca" in source


@pytest.mark.parametrize("dtype", [gt.float16, gt.bfloat16, gt.float32])
@pytest.mark.parametrize(("m", "k", "n"), [(1, 700, 500), (500, 700, 1), (1, 300_001, 1), (40, 70, 50)])
def test_products_accumulate_in_single_precision(dtype, m, k, n):
    a, b = ((values(shape, gt.float32) % 3 / 8).astype(dtype) for shape in ((m, k), (k, n)))
    expected = (a.astype(np.float64) @ b.astype(np.float64)).astype(dtype)  # every partial sum is exact
    for order in "CF":
        assert_same(gt.asarray(np.asarray(a, order=order)) @ gt.asarray(np.asarray(b, order=order)), expected)


@pytest.mark.parametrize("kth", [0, -1, (3, 4, 5), (0, 1, 700, 701, -2, -1), (9, 90, 300, 600, 900), ()])
def test_partition(kth, device):
    host = np.random.default_rng(0).permutation(3000).reshape(3, 1000) // 3 * 1.0
    host[1, 7] = np.nan
    kth, ordered, x = np.array(kth, int), np.sort(host), gt.asarray(host)
    for found in gnp.partition(x, kth), gnp.take_along_axis(x, gnp.argpartition(x, kth), 1):
        for start, stop in zip(cuts := sorted({0, *kth.ravel() % 1000, *kth.ravel() % 1000 + 1}), [*cuts[1:], 1000]):
            assert_same(gt.sort(found[:, start:stop]), ordered[:, start:stop])


@pytest.mark.parametrize("length", [40_000, 40_001])
def test_quantiles_of_long_lines(length):
    host = np.random.default_rng(0).random((2, length))
    host[1, 5] = np.nan
    assert_same(gnp.median(gt.asarray(host), 1), np.median(host, 1))
    for method in "linear", "weibull", "closest_observation", "higher", "interpolated_inverted_cdf", "hazen":
        for q in 0, 100, 33.3, [25, 75], [0.001, 99.999]:
            assert_same(
                gnp.percentile(gt.asarray(host), q, 1, method=method), np.percentile(host, q, 1, method=method), 4
            )
