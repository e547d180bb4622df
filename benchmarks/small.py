"""Times small eager calls beside NumPy's, and beside the floor: the least that a wrapper in Python can add to those."""

import argparse
import contextvars
import statistics
import timeit

import numpy

import gputensor as gt
import gputensor.numpy

BASIC = ["a[3, 4]", "a[1:-1, 2:]", "s * s", "v * 2.0", "a[3, 4] = s", "a[3, :] = v", "v @ v", "v.sum()"]
COMMON = """
    v + v; v - 1; 2 / v; -v; abs(v); v ** 2; v < v; v == 0; m & m; ~m; a + v; a @ v; a @ a; s + 1.0; s < 2
    k % 3; k // 2; w += v; w *= 1.0; a[3]; a[:, None]; a[::2]; a[..., 0]; v[k]; v[m]; w[m] = 0; w[k] = v
    np.sqrt(v); np.exp(v); np.log(v); np.sin(v); np.cos(v); np.tanh(v); np.abs(v); np.sign(v); np.floor(v); np.isnan(v)
    np.square(v); np.power(v, 3); np.maximum(v, 0); np.minimum(v, v); np.arctan2(v, v); np.logical_and(m, m)
    np.sum(a, axis=0); np.mean(v); np.std(v); np.var(v); np.max(v); np.min(v); np.argmax(v); np.argmin(v)
    np.prod(v); np.histogram(v); np.percentile(v, 30); np.convolve(v, u); np.bincount(k); float(s); bool(s); len(v)
    np.cumsum(v); np.any(m); np.all(m); a.mean(axis=1); a.max(); m.any(); np.count_nonzero(m); np.median(v); np.diff(v)
    np.dot(a, v); np.outer(v, v); np.cross(u, u); np.trace(a); np.linalg.norm(v); np.linalg.solve(a, v)
    np.linalg.inv(a); np.linalg.det(a)
    np.einsum("ij,j", a, v); np.where(m, v, 0); np.clip(v, 0, 1); np.round(v); np.isclose(v, v)
    np.allclose(v, v); np.sort(v); np.argsort(v); np.unique(k); np.nonzero(m); np.searchsorted(v, v); np.interp(v, v, v)
    np.zeros(10); np.ones((3, 3)); np.empty(10); np.full(10, 2.0); np.zeros_like(v); np.eye(3); np.arange(10)
    np.linspace(0, 1, 10); np.array([1.0, 2, 3]); np.array([s, s, s]); np.asarray(v); v.copy(); v.astype(float)
    np.concatenate([v, v]); np.stack([v, v]); np.vstack([a, v]); np.hstack([v, v]); np.append(v, 1.0); np.roll(v, 1)
    np.tile(v, 2); np.repeat(v, 2); np.diag(v); a.T; a.reshape(-1); a.ravel(); a.flatten(); np.flip(v); np.squeeze(a)
"""

_watching = contextvars.ContextVar("watching", default=None)
_new = object.__new__


class Floor:
    """It checks one flag and one context variable, calls NumPy, and wraps the result."""

    __slots__ = ("array", "flag")

    def __getitem__(self, key):
        if self.flag and _watching.get() is None:
            result = _new(Floor)
            result.array, result.flag = self.array[key], True
            return result

    def __setitem__(self, key, value):
        if self.flag and _watching.get() is None:
            self.array[key] = value


def namespaces():
    rng, floor = numpy.random.default_rng(0), Floor()
    v = numpy.sort(rng.random(10))
    data = {"a": rng.random((10, 10)), "v": v, "_w": v, "u": v[:3], "s": v[3], "m": v > 0.5, "k": numpy.arange(10)}
    floor.array, floor.flag = data["a"].copy(), True
    tensor = lambda x: gt.asarray(x, copy=True) if x.ndim else gt.asarray(x)[()]
    ways = (numpy, lambda x: x.copy()), (gputensor.numpy, tensor)
    return [{"np": module, "floor": floor, **{name: make(x) for name, x in data.items()}} for module, make in ways]


def timed(call):
    """In NumPy, at the floor, and here. The floor adds what it does to a read or a write of an element."""
    theirs, ours = namespaces()
    sample = "{}[3, 4] = 1.0" if " = " in call else "{}[3, 4]"
    pairs = (call, theirs), (call, ours), (sample.format("floor"), theirs), (sample.format("a"), theirs)
    timers = [timeit.Timer(text, "w = _w", globals=names) for text, names in pairs]
    plain, own, wrapped, bare = (
        min(each) / 200e-6 for each in zip(*([x.timeit(200) for x in timers] for _ in range(60)))
    )
    return plain, plain + wrapped - bare, own


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.small", description=__doc__)
    parser.add_argument("parts", nargs="*", help="time only the calls that hold one of these")
    parts, ratios = parser.parse_args().parts or [""], []
    calls = [*BASIC, *(each.strip() for line in COMMON.strip().splitlines() for each in line.split(";"))]
    print(f"{'µs':26}{'NumPy':>8}{'floor':>8}{'ours':>8}{'/ floor':>8}")
    with gt.Context(device="cpu"):
        for call in (each for each in calls if any(part in each for part in parts)):
            times = timed(call)
            ratios.append(times[2] / times[1])
            print(f"{call:26}{''.join(f'{each:8.2f}' for each in (*times, ratios[-1]))}")
    within = sum(each <= 2 for each in ratios)
    print(
        f"{within} of {len(ratios)} are within twice the floor; geometric mean {statistics.geometric_mean(ratios):.2f}"
    )


if __name__ == "__main__":
    main()
