"""Warm compiled calls on CUDA, which are graph launches and must mean what any other call does."""

import functools
import gc
import itertools
import random
import threading
import weakref

import numpy as np
import pytest

import gputensor as gt
from benchmarks.host import lines_run

from ..conftest import SIMULATED
from ..exchange import delay, new_stream
from ..support import assert_same, python


def whole(*shape, seed=0, dtype=np.float32):
    """Small whole numbers, whose sums and products are exact."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


def model(x, w, scale, xp=gt):
    hidden = xp.abs(x @ w) * scale
    return hidden @ w.T + 1, xp.sum(hidden, axis=0)


def check(results, x, w, scale):
    for found, expected in zip(results, model(x, w, scale, np), strict=True):
        assert_same(found, expected)


def warmed(f, *arguments):
    compiled = gt.jit(f)
    for _ in range(2):
        compiled(*arguments)
    gt.synchronize()
    return compiled


@pytest.mark.kernels
def test_earlier_results_stay_valid_as_addresses_and_floats_change(cuda):
    f, calls = gt.jit(model), [(whole(8, 16, seed=n), whole(16, 12, seed=n % 3), float(n)) for n in range(7)]
    given = [(gt.asarray(x), gt.asarray(w), scale) for x, w, scale in calls]
    for results, arguments in zip([f(*each) for each in given], calls):  # nothing has waited until now
        check(results, *arguments)


@pytest.mark.kernels
def test_arguments_of_any_alignment(cuda):
    f, flat, w = gt.jit(model), whole(64 * 80 + 4), whole(80, 64)
    on_gpu, weights = gt.asarray(flat), gt.asarray(w)
    for start in (0, 0, 1, 4, 1, 2, 0):
        x = on_gpu[start : start + 64 * 80].reshape(64, 80)
        check(f(x, weights, 2.0), flat[start : start + 64 * 80].reshape(64, 80), w, 2.0)


def test_a_warm_call_is_one_graph_launch_and_copies_nothing(simulator):
    x, other, w = (gt.asarray(whole(64, 64, seed=n)) for n in range(3))
    f = gt.jit(model)
    with simulator.count() as first:
        f(x, w, 1.0)
    f(x, w, 1.0)
    with simulator.count() as counts:
        results = f(other, w, 3.0)
    assert (counts.graph_launches, counts.direct_launches, counts.graph_instantiations, counts.syncs) == (1, 0, 0, 0)
    assert (counts.d2d_bytes, counts.h2d_bytes, counts.allocations) == (0, 0, 2)
    assert (counts.names, counts.bytes_loaded) == (first.names, first.bytes_loaded)
    check(results, other.numpy(), w.numpy(), 3.0)


def chain(x, w, length):
    for _ in range(length):
        x = gt.tanh(x @ w)
    return x


def test_only_the_nodes_that_changed_are_updated(simulator):
    def f(x, w, out):
        out[...] = chain(x, w, 6)

    x, other, w, out = (gt.asarray(whole(8, 8, seed=n)) for n in range(4))
    f = warmed(f, x, w, out)
    for given, updates in [(x, 0), (other, 1), (other, 0)]:
        with simulator.count() as counts:
            f(given, w, out)
        assert (counts.graph_launches, counts.graph_updates) == (1, updates)


@pytest.mark.parametrize("dtype", [gt.bfloat16, gt.float32], ids=str)
def test_large_products_follow_their_operands_without_a_new_graph(cuda, dtype):
    """On a GPU these use tensor cores and clusters of blocks, which a driver might fail to update."""
    size, heap = 256 if SIMULATED else 2048, cuda._backend._heap
    matrices, graphs = [gt.asarray(whole(size, size, seed=n) // 3, dtype=dtype) for n in range(4)], []
    f = gt.jit(lambda a, b: (a @ b, a.T @ b))
    gt.empty_cache()
    with gt.Context(tf32=True):
        for a, b in itertools.permutations(matrices, 2):
            for found, expected in zip(f(a, b), (a @ b, a.T @ b)):
                assert gt.all(found == expected)
            graphs += [graph for graph, _ in heap.graphs._entries.values()]
    assert len(graphs) == 11 and len(set(graphs)) == 1


def test_one_kernel_needs_no_graph(simulator):
    f = warmed(gt.exp, x := gt.ones(8))
    with simulator.count() as counts:
        f(x)
    assert (counts.graph_launches, counts.direct_launches) == (0, 1)


def test_draws_are_fresh_and_learning_rates_are_followed(cuda):
    def trained(compile):
        w, generator = gt.zeros((4, 4)), gt.random.default_rng(1)
        optimiser = gt.optim.SGD(w, 0.5)

        @compile
        def step():
            x = generator.normal(size=(4, 4))
            optimiser.step(gt.grad(lambda w: gt.sum((x @ w - 1) ** 2))(w))
            return x

        draws = []
        for turn in range(5):
            optimiser.lr = 0.1 / (1 + turn)
            draws.append(step())
        return gt.stack([*draws, w])

    assert_same(trained(gt.jit), trained(lambda f: f).numpy(), 64, atol=1e-14)


@pytest.mark.parametrize("dtype", [gt.float16, gt.float64, gt.complex128], ids=str)
def test_numbers_of_each_width(cuda, dtype):
    f, x = gt.jit(lambda x, s: (x * (s * 1j if dtype.kind == "c" else s)) @ x), gt.eye(2, dtype=dtype)
    for scale in (1.0, 2.0, -0.5, 0.0):
        assert_same(f(x, scale), (np.eye(2) * (scale * 1j if dtype.kind == "c" else scale)).astype(dtype))


def test_errors_arrive_from_a_replay_and_leave_it_usable(cuda):
    x = gt.asarray(whole(4, 4))
    f = warmed(lambda x, rows: x[rows] @ x, x, gt.asarray([0, 1]))
    for bad in (4, -9):
        with pytest.raises(IndexError, match=f"index {bad} is out of bounds for axis 0 with size 4"):
            f(x, gt.asarray([0, bad])).numpy()
        assert_same(f(x, gt.asarray([3, 2])), x.numpy()[[3, 2]] @ x.numpy())


def test_many_bad_indices_make_few_atomics(simulator):
    x, rows = gt.ones(4), gt.full(10_000, 7)
    with simulator.count() as counts:
        x[rows]
    assert 0 < counts.bytes_atomic <= 8
    with pytest.raises(IndexError):
        gt.synchronize()


def test_a_step_that_cannot_be_captured_runs_between_graphs(simulator):
    def f(x, w):
        return chain(gt.linalg.solve(chain(x, w, 2) + 8 * gt.eye(4), w), w, 2)

    x, w = (gt.asarray(whole(4, 4, seed=n, dtype=np.float64)) for n in range(2))
    compiled = warmed(f, x, w)
    with simulator.count() as counts:
        found = compiled(w, x)
    assert counts.graph_launches == 2
    assert_same(found, f(w, x).numpy(), 64, atol=1e-14)


def test_a_users_kernel_is_in_the_graph(simulator):
    source = """extern "C" __global__ void shift(const T *x, T by, T *out, int size) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < size) out[i] = x[i] + by;
    }"""
    shift = gt.ops.define("shift_in_a_graph", numpy=lambda x, *, by: x + by, cuda=source)
    x, other = whole(8, 8), whole(8, 8, seed=1)
    f, given = warmed(lambda x: shift(x @ x, by=2.0) @ x, gt.asarray(x)), gt.asarray(other)
    with simulator.count() as counts:
        found = f(given)
    assert (counts.graph_launches, counts.direct_launches) == (1, 0)
    assert_same(found, (other @ other + 2) @ other)


@pytest.mark.kernels
def test_replays_are_ordered_with_other_streams(cuda):
    def f(x, w, total):
        total += x @ w
        return total @ w

    host = whole(4, 4)
    x, w, total, (first, second) = (
        gt.zeros((4, 4), dtype=gt.float32),
        gt.asarray(host),
        gt.asarray(0 * host),
        (new_stream(), new_stream()),
    )
    f, results = warmed(f, x, w, total), []
    for turn in range(1, 5):
        with gt.Context(stream=delay(first)):
            x[...] = turn  # after the last call has read it, and before the next
            before = total + 0  # before the next call overwrites it
        with gt.Context(stream=delay(second) if turn % 2 else None):
            results.append((before, f(x, w, total)))
    ones = np.ones((4, 4), np.float32) @ host
    for turn, (before, found) in enumerate(results, 1):
        assert_same(before, sum(range(turn)) * ones)
        assert_same(found, sum(range(turn + 1)) * ones @ host)


@pytest.mark.parametrize("streams", [False, True])
def test_threads_share_a_function_while_another_waits(cuda, streams):
    w, failures = whole(16, 12), []
    f, weights = gt.jit(model), gt.asarray(w)

    def work(seed):
        try:
            with gt.Context(cuda, stream=new_stream() if streams else None):
                for turn in range(12):
                    x = whole(8, 16, seed=100 * seed + turn)
                    results = f(gt.asarray(x), weights, float(turn))
                    gt.synchronize(cuda) if seed == 0 else None
                    check(results, x, w, float(turn))
        except BaseException as error:
            failures.append(error)

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not failures


def test_each_gpu_has_its_own_graphs(two_gpus):
    f, x, w = gt.jit(model), whole(8, 16), whole(16, 12)
    for turn in range(6):
        with gt.Context(two_gpus[turn % 2]):
            check(f(gt.asarray(x), gt.asarray(w), float(turn)), x, w, float(turn))


def test_a_call_can_be_captured_by_its_caller(cuda):
    def f(x, out):
        out[...] = gt.sum(x, axis=0)
        x += out[::-1]

    stream = new_stream()
    with stream:
        x, out = gt.ones((2, 2)), gt.zeros(2)
        f = warmed(f, x, out)
        stream.begin_capture()
        f(x, out)
        stream.end_capture().launch(stream)
        assert x.tolist() == [[27, 27], [27, 27]]


def test_a_graph_that_cannot_be_updated_is_made_again(simulator, monkeypatch):
    from cudasim.api import graph
    from cudasim.errors import require

    x, w = whole(8, 16), whole(16, 12)
    f = warmed(model, gt.asarray(x), weights := gt.asarray(w), 1.0)
    monkeypatch.setattr(graph, "_update", lambda *_: require(False, "another topology"))
    gc.collect()
    alive = len(graph._graphs)
    with simulator.count() as counts:
        check(f(gt.asarray(x), gt.asarray(w), 2.0), x, w, 2.0)
    assert (counts.graph_instantiations, counts.graph_launches, len(graph._graphs)) == (1, 1, alive)
    monkeypatch.setattr(graph, "_add", lambda *_: require(False, "no graphs here"))
    with pytest.warns(RuntimeWarning, match="one by one.*failed with status 1"):
        check(f(gt.asarray(x), weights, 3.0), x, w, 3.0)
    check(f(gt.asarray(x), weights, 4.0), x, w, 4.0)


def test_an_interrupted_update_leaves_nothing_stale(cuda, monkeypatch):
    from gputensor._backends.cuda.graphs import CudaGraph

    def interrupted(self, calls, *, captures, make=CudaGraph._make):
        make(self, calls, captures=captures)
        raise KeyboardInterrupt

    x, w = gt.asarray(whole(8, 16)), gt.asarray(whole(16, 12))
    f = warmed(model, x, w, 1.0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(CudaGraph, "_make", interrupted)
        f(x, w, 5.0)
    check(f(x, w, 1.0), x.numpy(), w.numpy(), 1.0)


def held_by_graphs():
    import cupy

    return gt.memory_stats()["cached"] - cupy.get_default_memory_pool().free_bytes()


def test_scratch_memory_is_shared_counted_and_freed(cuda):
    def f(x, length):  # with no product, whose workspace is cuBLAS's choice
        for _ in range(length):
            x = gt.sign(gt.cumulative_sum(x, axis=1))
        return gt.sum(x)

    x = gt.ones((512, 64), dtype=gt.float32)
    gc.collect()
    gt.empty_cache()
    before = gt.memory_stats()
    assert held_by_graphs() == 0
    functions = [warmed(lambda x, n=n: f(x, n), x) for n in (3, 9)]
    assert gt.memory_stats()["in_use"] == before["in_use"]
    assert 2 * x.nbytes <= held_by_graphs() <= 2.5 * x.nbytes
    gt.empty_cache()
    assert held_by_graphs() == 0 and gt.memory_stats()["cached"] == before["cached"]
    assert [float(each(x)) for each in functions] == [x.size] * 2


def test_what_graphs_hold_is_bounded(simulator, cuda, monkeypatch):
    from cudasim.api.graph import live_executables

    heap, x = cuda._backend._heap, gt.ones((64, 64), dtype=gt.float32)
    gt.empty_cache()
    others = live_executables()
    monkeypatch.setattr(heap._scratches, "limit", 5 * x.nbytes)
    monkeypatch.setattr(heap.graphs, "limit", 20)
    f = gt.jit(chain)
    for stream in [new_stream() for _ in range(6)]:
        with gt.Context(stream=stream):
            assert [float(f(x, x, 3)[0, 0]) for _ in range(2)] == [1, 1]
        assert 0 < held_by_graphs() <= 5 * x.nbytes and 0 < live_executables() - others <= 3
    large = gt.ones((512, 64), dtype=gt.float32)
    f(large, x, 3)
    with simulator.count() as counts:
        f(large, x, 3)
    assert counts.graph_launches == 1 and held_by_graphs() <= 5 * x.nbytes
    del f
    gc.collect()
    assert live_executables() == others


def test_a_graph_keeps_no_tensor_and_no_stream_alive(cuda):
    x, stream = gt.ones((4, 4)), new_stream()
    with gt.Context(stream=stream):
        f = warmed(chain, x, x, 2)
    references = weakref.ref(x), weakref.ref(stream)
    del x, stream
    gc.collect()
    assert [each() for each in references] == [None, None] and f


def test_a_memory_limit_counts_the_scratch(cuda):
    x, w = gt.ones((512, 64)), gt.ones((64, 64))
    f = warmed(lambda x, w: gt.sum(chain(x, w, 3)), x, w)
    with gt.Context(memory_limit=x.nbytes), pytest.raises(MemoryError, match="memory_limit"):
        f(x, w)
    assert float(f(x, w)) == x.size


def test_scratch_memory_is_given_up_before_running_out(simulator):
    x, w = gt.ones((4096, 64), dtype=gt.float32), gt.ones((64, 64), dtype=gt.float32)
    gt.empty_cache()
    f = warmed(lambda x, w: gt.sum(x @ w @ w), x, w)
    import cupy

    cupy.get_default_memory_pool().free_all_blocks()
    with simulator.memory_limit(x.nbytes // 2):
        assert gt.empty_like(x).shape == x.shape
    assert float(f(x, w)) == x.size * 64 * 64


def test_a_call_that_has_no_room_for_a_graph_launches_its_kernels_one_by_one(simulator):
    def f(x):  # its result can have the memory of its temporaries, which a graph's cannot
        return gt.cumulative_sum(gt.broadcast_to(gt.sum(gt.cumulative_sum(x, axis=1), axis=0), x.shape), axis=1)

    x = gt.ones((64, 1024), dtype=gt.float32)
    compiled, expected = warmed(f, x), f(x).numpy()
    with gt.Context(memory_limit=3 * x.nbytes // 2), simulator.count() as counts:
        assert_same(compiled(x), expected)
    assert counts.graph_launches == 0


def test_a_step_that_returns_its_weights_runs_ten_lines_for_each(simulator):
    def step(weights, x):
        loss = lambda weights: gt.sum(functools.reduce(lambda y, w: gt.tanh(y @ w), weights, x))
        return [w - 0.1 * g for w, g in zip(weights, gt.grad(loss)(weights))]

    weights, x, compiled = [gt.ones((4, 4)) for _ in range(20)], gt.ones((2, 4)), gt.jit(step)

    def call():
        weights[:] = compiled(weights, x)

    for _ in range(4):
        call()
    with simulator.free_driver():
        assert min(lines_run(call) for _ in range(4)) <= 400


def test_buffers_that_are_alive_together_never_share_memory(cuda):
    from types import SimpleNamespace

    from gputensor._backends.cuda.graphs import placement

    for seed in range(200):
        choose = random.Random(seed)
        sizes = [choose.choice([0, 1, 300, 4096, 1 << 20, 3 << 20]) for _ in range(24)]
        spans = sorted(tuple(sorted(choose.choices(range(16), k=2))) for _ in sizes)
        results = choose.sample(range(24), 3)
        plan = SimpleNamespace(buffers=[SimpleNamespace(nbytes=n) for n in sizes], spans=spans, results=results)
        places, scratch = placement(plan)
        lives = [(first, 99 if n in results else last) for n, (first, last) in enumerate(spans)]
        for n, (holder, start) in enumerate(places):
            assert start % 256 == 0 and start + sizes[n] <= [*(sizes[each] for each in results), scratch][holder]
            for m, (other, other_start) in enumerate(places[:n]):
                meet = max(start, other_start) < min(start + sizes[n], other_start + sizes[m])
                assert not (holder == other and meet and lives[n][0] <= lives[m][1]), (seed, n, m)


def test_the_python_of_a_warm_step_does_not_grow_with_its_kernels(simulator):
    def lines(depth):
        def loss(layers, x):
            for layer in layers * depth:
                x = gt.tanh(x @ layer["w"] + layer["b"])
            return gt.sum(x * x)

        layers = [{"w": gt.ones((4, 4)), "b": gt.ones(4)} for _ in range(2)]
        optimiser, batches = gt.optim.SGD(layers, 0.1), list(gt.ones((2, 2, 4)))

        @gt.jit
        def step(layers, x):
            value, gradients = gt.value_and_grad(loss)(layers, x)
            optimiser.step(gradients)
            return value

        for turn in range(6):
            step(layers, batches[turn % 2])
        with simulator.free_driver():
            return min(lines_run(lambda turn=turn: step(layers, batches[turn % 2])) for turn in range(4))

    assert lines(1) == lines(6) <= 400


def test_eager_ops_run_few_lines_of_python(simulator):
    a = gt.ones((64, 64), dtype=gt.float32)
    for call in (lambda: a + a, lambda: gt.sum(a), lambda: a.sum(), lambda: a.sum(axis=1), lambda: a @ a):
        call()
        gt.synchronize()
        gt.empty(1)
        with simulator.free_driver():
            assert lines_run(call) <= 90


def test_exit_with_graphs_alive(cuda):
    code = """import gputensor as gt
f = gt.jit(lambda x: gt.exp(x @ x))
print([f(gt.zeros((1, 1))).item() for _ in range(3)])"""
    done = python(code, GPUTENSOR_DEVICE="cuda:0")
    assert (done.stdout, done.stderr, done.returncode) == ("[1.0, 1.0, 1.0]\n", "", 0)
