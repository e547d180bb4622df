"""One GPU: which kernel or library runs each op."""

from __future__ import annotations

import functools
import importlib
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar, cast

import cupy
import numpy as np

from ..._codegen.kernel import elementwise
from ..._codegen.schedule import Call, Launch, Schedule
from ..._core import layout
from ..._core.activity import Stamp
from ..._core.backend import Array, Backend, HostArray, Runner
from ..._core.dtypes import DType, Table
from ..._core.errors import DeviceError
from ..._core.locks import in_forked_child
from ..._core.mirrors import mirrored
from ..._core.op import NO_ATTRIBUTES, Attributes, Elementwise, Op, Reduction, Scan, View, Write
from ..._core.settings import settings
from ..._core.shapes import Shape, Spec
from ..._ops import basic, views
from ..._ops import indexing as indexing_ops
from ..local import LocalBackend, Repeat
from . import blocks, folds, fused, library, maps, raw, replay, scans, streams, timing, transfers
from . import indexing as indexing  # these register themselves with the library
from . import products as products
from . import sorting as sorting
from .faults import Faults
from .launch import LaunchContext, Launcher
from .memory import PACK_BYTES, Block, CudaArray, Heap, Layout, apart, is_exhaustion, is_same, layout_of
from .native import NativeError
from .plans import Planned
from .streams import Selected, Stream, runtime

T = TypeVar("T")

_MOST_VIEWS = 4096
_CUDA_ERRORS = (runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError, NativeError)
_current_device, _current_stream, _settings = runtime.getDevice, cupy.cuda.get_current_stream, settings.get


class _Recent(threading.local):
    """This thread's last op on the default stream, which lives for ever."""

    ctx: LaunchContext | None = None


class CudaBackend(LocalBackend):
    fuses_products = repeats = True

    def __init__(self, index: int) -> None:
        super().__init__()
        self.index, self.name, self._process = index, f"cuda:{index}", os.getpid()
        self._heap, self._recent = Heap(index), _Recent()
        self.allocator = self._heap
        in_forked_child(lambda: setattr(self, "_recent", _Recent()))
        self._planned: Table[Op, Planned] = Table(lambda op: Planned(self._function_for(op), op.name))
        self._planned_into: Table[Elementwise, Planned] = Table(_planned_into)
        properties = runtime.getDeviceProperties(index)
        self.description = f"{properties['name'].decode()}, sm_{properties['major']}{properties['minor']}"
        with cupy.cuda.Device(index):
            self._faults = Faults(self._heap)
        # A GPU counts as working only once it has compiled and run a kernel.
        if self.to_host(self.runners[basic.full](np.array(1, np.int32), shape=())) != 1:
            raise DeviceError("a test kernel gave a wrong result")

    def _on_device(self, function: Callable[..., T], /, *arguments: object, **attributes: object) -> T:
        """Calls `function(ctx, arguments, attributes)` with the GPU and the stream current."""
        try:
            # Nearly always they are current already, and are those of the last op.
            if (ctx := self._recent.ctx) and _current_device() == self.index and not _settings().streams:  # noqa: SIM102
                if _current_stream(self.index) is ctx.stream.native:
                    return function(ctx, arguments, attributes)
            if os.getpid() != self._process:
                raise DeviceError(f"{self.name} cannot be used after fork: start processes with the 'spawn' method")
            with Selected(self.index, self.name) as stream:
                ctx = LaunchContext(self._heap, self._faults, stream)
                self._recent.ctx = ctx if stream.handle == streams.LEGACY else None
                return function(ctx, arguments, attributes)
        except _CUDA_ERRORS as error:
            raise (MemoryError if is_exhaustion(error) else DeviceError)(f"{self.name}: {error}") from error

    def _do(self, function: Callable[..., T], *arguments: object) -> T:
        return self._on_device(lambda ctx, *_: function(ctx, *arguments))

    def lower(self, op: Op) -> Runner:
        if isinstance(op, View):
            return lambda x, **attributes: _view(op, x, attributes)
        # One plan serves every element, as a copy from a view or to one.
        if op is indexing_ops.element:
            return lambda x, key: self.copy(_view(views.index, x, {"key": key}))
        if op is indexing_ops.set_element:
            return lambda x, value, key: self.runners[basic.assign](_view(views.index, x, {"key": key}), value)
        if op is basic.assign:
            return self._assign
        if op.cuda is not None:  # its attributes may be equal and yet differ, as 0.0 and -0.0 do
            return lambda *arrays, **attributes: self._do(functools.partial(raw.run, op, **attributes), *arrays)
        run = functools.partial(self._on_device, self._planned[op].run)
        if isinstance(op, Write):  # a plan takes its operands for separate
            return lambda target, *others, **attributes: run(target, *apart(self.copy, target, others), **attributes)
        return run

    def _function_for(self, op: Op) -> Launcher:
        if isinstance(op, Elementwise):
            return lambda ctx, *arrays, **attributes: maps.compute(ctx, op, arrays, attributes)
        if op.cuda is not None:
            return lambda ctx, /, *arrays, **attributes: raw.run(op, ctx, *arrays, **attributes)
        if isinstance(op, (Reduction, Scan)):
            fold: Launcher = folds.reduce if isinstance(op, Reduction) else scans.scan
            return lambda ctx, x, **attributes: fold(ctx, op, x, **attributes)
        # An op named "family.name" is run by this package's module for that family.
        if "." in op.name and op.library is None:
            importlib.import_module(f"{__package__}.{op.name.partition('.')[0]}")
        if op not in library.RUNNERS:
            raise DeviceError(f"{op.name} has no implementation on {self.name}")
        return library.RUNNERS[op]

    def map_into(self, op: Elementwise, target: Any, arrays: Sequence[Array], attributes: Attributes) -> None:
        arrays = apart(self.copy, target, arrays, in_step=True)
        self._on_device(self._planned_into[op].run, target, *arrays, **attributes)

    def _assign(self, target: CudaArray, value: Array) -> None:
        if not is_same(value, target):
            self.map_into(basic.copy, target, [value], NO_ATTRIBUTES)

    def compile(self, schedule: Schedule) -> Callable[..., Sequence[Array]]:
        return functools.partial(self._on_device, replay.CompiledSchedule(schedule, self._function_for).run)

    def compile_turns(self, schedule: Schedule, order: Sequence[int], cycle: int) -> Repeat | None:
        calls = [step for step in schedule.steps if isinstance(step, Call)]
        if any(step.op.cuda is not None or not self.can_compile(step) for step in calls):  # a user's kernel has no gate
            return None
        return functools.partial(self._on_device, replay.CompiledTurns(schedule, self._function_for, order, cycle).run)

    def run_block(
        self, body: str, threads: int, operands: Sequence[Array | Spec], written: Sequence[int], waits: bool
    ) -> blocks.Outcome:
        return self._do(blocks.run, body, threads, operands, written, waits)

    def can_compile(self, step: Call) -> bool:
        if step.op.library is not None:  # a user's op is a kernel, or else Python that may do anything
            return step.op.cuda is not None or isinstance(step.op, Elementwise)
        signature = list(map(replay.signature_of, step.operands))
        try:
            return self._do(self._planned[step.op].plan, signature, step.attributes) is not None
        except Exception as error:
            step.blame(error)
            raise

    def source(self, step: Launch) -> str:
        return fused.plan(step.kernel, step.loops, [0] * len(step.loops.operands), self._heap.resident).kernel.code

    def piece(self, length: int, rows: int, along: bool) -> int:
        return fused.piece(length, rows, along)

    def band(self, length: int, rows: int) -> int | None:
        return fused.band(length, rows)

    def rereads(self, length: int, along: bool) -> bool:
        return length > fused.LONGEST_HELD[along]

    def copy(self, array: Array) -> CudaArray:
        return self.runners[basic.copy](array)  # type: ignore[no-any-return]

    def strided(self, array: Array, offset: int, shape: Shape, strides: layout.Strides, dtype: DType) -> CudaArray:
        assert type(array) is CudaArray
        return array.viewed(shape, strides, offset, dtype)

    def is_packed(self, array: Array) -> bool:
        return type(array) is CudaArray and array.is_packed

    def address(self, array: Array) -> int:
        return array.address if type(array) is CudaArray else 0

    def addresses(self, arrays: Iterable[Array]) -> Iterable[int]:
        return map(getattr, arrays, itertools.repeat("address"), itertools.repeat(0))

    def from_host(self, host: HostArray) -> CudaArray:
        return self._do(transfers.upload, host)

    def to_host(self, array: Array) -> HostArray:
        return self._do(transfers.download, array) if type(array) is CudaArray else np.asanyarray(array)

    def mirror(self, array: Array) -> HostArray:
        x = cast(CudaArray, array)
        return mirrored(self, x.block, functools.partial(CudaArray, address=x.address, layout=x.layout))

    def receive(self, array: Array, source: Backend) -> Array:
        if not isinstance(source, CudaBackend):
            return super().receive(array, source)
        return self._do(transfers.copy_from_peer, source._do(maps.contiguous, array))

    def stream_handle(self) -> int:
        """The stream that ops would run on now, numbered as in DLPack."""
        return self._do(lambda ctx: int(ctx.stream.handle))

    def made_current(self) -> cupy.cuda.Device:
        """A context in which other libraries see this GPU as the current one, each with its own stream."""
        return cupy.cuda.Device(self.index)

    def follow(self, handle: int) -> None:
        """Orders the current stream after another library's."""
        self._do(lambda ctx: ctx.stream.wait_for(Stream(self.index, streams.from_handle(handle))))

    def borrow(self, address: int, shape: Shape, strides: layout.Strides, dtype: DType, owner: object) -> CudaArray:
        own = layout_of(shape, strides, dtype, address % PACK_BYTES)
        block = self._do(lambda ctx: Block(self._heap, owner, own.reach[1] - own.reach[0], ctx.stream, False, None))
        return CudaArray(block, address, own)

    def lend(self, array: Array, stream: int | None) -> None:
        if stream is not None and (isinstance(stream, bool) or not isinstance(stream, int)):
            raise TypeError(f"__dlpack__: stream must be an integer or None, not {stream!r}")
        if stream is not None and (stream == 0 or stream < -1):
            raise ValueError(
                f"__dlpack__: stream {stream} is not valid; 1 is CUDA's default stream and -1 is no ordering"
            )
        block = cast(CudaArray, array).block
        block.settle()
        block.exported = True
        if stream != -1:
            self._do(_lend, array, stream or streams.LEGACY)

    def dlpack_device(self) -> tuple[int, int]:
        return 2, self.index

    def synchronize(self) -> None:
        if os.getpid() == self._process:  # a forked child has queued nothing
            self._do(lambda ctx: self._heap.synchronize())
            self._faults.check()

    def timed(self, label: str, run: Callable[[], T]) -> tuple[T, tuple[Stamp, Stamp] | None]:
        with timing.Range(label):
            start = self._do(timing.stamp, self._do)
            result = run()
            return result, (start, end) if start and (end := self._do(timing.stamp, self._do)) else None

    def memory_stats(self) -> dict[str, int]:
        return self._do(lambda ctx: self._heap.stats())

    def empty_cache(self) -> None:
        if os.getpid() == self._process:
            self._do(lambda ctx: self._heap.empty_cache())


_views: dict[tuple[object, ...], tuple[Layout, int]] = {}  # each one's layout and offset


def _view(op: View, x: CudaArray, attributes: Attributes) -> CudaArray:
    key = op, x.layout, repr(attributes)  # slices have no hash
    if (found := _views.get(key)) is None:
        (shape, dtype), (strides, offset) = op.infer(x, **attributes), op.layout(x, **attributes)
        if len(_views) >= _MOST_VIEWS:
            _views.clear()
        found = _views[key] = x.viewed(shape, strides, offset := offset if x.size else 0, dtype).layout, offset
    return CudaArray(x.block, x.address + found[1], found[0])


def _planned_into(op: Elementwise) -> Planned:
    def run(ctx: LaunchContext, target: CudaArray, /, *arrays: Array, **attributes: object) -> None:
        maps.run(ctx, elementwise(op, arrays, attributes), arrays, [target])

    return Planned(run, op.name)


@library.runs(basic.assign)
def _assign(ctx: LaunchContext, target: CudaArray, value: Array) -> None:
    maps.fill(ctx, target, value)


@library.runs(basic.empty)
def _empty(ctx: LaunchContext, sample: Array, shape: Shape) -> CudaArray:
    return ctx.allocate(shape, sample.dtype)


@library.runs(indexing_ops.concat)
def _concat(ctx: LaunchContext, *pieces: CudaArray, axis: int) -> CudaArray:
    result, start = ctx.allocate(*indexing_ops.concat.infer(*pieces, axis=axis)), 0
    for piece in pieces:
        maps.fill(ctx, result.viewed(piece.shape, result.strides, start * result.strides[axis]), piece)
        start += piece.shape[axis]
    return result


def _lend(ctx: LaunchContext, array: CudaArray, handle: int) -> None:
    ours = handle == ctx.stream.handle
    array.block.lend(ctx.stream if ours else Stream(ctx.heap.index, streams.from_handle(handle)), ours=ours)
