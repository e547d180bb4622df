"""`all_reduce` among real worker processes, on 127.0.0.1."""

import os
import signal

import numpy as np
import pytest

import gputensor as gt
from gputensor.parallel import ParallelDevice, all_reduce

from .clusters import eventually, held, impatient, on_worker, requests_of
from .test_parallel import lists

pytest.importorskip("distributed")
from gputensor._distributed.remote.calls import aside


def bits(x):
    return [each.numpy().tobytes() for each in x.device.unpack(x)]


def assert_reduces_as_threads_do(devices, local="cpu", size=5):
    count, rng = len(devices), np.random.default_rng(0)
    hosts = rng.normal(size=(count, size, 3)) * 10.0 ** rng.integers(-3, 4, (count, size, 3))  # so the order shows
    hosts[:, 0] = rng.choice([0.0, -0.0], (count, 3))
    hosts[0, 1, 0] = np.nan
    for dtype, op in ((np.float32, "sum"), (np.float16, "mean"), (np.float64, "max"), (bool, "sum")):
        found, expected = (
            bits(all_reduce(ParallelDevice(each).pack(list(hosts.astype(dtype))).T, op))
            for each in (devices, [local] * count)
        )
        assert found == expected == [expected[0]] * count


def leftovers(cluster):
    """The tensors that wait in the workers' inboxes, and the requests that are under way."""

    def count():
        from gputensor._distributed.remote import serving

        return len(serving._begun) + sum(len(job._inbox) for jobs in serving._jobs.values() for job in jobs.values())

    return sum(cluster.client.run(count).values())


@pytest.mark.parametrize(("count", "size"), [(2, 5), (2, 40_000), (3, 5), (4, 5), (7, 5)])
def test_workers_get_the_bits_that_threads_do(cluster, count, size):
    assert_reduces_as_threads_do((cluster.devices() * 4)[:count], size=size)


def test_through_the_scheduler_and_beside_a_local_component(cluster):
    with gt.cluster.connect(cluster.address) as other:
        assert_reduces_as_threads_do(other.devices(), size=10_000)
        assert_reduces_as_threads_do([other.devices()[0], "cpu", cluster.devices()[1]])
        assert lists(all_reduce(gt.ones((0, 2), device=ParallelDevice(other.devices())))) == [[], []]


def test_a_step_is_three_requests_for_each_worker_however_many_levels(cluster, monkeypatch):
    group = ParallelDevice((cluster.devices() * 3)[:5])
    w, tasks = gt.ones(2, device=group), cluster.client.cluster.scheduler.n_tasks

    @gt.jit
    def step(x):
        w[...] -= all_reduce(gt.grad(lambda w: gt.sum(w * x))(w))

    sent = requests_of(monkeypatch)
    step(group.shard(np.ones((5, 2))))
    assert [name for name, _ in sent] == ["put"] * 5 + ["call"] * 5 + ["exchange"] * 5 + ["call"] * 5
    assert lists(w) == [[-4, -4]] * 5 and cluster.client.cluster.scheduler.n_tasks == tasks


@pytest.mark.parametrize("wrap", [lambda f: f, gt.jit], ids=["eager", "compiled"])
def test_gradients(cluster, wrap):
    group, host = ParallelDevice((cluster.devices() * 2)[:3]), np.random.default_rng(0).normal(size=(3, 4))
    weights = group.pack([1.0, 2.0, 3.0])
    for op, slope in {"sum": np.ones_like(host), "max": host == host.max(0)}.items():
        loss = lambda x, op=op: gt.sum(group.unpack(all_reduce(group.shard(x), op) * weights)[1])
        found = wrap(gt.grad(loss))(gt.asarray(host))
        assert found.device == "cpu" and found.tolist() == (2 * slope).tolist()


def test_clients_that_reduce_at_once_in_opposite_orders(cluster):
    def run(devices, value):
        x = gt.full(3, value, device=ParallelDevice(devices))
        return {lists(all_reduce(x))[1][0] for _ in range(30)}

    with gt.cluster.connect(cluster.client) as other:
        runs = [aside(run, cluster.devices(), 1), aside(run, other.devices()[::-1], 10)]
        assert [each.result(60) for each in runs] == [{2}, {20}]


def test_memory_is_flat(cluster):
    import psutil

    first, _ = devices = cluster.devices()
    x, seen = gt.ones(1 << 17, device=ParallelDevice(devices)), []
    worker = psutil.Process(on_worker(cluster, first, os.getpid))
    for turn in range(101):
        x = all_reduce(x, "max")
        if turn in (10, 100):
            seen.append((held(cluster, first), gt.memory_stats(first)["in_use"], worker.memory_info().rss))
    tensors, in_use, resident = np.subtract(seen[1], seen[0])  # what earlier tests dropped may go meanwhile
    assert tensors <= 0 and in_use <= 0 and resident < 20 << 20  # a leak would be 90 MiB
    assert leftovers(cluster) == 0


def test_a_worker_that_fails_or_freezes_leaves_nothing_waiting(cluster):
    first, second = cluster.devices()
    pair = ParallelDevice([first, second])
    x, broken = gt.ones(2, device=pair), gt.ones(2, device=pair)
    second._backend.ask("drop", [broken._array.parts[1]._array.handle.number])
    with pytest.raises(gt.DeviceError, match="lost the tensor"):
        all_reduce(broken)
    pid = on_worker(cluster, second, os.getpid)
    os.kill(pid, signal.SIGSTOP)
    try:
        with impatient(), pytest.raises(gt.DeviceError, match=f"{second._backend.worker} is not responding"):
            all_reduce(x)
        assert (gt.ones(1, device=first) + 1).tolist() == [2]
    finally:
        os.kill(pid, signal.SIGCONT)
    assert lists(all_reduce(x)) == [[2, 2]] * 2
    eventually(lambda: leftovers(cluster) == 0)


def test_dask_does_not_take_a_worker_in_use_for_an_idle_one(cluster):
    scheduler, device = cluster.client.cluster.scheduler, cluster.devices()[0]
    x = gt.ones(1, device=device)

    def is_spared():
        scheduler.idle_since = 1.0
        eventually(lambda: x.item() == 1 and scheduler.idle_since != 1.0)
        return device._backend.worker not in cluster.client.sync(cluster.client.scheduler.workers_to_close, n=2)

    eventually(is_spared)
    eventually(lambda: len(cluster.client.sync(cluster.client.scheduler.workers_to_close, n=2)) == 2)


def assert_a_death_in_the_middle_raises(cluster):
    """Of the last of three workers, at the second level."""

    def die_on_delivery(dask_worker):
        dask_worker.handlers["gputensor_deliver"] = lambda message: os.kill(os.getpid(), signal.SIGKILL)

    first, second, doomed = devices = cluster.devices()
    x = gt.ones(2, device=ParallelDevice(devices))
    on_worker(cluster, doomed, die_on_delivery)
    with pytest.raises(gt.DeviceError, match=f"{doomed._backend.worker} is gone"):
        all_reduce(x)
    assert lists(all_reduce(gt.ones(1, device=ParallelDevice([first, second])))) == [[2], [2]]
