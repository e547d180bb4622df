"""A save never costs the checkpoint that was there: not to another thread, a kill, or a missing permission."""

import contextlib
import operator
import os
import signal
import tempfile
import threading
import types
from pathlib import Path

import numpy as np
import pytest

import gputensor as gt
from gputensor._api.direct import keys
from gputensor._core import locks
from gputensor._core.storage import Storage
from gputensor._files import container, replacing

from ..support import direct_path, python


@contextlib.contextmanager
def repeating(step, device):
    stop, failures = threading.Event(), []

    def loop():
        try:
            with gt.Context(device):
                while not stop.is_set():
                    step()
                    gt.synchronize(device)
        except Exception as error:
            failures.append(error)

    (thread := threading.Thread(target=loop)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    assert not failures


def test_200_saves_during_training_all_load(device, tmp_path):
    size = 50_000 if device == "cpu" else 64
    params, slopes = ({name: gt.full(size, value) for name in "ab"} for value in (0.0, -1.0))
    optimiser, seen = gt.optim.SGD(params, 1.0), set()
    eager = lambda: optimiser.step(slopes)
    for step in (eager, gt.jit(eager)):
        step()
        with repeating(step, device):
            for _ in range(100):
                before = params["a"].min().item()
                gt.save(tmp_path / "checkpoint", params)
                loaded = gt.concat([*gt.load(tmp_path / "checkpoint", "cpu").values()]).numpy()
                assert before <= loaded.min() == loaded.max()  # all of one step
                seen.add(loaded[0])
    assert len(seen) > 20


def test_a_file_holds_the_values_from_when_the_save_began(device, tmp_path, monkeypatch):
    params, read = [gt.zeros((4, 8)), gt.zeros(16)[::2]], container._host

    def overtaken(x, key):
        host = read(x, key)
        for each in params:
            each += 1
        return host

    with monkeypatch.context() as patch:
        patch.setattr(container, "_CHUNK", 32)
        patch.setattr(container, "_host", overtaken)
        gt.save(tmp_path / "checkpoint", params)
    assert all(x.all() for x in params) and not any(x.any() for x in gt.load(tmp_path / "checkpoint"))


def _assign(x, value):
    x[...] = value


@pytest.mark.parametrize(("write", "is_direct"), [(operator.iadd, False), (_assign, False), (_assign, True)])
def test_a_save_waits_for_a_write_that_has_begun(device, tmp_path, monkeypatch, write, is_direct):
    x, ones = gt.zeros(8), gt.ones(8)
    begun, resume, prepare = threading.Event(), threading.Event(), Storage.prepare_write
    x._share()

    def stalled(storage, target):
        prepare(storage, target)
        begun.set()
        resume.wait()

    def stalled_directly(function, *arguments):
        begun.set()
        resume.wait()
        function(*arguments)

    with monkeypatch.context() as patch, direct_path(is_direct):
        patch.setattr(Storage, "prepare_write", stalled)
        patch.setattr(keys, "ignore_fp_errors", lambda: types.SimpleNamespace(run=stalled_directly))
        patch.setattr(locks, "time", types.SimpleNamespace(sleep=lambda _: resume.set()))
        (thread := threading.Thread(target=write, args=(x, ones))).start()
        try:
            assert begun.wait(60)
            gt.save(tmp_path / "checkpoint", x)
        finally:
            resume.set()
            thread.join()
    assert gt.load(tmp_path / "checkpoint").tolist() == [1] * 8


def test_a_save_sees_no_half_of_a_native_write(tmp_path):
    """NumPy lets other threads run while it adds these, and nothing can stall it at a chosen moment."""
    x, done = gt.zeros(30_000, dtype=gt.complex128), threading.Event()

    def count():
        while not done.is_set():
            operator.iadd(x, 1)

    with direct_path(True):
        (thread := threading.Thread(target=count)).start()
        try:
            for _ in range(60):
                gt.save(tmp_path / "checkpoint", x)
                assert len(np.unique(gt.load(tmp_path / "checkpoint").numpy())) == 1
        finally:
            done.set()
            thread.join()


def test_memory_that_numpy_changes_during_a_save(tmp_path, monkeypatch):
    shared, bytes_of = np.zeros(8), container._bytes

    def changed_meanwhile(host):
        shared[...] += 1
        assert not np.shares_memory(host, shared)
        return bytes_of(host)

    with monkeypatch.context() as patch:
        patch.setattr(container, "_bytes", changed_meanwhile)
        gt.save(tmp_path / "checkpoint", shared)
    assert gt.load(tmp_path / "checkpoint").tolist() == [0] * 8


def test_saving_takes_no_copy_of_the_tensors(device, tmp_path):
    params = [gt.ones(1 << 18), gt.asarray(np.ones(1 << 18))]
    with gt.Context(device, memory_limit=1 << 20):
        gt.save(tmp_path / "checkpoint", params)
        params[0] += 1
    assert gt.load(tmp_path / "checkpoint")[0][0] == 1


@contextlib.contextmanager
def unprivileged():
    """Root may write to any file."""
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)


def test_a_read_only_file_is_not_replaced():
    save, load = gt.save, gt.load  # imported while the source can be read
    with unprivileged(), tempfile.TemporaryDirectory() as folder:
        save(path := Path(folder, "best"), 1)
        path.chmod(0o444)
        (link := Path(folder, "latest")).symlink_to(path)
        for each in (path, link):
            with pytest.raises(PermissionError, match=each.name):
                save(each, 2)
        assert load(path) == 1 and sorted(os.listdir(folder)) == ["best", "latest"]


def test_the_next_save_in_a_folder_clears_up_after_a_kill(tmp_path):
    done = python(
        f"""
import os, gputensor as gt
os.fsync = lambda _: os.kill(os.getpid(), 9)
gt.save({str(tmp_path / "a")!r}, 1)
""",
        GPUTENSOR_DEVICE="cpu",
    )
    assert done.returncode == -signal.SIGKILL and len(os.listdir(tmp_path)) == 1
    (tmp_path / ".notes.0123abcd.tmp").touch()
    gt.save(tmp_path / "b", 2)
    assert sorted(os.listdir(tmp_path)) == [".notes.0123abcd.tmp", "b"]


def test_saves_that_are_under_way_are_left_alone(tmp_path):
    elsewhere = tmp_path / f".gputensor-{int(replacing._HOST, 16) ^ 1:08x}-{'0' * 16}.tmp"
    elsewhere.touch()
    with replacing.replacement(str(tmp_path / "slow")) as file:
        file.write(b"whole")
        gt.save(tmp_path / "quick", 1)
    assert (tmp_path / "slow").read_bytes() == b"whole" and elsewhere.exists()
    os.utime(elsewhere, (0, 0))
    gt.save(tmp_path / "quick", 1)
    assert sorted(os.listdir(tmp_path)) == ["quick", "slow"]


def test_the_longest_name(tmp_path):
    gt.save(path := tmp_path / ("名" * 85), 1)
    assert gt.load(os.fsencode(path)) == 1
