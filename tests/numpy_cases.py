"""Runs expressions with NumPy and with `gputensor.numpy`, and compares results, aliasing, writes and errors.

A line holds several expressions between commas. Each runs alone, on fresh data, after the line's statements.
"""

import ast
import warnings

import numpy as np
import pytest

import gputensor as gt
import gputensor.numpy as gnp

from .support import direct_path

_rng = np.random.default_rng(3)
DATA = {
    "v": _rng.standard_normal(6),
    "p": _rng.uniform(0.2, 3, 6),
    "m": _rng.standard_normal((3, 4)),
    "s": _rng.standard_normal((3, 3)),
    "t": _rng.standard_normal((2, 3, 4)),
    "odd": np.array([np.nan, -np.inf, -0.0, 0.0, 2.5, np.inf]),
    "i": np.array([3, -7, 0, 12, 3, 5]),
    "k": np.array([2, 0, 2, 2, 1, 5]),
    "g": _rng.integers(-4, 5, (3, 4)),
    "b": np.array([True, False, True, True, False, False]),
    "e": np.zeros((0, 3)),
    "o": np.array(1.5),
    "z": _rng.standard_normal(6) + 1j * _rng.standard_normal(6),
    "f": _rng.standard_normal(6).astype(np.float32),
    "u": np.array([200, 100, 7, 0, 255, 31], np.uint8),
}
_ERRORS = (np.exceptions.AxisError, IndexError, KeyError, OverflowError, ZeroDivisionError, TypeError, ValueError)


def lines(text):
    return pytest.mark.parametrize("line", [line.strip() for line in text.strip().splitlines()])


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=[pytest.mark.cuda, pytest.mark.exhaustive])])
def costly_device(request):
    """For what needs kernels of its own, which only the exhaustive run compiles."""
    try:
        context = gt.Context(request.param)
    except gt.DeviceError as error:
        pytest.skip(str(error))
    with context:
        yield context.device


def _outcome(code, module, convert):
    """The value or the type of the exception, and the data afterwards."""
    data = {name: convert(DATA[name].copy()) for name in DATA.keys() & _names(code)}
    names = data | {"np": module, "nan": np.nan, "inf": np.inf}
    *statements, expression = code.body
    try:
        with warnings.catch_warnings(action="ignore"):
            exec(ast.unparse(statements), names)
            value = eval(ast.unparse(expression), names)
        gt.synchronize()
    except _ERRORS as error:
        return error, data
    return value, data


def _names(code):
    return {node.id for node in ast.walk(code) if isinstance(node, ast.Name)}


def _stays_numpys(x):
    if not isinstance(x, (np.ndarray, np.generic)):
        return False
    is_subclass = isinstance(x, np.ndarray) and type(x) is not np.ndarray
    return is_subclass or x.dtype.char in "OSUVMmgG" or not x.dtype.isnative


def _compare(actual, expected, ours, theirs):
    if isinstance(expected, Exception):
        assert isinstance(actual, next(kind for kind in _ERRORS if isinstance(expected, kind))), (actual, expected)
    elif isinstance(actual, Exception):
        raise actual
    elif isinstance(expected, (tuple, list)):
        assert isinstance(actual, tuple if isinstance(expected, tuple) else list) and len(actual) == len(expected)
        for pair in zip(actual, expected):
            _compare(*pair, ours, theirs)
    elif _stays_numpys(expected):
        assert type(actual) is type(expected) and repr(actual) == repr(expected), (actual, expected)
    elif isinstance(expected, (np.ndarray, np.generic)):
        assert isinstance(actual, gt.Tensor) and actual.device is gt.default_device(), type(actual)
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        assert gnp.isscalar(actual) == isinstance(expected, np.generic), "one is a scalar, and one an array"
        tolerance = 0 if expected.dtype.kind in "biu" else 16 * np.finfo(expected.dtype).eps
        np.testing.assert_allclose(actual.numpy(), expected, tolerance, tolerance)
        for name, source in theirs.items():
            assert gnp.shares_memory(actual, ours[name]) == np.shares_memory(expected, source), f"aliasing of {name}"
    else:
        assert type(actual) is type(expected) and actual == expected, (actual, expected)


def check(line, *, fails=False, module=gnp):
    """With `fails`, NumPy must raise for every expression, and otherwise for none."""
    *statements, last = ast.parse(line).body
    problems = []
    for expression in last.value.elts if isinstance(last.value, ast.Tuple) else [last.value]:
        code = ast.Module([*statements, ast.Expr(expression)], [])
        expected, theirs = _outcome(code, np, np.asarray)
        try:
            assert isinstance(expected, Exception) == fails, f"NumPy gives {expected!r}"
            for is_direct in (False, True) if gt.default_device() == gt.Device("cpu") else (False,):
                with direct_path(is_direct):
                    actual, ours = _outcome(code, module, gt.asarray)
                _compare(actual, expected, ours, theirs)
                for name in () if fails else theirs:
                    _compare(ours[name], theirs[name], {}, {})
        except Exception as error:
            problems.append(f"{ast.unparse(expression)}: {error!r}")
    assert not problems, "\n".join(problems)


def check_gradients(line):
    """Each expression, as a function of the floating-point data that it names."""
    *statements, last = ast.parse(line).body
    for expression in last.value.elts if isinstance(last.value, ast.Tuple) else [last.value]:
        used = sorted(DATA.keys() & _names(ast.Module([*statements, expression], [])))

        def f(*values, used=used, expression=expression):
            names = dict(zip(used, values)) | {"np": gnp}
            exec(ast.unparse(statements), names)
            return eval(ast.unparse(expression), names)

        try:
            gt.testing.check_grads(f, [gt.asarray(DATA[name]) for name in used], order=1)
        except Exception as error:
            error.add_note(ast.unparse(expression))
            raise
