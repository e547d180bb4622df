"""`Tensor`: a view of shared memory on a device."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

import gputensor as gt

from . import dtypes, printing
from .backend import Array, HostArray
from .deferred import Abstract, Deferred, atoms
from .device import Device, DeviceLike, cpu
from .dispatch import Transform, active_trace, innermost, refuse_tracked
from .dtypes import DType, DTypeLike, Number
from .methods import Methods
from .operators import Operators
from .pending import Pending
from .quiet import quiet
from .shapes import Shape
from .storage import Storage

if TYPE_CHECKING:
    from .op import Attributes, View

READ_ONLY = 1
SCALAR = 2  # if 0-d, acts as a NumPy scalar: `+=` rebinds it, and it has no views
FROM_LEGACY_CAPSULE = 4  # read-only only because its producer could not say; it may leave the same way
CONSTANT = 8  # a number on its way into an op, whose array is on the host whatever the device
INHERITED = READ_ONLY | FROM_LEGACY_CAPSULE

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")


class Link(NamedTuple):
    """How a view came from its base. Transforms follow links, so views see writes made through others."""

    base: Tensor
    op: View
    attributes: Attributes
    depth: int


class Tensor(Operators, Methods):
    """An n-dimensional array on a device. Make one with `asarray`, `zeros`, `from_dlpack` and the like."""

    __module__ = "gputensor"
    __slots__ = ("__weakref__", "_array", "_device", "_flags", "_link", "_marks", "_storage")
    _array: Array
    _device: Device
    _flags: int
    _link: Link | None
    _marks: dict[Transform, Any] | None
    _storage: Storage | None

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("Tensor cannot be called: use gputensor.asarray(values) or gputensor.empty(shape)")

    @property
    def shape(self) -> Shape:
        """The size of each dimension."""
        return self._array.shape  # type: ignore[no-any-return]

    @shape.setter
    def shape(self, shape: object) -> NoReturn:
        raise AttributeError("a tensor's shape cannot be assigned; use x = x.reshape(shape), which is a view too")

    @property
    def dtype(self) -> DType:
        """The type of the elements, as a NumPy dtype."""
        return self._array.dtype  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return self._array.ndim  # type: ignore[no-any-return]

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._array.size  # type: ignore[no-any-return]

    @property
    def device(self) -> Device:
        """Where the elements are."""
        return self._device

    @property
    def _is_scalar(self) -> bool:
        return bool(self._flags & SCALAR) and not self._array.ndim

    @property
    def _is_constant(self) -> bool:
        return bool(self._flags & CONSTANT)

    def _share(self) -> Storage:
        storage = Storage()
        if self._storage is None:  # checked last, so that two threads cannot end up with one each
            self._storage = storage
        return self._storage

    def _snapshot(self) -> Tensor:
        if self._flags & CONSTANT:
            return self
        snapshot = wrap(self._array, self._device, READ_ONLY)
        storage = snapshot._storage = self._storage or self._share()
        if type(self._array) is not Abstract:  # a trace's values never change
            storage.keep(snapshot)
        return snapshot

    def to_device(self, device: DeviceLike, /, *, stream: Any = None) -> Tensor:
        """This tensor if it is on the device already, and a copy there if not. `stream` is as for `Context`."""
        if stream is None:
            return gt.astype(self, self.dtype, copy=False, device=Device(device))
        with gt.Context(self._device if Device(device) is cpu() else device, stream=stream):
            return self.to_device(device)

    # Reading values. Each of these waits for the device.

    def _settle(self) -> None:
        if type(array := self._array) is Pending:
            array.wait()

    def _read(self, action: str) -> HostArray:
        if innermost.get() is not None or type(self._array) is Pending:
            refuse_tracked(self, action, reading=True)
        return self._device._backend.to_host(self._array)

    def numpy(self) -> HostArray:
        """The values as a NumPy array, which shares a CPU tensor's memory and is a copy of a GPU tensor's."""
        host = self._read("numpy()")
        if host is self._array:
            host = host.view()
            if self._flags & READ_ONLY:
                host.flags.writeable = False
        return host

    def __array__(self, dtype: DTypeLike = None, copy: bool | None = None) -> HostArray:
        refuse_tracked(self, "numpy.asarray")
        if self._device is cpu():
            return np.array(self.numpy(), dtype, copy=copy)
        if copy is False:
            raise ValueError(f"a tensor on {self._device} cannot become a NumPy array without a copy")
        host = np.asarray(self.numpy(), dtype)
        host.flags.writeable = bool(copy)  # a write that was meant for the tensor must not vanish
        return host

    def tolist(self) -> Any:
        """The values as nested lists of Python numbers."""
        return self.numpy().tolist()

    def item(self, *index: Any) -> Any:
        """The only element as a Python number, or the one at a flat index or a tuple of indices."""
        if index:
            index = index[0] if len(index) == 1 and isinstance(index[0], tuple) else index
            return (gt.reshape(self, (-1,))[index] if len(index) == 1 else self[index]).item()
        if self._array.size != 1:
            raise ValueError(f"item: only a tensor of one element is a number; this one has shape {self.shape}")
        return self._read("item()").item()

    def _number(self, kind: str) -> Any:
        if self._array.ndim:
            raise TypeError(f"only a 0-d tensor converts to {kind}; this one has shape {self.shape}")
        return self._read(f"converting to {kind}").item()

    def __bool__(self) -> bool:
        if self._array.size != 1:
            raise ValueError(f"the truth value of a tensor of shape {self.shape} is ambiguous: use any() or all()")
        return bool(self._read("branching").item())

    def __int__(self) -> int:
        return int(self._number("an int"))

    def __float__(self) -> float:
        return float(self._number("a float"))

    def __complex__(self) -> complex:
        return complex(self._number("a complex number"))

    def __index__(self) -> int:
        if self.dtype.kind not in "iu":
            raise TypeError(f"only an integer tensor can be used as an index, not one of {self.dtype}")
        return operator.index(self._number("an index"))

    def __hash__(self) -> int:
        if not self._is_scalar:
            raise TypeError("unhashable type: 'Tensor' (only scalars, such as x[0] or x.sum(), can be hashed)")
        refuse_tracked(self, "hash")  # a cache would answer with the result for another tensor of equal value
        value = self.item()
        return hash(value) if value == value else 0

    def __round__(self, ndigits: int | None = None) -> Any:
        if ndigits is None:
            return round(self._number("a rounded int"))
        return self.round(ndigits)

    def __trunc__(self) -> int:
        return int(self)

    def __repr__(self) -> str:
        return printing.describe(self)

    def __str__(self) -> str:
        return printing.values(self)

    def __format__(self, spec: str) -> str:
        return format(self._number(f"the format {spec!r}"), spec) if spec else str(self)

    # The container protocols.

    def __len__(self) -> int:
        if not self._array.ndim:
            raise TypeError("len() of a 0-d tensor")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        if not self._array.ndim:
            raise TypeError("iteration over a 0-d tensor")
        return (self[index] for index in range(self.shape[0]))

    def __contains__(self, value: Any) -> bool:
        equal = self == value
        return isinstance(equal, Tensor) and bool(gt.any(equal))

    def __delitem__(self, key: object) -> NoReturn:
        raise ValueError("cannot delete a tensor's elements")

    def __copy__(self) -> Tensor:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        refuse_tracked(self, "pickle")
        return _unpickle, (self.numpy(), str(self._device), self._is_scalar)

    # Exchange with other libraries.

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version is not None and api_version not in API_VERSIONS:
            raise ValueError(f"Array API version {api_version!r} is not supported: use one of {API_VERSIONS}")
        return gt

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device._backend.dlpack_device()

    def __dlpack__(
        self,
        /,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        return gt._dlpack.export(self, stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return gt._dlpack.describe_cuda_array(self)


_new = object.__new__


def wrap(data: Array, device: Device, flags: int = 0) -> Tensor:
    """A tensor over an array that no other tensor holds."""
    tensor = _new(Tensor)
    tensor._array, tensor._device, tensor._flags = data, device, flags
    tensor._link = tensor._marks = tensor._storage = None
    return tensor


class _Varying(NamedTuple):
    """The array of a number that differs between the components of a parallel device."""

    number: Deferred
    dtype: DType
    shape: Shape = ()
    strides: Shape = ()
    ndim: int = 0
    size: int = 1


def constant(value: Number | np.generic | HostArray | Deferred, dtype: DType, device: Device) -> Tensor:
    """A number as an operand of an elementwise op or a write. It takes no device memory."""
    if isinstance(value, Deferred):
        if trace := active_trace():
            return trace.number(value, dtype, device)  # type: ignore[no-any-return]
        if device._backend.components and not atoms(value):
            return wrap(_Varying(value, dtype), device, CONSTANT)
    return wrap(quiet().run(np.array, value, dtype), device, CONSTANT)


def _unpickle(host: HostArray, device: str, scalar: bool) -> Tensor:
    # Pickles refer to this function by its module and name, so neither may change.
    tensor = gt.asarray(host, dtype=dtypes.as_dtype(host.dtype), device=device, copy=True)
    tensor._flags |= SCALAR if scalar else 0
    return tensor
