"""Times each function of `gputensor.numpy` that computes on arrays, beside NumPy's, eagerly on the CPU."""

import argparse
import itertools
import math
import statistics
import time
import timeit
import warnings

import numpy

import gputensor as gt
import gputensor.numpy
from gputensor.numpy._routing import NATIVE

SIZES = 100, 10_000, 1_000_000
TRIVIAL = 20e-6  # seconds. What NumPy does sooner than this at the largest size is a view, or touches few elements
USE_BLAS = "dot", "mat", "inner", "cov", "corr", "einsum"
# Each function takes the first of these that NumPy accepts, unless it is listed below.
USUAL = "v", "v, w", "a", "k, k", "k", "[v, w]", "a, 1", "v, w, v"
ARGUMENTS = {
    "n": "arange zeros ones empty bartlett blackman hamming hanning",
    "side": "eye identity tri tril_indices triu_indices diag_indices",
    "row": "vander diagflat",
    "row, row": "outer kron meshgrid ix_",
    "v, u": "convolve correlate append",
    "u, v": "polyval",
    "a": "tril triu diag cov corrcoef tril_indices_from triu_indices_from",
    "a, a": "dot matmul tensordot inner",
    "a, row": "matvec",
    "row, a": "vecmat",
    "[v, w]": "concatenate concat stack vstack row_stack hstack dstack column_stack block lexsort",
    "v, 2": "repeat tile roll pad partition argpartition delete split array_split hsplit resize",
    "v, 0.3": "percentile quantile nanpercentile nanquantile full_like",
    "v, 3, 1.0": "insert",
    "v, 0.2, 0.8": "clip",
    "1, 2, n": "linspace logspace geomspace",
    "n, 2.0": "full kaiser",
    "v, k": "take",
    "v > 0": "all",
    "v < 0": "any",
    "k, k[::-1]": "gcd lcm",
    "k": "bitwise_invert",
    "v, k % 64": "ldexp",
    "v, m, w": "place putmask",
    "v, k, 0": "take_along_axis",
    "m, v": "compress extract",
    "m, v, w": "where",
    "[m], [v]": "select",
    "k % 2, [v, w]": "choose",
    "row, v": "searchsorted",
    "v, row": "digitize",
    "v, row, row": "interp",
    "k, k[:100]": "isin",
    "m": "packbits nonzero flatnonzero argwhere count_nonzero",
    "k.astype('uint8')": "unpackbits",
    "k, (side, side)": "unravel_index",
    "(side, side)": "indices",
    "'ij,j', a, row": "einsum",
    "a[:, :3], a[:, 3:6]": "cross",
    "v, w": "histogram2d trapezoid",
    "[v, w] ": "histogramdd",
}
# These compute nothing on arrays, write files, call Python, or take a time that is quadratic.
LEFT_OUT = """
    apply_along_axis apply_over_axes array2string array_repr array_str asnumpy base_repr binary_repr broadcast_shapes
    can_cast common_type from_dlpack frombuffer fromfile fromfunction fromiter fromstring genfromtxt get_array_module
    get_printoptions geterr isdtype iterable load loadtxt piecewise polydiv polyfit polyint polyder
    polymul printoptions promote_types
    result_type ndenumerate roots save savetxt savez savez_compressed set_printoptions seterr unstack
"""


def data(size, convert):
    rng, side = numpy.random.default_rng(0), math.isqrt(size)
    v, w = rng.random((2, size))
    arrays = {"v": v.copy(), "w": w.copy(), "a": rng.random((side, side)), "k": rng.integers(0, size, size)}
    arrays |= {"m": v > 0.5, "u": rng.random(16), "row": numpy.sort(rng.random(side))}
    return {name: convert(x) for name, x in arrays.items()} | {"n": size, "side": side}


def call_of(name):
    """Its text, or None."""
    for arguments in [x for x, names in ARGUMENTS.items() if name in names.split()] or USUAL:
        try:
            eval(call := f"np.{name}({arguments.strip()})", data(100, numpy.array) | {"np": numpy})
            return call
        except Exception:
            continue
    return None


def seconds(call, pair):
    """The best time in each namespace. A turn is long enough for the threads of NumPy's BLAS to stop spinning."""
    timers, best = [timeit.Timer(call, globals=names) for names in pair], [math.inf, math.inf]
    once = min(timers[0].repeat(2, 1))
    count, turn = max(1, min(200, int(1e-3 / once))), 0.15 if any(x in call for x in USE_BLAS) else 0.02
    for _, (place, timer) in itertools.product(range(3), enumerate(timers)):
        end = time.perf_counter() + turn
        while time.perf_counter() < end:
            best[place] = min(best[place], timer.timeit(count) / count)
    return best


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.functions", description=__doc__)
    parser.add_argument("names", nargs="*")
    named = {f: name for name, f in sorted(vars(gputensor.numpy).items(), reverse=True) if callable(f)}
    ours = [name for f, name in named.items() if f in NATIVE or isinstance(f, gputensor.numpy.ufunc)]
    usual = [name for name in ours if name not in LEFT_OUT.split()]
    warnings.simplefilter("ignore")
    with gt.Context(device="cpu"):
        ways = (numpy, numpy.array), (gputensor.numpy, lambda x: gt.asarray(x, copy=True))
        sizes, rows = [[data(size, convert) | {"np": module} for module, convert in ways] for size in SIZES], ([], [])
        print(f"{'Speed-up over NumPy':46}{''.join(f'{size:>10,}' for size in SIZES)}{'NumPy µs':>10}")
        for call in filter(None, map(call_of, parser.parse_args().names or sorted(usual))):
            times = [seconds(call, pair) for pair in sizes]
            speedups, last = [theirs / ours for theirs, ours in times], times[-1][0]
            rows[last > TRIVIAL].append(speedups)
            print(f"{call:46}{''.join(f'{x:10.2f}' for x in speedups)}{last * 1e6:10.0f}", flush=True)
    for title, group in zip(("that take NumPy under 20 µs at any size", "others"), rows):
        means = "".join(f"{statistics.geometric_mean(x):10.2f}" for x in zip(*group))
        slow = sum(row[-1] < 0.85 for row in group)
        print(f"{f'{len(group)} {title}':46}{means}  {slow} are under 0.85 at the largest")


if __name__ == "__main__":
    main()
