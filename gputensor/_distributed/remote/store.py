"""Values that a namespace's clients share through the scheduler."""

from __future__ import annotations

from typing import cast

import numpy as np

from ..._api.conversion import asarray
from ..._core.containers import Tree
from ..._core.device import DeviceLike
from ..._core.dispatch import refuse_tracked, untransformed
from ..._core.settings import device_or_default
from ..._core.tensor import Tensor, TensorLike
from ..._files import saving
from .coordinator import NUMBERS, Entry, Key, number_entry, number_in
from .link import Link, catch_up, check_name, seconds

_LARGEST = 1 << 30  # bytes; two must fit in one of Dask's messages


def _encoded(action: str, value: Tree) -> Entry:
    if type(value) in (int, float):
        return number_entry(value)
    try:
        # The limits on files are for strangers', and a cluster's clients trust each other.
        entry = ("bytes", value) if type(value) is bytes else ("file", saving.to_bytes(value, trusted=True))
    except (TypeError, ValueError) as error:
        error.add_note(f"{action} takes bytes, or what gputensor.save does")
        raise
    if len(entry[1]) >= _LARGEST:
        raise ValueError(f"{action}: a value must take less than 1 GiB, not {len(entry[1])} bytes; use a variable")
    return entry


def _decoded(entry: Entry, device: DeviceLike | None) -> Tree:
    if entry[0] in NUMBERS:
        return number_in(entry)
    return entry[1] if entry[0] == "bytes" else saving.from_bytes(entry[1], device, trusted=True)


def _is_addable(value: Tree) -> bool:
    return isinstance(value, (int, float, complex, Tensor, np.ndarray, np.number)) and not isinstance(value, bool)


class Store:
    """A namespace's values by key. Each is a copy, which lasts until it is deleted or the scheduler stops."""

    def __init__(self, link: Link) -> None:
        self._link = link

    def __repr__(self) -> str:
        return f"<Store of the namespace {self._link.namespace!r}>"

    def _key(self, action: str, key: str) -> Key:
        key = check_name(action, key)
        catch_up()
        return "store", self._link.namespace, key

    def set(self, key: str, value: Tree) -> None:
        """Stores bytes, or anything that `gputensor.save` takes, in place of what the key held."""
        self._link.call("store.set", "set", key=self._key("store.set", key), entry=_encoded("store.set", value))

    def get(self, key: str, timeout: float | None = None, *, device: DeviceLike | None = None) -> Tree:
        """The key's value, once there is one. It raises `TimeoutError` after `timeout` seconds, which may be 0.

        Tensors arrive on `device`, or else on the default one.
        """
        where, limit, device = self._key("store.get", key), seconds("store.get", timeout), device_or_default(device)
        if (entry := self._link.call("store.get", "get", within=limit, key=where, timeout=limit)) is None:
            raise TimeoutError(f"store.get: {key!r} was not set in the namespace {where[1]!r} within {limit:g} s")
        return _decoded(entry, device)

    def add(self, key: str, amount: TensorLike = 1) -> Tree:
        """Adds a number or a tensor to the key's value, atomically, and returns the sum. A new key starts from 0."""
        where = self._key("store.add", key)
        if not _is_addable(amount):
            raise TypeError(f"store.add: the amount is a number or a tensor, not {amount!r:.60}")
        if isinstance(amount, (np.integer, np.floating)):  # or a count would turn into a tensor
            amount = amount.item()
        if type(amount) in (int, float):
            total = self._link.call("store.add", "add", key=where, amount=number_entry(cast(float, amount)))
            if total is not None:
                return number_in(total)
        elif isinstance(amount, Tensor):
            refuse_tracked(amount, "store.add", reading=True)
        with untransformed():
            return self._add_here(where, asarray(amount, device="cpu") if hasattr(amount, "shape") else amount)

    def _add_here(self, where: Key, amount: TensorLike) -> Tree:
        """The scheduler does no tensor's arithmetic, so this starts again whenever another client gets in between."""
        while True:
            old = self._link.call("store.add", "get", key=where, timeout=0)
            value: Tree = 0 if old is None else _decoded(old, "cpu")
            if not _is_addable(value):
                raise TypeError(f"store.add: {where[2]!r} holds a {type(value).__name__}, and not a number or a tensor")
            new = _encoded("store.add", value + amount)
            if self._link.call("store.add", "swap", key=where, old=old, new=new):
                return _decoded(new, None)

    def delete(self, key: str) -> bool:
        """Removes the key, and says whether it was there."""
        return bool(self._link.call("store.delete", "delete", key=self._key("store.delete", key)))
