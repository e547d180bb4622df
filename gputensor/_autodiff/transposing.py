"""A pullback is linear, so its own pullback, taken anywhere, is the function's derivative going forward."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from .._core import dtypes
from .._core.dispatch import Pullback
from .._core.fp_errors import quietly
from .._core.op import Selection
from .._core.scalar import Fault
from .._core.tensor import Tensor
from .._ops import basic, views
from .nodes import base_of
from .tape import Tape
from .transforms import Recording

_ONLY_BACKWARDS = "so it has no derivative going forward. Use vjp or grad"
_NOT_LINEAR = Fault(TypeError, f"a custom gradient's pullback is not linear in its cotangent, {_ONLY_BACKWARDS}")


class _Sealed(Tape):
    """It notes reads of the cotangents, which are right only inside a function that has a custom gradient itself."""

    def __init__(self) -> None:
        super().__init__()
        self.reads: list[int] = []  # the times of their nodes

    def check_release(self, tensor: Tensor, action: str, *, reading: bool) -> None:
        super().check_release(tensor, action, reading=reading)
        self.reads += self._times([tensor])

    def attach(self, results: Sequence[Tensor], operands: Sequence[Tensor], pullback: Pullback) -> Sequence[Tensor]:
        if times := self._times(operands):
            self.reads = [each for each in self.reads if each < min(times)]
        return super().attach(results, operands, pullback)

    def _times(self, tensors: Sequence[Tensor]) -> list[int]:
        return [base_of(node).time for node in map(self.follow, tensors) if node is not None]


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
    weights, tape = [*map(_any_cotangent, results)], _Sealed() if is_custom else None
    with quietly():
        recording = Recording(name, pull, weights, {}, range(len(weights)), False, tape)
        if tape and tape.reads:
            raise TypeError(f"{name}: a custom gradient's pullback reads its cotangent, {_ONLY_BACKWARDS}")
        for pair in zip(recording.value, pull(*[-2 * x for x in weights])) if is_custom else ():
            _check_linear(*pair)
    recording.value = None
    return lambda tangents, selection: recording.pull(tangents, last_use=False, selection=selection)
