"""The benchmark harness. Nothing here depends on how fast anything is."""

import dataclasses
import importlib.metadata
import itertools
import json
import sys

import numpy as np
import pytest

import gputensor as gt
from benchmarks import __main__ as command
from benchmarks import checking, libraries, report, timing
from benchmarks.goals import Goal
from benchmarks.workloads import WORKLOADS

BY_NAME = {workload.name: workload for workload in WORKLOADS}


def test_names_are_unique():
    assert len(BY_NAME) == len(WORKLOADS)


def test_every_workload_agrees_with_numpy_on_the_cpu(capsys):
    assert command.main(["--check", "--device", "cpu", "--without", "torch.compile"]) == 0
    assert f"{len(WORKLOADS)} of {len(WORKLOADS)} workloads agree" in capsys.readouterr().out


def test_autograd_takes_part_only_where_it_is_named(capsys):
    pytest.importorskip("autograd")
    contenders = libraries.available(gt.Device("cpu"), peers=("numpy", "autograd"))
    for name, peer in [("gradient of 100 tiny ops beside autograd", "autograd"), ("tiny add", "numpy")]:
        assert [each.name for each in checking.prepare(BY_NAME[name], contenders, BY_NAME[name].inputs(1))[0]] == [
            "gputensor",
            peer,
        ]
    assert command.main(["--check", "--device", "cpu", "beside autograd"]) == 0
    assert f", autograd {importlib.metadata.version('autograd')}" in capsys.readouterr().out


@pytest.mark.parametrize("words", [["relu float32 16M"], pytest.param([], marks=pytest.mark.exhaustive)])
def test_workloads_agree_with_numpy_on_the_gpu(cuda, words, capsys):
    assert command.main(["--check", "--device", str(cuda), *words]) == 0
    assert ", cupy " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("relu", "fault"),
    [
        (lambda x: gt.relu(x) * 1.00001, "elements that differ"),
        (lambda x: gt.relu(x)[None], r"float32\(1, 1024\) in place of float32\(1024,\)"),
        (lambda x: gt.astype(gt.relu(x), gt.float64), "float64.* in place of float32"),
    ],
)
def test_a_wrong_result_is_caught(relu, fault):
    [ours] = libraries.available(gt.Device("cpu"), peers=())
    with pytest.raises(checking.WrongResult, match=f"gputensor gave .*{fault}"):
        workload = BY_NAME["relu float32 256K"]
        checking.prepare(workload, [dataclasses.replace(ours, relu=relu)], workload.inputs(256))


def test_a_wrong_result_is_not_timed_and_fails_the_run(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(gt, "sqrt", gt.square)
    assert command.main(["eager sqrt float32", "--json", str(tmp_path / "out.json")]) == 1
    assert "WRONG, and so not timed: eager sqrt float32" in capsys.readouterr().out
    assert json.loads((tmp_path / "out.json").read_text())["results"] == []


def test_libraries_take_turns_and_each_is_timed_per_call():
    log = []
    costs = {"a": 0.25, "b": 2.0}
    calls = {dataclasses.replace(libraries.NUMPY, name=name): lambda name=name: log.append(name) for name in costs}

    def clock(work):
        start = len(log)
        work()
        return sum(costs[name] for name in log[start:])

    assert timing.measure(calls, clock, timing.Effort(3, 4, 99, 3, 1)) == {"a": [0.25] * 3, "b": [2.0] * 3}
    assert "".join(name for name, _ in itertools.groupby(log)) == "ababab"  # warming up, then ab, ba, ab


def test_the_clock_waits_for_the_device(device):
    x = gt.zeros(4)
    assert timing.clock_for(device)(lambda: x.__iadd__(1)) > 0
    if device != "cpu":
        import cupy

        assert cupy.cuda.get_current_stream().done


@pytest.mark.parametrize(
    ("goal", "met"),
    [(Goal(2), True), (Goal(2.1), False), (Goal(4, "torch"), True), (Goal(8, slack=1.5), True), (Goal(1, "jax"), None)],
)
def test_summary(goal, met):
    summary = timing.summarize({"gputensor": [1, 1.5, 2, 2.5, 90], "numpy": [4] * 5, "torch": [8] * 5})
    ours = summary["times"]["gputensor"]
    assert (ours["median"], ours["spread"], summary["fastest_peer"], summary["speedup"]) == (2, 0.5, "numpy", 2)
    assert (goal.judge(summary, {}) or {}).get("met") is met


@pytest.mark.parametrize("with_rich", [False, True])
def test_table(with_rich, monkeypatch, capsys):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    if with_rich:
        pytest.importorskip("rich")
    else:
        monkeypatch.setitem(sys.modules, "rich", None)
    summary = timing.summarize({"gputensor": [2e-3] * 2, "numpy": [5e-4] * 2})
    summary["goals"] = [Goal(1).judge(summary, {})]
    report.show({"results": [{"workload": "toy", **summary}], "libraries": ["gputensor", "numpy"], "groups": []})
    output = capsys.readouterr().out
    assert all(cell in output for cell in ["toy", "2.00 ms ±0%", "500 us ±0%", "0.25x", "MISSED"])
    assert ("│" in output) == with_rich


def test_a_run_writes_its_samples(tmp_path):
    assert command.main(["--quick", "--json", str(tmp_path / "out.json"), "eager negative float32"]) == 0
    record = json.loads((tmp_path / "out.json").read_text())
    [result] = record["results"]
    assert record["versions"] == {"gputensor": gt.__version__, "numpy": np.__version__}
    assert [len(each["samples"]) for each in result["times"].values()] == [timing.QUICK.rounds] * 2


def test_refuses_to_time_the_simulator(simulator, capsys):
    with pytest.raises(SystemExit, match="2"):
        command.main(["--device", "cuda:0", "tiny"])
    assert "times on the simulator mean nothing" in capsys.readouterr().err


def test_an_unknown_name_lists_the_workloads(capsys):
    with pytest.raises(SystemExit, match="2"):
        command.main(["frobnicate"])
    assert "tiny add" in capsys.readouterr().err
