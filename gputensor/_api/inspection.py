"""The inspection API."""

from __future__ import annotations

from .._core import device as device_module
from .._core import dtypes, settings, shapes
from .._core.device import Device, DeviceLike
from .._core.dtypes import DType
from .data_types import isdtype


class Info:
    """What this namespace supports. Every device supports the same."""

    def capabilities(self) -> dict[str, bool | int]:
        """The optional parts of the standard."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": shapes.MAX_DIMENSIONS}

    def default_device(self) -> Device:
        """Where new tensors go."""
        return settings.default_device()

    def devices(self) -> tuple[Device, ...]:
        """The devices that can be used."""
        return tuple(device_module.devices())

    def default_dtypes(self, *, device: DeviceLike | None = None) -> dict[str, DType]:
        """The dtypes that Python numbers and indices take."""
        Device(device or "cpu")
        floats = {"real floating": dtypes.float64, "complex floating": dtypes.complex128}
        return floats | {"integral": dtypes.int64, "indexing": dtypes.int64}

    def dtypes(
        self, *, device: DeviceLike | None = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DType]:
        """The standard's dtypes by name. float16 and bfloat16, which it does not list, work too."""
        Device(device or "cpu")
        return {dtype.name: dtype for dtype in dtypes.STANDARD if kind is None or isdtype(dtype, kind)}


def __array_namespace_info__() -> Info:
    """The standard's object for inspecting this namespace."""
    return Info()


def memory_stats(device: DeviceLike | None = None) -> dict[str, int]:
    """Bytes of a device's memory: `in_use` by tensors, its `peak`, `cached` for reuse, and the `total` there is.

    Memory that other libraries own is not counted, nor are CPU tensors under 64 KiB.
    """
    return settings.device_or_default(device)._backend.memory_stats()


def empty_cache() -> None:
    """Gives memory that is kept for reuse back to the system, on every device in use."""
    for device in device_module.opened():
        if device._backend.death is None:
            device._backend.empty_cache()
