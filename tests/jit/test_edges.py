"""Where tracing meets ops that can fail, run-time floats and other libraries."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gputensor as gt
import gputensor.numpy as gnp

from ..support import assert_same


def test_a_gradient_that_can_fail_is_compiled(device):
    slope = gt.grad(lambda x: gt.sum(gt.linalg.eigh(x).eigenvectors[0] ** 4))
    x = gt.asarray([[2.0, 1], [1, 3]])
    assert_same(gt.jit(slope)(x), slope(x).numpy(), 16, atol=1e-14)


def test_the_gradient_of_a_compiled_view(device):
    assert gt.grad(lambda x: gt.jit(gt.flip)(x)[0])(gt.ones(3)).tolist() == [0, 0, 1]


def test_an_element_out_of_bounds_is_refused_though_nothing_reads_it(device):
    with pytest.raises(IndexError):
        gt.jit(lambda: gt.ones((3, 4)).__setitem__((3, 0), 1))()


def test_a_float_argument_acts_as_a_float(device):
    def f(x, rate):
        assert isinstance(rate, float)
        scaled = x * (np.float32(2) * rate), x * np.sqrt(rate), rate * np.arange(2) * x
        return *scaled, gt.cond(rate > 0.5, lambda: x, lambda: -x)

    x, compiled = gt.ones(2, dtype=gt.float32), gt.jit(f)
    for rate in (0.25, 0.75):
        for actual, expected in zip(compiled(x, rate), f(x, rate), strict=True):
            assert_same(actual, expected.numpy())


def test_draws_take_floats_as_arguments(device):
    def draws(rng, a):
        return rng.normal(a, a, 3), rng.uniform(-a, a, 3), rng.exponential(a, 3), rng.choice(2, 3, p=[a, 1 - a])

    ours, theirs, compiled = gt.random.default_rng(0), gt.random.default_rng(0), gt.jit(draws)
    for a in (0.25, 0.75):
        for actual, expected in zip(compiled(ours, a), draws(theirs, a), strict=True):
            assert_same(actual, expected.numpy())
    with pytest.raises(ValueError, match="negative"):
        gt.jit(lambda a: ours.normal(0, a))(-1.0)
        gt.synchronize(device)


@pytest.mark.lenient
@pytest.mark.parametrize("imported", [gt.from_dlpack, lambda x: gt.asarray(x, copy=False)])
def test_memory_that_is_imported_inside_is_imported_on_each_call(imported):
    f = gt.jit(lambda x: imported(np.zeros(2))[::-1].__iadd__(x))
    assert [f(gt.ones(2)).tolist() for _ in range(2)] == [[1, 1]] * 2


@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
def test_bridges_run_as_plain_python(library):
    other, name = pytest.importorskip(library), library.partition(".")[0]
    f, x = getattr(gt.interop, f"from_{name}_function")(other.sin), gt.ones(2, dtype=gt.float32)
    assert_same(gt.jit(lambda x: f(x * 2) + 1, strict=False)(x), (f(x * 2) + 1).numpy())
    for refused in f, getattr(gt.interop, f"to_{name}"):
        with pytest.raises(gt.TracingError, match="cannot be a graph"):
            gt.trace(refused, x)


def test_gradients_of_writes_that_count_places(device):
    def f(x, y):
        x = x * 1
        x[x > 0] = y
        gnp.multiply.at(x, gt.asarray([0, 0]), y)
        return gt.sum(gnp.maximum.reduceat(x, gt.asarray([0, 2])))

    x, y = gt.asarray([1.0, -1, 2]), gt.asarray([2.0, 3])
    for slopes in (gt.grad(f, (0, 1)), gt.jit(gt.grad(f, (0, 1))), gt.grad(gt.jit(f), (0, 1))):
        assert [each.tolist() for each in slopes(x, y)] == [[0, 0, 0], [12, 5]]


def test_a_copy_taken_between_two_writes_has_its_own_memory(device):
    def f(x, y):
        x[0] = 1
        kept = x.copy()
        x[1] = 2
        y[...] = x
        x[2] = 3
        return kept

    x, y = gt.zeros(8), gt.zeros(8)
    assert [each[:3].tolist() for each in (gt.jit(f)(x, y), y, x)] == [[1, 0, 0], [1, 2, 0], [1, 2, 3]]


def test_threads_that_share_a_generator_get_draws_of_their_own():
    rng = gt.random.default_rng(0)
    draw = gt.jit(lambda: rng.random(100_000))
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: draw()[0].item(), range(400)))) == 400


def test_equal_keys_of_two_types_are_two_signatures():
    f = gt.jit(lambda weights: gt.asarray(next(iter(weights))))
    assert (f({1: None}).dtype, f({1.0: None}).dtype) == (gt.int64, gt.float64)


def test_a_repeated_number_may_fill_nothing(device):
    assert gt.jit(lambda: gt.ones((0, 3)))().shape == (0, 3)


def test_batches_beside_parameters_that_are_both_given_and_captured_share_a_trace(device, programs):
    w, data = gt.zeros(2), gt.arange(12.0).reshape(6, 2)

    @gt.jit
    def step(given, batch):
        w[...] += batch
        return given + 0

    assert [step(w, batch).tolist() for batch in data] == gt.cumulative_sum(data, axis=0).tolist()
    assert len(programs) == 1


def test_an_argument_that_holds_itself():
    loop = [gt.ones(1)]
    loop += [loop, loop]
    assert gt.jit(lambda loop: loop[1][2][0] + len(loop))(loop).tolist() == [4]


def test_a_result_that_is_fed_back_is_not_traced_again(device, programs):
    f, x = gt.jit(lambda x: x + 1), gt.ones((2, 2))
    assert f(f(f(x))).tolist() == [[4, 4]] * 2 and len(programs) == 1
