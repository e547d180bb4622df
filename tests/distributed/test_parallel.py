"""`ParallelDevice` and `all_reduce`."""

import pickle
import threading

import numpy as np
import pytest

import gputensor as gt
from gputensor.parallel import ParallelDevice, all_reduce

from ..compiler.test_random_programs import assert_close
from ..programs import Program, arguments
from ..support import assert_same
from .test_asynchronous import gate  # noqa: F401

each_way = pytest.mark.parametrize("wrap", [lambda f: f, gt.jit], ids=["eager", "compiled"])


@pytest.fixture
def pair(device):
    return ParallelDevice([device, device if device == "cpu" else gt.devices()[-1]])


def lists(x):
    return [each.tolist() for each in x.device.unpack(x)]


def test_replicating_packing_and_sharding(pair):
    x = gt.arange(5.0)
    copies = x.to_device(pair)
    copies += pair.pack([[0.0], [10.0]])
    assert lists(copies) == [[0, 1, 2, 3, 4], [10, 11, 12, 13, 14]] and x[0] == 0
    assert [each.device for each in pair.unpack(copies)] == list(pair.devices)
    shards = pair.shard(x)
    assert (lists(shards), str(shards.shape)) == ([[0, 1, 2], [3, 4]], "(3|2,)")
    assert pair.shard(gt.ones((3, 4)), axis=-1).shape == (3, 2) and lists(pair.shard([7])) == [[7], []]
    assert ParallelDevice(pair.devices) is pair is pickle.loads(pickle.dumps(pair))
    assert gt.ones(1, device=str(pair)).device is pair
    assert np.shares_memory(shards, shards[1:]) and not np.shares_memory(copies[::2], copies[1::2])
    assert repr(shards).count("Tensor(") == 2
    with gt.Context(pair):
        assert lists(gt.ones(1) + np.ones(1)) == [[2], [2]]


def test_it_is_never_one_value(pair):
    x = gt.ones((), device=pair)
    for read in (float, bool, np.asarray, gt.Tensor.numpy, lambda x: x.to_device("cpu"), lambda x: x + gt.ones(())):
        with pytest.raises(gt.DeviceError, match="unpack|operands are on"):
            read(x)
    with pytest.raises(BufferError):
        gt.to_dlpack(x)


def test_bad_input():
    pair = ParallelDevice(["cpu", "cpu"])
    for call, error, message in [
        (lambda: ParallelDevice([]), ValueError, "at least one"),
        (lambda: ParallelDevice("cpu"), TypeError, "list of devices"),
        (lambda: ParallelDevice([pair]), ValueError, "parallel itself"),
        (lambda: pair.pack([gt.ones(1)]), ValueError, "needs 2 tensors"),
        (lambda: pair.pack([gt.ones(1), gt.arange(1)]), ValueError, "one dtype"),
        (lambda: pair.unpack(gt.ones(1)), gt.DeviceError, "got one on cpu"),
        (lambda: all_reduce(pair.shard(gt.ones(3))), ValueError, "one shape"),
        (lambda: all_reduce(gt.ones(1), "prod"), ValueError, '"sum", "mean" or "max"'),
        (lambda: pair.shard(gt.ones(3)).shape[0] > 1, ValueError, "differently in each component"),
    ]:
        with pytest.raises(error, match=message):
            call()


UNEVEN = [
    lambda x: gt.mean(x, axis=0) + gt.var(x),
    lambda x: gt.nn.softmax(x, 0).T @ gt.nn.layer_norm(x),
    lambda x: (x[1:] - x[:-1]).reshape(-1) / x.shape[0],
    lambda x: gt.concat([x, gt.ones_like(x)]) * gt.arange(2 * x.shape[0], device=x.device)[:, None],
    lambda x: gt.nn.cross_entropy(x, gt.argmax(x, axis=1)) + x[-1, 0],
]


@each_way
@pytest.mark.parametrize("f", UNEVEN)
def test_uneven_shards_with_gradients(wrap, f):
    three, host = ParallelDevice(["cpu"] * 3), np.random.default_rng(0).normal(size=(8, 3))
    both = lambda x: (f(x), gt.grad(lambda x: gt.sum(gt.sin(f(x))))(x))
    found = wrap(both)(three.shard(host))
    assert_close(list(zip(*map(three.unpack, found))), [both(gt.asarray(part)) for part in np.array_split(host, 3)])


def test_shapes_that_depend_on_values_may_differ():
    x = ParallelDevice(["cpu", "cpu"]).pack([[1, -2, 3], [-4, 5, -6]])
    assert lists(x[x > 0] * 2) == [[2, 6], [10]]


@each_way
def test_random_programs_mean_the_same(wrap):
    pair = ParallelDevice(["cpu", "cpu"])
    for seed in range(10 if wrap is gt.jit else 30):
        *given, scale = arguments(seed)
        others = [x * 0.5 for x in given]
        packed = [pair.pack(each) for each in zip(given, others)]
        found = [*wrap(Program(seed))(*packed, scale), *packed]
        expected = [[*Program(seed)(*own, scale), *own] for own in ([x.copy() for x in given], others)]
        assert_close(list(zip(*map(pair.unpack, found))), expected)


@each_way
@pytest.mark.parametrize("count", [1, 2, 3, 5])
def test_all_reduce_and_its_gradient(wrap, count):
    group, host = ParallelDevice(["cpu"] * count), np.random.default_rng(0).normal(size=(count, 4))
    weights = group.pack(list(np.arange(1.0, count + 1)))
    slopes = {"sum": np.ones_like(host), "mean": np.ones_like(host) / count, "max": host == host.max(0)}
    for op, slope in slopes.items():
        found = lists(wrap(lambda x, op: all_reduce(x, op))(group.pack(host), op))
        assert found == [found[0]] * count
        np.testing.assert_allclose(found[0], getattr(host, op)(0), 1e-14)
        loss = lambda x, op: gt.sum(all_reduce(x, op) * weights)
        for gradient in (wrap(gt.grad(loss)), gt.grad(wrap(loss))):
            np.testing.assert_allclose(lists(gradient(group.pack(host), op)), slope * sum(range(count + 1)), 1e-14)


def test_all_reduce_of_containers_and_other_dtypes(pair):
    x = {"a": pair.pack([[1.0], [2.0]]), "b": [pair.pack([3.0, 4.0]), pair.pack([True, True])]}
    found = all_reduce(x)
    assert gt.tree.map(lambda x: lists(x)[1], found)["a"] == [3] and [lists(y)[0] for y in found["b"]] == [7, 2]
    assert_same(all_reduce(gt.asarray([1, 2]), "mean"), [1.0, 2.0])
    many = ParallelDevice(["cpu"] * 4).pack([np.float16(each) for each in (2048, 1, 1, 0)])
    assert lists(all_reduce(many))[0] == 2050


@each_way
def test_gradients_cross_to_and_from_the_components(pair, wrap):
    def loss(w, x):
        parts = pair.unpack(gt.sum(pair.shard(x) ** 2 * w.to_device(pair)))
        return parts[0] + parts[1].to_device(w.device)

    slopes = wrap(gt.grad(loss, (0, 1)))(gt.asarray(2.0), gt.arange(3.0))
    assert [each.tolist() for each in slopes] == [5, [0, 4, 8]]


def test_loops_run_in_each_component_and_may_reduce():
    pair = ParallelDevice(["cpu", "cpu"])
    doubled = gt.jit(lambda x: gt.while_loop(lambda x: x < 10, lambda x: x * 2, x))
    assert lists(doubled(pair.pack([1.0, 3.0]))) == [16, 12]
    running = gt.jit(lambda xs: gt.scan(lambda total, x: (total + all_reduce(x), None), xs[0] * 0, xs)[0])
    assert lists(running(pair.pack([[1.0, 2.0], [10.0, 20.0]]))) == [33, 33]


def test_all_reduce_goes_from_gpu_to_gpu(simulator, two_gpus):
    pair = ParallelDevice(two_gpus)
    x = pair.pack([gt.full(5000, 1.0), gt.full(5000, 2.0)])
    gt.synchronize()
    with simulator.count() as counts:
        total = all_reduce(x)
    assert (counts.h2d_bytes, counts.d2h_bytes, counts.syncs, counts.d2d_bytes) == (0, 0, 0, 2 * 8 * 5000)
    assert [each[-1] for each in lists(total)] == [3, 3]


def test_components_run_at_once_on_threads_of_their_own(gate):  # noqa: F811
    x = gt.ones(1, device=ParallelDevice(["cpu"] * 3))

    def open_when_all_wait():
        while len(gate.threads) < 3:
            gate.entered.wait(0.01)
        gate.opened.set()

    threading.Thread(target=open_when_all_wait, daemon=True).start()
    gate(x)
    assert len(set(gate.threads)) == 3


def test_a_failure_cancels_the_others():
    pair, table = ParallelDevice(["cpu", "cpu"]), np.arange(3.0)

    @gt.jit
    def f(i):
        start = gt.asarray(table, device=i.device)[i]
        return gt.while_loop(lambda x: x > 0, lambda x: x + 1, start)  # for ever, in the component that gets here

    with pytest.raises(IndexError, match="index 9") as caught:
        f(pair.pack([1, 9]))
    assert "component 1" in caught.value.__notes__[-1]
    assert lists(f(pair.pack([0, 0]))) == [0, 0]


def test_a_compiled_optimiser_follows_its_schedule():
    w = gt.zeros(1, device=ParallelDevice(["cpu", "cpu"]))
    optimiser = gt.optim.SGD([w], 1.0)
    step = gt.jit(lambda: optimiser.step([gt.ones_like(w)]))
    step()
    optimiser.lr = 0.5
    step()
    assert lists(w) == [[-1.5]] * 2


def losses_on(devices, steps=6):
    pytest.importorskip("sklearn")
    from examples.data_parallel import train

    return list(train(devices, steps))


def test_data_parallel_training_matches_one_device(pair):
    alone = losses_on(["cpu"])
    assert alone[-1] < 0.8 * alone[0]
    np.testing.assert_allclose(losses_on(pair.devices), alone, 1e-5)


def test_an_uneven_size_is_no_number():
    with pytest.raises(TypeError, match=r"2\|1 differs between the components"):
        list(gt.parallel.ParallelDevice(["cpu", "cpu"]).shard(gt.ones(3)))
