"""The gather and scatter kernels: their forms, their errors, and the traffic that they cause."""

import numpy as np
import pytest

import gputensor as gt
import gputensor.numpy as gnp

from ..support import assert_same

pytestmark = pytest.mark.kernels

ALL = slice(None)


def whole_numbers(shape, dtype=np.float32, seed=0):
    """Their sums are exact in any order."""
    return np.random.default_rng(seed).integers(-9, 10, shape).astype(dtype)


def on_device(key):
    return tuple(gt.asarray(entry) if isinstance(entry, np.ndarray) else entry for entry in key)


def picks(size, *shape):
    return np.random.default_rng(size).integers(-size, size, shape)


@pytest.mark.parametrize("dtype", [np.int8, np.float32, np.complex128])
def test_gathering_from_views(cuda, dtype):
    host = whole_numbers((6, 7, 32), dtype)
    keys = [(picks(3, 5, 9),), (ALL, picks(3, 40)), (..., picks(3, 300)), (picks(3, 4, 1), picks(2, 5))]
    for view in np.s_[:, ::-1] + tuple((..., each) for each in np.s_[1:, 2:30, :31, ::-1, ::2]):
        for key in keys:
            assert_same(gt.asarray(host)[view][on_device(key)], host[view][key])


def test_gathering_several_words_a_thread(cuda, monkeypatch):
    monkeypatch.setattr(cuda._backend._heap, "resident", 512)
    for count in 1100, 1700, 5001:
        host, index = whole_numbers(100), picks(100, 2 * count)
        assert_same(gt.asarray(host)[gt.asarray(index)[::-2]], host[index[::-2]])


@pytest.mark.parametrize("shape", [(3, 4, 8), (3, 4, 0), (0, 4, 8)])
@pytest.mark.parametrize("bad", [4, -5, 2**32, -(2**63), 2**63 - 1])
def test_a_bad_index_is_named(cuda, shape, bad):
    with pytest.raises(IndexError, match=f"index {bad} is out of bounds for axis 1 with size 4"):
        gt.zeros(shape, dtype=gt.float32)[:, gt.asarray([0, bad, -4])].numpy()


def test_an_empty_axis_has_no_good_index(cuda):
    with pytest.raises(IndexError, match="index 0 is out of bounds for axis 1 with size 0"):
        gt.zeros((2, 0, 4), dtype=gt.float32)[gt.asarray([1]), gt.asarray([0])].numpy()


@pytest.mark.parametrize("dtype", [gt.float16, gt.float32])
def test_a_gather_of_rows_is_one_launch_in_packs(simulator, dtype):
    x, index = gt.zeros((100, 768), dtype=dtype), gt.asarray(picks(100, 4, 16))
    with simulator.count() as counts:
        rows = x[index]
    assert (counts.launches, counts.allocations, counts.syncs, counts.bytes_16) == (1, 1, 0, 2 * rows.nbytes)


def check_scatter(host, key, value, view=ALL):
    """Both adding and writing."""
    x, expected = gt.asarray(host), host.copy()
    operand = gt.asarray(value) if isinstance(value, np.ndarray) else value
    gnp.add.at(x[view], on_device(key), operand)
    np.add.at(expected[view], key, value)
    assert_same(x, expected)
    x[view][on_device(key)] = operand
    expected[view][key] = value
    assert_same(x, expected)


@pytest.mark.parametrize("bins", [1, 3, 40, 5000])
@pytest.mark.parametrize(("count", "row"), [(1, ()), (128, (132,)), (1500, (128,)), (3000, (3,)), (9001, ())])
def test_runs_of_every_length(cuda, bins, count, row):
    check_scatter(whole_numbers((bins, *row)), (picks(bins, count),), whole_numbers((count, *row), seed=1))


def test_several_merges_and_pieces_of_several_tiles(cuda, monkeypatch):
    monkeypatch.setattr("gputensor._backends.cuda.teams._PLENTY", 7)
    index = np.random.default_rng(0).geometric(0.3, 36_000)
    check_scatter(whole_numbers(100), (index,), whole_numbers(len(index)))


def test_scattering_into_views(cuda):
    host, index = whole_numbers((6, 7, 32)), picks(3, 200)
    for view in (ALL, slice(None, None, -1), (..., slice(1, 29)), (..., slice(None, None, -2))):
        for key in (index,), (ALL, index), (..., index), (index[:, None], index[:3]):
            shape = host[view][key].shape
            for value in whole_numbers(shape), whole_numbers(shape[-1:]), whole_numbers((*shape[:-1], 1)), 2:
                check_scatter(host, key, value, view)


def test_a_mask_needs_no_sort(cuda):
    host = whole_numbers((700, 32))
    mask = host[:, 0] > -5
    check_scatter(host, (mask,), whole_numbers(host[mask].shape, seed=1))


@pytest.mark.parametrize("name", ["subtract", "multiply", "maximum"])
def test_other_ways_to_combine(cuda, name):
    index, value, expected = picks(3, 6000), whole_numbers(6000, np.int64) | 1, np.array([1, 5, 20])
    x = gt.asarray(expected)
    getattr(gnp, name).at(x, gt.asarray(index), gt.asarray(value))
    getattr(np, name).at(expected, index, value)
    assert_same(x, expected)


def test_half_precision_is_rounded_once(cuda):
    x, value = gt.ones(1, dtype=gt.float16), np.repeat(np.array([1000, -1000], np.float16), 3000)
    gnp.add.at(x, gt.zeros(6000, dtype=gt.int64), gt.asarray(value))
    assert x.tolist() == [1]


def test_a_long_run_is_summed_accurately(cuda):
    x = gt.zeros(1, dtype=gt.float32)
    gnp.add.at(x, gt.zeros(30_000, dtype=gt.int64), 0.1)
    assert_same(x, np.array([3000], np.float32), 4)  # adding one by one is off by thousands of ulps


@pytest.mark.parametrize("write", [gnp.add.at, gt.Tensor.__setitem__])
@pytest.mark.parametrize("count", [1, 100, 6000])
def test_a_bad_index_writes_nothing(cuda, write, count):
    x, index = gt.zeros(50, dtype=gt.float32), picks(50, count)
    index[-1] = 50
    with pytest.raises(IndexError, match="index 50 is out of bounds for axis 0 with size 50"):
        write(x, gt.asarray(index), 1)
        gt.synchronize()
    assert not x.numpy().any()


@pytest.mark.parametrize(("count", "launches"), [(128, 3), (1024, 4)])
@pytest.mark.parametrize("bins", [2, 1000])
def test_adding_rows_moves_each_once_in_packs(simulator, count, launches, bins):
    x, value = gt.zeros((bins, 256), dtype=gt.float32), gt.ones((count, 256), dtype=gt.float32)
    host = picks(bins, count) % bins
    index = gt.asarray(host)
    with simulator.count() as counts:
        gnp.add.at(x, index, value)
    assert (counts.launches, counts.syncs, counts.bytes_atomic) == (launches, 0, 0)
    assert counts.bytes_16 == value.nbytes + 2 * len(set(host)) * x[0].nbytes


@pytest.mark.parametrize(
    ("name", "dtype"), [("add", np.int8), ("add", np.float16), ("maximum", np.float64), ("subtract", np.complex64)]
)
def test_many_numbers_into_few_bins(cuda, name, dtype):
    rng = np.random.default_rng(0)
    host, values = rng.integers(-2, 3, (16, 32)).astype(dtype), rng.integers(-2, 3, 10_002).astype(dtype)[::2]
    key, view = (rng.integers(-16, 16, 5001), rng.integers(0, 15, 5001)), np.s_[::-1, ::2]  # one column gets nothing
    x = gt.asarray(host)
    for value in (values, 1):
        getattr(gnp, name).at(x[view], on_device(key), gt.asarray(value) if value is values else value)
        getattr(np, name).at(host[view], key, value)
        assert_same(x, host)


def test_few_bins_need_no_sort_and_a_bad_index_writes_nothing(simulator):
    x, index, value = gt.zeros(64, dtype=gt.float32), gt.arange(1 << 16) % 64, gt.ones(1 << 16, dtype=gt.float32)
    with simulator.count() as counts:
        gnp.add.at(x, index, value)
    assert (counts.launches, counts.bytes_atomic) == (3, 0)
    assert counts.bytes_loaded + counts.bytes_stored <= 3 * (index.nbytes + value.nbytes)
    index[40_000] = 64
    with pytest.raises(IndexError, match="index 64 is out of bounds"):
        gnp.add.at(x, index, value)
        gt.synchronize()
    assert x.tolist() == [1024] * 64
