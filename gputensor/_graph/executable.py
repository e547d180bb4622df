"""Runs a schedule. Each device compiles the longest stretches of it that it can, and Python makes the other calls."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from .._core.backend import Array
from .._core.deferred import Bindings, Deferred, is_deferred, resolve
from .._core.device import Device
from .._core.quiet import quiet
from .._core.schedule import Call, Schedule, Slot, Step, excerpt
from .._core.tensor import CONSTANT, Tensor, wrap
from .scheduling import Scheduled

_Stage: TypeAlias = Callable[[dict[Slot, Array], Bindings], None]

_array_of = operator.attrgetter("_array")


def _compiler(step: Step) -> Device | None:
    """The device that can compile the step, if there is one."""
    if isinstance(step, Call) and (
        step.op.crosses_devices or is_deferred(step.attributes) or not step.device._backend.can_compile(step)
    ):
        return None
    return step.device


def _compiled_stage(device: Device, steps: Sequence[Step]) -> _Stage:
    part = excerpt(steps)
    run, outputs = device._backend.compile(part), [each.slot for each in part.outputs]
    freed = set(part.inputs).intersection(slot for step in steps for slot in step.frees)

    def stage(arrays: dict[Slot, Array], bindings: Bindings) -> None:
        arrays.update(zip(outputs, run(*map(arrays.__getitem__, part.inputs))))
        for slot in freed:
            del arrays[slot]

    return stage


def _call(step: Call, arrays: dict[Slot, Array], bindings: Bindings) -> None:
    operands = [wrap(x.within(arrays[x.slot]), x.slot.device, CONSTANT * x.slot.by_value) for x in step.operands]
    try:
        result = step.op.execute(tuple(operands), resolve(step.attributes, bindings))
    except Exception as error:
        step.blame(error)
        raise
    if result is not None:
        arrays.update(zip((each.slot for each in step.writes), map(_array_of, result if step.several else [result])))
    for slot in step.frees:
        del arrays[slot]


def _in_stages(schedule: Schedule, stages: Sequence[_Stage], inputs: list[Array], bindings: Bindings) -> list[Array]:
    arrays = dict(zip(schedule.inputs, inputs))
    for stage in stages:
        stage(arrays, bindings)
    return [each.within(arrays[each.slot]) for each in schedule.outputs]


class Executable:
    def __init__(self, scheduled: Scheduled) -> None:
        schedule, tables, numbers = scheduled
        slots = schedule.inputs[len(schedule.inputs) - len(tables) - len(numbers) :]
        adopted = [slot.device._backend.adopt(table) for slot, table in zip(slots, tables)]
        self._supplied = [*adopted, *numbers]
        self._deferred = [
            (place, number, slot.dtype)
            for place, (number, slot) in enumerate(zip(self._supplied, slots), -len(slots))
            if isinstance(number, Deferred)
        ]
        self._devices = [each.slot.device for each in schedule.outputs]
        stretches = [(device, list(steps)) for device, steps in itertools.groupby(schedule.steps, _compiler)]
        only = stretches[0][0] if len(stretches) == 1 else None
        self._whole = None
        if only is not None and all(slot.device is only for slot in schedule.inputs):
            self._whole = only._backend.compile(schedule)
            return
        stages: list[_Stage] = []
        for device, steps in stretches:
            if device is None:
                stages += [functools.partial(_call, step) for step in steps if isinstance(step, Call)]
            else:
                stages.append(_compiled_stage(device, steps))
        self._staged = functools.partial(_in_stages, schedule, stages)

    def run(self, tensors: Sequence[Tensor], bindings: Bindings) -> list[Tensor]:
        """From the program's inputs and the run-time numbers, to its new outputs."""
        inputs = [*map(_array_of, tensors), *self._supplied]
        for place, number, dtype in self._deferred:
            inputs[place] = quiet().run(np.array, number.evaluate(bindings), dtype)
        return [*map(wrap, self._whole(*inputs) if self._whole else self._staged(inputs, bindings), self._devices)]
