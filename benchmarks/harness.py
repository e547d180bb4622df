"""Checks a workload's results, then times it on every library in turn."""

import functools
import gc
import itertools
import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .libraries import NUMPY, OURS, PEERS, index_of


@dataclass(frozen=True)
class Goal:
    """On the CPU, our time is at most a peer's divided by `speedup`, plus `slack` seconds."""

    speedup: float
    peer: str | None = None  # the fastest, if None
    slack: float = 0.0


@dataclass(frozen=True)
class Workload:
    name: str
    program: Callable  # given a Library, the function to time
    inputs: Callable  # given a factor to shrink by, its arguments as NumPy arrays
    tolerance: float | None  # relative to NumPy's result; None if the function returns nothing
    goal: Goal
    peers: tuple[str, ...] = PEERS


class WrongResult(Exception):
    pass


def _compare(actual, expected, tolerance):
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return f"{actual.dtype}{actual.shape} in place of {expected.dtype}{expected.shape}"
    wrong = np.count_nonzero(~np.isclose(actual, expected, tolerance, 0))
    return f"{wrong} of {actual.size} elements that differ from NumPy's" if wrong else None


def prepare(workload, libraries, shrink=1):
    """For each library that takes part, a call whose first result has been checked."""
    inputs = workload.inputs(shrink)

    def bind(library):
        return functools.partial(workload.program(library), *map(library.from_host, inputs))

    expected = np.asarray(bind(NUMPY)())
    calls = {library: bind(library) for library in libraries if library.name in (OURS, *workload.peers)}
    for library, call in calls.items():
        result = call()
        if workload.tolerance is None:
            continue
        if fault := _compare(library.to_host(result), expected, workload.tolerance):
            raise WrongResult(f"{library.name} gave {fault}")
    return calls


def clock_for(device):
    """The function that gives the seconds which a piece of work takes on the device."""

    def on_cpu(work):
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    def on_gpu(work):
        import cupy

        with cupy.cuda.Device(index_of(device)) as gpu:
            start, end = cupy.cuda.Event(), cupy.cuda.Event()
            gpu.synchronize()
            start.record()
            work()
            end.record()
            end.synchronize()
            return cupy.cuda.get_elapsed_time(start, end) / 1000

    return on_cpu if device == "cpu" else on_gpu


def _settle():
    """Waits until this process is idle. OpenMP and BLAS threads spin after a job, and would slow the next library."""
    for _ in range(30):
        before = time.process_time()
        time.sleep(0.012)  # longer than the tick at which other threads' time may be counted
        if time.process_time() - before < 0.002:
            return


def _seconds_per_call(clock, library, call, count):
    def work():
        for _ in itertools.repeat(None, count - 1):
            call()  # each result is allocated and freed inside the timing
        library.wait(call())

    gc.disable()
    try:
        return clock(work) / count
    finally:
        gc.enable()


def _calls_in(seconds, batch):
    """How many calls take this long. Finding out warms the library up."""
    count = 1
    while (each := batch(count)) * count < seconds / 4:
        count *= 4
    return math.ceil(seconds / each)


def measure(calls, clock, rounds, seconds):
    """Each library's seconds per call in each round. They take turns, so that a slow spell hits them all."""
    turns = []
    for library, call in calls.items():
        batch = functools.partial(_seconds_per_call, clock, library, call)
        _settle()
        turns.append((library.name, batch, _calls_in(seconds, batch)))
    samples = {name: [] for name, _, _ in turns}
    for _ in range(rounds):
        for name, batch, count in turns:
            _settle()
            batch(math.ceil(count / 4))  # wakes its threads and refills the caches
            samples[name].append(batch(count))
        turns.append(turns.pop(0))
    return samples


def summarize(samples, goal):
    """Medians, their spread (the interquartile range, relatively), and our speed-up over the fastest peer."""
    times = {}
    for name, seconds in samples.items():
        low, median, high = statistics.quantiles(seconds, method="inclusive")
        times[name] = {"median": median, "spread": (high - low) / median, "samples": seconds}
    ours = times[OURS]["median"]
    peers = {name: each["median"] for name, each in times.items() if name != OURS}
    summary = {"times": times}
    if peers:
        fastest = min(peers, key=peers.get)
        summary |= {"fastest_peer": fastest, "speedup": peers[fastest] / ours}
        if goal and (peer := goal.peer or fastest) in peers:
            allowed = peers[peer] / goal.speedup + goal.slack
            summary["goal"] = {"peer": peer, "seconds": allowed, "met": ours <= allowed}
    return summary
