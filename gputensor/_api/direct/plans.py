"""What an elementwise function does with each class of operands. The op's record decides, once for each."""

from __future__ import annotations

import enum
import functools
from typing import Any, NamedTuple

import numpy as np

from ..._backends.cpu import launch
from ..._backends.cpu.backend import least_for_a_kernel
from ..._codegen.kernel import Kernel
from ..._core import dtypes, scalar
from ..._core.dtypes import DType
from ..._core.fp_errors import ignore_fp_errors
from ..._core.op import Elementwise
from ..._ops import arithmetic, comparison, transcendental
from .limits import MEDIUM, SMALL, USUAL, Function

# An operand's class is twice NumPy's number for its dtype, plus 1 if it is 0-d; or one of these, for Python's numbers.
FLOAT, INTEGER, TWO, CLASSES = range(32, 36)
_DTYPES: dict[int, DType] = {each.num: each for each in map(np.dtype, "?bBhHiIlLqQfdFD")}
_ALONE = 10 * launch.WORK_PER_THREAD  # which one thread does before Python could have shared it out
_HOT = 1000  # calls, after which a kernel is compiled
# With these alone a kernel gives NumPy's very bits, so nothing shows when it takes over.
_EXACT = {"input", "literal", "select", "cast", "bitcast", "neg", "abs", "sqrt", "copysign", "relu", "relu_gradient"}
_EXACT |= {"add", "sub", "mul", "div", "rem", "and", "or", "xor", "shl", "shr", "lt", "le", "eq", "ne"}
_EXACT |= {"floor", "ceil", "trunc", "rint"}
# The ops of functions that only add checks to them, and whether they take the operands in reverse.
_OPS: dict[np.ufunc, tuple[Elementwise, bool]] = {
    np.less: (comparison.less, False),
    np.less_equal: (comparison.less_equal, False),
    np.greater: (comparison.less, True),
    np.greater_equal: (comparison.less_equal, True),
    np.equal: (comparison.equal, False),
    np.not_equal: (comparison.not_equal, False),
    np.power: (transcendental.power, False),
}


class Field(enum.IntEnum):
    """The words of a plan."""

    COUNTDOWN = 0  # calls until Python is next asked to plan
    RUN = enum.auto()  # NumPy's function, or null
    MOST = enum.auto()  # the size from which that does not serve
    TAKES_OUT = enum.auto()  # by position, which NumPy deprecates for `maximum` and `minimum`
    DTYPE = enum.auto()  # of the result
    KERNEL = enum.auto()  # or null
    LOOPS = enum.auto()
    LEAST = enum.auto()  # the size from which that serves
    END = enum.auto()  # and from which threads do better
    LOWEST = enum.auto()  # of the Python integers that it takes
    HIGHEST = enum.auto()


class _Operand(NamedTuple):
    dtype: DType
    is_repeated: bool
    weak: type | None = None


def _operand(number: int) -> _Operand | None:
    if number >= FLOAT:
        return _Operand(dtypes.float64, True, float) if number == FLOAT else _Operand(dtypes.int64, True, int)
    return _Operand(_DTYPES[number // 2], bool(number % 2)) if number // 2 in _DTYPES else None


def _numpy_for(
    function: np.ufunc | None, op: Elementwise | None, own: DType | None, operands: list[_Operand]
) -> Function | None:
    """What to run on NumPy's arrays, for an op that computes in its `own` dtype."""
    strong = [each.dtype for each in operands if not each.weak]
    if op is None:  # then ours is NumPy's for the real dtypes that are not computed in half precision
        is_test = function is not None and all(each.endswith(("?", "O")) for each in function.types)
        return function if all(x.kind != "c" and (x.itemsize > 1 or is_test) for x in strong) else None
    if own is None or not all(op.domain[each] in USUAL for each in strong):
        return None
    if (run := op.numpy_for(own)) is op.numpy and function is not None:
        return function
    if run is None or any(each != own for each in strong):  # the op's own definition promotes nothing
        return None
    if len(strong) < len(operands) and own != dtypes.float64:
        return lambda *given: run(*[np.asarray(each, own) for each in given])
    return run


class Plans:
    """For one function. Without `function`, it takes only what the op needs no converting for.

    Attributes:
        table: A plan for each class of operand, or pair of them.
    """

    def __init__(self, function: np.ufunc | None, op: Elementwise | None, count: int) -> None:
        self._function, self._count = function, count
        self._op, self._is_reversed = _OPS.get(function, (op, False))  # type: ignore[arg-type]
        self.table = np.zeros((CLASSES**count, len(Field)), np.int64)
        self._kept: list[object] = []

    def learn(self, place: int) -> None:
        """First what NumPy can do, and when that has been done often, what a kernel can."""
        classes, plan = divmod(place, CLASSES)[-self._count :], self.table[place]
        operands = [each for each in map(_operand, classes) if each is not None]
        op, function = self._op, self._function
        if len(operands) < len(classes) or all(each.weak for each in operands):
            return
        if is_square := function is np.power and classes[1] == TWO and operands[0].dtype.kind != "b":
            op, operands, function = arithmetic.square, operands[:1], np.square
        samples: list[Any] = [each.weak(1) if each.weak else np.ones(1, each.dtype) for each in operands]
        own = None if op is None else op.domain[dtypes.CANONICAL[np.result_type(*samples)]]
        if (run := _numpy_for(function, op, own, operands)) is None:
            return
        if plan[Field.RUN]:
            return None if op is None or own is None else self._compile(plan, op, operands, own)
        try:
            result = np.asarray(ignore_fp_errors().run(run, *samples)).dtype
        except TypeError:
            return
        if result in USUAL:
            self._kept.append(run := (lambda a, _: np.square(a)) if is_square else run)
            most = SMALL * 8 // max(result.itemsize, 8)
            most = most if op is None or own is None else min(least_for_a_kernel(op, own), most)
            takes_out = isinstance(run, np.ufunc) and run not in (np.maximum, np.minimum)
            plan[[Field.MOST, Field.TAKES_OUT]] = most, takes_out
            plan[[Field.DTYPE, Field.RUN, Field.COUNTDOWN]] = id(dtypes.CANONICAL[result]), id(run), _HOT

    def _compile(self, plan: Any, op: Elementwise, operands: list[_Operand], own: DType) -> None:
        kinds = {each.dtype.kind for each in operands}
        if "c" in kinds or own.kind == "c" or (own.kind == "f" and kinds >= {"i", "u"}):  # integers compare exactly
            return
        types = [each.dtype for each in operands] + [dtypes.int64] * (self._count - len(operands))
        inputs = [scalar.convert(scalar.source("input", n, each.dtype), own) for n, each in enumerate(operands)]
        kernel = Kernel(op.name, types, [op.expression(*inputs[:: -1 if self._is_reversed else 1])])
        is_exact = {value.instruction for value in kernel.values} <= _EXACT
        least = 1 if is_exact else least_for_a_kernel(op, own)
        result = kernel.results[0].dtype
        if least >= MEDIUM or not launch.is_fast(kernel) or id(dtypes.CANONICAL[result]) != plan[Field.DTYPE]:
            return
        end = max(MEDIUM, _ALONE // (sum(x.itemsize for x in (*types, result)) + len(kernel.values)))
        repeats = [each.is_repeated for each in operands] + [True] * (self._count - len(operands))
        layouts = [((), (), x) if once else ((end,), (x.itemsize,), x) for x, once in zip(types, repeats)]
        whole = launch.MapLaunch(kernel, [*layouts, ((end,), (result.itemsize,), result)], fresh=[False])
        code, loops = whole.only_job()
        self._kept += code, (words := np.frombuffer(loops, np.int64))
        low, high = (np.iinfo(own).min, np.iinfo(own).max) if own.kind in "iu" else (-(2**53), 2**53)
        plan[[Field.LOOPS, Field.LEAST, Field.END]] = words.ctypes.data, least, end
        plan[[Field.LOWEST, Field.HIGHEST]] = low, min(high, 2**63 - 1)
        plan[Field.KERNEL] = code


plans_for = functools.cache(Plans)
