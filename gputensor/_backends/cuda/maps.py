"""Elementwise kernels: the choice between the forms in map.cuh."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..._codegen import kernel as kernels
from ..._codegen.kernel import Kernel, Space, broadcast_space, elementwise
from ..._core import layout
from ..._core.backend import Array
from ..._core.dtypes import DType
from ..._core.layout import Strides
from ..._core.op import NO_ATTRIBUTES, Attributes, Elementwise
from ..._core.shapes import Shape
from ..._ops import basic
from . import launch, render
from .compiler import KernelSource
from .launch import LaunchContext
from .memory import PACK_BYTES, CudaArray
from .render import AccessMode

# A shape, strides in bytes, and the address modulo the size of a pack (None for a number passed by value).
_OperandLayout = tuple[Shape, Strides, int | None]

_SHORTEST_RAGGED = 8  # packs to a row, below which its partial ones would waste too many lanes
_SHORTEST_SIDE = 16  # below which most of a tile would be empty
_MOST_PLANES = 11  # of 32 by 33 words, in 48 KiB of shared memory


class LaunchConfig(NamedTuple):
    kernel: KernelSource
    blocks: int
    space: bytes


class _Map(NamedTuple):
    """A kernel and its operands. The space has one operand more, the position, whose offsets are its values."""

    kernel: Kernel
    space: Space
    phases: Sequence[int | None]  # the elements from a pack's boundary to each operand's first; None for a number
    width: int  # of a pack, in elements

    @property
    def outputs(self) -> range:
        return range(len(self.kernel.inputs), len(self.phases))

    @property
    def moving(self) -> list[int]:
        """The operands that the innermost loop does not repeat."""
        return [n for n in range(len(self.phases)) if self.space.strides[n][-1]]

    def skew(self, place: int, axis: int) -> tuple[int, ...] | None:
        """Where an operand's rows along this axis start in their packs: the first, and the change in each loop."""
        strides = list(self.space.strides[place])
        if strides.pop(axis) != 1:
            return None
        return tuple(each % self.width for each in (self.phases[place] or 0, *strides))

    def aligned(self, places: Iterable[int], axis: int) -> bool:
        return all(self.skew(place, axis) == (0,) * len(self.space.shape) for place in places)

    def unroll(self) -> int:
        """More loads in flight, for as long as the registers and the code stay few."""
        weight = self.width * len(self.kernel.values)
        return 4 if weight <= 64 and len(self.moving) <= 3 else 2 if weight <= 256 else 1

    def compiled(
        self, call: str, rank: int, job: str, moving: AccessMode, still: AccessMode, tiled: Sequence[int] = ()
    ) -> KernelSource:
        """`still` is the access of an input that the innermost loop repeats, and `moving` that of the rest."""
        accesses = [moving] * len(self.phases)
        for n, phase in enumerate(self.phases[: len(self.kernel.inputs)]):
            if n in self.kernel.guarded:
                accesses[n] = AccessMode.STRIDED
            elif n in tiled:
                accesses[n] = AccessMode.TILED
            elif not self.space.strides[n][-1]:
                accesses[n] = AccessMode.VALUE if phase is None else still
        count = len(self.space.strides)
        parameters = (f"Operands<{count}>", f"Space<{rank}, {count}>", job.format(count))
        return launch.compiled(self.kernel.name, "map", render.map_body(self.kernel, accesses), parameters, call)


def _permuted(space: Space, axes: Sequence[int]) -> Space:
    return Space(tuple(space.shape[n] for n in axes), tuple(tuple(each[n] for n in axes) for each in space.strides))


def _loops(job: _Map, counts: Shape, each: int, *numbers: int) -> tuple[int, str, bytes]:
    """The rank, index type and arguments of a form whose innermost loops count parts of `each` elements."""
    depth, (shape, strides) = len(counts), job.space
    outer = kernels.space(shape[:-depth], [own[:-depth] for own in strides])
    inner = Space(counts, tuple(own[-depth:] for own in strides))
    # Indices are also computed for the lanes, and the threads, that do not exist.
    padded = Space((*shape[:-depth], *((count + 1) * each for count in counts)), strides)
    index = launch.index_type(padded, Space((math.prod(padded.shape) + 2 * launch.BLOCK,), ()))
    rank = launch.capacity(outer)
    return rank, index, launch.describe(outer, rank) + launch.describe(inner, depth) + launch.words(*numbers)


def _contiguous(job: _Map, resident: int) -> LaunchConfig:
    blocks, turns = launch.spread(-(-job.space.shape[0] // job.width), job.unroll(), resident)
    call = f"map_contiguous<Body, {job.width}, {job.unroll()}>"
    compiled = job.compiled(call, 1, "i64", AccessMode.DENSE, AccessMode.REPEATED)
    return LaunchConfig(compiled, blocks, launch.describe(job.space, 1) + launch.words(turns))


def _strided(job: _Map, resident: int) -> LaunchConfig:
    length, moving, skew = job.space.shape[-1], job.moving, job.skew(job.outputs[-1], -1)
    # A thread's lanes are neighbours if about half of the operands can then move in packs. The others pay with
    # several passes through the cache for each load, so if they are many, neighbours go to neighbouring threads.
    strays = [n for n in moving if job.skew(n, -1) != skew]
    packs = all(job.skew(n, -1) for n in moving) and not set(strays) & set(job.outputs)
    packs = packs and 2 * len(strays) <= len(moving) + 1
    # The most that a row starts early, to put the output's packs on their boundaries.
    early = job.width - (grain := math.gcd(job.width, *skew[1:])) + skew[0] % grain if packs and skew else 0
    if length < _SHORTEST_RAGGED * job.width and (not packs or early or length % job.width):
        job, early = job._replace(width=1), 0
    members = -(-(early + length) // job.width)
    unroll = 1 if job.width == 1 or len(moving) > 3 else min(job.unroll(), 2)
    blocks, turns = launch.spread(math.prod(job.space.shape[:-1]) * members, unroll, resident)
    spacing = 1 if packs else members
    rank, index, described = _loops(job, (members,), job.width, turns, length, spacing, job.phases[-1] or 0)
    accesses = (AccessMode.STRIDED, AccessMode.REPEATED) if job.width > 1 else (AccessMode.DENSE, AccessMode.DENSE)
    compiled = job.compiled(f"map_strided<Body, {job.width}, {unroll}, {index}>", rank, "StridedJob<{}>", *accesses)
    return LaunchConfig(compiled, blocks, described)


def _transposed(job: _Map) -> tuple[int, list[int]]:
    """An outer loop that inputs lie along, and as many of them as a tile holds."""
    (shape, strides), kernel = job.space, job.kernel
    # For each input, the loop with its shortest stride, or the innermost of those.
    closest = {
        n: min(reversed(range(len(shape))), key=lambda axis: abs(strides[n][axis]) or math.inf)
        for n in job.moving
        if n not in job.outputs
    }
    axis = next((each for each in closest.values() if each < len(shape) - 1 and shape[each] >= _SHORTEST_SIDE), None)
    if axis is None or shape[-1] < _SHORTEST_SIDE or kernel.guarded:
        return 0, []
    places = [n for n in closest if closest[n] == axis]
    totals = itertools.accumulate(render.planes(kernel.inputs[n]) for n in places)
    return axis, [n for n, total in zip(places, totals) if total <= _MOST_PLANES]


def _tiled(job: _Map, axis: int, tiled: Sequence[int]) -> LaunchConfig:
    last = len(job.space.shape) - 1
    job = job._replace(space=_permuted(job.space, [*(n for n in range(last) if n != axis), axis, last]))
    # The larger tile gives a thread 16 elements of each input, which only a small kernel has the registers for.
    in_memory = sum(phase is not None for phase in job.phases[: job.outputs[0]])
    side = 64 if job.width >= 4 and in_memory <= 2 and len(job.kernel.values) <= 32 else 32
    job = job._replace(width=min(job.width, side * side // launch.BLOCK))
    rows, columns = job.space.shape[-2:]
    counts = -(-rows // side), -(-columns // side)
    packs = job.aligned(job.outputs, -1), job.aligned(tiled, -2)
    rank, index, described = _loops(job, counts, side, columns, rows, *packs)
    call = f"map_tiled<Body, {job.width}, {side}, {index}>"
    compiled = job.compiled(call, rank, "TileJob<{}>", AccessMode.STRIDED, AccessMode.STRIDED, tiled)
    return LaunchConfig(compiled, math.prod((*job.space.shape[:-2], *counts)), described)


@functools.lru_cache(maxsize=4096)
def plan(kernel: Kernel, layouts: tuple[_OperandLayout, ...], resident: int) -> LaunchConfig:
    """`resident` is the number of threads that the GPU runs at once."""
    shape = layouts[-1][0]
    sizes = [dtype.itemsize for dtype in (*kernel.inputs, *(result.dtype for result in kernel.results))]
    in_elements = [(own, tuple(s // size for s in strides)) for (own, strides, _), size in zip(layouts, sizes)]
    space = broadcast_space(shape, [*in_elements, (shape, layout.contiguous_strides(shape, int(kernel.positional)))])
    # The loops go in the order of the last output's memory, so only inputs can be transposed.
    space = kernels.space(*_permuted(space, sorted(range(len(space.shape)), key=lambda n: -abs(space.strides[-2][n]))))
    phases = [None if remainder is None else remainder // size for (_, _, remainder), size in zip(layouts, sizes)]
    job = _Map(kernel, space, phases, PACK_BYTES // max(sizes))
    if math.prod(shape) < launch.WORTH_PACKS:
        return _strided(job._replace(width=1), resident)
    if len(space.shape) == 1 and not kernel.guarded and job.aligned(job.moving, 0):
        return _contiguous(job, resident)
    axis, tiled = _transposed(job)
    return _tiled(job, axis, tiled) if tiled else _strided(job, resident)


def run(ctx: LaunchContext, kernel: Kernel, inputs: Sequence[Array], outputs: Sequence[CudaArray]) -> None:
    if outputs[0].size:
        arrays = (*inputs, *outputs)
        layouts = ((x.shape, x.strides, x.address % PACK_BYTES if type(x) is CudaArray else None) for x in arrays)
        chosen = plan(kernel, tuple(layouts), ctx.heap.resident)
        ctx.launch(chosen.kernel, chosen.blocks, arrays, outputs, chosen.space)


def compute(
    ctx: LaunchContext, op: Elementwise, arrays: Sequence[Array], attributes: Attributes = NO_ATTRIBUTES
) -> CudaArray:
    result = ctx.allocate(*op.infer(*arrays, **attributes))
    run(ctx, elementwise(op, arrays, attributes), arrays, [result])
    return result


def fill(ctx: LaunchContext, target: CudaArray, value: Array) -> CudaArray:
    run(ctx, elementwise(basic.copy, [value], NO_ATTRIBUTES), [value], [target])
    return target


def contiguous(ctx: LaunchContext, array: CudaArray, dtype: DType | None = None) -> CudaArray:
    """The array itself if it is C-contiguous and of this dtype, and a copy that is if not."""
    if dtype is not None and dtype != array.dtype:
        return compute(ctx, basic.astype, [array], {"dtype": dtype})
    return array if array.is_contiguous else compute(ctx, basic.copy, [array])


def in_packs(ctx: LaunchContext, array: CudaArray) -> CudaArray:
    """The same, and aligned for the widest access."""
    return array if array.is_packed else compute(ctx, basic.copy, [array])
