"""What the compiler needs of a device that runs kernels in this process."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from typing import Protocol

from .._codegen.schedule import Call, Launch, Schedule
from .._core.backend import Array, Backend
from .._core.device import Device


class Repeat(Protocol):
    def __call__(self, going: Array, *inputs: Array, cycles: int) -> object:
        """Queues so many cycles. A turn runs only if the 0-d `going` holds, and then leaves its own output there."""


class LocalBackend(Backend):
    fuses_products = False  # whether a product can add a bias and apply ReLU for less than a kernel would cost
    repeats = False  # whether it has `compile_turns`

    @abc.abstractmethod
    def compile(self, schedule: Schedule) -> Callable[..., Sequence[Array]]:
        """The function from the arrays of a schedule's inputs to those of its outputs."""

    def compile_turns(self, schedule: Schedule, order: Sequence[int], cycle: int) -> Repeat | None:
        """For a schedule that works in place, and whose one output says whether to run it again.

        After each turn its first inputs are taken in this `order`, so that after a `cycle` they are as they were.
        None if it has a step that could not be skipped.
        """
        return None

    def can_compile(self, step: Call) -> bool:
        """Whether this call may be in a schedule that is given to `compile`."""
        return True

    @abc.abstractmethod
    def source(self, step: Launch) -> str:
        """The code of a kernel."""

    @abc.abstractmethod
    def piece(self, length: int, rows: int, along: bool) -> int:
        """How much of a row one kernel reduces, for so many rows that lie along memory, or across it."""

    def band(self, length: int, rows: int) -> int | None:
        """How many rows a kernel that reduces each of them can also combine element by element, if that pays."""
        return None

    def rereads(self, length: int, along: bool) -> bool:
        """Whether each pass over such a row goes to memory, so that saving one is worth more arithmetic."""
        return False


def local_backend(device: Device) -> LocalBackend:
    if not isinstance(device._backend, LocalBackend):
        raise TypeError(f"the kernels for {device} are made where they run; ask about a tensor on a local device")
    return device._backend
