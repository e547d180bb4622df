"""What a worker keeps for its clients, and what they can ask it to do.

Tensors stay in a session here, and are not Dask's results: those it may copy, spill or compute again, and ours
are written in place. A session is itself a result, so Dask frees it when its client has gone.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..._api import updates
from ..._core import dtypes
from ..._core.backend import HostArray
from ..._core.device import Device, devices
from ..._core.errors import DeviceError
from ..._core.op import Attributes
from ..._core.settings import default_device
from ..._core.shapes import Shape
from ..._core.tensor import CONSTANT, Tensor, wrap
from ..._files.programs import Portable
from ..._ops import basic, everything
from ..._version import __version__

_sessions: weakref.WeakValueDictionary[str, Session] = weakref.WeakValueDictionary()
_variables: dict[bytes, Tensor] = {}  # by a token, which is new each time that a name is created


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


class _Deleted(NamedTuple):
    """Takes a variable's place in the sessions that had opened it."""

    name: str


def versions() -> dict[str, str]:
    return {"gputensor": __version__, "numpy": np.__version__}


class Session:
    """One client's tensors and compiled functions. Each request is a method."""

    def __init__(self, name: str, device: str | None, turn: int) -> None:
        if device == "cuda":  # workers on one machine share its GPUs out
            gpus = devices()[1:]
            device = str(gpus[turn % len(gpus)]) if gpus else device
        self.device = default_device() if device is None else Device(device)
        self.held: dict[int, Any] = {}  # tensors and compiled functions
        _sessions[name] = self

    def drop(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            self.held.pop(number, None)

    def _tensor(self, given: Sent) -> Tensor:
        if isinstance(given, Payload):
            return wrap(given.array(), self.device, CONSTANT)
        if given.number not in self.held:
            raise DeviceError("this worker has lost the tensor")
        whole, dtype = self.held[given.number], dtypes.as_dtype(given.dtype)
        if type(whole) is _Deleted:
            raise DeviceError(f"the variable {whole.name!r} has been deleted")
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

    def loaded(self, payload: Payload, *, briefly: bool = False) -> Tensor:
        """One that is only read `briefly` may stay in Dask's buffer."""
        host, backend = payload.array(), self.device._backend
        array = backend.from_host(host)
        copies = array is host and not (briefly and host.flags.aligned)
        return wrap(backend.copy(array) if copies else array, self.device)

    def copied(self, given: Sent) -> Tensor:
        return basic.copy(self._tensor(given))

    def put(self, number: int, payload: Payload) -> None:
        self.held[number] = self.loaded(payload)

    def get(self, reference: Reference) -> Payload:
        # A copy, since Dask sends it later, when the tensor may have been written.
        return Payload.of(self.copied(reference).numpy())

    def ask(self, method: str) -> object:
        return getattr(self.device._backend, method)()

    def create_variable(self, token: bytes, initial: Reference) -> None:
        _variables[token] = self.copied(initial)

    def delete_variable(self, token: bytes, name: str) -> None:
        if (found := _variables.pop(token, None)) is not None:
            for session in [each for ref in _sessions.valuerefs() if (each := ref()) is not None]:
                session.held.update({number: _Deleted(name) for number, x in session.held.items() if x is found})

    def open_variable(self, token: bytes, number: int) -> tuple[Shape, str] | None:
        if (found := _variables.get(token)) is None:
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
