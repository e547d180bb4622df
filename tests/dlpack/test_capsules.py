"""Capsules built field by field. A malformed one is an error, never a crash, and is deleted exactly once."""

import ctypes
import datetime
import mmap
import threading

import numpy as np
import pytest

import gputensor as gt

from .. import exchange
from ..exchange import c_api, fields, native, pointer
from ..support import assert_same

Deleter = ctypes.CFUNCTYPE(None, ctypes.c_size_t)
NOWHERE = 1 << 47  # past a process's address space
_deletions = {}  # by the structure's address


@Deleter
def _count_deletion(address):
    _deletions[address] += 1  # the structure is never freed, so that a second call would be counted too


class Made:
    """A capsule for six float64 values in shape (2, 3), with some fields changed, that counts its deletions.

    NumPy makes it, so that its destructor is C, as a producer's would be.
    """

    def __init__(self, device, version, **changes):
        self.array, self.kept = native(device).asarray(np.arange(6.0)), []
        self.capsule = np.zeros(1).__dlpack__(max_version=version)
        managed = fields(self.capsule)
        self.address = ctypes.addressof(managed)
        _deletions[self.address] = 0
        valid = {
            "data": pointer(self.array),
            "device_type": self.array.__dlpack_device__()[0],
            "ndim": len(shape) if isinstance(shape := changes.get("shape"), tuple) else 2,
            "shape": (2, 3),
            "strides": 0,
            "deleter": ctypes.cast(_count_deletion, ctypes.c_void_p).value,
        }
        for name, value in (valid | changes).items():
            if isinstance(value, tuple):
                self.kept.append((ctypes.c_int64 * len(value))(*value))
                value = ctypes.addressof(self.kept[-1])
            setattr(managed, name, value)

    @property
    def deletions(self):
        return _deletions[self.address]

    def drop(self):
        """Lets go of the capsule, and says how many times it has been deleted."""
        self.capsule = None
        gt.synchronize()
        return self.deletions

    def __dlpack__(self, **_):
        return self.capsule

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@pytest.fixture(params=[None, (1, 0)], ids=["legacy", "versioned"])
def make(request, device):
    return lambda **changes: Made(device, request.param, **changes)


ACCEPTED = {
    "null strides": ({}, [[0, 1, 2], [3, 4, 5]]),
    "column order": ({"strides": (1, 2)}, [[0, 2, 4], [1, 3, 5]]),
    "byte offset": ({"shape": (2, 2), "byte_offset": 16}, [[2, 3], [4, 5]]),
    "negative strides": ({"strides": (-3, -1), "byte_offset": 40}, [[5, 4, 3], [2, 1, 0]]),
    "negative strides divided unsigned": ({"shape": (2,), "strides": (2**61 - 2,), "byte_offset": 16}, [2, 0]),
    "any stride on an axis of one": ({"shape": (1, 3), "strides": (-(2**63), 2)}, [[0, 2, 4]]),
    "0-d with a null shape": ({"ndim": 0, "shape": 0, "byte_offset": 8}, 1),
    "empty with a null pointer": ({"shape": (0, 3), "data": 0, "strides": (2**63 - 1, -7)}, np.empty((0, 3))),
}


@pytest.mark.kernels
@pytest.mark.parametrize(("changes", "expected"), ACCEPTED.values(), ids=ACCEPTED)
def test_an_unusual_capsule_is_read_and_deleted_once(make, changes, expected):
    made = make(**changes)
    x = gt.from_dlpack(made.capsule)
    assert_same(x, np.array(expected, np.float64))
    assert not x.size or made.drop() == 0
    del x
    assert made.drop() == 1


REFUSED = {
    "null data": ({"data": 0}, "null"),
    "null data with an offset": ({"data": 0, "byte_offset": 1 << 20}, "null"),
    "data in the first page": ({"data": 8}, "not all memory"),
    "data nowhere": ({"data": NOWHERE}, "not all memory"),
    "data that wraps": ({"data": 2**64 - 8}, "overflow"),
    "device type 0": ({"device_type": 0}, "device type 0"),
    "device type ROCm": ({"device_type": 10}, "device type 10"),
    "negative device type": ({"device_type": -2}, "device type -2"),
    "negative device id": ({"device_type": exchange.CUDA, "device_id": -1}, "cuda:-1"),
    "negative ndim": ({"ndim": -1}, "-1 dimensions"),
    "huge ndim": ({"ndim": 2**31 - 1}, "dimensions"),
    "65 dimensions": ({"shape": (1,) * 65}, "65 dimensions"),
    "opaque dtype": ({"code": 3}, "code 3"),
    "float8": ({"code": 10, "bits": 8}, "code 10"),
    "no bits": ({"bits": 0}, "0 bits"),
    "float128": ({"bits": 128}, "128 bits"),
    "int4": ({"code": 0, "bits": 4}, "4 bits"),
    "bfloat32": ({"code": 4, "bits": 32}, "32 bits"),
    "one-bit bool": ({"code": 6, "bits": 1}, "1 bits"),
    "complex32": ({"code": 5, "bits": 32}, "32 bits"),
    "no lanes": ({"lanes": 0}, "0 lanes"),
    "four lanes": ({"lanes": 4}, "4 lanes"),
    "null shape": ({"shape": 0}, "shape pointer"),
    "shape nowhere": ({"shape": NOWHERE}, "shape pointer"),
    "negative dimension": ({"shape": (2, -3)}, "negative"),
    "negative dimension beside 0": ({"shape": (0, -3)}, "negative"),
    "count overflows": ({"shape": (2**32, 2**32), "strides": (0, 0)}, "overflows"),
    "bytes overflow": ({"shape": (2**60,), "strides": (0,)}, "overflows"),
    "empty that overflows": ({"shape": (0, 2**62, 4)}, "overflows"),
    "shape past the memory": ({"shape": (2**44, 3)}, "not all memory"),
    "strides nowhere": ({"strides": 24}, "strides pointer"),
    "strides overflow": ({"strides": (2**62, 1)}, "overflow"),
    "strides that wrap to 0": ({"strides": (2**61, 1)}, "overflow"),
    "strides below address 0": ({"strides": (-(2**60), 1)}, "overflow"),
    "strides past the memory": ({"strides": (2**44, 1)}, "not all memory"),
    "offset that wraps": ({"byte_offset": 2**64 - 8}, "overflow"),
    "offset past the memory": ({"byte_offset": NOWHERE}, "not all memory"),
}


@pytest.mark.parametrize(("changes", "words"), REFUSED.values(), ids=REFUSED)
def test_a_malformed_capsule_is_refused_and_deleted_once(make, changes, words):
    for bare in (True, False):
        made = make(**changes)
        with pytest.raises(BufferError, match=words):
            gt.from_dlpack(made.capsule if bare else made)
        assert made.drop() == 1


@pytest.mark.parametrize("major", [0, 2, 2**32 - 1])
def test_an_unknown_major_version_is_deleted_unread(major):
    made = Made("cpu", (1, 0), major=major, shape=NOWHERE, ndim=-1)
    with pytest.raises(BufferError, match=f"version {major}"):
        gt.from_dlpack(made)
    assert (made.deletions, made.drop()) == (1, 1)


def test_a_newer_minor_version_and_unknown_flags_are_accepted():
    made = Made("cpu", (1, 0), minor=99, flags=1 << 40)
    gt.from_dlpack(made)[0, 0] = 9.0
    assert (made.array[0], made.drop()) == (9, 1)


def test_a_null_deleter_is_allowed(make):
    made = make(deleter=0)
    assert_same(gt.from_dlpack(made)[1], [3.0, 4, 5])
    assert made.drop() == 0


@pytest.mark.parametrize("deleter", [16, NOWHERE])
def test_a_deleter_that_points_nowhere_is_never_called(make, deleter):
    made = make(deleter=deleter)
    with pytest.raises(BufferError, match="deleter"):
        gt.from_dlpack(made)
    assert made.drop() == 0


def test_a_capsule_that_points_nowhere_is_never_followed(make):
    made = make()
    c_api("PyCapsule_SetPointer", ctypes.c_int, ctypes.py_object, ctypes.c_size_t)(made.capsule, NOWHERE)
    with pytest.raises(BufferError, match="no memory"):
        gt.from_dlpack(made)
    assert made.drop() == 0


@pytest.mark.skipif(not hasattr(mmap, "PROT_READ"), reason="needs POSIX mappings")
@pytest.mark.parametrize("field", ["data", "shape", "strides"])
def test_memory_that_is_mapped_without_access_is_refused(field):
    pages = mmap.mmap(-1, 2 * mmap.PAGESIZE)
    guard = pointer(np.frombuffer(pages, np.uint8)) + mmap.PAGESIZE
    assert ctypes.CDLL(None).mprotect(ctypes.c_size_t(guard), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    made = Made("cpu", (1, 0), **{field: guard - 8})  # only its first number can be read
    with pytest.raises(BufferError):
        gt.from_dlpack(made)
    assert made.drop() == 1


def test_memory_of_the_wrong_device_is_refused(cuda):
    for home, claimed in [("cpu", exchange.CUDA), ("cpu", exchange.MANAGED), (cuda, exchange.CPU)]:
        made = Made(home, (1, 0), device_type=claimed)
        with pytest.raises(BufferError, match="not all memory of"):
            gt.from_dlpack(made.capsule)
        assert made.drop() == 1


def test_memory_of_another_gpu_is_refused(two_gpus):
    made = Made(two_gpus[0], (1, 0), device_id=1)
    with pytest.raises(BufferError, match="not all memory of cuda:1"):
        gt.from_dlpack(made.capsule)
    assert made.drop() == 1


@pytest.mark.parametrize(
    ("changes", "words"), [({"device_id": 99}, "cuda:99"), ({"shape": (2,), "byte_offset": 4}, "not aligned")]
)
def test_what_a_gpu_cannot_read_is_refused(cuda, changes, words):
    made = Made(cuda, (1, 0), **changes)
    with pytest.raises(BufferError, match=words):
        gt.from_dlpack(made.capsule)
    assert made.drop() == 1


def test_a_producer_whose_capsule_is_on_another_device_is_refused(cuda):
    on_host = np.arange(6.0)
    made = Made(cuda, (1, 0), device_type=exchange.CPU, data=pointer(on_host))
    with pytest.raises(BufferError, match="says that it is on cuda:0"):
        gt.from_dlpack(made)
    assert made.drop() == 1


def test_what_is_no_dlpack_capsule_is_refused():
    made = Made("cpu", None)
    made.drop()
    for made.capsule in (None, b"dltensor", datetime.datetime_CAPI, np.zeros(1).__array_struct__):
        with pytest.raises(TypeError, match="expected a DLPack capsule"):
            gt.from_dlpack(made)


def test_the_deleter_finds_the_structure_as_its_producer_left_it(make):
    made = make(strides=(1, 2))
    before = bytes(fields(made.capsule))
    x = gt.from_dlpack(made)
    assert ctypes.string_at(made.address, len(before)) == before
    del x
    assert made.drop() == 1


@pytest.mark.kernels
@pytest.mark.parametrize("version", [None, (1, 0)])
def test_our_deleter_may_be_called_from_another_thread_without_the_gil(device, version):
    gt.synchronize()
    before = gt.memory_stats()["in_use"]
    capsule = gt.to_dlpack(gt.ones(1 << 14), max_version=version)
    managed = fields(capsule)
    used = b"used_dltensor_versioned" if version else b"used_dltensor"
    c_api("PyCapsule_SetName", ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(capsule, used)
    assert gt.memory_stats()["in_use"] == before + (8 << 14)
    # ctypes lets go of the GIL around this call.
    thread = threading.Thread(target=Deleter(managed.deleter), args=(ctypes.addressof(managed),))
    thread.start()
    thread.join()
    assert gt.memory_stats()["in_use"] == before
