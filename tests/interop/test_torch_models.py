"""A model that holds our function is compiled whole, pickled and copied."""

import collections
import copy
import dataclasses
import functools
import inspect
import pickle

import numpy as np
import pytest

import gputensor as gt
from gputensor.interop import as_jax_function, as_torch_function

from ..exchange import torch_on

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*")

in_one_graph = pytest.mark.skipif(torch.__version__ < "2.13", reason="fullgraph=True needs PyTorch 2.13")


@pytest.fixture
def new(device):
    """Makes a different tensor each time."""
    torch_on(device)
    rng = np.random.default_rng(0)
    return lambda *shape: torch.tensor(rng.uniform(-2, 2, shape), device=str(device), requires_grad=True)


@pytest.fixture
def whole():
    torch.compiler.reset()
    return functools.partial(torch.compile, backend="aot_eager", fullgraph=True)


def products(x):
    y = x.copy()
    for i in range(1, len(x)):
        y[i] *= y[i - 1]
    return y


@as_torch_function
def decorated(x):
    return products(x)


class Model(torch.nn.Module):
    def __init__(self, f):
        super().__init__()
        self.f, self.weight = f, torch.nn.Parameter(torch.tensor(1.5))

    def forward(self, x):
        return self.f(x * self.weight).sin()


class Scaled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale, self.held = 2, as_torch_function(self.times)

    def times(self, x):
        return x * self.scale

    @as_torch_function
    def method(self, x):
        return x + self.scale

    def forward(self, x):
        return self.method(self.held(x))


@dataclasses.dataclass(frozen=True)
class Pair:
    first: object
    second: object
    label: str = "pair"


Point = collections.namedtuple("Point", "x y")


def assert_alike(ours, theirs, x):
    torch.testing.assert_close(*[(y, torch.autograd.grad(y.square().sum(), x)) for y in (ours(x), theirs(x))])


@in_one_graph
def test_a_model_compiles_whole_for_each_shape(whole, new):
    compiled = whole(Model(as_torch_function(products)))
    for x in (new(3, 2), new(3, 2), new(4, 2)):
        assert_alike(compiled, Model(lambda x: x.cumprod(0)), x)


@in_one_graph
def test_each_function_has_its_own_graph(whole, new):
    x = new(3)
    for scale in (2, 3):
        f = as_torch_function(lambda x, scale=scale: x * scale)
        torch.testing.assert_close(whole(f, backend="eager")(x), x * scale)


@in_one_graph
def test_methods_compile_whole(whole, new):
    assert_alike(whole(Scaled()), lambda x: x * 2 + 2, new(3))


@in_one_graph
def test_containers_cross_a_compiled_call(whole, new):
    @as_torch_function
    def f(pair, power, *, options):
        y = pair.first.x[options["part"]] ** power * pair.first.y
        return {"pair": Pair([y.astype(options["dtype"])], Point(gt.argmax(y), None), pair.label + "s")}

    def ours(x):
        found = f(Pair(Point(x, scale), None), 2, options={"part": slice(1, None), "dtype": gt.float64})["pair"]
        assert found.label == "pairs" and found.second.y is None
        return found.first[0] + found.second.x

    def theirs(x):
        y = x[1:] ** 2 * x.new_tensor(scale)
        return y + y.argmax()

    compiled = whole(ours)
    for scale in (np.array([1.0, 2]), np.array([3.0, -1])):  # noqa: B007
        assert_alike(compiled, theirs, new(3))


@in_one_graph
def test_a_compiled_call_follows_its_other_arguments(whole, new, device):
    def times(scale):
        return lambda x: x * scale

    f, x = as_torch_function(lambda x, g, n: g(x) + n), new(3)
    compiled = whole(lambda x, g, n: f(x, g, n), backend="eager")
    double, kept = times(2), gt.ones(3, device=device)
    for g, scale, n in [(double, 2, 1), (times(3), 3, 1), (double, 2, 5), (double, 2, 0.5)]:
        torch.testing.assert_close(compiled(x, g, n), x * scale + n)
    for value in (1, 2):
        kept[...] = value
        torch.testing.assert_close(compiled(x, double, kept), x * 2 + value)


@in_one_graph
def test_a_compiled_function_may_read_values(whole, new):
    compiled = whole(Model(as_torch_function(lambda x: x * x if gt.max(x) > 0 else 3 * x)))
    for x in (new(3).abs(), -new(3).abs()):
        assert_alike(compiled, Model(lambda x: x * x if x.max() > 0 else 3 * x), x)


@in_one_graph
def test_torch_func_compiles_whole(whole, new):
    def slopes(f):
        return torch.vmap(torch.func.grad(lambda x: f(x).sin().sum()))

    x = new(4, 3).detach()
    torch.testing.assert_close(whole(slopes(decorated))(x), slopes(lambda x: x.cumprod(0))(x))


@in_one_graph
def test_a_strict_export_has_gradients_and_batches(new):
    model, theirs = Model(decorated), Model(lambda x: x.cumprod(0))
    graph = torch.export.export(model, (new(3),), strict=True).module()
    assert_alike(graph, theirs, new(3))
    assert_alike(torch.vmap(graph), torch.vmap(theirs), new(2, 3))


@in_one_graph
def test_what_one_graph_cannot_hold_is_refused(whole, new):
    class Options:
        def __init__(self):
            self.scale = 2

    f, x = as_torch_function(lambda x, options: x * options.scale), new(3)
    for g in (lambda x: as_torch_function(gt.sin)(x), lambda x: f(x, Options())):
        with pytest.raises(RuntimeError, match="as_torch_function: .* was made inside the compiled function"):
            whole(g)(x)
        torch.testing.assert_close(whole(g, fullgraph=False)(x), g(x))
    with pytest.raises(ValueError, match="let no result's shape depend on their values"):
        whole(as_torch_function(lambda x: x[x > 0]))(-x.abs())


@pytest.mark.parametrize("route", ["held", "method", "closure"])
@in_one_graph
def test_a_change_that_the_function_would_miss_is_refused(whole, new, route):
    model, x = Scaled(), new(3)
    f = as_torch_function(lambda x: x * model.scale) if route == "closure" else getattr(model, route)

    def step(x):
        model.scale = 5
        return f(x)

    with pytest.raises(RuntimeError, match="as_torch_function: the compiled function changes an object"):
        whole(step)(x)


def test_a_graph_that_may_break_keeps_the_tape(whole, new, device):
    rng, x = gt.random.default_rng(0, device), new(8)
    f = as_torch_function(lambda x: (x * rng.random(8))[x > 0])
    y = whole(lambda x: f(x * 2).sum(), fullgraph=False)(x)
    torch.testing.assert_close(torch.autograd.grad(y, x)[0] @ x, y)


@pytest.fixture(params=["pickle", "deepcopy"])
def clone(request):
    return copy.deepcopy if request.param == "deepcopy" else lambda x: pickle.loads(pickle.dumps(x))


@pytest.mark.parametrize("f", [decorated, as_torch_function(products), as_torch_function(functools.partial(products))])
def test_a_model_is_cloned(clone, new, f):
    model = Model(f)
    model(new(3))
    assert_alike(clone(model), Model(lambda x: x.cumprod(0)), new(3))


def test_a_cloned_method_belongs_to_the_clone(clone, new):
    model = clone(Scaled())
    model.scale = 5
    assert_alike(model, lambda x: x * 5 + 5, new(3))


def test_a_function_that_cannot_be_pickled_is_still_copied(new):
    for f in (lambda x: x * 2, gt.jit(lambda x: x * 2)):
        model = Model(as_torch_function(f))
        assert_alike(model, Model(lambda x: x * 2), new(3))
        assert_alike(copy.deepcopy(model), model, new(3))
        with pytest.raises((pickle.PicklingError, AttributeError), match="lambda"):
            pickle.dumps(model)


def test_a_jax_function_is_cloned(clone):
    jax = pytest.importorskip("jax")
    assert clone(as_jax_function(products))(jax.numpy.asarray([2.0, 3])).tolist() == [2, 6]


def test_a_wrapper_is_like_its_function():
    assert (decorated.__name__, str(inspect.signature(decorated))) == ("decorated", "(x)")
    assert torch.jit.trace(decorated, torch.ones(2))(torch.tensor([2.0, 3])).tolist() == [2, 6]
