"""`gputensor info` and `gputensor check`."""

import functools
import re

import numpy as np
import pytest

import gputensor as gt
from gputensor._backends.cpu import compiler, launch
from gputensor._backends.cpu.instructions import Lanes, LlvmFunction
from gputensor._cli import main
from gputensor._cli.check import _compiled_math
from gputensor._core import scalar
from gputensor._core.op import OPS, Elementwise

from ..support import python


def command(*arguments, before="", **environment):
    """Runs `python -m gputensor` in a new process, after the code `before`."""
    code = f"import runpy, sys\n{before}\nsys.argv[1:] = {list(arguments)}\n"
    return python(code + "runpy.run_module('gputensor', run_name='__main__')", **environment)


def without(*modules):
    return f"sys.modules.update(dict.fromkeys({modules}))\n"


def driver(present):
    return f"from gputensor._backends import cuda\ncuda.driver_is_present = lambda: {present}\n"


def test_info_shows_the_device_and_versions(device, capsys):
    assert main(["info"]) == 0
    rows = dict(line.split(None, 1) for line in capsys.readouterr().out.splitlines() if line.startswith(" "))
    assert rows[str(device)].startswith(device._backend.description)
    assert (rows["default"].partition(",")[0], rows["gputensor"]) == (str(device), gt.__version__)
    assert rows["numpy"] == np.__version__


def test_info_says_that_cupy_is_missing_and_how_to_get_it():
    result = command("info", before=without("cupy") + driver(True), GPUTENSOR_DEVICE=None)
    assert (result.returncode, result.stderr) == (0, "")
    assert re.search(r"cuda:0 +not in use.*CuPy is not installed.*\[cuda1\d\]", result.stdout)
    assert re.search(r"default +cpu\n", result.stdout)


def test_info_says_that_the_gpus_are_hidden(cuda):
    assert "CUDA_VISIBLE_DEVICES is ''" in command("info", CUDA_VISIBLE_DEVICES="").stdout


def test_info_explains_a_bad_default_device():
    result = command("info", before=without("cupy"), GPUTENSOR_DEVICE="tpu")
    assert result.returncode == 0
    assert re.search(r"default +none. GPUTENSOR_DEVICE=tpu: unknown device", result.stdout)


def test_check_passes(device, capsys):
    status = main(["check", "--device", str(device)])
    output = capsys.readouterr().out
    assert status == 0, output
    for title in ["relu, exp and their gradients in bfloat16", "gradients of a small network", "DLPack with"]:
        assert f"passed  {title}" in output


def test_check_fails_when_a_kernel_is_slightly_wrong(device):
    fault = """
from gputensor._ops.transcendental import exp_gradient
right = exp_gradient.expression
exp_gradient.expression = lambda slope, y: right(slope, y * 1.00001 if y.dtype == "float32" else y)
"""
    result = command("check", "--device", str(device), before=without("torch", "jax") + fault)
    assert result.returncode == 1, result.stderr
    assert re.search(r"FAILED .* float32: .*gradient of contiguous exp is wrong in \d+ of \d+ elements", result.stdout)
    assert result.stdout.endswith("8 passed, 1 failed, 2 skipped\n")


def c_library_without(*names):
    return f"""
from gputensor._backends.cpu import compiler
class Library:
    def __getattr__(self, name, whole=compiler._c_library()):
        return getattr(whole, "absent" if name in {names} else name)
compiler._c_library = Library
"""


def test_check_passes_with_the_c_library_of_windows_and_fails_without_a_function():
    peers = without("torch", "jax")
    result = command(
        "check", "--device", "cpu", before=peers + c_library_without("hypotf", "fabsf", "frexpf", "ldexpf")
    )
    assert result.returncode == 0, result.stdout + result.stderr
    result = command("check", "--device", "cpu", before=peers + c_library_without("fmodf", "fmod"))
    assert result.returncode == 1 and re.search("FAILED .* needs the C library's fmod,", result.stdout)


def test_check_calls_every_c_function_that_an_op_can(monkeypatch):
    def asked_for(work):
        names = set()
        with monkeypatch.context() as patch:
            patch.setattr(compiler, "c_function", lambda name, find=compiler.c_function: names.add(name) or find(name))
            work()
        return {name.removesuffix("f") for name in names}

    def render_every_op():
        for op in list(OPS.values()):
            if isinstance(op, Elementwise) and not (op.attributes or op.library or any(op._input_dtypes)):
                for dtype in {op.domain[gt.float32], op.domain[gt.complex64]} - {None}:
                    lanes = Lanes(function := LlvmFunction(), 1)
                    x = scalar.source("input", 0, dtype)
                    for part in scalar.parts(x):
                        lanes.bind(part, "%x")
                    for part in scalar.parts(op.expression(*[x] * len(op.inputs))):
                        lanes.evaluate(part)
                    for name in re.findall(r"@(\w+)\(", " ".join(function.declarations)):
                        compiler.c_function(name)

    launch._compiled.cache_clear()
    checked = asked_for(lambda: _compiled_math(gt.float32))
    assert {"atan2", "fmod", "lgamma"} <= asked_for(render_every_op) <= checked


def test_check_fails_when_an_exchange_copies(monkeypatch, capsys):
    monkeypatch.setattr(gt, "from_dlpack", functools.partial(gt.from_dlpack, copy=True))
    assert main(["check", "--device", "cpu"]) == 1
    assert "FAILED  DLPack with NumPy: AssertionError: the memory was copied" in capsys.readouterr().out


@pytest.mark.parametrize(("has_driver", "status", "word"), [(False, 0, "skipped"), (True, 1, "FAILED")])
def test_check_needs_cuda_only_where_there_is_a_driver(has_driver, status, word):
    result = command("check", before=without("cupy", "torch", "jax") + driver(has_driver))
    assert result.returncode == status, result.stdout + result.stderr
    assert re.search(rf"{word} +cuda:0 cannot be used: CuPy is not installed", result.stdout)


@pytest.mark.parametrize("name", ["cuda:99", "tpu"])
def test_check_fails_on_a_named_device_that_is_not_there(name, capsys):
    assert main(["check", "--device", name]) == 1
    assert re.search(rf"FAILED .*{name}", capsys.readouterr().out)


@pytest.mark.parametrize("arguments", [[], ["frobnicate"], ["info", "extra"]])
def test_bad_arguments_print_the_usage(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert capsys.readouterr().err.startswith("usage: gputensor")
