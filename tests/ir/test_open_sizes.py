"""A graph with open sizes gives what its function gives at those sizes, or refuses them. It never guesses."""

import ast
import re
import warnings
import zlib

import numpy as np
import pytest

import gputensor as gt
import gputensor.numpy as gnp
from gputensor._core.symbolic import Symbol, larger, resolve, same, smaller, surely

from ..jit.test_numpy import LINES, expressions

N, M = gt.TensorSpec(["n"], gt.float64), gt.TensorSpec(["m"], gt.float64)


@pytest.mark.parametrize("compare", [gnp.array_equal, gnp.array_equiv, lambda a, b: a.shape == b.shape])
def test_sizes_that_were_taken_to_differ_must_differ(compare):
    graph = gt.trace(compare, N, M)
    assert not graph(gt.ones(2), gt.ones(3))
    with pytest.raises(ValueError, match=r"traced for sizes where eq\(n, m\) is False"):
        graph(gt.ones(3), gt.ones(3))


@pytest.mark.parametrize("three", [3, 3.0, np.int64(3)])
def test_any_kind_of_number_is_compared(three):
    graph = gt.trace(lambda x: x if x.shape[0] == three else -x, N)
    assert graph(gt.ones(2)).tolist() == [-1, -1]
    with pytest.raises(ValueError, match="traced for sizes"):
        graph(gt.ones(3))


@pytest.mark.parametrize("look_up", [lambda n: {3: 1}.get(n, 0), lambda n: (n,) in {(3,)}])
def test_a_size_that_is_not_known_is_no_key(look_up):
    with pytest.raises(gt.TracingError, match="the value of n is needed"):
        gt.trace(lambda x: x * look_up(x.shape[0]), N)
    with pytest.raises(gt.TracingError, match="differs between the components"):
        look_up(gt.parallel.ParallelDevice(["cpu", "cpu"]).shard(gt.ones(5)).shape[0])


@pytest.mark.parametrize(
    "f",
    [
        lambda x: gt.nn.softmax(x[:, None] * x).sum(0) + x.reshape(-1, 1)[:, 0],
        lambda x: gnp.einsum("i,j->i", x, x) + gt.stack([x, gt.flip(x)]).T @ gt.ones(2),
        lambda x: gnp.pad(x, 1)[1:-1] + gnp.sum(x, initial=1) + gnp.take(x, gnp.lexsort((x, -x))),
    ],
)
def test_our_own_shortcuts_assume_nothing(f):
    for g in (f, gt.grad(lambda x: f(x).sum())):
        graph = gt.trace(g, N)
        for size in (1, 2, 5):
            np.testing.assert_allclose(graph(x := gt.linspace(1, 2, size)), g(x), atol=1e-12)


def values(f, arrays):
    try:
        return [np.asarray(each) for each in gt.tree.leaves(f(*[gt.asarray(x, copy=True) for x in arrays]))]
    except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError):
        return None


def disagreements(source, data, module):
    code = ast.parse(source)
    used = sorted({node.id for node in ast.walk(code) if isinstance(node, ast.Name)} & set(data))

    def f(*tensors):
        names = dict(zip(used, tensors)) | {"np": module, "nan": np.nan, "inf": np.inf}
        exec(ast.unparse(code.body[:-1]), names)
        return eval(ast.unparse(code.body[-1]), names)

    try:
        graph = gt.trace(f, *[gt.TensorSpec([f"n{n}" for n in data[x].shape], data[x].dtype) for x in used])
    except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError):
        return
    for size in (0, 1, 4):
        arrays = [np.resize(data[x], [size] * data[x].ndim) for x in used]
        wanted, found = values(f, arrays), values(lambda *given: graph._replay(list(given), []), arrays)
        for a, b in zip(wanted or (), found or ()):
            if a.dtype.kind in "biufc" and not (a.shape == b.shape and np.allclose(a, b, 1e-3, equal_nan=True)):
                yield source, size


# Text shows that a tensor is traced. Host memory is copied, and an argument's flags are the function's own.
DIFFERENT = re.compile(r"^(f?'.*[{%]|str\()|frombuffer|setflags")


@pytest.mark.parametrize("part", range(4))
def test_the_expressions_of_the_numpy_tests(part):
    sources = [(x, data, module) for line, data, module in LINES for x in expressions(line)]
    # The strides along an axis of one element or none mean nothing, and nor do the values of `empty`.
    vague = lambda x: DIFFERENT.search(x) or any(word in x for word in ("strides", "isfortran", "flags.", "empty"))
    chosen = [each for each in sources if zlib.crc32(each[0].encode()) % 4 == part and not vague(each[0])]
    with warnings.catch_warnings(action="ignore"):
        assert [found for each in chosen for found in disagreements(*each)] == []


def random_size(rng, names, depth):
    """A function of sizes, as source."""
    if not depth:
        return str(rng.choice([*names, *names, 1, 2, 3]))
    a, b = (random_size(rng, names, depth - rng.integers(1, depth + 1)) for _ in range(2))
    k = rng.choice([2, 3, 4, -2])
    forms = [f"{a} + {b}", f"{a} - {b}", f"{a} * {k}", f"{a} // {k}", f"{a} % {k}", f"{a} * {b}", f"abs({a})"]
    return "(" + rng.choice([*forms, f"larger({a}, {b})", f"smaller({a}, {b})", f"{a} // (abs({b}) + 1)"]) + ")"


def test_arithmetic_on_sizes_is_pythons_and_its_proofs_hold():
    rng, proofs = np.random.default_rng(0), 0
    for _ in range(600):
        source = random_size(rng, ["n", "m"], 3)
        size = eval(source, {"n": Symbol("n"), "m": Symbol("m"), "larger": larger, "smaller": smaller})
        proofs += (is_proved := surely(0, size))
        for n, m in rng.integers(0, 12, (12, 2)).tolist():
            wanted = eval(source, {"n": n, "m": m, "larger": max, "smaller": min})
            assert resolve(size, {"n": n, "m": m}) == wanted, (source, size, n, m)
            assert wanted >= 0 or not is_proved, source
    assert proofs > 300


def test_sizes_that_are_equal_are_spelled_alike():
    n, m = Symbol("n"), Symbol("m")
    assert same(((n - 1) // 2 + 1 - 1) // 2 + 1, (n + 3) // 4) and same((4 * n + 2) // 8, n // 2)
    assert same(n // 2 * 2 + n % 2, n) and same((n * m + n) // (m + 1), n)
    assert same(larger(n, m), larger(m, n)) and same(larger(n, smaller(n, 512)), n)
    assert not same(n // 2, Symbol("n//2"))


@pytest.mark.parametrize("step", [2, 3, -1, -2])
@pytest.mark.parametrize("start", [None, 1, -3])
@pytest.mark.parametrize("stop", [None, -1, 4])
def test_slices_with_steps(start, stop, step):
    f = lambda x: x[start:stop:step] * 2
    graph = gt.Graph.from_bytes(gt.trace(f, N).to_bytes())
    for size in range(10):
        x = gt.arange(float(size))
        try:
            found = graph._replay([x], [])
        except ValueError as error:
            assert size < 8 and "traced for sizes" in str(error)
        else:
            assert found.tolist() == f(x).tolist()


def test_strided_layers_and_their_gradients(device):
    weight = gt.asarray(np.random.default_rng(0).normal(size=(2, 2, 3, 3)), device=device)

    def f(x):
        x = gt.nn.max_pool(gt.nn.conv(x, weight, stride=2, padding=1), 3, stride=2, padding=1)
        return gt.nn.avg_pool(x, 2)

    with gt.Context(device=device):
        spec = gt.TensorSpec(("b", 2, "h", "w"), gt.float64)
        assert gt.trace(f, spec).outputs.shape == ("b", 2, "(h + 3)//8", "(w + 3)//8")
        for g in (f, gt.grad(lambda x: (f(x) ** 2).sum())):
            graph = gt.Graph.from_bytes(gt.trace(g, spec).to_bytes())
            for shape in (1, 2, 9, 16), (2, 2, 14, 5):
                x = gt.asarray(np.random.default_rng(1).normal(size=shape))
                np.testing.assert_allclose(graph(x).tolist(), g(x).tolist(), atol=1e-12)


def test_a_reshape_that_needs_a_whole_quotient_checks_each_call(device):
    with gt.Context(device=device):
        graph = gt.trace(gt.grad(lambda x: x.reshape(-1, 2).prod(axis=1).sum()), N)
        assert graph(gt.arange(4.0)).tolist() == [1, 0, 3, 2]
        with pytest.raises(ValueError, match=r"shape \(5,\) does not match \(4,\)"):
            graph(gt.arange(5.0))


def test_an_open_stop_lies_inside_a_fixed_axis(device):
    def f(x):
        padded = gt.zeros(5)
        padded[: x.shape[0]] = x + table[: x.shape[0]]
        return padded

    with gt.Context(device=device):
        table = gt.arange(5.0)
        graph = gt.Graph.from_bytes(gt.trace(f, N).to_bytes())
        assert graph(gt.ones(2)).tolist() == [1, 2, 0, 0, 0] and graph(gt.ones(5)).tolist() == [1, 2, 3, 4, 5]
        with pytest.raises(ValueError, match=r"shape \(5,\) does not match \(6,\)"):
            graph(gt.ones(6))


def test_what_a_loops_body_assumes_is_checked():
    step = lambda state, _: (state + (1 if state.shape[0] > 3 else -1), None)
    graph = gt.trace(lambda x: gt.scan(step, x, length=2)[0], N)
    assert graph(gt.zeros(4)).tolist() == [2] * 4
    with pytest.raises(ValueError, match="traced for sizes"):
        graph(gt.zeros(2))
