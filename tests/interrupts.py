"""Interrupts its own process, and checks what is left. `python -m tests.interrupts 1000` does so at random times."""

import collections
import faulthandler
import gc
import itertools
import random
import signal
import sys
import tempfile
import threading
import time

import numpy as np

import gputensor as gt
from gputensor._core import locks
from gputensor._core.dispatch import innermost
from gputensor._core.settings import settings
from gputensor._distributed import context, pending

HANG = 100  # seconds, after which every thread's stack is printed and the process ends
_sizes, _folder = itertools.count(2), tempfile.TemporaryDirectory()
x, wide, rng = gt.asarray([1.0, 2.0]), gt.ones((64, 64)), gt.random.default_rng(0)
squares = gt.jit(lambda x: (x * x).sum())


def contexts():
    with gt.Context(threads=1, memory_limit=1 << 20), gt.Context(tf32=True):
        return (x + 1).tolist() == [2, 3]


def tape():
    with gt.GradientTape() as tape:
        tape.watch(x)
        y = (x * x).sum()
    return tape.gradient(y, x).tolist() == [2, 4]


def queue():
    y = x + 0
    with gt.Context(asynchronous=True):
        y += x
        z = y * 2
    return z.tolist() == [4, 8]


def queue_in_tape():
    with gt.GradientTape() as tape, gt.Context(asynchronous=True):
        tape.watch(x)
        y = squares(x)
    return tape.gradient(y, x).tolist() == [2, 4]


def second_derivative_in_queue():
    with gt.Context(asynchronous=True):
        return gt.grad(lambda x: gt.grad(squares)(x).sum())(x).tolist() == [2, 2]


def trace():
    return gt.jit(gt.grad(lambda x: (x * x).sum()))(x).tolist() == [2, 4]


def new_kernel():
    size = next(_sizes)
    return gt.jit(lambda x: (x * 2 + 1).sum())(gt.ones(size)).item() == 3 * size


def product():
    with gt.Context(threads=2):
        return (wide @ wide)[0, 0].item() == 64


def thread_pool():
    with gt.Context("cpu", threads=2):
        return squares(gt.ones(1 << 20)).item() == 1 << 20


def draw():
    return 0 <= rng.random(1).item() < 1


_compiled_draw = gt.jit(lambda: rng.random(1))


def compiled_draw():
    return 0 <= _compiled_draw().item() < 1


def profile():
    with gt.profile() as report:
        y = squares(x + 1)
    return y.item() == 13 and len(report.entries) > 1


def save():
    gt.save(path := f"{_folder.name}/x.safetensors", {"x": x})
    return gt.load(path)["x"].tolist() == [1, 2]


BLOCKS = [contexts, tape, queue, queue_in_tape, second_derivative_in_queue, trace, product, draw, compiled_draw, save]
BLOCKS += [profile]
WORK = [*BLOCKS, new_kernel, thread_pool]


def state():
    return {
        "transform": innermost.get(),
        "open": innermost.open,
        "meter": innermost.meter,
        "queue": pending.queue.get(),
        "settings": settings.get(),
        "contexts": context._entries.get(),
        "errors": np.geterr(),
        "pausing": {*locks._pausing, *locks._stepping, *locks.WRITING.keys() & {threading.get_ident()}},
        "locks": [lock for each in locks._locks.copy() if (lock := each()) and lock._is_owned()],
    }


def _survives(work, arm, disarm):
    """Whether the work ended before the interrupt came. Either way it must leave all as it was."""
    faulthandler.dump_traceback_later(HANG, exit=True)
    before = state()
    try:
        try:
            arm()
            right = work()
        finally:
            disarm()
    except KeyboardInterrupt:
        assert state() == before, state()  # while the traceback is alive, as it stays at a prompt
        gt.synchronize()
        return False
    assert right and state() == before, state()
    return True


def _all_is_well(works):
    results = []
    (other := threading.Thread(target=lambda: results.extend(work() for work in works))).start()
    other.join()
    assert results == [True] * len(works) and all(work() for work in works)


def _must_wait(frame):
    """The simulator is Python where a driver is C, which no interrupt enters. Python drops one in a finaliser."""
    while frame is not None:
        if frame.f_globals.get("__name__", "").startswith("cudasim") or frame.f_code.co_name == "__del__":
            return True
        frame = frame.f_back
    return False


def _report_all_but_interrupts(unraisable):
    if unraisable.exc_type is not KeyboardInterrupt:
        sys.__unraisablehook__(unraisable)


def at_every_point(work, stride=1):
    """Where each function starts, and after each call of C code, in turn. It returns how many there were."""
    sys.unraisablehook = _report_all_but_interrupts

    def profile(frame, event, _):
        nonlocal left
        if event in ("call", "c_return") and frame.f_globals is not globals() and not _must_wait(frame):
            left -= 1
            if left < 0:
                raise KeyboardInterrupt

    assert work()
    gc.collect()
    for count in itertools.count():
        left = count * stride
        _survives(work, lambda: sys.setprofile(profile), lambda: sys.setprofile(None))
        if left >= 0:
            _all_is_well([work])
            return count


def at_random(count, seed=0):
    """Real signals, until so many have cut some work short. It returns how many each kind of work had."""
    sys.unraisablehook = _report_all_but_interrupts
    chance, hits, spans, armed = random.Random(seed), collections.Counter(), {}, False

    def handle(_, frame):
        if armed and _must_wait(frame):
            signal.setitimer(signal.ITIMER_REAL, 5e-5)
        elif armed:
            raise KeyboardInterrupt

    def arm():
        nonlocal armed
        armed = True
        signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-6, spans[work]))

    def disarm():
        nonlocal armed
        armed = False

    signal.signal(signal.SIGALRM, handle)
    for work in WORK * 2:
        start = time.perf_counter()
        assert work()
        spans[work] = time.perf_counter() - start
    while hits.total() < count:
        if not _survives(work := chance.choice(WORK), arm, disarm):
            hits[work.__name__] += 1
            assert work()
    signal.setitimer(signal.ITIMER_REAL, 0)
    _all_is_well(WORK)
    return hits


if __name__ == "__main__":
    print(at_random(*map(int, sys.argv[1:])))
