"""Making, converting and moving values: the ops that every other family's gradient rules rest on."""

from __future__ import annotations

import numpy as np

from .._core import dtypes, scalar, schema, shapes
from .._core.backend import HostArray
from .._core.device import Device
from .._core.dtypes import KIND, DType, Number
from .._core.op import Elementwise, Primitive, Selection, Transfer, Write
from .._core.scalar import Complex, Scalar, select
from .._core.shapes import Shape, Shaped, Spec
from .._core.symbolic import SymNumber
from .._core.tensor import Tensor, constant


def number(value: Number, like: Tensor) -> Tensor:
    """A number as an operand beside this tensor."""
    return constant(value, like.dtype, like._device)


def filled(value: Number | HostArray | SymNumber, shape: Shape, dtype: DType, device: Device) -> Tensor:
    return full(constant(value, dtype, device), shape=shape)


def blank(shape: Shape, dtype: DType, device: Device) -> Tensor:
    return empty(constant(0, dtype, device), shape=shape)


def counting(size: int, device: Device) -> Tensor:
    """0, 1, 2 and so on, as int64."""
    return arange(constant(0, dtypes.int64, device), constant(1, dtypes.int64, device), shape=(size,))


def cast(x: Tensor, dtype: DType) -> Tensor:
    return x if x._array.dtype == dtype else astype(x, dtype=dtype)


def widened(x: Tensor) -> Tensor:
    """In float32, if it is in half precision."""
    return cast(x, dtypes.widened(x.dtype))


def conjugated(x: Tensor) -> Tensor:
    return conj(x) if KIND[x._array.dtype] == "c" else x


def masked(condition: Tensor, x: Tensor) -> Tensor:
    """Zero where the condition is false, even where `x` is NaN."""
    return where(condition, x, number(0, x))


def _numpy_full(value: HostArray, shape: Shape) -> HostArray:
    result = np.empty(shape, value.dtype)
    result[...] = value
    return result


def _arange(start: Scalar, step: Scalar, shape: Shape) -> Scalar:
    return start + scalar.convert(scalar.position(), step.dtype) * step


def _numpy_complex(real: HostArray, imag: HostArray) -> HostArray:
    result = np.empty(np.broadcast_shapes(real.shape, imag.shape), dtypes.complex_of(real.dtype))
    result.real, result.imag = real, imag
    return result


def _transfer_gradient(g: Tensor, device: Device, source: Device) -> Tensor:
    if device._backend.components:
        from .collectives import summed_onto  # which is built on these ops

        return summed_onto(g, source)
    return transfer(g, device=source, source=device)


def _infer_assign(target: Shaped, value: Shaped) -> None:
    if value.shape:
        shapes.check_broadcast("assign", value.shape, target.shape)


empty: Primitive[Tensor] = Primitive(
    "empty",
    "sample",
    "Uninitialised memory, with the dtype and on the device of a sample number.",
    infer=lambda sample, shape: Spec(shape, sample.dtype),
    gradient=(None,),
    numpy=lambda sample, shape: np.empty(shape, sample.dtype),
    scalars=False,
    attributes={"shape": schema.shape},
)
full = Elementwise(
    "full",
    "value",
    "A value, repeated to fill a shape.",
    form=lambda value, shape: value,
    gradient=(lambda g: g,),
    numpy=_numpy_full,
    exact=True,
    scalars=False,
    attributes={"shape": schema.shape},
)
arange = Elementwise(
    "arange",
    "start step",
    "start + i * step, for each place i of a vector.",
    form=_arange,
    gradient=(lambda g: g, lambda g, shape: g * cast(counting(shape[0], g.device), g.dtype)),
    numpy=lambda start, step, shape: start + np.arange(*shape).astype(step.dtype) * step,
    domain=dtypes.NUMERIC,
    attributes={"shape": lambda shape, inputs: schema.shape(shape) and len(shape) == 1},
)
copy = Elementwise(
    "copy",
    "x",
    "The same values in new memory.",
    form=lambda x: x,
    gradient=(lambda g: g,),
    numpy=np.ndarray.copy,
    exact=True,
    scalars=False,
)
astype = Elementwise(
    "astype",
    "x",
    "The values converted to another dtype.",
    form=lambda x, dtype: x,
    gradient=(lambda g: g,),
    numpy=scalar.convert_array,
    exact=True,
    scalars=False,
    attributes={"dtype": schema.dtype},
)
astype.underflows = True
where: Elementwise = Elementwise(
    "where",
    "condition:bool a b",
    "a where the condition holds, and b elsewhere.",
    form=select,
    gradient=(None, lambda g, condition: masked(condition, g), lambda g, condition: where(condition, number(0, g), g)),
    numpy=np.where,
    exact=True,
    scalars=False,
)
where.selects = lambda roles, _: Selection.ELEMENTS if all(roles[1:]) else Selection.SLICES
conj: Elementwise = Elementwise(
    "conj",
    "x",
    "The complex conjugate.",
    form=lambda x: Complex(x.real, -x.imag) if x.kind == "c" else x,
    gradient=(conjugated,),
    numpy=np.conjugate,
    domain=dtypes.ARITHMETIC,
)
make_complex = Elementwise(
    "complex",
    "real imag",
    "A complex number from its parts.",
    form=Complex,
    gradient=(lambda g: g, lambda g: g * -1j),
    numpy=_numpy_complex,
    domain=dtypes.REAL_FLOATING,
    result=dtypes.complex_of,
)
transfer: Transfer = Transfer(
    "transfer",
    "x",
    "A copy on another device.",
    infer=lambda x, device, source: Spec(x.shape, x.dtype),
    gradient=(_transfer_gradient,),
    numpy=None,
    attributes={"device": schema.instance(Device), "source": schema.instance(Device)},
)
transfer.linear = "jointly"
assign: Write = Write(
    "assign",
    "target value",
    "Overwrites the target with a value of its dtype, which is broadcast.",
    infer=_infer_assign,
    gradient=(lambda g: assign(g, number(0, g)), lambda g: copy(g)),
    numpy=lambda target, value: target.__setitem__(..., value),
)
assign.selects = Selection.ELEMENTS


def _require(ok: Scalar, x: Scalar, fault: scalar.Fault) -> Scalar:
    first, *rest = scalar.parts(x)
    first = scalar.checked(first, ~ok, fault)
    return Complex(first, *rest) if rest else first


def _numpy_require(ok: HostArray, x: HostArray, fault: scalar.Fault) -> HostArray:
    if not ok.all():
        raise fault.error(fault.message)
    return np.broadcast_arrays(ok, x)[1].copy()


require = Elementwise(
    "require",
    "ok:bool x",
    "A copy of x. Unless every `ok` holds it raises a fault: on a GPU, when the host next waits.",
    form=_require,
    gradient=(None, lambda g: g),
    numpy=_numpy_require,
    exact=True,
    attributes={"fault": schema.instance(scalar.Fault)},
)
require.fallible = lambda operands, attributes: True
for _op in (full, copy, where, conj, make_complex, require):
    _op.signals = False  # they only move values
