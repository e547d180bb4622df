"""Medians, quantiles, covariance, histograms and the reductions that skip NaN."""

import numpy as np
import pytest

import gputensor as gt
import gputensor.numpy as gnp

from ..snippets import DATA, assert_agrees, assert_differentiable, assert_fails_alike, table


@table("""
    np.median(v), np.median(u), np.median([3, 1, 2, 9]), np.median(2.5), np.median(empty), np.median(flags)
    np.median(cube, 1), np.median(cube, (2, 0), keepdims=True), np.median(holes, -1), np.median(cube[:0], 1)
    np.median([1e308, 1.5e308, 1.7e308]), np.median([1, inf, inf]), np.median([-inf, inf])
    np.nanmedian(holes), np.nanmedian(holes, 2), np.nanmedian(holes, (0, 1), keepdims=True), np.nanmedian(k)
    out = u[:4]; np.median(m, 1, out) is out, u
    np.quantile(v, 0.3), np.quantile(k, 0.5), np.quantile(k, 1), np.quantile(k, [0, 1]), np.percentile(k, 100)
    np.quantile(cube, [0.1, 0.9], 1), np.quantile(cube, [[0.2], [0.4]], (0, 2), keepdims=True), np.quantile(v, [])
    np.quantile(holes, 0.4, 2), np.quantile(v, w / 2), np.percentile([1, 2, 3, 4], (25, 50)), np.quantile(7, 0.5)
    np.nanquantile(holes, [0, 0.35, 1], 2), np.nanpercentile(holes, 60), np.nanquantile(empty, 0.5)
    np.quantile(m, [0, 0.3, 0.5, 1], 1, method="inverted_cdf", weights=k)
    np.percentile(v, 40, method="inverted_cdf", weights=w)
    np.nanquantile(holes, [0, 0.6, 1], 0, method="inverted_cdf", weights=cube * cube)
    np.average(m), np.average(k, weights=k), np.average(m, 1, w), np.average([1, 2], weights=[3, 1])
    np.average(m, 1, w, True, keepdims=True), np.average(m, 0, returned=True), np.average(v, None, w, True)
    np.average(cube, (2, 0), cube[:, 0].T ** 2), np.average(v, returned=True)
    np.cov(m), np.cov(v), np.cov(v, w), np.cov(m, rowvar=False), np.cov(m, v, bias=True), np.cov(k, ddof=3)
    np.cov(m, fweights=k), np.cov(m, aweights=w), np.cov(m, ddof=2, fweights=k, aweights=w), np.cov([1.0])
    np.cov(m.T, v, rowvar=False), np.cov(m[:1], rowvar=False), np.cov(m[:0])
    np.corrcoef(m), np.corrcoef(v, k), np.corrcoef(v), np.corrcoef(m.T, rowvar=False), np.corrcoef([1, 1], [1, 2])
    np.histogram(many), np.histogram(k, 5), np.histogram(m, 4, (-1, 1)), np.histogram([2, 2]), np.histogram(empty)
    np.histogram(v, [-1, 0, 0, 0.5, inf]), np.histogram(k, [0, 2, 5]), np.histogram(holes, 3, (-1, 1))
    np.histogram(many, 7, density=True), np.histogram(v, t - 3, density=True), np.histogram(v, 3, (v[2], v[2] + 1))
    np.histogram(many, 3, weights=many), np.histogram(v, 3, weights=k), np.histogram(v, 3, None, True, w)
    [np.histogram_bin_edges(many, rule) for rule in ("auto", "fd", "doane", "scott", "rice", "sturges", "sqrt")]
    np.histogram(k, "auto"), np.histogram(v, "fd", (0, 1)), np.histogram([1, 1], "auto"), np.histogram(empty, "auto")
    np.histogram2d(v, w), np.histogram2d(v, k, (2, 3), [(-1, 1), (0, 4)]), np.histogram2d(v, w, [-1, 0, 1, 2])
    np.histogram2d(v, w, [3, [0, 1, 3]], density=True, weights=t)
    np.histogramdd(m.T, 2), np.histogramdd([v, w, t], (2, 3, 1), density=True), np.histogramdd(v, 3)
    np.bincount(k), np.bincount(k, w), np.bincount([1, 1], minlength=4), np.bincount(flags), np.bincount(k[:0])
    np.bincount([0, 1, 1, 2], [1e30, 1, 2, inf]), np.bincount(k, k), np.bincount((many > 0) * 2, many)
    np.digitize(m, [-1, 0, 1]), np.digitize(k, [1, 3], True), np.digitize(k, [4, 2, 2, 1]), np.digitize(2, [1, 2])
    np.digitize(k, [4, 2], right=True), np.digitize([nan, inf], [0, 1]), np.digitize(v, [])
    np.nansum(holes), np.nansum(holes, 2), np.nansum(k), np.nansum(holes, 0, initial=2, where=cube > 0)
    np.nanprod(holes, 2, keepdims=True), np.nanprod([nan, 2], initial=3), np.nansum(flags), np.nansum(empty)
    np.nancumsum(holes), np.nancumsum(holes, 1), np.nancumprod(holes, -1), np.nancumsum(k)
    np.nanmin(holes), np.nanmax(holes, 2), np.nanmin(holes, (0, 2), keepdims=True), np.nanmax(k), np.nanmin(flags)
    np.nanmax(holes, 2, initial=0), np.nanmin(holes, 1, initial=9, where=cube > 0), np.nanmax(empty, initial=1)
    np.nanmax([nan, -inf]), np.nanmin([nan, nan]), np.nanmin(k, initial=9, where=flags)
    np.nanargmax(holes), np.nanargmin(holes[0], 1, keepdims=True), np.nanargmax(k)
    np.nanmean(holes), np.nanmean(holes, 2), np.nanmean(k), np.nanmean(holes, 0, where=cube < 0), np.nanmean(empty)
    np.nanvar(holes), np.nanstd(holes, 2), np.nanvar(holes, 0, ddof=2), np.nanstd(k, correction=1)
    np.nanvar(holes, 1, mean=np.nanmean(holes, 1, keepdims=True), keepdims=True)
""")
def test_agrees_with_numpy(snippet, device):
    assert_agrees(snippet, device)


OTHER_DTYPES = table("""
    np.median(single), np.median(half), np.median(small), np.median(z), np.nanmedian(single)
    np.quantile(single, 0.3), np.quantile(single, [0.3]), np.percentile(single, 30), np.quantile(small, 0.3)
    np.quantile(half, 0.3), np.quantile(single, single[0] * 0 + 0.5), np.quantile(small, 0.3, method="lower")
    np.average(single, weights=single**2), np.average(single, weights=k), np.average(z, weights=w)
    np.cov(single), np.cov(z, v), np.cov(z, z * z, aweights=w), np.corrcoef(z, z * z), np.cov(m, dtype="float32")
    np.histogram(single), np.histogram(single, 3, (0, 1), True), np.histogram(small, 3), np.histogram(flags, 2)
    np.histogram(v, 3, weights=single), np.histogram(v, 3, weights=z), np.histogram2d(single, single, 2)
    np.histogram(v, "stone"), np.bincount(small, single), np.digitize(single, [0, 1])
    np.nansum(small), np.nanmean(single), np.nanmean(half), np.nanvar(z), np.nanstd(single), np.nanmax(small)
    np.nanmean(holes, dtype="float32"), np.nansum(single, dtype="float64"), np.nanmean(z), np.nanmax(z)
""")


@OTHER_DTYPES
def test_other_dtypes_on_the_cpu(snippet):
    assert_agrees(snippet, gt.Device("cpu"))


@pytest.mark.exhaustive
@OTHER_DTYPES
def test_other_dtypes_on_a_gpu(snippet, cuda):
    assert_agrees(snippet, cuda)


@table("""
    np.median(m, 2)
    np.quantile(v, 1.5)
    np.quantile(v, v)
    np.percentile(v, [50, nan])
    np.quantile(v, cube * 0)
    np.quantile(v, 0.5, method="best")
    np.quantile(z, 0.5)
    np.quantile(empty, 0.5)
    np.quantile(v, 0.5, weights=w)
    np.quantile(v, 0.5, method="inverted_cdf", weights=v)
    np.average(m, weights=w)
    np.average(m, 0, w)
    np.average([1, 2], weights=[1, -1])
    np.cov(cube)
    np.cov(m, ddof=0.5)
    np.cov(m, fweights=w)
    np.cov(m, aweights=v)
    np.cov(m, aweights=u)
    np.histogram(v, 0)
    np.histogram(v, 2.5)
    np.histogram(holes)
    np.histogram(v, range=(1, 0))
    np.histogram(v, [0, 2, 1])
    np.histogram(v, "best")
    np.histogram(v, "auto", weights=w)
    np.histogram(v, weights=u)
    np.histogram2d(v, u)
    np.histogramdd(m, [2, 2])
    np.bincount(v)
    np.bincount([1, -1])
    np.bincount(grid)
    np.bincount(k, u)
    np.digitize(v, [0, 2, 1])
    np.nanmax(empty)
    np.nanmax(v, where=flags)
    np.nanargmin(holes, 2)
    np.nanmean(v, dtype=int)
""")
def test_fails_as_numpy_does(snippet, device):
    assert_fails_alike(snippet)


@table("""
    lambda m: (np.median(m, 1), np.quantile(m, [0.2, 0.7], 0))
    lambda v, w: np.quantile(v, w / 2.5)
    lambda m, w: (np.average(m, 1, w), np.cov(m, aweights=w), np.corrcoef(m))
    lambda w: (np.bincount(k, w), np.histogram(v, 3, weights=w, density=True))
    lambda cube: [f(cube + holes * 0, 0) for f in (np.nansum, np.nanprod, np.nancumsum)]
    lambda cube: [f(cube + holes * 0, (0, 2)) for f in (np.nanmean, np.nanstd, np.nanmax, np.nanmedian)]
""")
def test_gradients(snippet, device):
    assert_differentiable(snippet)


@table("""
    linear
    lower
    higher
    nearest
    midpoint
    inverted_cdf
    averaged_inverted_cdf
    closest_observation
    interpolated_inverted_cdf
    hazen
    weibull
    median_unbiased
    normal_unbiased
""")
def test_every_quantile_method_at_and_between_the_elements(snippet, device):
    for call in ("percentile(k, range(101)", "quantile(v[:10], [n / 40 for n in range(41)]", "quantile(v[:1], 0.5"):
        assert_agrees(f"np.{call}, method={snippet!r})", device)
    assert_agrees(f"np.nanpercentile(holes, range(0, 101, 5), 2, method={snippet!r})", device)


def test_histogram_edges_are_numpys_to_the_last_bit(device):
    tenths = np.arange(31) / 10  # many lie on an edge, or a rounding error from one
    for data, bins, limits in [(DATA["many"], 37, None), (tenths, 30, None), (tenths, 10, (0.1, 1.1))]:
        for actual, expected in zip(gnp.histogram(data, bins, limits), np.histogram(data, bins, limits)):
            np.testing.assert_array_equal(actual.numpy(), expected)


def test_statistics_do_not_wait_for_the_gpu(simulator):
    x = gt.asarray(DATA["many"])
    with simulator.count() as counted:
        gnp.histogram(x, weights=x), gnp.median(x), gnp.nanquantile(x, x * 0), gnp.nanargmax(x), gnp.corrcoef(x, x)
    assert counted.syncs == counted.d2h_bytes == 0
