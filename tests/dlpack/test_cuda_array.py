"""`__cuda_array_interface__`, both ways, against CuPy."""

import weakref

import numpy as np
import pytest

import gputensor as gt

from ..exchange import late, native, new_stream, pointer, sample, settled
from ..support import DTYPES, assert_same


class Described:
    """An array that offers nothing else, as Numba's do."""

    def __init__(self, array, **changes):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__ | changes


@pytest.fixture
def cupy(cuda):
    return native(cuda)


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype != gt.bfloat16], ids=str)
def test_every_dtype_is_shared_both_ways(cupy, dtype):
    x = gt.asarray(sample(dtype))
    theirs = cupy.asarray(Described(x))
    back = gt.asarray(Described(theirs), copy=False)
    assert pointer(x) == pointer(theirs) == pointer(back)
    theirs.set(sample(dtype)[::-1].copy())
    assert_same(x, sample(dtype)[::-1])
    assert_same(back, sample(dtype)[::-1])


def test_the_description_follows_version_3(cuda):
    x = gt.zeros((3, 4))
    assert x.__cuda_array_interface__ == {
        "version": 3,
        "shape": (3, 4),
        "typestr": "<f8",
        "descr": [("", "<f8")],
        "data": (pointer(x), False),
        "strides": None,
        "stream": 1,
    }
    assert x[::-1, ::2].__cuda_array_interface__["strides"] == (-32, 16)
    assert x[1:1].__cuda_array_interface__["data"] == (0, False)
    assert gt.broadcast_to(x, (2, 3, 4)).__cuda_array_interface__["data"] == (pointer(x), True)


def test_what_cannot_be_described_has_no_attribute(cuda):
    assert not hasattr(gt.zeros(2, device="cpu"), "__cuda_array_interface__")
    assert not hasattr(gt.asarray(sample(gt.bfloat16)), "__cuda_array_interface__")


@pytest.mark.kernels
def test_an_import_keeps_strides_writes_through_and_holds_its_owner(cupy):
    source, expected = cupy.asarray(sample(gt.float64)), sample(gt.float64)
    owner = Described(source[::-1, 1:])
    x, owner = gt.asarray(owner), weakref.ref(owner)
    assert_same(x, expected[::-1, 1:])
    x[0] = expected[1, 1:] = -1.0
    np.testing.assert_array_equal(source.get(), expected)
    assert owner() is not None
    del x
    gt.synchronize()
    assert owner() is None


def test_read_only_and_empty_arrays_are_imported(cupy):
    source = cupy.empty(3)
    with pytest.raises(ValueError, match="read-only"):
        gt.asarray(Described(source, data=(pointer(source), True)))[0] = 1.0
    assert_same(gt.asarray(Described(cupy.empty((0, 3)))), np.empty((0, 3)))


def test_an_import_is_on_the_gpu_that_holds_the_memory(two_gpus, cupy):
    with cupy.cuda.Device(1):
        source = Described(cupy.asarray([1.0, 2.0]))
    with gt.Context("cpu"):
        x = gt.asarray(source)
    assert x.device == "cuda:1"
    assert_same(x + 1, [2.0, 3.0])


@pytest.mark.parametrize(
    "changes",
    [
        {"data": (0, False)},
        {"data": (4096, False)},
        {"data": (-8, False)},
        {"data": None},
        {"shape": (-1,)},
        {"shape": (1.5,)},
        {"shape": (1,) * 65},
        {"shape": (2**44,)},
        {"strides": (8, 8)},
        {"strides": (4,)},
        {"typestr": ">f8"},
        {"typestr": "no type"},
        {"mask": "any"},
        {"stream": 0},
        {"stream": "1"},
    ],
    ids=lambda changes: str(changes)[:24],
)
def test_a_malformed_description_is_refused(cupy, changes):
    with pytest.raises(BufferError, match="cannot import"):
        gt.asarray(Described(cupy.empty(3), **changes))


@pytest.mark.kernels
def test_an_import_waits_for_the_stream_that_is_named(cupy):
    x, stream = settled(0), new_stream()
    with late(stream):
        x[...] = 7.0
        described = Described(x)
    assert described.__cuda_array_interface__["stream"] == stream.ptr
    assert_same(gt.asarray(described), np.full(8, 7.0))


@pytest.mark.kernels
def test_the_stream_that_an_export_names_follows_the_last_write(cupy):
    x = settled(0)
    with late(new_stream()):
        x[...] = 7.0
    assert cupy.asarray(Described(x)).get().tolist() == [7] * 8
