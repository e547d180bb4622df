"""The primitive: an op's one record. Execution, gradients, kernels and tests all read it, and keep no lists of ops.

Its operands are tensors on one device that the public function has already
checked and promoted, and its attributes are plain hashable values, passed by keyword.

A gradient rule is a function whose first parameter is the cotangent of the result. Its other
parameters say, by name, what the tape must keep for it:

    an input's name   that input's value        out        the result's value
    an attribute      that attribute            like       the shape and dtype of the rule's own input
    specs             those of every input      wanted     for each input, whether its cotangent is needed
    strides           those of the rule's own input
    selection         the `Selection` that the cotangent has been through
    all_inputs, all_attributes, out_specs: for a rule that serves ops of any signature

An op's own inputs and attributes hide the other names, except in parameters that come before a `/`.

The tape sums away broadcasting and casts back, so rules do neither. An op with several results has one
rule for all its inputs, which is given a tuple of cotangents with None for the results that nothing used.
"""

from __future__ import annotations

import enum
import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from threading import get_ident
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias, TypeVar

from . import dtypes, scalar, schema, shapes
from .backend import Array
from .device import Device
from .dispatch import OPS as OPS
from .dispatch import Transform, innermost
from .dtypes import Domain, DType
from .errors import DeviceError, NotReady
from .fp_errors import DEFAULT_STATE, error_state, trapped
from .layout import Strides
from .locks import WRITING, cached_property
from .scalar import Scalar
from .shapes import Shaped, Spec
from .storage import SNAPSHOTS
from .symbolic import same
from .tensor import INHERITED, READ_ONLY, SCALAR, Link, Tensor, wrap

NumPyFunction: TypeAlias = Callable[..., Any]  # of arrays and attributes
ShapeRule: TypeAlias = Callable[..., Any]  # gives a Spec, a tuple of them, or None for a write
Attributes: TypeAlias = Mapping[str, Any]
Rule: TypeAlias = Callable[..., Any]
# A rule for each input (None where the slope is zero), one rule that returns every input's cotangent, or the
# reason why there is no gradient. A last input named "*name" is any number of tensors, which share its rule.
Gradient: TypeAlias = tuple[Rule | None, ...] | Rule | str
Result = TypeVar("Result")

NO_ATTRIBUTES: Attributes = {}
LONG_CHAIN = 32  # views of views
_flags_of, _storage_of = operator.attrgetter("_flags"), operator.attrgetter("_storage")
_new = object.__new__
_new_tuple = tuple.__new__  # half the cost of calling a NamedTuple


class Selection(enum.IntEnum):
    """How much of a value was used. The rest has a cotangent of 0 and contributes nothing, whatever its slope."""

    ALL = 0
    ELEMENTS = 1
    SLICES = 2  # by a mask or an index array. Only then does a matrix product spend passes on leaving rows out


# For each input, whether it is differentiated, or None if it is a number.
Roles: TypeAlias = Sequence[bool | None]


class Primitive(Generic[Result]):
    """An op that computes new tensors.

    Args:
        inputs: Their names, separated by spaces. They have one dtype, but for those written as "name:dtype" or
            "name:any".
        attributes: The kind of each, from `schema`. By default they are the parameters of the shape rule, or of
            the scalar form, that follow the inputs, and each is any plain value.
        infer: From the inputs' shapes and dtypes and the attributes, those of the result. Raises on a mismatch.
        numpy: The op on NumPy arrays: its definition, and the CPU's way to run it where there is no kernel.
        domain: The dtypes that the op takes, and what its public function converts others to.
        scalars: Whether a 0-d result acts as a NumPy scalar.
    """

    crosses_devices = False  # whether its operands and results may be on several
    devices: tuple[str, ...] = ("cpu", "cuda")
    library: str | None = None  # the module that defined it, if it is a user's
    cuda: Any = None  # a user's kernel
    # For an op of one operand, a way to run it that leaves less for a tape to keep. It gives the result, a gradient
    # rule and that rule's argument, or None if it does not suit the operand.
    lean: Callable[[Tensor], tuple[Tensor, Rule, Tensor] | None] | None = None
    # What it uses of its inputs. A plain `Selection` also says that its rules only pick from the cotangent.
    selects: Selection | Callable[[Roles, Attributes], Selection] = Selection.ALL
    # For `errstate`: whether a NaN or an infinity that it makes is an error, where it divides by zero, and whether
    # a result that is 0 or subnormal, of operands that are not, has underflowed.
    signals = False
    pole: Callable[..., Tensor] | None = None
    underflows = False
    # Whether some values of such operands make it raise. It is given their dtypes and devices, and the attributes.
    fallible: Callable[[Sequence[Any], Attributes], bool] = staticmethod(lambda operands, attributes: False)
    first_index = 0  # if its last operands are indices of consecutive axes from `axis`, the place of the first
    holds_ops = False  # whether it runs other ops, which report their own errors
    # For forward mode: whether it is linear in its floats together, or in each with the others fixed.
    linear: Literal["jointly", "each"] | None = None
    is_custom: Callable[[Attributes], bool] = staticmethod(lambda attributes: False)  # if a user's pullback is in it
    has_gauge = False  # whether its results are one choice of many, so that only some uses have a derivative
    # For `vmap`, as `_ops.batching` says. With neither, it runs once for each example.
    lift: Callable[..., Attributes] | None = None
    batched: Callable[..., Any] | None = None
    at_once: Callable[..., Tensor | None] | None = None  # the direct path's way to execute it, which may decline

    def __init__(
        self,
        name: str,
        inputs: str,
        doc: str,
        *,
        infer: ShapeRule,
        gradient: Gradient,
        numpy: NumPyFunction | None,
        domain: Domain = dtypes.ANY,
        scalars: bool = True,
        attributes: Mapping[str, schema.Kind] | None = None,
    ) -> None:
        if name in OPS:
            raise ValueError(f"there is already an op named {name!r}")
        declared = [each.partition(":") for each in inputs.split()]
        self.name, self.inputs, self.doc = name, tuple(each[0] for each in declared), doc
        self._input_dtypes = [each[2] for each in declared]
        if attributes is not None:
            self.attributes = attributes
        self.infer, self.gradient, self.numpy, self.domain = infer, gradient, numpy, domain
        self.flags = SCALAR if scalars else 0
        OPS[name] = self

    @cached_property
    def attributes(self) -> Mapping[str, schema.Kind]:
        try:
            found = inspect.signature(getattr(self, "form", self.infer)).parameters.values()
        except ValueError:  # some of Python's own functions have no signature
            return {}
        return {
            each.name: schema.plain for each in list(found)[len(self.inputs) :] if each.kind is not each.VAR_KEYWORD
        }

    def check(self, inputs: Sequence[Spec], attributes: Attributes) -> None:
        """Raises `ValueError` or `TypeError` unless it can be given these. Its shape rule checks the rest."""
        names, variadic = self.inputs, self.inputs[-1][0] == "*"
        if len(inputs) != len(names) and not (variadic and len(inputs) > len(names)):
            raise TypeError(f"{self.name} takes the inputs {list(names)}, and has {len(inputs)} inputs")
        if attributes.keys() != self.attributes.keys():
            raise TypeError(f"{self.name} takes the attributes {list(self.attributes)}, not {list(attributes)}")
        if not all(isinstance(spec, Spec) for spec in inputs):
            raise TypeError(f"{self.name}: an input is not one tensor")
        for name, value in attributes.items():
            if not (kind := self.attributes[name])(value, inputs):
                cure = "; attributes must be numbers, strings or tuples of them" * (kind is schema.plain)
                raise ValueError(f"{self.name}: {name} cannot be {value!r:.100}{cure}")
        common = next((spec.dtype for own, spec in zip(self._input_dtypes, inputs) if not own), None)
        for place, spec in enumerate(inputs):
            place = min(place, len(names) - 1)
            if (wanted := self._input_dtypes[place] or str(common)) not in ("any", str(spec.dtype)):
                raise TypeError(f"{self.name}: {names[place].lstrip('*')} must be {wanted}, not {spec.dtype}")
        # To NumPy None is equal to float64, so a domain's refusal must be found by identity.
        if common is not None and (self.domain[common] is None or self.domain[common] != common):
            raise TypeError(f"{self.name} is not defined for {common}")

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def __call__(self, *operands: Tensor, **attributes: object) -> Result:
        return self.dispatch(operands, attributes)

    def dispatch(self, operands: tuple[Tensor, ...], attributes: Attributes = NO_ATTRIBUTES) -> Result:
        """The one point that every op passes through."""
        result: Result
        if (transform := innermost.get()) is not None:
            result = self.visit(transform, operands, attributes)
        else:
            try:
                result = self.execute(operands, attributes)
            except NotReady:
                return self.dispatch(operands, attributes)
        if error_state() is not DEFAULT_STATE and self.signals and trapped():
            self.report(operands, result)
        return result

    if TYPE_CHECKING:  # `_ops.traps` adds this

        def report(self, operands: tuple[Tensor, ...], result: Any) -> None: ...

    def dispatch_pair(self: Primitive[Tensor], a: Tensor, b: Tensor) -> Tensor:
        """`dispatch((a, b))` for an op with one result. It is spelled out, since calls are most of a tiny op's time."""
        device = a._device
        if innermost.get() is not None or b._device is not device or error_state() is not DEFAULT_STATE:
            return self.dispatch((a, b))
        result = _new(Tensor)
        try:
            result._array = device._runners[self](a._array, b._array)
        except NotReady:
            return self.dispatch((a, b))
        result._device, result._flags = device, self.flags
        result._layout = result._link = result._marks = result._storage = None
        return result

    def result_devices(self, operands: Sequence[Tensor], attributes: Attributes, count: int) -> list[Device]:
        return [operands[0]._device] * count

    def result_flags(self, operands: Sequence[Tensor]) -> int:
        return self.flags

    def visit(self, transform: Transform, operands: tuple[Tensor, ...], attributes: Attributes) -> Any:
        return transform.apply(self, operands, attributes)

    def execute(self, operands: tuple[Tensor, ...], attributes: Attributes) -> Any:
        """Runs the op on its operands' device."""
        if self.at_once is not None and (result := self.at_once(*operands)) is not None:
            return result
        first = operands[0]
        device = first._device
        run = device._runners[self]
        # Spelled out for one operand and for two, where building a list would cost as much as a tiny op.
        if len(operands) == 1:
            data = run(first._array, **attributes) if attributes else run(first._array)
        elif len(operands) == 2 and operands[1]._device is device and not attributes:
            data = run(first._array, operands[1]._array)
        else:
            data = run(*_arrays(self.name, device, operands), **attributes)
        if type(data) is tuple:
            return tuple(wrap(each, device, self.flags) for each in data)
        return wrap(data, device, self.flags)


Op: TypeAlias = Primitive[Any]


def device_mismatch(name: str, first: Device, second: Device) -> DeviceError:
    target = first if str(second) == "cpu" else second
    return DeviceError(f'{name}: operands are on {first} and {second}; move one with .to_device("{target}")')


def check_devices(op: Op, operands: Sequence[Tensor]) -> None:
    for operand in () if op.crosses_devices else operands:
        if operand._device is not operands[0]._device:
            raise device_mismatch(op.name, operands[0]._device, operand._device)


def _arrays(name: str, device: Device, operands: tuple[Tensor, ...]) -> list[Array]:
    arrays = []
    for operand in operands:
        if operand._device is not device:
            raise device_mismatch(name, device, operand._device)
        arrays.append(operand._array)
    return arrays


def _check_writable(name: str, target: Tensor) -> None:
    if target._flags & READ_ONLY:
        raise ValueError(
            f"{name}: this tensor is read-only (it is broadcast, or its memory's owner forbids writes); "
            "write to a copy instead"
        )


def prepare_write(name: str, target: Tensor) -> None:
    _check_writable(name, target)
    if target._storage is not None:
        target._storage.prepare_write(target)


def prepare_writes(name: str, targets: Sequence[Tensor]) -> None:
    """`prepare_write` for each. Seldom does any need it, and finding that out takes no loop in Python."""
    storages = filter(None, map(_storage_of, targets))
    if any(map(READ_ONLY.__and__, map(_flags_of, targets))) or any(map(any, map(SNAPSHOTS, storages))):
        for target in targets:
            prepare_write(name, target)


class Elementwise(Primitive[Tensor]):
    """An op that computes each element from the same element of its operands, which broadcast.

    The attribute `shape`, if given, is the result's, and so is `dtype`.

    Args:
        form: The scalar form, which is given half-precision values as float32 unless the op is `exact`.
        result: The result's dtype, from that of the last operand.
        numpy_overrides: For kinds of dtype where `numpy` departs from the op's definition, the function to use instead.
    """

    signals = True

    def __init__(
        self,
        name: str,
        inputs: str,
        doc: str,
        *,
        form: Callable[..., Scalar],
        gradient: Gradient,
        numpy: NumPyFunction | None,
        domain: Domain = dtypes.ANY,
        result: Callable[[DType], DType] = lambda dtype: dtype,
        exact: bool = False,
        numpy_overrides: Mapping[str, NumPyFunction] = NO_ATTRIBUTES,
        scalars: bool = True,
        attributes: Mapping[str, schema.Kind] | None = None,
    ) -> None:
        super().__init__(
            name,
            inputs,
            doc,
            infer=self._infer,
            gradient=gradient,
            numpy=numpy,
            domain=domain,
            scalars=scalars,
            attributes=attributes,
        )
        self.form, self.result, self.exact = form, result, exact
        self._numpy_overrides = numpy_overrides

    def numpy_for(self, dtype: DType) -> NumPyFunction | None:
        return self._numpy_overrides.get(dtypes.KIND[dtype], self.numpy)

    def _infer(self, *inputs: Shaped, **attributes: Any) -> Spec:
        shape = shapes.broadcast(self.name, *[each.shape for each in inputs])
        if "shape" in attributes:
            shapes.check_broadcast(self.name, shape, attributes["shape"])
            shape = attributes["shape"]
        return Spec(shape, attributes["dtype"] if "dtype" in attributes else self.result(inputs[-1].dtype))

    def expression(self, *inputs: Scalar, **attributes: Any) -> Scalar:
        """The op on one element, rounded to the result's dtype."""
        dtype = attributes["dtype"] if "dtype" in attributes else self.result(inputs[-1].dtype)
        if not self.exact:
            inputs = tuple(scalar.convert(each, dtypes.widened(each.dtype)) for each in inputs)
        return scalar.convert(self.form(*inputs, **attributes), dtype)

    def execute_into(self, target: Tensor, operands: tuple[Tensor, ...], attributes: Attributes) -> None:
        """Stores the result in the target with no temporary. Transforms do not see this."""
        arrays = _arrays(self.name, target._device, operands)
        for array in arrays:
            shapes.check_broadcast(self.name, array.shape, target._array.shape)
        thread = get_ident()
        try:
            WRITING[thread] = arrays
            prepare_write(self.name, target)
            target._device._backend.map_into(self, target._array, arrays, attributes)
        finally:
            WRITING.pop(thread, None)


class Fold(Primitive[Tensor]):
    """An op that combines elements along axes, in any grouping. The attribute `dtype` is the result's.

    Args:
        start: The state, a tuple of scalars, that stands for one element (given in the dtype to accumulate in).
        combine: The state that stands for two others.
        finish: The result, from a state.
        identity: The result for no elements, or None if that is an error.
        neutral: The state that changes no other, given the dtype of its first value. Only a scan needs none.

    Attributes:
        simple: Whether the state is just the result so far.
    """

    signals = True

    def __init__(
        self,
        name: str,
        doc: str,
        *,
        combine: Callable[[tuple[Scalar, ...], tuple[Scalar, ...]], tuple[Scalar, ...]],
        gradient: Gradient,
        numpy: NumPyFunction,
        start: Callable[[Scalar, DType], tuple[Scalar, ...]] | None = None,
        finish: Callable[[tuple[Scalar, ...]], Scalar] = lambda state: state[0],
        identity: int | None = None,
        neutral: Callable[[DType], tuple[complex, ...]] = lambda dtype: (),
    ) -> None:
        super().__init__(name, "x", doc, infer=self._infer, gradient=gradient, numpy=numpy)
        self.simple = start is None
        self.start = start or (lambda x, dtype: (scalar.convert(x, dtypes.widened(dtype)),))
        self.combine, self.finish, self.identity, self.neutral = combine, finish, identity, neutral

    def _infer(self, x: Shaped, **attributes: Any) -> Spec:
        raise NotImplementedError


class Reduction(Fold):
    """A fold that removes the sorted `axes`."""

    @cached_property
    def attributes(self) -> Mapping[str, schema.Kind]:
        def axes(value: tuple[int, ...], inputs: Sequence[Spec]) -> bool:
            return schema.axes(value, inputs) and list(value) == sorted(value) and (self.simple or len(value) == 1)

        return {"axes": axes, "dtype": schema.dtype}

    def _infer(self, x: Shaped, **attributes: Any) -> Spec:
        if self.identity is None and any(same(x.shape[axis], 0) for axis in attributes["axes"]):
            raise ValueError(f"{self.name}: no elements to reduce along axes {attributes['axes']} of shape {x.shape}")
        return Spec(shapes.without(x.shape, attributes["axes"]), attributes["dtype"])


class Scan(Fold):
    """A fold that keeps its running result along `axis`."""

    attributes = MappingProxyType({"axis": schema.axis, "dtype": schema.dtype})

    def _infer(self, x: Shaped, **attributes: Any) -> Spec:
        return Spec(x.shape, attributes["dtype"])


class View(Primitive[Tensor]):
    """An op whose result shares its operand's memory, and remembers where it came from.

    Args:
        layout: From the operand's array and the attributes, the result's strides and its offset in bytes.
        fits: From the same, whether the operand's strides allow the view.
        read_only: Whether writes are refused, as they must be where an element may be shown twice.
    """

    def __init__(
        self,
        name: str,
        doc: str,
        *,
        infer: Callable[..., Spec],
        layout: Callable[..., tuple[Strides, int]],
        gradient: Gradient,
        numpy: NumPyFunction,
        fits: Callable[..., bool] | None = None,
        domain: Domain = dtypes.ANY,
        read_only: bool = False,
        attributes: Mapping[str, schema.Kind] | None = None,
    ) -> None:
        super().__init__(
            name, "x", doc, infer=infer, gradient=gradient, numpy=numpy, domain=domain, attributes=attributes
        )
        self.layout, self.fits = layout, fits
        self.read_only = read_only
        self.flags = READ_ONLY if read_only else 0

    def __call__(self, *operands: Tensor, **attributes: object) -> Tensor:
        (x,) = operands
        if x._flags & SCALAR and not x._array.ndim:
            x = OPS["copy"](x)  # nothing may change a scalar through a view
        return self.dispatch((x,), attributes)

    def dispatch(self, operands: tuple[Tensor, ...], attributes: Attributes = NO_ATTRIBUTES) -> Tensor:
        if (link := operands[0]._link) is not None and not link.depth % LONG_CHAIN:
            operands = (operands[0]._shortcut(),)
        if (transform := innermost.get()) is not None:
            return transform.apply(self, operands, attributes)  # type: ignore[return-value]
        try:
            return self.execute(operands, attributes)
        except NotReady:
            return self.dispatch(operands, attributes)

    def execute(self, operands: tuple[Tensor, ...], attributes: Attributes) -> Tensor:
        (base,) = operands
        return self.linked(base._device._runners[self](base._array, **attributes), base, attributes)

    def linked(self, data: Array, base: Tensor, attributes: Attributes) -> Tensor:
        view = wrap(data, base._device, base._flags & INHERITED | self.flags)
        view._storage = base._storage or base._share()
        depth = base._link.depth + 1 if base._link else 1
        view._link = _new_tuple(Link, (base, self, attributes, depth))
        return view


class Write(Primitive[None]):
    """An op that changes its first operand in place, and has no result.

    The first gradient rule turns the cotangent of the new contents into that of the old, in place.
    """

    def visit(self, transform: Transform, operands: tuple[Tensor, ...], attributes: Attributes) -> None:
        _check_writable(self.name, operands[0])
        transform.write(self, operands, attributes)

    def execute(self, operands: tuple[Tensor, ...], attributes: Attributes) -> None:
        target = operands[0]
        arrays = _arrays(self.name, target._device, operands)
        self.infer(*arrays, **attributes)
        thread = get_ident()
        try:
            WRITING[thread] = arrays
            if target._flags & READ_ONLY or target._storage is not None:
                prepare_write(self.name, target)
            target._device._runners[self](*arrays, **attributes)
        finally:
            WRITING.pop(thread, None)


class Composite(Primitive[Tensor]):
    """An op that `expand` writes with other ops. Transforms see those, and so does a device with no quicker way."""

    def __init__(self, name: str, inputs: str, doc: str, *, expand: Callable[..., Tensor], **options: Any) -> None:
        gradient = "transforms see only the ops that it is made of"
        super().__init__(name, inputs, doc, gradient=gradient, **options)
        self.expand = expand

    def dispatch(self, operands: tuple[Tensor, ...], attributes: Attributes = NO_ATTRIBUTES) -> Tensor:
        if innermost.get() is None and operands[0]._device._backend.runs_numpy:
            return self.execute(operands, attributes)  # type: ignore[no-any-return]
        return self.expand(*operands, **attributes)


class Transfer(Primitive[Tensor]):
    """The op whose result is on another device than its operand: the attribute `device`."""

    crosses_devices = True

    def result_devices(self, operands: Sequence[Tensor], attributes: Attributes, count: int) -> list[Device]:
        return [attributes["device"]]

    def result_flags(self, operands: Sequence[Tensor]) -> int:
        return operands[0]._flags & SCALAR

    def execute(self, operands: tuple[Tensor, ...], attributes: Attributes) -> Tensor:
        (x,), device = operands, attributes["device"]
        x._settle()
        return wrap(device._backend.receive(x._array, x._device._backend), device, x._flags & SCALAR)
