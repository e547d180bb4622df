"""`pad`. Each mode says what follows the end of the first axis; the start is the end of the reversed tensor."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from .._api import standard as xp
from .._api.conversion import is_on_host
from .._api.operands import TensorLike, beside, tensor
from .._core import dtypes, shapes
from .._core.errors import UnsupportedDataError
from .._core.tensor import Tensor
from ._common import Ints
from ._statistics_quantiles import median

Widths: TypeAlias = TensorLike | Mapping[int, Ints]
# From the tensor, a width and the mode's option at that end, values that broadcast to the padding.
Mode = Callable[[Tensor, int, Any], TensorLike]


def _wrapped(x: Tensor, width: int, _: None) -> Tensor:
    return x[xp.arange(width, device=x.device) % len(x)]


def _mirror(skipped: int) -> Mode:
    def mirrored(x: Tensor, width: int, kind: str) -> Tensor:
        if kind not in ("even", "odd"):
            raise ValueError(f"pad: reflect_type must be 'even' or 'odd', not {kind!r}")
        if len(x) == 1:
            return x
        x = x[-(width + 1) :]
        size = len(x)
        while len(x) < size + width:
            image = x[::-1][skipped:]
            x = xp.concat([x, image if kind == "even" else 2 * x[-1:] - image])
        return x[size : size + width]

    return mirrored


def _ramp(x: Tensor, width: int, end: TensorLike) -> Tensor:
    return xp.linspace(end, x[-1], width, dtype=x.dtype, endpoint=False)[::-1]


def _statistic(function: Callable[..., Tensor]) -> Mode:
    def measured(x: Tensor, width: int, length: int | None) -> Tensor:
        if length is not None and length < 0:
            raise ValueError(f"pad: stat_length cannot be negative, got {length}")
        value = function(x if length is None else x[::-1][: round(length)], axis=0)
        return xp.round(value) if x.dtype.kind in "iu" and dtypes.is_inexact(value.dtype) else value

    return measured


# Each with the name of its option, and the default.
_MODES: dict[str, tuple[Mode, str | None, object]] = {
    "constant": (lambda x, width, value: value, "constant_values", 0),
    "empty": (lambda x, width, _: 0, None, None),
    "edge": (lambda x, width, _: x[-1:], None, None),
    "wrap": (_wrapped, None, None),
    "reflect": (_mirror(1), "reflect_type", "even"),
    "symmetric": (_mirror(0), "reflect_type", "even"),
    "linear_ramp": (_ramp, "end_values", 0),
    "maximum": (_statistic(xp.max), "stat_length", None),
    "minimum": (_statistic(xp.min), "stat_length", None),
    "mean": (_statistic(xp.mean), "stat_length", None),
    "median": (_statistic(median), "stat_length", None),
}


def _pairs(what: str, given: object, x: Tensor) -> Any:
    """A value for both ends of each axis."""
    if given is None or isinstance(given, str):
        return [(given, given)] * x.ndim
    values = np.asarray(given) if is_on_host(given) else beside("pad", given, x.device)
    shapes.check_broadcast(f"pad: {what}", values.shape, (x.ndim, 2))
    if isinstance(values, Tensor):
        return xp.broadcast_to(values, (x.ndim, 2))
    return np.broadcast_to(values, (x.ndim, 2)).tolist()


def _widths(pad_width: Widths, x: Tensor) -> list[list[int]]:
    if isinstance(pad_width, dict):
        given = {shapes.as_axis("pad", axis, x.ndim): width for axis, width in pad_width.items()}
        pad_width = [np.broadcast_to(given.get(axis, 0), 2) for axis in range(x.ndim)]
    widths = np.asarray(pad_width)
    if widths.dtype.kind not in "iu":
        raise TypeError(f"pad: the widths must be integers, not {widths.dtype}")
    if (widths < 0).any():
        raise ValueError(f"pad: the widths cannot be negative, got {pad_width}")
    return _pairs("pad_width", widths, x) if x.ndim else []


def pad(array: TensorLike, pad_width: Widths, mode: str = "constant", **kwargs: TensorLike | str | None) -> Tensor:
    """The tensor with more elements at the ends of its axes.

    Args:
        pad_width: One width, a pair for before and after, a pair for each axis, or a dict from axes to widths.
        mode: "constant" (with `constant_values`), "edge", "wrap", "reflect" and "symmetric" (with `reflect_type`),
            "linear_ramp" (with `end_values`), "maximum", "minimum", "mean" and "median" (with `stat_length`),
            or "empty". With a function, it runs on the host.
    """
    x = tensor(array)
    if callable(mode):
        raise UnsupportedDataError("pad: only NumPy takes a function for a mode")
    if mode not in _MODES:
        raise ValueError(f"pad: mode must be one of {list(_MODES)}, not {mode!r}")
    beyond, option, default = _MODES[mode]
    if unknown := set(kwargs) - {option}:
        raise ValueError(f"pad: mode {mode!r} does not take {sorted(unknown)}")
    widths = _widths(pad_width, x)
    options = _pairs(str(option), next(iter(kwargs.values()), default), x) if x.ndim else []
    result = xp.empty([size + sum(pair) for size, pair in zip(x.shape, widths)], dtype=x.dtype, device=x.device)
    middle = tuple(slice(before, before + size) for size, (before, _) in zip(x.shape, widths))
    result[middle] = x
    for axis, (pair, settings) in enumerate(zip(widths, options)):
        if any(pair) and mode not in ("constant", "empty") and not x.shape[axis]:
            raise ValueError(f"pad: mode {mode!r} cannot extend axis {axis} of shape {x.shape}, which is empty")
        # The padding of earlier axes is itself padded, which fills the corners.
        lines = xp.moveaxis(result[(slice(None),) * (axis + 1) + middle[axis + 1 :]], axis, 0)
        for side, width, other, setting in zip((lines[::-1], lines), pair, pair[::-1], settings):
            if width:
                side[-width:] = beyond(side[other:-width], width, setting)
    return result
