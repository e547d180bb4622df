"""Measuring the peak memory of one part of a program."""

from __future__ import annotations

from .._core.device import DeviceLike
from .._core.settings import device_or_default


def reset_peak_memory(device: DeviceLike | None = None) -> None:
    """Lowers the `peak` of `memory_stats` to what is in use now, on this device or else the default one."""
    device_or_default(device)._backend.reset_peak_memory()
