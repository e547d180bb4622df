"""Random numbers and times from the host, which are fresh on each call."""

from __future__ import annotations

import copy
import random
import time
from collections.abc import Callable, Sequence

import numpy as np

from ..._ir.ir import NUMBER
from . import library, text
from .iterators import items
from .reading import Mode, Reading, models
from .values import NO_KEYWORDS, Keywords, Late, Unsupported, Value

# These change an argument, or return more than numbers.
_REFUSED = ("shuffle", "spawn", "get_state", "set_state", "getstate", "setstate", "permuted", "jumped")


_KINDS = (random.Random, np.random.Generator, np.random.RandomState)


def is_generator(value: Value) -> bool:
    return type(value) in _KINDS


@models(random.Random, np.random.RandomState, np.random.default_rng)
def _seeded(r: Reading, function: Callable[[Value], Value], seed: Value = None) -> Value:
    if is_generator(seed := r.single(seed)):
        return seed
    if seed is None:
        raise Unsupported("it makes a generator from fresh entropy")
    return r.made(function(r.constant(seed)))


def call(r: Reading, generator: Value, name: str, args: Sequence[Value], kwargs: Keywords) -> Value:
    """A generator's method. One that the function has seeded gives the same draws on each call, which are constants."""
    if generator in r.outside:
        return draw(r, r.outside.pin(generator), name, args, kwargs)
    if not r.is_private(generator) or name in _REFUSED or "out" in kwargs:
        raise Unsupported(f"it calls {name} of a random generator")
    picks = type(generator) is random.Random and name in ("choice", "choices", "sample") and args
    given = [*([items(r, args[0])] if picks else ()), *map(r.constant, args[bool(picks) :])]
    named = {key: r.constant(each) for key, each in kwargs.items()}
    r.heap.changes += 1
    drawn = getattr(generator, name)(*given, **named)
    return (drawn if name == "choice" else r.made(drawn)) if picks else library.unbound(r, drawn)


def _state(generator: Value) -> object:
    if type(generator) is random.Random:
        return generator.getstate()
    return generator.get_state(legacy=False) if hasattr(generator, "get_state") else generator.bit_generator.state


def _restore(generator: Value, state: object) -> None:
    if type(generator) is random.Random:
        generator.setstate(state)  # type: ignore[arg-type]
    elif hasattr(generator, "set_state"):
        generator.set_state(state)
    else:
        generator.bit_generator.state = state


def check_repeatable(r: Reading, action: str) -> None:
    """For what the host does before the program, and so before it is known which way that goes."""
    if r.mode is Mode.GRAPH:
        raise Unsupported(f"it {action} on the host, which a graph cannot repeat")
    check_certain(r, action)


def check_certain(r: Reading, action: str) -> None:
    if r.scope is not r.top or not r.is_certain:
        raise Unsupported(f"it {action} on the host, in a branch or a loop that depends on a tensor's value")


def draw(r: Reading, generator: Value, name: str, args: Sequence[Value], kwargs: Keywords) -> Value:
    """From an outside generator. Reading draws from a copy, and a script that fails puts its draws back."""
    check_repeatable(r, "draws random numbers")
    if name in _REFUSED or name.startswith("_") or "out" in kwargs or (len(args) > 2 and name.startswith("standard")):
        raise Unsupported(f"it calls {name} of a random generator")
    script = r.outside.script
    own = script.constant(generator)
    call, given, named, _ = r.spelled_call(script.constant(getattr(generator, name)), args, kwargs)
    if id(generator) not in r.generators:
        r.generators[id(generator)] = copy.deepcopy(generator)
        saved = script.assign(script.call(_state, own))
        script.undoing[saved] = script.call(_restore, own, saved)
    r.heap.changes += 1
    return r.outside.derive(call, getattr(r.generators[id(generator)], name)(*given, **named), True)


@models(
    *(
        getattr(time, f"{x}{unit}")
        for x in ("time", "perf_counter", "monotonic", "process_time")
        for unit in ("", "_ns")
    )
)
def _clock(r: Reading, function: Callable[[], float]) -> Value:
    """It is read before the program if no op has come before it, and after the program otherwise."""
    if r.mode is not Mode.GRAPH and (r.heap.log or any(node.op is not NUMBER for node in r.top.trace.nodes)):
        return Late(text.perform(r, function, function.__name__, (), NO_KEYWORDS), function())
    check_repeatable(r, "reads the time")
    return r.outside.derive(r.outside.script.call(function), function(), True)
