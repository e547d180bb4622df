"""`Context(asynchronous=True)` and `Context(memory_limit=)`."""

import concurrent.futures
import gc
import os
import signal
import threading
import weakref

import numpy as np
import pytest

import gputensor as gt
from gputensor._core.op import OPS
from gputensor._distributed import pending, worker
from gputensor._extending import libraries

from ..compiler.test_random_programs import assert_close
from ..programs import Program, arguments
from ..support import assert_same, python


@pytest.fixture
def gate():
    """An op that copies its operand once the gate is opened, and notes the thread that ran it."""

    def wait(x):
        op.threads.append(threading.current_thread())
        op.entered.set()
        assert op.opened.wait(30)
        return x

    op = gt.ops.define("gate", numpy=wait)
    op.opened, op.entered, op.threads = threading.Event(), threading.Event(), []
    yield op
    op.opened.set()
    del libraries.FUNCTIONS["gate"], OPS["gate"]


def test_ops_return_at_once_and_run_in_order_on_another_thread(gate):
    x = gt.ones(3)
    with gt.Context(asynchronous=True):
        y = gate(x)[1:] * 2
        x += 10
        assert (y.shape, y.dtype, y.device) == ((2,), gt.float64, "cpu")
        with pytest.raises(ValueError, match="broadcast"):
            y + x
        with pytest.raises(TypeError, match="not defined"):
            y << 1
        gate.opened.set()
        assert (y.tolist(), x.tolist()) == ([2, 2], [11] * 3)
    assert gate.threads != [threading.current_thread()]


@pytest.mark.parametrize("wrap", [lambda f: f, gt.jit], ids=["eager", "compiled"])
def test_random_programs_mean_the_same(device, wrap):
    for seed in range(40 if device == "cpu" and wrap is not gt.jit else 2):
        loss = lambda *given, seed=seed: sum(gt.sum(gt.sin(y)) for y in wrap(Program(seed))(*given))
        outcomes = []
        for asynchronous in (True, False):
            with gt.Context(asynchronous=asynchronous):
                x, y, z, scale = arguments(seed)
                x, z = x * 1, z * 1
                outcomes.append((gt.value_and_grad(loss, (0, 1, 2))(x, y, z, scale), x, y, z))
        assert_close(*outcomes)


def test_a_value_saved_for_a_gradient_is_the_one_of_its_turn(gate):
    def f(w, x):
        with gt.Context(asynchronous=True):
            x += gate(x)
            y = gt.sum(w * x)
            x += 100
            gate.opened.set()
        return y

    assert gt.grad(f)(gt.ones(2), gt.ones(2)).tolist() == [2, 2]


def test_a_numpy_array_may_be_refilled_once_its_op_has_returned(gate):
    buffer, pair, total = np.ones(2), gt.parallel.ParallelDevice(["cpu", "cpu"]), gt.zeros(2)
    with gt.Context(asynchronous=True):
        gate(gt.ones(1)), gate(gt.ones(1, device=pair))
        x = gt.asarray(buffer)
        total[...] = x
        found = [total, gt.abs(buffer), x[::-1] * 1, gt.jit(gt.abs)(buffer), *pair.unpack(pair.shard(buffer))]
        found.append(gt.grad(lambda w: gt.sum(w * x))(gt.zeros(2)))
        buffer[...] = 7
        gate.opened.set()
    assert [set(each.tolist()) for each in found] == [{1}] * 7
    with gt.Context(asynchronous=True):
        gate.opened.clear()
        x = gt.asarray(buffer)
        threading.Timer(0.1, gate.opened.set).start()
        x += gate(gt.ones(2))
        assert buffer.tolist() == [8, 8]
        doubled = gt.asarray(buffer) * 2
        assert (gt.asarray(buffer).tolist(), doubled.tolist()) == ([8, 8], [16, 16])
    assert buffer.tolist() == [8, 8]


@pytest.mark.parametrize("way", ["jit", "branch", "graph"])
def test_a_compiled_step_uses_the_learning_rate_of_its_call(gate, way):
    w = gt.zeros(1)
    optimiser = gt.optim.SGD([w], 1.0)
    plain = lambda: optimiser.step([gt.ones_like(w)])
    branch = lambda: gt.cond(w[0] < 1, plain, lambda: None)
    step = gt.trace(plain) if way == "graph" else gt.jit(branch if way == "branch" else plain)
    with gt.Context(asynchronous=True):
        gate(w)
        threading.Timer(0.2, gate.opened.set).start()
        for optimiser.lr in (1.0, 0.5, 0.25):
            step()
    assert w.tolist() == [-1.75]


def test_a_failure_surfaces_where_a_dependent_value_is_read():
    x, fail = gt.ones(3), lambda x: x[gt.asarray([7])]
    with gt.Context(asynchronous=True):
        bad = fail(x)
        dependent, independent = bad[:1] + 1, x + 1
        assert independent.tolist() == [2] * 3
    for read in (
        dependent.tolist,
        lambda: np.asarray(bad),
        lambda: bad * 2,
        lambda: gt.jit(gt.exp)(bad),
        bad.__dlpack__,
    ):
        with pytest.raises(IndexError) as caught:
            read()
        assert f"test_asynchronous.py:{fail.__code__.co_firstlineno}" in caught.value.__notes__[0]
    gt.synchronize()  # it has been seen


def test_a_failure_that_nobody_reads_surfaces_at_synchronize():
    with gt.Context(asynchronous=True):
        gt.linalg.cholesky(-gt.eye(2))
        with pytest.raises(np.linalg.LinAlgError):
            gt.synchronize()
        gt.synchronize()


def test_synchronize_covers_parallel_devices_and_gives_the_first_of_many_failures():
    with gt.Context(gt.parallel.ParallelDevice(["cpu", "cpu"]), asynchronous=True):
        x = gt.ones(1)
        for index in range(5, 75):
            x[gt.asarray([index])]
    with pytest.raises(IndexError, match="index 5 "):
        gt.synchronize()
    pending.unseen.clear()


def test_a_failure_that_was_seen_keeps_nothing_alive():
    with gt.Context(asynchronous=True):
        x = gt.ones(3)
        with pytest.raises(IndexError):
            x[gt.asarray([7])].tolist()
        gt.ones(1).tolist()  # the thread has now let go of the task before
    x = weakref.ref(x)
    gc.collect()
    assert x() is None


def test_a_missed_write_is_never_silent():
    x, w = gt.ones(3), gt.zeros(1)
    with gt.Context(asynchronous=True):
        w += x[gt.asarray([7])]
        with pytest.raises(IndexError):
            (w[:] * 2).tolist()
    with pytest.raises(IndexError), gt.Context(asynchronous=True):
        w += x[gt.asarray([7])]
    assert w.tolist() == [0]


def test_cancel(gate):
    x = gt.ones(2)
    with gt.Context(asynchronous=True) as context:
        running = gate(x)
        dropped = running + 1
        gate.entered.wait()
        context.cancel()
        gate.opened.set()
        for value in (dropped, dropped * 2):
            with pytest.raises(gt.CancelledError):
                value.tolist()
        assert (running + x).tolist() == [2, 2]
    gt.synchronize()


def test_after_cancel_a_read_still_waits_for_the_write_that_is_running(gate, monkeypatch):
    x, runners = gt.zeros(1), gt.Device("cpu")._runners
    assign = runners[OPS["assign"]]
    monkeypatch.setitem(runners, OPS["assign"], lambda target, value: assign(target, OPS["gate"].numpy(value)))
    with gt.Context(asynchronous=True) as context:
        x[...] = 5
        x + 1
        gate.entered.wait()
        context.cancel()
        threading.Timer(0.1, gate.opened.set).start()
        assert x.tolist() == [5]


def test_after_ctrl_c_the_write_that_was_running_cannot_undo_a_later_one(gate, monkeypatch):
    x, runners = gt.zeros(1), gt.Device("cpu")._runners
    assign = runners[OPS["assign"]]
    monkeypatch.setitem(runners, OPS["assign"], lambda target, value: assign(target, OPS["gate"].numpy(value)))
    with pytest.raises(KeyboardInterrupt), gt.Context(asynchronous=True):
        x[...] = 5
        gate.entered.wait()
        threading.Timer(0.1, gate.opened.set).start()
        raise KeyboardInterrupt
    assert x.tolist() == [5]


def test_after_ctrl_c_the_op_that_was_running_cannot_show_a_later_write(gate):
    x = gt.zeros(1)
    with pytest.raises(KeyboardInterrupt), gt.Context(asynchronous=True):
        y = gate(x)
        gate.entered.wait()
        raise KeyboardInterrupt
    x += 1
    gate.opened.set()
    with pytest.raises(gt.CancelledError):
        y.tolist()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_nothing_waits_for_work_that_cannot_run():
    code = """
import os, threading, gputensor as gt
opened = threading.Event()
slow = gt.ops.define("slow", numpy=lambda x: (opened.wait(), gt.synchronize(), x)[-1])
with gt.Context(asynchronous=True):
    y = slow(gt.ones(1))
    if not os.fork():
        try:
            y.tolist()
        except gt.CancelledError as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()
    opened.set()
print(y.tolist())
"""
    done = python(code, timeout=30, GPUTENSOR_DEVICE="cpu")
    assert "before a fork" in done.stdout and done.stdout.endswith("[1.0]\n"), done.stderr


def test_cancel_stops_a_compiled_loop():
    forever = gt.jit(lambda x: gt.while_loop(lambda x: x > 0, lambda x: x + 1, x))
    with gt.Context(asynchronous=True) as context:
        y = forever(gt.ones(()))
        threading.Timer(0.3, context.cancel).start()
        with pytest.raises(gt.CancelledError):
            float(y)


def test_the_queue_is_bounded(gate):
    queued = []

    def fill():
        with gt.Context("cpu", asynchronous=True):
            y = gate(gt.asarray([0.0]))
            for _ in range(2 * worker.MOST_WAITING):
                queued.append(y := y + 1)

    (thread := threading.Thread(target=fill)).start()
    while len(queued) < worker.MOST_WAITING:
        thread.join(0.01)
    thread.join(0.2)
    assert len(queued) == worker.MOST_WAITING
    threading.Timer(0.1, gate.opened.set).start()
    assert (queued[5] * 2).tolist() == [12]  # from a thread that is outside the context
    thread.join()
    assert queued[-1].tolist() == [2 * worker.MOST_WAITING]


def test_shapes_that_depend_on_values_and_exchange_wait(device):
    with gt.Context(asynchronous=True):
        x = gt.arange(5.0) - 2
        assert x[x > 0].tolist() == [1, 2] and "-2." in repr(x * 1)
        assert_same(gt.from_dlpack(x * 2), np.arange(5.0) * 2 - 4)
        assert (x + 1).to_device("cpu").tolist() == [-1, 0, 1, 2, 3]


def test_another_librarys_function_waits_for_its_operands(gate):
    torch = pytest.importorskip("torch")
    sine, x, theirs = gt.interop.from_torch_function(torch.sin), gt.zeros(2), torch.ones(2)

    def late(x):
        gate.opened.clear()
        threading.Timer(0.05, gate.opened.set).start()
        return gate(x)

    with gt.Context(asynchronous=True):
        x += late(gt.ones(2))
        assert_same(sine(x), np.sin(np.ones(2)), 2)
        assert_same(sine(late(x)), np.sin(np.ones(2)), 2)
        product = late(x) * theirs
        theirs += 5
    assert product.tolist() == [1, 1]


@pytest.mark.parametrize("ending", ["y.tolist()", "pass", "[y := y + 1 for _ in range(1000)]"])
def test_ctrl_c_and_exit_never_hang(ending):
    done = python(
        f"""
import os, signal, threading, time, gputensor as gt
stuck = gt.ops.define("stuck", numpy=lambda x: time.sleep(1000))
with gt.Context(asynchronous=True):
    y = stuck(gt.ones(1))
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    {ending}
""",
        timeout=30,
        GPUTENSOR_DEVICE="cpu",
    )
    assert done.returncode == -signal.SIGINT, done.stderr


MIB = 1 << 17  # of float64


def test_a_memory_limit(device):
    outside = gt.ones(4 * MIB)
    with gt.Context(memory_limit=3 << 20):
        first, second = gt.ones(MIB), gt.exp(outside[:MIB])
        for too_much in (lambda: gt.empty(2 * MIB), lambda: gt.sort(outside), lambda: gt.jit(gt.exp)(outside)):
            with pytest.raises(MemoryError, match=r"memory_limit: 2\.0 MiB of 3\.0 MiB"):
                too_much()
        view = first[:1]
        del first
        with pytest.raises(MemoryError):
            gt.empty(2 * MIB)
        del view
        assert gt.empty(2 * MIB).size == 2 * MIB
    assert (outside + second[0]).size == 4 * MIB


@pytest.mark.parametrize("make", [gt.exp, gt.sort, gt.jit(gt.exp), lambda x: x + x, lambda x: gt.asarray(x.tolist())])
def test_small_tensors_count_toward_a_limit(device, make):
    x = gt.ones(100)
    with gt.Context(memory_limit=4000):
        for _ in range(2):
            kept = [make(x) for _ in range(2)] + [gt.ones(300)]
            with pytest.raises(MemoryError):
                make(x)
            kept.clear()


def test_tensors_that_only_a_cycle_holds_give_their_share_back():
    with gt.Context(memory_limit=3 << 20):
        cycle = [gt.ones(2 * MIB)]
        cycle.append(cycle)
        del cycle
        assert gt.ones(2 * MIB).size == 2 * MIB


def test_a_limit_is_its_contexts_alone_and_nests():
    found = []
    with gt.Context(memory_limit=2 << 20):
        thread = threading.Thread(target=lambda: found.append(gt.empty(8 * MIB, device="cpu")))
        thread.start()
        thread.join()
        with gt.Context(memory_limit=1 << 30), pytest.raises(MemoryError, match="of 2.0 MiB"):
            gt.empty(3 * MIB)
        with gt.Context(asynchronous=True), pytest.raises(MemoryError):
            gt.ones(3 * MIB).numpy()
        with pytest.raises(MemoryError):
            gt.asarray(range(3 * MIB))
    assert found[0].size == 8 * MIB
    with pytest.raises(ValueError, match="memory_limit must be at least 0"):
        gt.Context(memory_limit=-1)


def test_a_gradient_through_pytorch_waits_for_its_operand():
    sine = gt.interop.from_torch_function(pytest.importorskip("torch").sin)
    slow = gt.jit(lambda x: gt.while_loop(lambda x: gt.sum(x) < 4000, lambda x: x + 1, x))
    with gt.Context("cpu", asynchronous=True):
        assert gt.grad(lambda w: gt.sum(sine(slow(gt.zeros(2)) * w)))(gt.zeros(2)).tolist() == [2000, 2000]


def test_memory_that_was_shared_before_the_block_may_be_refilled(gate):
    imported, exported = gt.asarray(first := np.ones(2)), gt.ones(2)
    second = exported.numpy()
    with gt.Context(asynchronous=True):
        gate(gt.ones(1))
        total = imported + exported
        first[:] = second[:] = 7
        gate.opened.set()
    assert total.tolist() == [2, 2]


USES = [
    lambda x: x.tolist(),
    lambda x: [x[0].item(), float(x[1])],
    lambda x: (x * 1).tolist(),
    lambda x: np.from_dlpack(x.to_device("cpu")).tolist(),
    lambda x: gt.jit(gt.abs)(x[:]).tolist(),
    lambda x: gt.grad(lambda w: gt.sum(w * x))(gt.ones_like(x)).tolist(),
]


@pytest.mark.parametrize("own_queue", [False, True])
@pytest.mark.parametrize("use", USES)
def test_another_thread_sees_a_queued_write(device, gate, use, own_queue):
    def work():
        with gt.Context(asynchronous=own_queue):
            return use(x)

    x = gt.zeros(2)
    with concurrent.futures.ThreadPoolExecutor(1) as pool, gt.Context(asynchronous=True):
        x += gate(gt.ones(2, device="cpu")).to_device(device)
        found = pool.submit(work)
        threading.Timer(0.03, gate.opened.set).start()
        assert found.result() == [1, 1]


def test_another_threads_write_follows_a_queued_read(gate):
    x = gt.ones(2)
    with concurrent.futures.ThreadPoolExecutor(1) as pool, gt.Context(asynchronous=True):
        total = gate(gt.ones(2)) + x
        threading.Timer(0.03, gate.opened.set).start()
        pool.submit(x.__iadd__, 5).result()
    assert (total.tolist(), x.tolist()) == ([2, 2], [6, 6])


def test_a_pool_inside_a_queued_gradient():
    def f(x):
        y, rows = x * 2, gt.zeros((2, 2))
        list(pool.map(lambda i: rows.__setitem__(i, y * y), range(2)))
        return gt.sum(rows)

    with concurrent.futures.ThreadPoolExecutor(2) as pool, gt.Context(asynchronous=True):
        assert gt.grad(f)(gt.ones(2)).tolist() == [16, 16]
