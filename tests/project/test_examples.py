"""The digits example."""

import importlib
import re
import sys

import numpy as np
import pytest

import gputensor as gt


@pytest.fixture
def example():
    pytest.importorskip("sklearn")
    pytest.importorskip("rich")
    return importlib.import_module("examples.train_digits")


def losses(example, steps):
    rng = np.random.default_rng(0)
    training, _ = example.load(rng)
    return gt.stack(list(example.train(example.initial_layers(rng), *training, steps, rng)))


def test_reaches_96_percent_on_held_out_images(example, monkeypatch, capsys):
    monkeypatch.setattr(example, "PEERS", [])
    assert example.main(["--device", "cpu"]) == 0
    output = capsys.readouterr().out
    assert float(re.search(r"Accuracy: ([\d.]+)% on 449 held-out", output)[1]) >= 96
    assert re.search(r"Training on cpu.*100%", output)


def test_no_held_out_image_is_trained_on(example):
    (training, _), (held_out, _) = example.load(np.random.default_rng(0))
    assert (training.shape, held_out.shape) == ((1348, 64), (449, 64))
    assert not set(map(bytes, training.numpy())) & set(map(bytes, held_out.numpy()))


def test_losses_on_the_gpu_match_those_on_the_cpu(example, cuda):
    on_gpu = losses(example, 20)
    with gt.Context("cpu"):
        on_cpu = losses(example, 20)
    assert (on_gpu.device, on_cpu.device) == (cuda, "cpu")
    assert on_cpu[-1] < on_cpu[0] / 2
    np.testing.assert_allclose(on_gpu.numpy(), on_cpu.numpy(), rtol=1e-4)


def test_a_warm_step_is_one_graph_launch_with_the_eager_losses(example, simulator, monkeypatch):
    rng = np.random.default_rng(0)
    training, _ = example.load(rng)
    steps = example.train(example.initial_layers(rng), *training, 8, rng)
    first = next(steps)
    with simulator.count() as counts:
        rest = list(steps)
    assert (counts.graph_launches, counts.graph_instantiations, counts.direct_launches, counts.syncs) == (7, 1, 0, 0)
    compiled = gt.stack([first, *rest])
    monkeypatch.setattr(gt, "jit", lambda f: f)
    np.testing.assert_allclose(compiled.numpy(), losses(example, 8).numpy(), rtol=1e-5)


def test_pytorch_and_jax_predict_the_same(example, device, capsys):
    pytest.importorskip("torch")
    pytest.importorskip("jax")
    assert example.main(["--device", str(device), "--steps", "5"]) == 0
    assert capsys.readouterr().out.count("predicts the same digit for 449 of 449") == 2


def test_a_peer_that_disagrees_fails_the_run(example, monkeypatch):
    monkeypatch.setattr(example, "PEERS", [("Contrary", "numpy", lambda *given: -example.network(*given))])
    assert example.main(["--steps", "1"]) == 1


def test_runs_without_pytorch_and_jax(example, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setitem(sys.modules, "jax", None)
    assert example.main(["--steps", "1"]) == 0
    assert capsys.readouterr().out.count("is not installed") == 2


@pytest.mark.parametrize(("arguments", "cause"), [(["--steps", "0"], "at least 1"), (["--device", "tpu"], "unknown")])
def test_bad_options_are_explained(example, arguments, cause, capsys):
    with pytest.raises(SystemExit, match="2"):
        example.main(arguments)
    assert cause in capsys.readouterr().err
