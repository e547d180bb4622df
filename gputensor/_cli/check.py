"""`gputensor check`: runs the kernels, gradients and exchanges on this machine's devices, against NumPy."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import math
import os
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

import numpy as np

import gputensor as gt

from .._backends import cuda
from .._core.backend import HostArray
from .._core.dtypes import DType
from .info import device_names

# Enough for the threaded and the packed kernels, and odd, so that their tails run too.
_SIZE = 300_007


class _Unavailable(Exception):
    """A check that this machine cannot run."""


def _expect(what: str, result: gt.Tensor, expected: HostArray | np.generic, tolerance: float = 0.0) -> None:
    actual = result.numpy()
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        raise AssertionError(f"{what} is {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}")
    actual, expected = actual.astype(np.float64).ravel(), expected.astype(np.float64).ravel()
    if (wrong := np.flatnonzero(~np.isclose(actual, expected, tolerance, 0, equal_nan=True))).size:
        example = f"element {wrong[0]} is {actual[wrong[0]]}, not {expected[wrong[0]]}"
        raise AssertionError(f"{what} is wrong in {wrong.size} of {actual.size} elements: {example}")


def _activations(dtype: DType) -> None:
    rng = np.random.default_rng(0)
    values, slopes = rng.uniform(-6, 6, _SIZE).astype(dtype), rng.uniform(1, 2, _SIZE).astype(dtype)
    values[3::1000], values[6::1000], values[9::1000], values[12::1000] = np.nan, np.inf, -np.inf, 0
    tolerance = 4 * gt.finfo(dtype).eps
    for layout, part in {"contiguous": slice(None), "strided": slice(None, None, -3)}.items():
        x, cotangent = gt.asarray(values)[part], gt.asarray(slopes)[part]
        wide, slope = values[part].astype(np.float64), slopes[part].astype(np.float64)
        for function, value, derivative, allowed in [
            (gt.relu, np.maximum(wide, 0), np.where(wide <= 0, 0, 1), 0.0),
            (gt.exp, np.exp(wide), np.exp(wide), tolerance),
        ]:
            result, pullback = gt.vjp(function, x)
            name = f"{layout} {function.__name__}"
            _expect(name, result, value.astype(dtype), allowed)
            _expect(f"the gradient of {name}", pullback(cotangent)[0], (slope * derivative).astype(dtype), allowed)


def _compiled_math(dtype: DType) -> None:
    """Between them, these need every function that a kernel takes from the platform's math library."""
    unary = "acos asin asinh atan atanh cbrt ceil cos cosh exp2 floor log10 log2 rint sin sinh tan trunc"

    def results(xp: ModuleType, gammas: Sequence[Callable[[Any], Any]], x: Any, y: Any, z: Any) -> Any:
        found = [getattr(xp, name)(x) for name in unary.split()]
        found += [getattr(xp, name)(y, x) for name in ("atan2", "fmod", "hypot")]
        return xp.stack([*found, xp.acosh(y), *(f(y) for f in gammas), xp.abs(z)])

    x, y = np.linspace(0.1, 0.9, 37, dtype=dtype), np.linspace(7, 3, 37, dtype=dtype)
    given = x, y, x + 1j * y
    found = gt.jit(functools.partial(results, gt.numpy, (gt.special.gammaln, gt.special.gamma)))(
        *map(gt.asarray, given)
    )
    expected = results(np, [np.vectorize(f, [dtype]) for f in (math.lgamma, math.gamma)], *given)
    _expect(f"compiled math in {dtype}", found, expected, 16 * gt.finfo(dtype).eps)


def _whole_numbers() -> HostArray:
    """Their sums and products are exact in any order."""
    return np.random.default_rng(0).integers(-99, 100, (300, 200)).astype(np.float64)


def _reductions() -> None:
    host = _whole_numbers()
    x = gt.asarray(host)
    for axis in (0, 1, None):
        _expect(f"sum over axis {axis}", gt.sum(x, axis=axis), np.sum(host, axis))
        _expect(f"argmax over axis {axis}", gt.argmax(x, axis=axis), np.argmax(host, axis))
    _expect("cumulative_sum", gt.cumulative_sum(x, axis=0), np.cumsum(host, 0))


def _indexing() -> None:
    host, rows = _whole_numbers(), np.random.default_rng(0).integers(-300, 300, 500)
    x = gt.asarray(host, copy=True)
    _expect("x[rows]", x[rows], host[rows])
    x[rows] = host[rows] = np.arange(500.0)[:, None]
    _expect("x after x[rows] = values", x, host)


def _libraries() -> None:
    host = _whole_numbers()
    x = gt.asarray(host)
    _expect("matmul", x.T @ x, host.T @ host)
    _expect("sort", gt.sort(x, axis=0), np.sort(host, 0))
    for dtype in (gt.float32, gt.float64):
        _compiled_math(dtype)


def _gradients() -> None:
    def loss(x: gt.Tensor, weights: gt.Tensor) -> gt.Tensor:
        return gt.sum(gt.log(gt.sum(gt.exp(gt.relu(x @ weights)), axis=1)))

    rng = np.random.default_rng(0)
    gt.testing.check_grads(loss, [gt.asarray(rng.normal(size=shape)) for shape in [(5, 4), (4, 3)]], order=2)


def _peer(name: str) -> ModuleType:
    if importlib.util.find_spec(name) is None:
        raise _Unavailable(f"{name} is not installed")
    return importlib.import_module(name)


def _exchange(send: Callable[[gt.Tensor], Any], address_of: Callable[[Any], int]) -> None:
    host = np.arange(-32768, 32768, dtype=np.float32)
    ours = gt.relu(gt.asarray(host))
    theirs = send(ours)
    back = gt.from_dlpack(theirs)
    addresses = [x.device._backend.address(x._array) for x in (ours, back)]
    if addresses != [address_of(theirs)] * 2 or back.device != ours.device:
        raise AssertionError("the memory was copied, not shared")
    _expect("what it computed from our tensor", gt.from_dlpack(theirs + theirs), 2 * np.maximum(host, 0))


def _with_own_arrays(device: gt.Device) -> None:
    if device == "cpu":
        _exchange(np.from_dlpack, lambda array: array.ctypes.data)
    else:
        cupy = _peer("cupy")
        with cupy.cuda.Device(device._backend.dlpack_device()[1]):
            _exchange(cupy.from_dlpack, lambda array: array.data.ptr)


def _with_torch(device: gt.Device) -> None:
    if not _peer("torch").cuda.is_available() and device != "cpu":
        raise _Unavailable("PyTorch sees no GPU")
    _exchange(gt.interop.to_torch, lambda array: array.data_ptr())


def _with_jax(device: gt.Device) -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or it takes most of every GPU's memory
    if _peer("jax").default_backend() != "gpu" and device != "cpu":
        raise _Unavailable("JAX sees no GPU")
    _exchange(gt.interop.to_jax, lambda array: array.unsafe_buffer_pointer())


def _checks(device: gt.Device) -> Iterator[tuple[str, Callable[[], None]]]:
    for dtype in (gt.float16, gt.bfloat16, gt.float32, gt.float64):
        yield f"relu, exp and their gradients in {dtype}", functools.partial(_activations, dtype)
    yield "reductions and scans", _reductions
    yield "gather and scatter", _indexing
    yield "matmul, sort and compiled math functions", _libraries
    yield "gradients of a small network, to second order", _gradients
    yield f"DLPack with {'NumPy' if device == 'cpu' else 'CuPy'}", functools.partial(_with_own_arrays, device)
    yield "DLPack with PyTorch", functools.partial(_with_torch, device)
    yield "DLPack with JAX", functools.partial(_with_jax, device)


def _outcomes(name: str, *, required: bool) -> Iterator[tuple[str, str]]:
    try:
        device = gt.Device(name)
    except (gt.DeviceError, ValueError) as error:
        yield "failed" if required else "skipped", str(error)
        return
    for title, run in _checks(device):
        try:
            with gt.Context(device):
                run()
            gt.synchronize(device)
        except _Unavailable as reason:
            yield "skipped", f"{title}: {reason}"
        except Exception as error:  # whatever went wrong, the other checks still help to find the cause
            yield "failed", f"{title}: {type(error).__name__}: {error}"
        else:
            yield "passed", title


def check(names: Sequence[str] | None) -> int:
    # A machine with no NVIDIA driver is healthy without CUDA; one whose GPU cannot be used is not.
    required = bool(names or cuda.driver_is_present() or cuda.device_count())
    counts = {"passed": 0, "failed": 0, "skipped": 0}
    for name in names or device_names():
        print(name, flush=True)
        for outcome, text in _outcomes(name, required=required or name == "cpu"):
            counts[outcome] += 1
            print(f"  {'FAILED' if outcome == 'failed' else outcome:8}{text}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.items()))
    return 1 if counts["failed"] else 0
