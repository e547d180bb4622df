"""A damaged or malformed file is a `FormatError` that names the cause, or else a valid graph."""

import contextlib
import copy
import hashlib
import json
import random
import struct
import tracemalloc

import numpy as np
import pytest

import gputensor as gt
from gputensor._files.saving import from_bytes, to_bytes
from gputensor._ir import ir
from gputensor._ops import everything

from .test_files import signatures, spec


def assorted(x, i):
    y = x.T.reshape(-1)[1:].copy()
    y[i] += gt.max(x) * gt.special.digamma(x[0, 0])
    y[1] = 3
    spectrum = gt.fft.rfft(gt.concat([y, gt.sort(y)])[::2]).imag
    return gt.linalg.solve(x @ x.T + gt.eye(2), x), gt.nn.cross_entropy(x, i), gt.cumulative_sum(spectrum), gt.argmax(x)


@pytest.fixture(scope="module")
def good():
    with gt.Context("cpu"):
        return to_bytes(signatures() | {"assorted": gt.trace(assorted, spec(2, 3), spec(2, dtype=gt.int64))})


def opened(data):
    end = 8 + struct.unpack_from("<Q", data)[0]
    header = json.loads(data[8:end])
    return header, json.loads(header["__metadata__"]["gputensor.manifest"]), data[end:]


def sealed(header, manifest, tensors):
    """The file with its checksum made good, by the method in the docs."""
    text = manifest if isinstance(manifest, str) else json.dumps(manifest)
    text = json.dumps(header | {"__metadata__": {"gputensor.sha256": "0" * 64, "gputensor.manifest": text}}).encode()
    data = struct.pack("<Q", len(text)) + text + tensors
    return data.replace(b"0" * 64, hashlib.sha256(data).hexdigest().encode(), 1)


def test_sealing_is_harmless(good):
    assert from_bytes(sealed(*opened(good)))["weight"].tolist() == [[1, -1], [0.5, 2]]


def test_every_truncation_and_every_flipped_bit(good):
    small = to_bytes({"w": gt.ones(2)})
    for data, places in ((small, range(8 * len(small))), (good, random.Random(0).sample(range(8 * len(good)), 300))):
        for place in places:
            flipped = bytearray(data)
            flipped[place // 8] ^= 1 << place % 8
            with pytest.raises(gt.FormatError):
                from_bytes(flipped)
            with pytest.raises(gt.FormatError, match="truncated"):
                from_bytes(data[: place // 8])
    with pytest.raises(gt.FormatError, match="checksum"):
        from_bytes(small[:-1] + b"\0")
    with pytest.raises(gt.FormatError, match="checksum"):
        from_bytes(small.replace(b'version\\":1', b'version\\":3'))
    with pytest.raises(gt.FormatError, match="past its end"):
        from_bytes(small + b"\0")


def node(manifest, op):
    return next(each for each in manifest["graphs"][-1]["nodes"] if each["op"] == op)


def nested(depth):
    return [nested(depth - 1)] if depth else 1


def deep_gradients(header, manifest):
    routines = manifest["routines"]
    pullback = next(each for each in routines if each["kind"] == "pullback")
    routines += [pullback | {"of": {"routine": len(routines) + turn - 1}} for turn in range(20)]


def calling(manifest, kind):
    """A node that calls a routine of this kind."""
    functions = [*manifest["graphs"], *(body for each in manifest["routines"] for body in each["bodies"])]
    nodes = (node for each in functions for node in each["nodes"] if node["op"] == "call")
    return next(x for x in nodes if manifest["routines"][x["attributes"]["routine"]["routine"]]["kind"] == kind)


def repeated_text(header, manifest):
    """A size is a factor times a number, which must not turn out to be a string."""
    routine = manifest["routines"][(call := calling(manifest, "scan")["attributes"])["routine"]["routine"]]
    routine["results"][1]["spec"][1] = [{"size": [[2**50, "steps"]]}]
    call["numbers"] = {"tuple": ["text"]}


FAULTS = {
    "numbers cannot be": repeated_text,
    **{
        f"{name}: its tensors are not": lambda h, m, kind=kind: calling(m, kind).update(
            inputs=[0] * len(calling(m, kind)["inputs"])
        )
        for name, kind in [("cond", "cond"), ("scan", "scan"), ("custom_gradient", "custom_gradient")]
    },
    "scan': its tensors are not": lambda h, m: calling(m, "pullback")["inputs"].pop(),
    "while_loop: its tensors are not": lambda h, m: next(x for x in m["routines"] if x["kind"] == "while_loop")[
        "bodies"
    ].reverse(),
    "needs the op 'sort' from the library 'older'": lambda h, m: m.update(libraries={"sort": "older"}),
    "format version 2": lambda h, m: m.update(version=2),
    "unknown op, 'os.system'": lambda h, m: node(m, "sort").update(op="os.system"),
    "from the library 'mine'": lambda h, m: (node(m, "sort").update(op="my_op"), m.update(libraries={"my_op": "mine"})),
    "cycle": lambda h, m: node(m, "sort").update(inputs=[10**6]),
    "as in a cycle": lambda h, m: m["routines"][0].update(operands={"routine": 0}),
    "axes cannot be": lambda h, m: node(m, "max")["attributes"].update(axes={"tuple": [0, 7]}),
    "order cannot be": lambda h, m: node(m, "polygamma")["attributes"].update(order=10**9),
    "combine cannot be": lambda h, m: node(m, "scatter")["attributes"].update(combine="}; evil(); {"),
    "takes the attributes": lambda h, m: node(m, "sort").update(attributes={"out": 1}),
    "indices must be int64": lambda h, m: node(m, "gather").update(inputs=[0, 0]),
    "shape cannot be": lambda h, m: node(m, "reshape")["attributes"].update(shape={"tuple": [{"int": str(2**80)}]}),
    "nested more than 64": lambda h, m: m.update(root=nested(100)),
    "nested more than 16": deep_gradients,
    "does not match its bytes": lambda h, m: h["weight"].update(shape=[2**40, 2**10]),
    "does not start where": lambda h, m: h["weight"].update(data_offsets=[1, 33]),
    "not the one that its graph needs": lambda h, m: h["weight"].update(shape=[4, 1]),
    "'F6_E2M3', which is not supported": lambda h, m: h["weight"].update(dtype="F6_E2M3"),
}


@pytest.mark.parametrize("message", FAULTS)
def test_each_fault_is_named(good, message):
    header, manifest, tensors = opened(good)
    FAULTS[message](header, manifest)
    with pytest.raises(gt.FormatError, match=message):
        from_bytes(sealed(header, manifest, tensors))


def test_nesting_that_would_overflow_the_parser(good):
    with pytest.raises(gt.FormatError, match="nested too deeply"):
        from_bytes(sealed({}, "[" * 200_000, b""))


def test_many_calls_with_many_results_count_as_nodes(good, monkeypatch):
    header, manifest, tensors = opened(good)
    call = calling(manifest, "scan")
    manifest["routines"][call["attributes"]["routine"]["routine"]]["results"] *= 100
    next(each for each in manifest["graphs"] if call in each["nodes"])["nodes"] += [call] * 100
    monkeypatch.setattr("gputensor._files.limits.MOST_WORK", 80_000)
    from_bytes(good)
    with pytest.raises(gt.FormatError, match="too many or too complicated nodes"):
        from_bytes(sealed(header, manifest, tensors))


def test_sizes_cannot_multiply_without_end(good):
    header, manifest, tensors = opened(good)
    sums = [{"size": [[1, f"a{axis}"], [1, f"b{axis}"]]} for axis in range(60)]
    node(manifest, "reshape")["attributes"].update(shape={"tuple": sums})
    with pytest.raises(gt.FormatError, match="too complicated"):
        from_bytes(sealed(header, manifest, tensors))


def slots(tree):
    for key, child in tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ():
        if key != "line":
            yield tree, key
            yield from slots(child)


def mutate(manifest, choose):
    places = list(slots(manifest))
    for holder, key in choose.sample(places, choose.choice([1, 1, 2])):
        with contextlib.suppress(LookupError):
            old = holder[key]
            alike = [other[place] for other, place in choose.choices(places, k=40) if type(other[place]) is type(old)]
            options = [*alike[:4], None, "", [], {}, choose.choice([1.5, True, 2**62, -1, 10**30])]
            options += [old + 1, old - 1, -old, 2**31] * 3 if type(old) is int else []
            options += choose.sample(sorted(everything()), 12) if key == "op" else []
            if choose.random() < 0.1:
                del holder[key]
            else:
                holder[key] = copy.deepcopy(choose.choice(options))


def test_mutations_under_a_good_checksum(good, exhaustive):
    valid, refused = [], 0
    tracemalloc.start()
    try:
        for seed in range(20_000 if exhaustive else 400):
            header, manifest, tensors = opened(good)
            mutate(choose := manifest if seed % 10 else header, random.Random(seed))
            try:
                loaded = from_bytes(sealed(header, manifest, tensors))
            except gt.FormatError:
                refused += 1
            else:
                if choose is manifest and len(valid) < (2000 if exhaustive else 25):
                    valid.append(loaded)
            assert tracemalloc.get_traced_memory()[1] < (8 << 20) + (len(valid) << 19), seed
    finally:
        tracemalloc.stop()
    assert refused > 200 and len(valid) >= 25
    for graph in (leaf for leaf in gt.tree.leaves(valid) if isinstance(leaf, gt.Graph)):
        ir.verify(graph._whole())
        assert repr(graph)
        # A valid graph may still loop for ever, or ask for more memory than there is. The others must run, or raise.
        sizes = [size for each in graph.nodes for result in each.results for size in result.shape if type(size) is int]
        if all(each.op != "call" for each in graph.nodes) and max(sizes, default=0) < 100:
            with contextlib.suppress(ValueError, TypeError, IndexError, np.linalg.LinAlgError):
                graph(
                    *[
                        gt.ones([n if type(n) is int else 2 for n in x.shape], dtype=x.dtype)
                        for x in graph.inputs.values()
                    ]
                )
