"""The host's time and lines of Python for a warm call on CUDA, with a driver that costs nothing, beside CuPy's.

Run it under the simulator: ci/cudasim/run python -m benchmarks.host
"""

import argparse
import gc
import itertools
import os
import statistics
import sys
import time

import numpy as np

import gputensor as gt

from . import libraries
from .workloads import gpt2, mlp

ROUNDS, SECONDS = 15, 0.02


def lines_run(call):
    """The lines of Python that one call runs, with those that free its result."""
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += event == "line"
        return trace

    previous = sys.gettrace()
    gc.disable()  # a collection would run other objects' destructors
    sys.settrace(trace)
    try:
        call()
    finally:
        sys.settrace(previous)
        gc.enable()
    return count


def _eager(xp):
    a, b = (xp.asarray(np.ones((64, 64), np.float32)) for _ in range(2))
    return {"add": lambda: a + b, "sum": lambda: xp.sum(a), "matmul": lambda: a @ b}


def _mlp_step():
    """Each call has another batch, so the products that read it are captured again."""
    [ours], workload = libraries.available(gt.default_device(), ()), mlp.WORKLOADS[0]
    inputs, call = [gt.asarray(each) for each in workload.inputs(2)], workload.program(ours)
    return lambda: call(*inputs)


def _gpt2_token():
    """With distilgpt2's blocks and heads, but narrow, since the simulator must run the first calls."""
    from examples.gpt2 import decode, empty_caches

    config, weights = gpt2.arranged(list(map(gt.asarray, gpt2.random_inputs(2)[1:])))
    caches, positions = empty_caches(config, weights, 32), itertools.cycle(list(gt.arange(0, 32, dtype=gt.int64)[::2]))
    chosen = [gt.asarray([1])]

    def call():
        chosen[0] = decode(config, weights, caches, chosen[0], next(positions))

    return call


def _seconds(call, count):
    start = time.perf_counter()
    for _ in itertools.repeat(None, count):
        call()
    return (time.perf_counter() - start) / count


def measure(calls):
    """Each call's median seconds and its lines. They take turns, so that a slow spell hits them all."""
    import cudasim

    for call in [*calls.values()] * 4:
        call()
    gt.synchronize()
    with cudasim.free_driver():
        counts = {name: int(SECONDS / _seconds(call, 20)) + 1 for name, call in calls.items()}
        rounds = [{name: _seconds(call, counts[name]) for name, call in calls.items()} for _ in range(ROUNDS)]
        return {name: (statistics.median(each[name] for each in rounds), lines_run(calls[name])) for name in calls}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.host", description=__doc__)
    parser.parse_args()
    if not os.environ.get("CUDASIM"):
        parser.error("only the simulator has a driver that costs nothing; put ci/cudasim/run before the command")
    import cupy

    with gt.Context("cuda:0"):
        calls = {("ours", name): call for name, call in _eager(gt).items()}
        calls |= {("cupy", name): call for name, call in _eager(cupy).items()}
        found = measure(calls | {("ours", "MLP step"): _mlp_step(), ("ours", "GPT-2 token"): _gpt2_token()})
    print("| Call | Lines of Python | Host, us | CuPy, us | Ratio |\n| --- | --- | --- | --- | --- |")
    for (library, name), (seconds, lines) in found.items():
        theirs = found.get(("cupy", name))
        beside = f"{theirs[0] * 1e6:.1f} | {seconds / theirs[0]:.2f}" if theirs else "| "
        if library == "ours":
            print(f"| {name} | {lines} | {seconds * 1e6:.1f} | {beside} |")


if __name__ == "__main__":
    main()
