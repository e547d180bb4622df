"""A worker's device. Each op is one task, which is waited for; views are only arithmetic here."""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import functools
import itertools
import math
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ParamSpec, TypeVar, cast

import distributed
import numpy as np

from ..._compiler.proxy import ArrayFunction, ProxyBackend
from ..._core import dtypes, layout
from ..._core.backend import Array, Backend, HostArray, Runner
from ..._core.cancellation import check_cancelled
from ..._core.dtypes import DType
from ..._core.errors import CancelledError, DeviceError
from ..._core.mirrors import Allocation, mirrored
from ..._core.op import Op, View
from ..._core.shapes import Shape, Spec
from ..._core.symbolic import FreeSymbol, Symbol
from ..._files.programs import Portable
from ..._ir.traced import Traced
from ..worker import T
from .service import Payload, Reference, Request, Session, abandon

P = ParamSpec("P")
F = TypeVar("F", bound="distributed.Future | concurrent.futures.Future[Any]")
SILENCE = 15.0  # seconds without a heartbeat, after which a worker counts as dead
_POLL = 0.25
_INLINE = 1 << 16  # larger arrays go to the worker without passing through the scheduler


class RemoteHandle(Allocation):
    """The worker frees what it stands for soon after this dies."""

    __slots__ = ("_freed", "number")

    def __init__(self, backend: RemoteBackend) -> None:
        self.number, self._freed, self.mirrors = next(backend.numbers), backend.freed, ()

    def __del__(self) -> None:
        self._freed.append(self.number)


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


def aside(function: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> concurrent.futures.Future[T]:
    """Starts a call of Dask's that would wait for a frozen worker for as long as its socket stays open."""
    outcome: concurrent.futures.Future[T] = concurrent.futures.Future()

    def run() -> None:
        try:
            outcome.set_result(function(*arguments, **options))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="gputensor transfer", daemon=True).start()
    return outcome


class RemoteBackend(ProxyBackend):
    def __init__(
        self,
        client: distributed.Client,
        worker: str,
        heartbeats: Callable[[], dict[str, float]],
        device: str | None,
        turn: int,
    ) -> None:
        super().__init__()
        self.client, self.worker, self._heartbeats = client, worker, heartbeats
        self.numbers, self.freed = itertools.count(1), collections.deque[int]()
        self._name = uuid.uuid4().hex
        self.last_beat: float | None = None
        self._heard_at = 0.0  # by this process's clock
        # As an actor, Dask neither moves it nor spills it.
        self._session = self._wait(self._submit(Session, "session", self._name, device, turn, actor=True))
        self.inner, self.description = self.ask("describe")

    def _submit(
        self, function: Callable[..., object], label: str, *arguments: object, **options: object
    ) -> distributed.Future:
        if self.death is None and self.client.status != "running":
            self.death = "the connection to its cluster is closed"
        self._refuse_if_dead()
        key = f"gputensor_{label}-{uuid.uuid4().hex}"
        return self.client.submit(function, *arguments, key=key, workers=[self.worker], retries=0, **options)

    def _refuse_if_dead(self) -> None:
        if self.death is not None:
            raise DeviceError(f"the worker {self.worker} is gone, and its tensors with it: {self.death}")

    def look(self) -> bool:
        """Whether the worker is alive, as far as its scheduler can tell."""
        if self.death is None:
            try:
                beat = self._heartbeats().get(self.worker)
            except Exception as error:
                self.death = f"its scheduler does not answer ({error!r})"
                return False
            if beat is None:
                self.death = "it has left the cluster, or was killed"
            elif beat != self.last_beat:
                self.last_beat, self._heard_at = beat, time.monotonic()
            elif time.monotonic() - self._heard_at > SILENCE:
                self.death = f"it has sent no heartbeat for {SILENCE:.0f} s"
        return self.death is None

    def _check_alive(self, others: Sequence[RemoteBackend]) -> None:
        for backend in (self, *others):
            backend.look()
            backend._refuse_if_dead()

    def _wait(self, future: F, *others: RemoteBackend) -> F:
        """Until a task, or a call that was put aside, is done. It depends on these other workers too."""
        try:
            while not future.done():
                with contextlib.suppress(TimeoutError):
                    future.exception(_POLL)
                    break
                check_cancelled()
                self._check_alive(others)
            if getattr(future, "status", None) != "finished":
                future.result(SILENCE)
        except BaseException as error:
            if isinstance(future, distributed.Future):
                future.release()
            if isinstance(error, (distributed.KilledWorker, distributed.CancelledError, OSError)):
                self._check_alive(others)
            if isinstance(error, (distributed.KilledWorker, distributed.CancelledError)):
                raise DeviceError(f"the worker {self.worker} could not finish a task: {error!r}") from error
            raise
        return future

    @contextlib.contextmanager
    def _request(
        self, method: str, *arguments: object, needs: Sequence[distributed.Future] = ()
    ) -> Iterator[distributed.Future]:
        """Its future, which is to be waited for inside."""
        ticket, freed = next(self.numbers), []
        with contextlib.suppress(IndexError):
            while True:
                freed.append(self.freed.popleft())
        try:
            yield self._submit(Request(self._name, ticket, freed, method, arguments), method, *needs)
        except BaseException as error:
            self.freed.extend(freed)  # the worker may never have heard
            if isinstance(error, CancelledError) or not isinstance(error, Exception):
                aside(self.client.run, abandon, self._name, ticket, workers=[self.worker])
            raise

    def do(self, method: str, *arguments: object, needs: Sequence[distributed.Future] = ()) -> distributed.Future:
        with self._request(method, *arguments, needs=needs) as future:
            return self._wait(future)

    def ask(self, method: str, *arguments: object) -> Any:
        """Fetching the result is a second round trip."""
        future = self.do(method, *arguments)
        try:
            return self._wait(aside(future.result)).result()
        finally:
            future.release()

    def close(self) -> None:
        self.death, self._session = self.death or "its cluster has been closed", None

    def lower(self, op: Op) -> Runner:
        if isinstance(op, View):
            return functools.partial(_view, op)

        def run(*arrays: Array, **attributes: object) -> RemoteArray | tuple[RemoteArray, ...]:
            found = op.infer(*arrays, **attributes)
            specs = [] if found is None else [found] if isinstance(found, Spec) else found
            handles = [RemoteHandle(self) for _ in specs]
            request = "apply", op.name, list(map(reference, arrays)), attributes, [each.number for each in handles]
            shapes = [spec.shape for spec in specs]
            if any(type(size) is Symbol for shape in shapes for size in shape):  # it depends on the values
                shapes = self.ask(*request)
            else:
                self.do(*request)
            results = tuple(map(RemoteArray, handles, shapes, [spec.dtype for spec in specs]))
            return results[0] if isinstance(found, Spec) else results

        return run

    def compile_program(self, traced: Traced, parameters: Sequence[FreeSymbol]) -> ArrayFunction:
        function, unsent = RemoteHandle(self), [Portable.of(traced, parameters)]
        specs = [node.spec for node in traced.program.outputs[: traced.count]]

        def run(arrays: Sequence[Array], floats: Sequence[float]) -> list[RemoteArray]:
            handles = [RemoteHandle(self) for _ in specs]
            operands, numbers = list(map(reference, arrays)), [each.number for each in handles]
            self.do("call", function.number, next(iter(unsent), None), operands, list(floats), numbers)
            unsent.clear()
            return [RemoteArray(handle, *spec) for handle, spec in zip(handles, specs)]

        return run

    def from_host(self, host: HostArray) -> RemoteArray:
        handle, payload = RemoteHandle(self), tuple(Payload.of(host))
        if host.nbytes <= _INLINE:
            self.do("put", handle.number, payload)
        else:
            try:
                self._refuse_if_dead()
                sent = self._wait(aside(self.client.scatter, [payload], [self.worker], hash=False, timeout=2))
            except (OSError, TimeoutError) as error:
                raise DeviceError(f"the worker {self.worker} did not take a tensor: {error!r}") from error
            self.do("put", handle.number, needs=sent.result())
        return RemoteArray(handle, host.shape, dtypes.as_dtype(host.dtype))

    def to_host(self, array: Array) -> HostArray:
        if type(array) is np.ndarray:
            return array
        host = Payload(*self.ask("get", reference(array))).array()
        return host if host.flags.writeable and host.flags.aligned else host.copy()

    def mirror(self, array: Array) -> HostArray:
        assert type(array) is RemoteArray
        place = array.shape, array.dtype, array.strides, array.offset
        return mirrored(self, array.handle, lambda handle: RemoteArray(handle, *place))

    def receive(self, array: Array, source: Backend) -> Array:
        if source is self:
            return self.copy(array)
        if not isinstance(source, RemoteBackend) or source.client is not self.client:
            return super().receive(array, source)
        # Dask takes the result of one task straight to the worker that needs it.
        handle = RemoteHandle(self)
        with (
            source._request("get", reference(array)) as offered,
            self._request("put", handle.number, needs=[offered]) as taken,
        ):
            self._wait(taken, source)
        return RemoteArray(handle, array.shape, array.dtype)

    def address(self, array: Array) -> int:
        return (array.handle.number << 56) + array.offset if type(array) is RemoteArray else 0

    def synchronize(self) -> None:
        self.do("ask", "synchronize")

    def memory_stats(self) -> dict[str, int]:
        return self.ask("ask", "memory_stats")  # type: ignore[no-any-return]

    def empty_cache(self) -> None:
        self.do("ask", "empty_cache")
