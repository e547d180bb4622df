"""Keeps chains of views short. Each use of a view walks its chain, so a loop around `x = x[1:]` would be quadratic."""

from __future__ import annotations

from typing import NamedTuple

from .._core import dtypes, layout
from .._core.op import LONG_CHAIN
from .._core.shapes import Shape
from .._core.tensor import Link, Tensor, extension
from . import views

_FOLDED = (views.alias, views.index, views.permute_dims, views.reshape)


class _Dense(NamedTuple):
    """Where a view would lie in a contiguous base, counted in elements."""

    shape: Shape
    strides: layout.Strides
    address: int = 0
    dtype: dtypes.DType = dtypes.uint8


def _as_slices(shape: Shape, view: _Dense) -> tuple[views.Key, tuple[int, ...]] | None:
    """A key and then an order of axes that give this view of a base, if any do."""
    units = layout.contiguous_strides(shape, 1)
    key: list[int | slice | None] = [view.address // unit % size for unit, size in zip(units, shape)]
    sources = []
    for length, stride in zip(view.shape, view.strides):
        if length == 1:
            sources.append(len(key))
            key.append(None)
            continue
        axis = next(axis for axis, unit in enumerate(units) if unit <= abs(stride) and shape[axis] > 1)
        start, (step, rest) = key[axis], divmod(stride, units[axis])
        if rest or not isinstance(start, int) or not 0 <= start + (length - 1) * step < shape[axis]:
            return None
        key[axis] = slice(start, stop if (stop := start + length * step) >= 0 else None, step)
        sources.append(axis)
    return tuple(key), tuple(map(sorted(sources).index, sources))


@extension
class _Chains(Tensor):
    def _shortcut(self) -> Tensor:
        """The same view, made from an ancestor in a few steps if they can do it."""
        base: Tensor = self
        links: list[Link] = []
        while (link := base._link) and link.op in _FOLDED and not base._marks and len(links) < 2 * LONG_CHAIN:
            base = link.base
            links.insert(0, link)
        sizes = [size for x in (self, *(link.base for link in links)) for size in x.shape]
        if len(links) < 4 or not all(type(size) is int and size for size in sizes):
            return self
        view = _Dense(base.shape, layout.contiguous_strides(base.shape, 1))
        for _, op, attributes, _ in links:
            if op.fits and not op.fits(view, **attributes):
                return self
            strides, offset = op.layout(view, **attributes)
            if type(offset) is not int:
                return self
            view = _Dense(op.infer(view, **attributes).shape, strides, view.address + offset)
        if found := _as_slices(base.shape, view):
            part = views.index.dispatch((base,), {"key": found[0]})
            return views.permute_dims.dispatch((part,), {"axes": found[1]})._with_traits(self._traits)
        if layout.is_contiguous(view.shape, view.strides, 1) and views.can_reshape(base, (base.size,)):
            run = views.along(views.reshaped(base, (base.size,)), 0, slice(view.address, view.address + self.size))
            return views.reshape.dispatch((run,), {"shape": self.shape})._with_traits(self._traits)
        return self
