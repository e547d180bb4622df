"""Engines: the ways to run a traced function."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from .._codegen.schedule import Call, Launch, Schedule
from .._compiler import scheduling, stages
from .._compiler.executable import Executable
from .._compiler.native import Native, NotNative, suits
from .._core.device import cpu
from .._core.fp_errors import quietly
from .._core.locks import as_one_step
from .._core.op import prepare_writes
from .._core.symbolic import Bindings
from .._core.tensor import Tensor
from .._ir import checks, printing, replay
from .._ir.ir import Program
from .._ir.traced import Traced
from .._ops.basic import require

# From the inputs to the new tensors among the outputs. It makes the writes too.
Evaluator: TypeAlias = Callable[[Sequence[Tensor], Bindings], Sequence[Tensor]]


def scheduled(traced: Traced) -> scheduling.Scheduled:
    return scheduling.schedule(traced.program, traced.strides, traced.count, traced.written)


def native(traced: Traced) -> Native | None:
    """The program as one native function, if it has loops that suit that."""
    with contextlib.suppress(NotNative):
        return Native(traced) if suits(traced.program) else None
    return None


def launches(traced: Traced) -> str:
    if (whole := native(traced)) is None:
        return printing.launches(scheduled(traced).schedule)
    return "\n".join(
        ["1 native function, with all of its loops", *(f"it calls Python for {each}" for each in whole.calls)]
    )


def _fused(traced: Traced, ready: scheduling.Scheduled | None = None) -> Evaluator:
    run: Evaluator
    if (whole := native(traced)) is not None:
        run = whole.run
    elif all(node.device._backend.is_local for node in (*traced.program.inputs, *traced.program.nodes)):
        run = Executable(ready or scheduled(traced)).run
    else:
        run = stages.runner(traced)
    written = traced.written

    def run_writing(inputs: Sequence[Tensor], bindings: Bindings) -> Sequence[Tensor]:
        prepare_writes("jit", [*map(inputs.__getitem__, written)])
        return run(inputs, bindings)

    return functools.partial(as_one_step, run_writing) if written else run


def writing_back(traced: Traced, compute: Evaluator) -> Evaluator:
    def run(inputs: Sequence[Tensor], bindings: Bindings) -> Sequence[Tensor]:
        outputs = compute(inputs, bindings)
        as_one_step(replay.write_back, traced, inputs, outputs)
        return outputs

    return run


def _interpreted(traced: Traced) -> Evaluator:
    return writing_back(traced, lambda inputs, bindings: replay.interpret(traced.program, inputs, bindings))


ENGINES: dict[str, Callable[[Traced], Evaluator]] = {"fused": _fused, "interpret": _interpreted}


class Failure(Exception):
    """A program met an error before it had changed anything, so plain Python can start from the beginning."""


class Recovery:
    """Finds a program's errors before the call returns, if that is when they would be found eagerly.

    Args:
        waits: Whether the function waits for the device where it could handle an error.
        is_resumed: Whether plain Python then takes over. If not, only trapped floating-point errors matter.
    """

    def __init__(self, traced: Traced, waits: bool = False, is_resumed: bool = True) -> None:
        self.failing, self._is_resumed = [*filter(checks.can_fail, traced.program.nodes)], is_resumed
        self._traps = any(x.op is require and x.attributes["fault"].error is FloatingPointError for x in self.failing)
        self.devices = [*{id(x.device): x.device for x in self.failing if x.device is not cpu()}.values()]
        self._is_prompt = waits or any(map(checks.is_prompt, self.failing))
        self.is_needed = self._traps or (is_resumed and bool(self.failing) and (self._is_prompt or not self.devices))

    def guarded(self, compute: Evaluator) -> Evaluator:
        """For one that has changed nothing by the time that it fails."""
        if self._traps:
            compute = quietly()(compute)  # the checks are part of the program

        def run(inputs: Sequence[Tensor], bindings: Bindings) -> Sequence[Tensor]:
            for device in self.devices:
                device._backend.synchronize()  # an earlier op's error is not this call's
            try:
                outputs = compute(inputs, bindings)
                for output in outputs if self._is_prompt else ():
                    output._settle()
                for device in self.devices:
                    device._backend.synchronize()
            except Exception as error:
                if self._is_resumed and not isinstance(error, MemoryError):
                    raise Failure from error
                raise
            return outputs

        return run if self.is_needed else compute


def _fails_before_writing(schedule: Schedule) -> bool:
    """On the CPU, where a step that fails is the last to run. An op that writes checks first."""
    inputs, has_written = set(schedule.inputs), False
    for step in schedule.steps:
        writes = any(each.slot in inputs for each in step.writes)
        if (
            isinstance(step, Call)
            and has_written
            and step.op.fallible([x.slot for x in step.operands], step.attributes)
        ):
            return False
        if (
            isinstance(step, Launch)
            and (has_written or writes)
            and any(x.instruction == "fault" for x in step.kernel.values)
        ):
            return False
        has_written |= writes
    return True


def evaluator(engine: str, traced: Traced, recovery: Recovery | None = None) -> Evaluator:
    """A program whose errors must leave nothing changed makes its writes last, in the cheapest of three ways."""
    recovery, program = recovery or Recovery(traced, is_resumed=False), traced.program
    if not recovery.is_needed or not traced.written:
        return recovery.guarded(ENGINES[engine](traced))
    is_local = all(x.device._backend.is_local for x in (*program.inputs, *program.nodes))
    if engine == "fused" and is_local and not suits(program):
        ready, first = scheduled(traced), Program(program.inputs, checks.checks(recovery.failing), program.nodes)
        if not recovery.devices and _fails_before_writing(ready.schedule):
            return recovery.guarded(_fused(traced, ready))
        if checks.work(first.nodes) < checks.work([program.inputs[place] for place in traced.written]):
            check = recovery.guarded(_fused(dataclasses.replace(traced, program=first, count=0, written=[])))
            run = _fused(traced, ready)
            return lambda inputs, bindings: (check(inputs, bindings), run(inputs, bindings))[1]
    unwritten = dataclasses.replace(traced, count=traced.count + len(traced.written), written=[])
    return writing_back(traced, recovery.guarded(ENGINES[engine](unwritten)))
