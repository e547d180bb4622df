"""What a compiled program assumes of its inputs and its surroundings, in forms that are quick to check."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Sequence

from .._core.device import process_default
from .._core.errors import NotReady
from .._core.fp_errors import DEFAULT_STATE, error_state, trapped
from .._core.layout import contiguous_strides
from .._core.placeholder import Placeholder
from .._core.settings import settings
from .._core.symbolic import structure
from .._core.tensor import READ_ONLY, SCALAR, Tensor, wrap
from .._ir.ir import Node


class Layout:
    """Equal ones are one object. A tensor remembers the one that it has matched, so that next time `is` will do."""

    __slots__ = ("__weakref__", "device", "dtype", "flags", "kind", "mask", "shape", "strides")

    def __init__(self, tensor: Tensor) -> None:
        array, self.kind, self.device = tensor._array, type(tensor), tensor._device
        self.shape, self.strides, self.dtype = array.shape, array.strides, array.dtype
        self.mask = READ_ONLY if array.ndim else READ_ONLY | SCALAR  # only a 0-d tensor can act as a scalar
        self.flags = tensor._flags & self.mask


_known: weakref.WeakValueDictionary[Hashable, Layout] = weakref.WeakValueDictionary()


def layout_of(tensor: Tensor) -> Layout:
    try:
        x = Layout(tensor)
    except NotReady:
        return layout_of(tensor)
    return _known.setdefault((x.kind, id(x.device), structure((x.shape, x.strides)), x.dtype, x.flags), x)


def has(tensor: Tensor, layout: Layout) -> bool:
    if type(tensor) is not layout.kind or tensor._device is not layout.device:
        return False
    if isinstance(array := tensor._array, Placeholder) or layout.device._backend.components:
        return layout_of(tensor) is layout
    if array.shape != layout.shape or array.strides != layout.strides or array.dtype != layout.dtype:
        return False
    if tensor._flags & layout.mask != layout.flags:
        return False
    tensor._layout = layout
    return True


def context() -> Hashable:
    """The settings that change what a function traces."""
    now = settings.get()
    traps = () if error_state() is DEFAULT_STATE else tuple(trapped().items())
    return (now.device or process_default())._key, now.tf32, traps


def noted(tensor: Tensor) -> Layout:
    has(tensor, layout := layout_of(tensor))
    return layout


note = vars(Tensor)["_layout"].__set__


class _Fresh(Placeholder):
    strides = property(lambda self: self._strides)


def of_results(nodes: Sequence[Node]) -> list[Layout | None]:
    """Of new tensors, where it is known."""
    return [
        layout_of(wrap(_Fresh(x.shape, contiguous_strides(x.shape, x.dtype.itemsize), x.dtype), x.device))  # type: ignore[abstract]
        if x.device._backend.is_local and not x.device._backend.components
        else None
        for x in nodes
    ]
