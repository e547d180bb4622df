"""The bare `Tensor`: a view of shared memory on a device. Higher layers add its methods and operators."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, TypeAlias

import numpy as np

from . import dtypes
from .backend import Array
from .device import Device, cpu, unpickled_device
from .dispatch import OPS, Transform, innermost, intercepted, refuse_tracked
from .dtypes import DType, HostArray, Number
from .fp_errors import ignore_fp_errors
from .placeholder import Placeholder
from .shapes import Shape
from .storage import Storage, copy_out
from .symbolic import SymNumber, free_symbols

if TYPE_CHECKING:
    from .methods import Methods
    from .op import Attributes, View
else:
    Methods = object

# A tensor's flags. Once it has been made, only its own methods change them.
READ_ONLY = 1
SCALAR = 2  # if 0-d, acts as a NumPy scalar: `+=` rebinds it, and it has no views
FROM_LEGACY_CAPSULE = 4  # read-only only because its producer could not say; it may leave the same way
CONSTANT = 8  # a number on its way into an op, whose array is on the host whatever the device
INHERITED = READ_ONLY | FROM_LEGACY_CAPSULE


class Link(NamedTuple):
    """How a view came from its base. Transforms follow links, so views see writes made through others."""

    base: Tensor
    op: View
    attributes: Attributes
    depth: int


class Tensor(Methods):
    """An n-dimensional array on a device. Make one with `asarray`, `zeros`, `from_dlpack` and the like."""

    __module__ = "gputensor"
    __slots__ = ("__weakref__", "_array", "_device", "_flags", "_layout", "_link", "_marks", "_storage")
    _array: Array
    _device: Device
    _flags: int
    _layout: Any  # what compiled functions have found its shape, strides and flags to be, until one changes
    _link: Link | None
    _marks: dict[Transform, Any] | None
    _storage: Storage | None

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("Tensor cannot be called: use gputensor.asarray(values) or gputensor.empty(shape)")

    @property
    def shape(self) -> Shape:
        """The size of each dimension."""
        return self._array.shape

    @property
    def dtype(self) -> DType:
        """The type of the elements, as a NumPy dtype."""
        return self._array.dtype

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return self._array.ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._array.size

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

    @property
    def _is_read_only(self) -> bool:
        return bool(self._flags & READ_ONLY)

    @property
    def _is_exposed(self) -> bool:
        return self._storage is not None and self._storage.exposed

    @property
    def _traits(self) -> int:
        """The flags that a traced function's arguments and results carry."""
        return self._flags & (READ_ONLY | SCALAR)

    def _with_traits(self, traits: int) -> Self:
        self._flags, self._layout = self._flags & ~(READ_ONLY | SCALAR) | traits, None
        return self

    def _mark_scalar(self, scalar: bool = True) -> Self:
        self._flags, self._layout = self._flags | SCALAR * scalar, None
        return self

    def _mark_array(self) -> Self:
        self._flags, self._layout = self._flags & ~SCALAR, None
        return self

    def _freeze(self) -> Self:
        self._flags, self._layout = self._flags | READ_ONLY, None
        return self

    def _views(self) -> list[Link]:
        """The links that lead to it from its root, which is no view."""
        links, link = [], self._link
        while link is not None:
            links.append(link)
            link = link.base._link
        return links[::-1]

    @property
    def _root(self) -> Tensor:
        return self if self._link is None else self._views()[0].base

    def _settle(self) -> None:
        if isinstance(array := self._array, Placeholder):
            array.wait()

    def _read(self, action: str) -> HostArray:
        """The values, for code that will neither keep them nor write to them."""
        if innermost.get() is None and type(array := self._array) is np.ndarray:
            return array
        if innermost.get() is not None or isinstance(self._array, Placeholder):
            if (known := intercepted(operator.methodcaller("value_of", self))) is not None:
                return known  # type: ignore[no-any-return]
            refuse_tracked(self, action, reading=True)
        return self._device._backend.to_host(self._array)

    def _share(self) -> Storage:
        storage = Storage()
        if self._storage is None:  # checked last, so that two threads cannot end up with one each
            self._storage = storage
        return self._storage

    def _expose(self) -> None:
        """Notes that another library is about to get its memory."""
        if not self._flags & READ_ONLY:
            storage = self._storage or self._share()
            storage.exposed = True
            storage.prepare_write(self)

    def _saved(self) -> Tensor:
        """A snapshot that is safe from other libraries' writes too."""
        if not self._is_exposed or isinstance(self._array, Placeholder):
            return self._snapshot()
        copy_out(snapshot := wrap(self._array, self._device, READ_ONLY))
        return snapshot

    def _snapshot(self) -> Tensor:
        if self._flags & CONSTANT:
            return self
        snapshot = wrap(self._array, self._device, READ_ONLY)
        storage = snapshot._storage = self._storage or self._share()
        if not isinstance(self._array, Placeholder) or self._array.concrete:  # a trace's values never change
            storage.keep(snapshot)
        return snapshot

    def __reduce__(self) -> tuple[object, ...]:
        refuse_tracked(self, "pickle")
        return _unpickle, (self._device._backend.to_host(self._array), str(self._device), self._is_scalar)


class SupportsDLPack(Protocol):
    def __dlpack_device__(self) -> tuple[int, int]: ...


TensorLike: TypeAlias = Tensor | Number | np.generic | HostArray | Sequence[Any] | SupportsDLPack

_new = object.__new__


def extension(methods: type) -> None:
    """Moves the methods of a subclass to its base, which lies in a layer below those that they need."""
    (base,) = methods.__bases__
    for name, method in vars(methods).items():
        if hasattr(method, "__get__") and name not in ("__dict__", "__weakref__"):
            setattr(base, name, method)
            if getattr(method, "__qualname__", "").startswith(methods.__name__):
                method.__qualname__ = f"{base.__name__}.{name}"


def wrap(data: Array, device: Device, flags: int = 0) -> Tensor:
    """A tensor over an array that no other tensor holds."""
    tensor = _new(Tensor)
    tensor._array, tensor._device, tensor._flags = data, device, flags
    tensor._layout = tensor._link = tensor._marks = tensor._storage = None
    return tensor


class _Varying(NamedTuple):
    """The array of a number that differs between the components of a parallel device."""

    number: SymNumber
    dtype: DType
    shape: Shape = ()
    strides: Shape = ()
    ndim: int = 0
    size: int = 1


def constant(value: Number | np.generic | HostArray | SymNumber, dtype: DType, device: Device) -> Tensor:
    """A number as an operand of an elementwise op or a write. It takes no device memory."""
    if isinstance(value, SymNumber):
        if not value.on_host:
            return value.operand(dtype, device)  # type: ignore[no-any-return]
        if (found := intercepted(operator.methodcaller("number", value, dtype, device))) is not None:
            return found  # type: ignore[no-any-return]
        if device._backend.components and not free_symbols(value):
            return wrap(_Varying(value, dtype), device, CONSTANT)
    return wrap(ignore_fp_errors().run(np.array, value, dtype), device, CONSTANT)


def _unpickle(host: HostArray, device: str, scalar: bool) -> Tensor:
    # Pickles refer to this function by its module and name, so neither may change.
    x, target = wrap(host.view(dtypes.as_dtype(host.dtype)), cpu()), unpickled_device(device)
    tensor: Tensor = OPS["copy"](x) if target is cpu() else OPS["transfer"](x, device=target, source=cpu())
    return tensor._mark_scalar(scalar)
