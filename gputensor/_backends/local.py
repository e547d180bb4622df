"""What the compiler needs of a device that runs kernels in this process."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence

from .._codegen.schedule import Call, Launch, Schedule
from .._core.backend import Array, Backend
from .._core.device import Device


class LocalBackend(Backend):
    fuses_products = False  # whether a product can add a bias and apply ReLU for less than a kernel would cost

    @abc.abstractmethod
    def compile(self, schedule: Schedule) -> Callable[..., Sequence[Array]]:
        """The function from the arrays of a schedule's inputs to those of its outputs."""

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
