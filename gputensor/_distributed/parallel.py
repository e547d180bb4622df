"""The functions of `gputensor.parallel`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from .._api.conversion import asarray
from .._api.operands import TensorLike, tensor
from .._core import containers, dtypes, fields, shapes
from .._core.containers import Tree
from .._core.device import Device, DeviceLike, cpu, forget, remember
from .._core.dtypes import DType
from .._core.errors import DeviceError
from .._core.locks import fork_safe_lock
from .._core.tensor import Tensor
from .._ops import basic, collectives, indexing, views
from .parallel_backend import ParallelBackend

_known: dict[tuple[int, ...], ParallelDevice] = {}
_making = fork_safe_lock()


class ParallelDevice(Device):
    """A device whose tensors have one component on each of `devices`, of which one may be repeated.

    Each op or compiled function runs on all the components at once, a thread each. `x.to_device(parallel)` gives
    every component a copy of `x`. A size in which the components differ is shown as `3|2`.
    """

    __module__ = "gputensor.parallel"
    __slots__ = ()

    def __new__(cls, devices: Iterable[DeviceLike]) -> ParallelDevice:
        if isinstance(devices, (str, Device)):
            raise TypeError(f"ParallelDevice: expected a list of devices, got {devices!r}")
        components = [Device(each) for each in devices]
        if not components or any(each._backend.components for each in components):
            raise ValueError("ParallelDevice: it needs at least one device, and none that is parallel itself")
        with _making:
            for key in [key for key, each in _known.items() if each._backend.death]:
                forget(_known.pop(key))  # a new connection to those workers has the same name
            if (device := _known.get(key := tuple(map(id, components)))) is None:
                device = cls._made(f"parallel({', '.join(map(str, components))})", ParallelBackend(components))
                _known[key] = device
                remember(device)
            return device

    def __repr__(self) -> str:
        return f"ParallelDevice({[str(each) for each in self.devices]})"

    def __reduce__(self) -> tuple[Any, ...]:
        return ParallelDevice, (self.devices,)

    @property
    def devices(self) -> tuple[Device, ...]:
        """The components' devices, in order."""
        return self._backend.components

    def pack(self, tensors: Sequence[TensorLike]) -> Tensor:
        """A tensor whose components are copies of these, each on its device. Their sizes may differ."""
        if len(tensors) != len(self.devices):
            raise ValueError(f"pack: {self} needs {len(self.devices)} tensors, got {len(tensors)}")
        pieces = [x if type(x) is Tensor else asarray(x, device=device) for x, device in zip(tensors, self.devices)]
        return collectives.pack(*pieces, device=self, sources=tuple(x.device for x in pieces))  # type: ignore[no-any-return]

    def unpack(self, x: Tensor) -> list[Tensor]:
        """A copy of each component, on its own device."""
        if not isinstance(x, Tensor) or x.device is not self:
            found = f"one on {x.device}" if isinstance(x, Tensor) else f"a {type(x).__name__}"
            raise DeviceError(f"unpack: expected a tensor on {self}, got {found}")
        return list(collectives.unpack(x, device=self))

    def shard(self, x: TensorLike, axis: int = 0) -> Tensor:
        """`x` split along an axis. If that does not divide evenly, the first components get one more."""
        x = x if isinstance(x, Tensor) else asarray(x, device=cpu())
        if x.device._backend.components:
            raise DeviceError(f"shard: the tensor is on {x.device} already")
        axis = shapes.as_axis("shard", axis, x.ndim)
        each, extra = divmod(x.shape[axis], len(self.devices))
        ends = [place * each + min(place, extra) for place in range(len(self.devices) + 1)]
        return self.pack([views.along(x, axis, slice(*ends[place : place + 2])) for place in range(len(self.devices))])


def _reduced(x: Tensor, op: str) -> Tensor:
    if op == "max":
        return collectives.all_reduce(x, combine="maximum")  # type: ignore[no-any-return]
    # As the functions `sum` and `mean` have it.
    dtype = x.dtype
    if not dtypes.is_inexact(dtype):
        dtype = dtypes.float64 if op == "mean" else dtypes.uint64 if dtype.kind == "u" else dtypes.int64
    total = collectives.all_reduce(basic.cast(x, dtypes.widened(dtype)), combine="add")
    return basic.cast(total / (len(x.device._backend.components) or 1) if op == "mean" else total, dtype)


def all_reduce(x: Tree, op: str = "sum") -> Tree:
    """In every component, the "sum", "mean" or "max" of all of them. On a plain device, a copy.

    `x` may be a nested container, whose tensors then travel together. The data goes from device to device.
    """
    if op not in ("sum", "mean", "max"):
        raise ValueError(f'all_reduce: op is "sum", "mean" or "max", not {op!r}')
    # An `int` field may be a count, which is data here.
    x = containers.map_leaves(lambda leaf: tensor(leaf) if type(leaf) is int else leaf, x, static=fields.marked)
    leaves = [tensor(leaf) for leaf in containers.leaves(x)]
    groups: dict[tuple[int, DType], list[int]] = {}
    for place, leaf in enumerate(leaves):
        collectives.all_reduce.infer(leaf, combine="add")
        groups.setdefault((id(leaf.device), leaf.dtype), []).append(place)
    for places in groups.values():
        if len(places) == 1:
            leaves[places[0]] = _reduced(leaves[places[0]], op)
            continue
        flat = indexing.concat(*[views.reshaped(leaves[place], (leaves[place].size,)) for place in places], axis=0)
        total, start = _reduced(flat, op), 0
        for place in places:
            piece = total[start : (start := start + leaves[place].size)]
            leaves[place] = basic.copy(views.reshaped(piece, leaves[place].shape))
    for leaf in leaves:
        leaf._mark_scalar()
    return containers.refilled(x, leaves)
