"""Times calls, with the libraries taking turns."""

import functools
import gc
import itertools
import math
import statistics
import time
from dataclasses import dataclass

import gputensor as gt

from .libraries import OURS, index_of

COPY = "copy"  # takes its turns like a library, and is no peer


@dataclass(frozen=True)
class Effort:
    rounds: int
    seconds: float  # of a batch of calls
    budget: float  # the seconds after which a slow workload stops, once it has had `fewest` rounds
    fewest: int
    processes: int  # for each library, where a cold call is timed


THOROUGH = Effort(rounds=11, seconds=0.025, budget=3, fewest=5, processes=3)
QUICK = Effort(rounds=5, seconds=0.01, budget=1, fewest=3, processes=1)


def _elapsed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def host_clock(work):
    """The seconds that it takes to hand work to an idle device."""
    gt.synchronize()
    return _elapsed(work)


def clock_for(device):
    """The function that gives the seconds which a piece of work takes on the device."""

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

    return _elapsed if device == "cpu" else on_gpu


def settle():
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


def measure(calls, clock, effort):
    """Each library's seconds per call in each round. They take turns, so that a slow spell hits them all."""
    turns = []
    for library, call in calls.items():
        batch = functools.partial(_seconds_per_call, clock, library, call)
        settle()
        with library.turn():
            turns.append((library, batch, _calls_in(effort.seconds, batch)))
    samples, spent = {library.name: [] for library in calls}, 0
    for done in range(effort.rounds):
        if done >= effort.fewest and spent > effort.budget:
            break
        for library, batch, count in turns:
            settle()
            with library.turn():
                for size in math.ceil(count / 4), count:  # the first wakes its threads and refills its caches
                    seconds = batch(size)
                    spent += seconds * size
            samples[library.name].append(seconds)
        turns.append(turns.pop(0))
    return samples


def summarize(samples):
    """Medians, their spread (the interquartile range, relatively), and our speed-up over the fastest peer."""
    times = {}
    for name, seconds in samples.items():
        low, median, high = statistics.quantiles(seconds, method="inclusive") if seconds[1:] else seconds * 3
        times[name] = {"median": median, "spread": (high - low) / median if seconds[1:] else None, "samples": seconds}
    peers = {name: each["median"] for name, each in times.items() if name != COPY and not name.startswith(OURS)}
    if not peers:
        return {"times": times}
    fastest = min(peers, key=peers.get)
    return {"times": times, "fastest_peer": fastest, "speedup": peers[fastest] / times[OURS]["median"]}
