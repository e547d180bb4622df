"""Ops that a native function has Python run for it, such as large products and factorisations."""

from __future__ import annotations

import ctypes
import functools
import itertools
import traceback
from collections.abc import Sequence

import numpy as np

from ..._core.device import cpu
from ..._core.dtypes import HostArray
from ..._core.shapes import Spec
from ..._core.tensor import wrap
from ..._ir.ir import Node
from . import arrays
from .arrays import Array, Extents, Index, Memory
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


def _memory(nests: Nests, array: Array, extents: Extents | None) -> Memory:
    # Memory on the stack whose address is known outside could not stay in registers.
    memory = array.memory or (array.unpadded if extents else None)
    if memory is None or is_small(array):
        nests.write(memory := nests.allocate(array.shape, array.dtype), array, extents)
    return memory


def in_python(nests: Nests, node: Node, given: Sequence[Array], extents: Sequence[Extents] = ()) -> list[Array]:
    """It is given the address and the shape of each operand and result. With `extents`, those are of just a part."""
    function, specs = nests.function, [node.spec] if isinstance(node.spec, Spec) else node.spec
    ends = [*extents] or [()] * (len(given) + len(specs))
    memories = [*(_memory(nests, *pair) for pair in zip(given, ends)), *(nests.allocate(*spec) for spec in specs)]
    first = function.words(sum(1 + each.ndim for each in memories))
    places, scalars = itertools.count(first), Scalars(function)
    for memory, own in zip(memories, ends):
        pointer = scalars.pointer(memory.address([Index()] * memory.ndim))
        function.do(f"store ptr {pointer}, ptr {function.word(next(places))}")
        for size, end in itertools.zip_longest(memory.shape, own):
            function.do(
                f"store i64 {size if end is None else scalars.evaluate(end)}, ptr {function.word(next(places))}"
            )
    function.request(functools.partial(_run, node, first, memories))
    return [arrays.padded(arrays.stored(x, is_owned=True), own, 0) for x, own in zip(memories, ends)][len(given) :]
