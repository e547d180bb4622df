"""A device made of several. Each component has a thread, which is the only one that touches its tensors."""

from __future__ import annotations

import functools
import math
import queue
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from .._compiler.proxy import ArrayFunction, ProxyBackend
from .._core import dtypes
from .._core.backend import Array, Backend, HostArray, Runner
from .._core.cancellation import check_cancelled
from .._core.device import Device
from .._core.errors import DeviceError
from .._core.op import NO_ATTRIBUTES, Op, View, Write
from .._core.symbolic import COMPONENT, FreeSymbol, resolve, varying
from .._core.tensor import CONSTANT, Tensor, constant, wrap
from .._files.programs import Portable
from .._ir.traced import Traced
from .._ops import basic
from .reduction_tree import Level, levels, merged
from .worker import T, Task, Worker


class Bundle:
    """A tensor for each component. A size or stride in which they differ is a `Symbol`."""

    __slots__ = ("dtype", "ndim", "parts", "shape", "size", "strides")

    def __init__(self, parts: Sequence[Tensor]) -> None:
        arrays = [part._array for part in parts]
        self.parts, self.dtype, self.ndim = parts, arrays[0].dtype, arrays[0].ndim
        self.shape = tuple(map(varying, zip(*[array.shape for array in arrays])))
        self.strides = tuple(map(varying, zip(*[array.strides for array in arrays])))
        self.size = math.prod(self.shape)


def _moved(x: Tensor, device: Device) -> Tensor:
    return basic.transfer.execute((x,), {"device": device, "source": x._device})


class ParallelBackend(ProxyBackend):
    def __init__(self, components: Sequence[Device]) -> None:
        super().__init__()
        self.components, self.description = tuple(components), f"{len(components)} components"
        self._workers = [Worker(f"gputensor {device} [{place}]") for place, device in enumerate(components)]

    @property
    def death(self) -> str | None:  # type: ignore[override]
        return next(filter(None, (device._backend.death for device in self.components)), None)

    def _on_each(self, function: Callable[[int], T], places: Sequence[int] | None = None) -> list[T]:
        """The first failure cancels the others. Whatever is still running then stays ahead of later work."""
        places = range(len(self.components)) if places is None else places
        finished: queue.SimpleQueue[Task[T]] = queue.SimpleQueue()
        tasks = [Task(functools.partial(function, place), finished.put) for place in places]
        try:
            for place, task in zip(places, tasks):
                self._workers[place].submit(task)
            for _ in tasks:
                while True:
                    try:
                        task = finished.get(timeout=0.1)
                        break
                    except queue.Empty:
                        check_cancelled()
                if task.error is not None:
                    place = places[tasks.index(task)]
                    task.error.add_note(f"In component {place} of the parallel device, on {self.components[place]}")
                    task.result()
        except BaseException:
            for task in tasks:
                task.cancel()
            raise
        return [task.value for task in tasks]

    def _part(self, array: Any, place: int) -> Tensor:
        if type(array) is Bundle:
            return array.parts[place]
        if type(array) is np.ndarray:
            return wrap(array, self.components[place], CONSTANT)
        return constant(array.number.evaluate({COMPONENT: place}), array.dtype, self.components[place])

    def lower(self, op: Op) -> Runner:
        def run(*arrays: Array, **attributes: object) -> Bundle | tuple[Bundle, ...] | None:
            def on(place: int) -> Any:
                own = resolve(attributes, {COMPONENT: place})
                return op.execute(tuple([self._part(array, place) for array in arrays]), own)

            found = [on(place) for place in range(len(self.components))] if isinstance(op, View) else self._on_each(on)
            if isinstance(op, Write):
                return None
            return tuple(map(Bundle, zip(*found))) if type(found[0]) is tuple else Bundle(found)

        return run

    def compile_program(self, traced: Traced, parameters: Sequence[FreeSymbol]) -> ArrayFunction:
        functions = [Portable.of(traced, parameters, place).on(device) for place, device in enumerate(self.components)]

        def run(arrays: Sequence[Array], numbers: Sequence[float]) -> list[Bundle]:
            found = self._on_each(lambda place: functions[place]([self._part(x, place) for x in arrays], numbers))
            return list(map(Bundle, zip(*found)))

        return run

    def pack(self, *pieces: Tensor) -> Bundle:
        return Bundle(self._on_each(lambda place: _moved(pieces[place], self.components[place])))

    def unpack(self, x: Tensor) -> list[Tensor]:
        return self._on_each(lambda place: basic.copy.execute((cast(Bundle, x._array).parts[place],), NO_ATTRIBUTES))

    def all_reduce(self, x: Tensor, combine: str) -> Bundle:
        """From device to device. Every component ends with the same bits."""
        parts, first = list(cast(Bundle, x._array).parts), self.components[0]._backend
        if len(parts) == 1:
            return Bundle(self.unpack(x))
        self._on_each(lambda place: None)  # a component is about to be read by another thread
        if isinstance(first, ProxyBackend) and (arrays := first.all_reduce_among(parts, combine)) is not None:
            return Bundle(list(map(wrap, arrays, self.components)))

        def take(level: Level, place: int) -> Tensor:
            return merged(level, place, combine, parts[place], _moved(parts[place ^ level.gap], self.components[place]))

        for level in levels(len(parts)):
            for place, part in zip(level.takers, self._on_each(functools.partial(take, level), level.takers)):
                parts[place] = part
        return Bundle(parts)

    def from_host(self, host: HostArray) -> Bundle:
        def own(place: int) -> Tensor:
            device = self.components[place]
            return wrap(device._backend.adopt(np.array(host, dtypes.as_dtype(host.dtype), order="C")), device)

        return Bundle(self._on_each(own))

    def receive(self, array: Array, source: Backend) -> Bundle:
        return Bundle(self._on_each(lambda place: _moved(wrap(array, source.device), self.components[place])))

    def to_host(self, array: Array) -> HostArray:
        if type(array) is not Bundle:
            return cast(HostArray, array)
        raise DeviceError(f"a tensor on {self.device} has a value for each component; get them with x.device.unpack(x)")

    def address(self, array: Array) -> int:
        return 0

    def extent(self, array: Array) -> tuple[int, int]:
        return 0, 1  # any two views of one tensor may overlap

    def same_elements(self, first: Array, second: Array) -> bool:
        return first is second

    def synchronize(self) -> None:
        self._on_each(lambda place: self.components[place]._backend.synchronize())

    def memory_stats(self) -> dict[str, int]:
        totals: Counter[str] = Counter()
        for device in dict.fromkeys(self.components):
            totals.update(device._backend.memory_stats())
        return dict(totals)

    def reset_peak_memory(self) -> None:
        for device in self.components:
            device._backend.reset_peak_memory()

    def empty_cache(self) -> None:
        for device in self.components:
            device._backend.empty_cache()
