"""What the tests of clusters share."""

import contextlib
import gc
import threading
import time

import pytest

import gputensor as gt


def on_worker(cluster, device, function):
    worker = device._backend.worker
    return cluster.client.run(function, workers=[worker])[worker]


def held(cluster, device):
    """How many things the worker keeps, once it has heard of all that this process has dropped."""
    gc.collect()
    gt.synchronize(device)
    return held_unprompted(cluster, device)


def held_unprompted(cluster, device):
    def count():
        from gputensor._distributed.remote import service

        return sum(len(session.held) for session in service._sessions.values())

    return on_worker(cluster, device, count)


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def requests_of(monkeypatch):
    """A list that gets the name and the arguments of each request that is sent from now on."""
    from gputensor._distributed.remote.channel import Channel

    sent, send = [], Channel._send

    def noting(channel, ticket, dropped, work):
        if (name := getattr(work, "name", "exchange")) != "describe":  # which the sweep sends at any time
            sent.append((name, getattr(work, "arguments", ())))
        return send(channel, ticket, dropped, work)

    monkeypatch.setattr(Channel, "_send", noting)
    return sent


@contextlib.contextmanager
def impatient(seconds=2):
    from gputensor._distributed.remote import health

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(health, "SILENCE", seconds)
        yield


@contextlib.contextmanager
def stalled(cluster):
    """Stops the scheduler's event loop, and gives what starts it again. Clients from `connect` have their own."""
    began, over = threading.Event(), threading.Event()

    def stall():
        began.set()
        over.wait(120)

    cluster.client.cluster.loop.add_callback(stall)
    began.wait()
    try:
        yield over.set
    finally:
        over.set()
