"""What a library writes to `numpy.asarray(x)` reaches the tensor, on every device, or is refused aloud."""

import numpy as np
import pytest

import gputensor as gt

from ..support import assert_same


def test_scipy_writes_to_its_output(device):
    ndimage = pytest.importorskip("scipy.ndimage")
    x, both = gt.arange(4.0), gt.zeros((4, 2))
    kept = ndimage.zoom(x, 1, output=both[:, 0], order=1)  # its compiled code ignores the read-only flag
    assert both.tolist() == [[0, 0], [1, 0], [2, 0], [3, 0]] and kept.tolist() == x.tolist()
    ndimage.gaussian_filter(both[:, 0], 1, output=both[::-1, 1])
    assert_same(both[::-1, 1], ndimage.gaussian_filter(np.arange(4.0), 1))


def test_scipy_reads_through_a_writeable_buffer(device):
    signal = pytest.importorskip("scipy.signal")
    sections, x = signal.butter(2, 0.1, output="sos"), np.arange(5.0)
    np.testing.assert_array_equal(signal.sosfilt(gt.asarray(sections), gt.asarray(x)), signal.sosfilt(sections, x))


@pytest.mark.parametrize("dtype", [gt.bool, gt.bfloat16, gt.float64, gt.complex128], ids=str)
def test_only_the_written_elements_change(dtype, device):
    x, one = gt.zeros(3, dtype=dtype), gt.zeros((), dtype=dtype)
    first, second = np.asarray(x), np.asarray(x)
    first[0] = second[2] = np.asarray(one)[...] = 1
    assert x.tolist() == [1, 0, 1] and one.item() == 1 and np.asarray(x[:0]).shape == (0,)


def test_ops_and_compiled_functions_see_the_write(device):
    x, f = gt.zeros((2, 2)), gt.jit(lambda x: (x @ x).sum() / 8)
    for value in (1, 2, 3):
        for compute in (f, lambda x: (x * x)[0, 0]):
            x[...] = 0
            host = np.asarray(x)
            host[...] = value
            assert compute(x) == value**2


def test_libraries_that_share_the_memory_see_the_write(cuda):
    cupy = pytest.importorskip("cupy")
    theirs, ours = cupy.zeros(2), gt.zeros(2)
    np.asarray(gt.asarray(theirs))[0] = 1
    np.asarray(ours)[0] = 2
    exported = cupy.from_dlpack(ours)
    np.asarray(ours)[1] = 3
    assert (theirs.tolist(), exported.tolist()) == ([1, 0], [2, 3])


def test_a_copy_that_may_be_behind_is_read_only(cuda):
    x = gt.zeros(2)
    host = np.asarray(x)
    x += 1
    for refusing in (host, host[1:], np.asarray(gt.broadcast_to(x, (2, 2)))):
        with pytest.raises(ValueError, match="read-only"):
            refusing += 1
    assert (host.tolist(), x.tolist()) == ([0, 0], [1, 1]) and not x._array.block.mirrors


def test_a_view_of_the_copy_writes_unless_both_sides_changed(cuda):
    x = gt.zeros(2)
    view = np.asarray(x)[:]
    x[0] = 5
    view[1] = 7
    assert x.tolist() == [5, 7]
    view[0] += 1
    with pytest.raises(ValueError, match="after the tensor had changed"):
        x.tolist()
    assert x.tolist() == [5, 7]


def test_copies_keep_no_device_memory_and_few_are_watched(cuda):
    x, before = gt.zeros((40, 2)), gt.memory_stats()["in_use"]
    rows = [np.asarray(row) for row in x] + [np.asarray(row)[:] for row in x]
    assert len(x._array.block.mirrors) <= 32 and not rows[-1].flags.writeable
    del x
    assert gt.memory_stats()["in_use"] < before
