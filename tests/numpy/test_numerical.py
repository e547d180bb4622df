"""Interpolation, convolution, differences, windows, polynomials and padding."""

import pytest

import gputensor as gt
import gputensor.numpy as gnp

from ..snippets import assert_agrees, assert_differentiable, assert_fails_alike, table


@table("""
    np.interp(m * 3 + 3, t, v), np.interp(t, t, v), np.interp(2.5, [1, 2, 3], [3, 2, 0]), np.interp(empty, t, v)
    np.interp([-inf, 0, 1, 3, 4, inf, nan], [1, 3], [5, 7], -1, -2), np.interp(k, [2], [5], left=0)
    np.interp([0, 1, 1.5, 2], [0, 1, 1, 2], [0, 1, 5, 6]), np.interp(v * 400, [190, -190, 350], u[:3], period=360)
    np.interp([0, 0.5, 1, 1.5, 2, 2.5, 3, 3.5], range(5), [1, inf, inf, 2, nan])
    [np.convolve(v, u[:n], mode) for mode in ("full", "same", "valid") for n in (1, 4, 5)]
    [np.convolve(u[:n], v, mode) for mode in ("full", "same", "valid") for n in (4, 5)]
    [np.correlate(v, u[:n], mode) for mode in ("full", "same", "valid") for n in (4, 5)]
    [np.correlate(u[:n], v, mode) for mode in ("full", "same", "valid") for n in (4, 5)], np.correlate(v, w, "same")
    np.convolve(k, [1, -1]), np.convolve(flags, flags[:3]), np.convolve(2, v), np.convolve([1, nan, 2, 3, 4], [inf, 1])
    np.convolve(many[:600], many[:520], "same"), np.correlate(many[:1100], many[:1090])
    np.gradient(v), np.gradient(k, 2), np.gradient(m), np.gradient(v, t), np.gradient([1, 4]), np.gradient(v, k * 0 + t)
    np.gradient(m, 0.5, t), np.gradient(cube, 2.0, axis=(2, 0)), np.gradient(m, t, axis=1, edge_order=2)
    np.gradient(v, edge_order=2), np.gradient([1, 2, nan, 4, 6], range(5)), np.gradient(v[:2], t[:2])
    np.trapezoid(v), np.trapezoid(m, t), np.trapezoid(m, dx=0.1, axis=0), np.trapezoid(m, m * m), np.trapezoid(k)
    np.trapezoid(m.T, t, axis=0), np.trapezoid([1]), np.trapezoid(empty)
    np.ediff1d(m), np.ediff1d(k, [7, 8], 9), np.ediff1d(v, to_begin=0), np.ediff1d(empty), np.ediff1d([1])
    np.unwrap(v * 4), np.unwrap(m * 4, axis=0), np.unwrap(v * 4, 5), np.unwrap(k, period=4), np.unwrap(k, period=3)
    np.unwrap([0, 180, 0, 540, 181.0], period=360), np.unwrap(k)
    np.sinc(m), np.sinc(0), np.sinc(k), np.sinc([1e-9, 0.009, 0.01, nan])
    np.i0(v), np.i0([0, 19.9, 20, -35, 700]), np.i0(2)
    [f(n) for f in (np.bartlett, np.blackman, np.hamming, np.hanning) for n in (-1, 0, 1, 2, 7, 8)]
    np.kaiser(9, 14), np.kaiser(4, 0), np.kaiser(1, 3), np.kaiser(0, 3)
    np.polyval(u, m), np.polyval([1, 2, 3], 2), np.polyval([], v), np.polyval(m, 0.5), np.polyval([1, 0], k)
    np.polyder(u), np.polyder([1, 2, 3], 2), np.polyder(u, 0), np.polyder(u, 7)
    np.polyint(u), np.polyint([3, 2], 2, [1, 5]), np.polyint(u, 2, 3)
    np.polyadd(u, v), np.polysub([1, 2], [3, 4, 5]), np.polymul([0, 1, 2], u), np.polymul([0, 0], [1, 2])
    np.vander(u), np.vander(k, 3), np.vander(u, 3, increasing=True), np.vander(u, 0), np.vander(empty, 2)
    np.polyfit(t, v, 2), np.polyfit(t, m.T, 1), np.polyfit(k, k * k, 2, w=w), np.polyfit([0, 1], [1, 3], 1)
    np.polyfit(t, v, 2, full=True)[:2], np.polyfit(t, v, 2, full=True)[3], np.polyfit(k * 0 + 1, v, 1, full=True)[:2]
    np.polyfit(t, v, 2, cov=True), np.polyfit(t, m.T, 1, w=w, cov=True), np.polyfit(t, v, 1, cov="unscaled")
    np.pad(m, 2), np.pad(k, (1, 3), constant_values=(7, 8.5)), np.pad(m, ((0, 1), (2, 0)), constant_values=v[0])
    np.pad(m, 1, constant_values=((1, 2), (3, 4))), np.pad(empty, 2), np.pad(flags, 1), np.pad(2.0, 1), np.pad([1], 0)
    np.pad(m, 2, "empty")[2:-2, 2:-2], np.pad(m[:0], ((0, 0), (1, 1)), "edge"), np.pad(m, [[1], [2]], "edge")
    [np.pad(cube, ((1, 2), (0, 3), (2, 0)), mode) for mode in ("edge", "wrap", "reflect", "symmetric", "linear_ramp")]
    [np.pad(u[:n], (9, 14), mode) for mode in ("wrap", "reflect", "symmetric") for n in (1, 2, 5)]
    [np.pad(u[:n], (3, 14), mode, reflect_type="odd") for mode in ("reflect", "symmetric") for n in (1, 2, 5)]
    [np.pad(x, (1, 2), mode) for mode in ("maximum", "minimum", "mean", "median") for x in (m, k)]
    np.pad(m, 2, "mean", stat_length=(2, 30)), np.pad(k, 3, "linear_ramp", end_values=(-4, 9))
""")
def test_agrees_with_numpy(snippet, device):
    assert_agrees(snippet, device)


OTHER_DTYPES = table("""
    np.interp(single, t, z), np.interp(single, [0, 1], single[:2]), np.sinc(single), np.sinc(z), np.i0(single)
    np.convolve(single, single), np.convolve(small, small), np.correlate(z, z[:4], "full"), np.correlate(z[:4], z)
    np.gradient(single), np.gradient(single, t), np.gradient(z, 2), np.gradient(small), np.trapezoid(single)
    np.unwrap(single * 4), np.ediff1d(small), np.polyval(single, single), np.vander(single, 3), np.vander(small, 2)
    np.polyfit(t, z, 2), np.polyfit(single, single * single, 1), np.polyder(single)
    np.pad(single, 2, "linear_ramp"), np.pad(small, 2, "mean"), np.pad(z, 2, "reflect"), np.pad(half, 1)
    np.roots([1, -3, 2]), np.roots([1, 0, 1]), np.roots([0, 2, -1, 0, 0]), np.roots([0, 0]), np.roots([5])
""")


@OTHER_DTYPES
def test_other_dtypes_on_the_cpu(snippet):
    assert_agrees(snippet, gt.Device("cpu"))


@pytest.mark.exhaustive
@OTHER_DTYPES
def test_other_dtypes_on_a_gpu(snippet, cuda):
    assert_agrees(snippet, cuda)


@table("""
    np.interp(v, t, u)
    np.interp(v, [], [])
    np.interp(v, t, v, period=0)
    np.interp(z, t, v)
    np.convolve(v, [])
    np.convolve(m, v)
    np.correlate(v, u, "most")
    np.gradient([1.0])
    np.gradient(m, t)
    np.gradient(v, u)
    np.gradient(v, edge_order=3)
    np.trapezoid(v, u)
    np.ediff1d(k, 0.5)
    np.polyder(u, -1)
    np.polyint(u, 3, [1, 2])
    np.vander(m)
    np.roots(m)
    np.polyfit(t, u, 1)
    np.polyfit(t, v, -1)
    np.polyfit(t[:2], v[:2], 1, cov=True)
    np.pad(v, -1)
    np.pad(v, 1.5)
    np.pad(m, (1, 2, 3))
    np.pad(v, 1, "mirror")
    np.pad(v, 1, "edge", constant_values=1)
    np.pad(empty, 1, "wrap")
    np.pad(v, 1, "maximum", stat_length=0)
""")
def test_fails_as_numpy_does(snippet, device):
    assert_fails_alike(snippet)


@table("""
    lambda u, t, v: np.interp(u * 4 + 3, t, v)
    lambda v, u: (np.convolve(v, u, "same"), np.correlate(u, v))
    lambda v, t: (np.gradient(v, t, edge_order=2), np.trapezoid(v, t), np.unwrap(v * 4))
    lambda v: (np.sinc(v), np.sinc(v / 1000), np.i0(v))
    lambda u, v: (np.polyval(u, v), np.vander(u), np.polyder(u))
    lambda t, v, w: np.polyfit(t, v, 2, w=w)
    lambda m: [np.pad(m, (1, 5), mode) for mode in ("constant", "reflect", "wrap", "linear_ramp", "mean")]
""")
def test_gradients(snippet, device):
    assert_differentiable(snippet)


def test_polyfit_warns_of_too_few_points(device):
    with pytest.warns(RuntimeWarning, match="only 2 of 4"):
        gnp.polyfit([0, 1], [1, 3], 3)


def test_pad_takes_widths_by_axis(device):
    assert gnp.pad([[1]], {-1: (2, 1)}).tolist() == [[0, 0, 1, 0]]
