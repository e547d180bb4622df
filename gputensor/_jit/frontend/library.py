"""Calls of the library, which run natively on traced tensors. They are given only what they can be trusted with."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import types
from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

from ..._api.conversion import asarray
from ..._core import dtypes
from ..._core.device import Device, cpu
from ..._core.dispatch import innermost
from ..._core.settings import default_device
from ..._core.symbolic import Derived, Parameter, SymNumber, free_symbols
from ..._core.tensor import Tensor
from ..._ir.tracing import Trace
from ..._ops import basic
from . import folding, numbers, origins, spans, trees
from .iterators import DictView, Iterator, Stream, items
from .numbers import Computed
from .paths import family, is_scalar
from .reading import Reading, describe
from .values import (
    NO_KEYWORDS,
    NUMBERS,
    Choice,
    Extent,
    Intrinsic,
    Keywords,
    Masked,
    NumPyArray,
    Raised,
    Section,
    Split,
    StandIn,
    Unsupported,
    Value,
    Varying,
    is_atom,
    kind_of,
)

_PROTOCOLS = ("__array", "__dlpack", "__cuda_array")


class Opaque(StandIn):
    """An object that native code may hand on, and do nothing else with."""

    def __init__(self, value: Value) -> None:
        self._value, self.kind, self.what = value, kind_of(value), f"the library to look inside a {describe(value)}"

    def _original(self) -> object:
        return self._value

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__") and not name.startswith(_PROTOCOLS):
            raise AttributeError(name)
        self._refuse()


class Callback(Opaque):
    """A user's function, which is read when native code calls it."""

    def __init__(self, r: Reading, function: Value) -> None:
        super().__init__(function)
        self._r, self.__wrapped__ = r, function
        self.__name__ = function.__name__ if type(function) is types.FunctionType else describe(function)

    def __call__(self, *args: object, **kwargs: object) -> object:
        r, inner = self._r, innermost.get()
        *_, trace = inner.outward() if inner else [None]
        if not isinstance(trace, Trace) or not r.top.trace.active:
            raise Unsupported("the library calls one of its functions outside the trace")
        with contextlib.nullcontext() if trace is r.scope.trace else r.within(trace, carries=False):
            try:
                result = r.call(
                    self._value, [unbound(r, x) for x in args], {k: unbound(r, x) for k, x in kwargs.items()}
                )
                if r.scope.lent and r.scope is not r.top:
                    raise Unsupported("a function that the library calls reads a list that a compiled loop has made")
                return Binding(r, passing=True, is_result=True).bind(result)
            except Raised as raised:
                r.originals[id(raised.error)] = raised.error, raised
                raise raised.error from None


def _is_users_callable(value: Value) -> bool:
    if type(value) is types.MethodType:
        return _is_users_callable(value.__func__)
    if isinstance(value, (StandIn, type)) or origins.is_numpys(value) or isinstance(value, np.ufunc):
        return type(value) is Intrinsic
    if type(value) is types.FunctionType:
        return origins.is_read(value) or not origins.is_pure(value)
    if isinstance(value, origins.Transparent):
        return _is_users_callable(inner := value.__wrapped__) or bool(getattr(inner, "__closure__", True))
    return callable(value) and not origins.is_ours(value)


class Binding:
    """Turns values into a native call's arguments.

    Args:
        device: Where NumPy's arrays go.
        integers: Whether an integer that changes can be symbolic. Most functions would need it as a size or an axis.
        passing: Whether most values will only be handed to a callback, or on from one.
        is_result: Whether it is too late to run the instruction again for each alternative of a choice.
        constants: Whether to give constants wherever guards can make them so.
    """

    def __init__(
        self,
        r: Reading,
        device: Device | None = None,
        *,
        integers: bool = False,
        passing: bool = False,
        is_result: bool = False,
        constants: bool = False,
    ) -> None:
        self._r, self._device = r, device or default_device()
        self._integers, self._passing, self._is_result, self._fixed = integers or passing, passing, is_result, constants
        self.made_from: dict[int, tuple[Tensor, Value]] = {}  # the tensors that stand for choices and NumPy's arrays
        self.choices: list[Choice] = []
        self.is_symbolic = False

    def _noted(self, bound: object, value: Value) -> object:
        if bound is not value and (self._passing or type(bound) is not Tensor):
            self._r.originals[id(bound)] = bound, value
        return bound

    def bind(self, value: Value) -> Value:
        r = self._r
        if type(value) is Tensor or is_atom(value):
            return value
        kind = type(value := r.narrowed(value))
        if kind is Tensor or is_atom(value):
            return value
        if kind is Varying or kind is Computed:
            return self._number(value)
        if kind is NumPyArray:
            if self._fixed:
                with contextlib.suppress(Unsupported):
                    return r.constant(value)
            self.made_from[id(value.tensor)], self.is_symbolic = (value.tensor, value), True
            with r.predicated():
                return value.tensor.to_device(self._device)
        if kind is Choice:
            return self._choice(value)
        if kind is Masked:
            return self.bind(gathered(r, value))
        if kind is Section:
            return self.bind(fixed(r, value))
        if kind is slice:
            return slice(*(Binding(r, constants=True).bind(each) for each in (value.start, value.stop, value.step)))
        if kind is DictView or (kind is set and not self._passing):
            return self._noted([self.bind(each) for each in items(r, value)], value)
        if isinstance(value, Iterator):
            return self._noted((self.bind(each) for each in value), value)
        if (parts := trees.children(r, value)) is not None:
            count, bound = len(self.made_from), trees.mapped(r, self.bind, value, parts)
            # A transform gives its function tensors in place of NumPy's arrays, in new containers.
            is_converted = any(type(each) is NumPyArray for _, each in [*self.made_from.values()][count:])
            return bound if is_converted else self._noted(bound, value)
        return self.callee(value)

    def callee(self, value: Value) -> Value:
        """An object that is no data."""
        r, kind = self._r, type(value)
        if _is_users_callable(value):
            return self._noted(Callback(r, value), value)
        if kind is types.MethodType:
            return self._noted(types.MethodType(self.callee(value.__func__), self.bind(value.__self__)), value)
        if isinstance(value, StandIn) and kind is not Intrinsic:
            return value
        if not (origins.is_ours(value) or origins.is_numpys(value) or isinstance(value, np.ufunc)):
            return self._noted(Opaque(value), value)
        return self._noted(self._rewired(value), value)

    def _rewired(self, ours: Value, depth: int = 0) -> Value:
        """One of our closures or callable objects, such as `grad(f)`, with callbacks for the user's functions in it."""

        def rewired(part: Value) -> Value:
            if _is_users_callable(part):
                return self.callee(self._r.outside.adopt(part) if ours in self._r.outside else part)
            is_ours = callable(part) and not isinstance(part, (StandIn, type)) and origins.is_ours(part)
            if is_ours and ours in self._r.outside:
                self._r.outside.adopt(part)
            return self._rewired(part, depth + 1) if is_ours and depth < 16 else part

        if type(ours) is types.FunctionType:
            if not ours.__closure__ or ours.__globals__["__name__"].endswith("defining"):  # an op is fixed once defined
                return ours
            old = [_contents(cell) for cell in ours.__closure__]
            new = [part if part is ours else rewired(part) for part in old]
            if all(a is b for a, b in zip(old, new)):
                return ours
            cells = [cell if a is b else types.CellType(b) for cell, a, b in zip(ours.__closure__, old, new)]
            made = types.FunctionType(ours.__code__, ours.__globals__, ours.__name__, ours.__defaults__, tuple(cells))
            made.__kwdefaults__ = ours.__kwdefaults__
            return made
        if type(ours).__name__ == "vectorize":
            made = copy.copy(ours)
            vars(made).update({name: rewired(part) for name, part in vars(ours).items()})
            return made
        return ours

    def _number(self, value: Varying | Computed) -> Value:
        r, kind = self._r, value.kind
        if isinstance(value, Computed):
            self.is_symbolic = True
            if self._fixed:
                with contextlib.suppress(Unsupported):
                    return r.constant(value)
            return value
        is_integer = issubclass(kind, (int, np.integer, np.bool_))
        if not is_scalar(value) or self._fixed or (is_integer and not self._integers):
            return value if self._passing and not self._fixed else r.outside.fixed(value)
        self.is_symbolic = True
        if kind in NUMBERS:
            return self._noted(r.outside.symbol(value), value)
        return self._noted(r.as_tensor(value).to_device(self._device), value)

    def _choice(self, choice: Choice) -> Value:
        r, values = self._r, [each for _, each in choice.alternatives]
        if self._is_result and (len({*map(family, values)}) > 1 or family(values[0]) is None):
            return self._unlike(choice)
        if not self._integers and kind_of(values[0]) in (bool, int):
            r.single(choice)
        selected = r.readable(choice)
        self.choices.append(choice)
        if type(selected) is Computed:
            return self._noted(selected, choice)
        if not is_scalar(selected):  # a write to this copy would be lost
            (selected if type(selected) is Tensor else selected.tensor)._freeze()
        bound = self.bind(selected)
        self.made_from[id(bound)] = bound, choice
        return self._noted(bound, choice) if type(selected) is Tensor else bound

    def _unlike(self, choice: Choice) -> Value:
        """A result that the library needs as one container of tensors, although its branches differ."""
        r, (predicates, values) = self._r, zip(*choice.alternatives)
        parts = [trees.children(r, each) for each in values]
        if len({(type(each), *own) for each, own in zip(values, parts) if own is not None}) == 1 and None not in parts:
            merged = {key: r.merged([*zip(predicates, (own[key] for own in parts))]) for key in parts[0]}  # type: ignore[index,union-attr]
            return self.bind(trees.rebuilt(r, values[0], merged))
        if all(map(family, values)):
            tensors = [r.as_tensor(each) for each in values]
            dtype = dtypes.result_type(
                [kind_of(a) if kind_of(a) in NUMBERS else b.dtype for a, b in zip(values, tensors)]
            )
            like = next((each for each in values if type(each) is Tensor), tensors[0])
            if all(
                x.shape == like.shape and (x.dtype == dtype or kind_of(a) in NUMBERS) for a, x in zip(values, tensors)
            ):
                tensors = [basic.cast(x.to_device(like.device), dtype) for x in tensors]
                selected = r.as_tensor(r.selected([*zip(predicates, tensors)]))._mark_scalar()
                return self._noted(selected, choice) if all(type(each) is Tensor for each in values) else selected
        raise Unsupported("its branches give results of different types or shapes")


def _contents(cell: types.CellType) -> Value:
    with contextlib.suppress(ValueError):
        return cell.cell_contents
    return None


def gathered(r: Reading, value: Masked) -> Tensor | NumPyArray:
    """The selection itself, which needs its mask to be constant."""
    if r.scope_of(value) is not r.scope:
        value._refuse()
    with r.predicated():
        found = value.full[value.mask]
    value.gathered = found if value.kind is Tensor else NumPyArray(found)
    return value.gathered


def fixed(r: Reading, value: Section) -> Tensor | NumPyArray:
    """With fixed lengths: windows are presumed whole, and other lengths must be constants."""
    extents = []
    for length, size, is_window in value.extents:
        if isinstance(length, Tensor) and is_window:
            with r.predicated():
                numbers.checked(ok := length == size, ok)
        elif isinstance(length, Tensor) and not (size := int(folding.insisted(r.scope.trace, r.outside, length) or 0)):
            value._refuse()
        extents.append(Extent(size, size))
    return r.narrowed(spans.with_extents(value, extents))  # type: ignore[no-any-return]


def unbound(r: Reading, value: object, binding: Binding | None = None, is_numpy: bool = False) -> Value:
    """The value for what native code has given. With `is_numpy`, its tensors stand for NumPy's arrays."""
    if id(value) in r.originals:
        return r.originals[id(value)][1]
    if type(value) is Tensor:
        if binding and (entry := binding.made_from.get(id(value._root))) and type(entry[1]) is Choice:
            if entry[0] is not value or not (is_numpy or type(entry[1].alternatives[0][1]) is Tensor):
                raise Split(entry[1].alternatives[0][0])  # a view of each
            return entry[1]
        if binding and is_numpy and id(value) in binding.made_from:
            return binding.made_from[id(value)][1]
        return NumPyArray(value) if is_numpy else value
    if type(value) is Derived and any(type(each) is Parameter for each in free_symbols(value)):
        return r.host(value.function, [unbound(r, each) for each in value.arguments])
    if is_atom(value) or isinstance(value, (StandIn, SymNumber)) or value in r.outside:
        return value
    if type(value) is np.ndarray:
        return NumPyArray(r.made(asarray(value, device=cpu())))
    if (parts := trees.children(r, value)) is not None:
        return r.made(trees.mapped(r, lambda each: unbound(r, each, binding, is_numpy), value, parts))
    if hasattr(type(value), "__next__") and not hasattr(type(value), "__getitem__"):
        return Stream(r, (unbound(r, each, None, is_numpy) for each in _predicated(r, value)))
    return r.made(value)


def _predicated(r: Reading, iterator: Value) -> Value:
    while True:
        with r.predicated():
            item = next(iterator, iterator)
        if item is iterator:
            return
        yield item


def _device(r: Reading, values: Sequence[Value], kwargs: Keywords) -> Device | None:
    """Where the library would put an array of NumPy's."""
    if is_atom(named := kwargs.get("device")) and named is not None:
        return Device(named)
    for value in values:
        value = value.alternatives[0][1] if type(value) is Choice else value
        if type(value) is Tensor or (type(value) is Masked and value.kind is Tensor):
            return (value.full if isinstance(value, Masked) else value).device
        if type(value) is Section and value.kind is Tensor:
            return value.base.device
        if type(value) in (tuple, list) and (inner := _device(r, items(r, value), NO_KEYWORDS)):
            return inner
    return None


def call(
    r: Reading,
    function: Callable[..., object],
    args: Sequence[Value],
    kwargs: Keywords = NO_KEYWORDS,
    *,
    integers: bool = False,
    is_numpy: bool = False,
) -> Value:
    """If it fails on choices or on symbolic numbers, it is tried again with constants.

    Args:
        is_numpy: Whether it stands for a function of NumPy's, whose results are then NumPy's arrays.
    """
    is_ours = type(function) is not functools.partial and origins.is_ours(function)
    callee = Binding(r).callee(function) if is_ours else function
    passing = callee is not function or (is_ours and _holds_callback(function))
    device, progress = cpu() if is_numpy else _device(r, args, kwargs), r.progress
    for constants in (False, True):
        binding = Binding(r, device, integers=integers, passing=passing, constants=constants)
        # A model that can be called is data, unless it is the function that a transform is given first.
        first = [
            binding.callee(x) for x in args[:1] if not passing and _is_users_callable(x) and not _takes_tree(callee)
        ]
        given = [*first, *map(binding.bind, args[len(first) :])]
        named = {name: binding.bind(each) for name, each in kwargs.items()}
        try:
            with r.predicated():
                result = callee(*given, **named)
        except Exception as error:
            if id(error) in r.originals:
                raise r.originals[id(error)][1] from None
            if r.progress == progress and binding.choices:
                raise Split(binding.choices[0].alternatives[0][0]) from None
            if r.progress != progress or constants or not binding.is_symbolic:
                raise
        else:
            return unbound(r, result, binding, is_numpy)


def _takes_tree(function: Callable[..., object]) -> bool:
    try:
        return any(each.annotation == "Tree" for each in [*inspect.signature(function).parameters.values()][:1])
    except (TypeError, ValueError):
        return False


def _holds_callback(function: Value, depth: int = 0) -> bool:
    parts = map(_contents, function.__closure__ or ()) if type(function) is types.FunctionType and depth < 4 else ()
    return any(type(each) is Callback or (each is not function and _holds_callback(each, depth + 1)) for each in parts)
