"""Ops that a native function has Python run for it, such as factorisations."""

from __future__ import annotations

import ctypes
import itertools
import traceback
from collections.abc import Sequence

import numpy as np

from ...._core.device import cpu
from ...._core.dtypes import HostArray
from ...._core.tensor import wrap
from ...._ir.ir import Node
from ..arrays import Memory
from .text import Workspace


def _at_address(address: int, memory: Memory) -> HostArray:
    if not memory.size:
        return np.empty(memory.shape, memory.dtype)
    reach = [stride * (size - 1) for size, stride in zip(memory.shape, memory.strides)]
    before = -sum(each for each in reach if each < 0)
    data = (ctypes.c_char * (sum(map(abs, reach)) + memory.dtype.itemsize)).from_address(address - before)
    return np.ndarray(memory.shape, memory.dtype, memoryview(data), before, memory.strides)


def run(node: Node, first: int, memories: Sequence[Memory], workspace: Workspace) -> None:
    """The words from `first` on hold the address and the shape of each operand and result."""
    words = iter(workspace.words[first : first + sum(1 + each.ndim for each in memories)].tolist())
    given = [
        _at_address(next(words), each._replace(shape=tuple(itertools.islice(words, each.ndim)))) for each in memories
    ]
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
