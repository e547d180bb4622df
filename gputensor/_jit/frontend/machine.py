"""Runs bytecode on traced values. At a branch on one it forks, and forks that come to the same place are merged."""

from __future__ import annotations

import builtins
import inspect
import itertools
import types
from collections.abc import Sequence

import numpy as np

from ..._core.errors import TracingError
from ..._core.scalar import Fault
from ..._core.symbolic import blame, users_line
from ..._ir.checks import LEAVES_THE_GRAPH
from ..._ir.tracing import Trace
from . import attributes, calls, origins, predicates
from .bytecode import Instruction
from .frames import Fork, Frame
from .iterators import Iterator, Step, items, iterate
from .outside import Outside
from .predicates import FALSE, Predicate, either
from .reading import MODELS, Mode, Place, Reading
from .unrolling import Unroller
from .values import MISSING, NO_KEYWORDS, Abandoned, Keywords, Raised, Split, Unsupported, Value, is_constant, name_of

_NULL: Value = object()
_MOST_STEPS = 500_000  # a second or two. Plain Python would take a hundredth of that on each call
_MOST_NODES = 20_000
_DEEPEST = 48
_MOST_SPLITS = 64
_ASYNCHRONOUS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_ITERABLE_COROUTINE


def as_unsupported(error: TracingError) -> Unsupported:
    return Unsupported(str(error).rpartition(", at ")[0] or str(error))


class Generator(Iterator):
    """Each path has a fork of its own in it, so paths may advance it at different times."""

    def __init__(self, machine: Machine, frame: Frame) -> None:
        super().__init__(machine)
        self._machine, self._frame, self._ended = machine, frame, FALSE

    def claim(self) -> None:
        if self._machine.scope is not self.scope:
            raise Unsupported("a loop or a branch that is compiled once advances a generator")

    def _advance(self, sent: Value = None, error: BaseException | None = None) -> Step:
        machine, frame, path = self._machine, self._frame, self._machine.path
        waiting = frame.region.forks
        idle = [fork.along(rest) for fork in waiting if (rest := fork.path & ~path)]
        frame.entry, frame.region.forks = path, [fork.along(own) for fork in waiting if (own := fork.path & path)]
        for fork in frame.region.forks if sent is not None else ():
            fork.stack[-1] = sent
        try:
            machine.resume(frame, error)
        except Raised as raised:
            self._ended |= path
            if isinstance(raised.error, StopIteration):
                raise RuntimeError("a generator raises StopIteration") from None
            raise
        finally:
            frame.region.forks += idle
            machine.path = path & machine.scope.whole
        if frame.returned:
            self._ended, self.result = either(each for each, _ in frame.returned), machine.merged(frame.returned)
        if frame.yielded is None:
            return Step(FALSE, None, machine.path)
        (fork, item), frame.yielded = frame.yielded, None
        return Step(fork.path, item, self._ended & machine.path)

    def _resumed(self, sent: Value, error: BaseException | None) -> Value:
        self.claim()
        step = self._advance(sent, error)
        self._machine.heap.changes += 1
        if step.path is self._machine.path:
            return step.item
        if step.path:
            raise Unsupported("it resumes a generator that may or may not yield")
        raise Raised(error if error and not self._frame.returned else StopIteration())

    def method_send(self, value: Value) -> Value:
        return self._resumed(value, None)

    def method_throw(self, error: Value, *more: Value) -> Value:
        return self._resumed(None, more[0] if more else error)

    @property
    def owes_cleaning(self) -> bool:
        """Whether Python would run some of its code when it drops it."""
        instructions, whole = self._frame.flow.instructions, self.scope.whole
        return any(
            fork.place and instructions[fork.place].handler and fork.path & whole for fork in self._frame.region.forks
        )


class Machine(Reading):
    """Reads Python functions.

    Attributes:
        rare: Why plain Python is to take over, for each path that has been given up.
    """

    def __init__(self, trace: Trace, outside: Outside, mode: Mode, varies_integers: bool) -> None:
        super().__init__(trace, outside, mode, varies_integers)
        self.rare: list[str] = []
        self.started: list[Generator] = []
        self._frames: list[Frame] = []
        self._loops = Unroller(self)
        self._line: tuple[Frame | None, int] = None, 0

    def call(self, function: Value, args: Sequence[Value], kwargs: Keywords = NO_KEYWORDS) -> Value:
        return calls.call(self, function, args, kwargs)

    def places(self) -> list[Place]:
        return [Place(x.code, x.flow.instructions[x.fork.place].line, x.globals) for x in self._frames]

    def is_handled(self) -> bool:
        return any(frame.flow.instructions[frame.fork.place].handler for frame in self._frames)

    def run(self, function: types.FunctionType, args: Sequence[Value], kwargs: Keywords) -> Value:
        frame = Frame(
            self,
            function if function in self.outside or id(function) in self.functions else self.outside.adopt(function),
            args,
            kwargs,
        )
        if frame.code.co_flags & _ASYNCHRONOUS:
            raise Unsupported(f"it calls the coroutine {name_of(function)}")
        if frame.code.co_flags & inspect.CO_GENERATOR:
            self.started.append(self.made(Generator(self, frame)))
            return self.started[-1]
        try:
            self.resume(frame)
        except Unsupported as refusal:
            if self._frames and self._frames[-1].is_users and not frame.is_users and not origins.is_ours(function):
                refusal.reason = f"it calls {name_of(function)}"
            raise
        returned = [(own, value) for path, value in frame.returned if (own := path & self.scope.whole)]
        if not returned:
            raise Abandoned
        self.path = either(path for path, _ in returned)
        return self.merged(returned)

    def resume(self, frame: Frame, error: BaseException | None = None) -> None:
        """Reads until every fork has returned, or one yields."""
        if len(self._frames) > _DEEPEST:
            raise Unsupported("its calls nest too deeply, as they do if recursion ends on a tensor's value", final=True)
        self._frames.append(frame)
        try:
            for fork in frame.region.forks[:] if error else ():
                frame.region.forks.remove(fork)
                self._unwind(frame, fork, error)
            self._read(frame)
        finally:
            self._frames.pop()

    def _read(self, frame: Frame) -> None:
        region, loops = frame.region, frame.flow.loops
        while region.forks and frame.yielded is None:
            if len(region.forks) == 1:
                fork = region.forks.pop()
            else:
                rank = min(map(frame.rank, region.forks))
                first = [each for each in region.forks if frame.rank(each) == rank]
                region.forks[:] = [each for each in region.forks if each not in first]
                fork = frame.joined(self, first)
            if fork.place in loops and fork.place != region.header and fork.path & self.scope.whole:
                fork.path &= self.scope.whole
                holders = [each.fork for each in self._frames if each is not frame]
                try:
                    after = self._loops.compiled(frame, fork, lambda: self._read(frame), holders)
                except (Unsupported, Exception) as error:
                    self._give_up(fork.path, error)
                    continue
                if after is not None:
                    for each in after:
                        place, each.place = each.place, fork.place
                        frame.move(each, place)
                    continue
            self._execute(frame, fork)

    def _execute(self, frame: Frame, fork: Fork, splits: itertools.count[int] | None = None) -> None:
        """One instruction. `splits` counts how often it has had to run again."""
        self.path = fork.path = fork.path & self.scope.whole
        if fork.path is FALSE:
            return
        frame.fork, instruction = fork, frame.flow.instructions[fork.place]
        if self._line != (frame, instruction.line) and (frame.is_users or not any(x.is_users for x in self._frames)):
            self._line = frame, instruction.line
            blame((frame.code.co_filename, instruction.line))
        self.steps += 1
        if self.mode is Mode.LENIENT and (self.steps > _MOST_STEPS or len(self.top.trace.nodes) > _MOST_NODES):
            raise Unsupported("it is too long to compile", final=True)
        age, progress, path = predicates.now(), self.progress, fork.path
        try:
            if getattr(self, f"_{instruction.name}")(frame, fork, instruction) is None:
                fork.path = self.path
                frame.move(fork, fork.place + 1)
        except Split as split:
            sides = path & split.predicate, path & ~split.predicate
            if self.progress != progress or not all(sides) or split.predicate.parts[0].age > age:  # type: ignore[index]
                self._give_up(path, Unsupported("it needs to know which branch was taken"))
                return
            if next(splits := splits or itertools.count()) > _MOST_SPLITS:
                raise Unsupported("it has too many branches that cannot be merged", final=True) from None
            for side in sides:
                self._execute(frame, fork.along(side), splits)
        except Raised as raised:
            self._unwind(frame, fork, raised.error)
        except Abandoned:
            pass
        except (Unsupported, Exception) as error:
            self._give_up(path, error)

    def _give_up(self, path: Predicate, error: BaseException) -> None:
        """Leaves a path to plain Python, unless it is the only one."""
        error, whole = as_unsupported(error) if isinstance(error, TracingError) else error, self.scope.whole
        if (path := path & whole) is whole or isinstance(error, RecursionError):
            if not isinstance(error, Unsupported) and self.is_handled():
                raise Unsupported(f"an op raises {type(error).__name__}, which it may handle") from error
            raise error
        if not isinstance(error, Unsupported):
            if self.mode is Mode.GRAPH:
                raise error
            return self._fail(path, error)
        # It may be on its way to an error, whose message need not compile.
        doomed = (x.flow.error_after(x.fork.place) for x in reversed(self._frames) if x.fork.path & whole is path)
        if not error.final and (kind := next(filter(None, doomed), None)) is not None:
            return self._fail(path, kind.__new__(kind))
        is_open = any((each & whole).implies(path) for each in self.entered.values())
        if error.final or is_open or self.mode is not Mode.LENIENT or self.scope is not self.top:
            raise error
        self.rare.append(str(error))
        self.abandon(path)

    def _unwind(self, frame: Frame, fork: Fork, error: Value) -> None:
        handler, region = frame.flow.instructions[fork.place].handler, frame.region
        self.path = fork.path = fork.path & self.scope.whole
        if handler and (region.header is None or handler.target in frame.flow.loops[region.header]):
            fork.stack[handler.depth :] = [*[0] * handler.pushes_offset, error]
            frame.move(fork, handler.target)
        elif region.header is None and fork.path is frame.entry & self.scope.whole:
            raise Raised(error)
        elif self.is_certain:
            raise Unsupported("a loop raises an error on every turn but the first")
        else:
            self._fail(fork.path, error)

    def _fail(self, path: Predicate, error: BaseException) -> None:
        """Gives up a path that raises an error."""
        if self.mode is Mode.GRAPH and self.is_handled():
            raise Unsupported("it may handle an error that depends on a tensor's value")
        if any((each & self.scope.whole).implies(path) for each in self.entered.values()):
            raise Unsupported("it raises an error inside a with, on some paths only")
        self.rare.append("it raises {}, at {}:{}".format(type(error).__name__, *users_line()))
        self.abandon(path, _fault(error) if self.mode is Mode.GRAPH else LEAVES_THE_GRAPH)

    # The instructions. Each may be run again if it raises `Split`, so it changes the fork last. One that has moved
    # the fork itself returns True.

    def _const(self, frame: Frame, fork: Fork, instruction: Instruction) -> None:
        fork.stack.append(instruction.argument)

    def _null(self, frame: Frame, fork: Fork, instruction: Instruction) -> None:
        fork.stack.append(_NULL)

    def _missing(self, frame: Frame, fork: Fork, instruction: Instruction) -> None:
        fork.stack.append(MISSING)

    def _globals(self, frame: Frame, fork: Fork, instruction: Instruction) -> None:
        fork.stack.append(frame.globals)

    def _pop(self, frame: Frame, fork: Fork, instruction: Instruction) -> None:
        fork.stack.pop()

    def _copy(self, frame: Frame, fork: Fork, instruction: Instruction) -> None:
        fork.stack.append(fork.stack[-instruction.argument])

    def _swap(self, frame: Frame, fork: Fork, instruction: Instruction) -> None:
        stack, depth = fork.stack, instruction.argument
        stack[-1], stack[-depth] = stack[-depth], stack[-1]

    def _peek(self, frame: Frame, fork: Fork, instruction: Instruction) -> None:
        fork.stack.append(fork.variables[instruction.argument])

    def _load(self, frame: Frame, fork: Fork, instruction: Instruction) -> None:
        if (value := self.present(fork.variables[instruction.argument])) is MISSING:
            raise UnboundLocalError(frame.flow.names[instruction.argument])
        fork.stack.append(value)

    def _store(self, frame: Frame, fork: Fork, instruction: Instruction) -> None:
        fork.variables[instruction.argument] = fork.stack.pop()

    def _load_global(self, frame: Frame, fork: Fork, instruction: Instruction) -> None:
        name, space = instruction.argument, frame.globals
        if not frame.is_users and not self.heap.journal(space) and isinstance(space.get(name, len), _DEFINITIONS):
            value = space.get(name, MISSING)  # a library does not rebind its functions
            value = self.outside.adopt(value)
        else:
            value = self.present(self.heap.get(space, name))
        fork.stack.append(self.outside.adopt(frame.builtins[name]) if value is MISSING else value)

    def _apply(self, frame: Frame, fork: Fork, instruction: Instruction) -> None:
        function, order, results = instruction.argument
        start = len(fork.stack) - len(order)
        args = [fork.stack[start + place] for place in order]
        result = MODELS[function](self, *args) if type(function) is str else self.call(function, args)
        fork.stack[start:] = result if results is None else [result] * results

    def _called(self, frame: Frame, fork: Fork, start: int, args: list[Value], kwargs: Keywords) -> None:
        function, *first = (each for each in fork.stack[start : start + 2] if each is not _NULL)
        if function is super and not args:
            owner, cell = fork.variables[0], fork.variables[frame.flow.names.index("__class__")]
            owner = attributes.read_cell(self, owner) if frame.flow.names[0] in frame.code.co_cellvars else owner
            args = [attributes.read_cell(self, cell), owner]
        fork.stack[start:] = [self.call(function, [*first, *args], kwargs)]

    def _call(self, frame: Frame, fork: Fork, instruction: Instruction) -> None:
        *args, names = fork.stack[-instruction.argument - 1 :]
        count = len(args) - len(names)
        self._called(frame, fork, len(fork.stack) - len(args) - 3, args[:count], dict(zip(names, args[count:])))

    def _call_spread(self, frame: Frame, fork: Fork, instruction: Instruction) -> None:
        args, kwargs = fork.stack[-2:]
        named = {} if kwargs is _NULL else dict(self.heap.contents(self.single(kwargs)))
        self._called(frame, fork, len(fork.stack) - 4, items(self, args), named)

    def _function(self, frame: Frame, fork: Fork, instruction: Instruction) -> None:
        code = fork.stack[-1]
        cells = tuple(types.CellType() for _ in code.co_freevars)  # until it is given its own
        fork.stack[-1] = self.defined(types.FunctionType(code, frame.globals, None, None, cells))

    def _jump(self, frame: Frame, fork: Fork, instruction: Instruction) -> bool:
        frame.move(fork, instruction.target or 0)
        return True

    def _fork(self, frame: Frame, fork: Fork, sides: list[tuple[Predicate, int, list[Value]]]) -> bool:
        """Each side has its path, its place and its stack."""
        sides = [(own, place, stack) for path, place, stack in sides if (own := path & self.path)]
        for number, (path, place, stack) in enumerate(sides, 1):
            each = fork if number == len(sides) else fork.along(path)
            each.path, each.stack = path, stack[:]
            frame.move(each, place)
        return True

    def _branch(self, frame: Frame, fork: Fork, instruction: Instruction) -> bool:
        true, stack = self.truth(fork.stack[-1]), fork.stack[:-1]
        jumps = true if instruction.argument else ~true
        return self._fork(frame, fork, [(jumps, instruction.target or 0, stack), (~jumps, fork.place + 1, stack)])

    def _advance(self, frame: Frame, fork: Fork, instruction: Instruction) -> bool:
        *rest, iterator = stack = fork.stack
        path, item, ended = (iterator := iterate(self, iterator)).advance()
        after = {"keep": stack, "pop": rest, "result": [*rest, iterator.result]}[instruction.argument]
        sides = [(path, fork.place + 1, [*stack, item]), (ended, instruction.target or 0, after)]
        again = [*stack, None] if instruction.argument == "result" else stack
        return self._fork(
            frame, fork, [*sides, (~(path | ended), fork.place - (instruction.argument == "result"), again)]
        )

    def _finish(self, frame: Frame, fork: Fork, instruction: Instruction) -> bool:
        frame.returned.append((fork.path, fork.stack.pop()))
        return True

    def _suspend(self, frame: Frame, fork: Fork, instruction: Instruction) -> bool:
        if frame.region.header is not None:
            raise Unsupported("it yields in a loop whose length depends on a tensor's value")
        frame.yielded, fork.stack[-1] = (fork, fork.stack[-1]), None
        frame.move(fork, fork.place + 1)
        return True

    def _throw(self, frame: Frame, fork: Fork, instruction: Instruction) -> None:
        error = self.single(fork.stack[-instruction.argument] if instruction.argument else fork.error)
        error = self.call(error, ()) if isinstance(error, type) else error
        if not isinstance(error, BaseException) or error in self.outside:
            raise Unsupported("it raises an error that it did not make")
        if instruction.argument == 2 and isinstance(fork.stack[-1], BaseException):
            error.__cause__ = fork.stack[-1]
        raise Raised(error)

    def _begin_handler(self, frame: Frame, fork: Fork, instruction: Instruction) -> None:
        fork.stack[-1:], fork.error = [fork.error, fork.stack[-1]], fork.stack[-1]

    def _end_handler(self, frame: Frame, fork: Fork, instruction: Instruction) -> None:
        fork.error = fork.stack.pop()

    def _refuse(self, frame: Frame, fork: Fork, instruction: Instruction) -> None:
        what = (
            "defines a class"
            if instruction.argument == "LOAD_BUILD_CLASS"
            else f"uses the instruction {instruction.argument}"
        )
        raise Unsupported(f"it {what}")


_DEFINITIONS = (type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType)


def _fault(error: BaseException) -> Fault:
    """A graph raises the nearest built-in error, with the message if that is constant."""
    kind = next(
        x for x in type(error).__mro__ if x is getattr(builtins, x.__name__, None) or x is np.linalg.LinAlgError
    )
    message = str(error) if is_constant(error.args) and error.args else type(error).__name__
    return Fault(kind, "{}, at {}:{}".format(message, *users_line()).replace("{", "(").replace("}", ")"))
