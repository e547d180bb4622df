"""A worker's device. Each op is one task, which is waited for; views are only arithmetic here."""

from __future__ import annotations

import concurrent.futures
import contextlib
import functools
import itertools
import math
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ParamSpec, TypeAlias, TypeVar, cast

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
from .health import Health, Report
from .service import Dropped, Payload, Reference, Request, Session, abandon, relieve

P = ParamSpec("P")
Awaited: TypeAlias = "distributed.Future | concurrent.futures.Future[Any]"
F = TypeVar("F", bound=Awaited)
SILENCE = 15.0  # seconds that a call waits for a silent or paused worker; a scheduler gets twice as long
_POLL = 0.25
_INLINE = 1 << 16  # larger arrays go to the worker without passing through the scheduler


class RemoteHandle(Allocation):
    """The worker frees what it stands for soon after this dies."""

    __slots__ = ("_freed", "number")

    def __init__(self, backend: RemoteBackend) -> None:
        self.number, self._freed, self.mirrors = next(backend.numbers), backend.dropped.tensors, ()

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
    def __init__(self, client: distributed.Client, worker: str, device: str | None, turn: int) -> None:
        super().__init__()
        self.client, self.worker, self.health = client, worker, Health(client, worker)
        self.numbers, self.dropped = itertools.count(1), Dropped(set(), set())
        self._name = uuid.uuid4().hex
        self._relief: concurrent.futures.Future[object] | None = None
        self._session: distributed.Future | None = None
        # As an actor, Dask neither moves it nor spills it.
        self._session = self._wait(self._submit(Session, "session", self._name, device, turn, actor=True))
        self.inner, self.description = self.ask("describe")

    @property
    def death(self) -> str | None:  # type: ignore[override]
        return self.health.death

    def _submit(
        self, function: Callable[..., object], label: str, *arguments: object, **options: object
    ) -> distributed.Future:
        if self.death is None and self.client.status != "running":
            self.health.death = "the connection to its cluster is closed"
        self._refuse_if_dead()
        key = f"gputensor_{label}-{uuid.uuid4().hex}"
        return self.client.submit(function, *arguments, key=key, workers=[self.worker], retries=0, **options)

    def _refuse_if_dead(self) -> None:
        if self.death is not None:
            raise DeviceError(f"the worker {self.worker} is gone, and its tensors with it: {self.death}")

    def look(self, known: Mapping[str, Report] | None = None) -> bool:
        """Whether the worker is there and is being heard from, by what its scheduler says or has just said."""
        if self.death is None and self._session is not None and self._session.cancelled():
            self.health.death = "the connection to its cluster was lost"  # and Dask has made a new one
        if self.death is None:
            self.health.look(SILENCE) if known is None else self.health.note(known.get(self.worker), SILENCE)
        return self.death is None and self.health.silence is None

    def _dropped_so_far(self) -> Dropped:
        return Dropped(self.dropped.tensors.copy(), self.dropped.requests.copy())

    def _watch(self, future: Awaited, waited: float) -> None:
        """Raises if there is no point in waiting any longer for this worker's part."""
        self.look()
        self._refuse_if_dead()
        if self.health.paused and (self._relief is None or self._relief.done()):
            self._relief = aside(self.client.run, relieve, self._name, self._dropped_so_far(), workers=[self.worker])
        held_up = isinstance(future, distributed.Future) and not future.done()  # a paused worker still sends data
        trouble = self.health.silence or (self.health.pause if held_up else None)
        if trouble and waited > SILENCE / 3:  # what earlier calls found may be about to end
            raise DeviceError(
                f"the worker {self.worker} is not responding: {trouble}. It keeps its tensors, and can be used again "
                "once it responds. If this call writes to a tensor, it may or may not have done so"
            )

    def _wait(self, future: F, *sources: tuple[RemoteBackend, distributed.Future]) -> F:
        """Until a task, or a call that was put aside, is done. It depends on these other workers' tasks too."""
        parts, start = [(self, future), *sources], time.monotonic()
        try:
            while not future.done():
                with contextlib.suppress(TimeoutError):
                    future.exception(_POLL)
                    break
                check_cancelled()
                for backend, part in parts:
                    backend._watch(part, time.monotonic() - start)
            if getattr(future, "status", None) != "finished":
                future.result(2 * SILENCE)
        except BaseException as error:
            if isinstance(future, distributed.Future):
                future.release()
            if isinstance(error, (distributed.KilledWorker, distributed.CancelledError, OSError)):
                for backend, _ in parts:
                    backend.look()
                    backend._refuse_if_dead()
            if isinstance(error, (distributed.KilledWorker, distributed.CancelledError)):
                raise DeviceError(f"the worker {self.worker} could not finish a task: {error!r}") from error
            raise
        return future

    @contextlib.contextmanager
    def _request(
        self, method: str, *arguments: object, needs: Sequence[distributed.Future] = ()
    ) -> Iterator[distributed.Future]:
        """Its future, which is to be waited for inside."""
        ticket, dropped = next(self.numbers), self._dropped_so_far()
        try:
            yield self._submit(Request(self._name, ticket, dropped, method, arguments), method, *needs)
        except BaseException as error:
            stopped_waiting = isinstance(error, (CancelledError, DeviceError)) or not isinstance(error, Exception)
            if stopped_waiting and self.death is None:
                self.dropped.requests.add(ticket)
                aside(self.client.run, abandon, self._name, ticket, workers=[self.worker])
            raise
        self.health.recover()
        self.dropped.tensors.difference_update(dropped.tensors)
        self.dropped.requests.difference_update(dropped.requests)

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
        self.health.death, self._session = self.death or "its cluster has been closed", None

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

    def _scatter(self, payload: tuple[object, ...]) -> list[distributed.Future]:
        while True:
            self._refuse_if_dead()
            try:
                sent = self._wait(aside(self.client.scatter, [payload], [self.worker], hash=False, timeout=2))
            except OSError as error:
                if not (isinstance(error, TimeoutError) and self.health.paused):
                    raise DeviceError(f"the worker {self.worker} did not take a tensor: {error!r}") from error
                self.do("describe")  # Dask sends nothing to a paused worker, and this waits until it resumes
            else:
                return cast("list[distributed.Future]", sent.result())

    def from_host(self, host: HostArray) -> RemoteArray:
        handle, payload = RemoteHandle(self), tuple(Payload.of(host))
        if host.nbytes <= _INLINE:
            self.do("put", handle.number, payload)
        else:
            self.do("put", handle.number, needs=self._scatter(payload))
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
            self._wait(taken, (source, offered))
        return RemoteArray(handle, array.shape, array.dtype)

    def address(self, array: Array) -> int:
        return (array.handle.number << 56) + array.offset if type(array) is RemoteArray else 0

    def synchronize(self) -> None:
        self.do("ask", "synchronize")

    def memory_stats(self) -> dict[str, int]:
        return self.ask("ask", "memory_stats")  # type: ignore[no-any-return]

    def reset_peak_memory(self) -> None:
        self.do("ask", "reset_peak_memory")

    def empty_cache(self) -> None:
        self.do("ask", "empty_cache")
