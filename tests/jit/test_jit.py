"""What `jit` promises: the eager meaning of tensors, and a bounded cache."""

import dataclasses
import functools
import gc
import pickle
import threading
import weakref

import numpy as np
import pytest

import gputensor as gt
from gputensor._jit import engines
from gputensor._jit.compiling import Specialised

from ..support import assert_same


@pytest.fixture(params=["fused", "interpret"])
def jit(request):
    return functools.partial(gt.jit, engine=request.param)


def test_floats_are_weak_inputs_and_an_integer_becomes_one_once_it_changes(device, jit, programs):
    compiled, x = jit(lambda x, scale, power: (x * (scale + 1)) ** power), gt.asarray([1, 2], dtype=gt.float32)
    assert_same(compiled(x, 1.0, 2), np.float32([4, 16]))
    assert_same(compiled(x, 2.0, 2), np.float32([9, 36]))
    assert len(programs) == 1
    for power in 1, 3, 0:
        assert_same(compiled(x, 2.0, power), np.float32([3, 6]) ** power, 2)
    assert len(programs) == 2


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


@pytest.mark.lenient
@pytest.mark.parametrize("size", [2, 1 << 17])
def test_a_leaked_tracer(device, size):
    leaked = []
    Specialised(lambda tensors, numbers: leaked.extend([tensors[0] + 1, *numbers]))([gt.ones(size)], [1.0])
    (y, s), real = leaked, gt.ones(size)
    uses = [gt.exp, gt.sum, gt.sort, np.asarray, np.from_dlpack, pickle.dumps, gt.jit(gt.exp), lambda y: y[0]]
    uses += [lambda y: y[1:], lambda y: real + y, lambda y: y @ y, real.__iadd__, lambda y: y.__iadd__(1)]
    uses += [lambda y: gt.jit(lambda: y * 2)(), lambda y: real.__setitem__(..., y), lambda y: gt.concat([y, y])]
    for use in [*uses, lambda _: real * s, lambda _: gt.jit(lambda: real * s)()]:
        with pytest.raises(gt.TracingError):
            use(y)
    assert bool(gt.all(real == 1))


def test_an_error_in_the_data_has_the_users_line(jit):
    pick = lambda x, i: x[i]
    with pytest.raises(IndexError) as caught:
        jit(pick)(gt.ones(3), gt.asarray([5]))
    assert pick.__code__ in [entry.frame.code.raw for entry in caught.traceback]
    with pytest.raises(IndexError) as caught:
        gt.trace(pick, gt.ones(3), gt.asarray([0]))(gt.ones(3), gt.asarray([5]))
    assert f"test_jit.py:{pick.__code__.co_firstlineno}" in caught.value.__notes__[0]


def test_bad_arguments():
    with pytest.raises(TypeError, match="expected a function"):
        gt.jit(3)
    with pytest.raises(ValueError, match="no engine named 'fast'"):
        gt.jit(gt.exp, engine="fast")
    with pytest.raises(ValueError, match="'y'"):
        gt.jit(lambda x: x, static_argnames=["y"])


def test_the_cache_is_bounded():
    compiled, x, kinds = gt.jit(lambda x, kind: x + 1, engine="interpret"), gt.ones(1), []
    for _ in range(200):
        compiled(x, kind := type("Option", (), {}))
        kinds.append(weakref.ref(kind))
    gc.collect()
    assert sum(each() is not None for each in kinds) <= 65


@pytest.mark.lenient
@pytest.mark.parametrize(
    "f",
    [
        gt.value_and_grad(lambda x: gt.sum(x * x)),
        lambda x: gt.while_loop(lambda y: y[0] < 3, lambda y: y + x, x * 0),
        lambda x: x[1:] * 2 if x[0] > 0 else -x[1:],
        lambda x: x[1:].numpy().sum(),
    ],
)
def test_a_compiled_function_keeps_no_argument_alive(f):
    compiled, x = gt.jit(f), gt.ones(3)
    reference = weakref.ref(x)
    gc.disable()
    try:
        compiled(x)
        del x
        assert reference() is None
    finally:
        gc.enable()


def test_threads_share_one_trace(programs):
    compiled, barrier, found = gt.jit(lambda x: gt.sum(gt.exp(x) * 0 + x)), threading.Barrier(4), {}

    def work(number):
        with gt.Context("cpu"):
            x = gt.full(1 << 16, float(number))
            barrier.wait()
            found[number] = {float(compiled(x)) for _ in range(50)}

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    assert (found, len(programs)) == ({number: {number * 65536.0} for number in range(4)}, 1)


def test_another_engine(monkeypatch):
    monkeypatch.setattr(engines, "ENGINES", dict(engines.ENGINES))
    for module in "function", "custom_engines":
        monkeypatch.setattr(f"gputensor._jit.{module}.ENGINES", engines.ENGINES)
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
    np.testing.assert_allclose(gt.jit(lambda x: f(x, axis=1), strict=True)(gt.asarray(x)).numpy(), f(x, axis=1), 1e-12)
""",
        SCIPY_ARRAY_API="1",
        GPUTENSOR_DEVICE="cpu",
    )
    assert done.returncode == 0, done.stderr
