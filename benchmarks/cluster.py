"""Times two worker processes on this machine: a call and a transfer beside plain Dask's, and a training step."""

import argparse
import functools
import itertools
import operator
import time
import timeit

import distributed
import numpy as np
import psutil

import gputensor as gt

from .libraries import OURS
from .workload import normal

_WIDTHS = (784, 512, 512, 10)
_DIGITS = (64, 128, 10)  # as in examples/data_parallel.py
_SECONDS = 8  # for each line
_ROWS = (256, 1024, 4096, 16384, 65536)


def _done(future):
    future.exception()  # which waits for the task, and leaves its result on the worker
    return future


class Dask:
    """What a user of Dask alone would write, on NumPy arrays that stay on a chosen worker."""

    def __init__(self, cluster):
        self.client = cluster.client
        self.workers = [device._backend.worker for device in cluster.devices()]

    def put(self, host):
        return self.client.scatter([host], self.workers[:1], hash=False)[0]

    def run(self, f, *arguments, on=0):
        return _done(self.client.submit(f, *arguments, workers=[self.workers[on]], pure=False))


def calls(cluster):
    dask, host = Dask(cluster), normal(0, 4)
    x, future, compiled = gt.asarray(host, device=cluster.devices()[0]), dask.put(host), gt.jit(lambda x: x + x)
    plain = lambda: dask.run(operator.add, future, future)
    for result in x + x, compiled(x), plain().result():
        np.testing.assert_array_equal(result, host + host)
    yield "an eager op", {OURS: lambda: x + x, "dask": plain}
    yield "a compiled call", {OURS: lambda: compiled(x), "dask": plain}


def transfers(cluster, size):
    dask, host, (first, second) = Dask(cluster), normal(0, size // 4), cluster.devices()
    x, future = gt.asarray(host, device=first), dask.put(host)
    np.testing.assert_array_equal(x.to_device(second), host)
    np.testing.assert_array_equal(future.result(), host)
    yield "to a worker", {OURS: lambda: gt.asarray(host, device=first), "dask": lambda: dask.put(host)}
    yield "from a worker", {OURS: x.numpy, "dask": future.result}
    # Dask keeps what it has fetched, so each move needs a new result. Making a view costs nothing but the task.
    move = lambda: dask.run(np.asarray, dask.run(np.asarray, future), on=1)
    yield "between workers", {OURS: lambda: x.to_device(second), "dask": move}


def _step(widths, rows, place, share, combine, read=None):
    """Plain SGD, as a function that gives each step's loss.

    The batch is already in place. Given `read`, each step sends it afresh and reads the loss, as the example's does.
    """
    sizes = list(itertools.pairwise(widths))
    layers = [gt.asarray(normal(seed, shape) * shape[0] ** -0.5, device=place) for seed, shape in enumerate(sizes)]
    batch = normal(9, (rows, widths[0])), np.arange(rows) % widths[-1]
    optimiser = gt.optim.SGD(layers, 0.01)

    def loss(layers, images, labels):
        hidden = functools.reduce(lambda x, weights: gt.relu(x @ weights), layers[:-1], images)
        return gt.sum(gt.nn.cross_entropy(hidden @ layers[-1], labels)) / rows

    @gt.jit
    def step(images, labels):
        value, gradients = combine(gt.value_and_grad(loss)(layers, images, labels))
        optimiser.step(gradients)
        return value

    return (lambda: read(step(*map(share, batch)))) if read else functools.partial(step, *map(share, batch))


def steps(cluster, widths, rows, fed=False):
    def alone(device, rows):
        share = functools.partial(gt.asarray, device=device)
        return _step(widths, rows, device, share, lambda found: found, float if fed else None)

    def on_one_thread(step):
        with gt.Context(threads=1):
            return step()

    def first(loss):
        return float(pair.unpack(loss)[0])

    pair = gt.parallel.ParallelDevice(cluster.devices())
    ways = {
        "here": functools.partial(on_one_thread, alone("cpu", rows)),
        "half here": functools.partial(on_one_thread, alone("cpu", rows // 2)),
        "1 worker": alone(cluster.devices()[0], rows),
        "2 workers": _step(widths, rows, pair, pair.shard, gt.parallel.all_reduce, first if fed else None),
    }
    here, _, one, two = ([step() for _ in range(2)][-1] for step in ways.values())
    np.testing.assert_allclose([float(one), two if fed else first(two)], float(here), 1e-4)
    return ways


def _samples(ways, seconds):
    """The time of each single call. The ways take turns, so that a slow spell hits them all."""
    samples, start = {name: [] for name in ways}, time.perf_counter()
    while time.perf_counter() - start < seconds:
        for name, call in ways.items():
            samples[name] += timeit.repeat(call, number=1, repeat=5)
    return samples


def _others_seconds():
    """The processor time that the machine has spent outside this process and its workers."""
    machine, ours = psutil.cpu_times(), [psutil.Process(), *psutil.Process().children()]
    return machine.user + machine.system - sum(sum(each.cpu_times()[:2]) for each in ours)


def _figures(samples, statistic):
    found = {name: statistic(each) for name, each in samples.items()}
    return found | {"overhead": found["2 workers"] - found["half here"]} if "2 workers" in found else found


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cluster", description=__doc__)
    parser.add_argument("--check", action="store_true", help="only check the results, on small inputs")
    parser.add_argument("--overhead", action="store_true", help="only the small training steps")
    options = parser.parse_args(arguments)
    size = 1 << (20 if options.check else 26)

    def report(name, ways, show):
        if options.check:
            for call in ways.values():
                call()
            return
        before, start = _others_seconds(), time.perf_counter()
        samples = _samples(ways, _SECONDS)
        if (cores := (_others_seconds() - before) / (time.perf_counter() - start)) > 0.1:
            print(f"  (other processes kept {cores:.1f} cores busy during the next figures)")
        for label, statistic in (f"{name:16} best", min), ("median", np.median):
            figures = _figures(samples, statistic).items()
            print(f"{label:>23}: ", *(f"{way} {show(seconds):11}" for way, seconds in figures), flush=True)

    milliseconds = lambda seconds: f"{seconds * 1e3:.1f} ms"
    with gt.Context("cpu"), gt.cluster.local(2) as cluster:
        print(f"distributed {distributed.__version__}; each worker is {cluster.devices()[0]._backend.description}")
        if not options.overhead:
            print("One call on four numbers, waited for")
            for name, ways in calls(cluster):
                report(name, ways, milliseconds)
            print(f"Moving {size >> 20} MiB")
            for name, ways in transfers(cluster, size):
                report(name, ways, lambda seconds: f"{size / seconds / 1e9:.2f} GB/s")
        print("'here' is one thread of this process. The overhead is '2 workers' less 'half here', one worker's share")
        print(f"A training step of a {'-'.join(map(str, _WIDTHS))} network")
        for rows in (64,) if options.check else _ROWS[:2] if options.overhead else _ROWS:
            report(f"{rows} rows", steps(cluster, _WIDTHS, rows), milliseconds)
        print(f"A step of a {'-'.join(map(str, _DIGITS))} network that also sends its batch and reads its loss")
        report("128 rows", steps(cluster, _DIGITS, 128, fed=True), milliseconds)


if __name__ == "__main__":
    main()
