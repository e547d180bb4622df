"""Checkpoints as other programs and other machines leave them."""

import gzip
import json
import pickle

import numpy as np
import pytest
import safetensors.numpy

import gputensor as gt

from ..support import assert_same, python

WEIGHTS = {"b": np.arange(3.0), "a": np.ones((2, 2), np.float32), "c": np.arange(4)}
INDEX, FIRST, SECOND = "model.safetensors.index.json", *(f"model-0000{n}-of-00002.safetensors" for n in (1, 2))
PLACES = {"b": FIRST, "a": SECOND, "c": FIRST}


def write_index(folder, places, encoding="utf-8"):
    (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": places}, indent=2), encoding, newline="\r\n")


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    for shard in (FIRST, SECOND):
        safetensors.numpy.save_file({key: x for key, x in WEIGHTS.items() if PLACES[key] == shard}, folder / shard)
    write_index(folder, PLACES)
    for other in ("config.json", "._model.safetensors", "consolidated.safetensors"):
        (folder / other).write_text("{}")
    return folder


def check(loaded):
    assert list(loaded) == list(WEIGHTS)
    for name, x in loaded.items():
        assert_same(x, WEIGHTS[name])
        assert x.device == gt.default_device()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_shards_by_their_index_or_folder(device, folder, encoding):
    write_index(folder, PLACES, encoding)
    check(gt.load(folder))
    check(gt.load(str(folder / INDEX)))


def test_shards_behind_links_as_in_hugging_faces_cache(folder):
    (blobs := folder.with_name("blobs")).mkdir()
    for number, name in enumerate((INDEX, FIRST, SECOND)):
        (folder / name).rename(blobs / str(number))
        (folder / name).symlink_to(f"../blobs/{number}")
    (latest := folder.with_name("latest")).symlink_to(f"model/{INDEX}")
    for path in (folder, folder / INDEX, latest):
        check(gt.load(path))
    (blobs / "2").unlink()
    with pytest.raises(FileNotFoundError, match=f"{SECOND}' is missing"):
        gt.load(folder)


@pytest.mark.parametrize("largest", ["4KB", "1GB"])
def test_what_hugging_face_saves(tmp_path, largest):
    torch, hub = pytest.importorskip("torch"), pytest.importorskip("huggingface_hub")
    state = {f"layer.{n}": torch.full((800,), n / 2) for n in range(3)}
    hub.save_torch_state_dict(state, tmp_path, max_shard_size=largest)
    assert (tmp_path / INDEX).exists() == (largest == "4KB")
    assert {key: x.tolist() for key, x in gt.load(tmp_path).items()} == {key: x.tolist() for key, x in state.items()}


def test_the_index_chooses_between_copies_and_hides_nothing(folder):
    gt.save(folder / SECOND, {"a": WEIGHTS["a"], "b": np.zeros(3)})
    write_index(folder, {"b": FIRST, "a": SECOND})
    check(gt.load(folder))


@pytest.mark.parametrize(
    ("message", "damage"),
    [
        ("lacks the tensor 'd'", lambda folder: write_index(folder, PLACES | {"d": FIRST})),
        ("not a file in its folder", lambda folder: write_index(folder, {"a": f"../model/{SECOND}"})),
        ("not a file in its folder", lambda folder: write_index(folder, {"a": str(folder / SECOND)})),
        ("no safetensors file", lambda folder: write_index(folder, {"a": INDEX})),
        ("no 'weight_map'", lambda folder: write_index(folder, [FIRST])),
        ("not valid JSON", lambda folder: (folder / INDEX).write_text('{"weight_map": {')),
        ("not their index", lambda folder: (folder / INDEX).unlink()),
        ("several checkpoints", lambda folder: gt.save(folder / "model.safetensors", {})),
        ("holds a list", lambda folder: gt.save(folder / FIRST, [])),
        (f"{FIRST}.*truncated", lambda folder: (folder / FIRST).write_bytes((folder / FIRST).read_bytes()[:-1])),
        (f"{FIRST}.*Git LFS", lambda folder: (folder / FIRST).write_text("version https://git-lfs.github.com/spec/v1")),
        ("holds no", lambda folder: [each.unlink() for each in list(folder.glob("*.safetensors*"))]),
    ],
)
def test_a_broken_checkpoint_names_its_fault(folder, message, damage):
    damage(folder)
    with pytest.raises(gt.FormatError, match=message):
        gt.load(folder)


def test_other_formats_are_named(tmp_path):
    np.save(tmp_path / "a.npy", [1])
    np.savez(tmp_path / "a.npz", [1])
    (tmp_path / "pickle").write_bytes(pickle.dumps(list(range(9))))
    (tmp_path / "gzip").write_bytes(gzip.compress(b"text", mtime=1))
    (tmp_path / "config").write_text('{"layers": 2}')
    for name, cause in {"a.npy": ".npy file", "a.npz": "zip", "pickle": "a pickle", "gzip": "with gzip"}.items():
        with pytest.raises(gt.FormatError, match=f"no safetensors file: it is .*{cause}"):
            gt.load(tmp_path / name)
    with pytest.raises(gt.FormatError, match="JSON, but no index"):
        gt.load(tmp_path / "config")


def test_a_header_whose_length_looks_like_json(tmp_path):
    (tmp_path / "file").write_bytes(b"{" + bytes(7) + b"{}".ljust(ord("{")))
    assert gt.load(tmp_path / "file") == {}


@pytest.mark.parametrize("kind", ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"])
def test_every_float8_value_loads_exactly(device, tmp_path, monkeypatch, kind):
    torch, theirs = pytest.importorskip("torch"), pytest.importorskip("safetensors.torch")
    monkeypatch.setattr("gputensor._files.container._CHUNK", 100)
    every = torch.arange(256).to(torch.uint8).view(getattr(torch, f"float8_{kind}")).reshape(2, 128)
    tensors = {"every": every, "one": every[0, 60].clone(), "none": every[:0].clone(), "scale": torch.ones(3)}
    theirs.save_file(tensors, tmp_path / "model.safetensors")
    for name, x in gt.load(tmp_path).items():
        assert x.dtype == (gt.float32 if name == "scale" else gt.bfloat16) and x.device == device
        np.testing.assert_array_equal(x.numpy().astype(np.float32), tensors[name].float().numpy(), strict=True)


def test_a_gpus_pickles_open_without_one(cuda, tmp_path):
    x, generator = gt.asarray([1.5, 2], dtype=gt.bfloat16), gt.random.default_rng(0)
    (tmp_path / "state").write_bytes(pickle.dumps((x, x.sum(), x.device, generator)))
    done = python(
        f"""
import pickle, sys
sys.modules["cupy"] = None
x, total, device, generator = pickle.load(open({str(tmp_path / "state")!r}, "rb"))
x += 1
print(x.tolist(), x.dtype, {{total: x.device}}[3.5], device, generator.integers(1 << 40).item())
""",
        GPUTENSOR_DEVICE=None,
    )
    assert done.stdout == f"[2.5, 3.0] bfloat16 cpu cpu {generator.integers(1 << 40).item()}\n", done.stderr


@pytest.mark.parametrize("gone", [b"cuda:99", b"tcp://127.0.0.1:1/cpu"])
def test_a_pickle_outlives_its_device(gone):
    data = pickle.dumps(gt.arange(3), protocol=0).replace(b"Vcpu\n", b"V" + gone + b"\n")
    assert gone in data and pickle.loads(data).tolist() == [0, 1, 2]
