"""`save` and `load`: what goes in comes out, other programs agree, and a failure loses nothing."""

import collections
import dataclasses
import itertools
import os
import signal
import tracemalloc

import numpy as np
import pytest

import gputensor as gt
from gputensor._cli import main
from gputensor._files import container, programs
from gputensor._ops import everything
from gputensor.testing import check_grads

from ..jit import test_control_flow as flow
from ..ops.test_records import RECORDS, as_tuple, dtypes_of, sample
from ..programs import Program, arguments
from ..support import DTYPES, ROOT, assert_same, python


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def spec(*shape, dtype=gt.float64):
    return gt.TensorSpec(shape, dtype)


def reloaded(graph):
    return gt.Graph.from_bytes(graph.to_bytes())


def test_every_dtype_and_layout(device, path):
    host = {
        dtype.name: np.arange(6).reshape(2, 3).astype(dtype) * (1j if dtype.kind == "c" else True) for dtype in DTYPES
    }
    host |= {"empty": np.zeros((0, 3)), "0-d": np.array(1j), "__metadata__": np.ones(1), "naïve/名": np.ones(1)}
    gt.save(path, {name: gt.asarray(x.T.copy()).T for name, x in host.items()})
    loaded = gt.load(path)
    assert list(loaded) == list(host)
    for name, x in loaded.items():
        assert_same(x, host[name])
        assert x.device == device and x.flags.writeable and x.flags.c_contiguous


def test_tensors_larger_than_a_piece(device, path, monkeypatch):
    monkeypatch.setattr(container, "_CHUNK", 32)
    host = np.arange(90.0).reshape(2, 9, 5)
    gt.save(path, [gt.asarray(host)[:, ::-1], gt.asarray(host).T])
    for found, expected in zip(gt.load(path), (host[:, ::-1], host.T)):
        assert_same(found, expected)


def test_containers(path):
    @dataclasses.dataclass
    class Layer:
        weight: object

    shared, plain = gt.ones(2), [None, True, 3, -(2**70), 0.1, -np.inf, 1 - 2j, "text", (), {1: {("a", 2): []}}]
    gt.save(path, (plain, Layer(shared), collections.namedtuple("Pair", "a b")(shared, np.arange(2)), gt.sum(shared)))
    found, layer, (again, counts), total = gt.load(path)
    assert repr(found) == repr(plain) and layer["weight"] is again and counts.tolist() == [0, 1]
    assert {total: 1}[2] == 1  # still a scalar


def test_pytorch_reads_ours_and_we_read_theirs(path):
    torch, theirs = pytest.importorskip("torch"), pytest.importorskip("safetensors.torch")
    dtypes = [torch.bool, torch.uint8, torch.int64, torch.float16, torch.bfloat16, torch.float32, torch.float64]
    tensors = {str(dtype): (torch.arange(6).reshape(2, 3) / 3).to(dtype) for dtype in dtypes}
    theirs.save_file(tensors, path, {"made by": "them"})
    ours = gt.load(path)
    gt.save(path, ours | {"tied": ours["torch.int64"]})
    back = theirs.load_file(path)
    for name, x in (tensors | {"tied": tensors["torch.int64"]}).items():
        assert back[name].dtype == x.dtype and torch.equal(back[name], x)
        assert torch.equal(torch.from_dlpack(ours.get(name, ours["torch.int64"])), x)


def signatures():
    weight, calls = gt.asarray([[1.0, -1.0], [0.5, 2.0]]), gt.zeros((), dtype=gt.int64)

    def logits(x):
        calls[...] += 1
        return gt.named(gt.relu(x @ weight), "hidden") * 2 / x.shape[0]

    def total(xs):
        grown = lambda x: gt.while_loop(lambda x: gt.sum(x) < 10, lambda x: x * 2, x)
        return gt.scan(lambda h, x: (gt.cond(x[0] > 0, grown, gt.negative, x) + h, h[0]), weight[0], xs)

    graphs = {"logits": gt.trace(logits, spec(None, 2)), "total": gt.trace(total, spec("steps", 2))}
    graphs["slope"] = gt.trace(gt.grad(lambda xs: gt.sum(total(xs)[0])), spec(None, 2))
    graphs["logits"].attributes = {"labels": ["no", "yes"]}
    graphs["logits"].extend(lambda hidden, scale: {"tail": hidden[2:] * scale}, scale=spec())
    rounded = gt.custom_gradient(lambda x: (gt.round(x), lambda g: g * 3))
    graphs["rounded"] = gt.trace(lambda x: rounded(x[1:]), spec(None))
    return graphs | {
        "weight": weight,
        "calls": calls,
        "others": (gt.asarray([1j]), gt.asarray([1.5], dtype=gt.bfloat16)),
    }


def check_signatures(loaded):
    x = gt.asarray([[1.0, 2.0], [-4.0, 0.0]])
    assert loaded["logits"](x).tolist() == [[2, 3], [0, 4]] and loaded["calls"] == 1
    assert loaded["logits"].run({"x": x[:1]}, "hidden").tolist() == [[2, 3]]
    assert (loaded["logits"].name, loaded["logits"].attributes) == ("logits", {"labels": ["no", "yes"]})
    assert [each.tolist() for each in loaded["total"](x)] == [[9, 7], [1, 5]]
    for slope in (loaded["slope"], gt.grad(lambda x: gt.sum(loaded["total"](x)[0]))):
        assert slope(x).tolist() == [[4, 4], [-1, -1]]
    assert loaded["logits"].run({"x": gt.ones((3, 2)), "scale": 2.0}, "tail").tolist() == [[3, 2]]
    assert gt.grad(lambda x: gt.sum(loaded["rounded"](x)))(x[0]).tolist() == [0, 3]
    with pytest.raises(ValueError, match="traced for sizes"):
        loaded["logits"].run({"x": x[:1], "scale": 2.0}, "tail")
    assert loaded["logits"](x[:1]).tolist() == [[4, 6]]  # what an extension assumes binds only that
    assert [each.tolist() for each in loaded["others"]] == [[1j], [1.5]]
    loaded["weight"][...] = 0  # the signatures share it
    assert loaded["logits"](x).tolist() == [[0, 0], [0, 0]] and loaded["total"](x)[0].tolist() == [8, 8]


def test_other_libraries_arrays_are_saved_as_tensors(path):
    torch = pytest.importorskip("torch")
    state = torch.nn.Linear(2, 3).to(torch.bfloat16).state_dict()
    gt.save(path, state)
    assert all(
        torch.equal(x, state[key]) for key, x in pytest.importorskip("safetensors.torch").load_file(path).items()
    )
    gt.save(path, {"labels": list(np.array(["a", "b"])), "state": state})
    assert repr(gt.load(path)["labels"]) == "['a', 'b']" and list(gt.load(path)["state"]) == ["weight", "bias"]


def test_sizes_with_no_name_do_not_depend_on_the_process(monkeypatch):
    def saved():
        return gt.trace(lambda x: gt.cond(gt.sum(x) > 0, gt.exp, gt.sin, x), spec(None)).to_bytes()

    data = saved()
    assert saved() == data
    monkeypatch.setattr("gputensor._jit.specs._anonymous", itertools.count())  # as in a fresh process
    graph = gt.Graph.from_bytes(data)
    graph.extend(lambda x, y: {"both": gt.concat([x, y])}, y=spec(None))
    assert graph.run({"x": [1.0], "y": [2.0, 3.0]}, "both").tolist() == [1, 2, 3]
    assert graph([0.0, 0.0]).tolist() == [0, 0]


def test_what_would_not_load_is_not_saved(path):
    def deep(x, levels):
        return gt.cond(x > 0, lambda x: deep(x, levels - 1), lambda x: x, x) if levels else x

    assert reloaded(gt.trace(lambda x: deep(x, 16), spec())).inputs == {"x": spec()}
    with pytest.raises(ValueError, match="could not be loaded again.*nested more than 16"):
        gt.save(path, gt.trace(lambda x: deep(x, 17), spec()))
    with pytest.raises(TypeError, match="gputensor.trace"):
        gt.save(path, gt.jit(gt.exp))
    assert list(path.parent.iterdir()) == []


def test_signatures_share_their_weights(device, path):
    with gt.Context("cpu"):
        gt.save(path, signatures())
    check_signatures(gt.load(path))


def test_a_version_1_file_still_opens(device):
    check_signatures(gt.load(ROOT / "tests/data/version1.safetensors"))


def test_the_ops_of_version_1_keep_their_names_and_signatures():
    """If this fails, files are about to stop opening: keep the old op, or have the loader translate it."""
    promised = gt.load(ROOT / "tests/data/version1-ops.safetensors")["ops"]
    for name, (inputs, attributes, dtypes, gradient) in promised.items():
        op = gt.ops.describe(name)
        assert programs.may_hold(everything()[name]), name
        assert (len(op.inputs), set(op.attributes)) == (inputs, set(attributes)), name
        assert set(dtypes.split()) <= {dtype.name for dtype in op.dtypes} and op.gradient >= gradient, name
    later = [name for name, op in everything().items() if name not in promised and op.library is None]
    # Users' ops have no dot in their names, so this keeps their libraries, and the files that need them, working.
    assert [name for name in later if "." not in name and programs.may_hold(everything()[name])] == []


def test_the_ops_of_version_1_keep_their_meaning():
    for name, (graph, given, expected) in gt.load(ROOT / "tests/data/version1-ops.safetensors")["cases"].items():
        found = gt.tree.leaves(gt.jit(graph, engine="interpret")(*given))
        for one, other in zip(found, expected, strict=True):
            assert (one.shape, one.dtype) == (other.shape, other.dtype), name
            np.testing.assert_allclose(one.numpy(), other.numpy(), 1e-9, 1e-12, err_msg=name)


def test_every_op_survives():
    for record in RECORDS:
        arrays = [gt.asarray(x) for x in sample(record, record.shapes[0], dtypes_of(record)[-1])]
        try:
            graph = gt.trace(record.call, *arrays)
        except gt.TracingError:
            continue  # its shape depends on values
        again = reloaded(graph)
        outline = [("full" if node.op == "empty" else node.op, node.inputs, node.results) for node in graph.nodes]
        assert [(node.op, node.inputs, node.results) for node in again.nodes] == outline, record.name
        for found, expected in zip(*(as_tuple(gt.jit(f, engine="interpret")(*arrays)) for f in (again, graph))):
            assert_same(found, expected.numpy())


def test_random_programs_survive():
    for seed in range(30):
        f = lambda x, y, z, seed=seed: Program(seed)(x, y, z, 0.75)
        graph = gt.trace(f, *arguments(seed)[:3])
        for found, expected in zip(
            *(gt.jit(g, engine="interpret")(*arguments(seed)[:3]) for g in (reloaded(graph), graph))
        ):
            assert_same(found, expected.numpy())


@pytest.mark.parametrize("name", flow.CASES)
def test_loaded_loops_can_be_differentiated_and_saved_again(name):
    f, given = flow.CASES[name]
    given = [gt.asarray(each) for each in given]
    check_grads(reloaded(reloaded(gt.trace(f, *given))), given, order=1)


def test_custom_gradients_extensions_assumptions_and_optimisers():
    rounded = gt.custom_gradient(lambda x: (gt.round(x), lambda g: g * 3))
    graph = gt.trace(lambda x: rounded(x[2:]), spec("n"))
    graph.extend(lambda x, scale: {"scaled": x * scale}, scale=spec())
    graph = reloaded(graph)
    assert gt.grad(lambda x: gt.sum(graph(x)))(gt.ones(3)).tolist() == [0, 0, 3]
    assert graph.run({"x": [1.0, 2.0], "scale": 2.0}, "scaled").tolist() == [2, 4]
    with pytest.raises(ValueError, match="traced for sizes"):
        graph(gt.ones(1))
    w = gt.zeros(1)
    optimiser = gt.optim.SGD([w], 0.5, momentum=1.0)
    step = reloaded(gt.trace(lambda g: optimiser.step([g]) or w.copy(), spec(1)))
    assert ([step([1.0]).tolist() for _ in range(2)], w.tolist()) == ([[-0.5], [-1.5]], [0])


def test_the_digits_model_in_a_fresh_process_and_on_the_other_device(cuda, path):
    pytest.importorskip("sklearn")
    from examples import train_digits

    with gt.Context("cpu"):
        assert train_digits.main(["--steps", "30", "--save", str(path), "--no-peers"]) == 0
        _, (images, labels) = train_digits.load(np.random.default_rng(0))
        model = gt.load(path)
        logits, predicted = model["logits"](images), model["predict"](images)
        assert gt.mean(predicted == labels) > 0.8
        gt.save(path.with_name("answers"), [images, logits, predicted])
    done = python(
        f"""
import numpy as np, gputensor as gt
for device in ("cpu", "cuda:0"):
    model = gt.load({str(path)!r}, device)
    images, logits, predicted = gt.load({str(path.with_name("answers"))!r}, device)
    np.testing.assert_allclose(model["logits"](images).numpy(), logits.numpy(), atol=1e-5 * (device != "cpu"))
    assert model["predict"](images[:7]).tolist() == predicted[:7].tolist() and logits.device == device
"""
    )
    assert done.returncode == 0, done.stderr


def test_loading_peaks_at_the_size_of_the_file(path):
    gt.save(path, {f"w{n}": gt.ones((1000, 1000 + n), dtype=gt.float32) for n in range(8)})
    gt.empty_cache()
    tracemalloc.start()
    try:
        loaded = gt.load(path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(loaded) == 8 and 1 < peak / path.stat().st_size < 1.13  # the pool rounds sizes up


def test_what_cannot_be_saved_leaves_the_old_file(path, monkeypatch):
    gt.save(path, [gt.ones(3)])
    old, loop, w = path.read_bytes(), [], gt.ones(2)
    loop.append(loop)
    with pytest.raises(TypeError, match="cannot save a function"):
        gt.save(path, {"f": lambda: 1})
    with pytest.raises(ValueError, match="contain themselves"):
        gt.save(path, loop)
    with pytest.raises(ValueError, match="two views"):
        gt.save(path, [gt.trace(lambda: w.__iadd__(1)), w[:1]])
    with pytest.raises(FileNotFoundError, match="missing.model"):
        gt.save(path.parent / "missing" / "model", [])
    with pytest.raises(IsADirectoryError):
        gt.save(path.parent, [])

    def disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        gt.save(path, [gt.zeros(3)])
    assert (path.read_bytes(), list(path.parent.iterdir())) == (old, [path])


def test_a_kill_leaves_the_old_file(path):
    gt.save(path, [gt.ones(3)])
    done = python(
        f"""
import os, gputensor as gt
from gputensor._files import container
container._bytes = lambda _: os.kill(os.getpid(), 9)
gt.save({str(path)!r}, [gt.zeros(3)])
""",
        GPUTENSOR_DEVICE="cpu",
    )
    assert done.returncode == -signal.SIGKILL and gt.load(path)[0].tolist() == [1, 1, 1]


def test_saving_keeps_permissions_and_links(path):
    gt.save(path, 1)
    path.chmod(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    gt.save(link, 2)
    assert (gt.load(path), path.stat().st_mode & 0o777, link.is_symlink()) == (2, 0o600, True)


def test_show_checks_tensors_and_does_not_keep_them(path, capsys):
    weight, graph = gt.ones((4000, 1000)), gt.trace(gt.exp, spec())
    graph.attributes = {"mean": gt.ones((3, 0), dtype=gt.complex128), "loss": np.float32(0.5)}
    gt.save(path, [graph, gt.trace(lambda x: x @ weight, spec(None, 4000))])
    with gt.Context(memory_limit=1 << 20):
        assert main(["show", str(path)]) == 0
    printed = capsys.readouterr().out
    assert "-> float64[None, 1000]" in printed and "mean: TensorSpec(shape=(3, 0)" in printed and "0.5" in printed
    path.write_bytes(path.read_bytes()[:-9] + bytes(9))
    assert main(["show", str(path)]) == 1 and "checksum" in capsys.readouterr().err


def test_show(path, capsys):
    gt.save(path, signatures() | {"\x1b[2J": gt.ones(1)})
    assert main(["show", str(path)]) == 0
    printed = capsys.readouterr().out
    assert (
        "weight: float64[2, 2]" in printed
        and "logits(x: float64[None, 2], scale: float64[]) -> float64[None, 2]" in printed
    )
    assert "\x1b" not in printed
    path.write_bytes(path.read_bytes()[:-1])
    assert main(["show", str(path)]) == 1 and "truncated" in capsys.readouterr().err
