"""Models as classes, whose static fields are no part of the tree."""

import dataclasses
import enum
from collections.abc import Callable

import numpy as np
import pytest

import gputensor as gt

from ..support import assert_same


class Mode(enum.Enum):
    FAST = 1


@dataclasses.dataclass
class Block:
    weight: gt.Tensor
    heads: int = 2
    name: "str | None" = "block"
    sizes: tuple[int, ...] = (1, 2)
    activation: Callable[[gt.Tensor], gt.Tensor] = lambda x: x * x
    last: object = gt.relu
    mode: Mode = Mode.FAST
    dtype: object = gt.float64

    def __call__(self, x):
        assert self.mode is Mode.FAST and self.name == "block" and self.dtype == gt.float64
        return self.last(self.activation(self.weight * x)).reshape(self.heads, -1)[0] * self.sizes[1]


@gt.tree.register(static=("scale", "places"))
class Net:
    depth: int

    def __init__(self, heads=2):
        self.blocks, self.bias = [Block(gt.arange(1.0, 5), heads)], gt.zeros(())
        self.depth, self.scale, self.places = 1, 0.5, gt.arange(1)

    def __call__(self, x):
        return gt.sum(self.blocks[self.depth - 1](x)) * self.scale + self.bias + self.places[0]


def loss(model, x):
    return model(x)


def test_static_fields_are_no_leaves_and_mapping_keeps_the_shape():
    net = Net()
    assert [id(x) for x in gt.tree.leaves(net)] == [id(net.blocks[0].weight), id(net.bias)]
    assert gt.tree.leaves(gt.tree.map(lambda x: x.size, net)) == [4, 1]
    assert gt.tree.leaves(gt.tree.map(lambda x: str(x.dtype), net)) == ["float64"] * 2
    flat, unravel = gt.tree.ravel(net)
    assert unravel(flat * 2)(1.0) == 20
    with pytest.raises(ValueError, match=r"static fields at \['blocks'\]\[0\]\['heads'\] differ: 2 and 4"):
        gt.tree.map(gt.add, net, Net(4))


@pytest.mark.parametrize("wrap", [lambda f: f, gt.jit(strict=True)], ids=["eager", "jit"])
def test_gradients_have_the_models_static_fields(wrap, device):
    slope = wrap(gt.grad(loss))
    for heads, expected in [(2, [2.0, 4, 0, 0]), (4, [2.0, 0, 0, 0]), (1, [2.0, 4, 6, 8])]:
        found = slope(net := Net(heads), gt.ones(4))
        assert_same(found.blocks[0].weight, expected)
        assert (found.bias, found.scale, found.blocks[0].heads) == (1, 0.5, heads)
        assert found.places is net.places and found.blocks[0].activation is net.blocks[0].activation


def test_a_compiled_step_trains_a_model_that_can_be_called(device):
    def trained(wrap):
        optimiser = gt.optim.Adam(net := Net(), 0.1)

        @wrap
        def step(x):
            optimiser.step(gt.optim.clip_by_norm(gt.grad(loss)(net, x), 1.0))
            return gt.tree.map(lambda a, b: a + b, net, gt.stop_gradient(net))

        return [step(gt.ones(4)) for _ in range(2)][-1]

    eager, compiled = trained(lambda f: f), trained(gt.jit(strict=True))
    assert eager.blocks[0].weight[0] < 1.7 and compiled.blocks[0].heads == 2
    assert_same(compiled.blocks[0].weight, eager.blocks[0].weight.numpy(), ulps=4)


def test_a_float_field_is_differentiated_unless_it_is_registered():
    @dataclasses.dataclass(frozen=True, slots=True)
    class Line:
        slope: gt.Tensor
        offset: float

    line, f = Line(gt.asarray(2.0), 3.0), lambda line: line.slope * line.offset
    assert gt.grad(f)(line).offset == 2
    with pytest.raises(TypeError, match=r"not float.*tree\.register"):
        gt.optim.SGD(line, 1.0)
    gt.tree.register(Line, static="offset")
    gt.optim.SGD(line, 1.0).step(gt.jit(gt.grad(f), strict=True)(line))
    assert (line.slope, line.offset) == (-1, 3)


def test_an_object_that_may_hold_parameters_is_not_passed_over():
    class Layer:
        def __call__(self, x):
            return x

    for slope in gt.grad(loss), gt.jit(gt.grad(loss)):
        with pytest.raises(TypeError, match="not Layer"):
            slope(Block(gt.ones(2), activation=Layer()), 1.0)


def test_slots_and_subclasses_of_a_registered_class():
    @gt.tree.register
    class Module:
        __slots__ = ("weight",)

    class Noisy(Module):
        def __init__(self):
            self.weight, self.bias, self.rng = gt.ones(2), gt.ones(2), gt.random.default_rng(0)

    slope = gt.grad(lambda m: gt.sum(gt.nn.dropout(m.weight, 0.5, m.rng) + 3 * m.bias))
    eager, compiled = (gt.tree.ravel(f(Noisy()))[0].tolist() for f in (slope, gt.jit(slope, strict=True)))
    assert eager == compiled and eager[2:] == [3, 3]


@pytest.mark.parametrize(
    ("cls", "static", "error", "message"),
    [
        (Net.__init__, (), TypeError, "expected a class"),
        (type("Table", (dict,), {}), (), TypeError, "since it is a"),
        (object, (), TypeError, "cannot be registered"),
        (gt.Tensor, (), TypeError, "cannot be registered"),
        (Block, "head", ValueError, "no field 'head'"),
        (Block, [1], TypeError, "names of fields"),
    ],
)
def test_bad_registrations(cls, static, error, message):
    with pytest.raises(error, match=message):
        gt.tree.register(cls, static=static)


def test_a_saved_model_is_loaded_into_one_like_it(tmp_path):
    net = Net()
    net.bias += 7
    gt.save(tmp_path / "net", net)
    found = gt.load(tmp_path / "net")
    assert list(found["blocks"][0]) == ["weight", "heads", "name", "sizes", "dtype"]
    assert gt.tree.map(lambda _, saved: saved, Net(), found)(1.0) == 12
    with pytest.raises(ValueError, match="heads.*differ"):
        gt.tree.map(lambda _, saved: saved, Net(4), found)


def test_graphs_take_and_return_models(device):
    net, x = Net(), gt.ones(4)
    graph = gt.trace(gt.grad(loss), net, x)
    assert list(graph.inputs) == ["model.blocks.0.weight", "model.bias", "x"]
    found = graph(net, x)
    assert found.blocks[0].activation is net.blocks[0].activation and found.blocks[0].weight.tolist() == [2, 4, 0, 0]
    loaded = gt.Graph.from_bytes(graph.to_bytes())
    assert loaded(net, x)["blocks"][0]["weight"].tolist() == [2, 4, 0, 0]
    net.blocks[0].heads = 4
    with pytest.raises(ValueError, match="heads.*differ"):
        graph(net, x)
    with pytest.raises(ValueError, match="places.*differ"):
        graph(Net(), x)


def test_a_graph_gives_open_sizes_in_static_fields_and_refuses_tensors():
    graph = gt.trace(lambda x: Block(x + 1, x.shape[0]), gt.TensorSpec((None,), gt.float64))
    assert graph(gt.ones(3)).heads == 3

    def misplaced(x):
        net = Net()
        net.places = x + 1
        return net

    with pytest.raises(gt.TracingError, match="tensor in a static field"):
        gt.trace(misplaced, gt.ones(2))


@gt.tree.register(static=["label", "rule"])
@dataclasses.dataclass
class State:
    total: gt.Tensor
    turns: int = 0
    label: str = "state"
    rule: object = loss


@pytest.mark.parametrize(
    "wrap",
    [lambda f, x: f, lambda f, x: gt.jit(f, strict=True), lambda f, x: gt.Graph.from_bytes(gt.trace(f, x).to_bytes())],
    ids=["eager", "jit", "saved"],
)
def test_loops_carry_int_fields_and_scan_stacked_layers(wrap, device):
    def f(x):
        state = gt.while_loop(lambda s: s.turns < 3, lambda s: State(s.total * 2, s.turns + 1), State(x))
        stack = Block(gt.ones((2, 2)) * state.total, 1)
        return state.turns, gt.scan(lambda y, block: (block(y), None), x, stack)[0]

    turns, y = wrap(f, x := gt.ones(2))(x)
    assert turns == 3
    assert_same(y, np.full(2, 2 * (8 * 128.0) ** 2))


def test_a_loop_cannot_change_a_static_field():
    with pytest.raises(ValueError, match="label.*differ"):
        gt.while_loop(lambda s: s.turns < 1, lambda s: State(s.total, 1, "other"), State(gt.ones(())))
    with pytest.raises(ValueError, match="differ: a Tensor and a Tensor"):
        gt.while_loop(lambda s: s.turns < 1, lambda s: State(s.total, 1, s.total), State(gt.ones(()), 0, gt.ones(())))
