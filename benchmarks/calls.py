"""What a call of a compiled function costs on the CPU, apart from its kernels: python -m benchmarks.calls"""

import statistics
import time

import gputensor as gt


class Linear:
    def __init__(self):
        self.w, self.b = gt.ones(2), gt.ones(2)

    def __call__(self, x):
        return x * self.w + self.b


class Chain:
    def __init__(self, *parts):
        self.parts = list(parts)

    def __call__(self, x):
        for part in self.parts:
            x = part(x)
        return x


def microseconds(calls, count=2000, rounds=15):
    """For each, the median of some rounds, which take turns."""
    times = [[] for _ in calls]
    for _ in range(rounds):
        for call, own in zip(calls, times):
            start = time.perf_counter()
            for _ in range(count):
                call()
            own.append((time.perf_counter() - start) / count * 1e6)
    return [statistics.median(each) for each in times]


def tiny():
    import jax

    ours, theirs = gt.jit(lambda x, h: gt.tanh(x) * h + x), jax.jit(lambda x, h: jax.numpy.tanh(x) * h + x)
    x, y = gt.ones(4, dtype=gt.float32), jax.numpy.ones(4)
    mine, peer = microseconds([lambda: ours(x, 0.5), lambda: theirs(y, 0.5).block_until_ready()])
    return f"A warm call on 4 elements and a float: {mine:.1f} us, and JAX {peer:.1f} us"


def guards():
    """Timed a second time with the program taken out."""
    x, model = gt.ones(2), Chain(*(Chain(Linear(), Linear()) for _ in range(50)))
    compiled = gt.jit(model, strict=True)
    compiled(x)
    (whole,) = microseconds([lambda: compiled(x)], 200)
    compiled._entries[0]._compiled.run = lambda inputs, bindings: [x]
    (rest,) = microseconds([lambda: compiled(x)], 200)
    return f"200 parameters on 151 nested objects: {whole:.1f} us, of which {rest:.1f} us without the program"


def never_repeated(count=100_000):
    def f(x):
        return gt.tanh(x[:4]) * 2 + 1

    data, compiled, seconds = gt.ones(count), gt.jit(f), [0.0, 0.0]
    for first in range(4, count, 1000):
        for place, function in enumerate([f, compiled]):
            views = [data[:size] for size in range(first, min(first + 1000, count))]
            start = time.perf_counter()
            for view in views:
                function(view)
            seconds[place] += time.perf_counter() - start
    return (
        f"{count:,} calls of four tiny ops, each with a new shape: {seconds[1] / seconds[0]:.2f} times the eager time"
    )


if __name__ == "__main__":
    with gt.Context("cpu"):
        for measure in tiny, guards, never_repeated:
            print(measure())
