"""Runs a schedule. Each device compiles the longest stretches of it that it can, and Python makes the other calls."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeAlias, cast

import numpy as np

from .._backends.local import LocalBackend, local_backend
from .._codegen.schedule import Call, Launch, Schedule, Slot, Step, excerpt
from .._core.activity import Activity, distinct_bytes
from .._core.backend import Array
from .._core.device import Device, cpu
from .._core.dispatch import innermost
from .._core.dtypes import DType
from .._core.fp_errors import ignore_fp_errors
from .._core.symbolic import Bindings, SymNumber, is_symbolic, resolve
from .._core.tensor import CONSTANT, Tensor, wrap
from . import straight
from .scheduling import Scheduled

_Stage: TypeAlias = Callable[[dict[Slot, Array], Bindings], None]

_array_of = operator.attrgetter("_array")


def _is_fixed(step: Step) -> bool:
    return not isinstance(step, Call) or not (step.op.crosses_devices or is_symbolic(step.attributes))


def _compiler(step: Step) -> Device | None:
    """The device that can compile the step, if there is one."""
    is_taken = _is_fixed(step) and (not isinstance(step, Call) or local_backend(step.device).can_compile(step))
    return step.device if is_taken else None


def _compiled_stage(device: Device, steps: Sequence[Step]) -> _Stage:
    part = excerpt(steps)
    run, outputs = local_backend(device).compile(part), [each.slot for each in part.outputs]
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


def _in_stages(schedule: Schedule, stages: Sequence[_Stage], bindings: Bindings, *inputs: Array) -> list[Array]:
    arrays = dict(zip(schedule.inputs, inputs))
    for stage in stages:
        stage(arrays, bindings)
    return [each.within(arrays[each.slot]) for each in schedule.outputs]


def _compiled(schedule: Schedule) -> tuple[Callable[..., Sequence[Array]], bool]:
    """The function of the inputs' arrays, and whether it takes the bindings before them."""
    stretches = [(device, list(steps)) for device, steps in itertools.groupby(schedule.steps, _compiler)]
    only = stretches[0][0] if len(stretches) == 1 else None
    if only is not None and all(slot.device is only for slot in schedule.inputs):
        return local_backend(only).compile(schedule), False
    stages: list[_Stage] = []
    for device, steps in stretches:
        if device is None:
            stages += [functools.partial(_call, step) for step in steps if isinstance(step, Call)]
        else:
            stages.append(_compiled_stage(device, steps))
    return functools.partial(_in_stages, schedule, stages), True


def _activity(step: Step) -> Activity:
    """A kernel that reads one slot in several places, as a stencil does, is taken to read each element once."""
    touched: Counter[tuple[Slot, bool]] = Counter()
    for is_write, accesses in enumerate((step.reads, step.writes)):
        for x in accesses:
            touched[x.slot, bool(is_write)] += 0 if x.slot.by_value else distinct_bytes(x)
    moved = sum(min(size, distinct_bytes(slot)) for (slot, _), size in touched.items())
    allocated = sum(distinct_bytes(x.slot) for x in step.writes if not x.version)
    if isinstance(step, Call):
        return Activity(step.op.name, step.lines, moved, allocated)
    assert isinstance(step, Launch)
    name = f"fused {', '.join(dict.fromkeys(step.ops)) or 'copy'}"
    return Activity(name, step.lines, moved, allocated, is_generated=True)


def _measured_stage(step: Step) -> _Stage:
    kept = dataclasses.replace(step, frees=())  # until the memory in use has been read
    if (device := _compiler(kept)) is not None:
        run = _compiled_stage(device, [kept])
    else:
        run = functools.partial(_call, cast(Call, kept))
    activity, holds_ops = _activity(step), isinstance(step, Call) and step.op.holds_ops
    ends = [step.device, *(each.device for each in step.slots())]
    busiest = next((each for each in ends if each is not cpu()), step.device)

    def stage(arrays: dict[Slot, Array], bindings: Bindings) -> None:
        if holds_ops or (meter := innermost.meter) is None:
            run(arrays, bindings)
        else:
            meter.measure(busiest, activity, functools.partial(run, arrays, bindings))
        for slot in step.frees:
            del arrays[slot]

    return stage


def _step_by_step(schedule: Schedule) -> Callable[..., Sequence[Array]]:
    """For a profile: the same kernels, each launched on its own. It takes the bindings before the inputs' arrays."""
    stages = functools.cache(lambda: [*map(_measured_stage, schedule.steps)])
    return lambda bindings, *inputs: _in_stages(schedule, stages(), bindings, *inputs)


def _number(number: SymNumber, dtype: DType, bindings: Bindings) -> Array:
    return ignore_fp_errors().run(np.array, number.evaluate(bindings), dtype)


def _extras(scheduled: Scheduled) -> list[Array | Callable[[Bindings], Array]]:
    """The inputs after the program's own: each one's array, or what makes it of the run-time numbers."""
    values = [*scheduled.tables, *scheduled.numbers]
    slots = scheduled.schedule.inputs[len(scheduled.schedule.inputs) - len(values) :]
    return [
        functools.partial(_number, value, slot.dtype)
        if isinstance(value, SymNumber)
        else value
        if slot.by_value
        else slot.device._backend.adopt(value)
        for slot, value in zip(slots, values)
    ]


def repeats(device: Device) -> bool:
    return isinstance(device._backend, LocalBackend) and device._backend.repeats


def repeated(
    scheduled: Scheduled, order: Sequence[int], cycle: int
) -> Callable[[Tensor, Sequence[Tensor], Bindings, int], object] | None:
    """The backend's `compile_turns`, for tensors."""
    schedule, extras = scheduled.schedule, _extras(scheduled)
    if not all(map(_is_fixed, schedule.steps)):
        return None
    if (run := local_backend(schedule.inputs[0].device).compile_turns(schedule, order, cycle)) is None:
        return None
    return lambda going, tensors, bindings, cycles: run(
        going._array, *map(_array_of, tensors), *(x(bindings) if callable(x) else x for x in extras), cycles=cycles
    )


class Executable:
    """`run` is the function from the program's inputs and the run-time numbers, to its new outputs."""

    def __init__(self, scheduled: Scheduled) -> None:
        schedule, extras = scheduled.schedule, _extras(scheduled)
        count, (compute, binds) = len(schedule.inputs) - len(extras), _compiled(schedule)
        measured = _step_by_step(schedule) if binds else functools.partial(_step_by_step(schedule), {})
        names: dict[str, object] = {"compute": compute, "measured": measured, "innermost": innermost, "wrap": wrap}
        names |= {f"given{place}": each for place, each in enumerate(extras)}
        arguments = ["bindings"] * binds + [f"tensors[{place}]._array" for place in range(count)]
        arguments += [f"given{place}{'(bindings)' * callable(each)}" for place, each in enumerate(extras)]
        names |= {f"device{place}": each.slot.device for place, each in enumerate(schedule.outputs)}
        results = straight.listed(f"wrap(y[{place}], device{place})" for place in range(len(schedule.outputs)))
        call = f"(compute if innermost.meter is None else measured)({', '.join(arguments)})"
        self.run: Callable[[Sequence[Tensor], Bindings], Sequence[Tensor]] = straight.function(
            "tensors, bindings", f"((y := {call}), {results})[1]", names
        )
