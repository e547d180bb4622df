"""Checks and times the loop programs on the CPU, beside NumPy and Numba, or their gradients beside JAX.

Each library runs each program in a new process, with an empty cache and a time limit. A first call is timed after the
library has compiled something else. Numba's speed is that of its faster form, and its first call the serial one's.
"""

import argparse
import functools
import importlib.util
import json
import multiprocessing
import os
import statistics
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import gputensor as gt
import gputensor.numpy as gnp

from .programs import PROGRAMS

REPEATS = 3


def timed(f, make, convert=lambda a: a):
    """The seconds of one call on new arguments, and its results followed by the arguments as it left them."""
    args = [convert(a) if isinstance(a, np.ndarray) else a for a in make()]
    start = time.perf_counter()
    result = f(*args)
    results = [np.asarray(r) for r in (result if isinstance(result, tuple) else [result]) if r is not None]
    return time.perf_counter() - start, results + [np.asarray(a) for a in args]


def best(*call):
    return min(timed(*call)[0] for _ in range(REPEATS))


def check(got, expected):
    for a, b in zip(got, expected, strict=True):
        if b.dtype.kind in "fc":
            tolerance = np.finfo(b.dtype).eps ** 0.5
            np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance * np.abs(b).max(), strict=True)
        else:
            np.testing.assert_array_equal(a, b, strict=True)


def check_gradient(gradient, p, make):
    """Compares with central differences of NumPy's loss, along a random direction."""
    direction, step = np.random.default_rng(1).standard_normal(gradient.shape), 1e-7
    losses = [
        p.loss(np)(*[a + h * direction if i == p.wrt else a for i, a in enumerate(make())]) for h in (step, -step)
    ]
    rounding = 1e-14 * abs(losses[0]) / step
    np.testing.assert_allclose(np.sum(gradient * direction), (losses[0] - losses[1]) / (2 * step), 1e-3, rounding)


def run_numpy(p, make):
    yield {"time": best(p.bind(np), make)}


def run_numba(p, make):
    from . import numba_forms

    expected, times = timed(p.bind(np), make)[1], []
    for f in numba_forms.compiled(p.name):
        first, got = timed(f, make)
        # Numba has its own rules for the types of numbers, so only values are compared.
        check([a.astype(b.dtype) for a, b in zip(got, expected, strict=True)], expected)
        times.append(best(f, make))
        yield {"time": min(times)} | ({"first": first} if len(times) == 1 else {"parallel": times[1]})


def run_gputensor(p, make, gradient=False):
    gt.jit(lambda x: x * x + 1)(gt.ones(8))
    function = gt.grad(p.loss(gnp), p.wrt) if gradient else p.bind(gnp)
    try:
        first, got = timed(f := gt.jit(function, strict=True), make, gt.asarray)
        yield {"first": first, "strict": True}
    except gt.TracingError as error:
        yield {"strict": False, "reason": brief(error)}
        first, got = timed(f := gt.jit(function), make, gt.asarray)
        yield {"first": first}
    if gradient:
        try:
            check_gradient(got[0], p, make)
        except AssertionError:  # a branch may make the loss jump within the step
            check(got[:1], timed(function, make, gt.asarray)[1][:1])
            yield {"note": "equals the eager gradient, but not differences"}
    else:
        check(got, timed(p.bind(np), make)[1])
    yield {"time": best(f, make, gt.asarray)}


def run_eager(p, make):
    convert = functools.partial(gt.asarray, copy=True)
    check(timed(p.bind(gnp), make, convert)[1], timed(p.bind(np), make)[1])
    pairs = [(timed(p.bind(np), make)[0], timed(p.bind(gnp), make, convert)[0]) for _ in range(REPEATS)]
    yield dict(zip(("numpy", "time"), map(min, zip(*pairs))))


def run_gradient(p, make):
    yield from run_gputensor(p, make, gradient=True)


def run_jax(p, make):
    from . import jax_forms

    if form := getattr(jax_forms, p.name, None):
        jax = jax_forms.jax
        jax.jit(lambda x: x * x + 1)(np.ones(8))
        counts = [i for i, a in enumerate(make()) if isinstance(a, int)]
        f = jax.jit(jax.grad(p.loss(jax.numpy, form), p.wrt), static_argnums=counts)
        convert = lambda a: jax.device_put(a).block_until_ready()
        first, got = timed(f, make, convert)
        check_gradient(got[0], p, make)
        yield {"first": first, "time": best(f, make, convert)}


def brief(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:240]}"


def measure(column, p, size, limit):
    """What `run_<column>` yields in a child process, up to an error or the limit."""

    def child():
        warnings.simplefilter("ignore")
        os.environ.update(GPUTENSOR_CACHE_DIR=cache, GPUTENSOR_DEVICE="cpu")
        try:
            for found in globals()[f"run_{column}"](p, lambda: p.inputs(size)):
                writer.send(found)
        except Exception as error:
            writer.send({"error": brief(error)})

    reader, writer = multiprocessing.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as cache, reader, writer:
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join(limit)
        code, found = process.exitcode, {}
        process.kill()
        process.join()
        while reader.poll():
            found |= reader.recv()
    if code != 0:
        found["error"] = f"over the limit of {limit:g} s" if code is None else f"exit code {code}"
    return found


def figures(row, options):
    get = lambda column, key="time": row.get(column, {}).get(key)
    over = lambda a, b: a and b and a / b
    ms = lambda column: over(get(column), 1e-3)
    if options.eager:
        return {"NumPy ms": over(get("eager", "numpy"), 1e-3), "gt x NumPy": over(get("eager", "numpy"), get("eager"))}
    if options.gradients:
        return {
            "forward ms": ms("gputensor"),
            "grad ms": ms("gradient"),
            "JAX ms": ms("jax"),
            "grad/forward": over(get("gradient"), get("gputensor")),
            "gt x JAX": over(get("jax"), get("gradient")),
            "gt first s": get("gradient", "first"),
            "JAX first s": get("jax", "first"),
        }
    return {
        "NumPy ms": ms("numpy"),
        "gt x NumPy": over(get("numpy"), get("gputensor")),
        "Numba x NumPy": over(get("numpy"), get("numba")),
        "gt x Numba": over(get("numba"), get("gputensor")),
        "gt first s": get("gputensor", "first"),
        "Numba first s": get("numba", "first"),
    }


def show(name, cells, note=""):
    text = lambda c: "-" if c is None else c if isinstance(c, str) else f"{c:.0f}" if c >= 100 else f"{c:.3g}"
    print(f"{name:19}{''.join(f'{text(c):>14}' for c in cells)}  {note}".rstrip(), flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.loops", description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the names of programs, or kinds such as stencils")
    parser.add_argument("--small", action="store_true", help="use the sizes meant for tests")
    parser.add_argument("--gradients", action="store_true", help="time gradients")
    parser.add_argument("--eager", action="store_true", help="time the programs without jit, beside NumPy")
    parser.add_argument("--peers-only", action="store_true", help="leave gputensor out")
    parser.add_argument("--peers-from", type=Path, help="take NumPy's, Numba's and JAX's times from a saved run")
    parser.add_argument("--json", type=Path, help="save the run")
    parser.add_argument("--limit", type=float, default=20, help="seconds for each program in each library")
    options = parser.parse_args()
    size = "small" if options.small else "full"
    saved = json.loads(options.peers_from.read_text()) if options.peers_from else {"size": size, "programs": {}}
    if saved["size"] != size:
        parser.error(f"{options.peers_from} holds a run of the {saved['size']} size")
    chosen = [p for p in PROGRAMS.values() if any(n in p.name or n == p.kind for n in options.names or [""])]
    chosen = [p for p in chosen if p.wrt is not None or not options.gradients]
    if not chosen:
        parser.error(f"no such program among: {', '.join(PROGRAMS)}")
    peers = [c for c in (["jax"] if options.gradients else ["numpy", "numba"]) if importlib.util.find_spec(c)]
    ours = [] if options.peers_only else ["gputensor", "gradient"] if options.gradients else ["gputensor"]
    peers, ours = ([], ["eager"]) if options.eager else (peers, ours)
    if "numba" in peers and any("numba" not in saved["programs"].get(p.name, {}) for p in chosen):
        # The children inherit a started Numba.
        importlib.import_module("numba").njit(lambda x: x * x + 1)(np.ones(8))

    rows = {}
    show("", figures({}, options), "" if options.peers_only or options.eager else "strict")
    for p in chosen:
        row = rows[p.name] = {c: found for c, found in saved["programs"].get(p.name, {}).items() if c in peers}
        row |= {c: measure(c, p, size, options.limit) for c in peers + ours if c not in row}
        last = row[ours[-1]] if ours else {}
        notes = ["yes" if last["strict"] else f"no ({last['reason']})"] if "strict" in last else []
        notes += [f"[{c}: {found[key]}]" for c, found in row.items() for key in ("note", "error") if key in found]
        show(p.name, figures(row, options).values(), " ".join(notes))
        if options.json:
            options.json.write_text(json.dumps({"size": size, "programs": rows}, indent=1))
    table = [figures(row, options).values() for row in rows.values()]
    columns = [[c for c in column if c] for column in zip(*table)]
    show("geometric mean", [statistics.geometric_mean(c) if c else None for c in columns])
    show("over", [f"{len(c)} of {len(rows)}" for c in columns])
    return any("error" in found for row in rows.values() for found in row.values())


if __name__ == "__main__":
    raise SystemExit(main())
