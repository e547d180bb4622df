"""Views that may show an element more than once, and so are read-only."""

from __future__ import annotations

from .._api.operands import TensorLike, tensor
from .._core import layout, shapes
from .._core.dispatch import active_transforms, is_concrete
from .._core.placeholder import Placeholder
from .._core.shapes import Axes, ShapeLike
from .._core.tensor import Tensor
from .._ops import numpy_extras, views
from ._common import is_contiguous
from ._shaping import in_order


def sliding_window_view(
    x: TensorLike, window_shape: ShapeLike, axis: Axes = None, *, subok: bool = False, writeable: bool = False
) -> Tensor:
    """A read-only view of every window of a shape, with the window's own axes last. `writeable=True` is refused."""
    name, x = "sliding_window_view", tensor(x)
    if writeable:
        raise ValueError(f"{name}: windows overlap, so they are always read-only")
    sizes = shapes.as_shape(name, window_shape)
    axes = range(x.ndim) if axis is None else [shapes.as_axis(name, each, x.ndim) for each in shapes.integers(axis)]
    if len(sizes) != len(axes):
        raise ValueError(f"{name}: the window {sizes} needs one size for each of {len(axes)} axes")
    for each, size in zip(axes, sizes):
        if size > x.shape[each]:
            raise ValueError(f"{name}: a window of {size} does not fit in axis {each} of length {x.shape[each]}")
        x = numpy_extras.windows(x, axis=each, size=size)
    return x


def _address(x: Tensor) -> int:
    return x._array.address if isinstance(x._array, Placeholder) else x.device._backend.address(x._array)


def _memory(x: Tensor) -> Tensor:
    """A vector over the most memory that `x` is known to lie in, and that has the same gradients.

    In a trace that is only its own, since the tapes around a compiled loop cannot be asked.
    """
    transforms = list(active_transforms())
    for base in (*(link.base for link in x._views() if is_concrete(x)), x):
        is_alike = base.dtype == x.dtype and all(t.differentiates([base]) == t.differentiates([x]) for t in transforms)
        if is_alike and is_contiguous(dense := in_order("as_strided", base, "K")):
            return views.reshape(dense, shape=(dense.size,))
    raise ValueError("as_strided: the memory between this tensor's elements cannot be reached; pass a copy")


def as_strided(
    x: TensorLike,
    shape: ShapeLike | None = None,
    strides: ShapeLike | None = None,
    subok: bool = False,
    writeable: bool = True,
) -> Tensor:
    """A read-only view with any shape, and any strides in bytes. It must stay inside the tensor that `x` views.

    In a graph it must stay inside `x`, which must have no gaps.
    """
    x = tensor(x)
    sizes = x.shape if shape is None else shapes.as_shape("as_strided", shape)
    if strides is None:
        strides = layout.contiguous_strides(sizes, x.itemsize) if is_contiguous(x) else x.strides
    steps = shapes.integers(strides)
    if len(steps) != len(sizes) or any(step % x.itemsize for step, size in zip(steps, sizes) if size > 1):
        raise ValueError(f"as_strided: shape {sizes} needs a multiple of {x.itemsize} for each axis, not {steps}")
    x._settle()
    memory = _memory(x)
    start = (_address(x) - _address(memory)) // x.itemsize
    return numpy_extras.strided(memory, start=start, sizes=sizes, steps=tuple(step // x.itemsize for step in steps))
