"""Runs one line of NumPy code twice, with NumPy and with `gputensor.numpy`, and compares all that comes of it."""

import warnings

import numpy as np
import pytest

import gputensor as gt
import gputensor.numpy as gnp

_rng = np.random.default_rng(7)
_cube = _rng.standard_normal((3, 4, 5))
DATA = {
    "v": _rng.standard_normal(12),
    "u": _rng.standard_normal(5),
    "w": _rng.uniform(0.5, 2, 12),
    "t": np.sort(_rng.uniform(0, 6, 12)),
    "m": _rng.standard_normal((4, 12)),
    "cube": _cube,
    "holes": np.where((_cube > 0.6) | (np.arange(12).reshape(3, 4, 1) == 5), np.nan, _cube),
    "many": _rng.standard_normal(1500),
    "k": _rng.integers(0, 6, 12),
    "grid": _rng.integers(-1, 2, (9, 2)),
    "flags": _rng.random(12) < 0.5,
    "empty": np.zeros(0),
    "z": _rng.standard_normal(12) + 1j * _rng.standard_normal(12),
    "single": _rng.standard_normal(12).astype(np.float32),
    "half": _rng.standard_normal(12).astype(np.float16),
    "small": _rng.integers(0, 100, 12).astype(np.uint8),
}
_ERRORS = (np.exceptions.AxisError, IndexError, ZeroDivisionError, TypeError, ValueError, RuntimeError)


def table(text):
    """Runs a test for each line."""
    return pytest.mark.parametrize("snippet", [line.strip() for line in text.strip().splitlines()])


def _run(snippet, module, convert, scope=()):
    names = dict(scope, np=module, nan=np.nan, inf=np.inf) | {name: convert(x.copy()) for name, x in DATA.items()}
    *statements, expression = snippet.split("; ")
    exec("\n".join(statements), names)
    return eval(expression, names)


def _by_numpy(snippet, scope=()):
    with warnings.catch_warnings(action="ignore"):
        return _run(snippet, np, np.asarray, scope)


def _compare(actual, expected, device):
    if isinstance(expected, (tuple, list)):
        assert isinstance(actual, tuple if isinstance(expected, tuple) else list) and len(actual) == len(expected)
        for pair in zip(actual, expected):
            _compare(*pair, device)
    elif isinstance(expected, (np.ndarray, np.generic)) and expected.dtype.kind in "biufc":
        assert isinstance(actual, gt.Tensor) and actual.device is device
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        assert actual._is_scalar or not isinstance(expected, np.generic)
        tolerance = 0 if expected.dtype.kind in "biu" else max(8 * np.finfo(expected.dtype).eps, 1e-12)
        np.testing.assert_allclose(actual.numpy(), expected, tolerance, tolerance)
    else:
        assert type(actual) is type(expected) and np.array_equal(actual, expected)


def assert_agrees(snippet, device, scope=()):
    """The same structure, shapes, dtypes and values, with tensors on this device for NumPy's arrays and scalars."""
    _compare(_run(snippet, gnp, gt.asarray, scope), _by_numpy(snippet, scope), device)


def assert_fails_alike(snippet):
    """The same type of exception, by the time that the host has waited."""
    with pytest.raises(_ERRORS) as expected:
        _by_numpy(snippet)
    with pytest.raises(next(kind for kind in _ERRORS if isinstance(expected.value, kind))):
        _run(snippet, gnp, gt.asarray)
        gt.synchronize()


def assert_differentiable(snippet, scope=()):
    """The gradients of a lambda, whose parameters name the data, match finite differences."""
    f = _run(snippet, gnp, gt.asarray, scope)
    names = f.__code__.co_varnames[: f.__code__.co_argcount]
    gt.testing.check_grads(f, tuple(gt.asarray(DATA[name]) for name in names), order=1)
