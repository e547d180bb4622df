"""Ctrl-C, a fork beside other threads, and what a new thread starts with. Signals stay inside a subprocess."""

import contextlib
import os
import signal
import sys

import pytest

import gputensor as gt
from gputensor._core.dispatch import innermost

from ..support import python

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def output(code, device="cpu", timeout=1200, **environment):
    done = python(code, timeout=timeout, GPUTENSOR_DEVICE=str(device), **environment)
    assert not done.returncode and not done.stderr, done.stderr
    return done.stdout.splitlines()


# Ctrl-C.


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer that sends signals")
def test_interrupts_at_random_times_leave_nothing_active(device, exhaustive):
    count = 1000 if exhaustive else 100
    assert output(f"from tests.interrupts import *; print(at_random({count}).total())", device) == [str(count)]


def test_an_interrupt_at_any_point_leaves_nothing_active(device, exhaustive):
    works = "BLOCKS" if exhaustive else "contexts, queue, tape, product" if device == "cpu" else "contexts, draw"
    counts = output(f"from tests.interrupts import *\nfor work in {works}: print(at_every_point(work))", device)
    assert min(map(int, counts)) > 20


def test_an_interrupt_leaves_errstate_as_it_was():
    code = """
from tests.interrupts import *
np.seterr(all="raise")
print(at_every_point(lambda: gt.asarray([1.0]).shape == (1,)))
"""
    assert int(*output(code)) > 10


def test_an_interrupt_does_not_leave_the_values_that_torch_needed():
    pytest.importorskip("torch")
    code = """
from tests.interrupts import *
import torch
with gt.GradientTape(persistent=True) as tape:
    tape.watch(x)
    y = x * 1
    z = gt.interop.from_torch_function(torch.square)(y).sum()
    y += 10

def backward():
    assert y.tolist() == [11, 12]
    return tape.gradient(z, x).tolist() == [2, 4]

print(at_every_point(backward, stride=13))
"""
    assert int(*output(code)) > 20


def test_blocks_can_be_entered_without_a_with_statement():
    x, context = gt.ones(()), gt.Context(asynchronous=True)
    with contextlib.ExitStack() as stack:
        tape = stack.enter_context(gt.GradientTape())
        context.__enter__()
        assert hasattr(context, "__exit__") and hasattr(tape, "__exit__")  # which closes neither
        tape.watch(x)
        y = x * 3
        assert len(innermost.open) == 2
        context.__exit__(None, None, None)
    assert innermost.get() is None and tape.gradient(y, x).item() == 3


# Fork.

FORK = """
import faulthandler, itertools, os, sys, threading, time, warnings
import gputensor as gt
warnings.simplefilter("ignore", DeprecationWarning)  # Python's, about threads and fork

def fork(child):
    if os.fork() == 0:
        faulthandler.dump_traceback_later(60, exit=True)
        os._exit(0 if child() else 2)
    print(os.wait()[1])

def compile_one(size):
    return gt.jit(gt.grad(lambda x: (x * x).sum()))(gt.ones(size)).tolist() == [2] * size
"""


@needs_fork
def test_forks_while_another_thread_compiles(exhaustive, tmp_path):
    """The first come while that thread still imports LLVM."""
    count = 200 if exhaustive else 8
    code = f"""
def compile_all():
    for size in itertools.count(100):
        assert compile_one(size)
        if stop.is_set():
            return

stop = threading.Event()
(thread := threading.Thread(target=compile_all)).start()
for size in range(2, 2 + {count}):
    time.sleep(0.003)
    fork(lambda: compile_one(size))
stop.set()
thread.join()
"""
    assert output(FORK + code, GPUTENSOR_CACHE_DIR=str(tmp_path)) == ["0"] * count


@needs_fork
def test_a_fork_while_another_thread_traces_under_a_tape():
    code = """
from gputensor._core.dispatch import innermost
entered, forked, x = threading.Event(), threading.Event(), gt.ones(2)

@gt.jit
def f(x):
    if threading.current_thread() is thread:
        entered.set(), forked.wait()
    return x * 2

def trace():
    with gt.GradientTape(), gt.Context(asynchronous=True):
        print(f(x).tolist())

(thread := threading.Thread(target=trace)).start()
entered.wait()
fork(lambda: innermost.get() is None and f(x).tolist() == [2, 2])
forked.set()
thread.join()
"""
    assert output(FORK + code) == ["0", "[2.0, 2.0]"]


def test_compiling_while_the_interpreter_exits():
    code = """
import atexit, gc, os, numpy, gputensor as gt

class Last:
    def __del__(self, write=os.write, relu=gt.relu):
        write(1, b"%d\\n" % relu(self.inputs.pop())[0].item())

Last.inputs = [gt.asarray(numpy.full(1 << 21, 2, dtype)) for dtype in ("f4", "f8", "f2")]
Last()
atexit.register(Last)
gc.set_threshold(0)  # which leaves the cycle for the collection at exit
last = Last()
last.cycle = last
del last
"""
    assert output(code, timeout=60) == ["2"] * 3


# New threads.

NEW_THREADS = """
import asyncio, sys, threading
from gputensor._core.dispatch import innermost
from gputensor._core.settings import settings
import gputensor as gt

def on_a_thread(function):
    results = []
    (thread := threading.Thread(target=lambda: results.append(function()))).start()
    thread.join()
    return results[0]

async def in_a_task():
    return settings.get().threads

queued = gt.ops.define("queued", numpy=lambda x: x * (threading.current_thread() is not threading.main_thread()))
x = gt.ones(())
with gt.Context(threads=3, memory_limit=1 << 16):
    print(on_a_thread(lambda: (settings.get().threads, gt.ones(1 << 16).size)), asyncio.run(in_a_task()))
    with gt.Context(asynchronous=True):
        print(queued(x).item(), on_a_thread(lambda: type(innermost.get()).__name__))
        try:
            gt.ones(1 << 16).tolist()
        except MemoryError:
            print("the worker obeys the limit")
with gt.GradientTape() as tape:
    tape.watch(x)
    y = on_a_thread(lambda: x * 3)
    print(on_a_thread(lambda: type(innermost.get()).__name__))
print(tape.gradient(y, x).item(), gt.jit(lambda x: x + on_a_thread(lambda: gt.ones(2).sum().item()))(x).item())
"""

# What a free-threaded build does, for the Pythons that have no such option.
INHERITING = """
import contextvars, functools, sys, threading, types
flags = {name: getattr(sys.flags, name) for name in dir(sys.flags) if not name.startswith("_")}
sys.flags = types.SimpleNamespace(**flags, thread_inherit_context=1)

def start(self, start=threading.Thread.start):
    self.run = functools.partial(contextvars.copy_context().run, self.run)
    start(self)

threading.Thread.start = start
"""


@pytest.mark.parametrize("inherits", [0, 1])
def test_a_new_thread_has_no_context_and_no_transform(inherits):
    code = INHERITING * (inherits and sys.version_info < (3, 14)) + NEW_THREADS
    assert output(code, PYTHON_THREAD_INHERIT_CONTEXT=str(inherits)) == [
        "(None, 65536) 3",
        "1.0 Bystander",
        "the worker obeys the limit",
        "Bystander",
        "3.0 3.0",
    ]
