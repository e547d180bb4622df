"""Tensors that several clients share."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Collection, Mapping
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from ..._api.conversion import asarray
from ..._api.operands import weak_type
from ..._core import dtypes, shapes
from ..._core.device import Device, DeviceLike
from ..._core.dispatch import refuse_tracked, untransformed
from ..._core.errors import DeviceError
from ..._core.tensor import READ_ONLY, Tensor, TensorLike, constant, wrap
from .backend import RemoteArray, RemoteBackend, RemoteHandle, reference
from .coordinator import Entry
from .link import Link, catch_up, check_name


class _Handle(RemoteHandle):
    __slots__ = ("delete", "name")

    name: str
    delete: Callable[[], None]


class Variable(Tensor):
    """A tensor on a worker that changes only by `assign` and `assign_add`. Each op reads it whole, as it is then."""

    __slots__ = ()

    def __new__(cls, array: RemoteArray, device: Device) -> Variable:
        self = wrap(array, device, READ_ONLY)
        self.__class__ = cls
        return cast(Variable, self)

    def __init__(self, *_: object) -> None:
        pass

    def _update(self, name: str, value: Any) -> None:
        refuse_tracked(self, name, reading=True)
        if isinstance(value, Tensor):
            refuse_tracked(value, name, reading=True)
        with untransformed():
            if kind := weak_type(value):
                source = dtypes.result_type([self.dtype, kind])
            else:
                source = (value := value if isinstance(value, Tensor) else asarray(value, device="cpu")).dtype
                shapes.check_broadcast(name, value.shape, self.shape)
            if not dtypes.can_assign(source, self.dtype):
                raise TypeError(f"{name}: cannot store {source} in a variable of {self.dtype}")
            if kind:
                given = constant(value, self.dtype, self._device)
            else:
                given = asarray(value, dtype=self.dtype, device=self._device)
            if self._storage is not None:
                self._storage.prepare_write(self)
            self._device._backend.ask("update", reference(self._array), reference(given._array), name == "assign_add")  # type: ignore[attr-defined]

    def assign(self, value: TensorLike) -> None:
        """Replaces the contents, atomically."""
        self._update("assign", value)

    def assign_add(self, value: TensorLike) -> None:
        """Adds to the contents, atomically."""
        self._update("assign_add", value)

    def delete(self) -> None:
        """Frees it and its name, for every client. If it has been deleted already, nothing happens."""
        handle = cast(_Handle, cast(RemoteArray, self._array).handle)
        check_name("delete", handle.name)
        handle.delete()


class Name:
    """A variable's entry on the scheduler, which holds its worker and its token there.

    An entry is only ever swapped for another, so no client holds a lock that its death would leave shut.
    """

    def __init__(self, link: Link, name: str, devices: Mapping[str, Device], known: Collection[str]) -> None:
        """`devices` are those of the workers that answer, and `known` includes the silent ones."""
        self._link, self._name, self._devices, self._known = link, name, devices, known
        self._key = "variables", link.namespace, name

    def _entry(self) -> Entry | None:
        return cast("Entry | None", self._link.call("variable", "get", key=self._key, timeout=0))

    def _swap(self, old: Entry | None, new: Entry | None) -> bool:
        return bool(self._link.call("variable", "swap", key=self._key, old=old, new=new))

    def _backend(self, entry: Entry) -> RemoteBackend | None:
        """None if its worker is gone."""
        if (worker := entry[0]) in self._devices:
            backend = cast(RemoteBackend, self._devices[worker]._backend)
            return None if backend.death else backend
        if worker in self._known:  # a fresh start would leave two of them
            raise DeviceError(
                f"the variable {self._name!r} is on the worker {worker}, which is not responding; "
                "try again, or stop that worker to start the variable afresh"
            )
        return None

    def _open(self, entry: Entry) -> Variable | None:
        if (backend := self._backend(entry)) is None:
            return None
        handle = _Handle(backend)
        handle.name, handle.delete = self._name, lambda: self._remove(entry)
        found = backend.ask("open_variable", entry[1], handle.number)
        return found and Variable(RemoteArray(handle, found[0], dtypes.as_dtype(found[1])), backend.device)

    def _create(self, initial: TensorLike, device: DeviceLike | None, old: Entry | None) -> None:
        if not self._devices:
            raise DeviceError("variable: the cluster has no worker")
        near = [each for each in self._devices.values() if each is getattr(initial, "device", None)]
        home = Device(device or [*near, *self._devices.values()][0])
        backend, token, value = cast(RemoteBackend, home._backend), uuid.uuid4().bytes, asarray(initial, device=home)
        backend.ask("create_variable", token, reference(value._array))
        if not self._swap(old, (backend.worker, token)):  # another client was first
            backend.ask("delete_variable", token, self._name)

    def _remove(self, entry: Entry) -> None:
        catch_up()
        if (backend := self._backend(entry)) is not None:
            try:
                backend.ask("describe")  # a worker that does not answer would keep the memory, with no name for it
            except DeviceError:
                if backend.death is None:
                    raise
        self._swap(entry, None)
        if backend is not None and backend.death is None:
            backend.ask("delete_variable", entry[1], self._name)

    def _missing(self) -> KeyError:
        return KeyError(f"there is no variable {self._name!r} in the namespace {self._link.namespace!r}")

    def find(self, initial: TensorLike | None, device: DeviceLike | None) -> Variable:
        while True:
            entry = self._entry()
            if entry is not None and (found := self._open(entry)) is not None:
                if initial is not None and (shape := np.shape(cast(ArrayLike, initial))) != found.shape:
                    raise ValueError(f"variable: {self._name!r} exists with shape {found.shape}, not {shape}")
                return found
            if entry is not None and entry != self._entry():  # it was deleted meanwhile
                continue
            if entry is not None and (device is None or initial is None):
                raise DeviceError(
                    f"the variable {self._name!r} was on the worker {entry[0]}, which is gone; "
                    "give a device to start it afresh, or delete it"
                )
            if initial is None:
                raise self._missing()
            self._create(initial, device, entry)

    def delete(self) -> None:
        if (entry := self._entry()) is None:
            raise self._missing()
        self._remove(entry)
