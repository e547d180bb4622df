"""Reads one call of a function, from its arguments to its script."""

from __future__ import annotations

import contextvars
import dataclasses
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from ..._core import containers, fields
from ..._core.blocks import Holding
from ..._core.containers import Tree
from ..._core.errors import TracingError
from ..._core.symbolic import Bindings, blame
from ..._core.tensor import Tensor
from ..._ir import tracing
from ..._ir.traced import Traced
from ..._ir.tracing import Trace, TracedArray, trace_function
from .. import layouts
from . import library
from .bytecode import IS_SUPPORTED, VERSION
from .epilogue import Epilogue
from .heap import Stores
from .hooks import Hooks
from .machine import Machine, as_unsupported
from .numbers import Computed
from .outside import History, Outside, Source
from .reading import Mode, describe
from .script import PLAIN, Script
from .values import Abandoned, Raised, Split, Unsupported, Value

ScriptFunction: TypeAlias = Callable[[tuple[Any, ...], dict[str, Any]], Any]
# Gives the program's outputs; or None if plain Python must take over; or MISS if the script does not suit the call.
Run: TypeAlias = Callable[[Sequence[Tensor], Bindings], Any]


class Request(NamedTuple):
    """A call to read.

    Attributes:
        names: Of the parameters that can be given by position.
        shared: The identities of the roots that more than one of its tensors views.
    """

    function: Callable[..., object]
    args: tuple[object, ...]
    kwargs: Mapping[str, object]
    names: Sequence[str]
    static: Collection[str]
    engine: str
    is_strict: bool
    history: History
    shared: Collection[int] = ()
    varies_integers: bool = True


@dataclasses.dataclass
class Read:
    """A function's program and its script; or why it has none, and the guards under which that holds.

    Attributes:
        inputs: The program's, in this call.
        refusal: An `Unsupported`, or an error that plain Python is expected to raise too.
        rare: Why plain Python takes over, on each path that the program does not cover.
        waits: Whether errors must be known before the call returns.
        stores: Whether it changes Python objects.
    """

    script: Script
    traced: Traced | None = None
    inputs: Sequence[Tensor] = ()
    refusal: BaseException | None = None
    rare: Sequence[str] = ()
    waits: bool = False
    stores: bool = False
    _call: str = ""
    _epilogue: Sequence[str] = ()

    def function(self, run: Run) -> ScriptFunction:
        script = self.script
        fall_back = [*script.undone, f"return {script.constant(PLAIN)}"]
        if self.traced is None:
            script.after = fall_back
        else:
            script.after = [f"outputs = {script.constant(run)}({self._call})", "if outputs is MISS: break"]
            script.after += ["if outputs is None:", *(f" {line}" for line in fall_back), *self._epilogue]
        return script.function()


def _arguments(outside: Outside, request: Request) -> tuple[list[Value], dict[str, Value]]:
    script, keywords = outside.script, tuple(request.kwargs)
    variables = [script.variable() for _ in (*request.args, *keywords)]
    script.before.append(f"[{', '.join(variables[: len(request.args)])}] = args")
    script.reject(f"tuple(kwargs) != {script.constant(keywords)}" if keywords else "kwargs")
    if keywords:
        script.before.append(f"[{', '.join(variables[len(request.args) :])}] = kwargs.values()")
    script.reject(f"{script.call(layouts.context)} != {script.constant(layouts.context())}")
    names = [*[*request.names, *range(len(request.names), len(request.args))][: len(request.args)], *keywords]
    values = [
        outside.load(Source(variable, name, is_argument=True, is_static=name in request.static), real)
        for variable, name, real in zip(variables, names, (*request.args, *request.kwargs.values()))
    ]
    return values[: len(request.args)], dict(zip(keywords, values[len(request.args) :]))


def _called(machine: Machine, function: Value, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value:
    try:
        with Holding(tracing.host, Hooks(machine)):
            result = machine.call(machine.outside.adopt(function), args, kwargs)
    except Raised as raised:
        raise raised.error from None
    except (Split, Abandoned):
        raise Unsupported("it needs to know which branch was taken") from None
    if any(each.owes_cleaning for each in machine.started):
        raise Unsupported("it leaves a generator inside a try or a with")
    machine.path = machine.scope.whole
    return result


def _read(request: Request) -> tuple[Read, bool]:
    """Also whether to try again with integers as constants."""
    machines: list[Machine] = []
    try:
        return _read_with(request, machines)
    finally:
        for machine in machines:  # its parts refer to each other, and to the arguments, which must not wait for a GC
            vars(machine.outside).clear()
            vars(machine.heap).clear()
            vars(machine).clear()


def _read_with(request: Request, machines: list[Machine]) -> tuple[Read, bool]:
    outside, found = Outside(request.history, request.shared), []
    script, mode = outside.script, Mode.STRICT if request.is_strict else Mode.LENIENT

    def prepare(trace: Trace) -> Callable[[], object]:
        machines.append(machine := Machine(trace, outside, mode, request.varies_integers))

        def run() -> list[Tensor]:
            found.append(Epilogue(machine, _called(machine, request.function, args, kwargs)))
            return found[0].tensors

        return run

    try:
        if not IS_SUPPORTED:
            raise Unsupported("gputensor cannot read the bytecode of Python {}.{}".format(*VERSION))
        args, kwargs = _arguments(outside, request)
        traced = trace_function(prepare, shared=request.shared, engine=request.engine)
        traced.program.free_symbols()  # raises if a computed number has found its way into an attribute
    except (Unsupported, Exception, Split) as error:
        for each in error, error.__context__:  # which would otherwise keep the arguments until the next GC
            traceback.clear_frames(each.__traceback__ if each else None)
        error = as_unsupported(error) if isinstance(error, TracingError) else error
        error = Unsupported("it needs to know which branch was taken") if isinstance(error, Split) else error
        return Read(script, refusal=error), bool(machines) and machines[0].counted_on_integers
    (machine,), inputs = machines, traced.captured
    changed = {id(x.owner): x.owner for x in machine.heap.outside_changes()}
    outside.keep_apart(changed.values())
    names = [outside.source(x).name if x in outside else script.constant(x) for x in inputs]
    for name, x in zip(names, inputs):
        if x not in outside and x._is_read_only:
            outside.guard_layout(name, x)  # a value that a tape saved becomes contiguous if a write moves it
    bindings = ", ".join(f"{script.constant(parameter)}: {text}" for parameter, text in outside.bindings.items())
    call = f"[{', '.join(names)}], {{{bindings}}}"
    epilogue = found[0].lines(traced.outline, names, "outputs")
    traced = dataclasses.replace(traced, captured=[], nodes=())
    return Read(script, traced, inputs, None, machine.rare, machine.waits, bool(changed), call, epilogue), False


def read(request: Request) -> Read:
    request.history.readings += 1
    result, again = contextvars.copy_context().run(_read, request)
    return contextvars.copy_context().run(_read, request._replace(varies_integers=False))[0] if again else result


def read_graph(trace: Trace, function: Callable[..., Tree], args: Sequence[Tree]) -> Tree:
    """Calls a function on traced tensors, for a graph. What it reads of the outside is fixed, but for tensors."""
    if not IS_SUPPORTED:
        return function(*args)
    machine = Machine(trace, Outside(None, ()), Mode.GRAPH, False)

    def run() -> Tree:
        result = _called(machine, function, args, {})
        machine.top.check_lent()
        for entry in machine.heap.outside_changes():
            blame(entry.line)
            what = f"stores to {next(iter(entry.values))!r} in" if isinstance(entry, Stores) else "changes"
            raise Unsupported(f"it {what} a {describe(entry.owner)} outside it, which a graph cannot repeat")
        bound = library.Binding(machine, passing=True, is_result=True).bind(result)
        found = containers.map_leaves(finished, bound, static=fields.never)
        followed = set(map(id, containers.leaves(found)))
        for leaf in containers.leaves(found, static=fields.never):
            if type(leaf) is Tensor and id(leaf) not in followed and type(leaf._array) is TracedArray:
                raise Unsupported("it returns a tensor in a static field")
        return found

    def finished(leaf: Value) -> Value:
        if isinstance(leaf, library.Opaque):
            return machine.constant(library.unbound(machine, leaf), is_key=True)
        return (
            leaf.tensor
            if type(leaf) is Computed
            else leaf
            if type(leaf) is Tensor
            else machine.constant(leaf, is_key=True)
        )

    try:
        return contextvars.copy_context().run(run)
    except Split:
        raise TracingError("trace: the function needs to know which branch was taken") from None
    except Unsupported as refusal:
        raise TracingError(f"trace: the function cannot be a graph, because {refusal}") from None
