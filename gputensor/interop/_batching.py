"""A function of one example as a function of a batch, for the `vmap` of another library."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence

from .._api import standard as xp
from .._core.dispatch import Pullback, Results, Transform, differentiating
from .._core.errors import TracingError
from .._core.op import Attributes, Op, Write
from .._core.shapes import Spec
from .._core.tensor import Tensor
from .._ir import ir
from .._ir.tracing import trace_body
from .._ir.vmap import vmap
from .._ops import basic
from ._calls import FlatFunction
from ._specs import Derived, Placed, inferred_results, signature


class Watcher(Transform):
    """Lets every op pass."""

    def apply(self, op: Op, operands: tuple[Tensor, ...], attributes: Attributes) -> Results:
        return self.hand_on(op, operands, attributes)

    def write(self, op: Write, operands: tuple[Tensor, ...], attributes: Attributes) -> None:
        self.hand_on(op, operands, attributes)


class _TraceablePullbacks(Watcher):
    """Raises at once for a custom gradient that reads values. `vmap` would only in the backward pass, too late."""

    def attach(self, results: Sequence[Tensor], operands: Sequence[Tensor], pullback: Pullback) -> Sequence[Tensor]:
        try:
            trace_body(lambda cotangents: list(pullback(*cotangents)), ir.placeholders(list(results)), "fused")
        except TracingError:
            raise
        except Exception:
            pass  # it would fail on one example too, and matters only if someone asks for this gradient
        return results


@dataclasses.dataclass(frozen=True)
class Batched(Derived):
    """Runs `f` on `size` examples, which lie along the first axis of each mapped input and of every result."""

    name: str
    f: FlatFunction[Tensor]
    mapped: Sequence[bool]
    size: int

    def __call__(self, *tensors: Tensor) -> list[Tensor]:
        if not self.size:
            return [basic.filled(0, *spec, device) for spec, device in self.results_for(signature(tensors))]
        differentiated = differentiating(tensors)

        def on_one(*example: Tensor) -> list[Tensor]:
            with _TraceablePullbacks() if differentiated else contextlib.nullcontext():
                return self.f(*example)

        try:
            return list(vmap(on_one, tuple(0 if each else None for each in self.mapped))(*tensors))
        except TracingError:
            pass  # it needs values. The loop is outside the handler, so that its errors are not chained to this one
        return self._one_by_one(tensors)

    def _one_by_one(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        rows: list[list[Tensor]] = []
        for n in range(self.size):
            results = self.f(*[x[n, ...] if each else x for x, each in zip(tensors, self.mapped)])
            if rows and signature(results) != signature(rows[0]):
                raise ValueError(
                    f"{self.name}: under vmap, example 0 gave {list(signature(rows[0]))} and example {n} gave "
                    f"{list(signature(results))}. No result's shape or dtype may depend on the arguments' values"
                )
            rows.append([basic.copy(y) for y in results])  # the next example may overwrite a tensor that `f` keeps
        return [xp.stack(column) for column in zip(*rows)]

    def results_for(self, inputs: Sequence[Placed]) -> list[Placed]:
        example = [
            Placed(Spec(spec.shape[1:] if each else spec.shape, spec.dtype), device)
            for (spec, device), each in zip(inputs, self.mapped)
        ]
        found = inferred_results(self.f, example)
        return [Placed(Spec((self.size, *spec.shape), spec.dtype), device) for spec, device in found]
