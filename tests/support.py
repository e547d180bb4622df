"""What many tests share."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import gputensor as gt
from gputensor._core.budget import LIMITS

ROOT = Path(__file__).parents[1]

INTEGERS = [gt.int8, gt.int16, gt.int32, gt.int64, gt.uint8, gt.uint16, gt.uint32, gt.uint64]
FLOATS = [gt.float16, gt.bfloat16, gt.float32, gt.float64]
COMPLEX = [gt.complex64, gt.complex128]
DTYPES = [gt.bool, *INTEGERS, *FLOATS, *COMPLEX]


def kind(dtype):
    return "f" if dtype == gt.bfloat16 else dtype.kind


def assert_same(actual, expected, ulps=0, *, atol=0.0):
    """The same shape and dtype, and values within `ulps` times the dtype's epsilon, relatively. NaN equals NaN."""
    assert isinstance(actual, gt.Tensor), type(actual)
    actual, expected = actual.numpy(), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if kind(actual.dtype) not in "fc":
        np.testing.assert_array_equal(actual, expected)
        return
    wide = np.complex128 if actual.dtype.kind == "c" else np.float64
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(actual.astype(wide), expected.astype(wide), ulps * gt.finfo(actual.dtype).eps, atol)


def python(code, timeout=120, **environment):
    """Runs code in a new interpreter that sees this checkout. A variable given as None is removed."""
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
    env = {
        name: value for name, value in (os.environ | {"PYTHONPATH": path} | environment).items() if value is not None
    }
    return subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True, timeout=timeout)


@contextlib.contextmanager
def direct_path(is_open):
    """While it is shut, small tensors on the CPU take the way that all others do."""
    was_shut = 0 in LIMITS  # as it is while any memory limit exists
    (LIMITS.discard if is_open else LIMITS.add)(0)
    try:
        yield
    finally:
        (LIMITS.add if was_shut else LIMITS.discard)(0)
