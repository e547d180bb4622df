"""Arrays in the front end: their attributes and methods, and calls of our functions and of NumPy's on them."""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable, Sequence

import numpy as np

from ..._api.elementwise import stop_gradient
from ..._core import dtypes
from ..._core.device import cpu
from ..._core.dispatch import differentiating
from ..._core.settings import using
from ..._core.tensor import Tensor, constant
from . import folding, library, masks, numbers, numpys, origins, ragged, rows, text
from .numbers import Computed
from .paths import family
from .reading import Reading, model
from .values import (
    MISSING,
    Choice,
    Intrinsic,
    Keywords,
    Masked,
    NumPyArray,
    Raised,
    Section,
    Unsupported,
    Value,
    Varying,
    is_constant,
    name_of,
)

_DESCRIPTIONS = ("shape", "dtype", "ndim", "size", "itemsize", "nbytes")
_MEMORY = ("base", "flags", "strides", "data", "ctypes", "flat", "device", "to_device", "__array_namespace__", "view")


def like(value: Value) -> Tensor | NumPyArray | None:
    """An array with the type, shape and dtype of a narrowed value, if that is an array on every path."""
    if type(value) is Choice:
        first = value.alternatives[0][1]
        is_alike = len({family(each) for _, each in value.alternatives}) == 1
        return like(first) if is_alike and all(type(x) is type(first) for _, x in value.alternatives) else None
    return value if type(value) is Tensor or type(value) is NumPyArray else None


def representative(value: Value) -> Value:
    return value if (found := like(value)) is None else found


def number(r: Reading, array: Value, *, is_explicit: bool = False) -> Value:
    """The only element of an array as a Python number. Unless `is_explicit`, a gradient may not be lost by that."""
    x = r.as_tensor(r.readable(array))
    if x.size != 1 or x.device._backend.components:
        raise ValueError("only an array of one element, on one device, is a number")
    if (found := folding.known(r.scope.trace, x)) is not None and not differentiating([x]):
        return found.item()
    if not is_explicit and differentiating([x]):
        raise Unsupported("it converts a tensor that is being differentiated to a Python number")
    r.waits |= r.is_handled()
    with r.predicated():
        return numbers.item(stop_gradient(x) if is_explicit and dtypes.is_inexact(x.dtype) else x)


def _on_parts(
    r: Reading, function: Value, name: str, args: Sequence[Value], kwargs: Keywords, apply: Callable[..., Value]
) -> Value:
    """A call on selections, sections or a loop's list that needs no fixed shape or list of items, or MISSING."""
    found = masks.called(r, function, name, args, kwargs, apply)
    for module in rows, ragged:
        found = module.called(r, function, name, args, kwargs, apply) if found is MISSING else found
    return found


def _method(r: Reading, owner: Value, name: str, /, *args: Value, **kwargs: Value) -> Value:
    if name == "fill" and type(r.alone(owner)) is Section and not kwargs:
        return r.call(operator.setitem, [owner, ..., *args])
    owner = r.narrowed(owner)
    apply: Callable[..., Value] = lambda operands, keywords: _method(r, operands[0], name, *operands[1:], **keywords)
    if (found := _on_parts(r, None, name, [owner, *args], kwargs, apply)) is not MISSING:
        return found
    owner = library.fixed(r, owner) if type(owner) is Section else owner
    sample = representative(owner)
    if name == "tolist" and not (type(sample) is not Masked and not r.as_tensor(sample).ndim):
        known = None if type(sample) is Masked else folding.known(r.scope.trace, r.as_tensor(r.readable(owner)))
        return text.late(r, operator.methodcaller(name), [owner]) if known is None else r.made(known.tolist())
    if name in ("item", "tolist") and type(sample) is not Masked and not args:
        return number(r, owner, is_explicit=True)
    function = getattr(Tensor, name)
    if name == "numpy" or not origins.is_pure(function):
        raise Unsupported(f"it calls {name}() on an array")
    if _is_numpy(sample):
        return numpys.call(r, function, getattr(sample.kind, name), [owner, *args], kwargs)
    return library.call(r, function, [owner, *args], kwargs)


def _is_numpy(value: Value) -> bool:
    return type(value) is NumPyArray or (type(value) in (Masked, Section) and value.kind is not Tensor)


def _of_selection(r: Reading, value: Masked, name: str) -> Value:
    rest = value.full.shape[value.mask.ndim :]
    if name in ("shape", "size"):
        count = masks.count(r, value)
        return (count, *rest) if name == "shape" else r.call(operator.mul, [count, int(np.prod(rest))])
    return {"dtype": value.full.dtype, "ndim": 1 + len(rest), "device": value.full.device}.get(name, MISSING)


@model("array_attribute")
def attribute(r: Reading, owner: Value, name: str) -> Value:
    """MISSING if the owner is no array."""
    owner = r.alone(owner)
    if type(owner := owner if type(owner) is Section else r.narrowed(owner)) in (Masked, Section):
        sample: Value = owner
    elif (sample := like(owner)) is None:
        return MISSING
    if not hasattr(kind := Tensor if type(sample) is Tensor else sample.kind, name):
        title = kind.__name__ if kind is Tensor else f"numpy.{kind.__name__}"
        raise Raised(AttributeError(f"'{title}' object has no attribute '{name}'"))
    if name == "__class__":
        return kind
    if kind is not Tensor and (name in _MEMORY or not hasattr(Tensor, name)):
        raise Unsupported(f"it uses {name} of a NumPy array")
    if type(sample) in (Masked, Section):
        if (found := (_of_selection if type(sample) is Masked else ragged.attribute)(r, sample, name)) is not MISSING:
            return found
    elif name in _DESCRIPTIONS or name == "device":
        return getattr(r.as_tensor(sample), name)
    if callable(getattr(Tensor, name)):
        return Intrinsic(_method, owner, name)
    if name in ("base", "flags", "strides", "flat"):
        owner = r.single(owner)
    if name == "base" or name.startswith("_"):
        raise Unsupported(f"it uses {name} of a tensor")
    return library.call(r, operator.attrgetter(name), [owner], is_numpy=kind is not Tensor)


def _takes_integers(r: Reading, operands: Sequence[Value]) -> bool:
    """Whether an integer of any size can be an operand beside these."""
    tensors = (
        x.full if type(x) is Masked else r.as_tensor(x)
        for x in (representative(r.narrowed(y)) for y in operands)
        if type(x) in (Tensor, NumPyArray, Masked)
    )
    return all(x.dtype == dtypes.int64 or dtypes.KIND[x.dtype] in "bfc" for x in tensors)


def operate(r: Reading, operation: Callable[..., Value], operands: Sequence[Value]) -> Value:
    """One of Python's operators, with an array among its operands."""
    operands = [library.fixed(r, each) if type(each) is Section else each for each in operands]
    samples = [representative(each) for each in operands]
    is_numpy = not any(type(x) is Tensor or (type(x) is Masked and x.kind is Tensor) for x in samples)
    if not is_numpy and _is_numpy(samples[0]) and samples[0].kind is np.ndarray and operation.__name__[0] == "i":
        raise Unsupported("it updates a NumPy array with a tensor")
    if is_numpy:
        return numpys.call(r, operation, operation, operands, integers=_takes_integers(r, operands))
    return library.call(r, operation, operands, integers=_takes_integers(r, operands))


@model("library")
def _native(r: Reading, function: Value, /, *args: Value) -> Value:
    return library.call(r, function, args)


def _compared(r: Reading, name: str, args: Sequence[Value], kwargs: Keywords) -> Value:
    """The functions that would wait to give a `bool`, or MISSING."""
    if name == "allclose":
        return r.boolean(r.truth(r.call(np.all, [r.call(np.isclose, args, kwargs)])))
    arrays = [like(r.narrowed(each)) for each in args] if name == "array_equal" and not kwargs else []
    if len(arrays) != 2 or any(each is None for each in arrays):
        return MISSING
    is_alike = r.as_tensor(arrays[0]).shape == r.as_tensor(arrays[1]).shape
    return is_alike and r.boolean(r.truth(r.call(np.all, [r.call(operator.eq, args)])))


def call_ours(r: Reading, function: Value, args: Sequence[Value], kwargs: Keywords) -> Value:
    if type(function) is types.FunctionType and not origins.is_pure(function):
        raise Unsupported(f"it calls {name_of(function)}")
    apply: Callable[..., Value] = lambda operands, keywords: call_ours(r, function, operands, keywords)
    name = getattr(function, "__name__", "")
    if (found := _compared(r, name, args, kwargs)) is not MISSING:
        return found
    if (found := _on_parts(r, function, name, args, kwargs, apply)) is not MISSING:
        return found
    is_elementwise = type(function).__name__ == "ufunc" or name in ("where", "asarray", "array", "clip", "full")
    integers = is_elementwise and not kwargs and len(args) <= 3 and _takes_integers(r, args) and name != "full"
    return library.call(
        r, function, args, kwargs, integers=integers and (name not in ("asarray", "array") or not args[1:])
    )


def _as_ours(function: Value, method: str | None, /, *args: object, **kwargs: object) -> object:
    """Our function in place of one of NumPy's, as if it had been given a tensor on the CPU."""
    sample = constant(0, dtypes.float64, cpu())
    if method is None:
        return sample.__array_function__(function, (Tensor,), args, kwargs)
    with using(cpu()):
        out = {"out": (kwargs.pop("out"),)} if type(kwargs.get("out")) is Tensor else {}
        return sample.__array_ufunc__(function, method, *args, **kwargs, **out)


def call_numpys(
    r: Reading, function: Value, args: Sequence[Value], kwargs: Keywords, method: str | None = None
) -> Value:
    """A function of NumPy's own, or a method of one of its ufuncs."""
    if not origins.is_pure(function):
        raise Unsupported(f"it calls {name_of(function)}")
    apply: Callable[..., Value] = lambda operands, keywords: call_numpys(r, function, operands, keywords)
    if not method and (found := _on_parts(r, function, function.__name__, args, kwargs, apply)) is not MISSING:
        return found
    if (found := _compared(r, function.__name__, args, kwargs)) is not MISSING:
        return found
    native = getattr(function, method) if method else function
    leaves = numpys.leaves(r, (*args, *kwargs.values()))
    if any(type(each) is Tensor or (type(each) in (Masked, Section) and each.kind is Tensor) for each in leaves):
        return library.call(r, functools.partial(native), args, kwargs)
    if all(is_constant(each) or type(each) is Varying for each in leaves):
        _, given, named, _ = r.spelled_call("", args, kwargs)
        with np.errstate(all="ignore"):
            is_small = is_constant(native(*given, **named))
        if is_small:
            return r.host(native, args, kwargs)
    ours = functools.partial(_as_ours, function, method or ("__call__" if isinstance(function, np.ufunc) else None))
    try:
        integers = isinstance(function, np.ufunc) and not method and not kwargs and _takes_integers(r, args)
        return numpys.call(r, ours, native, args, kwargs, integers=integers)
    except TypeError as error:
        if "is not implemented for tensors" not in str(error):
            raise
    if any(type(each) in (NumPyArray, Computed, Masked, Section) for each in leaves) and not isinstance(
        function, np.ufunc
    ):
        raise Unsupported(f"it calls {name_of(function)} on an array")  # whose result may be a view of it
    result = r.host(native, [*map(r.constant, args)], {name: r.constant(each) for name, each in kwargs.items()})
    if not all(is_constant(each) or type(each) is np.ndarray for each in numpys.leaves(r, result)):
        raise Unsupported(f"it calls {name_of(function)}")
    return library.unbound(r, result)
