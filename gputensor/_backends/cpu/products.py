"""Matrix products a tile at a time on our threads: by our own kernel with AVX-512, else by NumPy's OpenBLAS.

Left to itself OpenBLAS starts other threads, which spin after a product on the cores that our kernels need, and
which wait for each other for milliseconds whenever one loses its core. With another BLAS, NumPy does the product.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import struct
from collections.abc import Callable
from typing import NamedTuple

from ..._core import dtypes, layout
from ..._core.backend import HostArray
from ..._core.dtypes import DType
from ..._core.settings import settings
from ..._core.shapes import Spec
from ..._ops import products
from . import compiler, openblas, render_product, threads
from .dots import dots
from .instructions import LlvmFunction
from .launch import HostLayout, default_threads
from .memory import pool
from .render import data_pointers, module, word

_WORTH_SHARING = 1 << 18  # multiplications, in all
_WORTH_A_CALL = 1 << 12  # and in one matrix of a stack
_OPERANDS = struct.Struct("3Q")
_ROW_MAJOR, _PLAIN, _TRANSPOSED = 101, 111, 112


@functools.cache
def _caller(kind: str, element: str, bits: int) -> compiler.Code:
    """A kernel that makes one call for each row of a table: the routine, three offsets, and eight integers."""
    function = LlvmFunction()
    let = function.let
    bases = data_pointers(function, 3)
    with function.loop("%end", "%begin") as turns:
        row = let(f"getelementptr [12 x i64], ptr %loops, i64 {turns[0]}")
        routine, offsets = word(function, row, 0, "ptr"), [word(function, row, 1 + place) for place in range(3)]
        a, b, c = (f"ptr {let(f'getelementptr i8, ptr {base}, i64 {offset}')}" for base, offset in zip(bases, offsets))
        first, second = (f"i32 {let(f'trunc i64 {word(function, row, place)} to i32')}" for place in (4, 5))
        words = [word(function, row, place) for place in range(6, 12)]
        m, n, k, pitch_a, pitch_b, pitch_c = (
            f"i64 {each}" if bits == 64 else f"i32 {let(f'trunc i64 {each} to i32')}" for each in words
        )
        sizes = f"{first}, {second}, {m}, {n}, {k}" if kind == "gemm" else f"{first}, {m}, {n}"
        operands = f"{element} 1.0, {a}, {pitch_a}, {b}, {pitch_b}, {element} 0.0, {c}, {pitch_c}"
        function.do(f"call void {routine}(i32 {_ROW_MAJOR}, {sizes}, {operands})")
        turns[0] = let(f"add i64 {turns[0]}, 1")
    return compiler.compile_functions(module(function, ()), "kernel", level=0)[0]


@functools.cache
def _own(dtype: DType, transposed_a: bool, transposed_b: bool, has_few_rows: bool, vectors: int) -> compiler.Code:
    source = render_product.render(dtype, transposed_a, transposed_b, has_few_rows, vectors)
    return compiler.compile_functions(source, "kernel")[0]


class Job(NamedTuple):
    """A product as the pool takes it."""

    words: bytes
    workers: int
    function: compiler.Code  # which lives as long as this does
    blas: openblas.OpenBlas | None
    swapped: bool  # whether the second operand is the matrix of a matrix-vector product


def _form(rows: int, columns: int, down: int, across: int, size: int) -> tuple[int, int] | None:
    """How BLAS can read a matrix with these strides: whether it is transposed, and its pitch."""
    for form, unit, pitch, length, count in (
        (_PLAIN, across, down, columns, rows),
        (_TRANSPOSED, down, across, rows, columns),
    ):
        pitch = pitch if count > 1 else length * size
        if (unit == size or length == 1) and pitch % size == 0 and pitch >= length * size:
            return form, pitch // size
    return None


def _cuts(length: int, parts: int, grain: int) -> list[tuple[int, int]]:
    piece = -(-length // (parts * grain)) * grain
    return [(start, min(piece, length - start)) for start in range(0, length, piece)]


@functools.lru_cache(maxsize=1024)
def job(a: HostLayout, b: HostLayout, shape: tuple[int, ...], most_threads: int) -> Job | None:
    """None if it is left to NumPy."""
    (*batch, m, n), k, dtype, size = shape, a[0][-1], a[2], a[2].itemsize
    if m * n * k < _WORTH_A_CALL or dtype.char not in "fd" or math.prod(batch) > 1024:
        return None
    workers = max(1, min(most_threads, math.prod(shape) * k * 2 // _WORTH_SHARING))
    (*outer_a, down_a, across_a), (*outer_b, down_b, across_b) = (
        (*layout.broadcast_strides(sizes[:-2], strides[:-2], tuple(batch)), *strides[-2:])
        for sizes, strides, _ in (a, b)
    )
    left, right = _form(m, k, down_a, across_a, size), _form(k, n, down_b, across_b, size)
    # Our kernel leaves lanes empty on narrower results, but spares a stack of small ones a call for each.
    narrowest = 64 if batch and m * n * k < _WORTH_SHARING else 96
    own = compiler.vector_bytes() == 64 and m >= 2 and n * size >= narrowest
    if left is None or right is None or any(each % size for each in (*outer_a, *outer_b)):
        return None
    blas = None if own else openblas.find()
    longest = max(m, n, k, left[1], right[1], abs(across_a) // size, abs(down_b) // size)
    if not own and (blas is None or longest >> (blas.bits - 1)):
        return None
    # Each tile packs its own part of both operands, so they are as few and as square as they can be.
    parts = workers // math.gcd(workers, math.prod(batch)) if math.prod(batch) < 4 * workers else 1
    divisors = (each for each in range(1, parts + 1) if parts % each == 0)
    down = min(divisors, key=lambda each: m / each + n * each / parts)
    kind, rows = "gemv" if 1 in (m, n) else "gemm", []
    for turn, index in enumerate(itertools.product(*map(range, batch))):
        start_a, start_b = (sum(map(int.__mul__, index, outer)) for outer in (outer_a, outer_b))
        for (top, height), (edge, width) in itertools.product(_cuts(m, down, 12), _cuts(n, parts // down, 256 // size)):
            at_a, at_b, at_c = start_a + top * down_a, start_b + edge * across_b, ((turn * m + top) * n + edge) * size
            if blas is None:
                strides = down_a, across_a, down_b, across_b, n * size
                rows.append(struct.pack("11q", at_a, at_b, at_c, height, width, k, *strides))
                continue
            if kind == "gemm":
                call = at_a, at_b, at_c, left[0], right[0], height, width, k, left[1], right[1], n
            elif n == 1:
                sizes = (height, k) if left[0] == _PLAIN else (k, height)
                call = at_a, at_b, at_c, left[0], 0, *sizes, 0, left[1], down_b // size if k > 1 else 1, 1
            else:
                sizes, form = ((k, width), _TRANSPOSED) if right[0] == _PLAIN else ((width, k), _PLAIN)
                call = at_b, at_a, at_c, form, 0, *sizes, 0, right[1], across_a // size if k > 1 else 1, 1
            rows.append(struct.pack("Q11q", blas.routines[kind, dtype], *call))
    transposed = [form == _TRANSPOSED for form, _ in (left, right)]
    vectors = min(max(-(-n * size // 64), 2), 4)
    has_few_rows = m <= render_product.FEW_ROWS * down and not any(transposed)
    element = "float" if size == 4 else "double"
    function = (
        _own(dtype, transposed[0], transposed[1], has_few_rows, vectors)
        if blas is None
        else _caller(kind, element, blas.bits)
    )
    words = threads.prepare(function, b"".join(rows), len(rows), workers := min(workers, len(rows)), 1)
    return Job(words, workers, function, blas, kind == "gemv" and n > 1)


@functools.lru_cache(maxsize=1024)
def tiled(a: HostLayout, b: HostLayout, most_threads: int | None) -> Callable[[HostArray, HostArray], HostArray] | None:
    """What runs the `job` for aligned operands of float32 or float64, if it is worth one."""
    shape, dtype = products.matmul.infer(Spec(a[0], a[2]), Spec(b[0], b[2]))
    is_dot = shape == (1, 1)  # no work for tiles
    if is_dot or (plan := job(a, b, shape, most_threads or default_threads())) is None:
        return None
    if plan.blas is not None and math.prod(shape) * a[0][-1] * 2 < _WORTH_SHARING:
        return None
    allocate = pool.allocator(shape, dtype)

    def run(a: HostArray, b: HostArray) -> HostArray:
        result = allocate()
        threads.pool().run(plan.words, _OPERANDS.pack(id(a), id(b), id(result)), plan.workers)
        return result

    def through_blas(a: HostArray, b: HostArray) -> HostArray:
        with plan.blas or contextlib.nullcontext():
            return run(b, a) if plan.swapped else run(a, b)

    return run if plan.blas is None else through_blas


def lower(through_numpy: Callable[..., HostArray], astype: Callable[..., HostArray]) -> Callable[..., HostArray]:
    def matmul(a: HostArray, b: HostArray) -> HostArray:
        dtype: DType = a.dtype
        if (each := a.shape[-2] * a.shape[-1] * b.shape[-1]) < _WORTH_A_CALL:
            return through_numpy(a, b)
        if dtype.char in "fd" and a.flags.aligned and b.flags.aligned:
            run = tiled((a.shape, a.strides, dtype), (b.shape, b.strides, dtype), settings.get().threads)
            if run is not None:
                return run(a, b)
        if not (is_half := dtypes.is_half(dtype)) and dtype.char not in "fd":
            return through_numpy(a, b)
        plain = a.ndim == b.ndim == 2 and a.shape[1] == b.shape[0]
        if plain and each >= _WORTH_SHARING and (1 in (len(a), b.shape[1]) if is_half else len(a) == b.shape[1] == 1):
            found = dots(b.T, a[0])[None] if len(a) == 1 else dots(a, b[:, 0])[:, None]
            return astype(found, dtype=dtype)
        if is_half:  # which BLAS lacks
            return astype(matmul(astype(a, dtype=dtypes.float32), astype(b, dtype=dtypes.float32)), dtype=dtype)
        return through_numpy(a, b)

    return matmul
