"""The scan kernels: every way in which rows are shared out, and the traffic that they cause."""

import numpy as np
import pytest

import gputensor as gt

from ..support import assert_same

pytestmark = pytest.mark.kernels


def whole_numbers(shape, dtype=np.float32):
    """Their sums are exact in any order."""
    return np.random.default_rng(0).integers(-3, 4, shape).astype(dtype)


def check(host, axis, view=lambda x: x):
    assert_same(gt.cumulative_sum(view(gt.asarray(host)), axis=axis), np.cumsum(view(host), axis))


@pytest.mark.parametrize("length", [1, 2, 17, 18, 545, 4352, 4353, 17409, 30001])
def test_a_vector_at_every_alignment(cuda, length):
    for key in np.s_[:, 1:, 2:, 3:, ::-1, -2::-1, ::2, ::-3]:
        check(whole_numbers(length), 0, lambda x, key=key: x[key])


@pytest.mark.parametrize("shape", [(300, 3), (70, 35), (5, 1001), (3, 18001), (2000, 3), (700, 132), (3, 300, 20)])
def test_every_axis_of_views(cuda, shape):
    host = whole_numbers(shape)
    for axis in range(len(shape)):
        for key in np.s_[:, ::-1, (..., slice(None, None, -1)), (..., slice(1, None))]:
            check(host, axis, lambda x, key=key: x[key])
        check(host, axis, lambda x: x.mT if isinstance(x, gt.Tensor) else x.swapaxes(-1, -2))


def test_a_repeated_element(cuda):
    for axis in (0, 1):
        total = gt.cumulative_sum(gt.broadcast_to(gt.ones(()), (3, 5000)), axis=axis)
        assert_same(total, np.cumsum(np.ones((3, 5000), total.dtype), axis))


def test_pieces_of_several_tiles(cuda, monkeypatch):
    monkeypatch.setattr("gputensor._backends.cuda.teams._PLENTY", 3)
    check(whole_numbers(40003), 0)
    check(whole_numbers((1003, 128)), 0)


@pytest.mark.parametrize("dtype", [np.bool_, np.float16, np.complex128])
def test_other_widths(cuda, dtype):
    for shape, axis in ((40001,), 0), ((600, 64), 0):
        check(whole_numbers(shape, dtype), axis, lambda x: x[:0:-1])


def test_a_product_wraps(cuda):
    host = whole_numbers(20001, np.int64) * 2 + 1
    assert_same(gt.cumulative_prod(gt.asarray(host)), np.cumprod(host))


def test_nothing_flows_backward_and_zeros_keep_their_sign(cuda):
    host = np.full(20001, -0.0, np.float32)
    host[19000] = np.nan
    total = gt.cumulative_sum(gt.asarray(host)).numpy()
    assert total[:19000].tobytes() == host[:19000].tobytes() and np.isnan(total[19000:]).all()


def test_rounding_does_not_grow_with_the_length(cuda):
    host = np.full(300_000, 0.1, np.float32)
    assert_same(gt.cumulative_sum(gt.asarray(host)), np.cumsum(host, dtype=np.float64).astype(np.float32), 8)


@pytest.mark.parametrize(
    ("shape", "axis", "launches", "passes"),
    [
        ((1 << 18,), 0, 3, 3),
        ((250_003,), 0, 3, 3),
        ((5, 50_257), 1, 3, 3),
        ((64, 4096), 1, 1, 2),
        ((101, 1001), 1, 1, 2),
        ((2048, 128), 0, 3, 3.1),
        ((64, 1024), 0, 1, 2),
    ],
)
@pytest.mark.parametrize("flipped", [False, True])
def test_traffic(simulator, shape, axis, launches, passes, flipped):
    x = gt.ones(shape, dtype=gt.float32)
    view = x[(slice(None),) * axis + (slice(None, None, -1 if flipped else 1),)]
    with simulator.count() as counts:
        gt.cumulative_sum(view, axis=axis)
    moved = counts.bytes_loaded + counts.bytes_stored
    assert (counts.launches, counts.syncs, counts.bytes_atomic) == (launches, 0, 0)
    assert moved <= passes * x.nbytes
    assert counts.bytes_16 >= 0.98 * moved
