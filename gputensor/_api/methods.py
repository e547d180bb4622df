"""The methods of `Tensor`, but for those that are functions of `gputensor.numpy`."""

from __future__ import annotations

import dis
import math
import operator
import sys
from collections.abc import Iterator
from types import FrameType, ModuleType
from typing import Any, NoReturn

import numpy as np

from .. import _dlpack
from .._backends import cuda
from .._core.device import Device, DeviceLike, cpu
from .._core.dispatch import differentiating, innermost, refuse_tracked
from .._core.dtypes import DTypeLike, HostArray
from .._core.settings import using
from .._core.tensor import Tensor, TensorLike, extension
from .._ops import views
from . import direct, elementwise, printing, statistical
from .data_types import astype
from .linear_algebra import matrix_transpose
from .manipulation import reshape

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_PERCENT = [bytes((each.opcode, each.arg or 0)) for each in dis.Bytecode("a %= b % c") if each.opname == "BINARY_OP"]


def _number(x: Tensor, kind: str) -> Any:
    if x._array.ndim:
        raise TypeError(f"only a 0-d tensor converts to {kind}; this one has shape {x.shape}")
    return x._read(f"converting to {kind}").item()


def _constant(x: Tensor, kind: str) -> Any:
    """For the conversions that `math`, NumPy and SciPy make without being asked, which would lose a gradient."""
    if innermost.get() is not None and not _is_formatting(sys._getframe(1).f_back):
        refuse_tracked(x, f"converting to {kind}")
    return _number(x, kind)


def _is_formatting(caller: FrameType | None) -> bool:
    """Whether it is at a `%`. That of a string calls `__float__`, and has no other sign."""
    return caller is not None and caller.f_code.co_code[caller.f_lasti : caller.f_lasti + 2] in _PERCENT


def _reversed_axes(x: Tensor) -> Tensor:
    return x if x._is_scalar else views.permute_dims(x, axes=tuple(range(x._array.ndim))[::-1])


@extension
class _Methods(Tensor):
    @property
    def itemsize(self) -> int:
        """The bytes in one element."""
        return int(self._array.dtype.itemsize)

    @property
    def nbytes(self) -> int:
        """The bytes in all the elements."""
        return int(self.size * self.itemsize)

    @property
    def strides(self) -> tuple[int, ...]:
        """The bytes from one element to the next along each axis."""
        return tuple(self._array.strides)

    @property
    def base(self) -> Tensor | None:
        """The tensor whose memory this one views, or None."""
        return None if self._link is None else self._root

    T = property(direct.viewer(_reversed_axes), doc="A view with the axes reversed.")

    @property
    def mT(self) -> Tensor:
        """A view with the last two axes swapped."""
        return matrix_transpose(self)

    @property
    def real(self) -> Tensor:
        """The real parts, as a view."""
        return elementwise.real(self)

    @real.setter
    def real(self, value: TensorLike) -> None:
        elementwise.real(self)[...] = value

    @property
    def imag(self) -> Tensor:
        """The imaginary parts, as a view. Those of real numbers are read-only zeros."""
        return elementwise.imag(self)

    @imag.setter
    def imag(self, value: TensorLike) -> None:
        if self.dtype.kind != "c":
            raise TypeError(f"a tensor of {self.dtype} has no imaginary part to set")
        elementwise.imag(self)[...] = value

    def conj(self) -> Tensor:
        """The complex conjugates. A real tensor is its own."""
        return elementwise.conj(self) if self.dtype.kind == "c" else self

    conjugate = conj

    def is_integer(self) -> bool:
        """Whether a scalar is a whole number. It waits for the device."""
        return float(_number(self, "a float")).is_integer()

    def to_device(self, device: DeviceLike, /, *, stream: object = None) -> Tensor:
        """This tensor if it is on the device already, and a copy there if not. `stream` is as for `Context`."""
        if stream is None:
            return astype(self, self.dtype, copy=False, device=Device(device))
        gpu = self._device if Device(device) is cpu() else Device(device)
        with using(gpu, cuda.adopt_stream(stream, gpu)):
            return self.to_device(device)

    # Reading values. Each of these waits for the device.

    def numpy(self) -> HostArray:
        """The values as a NumPy array, which shares a CPU tensor's memory and is a copy of a GPU tensor's.

        While the tensor is being differentiated it is a read-only copy, since the gradient would miss a write.
        """
        host = self._read("numpy()")
        if differentiating((self,)) is not None:
            host = host.copy() if host is self._array else host
            host.flags.writeable = False
        elif host is self._array:
            self._expose()
            host = host.view()
            if self._is_read_only:
                host.flags.writeable = False
        return host

    def __array__(self, dtype: DTypeLike = None, copy: bool | None = None) -> HostArray:
        refuse_tracked(self, "numpy.asarray")
        if copy is None and self._is_scalar:  # nothing may change a scalar
            copy = True
        if self._device is cpu():
            return np.array(self._read("numpy.asarray") if copy else self.numpy(), dtype, copy=copy)
        if copy is False:
            raise ValueError(f"a tensor on {self._device} cannot become a NumPy array without a copy")
        if copy or (dtype is not None and np.dtype(dtype) != self.dtype):
            return np.asarray(self.numpy(), dtype)
        if not self._is_read_only:
            self._expose()
            return self._device._backend.mirror(self._array)
        host = self.numpy()
        host.flags.writeable = False
        return host

    def tolist(self) -> Any:
        """The values as nested lists of Python numbers."""
        return self._read("tolist()").tolist()

    def item(self, *index: Any) -> Any:
        """The only element as a Python number, or the one at a flat index or a tuple of indices."""
        if index:
            index = index[0] if len(index) == 1 and isinstance(index[0], tuple) else index
            return (reshape(self, (-1,))[index] if len(index) == 1 else self[index]).item()
        if self._array.size != 1:
            raise ValueError(f"item: only a tensor of one element is a number; this one has shape {self.shape}")
        return self._read("item()").item()

    def __bool__(self) -> bool:
        if self._array.size != 1:
            raise ValueError(f"the truth value of a tensor of shape {self.shape} is ambiguous: use any() or all()")
        return bool(self._read("branching"))

    def __int__(self) -> int:
        return int(_number(self, "an int"))

    def __float__(self) -> float:
        return float(_constant(self, "a float"))

    def __complex__(self) -> complex:
        return complex(_constant(self, "a complex number"))

    def __floor__(self) -> int:
        return math.floor(_number(self, "an int"))  # type: ignore[no-any-return]

    def __ceil__(self) -> int:
        return math.ceil(_number(self, "an int"))  # type: ignore[no-any-return]

    def __index__(self) -> int:
        if self.dtype.kind not in "iu":
            raise TypeError(f"only an integer tensor can be used as an index, not one of {self.dtype}")
        return operator.index(_number(self, "an index"))

    def __hash__(self) -> int:
        if not self._is_scalar:
            raise TypeError("unhashable type: 'Tensor' (only scalars, such as x[0] or x.sum(), can be hashed)")
        refuse_tracked(self, "hash")  # a cache would answer with the result for another tensor of equal value
        value = self.item()
        return hash(value) if value == value else 0

    def __round__(self, ndigits: int | None = None) -> Any:
        if ndigits is None:
            return round(_number(self, "a rounded int"))
        return self.round(ndigits)

    def __trunc__(self) -> int:
        return int(self)

    def __repr__(self) -> str:
        return printing.describe(self)

    def __str__(self) -> str:
        return printing.values(self)

    def __format__(self, spec: str) -> str:
        return format(_number(self, f"the format {spec!r}"), spec) if spec else str(self)

    # The container protocols.

    def __len__(self) -> int:
        if not self._array.ndim:
            raise TypeError("len() of a 0-d tensor")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        if not self._array.ndim:
            raise TypeError("iteration over a 0-d tensor")
        return (self[index] for index in range(self.shape[0]))

    def __contains__(self, value: object) -> bool:
        equal = self == value
        return isinstance(equal, Tensor) and bool(statistical.any(equal))

    def __delitem__(self, key: object) -> NoReturn:
        raise ValueError("cannot delete a tensor's elements")

    def __copy__(self) -> Tensor:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.copy()

    # Exchange with other libraries.

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version is not None and api_version not in API_VERSIONS:
            raise ValueError(f"Array API version {api_version!r} is not supported: use one of {API_VERSIONS}")
        return sys.modules["gputensor"]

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
        return _dlpack.export(self, stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        return _dlpack.describe_cuda_array(self)


direct.Site("truth", Tensor.__bool__).serve(Tensor, "__bool__")
