"""Ops that a native function has Python run for it, such as large products and factorisations."""

from __future__ import annotations

import ctypes
import functools
import traceback
from collections.abc import Sequence

import numpy as np

from ..._core.device import cpu
from ..._core.dtypes import HostArray
from ..._core.shapes import Spec
from ..._core.tensor import wrap
from ..._ir.ir import Node
from . import arrays
from .arrays import Array, Index, Memory
from .elements import Scalars
from .function import Workspace
from .nests import Nests, is_small


def _at_address(address: int, memory: Memory) -> HostArray:
    if not memory.size:
        return np.empty(memory.shape, memory.dtype)
    reach = [stride * (size - 1) for size, stride in zip(memory.shape, memory.strides)]
    before = -sum(each for each in reach if each < 0)
    data = (ctypes.c_char * (sum(map(abs, reach)) + memory.dtype.itemsize)).from_address(address - before)
    return np.ndarray(memory.shape, memory.dtype, memoryview(data), before, memory.strides)


def _run(node: Node, first: int, memories: Sequence[Memory], workspace: Workspace) -> None:
    given = [*map(_at_address, workspace.words[first : first + len(memories)].tolist(), memories)]
    # A subcomputation may keep its operands, and so may an error.
    operands = [x.copy() if node.op.holds_ops else x for x in given[: len(node.inputs)]]
    try:
        found = node.op.execute(tuple(wrap(each, cpu()) for each in operands), node.attributes)
    except Exception as error:
        node.blame(error)
        traceback.clear_frames(error.__traceback__)
        del given, operands
        raise
    for array, result in zip(given[len(node.inputs) :], found if isinstance(found, tuple) else [found]):
        array[...] = result._array


def in_python(nests: Nests, node: Node, given: Sequence[Array]) -> list[Array]:
    """It is given the addresses of the operands and the results."""
    # Memory on the stack whose address is known outside could not stay in registers.
    operands = [x.memory if x.memory is not None and not is_small(x) else nests.copied(x) for x in given]
    results = [nests.allocate(*spec) for spec in ([node.spec] if isinstance(node.spec, Spec) else node.spec)]
    first = nests.function.words(len(memories := [*operands, *results]))
    for place, memory in enumerate(memories, first):
        pointer = Scalars(nests.function).pointer(memory.address([Index()] * memory.ndim))
        nests.function.do(f"store ptr {pointer}, ptr {nests.function.word(place)}")
    nests.function.request(functools.partial(_run, node, first, memories))
    return [arrays.stored(memory, is_owned=True) for memory in results]
