"""Our ops in place of NumPy's own, on its own arrays. Where the two may differ, NumPy is asked what it would do."""

from __future__ import annotations

import contextlib
import operator
import warnings
from collections.abc import Callable, Sequence

import numpy as np

from ..._api import standard as xp
from ..._core.dtypes import HostArray
from ..._core.fp_errors import ignore_fp_errors
from ..._core.tensor import Tensor
from ..._ops import basic
from . import library, numbers, trees
from .numbers import Computed
from .reading import Reading
from .values import NO_KEYWORDS, Choice, Keywords, NumPyArray, Unsupported, Value, Varying, is_constant

_POWERS = (operator.pow, operator.ipow)
_FLOORS = (operator.floordiv, operator.ifloordiv, divmod, np.floor_divide, np.divmod)
_UNSTABLE = ("argsort", "argpartition", "partition")


def leaves(r: Reading, value: Value) -> list[Value]:
    if type(value := r.narrowed(value)) is Choice:
        return [leaf for _, each in value.alternatives for leaf in leaves(r, each)]
    parts = None if is_constant(value) else trees.children(r, value)
    return [value] if parts is None else [leaf for each in parts.values() for leaf in leaves(r, each)]


def _warnings_raise() -> bool:
    for action, message, category, module, line in warnings.filters:
        if issubclass(RuntimeWarning, category) and (action == "error" or not (message or module or line)):
            return action == "error"
    return False


def _trapping(r: Reading) -> contextlib.AbstractContextManager[object]:
    """A warning that would be raised as an error is looked for, so that plain Python can give it."""
    if r.warnings_raise is None:
        r.warnings_raise, script = _warnings_raise(), r.outside.script
        is_other = f"{script.call(_warnings_raise)} is not {r.warnings_raise}"
        script.reject(f"{script.constant(warnings)}.filters != {script.constant([*warnings.filters])} and {is_other}")
    if not r.warnings_raise:
        return contextlib.nullcontext()
    return np.errstate(**{kind: "raise" for kind, action in np.geterr().items() if action == "warn"})  # type: ignore[arg-type]


def _order(x: Tensor | HostArray) -> list[int]:
    """Its axes, from the outermost in memory."""
    strides = x._array.strides if isinstance(x, Tensor) else x.strides
    spread = [axis for axis, size in enumerate(x.shape) if size > 1 and strides[axis]]
    ranked = iter(sorted(spread, key=lambda axis: -abs(strides[axis])))
    return [next(ranked) if axis in spread else axis for axis in range(x.ndim)]


def _sample(r: Reading, value: Value) -> Value:
    """A real value of this type and layout."""
    if type(value := r.narrowed(value)) is Choice:
        return _sample(r, value.alternatives[0][1])
    if type(value) is NumPyArray:
        x, order = value.tensor, _order(value.tensor)
        sample = np.zeros([x.shape[axis] for axis in order], x.dtype).transpose(np.argsort(order))
        return sample[()] if x._is_scalar else sample
    if type(value) in (Varying, Computed):
        return value.value if type(value) is Varying else value.kind(0)
    if type(value) in (tuple, list) and not is_constant(value):
        return type(value)(_sample(r, each) for each in (trees.children(r, value) or {}).values())
    return slice(*(_sample(r, x) for x in (value.start, value.stop, value.step))) if type(value) is slice else value


def _rehearsed(
    r: Reading, native: Callable[..., Value], args: Sequence[Value], kwargs: Keywords, result: Value
) -> Value:
    """NumPy lays a result out like its operands, and has rules of its own for booleans."""
    given, named = [_sample(r, each) for each in args], {name: _sample(r, each) for name, each in kwargs.items()}
    try:
        expected = ignore_fp_errors().run(native, *given, **named)
    except TypeError:
        raise Unsupported("NumPy refuses the types of its operands") from None
    except (Exception, Unsupported):  # of the sample's values
        return result
    if type(result) is not NumPyArray or not isinstance(expected, (np.ndarray, np.generic)):
        return result
    if expected.dtype != (x := result.tensor).dtype:
        raise Unsupported(f"NumPy gives {expected.dtype} here")
    is_new = not any(type(each) is np.ndarray and np.may_share_memory(each, expected) for each in given)
    if not is_new or expected.shape != x.shape or (order := _order(np.asarray(expected))) == _order(x):
        return result
    with r.predicated():
        laid_out = basic.copy(xp.permute_dims(x, tuple(order)))
        return NumPyArray(xp.permute_dims(laid_out, tuple(np.argsort(order).tolist())))


def call(
    r: Reading,
    ours: Callable[..., Value],
    native: Callable[..., Value],
    args: Sequence[Value],
    kwargs: Keywords = NO_KEYWORDS,
    *,
    integers: bool = False,
) -> Value:
    if getattr(native, "__name__", "") in _UNSTABLE and not (kwargs.get("kind") == "stable" or kwargs.get("stable")):
        raise Unsupported("the order in which NumPy's unstable sort leaves ties is its own")
    given = leaves(r, (*args, *kwargs.values()))
    arrays, progress = [each.tensor for each in given if type(each) is NumPyArray], r.progress
    # The array API standard has other results for infinities.
    is_root = native in _POWERS and type(exponent := r.narrowed(args[1])) in (float, np.float64) and exponent == 0.5
    for x in arrays if is_root or native in _FLOORS else ():
        if x.dtype.kind == "f":
            with r.predicated():
                numbers.checked(ok := xp.all(x != -np.inf if is_root else ~xp.isinf(x)), ok)
    with _trapping(r):
        result = library.call(r, ours, args, kwargs, integers=integers, is_numpy=True)
    is_fancy = native is operator.getitem and arrays[0].ndim > 1 and (
        any(x.ndim for x in arrays[1:]) or (type(args[1]) is tuple and list in map(type, args[1]))
    )  # fmt: skip
    is_odd = any(
        (x.dtype.kind == "b" and native is not operator.getitem) or _order(x) != [*range(x.ndim)] for x in arrays
    )
    return _rehearsed(r, native, args, kwargs, result) if (is_odd or is_fancy) and r.progress == progress else result
