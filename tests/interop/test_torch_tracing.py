"""PyTorch's tracers record a call of our function, and never one run's results."""

import gc
import io
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gputensor as gt
from gputensor.interop import as_torch_function, from_torch_function

from ..exchange import torch_on
from ..support import python

torch = pytest.importorskip("torch")
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*(torch.jit|TorchScript|legacy).*")


class Model(torch.nn.Module):
    def __init__(self, f):
        super().__init__()
        self.f = f

    def forward(self, x):
        return self.f(x)


TRACERS = {
    "make_fx": lambda f, x: make_fx(f)(x),
    "fake": lambda f, x: make_fx(f, tracing_mode="fake")(x),
    "symbolic": lambda f, x: make_fx(f, tracing_mode="symbolic")(x),
    "pre_dispatch": lambda f, x: make_fx(f, pre_dispatch=True)(x),
    "jit": lambda f, x: torch.jit.trace(Model(f), x),
    "export": lambda f, x: torch.export.export(Model(f), (x,)).module(),
    "decomposed": lambda f, x: torch.export.export(Model(f), (x,)).run_decompositions({}).module(),
}


@pytest.fixture(params=TRACERS)
def trace(request):
    return TRACERS[request.param]


@pytest.fixture
def new(device):
    """Makes a different tensor each time."""
    torch_on(device)
    rng = np.random.default_rng(0)
    return lambda *shape: torch.tensor(rng.uniform(-2, 2, shape), device=str(device))


def products(x):
    y = x.copy()
    for i in range(1, len(x)):
        y[i] *= y[i - 1]
    return y


def test_a_graph_follows_its_input_and_has_gradients(trace, new):
    f = as_torch_function(lambda x, *, power: {"y": (products(x) ** power).T, "top": gt.argmax(x)})

    def ours(x):
        found = f(x.sin(), power=2)
        return found["y"].mul_(3).reshape(-1) + found["top"]

    def theirs(x):
        return 3 * (x.sin().cumprod(0) ** 2).T.reshape(-1) + x.sin().argmax()

    def derivatives(f, x):
        [slope] = torch.autograd.grad(f(x).sum(), x, create_graph=True)
        return f(x), slope, torch.autograd.grad(slope.square().sum(), x)

    graph, x = trace(ours, new(3, 2)), new(3, 2).requires_grad_()
    torch.testing.assert_close(derivatives(graph, x), derivatives(theirs, x))
    with torch.inference_mode():
        torch.testing.assert_close(graph(x), theirs(x))


@pytest.mark.parametrize("tracer", ["make_fx", "fake", "symbolic"])
def test_a_backward_pass_is_traced(tracer, new):
    def derivatives(f, x):
        x = x.detach().requires_grad_()
        [slope] = torch.autograd.grad(f(x).relu_().square().sum(), x, create_graph=True)
        return slope, torch.autograd.grad(slope.square().sum(), x)[0]

    graph, x = TRACERS[tracer](lambda x: derivatives(as_torch_function(products), x), new(3)), new(3)
    torch.testing.assert_close(graph(x), derivatives(lambda x: x.cumprod(0).clone(), x))


def test_a_fake_backward_pass_of_a_function_that_reads_values(new):
    f = as_torch_function(lambda x: x * x if gt.max(x) > 1 else 3 * x)
    graph = TRACERS["fake"](lambda x: torch.autograd.grad(f(x).sum(), x)[0], new(2).requires_grad_())
    assert [graph(new(2).fill_(value)).tolist() for value in (0, 2)] == [[3, 3], [4, 4]]


def test_the_backward_pass_of_an_earlier_call_is_traced(new):
    x = new(3).requires_grad_()
    y = as_torch_function(gt.sin)(x)
    graph, seed = make_fx(lambda seed: torch.autograd.grad(y, x, seed)[0])(new(3)), new(3)
    for _ in range(2):
        torch.testing.assert_close(graph(seed), seed * x.cos())


def test_a_traced_graph_compiles_whole(new):
    graph = make_fx(lambda x: as_torch_function(lambda x: products(x).T)(x * 2).reshape(-1))(new(3, 2))
    x = new(3, 2).requires_grad_()
    found = torch.compile(graph, backend="aot_eager", fullgraph=True)(x)
    expected = (x * 2).cumprod(0).T.reshape(-1)
    torch.testing.assert_close(*[(y, torch.autograd.grad(y.square().sum(), x)) for y in (found, expected)])


def test_a_traced_function_may_read_values_and_take_sizes(trace, new):
    def halved(x, count):
        while gt.max(gt.abs(x)) > 1:
            x = x / 2
        return x * count

    f = as_torch_function(halved)
    graph = trace(lambda x: f(x, x.shape[0]), new(2) / 4)
    assert graph(new(2).fill_(3)).tolist() == [1.5, 1.5]


def test_a_traced_function_may_call_pytorch(trace, new):
    graph, x = trace(as_torch_function(from_torch_function(torch.sin)), new(3)), new(3).requires_grad_()
    torch.testing.assert_close((graph(x), *torch.autograd.grad(graph(x).sum(), x)), (x.sin(), x.cos()))


def test_a_function_of_no_tensors_runs_at_each_call(trace, new, device):
    state = gt.zeros(3, device=device)
    graph, x = trace(lambda x: x + as_torch_function(lambda: state * 2)(), new(3)), new(3)
    state += 1
    torch.testing.assert_close(graph(x), x + 2)


@pytest.mark.parametrize("route", ["captured", "unwrapped", "from_torch_function"])
def test_a_traced_tensor_cannot_leave_by_another_route(trace, new, route):
    routes = {
        "captured": lambda x: as_torch_function(lambda: gt.asarray(x) * 2)(),
        "unwrapped": lambda x: torch.from_dlpack(gt.from_dlpack(x) * 2),
        "from_torch_function": lambda x: torch.from_dlpack(from_torch_function(lambda: x * 2)()),
    }
    with pytest.raises(BufferError, match="PyTorch is tracing.*as an argument"):
        trace(routes[route], new(3))
    assert gt.from_dlpack(new(3)).shape == (3,)


def test_other_threads_may_import_during_a_trace(trace):
    ones, found = torch.ones(2), []
    with ThreadPoolExecutor(1) as pool:
        trace(lambda x: found.append(pool.submit(gt.from_dlpack, ones).result()) or x * 2, torch.ones(3))
    assert found[0].tolist() == [1, 1]


def test_shapes_other_than_those_traced_are_refused(new):
    graph = TRACERS["symbolic"](as_torch_function(lambda x: x[x > 0]), new(3))
    assert graph(new(3).fill_(2)).tolist() == [2, 2, 2]
    for x in (new(3).fill_(-1), new(4).fill_(1)):
        with pytest.raises(ValueError, match=r"as_torch_function: PyTorch traced .*\(3,\).* Trace it for these"):
            graph(x)


def test_meta_tensors_give_shapes():
    x = torch.empty(4, 2, dtype=torch.bfloat16, device="meta", requires_grad=True)
    y, top = as_torch_function(lambda x: (products(x).T, gt.argmax(x, axis=1)))(x)
    y.sum().backward()
    found = [(each.shape, each.dtype, each.is_meta) for each in (y, top, x.grad)]
    assert found == [((2, 4), x.dtype, True), ((4,), torch.int64, True), ((4, 2), x.dtype, True)]


def test_a_backward_pass_with_no_tape_refuses_a_function_that_changes(new):
    rng, x, mask = gt.random.default_rng(0), new(3).requires_grad_(), gt.asarray([0, 0, -np.inf])
    with FlopCounterMode(display=False):
        as_torch_function(lambda x: gt.sin(x) + mask)(x).sum().backward()
        torch.testing.assert_close(x.grad, x.cos())
        with pytest.raises(RuntimeError, match="gave another gradient or result"):
            as_torch_function(lambda x: x * rng.random(3) + mask)(x).sum().backward()
            gt.synchronize()


def test_an_untraced_call_keeps_nothing_alive(new):
    scale = np.ones(3)
    with FlopCounterMode(display=False):
        as_torch_function(gt.multiply)(new(3), scale)
    as_torch_function(gt.multiply)(new(3), scale)
    scale = weakref.ref(scale)
    gc.collect()
    assert scale() is None


def test_a_saved_graph_runs_only_beside_its_function(tmp_path):
    x = torch.tensor([2.0, 3.0])
    torch.jit.save(TRACERS["jit"](as_torch_function(products), torch.ones(2)), path := str(tmp_path / "model.pt"))
    assert torch.jit.load(path)(x).tolist() == [2, 6]
    done = python(
        "import torch, gputensor as gt\n"
        "torch.jit.trace(gt.interop.as_torch_function(lambda x: -x), torch.ones(2))\n"
        f"torch.jit.load({path!r})(torch.ones(2))"
    )
    assert done.returncode and "not in this process" in done.stderr


@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx_export_is_refused(dynamo):
    with pytest.raises((TypeError, RuntimeError), match="as_torch_function: an ONNX model cannot hold"):
        torch.onnx.export(Model(as_torch_function(gt.sin)).eval(), (torch.ones(3),), io.BytesIO(), dynamo=dynamo)


def test_symbolic_trace_is_refused():
    with pytest.raises(TypeError, match="as_torch_function: torch.fx.symbolic_trace .* Use torch.export"):
        torch.fx.symbolic_trace(Model(as_torch_function(gt.sin)))
