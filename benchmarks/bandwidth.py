"""The yardstick for kernels that memory limits: the fastest copy that any library makes into memory that exists."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from . import timing
from .libraries import NUMPY

_THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
_THREADED = replace(NUMPY, name="numpy.threads")
_helpers = ThreadPoolExecutor(_THREADS)


def _assign(target, source):
    target[...] = source


def _in_threads(own, *others):
    pending = [_helpers.submit(np.copyto, *pair) for pair in others]
    np.copyto(*own)
    for each in pending:
        each.result()


def filled(size):
    return np.full(size // 4, 1.5, np.float32)


def copier(library, size):
    """A call that copies so many bytes. Both arrays have been written, so no page faults."""
    target, source = (library.from_host(filled(size)) for _ in range(2))
    if library is _THREADED:
        return functools.partial(_in_threads, *zip(*(np.array_split(each, _THREADS) for each in (target, source))))
    return functools.partial(_assign, target, source)


@functools.cache
def fastest_copier(device, libraries, size):
    able = [each for each in libraries if each.name in ("gputensor", "torch", "cupy")]
    able += [NUMPY, _THREADED] if device == "cpu" else []
    samples = timing.measure({each: copier(each, size) for each in able}, timing.clock_for(device), timing.THOROUGH)
    return min(able, key=lambda each: min(samples[each.name]))  # a disturbance only ever slows one


def shares(times, passes):
    """A copy makes two passes: it reads and it writes."""
    copy = times[timing.COPY]["median"]
    return {name: passes / 2 * copy / each["median"] for name, each in times.items() if name != timing.COPY}
