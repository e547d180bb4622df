"""A compiled function reads and changes Python state as the plain one does. Here it compiles whole."""

import copy
import dataclasses
import pickle
import random
import time
from types import SimpleNamespace

import numpy
import pytest

import gputensor as gt
import gputensor.numpy as np

from ..support import assert_same

GAIN = 1.0


def amplified(x):
    return GAIN * x


@gt.jit
def decorated(x):
    return x + 1


def test_a_method_that_keeps_time_is_compiled_twice(device, programs):
    class Simulation:
        u, t, dt = None, 0.0, 0.1

        @gt.jit
        def step(s):
            s.u += s.dt * s.t
            s.t += s.dt

    s = Simulation()
    s.u, s.t = gt.ones(1), 0.0
    for _ in range(10):
        s.step()
    assert (s.u.item(), s.t) == pytest.approx((1.45, 1.0), rel=1e-14) and type(s.t) is float
    for _ in range(990 if device == "cpu" else 10):
        s.step()
    assert len(programs) == 2


def test_a_store_to_a_dict(device):
    state = {"w": gt.ones(1)}

    @gt.jit
    def bump():
        state["w"] = state["w"] + 1
        return state["w"]

    results = [bump() for _ in range(3)]
    assert [x.item() for x in results] == [2, 3, 4] and results[-1] is state["w"]


def test_what_changes_between_calls(device, monkeypatch):
    m, params, extra, host = SimpleNamespace(w=gt.ones(1), training=True), {"b": gt.zeros(1)}, [], numpy.zeros(1)

    def f(x):
        return amplified(x * m.w + params["b"] + sum(extra) + host) * (2 if m.training else 1)

    compiled, x = gt.jit(f), gt.ones(1)
    for change in (
        lambda: None,
        lambda: setattr(m, "w", m.w - 0.5),
        lambda: setattr(m, "training", False),
        lambda: params.update(b=gt.ones(1)),
        lambda: extra.append(3.0),
        lambda: monkeypatch.setitem(globals(), "GAIN", -2.0),
        lambda: host.fill(7),
        lambda: monkeypatch.setattr(amplified, "__code__", (lambda x: x - 1).__code__),
    ):
        before = compiled(x).item()
        change()
        assert compiled(x).item() == f(x).item()
    assert before != f(x).item()


def test_two_names_that_become_one_object():
    def f(a, b):
        a["n"] = 5
        return b["n"]

    compiled, one = gt.jit(f), {"n": 1}
    assert [compiled({"n": 1}, {"n": 1}), compiled(one, one), compiled({"n": 1}, {"n": 1})] == [1, 5, 1]


def test_a_learning_rate_that_is_a_tensor_or_is_changed_inside(device):
    def train(jit):
        params = {"w": gt.ones(2)}
        optimiser = gt.optim.SGD(params, 0.0)

        @jit
        def step():
            optimiser.step(gt.grad(lambda p: gt.sum(p["w"] ** 2))(params))
            optimiser.lr *= 0.5

        for i in range(4):
            optimiser.lr = 0.1 * np.minimum(1, i / 2)
            step()
        step()
        return [*params["w"].tolist(), float(optimiser.lr)]

    assert train(gt.jit) == pytest.approx(train(lambda f: f), rel=1e-14) and train(gt.jit)[0] < 0.7


def test_an_optimiser_that_is_made_inside_starts_afresh(device):
    def fit(x):
        w = gt.zeros(2)
        optimiser = gt.optim.Adam(w, 0.1)
        for _ in range(2):
            optimiser.step(gt.grad(lambda w: gt.sum((w - x) ** 2))(w))
        return w

    compiled, x = gt.jit(fit), gt.asarray([1.0, -3.0])
    for _ in range(2):
        assert_same(compiled(x), fit(x).numpy(), 4)


def test_host_draws_follow_the_plain_stream(device, programs):
    def draws(rng, x):
        return x + np.random.rand(2) + numpy.random.normal() + random.random() + rng.integers(9, size=2)

    def run(f):
        random.seed(1), numpy.random.seed(2)
        rng = np.random.default_rng(3)
        return [f(rng, gt.zeros(2)).tolist() for _ in range(3)], random.random(), numpy.random.rand(), rng.random()

    assert run(gt.jit(draws)) == run(draws) and len(programs) == 1


def test_a_draw_is_taken_back_when_python_takes_over():
    def f(x):
        y = x + random.random()
        if y[0] > 5:
            raise OverflowError(y[0].item())
        return y

    compiled = gt.jit(f)
    random.seed(0)
    first, second, third = random.random(), random.random(), random.random()
    random.seed(0)
    assert compiled(gt.zeros(1)).item() == first
    with pytest.raises(OverflowError, match=str(second + 9)):
        compiled(gt.full(1, 9.0))
    assert random.random() == third


def test_clocks_are_read_on_each_call_and_on_either_side_of_the_work(programs):
    @gt.jit
    def timed(x):
        start = time.perf_counter_ns()
        y = x + 1
        return start, y, time.perf_counter_ns() - start

    (first, _, elapsed), (second, _, _) = timed(gt.ones(1)), timed(gt.ones(1))
    assert first <= first + elapsed <= second and first < second and len(programs) == 1


def test_arguments_are_what_they_are_without_jit():
    def f(a, h, q, k):
        return isinstance(a, numpy.ndarray), type(h) is float, q is k, {0.5: 7}.get(h), divmod(h, 2), type(a * 2)

    compiled, x = gt.jit(f), gt.ones(2)
    for arguments in (numpy.ones(2), 0.5, x, x), (x, 4.5, x, x + 0), (x, 5, x, x), (numpy.ones(2), 0.25, x, x[:]):
        assert compiled(*arguments) == f(*arguments)


def test_errors_in_the_data_happen(device):
    @gt.jit
    def is_definite(a):
        try:
            gt.linalg.cholesky(a)
        except numpy.linalg.LinAlgError:
            return False
        return True

    assert [is_definite(sign * gt.eye(2)) for sign in (1, -1, 1)] == [True, False, True]
    unused = gt.jit(lambda x, i: (x[i], x + 1)[1])
    assert unused(gt.ones(2), gt.asarray([1])).tolist() == [2, 2]
    with pytest.raises(IndexError):
        unused(gt.ones(2), gt.asarray([2]))
        gt.synchronize(device)


@pytest.mark.parametrize("size", [3, 3000])
def test_writes_before_an_error_are_made_once_and_those_after_it_are_not(size):
    @gt.jit
    def f(x, y, i):
        x += 1
        y[i] = 5
        x += 10

    x, y = gt.zeros(size), gt.zeros(size)
    f(x, y, gt.asarray([0]))
    with pytest.raises(IndexError):
        f(x, y, gt.asarray([size]))
    assert x[0] == 12


def test_counters_and_a_growing_history_are_inputs(device, programs, capsys):
    history, table = [], gt.zeros((20, 2))

    @gt.jit
    def step(x, turn):
        history.append(x.sum() * turn)
        table[turn] = x + len(history)
        print(f"{turn:02d} {history[-1]:.1f}")
        return table[turn, 0] + table[turn : turn + 2].sum()

    results = [step(gt.ones(2), turn).item() for turn in range(12)]
    assert results == [3 * (turn + 2) for turn in range(12)] and len(programs) == 2
    assert capsys.readouterr().out.splitlines() == [f"{turn:02d} {2 * turn:.1f}" for turn in range(12)]


def test_objects_that_it_makes_are_new_on_each_call():
    @dataclasses.dataclass
    class Result:
        value: gt.Tensor
        notes: list

    @gt.jit
    def f(x):
        result = Result(x + 1, [])
        result.notes += [result, {"value": result.value}]
        return result

    first, second = f(gt.ones(1)), f(gt.ones(1))
    assert first.notes[0] is first and first.notes[1]["value"] is first.value
    assert first is not second and first.notes is not second.notes


def test_the_decorator_takes_options():
    @gt.jit(static_argnames="scale", engine="interpret")
    def f(x, scale):
        return x * scale

    assert f(gt.ones(1), 2.0).tolist() == [2] and f.__name__ == "f"


def test_pickles_and_deep_copies(device):
    x = gt.ones(2)
    assert pickle.loads(pickle.dumps(decorated)) is copy.deepcopy(decorated) is decorated
    assert pickle.loads(pickle.dumps(gt.jit(amplified)))(x).tolist() == [1, 1]
    weight = gt.ones(2)
    graph = gt.trace(lambda x: x * weight, x)
    copies = pickle.loads(pickle.dumps(graph)), copy.deepcopy(graph)
    weight += 1
    assert [each(x).tolist() for each in (graph, *copies)] == [[2, 2], [1, 1], [1, 1]]


def test_a_deep_copy_of_a_model_has_its_own_compiled_method():
    class Model:
        def __init__(self):
            self.w, self.predict = gt.ones(1), gt.jit(self.forward)

        def forward(self, x):
            return x * self.w

    model = Model()
    model.predict(gt.ones(1))
    other = copy.deepcopy(model)
    other.w *= 3
    assert (model.predict(gt.ones(1)).item(), other.predict(gt.ones(1)).item()) == (1, 3)
