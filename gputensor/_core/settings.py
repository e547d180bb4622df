"""The default device, the stream and other settings, per thread and per asyncio task."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .blocks import Holding
from .budget import Budget, Charge
from .device import Device, DeviceLike, process_default
from .threads import context_variable


class Settings(NamedTuple):
    device: Device | None
    streams: Mapping[str, Any]  # by the name of their device
    threads: int | None
    budgets: dict[str, tuple[Budget, ...]]  # likewise
    tf32: bool


_OUTERMOST = Settings(None, {}, None, {}, False)
settings = context_variable("gputensor.settings", _OUTERMOST)


def using(device: Device, streams: Mapping[str, object] = _OUTERMOST.streams) -> Holding[Settings]:
    """Makes a device the default, and adds streams."""
    outer = settings.get()
    return Holding(settings, outer._replace(device=device, streams={**outer.streams, **streams}))


def charge(device: str, size: int, what: Callable[[], str]) -> Charge | None:
    """Allocators call this, and keep the result for as long as the memory is in use."""
    budgets = settings.get().budgets.get(device)
    return Charge(budgets, size, f"{what()} on {device}") if budgets else None


def default_device() -> Device:
    """Where new tensors go: the Context's device, else `GPUTENSOR_DEVICE`, else `cuda:0` if it works, else the CPU."""
    return settings.get().device or process_default()


def device_or_default(device: DeviceLike | None) -> Device:
    return default_device() if device is None else Device(device)
