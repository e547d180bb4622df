"""A worker's device. Each op is one task, which is waited for; views are only arithmetic here."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import math
import time
import uuid
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import distributed
import numpy as np

from ..._core import dtypes, layout
from ..._core.backend import Array, Backend, HostArray, Runner
from ..._core.deferred import Symbol
from ..._core.dtypes import DType
from ..._core.errors import DeviceError
from ..._core.op import Op, View
from ..._core.shapes import Shape, Spec
from ..._core.worker import check_cancelled
from ..._files.programs import Portable
from ..proxy import ProxyBackend
from .service import Payload, Reference, Request, Session

SILENCE = 15.0  # seconds without a heartbeat, after which a worker counts as dead
_POLL = 0.25
_INLINE = 1 << 16  # larger arrays go to the worker without passing through the scheduler


class Handle:
    """The worker frees what it stands for soon after this dies."""

    __slots__ = ("_freed", "number")

    def __init__(self, backend: RemoteBackend) -> None:
        self.number, self._freed = next(backend.numbers), backend.freed

    def __del__(self) -> None:
        self._freed.append(self.number)


class RemoteArray:
    __slots__ = ("dtype", "handle", "ndim", "offset", "shape", "size", "strides")

    def __init__(
        self, handle: Handle, shape: Shape, dtype: DType, strides: layout.Strides | None = None, offset: int = 0
    ) -> None:
        self.handle, self.shape, self.dtype, self.offset = handle, shape, dtype, offset
        self.strides = layout.contiguous_strides(shape, dtype.itemsize) if strides is None else strides
        self.ndim, self.size = len(shape), math.prod(shape)


def reference(array: Array) -> Any:
    if type(array) is np.ndarray:
        return Payload.of(array)
    strides = array.strides  # first, since a tensor that has no value says so here
    return Reference(array.handle.number, array.offset, array.shape, strides, array.dtype.name)


def _view(op: View, x: RemoteArray, **attributes: Any) -> RemoteArray:
    (shape, dtype), (strides, offset) = op.infer(x, **attributes), op.layout(x, **attributes)
    return RemoteArray(x.handle, shape, dtype, strides, x.offset + offset if math.prod(shape) else 0)


class RemoteBackend(ProxyBackend):
    def __init__(
        self, client: Any, worker: str, heartbeats: Callable[[], dict[str, float]], device: str | None, turn: int
    ) -> None:
        super().__init__()
        self.client, self.worker, self._heartbeats = client, worker, heartbeats
        self.numbers, self.freed = itertools.count(1), collections.deque[int]()
        self._name = uuid.uuid4().hex
        # As an actor, Dask neither moves it nor spills it.
        self._session = self._wait(self._submit(Session, "session", self._name, device, turn, actor=True))
        self.inner, self.description = self.ask("describe")

    def _submit(self, function: Any, label: str, *arguments: Any, **options: Any) -> Any:
        if self.death is None and self.client.status != "running":
            self.death = "the connection to its cluster is closed"
        if self.death is not None:
            self._fail()
        key = f"gputensor_{label}-{uuid.uuid4().hex}"
        return self.client.submit(function, *arguments, key=key, workers=[self.worker], retries=0, **options)

    def _fail(self) -> NoReturn:
        raise DeviceError(f"the worker {self.worker} is gone, and its tensors with it: {self.death}")

    def look(self) -> float | None:
        """The time of the worker's last heartbeat, or None if it is dead."""
        if self.death is None:
            try:
                if (beat := self._heartbeats().get(self.worker)) is not None:
                    return beat
                self.death = "it has left the cluster, or was killed"
            except Exception as error:
                self.death = f"its scheduler does not answer ({error!r})"
        return None

    def _wait(self, future: Any, *others: RemoteBackend) -> Any:
        """Until the task is done. It depends on these other workers too."""
        heard: dict[RemoteBackend, tuple[float | None, float]] = {}
        try:
            while not future.done():
                with contextlib.suppress(TimeoutError):
                    future.exception(_POLL)
                    break
                check_cancelled()
                for backend in (self, *others):
                    beat, now = backend.look(), time.monotonic()
                    if heard.get(backend, (None,))[0] != beat or backend not in heard:
                        heard[backend] = beat, now
                    elif now - heard[backend][1] > SILENCE:
                        backend.death = backend.death or f"it has sent no heartbeat for {SILENCE:.0f} s"
                    if backend.death is not None:
                        backend._fail()
            if future.status != "finished":
                future.result(SILENCE)
        except BaseException as error:
            future.release()
            lost = isinstance(error, (distributed.KilledWorker, distributed.CancelledError, OSError))
            for backend in (self, *others) if lost else ():
                if backend.look() is None:
                    backend._fail()
            if isinstance(error, (distributed.KilledWorker, distributed.CancelledError)):
                raise DeviceError(f"the worker {self.worker} could not finish a task: {error!r}") from error
            raise
        return future

    def start(self, method: str, *arguments: Any, needs: Sequence[Any] = ()) -> Any:
        freed = []
        with contextlib.suppress(IndexError):
            while True:
                freed.append(self.freed.popleft())
        return self._submit(Request(self._name, freed, method, arguments), method, *needs)

    def do(self, method: str, *arguments: Any) -> Any:
        return self._wait(self.start(method, *arguments))

    def ask(self, method: str, *arguments: Any) -> Any:
        """Fetching the result is a second round trip."""
        future = self.do(method, *arguments)
        while True:
            try:
                return future.result(20 * SILENCE if future.status == "finished" else _POLL)
            except (TimeoutError, distributed.CancelledError, OSError):
                self._wait(future)

    def close(self) -> None:
        self.death, self._session = self.death or "its cluster has been closed", None

    def lower(self, op: Op) -> Runner:
        if isinstance(op, View):
            return functools.partial(_view, op)

        def run(*arrays: Array, **attributes: Any) -> Any:
            found = op.infer(*arrays, **attributes)
            specs = [] if found is None else [found] if isinstance(found, Spec) else found
            handles = [Handle(self) for _ in specs]
            request = "apply", op.name, list(map(reference, arrays)), attributes, [each.number for each in handles]
            shapes = [spec.shape for spec in specs]
            if any(type(size) is Symbol for shape in shapes for size in shape):  # it depends on the values
                shapes = self.ask(*request)
            else:
                self.do(*request)
            results = tuple(
                RemoteArray(handle, shape, spec.dtype) for handle, shape, spec in zip(handles, shapes, specs)
            )
            return results[0] if isinstance(found, Spec) else results

        return run

    def compile_program(self, traced: Any, parameters: Sequence[Any]) -> Any:
        function, unsent = Handle(self), [Portable.of(traced, parameters)]
        specs = [node.spec for node in traced.program.outputs[: traced.count]]

        def run(arrays: Sequence[Array], floats: Sequence[Any]) -> list[RemoteArray]:
            handles = [Handle(self) for _ in specs]
            operands, numbers = list(map(reference, arrays)), [each.number for each in handles]
            self.do("call", function.number, next(iter(unsent), None), operands, list(floats), numbers)
            unsent.clear()
            return [RemoteArray(handle, *spec) for handle, spec in zip(handles, specs)]

        return run

    def from_host(self, host: HostArray) -> RemoteArray:
        handle, payload = Handle(self), tuple(Payload.of(host))
        if host.nbytes <= _INLINE:
            self.do("put", handle.number, payload)
        else:
            try:
                (sent,) = (
                    self.client.scatter([payload], [self.worker], hash=False, timeout=2)
                    if self.look()
                    else self._fail()
                )
            except (OSError, TimeoutError) as error:
                raise DeviceError(f"the worker {self.worker} did not take a tensor: {error!r}") from error
            self._wait(self.start("put", handle.number, needs=[sent]))
        return RemoteArray(handle, host.shape, dtypes.as_dtype(host.dtype))

    def to_host(self, array: Array) -> HostArray:
        if type(array) is np.ndarray:
            return array
        host = Payload(*self.ask("get", reference(array))).array()
        return host if host.flags.writeable and host.flags.aligned else host.copy()

    def receive(self, array: Array, source: Backend) -> Array:
        if source is self:
            return self.copy(array)
        if not isinstance(source, RemoteBackend) or source.client is not self.client:
            return super().receive(array, source)
        # Dask takes the result of one task straight to the worker that needs it.
        handle, offered = Handle(self), source.start("get", reference(array))
        self._wait(self.start("put", handle.number, needs=[offered]), source)
        return RemoteArray(handle, array.shape, array.dtype)

    def address(self, array: Array) -> int:
        return (array.handle.number << 56) + array.offset if type(array) is RemoteArray else 0

    def synchronize(self) -> None:
        self.do("ask", "synchronize")

    def memory_stats(self) -> dict[str, int]:
        return self.ask("ask", "memory_stats")  # type: ignore[no-any-return]

    def empty_cache(self) -> None:
        self.do("ask", "empty_cache")
