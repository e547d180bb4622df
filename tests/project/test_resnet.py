"""The ResNet example, as a narrow network with random weights."""

import importlib

import numpy as np
import pytest

import gputensor as gt
from benchmarks import libraries
from benchmarks.workloads import resnet as workload

from ..support import python

RUN = """
import gputensor as gt
from benchmarks.workloads.resnet import random_tensors
from examples import resnet

def train(steps, path):
    weights, statistics = resnet.split({name: gt.asarray(each) for name, each in random_tensors(1, 3).items()})
    sources = gt.random.default_rng(1).standard_normal((3, 3, 40, 40), dtype=gt.float32)
    resnet.fine_tune(weights, statistics, sources, resnet.argparse.Namespace(
        steps=steps, batch=4, size=32, rate=0.01, checkpoint=resnet.Path(path)
    ))
"""


@pytest.fixture
def example():
    pytest.importorskip("huggingface_hub")
    pytest.importorskip("safetensors")
    return importlib.import_module("examples.resnet")


def test_logits_match_pytorch(example, device):
    torch = pytest.importorskip("torch")
    library = libraries.available(gt.Device("cpu"), ("torch",))[1]
    arrays, images = workload.random_tensors(2, 5), np.random.default_rng(0).standard_normal((1, 3, 33, 40), np.float32)
    ours, theirs = (example.split({k: f(v) for k, v in arrays.items()}) for f in (gt.asarray, torch.tensor))
    expected = workload.in_torch(library, *theirs, torch.tensor(images)).numpy()
    np.testing.assert_allclose(example.logits(*ours, gt.asarray(images)).numpy(), expected, rtol=1e-4, atol=1e-5)


def test_a_new_process_goes_on_bit_for_bit(example, tmp_path):
    exec(RUN, namespace := {})
    whole, halves = str(tmp_path / "whole"), str(tmp_path / "halves")
    namespace["train"](2, halves)
    stopped = gt.load(halves)["model"]["conv1.weight"].tolist()
    done = python(f"{RUN}\nwith gt.Context('cpu'): train(2, {halves!r})")
    assert "step 4:" in done.stdout, done.stderr
    namespace["train"](4, whole)
    saved = [gt.tree.map(lambda x: np.asarray(x).tobytes(), gt.load(path)) for path in (whole, halves)]
    assert saved[0] == saved[1]
    assert gt.load(whole)["model"]["conv1.weight"].tolist() != stopped


def test_other_weights_are_refused(example, tmp_path, capsys):
    from safetensors.numpy import save_file

    save_file({"wte.weight": np.zeros(1)}, tmp_path / "model.safetensors")
    with pytest.raises(SystemExit, match="2"):
        example.main(["--model", str(tmp_path)])
    assert "is not a ResNet-18" in capsys.readouterr().err
