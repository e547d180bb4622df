"""What `jit` promises: the eager meaning, a bounded cache, and errors that say what to do."""

import dataclasses
import functools
import gc
import pickle
import threading
import warnings
import weakref

import numpy as np
import pytest

import gputensor as gt
import gputensor.numpy as gnp
from gputensor._jit import engines

from ..support import assert_same


def counted(f):
    """The function, and a list that gets an entry each time that its Python code runs."""
    runs = []

    @functools.wraps(f)
    def function(*args, **kwargs):
        runs.append(1)
        return f(*args, **kwargs)

    return function, runs


@pytest.fixture(params=["fused", "interpret"])
def jit(request):
    return functools.partial(gt.jit, engine=request.param)


def test_floats_are_weak_inputs_and_the_rest_is_static(device, jit):
    f, runs = counted(lambda x, scale, power: (x * (scale + 1)) ** power)
    compiled, x = jit(f), gt.asarray([1, 2], dtype=gt.float32)
    assert_same(compiled(x, 1.0, 2), np.float32([4, 16]))
    assert_same(compiled(x, 2.0, 2), np.float32([9, 36]))
    assert len(runs) == 1
    assert_same(compiled(x, 2.0, 1), np.float32([3, 6]))
    assert_same(compiled(np.array([1.0]), 2.0, 1), [3.0])
    assert len(runs) == 3


def test_static_arguments_that_are_equal_but_differ(jit):
    compiled, x = jit(lambda x, k: x / k, static_argnames="k"), gt.ones(1)
    assert [float(compiled(x, k)[0]) for k in (0.0, -0.0)] == [np.inf, -np.inf]
    plus = jit(lambda x, k: x + k)
    assert [plus(gt.asarray([True]), k).dtype for k in (True, 1)] == [gt.bool, gt.int64]


def test_containers_keywords_and_other_results(jit):
    @dataclasses.dataclass
    class Pair:
        left: object
        right: object

    @jit
    def f(pair, *, extra):
        return {"pair": Pair(pair.right[0] + extra["a"], None), "text": "kept", "twice": pair.left * 2}

    for scale in (1.5, 2.5):
        found = f(Pair(scale, [gt.ones(2)]), extra={"a": np.arange(2.0)})
        assert (found["text"], found["twice"], found["pair"].right) == ("kept", 2 * scale, None)
        assert_same(found["pair"].left, [1.0, 2.0])


def test_methods_and_nesting(device, jit):
    class Scaler:
        factor = gt.asarray(3.0)

        @jit
        def apply(self, x):
            return x * self.factor

    scaler = Scaler()
    outer = gt.jit(lambda x: scaler.apply(gt.exp(x)) + 1)
    assert_same(outer(gt.zeros(2)), [4.0, 4.0])
    assert outer.explain(gt.zeros(2)) == "kernel over [2]: exp, multiply, add"


def test_a_captured_tensor_is_an_input_by_identity(device, jit):
    weight = gt.ones(2)
    compiled = jit(lambda x: x * weight)
    assert_same(compiled(gt.ones(2)), [1.0, 1.0])
    weight += 1
    assert_same(compiled(gt.ones(2)), [2.0, 2.0])
    weight = gt.zeros(2)
    assert_same(compiled(gt.ones(2)), [0.0, 0.0])


OFFSET = 1.0


def test_rebinding_a_global_retraces(jit, monkeypatch):
    compiled = jit(gt.value_and_grad(lambda x: x + OFFSET))
    assert compiled(gt.zeros(()))[0] == 1
    monkeypatch.setitem(globals(), "OFFSET", 5.0)
    assert compiled(gt.zeros(()))[0] == 5


def test_a_tensor_made_inside_starts_afresh_on_every_call(device, jit):
    @jit
    def f(x):
        total = gt.asarray([1.0, 2.0])
        total += x
        return total, gt.asarray([7, 8])

    for _ in range(2):
        total, fixed = f(gt.ones(2))
        assert (total.tolist(), fixed.tolist()) == ([2, 3], [7, 8])
        fixed += 1


def test_writes_to_arguments_and_captured_tensors(device, jit):
    count = gt.zeros((), dtype=gt.int64)

    @jit
    def clip(x, limit):
        x[x > limit] = limit
        count[...] += 1

    x = gt.arange(6.0).reshape(2, 3)
    clip(x[:, 1:], 3.5)
    clip(x[:, 1:], 1.5)
    assert (x.tolist(), int(count)) == ([[0, 1, 1.5], [3, 1.5, 1.5]], 2)


def test_arguments_that_share_memory(device, jit):
    @jit
    def f(a, b):
        a += 1
        return b * 1

    x = gt.zeros(3)
    assert f(gt.zeros(3), x).tolist() == [0, 0, 0]
    assert f(x, x).tolist() == [1, 1, 1]
    assert f(x[1:], x[:2]).tolist() == [1, 2]
    assert f(x[:2], x[1:]).tolist() == [3, 2]


@pytest.mark.parametrize("share", [gt.from_dlpack, gt.asarray])
def test_two_imports_of_one_array(jit, share):
    def f(a, b):
        a += 1
        return b * 1

    host = np.zeros(3)
    assert jit(f)(share(host), share(host)).tolist() == [1, 1, 1]
    assert jit(f)(share(host[:1]), share(host[1:])).tolist() == [1, 1]
    with pytest.raises(ValueError, match="shares memory with another"):
        gt.trace(f, host, host)(share(host), share(host))


def test_results_alias_only_what_they_alias_eagerly(device, jit):
    x = gt.zeros(3)
    same, view, copy, first, second = jit(lambda x: (x, x[1:], x * 1, x + 1, x + 1))(x)
    assert same is x
    view += 1
    copy += 5
    first += 1
    assert (x.tolist(), second.tolist()) == ([0, 1, 1], [1, 1, 1])


def test_a_full_reduction_is_a_scalar(jit):
    before = total = jit(gt.sum)(gt.ones(3))
    total += 1
    assert (before, total) == (3, 4)


def test_writing_to_a_read_only_argument(device, jit):
    with pytest.raises(ValueError, match="read-only"):
        jit(lambda x: x.__iadd__(1))(gt.broadcast_to(gt.ones(1), (2, 3)))


def test_a_compiled_write_spares_what_a_tape_saved(device, jit):
    x, bump = gt.ones(2), jit(lambda x: x.__iadd__(1))
    pullback = gt.vjp(lambda w: x * w, gt.ones(2))[1]
    bump(x)
    assert (pullback(gt.ones(2))[0].tolist(), x.tolist()) == ([1, 1], [2, 2])


@pytest.mark.parametrize("make", [lambda p: gt.optim.Adam(p, 0.1), lambda p: gt.optim.SGD(p, 0.1, momentum=0.9)])
def test_an_optimiser_and_its_schedule(device, make):
    def train(wrap):
        params = {"w": gt.asarray([1.0, -2.0])}
        optimiser = make(params)
        step = wrap(lambda x: optimiser.step(gt.grad(lambda p: gt.sum((p["w"] - x) ** 2))(params)))
        for turn in range(4):
            optimiser.lr = 0.1 / (turn + 1)
            step(gt.ones(2))
        return params["w"]

    assert_same(train(gt.jit), train(lambda f: f).numpy(), 4)


def test_random_draws_are_fresh_and_follow_the_eager_stream(device, jit):
    ours, eager = gt.random.default_rng(3), gt.random.default_rng(3)
    draw = jit(lambda x: x + ours.random(4) * ours.random(4))
    for _ in range(3):
        assert_same(draw(gt.zeros(4)), (eager.random(4) * eager.random(4)).numpy())
    with pytest.raises(gt.TracingError, match=r"gt\.random"):
        jit(lambda: gnp.random.rand(3))()


@pytest.mark.parametrize("order", ["jgg", "gjg", "ggj", "jgjgj"])
def test_transforms_compose_in_any_order(device, order):
    f = lambda x: gt.sin(x) * x
    for letter in reversed(order):
        f = gt.jit(f) if letter == "j" else gt.grad(f)
    assert_same(f(gt.asarray(0.5)), 2 * np.cos(0.5) - 0.5 * np.sin(0.5), 8)


def test_forward_mode_jacobians_and_tapes():
    f, x = lambda x: gt.cumulative_sum(x * x), gt.asarray([1.0, 2.0])
    for jacobian in (gt.jit(gt.jacobian(f)), gt.jacobian(gt.jit(f))):
        assert_same(jacobian(x), [[2.0, 0.0], [2.0, 4.0]])
    assert_same(gt.jvp(gt.jit(f), (x,), (x,))[1], [2.0, 10.0])
    with gt.GradientTape() as tape:
        tape.watch(x)
        y = gt.jit(lambda: gt.sum(f(x)))()
    assert_same(tape.gradient(y, x), [4.0, 4.0])


def test_a_custom_gradient_survives_tracing(device):
    @gt.custom_gradient
    def halved(x):
        y = gt.exp(x)
        return y, lambda g: g * y / 2

    x, f = gt.zeros(2), lambda x: gt.sum(halved(x))
    for slope in (gt.grad(gt.jit(f)), gt.jit(gt.grad(f)), gt.grad(gt.trace(f, x))):
        assert_same(slope(x), [0.5, 0.5])


def test_fusion_changes_no_rounding(device, jit):
    a, b = gt.asarray([4097.0], dtype=gt.float32), gt.asarray([4099.0], dtype=gt.float32)
    assert jit(lambda a, b, c: a * b - c * b)(a, b, a.copy()).tolist() == [0]
    logits = gt.asarray([1e10, 2e10, 3.3e10], dtype=gt.float32)
    assert jit(lambda x: gt.nn.softmax(x * 0.7))(logits).tolist() == [0, 0, 1]
    half, chain = gt.asarray(np.linspace(-3, 3, 50), dtype=gt.bfloat16), lambda x: (x * 1.7 + x) * x - 0.3
    assert_same(jit(chain)(half), chain(half).numpy())
    assert not np.signbit(jit(lambda x: x + 0)(gt.asarray([-0.0])).numpy())


@pytest.mark.parametrize(
    ("f", "cure"),
    [
        (lambda x, s: x if x[0] > 0 else -x, r"gt\.cond"),
        (lambda x, s: x[x > 0], r"gt\.where"),
        (lambda x, s: gt.unique_values(x), r"gt\.where"),
        (lambda x, s: gt.repeat(x, x.astype(gt.int64)), r"gt\.where"),
        (lambda x, s: float(x[0]), "outside"),
        (lambda x, s: np.asarray(x), "outside"),
        (lambda x, s: np.from_dlpack(x), "outside"),
        (lambda x, s: x if s > 0 else -x, "static_argnames"),
    ],
)
def test_what_needs_a_value_names_the_line_and_the_cure(f, cure):
    with pytest.raises(gt.TracingError, match=rf"(?s)test_jit\.py:{f.__code__.co_firstlineno}\b.*{cure}"):
        gt.jit(f)(gt.ones(2), 1.0)


def test_a_captured_value_cannot_be_frozen_by_reading_it():
    flag = gt.asarray(True)
    with pytest.raises(gt.TracingError):
        gt.jit(lambda x: x if flag else -x)(gt.ones(2))


def test_a_caught_error_leaves_the_trace_valid(device):
    @gt.jit
    def f(x):
        y = x + 1
        for probe in (bool, np.asarray, gt.nonzero, lambda y: y + gt.ones(7)):
            with pytest.raises(ValueError):
                probe(y)
        assert "traced" in repr(y)
        return y * 2

    assert_same(f(gt.ones(2)), [4.0, 4.0])


@pytest.mark.parametrize("size", [2, 1 << 17])
def test_a_leaked_tracer(device, size):
    leaked = []
    gt.jit(lambda x, s: leaked.extend([x + 1, s]))(gt.ones(size), 1.0)
    (y, s), real = leaked, gt.ones(size)
    uses = [gt.exp, gt.sum, gt.sort, np.asarray, np.from_dlpack, pickle.dumps, gt.jit(gt.exp), lambda y: y[0]]
    uses += [lambda y: y[1:], lambda y: real + y, lambda y: y @ y, real.__iadd__, lambda y: y.__iadd__(1)]
    uses += [lambda y: gt.jit(lambda: y * 2)(), lambda y: real.__setitem__(..., y), lambda y: gt.concat([y, y])]
    for use in [*uses, lambda _: real * s, lambda _: gt.jit(lambda: real * s)()]:
        with pytest.raises(gt.TracingError):
            use(y)
    assert bool(gt.all(real == 1))


def test_an_error_in_the_data_has_the_line_that_was_traced(jit):
    pick = lambda x, i: x[i]
    with pytest.raises(IndexError) as caught:
        jit(pick)(gt.ones(3), gt.asarray([5]))
    assert f"test_jit.py:{pick.__code__.co_firstlineno}" in caught.value.__notes__[0]


def test_changing_a_container_is_an_error():
    with pytest.raises(gt.TracingError, match="changed a list, dict"):
        gt.jit(lambda state: state.update(x=state["x"] + 1))({"x": gt.ones(1)})


def test_bad_arguments():
    with pytest.raises(TypeError, match="expected a function"):
        gt.jit(3)
    with pytest.raises(ValueError, match="no engine named 'fast'"):
        gt.jit(gt.exp, engine="fast")
    with pytest.raises(ValueError, match="'y'"):
        gt.jit(lambda x: x, static_argnames=["y"])
    with pytest.raises(TypeError, match="must be hashable"):
        gt.jit(lambda x: x)({1})


def test_retracing_warns_once_and_the_cache_is_bounded():
    class Key:
        pass

    compiled, x, keys = gt.jit(lambda x, option: x + 1, engine="interpret"), gt.ones(1), []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(200):
            compiled(x, key := Key())
            keys.append(weakref.ref(key))
    (warning,) = caught
    assert "'option' changed" in str(warning.message) and warning.filename == __file__
    gc.collect()
    assert sum(each() is not None for each in keys) <= 65


def test_a_compiled_function_keeps_no_argument_alive():
    compiled, x = gt.jit(gt.value_and_grad(lambda x: gt.sum(x * x))), gt.ones(3)
    reference = weakref.ref(x)
    compiled(x)
    del x
    assert reference() is None


def test_threads_share_one_trace():
    f, runs = counted(lambda x: gt.sum(gt.exp(x) * 0 + x))
    compiled, barrier, found = gt.jit(f), threading.Barrier(4), {}

    def work(number):
        with gt.Context("cpu"):
            x = gt.full(1 << 16, float(number))
            barrier.wait()
            found[number] = {float(compiled(x)) for _ in range(50)}

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    assert (found, len(runs)) == ({number: {number * 65536.0} for number in range(4)}, 1)


def test_another_engine(monkeypatch):
    monkeypatch.setattr(engines, "ENGINES", dict(engines.ENGINES))
    monkeypatch.setattr("gputensor._jit.compiling.ENGINES", engines.ENGINES)
    seen = []
    gt.register_engine("spy", lambda graph: seen.append([node.op for node in graph.nodes]) or graph)
    x = gt.ones(2)
    compiled = gt.jit(lambda x, s: gt.exp(x.__imul__(s)), engine="spy")
    assert_same(compiled(x, 0.0), [1.0, 1.0])
    assert x.tolist() == [0, 0] and len(seen) == 1 and "exp" in seen[0]
    for name in ("spy", "fused"):
        with pytest.raises(ValueError, match="already"):
            gt.register_engine(name, lambda graph: graph)
    gt.register_engine("wrong", lambda graph: lambda x: [x[:1]])
    with pytest.raises(ValueError, match="engine 'wrong'"):
        gt.jit(gt.exp, engine="wrong")(x)


def test_the_kernels_can_be_read(device):
    (source,) = gt.jit(lambda x: gt.relu(x) + 1).kernels(gt.ones(5000))
    assert ("define void @kernel" if device == "cpu" else "__global__") in source


def test_several_devices(two_gpus):
    first, second = two_gpus
    y = gt.jit(lambda x: gt.exp(x).to_device(second) + 1)(gt.zeros(2, device=first))
    assert (y.device, y.tolist()) == (second, [2, 2])
    with pytest.raises(gt.DeviceError, match="cuda:0 and cuda:1"):
        gt.jit(gt.add)(gt.zeros(2), y)


def test_scipy_can_be_compiled():
    from ..support import python

    done = python(
        """
import numpy as np, scipy.special, scipy.stats, gputensor as gt
x = np.random.default_rng(0).normal(size=(3, 50))
for f in (scipy.special.logsumexp, scipy.special.softmax, scipy.stats.zscore):
    np.testing.assert_allclose(gt.jit(lambda x: f(x, axis=1))(gt.asarray(x)).numpy(), f(x, axis=1), 1e-12)
""",
        SCIPY_ARRAY_API="1",
        GPUTENSOR_DEVICE="cpu",
    )
    assert done.returncode == 0, done.stderr
