"""What `load` makes of a file: an ordinary graph, or an error that names the cause."""

import os

import numpy as np
import onnx
import pytest

import gputensor as gt
from gputensor._cli import main

from ..support import python
from .models import assert_matches, normal, parsed, written

LAYER = """g (float[batch, 3] "input.1") => (float[batch, 2] y, float[batch, 2] sums) {
    sums = Gemm("input.1", w, b)  "/act/0" = Tanh(sums)  y = Mul("/act/0", scale) }"""
WEIGHTS = {"w": normal(3, 2), "b": normal(2), "scale": np.array(2, np.float32)}
X = normal(4, 3)


def test_it_is_an_ordinary_graph(tmp_path, device):
    graph = assert_matches(written(tmp_path, LAYER, weights=WEIGHTS), {"input.1": X}, {"input.1": X[:1]})
    assert graph.inputs == {"input.1": gt.TensorSpec(("batch", 3), gt.float32)}
    assert list(graph.weights) == ["w", "b"] and graph.weights["w"].device == device
    own = lambda weights, x: (2 * gt.tanh(x @ weights["w"] + weights["b"])).sum()
    slopes = lambda f: gt.tree.leaves(gt.jit(gt.grad(f, (0, 1)))(graph.weights, gt.asarray(X)))
    for ours, wanted in zip(slopes(lambda weights, x: graph.apply(weights, x)["y"].sum()), slopes(own), strict=True):
        np.testing.assert_allclose(ours.numpy(), wanted.numpy(), atol=1e-5)
    assert gt.vmap(graph)(gt.asarray(X[:, None]))["y"].shape == (4, 1, 2)
    np.testing.assert_allclose(graph.run({"input.1": X}, "/act/0").numpy() * 2, graph(X)["y"].numpy())
    assert graph.replace("sums", gt.zeros_like, inputs="sums")(X)["y"].tolist() == [[0, 0]] * 4


def test_once_saved_it_needs_no_onnx(tmp_path):
    gt.save(tmp_path / "ours", graph := gt.onnx.load(written(tmp_path, LAYER, weights=WEIGHTS)))
    done = python(
        "import sys; sys.modules['onnx'] = sys.modules['google.protobuf'] = None; import gputensor as gt\n"
        f"print(gt.load({str(tmp_path / 'ours')!r}, 'cpu')([[1, 2, 3]])['y'].tolist())\ngt.onnx"
    )
    assert done.stdout.strip() == str(graph([[1, 2, 3]])["y"].tolist())
    assert "install the [onnx] extra" in done.stderr


def test_outputs_share_no_memory(tmp_path, device):
    text = "g (float[3] x) => (float[3] x, float[3] y, float[2] b, float[2, 3] t) { y = Identity(x)  t = Transpose(w) }"
    graph, x = gt.onnx.load(written(tmp_path, text, weights=WEIGHTS)), gt.ones(3, dtype=gt.float32)
    before = gt.tree.map(gt.Tensor.tolist, graph(x))
    for each in graph(x).values():
        each += 1
    assert gt.tree.map(gt.Tensor.tolist, graph(x)) == before


def test_files_as_tools_leave_them(tmp_path):
    """Unsorted, with a node that nothing needs, and with the weights listed among the inputs."""
    model = parsed(LAYER.replace("y = Mul", "unused = own.Unknown(w)  y = Mul"), 13, WEIGHTS)
    model.graph.node.reverse()
    model.graph.input.append(onnx.helper.make_tensor_value_info("w", 1, [3, 2]))
    model.metadata_props.add(key="labels", value="no yes")
    onnx.save(model, path := tmp_path / "ünï cödé.ONNX")
    graph, clean = gt.onnx.load(os.fsencode(path)), gt.onnx.load(written(tmp_path, LAYER, weights=WEIGHTS))
    assert graph(X)["y"].tolist() == clean(X)["y"].tolist() and graph.attributes == {"labels": "no yes"}


def test_one_error_lists_all_that_is_missing(tmp_path):
    text = """g (float[2] x, bool c, string[1] s) => (float[2] y, int64[?, ?] z) {
        a = own.First(x)  b = own.wrapper(a)  z = NonZero(x)  d = Relu<novel=1>(b)  e = Neg<novel=1>(d)
        y = If(c) <then_branch = t () => (float[2] r) { r = own.InBranch(e) },
                   else_branch = e () => (float[2] r) { r = Cast<to=17>(x) }> }
        <domain: "own", opset_import: ["": 18, "own": 1]> wrapper (x) => (y) { y = own.InFunction(x) }"""
    with pytest.raises(gt.UnsupportedError) as caught:
        gt.onnx.load(written(tmp_path, text))
    for each in "own.First", "own.InBranch", "own.InFunction", "NonZero", "Neg with novel", "STRING", "FLOAT8E4M3FN":
        assert each in str(caught.value)
    assert not gt.onnx.backend.is_compatible(parsed(text))


@pytest.mark.parametrize(
    "text, message",
    [
        ("g (float[2] x) => (float[2] y) { y = Add(x, absent) }", "a value that nothing gives, 'absent'"),
        ("g (float[2] x) => (float[2] y) { a = Add(x, y)  y = Neg(a) }", "part of a cycle"),
        ("g (float[2] x) => (float[2] y) { y = Neg(x)  y = Abs(x) }", "outputs of one name"),
        ("g (float[2] x, float[3] z) => (float[2] y) { y = Add(x, z) }", "Add node 'y' is invalid.*broadcast"),
        ("g (float[2] x, int32[2] z) => (float[2] y) { y = Add(x, z) }", "must have one dtype"),
        ("g (float[2] x) => (float[2] y) { y = Softmax<axis=3>(x) }", "Softmax node 'y' is invalid"),
        ("g (float[2] x) => (float[2] y) { y = Concat(x, x) }", "Concat node 'y' is invalid.*axis"),
        ("g (float[2] x) => (int32[2] y) { y = Neg(x) }", "declared as int32, but comes out as float32"),
        ("g (float[2] x) => (float[2] y) { y = other.Neg(x) }", "whose opset the model does not import"),
        (
            'g (float[2] x) => (float[2] y) { y = own.f(x) } <domain: "own"> f (x) => (y) { y = own.f(x) }',
            "call themselves",
        ),
    ],
)
def test_a_malformed_model(tmp_path, text, message):
    with pytest.raises(gt.FormatError, match=f"cannot load '.*model.onnx': .*{message}"):
        gt.onnx.load(written(tmp_path, text))


def test_damage_gives_a_format_error_or_a_graph(tmp_path):
    data, rng, refused = parsed(LAYER, weights=WEIGHTS).SerializeToString(), np.random.default_rng(0), 0
    for damaged in (b"", b"version https://git-lfs", *(data[:n] for n in range(1, len(data) - 10, 5))):
        (path := tmp_path / "cut.onnx").write_bytes(damaged)
        with pytest.raises(gt.FormatError):
            gt.onnx.load(path)
    for _ in range(400):
        changed = bytearray(data)
        changed[rng.integers(len(data))] = rng.integers(256)
        path.write_bytes(changed)
        try:
            assert isinstance(gt.onnx.load(path), gt.Graph)
        except gt.FormatError:
            refused += 1
    assert refused > 200


@pytest.fixture
def external(tmp_path):
    (folder := tmp_path / "model").mkdir()
    onnx.save(parsed(LAYER, weights=WEIGHTS), folder / "model.onnx", save_as_external_data=True, location="data",
              size_threshold=0)  # fmt: skip
    return folder / "model.onnx"


def moved_data(path, location):
    model = onnx.load(path, load_external_data=False)
    for entry in (entry for each in model.graph.initializer for entry in each.external_data):
        entry.value = location if entry.key == "location" else entry.value
    path.write_bytes(model.SerializeToString())


def test_external_data(external, tmp_path):
    wanted = assert_matches(external, {"input.1": X})(X)["y"].tolist()
    (snapshot := tmp_path / "snapshot").mkdir()  # as Hugging Face's cache links them
    for name in ("model.onnx", "data"):
        (snapshot / name).symlink_to(external.parent / name)
    assert gt.onnx.load(snapshot / "model.onnx")(X)["y"].tolist() == wanted
    os.truncate(external.parent / "data", 10)
    with pytest.raises(gt.FormatError, match="'data' is cut short"):
        gt.onnx.load(external)
    (external.parent / "data").unlink()
    with pytest.raises(gt.FormatError, match="there is no file 'data'"):
        gt.onnx.load(external)


@pytest.mark.parametrize("location", ["../outside", "{}/outside", "link", "folder/outside"])
def test_external_data_stays_inside_the_folder(external, tmp_path, location):
    (external.parent / "data").rename(tmp_path / "outside")
    (external.parent / "link").symlink_to(tmp_path / "outside")
    (external.parent / "folder").symlink_to(tmp_path)
    moved_data(external, location.format(tmp_path))
    with pytest.raises(gt.FormatError, match="must stay inside its folder"):
        gt.onnx.load(external)
    with pytest.raises(gt.FormatError, match="must be loaded from its file"):
        gt.onnx.backend.prepare(onnx.load(external, load_external_data=False))


def test_show(tmp_path, capsys):
    path = written(tmp_path, LAYER, weights=WEIGHTS)
    assert main(["show", str(path)]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "2 tensors, 32 bytes",
        "  w: float32[3, 2]",
        "  b: float32[2]",
        "model(input.1: float32[batch, 3]) -> y: float32[batch, 2], sums: float32[batch, 2]",
    ]
    path.write_bytes(b"junk")
    assert main(["show", str(path)]) == 1 and "not an ONNX model" in capsys.readouterr().err


def test_the_backends_interface(device):
    backend, model = gt.onnx.backend, parsed(LAYER, weights=WEIGHTS)
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA:99")
    prepared = backend.prepare(model, str(device).upper())
    assert prepared.run([X])[0].tolist() == prepared.run({"input.1": X}).y.tolist() == prepared.run(X)["y"].tolist()
    assert backend.run_node(onnx.helper.make_node("Neg", ["a"], ["b"]), [X])[0].tolist() == (-X).tolist()
    with pytest.raises(TypeError, match=r"takes the inputs \['input.1'\]"):
        prepared.run([X, X])
