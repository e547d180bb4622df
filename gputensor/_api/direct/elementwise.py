"""Operators and ufuncs. An op's record says for which dtypes it is NumPy's function."""

from __future__ import annotations

import functools
from collections.abc import Callable
from threading import get_ident
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ..._backends.cpu.backend import least_for_a_kernel
from ..._core.budget import LIMITS
from ..._core.device import cpu
from ..._core.dispatch import innermost
from ..._core.dtypes import DType, HostArray, Table
from ..._core.fp_errors import DEFAULT_STATE, error_state, ignore_fp_errors, trapped
from ..._core.locks import WRITING, in_forked_child
from ..._core.op import Elementwise
from ..._core.tensor import READ_ONLY, SCALAR, Tensor, wrap
from .kinds import OTHER, REAL_NUMBERS, SMALL, SMALL_KINDS, TINY, Function, Kind, Unsure, kind_of

T = TypeVar("T")
Operand: TypeAlias = Kind | type  # a tensor's kind, or the type of anything else
Plan: TypeAlias = tuple[Function, Kind]

_as_array, _new = np.asarray, object.__new__
_FLOAT64 = np.dtype(np.float64)
_AS_IN_PYTHON = {np.add, np.subtract, np.multiply, np.divide}
_AS_IN_PYTHON |= {np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal}

# A context admits one caller at a time, and another thread's error sends that thread to the general path.
_quietly: Function = ignore_fp_errors().run
in_forked_child(lambda: globals().update(_quietly=ignore_fp_errors().run))


def _suits(function: np.ufunc, op: Elementwise | None, dtype: DType) -> bool:
    """A function that is no single op is NumPy's for the real dtypes that are not computed in half precision."""
    if op is not None:
        return (own := op.domain[dtype]) is not None and own in SMALL_KINDS
    return dtype.kind != "c" and (dtype.itemsize > 1 or all(each.endswith(("?", "O")) for each in function.types))


def _plan(function: np.ufunc, op: Elementwise | None, *operands: Operand) -> Plan | None:
    """What to run on such operands, and the kind of its result if that is small. NumPy is asked for the dtype."""
    kinds = [each for each in operands if isinstance(each, Kind)]
    numbers = [each for each in operands if not isinstance(each, Kind)]
    if OTHER in kinds or not REAL_NUMBERS.issuperset(numbers):
        return None
    dtypes = [each.dtype for each in kinds] + [np.dtype(each) for each in numbers if each not in (int, float)]
    if not all(_suits(function, op, each) for each in dtypes):
        return None
    samples = [np.ones(1, each.dtype) if isinstance(each, Kind) else each(1) for each in operands]
    try:
        result = SMALL_KINDS[ignore_fp_errors().run(function, *samples).dtype][max(each.rank for each in kinds)]
    except (TypeError, KeyError):
        return None
    common = np.result_type(*samples)
    if op is None or (own := op.domain[common]) is None or (run := op.numpy_for(own)) is function:
        return function, result
    if run is None or any(each != own for each in dtypes):  # the op's own definition promotes nothing
        return None
    if numbers and own is not _FLOAT64:
        return (lambda *given: run(*[_as_array(each, own) for each in given])), result
    return run, result


def _by_pair(plan: Callable[[Kind, Operand], T]) -> Table[Kind, Table[Operand, T]]:
    return Table(lambda first: Table(functools.partial(plan, first)))


def _are_small(*operands: Operand) -> bool:
    return all(each.is_small for each in operands if isinstance(each, Kind))


def unary(function: np.ufunc | None, op: Elementwise | None, general: Function) -> Function:
    """Without a `function`, it takes only what the op needs no converting for. Options go to the general one."""

    def plan(kind: Kind) -> tuple[Function, Kind, int, Function | None] | None:
        """Also the size from which the backend has a better way, and that."""
        if kind is not OTHER and op is not None and op.domain[kind.dtype] is kind.dtype:
            run, results = op.numpy_for(kind.dtype), SMALL_KINDS.get(op.result(kind.dtype))
            most = min(least_for_a_kernel(op, kind.dtype), SMALL)
            return (run, results[kind.rank], most, cpu()._runners[op]) if run and results else None
        found = _plan(function, op, kind) if kind.is_small and function else None
        return found and (*found, SMALL, None)

    plans = Table(plan)

    def direct(x: Any, /, *more: Any, **options: Any) -> Any:
        if more or options:
            return general(x, *more, **options)
        if (
            type(x) is Tensor
            and innermost.get() is None
            and (known := plans[x._kind or kind_of(x)])
            and (error_state() is DEFAULT_STATE or not trapped())
            and not LIMITS
        ):
            run, kind, most, runner = known
            y = _new(Tensor)
            if (a := x._array).size >= most:
                y._array, y._kind = runner(a), None  # type: ignore[misc]
            else:
                try:
                    found = _quietly(run, a)
                except Exception:
                    return general(x)
                y._array, y._kind = found if kind.rank == 1 else _as_array(found, None, "C"), kind
            y._device, y._flags = x._device, SCALAR
            y._layout = y._link = y._marks = y._storage = None
            return y
        return general(x)

    return direct


def binary(
    function: np.ufunc,
    op: Elementwise | None,
    general: Function,
    operator: Function | None = None,
    *,
    reflected: bool = False,
) -> Function:
    """If it is `reflected`, its first argument is the second one of NumPy's function.

    Args:
        operator: What does the same to NumPy's scalars, in a tenth of the time.
    """

    def plan(first: Kind, second: Operand) -> tuple[Function, Kind, bool] | None:
        """Also whether Python's floats do it, which never warn."""
        pair = (second, first) if reflected else (first, second)
        if not _are_small(*pair) or (found := _plan(function, op, *pair)) is None:
            return None
        if operator is None or found[0] is not function or found[1].rank:
            return *found, False
        common = np.result_type(*[each.dtype if isinstance(each, Kind) else each(1) for each in pair])
        return operator, found[1], function in _AS_IN_PYTHON and common == _FLOAT64

    plans = _by_pair(plan)

    def direct(x: Tensor, y: Any, /) -> Any:
        if type(y) is Tensor:
            b, known = y._array, plans[x._kind or kind_of(x)][y._kind or kind_of(y)]
        else:
            b, known = y, plans[x._kind or kind_of(x)][type(y)]
        if known and innermost.get() is None and (error_state() is DEFAULT_STATE or not trapped()) and not LIMITS:
            run, kind, is_float = known
            a: Any = x._array
            try:
                if is_float:
                    found = _as_array(run(float(b), float(a)) if reflected else run(float(a), float(b)))
                elif not kind.rank:
                    a, b = a[()], b if b is y else b[()]
                    found = _as_array(_quietly(run, b, a) if reflected else _quietly(run, a, b))
                else:
                    if b is y:
                        if a.dtype is _FLOAT64:
                            b = _as_array(y, _FLOAT64)  # NumPy takes longer to find a number's dtype than to compute
                    elif kind.rank > 1 and a.size * b.size >= SMALL and a.shape != b.shape:
                        _check_broadcast(a, b)
                    found = _quietly(run, b, a) if reflected else _quietly(run, a, b)
                    if kind.rank > 1:
                        found = _as_array(found, None, "C")
            except Exception:
                return general(x, y)
            z = _new(Tensor)
            z._array, z._device = found, x._device
            z._flags, z._kind = SCALAR, kind
            z._layout = z._link = z._marks = z._storage = None
            return z
        return general(x, y)

    return direct


def _check_broadcast(a: HostArray, b: HostArray) -> None:
    if np.broadcast(a, b).size >= SMALL:
        raise Unsure


def in_place(function: np.ufunc, op: Elementwise | None, general: Function, rebinding: Function) -> Function:
    """`rebinding` is the plain operator, which is what a scalar does."""

    def plan(first: Kind, second: Operand) -> Plan | None:
        found = _plan(function, op, first, second)
        return found if found and found[0] is function and first.rank else None

    plans = _by_pair(plan)

    def direct(x: Tensor, y: Any, /) -> Any:
        kind = x._kind or kind_of(x)
        if not kind.rank and x._flags & SCALAR and (type(y) is Tensor or type(y) is float or type(y) is int):
            return rebinding(x, y)
        if (
            innermost.get() is None
            and plans[kind][(y._kind or kind_of(y)) if type(y) is Tensor else type(y)]
            and (kind.is_small or x._array.size < 4 * SMALL)
            and (error_state() is DEFAULT_STATE or not trapped())
        ):
            a, thread = x._array, get_ident()
            try:
                WRITING[thread] = [a]
                if not x._flags & READ_ONLY and not ((storage := x._storage) and (storage._new or storage._located)):
                    b = y._array if type(y) is Tensor else _as_array(y, _FLOAT64) if kind.dtype is _FLOAT64 else y
                    _quietly(function, a, b, a)  # it finds its errors before it changes anything
                    return x
            except Exception:
                pass
            finally:
                WRITING.pop(thread, None)
        return general(x, y)

    return direct


def _is_small_product(a: HostArray, b: HostArray) -> bool:
    if a.ndim == b.ndim == 2:
        return a.size < TINY > b.size and len(a) * b.shape[1] < SMALL
    return a.ndim + b.ndim < 4 and a.size < SMALL > b.size


def product(general: Function) -> Function:
    def direct(x: Tensor, y: Any, /) -> Any:
        if (
            type(y) is Tensor
            and innermost.get() is None
            and (first := x._kind or kind_of(x)).rank > 0
            and (second := y._kind or kind_of(y)).rank > 0
            and first.dtype is second.dtype
            and (error_state() is DEFAULT_STATE or not trapped())
            and not LIMITS
        ):
            a: Any = x._array
            b: Any = y._array
            if a.size * b.size < SMALL or _is_small_product(a, b):
                # For vectors `dot` is the same, and starts sooner.
                run = np.ndarray.dot if first.rank + second.rank < 4 else np.matmul
                try:
                    return wrap(_as_array(_quietly(run, a, b), None, "C"), x._device, SCALAR)
                except Exception:
                    pass
        return general(x, y)

    return direct
