"""Fixtures. Every test is written once, for real hardware; `ci/test` supplies a simulator where there is none."""

import os
import signal
import tempfile

import pytest

import gputensor as gt
from gputensor._api import direct
from gputensor._core import fp_errors
from gputensor._core.blocks import Holding

from .support import direct_path

# JAX would otherwise take most of a real GPU's memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

SIMULATED = bool(os.environ.get("CUDASIM"))
collect_ignore = ["saved_models"]  # they need TensorFlow, and ci/test-tensorflow runs them
_CUDA_FIXTURES = {"cuda", "two_gpus", "simulator"}


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="also run the long sweeps")


def pytest_configure(config):
    if not hasattr(config, "workerinput"):  # xdist's workers inherit the folder, and so share their kernels
        folder = tempfile.TemporaryDirectory(prefix="gputensor-cache-")
        config.add_cleanup(folder.cleanup)
        os.environ.setdefault("GPUTENSOR_CACHE_DIR", folder.name)
        # A background job ignores Ctrl-C, and so would every process that the tests start and interrupt.
        signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_report_header():
    try:
        gpu = gt.Device("cuda:0")
    except gt.DeviceError as error:
        return f"CUDA tests are SKIPPED: {error}"
    return f"CUDA tests run on {'the simulator' if SIMULATED else gpu._backend.description}"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if _CUDA_FIXTURES & set(item.fixturenames):
            item.add_marker(pytest.mark.cuda)
        if "simulator" in item.fixturenames:
            item.add_marker(pytest.mark.simulator)
    if not config.getoption("--exhaustive"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("exhaustive")])
        items[:] = [item for item in items if not item.get_closest_marker("exhaustive")]


def _need(name):
    try:
        return gt.Device(name)
    except gt.DeviceError as error:
        pytest.skip(str(error))


def _as_default(device):
    with gt.Context(device):
        yield device
    gt.synchronize(device)  # so that a fault fails the test that caused it


@pytest.fixture(autouse=True)
def _cpu_unless_asked():
    with gt.Context("cpu"):
        yield


@pytest.fixture(autouse=True)
def _own_error_state():
    """`seterr` cannot bring back the very state that it replaced, and ops take longer to recognise another."""
    with Holding(fp_errors._variable, fp_errors.error_state()):
        yield


@pytest.fixture(autouse=True)
def _general_path_for_values(request):
    """Where values are compared with NumPy's, the direct path would compare NumPy with itself."""
    direct.start()
    with direct_path(request.path.parent.name not in ("api", "numpy", "ops") or request.path.stem == "test_direct"):
        yield


@pytest.fixture(autouse=True)
def _strict_unless_marked(request, monkeypatch):
    """A test of the compiler would otherwise pass without it, if `jit` fell back on plain Python."""
    if not request.node.get_closest_marker("lenient"):
        monkeypatch.setitem(gt.jit.__kwdefaults__, "strict", True)


@pytest.fixture
def programs(monkeypatch):
    """A list that gets each program that `jit` compiles."""
    from gputensor._jit import function

    found, compiled = [], function.Compiled
    monkeypatch.setattr(function, "Compiled", lambda traced, *rest: found.append(traced) or compiled(traced, *rest))
    return found


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=pytest.mark.cuda)])
def device(request):
    """Each device in turn, as the default."""
    yield from _as_default(_need(request.param))


@pytest.fixture
def cuda():
    """The first GPU, as the default."""
    yield from _as_default(_need("cuda:0"))


@pytest.fixture
def two_gpus(cuda):
    return cuda, _need("cuda:1")


@pytest.fixture
def simulator(cuda):
    """The `cudasim` module, for its counters."""
    if not SIMULATED:
        pytest.skip("only the simulator counts launches and bytes")
    import cudasim

    return cudasim


@pytest.fixture
def exhaustive(request):
    return request.config.getoption("--exhaustive")
