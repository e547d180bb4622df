"""Copies between the host and a GPU, through pieces of pinned memory, so that little is ever pinned."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any

import cupy
import numpy as np

from ..._core import dtypes
from ..._core.backend import HostArray
from . import maps
from .launch import Work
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


def upload(work: Work, host: HostArray) -> CudaArray:
    """The caller may reuse the source at once. It waits only if the GPU falls far behind."""
    array, lane = work.allocate(host.shape, dtypes.as_dtype(host.dtype)), work.lane
    if array.size <= 1:
        return maps.fill(work, array, host.reshape(()).astype(array.dtype)) if array.size else array
    address, events = array.address, collections.deque[Any]()
    for piece in _pieces(host):
        if len(events) == _MOST_IN_FLIGHT and not (oldest := events.popleft()).done:
            oldest.synchronize()
        work.heap.release_finished()
        staged = _staging(piece.nbytes)
        staged.view(array.dtype).reshape(piece.shape)[...] = piece
        runtime.memcpyAsync(address, staged.ctypes.data, piece.nbytes, runtime.memcpyHostToDevice, lane.stream.ptr)
        events.append(lane.record())
        work.heap.hold(staged, [events[-1]])
        address += piece.nbytes
    return array


def download(work: Work, array: CudaArray) -> HostArray:
    """While one piece is copied out of pinned memory, the GPU sends the next."""
    host, lane = np.empty(array.shape, array.dtype), work.lane
    flat, array = host.reshape(-1).view(np.uint8), maps.contiguous(work, array)
    array.block.use(lane)
    arriving: collections.deque[tuple[int, HostArray, Any]] = collections.deque()

    def receive() -> None:
        start, staged, event = arriving.popleft()
        event.synchronize()
        flat[start : start + staged.size] = staged

    for start in range(0, flat.size, _PIECE):
        staged = _staging(min(_PIECE, flat.size - start))
        target, source = staged.ctypes.data, array.address + start
        runtime.memcpyAsync(target, source, staged.size, runtime.memcpyDeviceToHost, lane.stream.ptr)
        arriving.append((start, staged, event := lane.record()))
        work.heap.hold(staged, [event])  # even if Ctrl-C ends the wait
        if len(arriving) > 1:
            receive()
    work.wait()
    if arriving:
        receive()
    return host


def copy_from_peer(work: Work, source: CudaArray) -> CudaArray:
    array = work.allocate(source.shape, source.dtype)
    if array.size:
        source.block.use(work.lane)
        size, stream = array.layout.nbytes, work.lane.stream.ptr
        runtime.memcpyPeerAsync(array.address, work.heap.index, source.address, source.block.heap.index, size, stream)
    return array
