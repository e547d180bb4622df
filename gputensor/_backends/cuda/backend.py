"""One GPU: which kernel or library runs each op, and the transfers to and from it."""

from __future__ import annotations

import functools
import importlib
import os
from collections.abc import Callable, Sequence
from typing import Any

import cupy
import numpy as np

from ..._core import dtypes, layout
from ..._core.backend import Array, Backend, HostArray, Launcher, Runner, out_of_memory
from ..._core.context import settings
from ..._core.dtypes import DType
from ..._core.errors import DeviceError
from ..._core.kernel import Kernel, Loops, elementwise
from ..._core.op import Attributes, Elementwise, Op, Reduction, Scan, View
from ..._core.shapes import Shape
from ..._ops import basic, views
from ..._ops import indexing as indexing_ops
from . import folds, fused, indexing, library, maps, raw, scans, streams
from . import products as products  # it registers itself with the library
from . import sorting as sorting  # and so does this
from .launch import PACK_BYTES, Faults, Work
from .memory import Block, CudaArray, Heap, is_exhaustion
from .streams import Lane, Selected, runtime

_CUDA_ERRORS = (runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError)
_current_device, _current_stream = runtime.getDevice, cupy.cuda.get_current_stream


class CudaBackend(Backend):
    def __init__(self, index: int) -> None:
        super().__init__()
        self.index, self.name, self._process = index, f"cuda:{index}", os.getpid()
        self._heap = Heap(index)
        self._recent: Work | None = None
        properties = runtime.getDeviceProperties(index)
        self.description = f"{properties['name'].decode()}, sm_{properties['major']}{properties['minor']}"
        with cupy.cuda.Device(index):
            self._faults = Faults()
        # A GPU counts as working only once it has compiled and run a kernel.
        if self.to_host(self.runners[basic.full](np.array(1, np.int32), shape=())) != 1:
            raise DeviceError("a test kernel gave a wrong result")

    def _on_device(self, function: Callable[..., Any], *arguments: Any, **attributes: Any) -> Any:
        if os.getpid() != self._process:
            raise DeviceError(f"{self.name} cannot be used after fork: start processes with the 'spawn' method")
        try:
            # Nearly always the GPU and the stream are current already, and are those of the last op.
            work, index = self._recent, self.index
            if (
                work
                and not settings.get().streams
                and _current_device() == index
                and _current_stream(index) is work.lane.stream
            ):
                return function(work, *arguments, **attributes)
            with Selected(index, self.name) as lane:
                work = Work(self._heap, self._faults, lane)
                self._recent = work if lane.handle == streams.LEGACY else None  # which lives for ever, for all threads
                return function(work, *arguments, **attributes)
        except _CUDA_ERRORS as error:
            raise (MemoryError if is_exhaustion(error) else DeviceError)(f"{self.name}: {error}") from error

    def lower(self, op: Op) -> Runner:
        if isinstance(op, View):
            return lambda x, **attributes: _view(op, x, attributes)
        function = self._function_for(op)
        return lambda *arrays, **attributes: self._on_device(function, *arrays, **attributes)

    def _function_for(self, op: Op) -> Callable[..., Any]:
        if isinstance(op, Elementwise):
            return lambda work, *arrays, **attributes: maps.compute(work, op, arrays, attributes)
        if op.cuda is not None:
            return functools.partial(raw.run, op)
        if isinstance(op, (Reduction, Scan)):
            fold: Any = folds.reduce if isinstance(op, Reduction) else scans.scan
            return lambda work, x, **attributes: fold(work, op, x, **attributes)
        own: dict[Op, Callable[..., Any]] = {
            basic.empty: lambda work, sample, shape: work.allocate(shape, sample.dtype),
            basic.assign: self._assign,
            indexing_ops.element: lambda work, x, key: maps.compute(
                work, basic.copy, [_view(views.index, x, {"key": key})]
            ),
            indexing_ops.gather: indexing.gather,
            indexing_ops.scatter: self._scatter,
            indexing_ops.concat: _concat,
        }
        # An op named "family.name" is run by this package's module for that family.
        if "." in op.name:
            importlib.import_module(f"{__package__}.{op.name.partition('.')[0]}")
        if op not in own and op not in library.RUNNERS:
            raise DeviceError(f"{op.name} has no implementation on {self.name}")
        return own.get(op) or functools.partial(_in_library, op)

    def _apart(self, work: Work, array: Array, target: CudaArray) -> Array:
        """The array, or a copy if writing to the target could change it."""
        shared = type(array) is CudaArray and self.overlap(array, target)
        return maps.compute(work, basic.copy, [array]) if shared else array

    def _map_into(
        self, work: Work, op: Elementwise, target: CudaArray, arrays: Sequence[Array], attributes: Any
    ) -> None:
        arrays = [x if self.same_elements(x, target) else self._apart(work, x, target) for x in arrays]
        maps.run(work, elementwise(op, arrays, attributes), arrays, [target])

    def map_into(self, op: Elementwise, target: CudaArray, arrays: Sequence[Array], attributes: Attributes) -> None:
        self._on_device(self._map_into, op, target, arrays, attributes)

    def _assign(self, work: Work, target: CudaArray, value: Array) -> None:
        if not self.same_elements(target, value):
            self._map_into(work, basic.copy, target, [value], {})

    def _scatter(self, work: Work, target: CudaArray, value: Array, *indices: CudaArray, **attributes: Any) -> None:
        indexing.scatter(work, target, self._apart(work, value, target), *indices, **attributes)

    def compile(self, kernel: Kernel, loops: Loops) -> Launcher:
        return fused.Launcher(self._on_device, kernel, loops)

    def line_limits(self, along: bool) -> tuple[int, int]:
        return fused.LINE_LIMITS[along]

    def copy(self, array: CudaArray) -> CudaArray:
        return self.runners[basic.copy](array)  # type: ignore[no-any-return]

    def strided(self, array: CudaArray, offset: int, shape: Shape, strides: layout.Strides, dtype: DType) -> CudaArray:
        return array.viewed(shape, strides, offset, dtype)

    def is_packed(self, array: CudaArray) -> bool:
        return array.is_contiguous and not array.address % PACK_BYTES

    def address(self, array: Array) -> int:
        return array.address if type(array) is CudaArray else 0

    def from_host(self, host: HostArray) -> CudaArray:
        return self._on_device(_upload, host)  # type: ignore[no-any-return]

    def to_host(self, array: Array) -> HostArray:
        return self._on_device(_download, array) if type(array) is CudaArray else array  # type: ignore[no-any-return]

    def receive(self, array: Array, source: Backend) -> Array:
        if not isinstance(source, CudaBackend):
            return super().receive(array, source)
        return self._on_device(_copy_from_peer, source._on_device(maps.contiguous, array))

    def stream_handle(self) -> int:
        """The stream that ops would run on now, numbered as in DLPack."""
        return self._on_device(lambda work: work.lane.handle)  # type: ignore[no-any-return]

    def made_current(self) -> Any:
        """A context in which other libraries see this GPU as the current one, each with its own stream."""
        return cupy.cuda.Device(self.index)

    def follow(self, handle: int) -> None:
        """Orders the current stream after another library's."""
        self._on_device(lambda work: work.lane.wait_for(Lane(self.index, streams.from_handle(handle))))

    def borrow(self, address: int, shape: Shape, strides: layout.Strides, dtype: DType, owner: object) -> CudaArray:
        low, high = layout.reach(shape, strides, dtype.itemsize)
        block = self._on_device(lambda work: Block(self._heap, owner, high - low, work.lane, pooled=False))
        return CudaArray(block, address, shape, strides, dtype)

    def lend(self, array: CudaArray, stream: int | None) -> None:
        if stream is not None and (isinstance(stream, bool) or not isinstance(stream, int)):
            raise TypeError(f"__dlpack__: stream must be an integer or None, not {stream!r}")
        if stream is not None and (stream == 0 or stream < -1):
            raise ValueError(
                f"__dlpack__: stream {stream} is not valid; 1 is CUDA's default stream and -1 is no ordering"
            )
        if stream != -1:
            self._on_device(_lend, array, stream or streams.LEGACY)

    def dlpack_device(self) -> tuple[int, int]:
        return 2, self.index

    def synchronize(self) -> None:
        if os.getpid() == self._process:  # a forked child has queued nothing
            self._on_device(lambda work: self._heap.synchronize())
            self._faults.check(self._heap)

    def memory_stats(self) -> dict[str, int]:
        return self._on_device(lambda work: self._heap.stats())  # type: ignore[no-any-return]

    def empty_cache(self) -> None:
        if os.getpid() == self._process:
            self._on_device(lambda work: self._heap.empty_cache())


def _in_library(op: Op, work: Work, /, *arrays: Array, **attributes: Any) -> Any:
    """CuPy allocates for itself, and knows nothing of the memory that we hold back for queued work."""
    for _ in range(2):
        try:
            return library.RUNNERS[op](work, *arrays, **attributes)
        except cupy.cuda.memory.OutOfMemoryError as error:
            size = error._size
        work.heap.synchronize()
    shapes = " and ".join(str(array.shape) for array in arrays)
    raise out_of_memory(f"cuda:{work.heap.index}", f"{op.name} of {shapes}", size, work.heap.stats())


def _view(op: View, x: CudaArray, attributes: Attributes) -> CudaArray:
    shape, dtype = op.infer(x, **attributes)
    strides, offset = op.layout(x, **attributes)
    return x.viewed(shape, strides, offset if x.size else 0, dtype)


def _concat(work: Work, *pieces: CudaArray, axis: int) -> CudaArray:
    result, start = work.allocate(*indexing_ops.concat.infer(*pieces, axis=axis)), 0
    for piece in pieces:
        maps.fill(work, result.viewed(piece.shape, result.strides, start * result.strides[axis]), piece)
        start += piece.shape[axis]
    return result


def _upload(work: Work, host: HostArray) -> CudaArray:
    array = work.allocate(host.shape, dtypes.as_dtype(host.dtype))
    if array.size <= 1:
        return maps.fill(work, array, host.reshape(()).astype(array.dtype)) if array.size else array
    # Through pinned memory of our own, so that the copy is asynchronous and the caller may reuse the source at once.
    try:
        pinned = cupy.cuda.alloc_pinned_memory(host.nbytes)
    except runtime.CUDARuntimeError:
        source = np.ascontiguousarray(host, array.dtype)
        array.pointer().copy_from_host_async(source.ctypes.data, host.nbytes, work.lane.stream)
        work.lane.stream.synchronize()
        return array
    np.frombuffer(pinned, np.uint8, host.nbytes).view(array.dtype).reshape(host.shape)[...] = host
    array.pointer().copy_from_host_async(pinned.ptr, host.nbytes, work.lane.stream)
    work.heap.hold(pinned, [work.lane.record()])
    return array


def _download(work: Work, array: CudaArray) -> HostArray:
    host = np.empty(array.shape, array.dtype)
    if array.size:
        array = maps.contiguous(work, array)
        array.block.use(work.lane)
        array.pointer().copy_to_host_async(host.ctypes.data, host.nbytes, work.lane.stream)
    work.wait()
    return host


def _copy_from_peer(work: Work, source: CudaArray) -> CudaArray:
    array = work.allocate(source.shape, source.dtype)
    if array.size:
        source.block.use(work.lane)
        size, stream = array.size * array.dtype.itemsize, work.lane.stream.ptr
        runtime.memcpyPeerAsync(array.address, work.heap.index, source.address, source.block.heap.index, size, stream)
    return array


def _lend(work: Work, array: CudaArray, handle: int) -> None:
    ours = handle == work.lane.handle
    array.block.lend(work.lane if ours else Lane(work.heap.index, streams.from_handle(handle)), ours=ours)
