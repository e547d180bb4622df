"""The memory that warm calls take beyond their inputs and state, measured from outside the library."""

import ctypes
import gc
import itertools
import re
from pathlib import Path

import gputensor as gt

from . import timing
from .libraries import GRAPHED


def _twice(library, call):
    """The second call shows what a library keeps from the first and fails to reuse."""
    gc.disable()  # other libraries' garbage must not make room
    try:
        for _ in range(2):
            library.wait(call())
    finally:
        gc.enable()


def _status(field):
    return int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) << 10


def _resident(library, call):
    try:
        ctypes.CDLL(None).malloc_trim(0)  # or free memory that is still resident would be reused unseen
        Path("/proc/self/clear_refs").write_text("5")  # restarts the high-water mark
    except (AttributeError, OSError, TypeError):  # not Linux with glibc
        return None
    before = _status("VmRSS")
    _twice(library, call)
    return max(_status("VmHWM") - before, 0)


def _in_cupy_pool(library, call):
    import cupy

    changes = [0]

    class Watcher(cupy.cuda.MemoryHook):  # of every pool, since a graph may have its own
        def malloc_postprocess(self, mem_size, **_):
            changes.append(mem_size)

        def free_postprocess(self, mem_size, **_):
            changes.append(-mem_size)

    with Watcher():
        _twice(library, call)
    return max(itertools.accumulate(changes))


def _in_torch_allocator(library, call):
    if library.name == GRAPHED:  # a replay uses memory that the allocator counts as free
        return None
    cuda, device = library.xp.cuda, str(gt.default_device())
    cuda.reset_peak_memory_stats(device)
    before = cuda.memory_allocated(device)
    _twice(library, call)
    return cuda.max_memory_allocated(device) - before


# JAX's peak cannot be reset.
_ON_GPU = {"gputensor": _in_cupy_pool, "cupy": _in_cupy_pool, "torch": _in_torch_allocator}


def peaks(calls, device):
    """Bytes, for each library that can be measured. Our pool starts empty, so all that it comes to hold counts."""
    found = {}
    for library, call in calls.items():
        if meter := _resident if device == "cpu" else _ON_GPU.get(library.package):
            timing.settle()  # other threads may still be letting go of earlier results, which would make room
            gt.empty_cache()
            with library.turn():
                found[library.name] = meter(library, call)
    return {name: size for name, size in found.items() if size is not None}
