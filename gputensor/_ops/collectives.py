"""Ops between a parallel device and its components. Each makes new tensors."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

from .._core import schema
from .._core.device import Device
from .._core.op import Attributes, Primitive
from .._core.shapes import Shaped, Spec
from .._core.symbolic import COMPONENT, resolve, varying
from .._core.tensor import Tensor, wrap
from . import basic


class _Collective(Primitive[Any]):
    """The backend of the parallel device runs it, by the method of its name."""

    crosses_devices = True

    def result_devices(self, operands: Sequence[Tensor], attributes: Attributes, count: int) -> list[Device]:
        device = attributes.get("device", operands[0]._device)
        return list(device._backend.components) if self is unpack else [device]

    def execute(self, operands: tuple[Tensor, ...], attributes: Attributes) -> Any:
        device = attributes.get("device", operands[0]._device)
        if not device._backend.components:  # a plain device is a group of one
            return wrap(basic.copy.execute(operands, {})._array, device, self.flags)
        self.infer(*[x._array for x in operands], **attributes)
        options = {name: value for name, value in attributes.items() if name not in ("device", "sources")}
        found = getattr(device._backend, self.name)(*operands, **options)
        if self is unpack:
            return tuple(wrap(x._array, x._device, self.flags) for x in found)
        return wrap(found, device, self.flags)


def _infer_pack(*pieces: Shaped, device: Device, sources: Sequence[Device]) -> Spec:
    if len({(len(piece.shape), piece.dtype) for piece in pieces}) > 1:
        found = ", ".join(f"{piece.dtype} of shape {piece.shape}" for piece in pieces)
        raise ValueError(f"pack: the tensors must have one dtype and one number of dimensions, not {found}")
    return Spec(tuple(map(varying, zip(*[piece.shape for piece in pieces]))), pieces[0].dtype)


def _infer_unpack(x: Shaped, device: Device) -> tuple[Spec, ...]:
    return tuple(Spec(resolve(x.shape, {COMPONENT: n}), x.dtype) for n in range(len(device._backend.components)))


def _unpack_gradient(g: Sequence[Tensor | None], out_specs: Sequence[Spec], device: Device) -> list[Tensor]:
    given = zip(g, out_specs, device._backend.components)
    pieces = [basic.filled(0, *spec, place) if x is None else x for x, spec, place in given]
    return [pack(*pieces, device=device, sources=device._backend.components)]


def _pack_gradient(g: Tensor, device: Device, sources: Sequence[Device]) -> list[Tensor]:
    pairs = zip(unpack(g, device=device), sources)
    return [x if x._device is source else basic.transfer(x, device=source, source=x._device) for x, source in pairs]


def _infer_all_reduce(x: Shaped, combine: str) -> Spec:
    if any(getattr(size, "sizes", None) for size in x.shape):
        raise ValueError(f"all_reduce: the components must have one shape, not {x.shape}")
    return Spec(x.shape, x.dtype)


def _all_reduce_gradient(g: Tensor, x: Tensor, out: Tensor, combine: str) -> Tensor:
    total: Tensor = all_reduce(g, combine="add")
    if combine == "add":
        return total
    wins = (x == out) | (x != x)  # ties share the slope equally
    return basic.masked(wins, total / all_reduce(basic.cast(wins, g.dtype), combine="add"))


def summed_onto(g: Tensor, target: Device) -> Tensor:
    """The gradient of replication."""
    moved = (basic.transfer(x, device=target, source=x._device) for x in unpack(g, device=g._device))
    return functools.reduce(operator.add, moved)


pack: _Collective = _Collective(
    "pack",
    "*pieces",
    "A tensor on a parallel `device`, whose components are copies of the pieces, which are on `sources`.",
    infer=_infer_pack,
    gradient=_pack_gradient,
    numpy=None,
    attributes={"device": schema.instance(Device), "sources": schema.instance(tuple)},
)
unpack: _Collective = _Collective(
    "unpack",
    "x",
    "A copy of each component.",
    infer=_infer_unpack,
    gradient=_unpack_gradient,
    numpy=None,
    attributes={"device": schema.instance(Device)},
)
all_reduce: _Collective = _Collective(
    "all_reduce",
    "x",
    'In every component, all of them combined by "add" or "maximum".',
    infer=_infer_all_reduce,
    gradient=(_all_reduce_gradient,),
    numpy=None,
    attributes={"combine": schema.one_of("add", "maximum")},
)
