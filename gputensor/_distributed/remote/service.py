"""What runs on a worker.

Tensors stay in a session here, and are not Dask's results: those it may copy, spill or compute again, and ours
are written in place. A session is itself a result, so Dask frees it when its client has gone.
"""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import dask.config
import distributed
import numpy as np

from ..._api import updates
from ..._backends.cpu.memory import pool
from ..._core import dtypes
from ..._core.backend import HostArray
from ..._core.device import Device, devices
from ..._core.errors import DeviceError
from ..._core.op import Attributes
from ..._core.settings import default_device, using
from ..._core.shapes import Shape
from ..._core.tensor import CONSTANT, Tensor, wrap
from ..._files.programs import Portable
from ..._ops import basic, everything
from ..._version import __version__
from ..worker import Task

_sessions: weakref.WeakValueDictionary[str, Session] = weakref.WeakValueDictionary()
_variables: dict[tuple[str, str], Tensor] = {}
_one_at_a_time = threading.RLock()  # which makes every request atomic, whatever threads the worker has


class Reference(NamedTuple):
    """A view of a tensor in the session."""

    number: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str


class Payload(NamedTuple):
    """An array as bytes, which Dask sends without a copy whatever the dtype."""

    data: HostArray
    shape: tuple[int, ...]
    dtype: str

    @classmethod
    def of(cls, host: HostArray) -> Payload:
        native = np.asarray(host, dtypes.as_dtype(host.dtype), order="C")
        return cls(native.reshape(-1).view(np.uint8), host.shape, native.dtype.name)

    def array(self) -> HostArray:
        return np.asarray(self.data).view(dtypes.as_dtype(self.dtype)).reshape(self.shape)


Sent: TypeAlias = Reference | Payload  # an operand, as it reaches a worker


class Dropped(NamedTuple):
    """What a client has no more use for. Each request repeats it until one has arrived."""

    tensors: set[int]
    requests: set[int]  # those that it stopped waiting for, which must not run after a later one


def versions() -> dict[str, str]:
    return {"gputensor": __version__, "numpy": np.__version__}


def _obey_memory_limit(worker: distributed.Worker) -> None:
    if limit := worker.memory_manager.memory_limit:
        pool.restrict(limit)
        if worker.nanny and (fatal := dask.config.get("distributed.worker.memory.terminate")):
            used = worker.monitor.get_process_memory
            pool.headroom = lambda: fatal * limit - used()


class Session:
    """One client's tensors and compiled functions. Each request is a method."""

    def __init__(self, name: str, device: str | None, turn: int) -> None:
        if device == "cuda":  # workers on one machine share its GPUs out
            gpus = devices()[1:]
            device = str(gpus[turn % len(gpus)]) if gpus else device
        self.device = default_device() if device is None else Device(device)
        self.held: dict[int, Any] = {}  # tensors and compiled functions
        self.tasks: dict[int, Task[object]] = {}  # requests that have begun, or were abandoned before they could
        _sessions[name] = self
        _obey_memory_limit(distributed.get_worker())

    def abandon(self, ticket: int) -> None:
        self.tasks.setdefault(ticket, Task(lambda: None)).cancel()

    def drop(self, dropped: Dropped) -> None:
        for ticket in dropped.requests:
            self.abandon(ticket)
        for number in dropped.tensors:
            self.held.pop(number, None)

    def _tensor(self, given: Sent) -> Tensor:
        if isinstance(given, Payload):
            return wrap(given.array(), self.device, CONSTANT)
        if given.number not in self.held:
            raise DeviceError("this worker has lost the tensor")
        whole, dtype = self.held[given.number], dtypes.as_dtype(given.dtype)
        array = whole._array
        if (0, array.shape, array.strides, array.dtype) == (*given[1:4], dtype):
            return wrap(array, self.device)
        return wrap(self.device._backend.strided(array, *given[1:4], dtype), self.device)

    def describe(self) -> tuple[str, str]:
        return str(self.device), self.device._backend.description

    def apply(self, name: str, operands: Sequence[Sent], attributes: Attributes, numbers: Sequence[int]) -> list[Shape]:
        if (op := everything().get(name)) is None:
            raise DeviceError(f"this worker has no op {name!r}; use cluster.client.run(gt.ops.load_library, library)")
        found = op.execute(tuple(map(self._tensor, operands)), attributes)
        results = () if found is None else found if type(found) is tuple else (found,)
        self.held.update(zip(numbers, results, strict=True))
        return [result.shape for result in results]

    def call(
        self,
        function: int,
        program: Portable | None,
        operands: Sequence[Sent],
        floats: list[float],
        numbers: Sequence[int],
    ) -> None:
        if program is not None:
            self.held[function] = program.on(self.device)
        self.held.update(zip(numbers, self.held[function](list(map(self._tensor, operands)), floats), strict=True))

    def put(self, number: int, payload: tuple[HostArray, Shape, str]) -> None:
        host, backend = Payload(*payload).array(), self.device._backend
        array = backend.from_host(host)
        self.held[number] = wrap(backend.copy(array) if array is host else array, self.device)

    def get(self, reference: Reference) -> tuple[object, ...]:
        # A copy, since Dask sends it later, when the tensor may have been written.
        return tuple(Payload.of(basic.copy(self._tensor(reference)).numpy()))

    def ask(self, method: str) -> object:
        return getattr(self.device._backend, method)()

    def variable(self, key: tuple[str, str], number: int, initial: Reference | None) -> tuple[Shape, str] | None:
        if initial is not None and key not in _variables:
            _variables[key] = basic.copy(self._tensor(initial))
        if (found := _variables.get(key)) is None:
            return None
        if found.device is not self.device:
            raise DeviceError(
                f"the variable is on this worker's {found.device}, and this client uses its {self.device}"
            )
        self.held[number] = found
        return found.shape, found.dtype.name

    def update(self, target: Reference, value: Sent, adds: bool) -> None:
        x, given = self._tensor(target), self._tensor(value)
        updates.update("add", x, given) if adds else basic.assign(x, given)


class Request:
    """A call of a session's method. Dask takes it for a function, and so does not search through its arguments."""

    def __init__(self, session: str, ticket: int, dropped: Dropped, method: str, arguments: tuple[object, ...]) -> None:
        self._parts, self._ticket = (session, dropped, method, arguments), ticket

    def __call__(self, *from_dask: object) -> object:
        name, dropped, method, arguments = self._parts
        with _one_at_a_time:
            if (session := _sessions.get(name)) is None:
                raise DeviceError("this worker has restarted, and lost its tensors")
            session.drop(dropped)
            function = functools.partial(getattr(session, method), *arguments, *from_dask)
            with using(session.device):
                task = session.tasks.setdefault(self._ticket, Task(function))
            task.run()
            del session.tasks[self._ticket]
            return task.result()


def abandon(name: str, ticket: int) -> None:
    """Stops a request that its client no longer waits for. Dask cannot stop a task, so this runs beside them."""
    if (session := _sessions.get(name)) is not None:
        session.abandon(ticket)


def relieve(name: str, dropped: Dropped) -> None:
    """Gives memory back on a worker that Dask has paused for lack of it, and that therefore starts no request."""
    if _one_at_a_time.acquire(blocking=False):  # this is the worker's event loop
        try:
            if (session := _sessions.get(name)) is not None:
                session.drop(dropped)
        finally:
            _one_at_a_time.release()
    pool.shrink(0)
