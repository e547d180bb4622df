"""Times two worker processes on this machine: a call and a transfer beside plain Dask's, and a training step."""

import argparse
import functools
import itertools
import operator
from dataclasses import replace

import distributed
import numpy as np

import gputensor as gt

from . import timing
from .libraries import NUMPY, OURS
from .workload import normal

_WIDTHS = (784, 512, 512, 10)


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


def _step(rows, place, share, combine):
    """Plain SGD on a batch that is already in place. It returns a function that gives each step's loss."""
    sizes = list(itertools.pairwise(_WIDTHS))
    layers = [gt.asarray(normal(seed, shape) * shape[0] ** -0.5, device=place) for seed, shape in enumerate(sizes)]
    images, labels = share(normal(9, (rows, _WIDTHS[0]))), share(np.arange(rows) % _WIDTHS[-1])
    optimiser = gt.optim.SGD(layers, 0.01)

    def loss(layers):
        hidden = functools.reduce(lambda x, weights: gt.relu(x @ weights), layers[:-1], images)
        return gt.sum(gt.nn.cross_entropy(hidden @ layers[-1], labels)) / rows

    @gt.jit
    def step():
        value, gradients = combine(gt.value_and_grad(loss)(layers))
        optimiser.step(gradients)
        return value

    return step


def steps(cluster, rows):
    def alone(device):
        return _step(rows, device, functools.partial(gt.asarray, device=device), lambda found: found)

    def on_one_thread(step=alone("cpu")):  # noqa: B008
        with gt.Context(threads=1):
            return step()

    pair = gt.parallel.ParallelDevice(cluster.devices())
    ways = {"here": on_one_thread, "1 worker": alone(cluster.devices()[0])}
    ways["2 workers"] = _step(rows, pair, pair.shard, gt.parallel.all_reduce)
    losses = [[step() for _ in range(2)][-1] for step in ways.values()]
    np.testing.assert_allclose([float(losses[1]), float(pair.unpack(losses[2])[0])], float(losses[0]), 1e-4)
    return ways


def _medians(ways, effort):
    contenders = {replace(NUMPY, name=name): call for name, call in ways.items()}
    return {
        name: np.median(seconds)
        for name, seconds in timing.measure(contenders, timing.clock_for("cpu"), effort).items()
    }


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cluster", description=__doc__)
    parser.add_argument("--check", action="store_true", help="only check the results, on small inputs")
    options = parser.parse_args(arguments)
    effort, size = replace(timing.THOROUGH, seconds=0.2, budget=10), 1 << (20 if options.check else 26)

    def report(name, ways, show):
        if options.check:
            for call in ways.values():
                call()
        else:
            print(
                f"  {name:18}",
                *(f"{way} {show(median):14}" for way, median in _medians(ways, effort).items()),
                flush=True,
            )

    milliseconds = lambda seconds: f"{seconds * 1e3:.1f} ms"
    with gt.Context("cpu"), gt.cluster.local(2) as cluster:
        print(f"distributed {distributed.__version__}; each worker is {cluster.devices()[0]._backend.description}")
        print("One call on four numbers, waited for")
        for name, ways in calls(cluster):
            report(name, ways, milliseconds)
        print(f"Moving {size >> 20} MiB")
        for name, ways in transfers(cluster, size):
            report(name, ways, lambda seconds: f"{size / seconds / 1e9:.2f} GB/s")
        print(f"A training step of a {'-'.join(map(str, _WIDTHS))} network; 'here' is one thread of this process")
        for rows in (64,) if options.check else (256, 1024, 4096, 16384, 65536):
            report(f"{rows} rows", steps(cluster, rows), milliseconds)


if __name__ == "__main__":
    main()
