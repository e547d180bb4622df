"""The transform that runs ops when all others have seen them, and notes what each one cost."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .._core.activity import Activity, Stamp, distinct_bytes
from .._core.blocks import Holding
from .._core.device import Device, cpu
from .._core.dispatch import Bystander, Results, Transform, Value, innermost
from .._core.locks import fork_safe_lock, in_forked_child
from .._core.op import Attributes, Op, View, Write
from .._core.symbolic import Line, is_ours, users_line
from .._core.tensor import Tensor
from .._core.threads import context_variable
from .lines import located

# What an op or a native loop runs for its own purposes is part of it.
_is_inside = context_variable("gputensor.measuring", False)
_opening = fork_safe_lock()


class Measurement(NamedTuple):
    activity: Activity
    device: str
    start: Stamp
    end: Stamp
    in_use: int


def _size(tensors: Sequence[Tensor]) -> int:
    return sum(distinct_bytes(x._array) for x in tensors if x._device._backend.is_local and not x._is_constant)


def _users(lines: Sequence[Line]) -> tuple[Line, ...]:
    return tuple(sorted(line for line in lines if not is_ours(line))) or (users_line(),)


class Meter(Transform):
    """It is never `active`, so it has no say in what other transforms and the compiler do."""

    def __init__(self) -> None:
        super().__init__()
        self.shielded = True  # `untransformed` puts it on the stack
        self.measurements: list[Measurement] = []
        self._herald = Bystander()  # while any transform is open, all threads' ops go by way of the `Bystander`

    def open(self) -> None:
        with _opening:
            if innermost.meter is not None:
                raise RuntimeError("profile: another profile is open, and it already sees the work of every thread")
            innermost.meter = self
            innermost.publish(self._herald)

    def close(self) -> None:
        """It undoes as much as `open` did, and may be called again."""
        innermost.withdraw(self._herald)
        if innermost.meter is self:
            innermost.meter = None

    def _is_on(self) -> bool:
        return innermost.meter is self and not _is_inside.get()

    def _measured(
        self, device: Device, label: str, run: Callable[[], Value], describe: Callable[[Value], Activity]
    ) -> Value:
        backend = device._backend
        with Holding(_is_inside, True):
            result, stamps = backend.timed(label, run)
        if stamps is not None:
            in_use = backend.allocator.in_use if backend.allocator else 0
            self.measurements.append(Measurement(describe(result), str(device), *stamps, in_use))
        return result

    def measure(self, device: Device, activity: Activity, run: Callable[[], Value]) -> Value:
        if not self._is_on():
            return run()
        own = activity._replace(lines=_users(activity.lines))
        return self._measured(device, f"{own.name} at {located(own.lines)}", run, lambda _: own)

    def apply(self, op: Op, operands: tuple[Tensor, ...], attributes: Attributes) -> Results:
        run: Callable[[], Results] = functools.partial(op.execute, operands, attributes)
        if isinstance(op, View) or op.holds_ops or not self._is_on():  # a view runs nothing, and held ops come here
            return run()
        device, lines = operands[0]._device, (users_line(),)
        if op.crosses_devices and device is cpu():  # an upload takes the other device's time
            device = attributes.get("device", device)

        def describe(results: Results) -> Activity:
            made = 0 if isinstance(op, Write) else _size(results if isinstance(results, tuple) else [results])
            return Activity(op.name, lines, _size(operands) + made, made)

        return self._measured(device, f"{op.name} at {located(lines)}", run, describe)

    def write(self, op: Write, operands: tuple[Tensor, ...], attributes: Attributes) -> None:
        self.apply(op, operands, attributes)


def _close_in_child() -> None:
    """Nobody would read what a pool's worker noted, and it would grow for as long as the worker lived."""
    if isinstance(meter := innermost.meter, Meter):
        meter.close()


in_forked_child(_close_in_child)
