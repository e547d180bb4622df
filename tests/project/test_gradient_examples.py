"""The examples of gradients, and their benchmarks."""

import importlib
import re

import numpy as np
import pytest

import gputensor as gt
from benchmarks import checking, libraries
from benchmarks.workloads import gradients
from examples import heat_source

from ..exchange import torch_on
from ..support import assert_same


def test_the_heat_source_is_recovered_and_drawn(tmp_path, capsys):
    image = pytest.importorskip("matplotlib.image")
    heat_source.main(["--size", "24", "--iterations", "80", "--picture", str(tmp_path / "heat.png")])
    assert float(re.search(r"576 cells from 144 readings on cpu, .* ([\d.]+)%", capsys.readouterr().out)[1]) < 10
    assert image.imread(tmp_path / "heat.png").shape[:2] == (300, 900)


def test_the_solver_is_plain_numpy(device, monkeypatch):
    source = heat_source.hidden_source(8)
    temperature = heat_source.simulate(source, 3)
    monkeypatch.setattr(heat_source, "np", np)
    assert_same(temperature, heat_source.simulate(source.numpy(), 3), 4)


def test_the_gradient_of_the_solver(device):
    gt.testing.check_grads(lambda source: heat_source.simulate(source, 3), (heat_source.hidden_source(8),), order=1)


def test_recovery_on_the_gpu_follows_that_on_the_cpu(cuda):
    def recovered():
        readings = heat_source.thermometers(heat_source.simulate(heat_source.hidden_source(24), 3))
        return heat_source.recover(readings, 24, steps=3, iterations=4)

    on_gpu = recovered()
    with gt.Context("cpu"):
        on_cpu = recovered()
    assert on_gpu.device == cuda and on_cpu.max() > 0.5
    assert_same(on_gpu, on_cpu.numpy(), atol=1e-12)


def test_too_small_a_plate_is_explained(capsys):
    with pytest.raises(SystemExit, match="2"):
        heat_source.main(["--size", "5"])
    assert "at least 24" in capsys.readouterr().err


def test_the_layer_learns_inside_pytorch(device, capsys):
    torch_on(device)
    importlib.import_module("examples.torch_layer").main(["--device", str(device), "--steps", "100"])
    output = capsys.readouterr().out
    assert float(re.search(r"explains ([\d.]+)%", output)[1]) > 99.5
    assert float(re.search(r"slowest decay is ([\d.]+)", output)[1]) == pytest.approx(0.85, abs=0.03)  # from 0.5


@pytest.mark.parametrize("workload", gradients.WORKLOADS, ids=lambda workload: workload.name)
def test_benchmarks_agree_with_the_gradient_by_hand(workload):
    [peer] = workload.peers
    pytest.importorskip(peer)
    calls, _ = checking.prepare(workload, libraries.available(gt.Device("cpu"), workload.peers), workload.inputs(4096))
    assert [library.name for library in calls] == ["gputensor", peer]
