"""Chooses, for each op, between NumPy and a compiled kernel."""

from __future__ import annotations

import functools
import inspect
import math
import platform
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from ..._codegen.kernel import AttributeItems, elementwise
from ..._codegen.schedule import Launch, Schedule
from ..._core import dtypes, layout
from ..._core.backend import Array, Backend, HostArray, Runner
from ..._core.budget import LIMITS
from ..._core.dtypes import DType, Table
from ..._core.fp_errors import ignore_fp_errors
from ..._core.op import Attributes, Elementwise, Op, Reduction, View, Write
from ..._core.shapes import Shape, Spec
from ..._ops import basic, indexing
from ..._ops.products import matmul, matmul_tf32
from ..local import LocalBackend
from . import attention, convolution, launch, pooling, products, reductions, script
from .launch import HostLayout
from .memory import ALIGNMENT, LARGE, address, limited, pool

_SMALL = LARGE // 16  # so many elements of any dtype need no buffer from the pool
_WORTH_A_KERNEL = 1 << 15  # below this a NumPy ufunc is done before our threads have started
_WORTH_SAVING_A_PASS = 512  # for a function that NumPy computes in several
_LAZY_ZEROS = 32 << 20
_as_array = np.asarray


class CpuBackend(LocalBackend):
    runs_numpy = True

    def __init__(self) -> None:
        super().__init__()
        self.allocator = pool
        self.description = f"{platform.machine()}, {launch.default_threads()} threads"

    def lower(self, op: Op) -> Runner:
        if isinstance(op, Elementwise):
            return self._lower_elementwise(op)
        if op is basic.empty:
            return lambda sample, shape: pool.allocate(shape, sample.dtype)
        if op is basic.assign:
            return self._assign
        if op is indexing.element:
            return lambda x, key: _as_array(x[key])
        if op is indexing.concat:
            return self._concat
        if op in (matmul, matmul_tf32):
            return products.lower(_through_numpy(op, op.numpy), self.runners[basic.astype])  # type: ignore[arg-type]
        if op in convolution.OPS:
            return functools.partial(convolution.run, self, op)
        if op in pooling.OPS:
            return functools.partial(pooling.run, self, op)
        if op.numpy is None:
            raise NotImplementedError(f"{op.name} has no implementation on the CPU")
        if op in attention.OPS:
            return attention.lower(op, _through_numpy(op, op.numpy), self.runners)
        if isinstance(op, Reduction):
            return reductions.lower(op, _through_numpy(op, op.numpy))
        return op.numpy if isinstance(op, (View, Write)) else _through_numpy(op, op.numpy)

    def _lower_elementwise(self, op: Elementwise) -> Runner:
        def general(*arrays: HostArray, **attributes: object) -> HostArray:
            layouts = tuple([(x.shape, x.strides, x.dtype) for x in arrays])
            shape, dtype, size, plan = _route(op, layouts, tuple(attributes.items()) if attributes else (), None)
            if op is basic.full and size * dtype.itemsize >= _LAZY_ZEROS and not any(arrays[0].tobytes()):
                return pool.allocate(shape, dtype, zeroed=True)  # pages that are never written cost nothing
            if plan is not None:
                plan.run(*arrays, result := pool.allocate(shape, dtype))
            elif size < _SMALL and op.numpy is not None:
                result = _conform(_call_numpy(op, arrays, attributes), dtype)
            else:
                _numpy_into(op, result := pool.allocate(shape, dtype), arrays, attributes)
            return result

        # For tiny tensors the cost of an op is this Python code, so the common cases skip the shape rule.
        direct: Table[DType, Runner | None] = Table(lambda each: None if dtypes.is_half(each) else op.numpy_for(each))
        most: Table[DType, int] = Table(lambda each: min(least_for_a_kernel(op, each), _SMALL))

        def unary(x: HostArray) -> HostArray:
            if x.size < most[x.dtype] and (function := direct[x.dtype]) and not (LIMITS and limited()):
                result: HostArray = ignore_fp_errors().run(function, x)
                return result if result.ndim == 1 else _as_array(result, None, "C")
            return (_prepared(op, x.shape, x.strides, x.dtype) or general)(x)

        def binary(a: HostArray, b: HostArray) -> HostArray:
            small = 0 < a.size * b.size < _SMALL or (a.size < _SMALL and a.shape == b.shape)
            if small and (function := direct[b.dtype]) and not (LIMITS and limited()):
                try:
                    result: HostArray = ignore_fp_errors().run(function, a, b)
                except ValueError:
                    pass  # the general path words the error as every device does
                else:
                    return result if result.ndim == 1 else _as_array(result, None, "C")
            return (_prepared(op, a.shape, a.strides, a.dtype, b.shape, b.strides, b.dtype) or general)(a, b)

        return general if op.attributes else {1: unary, 2: binary}.get(len(op.inputs), general)  # type: ignore[return-value]

    def _apart(self, array: HostArray, target: HostArray) -> HostArray:
        overlaps = np.may_share_memory(array, target) and not self.same_elements(array, target)
        return self.copy(array) if overlaps else array

    def map_into(self, op: Elementwise, target: Any, arrays: Sequence[Any], attributes: Attributes) -> None:
        if target.size >= _SMALL or op.numpy is None:
            arrays = [self._apart(x, target) for x in arrays]
            layouts = tuple([(x.shape, x.strides, x.dtype) for x in (*arrays, target)])
            if plan := _route(op, layouts[:-1], tuple(attributes.items()), layouts[-1])[3]:
                return plan.run(*arrays, target)
        return _numpy_into(op, target, arrays, attributes)

    def _assign(self, target: HostArray, value: HostArray) -> None:
        if target.size >= _WORTH_A_KERNEL:
            if not self.same_elements(target, value):
                self.map_into(basic.copy, target, [value], {})
        else:
            # NumPy misses overlaps between vectors whose strides differ.
            target[...] = value.copy() if value.ndim and np.may_share_memory(target, value) else value

    def _concat(self, *pieces: HostArray, axis: int) -> HostArray:
        return np.concatenate(pieces, axis, out=pool.allocate(*indexing.concat.infer(*pieces, axis=axis)))

    def compile(self, schedule: Schedule) -> Callable[..., list[HostArray]]:
        return script.compiled(schedule)

    def source(self, step: Launch) -> str:
        return launch.Fused(step.kernel, step.loops).source()

    def piece(self, length: int, rows: int, along: bool) -> int:
        return reductions.piece(length, along)

    def copy(self, array: Array) -> HostArray:
        return self.runners[basic.copy](array)  # type: ignore[no-any-return]

    def address(self, array: Array) -> int:
        return address(array)

    def from_host(self, host: HostArray) -> HostArray:
        return host

    def adopt(self, host: HostArray) -> HostArray:
        return _conform(host, host.dtype)

    def to_host(self, array: Array) -> HostArray:
        return np.asanyarray(array)

    def receive(self, array: Array, source: Backend) -> HostArray:
        return self.copy(array) if source is self else self.adopt(source.to_host(array))

    def borrow(self, address: int, shape: Shape, strides: layout.Strides, dtype: DType, owner: object) -> HostArray:
        return np.asarray(Borrowed(address, shape, strides, dtype.itemsize, owner)).view(dtype)

    def lend(self, array: Array, stream: int | None) -> None:
        if stream is not None:
            raise ValueError(f"__dlpack__: the CPU has no streams, so stream must be None, not {stream!r}")

    def dlpack_device(self) -> tuple[int, int]:
        return 1, 0

    def synchronize(self) -> None:
        pass

    def memory_stats(self) -> dict[str, int]:
        return pool.stats()

    def empty_cache(self) -> None:
        pool.shrink(0)


class Borrowed:
    """Memory for NumPy to view, which keeps its owner alive."""

    def __init__(self, address: int, shape: Shape, strides: layout.Strides, itemsize: int, owner: object) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": shape,
            "strides": strides,
            "typestr": f"|V{itemsize}",
        }


def _takes_out(function: Runner) -> bool:
    return "out" in inspect.signature(function).parameters


@functools.cache
def _fills_out(op: Elementwise, dtype: DType) -> bool:
    """Whether NumPy can compute the op straight into the result."""
    function = op.numpy_for(dtype)
    if function is None or dtypes.is_half(dtype):
        return False
    return isinstance(function, np.ufunc) or (inspect.isfunction(function) and _takes_out(function))


def least_for_a_kernel(op: Elementwise, dtype: DType) -> int:
    if op.numpy is None:
        return 1
    if _fills_out(op, dtype):
        return _WORTH_A_KERNEL
    return _SMALL if op.exact or len(op.inputs) > 1 or dtypes.is_half(dtype) else _WORTH_SAVING_A_PASS


@functools.lru_cache(maxsize=4096)
def _route(
    op: Elementwise, layouts: tuple[HostLayout, ...], attributes: AttributeItems, target: HostLayout | None
) -> tuple[Shape, DType, int, launch.MapLaunch | None]:
    """The result's shape, dtype and size, and the launch that computes it, or None if NumPy should."""
    specs, named = [Spec(shape, dtype) for shape, _, dtype in layouts], dict(attributes)
    shape, dtype = op.infer(*specs, **named) if target is None else (target[0], target[2])
    size = math.prod(shape)
    if size < least_for_a_kernel(op, specs[-1].dtype):
        return shape, dtype, size, None
    program = elementwise(op, specs, named)
    if op.numpy is not None and not launch.is_fast(program):
        return shape, dtype, size, None
    output = target or (shape, layout.contiguous_strides(shape, dtype.itemsize), dtype)
    return shape, dtype, size, launch.MapLaunch(program, (*layouts, output), fresh=[target is None])


@functools.lru_cache(maxsize=4096)
def _prepared(op: Elementwise, *layouts: Shape | DType) -> Runner | None:
    """All that is left to do for each call, given each operand's shape, strides and dtype in turn."""
    shape, dtype, size, plan = _route(op, tuple(zip(layouts[::3], layouts[1::3], layouts[2::3])), (), None)
    if plan is None:
        if size < _SMALL or not _fills_out(op, cast(DType, layouts[-1])):
            return None
        function, make = cast(Runner, op.numpy_for(cast(DType, layouts[-1]))), pool.allocator(shape, dtype)
        return lambda *arrays: ignore_fp_errors().run(function, *arrays, out=make())
    return plan.producer(pool.allocator(shape, dtype))


def _call_numpy(op: Elementwise, arrays: Sequence[HostArray], attributes: Attributes) -> ArrayLike:
    function: Callable[..., ArrayLike] | None = op.numpy_for(arrays[-1].dtype)
    assert function is not None
    if not op.exact and dtypes.is_half(arrays[-1].dtype):
        arrays = [x.astype(dtypes.widened(x.dtype), copy=False) for x in arrays]
    return ignore_fp_errors().run(function, *arrays, **attributes)


def _numpy_into(op: Elementwise, target: HostArray, arrays: Sequence[HostArray], attributes: Attributes) -> None:
    if _fills_out(op, arrays[-1].dtype):
        _call_numpy(op, arrays, {**attributes, "out": target})
    elif target.size:
        ignore_fp_errors().run(np.copyto, target, _call_numpy(op, arrays, attributes), "unsafe")


def _conform(result: ArrayLike, dtype: DType, *, aligned: bool = True) -> HostArray:
    """NumPy's result as ours must be: an array of the right dtype, C-contiguous, and aligned if it is large."""
    array: HostArray = np.asarray(result)
    # One that NumPy allocated moves into the pool if it is large and misaligned, or if a memory limit must see it.
    moves = (aligned and array.size * dtype.itemsize >= LARGE and address(array) % ALIGNMENT) or (
        LIMITS and limited() and not pool.owns(array)
    )
    if array.dtype == dtype and array.flags.c_contiguous and not moves:
        return array
    conformed = pool.allocate(array.shape, dtype)
    ignore_fp_errors().run(np.copyto, conformed, array, "unsafe")
    return conformed


def _through_numpy(op: Op, function: Runner) -> Runner:
    """Runs the op's NumPy definition, which may offer to fill an `out` and may return a wider dtype."""
    aligned = isinstance(op, Reduction)  # for the others, a copy would cost more than it could save JAX
    takes_out = _takes_out(function)

    def run(*arrays: HostArray, **attributes: object) -> HostArray | tuple[HostArray, ...]:
        spec = op.infer(*arrays, **attributes)
        if not isinstance(spec, Spec):
            results = ignore_fp_errors().run(function, *arrays, **attributes)
            return tuple(_conform(result, each.dtype, aligned=False) for result, each in zip(results, spec))
        if takes_out:
            attributes["out"] = pool.allocate(*spec)
        return _conform(ignore_fp_errors().run(function, *arrays, **attributes), spec.dtype, aligned=aligned)

    return run
