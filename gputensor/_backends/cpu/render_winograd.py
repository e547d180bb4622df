"""Renders a 3x3 convolution by Winograd's F(2x2, 3x3): 16 products for a tile of four results, in place of 36.

Each 4x4 patch of the input and each window of the weight is turned into 16 sums of its elements. That leaves 16 matrix
products over the channels, and each result is a sum of nine of those. It involves only the inputs in its own window.
Vectors run along the channels, so `blocked` first makes a padded copy of the input with those last.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, NamedTuple

from ..._core import dtypes
from ..._core.dtypes import DType
from . import compiler, render_tiles
from .instructions import Lanes, LlvmFunction, register_type
from .render import MemRef, Pattern, aligned_memory, data_pointers, lanes_before, load, module, prefetch, store, word
from .render_convolution import Word, tile_for
from .render_strips import multiply_add

BLOCK = 256  # bytes of channels that lie together, and that are multiplied in one pass
MOST_TILES = 60  # of a task, whose sums stay in the second-level cache
ROWS = 6
_TAPS = 9


class Problem(NamedTuple, Generic[Word]):
    """The operands are the input, its blocked copy, the weight, the result, and a vector that NaN is written to."""

    images: Word
    channels: Word
    height: Word
    width: Word
    top: Word  # the padding
    left: Word
    outputs: Word
    rows: Word  # of the result
    columns: Word
    tile_rows: Word
    tile_columns: Word
    pitch: Word  # the pixels in a row of the copy, a whole number of vectors
    task_tiles: Word
    tile_tasks: Word


def panel_for(dtype: DType) -> int:
    """How many outputs a task computes."""
    return tile_for(BLOCK, dtype)[1] * compiler.vector_bytes() // dtype.itemsize


def _both_axes(line: Callable[..., Sequence[str]], square: Sequence[Sequence[str]]) -> list[str]:
    columns = [line(*column) for column in zip(*square)]
    return [value for row in zip(*columns) for value in line(*row)]


class _Kernel:
    def __init__(self, dtype: DType) -> None:
        self.function = function = LlvmFunction()
        self.dtype, self.size, self.lanes = (
            dtype,
            dtype.itemsize,
            Lanes(function, compiler.vector_bytes() // dtype.itemsize),
        )
        self.bytes = compiler.vector_bytes()
        self.vector, self.do, self.at = self.lanes.type(dtype), function.integer, function.at
        self.p = Problem(*(word(function, "%loops", place) for place in range(len(Problem._fields))))
        self.x, self.copy, self.weight, self.result, self.flags = data_pointers(function, 5)
        self.copy_rows = self.do("add", self.do("mul", self.p.tile_rows, 2), 2)

    @contextlib.contextmanager
    def each(self, stop: object, start: str = "0", step: int = 1) -> Iterator[str]:
        with self.function.loop(str(stop), start) as turns:
            yield turns[0]
            turns[0] = self.do("add", turns[0], step)

    def read(self, address: str, mask: str | None = None, pattern: Pattern = Pattern.DENSE) -> str:
        return load(self.lanes, MemRef(self.dtype, pattern, address, ""), "0", 0, mask)

    def write(self, address: str, value: str, mask: str | None = None) -> None:
        store(self.lanes, MemRef(self.dtype, Pattern.DENSE, address, ""), "0", [value], mask)

    def before(self, first: str, stop: str) -> str:
        return lanes_before(self.lanes, first, self.do("min", stop, self.do("add", first, self.lanes.width)))

    def turned(self, starts: Sequence[str], mask: str | None = None) -> list[str]:
        return render_tiles.transposed(self.lanes, self.vector, [self.read(each, mask) for each in starts])

    def clamped(self, first: str, stop: str) -> list[str]:
        """A number for each lane. Those past the end repeat the last."""
        return [self.do("min", self.do("add", first, n), self.do("sub", stop, 1)) for n in range(self.lanes.width)]

    def divided(self, number: str, by: str) -> tuple[str, str]:
        return self.do("udiv", number, by), self.do("urem", number, by)

    def add(self, a: str, b: str) -> str:
        return self.function.let(f"fadd {self.vector} {a}, {b}")

    def subtract(self, a: str, b: str) -> str:
        return self.function.let(f"fsub {self.vector} {a}, {b}")


def blocked(dtype: DType) -> str:
    """Its tasks are the rows of the copy, which has the axes block, image, row, pixel and channel."""
    kernel = _Kernel(dtype)
    function, do, at, p, lanes = kernel.function, kernel.do, kernel.at, kernel.p, kernel.lanes
    plane, masks = do("mul", do("mul", p.height, p.width), kernel.size), lanes.type(dtypes.bool_)
    with kernel.each("%end", "%begin") as task:
        rest, row = kernel.divided(task, kernel.copy_rows)
        block, image = kernel.divided(rest, p.images)
        row, first = do("sub", row, p.top), do("mul", block, BLOCK // kernel.size)
        width = function.let(f"select i1 {function.let(f'icmp ult i64 {row}, {p.height}')}, i64 {p.width}, i64 0")
        source = at(kernel.x, (do("mul", image, p.channels), plane), (do("mul", row, p.width), kernel.size))
        depth = do("min", do("sub", p.channels, first), BLOCK // kernel.size)
        with kernel.each(depth, step=lanes.width) as channel, kernel.each(p.pitch, step=lanes.width) as pixel:
            column = do("sub", pixel, p.left)
            outside = kernel.before(column, "0")
            inside = function.let(f"icmp ugt {masks} {kernel.before(column, width)}, {outside}")
            channels = kernel.clamped(do("add", first, channel), p.channels)
            starts = [at(source, (each, plane), (column, kernel.size)) for each in channels]
            square = kernel.turned(starts, inside)
            for each in starts:  # there are too many streams for the processor to follow
                prefetch(function, at(each, (p.width, 2 * kernel.size)))
            target = at(kernel.copy, (do("add", do("mul", task, p.pitch), pixel), BLOCK), (channel, kernel.size))
            for place, vector in enumerate(square):
                kernel.write(at(target, (place, BLOCK)), vector)
    return module(function, ())


class _Convolution(_Kernel):
    """A task is some tiles of one panel of outputs. The scratch memory has 16 matrices for each operand and the sums.

    The halves that belong to the weight's sums are applied to the results, of which there are fewer.
    """

    def __init__(self, dtype: DType) -> None:
        super().__init__(dtype)
        self.panel, self.depth = panel_for(dtype), BLOCK // self.size
        self.line = self.panel * self.size
        # One more row each, so that the 16 do not compete for one set of the cache.
        self.by_weights, self.by_patches = (self.depth + 1) * self.line, (MOST_TILES + 1) * BLOCK
        self.by_totals = (MOST_TILES + 1) * self.line
        sizes = [16 * self.by_weights, 16 * self.by_patches, 16 * self.by_totals, _TAPS * self.lanes.width * self.bytes]
        self.memory, scratch = aligned_memory(self.function, str(sum(sizes)))
        self.weights, self.patches, self.totals, self.windows = (
            self.at(scratch, (sum(sizes[:n]), 1)) for n in range(4)
        )
        self.by_output = self.do("mul", self.p.channels, _TAPS * self.size)

    def place(self, tile: str) -> tuple[str, str, str]:
        """Its image, and the row and column of its first result."""
        rest, column = self.divided(tile, self.p.tile_columns)
        image, row = self.divided(rest, self.p.tile_rows)
        return image, self.do("mul", row, 2), self.do("mul", column, 2)

    def pack_weights(self, edge: str, start: str, depth: str) -> None:
        do, at, width, each = self.do, self.at, self.lanes.width, self.bytes

        def sums(a: str, b: str, c: str) -> Sequence[str]:
            return a, self.add(ends := self.add(a, c), b), self.subtract(ends, b), c

        with self.each(self.panel, step=width) as output, self.each(depth, step=width) as channel:
            corner = at(self.weight, (do("add", start, channel), _TAPS * self.size))
            starts = [at(corner, (n, self.by_output)) for n in self.clamped(do("add", edge, output), self.p.outputs)]
            count = do("min", do("sub", depth, channel), width)
            with self.each(length := do("mul", count, _TAPS), step=width) as done:
                square = self.turned([at(x, (done, self.size)) for x in starts], self.before(done, length))
                for place, vector in enumerate(square):
                    self.write(at(self.windows, (done, each), (place, each)), vector)
            with self.each(count) as own:
                window = at(self.windows, (own, _TAPS * each))
                taps = [[self.read(at(window, (3 * row + column, each))) for column in range(3)] for row in range(3)]
                target = at(self.weights, (do("add", channel, own), self.line), (output, self.size))
                for place, vector in enumerate(_both_axes(sums, taps)):
                    self.write(at(target, (place, self.by_weights)), vector)

    def pack_patches(self, block: str, first: str, count: str, depth: str) -> None:
        """One more than there are repeats the last, since the products take two at a time."""
        do, at, p = self.do, self.at, self.p

        def sums(a: str, b: str, c: str, d: str) -> Sequence[str]:
            return self.subtract(a, c), self.add(b, c), self.subtract(c, b), self.subtract(b, d)

        with self.each(do("and", do("add", count, 1), -2)) as tile:
            image, row, column = self.place(do("add", first, do("min", tile, do("sub", count, 1))))
            row = do("add", do("mul", do("add", do("mul", block, p.images), image), self.copy_rows), row)
            starts = [at(self.copy, (do("mul", do("add", row, n), p.pitch), BLOCK), (column, BLOCK)) for n in range(4)]
            with self.each(depth, step=self.lanes.width) as channel:
                patch = [[self.read(at(x, (channel, self.size), (n, BLOCK))) for n in range(4)] for x in starts]
                target = at(self.patches, (tile, BLOCK), (channel, self.size))
                for place, vector in enumerate(_both_axes(sums, patch)):
                    self.write(at(target, (place, self.by_patches)), vector)

    def product(self, matrix: str, top: str, rows: int, depth: str, adds: str, coming: str) -> None:
        """With each term it fetches a little of two outputs' weights from `coming`."""
        at, each, vectors = self.at, self.bytes, self.panel // self.lanes.width
        patches = at(self.patches, (matrix, self.by_patches), (top, BLOCK))
        weights = at(self.weights, (matrix, self.by_weights))
        with self.function.loop(depth, "0", *[(self.vector, "zeroinitializer")] * (rows * vectors)) as variables:
            turn, sums = variables[0], iter(variables[1:])
            for output in range(2):
                prefetch(self.function, at(coming, (turn, _TAPS * self.size), (output, self.by_output)))
            right = [self.read(at(weights, (turn, self.line), (n, each))) for n in range(vectors)]
            left = (self.read(at(patches, (turn, self.size), (n, BLOCK)), None, Pattern.REPEATED) for n in range(rows))
            added = [multiply_add(self.lanes, self.dtype, a, b, next(sums)) for a in left for b in right]
            variables[:] = self.do("add", turn, 1), *added
        totals, mask = at(self.totals, (matrix, self.by_totals), (top, self.line)), self.lanes.splat("i1", adds)
        for place, part in enumerate(variables[1:]):
            self.write(address := at(totals, (place, each)), self.add(self.read(address, mask), part))

    def multiply(self, count: str, depth: str, adds: str, coming: str) -> None:
        """Meanwhile it fetches the weights that come next, which the first two products of each matrix share out."""
        do, whole = self.do, self.do("mul", self.do("udiv", self.do("add", count, 1), ROWS), ROWS)
        with self.each(16) as matrix:
            for first, stop, rows in ("0", whole, ROWS), (whole, count, 2):
                with self.each(stop, first, rows) as top:
                    output = do("add", do("mul", matrix, 4), do("min", do("udiv", top, ROWS // 2), 2))
                    ahead = self.at(coming, (do("urem", output, self.panel), self.by_output))
                    self.product(matrix, top, rows, depth, adds, ahead)

    def unpack(self, edge: str, first: str, count: str) -> None:
        do, at, p, width = self.do, self.at, self.p, self.lanes.width
        half, by_row = self.lanes.splat(register_type(self.dtype), "0.5"), 8 * self.by_patches

        def results(a: str, b: str, c: str, d: str) -> Sequence[str]:
            second = self.function.let(f"fmul {self.vector} {self.subtract(b, c)}, {half}")
            return multiply_add(self.lanes, self.dtype, self.add(b, c), half, a), self.subtract(second, d)

        plane = do("mul", do("mul", p.rows, p.columns), self.size)
        with self.each(do("min", self.panel, do("sub", p.outputs, edge)), step=width) as output:
            with self.function.loop(count, "0", (self.vector, "zeroinitializer")) as variables:
                tile, spoilt = variables
                source = at(self.totals, (tile, self.line), (output, self.size))
                square = [[self.read(at(source, (4 * m + n, self.by_totals))) for n in range(4)] for m in range(4)]
                found = _both_axes(results, square)
                for place, vector in enumerate(found):
                    self.write(
                        at(self.patches, (place // 2, by_row), (tile, 2 * self.bytes), (place % 2, self.bytes)), vector
                    )
                total = self.add(self.add(*found[:2]), self.add(*found[2:]))
                variables[:] = do("add", tile, 1), self.add(spoilt, self.subtract(total, total))
            self.write(self.flags, variables[1], self.function.let(f"fcmp uno {self.vector} {variables[1]}, {half}"))
            outputs = self.clamped(do("add", edge, output), p.outputs)
            with self.function.loop(count, "0") as tiles:
                image, row, column = self.place(do("add", first, tiles[0]))
                run = do("min", do("sub", p.tile_columns, do("udiv", column, 2)), do("sub", count, tiles[0]))
                run = do("min", run, width // 2)
                mask = lanes_before(self.lanes, "0", do("min", do("mul", run, 2), do("sub", p.columns, column)))
                with self.each(do("min", 2, do("sub", p.rows, row))) as down:
                    source = at(self.patches, (down, by_row), (tiles[0], 2 * self.bytes))
                    offset = do("add", do("mul", do("add", row, down), p.columns), column)
                    corner = at(self.result, (do("mul", image, p.outputs), plane), (offset, self.size))
                    lines = self.turned([at(source, (n, self.bytes)) for n in range(width)])
                    for number, vector in zip(outputs, lines):
                        self.write(address := at(corner, (number, plane)), vector, mask)
                        prefetch(self.function, at(address, (p.columns, 4 * self.size)))  # two rows of tiles on
                tiles[0] = do("add", tiles[0], run)

    def render(self) -> str:
        function, do, p = self.function, self.do, self.p
        tiles = do("mul", p.images, do("mul", p.tile_rows, p.tile_columns))
        with function.loop("%end", "%begin", "-1") as variables:
            task, last_panel = variables
            panel, part = self.divided(task, p.tile_tasks)
            edge, first = do("mul", panel, self.panel), do("mul", part, p.task_tiles)
            count = do("min", p.task_tiles, do("sub", tiles, first))
            # With one block of channels, the last task may have left the right weights.
            is_kept = function.let(f"icmp eq i64 {last_panel}, {panel}")
            is_kept = function.let(f"and i1 {is_kept}, {function.let(f'icmp sle i64 {p.channels}, {self.depth}')}")
            with self.each(p.channels, step=self.depth) as start:
                depth, after = do("min", self.depth, do("sub", p.channels, start)), do("add", start, self.depth)
                self.pack_weights(edge, start, function.let(f"select i1 {is_kept}, i64 0, i64 {depth}"))
                self.pack_patches(do("udiv", start, self.depth), first, count, depth)
                next_edge = do("mul", do("udiv", do("add", task, 1), p.tile_tasks), self.panel)
                own, other = (
                    self.at(self.weight, (edge, self.by_output), (after, _TAPS * self.size)),
                    self.at(self.weight, (next_edge, self.by_output)),
                )
                coming = function.let(
                    f"select i1 {function.let(f'icmp slt i64 {after}, {p.channels}')}, ptr {own}, ptr {other}"
                )
                self.multiply(count, depth, function.let(f"icmp ne i64 {start}, 0"), coming)
            self.unpack(edge, first, count)
            variables[:] = do("add", task, 1), panel
        function.call("void", "free", ("ptr", self.memory))
        return module(function, ())


def convolve(dtype: DType) -> str:
    return _Convolution(dtype).render()
