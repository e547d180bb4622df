"""The op that keeps a value which nothing selected out of a gradient."""

from __future__ import annotations

import numpy as np

from .._core import dtypes
from .._core.backend import HostArray
from .._core.op import Elementwise, Selection
from .._core.scalar import select
from . import basic, comparison


def _numpy_selected(used: HostArray, x: HostArray) -> HostArray:
    finite = np.isfinite(x)
    return np.where(finite | (used != 0), x, np.zeros((), x.dtype))


selected: Elementwise = Elementwise(
    "gradient.selected",
    "used:any x",
    "x, but 0 where `used` is 0 and x is infinite or NaN. Finite values stay, since higher derivatives need them.",
    form=lambda used, x: select((used != 0) | comparison.is_finite(x), x, 0),
    gradient=(None, lambda g, used, x: basic.masked((used != 0) | comparison.isfinite(x), g)),
    numpy=_numpy_selected,
    domain=dtypes.domain("fc"),
    scalars=False,
)
selected.selects, selected.signals = Selection.ELEMENTS, False
