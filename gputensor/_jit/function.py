"""`jit`: a function's compiled forms, each behind its guards, and plain Python for the calls that have none."""

from __future__ import annotations

import copy
import functools
import inspect
import operator
import sys
import threading
import types
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Generic, NoReturn, Self, TypeVar, overload

from .._backends.local import local_backend
from .._codegen.schedule import Launch
from .._core.containers import P
from .._core.dispatch import active_transforms, innermost, only_measures
from .._core.errors import TracingError
from .._core.locks import fork_safe_lock
from .._core.symbolic import Bindings
from .._core.tensor import Tensor
from .._ir.aliasing import overlaps_among
from . import frontend, layouts
from .compiling import MOST_SIGNATURES, Compiled
from .engines import ENGINES, Failure, Recovery, launches, native, scheduled
from .frontend import MISS, PLAIN, Read, Request, Unsupported
from .lazy import Lazy, Stretches

R = TypeVar("R")

_FREE_TRIES = 8  # entries that may go unused before compiling another has to be earned
_COLD, _SAMPLE = 16, 61  # after so many misses in a row, only one call in so many looks for an entry


def parameter_names(f: Callable[..., object]) -> list[str]:
    """The names of the parameters that can be given by position."""
    try:
        parameters = inspect.signature(f).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _overlaps(read: Read) -> Callable[[Sequence[Tensor]], bool] | None:
    written = read.traced.written if read.traced and len(read.inputs) > 1 else ()
    return overlaps_among(read.inputs, written) if written else None


class _Entry:
    """One reading of a function.

    Args:
        is_last: Whether its inputs are roots, so that there is no other way to tell apart the views that it writes to.
        lock: Held for a call that changes Python objects, which would otherwise lose other threads' changes.

    Attributes:
        script: Of a call's arguments and keywords. It gives the result, or MISS or PLAIN.
    """

    def __init__(self, read: Read, engine: str, lock: threading.RLock, *, is_last: bool, is_strict: bool) -> None:
        self.calls = self._failures = 0
        self._is_last, self._is_strict, self._overlaps = is_last, is_strict, _overlaps(read)
        if (traced := read.traced) is not None:
            self._compiled = Compiled(traced, read.inputs, engine, Recovery(traced, read.waits))
            self._is_empty = not traced.program.outputs
            self._layouts = layouts.of_results(traced.program.outputs[: traced.count]) if engine == "fused" else ()
        self.script = script = read.function(self._run)

        def locked(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            with lock:
                return script(args, kwargs)

        if read.stores:
            self.script = locked

    def _run(self, inputs: Sequence[Tensor], bindings: Bindings) -> Any:
        is_transformed = (inner := innermost.get()) is not None and not only_measures(inner)
        # Tapes follow views themselves, which their roots cannot stand in for.
        if self._overlaps is not None and (self._overlaps(inputs) or (self._is_last and is_transformed)):
            return None if self._is_last else MISS
        if self._failures > 2 and 2 * self._failures > self.calls and self.calls % 64 and not self._is_strict:
            self._failures += 1
            return None  # its rare paths are not rare
        try:
            outputs = () if self._is_empty else self._compiled.run(inputs, bindings)
        except Failure:
            self._failures += 1
            return None
        if not is_transformed:
            any(map(layouts.note, outputs, self._layouts))  # they are often the next call's inputs
        return outputs


class Jitted(frontend.Transparent, Generic[P, R]):
    """A compiled function. `explain` and `kernels` show what a call with some arguments would run."""

    def __init__(
        self, f: Callable[P, R], static_argnames: Sequence[str] = (), engine: str = "fused", strict: bool = False
    ) -> None:
        functools.update_wrapper(self, f, updated=())
        self._static, self._engine, self._strict = tuple(static_argnames), engine, strict
        self._entries: tuple[_Entry, ...] = ()  # the most recently used first
        self._history, self._stretches = frontend.History(), Stretches()
        self._lock, self._state_lock = fork_safe_lock(), fork_safe_lock()
        self._misses = self._waited = self._evicted = 0

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., R]: ...
    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., R]:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if innermost.get() is not None and any(each.inlines_calls for each in active_transforms()):
            return self.__wrapped__(*args, **kwargs)  # type: ignore[no-any-return]
        entries, result = self._entries, MISS
        if self._misses < _COLD or not self._misses % _SAMPLE or self._strict:
            for entry in entries:
                if (result := entry.script(args, kwargs)) is not MISS:
                    entry.calls, self._misses = entry.calls + 1, 0
                    if entry is not entries[0] and entries is self._entries:
                        self._entries = (entry, *[each for each in entries if each is not entry])
                    break
            else:
                for entry in self._new_entries(entries, args, kwargs):
                    if (result := entry.script(args, kwargs)) is not MISS:
                        break
        if result is MISS:
            self._misses += 1
        elif result is not PLAIN:
            return result  # type: ignore[no-any-return]
        if self._stretches.resting or self._engine != "fused" or ((t := innermost.get()) and not only_measures(t)):
            self._stretches.resting -= bool(self._stretches.resting)
            return self.__wrapped__(*args, **kwargs)  # type: ignore[no-any-return]
        with Lazy(self._stretches):
            return self.__wrapped__(*args, **kwargs)  # type: ignore[no-any-return]

    def _is_due(self) -> bool:
        """Each entry that was compiled in vain doubles the wait for the next."""
        wasted = self._evicted + sum(not entry.calls for entry in self._entries)
        self._waited += 1 if self._misses < _COLD else _SAMPLE
        return self._strict or wasted < _FREE_TRIES or self._waited >= 4 ** min(wasted - _FREE_TRIES + 1, 9)

    def _new_entries(self, seen: Sequence[_Entry], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[_Entry]:
        """Those that other threads have compiled meanwhile, and then one for this call, if that is due."""
        while self._is_due():
            with self._lock:
                known = self._entries
                if is_own := not (found := [entry for entry in known if entry not in seen]):
                    found = [self._compile(args, kwargs)]
            yield from found
            if is_own:
                return
            seen = known

    def _compile(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Entry:
        read, is_last = self._read(args, kwargs)
        if self._strict and isinstance(read.refusal, Unsupported):
            raise TracingError(f"jit: {self._name} does not compile whole, because {read.refusal}")
        entry = _Entry(read, self._engine, self._state_lock, is_last=is_last, is_strict=self._strict)
        if self._strict and read.refusal is not None:
            entry.script = functools.partial(self._failing, read.refusal)
        else:
            kept = self._entries[: MOST_SIGNATURES - 1]
            self._evicted, self._waited = self._evicted + len(self._entries) - len(kept), 0
            self._entries, read.refusal = (entry, *kept), None  # whose traceback holds this frame
        return entry

    def _failing(self, expected: BaseException, args: tuple[Any, ...], kwargs: dict[str, Any]) -> NoReturn:
        """Lets plain Python raise the error, after all that comes before it."""
        self.__wrapped__(*args, **kwargs)
        raise TracingError(
            f"jit: {self._name} does not compile whole, because reading it raises {expected!r}"
        ) from expected

    @property
    def _name(self) -> str:
        return str(getattr(self, "__name__", "the function"))

    def _read(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Read, bool]:
        """Also whether the roots of views have had to be its inputs."""
        f = self.__wrapped__
        names = parameter_names(f) if self._static else ()
        request = Request(f, args, kwargs, names, self._static, self._engine, self._strict, self._history)
        read = frontend.read(request)
        if (overlaps := _overlaps(read)) is None or not overlaps(read.inputs):
            return read, False
        roots = Counter(id(x._root) for x in read.inputs)
        return frontend.read(request._replace(shared={root for root, count in roots.items() if count > 1})), True

    def explain(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """What a call would run: each launch and the ops in it, or why it is plain Python, and where. None is run."""
        read = self._read(args, kwargs)[0]
        if read.traced is not None:
            lines = [f"plain Python takes over if {reason}" for reason in dict.fromkeys(read.rare)]
            return "\n".join([launches(read.traced), *lines])
        if not isinstance(read.refusal, Unsupported):
            raise read.refusal  # type: ignore[misc]
        return f"plain Python, with its stretches of array ops fused, because {read.refusal}"

    def kernels(self, /, *args: P.args, **kwargs: P.kwargs) -> list[str]:
        """The source of each fused kernel for these arguments: LLVM IR on the CPU, and CUDA C++ on a GPU."""
        if (read := self._read(args, kwargs)[0]).traced is None:
            raise TracingError(f"jit: {self._name} does not compile whole, because {read.refusal}")
        if (whole := native(read.traced)) is not None:
            return [whole.source()]
        steps = scheduled(read.traced).schedule.steps
        return [local_backend(step.device).source(step) for step in steps if isinstance(step, Launch)]

    def __reduce__(self) -> str | tuple[object, ...]:
        """By name, if it has taken its function's. Either way a copy compiles afresh."""
        name = getattr(self, "__qualname__", "<")
        if "<" not in name and _named(sys.modules.get(self.__module__), name) is self:
            return name
        return Jitted, (self.__wrapped__, self._static, self._engine, self._strict)

    def __deepcopy__(self, memo: dict[int, object]) -> Jitted[P, R]:
        f = copy.deepcopy(self.__wrapped__, memo)
        return self if f is self.__wrapped__ else Jitted(f, self._static, self._engine, self._strict)


def _named(module: types.ModuleType | None, name: str) -> object:
    try:
        return operator.attrgetter(name)(module)
    except AttributeError:
        return None


@overload
def jit(
    f: Callable[P, R], *, static_argnames: str | Sequence[str] = ..., engine: str = ..., strict: bool = ...
) -> Jitted[P, R]: ...
@overload
def jit(
    *, static_argnames: str | Sequence[str] = ..., engine: str = ..., strict: bool = ...
) -> Callable[[Callable[P, R]], Jitted[P, R]]: ...
def jit(
    f: Callable[P, R] | None = None,
    *,
    static_argnames: str | Sequence[str] = (),
    engine: str = "fused",
    strict: bool = False,
) -> Jitted[P, R] | Callable[[Callable[P, R]], Jitted[P, R]]:
    """Makes a function faster, and changes nothing else about it. Without `f`, it gives a decorator.

    Its array ops, branches and loops become fused kernels. Its reads of Python state are checked on each call, and
    its stores and prints are made on each call. What cannot be compiled runs as plain Python.

    Args:
        static_argnames: Arguments whose numbers are always constants, so that each new value is compiled anew.
        engine: "fused", "interpret" (the same graph, op by op), or a name given to `register_engine`.
        strict: Whether to raise `TracingError`, in place of running plain Python, if it does not compile whole.
    """
    if engine not in ENGINES:
        raise ValueError(f"jit: there is no engine named {engine!r}; there are {list(ENGINES)}")
    if f is None:
        return lambda f: jit(f, static_argnames=static_argnames, engine=engine, strict=strict)
    if not callable(f):
        raise TypeError(f"jit: expected a function, got {type(f).__name__}")
    names = (static_argnames,) if isinstance(static_argnames, str) else tuple(static_argnames)
    parameters = inspect.signature(f).parameters if names else {}
    open_ended = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    if not open_ended and (unknown := [name for name in names if name not in parameters]):
        raise ValueError(f"jit: static_argnames has {unknown}, which the function does not take")
    return Jitted(f, names, engine, bool(strict))
