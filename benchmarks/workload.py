"""The record that describes a benchmark, and what its authors share."""

import fnmatch
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .goals import Group
from .libraries import PEERS


@dataclass(frozen=True)
class Workload:
    name: str
    # Given a Library, the function to time, or None if it cannot express this. The function returns an array or a
    # sequence of them. NumPy's is the reference, and is timed only if NumPy is among the peers.
    program: Callable
    inputs: Callable  # given a factor to shrink by, its arguments as NumPy arrays
    tolerance: float | None  # relative to each element of the reference; None if the function returns nothing
    goals: tuple = ()
    peers: tuple[str, ...] = PEERS
    # For results that cancel: the reference is computed from float64 inputs, floating results have the first
    # input's dtype, and an element may also be off by the tolerance times the root mean square of its array.
    cancels: bool = False
    steps: int = 1  # calls before the result is checked, for a program with state
    replays: int = 0  # further calls before it, for one without: a graph is recorded and replayed only when warm
    # For a result with several right answers, in place of NumPy's: given the inputs and the tolerance, a function
    # that says what is wrong with a result, if anything.
    critic: Callable | None = None
    tf32: bool = False  # whether every library's products may be in TF32
    passes: float = 0  # the least traffic, in sizes of the first input, if the share of a copy's bandwidth is wanted
    timed: str = "warm"  # or "cold", the first call in a new process; or "host", without waiting for the device
    group: Group | None = None
    headline: bool = True
    tags: tuple[str, ...] = ()  # words that select it, besides those in its name
    missing: Callable = lambda: None  # says what it needs and does not find; it is then skipped


def in_tf32(workload, name, tolerance):
    """TF32 keeps 11 bits of each operand. Only a GPU has it, so the CPU's headline figures leave it out."""
    return replace(workload, name=f"TF32 {name}", tolerance=tolerance, tf32=True, headline=False)


def select(workloads, words):
    """Those with any of these words as a tag, or in their names. With no words, all."""

    def matches(each, word):
        return word in each.tags or fnmatch.fnmatchcase(each.name, f"*{word}*")

    return [each for each in workloads if not words or any(matches(each, word) for word in words)]


def label(size):
    return f"{size >> 20}M" if size >= 1 << 20 else f"{size >> 10}K"


def normal(seed, shape, dtype="float32"):
    return np.random.default_rng(seed).standard_normal(shape, np.float32).astype(dtype, copy=False)


def stateful(set_up):
    """A function that gives its arguments to `set_up` once, and calls what that returned every time."""
    step = None

    def call(*arguments):
        nonlocal step
        step = step or set_up(*arguments)
        return step()

    return call
