"""Takes one workload through checking and every measurement, to the record that is reported."""

import functools
import gc
import itertools
import math
from dataclasses import replace

from . import bandwidth, checking, cold, memory, timing
from .libraries import OURS, UNPOOLED

CHECK_SHRINK = 256
_MOST_COPIES = 256  # inputs so small that these fit the cache are limited by launching, not by memory


class Unavailable(Exception):
    pass


def _prepare(workload, libraries, inputs):
    left_out = {}
    calls, first = checking.prepare(workload, libraries, inputs, left_out)
    return calls, first, {"left_out": left_out} if left_out else {}


def inputs_for(workload, shrink):
    try:
        return workload.inputs(shrink)
    except OSError as error:  # weights, with no network
        raise Unavailable(f"its inputs cannot be read: {error}".splitlines()[0]) from error


def check(workload, libraries, shrink):
    return _prepare(workload, libraries, inputs_for(workload, shrink))[2]


def count(workload, libraries, shrink):
    """What the simulator can say of a warm call."""
    import cudasim

    on_device = [each for each in libraries if each.package in ("gputensor", "cupy")]
    inputs = inputs_for(workload, shrink)
    calls, _, result = _prepare(workload, on_device, inputs)
    counts = {}
    for library, call in calls.items():
        with library.turn(), cudasim.count() as counted:
            call()
        accessed = counted.bytes_loaded + counted.bytes_stored
        moved = accessed + 2 * counted.d2d_bytes + counted.memset_bytes
        counts[library.name] = {"launches": counted.launches, "bytes": moved, "waits": counted.syncs}
        if workload.passes and accessed:  # NVIDIA's libraries are stand-ins, which count nothing
            traffic = {"passes": moved / inputs[0].nbytes, "least": workload.passes}
            counts[library.name]["traffic"] = traffic | {"wide": counted.bytes_16 / accessed}
    return result | {"counts": counts}


def _copies_past_cache(device, size):
    if device == "cpu":
        return 1
    import cupy

    return min(math.ceil(2 * cupy.cuda.Device().attributes["L2CacheSize"] / size), _MOST_COPIES)


def _rotating(library, call, inputs, copies):
    """The call, on each of several copies of its last arguments in turn."""
    if copies <= 1:
        return call
    kept = call.args[: -len(inputs)]
    others = [functools.partial(call.func, *kept, *map(library.from_host, inputs)) for _ in range(copies - 1)]
    with library.turn():
        for other in others * 2:  # new addresses may need graphs of their own
            other()
    calls = itertools.cycle([call, *others])
    return lambda: next(calls)()


def _beside_a_copy(workload, calls, inputs, libraries, device, effort):
    size = inputs[0].nbytes
    copies, copier = _copies_past_cache(device, size), bandwidth.fastest_copier(device, tuple(libraries), size)
    turns = {library: _rotating(library, call, inputs, copies) for library, call in calls.items()}
    copy = _rotating(copier, bandwidth.copier(copier, size), [bandwidth.filled(size)], copies)
    turns[replace(copier, name=timing.COPY)] = copy
    result = timing.summarize(timing.measure(turns, timing.clock_for(device), effort))
    rate = 2 * size / result["times"][timing.COPY]["median"]
    shares = bandwidth.shares(result["times"], workload.passes)
    return result | {"copy": {"by": copier.name, "bytes": size, "bytes_per_second": rate}, "of_copy": shares}


def time(workload, libraries, device, effort):
    if workload.timed == "cold":  # each process checks its own result
        names = [each.name for each in libraries if each.name in (OURS, *workload.peers)]
        return timing.summarize(cold.measure(workload, names, device, effort))
    inputs = inputs_for(workload, 1)
    if sum(each.nbytes for each in inputs) > 1 << 24:
        gc.collect()  # earlier workloads' arrays, which cycles keep; too slow to do every time
    calls, first, result = _prepare(workload, libraries, inputs)
    first.pop(UNPOOLED, None)  # it finds our kernels compiled
    if workload.passes:
        result |= _beside_a_copy(workload, calls, inputs, libraries, device, effort)
    else:
        clock = timing.host_clock if workload.timed == "host" else timing.clock_for(device)
        result |= timing.summarize(timing.measure(calls, clock, effort))
    return result | {"first_call": first, "peak_bytes": memory.peaks(calls, device)}


def judge(workload, result, earlier, device):
    """Nothing is judged without a peer that should have taken part."""
    kind, by_name = str(device).partition(":")[0], {each["workload"]: each for each in earlier}
    goals = [goal for goal in workload.goals if goal.on == kind and "left_out" not in result]
    return [verdict for goal in goals if (verdict := goal.judge(result, by_name))]
