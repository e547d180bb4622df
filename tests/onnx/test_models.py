"""Models that other programs exported, against ONNX Runtime."""

import numpy as np
import pytest

import gputensor as gt
from benchmarks import onnx_models
from benchmarks.workloads.resnet import random_tensors
from examples import onnx_head

from .models import assert_matches, session


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    """A narrow one, with random weights."""
    pytest.importorskip("onnxscript")
    onnx_head.export_resnet(path := tmp_path_factory.mktemp("resnet") / "resnet.onnx", random_tensors(2, 5))
    return path


def test_resnet(resnet, device):
    graph = assert_matches(resnet, onnx_models.images(1, 33), onnx_models.images(2, 40), atol=1e-5)
    assert graph.inputs["images"].shape == ("batch", 3, "h", "w")


def test_a_network_is_cut_between_its_strided_layers(resnet):
    model, feeds = gt.onnx.load(resnet), onnx_models.images(2, 45)
    name = [name for name, spec in model.names.items() if spec.shape[2:3] == ("(h + 7)//8",) and "relu" in name][-1]
    middle = model.cut(outputs=name)(**feeds)[name]
    assert model.cut(name)(middle)["logits"].tolist() == model(**feeds)["logits"].tolist()


def test_the_example_trains_a_new_head_and_exports_it(resnet, tmp_path, capsys):
    model, (images, labels) = onnx_head.with_new_head(gt.onnx.load(resnet)), onnx_head.digits()
    assert {"head.weight", "conv1.weight"} <= model.weights.keys() and "fc.weight" not in model.weights
    first = model.weights["conv1.weight"].tolist()
    losses = onnx_head.fine_tune(model, images[:8], labels[:8], 60, batch=8, rate=1e-2)
    assert losses[-1] < losses[0] / 2 and model.weights["conv1.weight"].tolist() != first
    gt.onnx.save(path := tmp_path / "tuned.onnx", model)
    (scores,) = session(path).run(None, {"images": images[:3].numpy()})
    np.testing.assert_allclose(scores, model(images[:3])["scores"].numpy(), rtol=1e-4, atol=1e-4)
    with pytest.raises(SystemExit, match="2"):
        onnx_head.main(["--model", str(resnet), "--features", "absent"])
    assert "no value named 'absent'" in capsys.readouterr().err


def test_minilm(device):
    errors = pytest.importorskip("huggingface_hub.errors")
    try:
        path = onnx_models.minilm()
    except errors.LocalEntryNotFoundError:
        pytest.skip("the model cannot be downloaded here")
    graph, peer = gt.onnx.load(path), session(path)
    for shape in (1, 3), (2, 4):
        assert onnx_models.error_of(graph, peer, onnx_models.sentences(*shape)) < 1e-5
