"""A schedule as straight-line Python, which has less overhead than any loop over its steps."""

from __future__ import annotations

from collections.abc import Callable

from ..._codegen.schedule import Access, Call, Launch, Schedule, Slot, Step
from ..._core.backend import HostArray
from ..._core.op import Write
from .launch import Fused


class _Script:
    """Its text holds only names that it made up itself. Nothing that a user wrote, or a file held, is ever in it."""

    def __init__(self) -> None:
        self.objects: dict[str, object] = {}
        self._variables: dict[Slot, str] = {}

    def name(self, value: object) -> str:
        self.objects[name := f"c{len(self.objects)}"] = value
        return name

    def variable(self, slot: Slot) -> str:
        return self._variables.setdefault(slot, f"x{len(self._variables)}")

    def array(self, access: Access) -> str:
        variable = self.variable(access.slot)
        return f"{self.name(access.within)}({variable})" if access.path else variable

    def statement(self, step: Step) -> str:
        results = ", ".join(self.variable(each.slot) for each in step.writes)
        if isinstance(step, Launch):
            arguments = [self.variable(each.slot) for each in step.reads]
            arguments += [self.variable(each.slot) if each.version else "None" for each in step.writes]
            function, assigned = Fused(step.kernel, step.loops).launch, f"{results}, = "
        else:
            assert isinstance(step, Call)
            arguments = list(map(self.array, step.operands))
            arguments += [f"**{self.name(step.attributes)}"] * bool(step.attributes)
            function = step.device._runners[step.op]
            assigned = "" if isinstance(step.op, Write) else f"{results}{',' * step.several} = "
        freed = f"; del {', '.join(map(self.variable, step.frees))}" if step.frees else ""
        return f"{assigned}{self.name(function)}({', '.join(arguments)}){freed}"


def compiled(schedule: Schedule) -> Callable[..., list[HostArray]]:
    script, blames = _Script(), [step.blame for step in schedule.steps]

    def blame(error: Exception) -> None:
        if error.__traceback__ and (place := error.__traceback__.tb_lineno - 3) < len(blames):
            blames[place](error)

    lines = [f"def run({', '.join(map(script.variable, schedule.inputs))}):", " try:"]
    lines += [f"  {script.statement(step)}" for step in schedule.steps]
    lines += [f"  return [{', '.join(map(script.array, schedule.outputs))}]"]
    lines += [" except Exception as error:", f"  {script.name(blame)}(error)", "  raise"]
    exec(compile("\n".join(lines), "<gputensor.jit>", "exec"), script.objects)
    return script.objects.pop("run")  # type: ignore[return-value]
