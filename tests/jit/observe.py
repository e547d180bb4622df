"""Records all that a user can see of a call, so that a plain run and a compiled one can be compared."""

import collections
import contextlib
import enum
import inspect
import io
import itertools
import logging.handlers
import math
import warnings

import numpy

import gputensor as gt
import gputensor.numpy as np

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, set, frozenset, enum.Enum, numpy.generic)


def identity(f=None, **options):
    """Stands in for `gt.jit` in the plain run."""
    return identity if f is None else f


def snapshot(**roots):
    """Flattens objects into `{path: fact}`, with their types, their values, and which are one object or memory."""
    facts, seen, arrays = {}, {}, {}

    def visit(path, value):
        facts[f"type({path})"] = type(value).__name__
        if isinstance(value, _PLAIN):
            facts[path] = numpy.asarray(value) if isinstance(value, float | complex | numpy.inexact) else repr(value)
            return
        scalar = isinstance(value, gt.Tensor) and np.isscalar(value)
        if not scalar and not isinstance(value, tuple):
            first, _ = seen.setdefault(id(value), (path, value))
            facts[f"identity of {path}"] = first
            if first != path:
                return
        if isinstance(value, gt.Tensor | numpy.ndarray):
            facts[f"kind of {path}"] = f"{'scalar' if scalar else value.shape} {value.dtype} on {value.device}"
            try:
                facts[path] = numpy.array(value)
            except gt.TracingError:
                facts[path] = "a tracer"
            else:
                if not scalar:
                    arrays[path] = value
        elif isinstance(value, list | tuple | collections.deque):
            facts[f"len({path})"] = len(value)
            for i, item in enumerate(value):
                visit(f"{path}[{i}]", item)
        elif isinstance(value, dict):
            facts[f"keys of {path}"] = repr(list(value))
            for key, item in value.items():
                visit(f"{path}[{key!r}]", item)
        elif isinstance(value, BaseException):
            facts[path] = str(value)
            visit(f"{path}.__cause__", value.__cause__)
            visit(f"vars({path})", vars(value))
        elif not inspect.isroutine(value) and not inspect.isclass(value):
            slots = [name for cls in type(value).__mro__ for name in getattr(cls, "__slots__", ())]
            for name in [*getattr(value, "__dict__", ()), *slots]:
                visit(f"{path}.{name}", getattr(value, name, "unset"))

    for name, root in roots.items():
        visit(name, root)
    for (p, a), (q, b) in itertools.combinations(arrays.items(), 2):
        if type(a) is type(b) and a.device == b.device and np.shares_memory(a, b):
            facts[f"{p} and {q}"] = "share memory"
    return facts


def observe(call, state=lambda: None):
    """Runs `call`, and returns a snapshot of its exception, result, `state()`, output, log records and warnings."""
    result = raised = None
    log = logging.handlers.BufferingHandler(math.inf)
    logging.root.addHandler(log)
    with contextlib.redirect_stdout(io.StringIO()) as stdout, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = call()
        except Exception as error:
            raised = error
        finally:
            logging.root.removeHandler(log)
    return {"raised": f"{type(raised).__name__}: {raised}" if raised else "nothing"} | snapshot(
        result=result,
        state=state(),
        stdout=stdout.getvalue().splitlines(),
        log=[f"{r.name} {r.levelname} in {r.funcName}, line {r.lineno}: {r.getMessage()}" for r in log.buffer],
        warnings=[f"{w.category.__name__} at line {w.lineno}: {w.message}" for w in caught],
    )


def _same(a, b, exact):
    if not isinstance(a, numpy.ndarray) or not isinstance(b, numpy.ndarray):
        return type(a) is type(b) and a == b
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if a.dtype.kind not in "fc":
        return numpy.array_equal(a, b)
    tolerance = 0 if exact else numpy.finfo(a.dtype).eps ** (2 / 3)  # 4e-11, or 2e-5 for float32
    return numpy.allclose(a, b, rtol=tolerance, atol=tolerance, equal_nan=True)


def difference(plain, jitted, exact=False):
    """Describes the first fact on which two snapshots differ, or returns None."""
    for path in dict.fromkeys(["raised", *plain, *jitted]):
        a, b = plain.get(path, "absent"), jitted.get(path, "absent")
        if not _same(a, b, exact):
            return f"{path}: plain {a}, jitted {b}"
    return None
