"""Copies between the host and a GPU, through pieces of pinned memory, so that little is ever pinned."""

from __future__ import annotations

import collections
from collections.abc import Iterator

import cupy
import numpy as np

from ..._core import dtypes
from ..._core.backend import HostArray
from . import maps
from .launch import LaunchContext
from .memory import CudaArray
from .streams import runtime

_PIECE = 4 << 20  # a power of two, as CuPy's pinned pool rounds up to one
_MOST_IN_FLIGHT = 16


def _staging(size: int) -> HostArray:
    try:
        return np.frombuffer(cupy.cuda.alloc_pinned_memory(size), np.uint8, size)
    except runtime.CUDARuntimeError:  # the driver then stages the copy itself, and blocks
        return np.empty(size, np.uint8)


def _pieces(host: HostArray) -> Iterator[HostArray]:
    """Parts of an array with any strides, in C order."""
    if host.nbytes <= _PIECE:
        yield host
    elif (rows := _PIECE // (host.nbytes // len(host))) > 1:
        yield from (host[start : start + rows] for start in range(0, len(host), rows))
    else:
        yield from (piece for row in host for piece in _pieces(row))


def upload(ctx: LaunchContext, host: HostArray) -> CudaArray:
    """The caller may reuse the source at once. It waits only if the GPU falls far behind."""
    array, stream = ctx.allocate(host.shape, dtypes.as_dtype(host.dtype)), ctx.stream
    if array.size <= 1:
        return maps.fill(ctx, array, host.reshape(()).astype(array.dtype)) if array.size else array
    address, events = array.address, collections.deque[cupy.cuda.Event]()
    for piece in _pieces(host):
        if len(events) == _MOST_IN_FLIGHT and not (oldest := events.popleft()).done:
            oldest.synchronize()
        ctx.heap.release_finished()
        staged = _staging(piece.nbytes)
        staged.view(array.dtype).reshape(piece.shape)[...] = piece
        runtime.memcpyAsync(address, staged.ctypes.data, piece.nbytes, runtime.memcpyHostToDevice, stream.native.ptr)
        events.append(stream.record())
        ctx.heap.hold(staged, [events[-1]])
        address += piece.nbytes
    return array


def download(ctx: LaunchContext, array: CudaArray) -> HostArray:
    """While one piece is copied out of pinned memory, the GPU sends the next."""
    host, stream = np.empty(array.shape, array.dtype), ctx.stream
    flat, array = host.reshape(-1).view(np.uint8), maps.contiguous(ctx, array)
    array.block.use(stream)
    arriving: collections.deque[tuple[int, HostArray, cupy.cuda.Event]] = collections.deque()

    def receive() -> None:
        start, staged, event = arriving.popleft()
        event.synchronize()
        flat[start : start + staged.size] = staged

    for start in range(0, flat.size, _PIECE):
        staged = _staging(min(_PIECE, flat.size - start))
        target, source = staged.ctypes.data, array.address + start
        runtime.memcpyAsync(target, source, staged.size, runtime.memcpyDeviceToHost, stream.native.ptr)
        arriving.append((start, staged, event := stream.record()))
        ctx.heap.hold(staged, [event])  # even if Ctrl-C ends the wait
        if len(arriving) > 1:
            receive()
    ctx.wait()
    if arriving:
        receive()
    return host


def copy_from_peer(ctx: LaunchContext, source: CudaArray) -> CudaArray:
    array = ctx.allocate(source.shape, source.dtype)
    if array.size:
        source.block.use(ctx.stream)
        size, stream = array.layout.nbytes, ctx.stream.native.ptr
        runtime.memcpyPeerAsync(array.address, ctx.heap.index, source.address, source.block.heap.index, size, stream)
    return array
