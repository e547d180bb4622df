"""A worker's device. Each op is one request, which is waited for; views are only arithmetic here."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from ..._compiler.proxy import ArrayFunction, ProxyBackend
from ..._core import dtypes, layout
from ..._core.backend import Array, Backend, HostArray, Runner
from ..._core.dtypes import DType
from ..._core.mirrors import Allocation, mirrored
from ..._core.op import Op, View
from ..._core.shapes import Shape, Spec
from ..._core.symbolic import FreeSymbol
from ..._core.tensor import Tensor
from ..._files.programs import Portable
from ..._ir.traced import Traced
from ..reduction_tree import Level, levels
from .channel import Channel, together
from .service import Payload, Reference
from .serving import Exchange, Peer

_LARGE = 1 << 24  # bytes that are not sent to a paused worker, which has little memory left
_COPY = Level(gap=1, takers=range(1, 2), combines=False)


class RemoteHandle(Allocation):
    """The worker frees what it stands for soon after this dies."""

    __slots__ = ("_freed", "number")

    def __init__(self, backend: RemoteBackend) -> None:
        self.number, self._freed, self.mirrors = next(backend.channel.numbers), backend.channel.dropped.tensors, ()

    def __del__(self) -> None:
        self._freed.add(self.number)


class RemoteArray:
    __slots__ = ("dtype", "handle", "ndim", "offset", "shape", "size", "strides")

    def __init__(
        self, handle: RemoteHandle, shape: Shape, dtype: DType, strides: layout.Strides | None = None, offset: int = 0
    ) -> None:
        self.handle, self.shape, self.dtype, self.offset = handle, shape, dtype, offset
        self.strides = layout.contiguous_strides(shape, dtype.itemsize) if strides is None else strides
        self.ndim, self.size = len(shape), math.prod(shape)


def reference(array: Array) -> Reference | Payload:
    if type(array) is np.ndarray:
        return Payload.of(array)
    strides = array.strides  # first, since a tensor that has no value says so here
    array = cast(RemoteArray, array)
    if array.handle.mirrors:
        array.handle.settle()
    return Reference(array.handle.number, array.offset, array.shape, strides, array.dtype.name)


def _view(op: View, x: RemoteArray, **attributes: object) -> RemoteArray:
    (shape, dtype), (strides, offset) = op.infer(x, **attributes), op.layout(x, **attributes)
    return RemoteArray(x.handle, shape, dtype, strides, x.offset + offset if math.prod(shape) else 0)


class RemoteBackend(ProxyBackend):
    def __init__(self, channel: Channel) -> None:
        super().__init__()
        self.channel, self.worker, self.ask = channel, channel.worker, channel.ask
        self.inner, self.description = self.ask("describe")

    @property
    def death(self) -> str | None:  # type: ignore[override]
        return self.channel.health.death

    def lower(self, op: Op) -> Runner:
        if isinstance(op, View):
            return functools.partial(_view, op)

        def run(*arrays: Array, **attributes: object) -> RemoteArray | tuple[RemoteArray, ...]:
            found = op.infer(*arrays, **attributes)
            specs = [] if found is None else [found] if isinstance(found, Spec) else found
            handles = [RemoteHandle(self) for _ in specs]
            operands, numbers = list(map(reference, arrays)), [each.number for each in handles]
            shapes = self.ask("apply", op.name, operands, attributes, numbers)  # which may depend on the values
            results = tuple(map(RemoteArray, handles, shapes, [spec.dtype for spec in specs]))
            return results[0] if isinstance(found, Spec) else results

        return run

    def compile_program(self, traced: Traced, parameters: Sequence[FreeSymbol]) -> ArrayFunction:
        function, unsent = RemoteHandle(self), [Portable.of(traced, parameters)]
        specs = [node.spec for node in traced.program.outputs[: traced.count]]

        def run(arrays: Sequence[Array], floats: Sequence[float]) -> list[RemoteArray]:
            handles = [RemoteHandle(self) for _ in specs]
            operands, numbers = list(map(reference, arrays)), [each.number for each in handles]
            self.ask("call", function.number, next(iter(unsent), None), operands, list(floats), numbers)
            unsent.clear()
            return [RemoteArray(handle, *spec) for handle, spec in zip(handles, specs)]

        return run

    def _await_room(self, size: int) -> None:
        if size >= _LARGE:
            self.ask("describe")  # which waits while the worker is paused

    def from_host(self, host: HostArray) -> RemoteArray:
        handle = RemoteHandle(self)
        self._await_room(host.nbytes)
        self.ask("put", handle.number, Payload.of(host))
        return RemoteArray(handle, host.shape, dtypes.as_dtype(host.dtype))

    def to_host(self, array: Array) -> HostArray:
        if type(array) is np.ndarray:
            return array
        host = cast(Payload, self.ask("get", reference(array))).array()
        return host if host.flags.writeable and host.flags.aligned else host.copy()

    def mirror(self, array: Array) -> HostArray:
        assert type(array) is RemoteArray
        place = array.shape, array.dtype, array.strides, array.offset
        return mirrored(self, array.handle, lambda handle: RemoteArray(handle, *place))

    def _reaches(self, other: Backend) -> bool:
        return isinstance(other, RemoteBackend) and other.channel.client is self.channel.client

    def receive(self, array: Array, source: Backend) -> Array:
        if source is self:
            return self.copy(array)
        if not self._reaches(source):
            return super().receive(array, source)
        return _exchanged([cast(RemoteBackend, source), self], [array], [_COPY], "")[0]

    def all_reduce_among(self, parts: Sequence[Tensor], combine: str) -> Sequence[Array] | None:
        backends = [part._device._backend for part in parts]
        if not all(map(self._reaches, backends)):
            return None
        arrays = [part._array for part in parts]
        return _exchanged(cast("list[RemoteBackend]", backends), arrays, levels(len(parts)), combine)

    def address(self, array: Array) -> int:
        return (array.handle.number << 56) + array.offset if type(array) is RemoteArray else 0

    def synchronize(self) -> None:
        self.ask("ask", "synchronize")

    def memory_stats(self) -> dict[str, int]:
        return self.ask("ask", "memory_stats")  # type: ignore[no-any-return]

    def reset_peak_memory(self) -> None:
        self.ask("ask", "reset_peak_memory")

    def empty_cache(self) -> None:
        self.ask("ask", "empty_cache")


def _exchanged(
    backends: Sequence[RemoteBackend], arrays: Sequence[Array], plan: list[Level], combine: str
) -> list[RemoteArray]:
    """What the takers of a plan end with. The first workers start with `arrays`, and each gets one request."""
    shape, dtype = arrays[0].shape, arrays[0].dtype
    handles = {place: RemoteHandle(backends[place]) for place in sorted({x for level in plan for x in level.takers})}
    for place in handles:
        backends[place]._await_room(math.prod(shape) * dtype.itemsize)
    given = dict(enumerate(map(reference, arrays)))
    peers = [Peer(each.worker, each.channel.name, next(each.channel.numbers)) for each in backends]
    numbers = {place: handle.number for place, handle in handles.items()}
    parts = [Exchange(place, peers, plan, combine, given.get(place), numbers.get(place)) for place in range(len(peers))]
    together([(backend.channel, peer.ticket, part) for backend, peer, part in zip(backends, peers, parts)])
    return [RemoteArray(handle, shape, dtype) for handle in handles.values()]
