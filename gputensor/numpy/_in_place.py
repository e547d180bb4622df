"""`x.shape = ...` and `x.resize(...)`: the tensor stays the same object, and comes to stand for another array."""

from __future__ import annotations

import gc
import math

from .._api import manipulation
from .._core import shapes
from .._core.dispatch import check_host_effect, refuse_tracked, untransformed
from .._core.errors import CopyRequiredError
from .._core.shapes import ShapeLike
from .._core.tensor import Link, Tensor, wrap
from .._ops import basic
from ._common import is_contiguous


def _views_of(x: Tensor) -> list[Tensor]:
    """Those made directly from it. It keeps no list of them, which would slow every view for this rare need."""
    if x._storage is None:
        return []
    links = [each for each in gc.get_referrers(x) if type(each) is Link]
    return [each for each in gc.get_referrers(*links) if type(each) is Tensor] if links else []


def _prepare(name: str, x: Tensor) -> None:
    check_host_effect(f"{name} changes a tensor's shape in place", "Use x = x.reshape(shape)")
    refuse_tracked(x, f"{name}, unlike x = x.reshape(shape)")
    if x._is_scalar:
        raise AttributeError(f"{name}: a scalar's shape cannot change")


def set_shape(x: Tensor, shape: ShapeLike) -> None:
    _prepare("x.shape = ...", x)
    former = wrap(x._array, x._device, x._flags)
    former._storage, former._link = x._storage, x._link
    try:
        with untransformed():
            new = manipulation.reshape(former, shape, copy=False)
    except CopyRequiredError:
        raise AttributeError(f"these strides allow no shape {shape} in place; use x = x.reshape(shape)") from None
    # Transforms replay a view's link, which describes it in terms of the old shape.
    for view in (views := _views_of(x)):
        view._link = view._link and view._link._replace(base=former)
    if views or x._link is not None:
        x._link, x._storage = new._link, new._storage
    x._array, x._layout = new._array, None


def resize(x: Tensor, shape: ShapeLike) -> None:
    _prepare("x.resize()", x)
    sizes = shapes.as_shape("resize", shape)
    if not is_contiguous(x):
        raise ValueError("resize: only a tensor in C order can be resized in place; use np.resize")
    if (size := math.prod(sizes)) == x.size:
        return set_shape(x, sizes)
    if x._is_read_only or _views_of(x):
        raise ValueError("resize: this tensor is read-only or has views, so its size cannot change; use np.resize")
    if x._link is not None:
        raise ValueError("resize: this tensor is a view, so its size cannot change; use np.resize")
    with untransformed():
        new, kept = basic.filled(0, sizes, x.dtype, x.device), slice(min(size, x.size))
        new.reshape(-1)[kept] = x.reshape(-1)[kept]
    x._array, x._storage, x._layout = new._array, None, None
    return None
