"""`jit`: a function is traced once for each signature, and from then on runs as fused kernels."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
import types
import warnings
from collections.abc import Callable, Sequence
from typing import Generic, Self, TypeVar, overload

from .._api.generator import locks_for
from .._autodiff.transforms import with_tensors
from .._backends.local import local_backend
from .._codegen.schedule import Launch
from .._compiler.stages import settings_of
from .._core import containers
from .._core.containers import P, Tree
from .._core.device import process_default
from .._core.dispatch import active_transforms, innermost, untransformed
from .._core.errors import NotReady, TracingError
from .._core.fp_errors import DEFAULT_STATE, error_state, trapped
from .._core.locks import cached_property, fork_safe_lock
from .._core.placeholder import Placeholder
from .._core.settings import settings
from .._core.shapes import Spec
from .._core.symbolic import Bindings, Parameter, resolve, structure, tracing_error
from .._core.tensor import Tensor
from .._ir import printing, replay
from .._ir.subcomputations import Function, Subcomputation, call
from .._ir.traced import Traced
from .._ir.tracing import Trace, trace_function
from . import signature
from .aliasing import bases_of, overlaps_among, rebased, roots_of
from .engines import ENGINES, Evaluator, evaluator, scheduled
from .signature import Static, Variables

R = TypeVar("R")

_MOST_SIGNATURES = 64
_WARN_AT = 8
_strides_of = operator.attrgetter("_array.strides")


class Compiled:
    """A function as it was traced for one signature."""

    def __init__(
        self,
        traced: Traced,
        inputs: Sequence[Tensor],
        parameters: Sequence[Parameter],
        f: Callable[..., Tree],
        engine: str,
    ) -> None:
        self.overlaps = overlaps_among([*inputs, *traced.captured], traced.written) if traced.written else None
        self.traced, self.parameters, self.variables = traced, parameters, Variables.of(f)
        self._strides = list(map(_strides_of, traced.captured))
        self._engine, self.results = engine, replay.rebuilder(traced)
        self._locks = locks_for(traced.captured)

    @cached_property
    def runner(self) -> Evaluator:
        return self._in_turn(evaluator(self._engine, self.traced))

    def _in_turn(self, run: Evaluator) -> Evaluator:
        """Threads that share a generator must not take the same draw."""

        def locked(inputs: Sequence[Tensor], bindings: Bindings) -> Sequence[Tensor]:
            with contextlib.ExitStack() as stack:
                for lock in self._locks:
                    stack.enter_context(lock)
                return run(inputs, bindings)

        return locked if self._locks else run

    @cached_property
    def routine(self) -> Subcomputation:
        program = self.traced.program
        # A queued call must have the learning rate of the moment when it was made, so settings go with it.
        free_symbols = [*program.free_symbols(), *dict.fromkeys(settings_of(program))]
        function: Function = lambda tensors, numbers: replay.interpret(
            program, tensors, dict(zip(free_symbols, numbers))
        )
        routine = Subcomputation(
            "jit",
            function,
            program.outputs,
            free_symbols,
            functools.partial(Jitted, engine=self._engine, internal=True),
        )
        routine.program = program
        return routine

    @cached_property
    def _reads_settings_late(self) -> bool:
        """A branch or a loop reads its own when it runs, so a call cannot return before then."""
        return any(True for _ in settings_of(self.traced.program, own=False))

    def outdated(self) -> str | None:
        """What has changed since it was traced, if anything has."""
        # A saved value is made contiguous when it moves out of the way of a write.
        if self._strides and [*map(_strides_of, self.traced.captured)] != self._strides:
            return "a captured tensor"
        return self.variables.rebound()

    def run_recorded(self, inputs: Sequence[Tensor], bindings: Bindings) -> Sequence[Tensor]:
        return self._in_turn(self._recorded)(inputs, bindings)

    def _recorded(self, inputs: Sequence[Tensor], bindings: Bindings) -> Sequence[Tensor]:
        routine = self.routine
        numbers = tuple(bindings[x] if type(x) is str else resolve(x, bindings) for x in routine.free_symbols)
        outputs = call(*inputs, routine=routine, numbers=numbers)
        if self._reads_settings_late and outputs and isinstance(array := outputs[0]._array, Placeholder):
            array.wait(raising=False)
        replay.write_back(self.traced, inputs, outputs)
        return outputs


class Jitted(Generic[P, R]):
    """A compiled function. `explain` and `kernels` show what a call with some arguments would run."""

    def __init__(
        self,
        f: Callable[P, R],
        static_argnames: Sequence[str] = (),
        engine: str = "fused",
        *,
        internal: bool = False,
    ) -> None:
        functools.update_wrapper(self, f, updated=())
        self._f: Callable[..., R] = f
        self._engine, self._internal = engine, internal
        self._names, self._static = signature.parameter_names(f), frozenset(static_argnames)
        self._cache: dict[object, Compiled] = {}
        self._last_key: dict[str, list[object]] = {}
        self._traces = 0
        self._lock = fork_safe_lock()

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., R]: ...
    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., R]:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        transformed = innermost.get() is not None
        if transformed and any(each.inlines_calls for each in active_transforms()):
            return self._inline(args, kwargs)
        try:
            compiled, inputs, bindings = self._prepare(args, kwargs)
        except NotReady:
            return self(*args, **kwargs)
        if compiled.overlaps and compiled.overlaps(inputs):
            if not transformed:  # tapes follow the views themselves, which their bases cannot stand in for
                compiled, inputs, bindings = self._prepare(args, kwargs, roots_of(compiled.traced.captured))
            if compiled.overlaps and compiled.overlaps(inputs):
                return self._inline(args, kwargs)
        if not transformed:
            outputs = compiled.runner(inputs, bindings)
        elif any(each.concerns(inputs) for each in active_transforms()):
            outputs = compiled.run_recorded(inputs, bindings)
        else:
            with untransformed():
                outputs = compiled.runner(inputs, bindings)
        return compiled.results(inputs, outputs, bindings)  # type: ignore[no-any-return]

    def _inline(self, args: tuple[Tree, ...], kwargs: dict[str, Tree]) -> R:
        args, kwargs = self._marked(args, kwargs)
        opened: Callable[..., Tree] = lambda each: each.value if type(each) is Static else with_tensors(each)
        return self._f(*map(opened, args), **{name: opened(each) for name, each in kwargs.items()})

    def _marked(self, args: tuple[Tree, ...], kwargs: dict[str, Tree]) -> tuple[tuple[Tree, ...], dict[str, Tree]]:
        args = tuple(Static(each) if self._name(place) in self._static else each for place, each in enumerate(args))
        return args, {name: Static(each) if name in self._static else each for name, each in kwargs.items()}

    def _name(self, place: int) -> str:
        return self._names[place] if place < len(self._names) else f"argument {place}"

    def _prepare(
        self, args: tuple[Tree, ...], kwargs: dict[str, Tree], captured_roots: list[Tensor] | None = None
    ) -> tuple[Compiled, list[Tensor], Bindings]:
        """Given the roots of the captured tensors, the inputs are the bases of the arguments, which may share one."""
        if self._static:
            args, kwargs = self._marked(args, kwargs)
        context = settings.get()
        parts: list[object] = [len(args), (context.device or process_default())._key, context.tf32]
        if error_state() is not DEFAULT_STATE:
            parts += trapped().items()
        tensors: list[Tensor] = []
        floats: list[float] = []
        signature.flatten((*args, kwargs) if kwargs else args, parts, tensors, floats)
        inputs = tensors if captured_roots is None else bases_of(tensors, captured_roots, parts)
        key: object = tuple(parts)
        try:
            compiled = self._cache.get(key)
        except TracingError:  # a size that differs between components has no hash
            compiled = self._cache.get(key := structure(key))
        except TypeError as error:
            raise TypeError(
                f"jit: an argument that is no tensor or float is static, and must be hashable ({error})"
            ) from None
        if compiled is None or compiled.outdated():
            compiled = self._compile(key, args, kwargs, tensors, inputs, captured_roots is not None)
        return compiled, inputs + compiled.traced.captured, dict(zip(compiled.parameters, floats)) if floats else {}

    def _compile(
        self,
        key: object,
        args: tuple[Tree, ...],
        kwargs: dict[str, Tree],
        tensors: list[Tensor],
        inputs: list[Tensor],
        rooted: bool,
    ) -> Compiled:
        named = {**{self._name(place): each for place, each in enumerate(args)}, **kwargs}
        with self._lock:
            compiled = self._cache.get(key)
            if compiled is not None and not (changed := compiled.outdated()):
                return compiled
            self._count_trace(named, changed if compiled else None)
            parameters: list[Parameter] = []
            traced = trace_function(
                lambda trace: self._caller(trace, args, kwargs, tensors, inputs, parameters),
                rooted=rooted,
                engine=self._engine,
            )
            compiled = self._cache[key] = Compiled(traced, inputs, parameters, self._f, self._engine)
            if len(self._cache) > _MOST_SIGNATURES:
                del self._cache[next(iter(self._cache))]
            return compiled

    def _caller(
        self,
        trace: Trace,
        args: tuple[Tree, ...],
        kwargs: dict[str, Tree],
        tensors: list[Tensor],
        inputs: list[Tensor],
        parameters: list[Parameter],
    ) -> Callable[[], Tree]:
        made = [trace.argument(Spec(x.shape, x.dtype), x.device, x._traits, x._array.strides) for x in inputs]
        if inputs is not tensors:
            bases = {id(real): traced for real, traced in zip(inputs, made)}
            made = [rebased(tensor, bases) for tensor in tensors]
        remaining = iter(made)

        def traced(name: str, leaf: object) -> object:
            if type(leaf) is float:
                parameters.append(Parameter(name))
                return parameters[-1]
            return next(remaining) if type(leaf) is Tensor or signature.is_array(leaf) else leaf

        def argument(name: str, value: Tree) -> Tree:
            return (
                value.value if type(value) is Static else containers.map_leaves(functools.partial(traced, name), value)
            )

        given = [argument(self._name(place), each) for place, each in enumerate(args)]
        keywords = {name: argument(name, each) for name, each in kwargs.items()}

        def run() -> Tree:
            before = containers.leaves((given, keywords))
            result = self._f(*given, **keywords)
            if list(map(id, before)) != list(map(id, containers.leaves((given, keywords)))):
                raise tracing_error(
                    "the function changed a list, dict or dataclass that it was given, which its caller would not see",
                    "Return the new container, or update its tensors in place with x[...] = value",
                )
            return result

        return run

    def _count_trace(self, named: dict[str, Tree], rebound: str | None) -> None:
        keys: dict[str, list[object]] = {}
        for name, value in named.items():
            signature.flatten([value], keys.setdefault(name, []), [], [])
        previous, self._last_key = self._last_key, keys
        self._traces += 1
        if self._traces == _WARN_AT and not self._internal:
            changed = rebound or next(
                (name for name in keys if structure(tuple(keys[name])) != structure(tuple(previous.get(name, ())))),
                "the arguments",
            )
            warnings.warn(
                f"jit: {getattr(self._f, '__name__', 'a function')} has been traced {_WARN_AT} times, the last because "
                f"{changed!r} changed. Pass a changing integer as a 0-d tensor and a changing variable as an "
                "argument, and keep shapes the same",
                stacklevel=5,
            )

    def explain(self, *args: P.args, **kwargs: P.kwargs) -> str:
        """The fused graph for these arguments: each launch, and the ops in it. None is run."""
        return printing.launches(scheduled(self._prepare(args, kwargs)[0].traced).schedule)

    def kernels(self, *args: P.args, **kwargs: P.kwargs) -> list[str]:
        """The source of each fused kernel for these arguments: LLVM IR on the CPU, and CUDA C++ on a GPU."""
        steps = scheduled(self._prepare(args, kwargs)[0].traced).schedule.steps
        return [local_backend(step.device).source(step) for step in steps if isinstance(step, Launch)]


def jit(f: Callable[P, R], *, static_argnames: str | Sequence[str] = (), engine: str = "fused") -> Jitted[P, R]:
    """Compiles a function of tensors. It means what it means eagerly, writes included.

    Tensors, NumPy arrays and Python floats, in any nested containers, are inputs at run time. Other arguments
    are static: the function is traced again for each new value of them, and for each new shape or dtype.

    Args:
        static_argnames: Arguments to treat as static although they are or hold floats.
        engine: "fused", "interpret" (the same graph, op by op), or a name given to `register_engine`.
    """
    if not callable(f):
        raise TypeError(f"jit: expected a function, got {type(f).__name__}")
    if engine not in ENGINES:
        raise ValueError(f"jit: there is no engine named {engine!r}; there are {list(ENGINES)}")
    names = (static_argnames,) if isinstance(static_argnames, str) else tuple(static_argnames)
    parameters = inspect.signature(f).parameters if names else {}
    open_ended = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    if not open_ended and (unknown := [name for name in names if name not in parameters]):
        raise ValueError(f"jit: static_argnames has {unknown}, which the function does not take")
    return Jitted(f, names, engine)
