"""For tests of exchange and streams: dlpack.h written out apart from gputensor's copy, and ways to see memory."""

import contextlib
import ctypes
import functools

import numpy as np
import pytest

import gputensor as gt

CPU, CUDA, PINNED, MANAGED = 1, 2, 3, 13
READ_ONLY, IS_COPIED = 1, 2


class Header(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.c_uint64),
        ("strides", ctypes.c_uint64),
        ("byte_offset", ctypes.c_uint64),
    )


class Legacy(ctypes.Structure):
    _anonymous_ = ("header",)
    _fields_ = (("header", Header), ("context", ctypes.c_uint64), ("deleter", ctypes.c_uint64))


class Versioned(ctypes.Structure):
    _anonymous_ = ("header",)
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_uint64),
        ("deleter", ctypes.c_uint64),
        ("flags", ctypes.c_uint64),
        ("header", Header),
    )


def c_api(name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


name_of = c_api("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)
_pointer_of = c_api("PyCapsule_GetPointer", ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)


def fields(capsule):
    """The structure in an unused capsule."""
    name = name_of(capsule)
    managed = {b"dltensor": Legacy, b"dltensor_versioned": Versioned}[name].from_address(_pointer_of(capsule, name))
    managed.capsule = capsule  # which owns the structure
    return managed


def numbers(address, count):
    return tuple((ctypes.c_int64 * count).from_address(address))


def pointer(x):
    """The address of the first element, by each library's own means."""
    if isinstance(x, gt.Tensor):
        return x.device._backend.address(x._array)
    if isinstance(x, np.ndarray):
        return x.ctypes.data
    if hasattr(x, "data_ptr"):
        return x.data_ptr()
    return x.unsafe_buffer_pointer() if hasattr(x, "unsafe_buffer_pointer") else x.data.ptr


def sample(dtype, shape=(2, 3)):
    """Values that every dtype holds exactly, with some of each truth value."""
    values = np.arange(np.prod(shape, dtype=int)).reshape(shape) % 5
    return np.array(values * (1 + 2j) if np.dtype(dtype).kind == "c" else values).astype(dtype)


def native(device):
    """The library whose arrays live on this device."""
    return np if device == "cpu" else pytest.importorskip("cupy")


def host(array):
    """A NumPy or CuPy array's values."""
    return array if isinstance(array, np.ndarray) else array.get()


def torch_on(device):
    """PyTorch, if it can use this device."""
    torch = pytest.importorskip("torch")
    if device != "cpu" and not torch.cuda.is_available():
        pytest.skip("PyTorch sees no GPU")
    return torch


def jax_on(device):
    """JAX and its name for this device, if it can use it."""
    jax = pytest.importorskip("jax")
    kind, _, index = str(device).partition(":")
    try:
        return jax, jax.devices(kind)[int(index or 0)]
    except RuntimeError:
        pytest.skip("JAX sees no GPU")


class Wrapped:
    """A producer of no known library, which hands on another's array and notes what it was asked."""

    def __init__(self, array):
        self.array, self.requests = array, []

    def __dlpack__(self, **options):
        self.requests.append(options)
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class Old(Wrapped):
    """A producer from before DLPack 1.0."""

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


# It reads the clock, since ptxas removes a loop that only counts, even in a volatile variable.
SPIN = """extern "C" __global__ void spin(long long cycles) {
    for (const long long start = clock64(); clock64() - start < cycles;) {}
}"""


@functools.cache
def _spin():
    return pytest.importorskip("cupy").RawKernel(SPIN, "spin")


def delay(stream):
    """Holds up a CuPy stream for 50 ms at 2 GHz, so that a missing wait shows on hardware."""
    _spin()((1,), (1,), (np.int64(100_000_000),), stream=stream)
    return stream


def new_stream():
    """A stream that does not wait for the default one."""
    return pytest.importorskip("cupy").cuda.Stream(non_blocking=True)


@contextlib.contextmanager
def late(stream):
    """Ops in this block run on the stream, and not soon."""
    with gt.Context(stream=delay(stream)):
        yield


def settled(value, size=8, device=None):
    """A float64 vector that no queued work touches."""
    x = gt.full(size, float(value), device=device)
    gt.synchronize()
    return x
