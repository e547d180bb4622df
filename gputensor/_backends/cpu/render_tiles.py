"""Renders an elementwise kernel some of whose inputs are transposed. It is called as in `render`, on square tiles.

A tile of such an input is read along its memory, turned in registers, and left on the stack for the usual sweep.
`loops` starts with each operand's strides down and across a tile.
"""

from __future__ import annotations

import itertools

from ..._codegen.kernel import Kernel
from .instructions import Lanes, LlvmFunction
from .render import InnerLoop, MemRef, Pattern, inner_loops, module, prefetch, sweep, word

SIDE = 32


def transposed(lanes: Lanes, kind: str, vectors: list[str]) -> list[str]:
    """Of as many vectors as there are lanes."""
    half = lanes.width // 2
    orders = [[start + lane + side for lane in range(half) for side in (0, lanes.width)] for start in (0, half)]
    for _ in range(half.bit_length()):
        pairs = zip(vectors[:half], vectors[half:])
        vectors = [lanes.shuffled(kind, *pair, order) for pair in pairs for order in orders]
    return vectors


def _turn(function: LlvmFunction, corner: str, across: str, scratch: str, size: int, vector_bytes: int) -> None:
    lanes = Lanes(function, min(vector_bytes // size, vector_bytes // 4))  # a block that fits in the registers
    kind, width = f"<{lanes.width} x i{8 * size}>", lanes.width
    with function.loop(str(SIDE), "0") as columns:
        with function.loop(str(SIDE), "0") as rows:
            first = function.at(corner, (columns[0], across), (rows[0], size))
            starts = list(
                itertools.accumulate(range(width - 1), lambda x, _: function.at(x, (1, across)), initial=first)
            )
            vectors = [function.let(f"load {kind}, ptr {start}, align 1") for start in starts]
            for start in starts:  # the next tile's, which the processor cannot foresee
                prefetch(function, function.at(start, (SIDE, across)))
            target = function.at(scratch, (rows[0], SIDE * size), (columns[0], size))
            for row, vector in enumerate(transposed(lanes, kind, vectors)):
                function.do(f"store {kind} {vector}, ptr {function.at(target, (row, SIDE * size))}, align 1")
            rows[0] = function.integer("add", rows[0], width)
        columns[0] = function.integer("add", columns[0], width)


def render(
    kernel: Kernel, accesses: tuple[Pattern, ...], turned: tuple[int, ...], width: int, vector_bytes: int
) -> str:
    """`accesses` are along a row of a tile, once the inputs at the places in `turned` have been."""
    function, count = LlvmFunction(), len(accesses)
    sizes = {place: kernel.inputs[place].itemsize for place in turned}
    scratch = {place: function.let(f"alloca [{SIDE * SIDE * size} x i8], align 64") for place, size in sizes.items()}
    down, across = ([word(function, "%loops", side * count + place) for place in range(count)] for side in (0, 1))
    words = function.at("%loops", (2 * count, 8))
    with inner_loops(function, kernel, accesses, words, False) as loop, function.loop(loop.stop, loop.first) as tiles:
        corners = [function.at(each.address, (tiles[0], each.stride)) for each in loop.operands]
        for place, size in sizes.items():
            _turn(function, corners[place], across[place], scratch[place], size, vector_bytes)
            corners[place], down[place] = scratch[place], str(SIDE * size)
        with function.loop(str(SIDE), "0") as rows:
            operands = [
                MemRef(each.dtype, each.access, function.at(corner, (rows[0], pitch)), step)
                for each, corner, pitch, step in zip(loop.operands, corners, down, across)
            ]
            sweep(Lanes(function, width), kernel, InnerLoop(operands, "0", "0", str(SIDE)), "0", masked=False)
            rows[0] = function.integer("add", rows[0], 1)
        tiles[0] = function.integer("add", tiles[0], 1)
    return module(function, accesses)
