"""A description that would take long to check, or much memory, is refused before it does."""

import json
import struct
import tracemalloc
import warnings

import pytest

import gputensor as gt
from gputensor._files import limits, programs
from gputensor._files.saving import from_bytes

from .test_damaged_files import opened, sealed
from .test_files import spec
from .test_uninitialised import node


def graph_with(f=gt.exp, **changes):
    header, manifest, tensors = opened(gt.trace(f, spec("n")).to_bytes())
    (graph,) = manifest["graphs"]
    graph |= {key: change(graph) if callable(change) else change for key, change in changes.items()}
    return sealed(header, manifest, tensors)


def rooted(root):
    return sealed({}, {"version": 1, "root": root}, b"")


def plain(text):
    return struct.pack("<Q", len(text)) + text.encode()


def vast_shapes(scale):
    size = {"size": [[1, *[f"a{term}"] * 63] for term in range(64)]}
    wide = node("broadcast_to", 0, shape={"tuple": [size, *[1] * 62, {"size": [[1, "n"]]}]})
    return graph_with(nodes=[wide, *[node("exp", 1)] * 1000 * scale])


def vast_calls(scale):
    branch = lambda x: gt.cond(x[0] > 0, gt.exp, gt.sin, x)
    header, manifest, tensors = opened(gt.trace(branch, spec(2)).to_bytes())
    manifest["routines"][0]["bodies"][0]["returns"] = [manifest["routines"][0]["bodies"][0]["returns"], [0] * 20_000]
    nodes = manifest["graphs"][0]["nodes"]
    nodes += [next(each for each in nodes if each["op"] == "call")] * 1000 * scale
    return sealed(header, manifest, tensors)


CRAFTED = {
    "empty lists": lambda scale: plain('{"a":[' + "[]," * 1_500_000 * scale + "0]}"),
    "escaped commas": lambda scale: plain(
        json.dumps({"__metadata__": {"gputensor.sha256": "0", "gputensor.manifest": "@"}}).replace(
            "@", '{\\"a\\":[' + "0\\u002c" * (limits.MOST_VALUES + scale) + "0]}"
        )
    ),
    "tensors": lambda scale: plain(json.dumps(dict.fromkeys(range(260_000 * scale), 0))),
    "nodes": lambda scale: graph_with(nodes=[0] * 260_000 * scale),
    "shapes": vast_shapes,
    "calls": vast_calls,
    "keys of one hash": lambda scale: rooted({"dict": [[n * (2**61 - 1), 0] for n in range(6000 * scale)]}),
    "long names": lambda scale: graph_with(arguments={"dict": [["x" * 100_000, [0] * 10_000 * scale]]}),
    "views": lambda scale: graph_with(returns={"result": [False, 0, [["alias", {}]] * 260_000 * scale]}),
}


@pytest.mark.parametrize("name", CRAFTED)
def test_crafted_headers_are_refused_early(name, monkeypatch):
    data, checked, check = CRAFTED[name](1), [], programs.ir.checked_spec
    monkeypatch.setattr(programs.ir, "checked_spec", lambda *given: checked.append(None) or check(*given))
    with pytest.raises(gt.FormatError, match="(too many|the limit is).*trusted=True"):
        from_bytes(data)
    assert len(checked) < 1000


def test_a_header_is_refused_before_it_is_parsed():
    data = CRAFTED["empty lists"](1)
    tracemalloc.start()
    try:
        with pytest.raises(gt.FormatError, match="values"):
            from_bytes(data)
        assert tracemalloc.get_traced_memory()[1] < 3 * len(data)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("limit", "value"), [("MOST_VALUES", 500), ("MOST_WORK", 2000)])
def test_save_and_load_agree_on_the_limits_and_trust_lifts_them(tmp_path, monkeypatch, limit, value):
    for count in range(460, 700, 30):
        gt.save(tmp_path / str(count), [0] * count)
    monkeypatch.setattr(limits, limit, value)
    refused = 0
    for count in range(460, 700, 30):
        assert gt.load(tmp_path / str(count), trusted=True) == [0] * count
        with warnings.catch_warnings(record=True, action="always") as caught:
            gt.save(tmp_path / "again", [0] * count)
        assert gt.load(tmp_path / "again", trusted=True) == [0] * count
        if caught:
            refused += 1
            assert "keep long lists of numbers in tensors" in str(caught[0].message)
            with pytest.raises(gt.FormatError, match="trusted=True"):
                gt.load(tmp_path / str(count))
        else:
            assert gt.load(tmp_path / "again") == [0] * count
    assert 0 < refused < 8
