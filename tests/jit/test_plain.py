"""What cannot be compiled runs as plain Python, once, and the array ops between its steps are still fused."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

import gputensor as gt
import gputensor.numpy as np

from .. import graphs
from ..support import assert_same

pytestmark = pytest.mark.lenient
LARGE = 1 << 16


@pytest.fixture
def stretches(monkeypatch):
    """Gets the ops of each stretch that is compiled."""
    from gputensor._jit import lazy

    found, fused = [], lazy.ENGINES["fused"]
    spy = lambda traced: found.append([x.op.name for x in traced.program.nodes if x.inputs]) or fused(traced)
    monkeypatch.setattr(lazy, "ENGINES", {"fused": spy})
    return found


@pytest.mark.parametrize(
    ("f", "reason"),
    [
        (lambda x: x[x > 0] @ x[x > 0], "shape"),
        (lambda x: gt.unique_values(x), "shape"),
        (lambda x: np.bincount(x.astype(int)), "value"),
        (lambda x: numpy.asarray(x).sum(), "numpy.asarray"),
        (lambda x: x + id(x) % 1, "calls id"),
        (lambda x: [1, 2][x.argmax()], "value"),
    ],
)
def test_explain_and_strict_say_where_and_why(f, reason):
    x, pattern = gt.ones(2), rf"because .*{reason}.*, at .*test_plain\.py:{f.__code__.co_firstlineno}$"
    assert numpy.array_equal(gt.jit(f)(x), f(x))
    with pytest.raises(gt.TracingError, match=pattern) as caught:
        gt.jit(f, strict=True)(x)
    assert str(caught.value).partition("because")[2] in gt.jit(f).explain(x)


def test_nothing_is_done_twice(device, capsys):
    log, items, total = [], iter(range(9)), gt.zeros(2)

    @gt.jit
    def f(x):
        log.append("start")
        total[:] += x
        print("before")
        return x + next(items)

    assert [f(gt.ones(2)).tolist() for _ in range(3)] == [[1, 1], [2, 2], [3, 3]]
    assert (log, total.tolist(), capsys.readouterr().out) == (["start"] * 3, [3, 3], "before\n" * 3)


def test_a_rare_path_is_left_to_python_and_the_rest_is_compiled(tmp_path, programs):
    @gt.jit
    def f(x):
        x *= 2
        if x[0] > 10:
            gt.save(tmp_path / "diverged", x)
        return x + 1

    x = gt.ones(1)
    assert [f(x).item() for _ in range(4)] == [3, 5, 9, 17] and gt.load(tmp_path / "diverged").item() == 16
    assert len(programs) == 1 and "plain Python takes over if it calls" in f.explain(x)


def test_the_stretches_are_fused(device, stretches):
    def f(x, u, scale):
        y = gt.exp(-x) * scale + 1
        shift = numpy.median(y.numpy())
        u += gt.tanh(y.copy() - shift) * 2
        return gt.sum(x * u)

    compiled, x, u, v = gt.jit(f), gt.linspace(0, 1, LARGE), gt.zeros(LARGE), gt.zeros(LARGE)
    for scale in 1.0, 2.0, 3.0:
        assert compiled(x, u, scale).item() == pytest.approx(f(x, v, scale).item(), rel=1e-12)
    assert ["negative", "exp", "multiply", "add"] in stretches and len(stretches) == 3
    assert any(ops[-2:] == ["add", "assign"] for ops in stretches)


def test_put_off_ops_see_the_values_of_their_own_time(device):
    def f(x):
        first = x * 2 + 1
        x[::2] = -1
        second = x * 2 + 1
        with ThreadPoolExecutor(1) as pool:
            pool.submit(x.__iadd__, 5).result()
            third = x * 2 + 1
            fourth = pool.submit(lambda: third * 1).result()
        fifth = x * 2 + 1
        gt.jit(lambda x: x.__imul__(0))(x)
        return first, second, fourth, fifth, x

    compiled = gt.jit(f)
    for _ in range(3):
        assert [y[:2].tolist() for y in compiled(gt.ones(LARGE))] == [y[:2].tolist() for y in f(gt.ones(LARGE))]


def test_gradients_inside_plain_python(device):
    def f(x):
        threading.get_ident()
        return gt.value_and_grad(lambda x: gt.sum(gt.tanh(x * 2) * x))(x)

    compiled, x = gt.jit(f), gt.linspace(0, 1, LARGE)
    for _ in range(3):
        for found, expected in zip(compiled(x), f(x)):
            assert_same(found, expected.numpy(), 16)


def test_random_graphs_equal_eager(monkeypatch, stretches, exhaustive):
    monkeypatch.setattr("gputensor._jit.lazy._LARGE", 1)
    monkeypatch.setattr("gputensor._jit.lazy._OVERHEAD", -1)
    for seed in range(2000 if exhaustive else 25):
        f, given, same = graphs.graph(seed), graphs.arguments(seed), graphs.arguments(seed)
        compiled = gt.jit(lambda *args, f=f: threading.get_ident() and f(*args))
        for _ in range(2):
            assert [x.tolist() for x in (*compiled(*given), *given)] == [x.tolist() for x in (*f(*same), *same)], seed
            for x in (*given, *same):
                x %= graphs.MODULUS
    assert len(stretches) > 25


def test_a_signature_that_never_repeats_is_seldom_compiled(programs):
    f = gt.jit(lambda x: x * 2, engine="interpret")
    assert all(f(gt.ones(size)).sum() == 2 * size for size in range(3000))
    assert len(programs) < 16
    programs.clear()
    for _ in range(20_000):
        if f(gt.ones((2, 2))) is not None and programs:
            break
    assert len(programs) == 1
