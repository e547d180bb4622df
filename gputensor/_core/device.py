"""Devices: naming them, finding them, and choosing the default."""

from __future__ import annotations

import functools
import importlib
import os
import re
import threading
import warnings
from types import ModuleType
from typing import Any, TypeAlias

from .backend import Backend
from .errors import DeviceError

_known: dict[str, Device] = {}
_opening = threading.RLock()


def backend_package(kind: str) -> ModuleType:
    """Backends are found by name and loaded on first use, so the core imports none of them."""
    return importlib.import_module(f"gputensor._backends.{kind}")


class Device:
    """A place where tensors live: `"cpu"`, `"cuda:0"`, `"cuda:1"` and so on. `"cuda"` is `"cuda:0"`.

    Naming a device that cannot be used raises `DeviceError` with the reason.
    """

    __module__ = "gputensor"
    __slots__ = ("_backend", "_name", "_runners")
    _backend: Backend
    _name: str
    _runners: Any

    def __new__(cls, name: DeviceLike) -> Device:
        if isinstance(name, Device):
            return name
        if not isinstance(name, str):
            raise TypeError(f'a device is a Device or a string such as "cpu" or "cuda:0", not {name!r}')
        return _known.get(name) or _open(name)

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"Device({self._name!r})"

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, str) and other == self._name)

    def __hash__(self) -> int:
        return hash(self._name)

    def __reduce__(self) -> tuple[type[Device], tuple[str]]:
        return Device, (self._name,)


DeviceLike: TypeAlias = Device | str


def _open(name: str) -> Device:
    match = re.fullmatch(r"cpu|cuda(?::([0-9]+))?", name)
    if match is None:
        raise ValueError(f'unknown device {name!r}: use "cpu", "cuda" or "cuda:N"')
    kind, index = name.partition(":")[0], int(match[1] or 0)
    canonical = "cpu" if kind == "cpu" else f"{kind}:{index}"
    with _opening:
        if canonical not in _known:
            device = object.__new__(Device)
            device._name, device._backend = canonical, backend_package(kind).open_backend(index)
            device._runners = device._backend.runners
            _known[canonical] = device
        return _known.setdefault(name, _known[canonical])


def cpu() -> Device:
    return _known.get("cpu") or _open("cpu")


def opened() -> list[Device]:
    """The devices that this process has used."""
    return list(dict.fromkeys(list(_known.values())))


def devices() -> list[Device]:
    """The CPU, then every GPU that can be used."""
    found = [cpu()]
    for index in range(backend_package("cuda").device_count()):
        try:
            found.append(Device(f"cuda:{index}"))
        except DeviceError:
            continue  # another process may own this GPU; asking for it by name says why
    return found


@functools.cache
def process_default() -> Device:
    """The default device outside any Context. It is chosen once."""
    if name := os.environ.get("GPUTENSOR_DEVICE"):
        try:
            return Device(name)
        except (ValueError, DeviceError) as error:
            raise DeviceError(f"GPUTENSOR_DEVICE={name}: {error}") from None
    try:
        return Device("cuda:0")
    except DeviceError as error:
        if backend_package("cuda").driver_is_present():
            message = f"gputensor is running on the CPU. {error}. Set GPUTENSOR_DEVICE=cpu to silence this warning."
            warnings.warn(message, stacklevel=2)
        return cpu()


def _forget_lock() -> None:
    global _opening
    _opening = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_lock)
