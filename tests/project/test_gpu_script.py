"""ci/gpu.sh and its pytest plugin, on toy tests and stand-in tools."""

import os
import shutil
import subprocess
import sys

import pytest

from ..support import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("timeout"), reason="the script needs coreutils")

TOYS = """
import os, time, pytest
pytestmark = pytest.mark.cuda

def test_first(): pass
def test_crash(): os._exit(3)
def test_wrong(): assert 6 * 7 == 43
def test_hang(): time.sleep(60)
def test_skip(): pytest.skip()
def test_last(): pass
"""


@pytest.fixture
def script(tmp_path):
    def run(stage, steps, *arguments, **variables):
        variables = {"PYTHON": sys.executable, "SHARDS": "1", "STEPS": steps} | variables
        command = [ROOT / "ci/gpu.sh", stage, tmp_path / "out", *arguments]
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    return run


@pytest.fixture
def toys(tmp_path):
    (tmp_path / "test_toys.py").write_text(TOYS)
    return ["-c", os.devnull, "--rootdir", tmp_path, tmp_path / "test_toys.py"]


def test_a_crash_or_a_hang_costs_only_its_own_test(cuda, script, toys, tmp_path):
    status, output = script("test", "tests", *toys, "--patience=2")
    assert status == 1
    assert "2 passed, 2 unfinished, 1 failed, 1 skipped" in output
    assert "unfinished: test_toys.py::test_hang" in (tmp_path / "out/summary.txt").read_text()
    assert "(6 * 7) == 43" in (tmp_path / "out/test.txt").read_text()


def test_tests_do_not_pass_without_a_gpu(script, toys):
    status, output = script("test", "tests", *toys, "-k", "first", CUDA_VISIBLE_DEVICES="")
    assert (status, "tests: FAILED" in output) == (1, True)


def test_a_failed_step_does_not_stop_the_next(script):
    status, output = script("speed", "mlp traffic", PYTHON="false")
    assert (status, "mlp: FAILED" in output, "traffic: FAILED" in output) == (1, True, True)
    assert script("speed", "no-such-step")[0] == 2


@pytest.mark.parametrize(
    ("on_planted", "on_tests", "outcome"),
    [
        ("========= at gt_planted+0x10", "", "passed"),
        ("========= at gt_planted+0x10", "========= Invalid __global__ read of size 4 bytes", "FAILED"),
        ("========= ERROR SUMMARY: 0 errors", "", "FAILED"),
        ("========= Error: Device not supported.", "", "skipped"),
    ],
    ids=["clean", "fault", "blind", "refused"],
)
def test_the_sanitizer_passes_only_if_it_can_see_and_sees_nothing(script, tmp_path, on_planted, on_tests, outcome):
    (tool := tmp_path / "compute-sanitizer").write_text(f"""#!/usr/bin/env bash
        [[ $* == *planted.py* ]] && echo "{on_planted}" && exit
        for each; do [[ $each == --journal=* ]] && echo "passed toy" >"${{each#*=}}"; done
        echo "{on_tests}"
    """)
    tool.chmod(0o755)
    status, output = script("sanitize", "memcheck", PATH=f"{tmp_path}{os.pathsep}{os.environ['PATH']}", CUDASIM="")
    assert (status, f"memcheck: {outcome}" in output) == (outcome == "FAILED", True)
