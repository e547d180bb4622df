"""Real worker processes, on 127.0.0.1."""

import concurrent.futures
import contextlib
import gc
import os
import signal
import socket
import sys
import threading

import numpy as np
import pytest

import gputensor as gt
from gputensor.testing import check_grads

from ..compiler.test_random_programs import assert_close
from ..programs import Program, arguments
from ..support import DTYPES, assert_same, python
from .clusters import eventually, held, held_unprompted, impatient, on_worker, requests_of, stalled
from .test_asynchronous import gate  # noqa: F401
from .test_cluster_reduce import assert_a_death_in_the_middle_raises, assert_reduces_as_threads_do
from .test_parallel import lists, losses_on

distributed = pytest.importorskip("distributed")
from gputensor._distributed.remote.calls import aside  # noqa: E402


@pytest.fixture
def remote(cluster):
    return cluster.devices()[0]


def test_a_remote_device_is_a_device(cluster, remote):
    assert gt.Device(str(remote)) is remote and str(remote).startswith("tls://127.0.0.1") and cluster.is_alive(remote)
    with gt.Context(remote):
        x = gt.arange(6.0).reshape(2, 3)
    x[:, ::-1][0] += np.array([10, 20, 30])
    assert x.device is remote and x.T.tolist() == [[30, 3], [21, 4], [12, 5]] and x[x > 20].tolist() == [30, 21]
    assert np.shares_memory(x, x.T) and not np.shares_memory(x[:, 0], x[:, 1]) and not np.shares_memory(x, x + 1)
    assert_same(gt.linalg.svdvals(x), np.linalg.svdvals(x.numpy()), 8)
    with pytest.raises(IndexError, match="out of bounds"):
        x[gt.asarray([5], device=remote)]
    with pytest.raises(gt.DeviceError, match="operands are on"):
        x + gt.ones(3)
    with pytest.raises(BufferError, match="to_device"):
        gt.to_dlpack(x)


def test_a_write_to_numpys_copy_reaches_the_worker(remote):
    x = gt.zeros((2, 2), device=remote)
    column = np.asarray(x[:, 1])
    column[0] = 3
    assert (x + 1).tolist() == [[1, 4], [1, 1]] and not column.flags.writeable


def test_every_dtype_and_large_tensors_travel(cluster):
    first, second = cluster.devices()
    for host in [*(np.arange(6).reshape(3, 2).astype(dtype).T for dtype in DTYPES), np.arange(1e5), np.zeros((0, 2))]:
        assert_same(gt.asarray(host, device=first).to_device(second).to_device("cpu"), host)


def test_tensors_move_from_worker_to_worker_directly(cluster, monkeypatch):
    first, second = cluster.devices()
    x = gt.ones(1 << 17, device=first)
    sent = requests_of(monkeypatch)
    y = x.to_device(second)
    assert sent == [("exchange", ())] * 2 and gt.sum(y) == 1 << 17


def test_random_programs_and_their_gradients(remote):
    for seed, wrap in ((0, lambda f: f), (1, gt.jit), (2, gt.jit)):
        loss = lambda *given, seed=seed: sum(gt.sum(gt.sin(y)) for y in Program(seed)(*given, 0.75))
        given = [x.copy() for x in arguments(seed)[:3]]
        there = [x.to_device(remote) for x in given]
        found = wrap(gt.value_and_grad(loss, (0, 1, 2)))(*there), there
        assert_close(
            gt.tree.map(lambda x: x.to_device("cpu"), found), (gt.value_and_grad(loss, (0, 1, 2))(*given), given)
        )


def test_gradients_cross_between_processes(cluster):
    first, second = cluster.devices()
    f = lambda x: gt.sin(gt.exp(x.to_device(first)).to_device(second)).to_device("cpu") * x
    check_grads(gt.jit(f), [gt.asarray([0.3, 0.7])], order=1)


def test_a_compiled_function_is_sent_once_and_is_one_request(remote, monkeypatch):
    w, x = gt.zeros(3, device=remote), gt.ones(3, device=remote)

    @gt.jit
    def step(x, rate):
        w[...] += rate * gt.while_loop(lambda y: gt.sum(y) < 10, lambda y: y * 2, x)
        return gt.sum(w)

    sent = requests_of(monkeypatch)
    totals = [step(x, rate) for rate in (1.0, 0.5, 0.25)]
    assert [(method, parts[1] is not None) for method, parts in sent] == [("call", True), *[("call", False)] * 2]
    assert [float(each) for each in totals] == [12, 18, 21]


def test_tensors_are_freed_with_their_last_handle(cluster, remote):
    before = held(cluster, remote)
    view = gt.ones(1 << 17, device=remote)[5:]
    assert gt.memory_stats(remote)["in_use"] >= 1 << 20 and held(cluster, remote) == before + 1
    del view
    eventually(lambda: held_unprompted(cluster, remote) == before)
    peak = gt.memory_stats(remote)["peak"]
    gt.reset_peak_memory(remote)
    assert gt.memory_stats(remote)["peak"] <= peak - (1 << 20)


def test_an_error_keeps_no_operand_alive(cluster, remote):
    before = held(cluster, remote), gt.memory_stats(remote)["in_use"]
    x = gt.ones(1 << 17, device=remote)
    with contextlib.suppress(IndexError):
        x[gt.asarray([1 << 20], device=remote)]
    del x
    in_use = gt.memory_stats(remote)["in_use"]
    assert (held_unprompted(cluster, remote), in_use) == before


def test_memory_is_flat_over_a_thousand_steps(cluster, remote):
    import psutil

    step, x, seen = gt.jit(lambda x: gt.tanh(x) + 1), gt.zeros(1 << 15, device=remote), []
    worker = psutil.Process(on_worker(cluster, remote, os.getpid))
    for turn in range(1001):
        x = step(x)
        if turn in (100, 1000):
            seen.append((gt.memory_stats(remote)["in_use"], held(cluster, remote), worker.memory_info().rss))
    assert seen[0][:2] == seen[1][:2] and seen[1][2] - seen[0][2] < 20 << 20  # a leak would be 225 MiB
    assert len(cluster.client.cluster.scheduler.tasks) < 10


def test_data_parallel_training_matches_one_device(cluster):
    np.testing.assert_allclose(losses_on(cluster.devices()), losses_on(["cpu"]), 1e-5)


def test_an_asynchronous_context_and_a_saved_graph(remote):
    graph = gt.Graph.from_bytes(gt.trace(lambda x: x * gt.asarray([2.0, 3.0]), gt.ones(2)).to_bytes(), remote)
    with gt.Context(remote, asynchronous=True):
        y = graph(gt.ones(2) + 1)
    assert (y.device, y.tolist()) == (remote, [4, 6])


def test_a_failure_stops_the_loop_on_another_worker(cluster):
    pair = gt.parallel.ParallelDevice(cluster.devices())
    count_down = lambda x: gt.while_loop(lambda x: x != 0, lambda x: x - 1, x)
    f = gt.jit(lambda table, turns: table[count_down(turns) + table[0]])
    assert lists(f(pair.pack([[0], [0]]), pair.pack([1, 1]))) == [0, 0]
    with pytest.raises(IndexError, match="index 9"):
        f(pair.pack([[0], [9]]), pair.pack([-1, 5000]))  # the first would go on for ever
    assert lists(f(pair.pack([[0], [0]]), pair.pack([1, 1]))) == [0, 0]


def test_workers_outlast_ctrl_c(cluster, remote):
    x = gt.ones(1, device=remote)
    os.kill(on_worker(cluster, remote, os.getpid), signal.SIGINT)
    assert [(x + turn).item() for turn in range(5)] == [1, 2, 3, 4, 5]


def test_a_variable_starts_from_the_value_that_is_queued(cluster, gate):  # noqa: F811
    x = gt.ones(2)
    with gt.Context(asynchronous=True):
        x += gate(x)
        threading.Timer(0.3, gate.opened.set).start()
        assert cluster.variable("queued", x).tolist() == cluster.variable("queued", x).tolist() == [2, 2]


def test_variables(cluster):
    weights = cluster.variable("weights", np.zeros(2, np.float32), device=cluster.devices()[1])
    weights.assign([1, 2])
    before = weights * 1
    doubled = gt.jit(lambda x: x * 2)
    with (
        gt.cluster.connect(cluster.address) as other,
        gt.cluster.connect(cluster.client, namespace="theirs") as stranger,
    ):
        other.variable("weights", np.ones(2)).assign_add(0.5)
        with pytest.raises(KeyError, match="no variable 'weights' in the namespace 'theirs'"):
            stranger.variable("weights")
        assert stranger.variable("weights", 7).item() == 7
    assert isinstance(weights, gt.Tensor) and weights.device is cluster.devices()[1] is gt.Device(str(weights.device))
    assert (before.tolist(), weights.tolist(), doubled(weights).tolist()) == ([1, 2], [1.5, 2.5], [3, 5])
    for call, error in (
        (lambda: weights.assign(1j), TypeError),
        (lambda: weights.assign(np.ones(3)), ValueError),
        (lambda: weights.__iadd__(1), ValueError),
    ):
        with pytest.raises(error):
            call()


def test_two_client_processes_lose_no_update(cluster):
    code = f"""
import gputensor as gt
with gt.cluster.connect({cluster.address!r}, namespace="counting") as cluster:
    counter = cluster.variable("counter", 0)
    for _ in range(1000):
        counter.assign_add(1)
"""
    with concurrent.futures.ThreadPoolExecutor() as pool:
        for done in pool.map(lambda _: python(code, 300, GPUTENSOR_DEVICE="cpu"), range(2)):
            assert done.returncode == 0, done.stderr
    with gt.cluster.connect(cluster.client, namespace="counting") as same:
        assert same.variable("counter") == 2000


def test_a_client_that_dies_leaves_no_tensors_and_no_loop(cluster, remote, tmp_path):
    def sessions():
        from gputensor._distributed.remote import service

        return set(service._sessions)

    before = on_worker(cluster, remote, sessions)  # of which an earlier test's may yet go
    code = f"""
import os, threading, gputensor as gt
cluster = gt.cluster.connect({cluster.address!r})
tensors = [gt.ones(9, device=device) for device in cluster.devices()]
count_down = gt.jit(lambda x: gt.while_loop(lambda x: x != 0, lambda x: x - 1, x))
count_down(gt.asarray(1, device=tensors[0].device))
threading.Timer(0.3, os._exit, [3]).start()
count_down(gt.asarray(-1, device=tensors[0].device))
"""
    on_worker(cluster, remote, gc.disable)  # since an idle worker may not collect for a long time
    try:
        assert python(code, GPUTENSOR_DEVICE="cpu", TMPDIR=str(tmp_path), HOME=str(tmp_path)).returncode == 3
        eventually(lambda: on_worker(cluster, remote, sessions) <= before)
    finally:
        on_worker(cluster, remote, gc.enable)


def test_version_mismatches_are_reported(cluster, monkeypatch):
    from gputensor._distributed.remote import service

    monkeypatch.setattr(np, "__version__", "1.0")
    with pytest.warns(UserWarning, match="this process has 1.0"):
        gt.cluster.connect(cluster.client).close()
    monkeypatch.undo()
    monkeypatch.setattr(service, "__version__", "99")
    with pytest.raises(gt.DeviceError, match="has gputensor .*, and this process has 99"):
        gt.cluster.connect(cluster.address)


def test_a_worker_of_the_release_is_named_as_such(cluster, remote):
    def pose(version):
        """The release has none of this version's private modules."""

        import gputensor

        name = "gputensor._distributed.remote.service"
        if version == "0.1.0":
            sys.modules["put aside"], sys.modules[name] = sys.modules[name], None
        else:
            sys.modules[name] = sys.modules.pop("put aside")
        gputensor.__version__ = version

    on_worker(cluster, remote, lambda: pose("0.1.0"))
    try:
        with pytest.raises(gt.DeviceError, match=r"has gputensor 0\.1\.0, and this .*; install one version on both"):
            gt.cluster.connect(cluster.client)
    finally:
        on_worker(cluster, remote, lambda version=gt.__version__: pose(version))


def test_a_stalled_scheduler_loses_nothing(cluster):
    with gt.cluster.connect(cluster.address) as other:
        device = other.devices()[0]
        x = gt.ones(2, device=device)
        with impatient(), stalled(cluster):
            assert other.is_alive(device)
            with pytest.raises(gt.DeviceError, match=r"scheduler has not answered.*keeps its tensors"):
                x.tolist()
        assert (x + 1).tolist() == [2, 2] and other.is_alive(device) and other.devices()[0] is device
    assert "worker-ttl" not in cluster.client.cluster.scheduler.periodic_callbacks


def test_a_client_that_reconnects_gets_new_devices(cluster):
    with gt.cluster.connect(cluster.address) as other:
        x, stream = gt.ones(1, device=other.devices()[0]), other.client.scheduler_comm
        other.client.loop.add_callback(stream.comm.abort)
        eventually(lambda: other.client.scheduler_comm not in (None, stream) and other.client.status == "running")
        assert not other.is_alive(x.device)
        with pytest.raises(gt.DeviceError, match="connection to its cluster"):
            x.tolist()
        assert [gt.ones(1, device=device).item() for device in other.devices()] == [1, 1]


def test_a_call_outlasts_a_short_stall(cluster, monkeypatch):
    with gt.cluster.connect(cluster.address) as other:
        x = gt.ones(2, device=other.devices()[0])
        with stalled(cluster) as resume:

            def unanswered(*_):
                monkeypatch.undo()
                resume()
                raise TimeoutError

            monkeypatch.setattr("gputensor._distributed.remote.health.reports", unanswered)
            x += 1
        assert x.tolist() == [2, 2]


def test_a_write_that_was_given_up_cannot_follow_a_later_request(cluster, remote, monkeypatch):
    x, late = gt.zeros(1, device=remote), []

    def lost_on_the_way(_, send):
        late.append(send)
        raise KeyboardInterrupt

    monkeypatch.setattr(type(remote._backend.channel), "look", lambda _: False)  # which keeps the sweep away
    monkeypatch.setattr("gputensor._distributed.remote.calls.Call.start", lost_on_the_way)
    with pytest.raises(KeyboardInterrupt):
        x += 1
    monkeypatch.undo()
    assert x.tolist() == [0]
    with pytest.raises(gt.CancelledError):
        cluster.client.sync(late[-1])
    assert x.tolist() == [0]


def test_connecting_to_nothing(cluster, remote):
    loops = lambda: {thread for thread in threading.enumerate() if thread.name == "IO loop"}
    x, before = gt.ones(1, device=remote), loops()
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(gt.DeviceError, match=r"cannot connect .*127\.0\.0\.1.* within 0\.5 s"):
            gt.cluster.connect("tcp://{}:{}".format(*silent.getsockname()), timeout=0.5)
    assert loops() <= before
    assert x.tolist() == [1] and gt.default_device() == "cpu"


def test_a_worker_is_killed_during_a_step_and_another_joins(monkeypatch):
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PYTHONHASHSEED"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("gputensor._distributed.remote.servers.default_threads", lambda: 6)
    environment = dict(os.environ)
    with gt.cluster.local(2, device="cpu") as cluster:
        assert os.environ == environment
        doomed, lucky = cluster.devices()
        pair, kept, lost = (
            gt.parallel.ParallelDevice([doomed, lucky]),
            gt.ones(2, device=lucky),
            gt.ones(2, device=doomed),
        )
        cluster.variable("shared", 1.0, device=doomed)
        step = gt.jit(lambda x: gt.parallel.all_reduce(gt.while_loop(lambda x: x > 0, lambda x: x + 1, x)))
        assert lists(step(pair.pack([0.0, 0.0]))) == [0, 0]
        endless = pair.pack([1.0, 0.0])
        threading.Timer(0.5, os.kill, (on_worker(cluster, doomed, os.getpid), signal.SIGKILL)).start()
        for use in (
            lambda: step(endless),
            lost.tolist,
            lambda: lost + 1,
            lambda: lost.to_device(lucky),
            lambda: cluster.variable("shared", 1.0),
        ):
            with pytest.raises(gt.DeviceError, match=doomed._backend.worker):
                use()
        assert not cluster.is_alive(doomed) and cluster.is_alive(lucky)
        gt.synchronize()
        cluster.scale(3)  # Dask restarts the one that was killed, too
        devices = cluster.devices()
        assert len(devices) == 3 and devices[0] is lucky and doomed not in devices
        assert lists(gt.parallel.all_reduce(kept.to_device(gt.parallel.ParallelDevice(devices)))) == [[3, 3]] * 3
        assert cluster.variable("shared", 5.0, device=devices[2]) == 5
        seen = cluster.client.run(lambda: (os.environ["OMP_NUM_THREADS"], hash("set before it started")))
        assert len(set(seen.values())) == 1 and seen.popitem()[1][0] == "3"
        assert_reduces_as_threads_do(devices)
        assert_a_death_in_the_middle_raises(cluster)
        cluster.delete_variable("shared")  # which was on that worker
        assert cluster.variable("shared", 2, device=lucky) == 2

        folder, other = cluster.credentials.parent, gt.cluster.connect(cluster.address)
        waits = [aside(other.barrier, "b", 2), aside(other.store.get, "never")]
        coordinator = cluster.client.cluster.scheduler.plugins["gputensor"]
        eventually(lambda: coordinator.readers and coordinator.namespaces["default"].rounds)
    with other:
        assert all(isinstance(each.exception(60), gt.DeviceError) for each in waits)
    assert os.environ == environment and not folder.exists()
    with pytest.raises(gt.DeviceError, match="closed"):
        kept.tolist()


def test_a_frozen_worker_is_an_error_until_it_thaws(cluster):
    with gt.cluster.connect(cluster.client, namespace="frozen") as other:
        device, healthy = other.devices()
        x, pid = other.variable("x", [1], device=device), on_worker(cluster, device, os.getpid)
        os.kill(pid, signal.SIGSTOP)
        try:
            with impatient():
                with pytest.raises(gt.DeviceError, match="no heartbeat"):
                    gt.asarray(np.zeros(1 << 22), device=device)  # more than the socket holds
                with pytest.raises(gt.DeviceError, match="no heartbeat"):
                    x.tolist()
                assert not other.is_alive(device) and other.devices() == [healthy]
                with pytest.raises(gt.DeviceError, match="not responding"):
                    other.variable("x", [0], device=healthy)
        finally:
            os.kill(pid, signal.SIGCONT)
        assert x.tolist() == [1] and other.is_alive(device) and other.devices()[0] is device


LIMIT = 800_000_000
NO_DASHBOARD = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}


@pytest.fixture
def small():
    """A client of a cluster that Dask started, with a memory limit."""
    from gputensor._distributed.remote import servers

    with (
        distributed.SpecCluster(
            scheduler={"cls": distributed.Scheduler, "options": {"host": "127.0.0.1", **NO_DASHBOARD}},
            workers={
                0: {"cls": servers.Nanny, "options": {"host": "127.0.0.1", "memory_limit": LIMIT, **NO_DASHBOARD}}
            },
            silence_logs=50,
        ) as manager,
        distributed.Client(manager, set_as_default=False) as client,
    ):
        yield client


def fill(cluster):
    """A tensor that takes the worker to between where Dask pauses it and where Dask kills it."""
    (device,) = cluster.devices()
    gt.empty_cache()
    room = int(0.86 * LIMIT) - on_worker(cluster, device, lambda dask_worker: dask_worker.monitor.get_process_memory())
    tensor = gt.ones(room, dtype=gt.uint8, device=device)
    eventually(lambda: on_worker(cluster, device, lambda dask_worker: dask_worker.status.name) == "paused")
    return tensor


def test_the_pool_respects_a_workers_limit(small):
    with gt.cluster.connect(small, device="cpu") as cluster:
        (device,) = cluster.devices()
        for mebibytes in (54, 20, 24, 28, 32, 36, 40, 44, 48, 60, 64, 72, 80, 88):
            assert gt.ones(mebibytes << 20, dtype=gt.uint8, device=device)[-1] == 1
            stats = gt.memory_stats(device)
            assert stats["total"] == LIMIT and stats["cached"] <= LIMIT // 8
        kept = gt.ones(1, device=device)
        with pytest.raises(MemoryError, match="out of memory"):
            gt.ones(LIMIT, dtype=gt.uint8, device=device)  # Dask would kill the worker
        assert kept.tolist() == [1]


def test_a_lasting_pause_is_an_error_that_dropping_tensors_cures(small):
    with gt.cluster.connect(small, device="cpu") as cluster:
        (device,) = cluster.devices()
        kept, large = gt.ones(1, device=device), fill(cluster)
        with impatient():
            for use in (
                kept.tolist,
                lambda: gt.asarray(np.ones(1 << 14), device=device),
                lambda: gt.cluster.connect(small, device="cpu"),
            ):
                with pytest.raises(gt.DeviceError, match=r"paused .* of its 762\.9 MiB; drop some of its tensors"):
                    use()
            assert cluster.is_alive(device)
        del large
        assert gt.asarray(np.ones(1 << 14), device=device).sum() == 1 << 14 and kept.tolist() == [1]


def test_a_pause_is_no_error_while_a_task_runs():
    from gputensor._distributed.remote.health import Health, Report

    for busy in (True, False):
        health = Health(None, "worker")
        health._elapsed = lambda _: 1
        for beat in range(20):
            health.note(Report(beat, True, busy, 9, 10), 15)
        assert (health.pause is None) == busy and health.silence is None


def test_workers_with_gpus(cuda):
    with gt.cluster.local(2) as cluster:
        first, second = cluster.devices()
        assert str(first).endswith("/cuda:0") and "/cuda:" in str(second)
        x = gt.asarray([[1.0, -2.0], [3.0, 4.0]], device=first)
        assert gt.grad(lambda x: gt.sum(gt.relu(x.T.to_device(second)[1])))(x).tolist() == [[0, 0], [0, 1]]
        assert_reduces_as_threads_do([first, second, first], local=cuda)
