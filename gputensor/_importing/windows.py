"""Convolution and pooling with the settings of other formats, in PyTorch's layouts."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from .. import nn
from .._api import standard as xp
from .._core import dtypes
from .._core.shapes import Shape
from .._core.symbolic import is_symbolic, larger, same, smaller
from .._core.tensor import Tensor
from . import sizes
from .sizes import Pads


class Window(NamedTuple):
    """With `ceil`, a last window may hang over the end, so long as it starts before the padding there."""

    taps: Sequence[int]
    stride: Sequence[int]
    dilation: Sequence[int]
    pads: Pads
    ceil: bool = False

    @property
    def spans(self) -> list[int]:
        return [(taps - 1) * step + 1 for taps, step in zip(self.taps, self.dilation, strict=True)]

    def same_padding(self, shape: Shape, *, more_after: bool = True) -> Window:
        """With the padding that divides each size by its stride, rounded up."""
        axes = zip(shape, self.stride, self.spans, strict=True)
        totals = [larger(span - 1 - (size - 1) % step, 0) for size, step, span in axes]
        pads = [(each // 2, each - each // 2) for each in totals]
        return self._replace(pads=pads if more_after else [(after, before) for before, after in pads], ceil=False)

    def places(self, shape: Shape) -> Shape:
        found = []
        for size, span, step, (before, after) in zip(shape, self.spans, self.stride, self.pads, strict=True):
            count = (size + before + after - span + (step - 1) * self.ceil) // step + 1
            found.append(smaller(count, (size + before + step - 1) // step) if self.ceil else count)
        return tuple(found)

    @property
    def is_plain(self) -> bool:
        """Whether our own pooling has these settings."""
        halves = all(same(a, b) and type(a) is int and 0 <= 2 * a <= n for (a, b), n in zip(self.pads, self.taps))
        return halves and not self.ceil and max(self.dilation) == 1 and len(self.taps) <= 3


def conv(x: Tensor, weight: Tensor, bias: Tensor | None, window: Window, groups: int) -> Tensor:
    x, pads = sizes.with_size(x, 1, weight.shape[1] * groups), window.pads
    if is_symbolic(tuple(map(tuple, pads))):
        x, pads = sizes.padded(x, pads), [(0, 0)] * len(pads)
    bias = None if bias is None else sizes.with_size(bias, 0, weight.shape[0])
    return nn.conv(x, weight, bias, stride=window.stride, padding=pads, dilation=window.dilation, groups=groups)


def conv_transpose(x: Tensor, weight: Tensor, bias: Tensor | None, window: Window, groups: int) -> Tensor:
    """The window's pads are cut from the whole result. A negative one adds to it."""
    x = sizes.with_size(x, 1, weight.shape[0])
    run = functools.partial(nn.conv_transpose, x, weight, stride=window.stride, dilation=window.dilation, groups=groups)
    cuts, extra = [before for before, _ in window.pads], [before - after for before, after in window.pads]
    if not is_symbolic((*cuts, *extra)) and min(cuts) >= 0 and all(0 <= n < s for n, s in zip(extra, window.stride)):
        return run(bias, padding=cuts, output_padding=extra)
    y = sizes.padded(run(None), [(-before, -after) for before, after in window.pads])
    return y if bias is None else y + xp.reshape(bias, (-1, *[1] * len(cuts)))


def _covered(x: Tensor, window: Window, fill: float) -> Tensor:
    """With its padding, and enough more for every window to lie inside."""
    over = [(step - 1) * window.ceil for step in window.stride]
    return sizes.padded(x, [(before, after + more) for (before, after), more in zip(window.pads, over)], value=fill)


def _first(x: Tensor, counts: Shape) -> Tensor:
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        x = x if same(x.shape[axis], count) else sizes.with_size(sizes.sliced(x, axis, 0, count), axis, count)
    return x


def taps(x: Tensor, window: Window, fill: float) -> list[Tensor]:
    """For each tap of the window in C order, what it reads at every place."""
    counts, x = window.places(x.shape[-len(window.taps) :]), _covered(x, window, fill)
    if any(count < 1 for count in counts):
        raise ValueError(f"a window that spans {window.spans} does not fit in shape {x.shape}")

    def read(tap: Sequence[int]) -> Tensor:
        key = (slice(n * gap, None, step) for n, gap, step in zip(tap, window.dilation, window.stride))
        return _first(x[..., *key], counts)

    return [read(tap) for tap in itertools.product(*map(range, window.taps))]


def lowest(dtype: dtypes.DType) -> float:
    return -math.inf if dtypes.is_inexact(dtype) else False if dtype == dtypes.bool_ else xp.iinfo(dtype).min


def max_pool(x: Tensor, window: Window) -> Tensor:
    if not dtypes.is_inexact(x.dtype) or max(window.dilation) > 1 or len(window.taps) > 3:
        return functools.reduce(xp.maximum, taps(x, window, lowest(x.dtype)))
    if window.is_plain:
        return nn.max_pool(x, window.taps, stride=window.stride, padding=[before for before, _ in window.pads])
    pooled = nn.max_pool(_covered(x, window, -math.inf), window.taps, stride=window.stride)
    return _first(pooled, window.places(x.shape[2:]))


def mean_pool(x: Tensor, window: Window) -> Tensor:
    """The mean of each whole window, with zeros outside `x`."""
    if max(window.dilation) > 1 or len(window.taps) > 3:
        parts = taps(xp.astype(x, dtypes.widened(x.dtype)), window, 0)
        return xp.astype(functools.reduce(xp.add, parts) / len(parts), x.dtype)
    if window.is_plain:
        return nn.avg_pool(x, window.taps, stride=window.stride, padding=[before for before, _ in window.pads])
    return _first(nn.avg_pool(_covered(x, window, 0), window.taps, stride=window.stride), window.places(x.shape[2:]))


def avg_pool(x: Tensor, window: Window, *, counts_padding: bool) -> Tensor:
    """What hangs over the padding never counts."""
    if not window.ceil and (counts_padding or all(same(tuple(pair), (0, 0)) for pair in window.pads)):
        return mean_pool(x, window)
    means = mean_pool(xp.astype(x, wide := dtypes.widened(x.dtype)), window)
    share = xp.ones((), dtype=wide)
    for axis, (size, count, (before, after)) in enumerate(zip(x.shape[2:], means.shape[2:], window.pads)):
        reads = xp.arange(count)[:, None] * window.stride[axis] + xp.arange(window.taps[axis]) * window.dilation[axis]
        inside = reads < size + before + after if counts_padding else (reads >= before) & (reads < size + before)
        share = share[..., None] * xp.mean(xp.astype(inside, wide), axis=1)
    return xp.astype(means / share, x.dtype)
