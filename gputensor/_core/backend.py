"""What a device must be able to do. Nothing above this interface knows which device it is using."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar

from . import layout
from .activity import HostStamp, Stamp
from .dtypes import DType, Table
from .dtypes import HostArray as HostArray
from .placeholder import Placeholder
from .shapes import Shape, Shaped

if TYPE_CHECKING:
    from .device import Device
    from .op import Attributes, Elementwise, Op


class Array(Shaped, Protocol):
    """A backend's own array. An operand of an elementwise op or of a write may instead be a 0-d NumPy array."""

    @property
    def strides(self) -> layout.Strides: ...
    @property
    def ndim(self) -> int: ...
    @property
    def size(self) -> int: ...


class Allocator(Protocol):
    """What counts the bytes that a device's tensors hold."""

    in_use: int
    peak: int


Runner: TypeAlias = Callable[..., Any]
T = TypeVar("T")


class Backend(abc.ABC):
    description: str
    runs_numpy = False  # whether an op's NumPy definition can take this backend's arrays
    is_local = True  # whether its memory is one range of addresses in this process
    components: tuple[Device, ...] = ()  # of a parallel device
    death: str | None = None  # why a remote one is gone
    allocator: Allocator | None = None  # if its memory is in this process
    device: Device

    def __init__(self) -> None:
        self.runners: Table[Op, Runner] = Table(self.lower)

    @abc.abstractmethod
    def lower(self, op: Op) -> Runner:
        """The function that runs this op on arrays and attributes. What it computes is C-contiguous."""

    @abc.abstractmethod
    def map_into(self, op: Elementwise, target: Array, arrays: Sequence[Array], attributes: Attributes) -> None:
        """Runs an elementwise op into memory that exists. Operands are read before they are overwritten."""

    @abc.abstractmethod
    def copy(self, array: Array) -> Array:
        """A C-contiguous copy."""

    @abc.abstractmethod
    def address(self, array: Array) -> int:
        """Where the first element lies."""

    def addresses(self, arrays: Iterable[Array]) -> Iterable[int]:
        return map(self.address, arrays)

    @abc.abstractmethod
    def from_host(self, host: HostArray) -> Array:
        """These values on the device. Only the CPU shares the memory."""

    def adopt(self, host: HostArray) -> Array:
        """Like `from_host`, for an array that nobody else holds. The result is laid out as an op's would be."""
        return self.from_host(host)

    @abc.abstractmethod
    def to_host(self, array: Array) -> HostArray:
        """These values on the host, once they are ready. Only the CPU shares the memory."""

    def mirror(self, array: Array) -> HostArray:
        """Like `to_host`, but what is written to the result reaches the array."""
        return self.to_host(array)

    def receive(self, array: Array, source: Backend) -> Array:
        """A copy of another device's array."""
        return self.from_host(source.to_host(array))

    @abc.abstractmethod
    def borrow(self, address: int, shape: Shape, strides: layout.Strides, dtype: DType, owner: object) -> Array:
        """An array over another library's memory, which stays valid for as long as `owner` lives."""

    @abc.abstractmethod
    def lend(self, array: Array, stream: int | None) -> None:
        """Makes the array safe to use on a consumer's stream, numbered as in DLPack."""

    @abc.abstractmethod
    def dlpack_device(self) -> tuple[int, int]: ...

    @abc.abstractmethod
    def synchronize(self) -> None: ...

    @abc.abstractmethod
    def memory_stats(self) -> dict[str, int]: ...

    @abc.abstractmethod
    def empty_cache(self) -> None: ...

    def reset_peak_memory(self) -> None:
        assert self.allocator is not None
        self.allocator.peak = self.allocator.in_use

    def timed(self, label: str, run: Callable[[], T]) -> tuple[T, tuple[Stamp, Stamp] | None]:
        """The result, and when the device started and finished it, if it is to run it at all. It adds no wait."""
        start = HostStamp.now()
        return run(), (start, HostStamp.now())

    def strided(self, array: Array, offset: int, shape: Shape, strides: layout.Strides, dtype: DType) -> Array:
        """Any view that lies within a C-contiguous array."""
        return self.borrow(self.address(array) + offset, shape, strides, dtype, array)

    def is_packed(self, array: Array) -> bool:
        """Whether the device has kernels that keep bits for this array's elements, as it lies."""
        return False

    def extent(self, array: Array) -> tuple[int, int]:
        """The range of addresses that holds the array."""
        low, high = layout.reach(array.shape, array.strides, array.dtype.itemsize)
        start = array.address if isinstance(array, Placeholder) else self.address(array)
        return start + low, start + high

    def overlap(self, first: Array, second: Array) -> bool:
        """Whether two arrays may share memory."""
        (low, high), (other_low, other_high) = self.extent(first), self.extent(second)
        return max(low, other_low) < min(high, other_high)

    def same_elements(self, first: Array, second: Array) -> bool:
        return first is second or (
            self.address(first) == self.address(second)
            and (first.shape, first.strides, first.dtype) == (second.shape, second.strides, second.dtype)
        )


def out_of_memory(device: str, wanted: str, size: int | None, stats: dict[str, int]) -> MemoryError:
    state = ", ".join(
        f"{readable_size(stats[key])} {key.replace('_', ' ')}" for key in ("in_use", "total") if key in stats
    )
    need = "more" if size is None else f"{readable_size(size)} ({size} bytes)"
    return MemoryError(f"out of memory on {device}: {wanted} needs {need}; {state}")


def readable_size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 5)
    return f"{count / 1024**power:.1f} {' KMGTP'[power]}iB" if power else f"{count} B"
