"""Barriers, the store and the deletion of variables, among real clients on 127.0.0.1."""

import concurrent.futures
import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import gputensor as gt

from ..support import DTYPES, ROOT, assert_same
from .clusters import eventually, impatient, on_worker, stalled
from .test_asynchronous import gate  # noqa: F401

pytest.importorskip("distributed")
from gputensor._distributed.remote.barriers import REMEMBERED
from gputensor._distributed.remote.calls import aside

BarrierError, BarrierTimeoutError = gt.cluster.BarrierError, gt.cluster.BarrierTimeoutError
LONG = 60  # seconds, after which a test that would hang fails

CLIENT = """
import sys, gputensor as gt
cluster = gt.cluster.connect(sys.argv[1], namespace=sys.argv[2])
for line in sys.stdin:
    try:
        print(repr(eval(line)), flush=True)
    except Exception as error:
        print(type(error).__name__, error, flush=True)
"""


class Process(subprocess.Popen):
    """A client that evaluates the lines that it is told."""

    def __init__(self, address, namespace):
        path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
        environment = os.environ | {"PYTHONPATH": path, "GPUTENSOR_DEVICE": "cpu"}
        command, pipe = [sys.executable, "-c", CLIENT, address, namespace], subprocess.PIPE
        super().__init__(command, stdin=pipe, stdout=pipe, text=True, env=environment)

    def tell(self, line):
        print(line, file=self.stdin, flush=True)

    def answer(self):
        return aside(self.stdout.readline).result(LONG).strip()


class Namespace:
    """One test's clients, and what the scheduler knows of them."""

    def __init__(self, cluster, name, stack):
        self.cluster, self.name, self._stack = cluster, name, stack
        self.coordinator = cluster.client.cluster.scheduler.plugins["gputensor"]

    def clients(self, count, suffix=""):
        connect = lambda: gt.cluster.connect(self.cluster.client, namespace=self.name + suffix)
        return [self._stack.enter_context(connect()) for _ in range(count)]

    def processes(self, count):
        started = [self._stack.enter_context(Process(self.cluster.address, self.name)) for _ in range(count)]
        for process in started:
            self._stack.callback(process.kill)
        return started

    def await_waiting(self, name, count):
        def waiting():
            barriers = self.coordinator.namespaces.get(self.name)
            round = barriers and barriers.rounds.get(name)
            return len(round.waiting) if round else 0

        eventually(lambda: waiting() == count)


@pytest.fixture
def space(cluster, request):
    with contextlib.ExitStack() as stack:
        yield (namespace := Namespace(cluster, request.node.name, stack))
    coordinator = namespace.coordinator
    eventually(lambda: not coordinator.readers and namespace.name not in coordinator.namespaces)


def meet(clients, name, timeout=LONG):
    """Each client's error, or None."""
    return [each.exception(LONG) for each in [aside(c.barrier, name, len(clients), timeout) for c in clients]]


def crash(client):
    with contextlib.suppress(ZeroDivisionError), client:
        raise ZeroDivisionError


def test_three_processes_count_together_and_one_is_killed_at_a_barrier(space):
    *survivors, victim = everyone = space.processes(3)
    for each in everyone:
        each.tell("cluster.barrier('step', 3)")
        each.tell("[cluster.store.add('count') for _ in range(100)]")
        each.tell("[cluster.store.add('sum', gt.ones(2)) for _ in range(10)] and cluster.barrier('step', 3)")
        each.tell("cluster.store.get('count'), cluster.store.get('sum').tolist()")
    answers = [[each.answer() for _ in range(4)] for each in everyone]
    assert sorted(count for each in answers for count in eval(each[1])) == list(range(1, 301))
    assert [each[::2] + each[3:] for each in answers] == [["None", "None", "(300, [30.0, 30.0])"]] * 3

    survivors[0].tell("cluster.barrier('step', 3)")
    victim.tell("cluster.barrier('step', 3)")
    space.await_waiting("step", 2)
    victim.kill()
    assert survivors[0].answer().startswith(f"BarrierError barrier 'step': process {victim.pid} on ")
    survivors[1].tell("cluster.barrier('step', 3)")  # which comes after the death
    assert survivors[1].answer().startswith(f"BarrierError barrier 'step': process {victim.pid} on ")
    for each in survivors:
        each.tell("cluster.barrier('step', 2)")
    assert [each.answer() for each in survivors] == ["None", "None"]


def test_a_frozen_client_breaks_rounds_until_it_thaws_and_a_killed_one_need_never_have_arrived(space):
    (other,), (client,) = space.processes(1), space.clients(1)
    other.tell("cluster.barrier('a', 2)")
    client.barrier("a", 2, LONG)
    assert other.answer() == "None"
    other.send_signal(signal.SIGSTOP)
    with impatient(), pytest.raises(BarrierError, match=f"process {other.pid} on .* no heartbeat for 2 s"):
        client.barrier("a", 2)
    other.send_signal(signal.SIGCONT)
    other.tell("cluster.barrier('a', 2)")
    space.await_waiting("a", 1)
    client.barrier("a", 2)
    assert other.answer() == "None"
    other.tell("cluster.store.get('never')")
    eventually(lambda: space.coordinator.readers)
    with impatient():
        waiting = aside(client.barrier, "first use", 3)
        space.await_waiting("first use", 1)
        other.kill()
        assert f"process {other.pid} on" in str(waiting.exception(LONG)) and "died" in str(waiting.exception())


def test_threads_go_through_many_rounds_of_one_name_in_step(space):
    (client,), log = space.clients(1), []

    def run():
        for turn in range(30):
            log.append(turn)
            client.barrier("turn", 4, LONG)

    for each in [aside(run) for _ in range(4)]:
        each.result(LONG)
    assert log == sorted(log) and len(log) == 120


def test_a_timeout_breaks_its_round_and_is_not_counted_in_the_next(space):
    first, second, _ = clients = space.clients(3)
    patient = aside(first.barrier, "b", 3)
    space.await_waiting("b", 1)
    with pytest.raises(TimeoutError, match=r"barrier 'b': .* timed out after 0\.1 s; 2 of 3 parties had arrived"):
        second.barrier("b", 3, 0.1)
    assert type(error := patient.exception(LONG)) is BarrierTimeoutError is type(pickle.loads(pickle.dumps(error)))
    with pytest.raises(threading.BrokenBarrierError, match="1 of 3"):
        clients[2].barrier("b", 3, 0)
    assert meet(clients, "b") == [None] * 3


def test_parties_that_disagree(space):
    first, second = space.clients(2)
    with impatient():
        waiting = aside(first.barrier, "b", 3)
        space.await_waiting("b", 1)
        with pytest.raises(ValueError, match="parties is 2, but 1 already wait with 3"):
            second.barrier("b", 2)
        assert "came with parties=2" in str(waiting.exception(LONG))
    assert meet([first, second], "b") == [None, None]


def test_ctrl_c_breaks_the_round_and_leaves_no_party_behind(space):
    first, second = space.clients(2)
    waiting = aside(second.barrier, "b", 3)
    aside(lambda: (space.await_waiting("b", 2), os.kill(os.getpid(), signal.SIGINT)))
    with pytest.raises(KeyboardInterrupt):
        first.barrier("b", 3)
    with pytest.raises(BarrierTimeoutError, match="1 of 2"):
        first.barrier("b", 2, 0.05)
    assert "was interrupted" in str(waiting.exception(LONG))


def test_survivors_may_wait_for_a_replacement_but_not_for_ever(space):
    first, lost = space.clients(2)
    assert meet([first, lost], "b") == [None, None]
    crash(lost)
    with impatient():
        with pytest.raises(BarrierError, match="was in the last round, has died"):
            first.barrier("b", 2, LONG)
        with pytest.raises(BarrierError, match="left with ZeroDivisionError, and no client has joined since"):
            first.barrier("another", 2)
        with pytest.raises(BarrierTimeoutError):
            first.barrier("b", 2, 1)
    assert meet([first, *space.clients(1)], "b", None) == [None, None]


def test_who_is_missed(space):
    first, second, visitor, onlooker = space.clients(4)
    with impatient():
        visitor.close()
        crash(*space.clients(1, " apart"))
        with pytest.raises(BarrierTimeoutError, match=r"after 1 s; 1 of 2"):
            first.barrier("b", 2, 1)
        assert meet([first, second], "b") == [None, None]
        crash(onlooker)
        with pytest.raises(BarrierTimeoutError, match=r"after 1 s; 1 of 2"):
            first.barrier("b", 2, 1)
        second.close()
        with pytest.raises(BarrierError, match="was in the last round, has closed"):
            first.barrier("b", 2)


def test_closing_ends_the_waits_of_other_threads(space):
    first, second = space.clients(2)
    waits = [aside(first.barrier, "b", 3), aside(first.store.get, "never"), aside(second.barrier, "b", 3)]
    space.await_waiting("b", 2)
    first.close()
    assert all(isinstance(each.exception(LONG), gt.DeviceError) for each in waits)
    assert "while it waited" in str(waits[2].exception())
    with pytest.raises(gt.DeviceError, match="this cluster has been closed"):
        first.store.set("key", 1)


def test_a_stalled_scheduler_is_an_error_and_blames_no_client(cluster, space):
    with gt.cluster.connect(cluster.address, namespace=space.name) as client:
        with impatient(0.5), stalled(cluster):
            waits = [aside(client.barrier, "b", 2), aside(client.store.get, "never")]
            assert all("the scheduler has not answered" in str(each.exception(LONG)) for each in waits)
        client.barrier("solo", 1)
        assert client.store.add("count") == 1


def test_namespaces_are_apart(space):
    (ours,), (theirs,) = space.clients(1), space.clients(1, " apart")
    assert [type(each) for each in meet([ours, theirs], "b", 0.1)] == [BarrierTimeoutError] * 2
    ours.store.set("key", 1)
    assert theirs.store.add("key", 5) == 5 and theirs.store.delete("key") and ours.store.get("key") == 1
    with pytest.raises(KeyError):
        ours.variable("key")


def test_the_scheduler_keeps_little_of_many_names(space):
    (client,), scheduler = space.clients(1), space.cluster.client.cluster.scheduler
    for turn in range(2 * REMEMBERED):
        client.barrier(f"step {turn}", 1)
        client.store.set(f"key {turn}", turn)
        assert client.store.delete(f"key {turn}")
    client.variable("v", 1).delete()
    barriers = space.coordinator.namespaces[space.name]
    assert not barriers.rounds and [len(member.rosters) for member in barriers.members] == [REMEMBERED]
    assert not any(key[1] == space.name for key in space.coordinator.entries)
    assert not scheduler.extensions["semaphores"].max_leases


def test_a_get_waits_for_a_set_or_an_add(space):
    reader, writer = (each.store for each in space.clients(2))
    waits = [aside(reader.get, "text"), aside(reader.get, "text", LONG), aside(reader.get, "count")]
    eventually(lambda: sum(map(len, list(space.coordinator.readers.values()))) == 3)
    writer.set("text", "ready")
    assert writer.delete("text") and not writer.delete("text") and writer.add("count", 2) == 2
    assert [each.result(LONG) for each in waits] == ["ready", "ready", 2]
    for timeout in (0, 0.05):
        with pytest.raises(TimeoutError, match=f"'text' was not set in the namespace .* within {timeout} s"):
            reader.get("text", timeout)


def test_the_store_holds_what_a_file_can(cluster, space):
    store, remote = space.clients(1)[0].store, cluster.devices()[0]
    for value in (None, True, -(10**40), 0.1, float("inf"), 2j, "", "é", b"\0\xff", {"a": [1, (2.0, None)], 3: "b"}):
        store.set("key", value)
        assert (found := store.get("key")) == value and type(found) is type(value)
    hosts = [np.arange(6).reshape(2, 3).astype(dtype).T for dtype in DTYPES] + [np.arange(1e5)]
    x = gt.ones(2, device=remote)
    store.set("key", [x, gt.trace(lambda x: x * 2, gt.ones(2)), *hosts])
    x += 1
    first, graph, *rest = store.get("key")
    assert graph(first).tolist() == [2, 2] and store.get("key", device=remote)[0].device is remote
    for found, host in zip(rest, hosts, strict=True):
        assert_same(found, host)


def test_adding(space):
    store = space.clients(1)[0].store
    totals = [store.add("n"), store.add("n", np.int8(-3)), store.add("n", 2**64), store.add("x", 0.5)]
    assert totals == [1, -2, 2**64 - 2, 0.5] and list(map(type, totals)) == [int, int, int, float]
    store.set("t", gt.zeros(2, dtype=gt.float32))
    store.add("t", 1)
    assert_same(store.add("t", np.float32([1, 2])), np.float32([2, 3]))
    with pytest.raises(ValueError, match="broadcast"):
        store.add("t", gt.ones(3))
    assert store.get("t").tolist() == [2, 3]


def test_bad_input(space):
    (client,) = space.clients(1)
    client.store.set("text", "a")
    for call, error, message in [
        (lambda: client.barrier(1, 1), TypeError, "a name is a string"),
        (lambda: client.barrier("b", 0), ValueError, "at least 1"),
        (lambda: client.barrier("b", 2.0), TypeError, "parties is a number"),
        (lambda: client.barrier("b", 2, -1), ValueError, "timeout must be at least 0"),
        (lambda: client.barrier("b", 2, float("nan")), ValueError, "timeout must be at least 0"),
        (lambda: client.store.get("key", "1s"), TypeError, "number of seconds"),
        (lambda: client.store.set(b"key", 1), TypeError, "a name is a string"),
        (lambda: client.store.set("key", object()), TypeError, "cannot save a object"),
        (lambda: client.store.set("key", print), TypeError, "cannot save"),
        (lambda: client.store.add("key", "1"), TypeError, "a number or a tensor, not '1'"),
        (lambda: client.store.add("text"), TypeError, "'text' holds a str"),
        (lambda: client.delete_variable("none"), KeyError, "no variable 'none'"),
        (lambda: gt.trace(lambda x: client.barrier("b", 1), gt.ones(1)), gt.TracingError, "calls .*barrier"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert not client.store.delete("key")


@pytest.mark.lenient
def test_a_compiled_function_coordinates_on_every_call(space):
    (client,) = space.clients(1)

    @gt.jit
    def step(x):
        client.barrier("b", 1)
        return x * client.store.add("calls")

    assert [step(gt.ones(())).item() for _ in range(4)] == [1, 2, 3, 4]


def test_queued_work_is_done_before_others_are_told(space, gate):  # noqa: F811
    (client,) = space.clients(1)
    for tell in (lambda: client.barrier("b", 1), lambda: client.store.add("n"), lambda: client.delete_variable("v")):
        variable = client.variable("v", 1.0)
        gate.opened.clear()
        with gt.Context(asynchronous=True):
            read = variable + gate(gt.ones(())).to_device(variable.device)
            threading.Timer(0.1, gate.opened.set).start()
            tell()
            assert gate.opened.is_set() and read == 2


def test_deleting_a_variable_frees_it_for_every_client(cluster, space):
    ours, theirs = space.clients(2)
    device = ours.devices()[0]
    before = gt.memory_stats(device)["in_use"]
    old, seen = ours.variable("v", np.ones(1 << 17), device=device), theirs.variable("v")
    copy, view = old[:2] * 1, seen[:2]
    assert gt.memory_stats(device)["in_use"] >= before + (1 << 20)
    theirs.delete_variable("v")
    assert gt.memory_stats(device)["in_use"] == before and copy.tolist() == [1, 1]
    with pytest.raises(KeyError, match="no variable 'v'"):
        ours.variable("v")
    new = ours.variable("v", 7)
    for use in (old.tolist, view.tolist, lambda: seen.assign_add(1), lambda: gt.jit(lambda x: x + 1)(old)):
        with pytest.raises(gt.DeviceError, match="the variable 'v' has been deleted"):
            use()
    old.delete()  # which is not the one that has the name now
    assert theirs.variable("v") == 7
    new.delete()
    with pytest.raises(KeyError):
        theirs.variable("v")


def test_clients_that_create_a_variable_at_once_get_the_same_one(cluster, space):
    def count():
        from gputensor._distributed.remote import service

        return len(service._variables)

    stored = lambda: sum(on_worker(cluster, device, count) for device in cluster.devices())
    clients, before = space.clients(2), stored()
    create = lambda place: clients[place].variable("v", 0, device=clients[place].devices()[place]).assign_add(1)
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        for _ in range(5):
            list(pool.map(create, range(2)))
            assert clients[0].variable("v") == 2 and stored() == before + 1
            clients[1].delete_variable("v")
    assert stored() == before
