"""A pullback is linear, so its own pullback, taken anywhere, is the function's derivative going forward."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from .._core import dtypes
from .._core.fp_errors import quietly
from .._core.op import Selection
from .._core.scalar import Fault
from .._core.tensor import Tensor
from .._ops import basic, views
from .tape import Tape
from .transforms import Recording

_ONLY_BACKWARDS = "so it has no derivative going forward. Use vjp or grad"
_NOT_LINEAR = Fault(TypeError, f"a custom gradient's pullback is not linear in its cotangent, {_ONLY_BACKWARDS}")


class _Sealed(Tape):
    def check_release(self, tensor: Tensor, action: str, *, reading: bool) -> None:
        if self.follow(tensor) is not None:
            raise TypeError(f"{action}: a custom gradient's pullback reads its cotangent, {_ONLY_BACKWARDS}")


def _any_cotangent(x: Tensor) -> Tensor:
    """Zeros would look like values that nothing selected, and equal numbers would hide a derivative that is missing."""
    return views.reshaped(basic.cast(basic.counting(x.size, x.device) ** 2 % 11 + 1, x.dtype), x.shape)


def _check_linear(once: Tensor, doubled: Tensor) -> None:
    """Scaling by -2 rounds nothing but subnormals."""
    least = np.finfo(np.float16 if once.dtype == np.float16 else np.float32).smallest_normal
    once, doubled = (basic.cast(views.stop_gradient(x), dtypes.widened(x.dtype)) for x in (once, doubled))
    is_linear = ~(abs(doubled + 2 * once) > abs(doubled) / 1024 + 4 * float(least)).any()
    basic.require(is_linear, is_linear, fault=_NOT_LINEAR)


def transposed(
    name: str, pull: Callable[..., Sequence[Tensor]], results: Sequence[Tensor], is_custom: bool
) -> Callable[[Sequence[Tensor | None], Selection], Sequence[Tensor]]:
    """From tangents of what `pull` returns, to those of the results whose cotangents it takes."""
    weights = [*map(_any_cotangent, results)]
    with quietly():
        recording = Recording(name, pull, weights, {}, range(len(weights)), False, _Sealed() if is_custom else None)
        for pair in zip(recording.value, pull(*[-2 * x for x in weights])) if is_custom else ():
            _check_linear(*pair)
    recording.value = None
    return lambda tangents, selection: recording.pull(tangents, last_use=False, selection=selection)
