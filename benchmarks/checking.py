"""Binds a workload to each library, and compares the results with NumPy's before anything is timed."""

import functools
import time
from dataclasses import replace

import numpy as np

import gputensor as gt

from .libraries import NUMPY, OURS


class WrongResult(Exception):
    pass


def _arrays(result):
    return [each for part in result for each in _arrays(part)] if isinstance(result, (tuple, list)) else [result]


def _is_floating(array):
    return array.dtype.kind == "f" or array.dtype == gt.bfloat16


def _last(call, steps):
    for _ in range(steps - 1):
        call()
    return call()


def reference_for(workload, inputs):
    """For each result its values, its dtype, and the error that any of its elements may have."""
    given = [each.astype(np.float64 if workload.cancels and _is_floating(each) else each.dtype) for each in inputs]
    results = map(np.asarray, _arrays(_last(functools.partial(workload.program(NUMPY), *given), workload.steps)))
    return [
        (each, inputs[0].dtype, workload.tolerance * np.sqrt(np.vdot(each, each) / each.size))
        if workload.cancels and _is_floating(each)
        else (each, each.dtype, 0)
        for each in results
    ]


def _fault(actual, expected, dtype, floor, tolerance):
    if (actual.shape, actual.dtype) != (expected.shape, dtype):
        return f"{actual.dtype}{actual.shape} in place of {dtype}{expected.shape}"
    actual, expected, block = actual.reshape(-1), expected.reshape(-1), 1 << 15  # blocks stay in the cache
    wrong = 0
    for start in range(0, actual.size, block):
        found, right = (each[start : start + block].astype(np.float64) for each in (actual, expected))
        wrong += np.count_nonzero(~np.isclose(found, right, tolerance, floor))
    return f"{wrong} of {actual.size} elements that differ from NumPy's" if wrong else None


def compare(library, result, reference, tolerance):
    if len(arrays := _arrays(result)) != len(reference):
        raise WrongResult(f"{library.name} gave {len(arrays)} results in place of {len(reference)}")
    for array, expected in zip(arrays, reference):
        if fault := _fault(np.asarray(library.to_host(array)), *expected, tolerance):
            raise WrongResult(f"{library.name} gave {fault}")


def bind(workload, library, inputs):
    function = workload.program(library)
    return function and functools.partial(function, *map(library.from_host, inputs))


def first_call(library, call):
    """The result, and the seconds until the device has finished it."""
    gt.synchronize()
    start = time.perf_counter()
    library.wait(result := call())
    gt.synchronize()
    return result, time.perf_counter() - start


def _verifier(workload, inputs):
    """A function of a library and its result, which raises if that is wrong."""
    if workload.tolerance is None:
        return lambda library, result: None
    if not workload.critic:
        return functools.partial(compare, reference=reference_for(workload, inputs), tolerance=workload.tolerance)
    critic = workload.critic(inputs, workload.tolerance)

    def verify(library, result):
        if fault := critic(np.asarray(library.to_host(result))):
            raise WrongResult(f"{library.name} gave {fault}")

    return verify


def _checked(workload, library, inputs, verify):
    if not (call := bind(workload, library, inputs)):
        return None
    result, seconds = first_call(library, call)
    if more := workload.steps - 1 + workload.replays:
        del result  # a graph may write its next result there
        result = _last(call, more)
    verify(library, result)
    return call, seconds


def prepare(workload, libraries, inputs, left_out=None):
    """For each library that takes part, a call whose result has been checked; and the seconds of each first call.

    Given a dictionary, a peer that fails is noted there and the rest go on.
    """
    libraries = [each for each in libraries if each.package == OURS or each.name in workload.peers]
    if workload.tf32:  # at equal precision, or not at all
        libraries = [replace(each, turn=each.tf32_turn) for each in libraries if each.tf32_turn]
    verify, calls, first = _verifier(workload, inputs), {}, {}
    for library in libraries:
        library.forget()
    for library in libraries:
        try:
            with library.turn():
                if checked := _checked(workload, library, inputs, verify):
                    calls[library], first[library.name] = checked
        except Exception as error:
            if left_out is None or library.package == OURS:
                raise
            left_out[library.name] = f"{type(error).__name__}: {error}".splitlines()[0]
    return calls, first
