"""Devices: naming them, finding them, and choosing the default."""

from __future__ import annotations

import functools
import itertools
import os
import re
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Protocol, Self, TypeAlias

from .backend import Backend, Runner
from .errors import DeviceError
from .locks import fork_safe_lock

if TYPE_CHECKING:
    from .op import Op

_known: dict[str, Device] = {}
_remembered: list[Device] = []
_opening = fork_safe_lock()
_keys = itertools.count()


class Platform(Protocol):
    """A kind of device."""

    def device_count(self) -> int: ...
    def driver_is_present(self) -> bool: ...
    def open_backend(self, index: int) -> Backend: ...


PLATFORMS: dict[str, Platform] = {}


class Device:
    """A place where tensors live: `"cpu"`, `"cuda:0"`, `"cuda:1"` and so on. `"cuda"` is `"cuda:0"`.

    Naming a device that cannot be used raises `DeviceError` with the reason.
    """

    __module__ = "gputensor"
    __slots__ = ("__weakref__", "_backend", "_key", "_name", "_runners")
    _backend: Backend
    _key: int  # two connections to one worker have one name, but not one key
    _name: str
    _runners: Mapping[Op, Runner]

    def __new__(cls, name: DeviceLike) -> Device:
        if isinstance(name, Device):
            return name
        if not isinstance(name, str):
            raise TypeError(f'a device is a Device or a string such as "cpu" or "cuda:0", not {name!r}')
        return _known.get(name) or _open(name)

    @classmethod
    def _made(cls, name: str, backend: Backend) -> Self:
        device = backend.device = object.__new__(cls)
        device._name, device._backend, device._runners, device._key = name, backend, backend.runners, next(_keys)
        return device

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"Device({self._name!r})"

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, str) and other == self._name)

    def __hash__(self) -> int:
        return hash(self._name)

    def __reduce__(self) -> tuple[object, ...]:
        return unpickled_device, (self._name,)


DeviceLike: TypeAlias = Device | str


def _open(name: str) -> Device:
    match = re.fullmatch(r"cpu|cuda(?::([0-9]+))?", name)
    if match is None:
        raise ValueError(f'unknown device {name!r}: use "cpu", "cuda" or "cuda:N", or one from an open cluster')
    kind, index = name.partition(":")[0], int(match[1] or 0)
    canonical = "cpu" if kind == "cpu" else f"{kind}:{index}"
    with _opening:
        if canonical not in _known:
            _known[canonical] = Device._made(canonical, PLATFORMS[kind].open_backend(index))
        return _known.setdefault(name, _known[canonical])


def unpickled_device(name: str) -> Device:
    """The device of this name, or the process's default one where there is none: a pickle must open anywhere."""
    # Pickles refer to this function by its module and name, so neither may change.
    try:
        return Device(name)
    except (DeviceError, ValueError):
        return process_default()


def remember(device: Device) -> Device:
    """Lets its name stand for a device. Of several with one name, as two connections have, the oldest keeps it."""
    with _opening:
        _remembered.append(device)
        _known.setdefault(device._name, device)
    return device


def forget(device: Device) -> None:
    with _opening:
        _remembered[:] = [each for each in _remembered if each is not device]
        _known.pop(device._name, None)
        _known.update({each._name: each for each in reversed(_remembered)})


def cpu() -> Device:
    return _known.get("cpu") or _open("cpu")


def opened() -> list[Device]:
    """The devices that this process has used."""
    return list({each._key: each for each in [*_known.values(), *_remembered]}.values())


def devices() -> list[Device]:
    """The CPU, then every GPU that can be used."""
    found = [cpu()]
    for index in range(PLATFORMS["cuda"].device_count()):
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
        if PLATFORMS["cuda"].driver_is_present():
            message = f"gputensor is running on the CPU. {error}. Set GPUTENSOR_DEVICE=cpu to silence this warning."
            warnings.warn(message, stacklevel=2)
        return cpu()
