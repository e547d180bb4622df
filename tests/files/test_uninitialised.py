"""A loaded graph returns nothing that it did not compute, whatever its file says."""

import pytest

import gputensor as gt
from gputensor._files.saving import from_bytes

from .test_damaged_files import opened, sealed
from .test_files import reloaded, spec


def litter(value, nbytes):
    """Leaves freed memory of this size full of one byte."""
    for _ in [gt.full((nbytes,), value, dtype=gt.uint8) for _ in range(8)]:
        pass


def half_filled(x):
    y = gt.empty((2, *x.shape))
    y[0] = x
    return y[1]


BLANKS = {
    "empty_like": gt.empty_like,
    "partly written": half_filled,
    "in a branch": lambda x: gt.cond(x[0] > 0, gt.empty_like, gt.negative, x),
    "in a loop": lambda x: gt.scan(lambda state, _: (state, gt.empty_like(x)), 0, x[:1])[1][0],
    "in a gradient": gt.custom_gradient(lambda x: (x * 0, lambda g: gt.empty_like(g))),
}


@pytest.mark.parametrize("name", BLANKS)
def test_empty_is_zeros_in_a_loaded_graph(device, name):
    graph = reloaded(gt.trace(BLANKS[name], spec(None)))
    f = gt.grad(lambda x: gt.sum(graph(x))) if name == "in a gradient" else graph
    for engine in ("fused", "interpret"):
        for size in (16, 10_000):
            run, x = gt.jit(f, engine=engine), gt.ones(size)
            for _ in range(2):
                litter(77, x.nbytes), litter(77, 2 * x.nbytes)
                assert not run(x).numpy().any()


def crafted(inputs, *nodes):
    """The bytes of a graph with these inputs and nodes, which returns the last."""
    specs = [spec(*shape, dtype=dtype) for dtype, shape in inputs]
    header, manifest, tensors = opened(gt.trace(lambda *xs: gt.zeros(1), *specs).to_bytes())
    manifest["graphs"][0] |= {"nodes": list(nodes), "outputs": [len(inputs) + len(nodes) - 1]}
    return sealed(header, manifest, tensors)


def node(op, *inputs, **attributes):
    return {"op": op, "inputs": inputs, "attributes": attributes}


def irfft(size):
    return node("fft.irfft", 0, size=size, axis=0, norm="backward")


SET = node("set_element", 0, 1, key={"tuple": [0]})
LESS = {"size": [[1, "n"], [-5]]}
# Each of these would leave a part of its result unwritten, or read past the end of an operand.
UNSOUND = [
    ("8 points cannot be made from 0", [("complex128", [0])], irfft(8)),
    ("64 points cannot be made from 2", [("complex128", [2])], irfft(64)),
    ("at least one point", [("float64", [0])], node("fft.rfft", 0, axis=0, norm="backward")),
    ("irfft is not defined for float64", [("float64", [5])], irfft(8)),
    ("part is not defined for float64", [("float64", [5])], node("part", 0, imaginary=True)),
    (
        "part is not defined",
        [("float64", [5])] * 2,
        node("assign", 0, 1) | {"through": [["part", {"imaginary": True}]]},
    ),
    ("arange: shape cannot be", [("int64", [])] * 2, node("arange", 0, 1, shape={"tuple": [9, 9]})),
    ("must be 0-d", [("float64", [3]), ("float64", [0])], SET),
]


@pytest.mark.parametrize(("message", "inputs", "unsound"), UNSOUND, ids=[case[0] for case in UNSOUND])
def test_an_op_that_would_show_other_memory_is_refused(message, inputs, unsound):
    with pytest.raises(gt.FormatError, match=message):
        from_bytes(crafted(inputs, unsound))


@pytest.mark.parametrize("engine", ["fused", "interpret"])
def test_open_sizes_are_checked_at_each_call(device, engine):
    for message, dtype, size, unsound in [
        ("cannot be made from 0", "complex128", 0, irfft(8)),
        ("negative", "float64", 3, node("windows", 0, axis=0, size=LESS)),
        ("negative", "float64", 1, node("broadcast_to", 0, shape={"tuple": [LESS, LESS, {"size": [[1, "n"]]}]})),
    ]:
        graph = from_bytes(crafted([(dtype, ["n"])], unsound))
        with pytest.raises(ValueError, match=message):
            gt.jit(graph, engine=engine)(gt.ones(size, dtype=dtype))
