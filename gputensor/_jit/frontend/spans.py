"""Reading and writing the part of a tensor that a `Section` shows."""

from __future__ import annotations

from collections.abc import Sequence

from ..._core import dtypes
from ..._core.tensor import Tensor
from ..._ops import basic, sections
from .values import Extent, Section, Span

_ALL = slice(None)


def integer(value: int | Tensor, like: Tensor) -> Tensor:
    return basic.filled(value, (), dtypes.int64, like.device) if isinstance(value, int) else value


def _key(section: Section) -> tuple[Tensor | slice, ...] | None:
    """If it only picks rows."""
    if any(span is not None and span.extent is not None for span in section.spans):
        return None
    return tuple(_ALL if span is None else span.start._mark_scalar() for span in section.spans)


def _block(section: Section) -> tuple[list[Tensor], dict[str, tuple[int, ...]]]:
    """The operands and the attributes of the ops."""
    bounds: list[Tensor] = []
    sizes, steps, base = [], [], section.base
    for span, whole in zip(section.spans, base.shape):
        start, extent, step = span or (0, Extent(whole, whole), 1)
        length, size, _ = extent or Extent(1, 1)
        bounds += integer(start, base), integer(length, base)
        sizes.append(size)
        steps.append(step)
    return bounds, {"sizes": tuple(sizes), "steps": tuple(steps)}


def read(section: Section, fill: float = 0) -> Tensor:
    """A copy, padded to the greatest shape that it can have."""
    if (key := _key(section)) is not None:
        return section.base[key]
    bounds, geometry = _block(section)
    block = sections.read(section.base, *bounds, **geometry, fill=fill)
    return (
        block
        if len(section.axes) == block.ndim
        else block[tuple(_ALL if n in section.axes else 0 for n in range(block.ndim))]
    )


def write(section: Section, value: Tensor) -> None:
    """The value has the section's dtype, and broadcasts to its greatest shape."""
    if (key := _key(section)) is not None:
        section.base[key] = value
        return
    bounds, geometry = _block(section)
    kept = section.axes[len(section.axes) - value.ndim :]
    value = value[(*(_ALL if axis in kept else None for axis in range(section.base.ndim)), ...)]
    sections.write(section.base, value, *bounds, **geometry, add=False)


def with_extents(section: Section, extents: Sequence[Extent]) -> Section:
    """The same, where these are known to be its lengths."""
    spans = list(section.spans)
    for axis, extent in zip(section.axes, extents, strict=True):
        spans[axis] = spans[axis] and spans[axis]._replace(extent=extent)  # type: ignore[union-attr]
    return Section(section.base, spans, section.kind)


def leading(x: Tensor, extents: Sequence[Extent], kind: type) -> Section:
    """The part of a padded tensor that counts."""
    zero = integer(0, x)
    return Section(x, [None if isinstance(each.length, int) else Span(zero, each) for each in extents], kind)
